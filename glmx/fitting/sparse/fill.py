"""Where the Cholesky factor of a sparse symmetric matrix has entries: a sparse head and a dense tail."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmx.arrays import Ints
from glmx.errors import GlmxError
from glmx.jit import compiled

# Two gigabytes for each copy of the factor, and a fit holds about four.
MAX_ENTRIES = 250_000_000
# LAPACK takes over at the first column that reaches one in this many of those that remain.
DENSE_SHARE = 4


@dataclass(frozen=True)
class Fill:
    """A factor is stored as the head's pivots, the head's columns, and then the tail in Fortran order.

    Head column j has `rows[starts[j]:starts[j + 1]]`, numbered in the order of elimination. `order`, `targets` and
    `sources` give the matrix's own numbers for each column, and for the row and column of each entry of the head.
    `places` says where each entry of the matrix is stored, and `diagonal` where each column's pivot is.
    """

    order: Ints
    starts: Ints
    rows: Ints
    targets: Ints
    sources: Ints
    places: Ints
    diagonal: Ints
    n_head: int
    n_tail: int

    @classmethod
    def of(cls, rows: Ints, columns: Ints, order: Ints) -> "Fill":
        """Each pair of columns that meets is listed in `rows` and `columns`, one way round or both."""
        size = len(order)
        rank = np.empty(size, np.uint32)
        rank[order] = np.arange(size, dtype=np.uint32)
        first, second = rank.take(rows), rank.take(columns)
        low, high = np.minimum(first, second), np.maximum(first, second)
        starts, below = _head_columns(low, high, size)
        n_head = len(starts) - 1
        n_tail = size - n_head
        if len(below) + n_tail**2 > MAX_ENTRIES:
            raise GlmxError(
                f"The random effects are crossed so widely that {n_tail:,} of them must be solved for together, which "
                f"needs over {MAX_ENTRIES:,} numbers at once. Drop or coarsen the crossed grouping with the second "
                "most levels, or fit parts of the data apart."
            )
        lengths = starts[1:] - starts[:-1]
        if n_head and lengths.max() > 1:
            head = sparse.csr_array((np.empty(len(below), bool), below, starts), shape=(n_head, size))
            head.sort_indices()
            below = head.indices
        starts, below, order = (array.astype(np.uint32) for array in (starts, below, order))
        places, diagonal = _locate(low, high, starts, below, n_tail), _locate(rank, rank, starts, below, n_tail)
        sources = order[:n_head].repeat(lengths)
        return cls(order, starts, below, order.take(below), sources, places, diagonal, n_head, n_tail)

    @property
    def tail_start(self) -> int:
        return self.n_head + len(self.rows)


def _head_columns(low: Ints, high: Ints, size: int) -> tuple[Ints, Ints]:
    """Room for the rows grows until they fit or pass the limit."""
    room = len(low) + size
    while True:
        rows, starts = np.empty(room + size, np.int32), np.zeros(size + 1, np.int32)
        n_head = _eliminate(low, high, starts, rows, np.full((3, size), -1, np.int32), np.empty(len(low), np.int32))
        if starts[n_head] <= room or room > MAX_ENTRIES:
            return starts[: n_head + 1], rows[: starts[n_head]]
        room = min(4 * room, MAX_ENTRIES + 1)


@compiled
def _eliminate(low: Ints, high: Ints, starts: Ints, rows: Ints, lists: Ints, next_entry: Ints) -> int:
    """A column has its own rows and its children's. Returns the number of columns done."""
    size = len(starts) - 1
    first_entry, child, seen = lists[0], lists[1], lists[2]
    sibling = np.empty(size, np.int32)
    for entry in range(len(low) - 1, -1, -1):
        if low[entry] != high[entry]:
            next_entry[entry] = first_entry[low[entry]]
            first_entry[low[entry]] = entry
    end = 0
    for j in range(size):
        seen[j] = j
        parent = size
        entry, merged = first_entry[j], child[j]
        while entry >= 0:
            if seen[high[entry]] != j:
                seen[high[entry]], rows[end] = j, high[entry]
                end += 1
            entry = next_entry[entry]
        while merged >= 0:
            for p in range(starts[merged], starts[merged + 1]):
                if seen[rows[p]] != j:
                    seen[rows[p]], rows[end] = j, rows[p]
                    end += 1
            merged = sibling[merged]
        length = end - starts[j]
        # Short columns cost less than a call to LAPACK.
        if length > 12 and DENSE_SHARE * length >= size - j:
            return j
        starts[j + 1] = end
        if end > len(rows) - size:
            return j + 1
        for p in range(starts[j], end):
            parent = rows[p] if rows[p] < parent else parent
        if parent < size:
            sibling[j], child[parent] = child[parent], j
    return size


@compiled
def _locate(low: Ints, high: Ints, starts: Ints, rows: Ints, n_tail: int) -> Ints:
    n_head = len(starts) - 1
    places, left, one = np.empty(len(low), np.uint32), np.uint64(0), np.uint64(1)
    for entry in range(len(low)):
        column, row = low[entry], high[entry]
        if column >= n_head:
            places[entry] = n_head + len(rows) + (column - n_head) * n_tail + row - n_head
        elif column == row:
            places[entry] = column
        else:
            # Entries mostly come in order. The others are found by bisection.
            left += one
            if not (starts[column] <= left < starts[column + 1] and rows[left] == row):
                left, length = np.uint64(starts[column]), np.uint64(starts[column + 1] - starts[column])
                while length > 1:
                    half = length >> one
                    left, length = left + half * np.uint64(rows[left + half] <= row), length - half
            places[entry] = np.uint64(n_head) + left
    return places
