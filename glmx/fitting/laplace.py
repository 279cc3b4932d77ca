"""The Laplace approximation for any mix of crossed and nested effects, with its exact gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitting.density import Density
from glmx.fitting.fixed import weighted_cross_products
from glmx.fitting.laplace_joint import Expansion, Joint, refuse_without_mode
from glmx.fitting.newton import Optimum, Point, information_along_axes
from glmx.fitting.problem import Problem
from glmx.fitting.sparse import Outer, Rooted, absorb, leftover, marginal_products, maximize_covariances
from glmx.fitting.sparse.cholesky import solve_definite

# Numbers held at once while the information is differenced.
BATCH = 16_000_000
# With rows of this precision on average, as counts this large have, rounding shows in short differences.
PRECISE_ROWS = 1e5


@dataclass(frozen=True)
class Slopes:
    """The approximation, and its derivatives in each row's predictors and in L, all through the mode."""

    value: float
    in_rows: Floats
    outers: list[Outer]
    in_factor: list[Floats]


class Laplace:
    """The joint log density at the mode, less half the log-determinant of its observed curvature there."""

    exact_information = False

    def __init__(self, problem: Problem, density: Density | None = None) -> None:
        for effect in problem.effects:
            if (term := effect.covariance.term).structure == "t":
                raise GlmxError(f'The Student-t effects of {term.name} need quadrature. Use method="quad".')
        self.problem = problem
        self.joint = Joint(problem, third_order=True, density=density)
        self._x = np.empty(0)
        self._last: Expansion | None = None
        # How the mode moved with each parameter, where that was last worked out.
        self._drift: Floats | None = None

    def evaluate(self, x: Floats) -> Point:
        with np.errstate(all="ignore"):
            if mode := self._mode(x):
                slopes = self._slopes(mode)
                through_predictors = float(np.linalg.norm(slopes.in_rows * mode.fixed))
                noise = 1e-11 + 1e-14 * abs(self.joint.constant) + 1e-15 * through_predictors
                point = Point(slopes.value, self._gradient(mode, slopes), self._approximate(mode, slopes), noise)
                if point.finite:
                    return point
        self._drift = None
        return Point(-np.inf, np.zeros(len(x)), np.eye(len(x)))

    def maximize(self, start: Floats, tolerance: float = 1e-9, max_iterations: int = 200) -> Optimum:
        """As `newton.maximize` on `evaluate`, but much faster where an unstructured covariance is nearly singular."""
        covariances = self.joint.covariances
        return maximize_covariances(self.evaluate, self._evaluate_with, covariances, start, tolerance, max_iterations)

    def _evaluate_with(self, roots: Sequence[Rooted]) -> Callable[[Floats], Point]:
        other = copy(self)
        other.joint, other._last, other._drift = copy(self.joint), None, None
        other.joint.roots = roots
        return other.evaluate

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            if mode := self._mode(x):
                slopes = self._slopes(mode)
                gradient = self._gradient(mode, slopes)
                if np.isfinite(slopes.value + gradient.sum()):
                    return slopes.value, gradient
        return -np.inf, np.zeros(len(x))

    def information(self, x: Floats) -> Floats:
        """Differences of the exact gradient. The mode follows its tangent, so none is searched for, and the products
        with X are made for many parameters at once."""
        with np.errstate(all="ignore"):
            mode = self._mode(x)
            if mode is None:
                return np.full((len(x), len(x)), np.nan)
            slopes = self._slopes(mode)
            guide = self._approximate(mode, slopes)
            if np.abs(mode.rows.out[self.joint.kernel.second[0, 0]]).mean() > PRECISE_ROWS:
                return information_along_axes(lambda near: self.value_and_gradient(near)[1], x, guide)
            errors = 1 / np.sqrt(np.abs(guide.diagonal()))
            steps = np.maximum(np.fmin(1e-5 * errors, 1e-6 * max(1, np.abs(x).max())), 1e-9 * np.abs(x))
            batches = np.array_split(np.arange(len(x)), min(len(x), 1 + len(x) * mode.fixed.size // BATCH))
            changes = np.concatenate([self._changes(x, mode, slopes, batch, steps) for batch in batches])
            changes /= steps[:, None]
        return -(changes + changes.T) / 2

    def modes(self, x: Floats) -> list[Floats]:
        mode = self._required_mode(x)
        return self.joint.effects(x, mode.rows.u + mode.step)

    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        joint, layout = self.joint, self.joint.layout
        outer = min(range(len(layout.terms)), key=lambda t: layout.terms[t].n_levels)
        holders = [self._holders(t, outer) for t in range(len(layout.terms))]
        mode = self._required_mode(x)
        slopes = self._slopes(mode)
        codes, count = layout.terms[outer].codes, layout.terms[outer].n_levels
        of_effect = np.concatenate(
            [np.repeat([holder], term.width, 0).ravel() for holder, term in zip(holders, layout.terms)]
        )
        log_densities, log_pivots = self._terms(mode)
        values: Floats = np.bincount(codes, log_densities + joint.density.constant, count)
        values -= np.bincount(of_effect, mode.rows.u**2, count) / 2
        values -= np.bincount(of_effect[layout.fill.order], log_pivots, count) / 2
        in_columns = [
            np.bincount(codes, own * column, count)
            for own, predictor in zip(slopes.in_rows, self.problem.predictors)
            for column in predictor.matrix.T
        ]
        shares = mode.factor.gradient_by_level(slopes.outers)
        in_free = [np.bincount(holder, column, count) for holder, share in zip(holders, shares) for column in share.T]
        return values, np.vstack([joint.selection.T @ np.reshape(in_columns, (-1, count)), in_free]).T

    def _terms(self, mode: Expansion) -> tuple[Floats, Floats]:
        """The rows' log densities, and the terms of the log-determinant."""
        return mode.rows.out[0], mode.system.log_pivots()

    def _holders(self, t: int, outer: int) -> Ints:
        holders = self.joint.layout.enclosing(t, outer)
        if holders is None:
            inside, outside = (self.joint.covariances[k].term.name for k in (t, outer))
            raise GlmxError(
                f"The effects of {inside} are crossed with those of {outside}, so the data do not fall into "
                "independent clusters. Use model-based errors, or a model whose random effects nest."
            )
        return holders

    def _required_mode(self, x: Floats) -> Expansion:
        with np.errstate(all="ignore"):
            return self._mode(x) or refuse_without_mode()

    def _mode(self, x: Floats) -> Expansion | None:
        starts = []
        if self._last is not None:
            if np.array_equal(x, self._x):
                return self._last
            starts = [self._last.rows.u + self._last.step]
            if self._drift is not None:
                move = (x - self._x) @ self._drift
                starts = [starts[0] + move] + starts * bool(np.abs(move).max() > 1)
        mode = self.joint.mode(x, starts)
        if mode is not None:
            self._x, self._last = x.copy(), mode
        return mode

    def _slopes(self, mode: Expansion) -> Slopes:
        joint, factor, system, out = self.joint, mode.factor, mode.system, mode.rows.out
        kernel = joint.kernel
        # The determinant depends on each row's predictors through its weights.
        covariance = system.covariance()
        leverage = {predictors: np.zeros(out.shape[1]) for predictors in set(joint.pair_predictors)}
        for pair, predictors in zip(joint.layout.pairs, joint.pair_predictors):
            joint.layout.quadratic_form(pair, covariance, leverage[predictors])
        in_rows = np.zeros(mode.fixed.shape)
        for (a, b), own in leverage.items():
            own /= 2
            for total, third in zip(in_rows, kernel.third[a, b]):
                total += own * out[third]
        # One solve carries that through the mode, and makes up for the step that the search left.
        pull = factor.times(joint.from_rows(in_rows), transpose=True)
        adjoint = system.solve(pull[None].copy())[0] + mode.step
        shift = joint.add_effects(np.zeros(mode.fixed.shape), factor.times(adjoint))
        for c, total in enumerate(in_rows):
            total += out[kernel.first[c]]
            for a in joint.random:
                total += out[kernel.second[c, a]] * shift[a]
        outers = factor.outers(np.array([joint.from_rows(in_rows), mode.score]), np.array([mode.rows.u, adjoint]))
        outers += system.determinant_slope()
        value = mode.rows.value + joint.constant + (mode.decrement - system.log_determinant) / 2 + pull @ mode.step
        return Slopes(float(value), in_rows, outers, factor.total(outers))

    def _gradient(self, mode: Expansion, slopes: Slopes) -> Floats:
        return np.concatenate([self.joint.in_coefficients(slopes.in_rows), mode.factor.gradient(slopes.in_factor)])

    def _approximate(self, mode: Expansion, slopes: Slopes) -> Floats:
        """The average information of the working linear model. It also gives the drift of the mode."""
        joint, factor, system, out = self.joint, mode.factor, mode.system, mode.rows.out
        second, columns = joint.kernel.second, [predictor.matrix.T for predictor in self.problem.predictors]
        products = joint.design_products(out)
        fitted, lost = absorb(system, products)
        hessian = weighted_cross_products(columns, lambda a, b: out[second[a, b]])
        fixed = -joint.selection.T @ hessian @ joint.selection - lost
        working = factor.working_effects(mode.score)
        working_fitted, average = marginal_products(system, working)
        direct = factor.each_derivative([first.swapaxes(2, 3) for first in factor.first], mode.score)
        self._drift = np.concatenate([-fitted, direct - working_fitted])

        cross = leftover(system, products, fitted) @ working.T
        _, solved, failed = solve_definite(fixed, cross)
        shared = np.zeros(average.shape) if failed else cross.T @ solved
        free = factor.information((average - shared) / 2, slopes.in_factor) + shared
        return np.concatenate([np.concatenate([fixed, cross], axis=1), np.concatenate([cross.T, free], axis=1)])

    def _changes(self, x: Floats, mode: Expansion, slopes: Slopes, batch: Ints, steps: Floats) -> Floats:
        """The change of the gradient for a step in each parameter of `batch`."""
        joint = self.joint
        assert self._drift is not None
        in_rows = np.full((len(mode.fixed), len(batch), mode.fixed.shape[1]), np.nan)
        in_free = np.full((len(batch), len(x) - self.problem.n_coefficients), np.nan)
        for k, j in enumerate(batch):
            fixed, factor = mode.fixed.copy(), mode.factor
            for values, predictor in zip(fixed, self.problem.predictors):
                for column in np.flatnonzero(predictor.coefficients == j):
                    values += steps[j] * predictor.matrix[:, column]
            if j >= self.problem.n_coefficients:
                factor = joint.factor(x + steps * (np.arange(len(x)) == j))
            rows = joint.rows(fixed, factor, mode.rows.u + steps[j] * self._drift[j])
            moved = joint.expand(fixed, factor, rows)
            if moved is not None and moved.concave:
                there = self._slopes(moved)
                np.subtract(there.in_rows, slopes.in_rows, out=in_rows[:, k])
                in_free[k] = factor.gradient(there.in_factor)
        return np.concatenate(
            [joint.in_coefficients(in_rows), in_free - mode.factor.gradient(slopes.in_factor)], axis=1
        )
