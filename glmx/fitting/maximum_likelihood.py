"""Maximise a likelihood: without random effects, by quadrature, or by Laplace's approximation."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.fixed import BLOCK, FixedLikelihood
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Optimum, Point, maximize
from glmx.fitting.peaks import has_peaks, highest_peak, maximize_past_corners
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting, Quadrature
from glmx.fitting.quadrature.edge import EdgeQuadrature, reaches_edge
from glmx.fitting.quadrature.limits import MAX_POINTS, ROUGH, STABLE, affordable, first_points, more_points
from glmx.fitting.starts import predictor_unit, start_coefficients, start_with_effects

if TYPE_CHECKING:
    from glmx.fitting.laplace import Laplace

FEWEST_FIXED_NODES = 5
# Past this precision of an effect, over that of its prior, rounding shows in the errors from fixed nodes.
SHARP = 3e5
# On the scale of a logit. Most levels then have a probability near 0 or 1.
HUGE_VARIANCE = 16.0
BARRIERS = (1e-1, 1e-3, 1e-5, 1e-7, 1e-9)


def fit_fixed(problem: Problem, start: Floats | None, maxiter: int) -> LikelihoodSolution:
    likelihood = FixedLikelihood(problem)
    x, first = start_coefficients(likelihood) if start is None else (start, None)
    tolerance = 1e-11 * problem.typical_multiplier
    optimum = maximize(likelihood.evaluate, x, tolerance=tolerance, max_iterations=maxiter, first=first, leaps=True)
    if optimum.converged and problem.n_rows <= BLOCK and (last := likelihood.evaluate(optimum.x)).finite:
        # On few rows it costs nothing to have the errors to every digit.
        optimum = replace(optimum, point=last)
    if optimum.converged or not problem.family.has_edge:
        return LikelihoodSolution(problem, "ml", likelihood, optimum)
    return _fit_on_edge(likelihood, x, maxiter)


def _fit_on_edge(likelihood: FixedLikelihood, x: Floats, maxiter: int) -> LikelihoodSolution:
    """Newton's method jams at a maximum on the edge of the link's domain. An ever weaker barrier slides along it."""
    problem, stages = likelihood.problem, []
    for barrier in BARRIERS:
        inside = _with_barrier(problem, barrier)
        stages.append(optimum := maximize(inside.evaluate, x, tolerance=1e-2 * barrier, max_iterations=maxiter))
        x = optimum.x if inside.evaluate(optimum.x).finite else optimum.x - optimum.step
    point = likelihood.evaluate(x)
    on_edge = np.abs(point.gradient).max() > 1e-4
    if on_edge and point.finite and np.linalg.eigvalsh(point.information)[0] < 0:
        # The likelihood may be convex across the edge. A barrier's curvature holds the estimates on it.
        point = replace(point, information=stages[1].point.information)
    optimum = Optimum(x, point, optimum.step, optimum.converged, optimum.iterations)
    return LikelihoodSolution(problem, "ml", likelihood, optimum, (problem.family.edge_note(),) if on_edge else ())


def _with_barrier(problem: Problem, weight: float) -> FixedLikelihood:
    reach = predictor_unit(problem.family, problem.design.response)
    return FixedLikelihood(problem, problem.density_with(barrier=weight, log_reach=np.log(reach)))


def rough_coefficients(problem: Problem) -> Floats:
    """A few steps toward the fit without random effects."""
    likelihood = FixedLikelihood(problem)
    x, first = start_coefficients(likelihood)
    if problem.family.has_edge:
        # Keep clear of the edge, to leave the random effects room.
        likelihood = _with_barrier(problem, 0.5)
        first = likelihood.evaluate(x)
    optimum = maximize(likelihood.evaluate, x, tolerance=1 + 1e-4 * problem.n_rows, max_iterations=12, first=first)
    return optimum.x


def default_start(problem: Problem) -> Floats:
    return start_with_effects(problem, rough_coefficients(problem))


def fit_laplace(problem: Problem, start: Floats | None, maxiter: int) -> LikelihoodSolution:
    from glmx.fitting.laplace_batches import laplace_for

    likelihood = laplace_for(problem)
    x = default_start(problem) if start is None else start
    return laplace_solution(likelihood, _climb_laplace(likelihood, x, maxiter, search=start is None))


def laplace_solution(likelihood: Laplace, optimum: Optimum, notes: tuple[str, ...] = ()) -> LikelihoodSolution:
    notes += _poor_approximation_notes(likelihood.problem, optimum.x)
    return LikelihoodSolution(likelihood.problem, "laplace", likelihood, optimum, notes)


def _climb_laplace(likelihood: Laplace, x: Floats, maxiter: int, search: bool) -> Optimum:
    """With `search`, also from other correlations."""
    climb = partial(likelihood.maximize, tolerance=1e-8, max_iterations=maxiter)
    first = climb(x)
    # A climb that jams on the edge of the link's domain does so whatever the correlations start at.
    jammed = not first.converged and likelihood.problem.family.has_edge
    return highest_peak(climb, x, first, likelihood.problem.placed) if search and not jammed else first


def variances_of_proportions(problem: Problem, x: Floats) -> dict[str, float]:
    """What each term adds to the variance of a probability's predictor. Laplace's error grows with it."""
    variances: dict[str, float] = {}
    for effect in problem.effects:
        covariance, in_mean = effect.covariance, problem.predictors[effect.predictor].name == "mean"
        if not in_mean or (problem.family.discrete and problem.family.inverse.within_unit_interval):
            largest = max(np.mean((covariance.columns @ root) ** 2) for root in covariance.root(x[effect.parameters]))
            name = covariance.term.name
            variances[name] = max(float(largest) * covariance.size, variances.get(name, 0.0))
    return variances


def _poor_approximation_notes(problem: Problem, x: Floats) -> tuple[str, ...]:
    names = [name for name, variance in variances_of_proportions(problem, x).items() if variance > HUGE_VARIANCE]
    note = (
        f"The variance of {' and '.join(names)} is so large that many levels hardly vary. Laplace's approximation is "
        "poor there, and can be far out in that variance and the coefficients. Use method='quad' if the random terms "
        "nest, or make one a fixed effect."
    )
    return (note,) if names else ()


def fit_quadrature(
    problem: Problem, nesting: Nesting, points: int | None, start: Floats | None, maxiter: int, least: int | None = None
) -> LikelihoodSolution:
    """With so many points or, if None, with enough and no fewer than `least`."""
    likelihood = Quadrature(problem, nesting, points or least or first_points(nesting))
    x = first = default_start(problem) if start is None else start
    if start is None and has_peaks(problem.placed):
        from glmx.fitting.laplace import Laplace

        # The approximation finds the highest peak at far less cost. Every bound is stationary, so move off it.
        peak = _climb_laplace(Laplace(problem), x, maxiter, search=True)
        x = peak.x + 0.02 * (x - peak.x) if peak.converged else x
    if points is None and reaches_edge(problem, nesting):
        return _fit_near_edge(likelihood, x, maxiter)
    optimum, notes = climb_quadrature(likelihood, x, points is None, maxiter)
    if likelihood.sharpness > SHARP:
        from glmx.fitting.sharp import SharpQuadrature

        sharp = SharpQuadrature(problem, nesting, points or first_points(nesting))
        if (near := _climb_laplace(sharp.laplace, first, maxiter, start is None)).point.finite:
            likelihood, (optimum, notes) = sharp, climb_quadrature(sharp, near.x, points is None, maxiter)
    return quadrature_solution(likelihood, optimum, notes)


def quadrature_solution(likelihood: Quadrature, optimum: Optimum, notes: tuple[str, ...]) -> LikelihoodSolution:
    solution = LikelihoodSolution(likelihood.problem, "quad", likelihood, optimum, notes, likelihood.points)
    # Two rules can agree by chance on the steps that a huge variance makes, and on spikes. Nor has any finer rule
    # checked the finest.
    problem, points = likelihood.problem, likelihood.points
    stepped = points > 21 and np.abs(optimum.x[problem.n_coefficients :]).max() > HUGE_VARIANCE
    spiky = points > 45 and problem.family.may_have_peaks
    is_finest = points == MAX_POINTS or (
        spiky and not affordable(problem, likelihood.nesting, more_points(points), True)
    )
    solution.rough = bool(notes or stepped or is_finest)
    return solution


def _fit_near_edge(likelihood: Quadrature, x: Floats, maxiter: int) -> LikelihoodSolution:
    """The plain rule does as well, at less cost, where the effects stay clear of the edge."""
    problem, nesting = likelihood.problem, likelihood.nesting
    rough = maximize(likelihood.evaluate, x, tolerance=1e-2, max_iterations=min(maxiter, 15))
    edge = EdgeQuadrature(problem, nesting, more_points(likelihood.points))
    likelihood.points = edge.points
    is_clear = rough.converged and abs(likelihood.value(rough.x) - edge.value(rough.x)) < STABLE / 10
    chosen = likelihood if is_clear else edge
    return quadrature_solution(chosen, *climb_quadrature(chosen, rough.x if rough.converged else x, True, maxiter))


def climb_quadrature(
    likelihood: Quadrature, x: Floats, add_points: bool, maxiter: int, first: Point | None = None
) -> tuple[Optimum, tuple[str, ...]]:
    """The maximum from `x`, and notes on the rule. `first` stands in for the evaluation at `x`."""
    optimum, iterations, change = None, 0, 0.0
    climb = partial(maximize_past_corners, likelihood.evaluate, placed=likelihood.problem.placed)
    while likelihood.points >= FEWEST_FIXED_NODES:
        most = min(maxiter - iterations, 40)
        optimum = climb(x, approximate=likelihood.moving_nodes, tolerance=1e-8, max_iterations=most, first=first)
        x, iterations, first = optimum.x, iterations + optimum.iterations, None
        if not optimum.point.finite:
            return optimum, (_unstable_note(likelihood, np.inf),)
        rough = not (optimum.converged and likelihood.fixed_nodes_suffice)
        points = likelihood.points
        # These points were found stable at estimates that have hardly moved since.
        settled = 0 < change < STABLE and optimum.iterations <= 1 and not rough
        if add_points and iterations < maxiter and not settled:
            likelihood.points, change = _points_needed(likelihood, x, optimum.point.value, at_least_one_more=rough)
        if likelihood.points == points:
            break
    if optimum is None or (rough and change < ROUGH and not (add_points and optimum.converged)):
        likelihood.moving_nodes = likelihood.can_move_nodes
        optimum = climb(x, approximate=True, max_iterations=maxiter - iterations)
        iterations += optimum.iterations
    notes = () if change < STABLE else (_unstable_note(likelihood, change),)
    return replace(optimum, converged=optimum.converged and change < ROUGH, iterations=iterations), notes


def _points_needed(likelihood: Quadrature, x: Floats, value: float, at_least_one_more: bool) -> tuple[int, float]:
    """The first number of points at which more change nothing, or the most that is affordable; and the last change."""
    original = points = likelihood.points
    finer = more_points(points)
    change = np.inf
    while affordable(likelihood.problem, likelihood.nesting, finer, automatic=True):
        likelihood.points = finer
        previous, value = value, likelihood.value(x)
        change = max(abs(value - previous) - likelihood.rounding / 30, 0.0)
        if change < STABLE and not (at_least_one_more and points == original):
            break
        points, finer = finer, more_points(finer)
        # Estimates from a rule this poor say little about the points needed at the true maximum.
        if change > 0.1 and points > 2 * original:
            break
    if change == np.inf and np.isfinite(value):
        likelihood.points = points - 2
        change = abs(value - likelihood.value(x))
    likelihood.points = original
    return points, change


def _unstable_note(likelihood: Quadrature, change: float) -> str:
    family = likelihood.problem.family
    what = (
        f"The log-likelihood still moved by {change:.2g} on going to {likelihood.points} quadrature points, the most "
        "that is tried for this model."
        if np.isfinite(change)
        else "Some clusters' likelihoods could not be integrated."
    )
    if family.has_edge:
        return f"{what} The random effects reach the edge of the link's domain; use link={family.default_link!r}."
    return f"{what} A variance may be too large to estimate: check for clusters that never vary."
