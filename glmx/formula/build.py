"""From formulas and data to a `Design`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import patsy

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.formula.design import Design, PartDesign, Source, Variables
from glmx.formula.encoder import Effects, Encoder
from glmx.formula.factors import Factor, Learner
from glmx.formula.parser import Formula, parse, parse_residual
from glmx.formula.random_terms import order_note, random_term, residual_term
from glmx.formula.response import read_response, response_form
from glmx.formula.rows import RowFilter
from glmx.formula.table import Table
from glmx.options import check_choice

ResponseKind = Literal["numeric", "binomial", "categorical"]


def build_design(
    formula: str,
    data: Any,
    *,
    parts: Mapping[str, str] | None = None,
    response: ResponseKind = "numeric",
    offset: Any = None,
    weights: Any = None,
    freq: Any = None,
    residual: str | None = None,
    coding: Literal["treatment", "glm"] = "treatment",
    eval_env: patsy.EvalEnvironment | None = None,
) -> Design:
    """Evaluate every part of a model on the rows that all of them can use.

    `formula` gives the response and the part "mean"; `parts` maps other names to formulas such as "~ x + (1|g)".
    `offset`, `weights` and `freq` are column names or vectors. Names that are not columns come from `eval_env`.
    """
    check_choice("response", response, ("numeric", "binomial", "categorical"))
    check_choice("coding", coding, ("treatment", "glm"))
    if not isinstance(residual, str | None):
        raise GlmxError(f"residual= takes text such as 'ar1(visit|subject)' or 'scale', not {residual!r}.")
    formulas = _parse_parts(formula, parts or {})
    left = formulas["mean"].response
    residual_spec = None if residual is None else parse_residual(residual)
    table = Table(data)
    extras = _extra_columns(table, offset=offset, weights=weights, freq=freq)
    codes = [*response_form(left, response)[1], *(code for part in formulas.values() for code in part.codes)]
    codes += [*(residual_spec.codes if residual_spec else ()), *extras.values()]
    learner = Learner(table, codes, {} if eval_env is None else eval_env.namespace)

    columns, expressions = {name: table[name] for name in learner.columns}, tuple(learner.expressions.values())
    source = Source(dict(parts or {}), residual, coding, extras, table.index, columns, expressions)

    rows = RowFilter(learner)
    rows.drop({f"a missing {name}": table.missing(name) for name in learner.columns})
    rows.drop({f"{key} of 0": _multiplier(learner, extras[key]) == 0 for key in ("weights", "freq") if key in extras})
    observed = read_response(left, response, learner)
    if observed.trials is not None and rows.drop({"no trials": (observed.trials == 0) & (observed.values == 0)}):
        observed = read_response(left, response, learner)

    # Parts with the same fixed effects share one matrix.
    fixed = {
        products: Effects.learn(products, learner, coding)
        for products in dict.fromkeys(f.fixed for f in formulas.values())
    }
    designs = {
        name: _part(part, *fixed[part.fixed], learner, coding, extras.get("offset") if name == "mean" else None)
        for name, part in formulas.items()
    }
    residual_design = residual_term(residual_spec, learner, rows.used) if residual_spec else None
    pairs = [pair for name, part in formulas.items() for pair in zip(part.random, designs[name].random)]
    pairs += [(residual_spec, residual_design)] if residual_spec and residual_design else []
    return Design(
        observed,
        designs,
        learner.table.index,
        rows.used,
        residual_design,
        weights=learner.vector(extras["weights"]) if "weights" in extras else None,
        freq=learner.vector(extras["freq"]) if "freq" in extras else None,
        variables=Variables({name: learner.table[name] for name in columns if name not in _VECTORS.values()}),
        notes=(*rows.notes, *(note for spec, term in pairs for note in order_note(spec, term, learner))),
        source=source,
    )


# Vectors join the table under names that no formula can spell.
_VECTORS = {key: f"{key}= value" for key in ("offset", "weights", "freq")}


def _parse_parts(formula: str, parts: Mapping[str, str]) -> dict[str, Formula]:
    formulas = {}
    for name, text in {"mean": formula, **{name: text for name, text in parts.items() if name != "mean"}}.items():
        if not isinstance(text, str):
            raise GlmxError(f"The formula for the {name} part must be text, not {type(text).__name__}.")
        formulas[name] = parse(text)
        if name == "mean" and not formulas[name].response:
            raise GlmxError(f"The formula {text!r} has no response. Write it as y ~ terms.")
        if name != "mean" and formulas[name].response:
            raise GlmxError(f"{name}={text!r} takes no response. Start it with ~.")
    return formulas


def _extra_columns(table: Table, **given: Any) -> dict[str, str]:
    """The column that holds each option that was given."""
    names = {}
    for key, value in given.items():
        if isinstance(value, str):
            names[key] = value
        elif value is not None:
            names[key] = _VECTORS[key]
            table.add(names[key], value)
    return names


def _multiplier(learner: Learner, code: str) -> Floats:
    values = learner.vector(code)
    if values.min() < 0:
        row = learner.table.row(values.argmin())
        raise GlmxError(f"Weights and frequencies cannot be negative, but {code} is {values.min():g} in {row}.")
    return values


def _part(
    formula: Formula, fixed: Effects, matrix: Floats, learner: Learner, coding: str, extra_offset: str | None
) -> PartDesign:
    random = [random_term(spec, learner, coding) for spec in formula.random]
    codes = formula.offsets if extra_offset is None else (*formula.offsets, extra_offset)
    offset = np.sum([learner.vector(code) for code in codes], axis=0) if codes else None
    encoder = Encoder(
        fixed,
        tuple(Factor(learner.expressions[code]) for code in codes if code != _VECTORS["offset"]),
        tuple(encoder for _, encoder in random),
        has_array_offset=extra_offset == _VECTORS["offset"],
    )
    terms = tuple(term for term, _ in random)
    return PartDesign(matrix, fixed.layout.names, fixed.layout.terms, offset, terms, encoder)
