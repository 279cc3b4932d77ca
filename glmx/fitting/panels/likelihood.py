"""What the likelihoods on panels share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.fixed import FixedLikelihood
from glmx.fitting.guarded import guarded_mode
from glmx.fitting.newton import Point
from glmx.fitting.problem import Problem
from glmx.fitting.scaling import sized, vanishes_at_edge

# A panel with less than this share of its cluster's likelihood adds nothing to the derivatives.
NEGLIGIBLE = 1e-14


@dataclass(frozen=True)
class ByCluster:
    """Each outermost level's log-likelihood and scores, (level, parameter), and the total Hessian."""

    values: Floats
    scores: Floats
    hessian: Floats


class PanelLikelihood(ABC):
    """`tolerance` is the relative error allowed a panel. `softness` is the width of the edge of the link's domain."""

    exact_information = True

    def __init__(self, problem: Problem, softness: float, tolerance: float) -> None:
        self.problem, self.softness, self.tolerance = problem, softness, tolerance
        self.density = problem.density_with(softness=softness)

    @abstractmethod
    def integrate(self, x: Floats) -> ByCluster: ...

    def evaluate(self, x: Floats) -> Point:
        with np.errstate(all="ignore"):
            found = self.integrate(x)
        noise = self.tolerance * len(found.values) + 1e-14 * abs(self.density.constant.sum())
        return Point(float(found.values.sum()), found.scores.sum(axis=0), -found.hessian, noise)

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        point = self.evaluate(x)
        return point.value, point.gradient

    def information(self, x: Floats) -> Floats:
        return self.evaluate(x).information

    @np.errstate(all="ignore")
    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        problem, k = self.problem, self.problem.n_coefficients
        if vanishes_at_edge(problem, x) and not (x * sized(problem)).any():
            # A mean may lie on the edge itself, where the softened density has a slope that the true one has not.
            outer = min((effect.covariance.term for effect in problem.effects), key=lambda term: len(term.levels))
            rows = np.column_stack(FixedLikelihood(problem).by_cluster(x[:k]))
            sums = np.zeros((len(outer.levels), 1 + len(x)))
            np.add.at(sums[:, : 1 + k], outer.codes, rows)
            return sums[:, 0], sums[:, 1:]
        found = self.integrate(x)
        return found.values, found.scores

    def modes(self, x: Floats) -> list[Floats]:
        effects = self.problem.effects
        if not any(effect.covariance.root(x[effect.parameters]).any() for effect in effects):
            return [np.zeros((len(e.covariance.term.levels), e.covariance.size)) for e in effects]
        joint, mode = guarded_mode(self.problem, x)
        return joint.effects(x, mode.rows.u)
