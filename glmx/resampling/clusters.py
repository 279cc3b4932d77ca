"""Resample whole clusters. A cluster that is drawn twice becomes two."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Ints
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.formula import take
from glmx.formula.design import Design, PartDesign, RandomTerm, enclosing_levels
from glmx.formula.encoder import Cells
from glmx.formula.labels import compact
from glmx.inference.rows import given_clusters, grouped_terms


class ClusterResampler:
    def __init__(self, fitted: Fitted, cluster: Any) -> None:
        self.design = design = fitted.design
        terms = grouped_terms(design)
        codes = _independent_units(fitted, bool(terms)) if cluster is None else _labelled(design, cluster, terms)
        self.sizes = np.bincount(codes)
        self.order, self.firsts = np.argsort(codes, kind="stable"), np.cumsum(self.sizes) - self.sizes
        # Where rows are the units, each observation that a frequency counts is one.
        self.freq = design.freq if cluster is None and not terms else None
        if self.freq is not None and (self.freq != np.rint(self.freq)).any():
            raise GlmxError("Resampling draws each observation that freq= counts, so they must be whole numbers.")
        if len(self.sizes) < 2:
            raise GlmxError("There is only one cluster to resample. Use kind='parametric'.")

    def __call__(self, rng: np.random.Generator) -> Design:
        if self.freq is not None:
            counts = rng.multinomial(int(self.freq.sum()), self.freq / self.freq.sum())
            return take(replace(self.design, freq=counts.astype(float)), counts > 0)
        drawn = rng.integers(len(self.sizes), size=len(self.sizes))
        sizes = self.sizes[drawn]
        copy_of_row = np.repeat(np.arange(len(drawn)), sizes)
        within = np.arange(len(copy_of_row)) - (np.cumsum(sizes) - sizes)[copy_of_row]
        design = take(self.design, self.order[self.firsts[drawn][copy_of_row] + within])
        return replace(
            design,
            parts={name: _part_apart(part, copy_of_row) for name, part in design.parts.items()},
            residual=design.residual and _apart(design.residual, copy_of_row),
            index=pd.RangeIndex(design.n_rows),
            used=np.ones(design.n_rows, dtype=bool),
        )


def _independent_units(fitted: Fitted, is_mixed: bool) -> Ints:
    if not is_mixed:
        return np.arange(fitted.design.n_rows)
    if fitted.clusters is None:
        raise GlmxError("The random terms are crossed, so no clusters are independent. Use kind='parametric'.")
    return fitted.clusters


def _labelled(design: Design, cluster: Any, terms: list[RandomTerm]) -> Ints:
    codes, _ = given_clusters(design, cluster, "cluster")
    for term in terms:
        if enclosing_levels(term.codes, len(term.levels), codes) is None:
            raise GlmxError(f"Some levels of {term.name} lie in several clusters. Name a grouping that holds them.")
    return codes


def _apart(term: RandomTerm, copy_of_row: Ints) -> RandomTerm:
    size = len(term.levels)
    codes, present = compact(copy_of_row * size + term.codes, (int(copy_of_row[-1]) + 1) * size)
    groups = None if term.group_of_level is None else term.group_of_level[present % size]
    return replace(term, codes=codes, levels=pd.RangeIndex(len(present), name=term.name), group_of_level=groups)


def _part_apart(part: PartDesign, copy_of_row: Ints) -> PartDesign:
    encoder = part.encoder
    if encoder is not None:
        encoder = replace(encoder, random=tuple(replace(own, grouping=_unseen(own.grouping)) for own in encoder.random))
    return replace(part, random=tuple(_apart(term, copy_of_row) for term in part.random), encoder=encoder)


def _unseen(cells: Cells) -> Cells:
    """The data's labels name no cluster of a replicate, so predictions take them as new."""
    factors = tuple(replace(factor, levels=factor.levels[:0]) for factor in cells.factors if factor.levels is not None)
    return Cells(factors, cells.cells[:0])
