"""Fit a model whose outermost random intercept has Student's t distribution."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.covariance import VarianceParameter
from glmx.errors import GlmxError
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import climb_quadrature, default_start
from glmx.fitting.newton import Optimum
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting
from glmx.fitting.quadrature.heavy_tails import HeavyTailed
from glmx.fitting.quadrature.limits import first_points
from glmx.fitting.solution import EffectErrors

FIRST_DF = 6.0


def fit_student_intercept(
    problem: Problem, nesting: Nesting, points: int | None, start: Floats | None, maxiter: int
) -> StudentSolution:
    likelihood = HeavyTailed(problem, nesting, points or first_points(nesting), _heavy_effect(problem, nesting))
    if start is None:
        start = default_start(problem)
    if likelihood.given_df is None:
        # Both ends of the range of df are stationary, so even a like fit's df is no safe start.
        start = np.append(start[: problem.n_parameters], angle_of(FIRST_DF))
    return StudentSolution(likelihood, *climb_quadrature(likelihood, start, points is None, maxiter))


def angle_of(df: float) -> float:
    """The last entry of `x`, where the df is estimated."""
    return math.asin(df**-0.5)


def _heavy_effect(problem: Problem, nesting: Nesting) -> int:
    terms = [effect.covariance.term for effect in problem.effects]
    index, *others = (j for j, term in enumerate(terms) if term.structure == "t")
    name, outermost = terms[index].name, terms[nesting.effects[0]]
    if others:
        raise GlmxError(
            "Only one random intercept can have a t distribution, among predictors that are fitted together (those "
            "of a generalized logit, say). Write the others as (1|g)."
        )
    if len(np.unique(terms[index].codes)) > len(np.unique(outermost.codes)):
        raise GlmxError(
            f"Only the outermost grouping can have a t intercept, and {name} lies within {outermost.name}. "
            f"Write (1|{name}), or make {outermost.name} a fixed effect."
        )
    if terms[index].options.get("df", 1) < 1:
        raise GlmxError(f"The t intercept of {name} needs df of 1 or more.")
    return index


class StudentSolution(LikelihoodSolution):
    """The t effect's covariance is its squared scale. An estimated df is the last of `x` and of `variances`."""

    likelihood: HeavyTailed

    def __init__(self, likelihood: HeavyTailed, optimum: Optimum, notes: tuple[str, ...]) -> None:
        x = optimum.x.copy()
        if likelihood.given_df is None:
            x[-1] = math.asin(abs(math.sin(x[-1])))
            # The information was taken before the angle was folded into the first quadrant.
            signs = np.append(np.ones(len(x) - 1), math.copysign(1, math.sin(2 * optimum.x[-1])))
            point = replace(optimum.point, information=optimum.point.information * np.outer(signs, signs))
            x[-1] = next((end for end in (0.0, math.pi / 2) if abs(x[-1] - end) < 2e-3), x[-1])
            optimum = replace(optimum, x=x, point=point)
        super().__init__(likelihood.problem, "quad", likelihood, optimum, notes, likelihood.points)
        tail = math.sin(likelihood.angle(self.x)) ** 2
        self._vanished = bool(self._at_boundary[likelihood.effect].all())
        estimate = 1 / tail if tail and not self._vanished else math.inf
        self.df = likelihood.given_df or estimate
        self.distribution_notes = (self._note(),)
        self.notes += self.distribution_notes

    def at(self, optimum: Optimum) -> StudentSolution:
        return StudentSolution(self.likelihood, optimum, ())

    def _note(self) -> str:
        name = self.problem.effects[self.likelihood.effect].covariance.term.name
        if self.df == math.inf:
            return f"The df of the t intercept of {name} is infinite, a boundary estimate: the fit is the normal one."
        at_least = self.df == 1 and self.likelihood.given_df is None
        variance = f"{self.df / (self.df - 2):.4g} times that" if self.df > 2 else "infinite"
        return (
            f"The intercepts of {name} follow a t distribution on {self.df:.4g} df"
            f"{', the least that is fitted' * at_least}. scale2 and cov_re give its squared scale; its variance is "
            f"{variance}."
        )

    def tail_df(self, effect: int) -> float | None:
        """None also where df is estimated as infinite."""
        return self.df if effect == self.likelihood.effect and self.df < math.inf else None

    def _other_variances(self) -> list[tuple[VarianceParameter, float, float, bool]]:
        if self.likelihood.given_df is not None:
            return []
        effect, at_boundary = self.likelihood.effect, self.df in (1, math.inf)
        label = VarianceParameter("df", self.problem.effects[effect].covariance.term.name, None, effect, "df")
        return [(label, self.df, 0.0 if at_boundary else -2 * self.df / math.tan(self.x[-1]), at_boundary)]

    @cached_property
    def effect_errors(self) -> EffectErrors:
        return MixtureErrors(self.likelihood, self.x, self.effects)


class MixtureErrors:
    """The normal model's errors averaged over w, plus the spread of its predictions over w."""

    def __init__(self, likelihood: HeavyTailed, x: Floats, predictions: list[Floats]) -> None:
        from glmx.fitting.effects import effect_errors

        problem, self._clusters = likelihood.problem, likelihood.clusters
        self._nodes = []
        self.sensitivity = [np.zeros((*own.shape, problem.n_coefficients)) for own in predictions]
        for component, share in likelihood.posterior_nodes(x):
            modes = likelihood.normal_modes(component)
            errors = effect_errors(problem, component.x, modes)
            shifts = [own - mean for own, mean in zip(modes, predictions)]
            self._nodes.append((share, errors, shifts))
            for total, own, shift, cluster in zip(self.sensitivity, errors.sensitivity, shifts, self._clusters):
                scores = component.scores[cluster, None, : problem.n_coefficients]
                total += share[cluster, None, None] * (own + shift[:, :, None] * scores)

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        cluster = np.max(
            [np.where(own >= 0, of_level[own], -1) for own, of_level in zip(codes, self._clusters)], axis=0
        )
        total = np.zeros(len(cluster))
        for share, errors, shifts in self._nodes:
            shift = sum((own >= 0) * (row * values[own]).sum(axis=1) for own, row, values in zip(codes, rows, shifts))
            total += share[cluster] * (errors.conditional_variance(codes, rows) + shift**2)
        return total
