"""Labels as integer codes into sorted levels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmx.arrays import Ints


class Labels(NamedTuple):
    """`codes` index `levels`; a missing label is -1."""

    codes: Ints
    levels: pd.Index


def compact(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Renumber keys in range(size) without gaps, in order. Returns the new codes and the keys that occur."""
    if size > 8 * len(keys) + 1024:
        return pd.factorize(keys, sort=True)
    occurs = np.zeros(size, dtype=bool)
    occurs[keys] = True
    present = occurs.nonzero()[0]
    return (keys if len(present) == size else (occurs.cumsum() - 1)[keys]), present


def factorize(values: Any) -> Labels:
    """Code a Series or an array. Levels that do not occur are left out; a Categorical keeps its order."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.array if isinstance(values, pd.Series) else values
        codes, categories = values.codes.astype(np.intp), values.categories
        # A missing label's -1 marks the spare last place.
        occurs = np.zeros(len(categories) + 1, dtype=bool)
        occurs[codes] = True
        if occurs[:-1].all():
            return Labels(codes, categories)
        return Labels(np.append(occurs[:-1].cumsum() - 1, -1)[codes], categories[occurs[:-1]])
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "i" and len(values):
        integers = np.asarray(values, dtype=np.int64)
        low, high = int(integers.min()), int(integers.max())
        if high - low < 2**62:
            codes, present = compact(integers - low, high - low + 1)
            return Labels(codes, pd.Index(present + low, copy=False))
    codes, levels = pd.factorize(values, sort=True)
    return Labels(codes, pd.Index(levels))


def cross(factors: Sequence[Labels]) -> tuple[Ints, Ints]:
    """Each row's code among the combinations that occur, and those combinations, a column for each factor."""
    codes = factors[0].codes
    cells = np.arange(len(factors[0].levels))[:, None]
    for factor in factors[1:]:
        size = len(factor.levels)
        codes, present = compact(codes * size + factor.codes, len(cells) * size)
        cells = np.column_stack([cells[present // size], present % size])
    return codes, cells
