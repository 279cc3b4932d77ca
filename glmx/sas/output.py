"""What a step shows, gathered by BY group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmx.report.document import Figure, Note, Section, Table
from glmx.sas import tables
from glmx.sas.environment import Environment


@dataclass
class Step:
    """What one DATA or PROC step gave. `tables` holds every table, shown or not, with BY groups stacked."""

    name: str
    line: int
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    converged: bool = True
    results: list[Any] = field(default_factory=list)  # the fitted model of each BY group


class Output:
    """Fills a `step` while it runs. `heading` is the BY line of the current group."""

    def __init__(self, step: Step, environment: Environment) -> None:
        self.step, self._ods = step, environment.ods
        self._titles = tuple(text for _, text in sorted(environment.titles.items()))
        self._tables: dict[str, list[tuple[Mapping[str, Any], Mapping[str, Any]]]] = {}
        self.start_group({}, "")

    def start_group(self, values: Mapping[str, Any], heading: str) -> None:
        self._group, self.heading = values, heading
        self.step.sections.append(Section(f"The {self.step.name} Procedure", self._titles, heading))

    def show(self, item: Table | Figure | Note) -> None:
        """ODS decides whether a table or figure is displayed."""
        if isinstance(item, Table):
            self._tables.setdefault(item.name, []).append((self._group, item.values))
        if isinstance(item, Note) or self._ods.shows(item.name):
            self.step.sections[-1].items.append(item)

    def finish(self) -> None:
        self.step.sections = [section for section in self.step.sections if section.items]
        self.step.tables = {name: _with_groups(*zip(*parts)) for name, parts in self._tables.items()}


def _with_groups(groups: tuple[Mapping[str, Any], ...], parts: tuple[Mapping[str, Any], ...]) -> pd.DataFrame:
    columns, sizes = tables.stacked(parts), list(map(tables.length, parts))
    by = {name: pd.Series([group[name] for group in groups]).to_numpy() for name in groups[0] if name not in columns}
    return pd.DataFrame({name: np.repeat(values, sizes) for name, values in by.items()} | columns)
