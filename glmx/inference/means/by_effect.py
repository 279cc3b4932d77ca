"""Estimates and contrasts written by effect, with a coefficient for every level, as in SAS, under any coding."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError, suggestion
from glmx.fitted import Fitted
from glmx.fitting.standardize import standardize
from glmx.formula.parser import parse
from glmx.inference.contract import Contract, exact_product
from glmx.inference.means.axes import encoder_of
from glmx.inference.means.build import by_category, category_levels
from glmx.inference.means.custom import back_transformed, joint_test, labelled_rows
from glmx.inference.means.derived import Derived, derive, df_of_term, on_coefficients
from glmx.inference.means.grid import by_level
from glmx.inference.means.multiplicity import Adjustment, check_df
from glmx.inference.means.scales import check_part, labelled, of_part
from glmx.inference.means.with_effects import with_effects
from glmx.inference.terms.cells import cells_of, coded, contains

# As in SAS, typed coefficients need be estimable only to this relative precision, so 0.33333 serves for a third.
TYPED = 1e-4


class Effects:
    """A part's terms with a column for each combination of levels that occurs."""

    def __init__(self, fitted: Fitted, part: str) -> None:
        check_part(fitted.family, part)
        self.fitted, self.part, self.encoder = fitted, part, encoder_of(fitted.design, part)
        self.values = self.encoder.evaluate(fitted.design.frame)
        self.layout = self.encoder.indicator_layout(self.values)
        self._cells = [cells_of(self.layout, position) for position in range(len(self.layout.terms))]
        self.cells = [pd.DataFrame(own) if own else pd.DataFrame(index=range(1)) for own in self._cells]

    def find(self, name: str) -> tuple[int, list[str]]:
        """A term's position, and its factors in the order of `name`."""
        products = self.layout.products
        if str(name).lower() == "intercept" and name not in self.encoder.factors:
            codes: tuple[str, ...] = ()
        else:
            codes = (name,) if name in self.encoder.factors else max(parse(f"~ {name}").fixed, key=len, default=("",))
        short = {f.columns[0]: code for code, f in self.encoder.factors.items() if f.is_categorical and f.columns}
        written = [code if code in self.encoder.factors else short.get(code, code) for code in codes]
        for position, product in enumerate(products):
            if set(product) == set(written):
                return position, written
        raise GlmxError(f"The model has no effect {name!r}. {suggestion(name, (t.name for t in self.layout.terms))}")

    def levels(self, name: str) -> tuple[int, Ints, pd.DataFrame]:
        """A term's position, its columns with the last factor of `name` varying fastest, and their labels."""
        position, written = self.find(name)
        cells, factors = self.cells[position].sort_values(written), self.encoder.factors
        labels = {
            code: cells[code].to_numpy() if (own := factors[code].levels) is None else own[cells[code]]
            for code in written
            if factors[code].is_categorical or factors[code].size > 1
        }
        return position, cells.index.to_numpy(), pd.DataFrame(labels, index=range(len(cells)))

    def read(self, given: Any, label: str) -> Floats:
        if not isinstance(given, Mapping) or not given:
            raise GlmxError(f"{label!r} needs a dict by effect, such as {{'A': [1, -1, 0]}}, not {given!r}.")
        known: dict[int, Floats] = {}
        for name, numbers in given.items():
            position, order, labels = self.levels(name)
            if position in known:
                raise GlmxError(f"{label!r} gives the effect {name} twice. Give it once.")
            known[position] = np.empty(len(order))
            known[position][order] = by_level(numbers, labels, f"The coefficients of {name} in {label!r}")
        filled = dict(known)
        for position in sorted(range(len(self.cells)), key=lambda j: len(self.layout.products[j])):
            if position not in known:
                filled[position] = self._fill(position, known, filled)
        return np.concatenate([filled[position] for position in range(len(self.cells))])

    def _contains(self, outer: int, inner: int) -> bool:
        return contains(self.layout.terms[outer], self.layout.terms[inner])

    def _fill(self, position: int, known: dict[int, Floats], filled: dict[int, Floats]) -> Floats:
        """Spread the given coefficients of the effects that this one contains evenly over its columns."""
        result = np.zeros(len(self.cells[position]))
        below = [j for j in filled if self._contains(position, j)]
        sources = [j for j in below if j in known]
        if not sources or any(self._contains(j, position) for j in known):
            return result
        largest = [j for j in below if not any(self._contains(k, j) for k in below)]
        if len(largest) == 1:  # A nested effect divides its parent's share.
            sources = largest
        for source in sorted(sources, key=lambda j: -len(self.layout.products[j])):
            parent = self._parent_columns(position, source)
            lacking = filled[source] - np.bincount(parent, result, len(filled[source]))
            result += (lacking / np.maximum(np.bincount(parent, minlength=len(lacking)), 1))[parent]
        return result

    def _parent_columns(self, outer: int, inner: int) -> Ints:
        cells = self.cells[inner]
        if not cells.shape[1]:
            return np.zeros(len(self.cells[outer]), dtype=np.intp)
        return pd.MultiIndex.from_frame(cells).get_indexer(pd.MultiIndex.from_frame(self.cells[outer][list(cells)]))

    def derive(self, contract: Contract, given: Any, divisor: Any, df: float | None) -> tuple[pd.DataFrame, Derived]:
        """Estimability is judged on all the indicators, since a full-rank coding would hide the lack of it."""
        check_df("df", df)
        labels, functions = labelled_rows(given, self.read, divisor)
        last_named = self.find([*[*dict(given).values()][-1]][-1])[0]
        df = df or df_of_term(contract, self.part, self.layout.terms[last_named].name)
        pieces = [
            exact_product(functions[:, term.columns], coded(self.encoder, j, self._cells[j]))
            for j, term in enumerate(self.layout.terms)
        ]
        rows = on_coefficients(self.fitted, self.part, np.hstack(pieces))
        null_space = standardize(self.layout.assemble(self.values, self.fitted.design.n_rows)).null_space
        lost = np.kron(np.eye(len(rows) // len(functions)), exact_product(functions, null_space, TYPED))
        return labels, replace(derive(self.fitted, contract, rows, 0.0, df), null_space=lost)


def effect_levels(fitted: Fitted, effect: str, part: str = "mean") -> pd.DataFrame:
    return Effects(fitted, part).levels(effect)[2]


def estimate(
    fitted: Fitted,
    contract: Contract,
    rows: Any,
    *,
    part: str = "mean",
    divisor: Any = 1.0,
    adjust: str = "none",
    alternative: str = "two-sided",
    alpha: float = 0.05,
    df: float | None = None,
    adjust_df: float | None = None,
    seed: int = 0,
    exp: bool = False,
    ilink: bool = False,
    random: Any = None,
) -> pd.DataFrame:
    """The arguments are those of `Results.estimate`."""
    adjustment = Adjustment(adjust, alternative, alpha, adjust_df, seed)
    adjustment.require_general()
    labels, derived = Effects(fitted, part).derive(contract, rows, divisor, df)
    if random is not None:
        derived = with_effects(fitted, contract, derived, random, np.resize(divisor, len(labels)))
    blocks = np.arange(len(derived.coefficients)).reshape(-1, len(labels))
    identity = sparse.eye_array(len(labels), format="csr")
    table = pd.concat([adjustment.table(derived.take(block), identity) for block in blocks], ignore_index=True)
    table = back_transformed(table, of_part(fitted.family, part).link, exp, ilink)
    return labelled(by_category(labels, category_levels(fitted)), table)


def contrast(
    fitted: Fitted, contract: Contract, rows: Any, *, part: str = "mean", df: float | None = None, random: Any = None
) -> pd.DataFrame:
    """The arguments are those of `Results.contrast`."""
    _, derived = Effects(fitted, part).derive(contract, rows, 1.0, df)
    if random is not None:
        derived = with_effects(fitted, contract, derived, random, np.ones(len(derived.coefficients)))
    return pd.DataFrame([joint_test(derived, np.eye(len(derived.coefficients)))])
