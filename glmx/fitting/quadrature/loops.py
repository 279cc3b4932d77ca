"""The loops over rows and nodes. Leaf g owns the rows from `starts[g]` up to `starts[g + 1]`."""

import numpy as np

from glmx import lanes
from glmx.arrays import Floats, Ints
from glmx.jit import compiled
from glmx.lanes import WIDTH

# The log-likelihood of a node outside the link's domain. It is finite so that it can be subtracted from itself.
IMPOSSIBLE = -1e200


@compiled
def group_leaves(levels: Ints, heads: Ints, share: Floats) -> None:
    """For each run of equal `levels[slot]`, its first leaf and 1 over its length."""
    n_leaves = levels.shape[1]
    for slot in range(len(levels)):
        head = 0
        for end in range(1, n_leaves + 1):
            if end == n_leaves or levels[slot, end] != levels[slot, head]:
                for leaf in range(head, end):
                    heads[slot, leaf], share[slot, leaf] = head, 1 / (end - head)
                head = end


@compiled
def add_effects(starts: Ints, loads: Floats, owner: Ints, u: Floats, predictors: Floats) -> None:
    for slot in range(len(loads)):
        load, predictor = loads[slot], predictors[owner[slot]]
        for leaf in range(len(starts) - 1):
            effect = u[slot, leaf]
            for row in range(np.uint64(starts[leaf]), np.uint64(starts[leaf + 1])):
                predictor[row] += load[row] * effect


@compiled
def node_shifts(starts: Ints, loads: Floats, target: Ints, nodes: Floats, shifts: Floats) -> None:
    """Add to `shifts[target[slot], row, node]` what each slot's node adds to the row's predictor."""
    n_nodes = nodes.shape[1]
    own = np.empty(n_nodes)
    for slot in range(len(loads)):
        total = shifts[target[slot]]
        for leaf in range(len(starts) - 1):
            for k in range(n_nodes):
                own[k] = nodes[slot, k, leaf]
            for row in range(np.uint64(starts[leaf]), np.uint64(starts[leaf + 1])):
                load = loads[slot, row]
                for k in range(n_nodes):
                    total[row, k] += load * own[k]


@compiled
def leaf_systems(
    starts: Ints,
    out: Floats,
    first: Ints,
    second: Ints,
    loads: Floats,
    u: Floats,
    share: Floats,
    values: Floats,
    system: Floats,
) -> None:
    """Each leaf's joint log density at `u`, with its gradient in `system[:, 0]` and curvature in `system[:, 1:]`.

    A leaf takes `share` of the prior of each group that it lies in.
    """
    for leaf in range(len(starts) - 1):
        rows = range(np.uint64(starts[leaf]), np.uint64(starts[leaf + 1]))
        value = 0.0
        for e in range(len(loads)):
            for f in range(e + 1):
                density, slope, curvature = 0.0, 0.0, 0.0
                for row in rows:
                    density += out[0, row]
                    slope += loads[e, row] * out[first[e], row]
                    curvature -= loads[e, row] * loads[f, row] * out[second[e, f], row]
                system[e, 1 + f, leaf] = system[f, 1 + e, leaf] = curvature
            system[e, 0, leaf] = slope - share[e, leaf] * u[e, leaf]
            system[e, 1 + e, leaf] += share[e, leaf]
            value -= 0.5 * share[e, leaf] * u[e, leaf] * u[e, leaf]
        values[leaf] = value + density if abs(density + slope + curvature) < np.inf else -np.inf


@compiled
def leaf_sums(starts: Ints, out: Floats, columns: Floats, output_of: Ints, values: Floats, sums: Floats) -> None:
    """At each node of each leaf, the sums over rows of the log density and of `columns[j] * out[output_of[j]]`."""
    n_columns, n_nodes, n_leaves = sums.shape
    n_rows = out.shape[1]
    own = np.empty((n_columns + 1, WIDTH))
    for leaf in range(n_leaves):
        begin, end = starts[leaf], starts[leaf + 1]
        for k in range(0, n_nodes, WIDTH):
            total = lanes.repeat(0.0)
            for row in range(begin, end):
                total = lanes.add_product(total, lanes.repeat(1.0), lanes.load(out, row * n_nodes + k))
            lanes.store(own, n_columns * WIDTH, total)
            for j in range(n_columns):
                total, first = lanes.repeat(0.0), output_of[j] * n_rows * n_nodes + k
                for row in range(begin, end):
                    factor = lanes.repeat(columns[j, np.uint64(row)])
                    total = lanes.add_product(total, factor, lanes.load(out, first + row * n_nodes))
                lanes.store(own, j * WIDTH, lanes.finite_or_zero(total))
            for lane in range(min(WIDTH, n_nodes - k)):
                value, node = own[n_columns, lane], np.uint64(k + lane)
                values[node, leaf] = value if value > IMPOSSIBLE else IMPOSSIBLE
                for j in range(n_columns):
                    sums[j, node, leaf] = own[j, lane]


@compiled
def row_means(starts: Ints, out: Floats, weights: Floats, nodes: Floats, plan: Ints, means: Floats) -> None:
    """For each (output, slot, slot) of `plan`, each row's posterior mean of their product.

    A slot below 0 counts as 1.
    """
    n_slots, n_nodes, n_leaves = nodes.shape
    n_rows, stride = out.shape[1], n_nodes + WIDTH
    # The leaf's weights, then ones, then each slot's nodes. Weights of 0 past the last node hide the next row.
    own = np.zeros((n_slots + 3, stride))
    for leaf in range(n_leaves):
        for k in range(n_nodes):
            own[0, k], own[1, k] = weights[k, leaf], 1.0
            for slot in range(n_slots):
                own[2 + slot, k] = nodes[slot, k, leaf]
        for j in range(len(plan)):
            first, e, f = plan[j, 0] * n_rows * n_nodes, max(plan[j, 1], -1) + 2, max(plan[j, 2], -1) + 2
            for k in range(0, n_nodes, WIDTH):
                pair = lanes.add_product(
                    lanes.repeat(0.0), lanes.load(own, e * stride + k), lanes.load(own, f * stride + k)
                )
                lanes.store(
                    own, (n_slots + 2) * stride + k, lanes.add_product(lanes.repeat(0.0), pair, lanes.load(own, k))
                )
            for row in range(starts[leaf], starts[leaf + 1]):
                total = lanes.repeat(0.0)
                for k in range(0, n_nodes, WIDTH):
                    value = lanes.finite_or_zero(lanes.load(out, first + row * n_nodes + k))
                    total = lanes.add_product(total, value, lanes.load(own, (n_slots + 2) * stride + k))
                means[j, np.uint64(row)] = lanes.total(total)
