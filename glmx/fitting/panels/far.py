"""Climb toward a maximum that may lie at infinity, as when the random effects separate the response."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from glmx.arrays import Bools, Floats
from glmx.covariance import VarianceParameter
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Optimum, Point
from glmx.fitting.panels.likelihood import PanelLikelihood
from glmx.fitting.peaks import maximize_past_corners
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature.limits import ROUGH, STABLE
from glmx.fitting.scaling import proportional, scaled

# Steps between looks at whether the estimates are on their way to infinity, which they are not below LARGE.
PATIENCE = 4
LARGE = 8.0


def climb_far(likelihood: PanelLikelihood, x: Floats, maxiter: int) -> Optimum:
    problem, done = likelihood.problem, 0
    while _can_separate(problem) and done < maxiter:
        optimum = _climb_in_proportion(likelihood, x, STABLE / 5, min(PATIENCE, maxiter - done))
        x, done = optimum.x, done + optimum.iterations + 1
        if optimum.converged and at_infinity(likelihood, optimum):
            return replace(optimum, iterations=done)
        if (far := _leap(likelihood, optimum)) is not None:
            x = far
        elif optimum.iterations < PATIENCE:
            break
    optimum = _climb_in_proportion(likelihood, x, 1e-8, maxiter - done)
    return replace(optimum, iterations=done + optimum.iterations)


def _leap(likelihood: PanelLikelihood, optimum: Optimum) -> Floats | None:
    """A higher point several times as far out, if there is one along the last step or away from the origin."""
    problem, x = likelihood.problem, optimum.x
    if (size := _size(problem, x)) < LARGE:
        return None
    ahead = optimum.step * proportional(problem) * size / max(_size(problem, optimum.step), 1e-100)
    # Far out the likelihood has sharp ridges, so the direction must have settled first.
    if np.abs(ahead - x * proportional(problem)).max() > 0.1 * size:
        return None
    tries = (x + 4 * ahead, scaled(problem, x, 3.0))
    return next((far for far in tries if likelihood.evaluate(far).value > optimum.point.value + STABLE / 5), None)


def _climb_in_proportion(likelihood: PanelLikelihood, start: Floats, tolerance: float, most: int) -> Optimum:
    """In units that grow with the estimates, so that the steps can."""
    problem = likelihood.problem
    size = max(_size(problem, start), LARGE)
    units = scaled(problem, np.ones(len(start)), size / LARGE)
    # The Hessian is then a small difference of terms from ever thinner steps.
    likelihood = copy(likelihood)
    likelihood.tolerance = min(likelihood.tolerance, max(0.01 / size**2, 1e-12))

    def rescaled(point: Point, by: Floats) -> Point:
        return replace(point, gradient=point.gradient * by, information=point.information * np.outer(by, by))

    def evaluate(z: Floats) -> Point:
        return rescaled(likelihood.evaluate(z * units), units)

    found = maximize_past_corners(evaluate, start / units, problem.placed, tolerance=tolerance, max_iterations=most)
    return replace(found, x=found.x * units, step=found.step * units, point=rescaled(found.point, 1 / units))


def _can_separate(problem: Problem) -> bool:
    return problem.family.response_kind != "numeric" and "mean" in problem.blocks and not problem.family.has_edge


def _size(problem: Problem, x: Floats) -> float:
    return float(np.abs(x * proportional(problem)).max()) if _can_separate(problem) else 0.0


def at_infinity(likelihood: PanelLikelihood, optimum: Optimum) -> bool:
    """Whether the likelihood has reached its limit as the whole predictor grows."""
    problem, x = likelihood.problem, optimum.x
    return (
        _size(problem, x) > LARGE
        and abs(likelihood.evaluate(scaled(problem, x, 10.0)).value - optimum.point.value) < STABLE
    )


class SeparatedSolution(LikelihoodSolution):
    """The likelihood is highest in the limit where the mean's coefficients and standard deviations grow together."""

    at_infinity = True

    @cached_property
    def _infinite(self) -> Bools:
        return proportional(self.problem) > 0

    def _invert(self, information: Floats) -> Floats:
        problem, infinite = self.problem, self._infinite
        covariance = super()._invert(np.where(infinite | infinite[:, None], np.diag(1.0 * infinite), information))
        own = np.eye(problem.n_coefficients)[:, infinite[: problem.n_coefficients]]
        self.unbounded = own if self.unbounded is None else np.hstack([own, self.unbounded])
        names = " and ".join(e.covariance.term.name for e in problem.effects if self.x[e.parameters].any())
        # At a log-likelihood of 0 the fixed effects separate the response by themselves.
        if self.loglik < -ROUGH:
            self.notes += (
                f"With the effects of {names}, the model separates the response completely. The likelihood is highest "
                "as their variance and the coefficients grow together without limit: the log-likelihood is that limit, "
                "and of the estimates only signs and ratios mean anything. Use fewer effects, or more data.",
            )
        return covariance * np.outer(~infinite, ~infinite)

    def natural(self) -> tuple[list[VarianceParameter], Floats, Floats, list[Bools]]:
        labels, values, jacobian, at_boundary = super().natural()
        return labels, values, jacobian, [np.concatenate(at_boundary) | jacobian[:, self._infinite].any(axis=1)]
