"""Which levels of the random terms meet, and products with their design Z."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from glmx.arrays import Floats, Ints, end_to_end
from glmx.fitting.sorting import sorted_by
from glmx.fitting.sparse.cholesky import accumulate
from glmx.fitting.sparse.fill import Fill
from glmx.formula.design import enclosing_levels
from glmx.jit import compiled

# With fewer effects than this after the first term, their order hardly matters.
WORTH_REORDERING = 500
# Terms with more columns than this are mostly indicators, whose zeros are worth skipping.
NARROW = 4


@dataclass(frozen=True)
class Shape:
    """A random term: each row's level, its columns as (column, row), and each level's group of parameters."""

    codes: Ints
    n_levels: int
    columns: Floats
    group_of_level: Ints | None = None

    @property
    def width(self) -> int:
        return len(self.columns)


@dataclass(frozen=True)
class Pair:
    """The cells in which levels of terms `s` and `t` meet. A term meets itself once for each level."""

    s: int
    t: int
    cell_of_row: Ints
    s_levels: Ints
    t_levels: Ints
    entries: slice
    shape: tuple[int, int, int]

    def block(self, entries: Floats) -> Floats:
        """A view as (column of s, column of t, cell)."""
        return entries[self.entries].reshape(self.shape)


class Layout:
    """A vector of effects holds each term as (column, level). A symmetric matrix holds each pair's block.

    `also` lists, for each term, levels that meet in rows beyond the data, with -1 for none.
    """

    def __init__(self, terms: Sequence[Shape], also: Sequence[Ints] | None = None) -> None:
        self.terms = [
            Shape(term.codes.astype(np.uint32), term.n_levels, np.ascontiguousarray(term.columns), term.group_of_level)
            for term in terms
        ]
        self.spans = end_to_end(term.width * term.n_levels for term in terms)
        self.size = self.spans[-1].stop
        self.pairs: list[Pair] = []
        for t in range(len(terms)):
            self._add_pair(t, t, also)
        self._n_within = self.pairs[-1].entries.stop
        for t in range(len(terms)):
            for s in range(t):
                self._add_pair(s, t, also)
        self._rows, self._columns = np.empty((2, self.pairs[-1].entries.stop), np.uint32)
        numbers = np.arange(self.size, dtype=np.uint32)
        for pair in self.pairs:
            pair.block(self._rows)[:] = self.part(numbers, pair.s).take(pair.s_levels, axis=1)[:, None]
            pair.block(self._columns)[:] = self.part(numbers, pair.t).take(pair.t_levels, axis=1)
        self.fill = Fill.of(self._rows, self._columns, self._order(numbers))
        self._ones = np.ones((1, len(terms[0].codes)))

    def with_columns(self, columns: Sequence[Floats]) -> "Layout":
        """The same symbolic work for other values in Z."""
        other = copy(self)
        other.terms = [replace(term, columns=np.ascontiguousarray(own)) for term, own in zip(self.terms, columns)]
        return other

    def _add_pair(self, s: int, t: int, also: Sequence[Ints] | None) -> None:
        first, second = self.terms[s], self.terms[t]
        if s == t:
            cell_of_row = first.codes
            s_levels = t_levels = np.arange(first.n_levels)
        else:
            s_codes, t_codes = first.codes, second.codes
            if also is not None:
                kept = (also[s] >= 0) & (also[t] >= 0)
                s_codes, t_codes = (np.append(self.terms[k].codes, also[k][kept].astype(np.uint32)) for k in (s, t))
            # In the order of elimination, cells are quick to place in the factor.
            if first.n_levels >= second.n_levels:
                cells, s_levels, t_levels = _cells(s_codes, first.n_levels, t_codes, second.n_levels)
            else:
                cells, t_levels, s_levels = _cells(t_codes, second.n_levels, s_codes, first.n_levels)
            cell_of_row = cells[: len(first.codes)]
        start = self.pairs[-1].entries.stop if self.pairs else 0
        entries = slice(start, start + first.width * second.width * len(s_levels))
        self.pairs.append(
            Pair(s, t, cell_of_row, s_levels, t_levels, entries, (first.width, second.width, len(s_levels)))
        )

    def _order(self, numbers: Ints) -> Ints:
        """Terms with most levels first, so that nesting causes no fill; then levels that meet are kept close."""
        by_size = sorted(range(len(self.terms)), key=lambda t: -self.terms[t].n_levels)
        parts = [self.part(numbers, t).T for t in by_size]
        nested = (self.enclosing(inner, outer) is not None for inner, outer in pairwise(by_size))
        if self.size - parts[0].size > WORTH_REORDERING and not all(nested):
            rank = self._band_rank()
            parts[1:] = [part[np.argsort(rank[part[:, 0]])] for part in parts[1:]]
        return np.concatenate([part.ravel() for part in parts])

    def _band_rank(self) -> Ints:
        """Each effect's place in the reverse Cuthill-McKee order. Levels that meet very many others go last."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        rows, columns = np.append(self._rows, self._columns), np.append(self._columns, self._rows)
        hub = np.bincount(rows, minlength=self.size) > max(10 * np.sqrt(self.size), 10 * len(rows) / self.size)
        kept = ~(hub[rows] | hub[columns])
        graph = sparse.csr_array((kept[kept], (rows[kept], columns[kept])), shape=(self.size, self.size))
        return np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True)) + self.size * hub

    def enclosing(self, inner: int, outer: int) -> Ints | None:
        """The level of `outer` that holds each level of `inner`; None if they do not nest."""
        pair = next(pair for pair in self.pairs if {pair.s, pair.t} == {inner, outer})
        levels, holders = (pair.s_levels, pair.t_levels) if pair.s == inner else (pair.t_levels, pair.s_levels)
        return enclosing_levels(levels, self.terms[inner].n_levels, holders)

    def find_cells(self, pair: Pair, s_levels: Ints, t_levels: Ints) -> Ints:
        """The pair's cell for each two levels; -1 where they do not meet."""
        if pair.s == pair.t:
            return s_levels
        count = self.terms[pair.t].n_levels
        return pd.Index(pair.s_levels * count + pair.t_levels).get_indexer(s_levels * count + t_levels)

    def part(self, vectors: Floats, t: int) -> Floats:
        """A view of term `t` as (..., column, level)."""
        return vectors[..., self.spans[t]].reshape(*vectors.shape[:-1], self.terms[t].width, self.terms[t].n_levels)

    def to_rows(self, t: int, vector: Floats, out: Floats) -> None:
        """Adds term `t` of Z @ vector to `out`."""
        term = self.terms[t]
        gather(term.codes, term.columns, self._ones, self.part(vector, t)[:, None], 1.0, out)

    def from_rows(self, t: int, weights: Floats | None, matrix: Floats | None = None) -> Floats:
        """Term `t` of Z'W times each row of `matrix` (a row of ones by default), flattened like a vector of effects."""
        term, matrix = self.terms[t], self._ones if matrix is None else np.ascontiguousarray(matrix)
        out = np.zeros((len(matrix), term.width, term.n_levels))
        _scatter(term.codes, self._ones[0] if weights is None else weights, matrix, term.columns, out)
        return out.reshape(len(matrix), term.width * term.n_levels)

    def crossproduct(self, weights: Sequence[Floats | None]) -> Floats:
        """Z'WZ, from each pair's row weights."""
        entries = np.zeros(len(self._rows))
        for pair, weight in zip(self.pairs, weights):
            left, right = self.terms[pair.s].columns, self.terms[pair.t].columns
            _scatter(pair.cell_of_row, self._ones[0] if weight is None else weight, left, right, pair.block(entries))
        return entries

    def quadratic_form(self, pair: Pair, entries: Floats, out: Floats) -> None:
        """Adds the pair's share of the diagonal of Z M Z' to `out`."""
        left, right = self.terms[pair.s].columns, self.terms[pair.t].columns
        gather(pair.cell_of_row, left, right, pair.block(entries), 1.0 if pair.s == pair.t else 2.0, out)

    def multiply(self, entries: Floats, vectors: Floats) -> Floats:
        """A symmetric matrix times each row of `vectors`."""
        out, k = np.empty(vectors.shape), self._n_within
        for pair, span in zip(self.pairs, self.spans):
            _multiply_within(pair.block(entries), vectors, span.start, out)
        if k < len(entries):
            accumulate(out, self._rows[k:], entries[k:], 1.0, vectors, self._columns[k:])
            accumulate(out, self._columns[k:], entries[k:], 1.0, vectors, self._rows[k:])
        return out


def sums_by_level(codes: Ints, n_levels: int, weights: Floats, columns: Floats) -> Floats:
    """(column, level): the weighted sums of `columns`, which are (column, row)."""
    sums = np.zeros((len(columns), 1, n_levels))
    _scatter(codes.astype(np.uint32), weights, columns, np.ones((1, len(codes))), sums)
    return sums[:, 0]


def _cells(major: Ints, n_major: int, minor: Ints, n_minor: int) -> tuple[Ints, Ints, Ints]:
    """Each row's cell among the sorted pairs of codes that occur, and each cell's two codes."""
    rows = sorted_by(major, n_major, sorted_by(minor, n_minor))
    cells, levels = np.empty(len(rows), np.uint32), np.empty((2, len(rows)), np.int64)
    count = _number_cells(rows, major, minor, cells, levels)
    return cells, levels[0, :count].copy(), levels[1, :count].copy()


@compiled
def _number_cells(rows: Ints, major: Ints, minor: Ints, cells: Ints, levels: Ints) -> int:
    cell, a, b = -1, np.int64(-1), np.int64(-1)
    for row in rows:
        cell += (major[row] != a) | (minor[row] != b)
        a, b = np.int64(major[row]), np.int64(minor[row])
        cells[row], levels[0, cell], levels[1, cell] = cell, a, b
    return cell + 1


@compiled
def _multiply_within(block: Floats, vectors: Floats, start: int, out: Floats) -> None:
    width, _, n_levels = block.shape
    for k in range(len(vectors)):
        for a in range(width):
            into = out[k, start + a * n_levels :]
            for b in range(width):
                values, vector = block[a, b], vectors[k, start + b * n_levels :]
                for level in range(n_levels):
                    into[level] = values[level] * vector[level] + (into[level] if b else 0.0)


@compiled
def _scatter(cells: Ints, weights: Floats, left: Floats, right: Floats, out: Floats) -> None:
    """Adds `weights[i] * outer(left[:, i], right[:, i])` to each `out[:, :, cells[i]]`."""
    for a in range(len(left)):
        first = left[a]
        if len(right) > NARROW:
            for i in range(len(cells)):
                if first[i] != 0:
                    for b in range(len(right)):
                        out[a, b, cells[i]] += weights[i] * first[i] * right[b, i]
            continue
        for b in range(1, len(right), 2):
            into, beside, second, third = out[a, b - 1], out[a, b], right[b - 1], right[b]
            for i in range(len(cells)):
                cell, weighted = cells[i], weights[i] * first[i]
                into[cell] += weighted * second[i]
                beside[cell] += weighted * third[i]
        if len(right) % 2:
            into, second = out[a, -1], right[-1]
            for i in range(len(cells)):
                into[cells[i]] += weights[i] * first[i] * second[i]


@compiled
def gather(cells: Ints, left: Floats, right: Floats, block: Floats, times: float, out: Floats) -> None:
    """Adds `times * left[:, i] @ block[:, :, cells[i]] @ right[:, i]` to each `out[i]`."""
    for a in range(len(left)):
        first = left[a]
        if len(right) > NARROW:
            for i in range(len(cells)):
                if first[i] != 0:
                    for b in range(len(right)):
                        out[i] += times * block[a, b, cells[i]] * first[i] * right[b, i]
            continue
        for b in range(len(right)):
            values, second = block[a, b], right[b]
            for i in range(len(cells)):
                out[i] += times * values[cells[i]] * first[i] * second[i]
