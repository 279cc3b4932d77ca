"""What the gradient of a quadrature rule gains because the nodes follow the mode and the curvature.

It vanishes as the rule becomes exact. With few points it is needed to find the maximum of the rule itself, which is
what SAS and lme4 report. The functions run the placing of nodes backward, as reverse-mode differentiation would.
"""

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.density import DerivativeKernel
from glmx.fitting.quadrature.modes import Elimination
from glmx.fitting.quadrature.posterior import Posterior


def _node_adjoints(posterior: Posterior, slopes: Floats) -> tuple[Floats, Floats]:
    """Derivatives of the log integral in the modes (each leaf's share) and in each leaf's curvature matrix.

    `slopes` is (slot, combination, leaf): the derivative of the leaf's log density in each effect.
    """
    tree, nodes = posterior.tree, posterior.nodes
    pivots, multipliers = nodes.elimination.pivots, nodes.elimination.multipliers
    in_modes = posterior.expect(tree.n_slots - 1, slopes - tree.share[:, None] * nodes.paths[-1])
    in_pivots, in_multipliers = {}, {}
    for slot in reversed(range(tree.n_slots)):
        path = nodes.paths[slot]
        push = slopes[slot] - path[slot]
        along_z = posterior.expect(slot, (posterior.by_own_node(slot, push) * nodes.rules[slot][0]).reshape(push.shape))
        in_pivots[slot] = -0.5 * (1 + along_z / np.sqrt(pivots[slot])) / pivots[slot]
        in_multipliers[slot] = -posterior.expect(slot, push * (path[:slot] - nodes.modes[slot][:slot, None]))
        slopes = tree.to_parents(slot, posterior.average_out(slot, slopes[:slot] - multipliers[slot][:, None] * push))
    in_curvature = in_pivots[0][None, None]
    for slot in range(1, tree.n_slots):
        above, own = tree.from_parents(slot, in_curvature), multipliers[slot]
        carried, direct = (above * own).sum(axis=1), in_multipliers[slot] / pivots[slot]
        in_curvature = np.empty((slot + 1, slot + 1, own.shape[1]))
        in_curvature[:slot, :slot] = above
        in_curvature[slot, :slot] = in_curvature[:slot, slot] = direct / 2 - carried
        in_curvature[slot, slot] = in_pivots[slot] + (own * (carried - direct)).sum(axis=0)
    return in_modes, in_curvature


def row_adjoints(
    posterior: Posterior,
    slopes: Floats,
    system: Floats,
    kernel: DerivativeKernel,
    out: Floats,
    loads: Floats,
    owner: Ints,
) -> Floats:
    """The correction as a derivative in each row's fixed predictors and then in its loads.

    `out` is the third-order kernel at the modes, and `owner` gives each slot's predictor.
    """
    tree = posterior.tree
    in_modes, in_curvature = _node_adjoints(posterior, slopes)
    bent = tree.leaves_to_rows(in_curvature) * loads
    second = out[kernel.second[owner]]
    in_predictors = -np.einsum("efi,ei,efci->ci", bent, loads, out[kernel.third[np.ix_(owner, owner)]])
    in_loads = -2 * np.einsum("efi,efi->ei", bent, second[:, owner])
    system = system.copy()
    system[:, 0] = in_modes + tree.rows_to_leaves(in_predictors[owner] * loads)
    response = tree.leaves_to_rows(Elimination(tree, system).solution)
    in_predictors += np.einsum("ei,eci->ci", response * loads, second)
    in_loads += response * out[kernel.first[owner]] + in_predictors[owner] * tree.leaves_to_rows(
        posterior.nodes.modes[-1]
    )
    return np.concatenate([in_predictors, in_loads])
