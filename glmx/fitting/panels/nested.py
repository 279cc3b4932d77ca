"""Nested effects on panels: each slot is integrated anew at every node of the slot above."""

from __future__ import annotations

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.panels.integrand import Integrand
from glmx.fitting.panels.likelihood import NEGLIGIBLE, ByCluster, PanelLikelihood
from glmx.fitting.panels.rule import N_NODES, Panels, normal_means, runs
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting
from glmx.fitting.quadrature.loadings import Loadings
from glmx.fitting.quadrature.loops import IMPOSSIBLE
from glmx.fitting.quadrature.tree import Tree
from glmx.jit import in_threads


class NestedPanels(PanelLikelihood):
    def __init__(self, problem: Problem, nesting: Nesting, softness: float, tolerance: float) -> None:
        super().__init__(problem, softness, tolerance)
        self.nesting, self._layout = nesting, Loadings(problem, nesting)

    def integrate(self, x: Floats) -> ByCluster:
        nesting, (loadings, jacobian) = self.nesting, self._layout.at(x)

        @np.errstate(all="ignore")
        def job(batch: tuple[slice, Tree]) -> tuple[Ints, Floats, Floats, Floats]:
            leaves, tree = batch
            rows = nesting.rows_of(leaves)
            walk = _Walk(Integrand(self._layout, self.density, rows, tree.starts, loadings), tree, self.tolerance)
            count = len(tree.first_leaves[0])
            values, scores = walk.moments(0, np.arange(count), np.empty((0, count)), np.ones(count))
            return nesting.levels[0, leaves][tree.first_leaves[0]], values, scores, walk.hessian

        n_levels = len(self.problem.effects[nesting.effects[0]].covariance.term.levels)
        values, scores, hessian = (
            np.zeros(n_levels),
            np.zeros((n_levels, len(loadings))),
            np.zeros((len(loadings),) * 2),
        )
        batches = list(nesting.trees(4096 // 64 ** (nesting.dimension - 1)))
        for levels, own_values, own_scores, own_hessian in in_threads(job, batches):
            values[levels], scores[levels], hessian = own_values, own_scores.T, hessian + own_hessian
        values[~(values > IMPOSSIBLE / 2)] = -np.inf
        return ByCluster(values, scores @ jacobian, self._layout.hessian_in_x(x, jacobian, scores.sum(axis=0), hessian))


class _Walk:
    """An integral is one of a slot's `groups`, given the effects `above` it, which are (slot, integral)."""

    def __init__(self, integrand: Integrand, tree: Tree, tolerance: float) -> None:
        self.integrand, self.tolerance, self.last = integrand, tolerance, tree.n_slots - 1
        self.first_children = [
            np.append(np.searchsorted(own, above), len(own))
            for above, own in zip(tree.first_leaves, tree.first_leaves[1:])
        ]
        self.hessian = np.zeros((len(integrand.columns),) * 2)

    def panels(self, slot: int, groups: Ints, above: Floats) -> Panels:
        def log_function(owner: Ints, nodes: Floats) -> Floats:
            u = _extended(above[:, owner], nodes)
            if slot == self.last:
                return self.integrand.log_density(groups[owner], u)
            children, edges, paths = self._children(slot, groups[owner], u)
            return np.add.reduceat(self.panels(slot + 1, children, paths).log_integrals, edges[:-1]).reshape(
                nodes.shape
            )

        # An outer rule must not mistake the errors of the inner ones for features.
        return normal_means(log_function, len(groups), self.tolerance * (1 if slot == self.last else 10))

    def moments(self, slot: int, groups: Ints, above: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The log integrals and their scores. Their Hessians, times `weights`, are added by Louis' identity."""
        panels = self.panels(slot, groups, above)
        panels = panels.take(panels.shares.max(axis=0) * weights[panels.owner] > NEGLIGIBLE)
        owner, shares = panels.owner, panels.shares
        u, joint = _extended(above[:, owner], panels.nodes), shares * weights[owner]
        if slot == self.last or not len(owner):
            scores, hessian = self.integrand.derivatives(groups[owner], u, joint)
            self.hessian += hessian
        else:
            children, edges, paths = self._children(slot, groups[owner], u)
            below = self.moments(slot + 1, children, paths, np.repeat(joint.ravel(), np.diff(edges)))[1]
            scores = np.add.reduceat(below, edges[:-1], axis=1).reshape(-1, *joint.shape)
        scores[:, shares == 0] = 0.0
        means = np.array([np.bincount(owner, own, len(groups)) for own in np.einsum("jkp,kp->jp", scores, shares)])
        deviations = ((scores - means[:, None, owner]) * np.sqrt(joint)).reshape(len(scores), -1)
        self.hessian += deviations @ deviations.T
        return panels.log_integrals, means

    def _children(self, slot: int, groups: Ints, u: Floats) -> tuple[Ints, Ints, Floats]:
        """The next slot's integrals under each node: their groups, where each node's begin, and the effects above."""
        children, edges = runs(self.first_children[slot], np.tile(groups, N_NODES))
        return children, edges, np.repeat(u.reshape(len(u), -1), np.diff(edges), axis=1)


def _extended(above: Floats, nodes: Floats) -> Floats:
    return np.concatenate([np.broadcast_to(above[:, None], (len(above), *nodes.shape)), nodes[None]])
