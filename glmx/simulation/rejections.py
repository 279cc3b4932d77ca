"""Power: how often tests reject in simulated experiments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from glmx.fitted import prefixed
from glmx.model import Results
from glmx.resampling.outcomes import Printed, failure_lines, named_numbers

Test = str | Callable[[Results], Any]


def p_values(results: Any, test: Test) -> dict[Any, float]:
    """The user's own, or those of the Type III tests of every part."""
    if callable(test):
        return named_numbers(test(results), "test")
    parts = [part for part in results.model.reported_parts if len(results.fitted.design.parts[part].names) > 1]
    return {
        prefixed(part, term): p_value
        for part in parts or ["mean"]
        for term, p_value in results.type3(part, test, intercept=not parts)["p_value"].items()
    }


@dataclass(frozen=True, repr=False, eq=False)
class Power(Printed):
    """`p_values` has a row for each replicate that was fitted, and a column for each test."""

    n: int
    alpha: float
    p_values: pd.DataFrame
    causes: pd.Series

    @property
    def power(self) -> pd.Series:
        """The share of all replicates that reject. One that gave no p-value found nothing, as in a real experiment."""
        return (self.p_values <= self.alpha).sum() / self.n

    def summary(self) -> pd.DataFrame:
        """With Monte Carlo errors, Wilson's 95% limits, and how many replicates gave a p-value."""
        power = self.power
        lower, upper = proportion_confint(power * self.n, self.n, method="wilson")
        columns = {"power": power, "mcse": np.sqrt(power * (1 - power) / self.n), "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"tested": self.p_values.count()})

    def _lines(self) -> tuple[str, list[str]]:
        notes = failure_lines(self.causes, self.n)
        if (self.p_values.count() < self.n).any():
            notes.append("A replicate without a p-value, from failure or separation, counts as not significant.")
        return f"Power at alpha = {self.alpha:g}, from {self.n:,} simulated experiments", notes
