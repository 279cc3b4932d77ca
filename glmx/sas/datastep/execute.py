"""Gathers the inputs of a DATA step, picks how to run it, and stores its outputs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from glmx.errors import GlmxError, suggestion
from glmx.files import read_text
from glmx.sas import frames
from glmx.sas.datastep.binding import Binder
from glmx.sas.datastep.columns import Columns, is_columnwise, run_columns
from glmx.sas.datastep.feeds import ROW, Feed, feed
from glmx.sas.datastep.parse import parse_program
from glmx.sas.datastep.records import Records
from glmx.sas.datastep.rows import RowRunner
from glmx.sas.datastep.syntax import Body, DataStep, Field, If, Input, Jump, Loop, Output, Read, nodes, reading
from glmx.sas.expressions import rows_where
from glmx.sas.nodes import DataSet
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement


def run(step: DataStep, session: Session) -> None:
    results = Execution(step, session).frames()
    for data in step.outputs:
        session.write(data, results[data.name])


def compute(statements: Sequence[Statement], frame: pd.DataFrame, session: Session) -> pd.DataFrame:
    """`frame` with the variables that a procedure's programming statements make."""
    if not statements:
        return frame
    line = statements[0].line
    body = reading("_input_", line), *parse_program(statements, session.note)
    result = Execution(DataStep((DataSet("_output_", line),), body, line), session, {"_input_": frame}).frames()[
        "_output_"
    ]
    if len(result) != len(frame):
        raise SasError(line, "A procedure's statements cannot drop or add rows. Use WHERE.")
    return result.set_axis(frame.index)


def _with_implicit_output(body: Body, line: int) -> Body:
    """A step with no OUTPUT writes its row at the end, and at RETURN."""
    if any(isinstance(node, Output) for node in nodes(body)):
        return body

    def returning(body: Body) -> Body:
        changed: list = []
        for node in body:
            if isinstance(node, If):
                node = If(node.condition, returning(node.then), returning(node.otherwise))
            elif isinstance(node, Loop):
                node = replace(node, body=returning(node.body))
            changed += [Output((), line), node] if node == Jump("return") else [node]
        return tuple(changed)

    return (*returning(body), Output((), line))


class Execution:
    def __init__(self, step: DataStep, session: Session, given: dict[str, pd.DataFrame] | None = None) -> None:
        self._step, self._session, self._given = step, session, given or {}
        self._feeds: dict[int, Feed] = {}
        self._warned: set[str] = set()
        self._binder = Binder(session.environment.formats, self._open)
        self._targets = list(dict.fromkeys(data.name for data in step.outputs))

    def frames(self) -> dict[str, pd.DataFrame]:
        body = _with_implicit_output(self._binder.bind(self._with_stand_in(self._step.body)), self._step.line)
        self._check(body)
        records = self._records() if any(isinstance(node, Input) for node in nodes(body)) else None
        if records and self._step.one_line:
            body = self._flowing(body)
        bypassing = {} if records else self._bypass()
        wanted = [key for key in self._binder.scope.kept if key not in bypassing] + [ROW] * bool(bypassing)
        with np.errstate(all="ignore"):
            results = self._by_columns(body, records, wanted)
            if results is None:
                results = RowRunner(self._binder, self._feeds, records, self._targets, wanted, self._cut_one).run(body)
        return {name: self._finished(columns, bypassing) for name, columns in results.items()}

    def _bypass(self) -> dict[str, pd.Series]:
        """The columns of a lone SET or MERGE that no statement touches are only picked from, at the end."""
        if len(self._feeds) != 1:
            return {}
        (source,) = self._feeds.values()
        for key, column in source.variables.items():
            if key not in source.fresh and self._binder.is_untouched(key):
                source.bypassing[key] = column
        return source.bypassing

    def _warn(self, message: str) -> None:
        """Once for each kind of trouble; the parentheses hold its first instance."""
        kind = message.partition(" (")[0]
        if kind not in self._warned:
            self._warned.add(kind)
            self._session.warn(self._step.line, message)

    def _open(self, node: Read) -> pd.DataFrame:
        parts = [self._rows(self._step.filtered(data)) for data in node.sets]
        self._feeds[id(node)] = feed(node, parts, list(map(self._session.catalogue.name_of, node.sets)))
        return self._feeds[id(node)].frame

    def _rows(self, data: DataSet) -> pd.DataFrame:
        if data.name in self._given:
            return rows_where(self._given[data.name], data.where, self._session.environment.formats)
        return self._session.read(data)

    def _stand_in(self) -> object:
        catalogue = self._session.catalogue
        key = self._step.infile.file and catalogue.stand_in_for(self._targets[0])
        return catalogue.stand_ins[key] if key else None

    def _with_stand_in(self, body: Body) -> Body:
        """A table with the variables of INPUT replaces INFILE; the rest of the step still runs."""
        inputs, data = [node for node in nodes(body) if isinstance(node, Input)], self._stand_in()
        if data is None or not inputs:
            return body
        names = [item.name for item in inputs[0].items if isinstance(item, Field)]
        try:
            if len(inputs) > 1 or inputs[0] not in body:
                raise GlmxError("This step reads its file in a way that a table cannot replace. Give the file itself.")
            table = self._session.load(data, inputs[0].line)
            self._given["_infile_"] = table[frames.select(table, names, inputs[0].line)]
        except GlmxError:
            if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() not in (".xlsx", ".parquet"):
                return body  # it is the raw file, moved
            raise
        read = reading("_infile_", inputs[0].line)
        return tuple(read if node is inputs[0] else node for node in body)

    def _records(self) -> Records:
        step, infile = self._step, self._step.infile
        if infile.file is None:
            if step.records is None:
                raise SasError(step.line, "INPUT needs DATALINES or INFILE.")
            first = step.records[0][0] if step.records else 0
            return Records([text for _, text in step.records], first, infile, self._warn)
        if (moved := self._stand_in()) is not None:
            path = Path(str(moved))
        else:
            written = self._session.environment.file(infile.file, infile.line)
            path = self._session.input_file(written, infile.line, self._targets[0])
        return Records(read_text(path, infile.encoding).removesuffix("\n").split("\n"), 1, infile, self._warn)

    def _flowing(self, body: Body) -> Body:
        """A program copied from a book often loses its line breaks."""
        self._session.note(self._step.line, "The data stand on the line of DATALINES, so they were read as with @@.")
        return tuple(replace(node, hold="@@") if isinstance(node, Input) else node for node in body)

    def _check(self, body: Body) -> None:
        step, scope = self._step, self._binder.scope
        if step.where is not None and not self._feeds:
            raise SasError(step.line, "WHERE needs SET or MERGE. With INPUT, use IF.")
        for node in nodes(body):
            for name in set(node.names) - set(self._targets) if isinstance(node, Output) else ():
                raise SasError(node.line, f"OUTPUT names {name.upper()}, which the DATA statement does not.")  # type: ignore[union-attr]
        known = [slot.name for slot in self._binder.scope.kept.values() if slot.is_set]
        for key, slot in scope.slots.items():
            slot.kind = "n" if slot.kind == "?" else slot.kind
            if not slot.is_set and key in scope.first_use:
                hint = suggestion(key, known) if known else ""
                self._session.warn(
                    scope.first_use[key], f"{slot.name} is never given a value, so it is missing. {hint}"
                )

    def _by_columns(self, body: Body, records: Records | None, wanted: list[str]) -> dict[str, Columns] | None:
        first, rest, slots = body[0], body[1:], self._binder.scope.slots
        if not isinstance(first, Read | Input) or not is_columnwise(rest):
            return None
        if isinstance(first, Read):
            source = self._feeds[id(first)]
            loaded = {*source.variables, *source.flags}
            if self._binder.assigned & source.fresh.keys() or self._binder.retained.keys() - loaded:
                return None
            columns, size = {key: self._cut(key, values) for key, values in source.columns().items()}, len(source.frame)
        else:
            assert records is not None
            if self._binder.retained or not _moves_on(first):
                return None
            columns = records.read_all(first, self._cut)
            size = len(next(iter(columns.values())))
        return run_columns(rest, columns, size, slots, self._targets, wanted, self._cut)

    def _cut_one(self, key: str, text: str) -> str:
        slot = self._binder.scope.slots[key]
        if slot.length is None or len(text) <= slot.length:
            return text
        self._warn(
            f"Values of {slot.name} are cut to {slot.length} characters, as in SAS ({text!r}). "
            f"To keep them whole, start the step with LENGTH {slot.name} $ 40;"
        )
        return text[: slot.length].rstrip(" ")

    def _cut(self, key: str, values: np.ndarray) -> np.ndarray:
        if not frames.is_text(values) or self._binder.scope.slots[key].length is None:
            return values
        codes, distinct = pd.factorize(values)
        return np.array([self._cut_one(key, text) for text in distinct], dtype=object)[codes]

    def _finished(self, columns: Columns, bypassing: dict[str, pd.Series]) -> pd.DataFrame:
        step, formats = self._step, frames.formats_of(*(source.frame for source in self._feeds.values()))
        series = {
            slot.name: frames.taken(bypassing[key], columns[ROW])
            if key in bypassing
            else frames.series_of(columns[key])
            for key, slot in self._binder.scope.kept.items()
        }
        frame = frames.with_formats(pd.DataFrame(series, copy=False), formats)
        frame = frames.apply_formats(frame, step.formats, self._session.environment.formats)
        drop = [name for name in step.drop if name.lower() not in self._binder.scope.automatic]
        return frames.reshape(frame, step.keep, drop, step.rename, step.line)


def _moves_on(node: Input) -> bool:
    """With @@, an INPUT that goes back to a fixed column could read the same place for ever."""
    fields = [item for item in node.items if isinstance(item, Field)]
    is_forward = len(fields) == len(node.items) and not any(field.columns for field in fields)
    return bool(fields) and (node.hold != "@@" or is_forward)
