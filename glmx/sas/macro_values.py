"""Macro variables, macro functions, and the arithmetic of %EVAL and %IF."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from glmx.errors import suggestion
from glmx.sas import functions
from glmx.sas.source import SasError

REFERENCE = r"(?:&+[A-Za-z_]\w*\.?)+"
MAX_VALUE = 65_534  # as in SAS
FUNCTIONS = ("eval", "sysevalf", "str", "upcase", "lowcase", "length", "scan", "substr", "sysfunc")

_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    dict.fromkeys(("or", "|"), lambda a, b: bool(a or b)),
    dict.fromkeys(("and", "&"), lambda a, b: bool(a and b)),
    {
        **dict.fromkeys(("=", "eq"), operator.eq),
        **dict.fromkeys(("^=", "~=", "ne"), operator.ne),
        **dict.fromkeys(("<", "lt"), operator.lt),
        **dict.fromkeys(("<=", "le"), operator.le),
        **dict.fromkeys((">", "gt"), operator.gt),
        **dict.fromkeys((">=", "ge"), operator.ge),
    },
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv},
]
_COMPARISON = 2
_SIGNS = {"(", ")", "not"}.union(*_LEVELS)


def resolve(text: str, variables: Mapping[str, str], line: int, lenient: bool = False) -> str:
    """Replace &name; `&&a&i` takes two passes. In quotes an unknown name is text, as in "R&D"."""

    def value(match: re.Match[str]) -> str:
        name = match.group(1)
        if name is None:
            return "&"
        if name.lower() not in variables and not lenient:
            hint = suggestion(name, variables) if variables else "Set it with %LET."
            raise SasError(line, f"The macro variable &{name} has no value. {hint}")
        return variables.get(name.lower(), match.group())

    def reference(match: re.Match[str]) -> str:
        text = match.group()
        for _ in range(text.count("&&") + 1):
            text = re.sub(r"&&|&([A-Za-z_]\w*)\.?", value, text)
            if len(text) > MAX_VALUE:
                raise SasError(line, f"A macro variable is longer than {MAX_VALUE:,} characters, the limit.")
        return text

    return re.sub(REFERENCE, reference, text)


def call(name: str, values: list[str], line: int) -> str:
    match name, values:
        case "eval" | "sysevalf", [text]:
            return f"{evaluate(text, line, whole=name == 'eval'):.15g}"
        case "str", [text] if ";" not in text:
            return text
        case "upcase" | "lowcase", [text]:
            return text.upper() if name == "upcase" else text.lower()
        case "length", [text]:
            return str(len(text))
        case "sysfunc", [text] if counted := re.fullmatch(r"(?is)countw\s*\(([^,]*)(?:,([^,]*))?\)", text):
            return str(len(functions.words(*(part.strip() for part in counted.groups() if part is not None))))
        case "scan", [text, place, *marks] if len(marks) < 2:
            return functions.scan(text, evaluate(place, line), *marks)
        case "substr", [text, place, *length] if len(length) < 2:
            tail = text[max(int(evaluate(place, line)) - 1, 0) :]
            return tail[: int(evaluate(length[0], line))] if length else tail
    raise SasError(line, f"%{name.upper()}({', '.join(values)}) is not supported with these arguments.")


def evaluate(text: str, line: int, whole: bool = True) -> float:
    """Operands are bare text, and may be empty; they compare as numbers when both are numbers."""
    words = re.findall(r"""'[^']*'|"[^"]*"|[<>^~]=|[\w.]+|\S""", text)[::-1]

    def sign() -> str | None:
        return words[-1].lower() if words else None

    def operand() -> float | str:
        if sign() in ("not", "-", "+"):
            word = words.pop().lower()
            return float(not float(level(_COMPARISON))) if word == "not" else float(word + "1") * float(operand())
        if sign() == "(":
            words.pop()
            inside = level(0)
            if words.pop() != ")":
                raise ValueError
            return inside
        taken = []
        while words and sign() not in _SIGNS:
            taken.append(words.pop())
        joined = " ".join(taken)
        return float(joined) if re.fullmatch(r"\d+" if whole else r"\d+\.?\d*|\.\d+", joined) else joined

    def level(depth: int) -> float | str:
        if depth == len(_LEVELS):
            return operand()
        left = level(depth + 1)
        while sign() in _LEVELS[depth]:
            operation, right = _LEVELS[depth][words.pop().lower()], level(depth + 1)
            if depth == _COMPARISON and str in (type(left), type(right)):
                left = float(operation(*(side if isinstance(side, str) else f"{side:.0f}" for side in (left, right))))
            else:
                result = float(operation(float(left), float(right)))
                left = float(math.trunc(result)) if whole else result
        return left

    try:
        value = float(level(0))
        if not words and math.isfinite(value):
            return value
    except (ValueError, ArithmeticError, IndexError):
        pass
    raise SasError(line, f"The macro expression {text!r} does not give a number.")
