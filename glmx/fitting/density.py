"""A family's log density on the data, with compiled derivatives in its linear predictors."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.families.base import Family
from glmx.families.softened import softened_log_density
from glmx.symbolic.expression import (
    ADD,
    MULTIPLY,
    NEGATE,
    Expr,
    Value,
    depends_on,
    derivative,
    evaluate,
    summands,
    symbol,
)
from glmx.symbolic.functions import log_expit
from glmx.symbolic.kernel import Kernel


class DerivativeKernel(Kernel):
    """Output 0 is the log density; `first[a]`, `second[a, b]` and `third[a, b, c]` say which output is which."""

    def __init__(self, plan: _Plan, random: tuple[int, ...], order: int = 3) -> None:
        m = len(plan.predictors)
        self.first, self.second, self.third = (np.zeros((m,) * k, dtype=np.int64) for k in (1, 2, 3))
        outputs = [plan.varying]
        for table in (self.first, self.second, self.third)[:order]:
            for index in itertools.combinations_with_replacement(range(m), table.ndim):
                if table.ndim < 3 or sum(a in random for a in index) >= 2:
                    for permutation in itertools.permutations(index):
                        table[permutation] = len(outputs)
                    outputs.append(derivative(plan.varying, *(plan.predictors[a] for a in index)))
        if plan.weighted:
            outputs = [symbol("weight") * output for output in outputs]
        predictors = [symbol(name) for name in plan.predictors]
        # Primitives with no compiled form, such as a series, are evaluated once a row and enter the loop as data.
        self._by_row = _uncompiled(outputs, plan.predictors)
        if self._by_row:
            self._arguments = Kernel(plan.columns, predictors, [a for node in self._by_row for a in node.arguments])
        super().__init__([*plan.columns, *self._by_row], predictors, outputs)

    def __call__(self, data: Floats, predictors: Floats) -> Floats:
        return super().__call__(self._completed(data, predictors), predictors)

    def at_nodes(self, data: Floats, predictors: Floats, shifts: Floats, shifted: Ints) -> Floats:
        return super().at_nodes(self._completed(data, predictors), predictors, shifts, shifted)

    def _completed(self, data: Floats, predictors: Floats) -> Floats:
        if not self._by_row:
            return data
        arguments = iter(self._arguments(data, predictors))
        more = [node.head.on_arrays(*itertools.islice(arguments, len(node.arguments))) for node in self._by_row]
        return np.vstack([data, *more])


def _uncompiled(outputs: list[Value], predictors: tuple[str, ...]) -> list[Value]:
    """The nodes that depend on the predictors and have no code. They must not read one that has random effects."""
    found = []

    @functools.cache
    def visit(value: Value) -> None:
        if not depends_on(value, predictors) or isinstance(value.head, str):
            return
        if value.head.code is None:
            found.append(value)
        for argument in value.arguments:
            visit(argument)

    for output in outputs:
        visit(output)
    return found


@dataclass(frozen=True, eq=False)
class _Plan:
    """A log density cut into what depends on the predictors, and what is computed once from the data."""

    predictors: tuple[str, ...]
    varying: Value
    constant: Value
    columns: tuple[Expr, ...]
    weighted: bool


@functools.cache
def _plan(log_density: Expr, predictors: tuple[str, ...], weighted: bool) -> _Plan:
    terms = summands(log_density)
    varying = sum(term for term in terms if depends_on(term, predictors))
    columns: dict[Expr, None] = {symbol("weight"): None} if weighted else {}

    @functools.cache
    def collect(value: Value) -> None:
        if not isinstance(value, Expr):
            return
        if depends_on(value, predictors) or value.head in (ADD, MULTIPLY, NEGATE):
            for argument in value.arguments:
                collect(argument)
        else:
            columns[value] = None

    collect(varying)
    constant = sum(term for term in terms if not depends_on(term, predictors))
    return _Plan(predictors, varying, constant, tuple(columns), weighted)


_kernel = functools.cache(DerivativeKernel)


@dataclass(frozen=True)
class Density:
    """Row weights are already in every output. The log-likelihood is the kernel's output 0 plus `constant`."""

    family: Family
    predictors: tuple[str, ...]
    inputs: tuple[str, ...]
    data: Floats
    constant: Floats

    @classmethod
    def of(cls, family: Family, predictors: tuple[str, ...], inputs: dict[str, Value]) -> Density:
        """`inputs` has "y", and may have "trials", "weight", and those of `_plan_for`, which alter the density."""
        plan = cls._plan_for(family, predictors, tuple(inputs))
        *columns, constant = evaluate(
            [*plan.columns, plan.constant * (symbol("weight") if plan.weighted else 1)], inputs
        )
        n = len(inputs["y"])
        data = np.empty((len(columns), n))
        for target, column in zip(data, columns):
            target[:] = column
        density = cls(family, predictors, tuple(inputs), data, np.broadcast_to(constant, n))
        vars(density)["_own_plan"] = plan
        return density

    @staticmethod
    def _plan_for(family: Family, predictors: tuple[str, ...], inputs: tuple[str, ...]) -> _Plan:
        at = {"trials": 1.0} | {name: symbol(name) for name in predictors + inputs}
        soft = "softness" in inputs
        log_density = softened_log_density(family, at) if soft else family.fitting_log_density(at["y"], at)
        if "log_reach" in inputs:
            # This barrier levels off, since heavy tails would let a logarithm push the means to infinity.
            log_density += at["barrier"] * log_expit(family.log_slack(at) - at["log_reach"])  # type: ignore[operator]
        elif "barrier" in inputs:
            log_density += at["barrier"] * family.log_slack(at)  # type: ignore[operator]
        if "leverage" in inputs:
            log_density -= 0.5 * at["leverage"] * family.curvature(at["y"], at)  # type: ignore[operator]
        return _plan(log_density, predictors, "weight" in inputs)

    def kernel(self, random: tuple[int, ...] = ()) -> DerivativeKernel:
        """Derivatives to second order, and those of third order that are twice in the `random` predictors.

        Call it as `kernel(density.data, predictors)`. Kernels do not pickle: ask again rather than keep one.
        """
        return _kernel(self._own_plan, random)

    def value_kernel(self) -> DerivativeKernel:
        """Without derivatives."""
        return _kernel(self._own_plan, (), 0)

    @functools.cached_property
    def _own_plan(self) -> _Plan:
        return self._plan_for(self.family, self.predictors, self.inputs)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_own_plan"}

    def take(self, rows: Ints) -> Density:
        return replace(self, data=self.data.take(rows, axis=1), constant=self.constant[rows])
