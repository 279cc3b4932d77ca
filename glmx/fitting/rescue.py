"""What to try when the usual engine for a mixed model does not converge."""

from __future__ import annotations

from dataclasses import replace

from glmx.arrays import Floats
from glmx.fitting.laplace import Laplace
from glmx.fitting.laplace_adjusted import AdjustedLaplace, suits_adjustment
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start, laplace_solution
from glmx.fitting.newton import Optimum, Point, maximize
from glmx.fitting.panels.fit import fit_panels, suits_panels
from glmx.fitting.peaks import highest_peak
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Nesting
from glmx.fitting.quadrature.limits import MOST_ROUGH_ROWS
from glmx.fitting.scaling import sized, vanishes_at_edge
from glmx.fitting.solution import ADJUSTED
from glmx.fitting.vanished import or_without_effects


def rescued(
    first: LikelihoodSolution, nesting: Nesting | None, start: Floats | None, maxiter: int
) -> LikelihoodSolution:
    """A converged fit by a slower engine, or else the `first`. Without a `nesting` it stays with Laplace's method."""
    problem, found = first.problem, first
    if first.converged and problem.n_rows > MOST_ROUGH_ROWS:
        return first
    if nesting is not None and suits_panels(problem, nesting):
        # A rule that was only rough has found the peak already.
        starts = [first.x] if first.converged else [first.x, _start(problem, start)]
        found = fit_panels(problem, nesting, starts, maxiter, search=not first.converged)
    elif first.method == "laplace":
        if not problem.family.has_edge:
            found = _finish_laplace(first, maxiter)
        if not found.converged and suits_adjustment(problem):
            found = fit_adjusted(problem, start, maxiter, first.x)
    return found if found.converged else first


def fit_chain(problem: Problem, nesting: Nesting, start: Floats | None, maxiter: int) -> LikelihoodSolution:
    """AR(1) effects, too many for a product of rules."""
    return fit_panels(problem, nesting, [_start(problem, start)], maxiter, search=start is None)


def _start(problem: Problem, start: Floats | None) -> Floats:
    """Near an edge large effects cost so much that a climb from them can overshoot to none, so start smaller."""
    x = default_start(problem) if start is None else start
    return x * 0.5 ** sized(problem) if problem.family.has_edge else x


def _finish_laplace(failed: LikelihoodSolution, maxiter: int) -> LikelihoodSolution:
    """Toward a limit of a parameter the approximate information is poor, and the climb merely slow."""
    problem = failed.problem
    likelihood = Laplace(problem, problem.density_with(softness=1.0))
    return laplace_solution(likelihood, _climb_exactly(likelihood, failed.x, maxiter))


def _climb_exactly(likelihood: Laplace, x: Floats, maxiter: int) -> Optimum:
    def evaluate(near: Floats) -> Point:
        point = likelihood.evaluate(near)
        return replace(point, information=likelihood.information(near)) if point.finite else point

    return maximize(evaluate, x, tolerance=1e-8, max_iterations=maxiter // 5)


def fit_adjusted(problem: Problem, start: Floats | None, maxiter: int, *more_starts: Floats) -> LikelihoodSolution:
    starts = [*more_starts, _start(problem, start)]

    def climb(x: Floats) -> tuple[Optimum, AdjustedLaplace]:
        # Each has its own likelihood, which remembers the mode of the effects that it followed.
        likelihood = AdjustedLaplace(problem)
        optimum = likelihood.maximize(x, 1e-8, maxiter // 3)
        if not (optimum.converged or vanishes_at_edge(problem, optimum.x)):
            optimum = _climb_exactly(likelihood, optimum.x, maxiter)
        return optimum, likelihood

    def merit(found: tuple[Optimum, AdjustedLaplace]) -> tuple[bool, float]:
        return found[0].converged or vanishes_at_edge(problem, found[0].x), found[0].point.value

    peaks = [climb(x) for x in starts]

    def climb_and_keep(x: Floats) -> Optimum:
        peaks.append(climb(x))
        return peaks[-1][0]

    highest_peak(climb_and_keep, starts[-1], max(peaks, key=merit)[0], problem.placed)
    optimum, likelihood = max(peaks, key=merit)
    solution = or_without_effects(laplace_solution(likelihood, optimum, (ADJUSTED,)), maxiter)
    solution.adjusted = True
    return solution
