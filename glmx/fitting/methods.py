"""Choose a method that suits a model, or say why the one asked for does not."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion
from glmx.families.base import Family
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import fit_fixed, fit_laplace, fit_quadrature, rough_coefficients
from glmx.fitting.pilot import fit_from_pilot
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting, limits, nesting
from glmx.fitting.restarts import or_from_within, with_restarts
from glmx.fitting.solution import Solution
from glmx.fitting.starts import predictor_unit
from glmx.fitting.warm import Saved, WarmStart
from glmx.formula.design import Design

PSEUDO = ("rspl", "mspl", "rmpl", "mmpl")
METHODS = ("auto", "quad", "laplace", *PSEUDO, "reml", "ml")


@dataclass(frozen=True)
class Settings:
    """How to fit. `extra_scale` multiplies the family's variance by an overdispersion factor."""

    method: str = "auto"
    qpoints: int | None = None
    extra_scale: bool = False
    nobound: bool = False
    maxiter: int = 200
    hold: tuple[float, ...] = ()  # a value for each row of `covparms`, NaN for one that is free

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise GlmxError(f"Unknown method {self.method!r}. {suggestion(self.method, METHODS)}")
        if not (isinstance(self.maxiter, Integral) and self.maxiter > 0):
            raise GlmxError(f"maxiter must be a whole number above 0, not {self.maxiter!r}.")
        if self.nobound not in (True, False):
            raise GlmxError(f"nobound is True or False, not {self.nobound!r}.")
        if self.qpoints is None:
            return
        if not (isinstance(self.qpoints, Integral) and 1 <= self.qpoints <= limits.MAX_POINTS):
            raise GlmxError(f"qpoints must be a whole number from 1 to {limits.MAX_POINTS}, not {self.qpoints!r}.")
        if self.method not in ("auto", "quad"):
            raise GlmxError(f"qpoints= applies to method='quad', not to method={self.method!r}. Leave one of them out.")


def is_linear(family: Family) -> bool:
    return family.is_linear


def resolve_method(family: Family, design: Design, settings: Settings) -> str:
    """The method for a whole model. "auto" is left only where each piece may choose quadrature or Laplace."""
    method = "quad" if settings.qpoints else settings.method
    terms = [term for part in design.parts.values() for term in part.random]
    heavy_tailed = any(term.structure == "t" for term in terms)
    linearised = ("reml", "ml") if is_linear(family) else PSEUDO
    needs = "residual=" if design.residual or settings.extra_scale else "nobound=" if settings.nobound and terms else ""
    if any(part.random for name, part in design.parts.items() if name not in ("mean", "zero", "one")):
        raise GlmxError("Random effects can enter the mean, zero and one parts only. Remove them from the other parts.")
    if not family.has_pseudo_likelihood and (needs or method in PSEUDO):
        raise GlmxError(
            f"The {family.label} family is fitted by maximum likelihood only. Use method='auto', 'quad' or 'laplace', "
            "without residual= or nobound=."
        )
    if heavy_tailed and (needs or method not in ("auto", "quad")):
        raise GlmxError("A t random intercept is fitted only by method='quad', without residual= or nobound=.")
    if heavy_tailed:
        return "quad"
    if method == "auto":
        return linearised[0] if needs or is_linear(family) else "auto"
    if method in PSEUDO:
        return ("reml" if method[0] == "r" else "ml") if is_linear(family) else method
    if method in ("reml", "ml") and not is_linear(family) and (terms or needs or method == "reml"):
        others = "'rspl'" if needs else "'quad' or 'laplace' for maximum likelihood, or 'rspl'" if terms else "'ml'"
        raise GlmxError(f"method={method!r} is for a normal response with the identity link. Use {others}.")
    if needs and method in ("quad", "laplace"):
        raise GlmxError(f"method={method!r} has no likelihood for a model with {needs}. Use method={linearised[0]!r}.")
    return method


def solve(
    family: Family, design: Design, method: str, settings: Settings, start: Floats | WarmStart | None = None
) -> Solution:
    """Fit one piece of a model by the resolved `method`. A vector `start` is the `x` of a like fit to these rows."""
    has_effects = any(part.random for part in design.parts.values())
    extra_scale = settings.extra_scale and "mean" in family.parts
    correlated = has_effects or design.residual is not None or extra_scale
    if method == "reml" or (method in (*PSEUDO, "ml") and correlated):
        from glmx.fitting.pseudo import fit_linearised

        if "mean" not in family.parts:
            raise GlmxError(
                f"method={method!r} cannot fit random effects in zero= or one= with ends='multinomial'. Use "
                "ends='sequential', or method='laplace' or 'quad' without residual= or nobound=."
            )
        problem = Problem.of(family, design)
        rough = None if is_linear(family) else rough_coefficients(problem)
        return fit_linearised(
            problem,
            method,
            start=rough,
            extra_scale=extra_scale,
            nobound=settings.nobound,
            maxiter=settings.maxiter,
            hold=settings.hold,
            saved=start if isinstance(start, Saved) else None,
        )
    if settings.hold:
        from glmx.fitting.held import HeldSolution

        free = solve(family, design, method, replace(settings, hold=()), start)
        return HeldSolution(free, settings.hold, settings.maxiter)  # type: ignore[arg-type]
    problem = Problem.of(family, design, predictor_unit(family, design.response))
    first_points = None
    if isinstance(start, WarmStart):
        first_points, start = start.points, start.on(problem)
    if not has_effects:
        fit = partial(fit_fixed, problem, maxiter=settings.maxiter)
        return with_restarts(fit(None), fit) if start is None and family.may_have_peaks else fit(start)
    if method == "adjusted":
        from glmx.fitting.rescue import fit_adjusted

        return fit_adjusted(problem, start, settings.maxiter)
    points = settings.qpoints and int(settings.qpoints)
    tree = None if method == "laplace" else nesting(problem.effects)
    obstacle = "" if method == "laplace" else _obstacle_to_quadrature(problem, tree, settings.qpoints, method == "auto")
    if any(effect.covariance.term.structure == "t" for effect in problem.effects):
        from glmx.fitting.student_intercept import fit_student_intercept

        if tree is None or obstacle:
            raise GlmxError(f"A t intercept needs quadrature, which cannot fit this model: {obstacle}. Write (1|g).")
        climb = partial(fit_student_intercept, problem, tree, points, maxiter=settings.maxiter)
        return or_from_within(climb(None), climb) if start is None else climb(start)
    if obstacle and method == "quad":
        from glmx.fitting.panels.fit import suits_chain
        from glmx.fitting.rescue import fit_chain

        if tree is not None and not settings.qpoints and suits_chain(problem):
            return fit_chain(problem, tree, start, settings.maxiter)
        raise GlmxError(f"Quadrature cannot fit this model: {obstacle}. Use method='laplace' or method='rspl'.")
    finish = partial(_finished, tree=tree, start=start, settings=settings)
    first = scout = None
    if tree is None or obstacle or settings.qpoints == 1:
        fit = partial(fit_laplace, problem, maxiter=settings.maxiter)
    else:
        first = fit_from_pilot(problem, tree, points, settings.maxiter) if start is None else None
        fit = partial(fit_quadrature, problem, tree, points, maxiter=settings.maxiter, least=first_points)
        if points is None and not family.has_edge:
            scout = partial(fit_quadrature, problem, tree, limits.first_points(tree), maxiter=settings.maxiter)
    return with_restarts(first or fit(None), fit, finish, scout) if start is None else finish(fit(start))


def _finished(
    solution: LikelihoodSolution, tree: Nesting | None, start: Floats | None, settings: Settings
) -> LikelihoodSolution:
    if (solution.converged and not solution.rough) or settings.qpoints:
        return solution
    from glmx.fitting.rescue import rescued

    return rescued(solution, tree, start, settings.maxiter)


def _obstacle_to_quadrature(problem: Problem, tree: Nesting | None, points: int | None, automatic: bool) -> str:
    if tree is None:
        return f"its random terms ({', '.join(e.covariance.term.name for e in problem.effects)}) are crossed"
    if points == 1:
        return ""
    if tree.depth > limits.MAX_LEVELS:
        return f"its random terms nest {tree.depth} deep, and the limit is {limits.MAX_LEVELS}"
    if max(tree.sizes) > limits.MAX_LEVEL_DIMENSION:
        return f"a random term has {max(tree.sizes)} effects a level, and the limit is {limits.MAX_LEVEL_DIMENSION}"
    points = points or limits.first_points(tree) + 2 * automatic
    if not limits.affordable(problem, tree, points, automatic):
        return f"{points} points in each of {tree.dimension} dimensions need too much memory for clusters of this size"
    return "it would be slow" if automatic and not limits.suits_default(problem, tree) else ""
