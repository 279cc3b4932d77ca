"""How a family's dispersion enters the linear model of its pseudo-data, and how it is read back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from glmx.arrays import Floats
from glmx.covariance import GSide, VarianceParameter
from glmx.errors import GlmxError
from glmx.families.base import At
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.problem import Problem
from glmx.formula.design import RandomTerm
from glmx.symbolic import functions as f
from glmx.symbolic.expression import derivative, evaluate, symbol

# The log of a dispersion that no longer adds to the variance.
VANISHED = -25.0
VANISHED_NOTE = "The dispersion is estimated as zero: the response varies no more than the family does without it."
CONFOUNDED_NOTE = "The dispersion cannot be told from the residual scale: only their product is determined."
# A slope of the log variance that no data can show, and a step after which the dispersion is near its estimate.
NEGLIGIBLE = 1e-7
SETTLED = 1e-4


class Dispersion:
    """A family without one. `coefficients` are those at which the next pseudo-data's variances are taken."""

    # Whether the linear model's own scale stands for the dispersion.
    is_scale = False
    vanished = False

    def __init__(self, problem: Problem, coefficients: Floats) -> None:
        self.problem, self.coefficients = problem, coefficients

    def at(self, eta: Floats) -> At:
        trials = self.problem.design.response.trials
        at = {"mean": eta, "trials": 1.0 if trials is None else trials}
        for predictor in self.problem.predictors[1:]:
            fixed = predictor.matrix @ self.coefficients if self.coefficients.any() else np.zeros(1)
            at[predictor.name] = fixed if predictor.offset is None else fixed + predictor.offset
        return at

    def enter(self, model: LinearModel, at: At) -> LinearModel:
        return model

    def advance(self, fit: LinearFit) -> float:
        """Prepare for the next pseudo-data, and return how far the variances moved."""
        return 0.0

    def estimate(self, fit: LinearFit) -> tuple[Floats, Floats]:
        """The dispersion's coefficients and their Jacobian in `fit.theta`."""
        return self.coefficients, np.zeros((len(self.coefficients), len(fit.x)))

    def restore(self, coefficients: Floats, covparms: Floats) -> None:
        """Take the estimates of an earlier fit, for `parameters`. Coefficients that are NaN follow from its scale."""
        if np.isnan(coefficients).any():
            coefficients = self.constant * (np.log(covparms[-1]) if covparms[-1] > 0 else 2 * VANISHED)
        self.restored, self.covparms = coefficients, covparms

    def parameters(self, model: LinearModel) -> Floats:
        """The natural parameters, then gamma, at which the linear model gives the restored estimates."""
        return self.covparms[: model.n_variances]

    def notes(self, fit: LinearFit) -> tuple[str, ...]:
        return fit.notes

    def log_variance(self, at: At, *names: str) -> Floats:
        """The log of the family's variance, differentiated in the named predictors: for each row, or one for all."""
        expression = f.log(self.problem.family.var({name: symbol(name) for name in at}))
        return np.atleast_1d(evaluate([derivative(expression, *names)], at)[0])

    @property
    def constant(self) -> Floats:
        """The coefficients of a predictor that is 1 in every row."""
        return self.problem.blocks["dispersion"].basis.project(1.0)


class Proportional(Dispersion):
    """The variance is proportional to the dispersion, as for normal and gamma. R's scale gives its level."""

    is_scale = True

    def __init__(self, problem: Problem, coefficients: Floats) -> None:
        super().__init__(problem, np.zeros_like(coefficients))
        self.contrasts = (
            linalg.null_space(problem.predictors[1].matrix.mean(axis=0)[None])
            if len(coefficients) > 1
            else np.zeros((1, 0))
        )

    def enter(self, model: LinearModel, at: At) -> LinearModel:
        columns = self.problem.predictors[1].matrix @ self.contrasts if self.contrasts.size else None
        return replace(model, free_scale=True, dispersion=columns)

    def estimate(self, fit: LinearFit) -> tuple[Floats, Floats]:
        log_scale, slopes = _log_average_scale(fit)
        first, constant = fit.model.n_variances, self.constant
        jacobian = constant[:, None] * slopes
        jacobian[:, first:] = self.contrasts
        return constant * log_scale + self.contrasts @ fit.x[first:], jacobian

    def parameters(self, model: LinearModel) -> Floats:
        log_scale = self.problem.predictors[1].matrix.mean(axis=0) @ self.restored
        gamma = (self.restored - self.constant * log_scale) @ self.contrasts
        return np.append(_with_scale(model, self.covparms, log_scale), gamma)


class Factor(Dispersion):
    """A constant dispersion multiplies every variance by one function of it, as 1 / (1 + phi) does for beta."""

    is_scale = True

    def __init__(self, problem: Problem, coefficients: Floats) -> None:
        super().__init__(problem, coefficients)
        self.coefficients = VANISHED * self.constant

    def enter(self, model: LinearModel, at: At) -> LinearModel:
        self.first_row = {name: np.ravel(values)[:1] for name, values in at.items()}
        return replace(model, free_scale=True)

    def estimate(self, fit: LinearFit) -> tuple[Floats, Floats]:
        from scipy.optimize import brentq

        moved = self._moved
        log_scale, slopes = _log_average_scale(fit)
        target = self.log_variance(moved(0))[0] + log_scale
        try:
            shift = brentq(lambda shift: self.log_variance(moved(shift))[0] - target, 0, -3 * VANISHED, xtol=1e-13)
        except ValueError:
            raise GlmxError(
                f"No dispersion of the {self.problem.family.name} family gives the variance of the pseudo-data. "
                "Use method='quad' or 'laplace'."
            ) from None
        slope = self.log_variance(moved(shift), "dispersion")[0]
        return self.constant * (VANISHED + shift), np.outer(self.constant, slopes / slope)

    def parameters(self, model: LinearModel) -> Floats:
        shift = self.problem.predictors[1].matrix[0] @ self.restored - VANISHED
        log_scale = self.log_variance(self._moved(shift)) - self.log_variance(self._moved(0))
        return _with_scale(model, self.covparms, log_scale[0])

    def _moved(self, shift: float) -> At:
        return self.first_row | {"dispersion": self.first_row["dispersion"] + shift}


class Additive(Dispersion):
    """The variance is a + k b, as for the negative binomial, so k is the variance of a last effect, one a row."""

    def __init__(self, problem: Problem, coefficients: Floats) -> None:
        super().__init__(problem, np.zeros_like(coefficients))
        n = problem.n_rows
        self.effect = GSide(
            RandomTerm("the dispersion", np.arange(n), pd.RangeIndex(n), "diag", np.ones((n, 1)), ("Scale",))
        )

    def enter(self, model: LinearModel, at: At) -> LinearModel:
        assert model.variances is not None
        added = model.variances * self.log_variance(at, "dispersion")
        at_zero = np.exp(self.log_variance({**at, "dispersion": -1e3}) - self.log_variance(at))
        # Under the log link the column stays 1, and the same term lets each fit start from the last.
        unchanged = np.abs(added - 1).max() < 1e-12
        effect = self.effect if unchanged else self.effect.on_rows(self.effect.term.codes, np.sqrt(added)[:, None])
        return replace(model, variances=model.variances * at_zero, effects=(*model.effects, effect))

    def estimate(self, fit: LinearFit) -> tuple[Floats, Floats]:
        index = fit.model.slices[len(fit.model.effects) - 1].start
        self.vanished = bool(fit.theta[index] <= 0)
        if self.vanished:
            return self.constant * VANISHED, np.zeros((1, len(fit.x)))
        log_scale, slopes = _log_average_scale(fit)
        slopes[index] -= 1 / fit.theta[index]
        return self.constant * (np.log(fit.theta[index]) - log_scale), np.outer(self.constant, -slopes)

    def parameters(self, model: LinearModel) -> Floats:
        *others, k = self.covparms
        return np.array([*others[:-1], k * others[-1], others[-1]]) if model.free_scale else self.covparms

    def notes(self, fit: LinearFit) -> tuple[str, ...]:
        own = self.effect.at_boundary(np.zeros(1))[1]
        return tuple(VANISHED_NOTE if note in own else note for note in fit.notes)


class Linearised(Dispersion):
    """In general the log variance is linearised in the dispersion's coefficients, which leaves their score exact."""

    last_step = np.inf

    def enter(self, model: LinearModel, at: At) -> LinearModel:
        slopes = self.log_variance(at, "dispersion")
        self.vanished = bool(np.abs(slopes).max() < NEGLIGIBLE)
        # Until the end, leave to R's scale what it can do as well, or the two would chase each other.
        self.centred = model.r_side is not None and len(self.coefficients) == 1 and self.last_step > SETTLED
        columns = self.problem.predictors[1].matrix * slopes[:, None]
        columns = columns - self.centred * columns.mean(axis=0)
        self.size = float(np.abs(columns).max())
        return model if self.vanished or self.size < NEGLIGIBLE else replace(model, dispersion=columns / self.size)

    def advance(self, fit: LinearFit) -> float:
        if fit.model.dispersion is None:
            return 0.0
        step = fit.theta[fit.model.n_variances :]
        self.last_step = float(np.abs(step).max())
        self.coefficients = self.coefficients + step / max(self.size, self.last_step / 2)
        return max(self.last_step, SETTLED * self.centred)

    def restore(self, coefficients: Floats, covparms: Floats) -> None:
        super().restore(coefficients, covparms)
        self.coefficients = self.restored

    def parameters(self, model: LinearModel) -> Floats:
        return np.append(super().parameters(model), np.zeros(0 if model.dispersion is None else len(self.coefficients)))

    def notes(self, fit: LinearFit) -> tuple[str, ...]:
        if fit.model.dispersion is not None:
            return fit.notes
        return (*fit.notes, VANISHED_NOTE if self.vanished else CONFOUNDED_NOTE)

    def estimate(self, fit: LinearFit) -> tuple[Floats, Floats]:
        coefficients, jacobian = super().estimate(fit)
        if fit.model.dispersion is not None:
            jacobian[:, fit.model.n_variances :] = np.eye(len(coefficients)) / self.size
        return coefficients, jacobian


def choose_dispersion(problem: Problem, eta: Floats, coefficients: Floats, nobound: bool) -> Dispersion:
    plain, design = Dispersion(problem, coefficients), problem.design
    if not len(coefficients):
        return plain
    if not problem.blocks["dispersion"].basis.holds_constant:
        return Linearised(problem, coefficients)
    at = Dispersion(problem, np.zeros_like(coefficients)).at(eta)
    slopes = plain.log_variance(at, "dispersion")
    if np.abs(slopes - 1).max() < 1e-12:
        return Proportional(problem, coefficients)
    if len(coefficients) > 1:
        return Linearised(problem, coefficients)
    if np.ptp(slopes) < 1e-12 and np.abs(plain.log_variance(at, "dispersion", "mean")).max() < 1e-12:
        return Factor(problem, coefficients)
    affine = np.abs(plain.log_variance(at, "dispersion", "dispersion") - slopes * (1 - slopes)).max() < 1e-12
    if affine and design.residual is None and design.freq is None and not nobound:
        return Additive(problem, coefficients)
    return Linearised(problem, coefficients)


def scale_parameter(dispersion: Dispersion, fit: LinearFit) -> tuple[VarianceParameter, float, Floats] | None:
    """The row of `covparms` for a constant dispersion, its value and its gradient in `fit.theta`."""
    if len(dispersion.coefficients) != 1 or np.ptp(column := dispersion.problem.predictors[1].matrix[:, 0]):
        return None
    coefficients, jacobian = dispersion.estimate(fit)
    value = 0.0 if dispersion.vanished else float(np.exp(column[0] * coefficients[0]))
    return VarianceParameter("Scale", kind="scale"), value, value * column[0] * jacobian[0]


def _with_scale(model: LinearModel, covparms: Floats, log_scale: float) -> Floats:
    """The natural parameters. `covparms` lists those of a residual structure, but not always a plain scale."""
    if model.residual is not None:
        return covparms
    return np.append(covparms[: model.n_variances - 1], np.exp(log_scale))


def _log_average_scale(fit: LinearFit) -> tuple[float, Floats]:
    """The log of R's average variance, and its gradient."""
    model, slopes = fit.model, np.zeros(len(fit.x))
    if model.residual is None and not model.free_scale:
        return 0.0, slopes
    own = model.slices[-1]
    is_plain = model.residual is None and not model.hold
    average = float((fit.unit * fit.x[own.start]) ** 2 if is_plain else model.residual_diagonal(fit.theta).mean())
    if average <= 0:
        return 2 * VANISHED + 2 * np.log(fit.unit), slopes
    slopes[own] = (1 if is_plain else model.residual_diagonal(fit.theta, 1).mean(axis=1)) / average
    return np.log(average), slopes
