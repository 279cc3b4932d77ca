"""The compile phase of a DATA step: each variable gets its type, length and place from its first mention."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd

from glmx.sas.datastep.syntax import Assign, Body, Declare, Field, If, Input, Loop, Node, Range, Read
from glmx.sas.expressions import Scope, Slot
from glmx.sas.formats import Format
from glmx.sas.nodes import Call, Constant, Expression, Variable, operation
from glmx.sas.source import SasError


class Binder:
    def __init__(self, formats: Mapping[str, Format], columns_of: Callable[[Read], pd.DataFrame] | None) -> None:
        """Without `columns_of` the data sets are unknown, as when translating."""
        self.scope = Scope(formats, unknown="n" if columns_of else "?")
        self.retained: dict[str, float | str | None] = {}  # with the starting value, if one is given
        self.assigned: set[str] = set()
        self.scope.automatic = {"_n_", "_error_"}
        self._informats: dict[str, Format] = {}
        self._columns_of = columns_of
        for name in sorted(self.scope.automatic):
            self.scope.declare(name, "n", 0).is_set = True

    def is_untouched(self, key: str) -> bool:
        """Whether no statement reads, sets or cuts the variable."""
        scope = self.scope
        is_named = key in scope.first_use or key in self.assigned or any(key in own for own in scope.arrays.values())
        return not (is_named or key in scope.automatic or scope.slots[key].length) and self.retained.get(key) is None

    def bind(self, body: Body) -> Body:
        return tuple(bound for node in body if (bound := self._bind(node)) is not None)

    def _bind(self, node: Node) -> Node | None:
        match node:
            case Assign():
                return self._assign(node)
            case If():
                return If(self.scope.bind(node.condition, "b"), self.bind(node.then), self.bind(node.otherwise))
            case Loop():
                return self._loop(node)
            case Input():
                items = (self._field(item, node.line) if isinstance(item, Field) else item for item in node.items)
                return replace(node, items=tuple(items))
            case Read():
                self._read(node)
            case Declare():
                self._declare(node)
                return None
        return node

    def _target(self, name: str, value: Expression, line: int) -> tuple[Slot, Expression]:
        """The variable that receives `value`, and the value converted to its type."""
        if "." in name:
            raise SasError(line, f"{name} cannot be assigned.")
        is_new = name.lower() not in self.scope.slots
        slot = self.scope.slots.setdefault(name.lower(), Slot(name, "?"))
        bound, kind = self.scope.typed(value)
        if slot.kind == "?":
            slot.kind = "n" if kind == "b" else kind
            if kind == "t" and isinstance(value, Constant) and (self._columns_of or not is_new):
                slot.length = slot.width = len(value.spelling) or 1
            elif kind == "t" and isinstance(bound, Variable):
                slot.length, slot.width = self.scope.slots[bound.name].length, self.scope.slots[bound.name].width
        slot.is_set = True
        self.assigned.add(name.lower())
        return slot, self._converted(bound, kind, slot.kind)

    def _converted(self, value: Expression, kind: str, wanted: str) -> Expression:
        if wanted == "t" and isinstance(value, Constant) and value.value != value.value:
            return Constant("")
        converted = self.scope.convert(value, kind, wanted)
        return operation("stored", converted) if wanted == "t" and isinstance(converted, Call) else converted

    def _assign(self, node: Assign) -> Assign:
        target, value = node.target, node.value
        if node.accumulates:
            value = Call("sum", (target, value), node.line)
        if isinstance(target, Variable):
            _, value = self._target(target.name, value, node.line)
            if node.accumulates and self.retained.get(target.name.lower()) is None:
                self.retained[target.name.lower()] = 0.0
            return replace(node, target=Variable(target.name.lower(), node.line), value=value)
        if not isinstance(target, Call) or target.name not in self.scope.arrays:
            raise SasError(node.line, "Only a variable or an element of an ARRAY can be assigned.")
        element, kind = self.scope.typed(target)
        return replace(node, target=element, value=self._converted(*self.scope.typed(value), kind))

    def _loop(self, node: Loop) -> Loop:
        ranges = []
        for each in node.ranges:
            slot, start = self._target(node.variable or "", each.start, node.line)
            stop, step = (None if part is None else self.scope.bind(part, "n") for part in (each.stop, each.step))
            if slot.kind == "t" and (stop or step):
                raise SasError(node.line, f"{node.variable} holds text, so it cannot count with TO or BY.")
            ranges.append(Range(start, stop, step))
        body = self.bind(node.body)
        condition = node.condition and self.scope.bind(node.condition, "b")
        return Loop(node.variable and node.variable.lower(), tuple(ranges), condition, node.until, body, node.line)

    def _field(self, field: Field, line: int) -> Field:
        key = field.name.lower()
        known = self.scope.slots.get(key)
        informat = field.informat if field.informat and field.informat != Format("$") else self._informats.get(key)
        informat = informat or field.informat or Format("$" if known and known.kind == "t" else "")
        length = field.columns[1] - field.columns[0] if field.columns else informat.width or 8
        slot = self.scope.declare(field.name, "t" if informat.is_text else "n", line)
        if slot.kind == "t" and not slot.width:
            slot.length = slot.width = length
        slot.is_set = True
        return replace(field, name=key, informat=informat)

    def _read(self, node: Read) -> None:
        if self._columns_of:
            frame = self._columns_of(node)
            self.scope.declare_columns(frame, node.line)
            for name in frame:
                self.retained.setdefault(name.lower(), None)
        keys = [key.name for key in node.by.keys] if node.by else []
        flags = [f"{end}.{name}" for name in keys for end in ("first", "last")]
        for name in filter(None, (*flags, node.end, *(data.flag for data in node.sets))):
            self.scope.declare(name, "n", node.line).is_set = True
            self.scope.automatic.add(name.lower())
            self.retained.setdefault(name.lower(), 0.0)

    def _declare(self, node: Declare) -> None:
        names = [each for name in node.names for each in self.scope.listed(name, node.line)]
        kind = node.kind
        if node.array:
            kinds = [slot.kind for name in names if (slot := self.scope.slots.get(name.lower())) and slot.kind != "?"]
            kind = kind or next(iter(kinds), "n")
            self.scope.arrays[node.array] = tuple(name.lower() for name in names)
            if not names:
                raise SasError(node.line, f"The array {node.array} has no variables.")
        for i, name in enumerate(names):
            if kind:
                slot = self.scope.declare(name, kind, node.line)
                if kind == "t" and not slot.width and node.length:
                    slot.length = slot.width = node.length
                slot.is_set |= bool(node.array or node.initial)
            else:
                self.scope.slots.setdefault(name.lower(), Slot(name, "?"))
            if node.informat:
                self._informats[name.lower()] = node.informat
            if node.retained and self.retained.get(name.lower()) is None:
                self.retained[name.lower()] = node.initial[i] if i < len(node.initial) else None
