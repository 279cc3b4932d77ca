"""The density of a leaf's rows, and its derivatives in the loadings, at any values of the leaf's effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.density import Density, DerivativeKernel
from glmx.fitting.fixed import weighted_cross_products
from glmx.fitting.panels.rule import runs
from glmx.fitting.quadrature import loops
from glmx.fitting.quadrature.loadings import Loadings

# Rows in one call of the kernel, few enough for its outputs to stay in cache.
BLOCK = 2048


class Integrand:
    """Leaf j owns `rows[starts[j]:starts[j + 1]]`. Effects `u` are (slot, node, panel), and each panel has a leaf."""

    def __init__(self, layout: Loadings, density: Density, rows: Ints, starts: Ints, loadings: Floats) -> None:
        self.layout, self.starts, self.kernel = layout, starts, density.kernel()
        self.value_kernel = density.value_kernel()
        self.data, self.constants = density.data[:, rows], np.add.reduceat(density.constant[rows], starts[:-1])
        self.columns, offsets = layout.take(rows)
        channels = [loadings[span] @ self.columns[span] + offsets.get(j, 0.0) for j, span in enumerate(layout.spans)]
        self.fixed, self.loads = np.split(np.array(channels), [layout.n_predictors])

    def log_density(self, leaves: Ints, u: Floats) -> Floats:
        """(node, panel)"""
        values = np.empty(u.shape[1:])
        for own, _, edges, _, out in self._blocks(self.value_kernel, leaves, u):
            values[:, own] = self._sums(edges, out, np.empty((0, edges[-1])))[0]
        return values + self.constants[leaves]

    def derivatives(self, leaves: Ints, u: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The scores, (loading, node, panel), and the sum of the Hessians times `weights`."""
        layout, size = self.layout, len(self.columns)
        scores, hessian, plan = np.empty((size, *u.shape[1:])), np.zeros((size, size)), layout.pair_plan
        for own, rows, edges, nodes, out in self._blocks(self.kernel, leaves, u):
            columns, means = self.columns.take(rows, axis=1), np.empty((len(plan), len(rows)))
            scores[:, :, own] = self._sums(edges, out, columns)[1]
            loops.row_means(edges, out, np.ascontiguousarray(weights[:, own]), nodes, plan, means)
            channels, by_pair = [columns[span] for span in layout.spans], dict(zip(layout.pairs, means))
            hessian += weighted_cross_products(channels, lambda a, b, by_pair=by_pair: by_pair[a, b])  # type: ignore[misc]
        for span, effect in zip(layout.slot_spans, u):
            scores[span] *= effect
        return scores, hessian

    def _blocks(
        self, kernel: DerivativeKernel, leaves: Ints, u: Floats
    ) -> Iterator[tuple[slice, Ints, Ints, Floats, Floats]]:
        """Some panels, their rows, where each panel's begin, their nodes, and the kernel's outputs there."""
        layout, each = self.layout, 1 + BLOCK * (len(self.starts) - 1) // self.starts[-1]
        for first in range(0, len(leaves), each):
            own = slice(first, first + each)
            (rows, edges), nodes = runs(self.starts, leaves[own]), np.ascontiguousarray(u[:, :, own])
            data, fixed, loads = (values.take(rows, axis=1) for values in (self.data, self.fixed, self.loads))
            shifts = np.zeros((len(layout.random), len(rows), u.shape[1]))
            loops.node_shifts(edges, loads, layout.target, nodes, shifts)
            yield own, rows, edges, nodes, kernel.at_nodes(data, fixed, shifts, layout.random)

    def _sums(self, edges: Ints, out: Floats, columns: Floats) -> tuple[Floats, Floats]:
        shape = (out.shape[2], len(edges) - 1)
        values, sums = np.empty(shape), np.empty((len(columns), *shape))
        loops.leaf_sums(edges, out, columns, self.layout.score_outputs, values, sums)
        return values, sums
