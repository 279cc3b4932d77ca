"""Groups statements into steps and parses them all, so that a mistake stops a program before any of it runs."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from glmx.errors import suggestion
from glmx.sas import datastep
from glmx.sas.datastep.parse import parse_step
from glmx.sas.datastep.translate import translate
from glmx.sas.environment import GLOBAL
from glmx.sas.macros import MacroScanner
from glmx.sas.options import Note
from glmx.sas.procedures import DISPLAY_ONLY, PROCEDURES, Procedure
from glmx.sas.scanner import DATALINES
from glmx.sas.source import SasError, Statement

DATA_STEP = Procedure(parse_step, datastep.run, translate)
MAKES_DATA = re.compile(r"\bout\w*\s*=|^\s*output\b", re.IGNORECASE)


@dataclass(frozen=True)
class ParsedStep:
    name: str  # DATA, or the procedure's
    statements: tuple[Statement, ...]
    procedure: Procedure | None  # None for one that is skipped
    parsed: Any

    @property
    def line(self) -> int:
        return self.statements[0].line


@contextlib.contextmanager
def bounded_nesting(line: int) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise SasError(line, "This nests too deeply; the limit is about 100 levels. Split it up.") from None


def parse_program(text: str, note: Note) -> list[Statement | ParsedStep]:
    """Steps, and the global statements between them. One inside a step takes effect before that step."""
    with bounded_nesting(1):
        statements = MacroScanner(note).scan(text)
    items: list[Statement | ParsedStep] = []
    step: list[Statement] = []

    def end_step() -> None:
        if step:
            with bounded_nesting(step[0].line):
                items.append(_parse_step(step, note))
            step.clear()

    for statement in statements:
        keyword = statement.keyword
        if keyword == "endsas":
            break
        if keyword in ("run", "quit"):
            if statement.rest.text.strip():
                raise SasError(statement.line, f"Nothing may follow {keyword.upper()}. Is a semicolon missing?")
            end_step()
        elif GLOBAL.fullmatch(keyword):
            items.append(statement)
        elif keyword in ("data", "proc"):
            end_step()
            step.append(statement)
        elif step:
            step.append(statement)
            if keyword in DATALINES:
                end_step()
        else:
            raise _outside(statement)
    end_step()
    return items


def _outside(statement: Statement) -> SasError:
    words = statement.source.text.split()
    if statement.keyword in ("x", "systask", "call"):
        return SasError(statement.line, f"{words[0].upper()} is not supported: a program never runs a command.")
    hint = suggestion(words[0], ["DATA", "PROC", "TITLE", "LIBNAME", "FILENAME", "OPTIONS", "ODS"])
    if [word.lower() for word in words[1:]] == ["data"]:
        hint = f"Did you mean `data {words[0]};`?"
    return SasError(statement.line, f"{words[0]!r} cannot start a statement outside a DATA or PROC step. {hint}")


def _parse_step(statements: Sequence[Statement], note: Note) -> ParsedStep:
    head, *body = statements
    if head.keyword == "data":
        return ParsedStep("DATA", tuple(statements), DATA_STEP, parse_step(head, body, note))
    word = re.match(r"\s*(\w*)", head.rest.text)
    assert word is not None
    name = word.group(1).lower()
    if name in PROCEDURES:
        head = replace(head, rest=head.rest.part(word.end()))
        return ParsedStep(name.upper(), tuple(statements), PROCEDURES[name], PROCEDURES[name].parse(head, body, note))
    if name not in DISPLAY_ONLY.split():
        hint = suggestion(name, map(str.upper, PROCEDURES))
        raise SasError(head.line, f"PROC {name.upper()} is not supported. {hint}")
    for statement in statements:
        if MAKES_DATA.search(statement.source.unquoted):
            raise cannot_make_data(name, statement.line)
    return ParsedStep(name.upper(), tuple(statements), None, None)


def cannot_make_data(name: str, line: int) -> SasError:
    return SasError(
        line,
        f"PROC {name.upper()} is not supported, so it cannot make a data set. "
        "Remove the step, and give its result with --data NAME=FILE if a later step needs it.",
    )
