"""Products of a design's columns that skip the zeros of a factor with many levels. Matrices are (column, row)."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from glmx.arrays import Floats, Ints
from glmx.jit import compiled

Columns: TypeAlias = Floats | sparse.csr_array

# BLAS is faster with fewer columns or entries than these, or if more than one entry in SPARSEST_DENSE is not zero.
FEWEST_COLUMNS = 64
FEWEST_ENTRIES = 100_000
SPARSEST_DENSE = 16
# With at most so many pairs of columns, BLAS spends longer packing them than multiplying.
FEW_PAIRS = 150
IN_CACHE = 512
_UNWEIGHTED = np.empty(0)


def compressed(columns: Floats) -> Columns:
    """The same matrix, in sparse form if that pays."""
    if len(columns) < FEWEST_COLUMNS or columns.size < FEWEST_ENTRIES:
        return columns
    room = columns.size // SPARSEST_DENSE + columns.shape[1]
    values, rows, starts = np.empty(room), np.empty(room, np.int64), np.zeros(len(columns) + 1, np.int64)
    if not _gather_nonzeros(columns, values, rows, starts):
        return columns
    return sparse.csr_array((values[: starts[-1]].copy(), rows[: starts[-1]].copy(), starts), shape=columns.shape)


def cross_product(left: Columns, right: Columns, weights: Floats | None = None) -> Floats:
    """`left diag(weights) right'`, as a dense matrix."""
    if isinstance(right, np.ndarray):
        if len(right) * left.shape[0] <= FEW_PAIRS and _plain(left) and _plain(right) and _plain(weights):
            products = np.zeros((len(left), len(right)))
            _add_dots(left, right, _UNWEIGHTED if weights is None else weights, left is right, products)
            return products
        return left @ (right if weights is None else right * weights).T
    if weights is not None:
        right = sparse.csr_array((right.data * weights[right.indices], right.indices, right.indptr), shape=right.shape)
    return (right @ left.T).T if isinstance(left, np.ndarray) else (left @ right.T).toarray()


def gram(columns: Floats, weights: Floats | None = None) -> Floats:
    own = compressed(columns)
    return cross_product(own, own, weights)


def _plain(array: Columns | None) -> bool:
    """Of the one kind that the loop is compiled for."""
    return array is None or (isinstance(array, np.ndarray) and array.flags.carray and array.dtype.char == "d")


@compiled
def _add_dots(left: Floats, right: Floats, weights: Floats, symmetric: bool, products: Floats) -> None:
    weighted = np.empty(IN_CACHE)
    for start in range(0, left.shape[1], IN_CACHE):
        n = min(IN_CACHE, left.shape[1] - start)
        for a in range(len(left)):
            first = left[a, start:]
            if len(weights):
                own = weights[start:]
                for i in range(n):
                    weighted[i] = first[i] * own[i]
                first = weighted
            for b in range(a if symmetric else 0, len(right)):
                second, total = right[b, start:], 0.0
                for i in range(n):
                    total += first[i] * second[i]
                products[a, b] += total
                if symmetric:
                    products[b, a] = products[a, b]


@compiled
def _gather_nonzeros(columns: Floats, values: Floats, rows: Ints, starts: Ints) -> bool:
    """False if they do not fit."""
    count, n = 0, columns.shape[1]
    for j in range(len(columns)):
        if count + n > len(values):
            return False
        column = columns[j]
        for i in range(n):
            if column[i] != 0:
                values[count], rows[count] = column[i], i
                count += 1
        starts[j + 1] = count
    return True
