"""A well-conditioned basis for a design's columns, and the columns that are aliased."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.fitting.products import Columns, compressed, cross_product

# A column is aliased when earlier ones leave less than this share of its length.
ALIASED = 1e-9
# Past this, cross-products have lost too many digits to say so, and the columns are orthogonalised.
NEARLY_DEPENDENT = 0.02


@dataclass(frozen=True)
class Basis:
    """`matrix` is the user's design times `transform`, which also takes coefficients back to the user's scale.

    Its columns are independent with mean squares near 1, and `gram` holds their mean cross-products. An aliased
    column's coefficient is 0. A linear function is estimable if it is orthogonal to each column of `null_space`.
    """

    matrix: Floats
    transform: Floats
    gram: Floats
    aliased: Bools
    null_space: Floats

    def times(self, unit: float) -> "Basis":
        """With columns of root mean square `unit`."""
        if unit == 1:
            return self
        return replace(self, matrix=self.matrix * unit, transform=self.transform * unit, gram=self.gram * unit**2)

    @property
    def holds_constant(self) -> bool:
        """Whether a column of ones lies in the span."""
        return bool(self.means @ self.project(1.0) > 1 - 1e-12)

    @cached_property
    def means(self) -> Floats:
        return np.add.reduce(self.matrix) / len(self.matrix)

    def project(self, values: Floats | float) -> Floats:
        """Least-squares coefficients of `values`."""
        moments = values @ self.matrix / len(self.matrix) if getattr(values, "ndim", 0) else self.means * values
        return lapack.dposv(self.gram, moments)[1] if len(moments) else moments


def standardize(design: Floats) -> Basis:
    n, p = design.shape
    if p == 0:
        return Basis(design, np.empty((0, 0)), np.empty((0, 0)), np.zeros(0, dtype=bool), np.empty((0, 0)))
    columns = compressed(design.T)
    with np.errstate(over="ignore"):
        raw = cross_product(columns, columns) / n
    size = np.sqrt(raw.diagonal())
    sizes = size.tolist()
    if max(sizes) == np.inf:
        raise GlmxError("A column of the design holds values past 1e150. Rescale it, or mark such codes as missing.")
    inverse = 1 / (size + (size == 0))
    transform, far = np.diag(inverse), []
    if raw[0, 0] == 1 and design[:, 0].min() == 1:
        # Centre only columns far from zero, so that indicators keep their zeros.
        for j, (mean, own) in enumerate(zip(raw[0].tolist(), sizes)):
            spread = math.sqrt(max(own * own - mean * mean, 0))
            if abs(mean) > 3 * spread and spread > 1e-4 * own:
                transform[j, j], transform[0, j] = 1 / spread, -mean / spread
                far.append(j)
    gram = transform.T @ raw @ transform
    root, failed = lapack.dpotrf(gram)
    if failed or not root.diagonal().min() > NEARLY_DEPENDENT:
        return _by_dropping(design, columns, raw, inverse) or _by_orthogonalising(design, inverse)
    if not far and min(sizes) > 1 / 3 and max(sizes) < 3:
        # Good enough as it is, which saves a copy.
        matrix, transform, gram = design, np.eye(p), raw
    else:
        matrix = np.multiply(design, transform.diagonal(), order="F")
        for j in far:
            matrix[:, j] += transform[0, j]
    return Basis(matrix, transform, gram, np.zeros(p, dtype=bool), np.empty((p, 0)))


def _by_dropping(design: Floats, columns: Columns, raw: Floats, inverse_size: Floats) -> Basis | None:
    """Where each column is either well apart from the earlier ones or, as the rows confirm, determined by them."""
    gram, p = raw * np.outer(inverse_size, inverse_size), len(raw)
    # The ridge carries the factorisation past the dependent columns.
    root, failed = lapack.dpotrf(gram + 1e-11 * np.eye(p))
    kept = root.diagonal() > NEARLY_DEPENDENT
    if failed or kept.all() or not kept.any():
        return None
    null_space, own = np.eye(p)[:, ~kept], gram[kept][:, kept]
    null_space[kept] = -lapack.dposv(own, gram[kept][:, ~kept])[1]
    null_space[np.abs(null_space) < ALIASED] = 0
    null_space *= inverse_size[:, None]
    if not np.linalg.norm(null_space.T @ columns, axis=1).max() < 1e-3 * ALIASED * np.sqrt(len(design)):
        return None
    matrix = design.T[kept]
    matrix *= inverse_size[kept, None]
    return Basis(matrix.T, np.diag(inverse_size)[:, kept], own, ~kept, null_space)


def _by_orthogonalising(design: Floats, inverse_size: Floats) -> Basis:
    n, p = design.shape
    triangle: Any = np.empty((0, p))
    block = max(20_000, 4 * p)
    for start in range(0, n, block):
        triangle = np.linalg.qr(np.vstack([triangle, design[start : start + block] * inverse_size / np.sqrt(n)]), "r")
    aliased = _dependent_columns(triangle)
    kept = np.flatnonzero(~aliased)
    orthogonal, root = np.linalg.qr(triangle[:, kept])
    null_space = np.eye(p)[:, aliased]
    transform = np.zeros((p, len(kept)))
    if len(kept):
        null_space[kept] = -linalg.solve_triangular(root, orthogonal.T @ triangle[:, aliased])
        null_space[np.abs(null_space) < ALIASED] = 0
        well_conditioned = np.abs(root.diagonal()).min() > NEARLY_DEPENDENT
        transform[kept] = np.eye(len(kept)) if well_conditioned else linalg.solve_triangular(root, np.eye(len(kept)))
    image = triangle @ transform
    transform *= inverse_size[:, None]
    return Basis((transform.T @ design.T).T, transform, image.T @ image, aliased, null_space * inverse_size[:, None])


def _dependent_columns(columns: Floats) -> Bools:
    """Gram-Schmidt in the order given, twice over for accuracy, so that the later of two equal columns is marked."""
    found = np.empty((min(columns.shape), len(columns)))
    dependent = np.ones(columns.shape[1], dtype=bool)
    rank = 0
    for j, column in enumerate(columns.T):
        for _ in range(2):
            column = column - found[:rank].T @ (found[:rank] @ column)
        if (length := np.linalg.norm(column)) > ALIASED and rank < len(found):
            found[rank], dependent[j] = column / length, False
            rank += 1
    return dependent
