"""Starts from which the climb of a likelihood may reach another peak."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.fixed import FixedLikelihood
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.peaks import MOST_ALONE, deviations, other_shares
from glmx.fitting.problem import Problem
from glmx.fitting.starts import start_coefficients, start_with_effects
from glmx.fitting.within import step_to_within


@np.errstate(all="ignore")
def starts_from_within(problem: Problem, first: Floats) -> list[tuple[str, Floats]]:
    """Each grouping within which the slopes contradict the fit at `first`, and a start at those slopes."""
    starts = []
    for effect in problem.effects:
        predictor = problem.predictors[effect.predictor]
        # The columns of an ordinal model's thresholds depend on the response.
        slopes = slice(len(problem.family.categories or ()) * problem.family.shares_slopes, None)
        scores_of = partial(_scores, problem, first, effect.predictor)
        if (step := step_to_within(predictor.matrix[:, slopes], effect.covariance.term, scores_of)) is not None:
            x, covariance, shifts = first.copy(), effect.covariance, predictor.matrix[:, slopes] @ step
            x[predictor.coefficients[slopes]] += step
            # The effects take back what the step adds between levels.
            x[effect.parameters] = covariance.start(shifts.std() / np.sqrt(np.mean(covariance.columns[:, 0] ** 2)))
            starts.append((covariance.term.name, x))
    return starts


def _scores(problem: Problem, x: Floats, own: int, rows: Ints | slice) -> tuple[Floats, Floats]:
    density = problem.density_with(rows)
    kernel = density.kernel()
    out = kernel(density.data, problem.fixed_predictors(x, rows))
    return out[kernel.first[own]], np.abs(out[kernel.second[own, own]])


def starts_at_zero(first: LikelihoodSolution) -> Iterator[Floats]:
    """Without each standard deviation that is within two errors of 0. A climb leaves that bound unless it is a peak."""
    sds = np.abs(deviations(first.problem.placed, first.x))
    for covariance, own in first.problem.placed:
        sds[own] *= covariance.start(1.0) != 0
    for place in np.flatnonzero((sds > 0) & (sds**2 < 4 * first.joint_covariance.diagonal()))[:MOST_ALONE]:
        yield np.where(np.arange(len(sds)) == place, 0.0, first.x)


def other_starts(problem: Problem, first: Floats, at_random: bool) -> Iterator[Floats]:
    """`first` is where the climb from the default start ended. `at_random` is for peaks in no known direction."""
    usual, less_noise = default_start(problem), _less_noise(problem)
    if problem.effects:
        yield from other_shares(problem.placed, usual, less_noise)
        # This follows every row, where a fit without the effects follows the few largest.
        unfitted = start_with_effects(problem, start_coefficients(FixedLikelihood(problem))[0])
        yield unfitted + 2 * (deviations(problem.placed, usual) + less_noise)
    if "shape" in problem.blocks:
        # A Tweedie density has spikes at powers near 1, and their spacing is the scale.
        spiky = first - _shift(problem, "shape", 3.0)
        yield from (spiky + share * less_noise for share in (0.0, 0.07, 0.2))
    if at_random:
        rng, count = np.random.default_rng(0), 2 if problem.effects else 8
        near = 0.4 * rng.normal(size=(count, len(first)))
        yield from first.clip(-20, 20) + np.concatenate([near, -near])
        yield from (usual + (1 + k / 3) * rng.normal(size=len(first)) for k in range(count))


def _shift(problem: Problem, part: str, by: float) -> Floats:
    """The move that adds to a part's predictor in every row."""
    move = np.zeros(problem.n_parameters)
    if block := problem.blocks.get(part):
        move[block.coefficients] = block.basis.project(by)
    return move


def _less_noise(problem: Problem) -> Floats:
    move = _shift(problem, "dispersion", 2 * problem.family.weight_power)
    return move - _shift(problem, "zero", 2.0) if "mean" in problem.blocks else move
