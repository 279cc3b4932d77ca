"""The Gaussian likelihood with G-side effects alone, from cross-products formed once.

V = scale * (W^-1 + Z L L' Z'). M is X with one more column: y less its least-squares fit, which keeps its digits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats
from glmx.fitting.linear import LinearModel
from glmx.fitting.products import compressed, cross_product
from glmx.fitting.sparse import FreeFactor, Layout, Rooted, System, absorb, leftover, marginal_products
from glmx.fitting.sparse.cholesky import solve_definite

# When the effects leave less than this share of a sum of squares, it is formed from the rows' residuals instead.
CANCELLED = 1e-5
_ONE = np.ones(1)


class CrossProducts:
    """Z'WZ as `within`, M'WZ as `between` and M'WM as `gram`."""

    def __init__(self, model: LinearModel, layout: Layout) -> None:
        self.model, self.layout = model, layout
        self.weights = weights = None if model.variances is None and model.freq is None else model.weights
        self.columns = columns = np.ascontiguousarray(model.X.T)
        own, p = compressed(columns), len(columns)
        self.gram = np.empty((p + 1, p + 1))
        self.gram[:p, :p] = cross_product(own, own, weights)
        self.least_squares = solve_definite(self.gram[:p, :p], own @ self._weighted(model.y))[1]
        self.y = -self.least_squares @ own
        self.y += model.y
        self.gram[p, :p] = self.gram[:p, p] = own @ self._weighted(self.y)
        self.gram[p, p] = self.y @ self._weighted(self.y)
        explained = self.least_squares @ self.gram[:p, :p] @ self.least_squares
        if model.free_scale:
            model.check_residuals(self.gram[p, p], self.gram[p, p] + explained)
        self.within = layout.crossproduct([weights] * len(layout.pairs))
        self.between = np.concatenate([self.from_rows(columns), self.from_rows(self.y[None])])

    def _weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def from_rows(self, matrix: Floats) -> Floats:
        """Z'W times each row of `matrix`."""
        parts = [self.layout.from_rows(t, self.weights, matrix) for t in range(len(self.layout.terms))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def take_effects(self, matrix: Floats, effects: Floats) -> None:
        """Takes Z times each row of `effects` from that row of `matrix`."""
        for row, own in zip(matrix, -effects):
            for t in range(len(self.layout.terms)):
                self.layout.to_rows(t, own, row)

    def at(self, free: Floats, times: float = 1.0, roots: Sequence[Rooted] = ()) -> Profile | None:
        """None where rounding leaves no positive definite matrix."""
        system = System(factor := FreeFactor(self.layout, roots or self.model.effects, free, times), self.within)
        if not system.definite:
            return None
        profile = Profile(self, factor, system)
        return profile if profile.valid else None


class Profile:
    """Generalised least squares at one L. `fitted` is U for each column of M; `rss` is r'V^-1 r at a scale of 1."""

    def __init__(self, sums: CrossProducts, factor: FreeFactor, system: System) -> None:
        self.sums, self.model, self.factor, self.system = sums, sums.model, factor, system
        self.fitted, lost = absorb(system, sums.between)
        gram, residuals = sums.gram - lost, None
        self.kept = float(np.fmin.reduce(gram.diagonal() / sums.gram.diagonal(), initial=1.0))
        self.cancels = self.kept < CANCELLED
        if self.cancels:
            residuals = self._refine()
            gram = residuals * self.model.weights @ residuals.T + self.fitted @ self.fitted.T
        self._root, self.shift, failed = solve_definite(gram[:-1, :-1], gram[-1, :-1])
        self._contrast = np.concatenate([-self.shift, _ONE])
        self.u = self._contrast @ self.fitted
        self.rss = float(gram[-1] @ self._contrast)
        self._rounding = sums.gram[-1, -1]
        if residuals is not None:
            self.rss = float((self._contrast @ residuals) ** 2 @ self.model.weights + self.u @ self.u)
            self._rounding = np.sqrt(self.rss * sums.gram[-1, -1])
        self.valid = not failed and (self.rss > 0 or not self.model.free_scale)

    def _refine(self) -> Floats:
        """M - ZLU, with one round of iterative refinement."""
        sums, factor = self.sums, self.factor
        residuals = np.vstack([sums.columns, sums.y])
        sums.take_effects(residuals, factor.times(self.fitted))
        products = sums.from_rows(residuals)
        change = self.system.solve(factor.times(products, transpose=True) - self.fitted)
        self.fitted += change
        sums.take_effects(residuals, factor.times(change))
        self._scores = leftover(self.system, products, change)
        return residuals

    @cached_property
    def _scores(self) -> Floats:
        return leftover(self.system, self.sums.between, self.fitted)

    @property
    def best_scale(self) -> float:
        return self.rss / self.model.df if self.model.free_scale else 1.0

    @cached_property
    def unscaled_covariance(self) -> Floats:
        """Of the coefficients, at a scale of 1."""
        return lapack.dpotrs(self._root, np.eye(len(self._root)))[0] if len(self._root) else self._root

    @cached_property
    def loglik(self) -> float:
        """At the best scale."""
        model, scale = self.model, self.best_scale
        determinants = model.log_variances + self.system.log_determinant
        if model.reml:
            determinants += 2 * np.log(self._root.diagonal()).sum()
        return float(model.df * np.log(2 * np.pi * scale) + determinants + self.rss / scale) / -2

    @property
    def noise(self) -> float:
        """Rounding in `loglik`: from the sum of squares, and from pivots that cancel where terms overlap."""
        pivots = 1 / max(self.kept, 1e-16) if len(self.factor.blocks) > 1 else 0.0
        return 2e-15 * (self._rounding / self.best_scale + self.sums.layout.size + pivots)

    def slopes(self, scale: float) -> list[Floats]:
        """The derivative of the log-likelihood in L."""
        mixing = self._contrast[:, None] * (self._contrast / scale)
        if self.model.reml:
            mixing[:-1, :-1] += self.unscaled_covariance
        outers = self.factor.outers(self._scores, mixing @ self.fitted)
        return self.factor.total([*outers, *self.system.determinant_slope()])

    def average_information(self) -> Floats:
        """Of the free parameters, with the coefficients and any scale profiled out."""
        score, scale = self._contrast @ self._scores, self.best_scale
        working = self.factor.working_effects(score)
        cross = cross_product(self._scores[:-1], working)
        average = marginal_products(self.system, working)[1] - cross.T @ self.unscaled_covariance @ cross
        if self.model.free_scale:
            with_scale = working @ score
            average -= with_scale[:, None] * (with_scale / self.rss)
        return average / (2 * scale)
