"""A fit's tables, with a module for each topic. The methods are thin: the statistics live in `glmx.inference`."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import pandas as pd
from statsmodels.stats.contrast import MultiCompResult, WaldTestResults

from glmx.analysis.diagnostics import Diagnostics
from glmx.analysis.estimates import Estimates
from glmx.analysis.fit_statistics import FitStatistics
from glmx.analysis.predictions import Predictions
from glmx.analysis.tests import Tests
from glmx.analysis.variances import Variances
from glmx.inference.choice import OVERDISPERSED
from glmx.jit import serial_blas
from glmx.report.summary import Summary, summarize


class Analysis(Tests, Estimates, Predictions, Diagnostics, Variances, FitStatistics):
    """What plots, the bootstrap and saving read of a fit. `Results` adds those three."""

    @serial_blas
    def summary(self, alpha: float = 0.05) -> Summary:
        """The model, its coefficients, its variances and the notes, for printing."""
        tests = f"{self.ddfm} df" if self.ddfm != "none" else "z"
        table = self.coef_table(alpha)
        if (most := table["inflation"].max() if "inflation" in table else 1.0) >= 1.005:
            tests += f"; p and limits widen the errors by up to {most - 1:.0%}, for ML's low variances"
        kind = "overdispersed" if self.cov_type in OVERDISPERSED else "sandwich"
        tests += "" if self.cov_type == "model" else f", {self.cov_type} {kind} errors"
        return summarize(
            self.fitted,
            table.drop(columns="inflation", errors="ignore"),
            alpha,
            self.model.formula,
            tests,
            tuple(self.notes),
        )

    def with_df(self, terms: dict[str, float]) -> Self:
        """The same fit, with these denominator degrees of freedom for the terms that are named."""
        from glmx.inference.df.by_term import with_given_df

        other = type(self)(self.model, self.fitted, *self.choice)
        other.contract = replace(self.contract, df=with_given_df(self.fitted, self.contract.df, terms))
        return other

    # Comparing fits

    def lr_test(self, smaller: Analysis) -> pd.Series:
        """Against a nested fit of the same rows: `chi2`, `df`, `p_value`, and the `reference` distribution."""
        from glmx.analysis.comparison import lr_test

        return lr_test(self, smaller)

    def compare_lr_test(self, restricted: Analysis) -> tuple[float, float, int]:
        """`lr_test` in statsmodels' form: the statistic, the p-value and the df."""
        test = self.lr_test(restricted)
        return test["chi2"], test["p_value"], test["df"]

    # statsmodels' tests of terms

    def wald_test_terms(self, skip_single: bool = False, scalar: bool = True) -> WaldTestResults:
        """`type3` in statsmodels' form."""
        from glmx.inference.statsmodels_tests import wald_test_terms

        return wald_test_terms(self.type3(intercept=True), skip_single)

    def t_test_pairwise(self, term_name: str, method: str | list[str] = "hs", alpha: float = 0.05) -> MultiCompResult:
        """Differences of a factor's levels, averaged over the other factors, in statsmodels' form."""
        from glmx.inference.statsmodels_tests import t_test_pairwise

        return t_test_pairwise(self.fitted, self.contract, term_name, method, alpha)
