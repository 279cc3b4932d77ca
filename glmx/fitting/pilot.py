"""Start quadrature on many clusters from a fit to a sample of them.

The sample's estimates are a few standard errors from the maximum at any size, and it shows how many points the whole
will need, so the passes over all rows do not grow in number with the data. Convergence and the rule are still
checked on every cluster.
"""

from __future__ import annotations

import logging
import math
from dataclasses import replace

import numpy as np

from glmx.errors import GlmxError
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import SHARP, climb_quadrature, fit_quadrature, quadrature_solution
from glmx.fitting.peaks import has_peaks
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting, Quadrature, nesting
from glmx.fitting.quadrature.limits import STABLE, affordable, first_points, more_points
from glmx.fitting.starts import predictor_unit
from glmx.fitting.warm import WarmStart
from glmx.formula.subset import take

SHARE = 1 / 16
FEWEST_ROWS = 30_000
# With the points given there is less to save.
FEWEST_ROWS_GIVEN_POINTS = 300_000
# The few passes that remain then take seconds each, and may end before the climb has an iteration to report.
FEWEST_ANNOUNCED_ROWS = 3_000_000
FEWEST_CLUSTERS = 1_500
# A sample with a larger standard error than this, on the standardised scale, is a worse start than the usual one.
VAGUE = 0.3
# In the log-likelihood, for each row.
COARSE_ERROR = 1e-3


def fit_from_pilot(problem: Problem, tree: Nesting, points: int | None, maxiter: int) -> LikelihoodSolution | None:
    """`fit_quadrature`'s result; None where a sample is no help, or does not lead to the maximum."""
    fewest = FEWEST_ROWS_GIVEN_POINTS if points else FEWEST_ROWS
    if problem.n_rows < fewest or problem.family.has_edge or has_peaks(problem.placed):
        return None
    if (pilot := _fit_sample(problem, tree, points, maxiter)) is None:
        return None
    warm = WarmStart.of(pilot)
    if warm is None or (start := warm.on(problem)) is None:
        return None
    if problem.n_rows >= FEWEST_ANNOUNCED_ROWS:
        logging.getLogger("glmx").warning("glmx: fitted a sample of the clusters; now fitting them all")
    likelihood = Quadrature(problem, tree, first_points(tree))
    needed, first = points or _points_for_whole(pilot, problem, tree), None
    if needed > likelihood.points:
        # A coarse rule is as good for the first step, though its value is not to be compared with the next.
        coarse = likelihood.evaluate(start)
        first = replace(coarse, noise=coarse.noise + COARSE_ERROR * problem.n_rows)
    likelihood.points = needed
    optimum, notes = climb_quadrature(likelihood, start, points is None, maxiter, first)
    if not optimum.converged or optimum.point is first or likelihood.sharpness > SHARP:
        return None
    solution = quadrature_solution(likelihood, optimum, notes)
    return solution if solution.converged else None


def _fit_sample(whole: Problem, tree: Nesting, points: int | None, maxiter: int) -> LikelihoodSolution | None:
    clusters = whole.effects[tree.effects[0]].covariance.term
    if len(clusters.levels) < FEWEST_CLUSTERS:
        return None
    # Every sixteenth level could miss a treatment that was given in rotation.
    chosen = np.random.default_rng(0).random(len(clusters.levels)) < SHARE
    rows = np.flatnonzero(chosen[clusters.codes])
    if not SHARE / 2 < len(rows) / whole.n_rows < 2 * SHARE or len(rows) < 50 * whole.n_parameters:
        return None
    design = take(whole.design, rows)
    # The family lists all categories but one, and a fit needs rows of each.
    if whole.family.categories and len(np.unique(design.response.values)) <= len(whole.family.categories):
        return None
    try:
        problem = Problem.of(whole.family, design, predictor_unit(whole.family, whole.design.response))
        own = nesting(problem.effects)
        assert own is not None
        found = fit_quadrature(problem, own, points, None, min(maxiter, 25))
    except GlmxError:
        return None
    is_plain = found.converged and not found.notes and type(found.likelihood) is Quadrature
    return found if is_plain and found.joint_covariance.diagonal().max() < VAGUE**2 else None


def _points_for_whole(pilot: LikelihoodSolution, whole: Problem, tree: Nesting) -> int:
    """The rule's error adds up over clusters, and its log falls about in line with the points."""
    likelihood, times = pilot.likelihood, whole.n_rows / pilot.problem.n_rows
    assert isinstance(likelihood, Quadrature)
    likelihood.points = points = first_points(tree)
    value, aim, coarser = likelihood.value(pilot.x), STABLE / 2, None
    while affordable(whole, tree, more_points(points), automatic=True):
        likelihood.points = more_points(points)
        previous, value = value, likelihood.value(pilot.x)
        error = times * (abs(value - previous) - likelihood.rounding / 30)
        if not error > aim:
            if coarser is None or not error > 0:
                return points
            fewer, larger = coarser
            return math.ceil(fewer + (points - fewer) * math.log(larger / aim) / math.log(larger / error))
        coarser, points = (points, error), likelihood.points
    return coarser[0] if coarser else first_points(tree)
