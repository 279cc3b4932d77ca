"""Gives expressions their types, and turns them into closures over single values or whole columns."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import suggestion
from glmx.sas import frames
from glmx.sas.formats import Format, find_format, find_informat
from glmx.sas.functions import FUNCTIONS, OPERATORS, UNGUARDED, Function
from glmx.sas.nodes import Call, Constant, Expression, Variable, is_list, operation
from glmx.sas.source import SasError

Values = dict[str, Any]
Evaluator = Callable[[Values], Any]
CONVERSIONS = {"nb": ["truth"], "tb": ["number", "truth"], "bn": ["indicator"], "tn": ["number"], "?b": ["truth"]}
CONVERSIONS |= {"nt": ["text"], "bt": ["indicator", "text"]}
SEQUENTIAL = {"element", "lag"}  # these need the rows one at a time
MAX_LAG = 100


@dataclass
class Slot:
    name: str
    kind: str  # n or t, or ? while the data are unknown
    length: int | None = None  # at which text is cut
    width: int = 0  # to which text is padded when it is joined
    is_set: bool = False

    @property
    def missing(self) -> float | str:
        return "" if self.kind == "t" else math.nan

    @property
    def dtype(self) -> type:
        return object if self.kind == "t" else float


class Scope:
    """The variables that expressions may use, in order of first mention."""

    def __init__(self, formats: Mapping[str, Format], unknown: str | None = None) -> None:
        """A name that is not declared gets the kind `unknown`, or is an error."""
        self.slots: dict[str, Slot] = {}
        self.arrays: dict[str, tuple[str, ...]] = {}
        self.automatic: set[str] = set()
        self.first_use: dict[str, int] = {}
        self._formats, self._unknown = formats, unknown

    @property
    def kept(self) -> dict[str, Slot]:
        """The variables that reach the output."""
        return {key: slot for key, slot in self.slots.items() if key not in self.automatic and " #" not in key}

    def listed(self, name: str, line: int) -> list[str]:
        """The variables so far that a name such as x: or _NUMERIC_ stands for."""
        if not is_list(name):
            return [name]
        empty = {slot.name: pd.Series(dtype=slot.dtype) for slot in self.kept.values()}
        return frames.select(pd.DataFrame(empty), [name], line)

    def declare(self, name: str, kind: str, line: int, length: int | None = None) -> Slot:
        slot = self.slots.setdefault(name.lower(), Slot(name, kind, length, length or 0))
        if slot.kind == "?":
            slot.kind = kind
        if slot.kind != kind:
            raise SasError(line, f"{name} is used both as a number and as text.")
        return slot

    def declare_columns(self, frame: pd.DataFrame, line: int) -> None:
        for name, column in frame.items():
            slot = self.declare(str(name), "t" if frames.is_text(column) else "n", line)
            slot.is_set = True
            if slot.kind == "t" and not slot.width:
                slot.width = max((len(text) for text in column.unique() if isinstance(text, str)), default=1)

    def bind(self, node: Expression, wanted: str) -> Expression:
        """With names in lower case, and conversions to the kind `wanted` written out."""
        return self.convert(*self.typed(node), wanted)

    def convert(self, node: Expression, kind: str, wanted: str) -> Expression:
        for name in CONVERSIONS.get(kind + wanted, ()):
            node = operation(name, node)
        return node

    def typed(self, node: Expression) -> tuple[Expression, str]:
        if isinstance(node, Constant):
            return node, "t" if isinstance(node.value, str) else "n"
        if isinstance(node, Variable):
            return Variable(node.name.lower(), node.line), self._slot(node).kind
        arguments = self._spread(node.arguments)
        if not node.is_operator and (special := self._special(node, arguments)):
            return special
        function = self._function(node, len(arguments))
        if node.name in ("put", "input"):
            return self._formatting(node, *arguments)
        takes = function.takes.ljust(len(arguments), function.takes[-1])
        typed = [self.typed(argument) for argument in arguments]
        if "=" in takes:
            kinds = {kind for _, kind in typed}
            takes = len(takes) * ("n" if kinds & {"n", "b"} else "t")
            typed = [(self._trimmed(each, kind), kind) for each, kind in typed]
        elif node.name in ("join", "catx", "compress", "scan", "tranwrd", "index", "find", "contains"):
            typed = [(self._with_blanks(each, kind, node.name == "join"), kind) for each, kind in typed]
        bound = tuple(self.convert(each, kind, wanted) for (each, kind), wanted in zip(typed, takes))
        return replace(node, arguments=bound), function.gives

    def _trimmed(self, node: Expression, kind: str) -> Expression:
        """Trailing blanks take no part in comparisons."""
        return operation("stored", node) if kind == "t" and isinstance(node, Call) else node

    def _with_blanks(self, node: Expression, kind: str, pad: bool) -> Expression:
        if isinstance(node, Constant) and kind == "t":
            return Constant(node.spelling or node.value)
        if isinstance(node, Variable) and kind == "t" and pad:
            return operation("padded", node, Constant(float(self.slots[node.name].width)))
        return node

    def _slot(self, node: Variable) -> Slot:
        key = node.name.lower()
        if key not in self.slots:
            if self._unknown is None or not key.isidentifier() and " " not in key:
                hint = "Name it in BY." if "." in key else suggestion(key, [s.name for s in self.slots.values()])
                raise SasError(node.line, f"There is no variable {node.name!r}. {hint}")
            self.slots[key] = Slot(node.name, self._unknown)
        self.first_use.setdefault(key, node.line)
        return self.slots[key]

    def _spread(self, arguments: tuple[Expression, ...]) -> list[Expression]:
        """Write out OF a{*}, OF x:, OF a--c and OF _NUMERIC_."""
        spread: list[Expression] = []
        for each in arguments:
            if not isinstance(each, Variable) or not (each.name.endswith("{*}") or is_list(each.name)):
                spread.append(each)
            elif each.name.endswith("{*}") and each.name.lower()[:-3] in self.arrays:
                spread += [Variable(name, each.line) for name in self.arrays[each.name.lower()[:-3]]]
            elif self._unknown == "?":
                raise SasError(each.line, f"{each.name} depends on the data.")
            else:
                spread += [Variable(name, each.line) for name in self.listed(each.name, each.line)]
        return spread

    def _special(self, node: Call, arguments: list[Expression]) -> tuple[Expression, str] | None:
        """Calls that are not plain functions of their arguments."""
        if len(arguments) != 1:
            return None
        only, stem = arguments[0], node.name.rstrip("0123456789")
        if node.name in self.arrays:
            names = self.arrays[node.name]
            members = (Variable(name, node.line) for name in names)
            return operation("element", self.bind(only, "n"), *members, line=node.line), self.slots[names[0]].kind
        if node.name in ("dim", "hbound") and isinstance(only, Variable) and only.name.lower() in self.arrays:
            return Constant(float(len(self.arrays[only.name.lower()]))), "n"
        if node.name == "constant" and isinstance(only, Constant) and str(only.value).lower() in ("pi", "e"):
            return Constant(getattr(math, str(only.value).lower())), "n"
        if stem in ("lag", "dif") and self._unknown and 0 < (steps := float(node.name[3:] or 1)) <= MAX_LAG:
            value, kind = self.typed(only)
            kind, value = ("t", value) if stem == "lag" and kind == "t" else ("n", self.convert(value, kind, "n"))
            lagged = operation("lag", value, Constant(steps), Constant("" if kind == "t" else math.nan))
            return (lagged if stem == "lag" else operation("subtract", value, lagged)), kind
        return None

    def _function(self, node: Call, count: int) -> Function:
        function = (OPERATORS if node.is_operator else FUNCTIONS).get(node.name)
        if function is None:
            hint = suggestion(node.name, [*self.arrays, *map(str.upper, FUNCTIONS)])
            if node.name.startswith("ran") or node.name in ("normal", "uniform"):
                hint = "SAS's random numbers cannot be reproduced; export the data from SAS, and use --data."
            raise SasError(node.line, f"{node.name.upper()} is not an array or a supported function. {hint}")
        if not function.least <= count <= function.most:
            raise SasError(node.line, f"{node.name.upper()} is not supported with {count} argument(s).")
        return function

    def _formatting(self, node: Call, value: Expression, layout: Expression) -> tuple[Expression, str]:
        spelling = layout.spelling if isinstance(layout, Constant) else ""
        if node.name == "input":
            found = find_informat(spelling, node.line)
            takes, gives = "t", "t" if found.is_text else "n"
        else:
            found = find_format(spelling, self._formats, node.line)
            takes, gives = "t" if found.is_text else "n", "t"
        return replace(node, arguments=(self.bind(value, takes), Constant(found))), gives  # type: ignore[arg-type]


def walk(node: Expression) -> list[Expression]:
    return [node, *(inner for each in getattr(node, "arguments", ()) for inner in walk(each))]


def element_name(node: Call) -> Callable[[Values], str]:
    index, names = evaluator(node.arguments[0]), [each.name for each in node.arguments[1:]]  # type: ignore[union-attr]

    def name(values: Values) -> str:
        place = index(values)
        if not 1 <= place < len(names) + 1:
            raise SasError(node.line, f"The subscript {place:g} is outside the array's 1 to {len(names)}.")
        return names[int(place) - 1]

    return name


def evaluator(node: Expression) -> Evaluator:
    """The closure for a bound expression. Call it with NumPy's warnings silenced."""
    if isinstance(node, Constant):
        constant = node.value
        return lambda values: constant
    if isinstance(node, Variable):
        return operator.itemgetter(node.name)
    if node.name == "element":
        name = element_name(node)
        return lambda values: values[name(values)]
    parts = [evaluator(argument) for argument in node.arguments]
    if node.name == "lag":
        return _lag(parts[0], *(part({}) for part in parts[1:]))
    call = (OPERATORS if node.is_operator else FUNCTIONS)[node.name].call
    call = UNGUARDED.get(call, call)
    if len(parts) == 1:
        (only,) = parts
        return lambda values: call(only(values))
    if len(parts) == 2:
        first, second = parts
        return lambda values: call(first(values), second(values))
    return lambda values: call(*[part(values) for part in parts])


def _lag(argument: Evaluator, steps: float, missing: Any) -> Evaluator:
    """LAG gives what it was called with before, which is not always the row before."""
    waiting: list[Any] = []

    def lag(values: Values) -> Any:
        waiting.append(argument(values))
        return waiting.pop(0) if len(waiting) > steps else missing

    return lag


def rows_where(frame: pd.DataFrame, condition: Expression | None, formats: Mapping[str, Format]) -> pd.DataFrame:
    if condition is None:
        return frame
    scope = Scope(formats)
    scope.declare_columns(frame, 0)
    bound = scope.bind(condition, "b")
    for node in walk(bound):
        if isinstance(node, Call) and node.name == "number" and isinstance(text := node.arguments[0], Variable):
            raise SasError(text.line, f"WHERE uses the text variable {text.name} as a number. Quote the value.")
    values = {key: frames.values_of(frame[scope.slots[key].name]) for key in scope.first_use}
    with np.errstate(all="ignore"):
        kept = np.broadcast_to(evaluator(bound)(values), len(frame)).astype(bool)
    return frame[kept]
