"""The user's new rows as points, from a frame or from arrays."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted, FittedEffect
from glmx.formula.table import Table, as_floats
from glmx.inference.predictions.points import EffectRows, Points, data_points, effect_rows, residual_factors, weighted
from glmx.inference.rows import with_exposure
from glmx.options import check_keywords

ARRAYS = ("groups", "exog_re", "exog_dispersion", "exog_zero", "exog_one")


@dataclass(frozen=True)
class Inputs:
    """What comes with new rows. The first four are vectors, single numbers or, for a frame, column names."""

    offset: Any = None
    exposure: Any = None
    trials: Any = None
    weights: Any = None
    groups: Any = None
    exog_re: Any = None
    exog_dispersion: Any = None
    exog_zero: Any = None
    exog_one: Any = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Inputs:
        check_keywords(options, [*(field.name for field in fields(cls)), "which", "effects"])
        return cls(**options)

    @property
    def given(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) is not None]


class NewData:
    """Encodes only the parts asked for, so that a mean needs no column that only the dispersion reads."""

    def __init__(self, fitted: Fitted, new: Any, inputs: Inputs) -> None:
        self.fitted, self.new, self.inputs = fitted, new, inputs
        self.from_arrays = fitted.design.parts["mean"].encoder is None
        if new is None:
            for name in inputs.given:
                raise GlmxError(f"{name}= describes new rows. Pass those too, or leave it out.")
            self.index = fitted.design.index
        elif self.from_arrays:
            self.exog = _matrix(new, fitted.design.parts["mean"].names, "exog")
            labelled = isinstance(new, pd.DataFrame | pd.Series) and len(new) == len(self.exog)
            self.index = new.index if labelled else pd.RangeIndex(len(self.exog))
            self.table = Table(pd.DataFrame(index=self.index))
        else:
            for name in (name for name in inputs.given if name in ARRAYS):
                raise GlmxError(f"{name}= is for models made from arrays. Put its columns in the new data.")
            self.table = Table(new)
            self.index = self.table.index

    def __reduce__(self) -> tuple[Any, ...]:
        return NewData, (self.fitted, self.new, self.inputs)

    def points(self, parts: set[str], effects: str) -> Points:
        fitted = self.fitted
        if self.new is None:
            return data_points(fitted)
        matrices, offsets = {}, {}
        for part in parts:
            matrices[part], offsets[part] = self._fixed(part)
        terms = None
        if effects != "zero" and any(effect.part in parts for effect in fitted.effects):
            if self.from_arrays:
                terms = tuple(self._array_term(effect, effects == "conditional") for effect in fitted.effects)
            else:
                terms = effect_rows(fitted, self.new, len(self.index), effects == "conditional", parts)
        trials = self._positive("trials")
        if trials is not None and fitted.family.response_kind != "binomial":
            raise GlmxError(f"trials= does not apply to the {fitted.family.name} family. Leave it out.")
        points = Points(matrices, offsets, terms, 1.0 if trials is None else trials)
        return weighted(fitted, points, self._positive("weights"), self._residual_factors())

    def require_spread(self, what: str) -> None:
        """Raise unless the new rows say all that their variance depends on."""
        if self.new is None:
            return
        if self.fitted.design.response.trials is not None and self.inputs.trials is None:
            raise GlmxError(f"{what} needs each new row's number of trials. Pass trials=, a number or a column name.")
        if np.isnan(self._residual_factors()).all() and len(self.index):
            raise GlmxError(
                f"{what} needs each new row's residual variance, which differs within residual=. Give the new data "
                "the columns that it names, with values that were in the fit."
            )

    def _vector(self, name: str) -> Floats | None:
        value = getattr(self.inputs, name)
        if value is None:
            return None
        column = self.table[value] if isinstance(value, str) else self.table.aligned(value, name)
        if column.dtype.kind not in "fiub" or np.isinf(values := as_floats(column)).any():
            raise GlmxError(f"{name}= must hold finite numbers.")
        return values

    def _positive(self, name: str) -> Floats | None:
        values = self._vector(name)
        if values is not None and (values <= 0).any():
            raise GlmxError(f"{name}= must be above 0, and is not in {self.table.row((values <= 0).argmax())}.")
        return values

    def _mean_offset(self) -> Floats | None:
        return with_exposure(self._vector("offset"), self._positive("exposure"), self.fitted.family)

    def _fixed(self, part: str) -> tuple[Floats, Floats | None]:
        design, offset = self.fitted.design.parts[part], self._mean_offset() if part == "mean" else None
        if design.encoder is not None:
            return design.encoder.encode(self.new, offset)
        if part == "mean":
            if design.offset is not None and offset is None:
                raise GlmxError("The model has an offset. Pass offset= or exposure= for the new rows, if only 0 or 1.")
            return self.exog, offset
        return self._columns(f"exog_{part}", design.names), None

    def _columns(self, name: str, names: tuple[str, ...]) -> Floats:
        given = getattr(self.inputs, name)
        if given is None and names == ("Intercept",):
            return np.ones((len(self.index), 1))
        if given is None:
            raise GlmxError(f"The model was fitted with {name}=, so pass it for the new rows too.")
        if len(matrix := _matrix(given, names, name)) != len(self.index):
            raise GlmxError(f"{name} has {len(matrix)} rows, but exog has {len(self.index)}.")
        return matrix

    def _array_term(self, effect: FittedEffect, with_levels: bool) -> EffectRows:
        codes, term = np.full(len(self.index), -1), effect.term
        if with_levels:
            if (groups := self.inputs.groups) is None:
                raise GlmxError('Conditional predictions need groups=; effects="zero" and effects="marginal" do not.')
            count = len(self.fitted.design.parts["mean"].random)
            if isinstance(groups, pd.DataFrame) and term.name in groups:
                groups = groups[term.name]
            elif np.ndim(groups) == 2 and np.shape(groups)[1] == count:
                groups = np.asarray(groups)[:, effect.position]
            elif count > 1:
                raise GlmxError(f"groups= needs {count} columns, as in the fit.")
            codes = term.levels.get_indexer(self.table.aligned(groups, "groups"))
        return EffectRows(self._columns("exog_re", term.names), codes)

    def _residual_factors(self) -> Floats | float:
        """Those of the fit's rows with the same position and group; NaN where there is none."""
        factors, design = residual_factors(self.fitted), self.fitted.design
        if not np.ndim(factors) or design.residual is None or design.frame is None:
            return factors
        term = design.residual
        codes = [*(code for own in term.terms for code in own.factors), term.by or ""]
        names = [name for name in design.frame if any(name in code.split(":") or f"({name}" in code for code in codes)]
        if not names or not self.table.names.issuperset(names):
            return np.nan
        known = pd.Series(factors, pd.MultiIndex.from_frame(design.frame[names].astype(object))).groupby(level=names)
        unique = known.mean().where(known.max() <= known.min() * (1 + 1e-9))
        new = self.table.frame(names).astype(object)
        return unique.reindex(pd.MultiIndex.from_frame(new) if len(names) > 1 else new[names[0]]).to_numpy()


def _matrix(values: Any, names: tuple[str, ...], what: str) -> Floats:
    """A frame's columns are found by name if it has them all; a vector is one row, or the only column."""
    if isinstance(values, pd.DataFrame) and set(names) <= set(map(str, values.columns)):
        values = values.rename(columns=str)[list(names)]
    elif isinstance(values, pd.DataFrame) and set(names) & set(map(str, values.columns)):
        raise GlmxError(f"{what} needs the columns {', '.join(names)}.")
    try:
        matrix = values.to_numpy(float, na_value=np.nan) if isinstance(values, pd.DataFrame) else as_floats(values)
    except (TypeError, ValueError):
        raise GlmxError(f"This model was made from arrays, so {what} must be a matrix of numbers.") from None
    if matrix.ndim < 2:
        matrix = matrix.reshape(-1, 1) if len(names) == 1 else matrix.reshape(1, -1)
    if matrix.shape[1:] != (len(names),) or np.isinf(matrix).any():
        raise GlmxError(f"{what} needs {len(names)} columns of finite numbers: {', '.join(names)}.")
    return matrix
