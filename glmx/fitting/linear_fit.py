"""What every engine that fits a linear mixed model returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from glmx.arrays import Bools, Floats
from glmx.covariance import VarianceParameter
from glmx.fitting.linear import LinearModel, times_blocks
from glmx.fitting.newton import information_by_differences
from glmx.fitting.peaks import corners
from glmx.fitting.solution import EffectErrors, VarianceEstimates

# An eigenvalue of the information, scaled to a unit diagonal, that counts as 0.
FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class LinearFit(ABC):
    """An engine subclasses this and supplies `value`, `gradient`, `solve` and `effect_errors`.

    It may override `standard_effects` and `information` where it has them more cheaply.

    `x` has been snapped. `loglik` has every constant, and under REML its term in log|X' V^-1 X| is for `model.X`.
    `chi_square` is r' V^-1 r. A fit serves as the start of another with the same terms. It pickles.
    """

    model: LinearModel
    x: Floats
    unit: float
    coefficients: Floats
    covariance: Floats
    loglik: float
    chi_square: float
    converged: bool
    iterations: int
    peak_notes: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def value(self, x: Floats) -> float:
        """The log-likelihood with the coefficients profiled out, at the same `unit`."""

    @abstractmethod
    def gradient(self, x: Floats) -> Floats:
        """Of the log-likelihood with the coefficients profiled out, at the same `unit`."""

    @abstractmethod
    def solve(self, matrix: Floats) -> Floats:
        """V^-1 @ matrix, for (row, column)."""

    @property
    @abstractmethod
    def effect_errors(self) -> EffectErrors: ...

    @cached_property
    def standard_effects(self) -> list[Floats]:
        """Each term's predicted effects, (level, column), for its standardised columns."""
        return [values[..., 0] for values in self.predicted_from(self.solve(self.residuals[:, None]))]

    @cached_property
    def information(self) -> Floats:
        """The observed information of `x`."""
        return information_by_differences(self.gradient, self.x, 1e-4 * np.maximum(np.abs(self.x), 0.1))

    def times_residual_change(self, direction: Floats, matrix: Floats) -> Floats:
        """The part of `times_change` past the G side. Here that is the scale."""
        return matrix * (direction[-1] * self.model.free_scale / self.model.weights[:, None])

    # What follows is the same for every engine.

    @property
    def residuals(self) -> Floats:
        """y - X b."""
        return self.model.y - self.model.X @ self.coefficients

    def predicted_from(self, weighted: Floats) -> list[Floats]:
        """G Z' @ weighted for each term, (level, standardised column, column of `weighted`)."""
        return [
            times_blocks(effect, G, Z.T @ weighted).reshape(len(effect.term.levels), effect.size, weighted.shape[1])
            for effect, Z, G in zip(self.model.effects, self.model.Z, self.standard_covariances)
        ]

    @cached_property
    def theta(self) -> Floats:
        """The standard parameters, in which V is differentiated. The natural ones are a linear map of them."""
        return self.model.standard(self.x, self.unit)[0]

    @cached_property
    def theta_covariance(self) -> Floats:
        """The inverse observed information, within the face of the boundary that the estimate lies on."""
        jacobian = self.model.standard(self.x, self.unit)[1]
        return jacobian @ self._inverse_where_identified[0] @ jacobian.T

    @cached_property
    def _inverse_where_identified(self) -> tuple[Floats, Floats]:
        """A generalised inverse of the information, and as columns the directions in which the likelihood is flat."""
        if not np.isfinite(self.information).all():
            return np.full(self.information.shape, np.nan), np.empty((len(self.x), 0))
        # A held parameter has no information at all, and at a tiny size it would swamp the other flat directions.
        sizes = np.where(self.information.any(axis=0), np.sqrt(np.maximum(np.diag(self.information), 1e-8)), 1.0)
        values, vectors = np.linalg.eigh(self.information / np.outer(sizes, sizes))
        kept = values > FLAT
        if (doubtful := kept & (values < 100 * FLAT)).any():
            # A ridge is curved in `x`, so what is left of the gradient shows as curvature along it.
            bend = np.abs(self.gradient(self.x)) / (np.maximum(np.abs(self.x), 0.1) * sizes**2)
            kept &= ~(doubtful & (values < FLAT + 3 * bend @ vectors**2))
        vectors = vectors / sizes[:, None]
        return (vectors[:, kept] / values[kept]) @ vectors[:, kept].T, vectors[:, ~kept]

    @property
    def distance_to_maximum(self) -> float:
        """The length of a Newton step, in standard errors. The slope at a corner holds that parameter there."""
        gradient = self.gradient(self.x) * ~(corners(self.model.bounded(), len(self.x)) & (self.x == 0))
        return float(np.sqrt(abs(gradient @ self._inverse_where_identified[0] @ gradient)))

    @property
    def scale(self) -> float:
        """The residual variance that multiplies all of R; 1 if there is none."""
        side = self.model.r_side
        if side is None or side.n_groups > 1 or side.labels[-1].name != "Residual":
            return 1.0
        return float(self.theta[self.model.slices[-1].start])

    @property
    def generalized_chi_square(self) -> float:
        """As GLIMMIX prints it, with the scale left out of V."""
        return self.chi_square * self.scale

    @cached_property
    def to_user(self) -> Floats:
        """From `theta` to the natural parameters."""
        result = np.zeros((self.model.n_variances, len(self.x)))
        for covariance, own in zip(self.model.covariances, self.model.slices):
            result[own, own] = covariance.to_user
        return result

    @property
    def natural(self) -> Floats:
        return self.to_user @ self.theta

    @cached_property
    def boundary(self) -> tuple[Bools, tuple[str, ...]]:
        """The natural parameters on a bound, and notes on them."""
        mask = np.zeros(self.model.n_variances, dtype=bool)
        notes: list[str] = []
        for covariance, own in self.model.bounded():
            mask[own], found = covariance.at_boundary(self.x[own])
            notes.extend(found)
        mask[: len(self.model.hold)] |= ~np.isnan(self.model.hold)
        return mask, tuple(notes)

    @property
    def notes(self) -> tuple[str, ...]:
        """On estimates at a boundary, and on parameters that the data cannot tell apart."""
        mask, notes = self.boundary
        flat = self._inverse_where_identified[1]
        if not (flat.size and self.converged):
            return notes
        jacobian = self.to_user @ self.model.standard(self.x, self.unit)[1]
        moved = (np.abs(jacobian @ flat) > 1e-2 * np.outer(np.abs(jacobian).sum(axis=1), np.abs(flat).max(axis=0))).any(
            axis=1
        )
        labels = [label for label, hit in zip(self.variances.parameters, moved & ~mask) if hit]
        if not labels:
            return notes
        names = ", ".join(
            dict.fromkeys(f"{p.name} of {p.grouping}" if p.grouping not in ("", p.name) else p.name for p in labels)
        )
        return (
            *notes,
            f"The data do not determine these covariance parameters: {names}. Other values fit equally well, so "
            "their estimates and errors mean nothing alone. Remove a random term or simplify the structure.",
        )

    @cached_property
    def variances(self) -> VarianceEstimates:
        labels: list[VarianceParameter] = []
        for number, covariance in enumerate(self.model.covariances):
            effect = number if number < len(self.model.effects) else None
            labels += [replace(label, effect=effect) for label in covariance.labels]
        mask = self.boundary[0]
        inside = self.to_user * ~mask[:, None]
        return VarianceEstimates(tuple(labels), self.natural, inside @ self.theta_covariance @ inside.T, mask)

    @cached_property
    def standard_covariances(self) -> list[Floats]:
        """Each term's G, (group, column, column), for its standardised columns."""
        return [effect.standard_matrix(self.theta[own]) for effect, own in zip(self.model.effects, self.model.slices)]

    @property
    def effect_covariances(self) -> list[Floats]:
        return [e.transform @ G @ e.transform.T for e, G in zip(self.model.effects, self.standard_covariances)]

    @property
    def effects(self) -> list[Floats]:
        """In the user's units."""
        return [values @ effect.transform.T for effect, values in zip(self.model.effects, self.standard_effects)]

    def times_change(self, direction: Floats, matrix: Floats) -> Floats:
        """The sum of direction[i] * dV/dtheta[i] @ matrix."""
        total = self.times_residual_change(direction, matrix)
        for effect, own, Z in zip(self.model.effects, self.model.slices, self.model.Z):
            if direction[own].any():
                slopes = np.tensordot(direction[own], effect.standard_matrix(self.theta[own], 1), 1)
                total += Z @ times_blocks(effect, slopes, Z.T @ matrix)
        return total

    def times_curvature(self, weights: Floats, matrix: Floats) -> Floats:
        """The sum of weights[i, j] * d2V/dtheta[i]dtheta[j] @ matrix."""
        total = np.zeros(matrix.shape)
        for effect, own, Z in zip(self.model.effects, self.model.slices, self.model.Z):
            if not effect.structure.linear:
                second = np.tensordot(weights[own, own], effect.standard_matrix(self.theta[own], 2))
                total += Z @ times_blocks(effect, second, Z.T @ matrix)
        return total
