"""What a covariance structure provides, and how its derivatives are taken."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.linalg import solve_triangular

from glmx.arrays import Bools, Floats, Ints
from glmx.formula.design import RandomTerm

COMPLEX_STEP = 1e-30


class Structure(ABC):
    """The covariance of `size` effects or positions, for one group.

    It has natural parameters, which are SAS's, and as many free ones, which take any real value. `natural`, `root`
    and `entries` broadcast over leading axes and are analytic, so that a complex step differentiates them exactly.
    """

    # Whether `root` is linear in the free parameters, and `entries` in the natural ones.
    linear_root: ClassVar[bool] = False
    linear: ClassVar[bool] = False
    # Whether distinct positions are uncorrelated.
    diagonal: ClassVar[bool] = False

    def __init__(self, term: RandomTerm) -> None:
        self.term = term
        self.size = len(term.names)

    @property
    @abstractmethod
    def names(self) -> list[tuple[str, str]]:
        """The name and the kind of each natural parameter."""

    @abstractmethod
    def start(self, sd: float) -> Floats: ...

    @abstractmethod
    def natural(self, free: Floats) -> Floats: ...

    @abstractmethod
    def free(self, natural: Floats) -> Floats:
        """The inverse of `natural`, for one group. A value past a bound is taken to be on it."""

    @abstractmethod
    def root(self, free: Floats) -> Floats:
        """L, such that the covariance matrix is L L'."""

    @abstractmethod
    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        """The covariance of each pair of positions."""

    def curvature(self, free: Floats, weights: Floats) -> Floats:
        """The Hessian of `weights @ natural` in the free parameters."""
        return second_derivatives(lambda x: self.natural(x) @ weights, free)

    def pattern(self) -> Bools:
        return np.eye(self.size, dtype=bool) if self.diagonal else np.tri(self.size, dtype=bool)

    def snap(self, free: Floats, tolerance: float) -> Floats:
        return np.where(np.abs(free) < tolerance, 0.0, free)

    def boundary(self, free: Floats) -> tuple[Bools, bool]:
        """The natural parameters that lie on a bound, and whether the correlations are at a limit."""
        return free == 0, False

    def units(self, natural: Floats) -> Floats:
        """A distance for each natural parameter over which `entries` is smooth."""
        correlation = np.array([kind == "correlation" for _, kind in self.names])
        return np.where(correlation | (natural == 0), 1.0, np.abs(natural))

    def standardize(self, matrix: Floats) -> tuple[Floats, Floats]:
        """T, such that `matrix @ T` is well scaled, and the map from natural parameters there to the user's."""
        scale = 1 / typical_size(matrix)
        scaled = [kind in ("variance", "covariance") for _, kind in self.names]
        return scale * np.eye(self.size), np.diag(np.where(scaled, scale**2, 1.0))


def typical_size(values: Floats) -> float:
    """The root mean square of the entries that are not zero, so that an indicator has size 1."""
    count = np.count_nonzero(values != 0)
    return math.sqrt(np.vdot(values.T, values.T) / count) if count else 1.0


def deviations(variances: Floats) -> Floats:
    return np.sqrt(np.maximum(variances, 0))


def first_derivatives(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """(parameter, ...), exact to rounding."""
    steps = COMPLEX_STEP * np.where((x == 0) | (np.abs(x) > 1e-15), 1.0, np.abs(x))
    values = function(x + 1j * np.diag(steps)).imag
    return values / steps.reshape(-1, *[1] * (values.ndim - 1))


def second_derivatives(function: Callable[[Floats], Floats], x: Floats, units: Floats | float = 1.0) -> Floats:
    """(parameter, parameter, ...): central differences of exact derivatives, good to about ten digits."""
    steps = 5e-6 * np.broadcast_to(units, x.shape)
    moves = np.diag(steps)[:, None, :]
    nudged = x + 1j * COMPLEX_STEP * np.eye(len(x))
    change = (function(nudged + moves).imag - function(nudged - moves).imag) / COMPLEX_STEP
    second = change / (2 * steps.reshape(-1, *[1] * (change.ndim - 1)))
    return (second + second.swapaxes(0, 1)) / 2


def cholesky(matrices: Floats) -> Floats:
    """Lower factors that carry a complex step through; NaN where a matrix is not positive definite."""
    roots = np.full_like(matrices, np.nan)
    size = matrices.shape[-1]
    for index in np.ndindex(matrices.shape[:-2]):
        try:
            # Smooth spatial correlations are singular to rounding; the ridge is far below what data can show.
            root = np.linalg.cholesky(matrices[index].real + 1e-10 * np.eye(size))
        except np.linalg.LinAlgError:
            continue
        roots[index] = root
        if matrices[index].imag.any():
            half = solve_triangular(root, matrices[index].imag, lower=True, check_finite=False)
            inner = solve_triangular(root, half.T, lower=True, check_finite=False)
            roots[index] += 1j * (root @ (np.tril(inner) - np.diag(np.diag(inner)) / 2))
    return roots
