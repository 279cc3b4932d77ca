"""The uncertainty of predicted random effects, from the curvature of the joint density at its mode."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.guarded import guarded_mode
from glmx.fitting.laplace_joint import Joint
from glmx.fitting.problem import Problem
from glmx.fitting.solution import EffectErrors
from glmx.fitting.sparse import Factor, Layout, System, absorb
from glmx.fitting.sparse.layout import gather


def effect_errors(problem: Problem, x: Floats, modes: Sequence[Floats] | None = None) -> EffectErrors:
    """For a likelihood fit at `x`. `modes`, in the user's units, start the search for the mode."""
    joint = Joint(problem)
    with np.errstate(all="ignore"):
        mode = joint.mode(x, [] if modes is None else [joint.standardized(x, modes)])
    if mode is None:
        joint, mode = guarded_mode(problem, x)
    fitted, _ = absorb(mode.system, joint.design_products(mode.rows.out))
    return CurvatureErrors(mode.system, fitted, [covariance.transform for covariance in joint.covariances])


class CurvatureErrors:
    """The conditional covariance is `scale` L H^-1 L'. `fitted` is H^-1 L'Z'WX, a row for each coefficient."""

    def __init__(self, system: System, fitted: Floats, transforms: Sequence[Floats], scale: float = 1.0) -> None:
        self._system, self._transforms, self._scale = system, transforms, scale
        self.sensitivity = system.factor.in_user_units(-fitted, transforms)

    @cached_property
    def _covariance(self) -> Floats:
        return self._system.covariance()

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        codes = [np.asarray(own, dtype=np.int64) for own in codes]
        layout, covariance = self._system.layout, self._covariance
        cells = _cells(layout, codes)
        if any((cell < 0).any() for _, cell in cells):
            layout, covariance = self._widened(codes)
            cells = _cells(layout, codes)
        columns = [transform.T @ np.transpose(own) for transform, own in zip(self._transforms, rows)]
        variance = np.zeros(len(codes[0]))
        for pair, (used, cell) in zip(layout.pairs, cells):
            left, right = (columns[t].take(used, axis=1) for t in (pair.s, pair.t))
            share = np.zeros(len(used))
            gather(cell.astype(np.uint32), left, right, pair.block(covariance), 1.0 + (pair.s != pair.t), share)
            variance[used] += share
        return self._scale * np.maximum(variance, 0)

    def _widened(self, codes: list[Ints]) -> tuple[Layout, Floats]:
        """The covariance also where levels meet that never do in the data."""
        system = self._system
        layout = Layout(system.layout.terms, also=codes)
        crossproduct = np.zeros(layout.pairs[-1].entries.stop)
        for old, new in zip(system.layout.pairs, layout.pairs):
            cells = layout.find_cells(new, old.s_levels, old.t_levels)
            new.block(crossproduct)[..., cells] = old.block(system.crossproduct)
        return layout, System(Factor(layout, system.factor.blocks), crossproduct).covariance()


def _cells(layout: Layout, codes: list[Ints]) -> list[tuple[Ints, Ints]]:
    """For each pair of terms, the rows that have a level of both, and their cells; -1 where there is none."""
    found = []
    for pair in layout.pairs:
        used = np.flatnonzero((codes[pair.s] >= 0) & (codes[pair.t] >= 0))
        found.append((used, layout.find_cells(pair, codes[pair.s][used], codes[pair.t][used])))
    return found
