"""Maximise a likelihood on panels: ever nearer a sharp edge of the link's domain, or out to infinite estimates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from glmx.arrays import Bools, Floats
from glmx.covariance import VarianceParameter
from glmx.fitting.guarded import proportional, scaled
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Optimum, Point
from glmx.fitting.panels.chain import ChainPanels, is_chain
from glmx.fitting.panels.likelihood import PanelLikelihood
from glmx.fitting.panels.nested import NestedPanels
from glmx.fitting.peaks import highest_peak, maximize_past_corners
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting
from glmx.fitting.quadrature.limits import ROUGH, STABLE
from glmx.fitting.restarts import noting_peaks
from glmx.fitting.starts import predictor_unit

# The most rows, by the number of effects that are integrated together.
MOST_ROWS = {1: 200_000, 2: 5_000}
MOST_CHAIN_ROWS = 20_000
# The softness of an edge, in the predictor's units, and the tolerance of the panels.
EDGE_STAGES = ((3e-2, 1e-7), (3e-3, 1e-8), (3e-4, 1e-9), (3e-5, 1e-10), (3e-6, 1e-11), (3e-7, 1e-12))
PLAIN_STAGES = ((1.0, 1e-7), (1.0, 1e-9), (1.0, 1e-11))
# Steps between looks at whether the estimates are on their way to infinity, which they are not below LARGE.
PATIENCE = 4
LARGE = 8.0


def suits_chain(problem: Problem) -> bool:
    return is_chain(problem) and problem.n_rows <= MOST_CHAIN_ROWS


def suits_panels(problem: Problem, nesting: Nesting) -> bool:
    return suits_chain(problem) or problem.n_rows <= MOST_ROWS.get(nesting.dimension, 0)


def fit_panels(
    problem: Problem, nesting: Nesting, starts: Sequence[Floats], maxiter: int, search: bool = True
) -> LikelihoodSolution:
    """The highest maximum that `starts` lead to and, with `search`, that other correlations do."""
    unit = predictor_unit(problem.family, problem.design.response)
    stages = EDGE_STAGES if problem.family.has_edge else PLAIN_STAGES
    likelihoods: list[PanelLikelihood] = [
        ChainPanels(problem, unit * softness, tolerance, max(0.3 / 2**stage, 0.07))
        if is_chain(problem)
        else NestedPanels(problem, nesting, unit * softness, tolerance)
        for stage, (softness, tolerance) in enumerate(stages)
    ]
    climb = partial(_climb, likelihoods[0], maxiter=maxiter)
    peaks = [climb(start) for start in starts]
    if search:
        peaks.append(highest_peak(climb, starts[-1], max(peaks, key=_merit), problem.placed))
    distinct = {round(peak.point.value, 3): peak for peak in peaks if peak.converged}
    solutions = [_refined(likelihoods, peak, maxiter) for peak in distinct.values() or peaks[-1:]]
    best = max(solutions, key=lambda solution: (solution.converged, solution.loglik))
    return noting_peaks(best, [solution.loglik for solution in solutions if solution.converged])


def _merit(optimum: Optimum) -> tuple[bool, float]:
    return optimum.converged, optimum.point.value


def _refined(likelihoods: list[PanelLikelihood], first: Optimum, maxiter: int) -> LikelihoodSolution:
    """Follow a maximum through ever more exact likelihoods, until it stays where it is."""
    likelihood, optimum, change = likelihoods[0], first, np.inf
    for finer in likelihoods[1:] if first.converged else ():
        found = _climb(finer, optimum.x, maxiter)
        if not found.converged:
            break
        # Each stage leaves a tenth of the error of the last, or less.
        change = abs(found.point.value - optimum.point.value) / 5
        likelihood, optimum = finer, replace(found, iterations=optimum.iterations + found.iterations)
        if change < STABLE:
            break
    problem, notes = likelihood.problem, []
    if STABLE <= change < np.inf:
        notes.append(f"The log-likelihood is uncertain by {change:.2g} with the most quadrature points that are tried.")
    optimum = replace(optimum, converged=optimum.converged and change < ROUGH)
    if optimum.converged and _at_infinity(likelihood, optimum):
        return SeparatedSolution(problem, "quad", likelihood, optimum, tuple(notes))
    information = optimum.point.information
    if problem.family.has_edge and np.trace(information) > 5 * np.trace(first.point.information):
        # The maximum is on a corner, whose curvature says nothing of the errors. The softest edge averages over it.
        information = first.point.information
        notes.append(problem.family.edge_note())
    return LikelihoodSolution(problem, "quad", likelihood, optimum, tuple(notes), information=information)


def _climb(likelihood: PanelLikelihood, x: Floats, maxiter: int) -> Optimum:
    problem, done = likelihood.problem, 0
    while _can_separate(problem) and done < maxiter:
        optimum = _climb_in_proportion(likelihood, x, STABLE / 5, min(PATIENCE, maxiter - done))
        x, done = optimum.x, done + optimum.iterations + 1
        if optimum.converged and _at_infinity(likelihood, optimum):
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
    tries = (x + 9 * ahead, x + 2 * ahead, scaled(problem, x, 3.0))
    return next((far for far in tries if likelihood.evaluate(far).value > optimum.point.value + STABLE / 5), None)


def _climb_in_proportion(likelihood: PanelLikelihood, start: Floats, tolerance: float, most: int) -> Optimum:
    """In units that grow with the estimates, so that the steps can."""
    problem = likelihood.problem
    units = scaled(problem, np.ones(len(start)), max(_size(problem, start) / LARGE, 1.0))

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


def _at_infinity(likelihood: PanelLikelihood, optimum: Optimum) -> bool:
    """Whether the likelihood has reached its limit as the whole predictor grows."""
    problem, x = likelihood.problem, optimum.x
    return (
        _size(problem, x) > LARGE
        and abs(likelihood.evaluate(scaled(problem, x, 10.0)).value - optimum.point.value) < STABLE
    )


class SeparatedSolution(LikelihoodSolution):
    """The likelihood is highest in the limit where the mean's coefficients and standard deviations grow together."""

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
