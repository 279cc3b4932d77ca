"""Residuals and leverage."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.families.base import At, Family
from glmx.families.links import get_link
from glmx.fitted import Fitted
from glmx.inference.contract import Contract
from glmx.inference.criteria import has_plain_scale
from glmx.inference.predictions.draws import generator
from glmx.inference.predictions.parameters import parameter_covariance
from glmx.inference.predictions.points import data_points, residual_factors, with_distribution
from glmx.inference.predictions.prediction import Prediction, labelled
from glmx.inference.predictions.predictive import Predictive
from glmx.inference.predictions.predictors import predictors_at, tail_factor
from glmx.inference.predictions.quantities import Quantity
from glmx.inference.rows import frequencies
from glmx.options import check_choice
from glmx.symbolic.expression import derivative, evaluate, symbol

KINDS = ("raw", "pearson", "studentized", "deviance", "quantile")
ROWS_AT_ONCE = 2**14
SCALES = ("response", "link")


class Residuals:
    """The rows of the fit about a mean with `effects` predicted, at zero or averaged out, on one `scale`.

    On the link scale the response is linearised about that mean, as in pseudo-likelihood.
    """

    def __init__(self, fitted: Fitted, effects: str = "conditional", scale: str = "response") -> None:
        check_choice("scale", scale, SCALES)
        if scale == "link" and fitted.categories:
            raise GlmxError('A categorical response has no single residual on the link scale. Use scale="response".')
        self.fitted, self.family, self.scale = fitted, fitted.family, scale
        self.points, self.y = data_points(fitted), fitted.design.response.values
        self.mean = Quantity(
            fitted, self.points, "mean", "zero" if (effects, scale) == ("marginal", "link") else effects
        )
        self.effects = self.mean.effects if fitted.effects else "conditional"
        # A lognormal response is linear in its log, exactly.
        self._of_logs = scale == "link" and self.family.name == "lognormal"

    @cached_property
    def at(self) -> At:
        return predictors_at(self.fitted, self.points, self.effects == "conditional")

    def of_kind(self, kind: str, seed: Any = 0) -> Floats:
        check_choice("kind", kind, KINDS)
        if kind in ("deviance", "quantile") and self.scale == "link":
            raise GlmxError(f'{kind.capitalize()} residuals are the same on any scale. Leave out scale="link".')
        with np.errstate(all="ignore"):
            return self.quantile(seed) if kind == "quantile" else getattr(self, kind)

    @cached_property
    def _slope(self) -> Floats | float:
        """What a unit of the scale is in units of the response."""
        if self.scale == "response" or self._of_logs:
            return 1.0
        return self.mean.slopes["mean"][0]

    @property
    def raw(self) -> Floats:
        if self._of_logs:
            return np.log(self.y) - self.at["mean"]
        return (self.family.observed(self.y, self.at) - self.mean.value) / self._slope

    @cached_property
    def _centre(self) -> Quantity:
        return Quantity(self.fitted, self.points, "linear", self.effects) if self._of_logs else self.mean

    @cached_property
    def variance(self) -> Floats:
        """Of the response on this scale. With the effects at zero, their variance enters through the linearisation."""
        fitted, points = self.fitted, self.points
        variance = Quantity(fitted, points, "scale" if self._of_logs else "variance", self.effects).value
        if self.effects == "zero":
            slopes = self._centre.slopes
            for k, effect in enumerate(fitted.effects):
                slope = sum(slopes[own.name] for own in self._centre.predictors if k in own.effects)
                added = slope**2 * points.term(k).quadratic(effect.covariance) * tail_factor(effect.df)
                variance = variance + (np.transpose(added) if fitted.categories else np.atleast_2d(added)[0])
        return variance / self._slope**2

    @property
    def pearson(self) -> Floats:
        raw = self.raw
        return np.where(raw == 0, 0.0, raw / np.sqrt(self.variance))

    @cached_property
    def leverage(self) -> Floats:
        """The share of a response's variance that its fitted mean takes up."""
        errors = self._centre.errors(parameter_covariance(self.fitted))
        with np.errstate(all="ignore"):
            return (errors / self._slope) ** 2 / self.variance

    @property
    def studentized(self) -> Floats:
        """NaN where the row is fitted exactly."""
        left = 1 - self.leverage
        return self.pearson / np.sqrt(np.where(left > 1e-8, left, np.nan))

    @property
    def deviance(self) -> Floats:
        if self.effects == "marginal":
            raise GlmxError('Deviance residuals need a value of the effects. Use effects="conditional" or "zero".')
        family, y, at = self.family, self.y, self.at
        if family.categories:
            return np.sqrt(-2 * family.log_density(y, at) / self.points.extra_scale)
        shortfall = np.maximum(_saturated(family, y, at) - family.log_density(y, at), 0)
        sign = np.sign(np.log(y) - at["mean"] if family.name == "lognormal" else self.raw)
        return sign * np.sqrt(2 * shortfall / self.points.extra_scale)

    def quantile(self, seed: Any) -> Floats:
        """Dunn and Smyth's (1996): a point mass is spread evenly over its step of the CDF."""
        family = self.family
        points, copies = with_distribution(self.fitted, self.points, "A quantile residual")
        y = self.y if np.all(copies == 1) else np.round(self.y * copies, 6)
        if family.discrete and ((y != np.rint(y)).any() or np.any(points.trials != np.rint(points.trials))):
            what = "counts" if np.all(copies == 1) else "counts, and each response times its weight is taken as one"
            raise GlmxError(f'Quantile residuals need whole {what}. Use kind="pearson".')
        if self.effects == "marginal":
            below, mass = Predictive(self.fitted, self.points, "marginal").probabilities(y / copies)
        else:
            below, mass = _probabilities(family, y, predictors_at(self.fitted, points, self.effects == "conditional"))
        share = below - generator(seed).random(len(y)) * np.minimum(mass, below)
        return special.ndtri(share.clip(2.0**-53, 1 - 2.0**-53))

    def labelled(self, values: Floats, name: str | None = None) -> Any:
        return labelled(values, self.fitted.design.index, self.mean.labels, name)

    def table(self, contract: Contract, alpha: float) -> pd.DataFrame:
        """All that GLIMMIX's OUTPUT statement offers on one scale."""
        which = "mean" if self.scale == "response" else "linear"
        table = Prediction(self.fitted, contract, None, which, self.effects, {}).summary_frame(alpha)
        columns = dict(zip(("predicted", "se", "lower", "upper"), table.to_numpy().T))
        with np.errstate(all="ignore"):
            names = ("variance", "raw", "pearson", "studentized", "leverage")
            return type(table)(columns | {name: getattr(self, name).ravel() for name in names}, table.index)

    def unscaled(self, kind: str) -> Any:
        """As statsmodels has them: without a constant scale that only multiplies the variance."""
        fitted, design = self.fitted, self.fitted.design
        factor: Floats | float = 1.0
        if "dispersion" not in design.parts:
            factor = residual_factors(fitted)
        elif has_plain_scale(fitted):
            factor = np.exp(fitted.coefficients[fitted.positions["dispersion"]])
        return self.labelled(self.of_kind(kind) * np.sqrt(factor))

    @property
    def total_deviance(self) -> float:
        return float(self.unscaled("deviance").to_numpy() ** 2 @ frequencies(self.fitted.design))


def _probabilities(family: Family, y: Floats, at: At) -> Floats:
    """P(Y <= y) and P(Y = y), in runs of rows that stay in the processor's cache."""
    found = np.empty((2, len(y)))
    for rows in (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(y), ROWS_AT_ONCE)):
        own = {name: values[rows] if np.ndim(values) else values for name, values in at.items()}
        found[0, rows], found[1, rows] = family.cdf(y[rows], own), family.point_mass(y[rows], own)
    return found


def _saturated(family: Family, y: Floats, at: At) -> Floats:
    """The most that each row's log density can be at its own scale."""
    inner = getattr(family, "between", None) or getattr(family, "counts", None)
    if inner is not None:
        at_mass = (y == 0) | ((y == 1) & ("one" in family.parts))
        return np.where(at_mass, 0.0, _saturated(inner, np.where(at_mass, y[np.argmin(at_mass)], y), at))
    if family.mean_range[0] < 0:
        free = copy.copy(family)
        free.inverse = get_link("identity")
        return free.log_density(y, {**at, "mean": np.log(y) if family.name == "lognormal" else y})
    low, high = 1e-30, min(family.mean_range[1] - 2.0**-53, 1e300)
    eta = family.inverse.apply(family.observed(y, at).clip(low, high))
    return _climb(family, {**at, "y": y}, eta)


def _climb(family: Family, inputs: dict[str, Any], eta: Floats) -> Floats:
    """Newton's method in each row, for densities such as the beta's, whose peak in the mean is not at y."""
    at = {name: symbol(name) for name in inputs}
    density = family.log_density(at["y"], at)
    slopes = [derivative(density, "mean"), derivative(density, "mean", "mean")]
    best, rows = evaluate([density], inputs | {"mean": eta})[0], np.arange(len(eta))
    length = np.ones(len(eta))
    for _ in range(100):
        own = {name: values[rows] if np.ndim(values) else values for name, values in inputs.items()}
        first, second = evaluate(slopes, own | {"mean": eta[rows]})
        step = length[rows] * first / np.abs(second)
        value = evaluate([density], own | {"mean": eta[rows] + step})[0]
        better = value > best[rows]
        eta[rows[better]] += step[better]
        best[rows[better]] = value[better]
        length[rows] = np.where(better, 1.0, length[rows] / 4)
        if not len(rows := rows[np.abs(step * first) > 1e-13]):
            break
    return best
