"""INPUT, and the statements that declare variables."""

import re
from collections.abc import Callable
from dataclasses import replace

from glmx.sas.datastep.syntax import Body, Declare, Field, Input, Move
from glmx.sas.formats import Format, find_informat, format_uses
from glmx.sas.nodes import is_list
from glmx.sas.parser import MAX_LIST, constant_of, inside, names_of, parse
from glmx.sas.source import SasError, Source, Statement

NAMES = ("NAME", "RANGE")


def _fields(names: list[str], tokens: list, line: int) -> list[Field]:
    """Variables with the modifiers, columns and informat that follow them."""
    marks, field = {str(token) for token in tokens if token.type == "MODIFIER"}, Field("")
    for token in tokens:
        if token.type == "FORMAT" or "." in token:
            field = replace(
                field, informat=find_informat("$" * ("$" in marks) + token.lstrip("$" * ("$" in marks)), line)
            )
        elif token.type == "COLUMNS":
            ends = [int(end) for end in token.split("-")]
            if not 0 < ends[0] <= ends[-1]:
                raise SasError(line, f"{token} is not a range of columns.")
            field = replace(field, columns=(ends[0] - 1, ends[-1]))
        elif token.type != "MODIFIER":
            raise SasError(line, f"{token} is not supported in a list of informats.")
    width = field.informat.width if field.informat and not marks & {":", "&"} else None
    informat = field.informat or (Format("$") if "$" in marks else None)
    return [Field(name, informat, field.columns, width, "&" in marks, bool(marks & {"?", "??"})) for name in names]


def _input(statement: Statement) -> Body:
    source, line = statement.rest, statement.line
    tokens, items = parse(source, "input"), []
    hold = str(tokens.pop()) if tokens and tokens[-1] in ("@", "@@") else ""
    tokens.reverse()
    while tokens:
        token = tokens.pop()
        if token.type in NAMES:
            details = []
            while tokens and tokens[-1].type in ("MODIFIER", "FORMAT", "COLUMNS"):
                details.append(tokens.pop())
            *plain, last = names_of(token, line)
            items += [*_fields(plain, [each for each in details if each == "$"], line), *_fields([last], details, line)]
        elif token.type == "GROUP" and tokens and tokens[-1].type == "GROUP":
            details = parse(inside(source, tokens.pop()), "input")
            if sum(each.type != "MODIFIER" for each in details) > 1:
                raise SasError(line, "A list of variables takes one informat here, as in (a b) ($10.).")
            items += _fields(list(parse(inside(source, token), "variables")), details, line)
        elif token.type == "POINTER" and token not in ("@", "@@"):
            items.append(Move(token[0], int(token[1:] or 0)))  # type: ignore[arg-type]
        else:
            raise SasError(source.line_at(token.start_pos), f"{token} is out of place in INPUT; @ and @@ go last.")
    return (Input(tuple(items), hold, line),)


def _length(statement: Statement) -> Body:
    declared, names, is_text = [], [], False
    for token in parse(statement.rest, "declarations"):
        size = re.fullmatch(r"\$?([1-9]\d{0,4})\.?", token)
        is_text |= token.startswith("$")
        if token.type in NAMES:
            names += names_of(token, statement.line)
        elif size and names:
            kind, length = ("t", int(size.group(1))) if is_text else ("n", None)
            declared.append(Declare(tuple(names), statement.line, kind, length))
            names, is_text = [], False
        elif token != "$":
            names.append("")
            break
    if names or not declared:
        raise SasError(statement.line, "Write LENGTH name $ 20; with a length after the names.")
    return tuple(declared)


def _informat(statement: Statement) -> Body:
    found = [(use, find_informat(use.spelling, use.line)) for use in format_uses(statement.rest) if use.spelling]
    return tuple(
        Declare(use.variables, use.line, *(("t", each.width) if each.is_text else ("n", None)), informat=each)
        for use, each in found
    )


def _values(source: Source, group: str) -> tuple[float | str, ...]:
    return tuple(parse(inside(source, group), "constants"))  # type: ignore[arg-type]


def _kind(values: tuple[float | str, ...], line: int) -> str | None:
    kinds = {"t" if isinstance(value, str) else "n" for value in values}
    if len(kinds) > 1:
        raise SasError(line, "These starting values mix numbers and text.")
    return next(iter(kinds), None)


def _retain(statement: Statement) -> Body:
    declared, names, line = [], [], statement.line
    for token in parse(statement.rest, "declarations"):
        if token.type in NAMES and not token.startswith(("_all_", "_ALL_")):
            names += names_of(token, line)
        elif token.type in ("SIGNED", "STRING", "GROUP") and names:
            values = (
                _values(statement.rest, token) if token.type == "GROUP" else (constant_of(token, line),) * len(names)
            )
            length = (len(token) - 2 or 1) if token.type == "STRING" else None
            declared.append(Declare(tuple(names), line, _kind(values, line), length, retained=True, initial=values))
            names = []
        else:
            raise SasError(line, f"{token} is not supported in RETAIN. Write RETAIN name value;")
    if not names and not declared:
        raise SasError(line, "RETAIN needs the names of the variables.")
    return (*declared, Declare(tuple(names), line, retained=True))


def _array(statement: Statement) -> Body:
    name, size, tokens = parse(statement.rest, "array")
    line, count = statement.line, int(re.sub(r"\D", "", size) or 0)
    names, kind, length, initial = [], None, None, ()
    for token in tokens:
        if token.type in (*NAMES, "SPAN"):
            names += names_of(token, line)
        elif token.type == "GROUP":
            initial = _values(statement.rest, token)  # type: ignore[assignment]
        elif re.fullmatch(r"\$?\d{0,5}\.?", token):
            kind, length = "t" if token.startswith("$") else kind, int(token.strip("$.") or 8)
        else:
            raise SasError(line, f"{token} is not expected in ARRAY.")
    temporary = [each.lower() for each in names] == ["_temporary_"]
    if temporary or not names:
        names = [f"{name}{' #' * temporary}{i + 1}" for i in range(count if count <= MAX_LIST else 0)]
    is_open = any(map(is_list, names))
    if not names or (count not in (0, len(names)) and not is_open):
        raise SasError(line, f"The size of {name} must match its variables, and be at most {MAX_LIST:,}.")
    kind = kind or _kind(initial, line)
    return (Declare(tuple(names), line, kind, length, None, temporary or bool(initial), initial, name.lower()),)


READERS: dict[str, Callable[[Statement], Body]] = {
    "input": _input,
    "length": _length,
    "informat": _informat,
    "retain": _retain,
    "array": _array,
}
