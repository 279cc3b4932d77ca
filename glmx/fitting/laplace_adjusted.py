"""Laplace's approximation where the usual one has no maximum: the mode is on an edge, or the density is not concave.

The usual one is then undefined, or infinite where the curvature at the mode vanishes. This one takes the expected
curvature, which is positive, and expands about the point where the approximation itself is highest. Since the
curvature is made to grow without limit at an edge, that point lies inside.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.guarded import guarded_mode_or_none
from glmx.fitting.laplace import Laplace, Slopes
from glmx.fitting.laplace_joint import Expansion, Joint
from glmx.fitting.newton import information_along_axes
from glmx.fitting.problem import Problem
from glmx.fitting.sparse import FreeFactor, System
from glmx.symbolic.expression import Value, evaluate, symbol

MOST_ROWS = 50_000
MAX_STEPS = 200
MEMORY = 12
# The squared length of the last step, in conditional standard deviations.
TOLERANCE = 1e-15


@dataclass(frozen=True)
class _Centre(Expansion):
    """The rows' density has lost half their leverage times their curvature, which has the slopes of the determinant."""

    determinant: System
    in_rows: Floats
    value: float


def suits_adjustment(problem: Problem) -> bool:
    return (
        problem.n_rows <= MOST_ROWS
        and not problem.family.categories
        and all(problem.predictors[e.predictor].name == "mean" for e in problem.effects)
    )


class AdjustedLaplace(Laplace):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.joint = Joint(problem, density=problem.density_with(leverage=0.0))

    @cached_property
    def _curvature(self) -> Value:
        names = ["y", "trials", *(predictor.name for predictor in self.problem.predictors)]
        return self.problem.family.curvature(symbol("y"), {name: symbol(name) for name in names})

    def __getstate__(self) -> dict[str, object]:
        """Expressions do not pickle."""
        return {name: value for name, value in vars(self).items() if name != "_curvature"}

    def information(self, x: Floats) -> Floats:
        return information_along_axes(lambda near: self.value_and_gradient(near)[1], x, self.evaluate(x).information)

    def _mode(self, x: Floats) -> Expansion | None:
        if self._last is not None and np.array_equal(x, self._x):
            return self._last
        fixed, factor = self.problem.fixed_predictors(x), self.joint.factor(x)
        starts = [np.zeros(self.joint.size)] if self._last is None else [self._last.rows.u]
        if self._last is not None and self._drift is not None:
            starts.append(starts[0] + (x - self._x) @ self._drift)
        near = [centre for u in starts if (centre := self._centre(fixed, factor, u))]
        # The softened search knows the covariances in their own parameters only.
        if (
            not near
            and self.joint.roots is self.joint.covariances
            and (inside := guarded_mode_or_none(self.problem, x))
        ):
            near = [centre for u in [inside[1].rows.u] if (centre := self._centre(fixed, factor, u))]
        found = self._climb(max(near, key=lambda centre: centre.value)) if near else None
        if found:
            self._x, self._last = x.copy(), found
        return found

    def _centre(self, fixed: Floats, factor: FreeFactor, u: Floats) -> _Centre | None:
        problem, joint, layout = self.problem, copy(self.joint), self.joint.layout
        response, multiplier = problem.design.response, 1.0 if problem.multiplier is None else problem.multiplier
        at = dict(zip((p.name for p in problem.predictors), joint.add_effects(fixed.copy(), factor.times(u))))
        at |= {"y": response.values, "trials": 1.0 if response.trials is None else response.trials}
        weights = evaluate([self._curvature], at)[0] * multiplier * np.ones(problem.n_rows)
        determinant = System(factor, layout.crossproduct([weights] * len(layout.pairs)))
        if not determinant.definite:
            return None
        leverage, covariance = np.zeros(problem.n_rows), determinant.covariance()
        for pair in layout.pairs:
            layout.quadratic_form(pair, covariance, leverage)
        joint.density = problem.density_with(leverage=leverage)
        rows = joint.rows(fixed, factor, u)
        here = joint.expand(fixed, factor, rows) if rows.value > -np.inf else None
        if here is None:
            return None
        value = rows.value + joint.constant + (leverage @ weights - determinant.log_determinant) / 2
        return _Centre(**vars(here), determinant=determinant, in_rows=rows.out[0] + leverage * weights / 2, value=value)

    def _climb(self, here: _Centre) -> _Centre | None:
        """Newton's steps hold the leverages still. Recent changes of the gradient correct for that, as in L-BFGS."""
        secants: list[tuple[Floats, Floats]] = []
        for _ in range(MAX_STEPS):
            if here.decrement < TOLERANCE:
                return here
            gradient = _gradient(here)
            step = _corrected_step(here.system, gradient, secants)
            slack = 1e-13 * (abs(here.value) + abs(self.joint.constant) + 1)
            for length in 0.3 ** np.arange(25):
                there = self._centre(here.fixed, here.factor, here.rows.u + length * step)
                if there and there.value - here.value >= 0.01 * length * (step @ gradient) - slack:
                    break
            else:
                break
            if here.decrement < there.decrement < 1e-11:
                break
            move, change = length * step, gradient - _gradient(there)
            secants = [*secants[1 - MEMORY :], (move, change)] if move @ change > 0 else []
            here = there
        return here if here.decrement < 1e-9 else None

    def _slopes(self, mode: Expansion) -> Slopes:
        """The approximation is stationary in the centre, so its movement adds nothing."""
        assert isinstance(mode, _Centre)
        outers = mode.factor.outers(mode.score[None], mode.rows.u[None]) + list(mode.determinant.determinant_slope())
        return Slopes(mode.value, mode.rows.out[self.joint.kernel.first], outers, mode.factor.total(outers))

    def _terms(self, mode: Expansion) -> tuple[Floats, Floats]:
        assert isinstance(mode, _Centre)
        return mode.in_rows, mode.determinant.log_pivots()


def _gradient(centre: _Centre) -> Floats:
    return centre.factor.times(centre.score, transpose=True) - centre.rows.u


def _corrected_step(system: System, gradient: Floats, secants: list[tuple[Floats, Floats]]) -> Floats:
    if not secants:
        return system.solve(gradient[None].copy())[0]
    move, change = secants[-1]
    along = move @ gradient / (move @ change)
    step = _corrected_step(system, gradient - along * change, secants[:-1])
    return step + (along - change @ step / (move @ change)) * move
