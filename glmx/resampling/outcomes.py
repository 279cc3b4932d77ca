"""What a replicate gives back: numbers with names, or the cause of its failure."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from glmx.errors import GlmxError

NOT_CONVERGED = "The fit did not converge."
CAUSES_SHOWN = 5


@dataclass(frozen=True)
class Failure:
    cause: str


def attempt(step: Callable[..., Any], *arguments: Any) -> Any:
    """The step's result, or a `Failure`: one awkward data set must not end a run of thousands."""
    try:
        return step(*arguments)
    except MemoryError:
        raise  # It depends on the machine, and results must not.
    except Exception as error:
        return Failure(str(error) if isinstance(error, GlmxError) else f"{type(error).__name__}: {error}")


def sort_out(outcomes: Sequence[Any]) -> tuple[dict[int, Any], pd.Series]:
    """The results and the causes of failure, each by the replicate's number."""
    failed = {number: outcome.cause for number, outcome in enumerate(outcomes) if isinstance(outcome, Failure)}
    causes = pd.Series(list(failed.values()), pd.Index(list(failed), dtype=int, name="replicate"), str, "cause")
    return {number: outcome for number, outcome in enumerate(outcomes) if number not in failed}, causes


def failure_lines(causes: pd.Series, n: int) -> list[str]:
    counts = causes.value_counts()
    lines = [f"  {count} x {cause}" for cause, count in counts.iloc[:CAUSES_SHOWN].items()]
    others = [f"  {counts.iloc[CAUSES_SHOWN:].sum()} x other causes; see .causes"] * (len(counts) > CAUSES_SHOWN)
    return [f"{len(causes):,} of {n:,} replicates failed{':' if lines else '.'}", *lines, *others]


def announce(causes: pd.Series, n: int) -> None:
    message = "\n".join(failure_lines(causes, n))
    if len(causes) == n:
        raise GlmxError(message)
    if len(causes):
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def named_numbers(value: Any, name: str) -> dict[Any, float]:
    """A user's result: a number, a vector, a dict or a Series."""
    try:
        if isinstance(value, Mapping | pd.Series):
            named = {key: float(number) for key, number in value.items()}
            if len(named) == len(value):
                return named
        elif np.ndim(value) < 2:
            return dict(enumerate(map(float, value))) if np.ndim(value) else {name: float(value)}
    except (TypeError, ValueError):
        pass
    raise GlmxError(
        f"The {name} must be a number, a vector, or a dict or Series of numbers with distinct names, but it is "
        f"this {type(value).__name__}: {value!r:.200}"
    )


class Printed:
    """Shows its `summary` at the prompt."""

    causes: pd.Series

    @property
    def failures(self) -> int:
        """How many fits failed. `causes` says why each did."""
        return len(self.causes)

    def summary(self) -> pd.DataFrame | pd.Series:
        raise NotImplementedError

    def _lines(self) -> tuple[str, list[str]]:
        """The title and the notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, notes = self._lines()
        return "\n".join([title, self.summary().to_string(float_format="{:.4g}".format), *notes])
