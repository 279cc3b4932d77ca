"""Laplace's approximation on many independent clusters, as a sum over batches of them.

A batch's arrays stay in the cache, where those of all rows would be fetched from memory at random.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitting.laplace import Laplace
from glmx.fitting.newton import Point
from glmx.fitting.problem import Effect, Problem
from glmx.fitting.quadrature import nesting
from glmx.fitting.sparse import Rooted
from glmx.formula.labels import compact
from glmx.formula.subset import response_on, take_rows
from glmx.jit import in_threads

BATCH_ROWS = 40_000


def laplace_for(problem: Problem) -> Laplace:
    """In batches if the effects nest and the rows are many."""
    if problem.n_rows < 2 * BATCH_ROWS or (tree := nesting(problem.effects)) is None:
        return Laplace(problem)
    batches = [tree.rows_of(leaves) for leaves in tree.batches(BATCH_ROWS)]
    return BatchedLaplace(problem, batches) if len(batches) > 1 else Laplace(problem)


class BatchedLaplace(Laplace):
    """Modes and clusters' scores, which few callers need, still come from the whole."""

    def __init__(self, problem: Problem, batches: Sequence[Ints]) -> None:
        super().__init__(problem)
        self._batches = in_threads(lambda rows: Laplace(_on_rows(problem, rows)), batches)

    def evaluate(self, x: Floats) -> Point:
        return _total([batch.evaluate for batch in self._batches], x)

    def _evaluate_with(self, roots: Sequence[Rooted]) -> Callable[[Floats], Point]:
        return partial(_total, [batch._evaluate_with(roots) for batch in self._batches])

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        values, gradients = zip(*in_threads(lambda batch: batch.value_and_gradient(x), self._batches))
        return sum(values), np.sum(gradients, axis=0)

    def information(self, x: Floats) -> Floats:
        return np.sum(in_threads(lambda batch: batch.information(x), self._batches), axis=0)


def _total(objectives: Sequence[Callable[[Floats], Point]], x: Floats) -> Point:
    points = in_threads(lambda objective: objective(x), objectives)
    values, gradients, informations, noises = zip(*((p.value, p.gradient, p.information, p.noise) for p in points))
    return Point(sum(values), np.sum(gradients, axis=0), np.sum(informations, axis=0), sum(noises))


def _on_rows(problem: Problem, rows: Ints) -> Problem:
    """With the same parameters, and with only as much of the design as the likelihood reads."""
    predictors = tuple(
        replace(own, matrix=take_rows(own.matrix, rows), offset=take_rows(own.offset, rows))
        for own in problem.predictors
    )
    return replace(
        problem,
        design=replace(problem.design, response=response_on(problem.design.response, rows)),
        predictors=predictors,
        effects=tuple(_effect_on_rows(effect, rows) for effect in problem.effects),
        multiplier=take_rows(problem.multiplier, rows),
    )


def _effect_on_rows(effect: Effect, rows: Ints) -> Effect:
    term = effect.covariance.term
    codes, levels = compact(term.codes[rows], len(term.levels))
    covariance = effect.covariance.on_rows(codes, take_rows(effect.covariance.columns, rows))
    covariance.term = replace(
        covariance.term, levels=term.levels[levels], group_of_level=take_rows(term.group_of_level, levels)
    )
    return replace(effect, covariance=covariance)
