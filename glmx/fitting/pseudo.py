"""REML, ML and pseudo-likelihood: fit a linear mixed model to a response that is linearised about its last fit.

The method is Wolfinger and O'Connell's (1993), Journal of Statistical Computation and Simulation 48, 233-243.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from glmx.arrays import Bools, Floats
from glmx.covariance import RSide
from glmx.errors import GlmxError
from glmx.fitting.crossproducts import fit_crossproducts
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.linear_restarts import Engine, highest_linear
from glmx.fitting.linear_weighted import fit_weighted
from glmx.fitting.problem import Problem
from glmx.fitting.pseudo_categories import CategoryData
from glmx.fitting.pseudo_dispersion import Dispersion, Linearised, choose_dispersion
from glmx.fitting.pseudo_solution import LinearSolution
from glmx.fitting.warm import ESTIMATE_TOLERANCE, Saved
from glmx.symbolic.expression import derivative, evaluate, symbol

__all__ = ["LinearSolution", "fit_linear", "fit_linearised"]

# The largest change of a row's predictor, in standard deviations of its pseudo-response, that counts as none.
TOLERANCE = 1e-8
# Below this, changes that no longer shrink are the inner fits' rounding.
NOISE = 1e-5
# A count this near its fitted mean, with this little variance, has been fitted exactly.
AT_EDGE = 1e-8
# Early pseudo-data may have no maximum, but if that lasts the model has none.
MAX_FAILURES = 3


def fit_linear(model: LinearModel, start: LinearFit | None = None, at: Floats | None = None) -> LinearFit:
    """By the engine that suits the model. With `at`, there is no search: that is the fit's `theta`."""
    if model.hold or model.residual is not None or model.dispersion is not None or (model.nobound and model.effects):
        from glmx.fitting.marginal import fit_marginal

        engine: Callable[..., LinearFit] = fit_marginal
    elif model.effects:
        engine = fit_crossproducts
    else:
        return fit_weighted(model)
    if start is None and at is None:
        return highest_linear(engine, model)
    fit = engine(model, start, at)
    return replace(fit, peak_notes=start.peak_notes) if start and start.peak_notes else fit


class PseudoData:
    """The linear model that stands for a problem near a value of its predictor, `eta`, which includes the offset."""

    def __init__(self, problem: Problem, method: str, start: Floats | None, extra_scale: bool, nobound: bool) -> None:
        design, mean = problem.design, problem.predictors[0]
        self.problem, self.marginal = problem, method in ("rmpl", "mmpl")
        self.offset = 0.0 if mean.offset is None else mean.offset
        x = np.zeros(problem.n_coefficients) if start is None else start[: problem.n_coefficients]
        self.first = np.zeros(problem.n_rows) if start is None else mean.matrix @ x[mean.coefficients] + self.offset
        self.template = LinearModel(
            design.response.values,
            mean.matrix,
            tuple(effect.covariance for effect in problem.effects),
            freq=design.freq,
            residual=None if design.residual is None else RSide(design.residual),
            free_scale=extra_scale,
            reml=method[0] == "r",
            nobound=nobound,
        )
        self.dispersion: Dispersion = choose_dispersion(problem, self.first, x[len(mean.coefficients) :], nobound)

    @property
    def exact(self) -> bool:
        """Whether the pseudo-data are the same at every `eta`."""
        family, at = self.problem.family, self._symbols
        linear = derivative(family.mean(at), "mean", "mean") == 0 and derivative(family.var(at), "mean") == 0
        return linear and not isinstance(self.dispersion, Linearised)

    def model(self, eta: Floats) -> LinearModel | None:
        """None where `eta` is outside the family's range."""
        at = self.dispersion.at(eta)
        if (
            self.problem.family.is_linear
            and not at.get("dispersion", eta).any()
            and self.problem.design.weights is None
        ):
            y = self.template.y if np.ndim(self.offset) == 0 else self.template.y - self.offset
            return self.dispersion.enter(replace(self.template, y=y), at)
        residuals, slopes, variances = self._moments(eta)
        y, variances = eta - self.offset + residuals / slopes, np.broadcast_to(variances / slopes**2, eta.shape)
        slack = self.problem.family.log_slack(at)
        if not (np.isfinite(y.sum() + variances.sum() + (0 if slack is None else slack.sum())) and variances.min() > 0):
            return None
        unweighted = self.exact and not (variances != 1).any()
        return self.dispersion.enter(replace(self.template, y=y, variances=None if unweighted else variances), at)

    def predictor(self, fit: LinearFit) -> Floats:
        eta = fit.model.X @ fit.coefficients + self.offset
        for effect, values in zip(() if self.marginal else self.template.effects, fit.standard_effects):
            eta += np.einsum("ij,ij->i", effect.columns, values[effect.term.codes])
        return eta

    def at_edge(self, eta: Floats, within: float) -> Bools:
        if not self.problem.family.discrete:
            return np.zeros(len(eta), dtype=bool)
        residuals, _, variances = self._moments(eta)
        return (np.abs(residuals) < within) & (variances < within)

    @property
    def _symbols(self) -> dict[str, object]:
        return {name: symbol(name) for name in ("trials", *self.problem.family.parts)}

    def _moments(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The response less its mean, the mean's slope in `eta`, and the variance."""
        family, design, at = self.problem.family, self.problem.design, self.dispersion.at(eta)
        mean = family.mean(self._symbols)
        means, slopes, variances = evaluate([mean, derivative(mean, "mean"), family.var(self._symbols)], at)
        if design.weights is not None and "dispersion" not in family.parts:
            variances = variances / design.weights
        return family.observed(design.response.values, at) - means, slopes, variances


def fit_linearised(
    problem: Problem,
    method: str,
    *,
    start: Floats | None = None,
    extra_scale: bool = False,
    nobound: bool = False,
    maxiter: int = 200,
    hold: tuple[float, ...] = (),
    saved: Saved | None = None,
) -> LinearSolution:
    """`start` holds the coefficients of the model without random effects; a linear model needs none.

    The variances stay at those that are `saved`, and the fit has converged if they are a maximum.
    """
    with np.errstate(all="ignore"):
        data = (CategoryData if problem.family.categories else PseudoData)(problem, method, start, extra_scale, nobound)
        if isinstance(data, PseudoData):
            data.template = replace(data.template, hold=hold)
        elif hold:
            raise GlmxError("A multinomial response has parameters held only under method='laplace' or 'quad'.")
        engine = fit_linear if saved is None else _engine_at(saved, data)
        fit, eta, converged, iterations = _iterate(data, engine, maxiter)
        if saved is not None and converged:
            converged = fit.distance_to_maximum < ESTIMATE_TOLERANCE
        edge = data.at_edge(eta, AT_EDGE)
    free = linalg.null_space(np.linalg.qr(fit.model.X[~edge], mode="r"), 1e-9) if edge.any() else None
    return LinearSolution(problem, method, fit, data.dispersion, converged, iterations, free)


def _engine_at(saved: Saved, data: PseudoData | CategoryData) -> Engine:
    problem, dispersion = data.problem, data.dispersion
    if (x := saved.on(problem)) is None:
        raise GlmxError("Other columns were aliased when the fit was saved.")
    dispersion.restore(x[problem.n_coefficients - len(dispersion.coefficients) : problem.n_coefficients], saved.free)
    return lambda model, start: fit_linear(model, start, model.theta_of(dispersion.parameters(model)))


def _iterate(data: PseudoData | CategoryData, engine: Engine, maxiter: int) -> tuple[LinearFit, Floats, bool, int]:
    eta, model = data.first, data.model(data.first)
    if model is None:
        raise GlmxError("The fit without random effects leaves a row with no variance. Use method='laplace'.")
    fit = engine(model, None)
    if data.exact:
        return fit, eta, fit.converged, fit.iterations
    length, last, last_size, failures = 1.0, np.zeros_like(eta), np.inf, 0
    for iteration in range(1, maxiter + 1):
        target = data.predictor(fit)
        # Rows that are fitted exactly would run off to infinity without changing anything else.
        step = np.where(data.at_edge(eta, AT_EDGE) & data.at_edge(target, AT_EDGE), 0.0, target - eta)
        change = step * np.sqrt(fit.model.weights / (fit.scale or 1.0))
        size = max(np.abs(change).max(), data.dispersion.advance(fit))
        if size < TOLERANCE or last_size <= size < NOISE:
            return fit, eta, fit.converged, iteration
        swinging = change @ last < -0.5 * (last @ last)
        length, last, last_size = max(length / 2, 0.05) if swinging else min(1.25 * length, 1.0), change, size
        failures += not fit.converged
        if failures > MAX_FAILURES or (reached := _step(data, engine, fit, eta, length * step)) is None:
            break
        eta, fit = reached
    return fit, eta, False, iteration


def _step(
    data: PseudoData | CategoryData, engine: Engine, fit: LinearFit, eta: Floats, step: Floats
) -> tuple[Floats, LinearFit] | None:
    if data.problem.family.inverse.always_positive:
        # Under a log or logit link, the tangent says nothing about points further away than this.
        step = step.clip(-3, 3)
    for _ in range(30):
        if (model := data.model(eta + step)) is not None:
            same_parameters = (model.dispersion is None) == (fit.model.dispersion is None)
            try:
                return eta + step, engine(model, fit if same_parameters else None)
            except np.linalg.LinAlgError:
                return None
        step = step / 2
    return None
