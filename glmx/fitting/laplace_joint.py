"""The joint density of the data and the standard normal effects u, and its mode in u."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitting.density import Density, DerivativeKernel
from glmx.fitting.problem import Problem
from glmx.fitting.sparse import FreeFactor, Rooted, System, layout_of

# The squared length of the last Newton step, in conditional standard deviations.
TOLERANCE = 1e-12
# Below this a step is safe, and its gain may be lost in rounding.
NEAR = 1e-6
MAX_STEPS = 200
# If this share of a step already leaves the link's domain, the mode is on its edge.
JAMMED = 1e-7


@dataclass(frozen=True)
class Rows:
    """The kernel's outputs at `u`. `value` is the joint log density without its constants."""

    u: Floats
    out: Floats
    value: float


@dataclass(frozen=True)
class Expansion:
    """The joint density to second order about `rows.u`. `score` is Z' times the rows' first derivatives."""

    fixed: Floats
    factor: FreeFactor
    rows: Rows
    system: System
    score: Floats
    step: Floats
    decrement: float
    concave: bool


class Joint:
    """`u` has `size` entries: each effect in turn, as (column, level)."""

    def __init__(self, problem: Problem, third_order: bool = False, density: Density | None = None) -> None:
        self.problem, self.density = problem, density or problem.density
        self.covariances = [effect.covariance for effect in problem.effects]
        self.roots: Sequence[Rooted] = self.covariances
        self.layout = layout_of(self.covariances)
        self.size = self.layout.size
        self.predictor_of = [effect.predictor for effect in problem.effects]
        self.random = tuple(sorted(set(self.predictor_of)))
        self.pair_predictors = [(self.predictor_of[pair.s], self.predictor_of[pair.t]) for pair in self.layout.pairs]
        self.constant = float(self.density.constant.sum())
        self.selection = problem.selection()
        self._third = self.random if third_order else ()

    @cached_property
    def kernel(self) -> DerivativeKernel:
        return self.density.kernel(self._third)

    def __getstate__(self) -> dict[str, Any]:
        """Kernels do not pickle."""
        return {name: value for name, value in vars(self).items() if name != "kernel"}

    def value_and_gradients(self, x: Floats, u: Floats) -> tuple[float, Floats, Floats]:
        """The log density with every constant, and its gradients in `x` and `u`. Out of range it is minus infinity."""
        with np.errstate(all="ignore"):
            factor = self.factor(x)
            rows = self.rows(self.problem.fixed_predictors(x), factor, u)
            first = rows.out[self.kernel.first]
            score = self.from_rows(first)
            in_free = factor.gradient(factor.total(factor.outers(score[None], u[None])))
            in_x = np.concatenate([self.in_coefficients(first), in_free])
            in_u = factor.times(score, transpose=True) - u
        if not np.isfinite(rows.value + in_x.sum() + in_u.sum()):
            return -np.inf, np.zeros(len(x)), np.zeros(len(u))
        return rows.value + self.constant - self.size / 2 * np.log(2 * np.pi), in_x, in_u

    def effects(self, x: Floats, u: Floats) -> list[Floats]:
        """Each effect's values, (level, column), in the user's units."""
        return self.factor(x).in_user_units(u, [covariance.transform for covariance in self.covariances])

    def standardized(self, x: Floats, effects: Sequence[Floats]) -> Floats:
        """The shortest `u` that gives `effects`."""
        factor, u = self.factor(x), np.empty(self.size)
        for t, (covariance, values) in enumerate(zip(self.covariances, effects)):
            standard = np.linalg.solve(covariance.transform, values.T)
            factor.apply(t, np.linalg.pinv(factor.blocks[t]), standard, out=self.layout.part(u, t))
        return u

    def factor(self, x: Floats) -> FreeFactor:
        return FreeFactor(self.layout, self.roots, x[self.problem.n_coefficients :])

    # Products with the designs. Values on rows are (predictor, row).

    def add_effects(self, eta: Floats, effects: Floats) -> Floats:
        for t, predictor in enumerate(self.predictor_of):
            self.layout.to_rows(t, effects, eta[predictor])
        return eta

    def from_rows(self, values: Floats | Sequence[Floats]) -> Floats:
        return np.concatenate([self.layout.from_rows(t, values[a])[0] for t, a in enumerate(self.predictor_of)])

    def in_coefficients(self, values: Floats) -> Floats:
        """X' times (predictor, ..., row)."""
        products = [own @ predictor.matrix for own, predictor in zip(values, self.problem.predictors)]
        return np.concatenate(products, axis=-1) @ self.selection

    def design_products(self, out: Floats) -> Floats:
        """X'WZ."""
        second = self.kernel.second
        blocks = [
            [self.layout.from_rows(t, out[second[a, c]], predictor.matrix.T) for t, a in enumerate(self.predictor_of)]
            for c, predictor in enumerate(self.problem.predictors)
        ]
        return -self.selection.T @ np.concatenate([np.concatenate(row, axis=1) for row in blocks])

    # The mode

    def rows(self, fixed: Floats, factor: FreeFactor, u: Floats) -> Rows:
        out = self.kernel(self.density.data, self.add_effects(fixed.copy(), factor.times(u)))
        value = float(out[0].sum() - u @ u / 2)
        return Rows(u, out, value if np.isfinite(value) else -np.inf)

    def expand(self, fixed: Floats, factor: FreeFactor, rows: Rows) -> Expansion | None:
        """Where the density is not concave, the step comes from weights that are."""
        weights = [rows.out[self.kernel.second[pair]] for pair in self.pair_predictors]
        system = System(factor, -self.layout.crossproduct(weights))
        concave = system.definite
        if not concave:
            dominant = {a: np.abs(rows.out[self.kernel.second[a, list(self.random)]]).sum(axis=0) for a in self.random}
            weights = [dominant[a] if a == b else -own for (a, b), own in zip(self.pair_predictors, weights)]
            system = System(factor, self.layout.crossproduct(weights))
            if not system.definite:
                return None
        score = self.from_rows([rows.out[first] for first in self.kernel.first])
        gradient = factor.times(score, transpose=True) - rows.u
        step = system.solve(gradient[None].copy())[0]
        decrement = float(step @ gradient)
        return Expansion(fixed, factor, rows, system, score, step, decrement, concave) if decrement < np.inf else None

    def mode(self, x: Floats, starts: Sequence[Floats] = (), tolerance: float = TOLERANCE) -> Expansion | None:
        """Climb from the best of `starts`, and failing that from zero. None if there is no maximum within range."""
        factor, fixed = self.factor(x), self.problem.fixed_predictors(x)
        for tried in ([starts] if starts else []) + [[np.zeros(self.size)]]:
            best = max((self.rows(fixed, factor, u) for u in tried), key=lambda rows: rows.value)
            if best.value > -np.inf and (found := self._climb(fixed, factor, best, tolerance)):
                return found
        return None

    def _climb(self, fixed: Floats, factor: FreeFactor, rows: Rows, tolerance: float) -> Expansion | None:
        previous = np.inf
        for _ in range(MAX_STEPS):
            here = self.expand(fixed, factor, rows)
            if here is None:
                return None
            if here.concave and (here.decrement < tolerance or previous / 2 < here.decrement < NEAR):
                return here
            higher = self._step(here)
            if higher is None:
                return None
            rows, previous = higher, here.decrement
        return None

    def _step(self, here: Expansion) -> Rows | None:
        length, rows = 1.0, here.rows
        slack = NEAR * (here.decrement < NEAR) + 1e-14 * (abs(rows.value) + abs(self.constant))
        for _ in range(60):
            trial = self.rows(here.fixed, here.factor, rows.u + length * here.step)
            if trial.value - rows.value >= 0.01 * length * here.decrement - slack:
                break
            length *= 0.5 if trial.value > -np.inf else 0.25
            if length < JAMMED and trial.value == -np.inf and self.problem.family.has_edge:
                return None
        else:
            return None
        # The substitute weights overstate the curvature, so their steps fall short.
        while not here.concave and 1 <= length < 1e6:
            length *= 2
            farther = self.rows(here.fixed, here.factor, rows.u + length * here.step)
            if not farther.value > trial.value:
                break
            trial = farther
        return trial


def refuse_without_mode() -> NoReturn:
    raise GlmxError(
        "The random effects have no most likely value that keeps every mean within its range. Use the family's "
        "default link, or a model with fewer random effects."
    )
