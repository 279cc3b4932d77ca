"""Profile-likelihood intervals of coefficients and variance parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion
from glmx.fitted import Fitted
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.pseudo import LinearSolution, fit_linear
from glmx.fitting.solution import Solution
from glmx.inference.contract import Constant, Contract
from glmx.inference.likelihood.covtest import covtest
from glmx.inference.likelihood.refit import require_likelihood
from glmx.inference.likelihood.surface import Surface, parameter_places
from glmx.inference.variances import covparms
from glmx.options import check_alpha

# The loss of log-likelihood when a parameter is held at a value.
Loss = Callable[[float], float]


def profile_intervals(fitted: Fitted, names: Sequence[str], alpha: float) -> pd.DataFrame:
    """Where twice the loss of log-likelihood reaches the chi-square quantile; the end of the range if it never does."""
    check_alpha(alpha)
    if not fitted.converged:
        raise GlmxError("The fit did not converge, so it has no profile intervals. Simplify the model first.")
    places = dict(zip(covparms(fitted).index, parameter_places(fitted)))
    for name in (name for name in names if name not in places and name not in fitted.names):
        raise GlmxError(
            f"{name!r} is neither a coefficient nor in covparms. {suggestion(name, [*fitted.names, *places])}"
        )
    allowed = float(special.chdtri(1, alpha)) / 2
    rows = [
        _of_coefficient(fitted, fitted.names.index(name), allowed)
        if name in fitted.names
        else _of_variance(fitted, name, *places[name], allowed)
        for name in names
    ]
    return pd.DataFrame(rows, list(names), ["estimate", "lower", "upper"], dtype=float)


def _of_coefficient(fitted: Fitted, position: int, allowed: float) -> tuple[float, float, float]:
    require_likelihood(fitted, "A coefficient's profile interval")
    if fitted.aliased[position]:
        return 0.0, np.nan, np.nan
    piece = next(piece for piece in fitted.pieces if piece.transform[position].any())
    estimate, weights = float(fitted.coefficients[position]), piece.transform[position]
    contract = Contract(fitted.coefficients, fitted.covariance, fitted.null_space, fitted.unbounded, Constant("", 0))
    se = float(contract.errors(np.eye(1, len(fitted.names), position))[0])
    if isinstance(piece.solution, LinearSolution):
        loss = _by_offset(piece.solution, weights, fitted.names[position])
    else:
        loss = _along(Surface(piece.solution, fitted.settings.qpoints is None), weights)
    return estimate, *_both_limits(loss, estimate, se, float(np.abs(weights).max()), allowed)


def _along(surface: Surface, weights: Floats) -> Loss:
    row = np.pad(weights, (0, len(surface.x) - len(weights)))[None]
    return lambda value: surface.loss(lambda x: (row @ x, row), np.array([value]))


def _both_limits(loss: Loss, estimate: float, se: float, unit: float, allowed: float) -> tuple[float, float]:
    """An infinite error means that the likelihood keeps rising on the side that the estimate ran off to."""
    step = se if np.isfinite(se) else unit
    lower = -np.inf if se == np.inf and estimate < 0 else _limit(loss, estimate, -step, -np.inf, allowed)
    return lower, np.inf if se == np.inf and estimate > 0 else _limit(loss, estimate, step, np.inf, allowed)


def _by_offset(solution: LinearSolution, weights: Floats, name: str) -> Loss:
    """By ML even after REML, whose likelihood does not involve the coefficients."""
    model = replace(solution.linear.model, reml=False)
    if weights[model.X.shape[1] :].any():
        raise GlmxError(f"{name} cannot be profiled in a linear fit. Use conf_int(), or profile a row of covparms.")
    weights = weights[: model.X.shape[1]]
    best = fit_linear(model)
    column, others = (
        model.X @ weights / (weights @ weights),
        np.asfortranarray(model.X @ linalg.null_space(weights[None])),
    )

    def loss(value: float) -> float:
        fit = fit_linear(replace(model, y=model.y - value * column, X=others))
        return best.loglik - fit.loglik if fit.converged else np.nan

    return loss


def _of_variance(
    fitted: Fitted, name: str, solution: Solution, index: int, allowed: float
) -> tuple[float, float, float]:
    label, estimate = solution.variances.parameters[index], float(solution.variances.values[index])
    surface = Surface(solution, fitted.settings.qpoints is None)
    if label.kind == "df" and label.effect is not None:
        return estimate, *_of_tail(surface, allowed)
    functions = surface.of_variances([index], np.eye(1))
    if isinstance(solution, LikelihoodSolution) and label.effect is None:
        # A scale or a shape is a monotone function of one free parameter, in which its limits are easier to reach.
        j = int(np.abs(functions(np.clip(surface.x, -3, 3))[1]).argmax())
        own = np.arange(len(surface.x)) == j
        se = np.inf if solution.variances.at_boundary[index] else float(np.sqrt(solution.joint_covariance[j, j]))
        limits = _both_limits(_along(surface, own * 1.0), surface.x[j], se, 1.0, allowed)
        with np.errstate(all="ignore"):
            lower, upper = np.sort([functions(np.where(own, limit, surface.x))[0][0] for limit in limits])
        return (estimate, np.nan, np.nan) if np.isnan(limits).any() else (estimate, lower, upper)
    step = float(np.sqrt(max(solution.variances.covariance[index, index], 0))) or surface.typical_change(functions)

    def loss(value: float) -> float:
        return surface.loss(functions, np.array([value]))

    low, high = {"correlation": (-1.0, 1.0), "covariance": (-np.inf, np.inf)}.get(label.kind, (0.0, np.inf))
    if label.effect is not None and label.kind == "variance" and fitted.settings.nobound:
        low = -np.inf
    if label.kind == "correlation" and solution.variances.at_boundary[index]:
        step = max(step, 0.01)
    # Only a random effect's variance leaves a likelihood at zero.
    reaches_zero = low == 0 and label.effect is not None and covtest(fitted, [name])["chi2"].iloc[0] <= 2 * allowed
    lower = 0.0 if reaches_zero else _limit(loss, estimate, -step, low, allowed)
    return estimate, lower, _limit(loss, estimate, step, high, allowed)


def _of_tail(surface: Surface, allowed: float) -> tuple[float, float]:
    """The df of a t intercept, through the last parameter: an angle whose squared sine is 1 / df."""
    loss, angle = _along(surface, np.eye(len(surface.x))[-1]), float(surface.x[-1])
    angles = [
        end if loss(end) <= allowed else _limit(loss, angle, (end - angle) / 4, end, allowed)
        for end in (np.pi / 2, 0.0)
    ]
    with np.errstate(divide="ignore"):
        return tuple(1 / np.sin(angles) ** 2)


def _limit(loss: Loss, estimate: float, step: float, bound: float, allowed: float) -> float:
    """Walk toward `bound` until the loss passes what is allowed, then find where it does. NaN if a fit fails."""

    @cache
    def excess(value: float) -> float:
        # The root of the loss is nearly linear in the parameter.
        return float(np.sqrt(np.maximum(0.0 if value == estimate else loss(value), 0)) - np.sqrt(allowed))

    inside, stride, failures = estimate, step * np.sqrt(2 * allowed), 0
    for _ in range(40):
        outside = inside + stride if abs(stride) < 0.7 * abs(bound - inside) else inside + 0.7 * (bound - inside)
        if np.isnan(excess(outside)):
            stride, failures = (outside - inside) / 4, failures + 1
        elif excess(outside) > 0:
            try:
                return float(optimize.brentq(excess, inside, outside, xtol=1e-5 * abs(outside - inside)))
            except ValueError:
                return np.nan
        else:
            inside, stride = outside, stride * (0.5 if inside == estimate else 2)
        if failures > 3:
            return np.nan
        if abs(bound - inside) < 1e-6 * abs(step):
            return bound
    return bound if np.isinf(bound) else np.nan
