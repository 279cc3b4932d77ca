"""The parameters in which the predictors are linear, given the standardised effects u."""

import itertools
from dataclasses import dataclass

import numpy as np

from glmx.arrays import Floats, Ints, end_to_end
from glmx.fitting.density import DerivativeKernel
from glmx.fitting.problem import Effect, Problem
from glmx.fitting.quadrature.tree import Nesting


@dataclass(frozen=True)
class _Entries:
    """The entries L[group, column, slot] of one effect's factor that can be non-zero, and where they sit."""

    effect: Effect
    group: Ints
    column: Ints
    slot: Ints
    span: slice

    def fill(self, x: Floats, values: Floats, jacobian: Floats) -> None:
        own = self.effect.parameters
        factor, first, _ = self.effect.covariance.factor(x[own])
        values[self.span] = factor[self.group, self.column, self.slot]
        jacobian[self.span, own] = first[:, self.group, self.column, self.slot].T


class Loadings:
    """Coefficients, then the entries of the covariance factors, each with a column of data.

    They come in *channels*: one for each predictor, whose columns make its fixed part, then one for each slot, whose
    columns make the *load* that multiplies the slot's effect.
    """

    def __init__(self, problem: Problem, nesting: Nesting) -> None:
        self.problem = problem
        self.n_predictors = len(problem.predictors)
        sizes = [predictor.matrix.shape[1] for predictor in problem.predictors]
        self._n_fixed = sum(sizes)
        owner: list[int] = []
        self._entries = []
        for effect in (problem.effects[j] for j in nesting.effects):
            pattern, n_groups = effect.covariance.pattern, len(effect.covariance.term.groups)
            slot, group, column = pattern.T[:, None].repeat(n_groups, axis=1).nonzero()
            self._entries.append(_Entries(effect, group, column, slot, slice(sum(sizes), sum(sizes) + len(slot))))
            sizes += np.bincount(slot, minlength=len(pattern)).tolist()
            owner += [effect.predictor] * len(pattern)
        self.spans = end_to_end(sizes)
        self.slot_spans = self.spans[self.n_predictors :]
        # Each slot's predictor; the predictors that have slots; and each slot's place among those.
        self.owner = np.array(owner)
        self.random = np.array(sorted(set(owner)))
        self.target = self.random.searchsorted(self.owner)
        self.pairs = {pair: j for j, pair in enumerate(itertools.combinations_with_replacement(range(len(sizes)), 2))}
        self._find_outputs(problem.density.kernel(), [*range(self.n_predictors), *owner], sizes)
        self._jacobian = np.zeros((sum(sizes), problem.n_parameters))
        self._jacobian[: self._n_fixed, : problem.n_coefficients] = problem.selection()
        # The Jacobian of a factor that is linear in its parameters never changes.
        self._curved = [entries for entries in self._entries if not entries.effect.covariance.structure.linear_root]
        for entries in self._entries:
            if entries.effect.covariance.structure.linear_root:
                entries.fill(np.zeros(problem.n_parameters), np.empty(sum(sizes)), self._jacobian)

    def _find_outputs(self, kernel: DerivativeKernel, predictor: list[int], sizes: list[int]) -> None:
        """The outputs of the kernel for each slot, each two slots, and each loading."""
        m = self.n_predictors
        self.slope_outputs = kernel.first[self.owner]
        self.curvature_outputs = kernel.second[self.owner[:, None], self.owner]
        self.score_outputs = kernel.first.take(predictor).repeat(sizes)
        # For each pair of channels, its second derivative and its two slots; a predictor's channel has none.
        self.pair_plan = np.array([(kernel.second[predictor[a], predictor[b]], a - m, b - m) for a, b in self.pairs])

    def take(self, rows: Ints) -> tuple[Floats, dict[int, Floats]]:
        """The columns (loading, row) on some rows, and the predictors' offsets there."""
        columns = np.empty((len(self._jacobian), len(rows)))
        for predictor, span in zip(self.problem.predictors, self.spans):
            predictor.matrix.T.take(rows, axis=1, out=columns[span], mode="clip")
        for entries in self._entries:
            term = entries.effect.covariance.term
            columns[entries.span] = entries.effect.covariance.columns.T.take(rows, axis=1)[entries.column]
            if term.group_of_level is not None:
                columns[entries.span] *= term.group_of_level[term.codes[rows]] == entries.group[:, None]
        return columns, {j: p.offset[rows] for j, p in enumerate(self.problem.predictors) if p.offset is not None}

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """The loadings, and their derivatives in `x`."""
        jacobian = self._jacobian.copy()
        values = jacobian @ x
        for entries in self._curved:
            entries.fill(x, values, jacobian)
        return values, jacobian

    def hessian_in_x(self, x: Floats, jacobian: Floats, gradient: Floats, hessian: Floats) -> Floats:
        result = jacobian.T @ hessian @ jacobian
        for entries in self._curved:
            own = entries.effect.parameters
            if (second := entries.effect.covariance.factor(x[own])[2]) is not None:
                result[own, own] += second[:, :, entries.group, entries.column, entries.slot] @ gradient[entries.span]
        return result
