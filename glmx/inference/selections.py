"""Which linear functions are asked about: the rows of a matrix, or the differences of pairs of them.

All the differences of n rows take n^3 numbers to write out, but any quadratic form of them follows from n^2.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmx.arrays import Bools, Floats, Ints

CHUNK = 4096


class Rows:
    """Each row itself."""

    def count(self, rows: Floats) -> int:
        return len(rows)

    def of(self, rows: Floats) -> Floats:
        return rows

    def products(self, left: Floats, right: Floats) -> Floats:
        """The inner product of each function in `left` with the same one in `right`. The form must be symmetric."""
        return np.einsum("ij,ij->i", self.of(left), self.of(right))

    def nonzero(self, rows: Floats) -> Bools:
        return np.asarray(rows.any(axis=1))

    def written_out(self, rows: Floats) -> Iterator[Floats]:
        """The functions, a modest number at a time."""
        yield rows


ROWS = Rows()


@dataclass(frozen=True, eq=False)
class Pairs(Rows):
    first: Ints
    second: Ints

    @classmethod
    def among(cls, functions: Floats | sparse.csr_array) -> Pairs | None:
        """None unless these are plain differences, and outnumber the rows that they compare."""
        if not isinstance(functions, sparse.csr_array) or functions.shape[0] <= 2 * functions.shape[1]:
            return None
        if (np.diff(functions.indptr) != 2).any() or (np.sort(functions.data.reshape(-1, 2)) != (-1, 1)).any():
            return None
        return cls(functions.indices[functions.data > 0], functions.indices[functions.data < 0])

    def count(self, rows: Floats) -> int:
        return len(self.first)

    def of(self, rows: Floats) -> Floats:
        return rows[self.first] - rows[self.second]

    def written_out(self, rows: Floats) -> Iterator[Floats]:
        for start in range(0, len(self.first), CHUNK):
            first, second = rows[self.first[start : start + CHUNK]], rows[self.second[start : start + CHUNK]]
            yield np.where(np.isclose(first, second, 1e-12, 0), 0.0, first - second)

    def forms(self, matrix: Floats) -> Floats:
        """d' matrix d for each difference d, with an exact 0 where its terms cancel."""
        own = matrix.diagonal()[self.first] + matrix.diagonal()[self.second]
        forms = own - 2 * matrix[self.first, self.second]
        return np.where(np.abs(forms) < 1e-14 * np.abs(own), 0.0, forms)

    def products(self, left: Floats, right: Floats) -> Floats:
        # A few columns are cheap to write out, and then nothing cancels.
        return super().products(left, right) if left.shape[1] <= 8 else self.forms(left @ right.T)

    def nonzero(self, rows: Floats) -> Bools:
        sizes = np.abs(rows).max(axis=0, initial=0)
        rounded = np.round(rows[:, sizes > 0] / sizes[sizes > 0], 11) + 0.0
        seen: dict[bytes, int] = {}
        return self.of(np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rounded])) != 0
