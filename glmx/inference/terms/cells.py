"""A term written with a column for each of its cells, whatever the coding of the fit."""

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.formula.design import Term
from glmx.formula.encoder import Encoder
from glmx.formula.layout import Layout


def contains(outer: Term, inner: Term) -> bool:
    return set(outer.covariates) == set(inner.covariates) and set(outer.factors) > set(inner.factors)


def cells_of(indicators: Layout, position: int) -> dict[str, Ints]:
    """For each factor of a term, its level or its column in each of the term's columns."""
    (block,) = indicators.blocks[position]
    products = np.arange(block.width) if block.kept is None else block.kept
    return {own.code: products // stride % size for own, stride, size in zip(block.codings, block.strides, block.shape)}


def coded(encoder: Encoder, position: int, cells: dict[str, Ints]) -> Floats:
    """The fitted columns of a term at each of its `cells`. An intercept has one."""
    factors = encoder.factors
    values = {
        code: own if factors[code].is_categorical else np.eye(factors[code].size)[own] for code, own in cells.items()
    }
    return encoder.layout.assemble_term(position, values, max(map(len, cells.values()), default=1))
