"""Running and translating whole programs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from glmx.errors import GlmxError
from glmx.files import StagedFiles
from glmx.report.document import Section, listing
from glmx.report.document_html import page
from glmx.sas.environment import Environment
from glmx.sas.output import Step
from glmx.sas.program import ParsedStep, bounded_nesting, cannot_make_data, parse_program
from glmx.sas.script import Script, Untranslatable
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """What a program gave. `datasets` go by their names in lower case."""

    steps: list[Step]
    datasets: dict[str, pd.DataFrame]
    log: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of the last step that made any, by ODS name."""
        return next((step.tables for step in reversed(self.steps) if step.tables), {})

    @property
    def converged(self) -> bool:
        return all(step.converged for step in self.steps)

    @property
    def sections(self) -> list[Section]:
        return [section for step in self.steps for section in step.sections]

    def listing(self) -> str:
        return listing(self.sections)

    def html(self) -> str:
        """One self-contained page with the tables, the plots and the log."""
        sections = self.sections
        return page(sections, next((s.titles[0] for s in sections if s.titles), "Results"), self.log)

    def _sheets(self) -> list[tuple[str, pd.DataFrame]]:
        sheets = []
        for step in self.steps:
            shown = {getattr(item, "name", None) for section in step.sections for item in section.items}
            sheets += [(name, table) for name, table in step.tables.items() if name in shown]
        return sheets


def _stand_ins(text: object, data: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(text, str):
        raise GlmxError(f"Give the text of the program, not {type(text).__name__}; use path.read_text().")
    if data is not None and not isinstance(data, Mapping):
        raise GlmxError('data must map names to frames or files, as in data={"trial": frame}.')
    return {name.lower().removeprefix("work."): value for name, value in (data or {}).items()}


def _skip(step: ParsedStep, environment: Environment) -> None:
    for name, data in environment.ods.outputs.items():
        if not environment.ods.is_lasting(name):
            raise cannot_make_data(step.name, data.line)
    environment.note(step.line, f"PROC {step.name} is not supported. It makes no data, so it was skipped.")


def run(
    text: str,
    data: Mapping[str, Any] | None = None,
    *,
    folder: File = ".",
    html: File | None = None,
    xlsx: File | None = None,
    on_log: Callable[[str], None] | None = None,
) -> Result:
    """Run a SAS program. Files are put in place only when the whole program has run.

    Parameters
    ----------
    text
        The program.
    data
        Frames or files that stand in for data sets, by name.
    folder
        Where the program's relative paths start.
    html, xlsx
        Files for a report, and for a workbook with a sheet for each table.
    on_log
        Receives each line of the log as it is written.
    """
    with StagedFiles() as files:
        session = Session(_stand_ins(text, data), Path(folder), files, on_log)
        report, workbook = (path and files.stage(Path(path)) for path in (html, xlsx))
        for item in parse_program(text, session.note):
            if isinstance(item, Statement):
                session.environment.apply(item)
            elif item.procedure is None:
                _skip(item, session.environment)
                session.environment.ods.end_procedure()
            else:
                with session.step(item.name, item.line), bounded_nesting(item.line):
                    item.procedure.run(item.parsed, session)
        for path, lost in session.lost_sheets.items():
            if lost:
                raise GlmxError(f"Exporting to {path} would lose its sheet {min(lost)!r}. Export to another file.")
        result = Result(session.steps, session.datasets, "".join(entry + "\n" for entry in session.log))
        if report:
            Path(report).write_text(result.html(), encoding="utf-8")
        if workbook:
            from glmx.report.workbook import write_workbook

            write_workbook(result._sheets(), Path(workbook))
    return result


def translate(text: str, data: Mapping[str, Any] | None = None, *, folder: File = ".") -> str:
    """A Python script that does what the program does. `data` names the files that stand in for data sets."""
    script, ods = Script(_stand_ins(text, data), Path(folder)), []
    for item in parse_program(text, script.environment.note):
        if isinstance(item, Statement):
            script.environment.apply(item)
            ods += [item] * (item.keyword == "ods")
            script.definitions += [item] * (item.keyword == "filename")
            continue
        script.add("")
        script.comment(f"Line {item.line}: {' '.join(item.statements[0].source.text.split())[:100]}")
        script.statements = (*ods, *item.statements) if item.name != "DATA" else item.statements
        _translate_step(item, script)
        if item.name != "DATA":
            script.environment.ods.end_procedure()
            ods = []
    return script.text()


def _translate_step(step: ParsedStep, script: Script) -> None:
    if step.procedure is None:
        return _skip(step, script.environment)
    try:
        with bounded_nesting(step.line):
            step.procedure.translate(step.parsed, script)
    except Untranslatable:
        raise SasError(step.line, f"The options of this {step.name} step cannot be translated. Move them.") from None
