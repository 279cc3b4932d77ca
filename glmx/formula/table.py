"""The user's data, read a column at a time, whatever library holds it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError, suggestion

NUMBER_KINDS = "fiu"


def _from_narwhals(column: Any) -> Any:
    import narwhals

    if isinstance(column.dtype, narwhals.Enum):
        return pd.Categorical(column.cast(narwhals.String).to_numpy(), categories=column.dtype.categories)
    if column.dtype == narwhals.Categorical:
        column = column.cast(narwhals.String)
    return column.to_numpy()


def _typed(column: pd.Series) -> pd.Series:
    """Numbers and truth values that are held as Python objects get their own dtype."""
    if column.dtype != object:
        return column
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return column.astype("Float64")
    return column.convert_dtypes() if kind in ("integer", "boolean") else column


def as_floats(values: Any) -> Floats:
    if isinstance(values, pd.Series):
        if isinstance(values.dtype, np.dtype):
            return values.values.astype(float, copy=False)
        return values.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(values, dtype=float)


class Table:
    """Columns of a pandas, polars or Arrow frame or of a dict, as Series on one index."""

    def __init__(self, data: Any) -> None:
        self._columns: dict[str, pd.Series] = {}
        self._whole: Table | None = None
        self._read = lambda name: data[name]
        self._has_labels = True
        if isinstance(data, pd.DataFrame):
            self.names, self.index = set(data.columns.tolist()), data.index
        elif isinstance(data, Mapping):
            self.names = set(data)
            # Pandas parts a view from its Series when the user edits that.
            data = {name: own.copy(deep=False) if isinstance(own, pd.Series) else own for name, own in data.items()}
            labelled = [column.index for column in data.values() if isinstance(column, pd.Series)]
            lengths = [len(column) for column in data.values() if not pd.api.types.is_scalar(column)]
            self._has_labels = bool(labelled)
            self.index = labelled[0] if labelled else pd.RangeIndex(max(lengths, default=1))
        else:
            import narwhals

            frame = narwhals.from_native(data, eager_only=True, pass_through=True)
            if not isinstance(frame, narwhals.DataFrame):
                raise GlmxError(
                    f"The data must be a data frame or a dict of columns, not {type(data).__name__}. "
                    "glmx.read_table(path) reads one from a file."
                )
            self.names, self.index, self._has_labels = set(frame.columns), pd.RangeIndex(len(frame)), False
            self._read = lambda name: _from_narwhals(frame[name])

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self._columns:
            if name not in self.names:
                raise self.unknown(name)
            self._columns[name] = self.aligned(self._read(name), f"Column {name!r}")
        return self._columns[name]

    @property
    def whole(self) -> Table:
        """The table before any row was left out."""
        return self if self._whole is None else self._whole

    def unknown(self, name: str) -> GlmxError:
        return GlmxError(f"The data have no column {name!r}. {suggestion(name, sorted(map(str, self.names)))}")

    def row(self, position: Any) -> str:
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def aligned(self, values: Any, what: str) -> pd.Series:
        """`values` with one entry for each row. A Series is matched by its index where the data have one."""
        if isinstance(values, pd.Series):
            if values.index.is_(self.index) or values.index.equals(self.index):
                return _typed(values)
            if self._has_labels:
                if not (values.index.is_unique and self.index.isin(values.index).all()):
                    raise GlmxError(f"{what} has another index than the data. Match them, or pass a plain array.")
                return _typed(values.reindex(self.index))
            values = values.array
        if isinstance(values, pd.DataFrame) or np.ndim(values) > 1:
            raise GlmxError(f"{what} is more than one column. Give every column a name of its own.")
        if np.ndim(values) and len(values) != len(self):
            raise GlmxError(f"{what} has {len(values)} values, but the data have {len(self)} rows.")
        return _typed(pd.Series(values, index=self.index))

    def add(self, name: str, values: Any) -> None:
        self._columns[name] = self.aligned(values, name)
        self.names.add(name)

    def missing(self, name: str) -> Bools | None:
        """Marks the rows that lack a value, or None if no row does."""
        column = self[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
            return None
        lacking = np.isnan(as_floats(column)) if column.dtype.kind == "f" else np.asarray(column.array.isna())
        return lacking if lacking.any() else None

    def where(self, keep: Bools | slice) -> Table:
        part = copy.copy(self)
        part.index, part._columns, part._whole = self.index[keep], {}, self.whole
        part._read = lambda name: pd.Series(self[name].array[keep], index=part.index, copy=False)
        return part

    def frame(self, names: Iterable[str]) -> pd.DataFrame:
        return pd.DataFrame({name: self[name] for name in names}, index=self.index, copy=False)

    def refuse_stray_words(self, name: str, levels: pd.Index | None = None) -> None:
        """A column of numbers with a few words in it was misread, and would make a factor of every number."""
        column = self.whole[name]
        if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
            return
        if levels is None or self._whole is not None:
            levels = pd.Index(column.dropna().unique())
        is_word = pd.isna(pd.to_numeric(levels.to_numpy(dtype=object), errors="coerce"))
        if not 0 < is_word.sum() <= (~is_word).sum() / 3:
            return
        rows = np.flatnonzero(column.isin(levels[is_word]))
        if len(rows) <= max(1, column.count() / 5):
            raise GlmxError(
                f"Column {name!r} holds numbers, but {self.whole.row(rows[0])} has {column.iloc[rows[0]]!r} "
                f"(text in {len(rows)} of {len(column)} rows). Correct it or mark it as missing, and make the "
                f"column numeric. If the column is a factor, write C({name})."
            )
