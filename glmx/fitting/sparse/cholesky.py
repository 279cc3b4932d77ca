"""The factor of I + M for a sparse symmetric M: LDL' in the head and LAPACK's Cholesky in the tail."""

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats, Ints
from glmx.fitting.sparse.fill import Fill
from glmx.jit import compiled

_u = np.uint64  # Unsigned indices spare numba its test for negative ones.


class Cholesky:
    """`entries` are M's, in the order given to `Fill.of`. Unless `definite`, nothing else may be used."""

    def __init__(self, fill: Fill, entries: Floats) -> None:
        self.fill = fill
        self._values = np.zeros(fill.tail_start + fill.n_tail**2)
        self.definite: bool = _factor_head(entries, fill.places, fill.diagonal, fill.starts, fill.rows, self._values)
        if self.definite and fill.n_tail:
            root, failed = lapack.dpotrf(self._tail(self._values), lower=1, overwrite_a=1, clean=0)
            self.definite = not failed and bool(np.isfinite(root.trace()))

    def _tail(self, values: Floats) -> Floats:
        return values[self.fill.tail_start :].reshape(self.fill.n_tail, self.fill.n_tail).T

    def log_pivots(self) -> Floats:
        """In the order of elimination. They sum to the log-determinant."""
        head = np.log(self._values[: self.fill.n_head])
        return np.concatenate([head, 2 * np.log(self._tail(self._values).diagonal())]) if self.fill.n_tail else head

    def solve(self, vectors: Floats) -> Floats:
        """Overwrites and returns `vectors`, which has a right-hand side in each row."""
        fill = self.fill
        below = self._values[fill.n_head : fill.tail_start]
        accumulate(vectors, fill.targets, below, -1.0, vectors, fill.sources)
        if fill.n_tail:
            tail = fill.order[fill.n_head :]
            vectors[:, tail] = lapack.dpotrs(self._tail(self._values), vectors.take(tail, axis=1).T, lower=1)[0].T
        _substitute_back(vectors, fill.order, fill.starts, fill.targets, self._values)
        return vectors

    def selected_inverse(self) -> Floats:
        """The inverse where M has entries, by Takahashi's recurrence."""
        fill = self.fill
        inverse = self._values.copy()
        if fill.n_tail:
            lapack.dpotri(self._tail(inverse), lower=1, overwrite_c=1)
        return _invert_head(self._values, fill.starts, fill.rows, fill.n_tail, inverse, fill.places)


def solve_definite(matrix: Floats, right: Floats) -> tuple[Floats, Floats, int]:
    """For a dense matrix, which may be empty: its upper factor, the solution, and whether it is not definite."""
    return lapack.dposv(matrix, right) if len(matrix) else (matrix, right, 0)


@compiled
def accumulate(out: Floats, targets: Ints, values: Floats, sign: float, vectors: Floats, sources: Ints) -> None:
    """Adds `sign` times a sparse matrix times each row of `vectors`, an entry at a time."""
    for k in range(1, len(out), 2):
        into, vector, beside, other = out[k - 1], vectors[k - 1], out[k], vectors[k]
        for entry in range(len(targets)):
            target, source, value = targets[entry], sources[entry], sign * values[entry]
            into[target] += value * vector[source]
            beside[target] += value * other[source]
    if len(out) % 2:
        into, vector = out[-1], vectors[-1]
        for entry in range(len(targets)):
            into[targets[entry]] += sign * values[entry] * vector[sources[entry]]


@compiled
def _substitute_back(vectors: Floats, order: Ints, starts: Ints, targets: Ints, values: Floats) -> None:
    n_head = len(starts) - 1
    below = values[n_head:]
    # Two right-hand sides at a time share the indices. The last of an odd number is its own partner.
    for k in range(0, len(vectors), 2):
        first, second = vectors[k], vectors[min(k + 1, len(vectors) - 1)]
        for back in range(n_head):
            j = _u(n_head - 1 - back)
            own, reciprocal = order[j], 1 / values[j]
            one, other = first[own] * reciprocal, second[own] * reciprocal
            for entry in range(_u(starts[j]), _u(starts[j + _u(1)])):
                one -= below[entry] * first[targets[entry]]
                other -= below[entry] * second[targets[entry]]
            first[own], second[own] = one, other


@compiled
def _factor_head(entries: Floats, places: Ints, diagonal: Ints, starts: Ints, rows: Ints, values: Floats) -> bool:
    """Each column's outer product is taken from the later columns, which have all of its rows."""
    for entry in range(len(places)):
        values[places[entry]] = entries[entry]
    for j in range(len(diagonal)):
        values[diagonal[j]] += 1.0
    n_head = len(starts) - 1
    n_tail, below = len(diagonal) - n_head, values[n_head:]
    for j in range(n_head):
        if not 0 < values[j] < np.inf:
            return False
        inverse, end = 1 / values[j], _u(starts[j + 1])
        for a in range(_u(starts[j]), end):
            column, multiplier = rows[a], below[a] * inverse
            if column < n_head:
                values[column] -= multiplier * below[a]
                place = _u(starts[column])
                for b in range(a + _u(1), end):
                    while rows[place] != rows[b]:
                        place += _u(1)
                    below[place] -= multiplier * below[b]
            else:
                base = _u(len(rows) + (column - n_head) * n_tail - n_head)
                for b in range(a, end):
                    below[base + _u(rows[b])] -= multiplier * below[b]
            below[a] = multiplier
    return True


@compiled
def _invert_head(values: Floats, starts: Ints, rows: Ints, n_tail: int, inverse: Floats, places: Ints) -> Floats:
    n_head = len(starts) - 1
    factor, below = values[n_head:], inverse[n_head:]
    for a in range(len(rows)):
        below[a] = 0.0
    for back in range(n_head):
        j = _u(n_head - 1 - back)
        pivot, end = 1 / values[j], _u(starts[j + _u(1)])
        for a in range(_u(starts[j]), end):
            column, multiplier, total = rows[a], factor[a], below[a]
            if column < n_head:
                total -= inverse[column] * multiplier
                place = _u(starts[column])
                for b in range(a + _u(1), end):
                    while rows[place] != rows[b]:
                        place += _u(1)
                    total -= below[place] * factor[b]
                    below[b] -= below[place] * multiplier
            else:
                base = _u(len(rows) + (column - n_head) * n_tail - n_head)
                total -= below[base + _u(column)] * multiplier
                for b in range(a + _u(1), end):
                    known = below[base + _u(rows[b])]
                    total -= known * factor[b]
                    below[b] -= known * multiplier
            below[a] = total
            pivot -= multiplier * total
        inverse[j] = pivot
    selected = np.empty(len(places))
    for entry in range(len(places)):
        selected[entry] = inverse[places[entry]]
    return selected
