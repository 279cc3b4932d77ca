"""The coefficients, their errors, and Wald tests of hypotheses written in their names."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.stats.contrast import ContrastResults

from glmx.analysis.base import Base
from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.inference.contract import Contract
from glmx.inference.t_test import TTest
from glmx.jit import serial_blas


class Coefficients(Base):
    @property
    def params(self) -> pd.Series:
        """The mean's coefficients, then any `dispersion_*`, `zero_*` and `one_*`."""
        return pd.Series(self.fitted.coefficients[self._reported], self._names)

    @property
    def fe_params(self) -> pd.Series:
        """The mean's coefficients alone."""
        return self.params.iloc[self.fitted.positions["mean"]]

    @property
    def aliased(self) -> list[str]:
        """Coefficients that other columns determine. They are 0, with no error."""
        return [name for name, aliased in zip(self.fitted.names, self.fitted.aliased) if aliased]

    @property
    def bse(self) -> pd.Series:
        """Infinite for an estimate that separation sends to infinity."""
        if self.model.reported_parts == ("mean",) and not (self._adjusts_errors or self.fitted.unbounded.size):
            errors = np.sqrt(np.maximum(self.fitted.mean_covariance.diagonal(), 0))
        else:
            errors = self.contract.errors(self._on_all(np.eye(len(self._names))))
        return pd.Series(np.where(self.fitted.aliased[self._reported], np.nan, errors), self._names)

    @cached_property
    def _df(self) -> Floats:
        return self.contract.coefficient_df()[self._reported]

    @serial_blas
    def coef_table(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        """Wald tests and intervals. `exponentiate` gives odds or rate ratios, with delta-method errors."""
        inflation = self.contract.inflation(self._on_all(np.eye(len(self._names))))
        table = self.contract.table(self.params.to_numpy(), self.bse.to_numpy(), self._df, alpha, inflation)
        table = table.set_axis(self._names)
        if exponentiate:
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
            table["se"] *= table["estimate"]
        return table

    def exp_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Exponentiated coefficients with intervals: odds ratios under a logit link, ratios of means under a log."""
        return self.coef_table(alpha, exponentiate=True)[["estimate", "lower", "upper", "p_value"]]

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.coef_table()["t"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, on the degrees of freedom of `ddfm`."""
        return self.coef_table()["p_value"].rename(None)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald limits of `params`, in columns 0 and 1 as in statsmodels."""
        return self.coef_table(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)

    @property
    def cov_params_default(self) -> pd.DataFrame:
        """What `cov_params()` returns."""
        matrix = self.contract.covariance[np.ix_(self._reported, self._reported)]
        lost = np.isinf(self.bse.to_numpy())
        matrix[lost] = matrix[:, lost] = np.nan
        return pd.DataFrame(matrix, self._names, self._names)

    normalized_cov_params = cov_params_default

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """The covariance of `params`, of those named in `column`, or of the linear functions in `r_matrix`."""
        matrix = self.cov_params_default
        if r_matrix is not None:
            functions = self._hypothesis(r_matrix)[0][:, self._reported]
            used = functions.any(axis=0)
            return functions[:, used] @ matrix.loc[used, used].to_numpy() @ functions[:, used].T
        if column is None:
            return matrix
        names = self._names[column] if np.asarray(column).dtype.kind == "i" else column
        return matrix.loc[names, names]

    def _on_all(self, functions: Floats) -> Floats:
        """Linear functions of `params` as functions of all the coefficients."""
        full = np.zeros((len(functions), len(self.fitted.names)))
        full[:, self._reported] = functions
        return full

    def _hypothesis(self, r_matrix: Any) -> tuple[Floats, Floats]:
        try:
            constraint = patsy.DesignInfo(list(self._names)).linear_constraint(r_matrix)
        except (patsy.PatsyError, ValueError) as error:
            raise GlmxError(f"Cannot read the hypothesis: {error}\nIt takes {', '.join(self._names)}.") from None
        functions = self._on_all(constraint.coefs)
        # The coefficients that are left are those of the design without its aliased columns.
        if not self.contract.estimable(functions).all() and functions[:, self.fitted.aliased].any():
            raise GlmxError(f"The hypothesis is not estimable, since these are aliased: {', '.join(self.aliased)}.")
        return functions, constraint.constants[:, 0]

    @property
    def _reduced_contract(self) -> Contract:
        return replace(self.contract, null_space=self.contract.null_space[:, :0])

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """statsmodels' t test, such as `t_test("x1 = x2")`, on this fit's degrees of freedom."""
        functions, values = self._hypothesis(r_matrix)
        table = self._reduced_contract.estimate(functions, -values)
        return TTest(table, values)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> ContrastResults:
        """statsmodels' joint test: F, or chi-square with `use_f=False`."""
        test = self._reduced_contract.test(*self._hypothesis(r_matrix))
        shaped = (lambda value: value) if scalar else np.atleast_2d
        if use_f is False or test.den_df == np.inf:
            chi2 = shaped(test.chi2)
            return ContrastResults(
                chi2=chi2, df_denom=test.num_df, statistic=chi2, distribution="chi2", dist_args=(test.num_df,)
            )
        return ContrastResults(F=shaped(test.F), df_denom=test.den_df, df_num=test.num_df)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """`wald_test` as an F test."""
        return self.wald_test(r_matrix, use_f=True)
