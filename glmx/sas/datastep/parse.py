"""From statements to `syntax.DataStep`."""

import functools
import math
import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from glmx.sas import options as o
from glmx.sas.common import unsupported, where_of
from glmx.sas.datastep import declarations
from glmx.sas.datastep.syntax import Assign, Body, DataStep, If, Infile, Jump, Loop, Output, Range, Read
from glmx.sas.formats import format_uses
from glmx.sas.nodes import Constant, DataSet, Expression, operation
from glmx.sas.options import Note
from glmx.sas.parser import name_of, parse
from glmx.sas.scanner import DATALINES, statement
from glmx.sas.source import SasError, Statement

PROGRAMMING = ("=", "if", "else", "do", "end", "select", "when", "otherwise", "array")
JUMPS = ("delete", "stop", "return", "leave", "continue")
INFILE = o.Options(
    "INFILE",
    {
        "delimiter dlm": o.text,
        "firstobs": o.count,
        "obs": o.count,
        "encoding": lambda option: {"wlatin1": "cp1252", "utf-8": "utf-8-sig"}.get(e := o.text(option).lower(), e),
        **dict.fromkeys(("dsd", "missover", "truncover"), o.flag),
    },
    "lrecl expandtabs flowover termstr",
)


def parse_step(head: Statement, body: Sequence[Statement], note: Note) -> DataStep:
    outputs = o.data_sets(head.rest)[0] or [DataSet("_data_", head.line)]
    reader = _Reader(body, note)
    return DataStep(tuple(outputs), reader.all(), head.line, **reader.settings)


def parse_program(statements: Sequence[Statement], note: Note) -> Body:
    """The programming statements of a procedure."""
    return _Reader(statements, note).all()


class _Reader:
    def __init__(self, statements: Sequence[Statement], note: Note) -> None:
        self.settings: dict[str, Any] = {}
        self._waiting, self._note, self._loops = deque(statements), note, 0
        self._handlers = {
            **{"=": self._assign, "if": self._if, "do": self._do, "select": self._select, "call": self._call},
            **{"set": self._read, "merge": self._read, "output": self._output, "infile": self._infile},
            **dict.fromkeys(JUMPS, self._jump),
            **dict.fromkeys(("keep", "drop", "rename", "format", "where", *DATALINES), self._setting),
            **dict.fromkeys(("label", "put", "putlog", "list"), self._skip),
            **declarations.READERS,
        }

    def all(self) -> Body:
        body: list = []
        while self._waiting:
            body += self._next(self._waiting.popleft())
        return tuple(body)

    def _next(self, current: Statement) -> Body:
        partners = {"else": "IF ... THEN", "end": "DO", "when": "SELECT", "otherwise": "SELECT", "by": "SET or MERGE"}
        if current.keyword in partners:
            raise SasError(current.line, f"{current.keyword.upper()} must follow {partners[current.keyword]}.")
        if current.keyword not in self._handlers:
            raise unsupported(current, "of the DATA step", self._handlers)
        return self._handlers[current.keyword](current)

    def _take(self, keyword: str) -> Statement | None:
        return self._waiting.popleft() if self._waiting and self._waiting[0].keyword == keyword else None

    def _embedded(self, current: Statement, start: int | None) -> Body:
        """The statement after THEN, ELSE, WHEN or OTHERWISE, which may be empty."""
        source = current.rest.part(len(current.rest.text) if start is None else start)
        return self._next(statement(source)) if source.text.strip() else ()

    def _assign(self, current: Statement) -> Body:
        target, value, *plus = parse(current.source, "assignment")
        return (Assign(target, value, current.line, bool(plus)),)

    def _if(self, current: Statement) -> Body:
        branches: list[tuple[Expression, Body]] = []
        otherwise: Body = ()
        while True:  # ELSE IF chains can be long, so they are read without recursion
            condition, then, rest = parse(current.rest, "if_")
            if then is None:
                otherwise = (If(condition, (), (Jump("delete"),)),)
                break
            branches.append((condition, self._embedded(current, rest and rest.start_pos)))
            following = self._take("else")
            if following is None:
                break
            current = statement(following.rest)
            if current.keyword != "if":
                otherwise = self._embedded(following, 0)
                break
        return _chained(branches, otherwise)

    def _do(self, current: Statement) -> Body:
        name, ranges, test, condition = parse(current.rest, "do")
        is_loop = bool(name or test)
        body: list = []
        self._loops += is_loop
        while not self._take("end"):
            if not self._waiting:
                raise SasError(current.line, "This DO has no END.")
            body += self._next(self._waiting.popleft())
        self._loops -= is_loop
        if not is_loop:
            return tuple(body)
        spans, until = tuple(Range(*each) for each in ranges or ()), str(test).lower() == "until"
        return (Loop(name and name_of(name), spans, condition, until, tuple(body), current.line),)

    def _select(self, current: Statement) -> Body:
        subject = parse(current.rest, "condition") if current.rest.text.strip() else None
        branches = []
        while when := self._take("when"):
            *values, rest = parse(when.rest, "when")
            tests = [value if subject is None else operation("eq", subject, value) for value in values]
            condition = functools.reduce(lambda a, b: operation("either", a, b), tests)
            branches.append((condition, self._embedded(when, rest and rest.start_pos)))
        last = self._take("otherwise")
        otherwise = self._embedded(last, 0) if last else ()
        if not self._take("end"):
            raise SasError(current.line, "SELECT takes WHEN statements, then OTHERWISE, then END.")
        return _chained(branches, otherwise)

    def _call(self, current: Statement) -> Body:
        call = parse(current.rest, "condition")
        if getattr(call, "name", "") != "missing" or not getattr(call, "arguments", ()):
            word = re.sub(r"\W.*", "", current.rest.text.strip(), flags=re.DOTALL).upper()
            raise SasError(current.line, f"CALL {word} is not supported; of the CALL routines only MISSING is.")
        return tuple(Assign(target, Constant(math.nan), current.line) for target in call.arguments)

    def _jump(self, current: Statement) -> Body:
        if current.rest.text.strip():
            raise SasError(current.line, f"Nothing may follow {current.keyword.upper()}. Is a semicolon missing?")
        if current.keyword in ("leave", "continue") and not self._loops:
            raise SasError(current.line, f"{current.keyword.upper()} must stand inside a DO loop.")
        return (Jump(current.keyword),)

    def _read(self, current: Statement) -> Body:
        sets, named = o.data_sets(current.rest, ("end",))
        by = None
        for later in list(self._waiting):
            if later.keyword in ("set", "merge"):
                break
            if later.keyword == "by":
                by = o.by(later.rest)
                self._waiting.remove(later)
        sets = sets or [DataSet("_last_", current.line)]
        return (Read(tuple(sets), current.keyword == "merge", named.get("end"), by, current.line),)

    def _output(self, current: Statement) -> Body:
        return (Output(tuple(data.name for data in o.data_sets(current.rest)[0]), current.line),)

    def _infile(self, current: Statement) -> Body:
        file, *given = parse(current.rest, "file_and_options")
        if "infile" in self.settings:
            raise SasError(current.line, "A DATA step with two INFILE statements is not supported. Use two steps.")
        place = None if file.lower() in DATALINES else str(file)
        self.settings["infile"] = Infile(place, line=current.line, **INFILE.read(given, o.silent))
        return ()

    def _setting(self, current: Statement) -> Body:
        keyword, settings = current.keyword, self.settings
        if keyword == "where":
            settings["where"] = where_of(current, settings.get("where"))
        elif keyword in DATALINES:
            if self._waiting:
                raise SasError(self._waiting[0].line, "DATALINES must end its step. Does the data hold a semicolon?")
            settings["records"] = current.records
            settings["one_line"] = len(current.records) == 1 and current.records[0][0] == current.line
        elif keyword == "format":
            settings["formats"] = settings.get("formats", ()) + format_uses(current.rest)
        else:
            listed = o.renamings(current.rest) if keyword == "rename" else parse(current.rest, "variables")
            settings[keyword] = settings.get(keyword, ()) + listed
        return ()

    def _skip(self, current: Statement) -> Body:
        if current.keyword == "label":
            parse(current.rest, "labels")
        self._note(current.line, f"{current.keyword.upper()} changes no result and was skipped.")
        return ()


def _chained(branches: list[tuple[Expression, Body]], otherwise: Body) -> Body:
    for condition, then in reversed(branches):
        otherwise = (If(condition, then, otherwise),)
    return otherwise
