"""Try other starts for a model whose first climb may have failed or ended on a lower peak."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import HUGE_VARIANCE, default_start, variances_of_proportions
from glmx.fitting.other_starts import other_starts, starts_at_zero, starts_from_within
from glmx.fitting.peaks import DISTINCT, FEWEST_ROWS_EACH, HIGHER, MOST_ROWS, SEVERAL_PEAKS, has_peaks, says_peaks
from glmx.fitting.problem import Problem
from glmx.fitting.within import contrary_note

# The most rows at which a family with peaks of its own restarts: always, and if a parameter is at a limit.
MOST_PRONE_ROWS, MOST_PRONE_ROWS_AT_LIMIT = 2_000, 20_000
LIKELY_PEAKS = "A likelihood like this can have several peaks. Only this one was found, but there may be a higher one."
FALSE_PEAK = (
    "Laplace's approximation has several peaks. A higher one lies at a far larger variance, where the approximation is "
    "poor, so it is not reported. If the random terms nest, check this fit with method='quad'."
)


Fit = Callable[[Floats], LikelihoodSolution]
Finish = Callable[[LikelihoodSolution], LikelihoodSolution]


def with_restarts(
    first: LikelihoodSolution, fit: Fit, finish: Finish = lambda found: found, scout: Fit | None = None
) -> LikelihoodSolution:
    """`first`, unless another start converges to a higher point, or as high a one where that did not converge.

    `finish` takes over a climb that failed or is rough. `scout` is a cheap, rough `fit`.
    """
    best = or_from_within(first, fit, finish) if first.converged else first
    in_doubt = _in_doubt(best)
    starts = _starts(best, scout) if in_doubt else iter(())
    if best.converged and (in_doubt or _is_crowded(best.problem)):
        starts = chain(starts, starts_at_zero(best))
    best = _highest(best, map(fit, starts), finish)
    if best.converged and _hides_peaks(best) and not says_peaks(best.notes):
        best.notes += (LIKELY_PEAKS,)
    return best


def or_from_within(first: LikelihoodSolution, fit: Fit, finish: Finish = lambda found: found) -> LikelihoodSolution:
    """The higher of `first` and the peak at the slopes within levels, where those contradict it."""
    for name, start in starts_from_within(first.problem, first.x):
        found = _finished_if_higher(fit(start), first, finish)
        if not found.converged or abs(found.loglik - first.loglik) > 2 * DISTINCT:
            best = finish(found if found.converged and found.loglik > first.loglik else first)
            best.notes += (contrary_note(name, found.converged),)
            return best
    return first


def _starts(first: LikelihoodSolution, scout: Fit | None) -> Iterator[Floats]:
    """With a `scout`, only one for each height that it reaches."""
    problem = first.problem
    starts = other_starts(problem, first.x, at_random=_is_prone(problem))
    if scout is None or not (first.converged and (known := scout(first.x)).converged):
        yield from starts
    else:
        heights = [known.loglik]
        for found in map(scout, starts):
            is_new = np.isfinite(found.loglik) and np.abs(np.subtract(heights, found.loglik)).min() > 1e-3
            if is_new and not _ran_off(found, first):
                heights.append(found.loglik)
                yield found.x
    if first.converged and _nearly_separated(first):
        yield 8 * default_start(problem)


def _highest(first: LikelihoodSolution, others: Iterable[LikelihoodSolution], finish: Finish) -> LikelihoodSolution:
    best, heights, false_peak = first, [first.loglik] * first.converged, -np.inf
    for found in others:
        found = _finished_if_higher(found, best, finish)
        if not found.converged:
            continue
        if best.converged and _approximates_worse(found, best):
            false_peak = max(false_peak, found.loglik)
            continue
        heights.append(found.loglik)
        if found.loglik > best.loglik + (100 * HIGHER if best.converged else -1e-3):
            best = found
    best = finish(best)
    if false_peak > best.loglik + 100 * HIGHER:
        best.notes += (FALSE_PEAK,)
        return best
    return noting_peaks(best, heights or [best.loglik])


def _finished_if_higher(found: LikelihoodSolution, best: LikelihoodSolution, finish: Finish) -> LikelihoodSolution:
    is_higher = best.converged and found.loglik > best.loglik + DISTINCT
    return finish(found) if is_higher and not _ran_off(found, best) else found


def _ran_off(found: LikelihoodSolution, first: LikelihoodSolution) -> bool:
    """With an effect for every row, the likelihood can grow without limit as the noise vanishes."""
    block = found.problem.blocks.get("dispersion")
    return bool(block and not found.converged and np.abs(found.x - first.x)[block.coefficients].max(initial=0) > 20)


def noting_peaks(best: LikelihoodSolution, heights: list[float]) -> LikelihoodSolution:
    """`heights` are the log-likelihoods of the climbs that converged."""
    if best.converged and max(heights) - min(heights) > 2 * DISTINCT and not says_peaks(best.notes):
        best.notes += (SEVERAL_PEAKS,)
    return best


def _in_doubt(solution: LikelihoodSolution) -> bool:
    """Whether another start could end higher. A fit says in its notes when a parameter is at a limit."""
    problem, family = solution.problem, solution.problem.family
    if not solution.converged:
        # A variance on its way to infinity goes there from every start, and every climb jams at an edge. Correlations
        # have had a search of their own, and to fail again with many effects a level takes minutes.
        moderate = np.abs(solution.x[problem.n_coefficients :]).max(initial=0) < 10
        return bool(moderate) and problem.n_rows <= MOST_ROWS and not (family.has_edge or has_peaks(problem.placed))
    at_limit = bool(solution.notes) or solution.unbounded is not None
    few_rows = _few_rows(problem)
    if family.may_have_peaks or (_is_inflated(problem) and (at_limit or few_rows)):
        return problem.n_rows <= (MOST_PRONE_ROWS_AT_LIMIT if at_limit else MOST_PRONE_ROWS)
    if problem.n_rows > MOST_ROWS:
        return False
    if "dispersion" in problem.blocks:
        n_effects = sum(len(e.covariance.term.levels) * e.covariance.size for e in problem.effects)
        unsure = at_limit or few_rows or problem.n_rows < n_effects + problem.n_coefficients
    else:
        unsure = at_limit and _is_crowded(problem)
    return unsure or family.has_edge or _nearly_separated(solution)


def _is_inflated(problem: Problem) -> bool:
    return "zero" in problem.blocks and "mean" in problem.blocks


def _is_prone(problem: Problem) -> bool:
    """Whether the density is a mixture, is cut off at an edge, or is otherwise not log-concave."""
    family = problem.family
    return family.may_have_peaks or (bool(problem.effects) and (family.has_edge or _is_inflated(problem)))


def _few_rows(problem: Problem) -> bool:
    return problem.n_rows < FEWEST_ROWS_EACH * problem.n_parameters


def _is_crowded(problem: Problem) -> bool:
    """Several variances, and few rows."""
    several = problem.n_parameters - problem.n_coefficients > 1
    return several and problem.n_rows <= MOST_ROWS and _few_rows(problem)


def _nearly_separated(solution: LikelihoodSolution) -> bool:
    """The fixed effects predict some responses, and miss so few that large random effects might predict them all."""
    separated = solution.unbounded is not None and solution.problem.family.response_kind != "numeric"
    return separated and solution.loglik > -2 * len(solution.x)


def _approximated_variance(solution: LikelihoodSolution) -> float:
    variances = variances_of_proportions(solution.problem, solution.x) if solution.method == "laplace" else {}
    return max(variances.values(), default=0.0)


def _approximates_worse(found: LikelihoodSolution, best: LikelihoodSolution) -> bool:
    """Laplace's approximation can rise again at a variance where the likelihood itself does not."""
    trials = found.problem.design.response.trials
    few_trials = trials is None or trials.mean() < 5
    return few_trials and _approximated_variance(found) > max(2 * _approximated_variance(best), HUGE_VARIANCE / 4)


def _hides_peaks(solution: LikelihoodSolution) -> bool:
    """Whether the likelihood is of a kind with peaks that no few starts are sure to find: spikes, corners or steps."""
    problem, family = solution.problem, solution.problem.family
    on_corner = family.has_edge and family.edge_note() in solution.notes
    stepped = solution.at_infinity or _approximated_variance(solution) > HUGE_VARIANCE
    return (_is_prone(problem) and _few_rows(problem)) or on_corner or stepped
