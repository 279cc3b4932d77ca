"""A `Design` from arrays, given as statsmodels takes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.formula.build import ResponseKind, build_design
from glmx.formula.design import Design, Term
from glmx.formula.table import Table

Columns = list[tuple[str, Any]]


def _columns(values: Any, what: str) -> list[tuple[Any, Any]]:
    """Each column with its name, which is None in a plain array."""
    if isinstance(values, pd.DataFrame):
        return list(values.items())
    if isinstance(values, pd.Series | pd.Categorical):
        return [(getattr(values, "name", None), values)]
    array = np.asarray(values)
    if array.ndim not in (1, 2):
        raise GlmxError(f"{what} must be a vector or a matrix, but its shape is {array.shape}.")
    names = getattr(getattr(values, "design_info", None), "column_names", None)
    columns = [array] if array.ndim == 1 else list(array.T)
    return list(zip(names or [None] * len(columns), columns))


def _named(values: Any, what: str, prefix: str = "x") -> Columns:
    """Unnamed columns are const, for the first that is constant, and x1, x2, ..."""
    named: Columns = []
    has_constant = False
    for name, column in _columns(values, what):
        if name is None:
            if not has_constant and len(column) and column[0] != 0 and (column[:1] == column[-1:]).all():
                has_constant = bool((np.asarray(column) == column[0]).all())
                name = "const" if has_constant else None
            name = name or f"{prefix}{len(named) + 1 - has_constant}"
        named.append((str(name), column))
    if len({name for name, _ in named}) < len(named):
        raise GlmxError(f"{what} has two columns of one name. Give every column a name of its own.")
    return named


class _Collector:
    """Gathers columns in one table, under names that say where each came from."""

    def __init__(self, first: Any) -> None:
        self.table = Table({"": first})
        self.data: dict[str, pd.Series] = {}

    def add(self, what: str, name: str, column: Any, numeric: bool = True) -> str:
        key = f"{what}[{name}]" if name else what
        values = self.table.aligned(column, key)
        if numeric and values.dtype.kind == "b":
            values = values.astype("Float64")
        if numeric and values.dtype.kind not in "fiu":
            raise GlmxError(f"{key} is not numeric. Code it as numbers, or use a formula, which codes factors.")
        self.data[key] = values
        return f"Q({key!r})"

    def terms(self, what: str, columns: Columns) -> str:
        return " + ".join(["0", *(self.add(what, name, column) for name, column in columns)])


def _relabelled(matrix_owner: Any, columns: Columns) -> Any:
    names = tuple(name for name, _ in columns)
    matrix = matrix_owner.matrix
    is_constant = [matrix[0, at] == matrix[-1, at] != 0 and np.ptp(matrix[:, at]) == 0 for at in range(len(names))]
    terms = (Term(name, slice(at, at + 1), (), () if is_constant[at] else (name,)) for at, name in enumerate(names))
    return replace(matrix_owner, names=names, terms=tuple(terms))


def design_from_arrays(
    endog: Any,
    exog: Any,
    groups: Any = None,
    exog_re: Any = None,
    *,
    parts: Mapping[str, Any] | None = None,
    response: ResponseKind = "numeric",
    offset: Any = None,
    weights: Any = None,
    freq: Any = None,
    missing: str = "raise",
) -> Design:
    """No intercept is added to `exog`. A binomial `endog` of two columns is successes and failures.

    Each column of `groups` gets a random intercept, or correlated effects of `exog_re`. `parts` maps the names of
    other predictors to their matrices, or to None for an intercept. NaN is an error unless `missing="drop"`.
    """
    if missing not in ("none", "raise", "drop"):
        raise GlmxError(f'missing must be "raise" or "drop", not {missing!r}.')
    if exog_re is not None and groups is None:
        raise GlmxError("exog_re needs groups, the labels of the clusters.")
    outcomes = [
        (f"y{at or ''}" if name is None else str(name), y) for at, (name, y) in enumerate(_columns(endog, "endog"))
    ]
    if len(outcomes) != 1 and (len(outcomes), response) != (2, "binomial"):
        raise GlmxError("endog must be one column, or successes and failures for a binomial family.")
    given = {"mean": exog, **(parts or {})}
    matrices = {part: _named(x, "exog" if part == "mean" else part) for part, x in given.items() if x is not None}
    labelled = [x for _, x in outcomes + matrices.get("mean", []) if isinstance(x, pd.Series)]
    collector = _Collector(labelled[0] if labelled and len(labelled[0]) == len(endog) else outcomes[0][1])

    left = " + ".join(collector.add("endog", name, column, numeric=False) for name, column in outcomes)
    right = dict.fromkeys(given, "1")
    right |= {part: collector.terms("exog" if part == "mean" else part, x) for part, x in matrices.items()}
    slopes = None if exog_re is None else _named(exog_re, "exog_re", "z")
    effects = "1" if slopes is None else collector.terms("exog_re", slopes)
    clusters = [] if groups is None else _columns(groups, "groups")
    group_names = [f"group{at or ''}" if name is None else str(name) for at, (name, _) in enumerate(clusters)]
    for name, (_, column) in zip(group_names, clusters):
        right["mean"] += f" + ({effects}|{collector.add('groups', name, column, numeric=False)})"
    options = {"offset": offset, "weights": weights, "freq": freq}
    extras: dict[str, Any] = {key: collector.add(key, "", value) for key, value in options.items() if value is not None}
    if missing != "drop":
        _refuse_missing(Table(collector.data))

    formula = f"{left} ~ {right.pop('mean')}"
    design = build_design(formula, collector.data, parts=right, response=response, **extras)
    designs = {name: replace(part, encoder=None) for name, part in design.parts.items()}
    designs |= {name: _relabelled(designs[name], columns) for name, columns in matrices.items()}
    random = [
        replace(term, name=name, grouping=(name,), levels=term.levels.rename(name))
        for name, term in zip(group_names, designs["mean"].random)
    ]
    designs["mean"] = replace(designs["mean"], random=tuple(_relabelled(t, slopes) if slopes else t for t in random))
    return replace(design, response=replace(design.response, name=outcomes[0][0]), parts=designs, variables=None)


def _refuse_missing(table: Table) -> None:
    for name in sorted(table.names):
        if (lacking := table.missing(name)) is not None:
            raise GlmxError(
                f'{name} is missing (NaN) in {table.row(lacking.argmax())}. Pass missing="drop" to leave such rows out.'
            )
