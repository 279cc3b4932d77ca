"""The state of a running program, and the services that steps use."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError, suggestion
from glmx.files import StagedFiles
from glmx.readers.binary import sheet_names
from glmx.sas import frames
from glmx.sas.catalogue import Catalogue, member_file
from glmx.sas.common import Input
from glmx.sas.environment import Environment, is_foreign
from glmx.sas.expressions import rows_where
from glmx.sas.nodes import By, DataSet
from glmx.sas.output import Output, Step
from glmx.sas.source import SasError


class Session:
    output: Output  # of the step that is running

    def __init__(
        self, stand_ins: Mapping[str, Any], folder: Path, files: StagedFiles, on_log: Callable[[str], None] | None
    ) -> None:
        self.environment = Environment(folder, self.note)
        self.catalogue, self.files = Catalogue(stand_ins), files
        self.datasets: dict[str, pd.DataFrame] = {}
        self.steps: list[Step] = []
        self.log: list[str] = []
        self._workbooks: dict[Path, dict[str, pd.DataFrame]] = {}
        self.lost_sheets: dict[Path, set[str]] = {}
        self._on_log = on_log

    # The log

    def note(self, line: int, message: str, level: str = "NOTE") -> None:
        self.log.append(f"{level}: Line {line}: {message}")
        if self._on_log:
            self._on_log(self.log[-1])

    def warn(self, line: int, message: str) -> None:
        self.note(line, message, "WARNING")

    # Data sets

    def load(self, data: Any, line: int, **reading: Any) -> pd.DataFrame:
        return frames.load(data, note=lambda message: self.warn(line, message), **reading)

    def read(self, data: DataSet) -> pd.DataFrame:
        """The data set with its options applied, indexed by the positions that the rows had."""
        name = self.catalogue.name_of(data)
        if name not in self.datasets:
            self.datasets[name] = self._fetch(name, data.line)
        return self._narrowed(self.datasets[name], data).iloc[data.firstobs - 1 : data.obs]

    def _fetch(self, name: str, line: int) -> pd.DataFrame:
        if key := self.catalogue.stand_in_for(name):
            return self.load(self.catalogue.stand_ins[key], line)
        if "." in name:
            path, sheet = member_file(name, self.environment, line)
            return self.load(self.input_file(str(path.absolute()), line, name), line, sheet=sheet)
        known = dict.fromkeys([*self.datasets, *self.catalogue.stand_ins])
        hint = f"{suggestion(name, known)} " if known else ""
        raise SasError(line, f"There is no data set {name.upper()}. {hint}To supply it, use --data {name}=FILE.")

    def _narrowed(self, frame: pd.DataFrame, data: DataSet) -> pd.DataFrame:
        frame = frames.reshape(frame, data.keep, data.drop, data.rename, data.line)
        return rows_where(frame, data.where, self.environment.formats)

    def write(self, data: DataSet, frame: pd.DataFrame) -> None:
        """Keep a frame, as `frames.load` gives them, under the name `data`."""
        name = self.catalogue.new_name(data, self.datasets)
        if name == "_null_":
            return
        self.datasets[name] = frame = self._narrowed(frame, data).reset_index(drop=True)
        self.note(data.line, f"{name.upper()} has {len(frame):,} observations and {frame.shape[1]} variables.")
        if "." in name:
            self.warn(data.line, f"{name.upper()} lasts only for this run. To save it, use PROC EXPORT.")

    def input_file(self, written: str, line: int, target: str) -> Path:
        path = self.files.current(self.environment.path(written, line))
        if is_foreign(written) or not path.is_file():
            raise SasError(line, f"There is no file {written}. Give it with --data {target}=FILE.")
        return path

    def export_sheet(self, path: Path, sheet: str, frame: pd.DataFrame) -> None:
        """Exports to one workbook add up. A workbook from before the run is replaced only if no sheet is lost."""
        from glmx.report.workbook import write_workbook

        sheets = self._workbooks.setdefault(path.resolve(), {})
        sheets[sheet] = frame
        write_workbook(sheets.items(), self.files.stage(path))
        self.lost_sheets[path] = set(sheet_names(path)) - set(sheet_names(self.files.current(path)))

    def rows(self, source: Input) -> pd.DataFrame:
        """What a procedure reads, with its formats."""
        return frames.apply_formats(self.read(source.data), source.formats, self.environment.formats)

    def groups(self, source: Input, frame: pd.DataFrame) -> Iterator[slice]:
        """The place of each BY group in the `rows` of `source`. Tables shown meanwhile are labelled with the group."""
        name, by = self.catalogue.name_of(source.data), source.by
        if frame.empty:
            raise SasError(source.data.line, f"No observations of {name.upper()} are left to use.")
        return iter([slice(None)]) if by is None else self._by_groups(frame, by, name)

    def _by_groups(self, frame: pd.DataFrame, by: By, name: str) -> Iterator[slice]:
        frames.group_starts(frame, by, name)
        keys = frame[[*dict.fromkeys(frames.find(frame, key.name, by.line) for key in by.keys)]]
        codes = frames.ranks(frames.shown(keys), by.keys, by.line)  # procedures group by formatted value
        starts = [0, *np.flatnonzero(np.diff(codes, axis=1).any(axis=0)) + 1]
        layouts = {key: frames.format_of(keys, key) for key in keys}
        for start, end, values in zip(starts, [*starts[1:], len(frame)], keys.iloc[starts].to_dict("records")):
            self.output.start_group(values, " ".join(f"{n}={layouts[n].label(values[n])}" for n in layouts))
            yield slice(start, end)

    # Steps

    @contextlib.contextmanager
    def step(self, name: str, line: int) -> Iterator[None]:
        """Collects a step's tables, and gives any error a line."""
        step = Step(name, line)
        self.steps.append(step)
        self.output = Output(step, self.environment)
        try:
            yield
        except SasError:
            raise
        except GlmxError as error:
            raise SasError(line, str(error)) from error
        self.output.finish()
        if name != "DATA":
            self._save_tables(step)

    def _save_tables(self, step: Step) -> None:
        ods, made = self.environment.ods, {name.lower(): table for name, table in step.tables.items()}
        for name, data in ods.outputs.items():
            if name in made:
                self.write(data, frames.load(made[name]))
            elif not ods.is_lasting(name):
                hint = suggestion(name, step.tables) if made else ""
                self.warn(data.line, f"PROC {step.name} made no table {name}, so {data.name} was not made. {hint}")
                self.datasets.pop(data.name, None)  # an earlier step's table must not pass for this one's
        ods.end_procedure()
