"""The rows of a design: their frequencies, offsets and clusters, and other responses on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import Family
from glmx.formula.design import Design, RandomTerm
from glmx.formula.table import Table


def frequencies(design: Design) -> Floats:
    return np.ones(design.n_rows) if design.freq is None else design.freq


def with_response(design: Design, values: Floats) -> Design:
    return replace(design, response=replace(design.response, values=values))


def with_exposure(offset: Any, exposure: Any, family: Family) -> Any:
    if exposure is None:
        return offset
    if family.inverse.name != "log":
        raise GlmxError(f"exposure= needs the log link, not {family.inverse.name}. Use offset= on the link scale.")
    if np.any(np.asarray(exposure) <= 0):
        raise GlmxError("Every exposure must be above 0. Remove the rows that had none.")
    return np.log(exposure) + (0 if offset is None else offset)


def grouped_terms(design: Design) -> list[RandomTerm]:
    """The random terms of every part, and then any residual structure."""
    random = [term for part in design.parts.values() for term in part.random]
    return random if design.residual is None else [*random, design.residual]


def outermost(terms: list[RandomTerm]) -> RandomTerm:
    return min(terms, key=lambda term: len(term.levels))


def given_clusters(design: Design, given: Any, option: str) -> tuple[Ints, pd.Index]:
    """Codes and labels, from a column's name or from a vector for the rows that were given or for those used."""
    if isinstance(given, str):
        if design.frame is None or given not in design.frame:
            raise GlmxError(f"The model does not use a column {given!r}. Pass its values: {option}=data[{given!r}].")
        given = design.frame[given]
    elif not isinstance(given, pd.Series) and np.ndim(given) == 1 and len(given) == len(design.used):
        given = np.asarray(given)[design.used]
    elif isinstance(given, pd.Series) and len(given) == len(design.used) and not given.index.is_unique:
        given = given[design.used]
    column = Table(pd.DataFrame(index=design.index)).aligned(given, f"{option}=")
    codes, labels = pd.factorize(column, sort=True)
    if codes.min() < 0:
        raise GlmxError(f"{option}= has a missing label in row {design.index[codes.argmin()]!r}. Give every row one.")
    return codes, pd.Index(labels, name=column.name)
