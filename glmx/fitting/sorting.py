"""Sort rows by their levels, in linear time."""

import numpy as np

from glmx.arrays import Ints
from glmx.jit import compiled


def sorted_by(codes: Ints, n_levels: int, rows: Ints | None = None) -> Ints:
    """All row numbers by their `codes`, and within a level in the order of `rows`, or in their own."""
    rows = np.arange(len(codes), dtype=np.uint32) if rows is None else rows
    order = np.empty(len(codes), np.uint32)
    _counting_sort(codes.astype(np.uint32, copy=False), rows, np.zeros(n_levels + 1, np.uint32), order)
    return order


@compiled
def _counting_sort(codes: Ints, rows: Ints, places: Ints, order: Ints) -> None:
    for code in codes:
        places[code + 1] += 1
    for level in range(1, len(places)):
        places[level] += places[level - 1]
    for row in rows:
        order[places[codes[row]]] = row
        places[codes[row]] += 1
