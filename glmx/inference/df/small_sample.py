"""Satterthwaite's and Kenward and Roger's allowance for estimating the covariance parameters of a linear fit.

`functions` are rows over `fit.coefficients`. As in SAS, the parameters' covariance is the inverse observed
information, and degrees of freedom lie between 1 and the residual ones.

Kenward and Roger (1997), Biometrics 53, 983-997; and (2009), Computational Statistics & Data Analysis 53, 2583-2595.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitting.linear import rows_by_size
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.products import compressed
from glmx.inference.selections import ROWS, Rows

# The 2009 correction takes traces over each block of correlated rows, at a cost of rows times block size.
MAX_TRACE_WORK = 200_000_000


class Satterthwaite:
    """`parameter_covariance` replaces the fit's own covariance of `theta`."""

    name = "satterthwaite"

    def __init__(self, fit: LinearFit, parameter_covariance: Floats | None = None) -> None:
        self.fit = fit
        self.W = fit.theta_covariance if parameter_covariance is None else parameter_covariance
        self.most = max(fit.model.n_obs - len(fit.coefficients), 1.0)

    @cached_property
    def covariance(self) -> Floats:
        """Of the coefficients, for standard errors and test statistics."""
        return self.fit.covariance

    @cached_property
    def model_based(self) -> Floats:
        return self.fit.covariance

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        """The degrees of freedom of each row's t test."""
        return self._uncapped(functions, which).clip(1, self.most)

    def joint(self, functions: Floats) -> tuple[float, float]:
        """For the F test of independent rows: its denominator degrees of freedom, and a factor for the statistic."""
        vectors = np.linalg.eigh(functions @ self.model_based @ functions.T)[1]
        df = self.each(vectors.T @ functions)
        # Fai and Cornelius match the mean of F, to which a t with 2 degrees of freedom or fewer cannot contribute.
        mean = float(np.sum(df[df > 2] / (df[df > 2] - 2)))
        return float(min(2 * mean / (mean - len(df)), df.max()) if mean > len(df) else df.min()), 1.0

    @cached_property
    def directions(self) -> Floats:
        """Rows whose outer products sum to W: theta's error is a sum of them with independent unit weights."""
        sizes = np.sqrt(np.where(self.W.diagonal() > 0, self.W.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(self.W / np.outer(sizes, sizes))
        kept = values > 1e-12
        return (vectors[:, kept] * np.sqrt(values[kept])).T * sizes

    @cached_property
    def loadings(self) -> Floats:
        """V^-1 X Phi, whose transpose takes the response to the coefficients."""
        return self.fit.solve(self.fit.model.X) @ self.fit.covariance

    def _moves(self) -> Iterator[Floats]:
        return (self.fit.times_change(direction, self.loadings) for direction in self.directions)

    @cached_property
    def _slopes(self) -> Floats:
        """The derivative of the coefficients' covariance in each direction."""
        shape = (len(self.directions), *self.fit.covariance.shape)
        return np.reshape([self.loadings.T @ move for move in self._moves()], shape)

    def _uncapped(self, functions: Floats, which: Rows) -> Floats:
        thin = compressed(functions)

        def forms(matrix: Floats) -> Floats:
            return which.products(thin @ matrix, functions)

        spread = sum((forms(slope) ** 2 for slope in self._slopes), np.zeros(which.count(functions)))
        return np.divide(2 * forms(self.model_based) ** 2, spread, out=np.full(len(spread), np.inf), where=spread > 0)


class KenwardRoger(Satterthwaite):
    """The three forms differ only where V is not linear in its parameters. One row has Satterthwaite's df."""

    def __init__(
        self,
        fit: LinearFit,
        form: Literal["kr", "kr_firstorder", "kr2"] = "kr",
        parameter_covariance: Floats | None = None,
    ) -> None:
        super().__init__(fit, parameter_covariance)
        self.name = form

    @cached_property
    def covariance(self) -> Floats:
        fit, loadings = self.fit, self.loadings
        precision = fit.model.X.T @ fit.solve(fit.model.X)
        adjusted = fit.covariance.copy()
        for move, slope in zip(self._moves(), self._slopes):
            adjusted += 2 * (move.T @ fit.solve(move) - slope @ precision @ slope)
        if self.is_curved:
            adjusted -= loadings.T @ fit.times_curvature(self.W, loadings) / 2 + np.tensordot(
                self.bias, self._slopes, 1
            )
        return (adjusted + adjusted.T) / 2

    @property
    def is_curved(self) -> bool:
        return self.name != "kr_firstorder" and not self.fit.model.is_linear

    def joint(self, functions: Floats) -> tuple[float, float]:
        q = len(functions)
        whitened = np.linalg.solve(np.linalg.cholesky(functions @ self.model_based @ functions.T), functions)
        relative = whitened @ self._slopes @ whitened.T
        a1, a2 = np.sum(np.einsum("kii->k", relative) ** 2), np.sum(relative**2)
        if a2 < 1e-12:
            return self.most, 1.0
        if abs(a1 - q * a2) < 1e-9 * a1:
            # One error term serves every row, so the test is exact; the general formula is 0/0 at 2 and 4 df.
            return float(np.clip(2 * q / a2, 1, self.most)), 1.0
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = (1 - a2 / q) ** 2 * (1 + c1 * b) / (q * (1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (q + 2) / (q * rho - 1)
        factor = df * (1 - a2 / q) / (df - 2)
        if not (df > 0 and factor > 0):
            # With so little information no F distribution has the two moments.
            return super().joint(functions)
        return float(np.clip(df, 1, self.most)), float(factor)

    @cached_property
    def bias(self) -> Floats:
        """Theta's bias along each direction: -tr(P S P dV) / 4, where S is V's curvature and P is REML's projection."""
        fit, traces = self.fit, np.zeros(len(self.directions))
        if self.name != "kr2":  # The forms of 1997 leave it out.
            return traces
        curved = fit.times_curvature(self.W, self.loadings)
        solved, precision = fit.solve(curved), fit.model.X.T @ fit.solve(fit.model.X)
        for probes in _block_probes(fit):
            sandwiched = fit.solve(fit.times_curvature(self.W, fit.solve(probes)))
            traces += [np.vdot(probes, fit.times_change(direction, sandwiched)) for direction in self.directions]
        middle = precision @ self.loadings.T @ curved @ precision
        for number, (move, slope) in enumerate(zip(self._moves(), self._slopes)):
            traces[number] += np.vdot(middle, slope) - 2 * np.vdot(move @ precision, solved)
        return -traces / 4


def _block_probes(fit: LinearFit) -> Iterator[Floats]:
    """Columns with a 1 in one row of every block: the sum of e' A e is the trace of any A with V's blocks."""
    ranks = np.empty(len(fit.model.y), dtype=np.intp)
    for rows in rows_by_size(fit.model.components):
        ranks[rows] = np.arange(rows.shape[1])
    size = int(ranks.max()) + 1
    if size * len(ranks) > MAX_TRACE_WORK:
        raise GlmxError(
            f"The 2009 form of Kenward-Roger takes up to {MAX_TRACE_WORK:,} rows times correlated rows, and this model "
            f"has {len(ranks):,} times {size:,}. At this size the first-order form gives nearly the same."
        )
    step = max(2_000_000 // len(ranks), 1)
    return (np.equal.outer(ranks, np.arange(first, min(first + step, size))) * 1.0 for first in range(0, size, step))
