"""Tests of terms and of variances, and profile intervals."""

from __future__ import annotations

from typing import Any

import pandas as pd

from glmx.analysis.coefficients import Coefficients
from glmx.errors import GlmxError
from glmx.jit import serial_blas


class Tests(Coefficients):
    @serial_blas
    def type3(self, part: str = "mean", test: str = "wald", intercept: bool = False) -> pd.DataFrame:
        """Each term adjusted for all others, as SAS defines it, and so the same under any coding.

        `test` is "wald", "lr" or "score". The table's `attrs` name the df rule and hold any notes.
        """
        from glmx.inference.term_tests import term_table

        return term_table(self.fitted, self.contract, 3, part, test, intercept)

    @serial_blas
    def type1(
        self, part: str = "mean", test: str = "wald", intercept: bool = False, order: list[str] | None = None
    ) -> pd.DataFrame:
        """Each term adjusted for those before it in the formula, or in `order`."""
        from glmx.inference.term_tests import term_table

        return term_table(self.fitted, self.contract, 1, part, test, intercept, order)

    @serial_blas
    def covtest(self, *hypotheses: Any, mixture: bool = True, df: float | None = None) -> pd.DataFrame:
        """Likelihood-ratio tests of variance parameters; by default, of each grouping's random effects.

        A hypothesis is a grouping or a row of `covparms` that is zero, a list of those, a dict of rows and values, a
        DataFrame of contrasts of rows, or "glm", "independence", "zerog", "diagg", "diagr" or "homogeneity".
        Without `mixture`, or with `df`, the reference is one chi-square even for a variance on its bound.
        """
        from glmx.inference.likelihood.covtest import covtest, with_plain_reference

        self._require_free("A likelihood-ratio test of variances")
        table = covtest(self.fitted, hypotheses)
        return table if mixture and df is None else with_plain_reference(table, df)

    def _require_free(self, what: str) -> None:
        if self.fitted.settings.hold:
            raise GlmxError(f"{what} needs a fit in which no parameter is held. Leave them all free.")

    @serial_blas
    def profile_conf_int(self, names: str | list[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Profile-likelihood intervals of coefficients and rows of `covparms`; by default, of `fe_params`."""
        from glmx.inference.likelihood.intervals import profile_intervals

        self._require_free("A profile interval")
        chosen = self.fe_params.index if names is None else [names] if isinstance(names, str) else names
        return profile_intervals(self.fitted, list(chosen), alpha)
