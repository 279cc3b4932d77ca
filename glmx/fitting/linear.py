"""The Gaussian linear mixed model.

y ~ N(X b, V), V = sum over terms of Z G Z' + D R D, with D^2 = diag(variances * exp(dispersion @ gamma) / freq).

An engine works on `x`: the free parameters of each of `model.covariances` in turn, then gamma. G and R are `unit`^2
times what their free parameters give, where `unit` is the engine's choice. One that profiles the scale takes `unit`
as the estimated residual standard deviation, so that `x` is its relative parameters followed by 1.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from glmx.arrays import Floats, Ints, end_to_end
from glmx.covariance import Covariance, GSide, RSide
from glmx.errors import GlmxError
from glmx.fitting.products import Columns, compressed
from glmx.formula.design import RandomTerm


@dataclass(frozen=True)
class LinearModel:
    """`y` is less any offset and `X` has full rank. Row i stands for `freq[i]` equal rows.

    Without a `residual` structure, R is the identity, times a scale if `free_scale`.
    """

    y: Floats
    X: Floats
    effects: tuple[GSide, ...] = ()
    variances: Floats | None = None
    freq: Floats | None = None
    residual: RSide | None = None
    dispersion: Floats | None = None
    free_scale: bool = True
    reml: bool = True
    nobound: bool = False
    hold: tuple[float, ...] = ()  # values of the leading natural parameters, NaN for one that is free

    @cached_property
    def n_obs(self) -> float:
        return float(len(self.y) if self.freq is None else self.freq.sum())

    @property
    def df(self) -> float:
        """The number of error contrasts under REML, and of observations under ML."""
        return self.n_obs - self.reml * self.X.shape[1]

    @cached_property
    def weights(self) -> Floats:
        """Each row's precision at a scale of 1, frequency included."""
        counts = np.ones(len(self.y)) if self.freq is None else self.freq
        return counts if self.variances is None else counts / self.variances

    @cached_property
    def columns(self) -> Columns:
        """X', without its zeros if it is mostly indicators."""
        return compressed(self.X.T)

    @cached_property
    def X_by_row(self) -> Floats:
        """X in the order that makes rows quick to gather."""
        return np.ascontiguousarray(self.X)

    @cached_property
    def log_variances(self) -> float:
        """The sum over observations of the log of `variances`."""
        if self.variances is None:
            return 0.0
        logs = np.log(self.variances)
        return float(logs.sum() if self.freq is None else self.freq @ logs)

    @cached_property
    def r_side(self) -> RSide | None:
        """The residual structure, with a free scale as its simplest case."""
        if self.residual is not None or not self.free_scale:
            return self.residual
        return RSide(RandomTerm("", np.broadcast_to(np.intp(0), len(self.y)), pd.RangeIndex(1), "vc", None, ("",)))

    @property
    def covariances(self) -> tuple[Covariance, ...]:
        return self.effects if self.r_side is None else (*self.effects, self.r_side)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each of `covariances` has its parameters."""
        own = [self.residual.n_free] if self.residual is not None else [1] * self.free_scale
        return end_to_end([*(effect.n_free for effect in self.effects), *own])

    @property
    def n_variances(self) -> int:
        """Where gamma begins."""
        return self.slices[-1].stop if self.slices else 0

    @cached_property
    def Z(self) -> list[sparse.csr_array]:
        """Each term's standardised columns, a level after another."""
        return [effect.spread(effect.term.codes, effect.columns) for effect in self.effects]

    def check_residuals(self, squares: float, total: float) -> None:
        """Refuse a free scale where the fixed effects leave no `squares` of the response's `total`."""
        if self.n_obs <= self.X.shape[1]:
            raise GlmxError(
                f"The formula has {self.X.shape[1]} coefficients for {self.n_obs:g} observations, which leaves nothing "
                "to estimate the residual variance from. Remove a term, such as the highest interaction."
            )
        if not squares > 1e-28 * total:
            raise GlmxError(
                "The fixed effects reproduce the response exactly, so there is no residual variance to estimate. Check "
                "that the response varies and is not among the predictors."
            )

    def standard(self, x: Floats, unit: float) -> tuple[Floats, Floats]:
        """theta, which is each covariance's standard parameters and then gamma, and its Jacobian in `x`."""
        theta, jacobian = x.copy(), np.eye(len(x))
        for covariance, own in zip(self.covariances, self.slices):
            if self.nobound and isinstance(covariance, GSide):
                # The tangent at the start is a well-scaled parameterisation that has no bounds.
                origin = covariance.start(1.0)
                values, slopes = covariance.standard(origin)
                values = values + slopes @ (x[own] - origin)
            else:
                values, slopes = covariance.standard(x[own])
            scale = np.where(covariance.proportional, unit**2, 1.0)
            theta[own], jacobian[own, own] = scale * values, scale[:, None] * slopes
        if self.hold:
            kept, shift = self.holding
            return kept @ theta + shift, kept @ jacobian
        return theta, jacobian

    def free(self, theta: Floats, unit: float) -> Floats:
        """The inverse of `standard`."""
        x, start = theta.copy(), theta.copy()
        for covariance, own in zip(self.covariances, self.slices):
            start[own], values = covariance.start(1.0), theta[own] / np.where(covariance.proportional, unit**2, 1.0)
            if self.nobound and isinstance(covariance, GSide):
                at_start, slopes = covariance.standard(start[own])
                x[own] = start[own] + np.linalg.solve(slopes, values - at_start)
            else:
                x[own] = covariance.free(values)
        if not self.hold:
            return x
        from glmx.fitting.held import matching

        # Held values replace those that `x` gives, so they may be on a bound or past it while `x` is not.
        return matching(lambda x: self.standard(x, unit), theta, (x + start) / 2)

    def theta_of(self, natural: Floats) -> Floats:
        """From the natural parameters, followed by gamma."""
        theta = natural.copy()
        for covariance, own in zip(self.covariances, self.slices):
            theta[own] = np.linalg.solve(covariance.to_user, natural[own])
        return theta

    @cached_property
    def holding(self) -> tuple[Floats, Floats]:
        """The linear map of theta, and the shift, that put the held natural parameters at their values."""
        from glmx.fitting.held import padded

        n_others = 0 if self.dispersion is None else self.dispersion.shape[1]
        values = np.append(padded(self.hold, self.n_variances), [np.nan] * n_others)
        to_user = linalg.block_diag(*(covariance.to_user for covariance in self.covariances), np.eye(n_others))
        back = np.linalg.inv(to_user)
        return back @ (np.isnan(values)[:, None] * to_user), back @ np.nan_to_num(values)

    @property
    def is_linear(self) -> bool:
        """Whether V is linear in theta."""
        return self.dispersion is None and all(covariance.structure.linear for covariance in self.covariances)

    def residual_diagonal(self, theta: Floats, order: int = 0) -> Floats:
        """R's variance in each row, or one for all, or its derivatives of that `order` in R's own parameters."""
        if (side := self.r_side) is None:
            return np.ones(1)
        rows = slice(1 if self.residual is None else None)
        positions = side.positions[rows]
        return side.entries(
            theta[self.slices[-1]], side.group_of_level[side.term.codes[rows]], positions, positions, order
        )

    def times_effect_derivatives(self, theta: Floats, column: Floats) -> list[Floats]:
        """dV/dtheta[i] @ column for every i on the G side."""
        products = []
        for effect, own, Z in zip(self.effects, self.slices, self.Z):
            sums = Z.T @ column
            products += [Z @ times_blocks(effect, slopes, sums) for slopes in effect.standard_matrix(theta[own], 1)]
        return products

    @property
    def subjects(self) -> Ints:
        """Codes of the groups of rows that R correlates."""
        side = self.residual
        return np.arange(len(self.y)) if side is None or side.structure.diagonal else side.term.codes

    @cached_property
    def components(self) -> Ints:
        """Codes of the smallest groups of rows that are independent of each other."""
        factors = [self.subjects, *(effect.term.codes for effect in self.effects)]
        if not self.effects:
            return pd.factorize(factors[0])[0]
        from scipy.sparse.csgraph import connected_components

        *offsets, total = np.cumsum([int(codes.max()) + 1 for codes in factors])
        ends = np.concatenate([codes + offset for codes, offset in zip(factors[1:], offsets)])
        links = (np.ones(len(ends), dtype=bool), (np.tile(factors[0], len(offsets)), ends))
        labels = connected_components(sparse.csr_array(links, shape=(total, total)), directed=False)[1]
        return pd.factorize(labels[factors[0]])[0]

    def bounded(self) -> list[tuple[Covariance, slice]]:
        """The covariances that keep their own free parameters."""
        pairs = list(zip(self.covariances, self.slices))
        return pairs[len(self.effects) :] if self.nobound else pairs

    def snap(self, x: Floats, tolerance: float) -> Floats:
        x = x.copy()
        for covariance, own in self.bounded():
            x[own] = covariance.snap(x[own], tolerance)
        return x


def rows_by_size(codes: Ints, *keys: Ints) -> list[Ints]:
    """For each size of group, (group, row) with the rows of every group of that size, sorted by `keys`."""
    sizes = np.bincount(codes)
    order = np.lexsort((*reversed(keys), codes, sizes[codes]))
    distinct, numbers = np.unique(sizes[sizes > 0], return_counts=True)
    return [rows.reshape(-1, size) for rows, size in zip(np.split(order, np.cumsum(distinct * numbers)), distinct)]


def times_blocks(effect: GSide, matrices: Floats, values: Floats) -> Floats:
    """Multiply each level's rows of `values` by the matrix of its group."""
    blocks = matrices if effect.n_groups == 1 else matrices[effect.group_of_level]
    return (blocks @ values.reshape(len(effect.term.levels), effect.size, values.shape[1])).reshape(values.shape)
