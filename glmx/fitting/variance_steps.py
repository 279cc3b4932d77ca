"""Newton steps in the variances, for a likelihood whose parameters are their roots.

With many levels the log-likelihood is nearly quadratic in G. Near a variance of zero it is then quartic in G's root,
where Newton's method covers only a third of the way at each step.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from glmx.arrays import Floats
from glmx.covariance import GSide
from glmx.fitting.newton import Optimum, Point, maximize
from glmx.fitting.sparse.parameters import spans_of

MOST_STEPS = 4
# The work grows with the fourth power of their number.
MOST_PARAMETERS = 30
# A step to zero stops short by this share, since G has no derivative to invert where its root is singular.
SHORT = 1e-4


class Objective(Protocol):
    def __call__(self, z: Floats) -> Point: ...

    @property
    def linear_information(self) -> Floats:
        """At the last point, without the curvature that comes from squaring the root."""


def suits_variance_steps(effects: Sequence[GSide]) -> bool:
    is_small = sum(effect.n_free for effect in effects) <= MOST_PARAMETERS
    return is_small and all(effect.structure.linear_root for effect in effects)


def climb_in_variances(objective: Objective, effects: Sequence[GSide], z: Floats, tolerance: float) -> Optimum:
    """As `newton.maximize`, for a few steps. Where it does not converge, it ends no lower than it began."""
    squaring, point, steps = _squaring(effects), objective(z), 0
    while steps < MOST_STEPS and point.finite and np.linalg.cond(slopes := squaring @ z) < 1e14:
        local = np.tensordot(np.linalg.inv(slopes), squaring, 1)
        top = _top_of_quadratic(local, z, point.gradient, objective.linear_information)
        if top.converged and 2 * top.point.value < tolerance:
            return Optimum(top.x, replace(point, value=point.value + top.point.value), top.x - z, True, steps)
        moved = np.where(np.abs(top.x) < SHORT * np.abs(z), SHORT * z, top.x)
        if not (reached := objective(moved)).value > point.value:
            break
        z, point, steps = moved, reached, steps + 1
    return Optimum(z, point, np.zeros(len(z)), False, steps)


def _squaring(effects: Sequence[GSide]) -> Floats:
    """The second derivatives of G's entries, which are `squaring @ z @ z / 2`."""
    spans = spans_of(effects)
    squaring = np.zeros((spans[-1].stop,) * 3)
    for effect, own in zip(effects, spans):
        squaring[own, own, own] = np.stack([effect.standard(unit)[1] for unit in np.eye(effect.n_free)], axis=2)
    return squaring


def _top_of_quadratic(local: Floats, z: Floats, gradient: Floats, information: Floats) -> Optimum:
    """`local` squares a root into coordinates of G that move with the root at `z`."""

    def evaluate(root: Floats) -> Point:
        slopes = local @ root
        change = (slopes @ root - z) / 2
        left = gradient - information @ change
        curvature = slopes.T @ information @ slopes - np.tensordot(left, local, 1)
        return Point(float((gradient + left) @ change / 2), left @ slopes, curvature)

    return maximize(evaluate, z, max_iterations=30)
