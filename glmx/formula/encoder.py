"""What a fit remembers of its formula, so that new data get the same columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.formula.coding import indicator_layout, treatment_layout
from glmx.formula.factors import Factor, Learner
from glmx.formula.labels import cross
from glmx.formula.layout import Layout, Values, refuse_too_large
from glmx.formula.parser import Product
from glmx.formula.table import Table, as_floats


@dataclass(frozen=True, eq=False)
class Effects:
    """Factors, and the columns that they make."""

    factors: dict[str, Factor]
    layout: Layout

    @classmethod
    def learn(cls, products: tuple[Product, ...], learner: Learner, coding: str) -> tuple[Effects, Floats]:
        observed = {code: learner.observe(code) for product in products for code in product}
        factors = {code: item.factor for code, item in observed.items()}
        values = {code: item.values for code, item in observed.items()}
        if coding == "glm":
            layout = indicator_layout(products, factors, values)
        else:
            layout = treatment_layout(products, observed)
        layout.check_size(len(learner.table))
        return cls(factors, layout), layout.assemble(values, len(learner.table))

    def matrix(self, table: Table, absent: float = 0.0) -> Floats:
        values = {code: factor.evaluate(table) for code, factor in self.factors.items()}
        matrix = self.layout.assemble(values, len(table), absent)
        for value in values.values():
            matrix[value < 0 if value.ndim == 1 else np.isnan(value[:, 0])] = np.nan
        return matrix


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of labels that occur: `cells` has a row for each, with a code for each of `factors`."""

    factors: tuple[Factor, ...]
    cells: Ints

    @classmethod
    def learn(cls, product: Product, learner: Learner) -> tuple[Cells, Ints]:
        if not product:
            return cls((), np.zeros((1, 0), dtype=np.intp)), np.zeros(len(learner.table), dtype=np.intp)
        observed = [learner.observe(code, as_labels=True) for code in product]
        codes, cells = cross([item.labels for item in observed])
        return cls(tuple(item.factor for item in observed), cells), codes

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def levels(self) -> pd.Index:
        """A MultiIndex where several factors are crossed."""
        levels: list[Any] = [factor.levels for factor in self.factors]
        if len(levels) > 1:
            names = [factor.code for factor in self.factors]
            return pd.MultiIndex(levels, list(self.cells.T), names=names, verify_integrity=False)
        return levels[0].rename(self.factors[0].code) if levels else pd.Index([1])

    def codes(self, table: Table) -> Ints:
        """Each row's cell, or -1 where it is unseen or missing."""
        codes = [factor.evaluate(table, allow_unseen=True) for factor in self.factors]
        if len(codes) > 1:
            return pd.MultiIndex.from_arrays(list(self.cells.T)).get_indexer(pd.MultiIndex.from_arrays(codes))
        return codes[0] if codes else np.zeros(len(table), dtype=np.intp)

    def indicators(self, codes: Ints) -> Floats:
        refuse_too_large(len(codes), len(self), ":".join(factor.code for factor in self.factors))
        matrix = np.zeros((len(codes), len(self)), order="F")
        matrix[np.arange(len(codes)), codes] = 1.0
        matrix[codes < 0] = np.nan
        return matrix

    def matrix(self, table: Table) -> Floats:
        """Indicators of positions in time or space, which must be among those of the fit."""
        codes = self.codes(table)
        unseen = codes < 0
        for name in (name for factor in self.factors for name in factor.columns):
            unseen &= table[name].notna().to_numpy()
        if unseen.any():
            position = ", ".join(factor.code for factor in self.factors)
            raise GlmxError(
                f"The fit has no random effect at the position ({position}) of {table.row(unseen.argmax())}. "
                'Use positions that were in the data, or predict with effects="zero".'
            )
        return self.indicators(codes)


@dataclass(frozen=True, eq=False)
class RandomEncoder:
    """One random term on new data. Each method reads only the columns that it needs."""

    grouping: Cells
    effects: Effects | Cells
    by: Cells

    def codes(self, new: Any) -> Ints:
        """Indices into the term's levels; -1 for an unseen or missing level."""
        return self.grouping.codes(Table(new))

    def matrix(self, new: Any) -> Floats:
        return self.effects.matrix(Table(new))

    def groups(self, new: Any) -> Ints:
        """Indices into the term's `groups`; -1 for an unseen or missing one."""
        return self.by.codes(Table(new))


@dataclass(frozen=True, eq=False)
class Encoder:
    """One predictor on new data. It holds levels, contrasts and what transforms learnt, but no rows of data.

    For LS-means, `evaluate` the factors on a grid, average or replace any of the values, and pass them to
    `layout.assemble` (the fitted columns) or `indicator_layout().assemble` (a column for every level).
    """

    fixed: Effects
    offsets: tuple[Factor, ...] = ()
    random: tuple[RandomEncoder, ...] = ()
    has_array_offset: bool = False

    @property
    def factors(self) -> dict[str, Factor]:
        """The factors of the fixed effects, by their code in the formula."""
        return self.fixed.factors

    @property
    def layout(self) -> Layout:
        return self.fixed.layout

    def indicator_layout(self, values: Values | None = None) -> Layout:
        """The same terms with a column for every combination of levels, or for those that occur in `values`."""
        return indicator_layout(self.layout.products, self.factors, values)

    def evaluate(self, new: Any, codes: Any = None) -> dict[str, Floats | Ints]:
        """The values of the factors, or of those in `codes`: level codes (-1 if missing) or matrices of numbers."""
        table = Table(new)
        return {code: self.factors[code].evaluate(table) for code in (self.factors if codes is None else codes)}

    def encode(self, new: Any, offset: Any = None) -> tuple[Floats, Floats | None]:
        """The matrix and the offset, to which `offset` is added. A row with a missing value is NaN."""
        if self.has_array_offset and offset is None:
            raise GlmxError(
                "The model's offset was given as an array, so new data do not supply it. Pass offset= for the "
                "new rows, or write offset(...) in the formula."
            )
        table = Table(new)
        pieces = [factor.evaluate(table)[:, 0] for factor in self.offsets]
        if offset is not None:
            pieces.append(as_floats(table[offset] if isinstance(offset, str) else table.aligned(offset, "offset")))
        return self.fixed.matrix(table, absent=np.nan), np.sum(pieces, axis=0) if pieces else None
