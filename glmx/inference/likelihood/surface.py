"""The maximum of a fit's log-likelihood where some functions of its parameters are held at given values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Point, information_by_differences, maximize
from glmx.fitting.pseudo import LinearSolution
from glmx.fitting.pseudo_dispersion import scale_parameter
from glmx.fitting.quadrature import Quadrature
from glmx.fitting.quadrature.limits import affordable, more_points
from glmx.fitting.solution import Solution
from glmx.inference.likelihood.refit import own_likelihood

# Values and their Jacobian.
Functions = Callable[[Floats], tuple[Floats, Floats]]


def parameter_places(fitted: Fitted) -> list[tuple[Solution, int]]:
    """Where each row of `covparms` is: a solution, and an index into its `variances`."""
    return [(piece.solution, j) for piece in fitted.pieces for j in range(len(piece.solution.variances.values))]


class Surface:
    """Over all the parameters of a likelihood fit, or over the variance parameters of a linear one."""

    def __init__(self, solution: Solution, refine: bool = True) -> None:
        """With `refine`, quadrature takes more points, which larger variances than the estimates need."""
        self.solution = solution
        if isinstance(solution, LinearSolution):
            self.x, self.best = solution.linear.x, solution.linear.loglik
            self._evaluate, sides = self._linear_point, solution.linear.model.bounded()
        else:
            assert isinstance(solution, LikelihoodSolution)
            likelihood = own_likelihood(solution)
            if isinstance(likelihood, Quadrature) and refine:
                finer = more_points(more_points(likelihood.points))
                if affordable(solution.problem, likelihood.nesting, finer, automatic=True):
                    likelihood.points = finer
            self.x, self.best = solution.x, likelihood.value_and_gradient(solution.x)[0]
            self._evaluate = likelihood.evaluate
            sides = [(effect.covariance, effect.parameters) for effect in solution.problem.effects]
        # A standard deviation of 0 or a correlation of 1 is stationary under a constraint, so a search starts off it.
        self._nudge, self._inside = np.zeros(len(self.x)), self.x.copy()
        for side, own in sides:
            self._nudge[own] = 0.1 * (side.start(1.0) - side.start(0.0))
            if side.at_boundary(self.x[own])[1]:
                self._inside[own] *= 0.9
        self._sizes = 1 / np.sqrt(np.maximum(np.abs(self._evaluate(self.x).information.diagonal()), 1.0))
        self._last = self._inside

    def _linear_point(self, x: Floats) -> Point:
        linear = self.solution.linear  # type: ignore[attr-defined]
        try:
            value, gradient = linear.value(x), linear.gradient(x)
            steps = 1e-6 * np.maximum(np.abs(x), 0.1)
            return Point(value, gradient, information_by_differences(linear.gradient, x, steps, gradient), 1e-10)
        except np.linalg.LinAlgError:
            return Point(-np.inf, np.zeros(len(x)), np.eye(len(x)))

    def of_variances(self, indices: Sequence[int], weights: Floats) -> Functions:
        """`weights` times some entries of the solution's `variances`."""
        each = [self._variance(index) for index in indices]

        def functions(x: Floats) -> tuple[Floats, Floats]:
            values, gradients = zip(*(one(x) for one in each))
            return weights @ np.array(values), weights @ np.array(gradients)

        return functions

    def _variance(self, index: int) -> Callable[[Floats], tuple[float, Floats]]:
        solution = self.solution
        if isinstance(solution, LinearSolution):
            return _of_linear(solution, index)
        assert isinstance(solution, LikelihoodSolution)

        def natural(x: Floats) -> tuple[float, Floats]:
            values, jacobian = solution.natural_at(x)
            return values[index], jacobian[index]

        return natural

    def typical_change(self, function: Functions) -> float:
        """How far one function moves in about a standard error, where it has none."""
        moved = np.where(np.abs(self.x) < self._sizes, self._sizes, self._inside)
        return float(linalg.norm(function(moved)[1] * self._sizes))

    def loss(self, functions: Functions, targets: Floats) -> float:
        """How far below its maximum the log-likelihood must go to meet the targets; NaN if that cannot be found."""
        # The last start is for an estimate that ran off to infinity, where the likelihood gives no direction.
        for start in (self._last, self._inside, np.clip(self.x, -3, 3)):
            x = np.where(np.abs(start) < 0.1 * np.abs(self._nudge), self._nudge, start)
            found = self._climb(functions, targets, x)
            if found is not None:
                self._last = found[1]
                return self.best - found[0]
        return np.nan

    def _climb(self, functions: Functions, targets: Floats, x: Floats) -> tuple[float, Floats] | None:
        """The method of multipliers, with each constraint measured roughly in standard errors."""
        units = np.maximum(linalg.norm(functions(x)[1] * self._sizes, axis=1), 1e-300)
        multipliers, stiffness = np.zeros(len(targets)), 10.0

        def misses(x: Floats) -> tuple[Floats, Floats]:
            values, jacobian = functions(x)
            return (values - targets) / units, jacobian / units[:, None]

        def penalised(x: Floats) -> Point:
            point, (miss, jacobian) = self._evaluate(x), misses(x)
            pull, steps = multipliers + stiffness * miss, np.full(len(x), 1e-6)
            information = point.information + stiffness * jacobian.T @ jacobian
            for j in np.flatnonzero(jacobian.any(axis=0) | (self._nudge != 0)):
                information[j] += pull @ (misses(x + steps * (np.arange(len(x)) == j))[1] - jacobian) / steps[j]
            return replace(
                point,
                value=point.value - float(miss @ (multipliers + stiffness * miss / 2)),
                gradient=point.gradient - pull @ jacobian,
                information=(information + information.T) / 2,
            )

        stalls = 0
        with np.errstate(all="ignore"):
            for _ in range(12):
                optimum = maximize(penalised, x, approximate=True, tolerance=1e-8, max_iterations=60)
                stalls += not optimum.converged
                if not optimum.point.finite or stalls > 2:
                    return None
                x, miss = optimum.x, misses(optimum.x)[0]
                multipliers = multipliers + stiffness * miss
                # The penalised maximum is off by about the square of the miss.
                if optimum.converged and stiffness * miss @ miss < 1e-6 and np.abs(miss).max() < 1e-3:
                    return optimum.point.value, x
                stiffness = min(5 * stiffness, 1e6)
        return None


def _of_linear(solution: LinearSolution, index: int) -> Callable[[Floats], tuple[float, Floats]]:
    linear, estimates = solution.linear, solution.variances
    label, own = estimates.parameters[index], linear.variances
    same = [j for j, other in enumerate(own.parameters) if replace(other, kind=label.kind) == label]
    if not same and scale_parameter(solution.dispersion, linear) is None:
        raise GlmxError(f"The likelihood of this fit cannot be profiled in {label.name}.")

    def natural(x: Floats) -> tuple[float, Floats]:
        theta, jacobian = linear.model.standard(x, linear.unit)
        if same:
            return linear.to_user[same[0]] @ theta, linear.to_user[same[0]] @ jacobian
        _, value, gradient = scale_parameter(solution.dispersion, replace(linear, x=x))  # type: ignore[misc]
        return value, gradient @ jacobian

    return natural
