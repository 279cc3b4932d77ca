"""Runs a DATA step one row at a time, as SAS does."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from glmx.sas.datastep.binding import Binder
from glmx.sas.datastep.columns import Columns
from glmx.sas.datastep.feeds import ROW, Feed
from glmx.sas.datastep.records import EndOfData, Records
from glmx.sas.datastep.syntax import Assign, Body, Field, If, Input, Jump, Loop, Node, Output, Read
from glmx.sas.expressions import Values, element_name, evaluator
from glmx.sas.nodes import Call, Variable
from glmx.sas.source import SasError

MAX_PASSES = 20_000_000  # through DO loops, for each row read
MAX_OPEN_PASSES = 1_000_000  # through loops that have no TO, for each row read
MAX_CELLS = 200_000_000  # values written

Action = Callable[[Values], str | None]  # returns the kind of a jump, if one is under way


def _values(column: np.ndarray) -> Iterator[Any]:
    """As Python objects, made a batch at a time so that their memory is used again."""
    return itertools.chain.from_iterable(column[start : start + 4096].tolist() for start in range(0, len(column), 4096))


class RowRunner:
    def __init__(
        self,
        binder: Binder,
        feeds: Mapping[int, Feed],
        records: Records | None,
        targets: Sequence[str],
        wanted: Sequence[str],
        cut: Callable[[str, str], str],
    ) -> None:
        self._binder, self._feeds, self._records, self._cut = binder, feeds, records, cut
        self._keys = [*wanted, "_n_", "_error_"]  # with two keys or more, `itemgetter` gives tuples
        self._most_rows = MAX_CELLS // (len(binder.scope.kept) + 2)
        self._written: dict[str, list[tuple]] = {name: [] for name in targets}
        self._reads = self._passes = 0

    def run(self, body: Body) -> dict[str, Columns]:
        slots, retained = self._binder.scope.slots, self._binder.retained
        values: Values = {key: slot.missing for key, slot in slots.items()}
        cleared = {key: value for key, value in values.items() if key not in retained} | {"_error_": 0.0}
        values |= {key: value for key, value in retained.items() if value is not None}
        values[ROW] = -1
        action, records = self._block(body), self._records
        with contextlib.suppress(EndOfData):
            for iteration in itertools.count(1.0):
                values.update(cleared)
                values["_n_"], self._passes = iteration, 0
                before = self._reads, records and records.position
                if records:
                    records.start_iteration()
                if action(values) == "stop" or before == (self._reads, records and records.position):
                    break  # SAS also stops after a pass that read nothing
        return {name: self._columns(rows) for name, rows in self._written.items()}

    def _columns(self, rows: list[tuple]) -> Columns:
        dtypes = {key: slot.dtype for key, slot in self._binder.scope.slots.items()} | {ROW: np.intp}
        return {key: np.array([row[i] for row in rows], dtypes[key]) for i, key in enumerate(self._keys[:-2])}

    def _block(self, body: Body) -> Action:
        actions = [self._action(node) for node in body]

        def run(values: Values) -> str | None:
            for action in actions:
                if jump := action(values):
                    return jump
            return None

        return actions[0] if len(actions) == 1 else run

    def _action(self, node: Node) -> Action:
        match node:
            case Assign():
                return self._assign(node)
            case If():
                holds, then, otherwise = evaluator(node.condition), self._block(node.then), self._block(node.otherwise)
                if not node.otherwise:
                    return lambda values: then(values) if holds(values) else None
                return lambda values: then(values) if holds(values) else otherwise(values)
            case Loop():
                return self._loop(node)
            case Output():
                return self._output(node)
            case Read():
                return self._read(node)
            case Input():
                return self._input(node)
        assert isinstance(node, Jump)
        return lambda values: node.kind

    def _assign(self, node: Assign) -> Action:
        target, compute, cut = node.target, evaluator(node.value), self._cut
        name = element_name(target) if isinstance(target, Call) else lambda values: target.name  # type: ignore[union-attr]

        def assign(values: Values) -> None:
            key, value = name(values), compute(values)
            values[key] = cut(key, value) if type(value) is str else value

        if not isinstance(target, Variable) or self._binder.scope.slots[target.name].kind == "t":
            return assign
        key = target.name
        if not (node.accumulates and isinstance(node.value, Call) and node.value.name == "sum"):
            return lambda values: operator.setitem(values, key, compute(values))
        term = evaluator(node.value.arguments[1])

        def accumulate(values: Values) -> None:  # SUM, without the cost of a function that also serves columns
            old, added = values[key], term(values)
            values[key] = old if added != added else added if old != old else old + added

        return accumulate

    def _counter(self, node: Loop) -> Callable[[Values], Iterator[int]]:
        """Sets the loop's variable for each pass, and yields what that pass costs of the limit."""
        ranges: list[list] = [[part and evaluator(part) for part in (r.start, r.stop, r.step)] for r in node.ranges]
        key, open_cost = node.variable or "", MAX_PASSES // MAX_OPEN_PASSES

        def passes(values: Values) -> Iterator[int]:
            if not ranges:
                yield from itertools.repeat(open_cost)
            for start, stop, step in ranges:
                first, last, by = start(values), stop and stop(values), step(values) if step else 1.0
                values[key] = self._cut(key, first) if isinstance(first, str) else first
                if not stop and not step:
                    yield 1
                    continue
                if first != first or last != last or by != by or by == 0:
                    raise SasError(node.line, "The start, TO or BY of this loop is missing, or BY is 0.")
                if stop and not node.condition and (last - first) / by > MAX_PASSES:
                    yield MAX_PASSES + 1
                while not stop or (values[key] <= last if by > 0 else values[key] >= last):
                    yield 1 if stop else open_cost
                    values[key] += by

        return passes

    def _loop(self, node: Loop) -> Action:
        passes, body = self._counter(node), self._block(node.body)
        holds = node.condition and evaluator(node.condition)
        before, after = (None, holds) if node.until else (holds, None)

        def loop(values: Values) -> str | None:
            for cost in passes(values):
                self._passes += cost
                if self._passes > MAX_PASSES:
                    raise SasError(
                        node.line,
                        f"This loop passed the limit for one row of {MAX_PASSES:,} passes "
                        f"({MAX_OPEN_PASSES:,} without TO). Does it ever end?",
                    )
                if before and not before(values):
                    break
                jump = body(values)
                if jump and jump != "continue":
                    return None if jump == "leave" else jump
                if after and after(values):
                    break
            return None

        return loop

    def _output(self, node: Output) -> Action:
        row, targets = operator.itemgetter(*self._keys), [self._written[name] for name in node.names or self._written]
        most = self._most_rows

        def output(values: Values) -> None:
            for rows in targets:
                rows.append(row(values))
                if len(rows) > most:
                    raise SasError(node.line, f"This step writes more than {MAX_CELLS:,} values, the limit.")

        return output

    def _read(self, node: Read) -> Action:
        feed = self._feeds[id(node)]
        columns = feed.columns()
        for key in self._binder.scope.kept.keys() & columns.keys():
            if self._binder.scope.slots[key].length:
                columns[key] = np.array([self._cut(key, value) for value in columns[key]], dtype=object)
        sometimes = [(key, columns.pop(key).tolist(), fresh.tolist()) for key, fresh in feed.fresh.items()]
        keys, rows = list(columns), zip(*map(_values, columns.values()))

        def read(values: Values) -> None:
            row = next(rows, None)
            if row is None:
                raise EndOfData
            self._reads, self._passes = self._reads + 1, 0
            values.update(zip(keys, row))
            for key, column, fresh in sometimes:
                if fresh[values[ROW]]:
                    values[key] = column[values[ROW]]

        return read

    def _input(self, node: Input) -> Action:
        records, slots = self._records, self._binder.scope.slots
        texts = [item.name for item in node.items if isinstance(item, Field) and slots[item.name].kind == "t"]
        assert records is not None

        def read(values: Values) -> None:
            records.read(node, values)
            for key in texts:
                values[key] = self._cut(key, values[key])

        return read
