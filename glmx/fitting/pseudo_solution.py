"""A linear fit, seen as the solution of the problem that it stands for."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from glmx.arrays import Floats, Ints
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.problem import Problem
from glmx.fitting.pseudo_dispersion import Dispersion, Proportional, scale_parameter
from glmx.fitting.solution import EffectErrors, Solution, VarianceEstimates


class LinearSolution(Solution):
    """`linear` is the last fit to the pseudo-data; its coefficients are the leading ones of `coefficients`.

    Where residuals have several variances, a dispersion that they stand for is their average.
    """

    def __init__(
        self,
        problem: Problem,
        method: str,
        linear: LinearFit,
        dispersion: Dispersion,
        converged: bool,
        iterations: int,
        unbounded: Floats | None,
    ) -> None:
        self.problem, self.method, self.linear, self.dispersion = problem, method, linear, dispersion
        self.converged, self.iterations = converged, iterations
        others, self._jacobian = dispersion.estimate(linear)
        self.coefficients = np.concatenate([linear.coefficients, others])
        self.loglik = linear.loglik
        if linear.model.reml:
            # The restricted likelihood depends on the scale of X, and is reported for the user's columns.
            bases = [
                block.basis for block in problem.blocks.values() if block.coefficients.start < len(linear.coefficients)
            ]
            self.loglik += sum(float(np.linalg.slogdet(basis.transform[~basis.aliased])[1]) for basis in bases)
        if unbounded is not None and unbounded.size:
            self.unbounded = np.pad(unbounded, ((0, len(others)), (0, 0)))
        if len(others) and not self._jacobian.any():
            # The dispersion has vanished, or cannot be told from the residual scale, and so has no error.
            lost = np.eye(len(self.coefficients))[:, len(linear.coefficients) :]
            self.unbounded = lost if self.unbounded is None else np.hstack([self.unbounded, lost])

    @cached_property
    def covariance(self) -> Floats:  # type: ignore[override]
        if not len(self._jacobian):
            return self.linear.covariance
        return linalg.block_diag(
            self.linear.covariance, self._jacobian @ self.linear.theta_covariance @ self._jacobian.T
        )

    @property
    def mean_covariance(self) -> Floats:
        return self.linear.covariance

    @cached_property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.dispersion.notes(self.linear) + self.linear.peak_notes

    @property
    def generalized_chi_square(self) -> float:
        """As GLIMMIX prints it: a scale that multiplies the variance is left out of V."""
        own_scale = self.dispersion.is_scale and not isinstance(self.dispersion, Proportional)
        return (
            self.linear.chi_square
            if own_scale and self.problem.design.residual is None
            else self.linear.generalized_chi_square
        )

    @property
    def residual_factors(self) -> Floats:
        """What each row's residual variance is, over the family's variance at `coefficients`."""
        diagonal = np.broadcast_to(self.linear.model.residual_diagonal(self.linear.theta), len(self.linear.model.y))
        return diagonal / diagonal.mean() if self.dispersion.is_scale else diagonal

    @cached_property
    def variances(self) -> VarianceEstimates:
        linear, found = self.linear, self.linear.variances
        scale = scale_parameter(self.dispersion, linear)
        has_residual = self.problem.design.residual is not None
        # A scale is listed once: as the residual variance where the two are the same, and otherwise as the family's.
        listed = isinstance(self.dispersion, Proportional) and scale is not None and bool(self.problem.effects)
        lists_residual = has_residual or listed or not self.dispersion.is_scale
        kept = [
            number
            for number, label in enumerate(found.parameters)
            if (lists_residual if label.effect is None else label.effect < len(self.problem.effects))
        ]
        labels = [found.parameters[number] for number in kept]
        values, bound = found.values[kept], found.at_boundary[kept]
        slopes = linear.to_user[kept] * ~bound[:, None]
        if listed and not has_residual:
            labels[-1] = replace(labels[-1], kind="scale")
        if scale is not None and not (self.dispersion.is_scale and lists_residual):
            label, value, gradient = scale
            labels, values, bound = (
                [*labels, label],
                np.append(values, value),
                np.append(bound, not (gradient @ linear.theta_covariance).any()),
            )
            slopes = np.vstack([slopes, gradient])
        return VarianceEstimates(tuple(labels), values, slopes @ linear.theta_covariance @ slopes.T, bound)

    @property
    def effect_covariances(self) -> list[Floats]:
        return self.linear.effect_covariances[: len(self.problem.effects)]

    @property
    def effects(self) -> list[Floats]:
        return self.linear.effects[: len(self.problem.effects)]

    @cached_property
    def effect_errors(self) -> EffectErrors:
        return OwnEffectErrors(self.linear, len(self.problem.effects), len(self._jacobian))


class OwnEffectErrors:
    """The linear fit's, without an effect that stands for the dispersion, and with the dispersion's coefficients."""

    def __init__(self, linear: LinearFit, n_effects: int, n_others: int) -> None:
        self.errors, self.n_hidden = linear.effect_errors, len(linear.model.effects) - n_effects
        self.sensitivity = [np.pad(s, ((0, 0), (0, 0), (0, n_others))) for s in self.errors.sensitivity[:n_effects]]

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        n = len(codes[0]) if codes else 1
        hidden_codes, hidden_rows = [np.full(n, -1)] * self.n_hidden, [np.zeros((n, 1))] * self.n_hidden
        return self.errors.conditional_variance([*codes, *hidden_codes], [*rows, *hidden_rows])
