"""Data sets: frames whose columns are floats or text, NaN where missing, named without regard to case.

`attrs["formats"]` maps a variable, in lower case, to its `Format`.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError, suggestion
from glmx.readers import read_table
from glmx.readers.cells import is_text as is_text
from glmx.sas.formats import Format, FormatUse, best, find_format
from glmx.sas.nodes import By, SortKey
from glmx.sas.parser import EPOCH
from glmx.sas.source import SasError


def load(data: Any, spellings: Iterable[str] = (), **reading: Any) -> pd.DataFrame:
    """A data set from a file or a pandas, polars or Arrow frame. Columns take the case that `spellings` has.

    Words among a file's numbers give a warning and a text variable, as in SAS, where only CLASS makes a factor.
    """
    if isinstance(data, str | os.PathLike):
        data = read_table(data, needed=lambda column: False, **reading)
    if not isinstance(data, pd.DataFrame):
        if not hasattr(data, "to_pandas"):
            raise GlmxError(f"A data set must be a data frame or the path of a file, not {type(data).__name__}.")
        data = data.to_pandas()
    wanted, columns, seen = {name.lower(): name for name in spellings}, {}, set()
    for name, column in data.reset_index(drop=True).items():
        key = str(name).lower()
        if key in seen:
            raise GlmxError(f"Two columns are named {name!r}, which SAS reads without regard to case. Rename one.")
        seen.add(key)
        columns[wanted.get(key, str(name))] = _stored(column)
    frame = pd.DataFrame(columns, copy=False)
    dates = [name for name, (_, column) in zip(frame, data.items()) if column.dtype.kind == "M"]
    return with_formats(frame, {name.lower(): Format("yymmdd") for name in dates} | formats_of(data))


def _stored(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column), name=column.name)
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string" and column.notna().any():
        column = column.convert_dtypes()
    if column.dtype.kind == "M":
        return (column.dt.tz_localize(None) - pd.Timestamp(EPOCH)) / pd.Timedelta(days=1)
    if column.dtype == np.float64:
        return column
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        is_long = column.dtype.kind in "iu" and ((numbers > 2**53) | (numbers < -(2**53))).any()
        if not is_long:  # long identifiers stay distinct as text
            return pd.Series(numbers, copy=False)
    codes, labels = pd.factorize(column)
    return _labelled(codes, [str(label).rstrip(" ") for label in labels])


def _labelled(codes: np.ndarray, labels: list[str]) -> pd.Series:
    """Each distinct text is converted once. A code of -1 is missing."""
    return taken(series_of(np.array([*labels, ""], dtype=object)), codes)


def values_of(column: pd.Series) -> np.ndarray:
    """The array that expressions work on, where missing text is ""."""
    return column.to_numpy(dtype=object, na_value="") if is_text(column) else column.to_numpy(dtype=float)


def series_of(values: np.ndarray) -> pd.Series:
    if is_text(values):
        return pd.Series(np.where(values == "", np.nan, values), dtype="str")
    infinite = np.isinf(values)
    return pd.Series(np.where(infinite, np.nan, values) if infinite.any() else values, copy=False)


def taken(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """The values at the positions `rows`, where -1 gives a missing one."""
    values = pd.api.extensions.take(column.values, rows, allow_fill=True)
    return pd.Series(values, dtype=column.dtype, copy=False) if is_text(column) else series_of(values)


def find(columns: Iterable[str], name: str, line: int) -> str:
    """The data's own spelling of `name`."""
    columns = list(columns)
    for column in columns:
        if column.lower() == name.lower():
            return column
    hint = suggestion(name, columns) if columns else "The data set has no variables."
    raise SasError(line, f"There is no variable {name!r}. {hint}")


def select(frame: pd.DataFrame, names: Iterable[str], line: int) -> list[str]:
    """The columns of a variable list, which may hold a--c, x:, _ALL_, _NUMERIC_ or _CHARACTER_."""
    columns, chosen = list(frame.columns), []
    for name in names:
        word = name.lower()
        if word in ("_all_", "_numeric_", "_character_"):
            chosen += [c for c in columns if word == "_all_" or is_text(frame[c]) == (word == "_character_")]
        elif word.endswith(":"):
            chosen += [c for c in columns if c.lower().startswith(word[:-1])]
        elif "--" in word:
            first, last = (columns.index(find(columns, end, line)) for end in name.split("--", 1))
            if first > last:
                raise SasError(line, f"In {name}, the first variable comes after the last.")
            chosen += columns[first : last + 1]
        else:
            chosen.append(find(columns, name, line))
    return list(dict.fromkeys(chosen))


def reshape(
    frame: pd.DataFrame, keep: Sequence[str] | None, drop: Sequence[str], rename: Sequence[tuple[str, str]], line: int
) -> pd.DataFrame:
    """KEEP, DROP and RENAME, in SAS's order."""
    if keep is None and not drop and not rename:
        return frame
    kept = set(frame.columns if keep is None else select(frame, keep, line)) - set(select(frame, drop, line))
    names = {name: name for name in frame if name in kept}
    names.update({find(names, old, line): new for old, new in rename})
    if len({name.lower() for name in names.values()}) < len(names):
        raise SasError(line, "RENAME would give two variables the same name.")
    formats = formats_of(frame)
    moved = {new.lower(): formats[old.lower()] for old, new in names.items() if old.lower() in formats}
    return with_formats(frame[list(names)].rename(columns=names), moved)


def formats_of(*frames: pd.DataFrame) -> dict[str, Format]:
    """The first frame that gives a variable a format decides."""
    return {key: each for frame in reversed(frames) for key, each in frame.attrs.get("formats", {}).items()}


def with_formats(frame: pd.DataFrame, formats: Mapping[str, Format]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    frame.attrs = {"formats": dict(formats)} if formats else {}
    return frame


def apply_formats(frame: pd.DataFrame, uses: Iterable[FormatUse], defined: Mapping[str, Format]) -> pd.DataFrame:
    formats = formats_of(frame)
    for use in uses:
        for name in select(frame, use.variables, use.line):
            formats.pop(name.lower(), None)
            if use.spelling is not None:
                formats[name.lower()] = find_format(use.spelling, defined, use.line)
                if formats[name.lower()].is_text != is_text(frame[name]):
                    raise SasError(use.line, f"The format {use.spelling} does not suit {name}; $ formats are for text.")
    return with_formats(frame, formats)


def formatted(frame: pd.DataFrame, name: str) -> pd.Series:
    """A variable as SAS shows it, NaN where it is missing. These labels are the levels of a CLASS variable."""
    if name.lower() not in formats_of(frame) and is_text(frame[name]):
        return frame[name]
    codes, labels = label_codes(frame, name)
    return _labelled(codes, list(labels)).set_axis(frame.index).rename(name)


def label_codes(frame: pd.DataFrame, name: str, by_value: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """`formatted` as codes, -1 where missing, and the labels: as they appear, or by the least value that has each."""
    layout, column = formats_of(frame).get(name.lower()), frame[name].values
    codes, distinct = pd.factorize(column)
    values = np.asarray(distinct)
    order = np.argsort(values) if by_value else np.arange(len(values))
    label = layout.label if layout else str if is_text(column) else best
    merged = np.full(len(values) + 1, -1)
    merged[order], labels = pd.factorize(np.array([label(x) or None for x in values[order].tolist()], dtype=object))
    return merged[codes], labels


def shown(frame: pd.DataFrame) -> pd.DataFrame:
    """With labels in place of the values that have a format."""
    labels = {name: formatted(frame, name) for name in frame if name.lower() in formats_of(frame)}
    return with_formats(frame.assign(**labels), {})


def ranks(frame: pd.DataFrame, keys: Sequence[SortKey], line: int) -> np.ndarray:
    """A row of integers for each key, which order as SAS sorts: missing values lowest."""
    codes = [pd.factorize(frame[find(frame, key.name, line)], sort=True)[0] for key in keys]
    return np.array([-code if key.descending else code for code, key in zip(codes, keys)])


def group_starts(frame: pd.DataFrame, by: By, name: str) -> np.ndarray:
    """For each BY variable and row, whether a group starts there."""
    steps = np.diff(ranks(frame, by.keys, by.line), axis=1)
    leading = steps[(steps != 0).argmax(axis=0), np.arange(steps.shape[1])]
    if not by.notsorted and (leading < 0).any():
        raise SasError(
            by.line,
            f"{name.upper()} is not sorted by {' '.join(key.name for key in by.keys)} "
            f"(see row {int((leading < 0).argmax()) + 2}). Run PROC SORT with the same BY first.",
        )
    starts = np.ones((len(by.keys), len(frame)), dtype=bool)
    starts[:, 1:] = np.logical_or.accumulate(steps != 0, axis=0)
    return starts


def format_of(frame: pd.DataFrame, name: str) -> Format:
    return formats_of(frame).get(name.lower(), Format("$" if is_text(frame[name]) else "best"))
