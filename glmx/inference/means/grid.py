"""Which LS-means there are, and the weight that each gives to the levels it averages over."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmx.arrays import Bools, Floats, Ints
from glmx.errors import GlmxError
from glmx.formula.design import Design
from glmx.formula.labels import Labels, cross
from glmx.inference.means.axes import Variables, find_level, with_ancestors
from glmx.inference.rows import frequencies
from glmx.options import check_choice

MAX_MEANS = 5000
MAX_CELLS = 5_000_000
# Names that no formula can spell.
ROW, WEIGHT, _SHARE = "row=", "weight=", "share="


class Grid:
    """`rows` has a row a mean, and a column for each of `by` and `term`: codes of an axis, or of a covariate's `at`."""

    def __init__(
        self, design: Design, parts: Iterable[str], term: Any, by: Any, at: Any, weights: Any, nested: Any
    ) -> None:
        at = {} if at is None else at
        if not isinstance(at, Mapping):
            raise GlmxError(f"at= takes a dict, such as {{'dose': [1, 2]}}, not {at!r}.")
        self.design = design
        self.variables = variables = Variables(design, parts, at)
        self.axes = variables.axes
        self.multiplier = frequencies(design)
        self.parents = variables.nesting() if nested is None else self._declared(nested)
        self.allowed: dict[str, Ints] = {name: np.arange(len(axis.levels)) for name, axis in self.axes.items()}
        self.at: dict[str, Floats] = {}
        self.restricted: list[str] = []
        for name, values in at.items():
            self._pin(name, list(values) if pd.api.types.is_list_like(values) else [values])
        self._read_weights(weights)
        asked, self.by = variables.named(term), with_ancestors(variables.named(by), self.parents)
        self.term = [name for name in with_ancestors(asked, self.parents) if name not in self.by]
        self.by += [name for name, values in self.at.items() if len(values) > 1 and name not in self.shown]
        for name in self.shown:
            if name not in self.axes and name not in self.at:
                self.at[name] = self._two_values(name)
        for name in set(self.given) & set(self.shown):
            raise GlmxError(f"{name} is not averaged over in these means. Leave it out of weights=.")
        self.rows = self._layout()

    @property
    def shown(self) -> list[str]:
        return [*self.by, *self.term]

    def levels(self, name: str) -> pd.Index:
        return self.axes[name].levels if name in self.axes else pd.Index(self.at[name])

    def labels(self) -> pd.DataFrame:
        columns = {name: self.levels(name)[self.rows[name].to_numpy()] for name in self.shown}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self.rows)))

    def counts(self, among: Bools | bool = True) -> Floats:
        """How many observations, of those marked and of the levels that `at` keeps, have each mean's levels."""
        names = [name for name in self.shown if name in self.axes]
        if not names:
            return np.full(len(self.rows), self.multiplier @ (self._inside(self.restricted) & among))
        both = (np.append(self.rows[name].to_numpy(), self.axes[name].codes) for name in names)
        cells = cross([Labels(codes, self.levels(name)) for codes, name in zip(both, names)])[0]
        means, rows = np.split(cells, [len(self.rows)])
        return np.bincount(rows, self.multiplier * (self._inside(self.restricted) & among), means.max() + 1)[means]

    def cells(self, names: Iterable[str]) -> pd.DataFrame:
        """The combinations of `names` that each mean averages over: their codes, the mean's ROW and a WEIGHT."""
        table = pd.DataFrame(_arrays(self.rows) | {ROW: np.arange(len(self.rows)), WEIGHT: np.ones(len(self.rows))})
        free = [name for name in with_ancestors(names, self.parents) if name not in self.shown]
        if free and self.weights == "cells":
            given = [name for name in self.shown if name in self.axes]
            return _expand(table, self._observed([*given, *free], within=self.restricted), given)
        roots = [name for name in free if name not in self.parents]
        if roots and self.weights == "observed":
            within = [name for name in self.restricted if name not in self.shown]
            table = _expand(table, self._observed(roots, within), [])
        for name in free:
            if name not in table:
                table = _expand(table, self._choices(name), self.parents.get(name, []))
        return table

    def _declared(self, nested: Any) -> dict[str, list[str]]:
        if not isinstance(nested, Mapping):
            raise GlmxError(f"nested= takes a dict, such as {{'trt': 'set'}}, not {nested!r}.")
        parents = {self._axis(inner): self.variables.named(outer) for inner, outer in nested.items()}
        return {inner: list(map(self._axis, outer)) for inner, outer in parents.items() if outer}

    def _axis(self, name: str) -> str:
        if (name := self.variables.resolve(name)) not in self.axes:
            raise GlmxError(f"{name} is a covariate, so it has no levels. Set it with at=.")
        return name

    def _pin(self, name: str, values: list[Any]) -> None:
        offsets = (factor for encoder in self.variables.encoders.values() for factor in encoder.offsets)
        if not any(name in factor.columns for factor in offsets):
            name = self.variables.resolve(name)
        if not values:
            raise GlmxError(f"at= gives no value for {name}. Give at least one.")
        if name not in self.axes:
            numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(dtype=float)
            if not np.isfinite(numbers).all():
                raise GlmxError(f"at= needs finite numbers for {name}, not {values!r}.")
            self.at[name] = pd.unique(numbers)
            return
        self.allowed[name] = pd.unique(np.array([find_level(self.axes[name].levels, v, name) for v in values]))
        self.restricted.append(name)
        for outer in with_ancestors([name], self.parents)[:-1]:
            holding = self.axes[outer].codes[self._inside([name])]
            self.allowed[outer] = self.allowed[outer][np.isin(self.allowed[outer], holding)]

    def _read_weights(self, weights: Any) -> None:
        self.weights = "given" if isinstance(weights, Mapping) else weights
        self.given: dict[str, Floats] = {}
        if not isinstance(weights, Mapping):
            check_choice("weights", weights, ("equal", "observed", "cells"))
            return
        for name, given in weights.items():
            levels = self.axes[name := self._axis(name)].levels
            self.given[name] = by_level(given, levels.to_frame(index=False, name=name), f"The weights of {name}")
            if self.given[name].min() < 0 or not self.given[name][self.allowed[name]].any():
                raise GlmxError(f"The weights of {name} must not be negative, nor all 0.")

    def _two_values(self, name: str) -> Floats:
        values = np.unique(self.variables.frame[name].to_numpy(dtype=float))
        if len(values) > 2:
            raise GlmxError(
                f"{name} is a covariate in this model, so it has no levels. Give its values, as at={{{name!r}: "
                f"[{values[0]:g}, {values[-1]:g}]}}, or refit with C({name}) to make it a factor."
            )
        return values

    def _layout(self) -> pd.DataFrame:
        rows = pd.DataFrame(index=range(1))
        for name in self.shown:
            choices = self._choices(name) if name in self.axes else pd.DataFrame({name: range(len(self.at[name]))})
            on = self.parents.get(name)
            choices = choices.drop(columns=_SHARE, errors="ignore")
            rows = rows.merge(choices, how="inner" if on else "cross", on=on) if len(rows.columns) or on else choices
            if not 0 < len(rows) <= MAX_MEANS:
                raise GlmxError(
                    f"{':'.join(self.shown)} has {len(rows):,} combinations or more; LS-means take 1 to "
                    f"{MAX_MEANS:,}. Choose other factors, or choose levels with at=."
                )
        return rows

    def _choices(self, name: str) -> pd.DataFrame:
        """The levels of one axis, within those of its parents, each with its share."""
        if name in self.parents:
            choices = self._observed([*self.parents[name], name], within=[name])
        else:
            choices = pd.DataFrame({name: self.allowed[name], _SHARE: 1.0})
        if self.weights not in ("observed", "cells"):
            choices[_SHARE] = self.given[name][choices[name].to_numpy()] if name in self.given else 1.0
        return choices

    def _inside(self, names: Iterable[str]) -> Bools:
        inside = np.ones(self.design.n_rows, dtype=bool)
        for name in names:
            inside &= np.isin(self.axes[name].codes, self.allowed[name])
        return inside

    def _observed(self, names: list[str], within: Iterable[str], among: Bools | bool = True) -> pd.DataFrame:
        data = pd.DataFrame({name: self.axes[name].codes for name in names} | {_SHARE: self.multiplier})
        return data[self._inside(within) & among].groupby(names, as_index=False).sum()


def _arrays(table: pd.DataFrame) -> dict[Any, np.ndarray]:
    return {name: column.to_numpy() for name, column in table.items()}


def _expand(table: pd.DataFrame, choices: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """Split each row's weight among its choices. A row that has none gets a weight of NaN."""
    if not on and len(table) * len(choices) > MAX_CELLS:
        raise GlmxError(f"These means average over more than {MAX_CELLS:,} cells. Choose levels with at=.")
    if not on and len(choices):
        # The commonest case, in NumPy: pandas' cross join would be a fifth of the cost of a small table of means.
        grown = {name: np.repeat(column, len(choices)) for name, column in _arrays(table).items()}
        grown |= {name: np.tile(column, len(table)) for name, column in _arrays(choices).items()}
        with np.errstate(invalid="ignore"):
            grown[WEIGHT] = grown[WEIGHT] * (grown.pop(_SHARE) / choices[_SHARE].sum())
        return pd.DataFrame({name: column[grown[WEIGHT] != 0] for name, column in grown.items()})
    totals = choices.groupby(on)[_SHARE].transform("sum") if on else choices[_SHARE].sum()
    choices = choices.assign(**{_SHARE: choices[_SHARE] / totals})
    table = table.merge(choices, how="left", on=on) if on else table.reindex(columns=[*table, *choices])
    table[WEIGHT] *= table.pop(_SHARE)
    codes = [name for name in choices if name != _SHARE]
    table[codes] = table[codes].fillna(0).astype(np.intp)
    return table[table[WEIGHT] != 0]


def shares(cells: pd.DataFrame, columns: Ints, n_means: int) -> sparse.csr_array:
    """The weights of `cells` as a matrix with a row for each mean, summed in the given columns."""
    weights, rows = cells[WEIGHT].to_numpy(), cells[ROW].to_numpy()
    return sparse.csr_array((weights, (rows, columns)), shape=(n_means, columns.max() + 1))


def find_row(labels: pd.DataFrame, level: Any) -> int:
    """The row of `labels` that a level, or a tuple with a level of each column, names."""
    levels = tuple(level) if isinstance(level, tuple | list) else (level,)
    name = ":".join(labels)
    if len(levels) != labels.shape[1]:
        raise GlmxError(f"{level!r} does not name a level of {name}. Give {labels.shape[1]} labels, in that order.")
    matches = np.ones(len(labels), dtype=bool)
    for column, own in zip(labels, levels):
        codes, distinct = pd.factorize(labels[column])
        matches &= codes == find_level(distinct, own, column)
    if not matches.any():
        raise GlmxError(f"{name} has no combination {level!r}. Name one that occurs.")
    return int(matches.argmax())


def by_level(given: Any, labels: pd.DataFrame, what: str) -> Floats:
    """A number for each row of `labels`, from a list of them all or from a dict by level, in which the rest are 0."""
    named = isinstance(given, Mapping | pd.Series)
    if isinstance(given, list) and given and given[-1] is ...:  # zeros for the remaining levels
        given = given[:-1] + [0.0] * (len(labels) + 1 - len(given))
    try:
        numbers = np.atleast_1d(np.array(list(dict(given).values()) if named else given, dtype=float))
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if numbers.ndim > 1 or not np.isfinite(numbers).all():
        raise GlmxError(f"{what} must be finite numbers, in a list or in a dict by level, not {given!r}.")
    if named:
        return np.bincount([find_row(labels, level) for level in dict(given)], numbers, len(labels)).astype(float)
    if len(numbers) != len(labels):
        raise GlmxError(f"{what} must be {len(labels)} numbers, not {len(numbers)}. Or give a dict by level.")
    return numbers
