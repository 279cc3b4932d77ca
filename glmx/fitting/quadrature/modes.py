"""The joint mode of each cluster's effects, and the normal approximation there that places the nodes."""

from collections.abc import Callable

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.quadrature.tree import Tree
from glmx.jit import compiled

# The prior gives a curvature of 1. Far less means that the density is convex here, and Newton's step would be wild.
LEAST_PIVOT = 0.02
MAX_STEPS = 100
LONGEST_STEP = 5.0


class Elimination:
    """LDL' of the curvature from the innermost slot outward.

    `system[:, 0]` is each leaf's share of the right-hand side, and `system[:, 1:]` of the curvature. `solution` is
    (slot, leaf), and `decrements` has its product with the right-hand side for each outermost group. Given the slots
    above, a slot's effect has precision `pivots[slot]` and moves by `-multipliers[slot]` with them.
    """

    def __init__(self, tree: Tree, system: Floats) -> None:
        self._tree, self._reduced = tree, system.copy()
        self.solution, self.decrements = np.empty(tree.heads.shape), np.zeros(len(tree.first_leaves[0]))
        self.least_pivot, self.largest_pivot = _reduce(tree.heads, self._reduced)
        self.largest_decrement = _substitute(tree.heads, self._reduced, system, self.solution, self.decrements)
        self.pivots = [tree.at_groups(slot, self._reduced[slot, slot + 1]) for slot in range(tree.n_slots)]

    @property
    def multipliers(self) -> list[Floats]:
        return [self._tree.at_groups(slot, own[1 : slot + 1]) for slot, own in enumerate(self._reduced)]


@compiled
def _reduce(heads: Ints, system: Floats) -> tuple[float, float]:
    """Leaves each group's pivot, and the rest of its row over that, at its first leaf. Returns the pivots' range."""
    least, largest = np.inf, 0.0
    for slot in range(len(heads) - 1, -1, -1):
        for leaf in range(heads.shape[1]):
            if heads[slot, leaf] != leaf:
                continue
            pivot = system[slot, slot + 1, leaf] if system[slot, slot + 1, leaf] > LEAST_PIVOT else LEAST_PIVOT
            least, largest = pivot if pivot < least else least, pivot if pivot > largest else largest
            system[slot, slot + 1, leaf] = pivot
            for column in range(slot + 1):
                system[slot, column, leaf] /= pivot
                for above in range(slot):
                    parent = heads[slot - 1, leaf]
                    left = system[above, column, leaf] - system[above, slot + 1, leaf] * system[slot, column, leaf]
                    system[above, column, parent] = left if parent == leaf else left + system[above, column, parent]
    return least, largest


@compiled
def _substitute(heads: Ints, reduced: Floats, system: Floats, solution: Floats, decrements: Floats) -> float:
    top, largest = -1, 0.0
    for leaf in range(heads.shape[1]):
        top += heads[0, leaf] == leaf
        for slot in range(len(heads)):
            head = heads[slot, leaf]
            value = reduced[slot, 0, head]
            for above in range(slot):
                value -= reduced[slot, 1 + above, head] * solution[above, leaf]
            solution[slot, leaf] = value
            decrements[top] += value * system[slot, 0, leaf]
    for top in range(len(decrements)):
        if decrements[top] > largest or decrements[top] != decrements[top]:
            largest = decrements[top]
    return largest


def _eliminate_as_concave(tree: Tree, system: Floats) -> Elimination:
    """In clusters where the density is convex, take the data's curvature as its absolute value."""
    elimination = Elimination(tree, system)
    if elimination.least_pivot > LEAST_PIVOT:
        return elimination
    convex = np.zeros(tree.n_leaves)
    for first, pivots in zip(tree.first_leaves, elimination.pivots):
        convex[first] += pivots <= LEAST_PIVOT
    leaves = np.flatnonzero(tree.tops_to_leaves(tree.leaves_to_tops(convex)))
    prior = tree.share.T[leaves, None] * np.eye(tree.n_slots)
    values, vectors = np.linalg.eigh(system[:, 1:, leaves].T - prior)
    system = system.copy()
    system[:, 1:, leaves] = (prior + vectors * np.abs(values)[:, None] @ vectors.transpose(0, 2, 1)).T
    return Elimination(tree, system)


def find_modes(
    tree: Tree, at: Callable[[Floats], tuple[Floats, Floats]], start: Floats, tolerance: float
) -> tuple[Floats, Floats, Elimination] | None:
    """Newton's method, halving the step cluster by cluster. None if a cluster has no density at any start.

    `at(u)` gives each cluster's log density and each leaf's system. Returns the modes (slot, leaf), and the last system
    with its elimination, which were taken a step of at most `tolerance` squared standard deviations before them.
    """
    u, values, system = _usable_start(tree, at, start)
    if system is None:
        return None
    previous = np.inf
    for _ in range(MAX_STEPS):
        elimination = _eliminate_as_concave(tree, system)
        step, largest = elimination.solution, elimination.largest_decrement
        if largest < tolerance or previous < 1e-10:
            return u + step, system, elimination
        previous = largest
        if largest > 100:
            # The limit grows with the distance covered, so that a far outlier is still reached.
            excess = np.abs(step).max(axis=0) / np.maximum(np.abs(u).max(axis=0), LONGEST_STEP)
            step = step / tree.tops_to_leaves(np.maximum(np.maximum.reduceat(excess, tree.first_leaves[0]), 1))
        for _ in range(40):
            reached = u + step
            trial, system = at(reached)
            if (trial - values).min() > -1e-9:
                break
            worse = trial < values - 1e-9 * (1 + np.abs(values))
            worse &= (elimination.decrements > 1e-3) | (trial == -np.inf)
            if not worse.any():
                break
            step = step * tree.tops_to_leaves(np.where(worse, 0.4, 1.0))
        else:
            return None
        u, values = reached, trial
    return None


def _usable_start(
    tree: Tree, at: Callable[[Floats], tuple[Floats, Floats]], u: Floats
) -> tuple[Floats, Floats, Floats | None]:
    """A stale start can lie outside the link's domain, or far up an exponential slope."""
    values, system = at(u)
    for fallback in (0.0, 1.0, -1.0, 3.0, -3.0):
        if values.min() > (-np.inf if fallback else -1e6):
            return u, values, system
        u = np.where(tree.tops_to_leaves(at(np.full_like(u, fallback))[0] > values), fallback, u)
        values, system = at(u)
    return u, values, system if values.min() > -np.inf else None
