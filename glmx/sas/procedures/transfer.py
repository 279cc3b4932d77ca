"""PROC IMPORT and PROC EXPORT."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

import pandas as pd

from glmx.readers.cells import NUMBER_LIKE
from glmx.sas import frames
from glmx.sas import options as o
from glmx.sas.environment import is_foreign
from glmx.sas.nodes import DataSet
from glmx.sas.parser import parse
from glmx.sas.script import Script, literal
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement

YES = o.choice("yes, no")
SHARED = {
    "dbms": o.choice("csv, tab, dlm, xlsx excel"),
    "replace": o.flag,
    "delimiter": o.text,
    "sheet": o.text,
}
FILE = "file datafile outfile"
IMPORT = o.Options(
    "PROC IMPORT",
    {FILE: lambda each: o.value_of(each).text, "out": o.data_set, "getnames": YES, "datarow": o.count, "range": o.text}
    | SHARED,
    "guessingrows mixed scantext usedate scantime",
)
EXPORT = o.Options(
    "PROC EXPORT", {FILE: lambda each: o.value_of(each).text, "data": o.data_set, "putnames": YES} | SHARED, "label"
)
FORMULA_START = re.compile(r"[=+\-@\t\r]")


@dataclass(frozen=True)
class Transfer:
    data: DataSet
    file: str  # as written: quoted, or a name given by FILENAME
    line: int
    dbms: str | None = None
    replace: bool = False
    delimiter: str | None = None
    sheet: str | None = None
    names: bool = True


def _settings(table: o.Options, head: Statement, body: Sequence[Statement], note: o.Note) -> dict[str, Any]:
    """These procedures write some options as statements: GETNAMES=YES;"""
    given = [option for source in (head.rest, *(each.source for each in body)) for option in parse(source, "options")]
    settings = table.read(given, note)
    if "file" not in settings:
        raise SasError(head.line, f"{table.statement} needs {'DATAFILE' if table is IMPORT else 'OUTFILE'}='path'.")
    settings["names"] = settings.pop("getnames" if table is IMPORT else "putnames", "yes") == "yes"
    return settings | {"line": head.line}


def parse_import(head: Statement, body: Sequence[Statement], note: o.Note) -> Transfer:
    settings = _settings(IMPORT, head, body, note)
    if settings.pop("datarow", 1 + settings["names"]) != 1 + settings["names"]:
        raise SasError(head.line, "DATAROW= must be the row after the names. Use INFILE with FIRSTOBS=.")
    if "range" in settings:
        settings["sheet"], mark, cells = settings.pop("range").partition("$")
        if cells or not mark:
            raise SasError(head.line, "RANGE= can only name a whole sheet. Use SHEET=, and a DATA step to keep a part.")
    return Transfer(settings.pop("out", DataSet("_data_", head.line)), **settings)


def parse_export(head: Statement, body: Sequence[Statement], note: o.Note) -> Transfer:
    settings = _settings(EXPORT, head, body, note)
    if not re.fullmatch(r'[^"\r\n]', settings.get("delimiter", ",")):
        raise SasError(head.line, "DELIMITER must be one character.")
    return Transfer(settings.pop("data", DataSet("_last_", head.line)), **settings)


def _reading(step: Transfer, file: object) -> dict[str, Any]:
    is_workbook = str(file).lower().endswith((".xlsx", ".xlsm"))
    given = {"sheet": step.sheet.rstrip("$")} if step.sheet and is_workbook else {}
    return given | ({} if step.names else {"header": False})


def with_sas_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Names as PROC IMPORT makes them: "Dry weight" becomes Dry_weight."""
    names = (re.sub(r"^(?=\d)|\W", "_", name)[:32] for name in frame)
    return frames.load(frame.set_axis(list(names), axis=1))


def run_import(step: Transfer, session: Session) -> None:
    if key := session.catalogue.stand_in_for(step.data.name):
        data, options = session.catalogue.stand_ins[key], {}
        session.note(step.line, f"The data given for {key.upper()} stand in for {step.file}.")
    else:
        data = session.input_file(session.environment.file(step.file, step.line), step.line, step.data.name)
        options = {"delimiter": step.delimiter}
    options |= _reading(step, data) if not isinstance(data, pd.DataFrame) else {}
    session.write(step.data, with_sas_names(session.load(data, step.line, **options)))


def translate_import(step: Transfer, script: Script) -> None:
    environment, given = script.environment, script.given_file(step.data.name)
    file = given or str(environment.path(environment.file(step.file, step.line), step.line))
    options = _reading(step, file) | ({"delimiter": step.delimiter} if step.delimiter and not given else {})
    more = "".join(f", {name}={literal(value)}" for name, value in options.items())
    name = script.target(step.data)
    script.add(f"{name} = sas.load(sas.with_sas_names(sas.load({literal(file)}{more})), VARIABLES)")
    script.narrow(name, step.data, name)


def _inert(text: object) -> object:
    """A spreadsheet would run text such as =1+1; an apostrophe keeps it text."""
    is_formula = (
        isinstance(text, str) and len(text) > 1 and FORMULA_START.match(text) and not NUMBER_LIKE.fullmatch(text)
    )
    return f"'{text}" if is_formula and re.search(r"^[=@]|[(|!]", str(text)) else text


def run_export(step: Transfer, session: Session) -> None:
    frame, written = frames.shown(session.read(step.data)), session.environment.file(step.file, step.line)
    if is_foreign(written):
        return session.warn(step.line, f"{written} is a path on another machine, so nothing was exported.")
    path, suffix = session.environment.path(written, step.line), PureWindowsPath(written).suffix.lower()
    if session.files.current(path).exists() and not step.replace:
        raise SasError(step.line, f"{written} exists. Add REPLACE to overwrite it.")
    dbms = step.dbms or {".xlsx": "xlsx", ".csv": "csv", ".txt": "tab", ".tsv": "tab"}.get(suffix)
    if dbms is None:
        raise SasError(step.line, "Say which format to write: DBMS=CSV, TAB, DLM or XLSX.")
    if dbms == "xlsx":
        session.export_sheet(path, step.sheet or session.catalogue.name_of(step.data), frame)
    else:
        text = frame.apply(lambda column: column.map(_inert) if frames.is_text(column) else column)
        delimiter = step.delimiter or {"csv": ",", "tab": "\t", "dlm": " "}[dbms]
        text.rename(columns=_inert).to_csv(
            session.files.stage(path),
            sep=delimiter,
            index=False,
            header=step.names,
            float_format="%.15g",
            compression=None,
        )
    session.note(step.line, f"{len(frame):,} observations go to {written}.")


def translate_export(step: Transfer, script: Script) -> None:
    script.delegate([step.data])
