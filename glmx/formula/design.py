"""What a model is fitted to: the arrays of every part, on one set of rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from glmx.formula.encoder import Encoder
    from glmx.formula.expression import Expression


@dataclass(frozen=True)
class Response:
    """`values` are events where there are `trials`, and codes into `levels` where there are labels."""

    name: str
    values: Floats
    trials: Floats | None = None
    levels: tuple[object, ...] | None = None


@dataclass(frozen=True)
class Term:
    """A fixed effect: its name ("A:x"), its columns, and the factors that it multiplies."""

    name: str
    columns: slice
    factors: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()

    @property
    def is_intercept(self) -> bool:
        return not (self.factors or self.covariates)


@dataclass(frozen=True)
class RandomTerm:
    """`structure(matrix | grouping)`: one vector of effects, or one block of residuals, for each level.

    With `by`, a level is one combination of the grouping and the `by` factor, and each of `groups` has its own
    parameters. Structures over time or space take `positions`, each row's index into `names`, and `coordinates`,
    a row for each name; `matrix` then holds their indicators on the G side and is None on the R side.
    """

    name: str
    codes: Ints
    levels: pd.Index
    structure: str
    matrix: Floats | None
    names: tuple[str, ...]
    grouping: tuple[str, ...] = ()
    terms: tuple[Term, ...] = ()
    positions: Ints | None = None
    coordinates: Floats | None = None
    by: str | None = None
    groups: tuple[object, ...] = (None,)
    group_of_level: Ints | None = None
    options: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PartDesign:
    """One linear predictor: the mean, dispersion, zero or one part. `matrix` is in Fortran order."""

    matrix: Floats
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    offset: Floats | None = None
    random: tuple[RandomTerm, ...] = ()
    encoder: Encoder | None = None


@dataclass(frozen=True)
class Source:
    """What a design was built from, to save it: `columns` have every row, used or not."""

    parts: dict[str, str]
    residual: str | None
    coding: str
    # The code of each of offset=, weights= and freq= that was given.
    options: dict[str, str]
    index: pd.Index
    columns: dict[str, pd.Series]
    expressions: tuple[Expression, ...]

    @property
    def variables(self) -> dict[str, Any]:
        """The caller's own names that the formulas use."""
        return {name: value for expression in self.expressions for name, value in expression.constants.items()}


@dataclass(frozen=True)
class Variables:
    """The columns that the formulas name, of which a design has the `rows`, or else all."""

    columns: dict[str, pd.Series]
    rows: Ints | None = None

    def take(self, rows: Ints) -> Variables:
        return Variables(self.columns, rows if self.rows is None else self.rows[rows])


@dataclass(frozen=True)
class Design:
    """`index` labels the rows that are used, in the user's order, and `used` marks them among the rows given."""

    response: Response
    parts: dict[str, PartDesign]
    index: pd.Index
    used: Bools
    residual: RandomTerm | None = None
    weights: Floats | None = None
    freq: Floats | None = None
    variables: Variables | None = None
    notes: tuple[str, ...] = ()
    source: Source | None = field(default=None, repr=False)

    @property
    def n_rows(self) -> int:
        return len(self.response.values)

    @cached_property
    def frame(self) -> pd.DataFrame | None:
        """The columns that the formulas name; None for a model made from arrays."""
        if self.variables is None:
            return None
        if not self.variables.columns:
            return pd.DataFrame(index=self.index)
        frame, rows = pd.DataFrame(self.variables.columns, copy=False), self.variables.rows
        return (frame if rows is None else frame.take(rows)).set_axis(self.index)


def enclosing_levels(inner: Ints, n_levels: int, outer: Ints) -> Ints | None:
    """The level of `outer` that holds each level of `inner`, from the rows' codes; None if the two are crossed."""
    parent = np.zeros(n_levels, dtype=np.int64)
    parent[inner] = outer
    return parent if np.array_equal(parent[inner], outer) else None
