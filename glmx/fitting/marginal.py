"""REML and ML through the marginal covariance, for residual structures, modelled variances and unbounded ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from glmx.arrays import Floats, Ints
from glmx.covariance.spatial import Spatial
from glmx.errors import GlmxError
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.linear_weighted import fit_weighted
from glmx.fitting.marginal_blocks import Layout
from glmx.fitting.marginal_state import State
from glmx.fitting.newton import Point, information_by_differences, unmoved
from glmx.fitting.peaks import highest_peak, maximize_past_corners

# With more, the information comes from forward differences, which cost half as much and give six digits.
FEW_PARAMETERS = 20


@dataclass(frozen=True, eq=False)
class MarginalFit(LinearFit):
    state: State

    def value(self, x: Floats) -> float:
        return State(self.model, self.state.layout, x, self.unit, self.coefficients).loglik

    def gradient(self, x: Floats) -> Floats:
        return State(self.model, self.state.layout, x, self.unit, self.coefficients).gradient

    def solve(self, matrix: Floats) -> Floats:
        return self.state.layout.times(self.state.inverse, matrix)

    @cached_property
    def information(self) -> Floats:
        # Steps in standard errors suit parameters of any size.
        precision = np.sqrt(np.maximum(np.abs(self.state.average_information().diagonal()), 1.0))
        try:
            if len(self.x) > FEW_PARAMETERS:
                return information_by_differences(self.gradient, self.x, 2e-6 / precision, self.gradient(self.x))
            return information_by_differences(self.gradient, self.x, 3e-4 / precision)
        except np.linalg.LinAlgError:
            return self.state.average_information()

    def times_residual_change(self, direction: Floats, matrix: Floats) -> Floats:
        model, state, total = self.model, self.state, np.zeros(matrix.shape)
        if model.r_side is not None:
            total += self._times_residuals(direction[model.slices[-1]] @ state.residual_slopes, matrix)
        if model.dispersion is not None:
            total += state.times_relative_change(model.dispersion @ direction[model.n_variances :, None], matrix)
        return total

    def times_curvature(self, weights: Floats, matrix: Floats) -> Floats:
        model, total = self.model, super().times_curvature(weights, matrix)
        if model.r_side is not None and not model.r_side.structure.linear:
            own = model.slices[-1]
            total += self._times_residuals(np.tensordot(weights[own, own], self.state.residual_entries(2)), matrix)
        if model.dispersion is not None:
            # This loop meets a pair of a gamma and a parameter of R only once.
            twice = 1 + (np.arange(len(self.x)) < model.n_variances)
            for change, direction in zip(model.dispersion.T[..., None], twice * weights[model.n_variances :] / 2):
                total += change * self.times_residual_change(direction, matrix)
                total += self.times_residual_change(direction, change * matrix)
        return total

    def _times_residuals(self, entries: Floats, matrix: Floats) -> Floats:
        layout = self.state.layout
        return layout.times(layout.residual_blocks(entries, self.state.sd), matrix)

    @cached_property
    def effect_errors(self) -> MarginalEffectErrors:
        return MarginalEffectErrors(self)


class MarginalEffectErrors:
    def __init__(self, fit: MarginalFit) -> None:
        self.fit = fit
        standard = fit.predicted_from(-fit.solve(fit.model.X))
        self.sensitivity = [effect.transform @ values for effect, values in zip(fit.model.effects, standard)]

    @cached_property
    def _covariance(self) -> sparse.csr_array:
        """G - G Z' V^-1 Z G, for the standardised columns."""
        fit = self.fit
        blocks = [matrices[e.group_of_level] for e, matrices in zip(fit.model.effects, fit.standard_covariances)]
        G = sparse.block_diag([sparse.bsr_array((b, np.arange(len(b)), np.arange(len(b) + 1))) for b in blocks], "csr")
        ZG = sparse.hstack(fit.model.Z) @ G
        return sparse.csr_array(G - ZG.T @ (fit.state.layout.as_sparse(fit.state.inverse) @ ZG))

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        if not codes:
            return np.zeros(1)
        terms = zip(self.fit.model.effects, codes, rows)
        K = sparse.hstack([effect.spread(code, row @ effect.transform) for effect, code, row in terms], "csr")
        pieces = (K[start : start + 2_000] for start in range(0, max(K.shape[0], 1), 2_000))
        return np.concatenate([np.ravel((piece @ self._covariance).multiply(piece).sum(axis=1)) for piece in pieces])


@dataclass(frozen=True)
class Objective:
    model: LinearModel
    layout: Layout
    unit: float
    origin: Floats

    def state(self, x: Floats) -> State | None:
        try:
            state = State(self.model, self.layout, x, self.unit, self.origin)
        except np.linalg.LinAlgError:
            return None
        return state if np.isfinite(state.loglik) else None

    def value(self, x: Floats) -> float:
        return -np.inf if (state := self.state(x)) is None else state.loglik

    def evaluate(self, x: Floats) -> Point:
        if (state := self.state(x)) is None:
            return Point(-np.inf, np.zeros(len(x)), np.eye(len(x)))
        return Point(state.loglik, state.gradient, state.average_information(), 1e-13 * self.model.n_obs)


def fit_marginal(model: LinearModel, start: LinearFit | None = None, at: Floats | None = None) -> MarginalFit:
    """With `at`, there is no search: that is the fit's `theta`."""
    if model.freq is not None and model.residual is not None and not model.residual.structure.diagonal:
        raise GlmxError(
            f"freq= would put several rows at one position of the {model.residual.term.structure} residual structure. "
            "Repeat the subjects in the data instead."
        )
    reusable = isinstance(start, MarginalFit) and not start.state.layout.shared
    layout = start.state.layout if isinstance(start, MarginalFit) and reusable else Layout(model)
    with np.errstate(all="ignore"):
        if start is not None:
            objective, x = Objective(model, layout, start.unit, start.coefficients), start.x.copy()
            # Every bound is a stationary point, so a start moves off it.
            x[x == 0] = 1e-2
            x[model.n_variances :] = 0
        if start is None or not (first := objective.evaluate(x)).finite:
            objective, x = _first_guess(model, layout)
            first = objective.evaluate(x)
        placed = model.bounded()
        climb = partial(maximize_past_corners, objective.evaluate, placed=placed, approximate=True, tolerance=1e-11)
        optimum = climb(x, first=first) if at is None else unmoved(objective.evaluate, model.free(at, objective.unit))
        if start is None and at is None:
            # Residuals show their own correlations directly, unless effects compete for them or the range decides.
            searched = [pair for pair in placed if model.effects or isinstance(pair[0].structure, Spatial)]
            optimum = highest_peak(climb, x, optimum, searched)
        state = _snapped(objective, optimum.x, optimum.point.value)
    covariance = state.half_covariance @ state.half_covariance.T
    estimates = (state.x, state.unit, state.coefficients, covariance, state.loglik, state.chi_square)
    return MarginalFit(model, *estimates, optimum.converged, optimum.iterations, state)


def _first_guess(model: LinearModel, layout: Layout) -> tuple[Objective, Floats]:
    """Share the variance that least squares leaves among the terms."""
    # A scale that is held needs no residuals, and the exemplary data of a power analysis have none.
    ends_in_variance = model.r_side is not None and model.r_side.labels[-1].kind == "variance"
    held_scale = model.hold[-1] if ends_in_variance and len(model.hold) == model.n_variances else np.nan
    free_scale = model.r_side is not None and not held_scale > 0
    plain = fit_weighted(LinearModel(model.y, model.X, (), model.variances, model.freq, free_scale=free_scale))
    plain = replace(plain, unit=np.sqrt(held_scale)) if held_scale > 0 else plain
    effect_sd = plain.unit * np.sqrt(model.n_obs / model.weights.sum())
    unit = max(plain.unit, effect_sd) if model.r_side is not None else max(effect_sd, min(30 * effect_sd, 0.5))
    share = 1 / np.sqrt(max(len(model.covariances), 1))
    effect_start = share * (effect_sd / unit if model.r_side is not None else 1.0)
    pieces = [effect.start(1.0 if model.nobound else effect_start) for effect in model.effects]
    pieces += [] if model.r_side is None else [model.r_side.start(share * plain.unit / unit)]
    x = np.concatenate([*pieces, np.zeros(0 if model.dispersion is None else model.dispersion.shape[1])])
    objective = Objective(model, layout, unit, plain.coefficients)
    for covariance, own in model.bounded():
        if isinstance(covariance.structure, Spatial):
            # The likelihood of a range often has several peaks.
            log_range = np.zeros(len(x))
            log_range[own] = ~covariance.proportional
            x = max((x + shift * log_range for shift in np.arange(-1, 3.1, 0.5)), key=objective.value)
    return objective, x


def _snapped(objective: Objective, x: Floats, reached: float) -> State:
    """Move onto the boundary where that costs no likelihood."""
    for tolerance in (1e-3, 1e-5, 1e-7):
        near = objective.model.snap(x, tolerance)
        if np.array_equal(near, x):
            break
        if (state := objective.state(near)) is not None and state.loglik > reached - 1e-9 - 1e-13 * abs(reached):
            return state
    if (state := objective.state(x)) is None:
        names = ", ".join(c.term.name for c in objective.model.covariances if c.term.name)
        raise GlmxError(f"The covariance of the rows within {names} is singular. Choose a simpler structure.")
    return state
