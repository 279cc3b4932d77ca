"""A design on some of its rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmx.arrays import Bools, Ints
from glmx.formula.design import Design, PartDesign, RandomTerm, Response


def take_rows(array: Any, rows: Ints) -> Any:
    """Of an array or None. Taking along the transpose keeps a matrix in Fortran order without a second copy."""
    return None if array is None else array.T.take(rows, axis=-1).T


def response_on(response: Response, rows: Ints) -> Response:
    return replace(response, values=response.values[rows], trials=take_rows(response.trials, rows))


def take(design: Design, rows: Ints | Bools) -> Design:
    """The rows marked, or those at the positions given, which may repeat. Columns and levels all stay."""
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows

    cut = partial(take_rows, rows=positions)

    def cut_term(term: RandomTerm) -> RandomTerm:
        return replace(term, codes=cut(term.codes), matrix=cut(term.matrix), positions=cut(term.positions))

    def cut_part(part: PartDesign) -> PartDesign:
        return replace(part, matrix=cut(part.matrix), offset=cut(part.offset), random=tuple(map(cut_term, part.random)))

    used = np.zeros_like(design.used)
    used[positions if len(used) == design.n_rows else np.flatnonzero(design.used)[positions]] = True
    return replace(
        design,
        response=response_on(design.response, positions),
        parts={name: cut_part(part) for name, part in design.parts.items()},
        index=design.index[positions],
        used=used,
        residual=None if design.residual is None else cut_term(design.residual),
        weights=cut(design.weights),
        freq=cut(design.freq),
        variables=design.variables and design.variables.take(positions),
        source=None,
    )
