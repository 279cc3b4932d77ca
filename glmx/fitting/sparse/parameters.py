"""L as a function of the covariances' free parameters, and the information about them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats, end_to_end
from glmx.covariance import GSide
from glmx.fitting.products import cross_product
from glmx.fitting.sparse.layout import Layout, Shape
from glmx.fitting.sparse.system import Factor, Outer, System


class Rooted(Protocol):
    """A covariance as the solver needs it."""

    n_free: int

    def factor(self, free: Floats) -> tuple[Floats, Floats, Floats | None]: ...


def layout_of(covariances: Sequence[GSide]) -> Layout:
    return Layout([Shape(c.term.codes, len(c.term.levels), c.columns.T, c.term.group_of_level) for c in covariances])


def spans_of(covariances: Sequence[Rooted]) -> list[slice]:
    """Where each covariance has its free parameters."""
    return end_to_end(covariance.n_free for covariance in covariances)


class FreeFactor(Factor):
    """L at `free`, each covariance's free parameters in turn. A slope is a derivative in each term's block of L."""

    def __init__(self, layout: Layout, covariances: Sequence[Rooted], free: Floats, times: float = 1.0) -> None:
        self.spans = spans_of(covariances)
        found = [covariance.factor(free[own]) for covariance, own in zip(covariances, self.spans)]
        if times != 1:
            found = [(times * root, times * one, None if two is None else times * two) for root, one, two in found]
        blocks, self.first, self.second = zip(*found)
        super().__init__(layout, blocks)

    def gradient(self, slopes: Sequence[Floats]) -> Floats:
        return np.concatenate(
            [first.reshape(len(first), -1) @ slope.ravel() for first, slope in zip(self.first, slopes)]
        )

    def outers(self, x: Floats, y: Floats) -> list[Outer]:
        """The derivative in L of the sum of x' L y over the rows of `x` and `y`."""
        return [(t, None, self.layout.part(x, t), self.layout.part(y, t)) for t in range(len(self.blocks))]

    def gradient_by_level(self, outers: Iterable[Outer]) -> list[Floats]:
        """Each term's share of the gradient as (level, parameter)."""
        terms = self.layout.terms
        shares = [np.zeros((term.n_levels, len(first))) for term, first in zip(terms, self.first)]
        for t, levels, x, y in outers:
            for j, first in enumerate(self.first[t]):
                cells = (x * self.apply(t, first, y, levels)).sum(axis=(0, 1))
                shares[t][:, j] += cells if levels is None else np.bincount(levels, cells, terms[t].n_levels)
        return shares

    def each_derivative(self, matrices: Sequence[Floats], vector: Floats) -> Floats:
        """A row for each parameter: its (group, column, column) entry of `matrices` times `vector`."""
        layout, out = self.layout, np.zeros((self.spans[-1].stop, len(vector)))
        for t, (own, matrix) in enumerate(zip(self.spans, matrices)):
            self.apply(t, matrix.swapaxes(0, 1), layout.part(vector, t), out=layout.part(out[own], t))
        return out

    def working_effects(self, score: Floats) -> Floats:
        """dG @ score for each parameter, where G = LL'."""
        halves = [first @ transposed for first, transposed in zip(self.first, self.transposed)]
        return self.each_derivative([half + half.swapaxes(2, 3) for half in halves], score)

    def information(self, average: Floats, slopes: Sequence[Floats]) -> Floats:
        """The average information, plus the curvature that comes from the parameterisation of G.

        At a zero variance only the latter is left. Where it would cancel most of the former, only its stabilising
        part is used, so that a variance near zero that should grow never looks settled.
        """
        bend = np.zeros(average.shape)
        for own, block, first, second, slope in zip(self.spans, self.blocks, self.first, self.second, slopes):
            in_g = slope @ _inverse(block)
            flat = first.reshape(len(first), -1)
            bend[own, own] = flat @ ((in_g + in_g.swapaxes(1, 2)) @ first).reshape(flat.shape).T / -2
            if second is not None:
                bend[own, own] -= second.reshape(len(first), len(first), -1) @ slope.ravel()
        if lapack.dpotrf(0.6 * average + bend)[1]:
            values, vectors, _ = lapack.dsyev(bend)
            bend = vectors * np.maximum(values, 0) @ vectors.T
        return average + bend


def _inverse(blocks: Floats) -> Floats:
    if blocks.shape[1] == 1 and blocks.all():
        return 1 / blocks
    found = [lapack.dgesv(block, np.eye(len(block)))[2:] for block in blocks]
    return np.linalg.pinv(blocks) if any(failed for _, failed in found) else np.array([own for own, _ in found])


def absorb(system: System, products: Floats) -> tuple[Floats, Floats]:
    """For rows of Z'WM: the standard effects U that best fit each column of M, and what M'WM loses to them."""
    pulled = system.factor.times(products, transpose=True)
    fitted = system.solve(pulled.copy())
    return fitted, cross_product(pulled, fitted)


def leftover(system: System, products: Floats, fitted: Floats) -> Floats:
    """Z'W(M - ZLU), which is Z'V^-1 M."""
    explained = system.layout.multiply(system.crossproduct, system.factor.times(fitted))
    return np.subtract(products, explained, out=explained)


def marginal_products(system: System, effects: Floats) -> tuple[Floats, Floats]:
    """`absorb`'s U for the columns Z @ effects', and their cross-products in V^-1."""
    products = system.layout.multiply(system.crossproduct, effects)
    fitted, lost = absorb(system, products)
    return fitted, cross_product(effects, products) - lost
