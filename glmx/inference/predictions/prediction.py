"""Predictions with their errors, intervals and probabilities."""

from __future__ import annotations

import math
import warnings
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError, suggestion
from glmx.fitted import Fitted
from glmx.frames import ResultFrame
from glmx.inference.contract import Contract, t_quantiles
from glmx.inference.predictions.limits import through_link, within_range
from glmx.inference.predictions.new_data import Inputs, NewData
from glmx.inference.predictions.parameters import parameter_covariance
from glmx.inference.predictions.points import Points
from glmx.inference.predictions.predictive import Predictive
from glmx.inference.predictions.predictors import Predictor
from glmx.inference.predictions.quantities import Quantity, formulas
from glmx.jit import serial_blas
from glmx.options import check_alpha, check_share
from glmx.symbolic.expression import symbol

LABELS = {"conditional": "conditional", "zero": "effects at zero", "marginal": "population-averaged"}


def labelled(values: Floats, index: pd.Index, labels: tuple[object, ...] | None, name: str | None = None) -> Any:
    return pd.Series(values, index, name=name) if values.ndim == 1 else pd.DataFrame(values, index, labels)


class Prediction:
    """What `get_prediction` returns. Everything is computed on first use."""

    def __init__(
        self, fitted: Fitted, contract: Contract, new: Any, which: str, effects: str, inputs: dict[str, Any]
    ) -> None:
        self._fitted, self._contract, self.which, self.effects = fitted, contract, which, effects
        self._data = NewData(fitted, new, Inputs.of(inputs))
        self.index = self._data.index
        parts = {predictor.part for predictor in Quantity(fitted, Points({}), which, effects).predictors}
        self._points = self._data.points(parts or {"mean"}, effects)
        self._quantity = Quantity(fitted, self._points, which, effects)
        if which == "variance" or (fitted.family.is_linear and "dispersion" in parts):
            self._data.require_spread(f"which={which!r}")

    def __repr__(self) -> str:
        return f"<glmx.Prediction: {self._name}, {len(self.index)} rows>"

    @property
    def _name(self) -> str:
        return f"{self.which} ({LABELS[self.effects]})" if self._fitted.effects else self.which

    def _labelled(self, values: Floats, name: str | None = None) -> Any:
        return labelled(values, self.index, self._quantity.labels, name)

    def _per_row(self, values: Any) -> Any:
        """One value a row, shaped to go with the quantity's."""
        return values if self._quantity.labels is None else values[:, None]

    def _passes(self, check: str, among: list[Predictor] | None = None) -> Bools:
        """Rows on which every predictor, or each of `among`, is `estimable`, or `finite`."""
        passed = np.ones(len(self.index), dtype=bool)
        directions = self._contract.null_space if check == "estimable" else self._contract.unbounded
        for predictor in (among or self._quantity.predictors) if directions.size else ():
            for rows in self._quantity.chunks():
                matrix = np.nan_to_num(self._points.matrices[predictor.part][rows])
                functions = np.zeros((len(matrix), len(directions)))
                functions[:, predictor.positions] = matrix
                passed[rows] &= getattr(self._contract, check)(functions)
        return passed

    @cached_property
    def _blank(self) -> Floats:
        """NaN on the rows that the data cannot estimate, and 0 elsewhere."""
        known = self._passes("estimable")
        if not known.all() and self._contract.unbounded.size and not self._fitted.categories:
            estimable, finite = (
                {own.part: self._passes(check, [own]) for own in self._quantity.predictors}
                for check in ("estimable", "finite")
            )
            known |= self._quantity.settled(estimable, finite)
        return np.where(known, 0.0, np.nan)

    @cached_property
    def _covariance(self) -> Floats:
        return parameter_covariance(self._fitted, self._contract.covariance)

    @cached_property
    def _new_levels(self) -> dict[str, Bools]:
        found: dict[str, Any] = {}
        for predictor in self._quantity.predictors if self._quantity.effects == "conditional" else ():
            for k in predictor.effects:
                found[self._fitted.effects[k].term.name] = self._points.term(k).codes < 0
        return {name: new for name, new in found.items() if new.any()}

    @property
    def notes(self) -> pd.Series:
        """For each row, why it has no value or is not what it may seem; empty text otherwise."""
        notes = np.full(len(self.index), "", dtype=object)
        for rows, note in self._noted():
            notes[rows] = [f"{earlier}; {note}" if earlier else note for earlier in notes[rows]]
        return pd.Series(notes, self.index, dtype=str, name="note")

    def _noted(self) -> list[tuple[Bools, str]]:
        value, lost = self._quantity.value, np.isnan(self._blank)
        missing = np.isnan(value if value.ndim == 1 else value[:, 0]) & ~lost
        cautions = [(new, f"new or missing {name}") for name, new in self._new_levels.items()]
        cautions.append((~self._passes("finite"), "separated, so no Wald error"))
        found = [(rows & ~lost & ~missing, note) for rows, note in cautions]
        found += [(missing, "a missing value or an empty cell"), (lost, "not estimable")]
        return [(rows, note) for rows, note in found if rows.any()]

    def warn(self) -> None:
        """Say what a bare series of predictions cannot show."""
        for name, new in self._new_levels.items():
            warnings.warn(
                f"{new.sum()} of {len(new)} rows, the first being {self.index[new.argmax()]}, have a {name} that is "
                'missing or was not in the fit. Its effect is taken as 0; effects="marginal" averages over it.',
                stacklevel=3,
            )
        if (lost := np.isnan(self._blank)).any():
            warnings.warn(
                f"{lost.sum()} of {len(lost)} rows, the first being {self.index[lost.argmax()]}, are not estimable, "
                "and are NaN: they need an aliased coefficient, such as that of an empty cell.",
                stacklevel=3,
            )

    @property
    def predicted(self) -> Any:
        """What `predict` returns."""
        return self._labelled(self._quantity.value + self._per_row(self._blank), self._name)

    def _errors(self, quantity: Quantity) -> Floats:
        errors = np.where(self._per_row(self._passes("finite")), quantity.errors(self._covariance), np.inf)
        return errors + self._per_row(self._blank) + 0 * quantity.value

    @cached_property
    def _se(self) -> Floats:
        return self._errors(self._quantity)

    @property
    @serial_blas
    def se(self) -> Any:
        """Of the prediction less what it predicts, so a cluster's unknown effects count."""
        return self._labelled(self._se.copy(), "se")

    predicted_mean, se_mean = predicted, se

    def _degrees(self, quantity: Quantity) -> Floats:
        """Each value's df, and then the inflation of its error."""
        found = []
        for rows in quantity.chunks():
            gradient = np.nan_to_num(quantity.fixed_gradient(rows))
            functions = gradient.reshape(math.prod(gradient.shape[:-1]), gradient.shape[-1])
            sizes = np.abs(functions).max(axis=1, initial=0)
            df, factors = np.full(len(functions), np.inf), np.ones(len(functions))
            if sizes.any():
                functions = functions[sizes > 0] / sizes[sizes > 0, None]
                df[sizes > 0], inflation = self._contract.df.each(functions), self._contract.inflation(functions)
                factors[sizes > 0] = 1.0 if inflation is None else inflation
            found.append(np.reshape([df, factors], (2, *gradient.shape[:-1])))
        return np.concatenate(found, axis=1)

    @cached_property
    def _on_link_scale(self) -> Quantity | None:
        """The linear predictor, if the quantity is its inverse link."""
        family = self._fitted.family
        if family.categories or self._quantity.effects == "marginal":
            return None
        at = {name: symbol(name) for name in (*family.parts, "trials")}
        if formulas(family, at)[self.which] is not family.inverse.mean(at["mean"]) or self.which == "linear":
            return None
        return Quantity(self._fitted, self._points, "linear", self.effects)

    @cached_property
    def _own_degrees(self) -> Floats:
        return self._degrees(self._on_link_scale or self._quantity)

    @property
    def _df(self) -> Floats:
        return self._own_degrees[0]

    @property
    @serial_blas
    def df(self) -> Any:
        return self._labelled(self._df + 0 * self._quantity.value + self._per_row(self._blank), "df")

    def _limits(self, alpha: float) -> tuple[Floats, Floats]:
        check_alpha(alpha)
        linear, family = self._on_link_scale, self._fitted.family
        errors = self._se if linear is None else self._errors(linear)
        errors = self._own_degrees[1] * np.where(np.isfinite(errors), errors, np.nan)
        margin = t_quantiles(self._df, 1 - alpha / 2) * errors
        if linear is None:
            return within_range(family, self.which, self._quantity.value, margin)
        ends = through_link(family.inverse, linear.value, linear.value - margin, linear.value + margin)
        return ends[0].clip(*family.mean_range), ends[1].clip(*family.mean_range)

    def _table(self, columns: dict[str, Any]) -> pd.DataFrame:
        """With a categorical response, a row for each level of each row."""
        labels = self._quantity.labels
        if labels is None:
            return pd.DataFrame({name: np.asarray(values) for name, values in columns.items()}, self.index)
        shape = (len(self.index), len(labels))
        index = pd.MultiIndex.from_product([self.index.to_flat_index(), labels], names=[self.index.name, "level"])
        spread = {name: np.asarray(values).reshape(shape[0], -1) for name, values in columns.items()}
        return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in spread.items()}, index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """A confidence interval for the quantity."""
        return self._table(dict(zip(("lower", "upper"), self._limits(alpha))))

    def summary_frame(self, alpha: float = 0.05, obs: bool = False) -> pd.DataFrame:
        """statsmodels' columns, whatever `which` is, with `df` and any `note`. `obs` adds a prediction interval."""
        lower, upper = self._limits(alpha)
        columns = {"mean": self.predicted, "mean_se": self._se, "mean_ci_lower": lower, "mean_ci_upper": upper}
        if obs:
            columns |= {f"obs_ci_{end}": values for end, values in self.prediction_interval(alpha).items()}
        table = ResultFrame(self._table(columns | {"df": self.df} | ({"note": self.notes} if self._noted() else {})))
        table.columns.name = self._name
        return table

    def _predictive(self, plug_in: bool) -> tuple[Predictive, Floats]:
        """The distribution, and the rows to blank."""
        fitted, data = self._fitted, self._data
        data.require_spread("A predictive distribution")
        points = data.points(set(fitted.positions), self.effects)
        if plug_in:
            return Predictive(fitted, points, self.effects), self._blank
        df = self._degrees(Quantity(fitted, points, "linear"))[0] if fitted.family.is_linear else np.inf
        return Predictive(fitted, points, self.effects, self._covariance, df), self._blank

    def _responses(self, values: Floats) -> Any:
        if not self._fitted.categories:
            return values
        levels = self._fitted.design.response.levels
        return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), pd.Index(levels), ordered=True)

    def quantile(self, p: float, plug_in: bool = True) -> pd.Series:
        """The least y with P(Y <= y) >= p. Without `plug_in`, the error of the mean's coefficients counts too."""
        check_share("p", p)
        predictive, blank = self._predictive(plug_in)
        return pd.Series(self._responses(predictive.quantile(p) + blank), self.index, name=p)

    def prediction_interval(self, alpha: float = 0.05, plug_in: bool = False) -> pd.DataFrame:
        """An equal-tailed interval for one new response. `plug_in` takes the parameters as known."""
        check_alpha(alpha)
        predictive, blank = self._predictive(plug_in)
        ends = {"lower": alpha / 2, "upper": 1 - alpha / 2}
        return pd.DataFrame(
            {end: self._responses(predictive.quantile(p) + blank) for end, p in ends.items()}, self.index
        )

    def _probabilities(self, y: Any, plug_in: bool, position: int, relation: str) -> Any:
        predictive, blank = self._predictive(plug_in)
        if np.ndim(y):
            columns = [predictive.probabilities(self._code(value))[position] + blank for value in y]
            return pd.DataFrame(np.transpose(columns), self.index, list(y))
        return pd.Series(
            predictive.probabilities(self._code(y))[position] + blank, self.index, name=f"P(Y {relation} {y})"
        )

    def _code(self, y: Any) -> float:
        levels = self._fitted.design.response.levels
        if levels is not None and y in levels:
            return levels.index(y)
        if self._fitted.categories or not isinstance(y, Real):
            raise GlmxError(
                f"{y!r} is not a value of the response. {suggestion(y, map(str, levels)) if levels else ''}"
            )
        return float(y)

    def probability(self, y: Any, plug_in: bool = True) -> Any:
        """P(Y = y), or a column for each of several values. A binomial y counts events."""
        return self._probabilities(y, plug_in, 1, "=")

    def cdf(self, y: Any, plug_in: bool = True) -> Any:
        """P(Y <= y), or a column for each of several values."""
        return self._probabilities(y, plug_in, 0, "<=")
