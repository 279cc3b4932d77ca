"""Structures that scale a correlation matrix, by one standard deviation or by one for each position."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance.base import Structure, cholesky, deviations, typical_size
from glmx.formula.design import RandomTerm


class Correlated(Structure):
    """Variances come first. The free parameters are standard deviations, then angles whose sines are correlations."""

    heterogeneous: ClassVar[bool] = False
    # Whether the likelihood has several peaks even where the data are plentiful.
    always_has_peaks: ClassVar[bool] = False

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.n_variances = self.size if self.heterogeneous else 1

    @property
    @abstractmethod
    def shape_names(self) -> list[tuple[str, str]]: ...

    @abstractmethod
    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats: ...

    def shape(self, angles: Floats) -> Floats:
        return np.sin(angles)

    def angles(self, shape: Floats) -> Floats:
        """The inverse of `shape`."""
        return np.arcsin(shape.clip(-1, 1))

    def start_angles(self) -> Floats:
        return np.full(len(self.shape_names), 0.3)

    def other_angles(self) -> Floats:
        """(start, angle), spread over the range of each angle."""
        count = len(self.shape_names)
        spread = np.tile(np.linspace(-1.3, 1.3, 4 if count == 1 else 8)[:, None], count)
        return np.random.default_rng(0).permuted(spread, axis=0)

    def correlation_root(self, angles: Floats) -> Floats:
        i, j = np.indices((self.size, self.size)).reshape(2, -1)
        return cholesky(self.correlation(self.shape(angles), i, j).reshape(*angles.shape[:-1], self.size, self.size))

    def snap_angles(self, angles: Floats, tolerance: float) -> Floats:
        return np.where(np.abs(np.cos(angles)) < tolerance, np.sign(np.sin(angles)) * np.pi / 2, angles)

    def at_limit(self, angles: Floats) -> Bools:
        return np.abs(np.cos(angles)) < 1e-12

    @property
    def names(self) -> list[tuple[str, str]]:
        variances = [f"Var({i + 1})" for i in range(self.size)] if self.heterogeneous else ["Variance"]
        return [(name, "variance") for name in variances] + self.shape_names

    def start(self, sd: float) -> Floats:
        return np.concatenate([np.full(self.n_variances, sd), self.start_angles()])

    def natural(self, free: Floats) -> Floats:
        sd, angles = self._split(free)
        return np.concatenate([sd * sd, self.shape(angles)], axis=-1)

    def free(self, natural: Floats) -> Floats:
        variances, shape = self._split(natural)
        return np.concatenate([deviations(variances), self.angles(shape)])

    def root(self, free: Floats) -> Floats:
        sd, angles = self._split(free)
        # A negative entry would flip the sign of its correlations, and so leave the structure.
        return (_sign(sd) * sd if self.heterogeneous else sd)[..., None] * self.correlation_root(angles)

    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        variances, shape = self._split(natural)
        if self.heterogeneous:
            # The root of a zero variance has no derivative; that parameter is on its bound and needs none.
            sd = np.sqrt(np.where(variances.real > 0, variances, 0))
            variances = np.where(i == j, variances[..., i], sd[..., i] * sd[..., j])
        return variances * self.correlation(shape, i, j)

    def snap(self, free: Floats, tolerance: float) -> Floats:
        sd, angles = self._split(free)
        return np.concatenate([super().snap(sd, tolerance), self.snap_angles(angles, tolerance)])

    def boundary(self, free: Floats) -> tuple[Bools, bool]:
        sd, angles = self._split(free)
        limit = self.at_limit(angles)
        return np.concatenate([sd == 0, limit | (not sd.any())]), bool(limit.any() and sd.any())

    def standardize(self, matrix: Floats) -> tuple[Floats, Floats]:
        if not self.heterogeneous:
            return super().standardize(matrix)
        scales = 1 / np.array([typical_size(column) for column in matrix.T])
        return np.diag(scales), np.diag(np.concatenate([scales**2, np.ones(len(self.shape_names))]))

    def _split(self, values: Floats) -> tuple[Floats, Floats]:
        return values[..., : self.n_variances], values[..., self.n_variances :]


class HeterogeneousCompoundSymmetry(Correlated):
    heterogeneous = True

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [("CSH", "correlation")]

    def start_angles(self) -> Floats:
        return np.array([np.arcsin(np.sqrt(0.2 + 0.8 / self.size))])

    def shape(self, angles: Floats) -> Floats:
        return (self.size * np.sin(angles) ** 2 - 1) / (self.size - 1)

    def angles(self, shape: Floats) -> Floats:
        return super().angles(deviations((shape * (self.size - 1) + 1) / self.size))

    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats:
        return np.where(i == j, 1, shape)

    def correlation_root(self, angles: Floats) -> Floats:
        size, angle = self.size, angles[..., None]
        return np.cos(angle) * np.sqrt(size / (size - 1)) * (np.eye(size) - 1 / size) + np.sin(angle) / np.sqrt(size)

    def pattern(self) -> Bools:
        return np.ones((self.size, self.size), dtype=bool)

    def snap_angles(self, angles: Floats, tolerance: float) -> Floats:
        return np.where(np.abs(np.sin(angles)) < tolerance, 0.0, super().snap_angles(angles, tolerance))

    def at_limit(self, angles: Floats) -> Bools:
        return np.abs(np.sin(2 * angles)) < 1e-12


class AnteDependence(Correlated):
    """Each position depends on the past only through the one before it."""

    heterogeneous = True

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [(f"Rho({i})", "correlation") for i in range(1, self.size)]

    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats:
        return self._products(shape)[..., np.maximum(i, j), np.minimum(i, j)]

    def correlation_root(self, angles: Floats) -> Floats:
        steps, innovations = self._transitions(angles)
        return self._products(steps) * _after_one(innovations)[..., None, :]

    def _transitions(self, angles: Floats) -> tuple[Floats, Floats]:
        """The correlation of each position with the one before, and the standard deviation that it leaves."""
        return np.sin(angles), np.cos(angles)

    def _products(self, steps: Floats) -> Floats:
        """The lower triangle of the correlation matrix."""
        into_row = _after_one(steps)[..., None]
        return np.tril(np.cumprod(np.where(np.tri(self.size, k=-1, dtype=bool), into_row, 1), axis=-2))


class Autoregressive(AnteDependence):
    heterogeneous = False

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.times = _times(term)

    def start_angles(self) -> Floats:
        """A correlation of 0.3 at the usual gap between a subject's rows, which may be many steps."""
        gaps = np.diff(self.times)
        if self.term.positions is not None:
            visits = np.unique(self.term.codes.astype(np.int64) * self.size + self.term.positions)
            subjects, positions = np.divmod(visits, self.size)
            within = np.diff(self.times[positions])[np.diff(subjects) == 0]
            gaps = within if len(within) else gaps
        return np.arcsin([0.3 ** (1 / np.median(gaps))])

    def other_angles(self) -> Floats:
        """Small random effects often have a narrow peak at a correlation of 1 or -1."""
        limits = np.array([[-1.56], [1.56]] if self.term.matrix is not None else np.empty((0, 1)))
        return np.concatenate([super().other_angles(), limits])

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [("ARH(1)" if self.heterogeneous else "AR(1)", "correlation")]

    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats:
        return _power(shape, np.abs(self.times[i] - self.times[j]))

    def _transitions(self, angles: Floats) -> tuple[Floats, Floats]:
        gaps, sine = np.diff(self.times), np.sin(angles)
        # 1 - sine^(2 gap) is cosine^2 times this sum, which keeps the root smooth at a correlation of 1.
        sums = np.cumsum(_power(sine, 2 * np.arange(gaps.max())), axis=-1)[..., gaps - 1]
        return _power(sine, gaps), np.cos(angles) * np.sqrt(sums)


class HeterogeneousAutoregressive(Autoregressive):
    heterogeneous = True


class HeterogeneousToeplitz(Correlated):
    """A correlation for each lag below `bands`. With every lag, the angles give partial autocorrelations."""

    heterogeneous = True

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.times = _times(term)
        lags = np.unique(np.concatenate([self.times[k:] - time for k, time in enumerate(self.times)]))
        self.lags = lags[lags < term.options.get("bands", np.inf)]
        self.complete = len(self.lags) == len(lags) == self.size

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [(f"TOEPH({lag})", "correlation") for lag in self.lags[1:]]

    def start_angles(self) -> Floats:
        return 0.3 * (self.lags[1:] == 1)

    def shape(self, angles: Floats) -> Floats:
        return self._lattice(angles, 1)[..., 1:, 0] if self.complete else np.sin(angles)

    def angles(self, shape: Floats) -> Floats:
        if not self.complete:
            return super().angles(shape)
        # Each correlation is linear in its own partial one, given those before it.
        angles = np.zeros(len(shape))
        for lag, wanted in enumerate(shape):
            if (reach := np.prod(np.cos(angles) ** 2)) > 1e-13:
                angles[lag] = super().angles((wanted - self.shape(angles)[lag]) / reach)
        return angles

    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats:
        return self._by_lag(_after_one(shape), i, j)

    def correlation_root(self, angles: Floats) -> Floats:
        return self._lattice(angles, self.size) if self.complete else super().correlation_root(angles)

    def _lattice(self, angles: Floats, columns: int) -> Floats:
        """The root's first columns. Each stage rotates the forward and the delayed backward prediction errors."""
        lead = angles.shape[:-1]
        root = np.zeros((*lead, self.size, columns), angles.dtype)
        backward = np.zeros_like(root)
        sines, cosines = np.sin(angles)[..., None], np.cos(angles)[..., None]
        for time, innovation in enumerate(np.eye(self.size, columns)):
            forward = innovation
            for lag in range(time - 1, -1, -1):
                sine, cosine, delayed = sines[..., lag, :], cosines[..., lag, :], backward[..., lag, :]
                backward[..., lag + 1, :] = cosine * delayed - sine * forward
                forward = cosine * forward + sine * delayed
            root[..., time, :] = backward[..., 0, :] = forward
        return root

    def at_limit(self, angles: Floats) -> Bools:
        return np.logical_or.accumulate(super().at_limit(angles))

    def _by_lag(self, values: Floats, i: Ints, j: Ints) -> Floats:
        lags = np.abs(self.times[i] - self.times[j])
        return values[..., np.searchsorted(self.lags[:-1], lags)] * (lags <= self.lags[-1])


class Toeplitz(HeterogeneousToeplitz):
    """Its natural parameters are the covariances at each lag."""

    heterogeneous = False
    linear = True

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [(f"TOEP({lag + 1})", "covariance") for lag in self.lags[1:]]

    def natural(self, free: Floats) -> Floats:
        variance, correlations = self._split(super().natural(free))
        return np.concatenate([variance, variance * correlations], axis=-1)

    def free(self, natural: Floats) -> Floats:
        return super().free(np.append(natural[0], natural[1:] / (natural[0] or 1.0)))

    def entries(self, natural: Floats, i: Ints, j: Ints) -> Floats:
        return self._by_lag(natural, i, j)

    def boundary(self, free: Floats) -> tuple[Bools, bool]:
        return np.full(len(free), free[0] == 0), super().boundary(free)[1]


def _times(term: RandomTerm) -> Ints:
    """Each position's place on the grid of times."""
    return np.arange(len(term.names)) if term.coordinates is None else np.rint(term.coordinates[:, 0]).astype(np.intp)


def _after_one(values: Floats) -> Floats:
    return np.concatenate([np.ones((*values.shape[:-1], 1)), values], axis=-1)


def _sign(values: Floats) -> Floats:
    return np.where(values.real < 0, -1.0, 1.0)


def _power(base: Floats, exponents: Ints) -> Floats:
    """A complex step would be lost beside the angle of a negative base."""
    return (_sign(base) * base) ** exponents * _sign(base) ** exponents
