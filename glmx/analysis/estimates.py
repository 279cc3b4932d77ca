"""Custom estimates, odds ratios and effective doses."""

from __future__ import annotations

from typing import Any

import pandas as pd

from glmx.analysis.base import Base
from glmx.jit import serial_blas


class Estimates(Base):
    @serial_blas
    def estimate(self, rows: Any, **options: Any) -> pd.DataFrame:
        """Linear functions written by effect, such as {"a - b": {"trt": [1, -1, 0]}}, filled in by SAS's rule.

        `options` are `part`, `df`, and those of `LSMeans.estimate`. A list that ends in `...` is filled with zeros.
        `random` adds predicted effects: for each row, a dict from a grouping to a coefficient for each level.
        """
        from glmx.inference import means

        return means.estimate(self.fitted, self.contract, rows, **options)

    @serial_blas
    def contrast(self, rows: Any, *, part: str = "mean", df: float | None = None, random: Any = None) -> pd.DataFrame:
        """The F test that all of `rows`, written as for `estimate`, are 0."""
        from glmx.inference import means

        return means.contrast(self.fitted, self.contract, rows, part=part, df=df, random=random)

    @serial_blas
    def odds_ratios(
        self, alpha: float = 0.05, *, diff: str = "last", at: Any = None, units: Any = None
    ) -> pd.DataFrame:
        """Of each level of a main effect against the last, and of one unit more than each covariate's mean.

        `diff` may also be "first" or "all". `at` and `units` give, by covariate, numbers in place of the mean and 1.
        """
        from glmx.inference.means.odds import odds_ratios

        return odds_ratios(self.fitted, self.contract, alpha, diff, dict(at or {}), dict(units or {}))

    @serial_blas
    def effective_dose(self, dose: str, p: Any = 0.5, **options: Any) -> pd.DataFrame:
        """The values of the column `dose` at which the mean is `p`, with the random effects at zero.

        `interval` is "fieller" or "delta"; `at`, `by`, `weights`, `part` and `alpha` are as for `lsmeans`.
        """
        from glmx.inference import means

        return means.effective_dose(self.fitted, self.contract, dose, p, **options)
