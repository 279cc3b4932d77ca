"""The likelihood of a linear model through its marginal covariance, with derivatives."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg

from glmx.arrays import Floats
from glmx.fitting.linear import LinearModel
from glmx.fitting.marginal_blocks import Layout
from glmx.fitting.products import cross_product


class State:
    """The model at one `x`, with the coefficients profiled out. Raises LinAlgError where V is not valid."""

    def __init__(self, model: LinearModel, layout: Layout, x: Floats, unit: float, origin: Floats) -> None:
        self.model, self.layout, self.x, self.unit = model, layout, x, unit
        self.theta, self.jacobian = model.standard(x, unit)
        self.sd = model.weights**-0.5
        if model.dispersion is not None:
            self.sd = self.sd * np.exp(model.dispersion @ x[model.n_variances :] / 2)
        blocks = layout.residual_blocks(self.residual_entries(0), self.sd)
        for number, (effect, own) in enumerate(zip(model.effects, model.slices)):
            layout.add_effect(blocks, number, effect, effect.standard_matrix(self.theta[own]))
        self.inverse, log_determinant = layout.inverse(blocks)

        # Working from the residuals of a nearby fit keeps a large mean from costing digits.
        deviations = model.y - origin @ model.columns
        columns, solved = model.columns, None
        if isinstance(columns, np.ndarray):
            solved = layout.times(self.inverse, model.X_by_row)
            root = np.linalg.cholesky(columns @ solved)
        else:
            root = np.linalg.cholesky(cross_product(columns @ layout.as_sparse(self.inverse), columns))
        self.half_covariance = linalg.solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False).T
        # V^-1 X times a root of the coefficients' covariance, and V^-1 times the residuals.
        half = self.half_covariance
        self.loadings = layout.times(self.inverse, columns.T @ half) if solved is None else solved @ half
        scores = deviations @ self.loadings
        self.weighted = layout.times(self.inverse, deviations[:, None])[:, 0] - self.loadings @ scores
        self.coefficients = origin + self.half_covariance @ scores
        self.chi_square = float(deviations @ self.weighted)
        log_determinant += 2 * model.reml * np.log(root.diagonal()).sum()
        if model.freq is not None:
            log_determinant += (model.freq - 1) @ np.log(self.row_variances * model.freq) + np.log(model.freq).sum()
        self.loglik = -0.5 * float(log_determinant + self.chi_square + model.df * np.log(2 * np.pi))

    def residual_entries(self, order: int) -> Floats:
        """R, or its derivatives, at the layout's pairs."""
        if self.model.r_side is None:
            return np.ones(1)
        return self.model.r_side.entries(self.theta[self.model.slices[-1]], *self.layout.pairs, order)

    @cached_property
    def residual_slopes(self) -> Floats:
        return self.residual_entries(1)

    @cached_property
    def residual_blocks(self) -> list[Floats]:
        return self.layout.residual_blocks(self.residual_entries(0), self.sd)

    @cached_property
    def row_variances(self) -> Floats:
        """The diagonal of D R D."""
        return self.sd**2 * self.model.residual_diagonal(self.theta)

    @cached_property
    def theta_gradient(self) -> Floats:
        """-tr(S dV) / 2, where S is the blocks of V^-1 less what the residuals and, under REML, X account for."""
        model, layout = self.model, self.layout
        explained = np.column_stack([self.weighted, self.loadings]) if model.reml else self.weighted[:, None]
        pairs = zip(layout.batches, self.inverse)
        excess = [batch.counts[:, None, None] * inverse - batch.outer_sums(explained) for batch, inverse in pairs]
        traces = np.zeros(len(self.x))
        for number, (effect, own) in enumerate(zip(model.effects, model.slices)):
            traces[own] = np.tensordot(
                effect.standard_matrix(self.theta[own], 1), layout.sum_by_effect(excess, number, effect), 3
            )
        if model.freq is not None:
            # Each further copy of a row adds the log of its residual variance.
            for batch, block in zip(layout.batches, excess):
                copies = batch.counts[:, None] * ((model.freq - 1) / self.row_variances)[batch.models]
                np.einsum("bii->bi", block)[:] += copies
        if model.r_side is not None:
            traces[model.slices[-1]] = self.residual_slopes @ layout.sum_by_pair(excess, self.sd)
        if model.dispersion is not None:
            for batch, block, residual in zip(layout.batches, excess, self.residual_blocks):
                traces[model.n_variances :] += np.tensordot(
                    (block * residual).sum(axis=2), model.dispersion[batch.models]
                )
        return -0.5 * traces

    @property
    def gradient(self) -> Floats:
        return self.theta_gradient @ self.jacobian

    def average_information(self) -> Floats:
        """The mean of the observed and the expected information, which needs no traces, in terms of `x`."""
        model, weighted = self.model, self.weighted[:, None]
        columns = model.times_effect_derivatives(self.theta, weighted)
        if model.r_side is not None:
            columns.append(self.layout.residual_products(self.residual_slopes, self.sd, self.weighted))
        if model.dispersion is not None:
            columns.append(self.times_relative_change(model.dispersion, weighted))
        moves = np.hstack(columns)
        projected = self.loadings.T @ moves
        average = (moves.T @ self.layout.times(self.inverse, moves) - projected.T @ projected) / 2
        information = self.jacobian.T @ average @ self.jacobian
        slopes = self.theta_gradient @ model.holding[0] if model.hold else self.theta_gradient
        for covariance, own in model.bounded():
            weights = slopes[own] * np.where(covariance.proportional, self.unit**2, 1.0)
            information[own, own] -= covariance.curvature(self.x[own], weights)
        return information

    def times_relative_change(self, change: Floats, matrix: Floats) -> Floats:
        """The derivative of D R D @ matrix as the log of each row's variance moves by `change`."""
        times = self.layout.times
        return (change * times(self.residual_blocks, matrix) + times(self.residual_blocks, change * matrix)) / 2
