"""Runs a DATA step on whole columns, when no row depends on the one before."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from glmx.sas.datastep.syntax import Assign, Body, If, Jump, Output, nodes
from glmx.sas.expressions import SEQUENTIAL, Slot, evaluator, walk
from glmx.sas.nodes import Call, Expression

Columns = dict[str, np.ndarray]


def _expressions(body: Body) -> list[Expression]:
    found: list[Expression] = []
    for node in nodes(body):
        if isinstance(node, Assign):
            found += [*walk(node.target), *walk(node.value)]
        elif isinstance(node, If):
            found += walk(node.condition)
    return found


def is_columnwise(body: Body) -> bool:
    def is_plain(node: object) -> bool:
        if isinstance(node, Assign):
            return not node.accumulates
        return isinstance(node, If | Output) or node == Jump("delete")

    return all(map(is_plain, nodes(body))) and not any(
        isinstance(each, Call) and each.is_operator and each.name in SEQUENTIAL for each in _expressions(body)
    )


def run_columns(
    body: Body,
    loaded: Columns,
    size: int,
    slots: Mapping[str, Slot],
    targets: Sequence[str],
    wanted: Sequence[str],
    cut: Callable[[str, np.ndarray], np.ndarray],
) -> dict[str, Columns]:
    """The `wanted` columns of each target. `body` ends with its OUTPUT, even where the program left that implicit."""
    values: Columns = {key: np.broadcast_to(np.array(slot.missing, slot.dtype), size) for key, slot in slots.items()}
    values |= {"_n_": np.arange(1.0, size + 1), "_error_": np.broadcast_to(0.0, size)} | loaded
    written: dict[str, list[tuple[np.ndarray, Columns]]] = {name: [] for name in targets}

    def run(body: Body, rows: np.ndarray) -> np.ndarray:
        """Returns the rows that go on."""
        for node in body:
            if not rows.any():
                break
            if isinstance(node, Assign):
                key = node.target.name  # type: ignore[union-attr]
                result: np.ndarray = np.asarray(evaluator(node.value)(values), slots[key].dtype)
                values[key] = np.array(values[key])
                values[key][rows] = cut(key, result[rows] if result.ndim else result.reshape(1))
            elif isinstance(node, If):
                holds = np.asarray(evaluator(node.condition)(values), dtype=bool)
                rows = run(node.then, rows & holds) | run(node.otherwise, rows & ~holds)
            elif isinstance(node, Output):
                for name in node.names or targets:
                    written[name].append((np.flatnonzero(rows), {key: values[key] for key in wanted}))
            else:
                rows = np.zeros_like(rows)
        return rows

    run(body, np.ones(size, dtype=bool))
    nothing = np.arange(0), {key: values[key] for key in wanted}
    return {name: _interleaved(parts or [nothing]) for name, parts in written.items()}


def _interleaved(parts: list[tuple[np.ndarray, Columns]]) -> Columns:
    """In the order that SAS writes: by input row, then by OUTPUT statement."""
    if len(parts) == 1:
        return {key: column[parts[0][0]] for key, column in parts[0][1].items()}
    order = np.argsort(np.concatenate([rows for rows, _ in parts]), kind="stable")
    return {key: np.concatenate([values[key][rows] for rows, values in parts])[order] for key in parts[0][1]}
