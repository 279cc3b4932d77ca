"""The mode of the effects where a plain search finds none: on the edge of a link's domain, or at a huge variance."""

from __future__ import annotations

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.laplace_joint import Expansion, Joint, refuse_without_mode
from glmx.fitting.problem import Problem
from glmx.fitting.scaling import scaled
from glmx.fitting.starts import edge_unit

# Each search starts where the last ended. Softness is in the predictor's units.
SOFTNESSES = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
SHRINKAGES = (1e-4, 1e-3, 1e-2, 0.1, 1.0)


def barrier_weights(problem: Problem) -> Floats:
    """Worth one row for each level of the finest grouping."""
    counts = [np.bincount(effect.covariance.term.codes)[effect.covariance.term.codes] for effect in problem.effects]
    return 1 / np.min(counts, axis=0)


def guarded_mode(problem: Problem, x: Floats) -> tuple[Joint, Expansion]:
    return guarded_mode_or_none(problem, x) or refuse_without_mode()


@np.errstate(all="ignore")
def guarded_mode_or_none(problem: Problem, x: Floats) -> tuple[Joint, Expansion] | None:
    """Under a weak barrier if the link's domain has an edge."""
    unit = edge_unit(problem)
    if problem.family.has_edge:
        barred = problem.density_with(barrier=barrier_weights(problem))
        stages = [(problem.density_with(softness=unit * softness), x) for softness in SOFTNESSES] + [(barred, x)]
    else:
        stages = [(problem.density_with(softness=unit), scaled(problem, x, factor)) for factor in SHRINKAGES]
    starts, found = [], None
    for density, at in stages:
        joint = Joint(problem, density=density)
        if mode := joint.mode(at, starts):
            starts, found = [mode.rows.u], (joint, mode) if np.array_equal(at, x) else None
    return found
