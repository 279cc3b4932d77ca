"""Correlations that fall with the Euclidean distance between positions."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance.correlated import Correlated
from glmx.errors import GlmxError
from glmx.formula.design import RandomTerm

# Correlations this close to 0 or to 1 at every distance in the data say nothing more about the range.
NEGLIGIBLE = 1e-6


class Spatial(Correlated):
    """The free parameter is the log of the range over the usual distance between neighbours."""

    title: ClassVar[str]
    # The first guess of the range, in distances between neighbours.
    first_range: ClassVar[float] = 1.0

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        assert term.coordinates is not None
        self.coordinates = np.asarray(term.coordinates, dtype=float).reshape(self.size, -1)
        gaps = self._neighbour_distances()
        if not len(gaps):
            raise GlmxError(
                f"No level of {term.name} has two different locations, so {term.structure} has no distances to work "
                "with. Check the coordinates and the subject."
            )
        self.spacing, self.nearest = float(np.median(gaps)), float(gaps.min())
        self.extent = float(np.linalg.norm(np.ptp(self.coordinates, axis=0)))

    @abstractmethod
    def decay(self, shape: Floats, distance: Floats) -> Floats: ...

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [(self.title, "range")]

    def start_angles(self) -> Floats:
        return np.array([np.log(self.first_range)])

    def other_angles(self) -> Floats:
        ranges = np.geomspace(self.spacing / 2, self.extent, 8 if self.always_has_peaks else 4) * self.first_range
        return np.log(ranges / self.spacing)[:, None]

    def shape(self, angles: Floats) -> Floats:
        return self.spacing * np.exp(angles)

    def angles(self, shape: Floats) -> Floats:
        return np.log(np.maximum(shape / self.spacing, 1e-300))

    def correlation(self, shape: Floats, i: Ints, j: Ints) -> Floats:
        return self.decay(shape, np.linalg.norm(self.coordinates[i] - self.coordinates[j], axis=-1))

    def snap_angles(self, angles: Floats, tolerance: float) -> Floats:
        return angles

    def at_limit(self, angles: Floats) -> Bools:
        with np.errstate(all="ignore"):
            highest, lowest = self.decay(self.shape(angles), np.array([self.nearest, self.extent]))
        return np.array([highest < NEGLIGIBLE or lowest > 1 - NEGLIGIBLE])

    def _neighbour_distances(self) -> Floats:
        """From each location to the nearest other one of the same subject."""
        from scipy.spatial import KDTree

        positions = np.arange(self.size) if self.term.positions is None else self.term.positions
        subjects = np.zeros(self.size) if self.term.positions is None else self.term.codes
        apart = 4 * np.linalg.norm(np.ptp(self.coordinates, axis=0))
        points = np.unique(np.column_stack([self.coordinates[positions], apart * subjects]), axis=0)
        gaps = KDTree(points).query(points, k=2)[0][:, 1]
        return gaps[gaps < apart / 2]


class Exponential(Spatial):
    title = "SP(EXP)"

    def decay(self, shape: Floats, distance: Floats) -> Floats:
        return np.exp(-distance / shape)


class Power(Spatial):
    """The exponential model, with the correlation at a distance of 1 as its parameter."""

    @property
    def shape_names(self) -> list[tuple[str, str]]:
        return [("SP(POW)", "correlation")]

    def shape(self, angles: Floats) -> Floats:
        return np.exp(-1 / super().shape(angles))

    def angles(self, shape: Floats) -> Floats:
        return super().angles(-1 / np.log(shape.clip(1e-300, 1 - 1e-16)))

    def units(self, natural: Floats) -> Floats:
        variance, correlation = natural
        return np.array([abs(variance) or 1.0, max(correlation / max(self.spacing, 1), 1e-300)])

    def decay(self, shape: Floats, distance: Floats) -> Floats:
        return np.exp(distance * np.log(np.where(shape.real > 1e-300, shape, 1e-300)))


class Gaussian(Spatial):
    title = "SP(GAU)"
    first_range = 0.7

    def decay(self, shape: Floats, distance: Floats) -> Floats:
        return np.exp(-((distance / shape) ** 2))


class Spherical(Spatial):
    title = "SP(SPH)"
    first_range = 3.0
    always_has_peaks = True

    def decay(self, shape: Floats, distance: Floats) -> Floats:
        ratio = distance / shape
        return np.where(ratio.real < 1, 1 - 1.5 * ratio + 0.5 * ratio**3, 0)
