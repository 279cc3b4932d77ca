"""How random effects nest, and the trees of groups that quadrature walks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.problem import Effect
from glmx.fitting.quadrature.loops import group_leaves
from glmx.fitting.sorting import sorted_by
from glmx.formula.design import enclosing_levels


@dataclass(frozen=True)
class Nesting:
    """`effects` lists the problem's effects from the outermost inward; `levels[j]` has each leaf's level of the j-th.

    Leaves are ordered so that every group is a run of them, and `rows` sorts the data by leaf.
    """

    effects: tuple[int, ...]
    sizes: tuple[int, ...]
    levels: Ints
    rows: Ints
    starts: Ints
    depth: int

    @property
    def dimension(self) -> int:
        return sum(self.sizes)

    def batches(self, rows_each: int) -> list[slice]:
        """The leaves of each run of whole outermost groups with about so many rows."""
        edges, jobs = [0, self.levels.shape[1]], round(len(self.rows) / rows_each)
        if jobs > 1:
            tops = _run_starts(self.levels[0])
            edges[:1] = tops[_run_starts(self.starts[tops] * jobs // len(self.rows))]
        return [slice(*ends) for ends in pairwise(edges)]

    def rows_of(self, leaves: slice) -> Ints:
        return self.rows[self.starts[leaves.start] : self.starts[leaves.stop]]

    def trees(self, rows_each: int) -> Iterator[tuple[slice, Tree]]:
        """Each batch's leaves, and the tree over them."""
        for leaves in self.batches(rows_each):
            starts = self.starts[leaves.start : leaves.stop + 1]
            yield leaves, Tree(self.levels[:, leaves].repeat(self.sizes, axis=0), starts - starts[0])


def nesting(effects: Sequence[Effect]) -> Nesting | None:
    """None if two of the groupings are crossed. Levels without rows have no leaf."""
    codes = [effect.covariance.term.codes for effect in effects]
    counts = [np.bincount(own) for own in codes]
    n_groups = [np.count_nonzero(own) for own in counts]
    order = sorted(range(len(effects)), key=n_groups.__getitem__)
    leaf_counts = counts[order[-1]]
    levels = [leaf_counts.nonzero()[0]]
    for inner, outer in zip(order[::-1], order[-2::-1] if len(order) > 1 else ()):
        parent = enclosing_levels(codes[inner], len(counts[inner]), codes[outer])
        if parent is None:
            return None
        levels.append(parent[levels[-1]])
    table = np.array(levels[::-1])
    keys = codes[order[-1]]
    if len(levels) > 1:
        table = table[:, np.lexsort(levels)]
        leaf_of_level = np.zeros(len(leaf_counts), dtype=np.uint32)
        leaf_of_level[table[-1]] = np.arange(table.shape[1])
        keys = leaf_of_level[keys]
    starts, rows = np.zeros(table.shape[1] + 1, dtype=np.int64), sorted_by(keys, len(leaf_counts)).astype(np.intp)
    leaf_counts[table[-1]].cumsum(out=starts[1:])
    sizes = tuple(effects[j].covariance.columns.shape[1] for j in order)
    return Nesting(tuple(order), sizes, table, rows, starts, len(set(n_groups)))


def _run_starts(values: Ints) -> Ints:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))


class Tree:
    """Moves arrays, whose last axis runs over one slot's groups, up and down the chain of slots."""

    def __init__(self, levels: Ints, starts: Ints) -> None:
        self.starts = starts
        self.n_slots, self.n_leaves = levels.shape
        # For each slot and leaf: the first leaf of its group, and its share of the group.
        self.heads, self.share = np.empty(levels.shape, np.int64), np.empty(levels.shape)
        group_leaves(levels, self.heads, self.share)
        leaves = np.arange(self.n_leaves)
        self.first_leaves = [leaves[own == leaves] for own in self.heads]
        self._row_counts = starts[1:] - starts[:-1]
        # For each slot that splits the groups above it: each parent's first child, and its number of children.
        self._families: dict[int, tuple[Ints, Ints]] = {}
        for slot, (above, own) in enumerate(zip(self.first_leaves, self.first_leaves[1:]), 1):
            if len(own) > len(above):
                first = np.searchsorted(own, above)
                self._families[slot] = first, np.diff(first, append=len(own))

    def at_groups(self, slot: int, values: Floats) -> Floats:
        """Of values by leaf, those at the first leaf of each group."""
        first = self.first_leaves[slot]
        return values if len(first) == self.n_leaves else values.take(first, axis=-1)

    def to_parents(self, slot: int, values: Floats) -> Floats:
        """Sums over the groups of `slot` within each group of the slot above."""
        return np.add.reduceat(values, self._families[slot][0], axis=-1) if slot in self._families else values

    def from_parents(self, slot: int, values: Floats) -> Floats:
        return values.repeat(self._families[slot][1], axis=-1) if slot in self._families else values

    def leaves_to_tops(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.first_leaves[0], axis=-1) if self._families else values

    def tops_to_leaves(self, values: Floats) -> Floats:
        if not self._families:
            return values
        return values.repeat(np.diff(self.first_leaves[0], append=self.n_leaves), axis=-1)

    def rows_to_leaves(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def leaves_to_rows(self, values: Floats) -> Floats:
        return values.repeat(self._row_counts, axis=-1)
