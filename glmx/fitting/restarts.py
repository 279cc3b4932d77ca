"""Try other starts for a small model whose first climb may have failed or ended on a lower peak."""

from collections.abc import Callable, Iterator

import numpy as np

from glmx.arrays import Floats
from glmx.covariance.correlated import Correlated
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.peaks import HIGHER, has_peaks
from glmx.fitting.problem import Problem
from glmx.fitting.scaling import sized

# With more rows than this a lower peak is rare, and a restart is not cheap.
MOST_ROWS = 500
MOST_PRONE_ROWS = 20_000
# For each parameter. With fewer, some families have peaks too narrow for any start to find.
FEWEST_ROWS_EACH = 8
LIKELY_PEAKS = (
    "With so few rows, this family's likelihood often has several peaks. A few starts found only this one, but there "
    "may be a higher one."
)
SEVERAL_PEAKS = (
    "The likelihood has several peaks. This is the highest that a few starts found, and there may be a higher one; "
    "the data say little about a model this rich."
)


def with_restarts(
    fit: Callable[[Floats | None], LikelihoodSolution],
    finish: Callable[[LikelihoodSolution], LikelihoodSolution],
    problem: Problem,
) -> LikelihoodSolution:
    """`fit(None)`, unless another start converges to a higher point, or as high a one where that did not converge.

    `finish` takes over a climb that failed or is rough.
    """
    best = fit(None)
    if (starts := _restarts(best)) is None:
        return finish(best)
    heights = [best.loglik] * best.converged
    for start in starts:
        found = fit(start)
        if best.converged and found.loglik > best.loglik + 0.02:
            found = finish(found)
        heights += [found.loglik] * found.converged
        if found.converged and found.loglik > best.loglik + (100 * HIGHER if best.converged else -1e-3):
            best = found
    finished = finish(best)
    finished = noting_peaks(finished, heights or [finished.loglik])
    few_rows = problem.family.may_have_peaks and problem.n_rows < FEWEST_ROWS_EACH * problem.n_parameters
    if few_rows and finished.converged and SEVERAL_PEAKS not in finished.notes:
        finished.notes += (LIKELY_PEAKS,)
    return finished


def _restarts(first: LikelihoodSolution) -> Iterator[Floats] | None:
    problem = first.problem
    if not has_peaks(problem.placed):
        in_doubt = (problem.n_rows <= MOST_ROWS and _in_doubt(first)) or _traded_off(first)
        return _other_starts(first) if in_doubt else None
    # Correlations have a search of their own. It is by Laplace's approximation, which can miss a small variance.
    missed = first.method == "quad" and problem.n_rows <= MOST_ROWS and not (first.x * sized(problem)).any()
    return _other_correlations(problem) if missed else None


def _other_correlations(problem: Problem) -> Iterator[Floats]:
    start = default_start(problem)
    for covariance, own in problem.placed:
        if isinstance(structure := covariance.structure, Correlated):
            for angles in structure.other_angles():
                x = start.copy()
                x[own].reshape(covariance.n_groups, -1)[:, structure.n_variances :] = angles
                yield x


def noting_peaks(best: LikelihoodSolution, heights: list[float]) -> LikelihoodSolution:
    """`heights` are the log-likelihoods of the climbs that converged."""
    if best.converged and max(heights) - min(heights) > 0.02 and SEVERAL_PEAKS not in best.notes:
        best.notes += (SEVERAL_PEAKS,)
    return best


def _in_doubt(solution: LikelihoodSolution) -> bool:
    problem = solution.problem
    if not solution.converged:
        # A variance on its way to infinity goes there from every start, and every climb jams at an edge.
        return bool(np.abs(solution.x[problem.n_coefficients :]).max(initial=0) < 10) and not problem.family.has_edge
    n_effects = sum(len(e.covariance.term.levels) * e.covariance.size for e in problem.effects)
    nearly_saturated = "dispersion" in problem.blocks and problem.n_rows < n_effects + problem.n_coefficients
    return problem.family.may_have_peaks or nearly_saturated or _nearly_separated(solution)


def _traded_off(solution: LikelihoodSolution) -> bool:
    """An effect has vanished, and the scale or the extra zeros may have taken its place."""
    problem = solution.problem
    prone = problem.family.may_have_peaks or ("zero" in problem.blocks and "mean" in problem.blocks)
    several = len(problem.blocks) > 1 and problem.n_parameters - problem.n_coefficients > 1
    if problem.n_rows > (MOST_PRONE_ROWS if prone else MOST_ROWS if several else 0) or not solution.converged:
        return False
    return any(e.covariance.at_boundary(solution.x[e.parameters])[1] for e in problem.effects)


def _nearly_separated(solution: LikelihoodSolution) -> bool:
    """The fixed effects predict some responses, and miss so few that large random effects might predict them all."""
    separated = solution.unbounded is not None and solution.problem.family.response_kind != "numeric"
    return separated and solution.loglik > -2 * len(solution.x)


def _other_starts(solution: LikelihoodSolution) -> Iterator[Floats]:
    """Small effects; large ones with little noise; correlations of each sign; and the first fit with less shape."""
    problem, first = solution.problem, solution.x
    x = default_start(problem)
    sds, covariances = np.zeros((2, len(x)))
    for _, own in problem.placed:
        sds[own] = x[own]
        covariances[own] = (x[own] == 0) * x[own].max()
    moves = {part: np.zeros(len(x)) for part in ("dispersion", "shape")}
    for part in moves.keys() & problem.blocks.keys():
        moves[part][problem.blocks[part].coefficients] = problem.blocks[part].basis.project(3.0)
    noise = -problem.family.weight_power * moves["dispersion"]
    yield x - 0.8 * sds
    yield x + sds - noise - moves["shape"]
    if solution.converged and _nearly_separated(solution):
        yield 8 * x
    if covariances.any():
        yield x + covariances
        yield x - covariances
    if moves["shape"].any():
        yield from (first - moves["shape"] - share * noise for share in (0.0, 0.1))
    if problem.family.may_have_peaks and solution.converged and not problem.family.has_edge:
        # These families' peaks lie in no direction that can be named.
        moves_at_random = 0.4 * np.random.default_rng(0).normal(size=(2, len(x)))
        yield from first + np.concatenate([moves_at_random, -moves_at_random])
