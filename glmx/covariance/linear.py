"""Structures whose factor is linear in the free parameters: unstructured, independent and compound symmetric."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance.base import Structure, deviations, typical_size
from glmx.formula.design import RandomTerm


class Unstructured(Structure):
    """The free parameters are the rows of the Cholesky factor, which has the same `bands` as the matrix."""

    linear_root = linear = True

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.bands = int(min(term.options.get("bands", self.size), self.size))
        self.rows, self.columns = np.nonzero(self.pattern())

    @property
    def names(self) -> list[tuple[str, str]]:
        pairs = zip(self.rows + 1, self.columns + 1)
        return [(f"UN({i},{j})", "variance" if i == j else "covariance") for i, j in pairs]

    def pattern(self) -> Bools:
        below = np.arange(self.size)[:, None] - np.arange(self.size)
        return (below >= 0) & (below < self.bands)

    def start(self, sd: float) -> Floats:
        return sd * (self.rows == self.columns).astype(float)

    def root(self, free: Floats) -> Floats:
        root = np.zeros((*free.shape[:-1], self.size, self.size), free.dtype)
        root[..., self.rows, self.columns] = free
        return root

    def natural(self, free: Floats) -> Floats:
        root = self.root(free)
        return (root @ root.swapaxes(-1, -2))[..., self.rows, self.columns]

    def free(self, natural: Floats) -> Floats:
        # LAPACK factors a singular matrix only by reordering it. Here a pivot of mere rounding leaves zeros.
        lower, root = self.root(natural), np.zeros((self.size, self.size))
        for j in range(self.size):
            left = lower[j:, j] - root[j:] @ root[j]
            if left[0] > 1e-13 * abs(lower[j, j]):
                root[j:, j] = left / np.sqrt(left[0])
        return root[self.rows, self.columns]

    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        return self.root(natural)[..., np.maximum(i, j), np.minimum(i, j)]

    def curvature(self, free: Floats, weights: Floats) -> Floats:
        lower = self.root(weights)
        return (lower + lower.T)[np.ix_(self.rows, self.rows)] * np.equal.outer(self.columns, self.columns)

    def snap(self, free: Floats, tolerance: float) -> Floats:
        vanishing = np.linalg.norm(self.root(free), axis=1) < tolerance
        dependent = (self.rows == self.columns) & (np.abs(free) < tolerance)
        return np.where(vanishing[self.rows] | dependent, 0.0, free)

    def boundary(self, free: Floats) -> tuple[Bools, bool]:
        root = self.root(free)
        zero = np.count_nonzero(root, axis=1) == 0
        singular = not zero.all() and np.linalg.svd(root[~zero], compute_uv=False)[-1] <= 1e-7 * np.abs(root).max()
        return zero[self.rows] | zero[self.columns], bool(singular)

    def standardize(self, matrix: Floats) -> tuple[Floats, Floats]:
        transform = np.eye(self.size)
        if len(matrix) >= self.size == self.bands:
            triangle = _triangle(matrix)
            pivots, lengths = triangle.diagonal(), np.hypot.reduce(triangle)
            if (np.abs(pivots) > 1e-12 * lengths).all():
                unit = triangle / pivots[:, None]
                unit[np.abs(triangle) < 1e-13 * lengths] = 0
                transform = lapack.dtrtri(unit)[0]
        transform = transform / [typical_size(column) for column in transform.T @ matrix.T]
        a, b = transform[self.rows], transform[self.columns]
        crossed = a[:, self.columns] * b[:, self.rows] * (self.rows != self.columns)
        return transform, a[:, self.rows] * b[:, self.columns] + crossed


def _triangle(matrix: Floats) -> Any:
    """R of a QR decomposition: from the cross-products, which is far cheaper, unless they lose too many digits."""
    gram = np.array([[a @ b for b in matrix.T] for a in matrix.T]) if matrix.shape[1] < 5 else matrix.T @ matrix
    triangle, failed = lapack.dpotrf(gram)
    return (
        np.linalg.qr(matrix, mode="r")
        if failed or (triangle.diagonal() ** 2 < 0.01 * gram.diagonal()).any()
        else triangle
    )


class Diagonal(Structure):
    """A variance for each column. The free parameters are standard deviations."""

    linear_root = linear = diagonal = True

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.titles, self.owner = self._components()

    def _components(self) -> tuple[tuple[str, ...], Ints]:
        """The variances' names, and the variance of each column."""
        if self.term.matrix is None:
            return tuple(f"Var({i + 1})" for i in range(self.size)), np.arange(self.size)
        return self.term.names, np.arange(self.size)

    @property
    def names(self) -> list[tuple[str, str]]:
        return [(title, "variance") for title in self.titles]

    def start(self, sd: float) -> Floats:
        return np.full(len(self.titles), float(sd))

    def natural(self, free: Floats) -> Floats:
        return free * free

    def free(self, natural: Floats) -> Floats:
        return deviations(natural)

    def root(self, free: Floats) -> Floats:
        return free[..., self.owner, None] * np.eye(self.size)

    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        return natural[..., self.owner[i]] * (i == j)

    def standardize(self, matrix: Floats) -> tuple[Floats, Floats]:
        if self.size == 1:
            scale = np.array([[1 / typical_size(matrix)]])
            return scale, scale**2
        scales = 1 / np.array([typical_size(matrix[:, self.owner == k]) for k in range(len(self.titles))])
        return np.diag(scales[self.owner]), np.diag(scales**2)


class VarianceComponents(Diagonal):
    """A variance for each effect, which the columns of a factor share."""

    def _components(self) -> tuple[tuple[str, ...], Ints]:
        owner = np.zeros(self.size, dtype=np.intp)
        if self.term.matrix is None or not self.term.terms:
            return (self.term.names[0] if self.size == 1 else "Variance",), owner
        for number, effect in enumerate(self.term.terms):
            owner[effect.columns] = number
        return tuple(effect.name for effect in self.term.terms), owner


class CompoundSymmetry(Structure):
    """Variance * I + CS * J. The free parameters are the roots of its two eigenvalues, so CS may be negative."""

    linear_root = linear = True

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        # Residuals need a valid matrix only for the largest subject, however many positions there are in all.
        self.order = self.size if term.matrix is not None else int(np.bincount(term.codes).max())

    @property
    def names(self) -> list[tuple[str, str]]:
        return [("Variance", "variance"), ("CS", "covariance")]

    def start(self, sd: float) -> Floats:
        return np.array([sd, sd * np.sqrt(1 / self.order + 0.2)])

    def natural(self, free: Floats) -> Floats:
        within, between = free[..., 0] ** 2, free[..., 1] ** 2
        return np.stack([within, between - within / self.order], axis=-1)

    def free(self, natural: Floats) -> Floats:
        within, common = natural
        return deviations(np.array([within, common + within / self.order]))

    def root(self, free: Floats) -> Floats:
        within, between = free[..., 0, None, None], free[..., 1, None, None]
        return within * (np.eye(self.size) - 1 / self.size) + between / np.sqrt(self.size)

    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        return natural[..., :1] * (i == j) + natural[..., 1:]

    def pattern(self) -> Bools:
        return np.ones((self.size, self.size), dtype=bool)

    def boundary(self, free: Floats) -> tuple[Bools, bool]:
        return np.array([free[0] == 0, not free.any()]), bool(free[0] != 0 and free[1] == 0)
