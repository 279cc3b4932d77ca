"""The maximum of a likelihood, with errors from the observed information."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Bools, Floats
from glmx.covariance import VarianceParameter
from glmx.fitting.newton import Optimum
from glmx.fitting.peaks import corners
from glmx.fitting.problem import Problem
from glmx.fitting.solution import EffectErrors, Likelihood, Solution, VarianceEstimates
from glmx.symbolic.expression import derivative, evaluate, symbol

# Parameters are standardised, so this little information means a standard error above 300.
FLAT = 1e-5
# Information by differences can show this many times as much along a ridge of the variances, from rounding alone.
ROUNDING = 100.0


class LikelihoodSolution(Solution):
    """`x` is the whole parameter vector, and `joint_covariance` its covariance."""

    # Whether more points of its quadrature rule would still move the log-likelihood.
    rough = False
    # Whether the likelihood is highest as the variances grow without limit.
    at_infinity = False
    # Those of `notes` that say how the effects are distributed, where that is not normally.
    distribution_notes: tuple[str, ...] = ()

    def __init__(
        self,
        problem: Problem,
        method: str,
        likelihood: Likelihood,
        optimum: Optimum,
        notes: tuple[str, ...] = (),
        qpoints: int | None = None,
        information: Floats | None = None,
    ) -> None:
        """`information` stands in for the likelihood's own, where the maximum is on a corner."""
        self.problem, self.method, self.likelihood, self.qpoints = problem, method, likelihood, qpoints
        self.loglik, self.converged, self.iterations = float(optimum.point.value), optimum.converged, optimum.iterations
        self.x = optimum.x.copy()
        given, information = information is not None, optimum.point.information if information is None else information
        self._at_boundary = []
        for effect in problem.effects:
            own = effect.parameters
            tolerance = 1e-2 / np.sqrt(np.abs(information.diagonal()[own]).max() + 1e3)
            self.x[own] = effect.covariance.snap(self.x[own], tolerance)
            mask, said = effect.covariance.at_boundary(self.x[own])
            self._at_boundary.append(mask)
            notes += tuple(said)
        if optimum.point.finite and not (given or likelihood.exact_information):
            information = likelihood.information(self.x)
        # The slope at a corner holds that parameter there, whatever the curvature.
        held = corners(problem.placed, len(self.x)) & (self.x == 0)
        if held.any():
            information = np.where(held | held[:, None], np.diag(held * 1e6), information)
        self.notes, self.information = notes, information
        self.joint_covariance = self._invert(information if optimum.point.finite else information * np.nan)
        k = problem.n_coefficients
        self.coefficients, self.covariance = self.x[:k], self.joint_covariance[:k, :k]

    def at(self, optimum: Optimum) -> LikelihoodSolution:
        """A like solution at another point of the same likelihood."""
        return LikelihoodSolution(self.problem, self.method, self.likelihood, optimum, qpoints=self.qpoints)

    def _invert(self, information: Floats) -> Floats:
        """Directions without information are held fixed, which leaves the errors of the others right."""
        size, k = len(information), self.problem.n_coefficients
        flat = FLAT * self.problem.typical_multiplier
        if not size or not np.isfinite(information).all():
            self.converged &= not size
            return np.full((size, size), np.nan)
        _, inverse, failed = lapack.dposv(information, np.eye(size))
        if not failed and inverse.trace() < 1 / flat and inverse[k:, k:].trace() < 1 / (ROUNDING * flat):
            return (inverse + inverse.T) / 2
        values, vectors = np.linalg.eigh(information[:k, :k])
        bounded = np.abs(values) >= flat
        if not bounded.all():
            self.unbounded = vectors[:, ~bounded]
        basis = np.eye(size)
        basis[:k, :k] = vectors
        basis = basis[:, np.concatenate([bounded, np.ones(size - k, dtype=bool)])]
        values, vectors = np.linalg.eigh(basis.T @ information @ basis)
        of_variances = (vectors[bounded.sum() :] ** 2).sum(axis=0) > 0.05
        informed = values >= flat * np.where(of_variances & (not self.likelihood.exact_information), ROUNDING, 1)
        if values.min(initial=0) < -1e3 * flat:
            self.converged = False
        elif not informed.all() and not any(mask.any() for mask in self._at_boundary):
            self.notes += (
                "The data cannot tell some variance parameters apart, so their estimates and errors mean little "
                "alone. Look for random terms that repeat each other or the scale.",
            )
        root = basis @ vectors[:, informed] / np.sqrt(values[informed])
        return root @ root.T

    def natural(self) -> tuple[list[VarianceParameter], Floats, Floats, list[Bools]]:
        """The variance parameters at `x`: labels, values, their Jacobian, and which are on a boundary."""
        problem = self.problem
        parameters, values, rows, at_boundary = [], [], [], [*self._at_boundary]

        def add(own: slice, natural: Floats, jacobian: Floats) -> None:
            values.append(natural)
            rows.append(np.zeros((len(natural), len(self.x))))
            rows[-1][:, own] = jacobian

        for index, effect in enumerate(problem.effects):
            parameters += [replace(label, effect=index) for label in effect.covariance.labels]
            add(effect.parameters, *effect.covariance.natural(self.x[effect.parameters]))
        for part, (name, kind, from_predictor) in problem.family.constants().items():
            block = problem.blocks[part]
            if block.names == ("Intercept",):
                natural = from_predictor(symbol(part))
                predictor = block.basis.transform @ self.x[block.coefficients]
                value, slope = evaluate([natural, derivative(natural, part)], {part: predictor})
                parameters.append(VarianceParameter(name, kind=kind))
                add(block.coefficients, value, slope * block.basis.transform)
                lost = self.unbounded is not None and np.abs(self.unbounded[block.coefficients]).max() > 0.1
                at_boundary.append(np.array([lost]))
        for index, (label, value, slope, lost) in enumerate(self._other_variances(), problem.n_parameters):
            parameters.append(label)
            add(slice(index, index + 1), np.array([value]), np.array([[slope]]))
            at_boundary.append(np.array([lost]))
        jacobian = np.concatenate([np.zeros((0, len(self.x))), *rows])
        return parameters, np.concatenate([np.zeros(0), *values]), jacobian, at_boundary

    def natural_at(self, x: Floats) -> tuple[Floats, Floats]:
        """The variance parameters and their Jacobian at another `x`."""
        moved = copy.copy(self)
        moved.x = x
        return moved.natural()[1:3]

    @cached_property
    def variances(self) -> VarianceEstimates:
        parameters, values, jacobian, at_boundary = self.natural()
        mask = np.concatenate([np.zeros(0, dtype=bool), *at_boundary])
        jacobian = jacobian * ~mask[:, None]
        covariance = jacobian @ self.joint_covariance @ jacobian.T
        cross = jacobian @ self.joint_covariance[:, : self.problem.n_coefficients]
        return VarianceEstimates(tuple(parameters), values, covariance, mask, cross)

    def _other_variances(self) -> list[tuple[VarianceParameter, float, float, bool]]:
        """For each entry of `x` past the problem's own: its label, value, slope, and whether it is on a boundary."""
        return []

    @cached_property
    def effect_covariances(self) -> list[Floats]:
        return [e.covariance.matrix(e.covariance.natural(self.x[e.parameters])[0]) for e in self.problem.effects]

    @cached_property
    def effects(self) -> list[Floats]:
        return self.likelihood.modes(self.x)

    @cached_property
    def effect_errors(self) -> EffectErrors:
        from glmx.fitting.effects import effect_errors

        return effect_errors(self.problem, self.x)
