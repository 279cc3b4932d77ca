"""Comparisons of the fits that users pass in."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from glmx.analysis.base import Base
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.likelihood import comparison


def compare(*fits: Base, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Rank fits of one response by AIC, the best first. `weight` is Akaike's.

    Raises GlmxError for likelihoods that do not compare: pseudo-likelihoods, other rows, a transformed response,
    REML with other fixed effects, or probabilities against densities.
    """
    if len(fits) < 2:
        raise GlmxError("Give two or more fits, as in glmx.compare(first, second).")
    labels = [f"fit {j + 1}" for j in range(len(fits))] if names is None else list(names)
    if len(labels) != len(fits):
        raise GlmxError(f"There are {len(fits)} fits and {len(labels)} names. Give one name for each fit.")
    table = comparison.ranking(_fitted(fits, labels), labels)
    table.insert(0, "formula", [fit.model.formula or fit.model.endog_names for fit in fits])
    return table.sort_values("aic", kind="stable")


def lr_test(larger: Base, smaller: Base) -> pd.Series:
    return comparison.lr_test(*_fitted([larger, smaller], comparison.PAIR))


def _fitted(fits: Sequence[Base], labels: Sequence[str]) -> list[Fitted]:
    for fit, label in zip(fits, labels):
        if not isinstance(fit, Base):
            raise GlmxError(f"Cannot compare {label}: it is a {type(fit).__name__}, not a result of glmx.fit.")
    return [fit.fitted for fit in fits]
