"""Integrate a run of whole clusters: one thread's job."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.density import Density, DerivativeKernel
from glmx.fitting.fixed import weighted_cross_products
from glmx.fitting.quadrature import loops
from glmx.fitting.quadrature.loadings import Loadings
from glmx.fitting.quadrature.modes import Elimination, find_modes
from glmx.fitting.quadrature.moving_nodes import row_adjoints
from glmx.fitting.quadrature.posterior import Nodes, Posterior, Rule, place_nodes
from glmx.fitting.quadrature.tree import Tree

# Squared standard deviations from the mode. Enough nodes forgive a rough centre; the rule's own gradient does not.
ROUGH_MODE = 0.1
CLOSE_MODE = 1e-7
EXACT_MODE = 1e-22


@dataclass(frozen=True)
class Request:
    """What to compute: `order` derivatives of the integral by each slot's rule, in the `loadings`."""

    loadings: Floats
    rules: list[Rule]
    order: int
    moving_nodes: bool
    mode_tolerance: float
    kernel: DerivativeKernel
    # Multiplies each outermost level's Hessian.
    level_weights: Floats | None = None


@dataclass(frozen=True)
class Integrals:
    """`values` and `scores` have a last axis over the outermost groups.

    `defect` sums, over groups, how far the rule is from E[u d(log density)/du] = -1, which holds for exact integrals.
    """

    values: Floats
    scores: Floats | None = None
    hessian: Floats | None = None
    defect: float = 0.0


class Batch:
    def __init__(self, layout: Loadings, density: Density, tree: Tree, rows: Ints, top_levels: Ints) -> None:
        self.layout, self.tree, self.top_levels = layout, tree, top_levels
        self.density = density.take(rows)
        self.columns, self.offsets = layout.take(rows)
        self.channels = [self.columns[span] for span in layout.spans]
        self.constants = tree.leaves_to_tops(tree.rows_to_leaves(self.density.constant))
        self.modes = np.zeros((tree.n_slots, tree.n_leaves))
        self.ones, self.sharpness = np.ones(len(top_levels)), 1.0

    def _predictors_and_loads(self, loadings: Floats) -> tuple[Floats, Floats]:
        values = np.empty((len(self.channels), self.columns.shape[1]))
        for own, channel, span in zip(values, self.channels, self.layout.spans):
            np.dot(loadings[span], channel, out=own)
        for predictor, offset in self.offsets.items():
            values[predictor] += offset
        return values[: self.layout.n_predictors], values[self.layout.n_predictors :]

    def _at_nodes(self, kernel: DerivativeKernel, fixed: Floats, loads: Floats, nodes: Floats) -> Floats:
        shifts = np.zeros((len(self.layout.random), fixed.shape[1], nodes.shape[1]))
        loops.node_shifts(self.tree.starts, loads, self.layout.target, nodes, shifts)
        return kernel.at_nodes(self.density.data, fixed, shifts, self.layout.random)

    def _evaluate_nodes(
        self, kernel: DerivativeKernel, fixed: Floats, loads: Floats, nodes: Nodes
    ) -> tuple[Nodes, Floats]:
        return nodes, self._at_nodes(kernel, fixed, loads, nodes.paths[-1])

    def _predictors_at(self, fixed: Floats, loads: Floats, u: Floats) -> Floats:
        predictors = fixed.copy()
        loops.add_effects(self.tree.starts, loads, self.layout.owner, u, predictors)
        return predictors

    def find_modes(
        self, kernel: DerivativeKernel, loadings: Floats, tolerance: float = EXACT_MODE
    ) -> tuple[Floats, Floats, Floats, Elimination] | None:
        """Update `modes`. Returns the fixed predictors, the loads, and the leaves' systems with their elimination."""
        return self._find_modes(kernel, self.density.data, loadings, tolerance)

    def _find_modes(
        self, kernel: DerivativeKernel, data: Floats, loadings: Floats, tolerance: float
    ) -> tuple[Floats, Floats, Floats, Elimination] | None:
        tree, first, second = self.tree, self.layout.slope_outputs, self.layout.curvature_outputs
        fixed, loads = self._predictors_and_loads(loadings)

        def at(u: Floats) -> tuple[Floats, Floats]:
            values, system = np.empty(tree.n_leaves), np.empty((tree.n_slots, tree.n_slots + 1, tree.n_leaves))
            out = kernel(data, self._predictors_at(fixed, loads, u))
            loops.leaf_systems(tree.starts, out, first, second, loads, u, tree.share, values, system)
            return tree.leaves_to_tops(values), system

        found = find_modes(tree, at, self.modes, tolerance) or find_modes(tree, at, 0 * self.modes, tolerance)
        if found is None:
            return None
        self.modes, system, elimination = found
        self.sharpness = elimination.largest_pivot
        return fixed, loads, system, elimination

    @np.errstate(all="ignore")
    def integrate(self, request: Request) -> Integrals | None:
        """None where the parameters give a cluster no density."""
        tree, layout, kernel = self.tree, self.layout, request.kernel
        found = self.find_modes(kernel, request.loadings, request.mode_tolerance)
        if found is None:
            return None
        fixed, loads, system, elimination = found
        nodes = place_nodes(tree, self.modes, elimination, request.rules)
        nodes, out = self._evaluate_nodes(kernel, fixed, loads, nodes)
        n_scored = len(self.columns) if request.order else 0
        values, scores = self._leaf_sums(out, self.columns[:n_scored], layout.score_outputs)
        posterior = Posterior(tree, nodes, values)
        values = posterior.log_integrals + self.constants
        if not values.min() > loops.IMPOSSIBLE / 2:
            return None
        if not request.order:
            return Integrals(values)
        for slot, span in enumerate(layout.slot_spans):
            scores[span] *= nodes.paths[-1][slot]
        weights = posterior.joint
        if request.level_weights is not None:
            weights = self._scaled(weights, request.level_weights[self.top_levels])
        scores, spread, defect = self._average_scores(request, posterior, scores, weights)
        if request.moving_nodes:
            scores += self._moving_node_scores(posterior, out, system, fixed, loads)
        if request.order == 1:
            return Integrals(values, scores, None, defect)
        # Louis' identity: the posterior mean of the Hessian plus the posterior covariance of the scores.
        return Integrals(values, scores, spread + self._mean_hessian(out, weights[-1], nodes.paths[-1]), defect)

    def _leaf_sums(self, out: Floats, columns: Floats, output_of: Ints) -> tuple[Floats, Floats]:
        shape = (out.shape[2], self.tree.n_leaves)
        values, sums = np.empty(shape), np.empty((len(columns), *shape))
        loops.leaf_sums(self.tree.starts, out, columns, output_of, values, sums)
        return values, sums

    def _scaled(self, joint: list[Floats], top_weights: Floats) -> list[Floats]:
        leaf_weights = self.tree.tops_to_leaves(top_weights)
        return [own * leaf_weights[first] for own, first in zip(joint, self.tree.first_leaves)]

    def _average_scores(
        self, request: Request, posterior: Posterior, scores: Floats, weights: list[Floats]
    ) -> tuple[Floats, Floats, float]:
        """The posterior mean of each cluster's scores, the sum of their covariances, and the rule's defect."""
        spread, defect = np.zeros((len(scores), len(scores))), 0.0
        for slot in reversed(range(self.tree.n_slots)):
            span = self.layout.slot_spans[slot]
            defect += posterior.defect(slot, scores[span], request.loadings[span])
            means = posterior.average_out(slot, scores)
            if request.order == 2:
                spread += posterior.spread(slot, scores, means, weights[slot])
            scores = self.tree.to_parents(slot, means)
        return scores[:, 0], spread, defect

    def _mean_hessian(self, out: Floats, weights: Floats, nodes: Floats) -> Floats:
        plan = self.layout.pair_plan
        means = np.empty((len(plan), out.shape[1]))
        loops.row_means(self.tree.starts, out, weights.reshape(nodes.shape[1:]), nodes, plan, means)
        return weighted_cross_products(self.channels, lambda a, b: means[self.layout.pairs[a, b]])

    def _moving_node_scores(
        self, posterior: Posterior, out: Floats, system: Floats, fixed: Floats, loads: Floats
    ) -> Floats:
        owner = self.layout.owner
        slopes = self._leaf_sums(out, loads, self.layout.slope_outputs)[1]
        third = self.density.kernel(tuple(self.layout.random.tolist()))
        at_modes = third(self.density.data, self._predictors_at(fixed, loads, self.modes))
        adjoints = row_adjoints(posterior, slopes, system, third, at_modes, loads, owner)
        by_row = np.concatenate([channel * adjoint for channel, adjoint in zip(self.channels, adjoints)])
        return self.tree.leaves_to_tops(self.tree.rows_to_leaves(by_row))
