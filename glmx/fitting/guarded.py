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


def barrier_weights(problem: Problem) -> Floats:
    """Worth one row for each level of the finest grouping."""
    counts = [np.bincount(effect.covariance.term.codes)[effect.covariance.term.codes] for effect in problem.effects]
    return 1 / np.min(counts, axis=0)


def guarded_mode(problem: Problem, x: Floats) -> tuple[Joint, Expansion]:
    return guarded_mode_or_none(problem, x) or refuse_without_mode()


@np.errstate(all="ignore")
def guarded_mode_or_none(problem: Problem, x: Floats) -> tuple[Joint, Expansion] | None:
    """Under a weak barrier if the link's domain has an edge."""
    return _inside_edge(problem, x) if problem.family.has_edge else _far_out(problem, x)


def _inside_edge(problem: Problem, x: Floats) -> tuple[Joint, Expansion] | None:
    """Harden the edge by stages. With no variance a mean can lie on the edge, where only a soft one is finite."""
    unit, found = edge_unit(problem), None
    densities = [problem.density_with(softness=unit * softness) for softness in SOFTNESSES]
    for density in (*densities, problem.density_with(barrier=barrier_weights(problem))):
        joint = Joint(problem, density=density)
        if mode := joint.mode(x, [found[1].rows.u] if found else []):
            found = joint, mode
    return found


def _far_out(problem: Problem, x: Floats) -> tuple[Joint, Expansion] | None:
    """Double the predictor from a size of 1. Each doubling moves the mode about half as far as the last."""
    joint = Joint(problem, density=problem.density_with(softness=1.0))
    u, move, mode = np.zeros(joint.size), np.zeros(joint.size), None
    for halvings in range(int(np.log2(np.nanmax([*np.abs(x), 1.0]))), -1, -1):
        if mode := joint.mode(scaled(problem, x, 0.5**halvings), [u, u + move / 2]):
            u, move = mode.rows.u, mode.rows.u - u
    return (joint, mode) if mode else None
