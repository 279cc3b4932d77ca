"""The marginal likelihood by quadrature."""

from __future__ import annotations

import numpy as np

from glmx.arrays import Floats
from glmx.fitting.newton import Point, information_by_differences
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature.batch import CLOSE_MODE, EXACT_MODE, ROUGH_MODE, Batch, Integrals, Request
from glmx.fitting.quadrature.limits import batch_rows
from glmx.fitting.quadrature.loadings import Loadings
from glmx.fitting.quadrature.posterior import Rule, rule
from glmx.fitting.quadrature.tree import Nesting, Tree
from glmx.jit import in_threads

# With fixed nodes, the mean defect of a group is about the relative error of the information, and the total defect
# over the root of the number of groups bounds the shift of the estimates in standard errors.
GROUP_DEFECT = 3e-4
TOTAL_DEFECT = 0.02
VISIBLE_DEFECT = 0.01
LAST_STEPS = 0.02


class Quadrature:
    """`points` and `moving_nodes` may be changed between calls.

    Without `moving_nodes` the derivatives treat the nodes as fixed, which is right once there are enough of them.
    `fixed_nodes_suffice` says whether that held at the last evaluation.
    """

    batch_type = Batch
    can_move_nodes = True

    def __init__(self, problem: Problem, nesting: Nesting, points: int, moving_nodes: bool = False) -> None:
        self.problem, self.nesting = problem, nesting
        self.points, self.moving_nodes = points, moving_nodes
        # At the last evaluation, and its points and loadings.
        self._defect, self._last = 0.0, (0, np.empty(0))
        self._layout = Loadings(problem, nesting)
        trees = list(nesting.trees(batch_rows(nesting)))
        density = problem.density

        def batch(job: tuple[slice, Tree]) -> Batch:
            leaves, tree = job
            top_levels = tree.at_groups(0, nesting.levels[0, leaves])
            return self.batch_type(self._layout, density, tree, nesting.rows_of(leaves), top_levels)

        self._batches = in_threads(batch, trees)
        self._n_groups = sum(len(first) for _, tree in trees for first in tree.first_leaves)
        self.rounding = 1e-14 * abs(float(problem.density.constant.sum()))

    @property
    def exact_information(self) -> bool:
        return not self.moving_nodes or self._defect < GROUP_DEFECT * self._n_groups

    @property
    def fixed_nodes_suffice(self) -> bool:
        return self._defect < min(GROUP_DEFECT * self._n_groups, TOTAL_DEFECT * self._n_groups**0.5)

    @property
    def sharpness(self) -> float:
        """The largest precision of a standardised effect, given the data, at the last evaluation."""
        return max(batch.sharpness for batch in self._batches)

    @property
    def _exact_modes(self) -> bool:
        return self.moving_nodes

    def _mode_tolerance(self, loadings: Floats) -> float:
        """The value of a rule that is visibly inexact depends on its centre, which matters at the end of a climb."""
        if self._exact_modes:
            return EXACT_MODE
        points, before = self._last
        inexact = self._defect > VISIBLE_DEFECT and points == self.points
        return CLOSE_MODE if inexact and np.abs(loadings - before).max() < LAST_STEPS else ROUGH_MODE

    def _rules(self) -> list[Rule]:
        return [rule(self.points)] * self.nesting.dimension

    def _integrate(self, loadings: Floats, order: int, level_weights: Floats | None = None) -> list[Integrals] | None:
        kernel = self.problem.density.kernel()
        tolerance = self._mode_tolerance(loadings)
        request = Request(loadings, self._rules(), order, self.moving_nodes, tolerance, kernel, level_weights)
        results = in_threads(lambda batch: batch.integrate(request), self._batches)
        found = [result for result in results if result is not None]
        return found if len(found) == len(results) else None

    def value(self, x: Floats) -> float:
        results = self._integrate(self._layout.at(x)[0], 0)
        return sum(float(result.values.sum()) for result in results) if results else -np.inf

    def evaluate(self, x: Floats, order: int = 2, level_weights: Floats | None = None) -> Point:
        """With `level_weights`, the sum over the outermost levels is weighted."""
        loadings, jacobian = self._layout.at(x)
        results = self._integrate(loadings, order, level_weights)
        information = np.zeros((len(x), len(x)))
        if results is None:
            return Point(-np.inf, np.full(len(x), np.nan), information)
        value, gradient, defect = 0.0, np.zeros(len(loadings)), 0.0
        for batch, result in zip(self._batches, results):
            weights = batch.ones if level_weights is None else level_weights[batch.top_levels]
            value += float(result.values @ weights)
            gradient += np.asarray(result.scores) @ weights
            defect += result.defect
        self._defect, self._last = defect, (self.points, loadings)
        if order == 2:
            information = -self._layout.hessian_in_x(x, jacobian, gradient, sum(result.hessian for result in results))  # type: ignore[arg-type, misc]
        noise = self.rounding + (0.0 if self.moving_nodes else min(defect, VISIBLE_DEFECT))
        return Point(value, gradient @ jacobian, information, noise)

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        point = self.evaluate(x, order=1)
        return point.value, point.gradient

    def information(self, x: Floats) -> Floats:
        point = self.evaluate(x)
        if self.exact_information:
            return point.information
        steps = 1e-5 / np.sqrt(np.maximum(np.abs(point.information.diagonal()), 1.0))
        return information_by_differences(lambda near: self.value_and_gradient(near)[1], x, steps, point.gradient)

    def modes(self, x: Floats) -> list[Floats]:
        loadings, kernel = self._layout.at(x)[0], self.problem.density.kernel()
        with np.errstate(all="ignore"):
            in_threads(lambda batch: batch.find_modes(kernel, loadings), self._batches)
        slots = np.split(
            np.concatenate([batch.modes for batch in self._batches], axis=1), np.cumsum(self.nesting.sizes)
        )
        modes = {}
        for j, levels, own in zip(self.nesting.effects, self.nesting.levels, slots):
            effect = self.problem.effects[j]
            u = np.zeros((len(effect.covariance.term.levels), len(own)))
            u[levels] = own.T
            modes[j] = effect.in_user_units(x, u)
        return [modes[j] for j in sorted(modes)]

    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        loadings, jacobian = self._layout.at(x)
        n_levels = len(self.problem.effects[self.nesting.effects[0]].covariance.term.levels)
        results = self._integrate(loadings, 1)
        values, scores = np.full(n_levels, 0.0 if results else -np.inf), np.zeros((n_levels, len(x)))
        for batch, result in zip(self._batches, results or ()):
            values[batch.top_levels] = result.values
            scores[batch.top_levels] = np.transpose(result.scores) @ jacobian  # type: ignore[arg-type]
        return values, scores
