"""The rows that SET and MERGE deliver."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from glmx.sas import frames
from glmx.sas.datastep.syntax import Read
from glmx.sas.nodes import By
from glmx.sas.source import SasError

ROW = " row"  # the position of the row last read; no variable can have this name


@dataclass(frozen=True)
class Feed:
    """`fresh` says in which rows a variable is loaded; elsewhere SAS keeps what the step last put in it.

    The columns in `bypassing` are not delivered. They reach the output through `ROW`.
    """

    frame: pd.DataFrame
    flags: dict[str, np.ndarray]
    fresh: dict[str, np.ndarray]
    bypassing: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def variables(self) -> dict[str, pd.Series]:
        return {str(name).lower(): column for name, column in self.frame.items()}

    def columns(self) -> dict[str, np.ndarray]:
        loaded = {key: frames.values_of(own) for key, own in self.variables.items() if key not in self.bypassing}
        return {ROW: np.arange(len(self.frame))} | loaded | self.flags


def feed(node: Read, parts: list[pd.DataFrame], names: list[str]) -> Feed:
    parts = _respelled(parts, node.line)
    fresh: dict[str, np.ndarray] = {}
    frame, present = parts[0], np.ones((1, len(parts[0])), dtype=bool)
    if len(parts) > 1:
        if node.by:
            _check_order(parts, names, node.by)
        rows, resets, present = _merged(parts, node.by) if node.merges else _stacked(parts, node.by)
        frame, fresh = _combined(parts, rows, resets)
    flags = {data.flag.lower(): inside.astype(float) for data, inside in zip(node.sets, present) if data.flag}
    if node.end:
        flags[node.end.lower()] = (np.arange(len(frame)) == len(frame) - 1).astype(float)
    if node.by:
        for key, starts in zip(node.by.keys, frames.group_starts(frame, node.by, names[0])):
            flags[f"first.{key.name.lower()}"] = starts.astype(float)
            flags[f"last.{key.name.lower()}"] = np.roll(starts, -1).astype(float)
    return Feed(frame, flags, fresh)


def _check_order(parts: list[pd.DataFrame], names: list[str], by: By) -> None:
    for part, name in zip(parts, names):
        frames.group_starts(part, by, name)
    if by.notsorted:
        raise SasError(by.line, "NOTSORTED cannot be used with several data sets.")


def _respelled(parts: list[pd.DataFrame], line: int) -> list[pd.DataFrame]:
    """With each variable spelled as in the first data set that has it."""
    first: dict[str, pd.Series] = {}
    for part in parts:
        for name in part:
            if frames.is_text(first.setdefault(name.lower(), part[name])) != frames.is_text(part[name]):
                raise SasError(line, f"{name} is a number in one data set and text in another.")
    return [part.rename(columns=lambda name: first[name.lower()].name) for part in parts]


def _keys(parts: list[pd.DataFrame], by: By) -> np.ndarray:
    """For the rows of all parts in turn, the number of their BY group."""
    names = [frames.find(parts[0], key.name, by.line) for key in by.keys]
    ranks = frames.ranks(pd.concat([part[names] for part in parts], ignore_index=True), by.keys, by.line)
    order = np.lexsort(ranks[::-1])
    groups = np.zeros(len(order), dtype=int)
    groups[order[1:]] = np.cumsum(np.diff(ranks[:, order], axis=1).any(axis=0))
    return groups


def _stacked(parts: list[pd.DataFrame], by: By | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each part and output row, the row read (or -1); where variables are cleared; and the IN= flags."""
    sizes = [len(part) for part in parts]
    origin, row = np.repeat(np.arange(len(parts)), sizes), np.concatenate([np.arange(size) for size in sizes])
    resets = np.zeros(len(row), dtype=bool)
    if by:
        groups = _keys(parts, by)
        order = np.argsort(groups, kind="stable")
        origin, row, resets = origin[order], row[order], np.diff(groups[order], prepend=-1) != 0
    present = origin == np.arange(len(parts))[:, None]
    return np.where(present, row, -1), resets | (np.diff(origin, prepend=-1) != 0), present


def _merged(parts: list[pd.DataFrame], by: By | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_stacked`. Within a BY group rows pair off in order, and the shorter side's last values stay."""
    sizes = [len(part) for part in parts]
    groups = np.split(_keys(parts, by), np.cumsum(sizes)[:-1]) if by else [np.arange(size) for size in sizes]
    total = max(int(each.max(initial=-1)) for each in groups) + 1
    counts = np.array([np.bincount(each, minlength=total) for each in groups])
    longest = counts.max(axis=0)
    group = np.repeat(np.arange(total), longest)
    within = np.arange(len(group)) - (np.cumsum(longest) - longest)[group]
    rows = np.where(within < counts[:, group], (np.cumsum(counts, axis=1) - counts)[:, group] + within, -1)
    return rows, within == 0, counts[:, group] > 0


def _combined(
    parts: list[pd.DataFrame], rows: np.ndarray, resets: np.ndarray
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    columns, fresh = {}, {}
    for name in dict.fromkeys(name for part in parts for name in part):
        holders = [(frames.values_of(part[name]), row) for part, row in zip(parts, rows) if name in part]
        is_text = frames.is_text(holders[0][0])
        values, loaded = np.full(len(resets), "" if is_text else np.nan, object if is_text else float), resets.copy()
        for source, row in holders:
            values[row >= 0] = source[row[row >= 0]]
            loaded |= row >= 0
        columns[name] = frames.series_of(values[np.maximum.accumulate(np.where(loaded, np.arange(len(loaded)), 0))])
        if not loaded.all():
            fresh[name.lower()] = loaded
    return frames.with_formats(pd.DataFrame(columns), frames.formats_of(*parts)), fresh
