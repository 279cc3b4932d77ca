"""The likelihood of a model without random effects."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from glmx.arrays import Floats, end_to_end
from glmx.fitting.density import Density
from glmx.fitting.newton import Point
from glmx.fitting.problem import Problem
from glmx.fitting.products import compressed, cross_product
from glmx.jit import in_threads

# Rows a job, few enough to stay in cache between the predictor, the kernel and the cross-products.
BLOCK = 16_384
MOST_ROUNDING = 1e-6


def weighted_cross_products(columns: Sequence[Floats], weight: Callable[[int, int], Floats]) -> Floats:
    """The symmetric matrix whose block (a, b) is `columns[a] diag(weight(a, b)) columns[b]'`."""
    spans = end_to_end(map(len, columns))
    products = np.empty((spans[-1].stop,) * 2)
    for (a, left), (b, right) in combinations_with_replacement(enumerate(map(compressed, columns)), 2):
        products[spans[a], spans[b]] = block = cross_product(left, right, weight(a, b))
        if a != b:
            products[spans[b], spans[a]] = block.T
    return products


class FixedLikelihood:
    """A function of the coefficients alone; any random effects of the problem are taken as zero."""

    exact_information = True

    def __init__(self, problem: Problem, density: Density | None = None) -> None:
        self.problem = problem
        self.density = density or problem.density
        self._constant = float(self.density.constant.sum())
        self._selection = problem.selection()

    def _rows(self, x: Floats, rows: slice) -> tuple[Floats, list[Floats]]:
        out = self.density.kernel()(
            np.ascontiguousarray(self.density.data[:, rows]), self.problem.fixed_predictors(x, rows)
        )
        return out, [predictor.matrix[rows].T for predictor in self.problem.predictors]

    def evaluate(self, x: Floats, with_information: bool = True) -> Point:
        kernel = self.density.kernel()

        def block(start: int) -> tuple[float, Floats, Floats]:
            out, columns = self._rows(x, slice(start, start + BLOCK))
            with np.errstate(all="ignore"):
                gradient = np.concatenate([own @ out[first] for own, first in zip(columns, kernel.first)])
                if not with_information:
                    return out[0].sum(), gradient, np.zeros((len(gradient),) * 2)
                return out[0].sum(), gradient, weighted_cross_products(columns, lambda a, b: out[kernel.second[a, b]])

        with np.errstate(all="ignore"):
            value, gradient, hessian = map(sum, zip(*in_threads(block, range(0, self.problem.n_rows, BLOCK))))
            select = self._selection
            # Terms as large as the curvature cancel in the value, as a beta's log-gammas do at a high precision.
            noise = 1e-14 * abs(self._constant) + min(1e-14 * abs(np.trace(hessian)), MOST_ROUNDING)
            return Point(value + self._constant, gradient @ select, -select.T @ hessian @ select, noise)

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        if self.problem.n_rows > BLOCK:
            point = self.evaluate(x, with_information=False)
            return point.value, point.gradient
        # A sampler calls this many thousand times, and on few rows the set-up of `evaluate` would be most of the cost.
        kernel, gradient = self.density.kernel(), np.zeros(self.problem.n_coefficients)
        with np.errstate(all="ignore"):
            out = kernel(self.density.data, self.problem.fixed_predictors(x))
            for predictor, first in zip(self.problem.predictors, kernel.first):
                gradient[predictor.coefficients] += out[first] @ predictor.matrix
            return float(out[0].sum()) + self._constant, gradient

    def information(self, x: Floats) -> Floats:
        return self.evaluate(x).information

    def modes(self, x: Floats) -> list[Floats]:
        return []

    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        out, columns = self._rows(x, slice(None))
        scores = np.concatenate([own * out[first] for own, first in zip(columns, self.density.kernel().first)])
        return out[0] + self.density.constant, scores.T @ self._selection
