"""PROC PRINT."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from glmx.report.document import Table
from glmx.sas import frames
from glmx.sas import options as o
from glmx.sas.common import Input, split_body
from glmx.sas.parser import parse
from glmx.sas.script import Script, Untranslatable
from glmx.sas.session import Session
from glmx.sas.source import Statement
from glmx.sas.tables import columns_of

OPTIONS = o.Options(
    "PROC PRINT", {"data": o.data_set, "noobs": o.flag}, "label l n double d round split width heading uniform style"
)


@dataclass(frozen=True)
class Print:
    input: Input
    var: tuple[str, ...]
    id: tuple[str, ...]
    noobs: bool = False


def parse_step(head: Statement, body: Sequence[Statement], note: o.Note) -> Print:
    settings = OPTIONS.read(parse(head.rest, "options"), note)
    own = ("var", "id", "sum", "pageby", "sumby")
    source, statements = split_body("PRINT", settings.pop("data", None), head.line, body, own, note)
    lists: dict[str, tuple[str, ...]] = {"var": (), "id": ()}
    for statement in statements:
        if statement.keyword in lists:
            lists[statement.keyword] += parse(statement.rest, "variables")
        else:
            note(statement.line, f"{statement.keyword.upper()} in PROC PRINT was skipped.")
    return Print(source, lists["var"], lists["id"], **settings)


def run(step: Print, session: Session) -> None:
    source, rows = step.input, session.rows(step.input)
    if rows.empty:
        return session.note(source.data.line, "There are no observations to print.")
    by = [key.name.lower() for key in source.by.keys] if source.by else []
    names = frames.select(rows, [*step.id, *(step.var or (n for n in rows if n.lower() not in by))], source.data.line)
    title = f"Data Set {session.catalogue.name_of(source.data).upper()}"
    columns = columns_of(frames.shown(rows[names]))
    if not (step.noobs or step.id or "Obs" in columns):
        columns = {"Obs": rows.index.to_numpy() + 1} | columns
    for span in session.groups(source, rows):
        session.output.show(Table("Print", title, {name: values[span] for name, values in columns.items()}))


def translate(step: Print, script: Script) -> None:
    if not script.environment.ods.outputs:
        with contextlib.suppress(Untranslatable):
            columns = f"[{script.variables(step.id + step.var)}]" if step.var else ""
            return script.add(f"print({script.rows(step.input)}{columns}.to_string(index=False))")
    script.delegate([step.input.data])
