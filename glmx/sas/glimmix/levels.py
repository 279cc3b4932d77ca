"""CLASS variables as pandas Categoricals. Translated scripts call these too."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError, suggestion
from glmx.sas import frames


def levels(
    data: pd.DataFrame,
    name: str,
    *,
    order: str = "formatted",
    descending: bool = False,
    first: str | int | None = None,
    last: str | int | None = None,
    among: Sequence[str] = (),
) -> pd.Categorical:
    """A variable's formatted values, in SAS's `order`: "formatted", "internal", "data" or "freq".

    `first` or `last` moves a level, given by its label or position, to that end. Only the rows that are complete in
    the columns `among` decide the order.
    """
    by_label = order != "internal" and (name.lower() in frames.formats_of(data) or frames.is_text(data[name]))
    codes, labels = frames.label_codes(data, name, by_value=not by_label)
    counted = codes >= 0
    for other in among:
        counted &= pd.notna(data[other].values)
    if order == "data":
        ranked = pd.unique(codes[counted])
    else:
        ranked = np.argsort(labels) if by_label else np.arange(len(labels))
        counts = np.bincount(codes[counted], minlength=len(labels))
        ranked = ranked[counts[ranked] > 0]
        ranked = ranked[np.argsort(-counts[ranked], kind="stable")] if order == "freq" else ranked
    ranked = ranked[::-1] if descending else ranked
    if len(ranked) and (moved := last if first is None else first) is not None:
        place = moved if isinstance(moved, int) else _position(moved, labels[ranked].tolist(), name)
        ranked = np.insert(np.delete(ranked, place), len(ranked) - 1 if first is None else 0, ranked[place])
    places = np.full(len(labels) + 1, -1)
    places[ranked] = np.arange(len(ranked))
    return pd.Categorical.from_codes(places[codes], dtype=_categories(tuple(labels[ranked])), validate=False)


@functools.lru_cache(maxsize=8)
def _categories(labels: tuple[str, ...]) -> pd.CategoricalDtype:
    """BY groups tend to share their levels. On small data, pandas' text arrays are slower than objects."""
    return pd.CategoricalDtype(pd.Index(labels, dtype=object))


def _position(label: str, ordered: list[str], name: str) -> int:
    stripped = [each.strip() for each in ordered]
    if label not in stripped:
        raise GlmxError(f"{name} has no level {label!r} among the rows used. {suggestion(label, stripped)}")
    return stripped.index(label)


def runs(data: pd.DataFrame, name: str) -> pd.Categorical:
    """A SUBJECT= or GROUP= variable that is not in CLASS: a new level starts wherever its value changes."""
    labels = frames.formatted(frames.with_formats(data[[name]], {}), name)
    starts = labels.notna() & (labels != labels.ffill().shift())
    heads = labels[starts]
    repeats = heads.groupby(heads).cumcount()
    names = [f"{label} ({count + 1})" if count else label for label, count in zip(heads, repeats)]
    return pd.Categorical.from_codes((starts.cumsum() - 1).where(labels.notna(), -1), pd.Index(names, dtype="str"))


def level(res: Any, name: str, position: int) -> str:
    """The level of a fitted factor at a position that counts from 1."""
    used = res.model.data.frame[name].cat.remove_unused_categories().cat.categories
    if not 1 <= position <= len(used):
        raise GlmxError(f"{name} has {len(used)} levels, so none is number {position}. Check the coefficients.")
    return used[position - 1]


def effect_weights(
    res: Any,
    position: int,
    coefficients: Sequence[float],
    *,
    effect: str | None = None,
    subject: Sequence[str] = (),
    subjects: Sequence[float] | None = None,
) -> np.ndarray:
    """An ESTIMATE statement's numbers for one random term, as `random=` takes them.

    `coefficients` go over the columns of `effect` within a `subject`, and `subjects` over the subjects, which by
    default share equally.
    """
    term = res.model.design.parts["mean"].random[position]
    used = res.model.data.frame[list(term.grouping)].iloc[np.unique(term.codes, return_index=True)[1]]

    def numbered(columns: list[str]) -> np.ndarray:
        return used.groupby(columns, observed=True).ngroup().to_numpy() if columns else np.zeros(len(used), dtype=int)

    owners, places = numbered(list(subject)), numbered([name for name in term.grouping if name not in subject])
    columns = next((own.columns for own in term.terms if own.name == effect), slice(0, len(term.names)))
    width, count = columns.stop - columns.start, owners.max() + 1
    shares = np.full(count, 1 / count) if subjects is None else _filled(subjects, count, "subjects")
    inner = _filled(coefficients, (places.max() + 1) * width, "levels").reshape(-1, width)
    weights = np.zeros((len(used), len(term.names)))
    weights[:, columns] = shares[owners, None] * inner[places]
    return weights.ravel()


def _filled(numbers: Sequence[float], size: int, what: str) -> np.ndarray:
    if any(numbers[size:]):
        raise GlmxError(f"A random effect has {size} {what}, but {len(numbers)} coefficients. Remove the extra ones.")
    return np.append(numbers, np.zeros(size))[:size]
