"""Which parameters set the size of the mean's predictor, and whether its random part has vanished."""

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.problem import Effect, Problem

# Standard deviations below this, in the predictor's units, are on their way to zero.
VANISHED = 1e-3


def sized(problem: Problem) -> Floats:
    """1 for each parameter that grows in proportion to the mean's random effects, and 0 for the others."""
    mask = np.zeros(problem.n_parameters)
    for effect in problem.effects:
        mask[effect.parameters] = effect.covariance.proportional * _in_mean(problem, effect)
    return mask


def proportional(problem: Problem) -> Floats:
    """The same, for the mean's whole predictor."""
    mask = sized(problem)
    mask[problem.blocks["mean"].coefficients] = 1
    return mask


def scaled(problem: Problem, x: Floats, factor: float) -> Floats:
    """The parameters at which the mean's predictor is `factor` times as large."""
    return x * factor ** proportional(problem) if "mean" in problem.blocks else x


def vanishes_at_edge(problem: Problem, x: Floats) -> bool:
    """Whether the link's domain has an edge, and the effects are all in the mean and all but zero."""
    in_mean = all(_in_mean(problem, effect) for effect in problem.effects)
    return problem.family.has_edge and in_mean and bool(np.abs(x * sized(problem)).max() < VANISHED)


def _in_mean(problem: Problem, effect: Effect) -> bool:
    return problem.family.effect_carriers[effect.predictor][0] == "mean"
