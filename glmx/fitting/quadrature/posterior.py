"""Place the nodes of a tree, and weigh them by the posterior."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.fitting.quadrature.modes import Elimination
from glmx.fitting.quadrature.tree import Tree
from glmx.jit import compiled
from glmx.symbolic.special import exp, log

Rule = tuple[Floats, Floats]
# A node's log weight, against the heaviest node's, below which it counts as none. Products then never go subnormal.
NO_WEIGHT = -600.0


@functools.cache
def rule(points: int) -> Rule:
    """Columns of nodes z and of log weights, for integrating g(z) / sqrt(2 pi) with g close to exp(-z^2 / 2)."""
    nodes, weights = special.roots_hermitenorm(points)
    return nodes[:, None], (np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2)[:, None]


@dataclass(frozen=True)
class Nodes:
    """`paths[slot]` is (slots so far, combination of their nodes, group); `modes[slot]` is (slots so far, group)."""

    rules: list[Rule]
    paths: list[Floats]
    modes: list[Floats]
    elimination: Elimination


def place_nodes(tree: Tree, modes: Floats, elimination: Elimination, rules: list[Rule]) -> Nodes:
    z = rules[0][0]
    own_modes = [tree.at_groups(slot, modes[: slot + 1]) for slot in range(tree.n_slots)]
    paths = [(own_modes[0] + z / np.sqrt(elimination.pivots[0]))[None]]
    for slot in range(1, tree.n_slots):
        above, mode = tree.from_parents(slot, paths[-1]), own_modes[slot]
        centre = mode[slot] - (elimination.multipliers[slot][:, None] * (above - mode[:slot, None])).sum(axis=0)
        z = rules[slot][0]
        path = np.empty((slot + 1, len(centre), len(z), mode.shape[1]))
        path[:slot] = above[:, :, None]
        path[slot] = centre[:, None] + z / np.sqrt(elimination.pivots[slot])
        paths.append(path.reshape(slot + 1, -1, mode.shape[1]))
    return Nodes(rules, paths, own_modes, elimination)


class Posterior:
    """The integral over each outermost group, and the weights of the nodes.

    `conditional[slot]` is (nodes above, own node, group) and sums to 1 over the own node; `joint[slot]` has the same
    shape and sums to 1 over both.
    """

    def __init__(self, tree: Tree, nodes: Nodes, leaf_values: Floats) -> None:
        self.tree, self.nodes = tree, nodes
        self.conditional: list[Floats] = []
        values = leaf_values
        for slot in reversed(range(tree.n_slots)):
            shape = self.by_own_node(slot, values).shape
            conditional, integrals = np.empty(shape), np.empty(shape[::2])
            u, pivots = nodes.paths[slot][slot], nodes.elimination.pivots[slot]
            _weigh(values, u, nodes.rules[slot][1], pivots, conditional, integrals)
            self.conditional.insert(0, conditional)
            values = tree.to_parents(slot, integrals)
        self.log_integrals: Floats = values[0]
        self.joint = [self.conditional[0]]
        for slot in range(1, tree.n_slots):
            above = tree.from_parents(slot, self.joint[-1].reshape(-1, 1, self.joint[-1].shape[-1]))
            self.joint.append(above * self.conditional[slot])

    def by_own_node(self, slot: int, values: Floats) -> Floats:
        """Split the axis of node combinations, the last but one, into (nodes above, own node)."""
        *leading, combinations, groups = values.shape
        points = len(self.nodes.rules[slot][0])
        return values.reshape(*leading, combinations // points, points, groups)

    def expect(self, slot: int, values: Floats) -> Floats:
        """Each group's posterior mean of (..., combination, group)."""
        return np.einsum("...kg,kg->...g", values, self.joint[slot].reshape(values.shape[-2:]))

    def average_out(self, slot: int, values: Floats) -> Floats:
        """The mean of (j, combination, group) over the slot's own node, given the nodes above."""
        conditional = self.conditional[slot]
        means = np.zeros((len(values), *conditional.shape[::2]))
        _average(values, conditional, means)
        return means

    def spread(self, slot: int, values: Floats, means: Floats, weights: Floats) -> Floats:
        """The sum of `weights` times the outer products of `values` about their `average_out`. Overwrites `values`."""
        _deviate(values, means, np.sqrt(weights))
        flat = values.reshape(len(values), -1)
        return flat @ flat.T

    def defect(self, slot: int, scores: Floats, loadings: Floats) -> float:
        """How far the groups are, in sum, from E[u d(log density)/du] = -1, given the scores of the slot's loadings."""
        u = self.nodes.paths[slot][slot]
        return _defect(scores, loadings, u, self.joint[slot].reshape(u.shape))


# In these loops a combination is `above * points + own`, and the innermost loop runs over groups.


@compiled
def _weigh(values: Floats, u: Floats, log_weights: Floats, pivots: Floats, weights: Floats, integrals: Floats) -> None:
    n_above, points, n_groups = weights.shape
    totals = np.empty(n_groups)
    for above in range(n_above):
        tops = integrals[above]
        for g in range(n_groups):
            tops[g], totals[g] = -np.inf, 0.0
        for own in range(points):
            terms, value, node = weights[above, own], values[above * points + own], u[above * points + own]
            for g in range(n_groups):
                terms[g] = value[g] - 0.5 * node[g] * node[g] + log_weights[own, 0]
                tops[g] = terms[g] if terms[g] > tops[g] else tops[g]
        for own in range(points):
            terms = weights[above, own]
            for g in range(n_groups):
                terms[g] = exp(terms[g] - tops[g]) if terms[g] - tops[g] > NO_WEIGHT else 0.0
                totals[g] += terms[g]
        for g in range(n_groups):
            tops[g] += log(totals[g] / np.sqrt(pivots[g]))
            totals[g] = 1 / totals[g]
        for own in range(points):
            terms = weights[above, own]
            for g in range(n_groups):
                terms[g] *= totals[g]


@compiled
def _average(values: Floats, weights: Floats, means: Floats) -> None:
    n_above, points, n_groups = weights.shape
    for j in range(len(values)):
        for k in range(n_above * points):
            mean, value, weight = means[j, k // points], values[j, k], weights[k // points, k % points]
            for g in range(n_groups):
                mean[g] += weight[g] * value[g]


@compiled
def _deviate(values: Floats, means: Floats, scales: Floats) -> None:
    n_above, points, n_groups = scales.shape
    for j in range(len(values)):
        for k in range(n_above * points):
            mean, value, scale = means[j, k // points], values[j, k], scales[k // points, k % points]
            for g in range(n_groups):
                value[g] = scale[g] * (value[g] - mean[g])


@compiled
def _defect(scores: Floats, loadings: Floats, u: Floats, weights: Floats) -> float:
    expected, total = np.zeros(u.shape[1]), 0.0
    for k in range(len(u)):
        for g in range(len(expected)):
            expected[g] -= weights[k, g] * u[k, g] * u[k, g]
        for j in range(len(loadings)):
            for g in range(len(expected)):
                expected[g] += weights[k, g] * loadings[j] * scores[j, k, g]
    for g in range(len(expected)):
        total += abs(expected[g] + 1)
    return total
