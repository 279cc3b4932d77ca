"""A model as the arguments that a user would give to make it, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import pandas as pd
import patsy

from glmx.errors import GlmxError
from glmx.families import FAMILIES, Family, get_family
from glmx.families.zero_inflated import ZeroInflated
from glmx.formula.design import Source
from glmx.formula.restricted import RESTRICTED
from glmx.specification import OTHER_PARTS, ROW_OPTIONS, Specification
from glmx.storage.values import decode, decode_column, decode_index, encode, encode_column, encode_index

MATRICES = ("endog", "exog", "groups", "exog_re", *(f"exog_{part}" for part in OTHER_PARTS))


def describe(model: Specification) -> dict[str, Any]:
    source = model.design.source
    if source is None:
        raise GlmxError("This fit is a replicate, or was derived from another, and has no data of its own to save.")
    made_from = _arrays(source) if model.formula is None else _formulas(model, source)
    return {"class": model.kind, "family": _family(model.family), "index": encode_index(source.index), **made_from}


def _family(family: Family) -> dict[str, Any]:
    # It is zero= that makes a family zero-inflated.
    family = family.counts if type(family) is ZeroInflated else family
    names = {kind: name for name, kind in FAMILIES.items()}
    kind = next((kind for kind in type(family).__mro__ if kind in names), None)
    if kind is None or not type(family).__module__.startswith("glmx.families."):
        raise GlmxError(f"A saved fit holds no code, so it cannot hold your own family, {type(family).__name__}.")
    options = {name: encode(getattr(family, name)) for name in inspect.signature(kind).parameters if name != "link"}
    return {"name": names[kind], "link": family.link_name, "options": options}


def _each(values: dict[str, Any], encoder: Callable[[Any], Any], remedy: str) -> list[list[Any]]:
    """Pairs of a name and a value, since the user's names must not be taken for the format's own keys."""
    pairs = []
    for name, value in values.items():
        try:
            pairs.append([name, encoder(value)])
        except GlmxError as error:
            raise GlmxError(f"Cannot save {name}. {error} {remedy}") from None
    return pairs


def _columns(columns: dict[str, pd.Series]) -> list[list[Any]]:
    return _each(columns, encode_column, "Convert the column to text, and fit again.")


def _formulas(model: Specification, source: Source) -> dict[str, Any]:
    # An option that was given as a vector stands in the table under a name that ends in "= value".
    vectors = {option: code for option, code in source.options.items() if code == f"{option}= value"}
    remedy = "Compute the term that uses it as a column, and fit again."
    return {
        "formula": model.formula,
        "parts": {part: source.parts[part] for part in model.reported_parts if part != "mean"},
        "residual": "scale" if model.extra_scale else source.residual,
        "coding": source.coding,
        "named": {option: code for option, code in source.options.items() if option not in vectors},
        "vectors": {option: encode_column(source.columns[code]) for option, code in vectors.items()},
        "columns": _columns({name: own for name, own in source.columns.items() if name not in vectors.values()}),
        "variables": _each(source.variables, encode, remedy),
    }


def _arrays(source: Source) -> dict[str, Any]:
    """The columns are called "exog[x1]", "zero[const]", "offset" and so on."""
    arguments: dict[str, dict[str, pd.Series]] = {}
    for key, column in source.columns.items():
        argument, _, name = key.partition("[")
        arguments.setdefault(f"exog_{argument}" if argument in OTHER_PARTS else argument, {})[name[:-1]] = column
    return {
        "matrices": {name: _columns(columns) for name, columns in arguments.items() if name in MATRICES},
        "vectors": {name: encode_column(columns[""]) for name, columns in arguments.items() if name in ROW_OPTIONS},
    }


def rebuild(record: dict[str, Any], kind: type[Specification] = Specification) -> Specification:
    """Every expression in a formula is checked against the restricted language before any is evaluated."""
    index, own = decode_index(record["index"]), record["family"]
    family = get_family(own["name"], own["link"], **{name: decode(value) for name, value in own["options"].items()})
    vectors = {
        name: decode_column(entry).set_axis(index) for name, entry in _only(record["vectors"], ROW_OPTIONS).items()
    }

    def frame(pairs: list[list[Any]]) -> pd.DataFrame:
        return pd.DataFrame({name: decode_column(entry) for name, entry in pairs}).set_axis(index)

    if "formula" not in record:
        matrices = {name: frame(pairs) for name, pairs in _only(record["matrices"], MATRICES).items()}
        model = kind.__new__(kind)
        exog = matrices.pop("exog", pd.DataFrame(index=index))
        Specification.__init__(model, exog=exog, family=family, missing="drop", **matrices, **vectors)
        return model
    variables = {name: decode(value) for name, value in record["variables"]}
    return kind.from_formula(
        record["formula"],
        frame(record["columns"]),
        family,
        residual=record["residual"],
        coding=record["coding"],
        eval_env=patsy.EvalEnvironment([{RESTRICTED: True}, variables]),
        **_only(record["parts"], OTHER_PARTS),
        **_only(record["named"], ROW_OPTIONS),
        **vectors,
    )


def _only(entries: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    for name in entries.keys() - set(known):
        raise KeyError(name)
    return entries
