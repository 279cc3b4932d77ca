"""A document of tables, figures and notes, and its plain-text listing."""

import math
import numbers
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

WIDTH = 100
# The format of numbers that are labels, which are blank where missing.
LEVEL = ".12g"


@dataclass(frozen=True)
class Table:
    """`values` has an array for each column, and `headings` and `formats` go by column too.

    A format is "p" for a p-value, or as for `format`, such as ".2f".
    """

    name: str
    title: str
    values: Mapping[str, Any]
    headings: Mapping[str, str] = field(default_factory=dict)
    formats: Mapping[str, str] = field(default_factory=dict)

    def columns(self) -> list[tuple[str, bool, list[str]]]:
        """For each column: its heading, whether it holds numbers, and its cells as text."""
        shown = []
        for name, column in self.values.items():
            values = column.tolist()
            is_numeric = column.dtype.kind in "iuf"
            layout = self.formats.get(name) or _layout(values if is_numeric else [])
            cells = [_cell(value, layout, "." if is_numeric and layout != LEVEL else "") for value in values]
            shown.append((self.headings.get(name, name), is_numeric, cells))
        return shown


@dataclass(frozen=True)
class Figure:
    """`draw` returns a matplotlib figure. It is called only for a report that shows figures."""

    name: str
    title: str
    draw: Callable[[], Any]


def canvas(width: float, height: float) -> Any:
    """A matplotlib figure that pyplot does not keep."""
    from matplotlib.figure import Figure as Canvas

    return Canvas(figsize=(width, height), layout="constrained")


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Section:
    heading: str
    titles: tuple[str, ...] = ()
    group: str = ""  # the BY line
    items: list[Table | Figure | Note] = field(default_factory=list)


def _layout(values: list[float]) -> str:
    """The fewest decimals, up to four, that show a column exactly; small numbers get more in `_cell`."""
    finite = [value for value in values if math.isfinite(value)]
    return next((f".{d}f" for d in range(4) if finite and all(round(v, d) == v for v in finite)), "")


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(character if character.isprintable() else " " for character in text)


def _cell(value: object, layout: str, missing: str) -> str:
    if pd.isna(value):
        return missing
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        return printable(str(value))
    number = float(value)
    if layout == "p":
        return "<.0001" if number < 1e-4 else f"{number:.4f}"
    if abs(number) >= 1e15:
        return f"{number:.4g}"
    if layout:
        return format(number + 0.0, layout)
    if number.is_integer() and not (isinstance(value, float) and 0 < abs(number) < 1000):
        return f"{number + 0.0:.0f}"
    return f"{number:.4g}" if abs(number) < 0.1 else f"{number:.4f}" if abs(number) < 1000 else f"{number:.2f}"


def _table_lines(table: Table) -> list[str]:
    columns = []
    for heading, is_numeric, cells in table.columns():
        width = max(map(len, [heading, *cells]))
        columns.append(
            [text.rjust(width) if is_numeric else text.ljust(width) for text in (heading, "-" * width, *cells)]
        )
    return [table.title, "", *("  " + "   ".join(row).rstrip() for row in zip(*columns))]


def listing(sections: Iterable[Section]) -> str:
    lines: list[str] = []
    for section in sections:
        heading = section.heading + (f": {section.group}" if section.group else "")
        lines += [*section.titles, heading, "=" * len(heading), ""]
        for item in section.items:
            if isinstance(item, Table):
                lines += [*_table_lines(item), ""]
            elif isinstance(item, Note):
                lines += [*textwrap.wrap(item.text, WIDTH), ""]
    return "".join(line + "\n" for line in lines)
