"""Responses drawn from a fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import At, Family
from glmx.fitted import Fitted
from glmx.fitting.linear import rows_by_size
from glmx.fitting.linear_fit import LinearFit
from glmx.formula import take
from glmx.formula.design import Design, RandomTerm
from glmx.inference.predictions.points import data_points, with_distribution
from glmx.inference.predictions.predictors import family_inputs, predictors
from glmx.inference.rows import with_response
from glmx.options import check_choice, check_whole

EFFECTS = ("new", "fitted")
MAX_VALUES = 10**9


def generator(seed: Any) -> np.random.Generator:
    """A stream apart from `default_rng(seed)`, from which the user's own covariates may have been drawn."""
    try:
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise GlmxError(f"seed must be a whole number of 0 or more, or a NumPy Generator, not {seed!r}.") from None


class Sampler:
    """Does once what all draws share. `design` is the fit's, with a row for each copy that a frequency stands for."""

    def __init__(self, fitted: Fitted, effects: str = "new") -> None:
        check_choice("effects", effects, EFFECTS)
        self.fitted, self.effects, self.design = fitted, effects, fitted.design
        points, rows = data_points(fitted), _copies(fitted.design)
        if rows is not None:
            points, self.design = points.take(rows), replace(take(fitted.design, rows), freq=None)
        self.points, self._averaged = with_distribution(fitted, points, "Simulation")
        self._predictors = predictors(fitted)
        self._roots = [symmetric_roots(effect.covariance) for effect in fitted.effects] if effects == "new" else []
        self._fixed = self._fixed_predictors(fitted.coefficients)
        self._correlations = self._residual_roots()

    def _fixed_predictors(self, coefficients: Floats) -> list[Floats]:
        offsets = {part: 0 if offset is None else offset for part, offset in self.points.offsets.items()}
        return [
            self.points.matrices[own.part] @ coefficients[own.positions] + offsets.get(own.part, 0)
            for own in self._predictors
        ]

    def _residual_roots(self) -> list[tuple[Ints, Floats]]:
        """For subjects of each size, their rows and the roots of their residuals' correlation matrices."""
        if self.design.residual is None:
            return []
        linear: LinearFit = self.fitted.piece_of("mean").solution.linear  # type: ignore[attr-defined]
        side, family = linear.model.residual, self.fitted.family
        if side is None or side.structure.diagonal:
            return []
        if family.name not in ("normal", "lognormal"):
            raise GlmxError(
                f"Simulation needs a joint distribution, and residual= gives the {family.name} family only "
                "correlations. Model them with random effects, such as ar1(0 + visit|subject)."
            )
        found, theta = [], linear.theta[linear.model.slices[-1]]
        for rows in rows_by_size(side.term.codes):
            keys = np.column_stack([side.group_of_level[side.term.codes[rows[:, 0]]], side.positions[rows]])
            patterns, kind = np.unique(keys, axis=0, return_inverse=True)
            group, i, j = np.broadcast_arrays(patterns[:, :1, None], patterns[:, 1:, None], patterns[:, None, 1:])
            matrices = side.entries(theta, group.ravel(), i.ravel(), j.ravel()).reshape(i.shape)
            roots = symmetric_roots(matrices) / np.sqrt(np.einsum("sii->si", matrices))[..., None]
            found.append((rows, roots if len(roots) == 1 else roots[kind.ravel()]))
        return found

    def draw_effects(self, rng: np.random.Generator, covariances: Sequence[Floats] | None = None) -> list[Floats]:
        """(level, column) for each of the fit's effects."""
        if self.effects == "fitted":
            return [effect.predictions for effect in self.fitted.effects]
        roots = self._roots if covariances is None else map(symmetric_roots, covariances)
        return [draw_effect(rng, effect.term, own, effect.df) for effect, own in zip(self.fitted.effects, roots)]

    def draw(
        self,
        rng: np.random.Generator,
        coefficients: Floats | None = None,
        covariances: Sequence[Floats] | None = None,
    ) -> Floats:
        """One response for each row of `design`, coded as its own.

        `coefficients` replace `Fitted.coefficients`, and `covariances` each effect's (group, column, column).
        """
        family, points = self.fitted.family, self.points
        shifts = [
            np.einsum("ij,ij->i", points.term(k).matrix, values[points.term(k).codes])
            for k, values in enumerate(self.draw_effects(rng, covariances))
        ]
        fixed = self._fixed if coefficients is None else self._fixed_predictors(coefficients)
        etas = {own.name: sum((shifts[k] for k in own.effects), eta) for own, eta in zip(self._predictors, fixed)}
        return draw_response(rng, family, family_inputs(family, etas, points), self._correlations) / self._averaged

    def with_response(self, y: Floats) -> Design:
        return with_response(self.design, y)


def draw_response(rng: np.random.Generator, family: Family, at: At, correlations: list[tuple[Ints, Floats]]) -> Floats:
    """`correlations` has, for subjects of each size, their rows and the roots for their normal residuals."""
    family.check_predictors(at)
    if not correlations:
        return family.sample(rng, at)
    errors = np.empty(len(at["mean"]))
    for rows, roots in correlations:
        errors[rows] = (roots @ rng.standard_normal((*rows.shape, 1)))[..., 0]
    y = family.inverse.mean(at["mean"]) + np.exp(at["dispersion"] / 2) * errors
    return np.exp(y) if family.name == "lognormal" else y


def draw_effect(rng: np.random.Generator, term: RandomTerm, roots: Floats, df: float | None) -> Floats:
    """(level, column), from a root of each group's covariance. `df` gives t tails."""
    shape, groups = (len(term.levels), roots.shape[-1]), term.group_of_level
    u = rng.standard_t(df, shape) if df else rng.standard_normal(shape)
    return u @ roots[0].T if groups is None else np.einsum("lij,lj->li", roots[groups], u)


def _copies(design: Design) -> Ints | None:
    if design.freq is None:
        return None
    if (design.freq != np.rint(design.freq)).any() or design.freq.sum() > MAX_VALUES:
        raise GlmxError(
            f"Simulation draws each observation that freq= counts, so frequencies must be whole numbers that sum to "
            f"at most {MAX_VALUES:,}."
        )
    return np.repeat(np.arange(design.n_rows), design.freq.astype(np.intp))


def symmetric_roots(matrices: Floats) -> Floats:
    """R R' is each matrix, which may be singular."""
    sizes = np.sqrt(np.abs(np.einsum("gii->gi", matrices)))
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(matrices / sizes[:, :, None] / sizes[:, None, :])
    if values.min(initial=0) < -1e-8:
        raise GlmxError("A negative variance gives no effects to draw. Refit without nobound=True.")
    # The symmetric root, unlike the eigenvectors, is the same on every machine.
    return sizes[:, :, None] * (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]) @ vectors.swapaxes(1, 2)


def simulate(fitted: Fitted, n: int, seed: Any, effects: str) -> pd.DataFrame:
    check_whole("n", n)
    sampler, rng = Sampler(fitted, effects), generator(seed)
    design = sampler.design
    if n * design.n_rows > MAX_VALUES:
        raise GlmxError(
            f"{n:,} replicates of {design.n_rows:,} rows pass the limit of {MAX_VALUES:,} values. Draw fewer."
        )
    draws = np.empty((n, design.n_rows))
    for row in draws:
        row[:] = sampler.draw(rng)
    if not fitted.categories:
        return pd.DataFrame(draws.T, design.index, copy=False)
    kind = pd.CategoricalDtype(pd.Index(design.response.levels), ordered=fitted.family.shares_slopes)
    columns = {j: pd.Categorical.from_codes(row.astype(np.intp), dtype=kind) for j, row in enumerate(draws)}
    return pd.DataFrame(columns, design.index)
