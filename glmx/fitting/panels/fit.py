"""Maximise a likelihood on panels: ever nearer a sharp edge of the link's domain, or out to infinite estimates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Optimum
from glmx.fitting.panels.chain import ChainPanels
from glmx.fitting.panels.far import SeparatedSolution, at_infinity, climb_far
from glmx.fitting.panels.likelihood import PanelLikelihood
from glmx.fitting.panels.nested import NestedPanels
from glmx.fitting.peaks import highest_peak
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting
from glmx.fitting.quadrature.limits import ROUGH, STABLE, is_chain
from glmx.fitting.restarts import noting_peaks
from glmx.fitting.scaling import vanishes_at_edge
from glmx.fitting.starts import edge_unit
from glmx.fitting.vanished import or_without_effects

# The most rows, by the number of effects that are integrated together.
MOST_ROWS = {1: 200_000, 2: 5_000}
MOST_CHAIN_ROWS = 20_000
# The softness of an edge, in the predictor's units, and the tolerance of the panels.
EDGE_STAGES = ((3e-2, 1e-7), (3e-3, 1e-8), (3e-4, 1e-9), (3e-5, 1e-10), (3e-6, 1e-11), (3e-7, 1e-12))
PLAIN_STAGES = ((1.0, 1e-7), (1.0, 1e-9), (1.0, 1e-11))
MOST_REFINING_STEPS = 60


def suits_chain(problem: Problem) -> bool:
    return is_chain(problem) and problem.n_rows <= MOST_CHAIN_ROWS


def suits_panels(problem: Problem, nesting: Nesting) -> bool:
    return suits_chain(problem) or problem.n_rows <= MOST_ROWS.get(nesting.dimension, 0)


def fit_panels(
    problem: Problem, nesting: Nesting, starts: Sequence[Floats], maxiter: int, search: bool = True
) -> LikelihoodSolution:
    """The highest maximum that `starts` lead to and, with `search`, that other correlations do."""
    unit = edge_unit(problem)
    stages = EDGE_STAGES if problem.family.has_edge else PLAIN_STAGES
    likelihoods: list[PanelLikelihood] = [
        ChainPanels(problem, unit * softness, tolerance, max(0.3 / 2**stage, 0.07))
        if is_chain(problem)
        else NestedPanels(problem, nesting, unit * softness, tolerance)
        for stage, (softness, tolerance) in enumerate(stages)
    ]
    climb = partial(climb_far, likelihoods[0], maxiter=maxiter)
    peaks = [climb(starts[0])]
    # The way to infinity is long, and other starts take it too.
    if not (peaks[0].converged and at_infinity(likelihoods[0], peaks[0])):
        peaks += [climb(start) for start in starts[1:]]
    if search and any(peak.converged for peak in peaks):
        peaks.append(highest_peak(climb, starts[-1], max(peaks, key=_merit), problem.placed))
    distinct = {round(peak.point.value, 3): peak for peak in peaks if peak.converged}
    solutions = [_refined(likelihoods, peak, maxiter) for peak in distinct.values() or peaks[-1:]]
    solutions = [or_without_effects(solution, maxiter) for solution in solutions]
    best = max(solutions, key=lambda solution: (solution.converged, solution.loglik))
    return noting_peaks(best, [solution.loglik for solution in solutions if solution.converged])


def _merit(optimum: Optimum) -> tuple[bool, float]:
    return optimum.converged, optimum.point.value


def _refined(likelihoods: list[PanelLikelihood], first: Optimum, maxiter: int) -> LikelihoodSolution:
    """Follow a maximum through ever more exact likelihoods, until it stays where it is."""
    likelihood, optimum, change = likelihoods[0], first, np.inf
    for finer in likelihoods[1:] if first.converged else ():
        found = climb_far(finer, optimum.x, min(maxiter, MOST_REFINING_STEPS))
        change = abs(found.point.value - optimum.point.value)
        if not found.converged:
            break
        # Each stage leaves a tenth of the error of the last, or less.
        change /= 5
        likelihood, optimum = finer, replace(found, iterations=optimum.iterations + found.iterations)
        if change < STABLE or vanishes_at_edge(likelihood.problem, found.x):
            break
    problem, notes = likelihood.problem, []
    if STABLE <= change < np.inf:
        notes.append(f"The log-likelihood is uncertain by {change:.2g} with the most quadrature points that are tried.")
    optimum = replace(optimum, converged=optimum.converged and change < ROUGH)
    if optimum.converged and at_infinity(likelihood, optimum):
        return SeparatedSolution(problem, "quad", likelihood, optimum, tuple(notes))
    information = optimum.point.information
    if problem.family.has_edge and np.trace(information) > 5 * np.trace(first.point.information):
        # The maximum is on a corner, whose curvature says nothing of the errors. The softest edge averages over it.
        information = first.point.information
        notes.append(problem.family.edge_note())
    return LikelihoodSolution(problem, "quad", likelihood, optimum, tuple(notes), information=information)
