"""What all Wald inference needs: coefficients, their covariance, what is estimable, and degrees of freedom."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmx.arrays import Bools, Floats
from glmx.frames import ResultFrame
from glmx.inference.selections import ROWS, Rows
from glmx.jit import serial_blas
from glmx.options import check_alpha

ENTRIES_AT_ONCE = 2**20


class DegreesOfFreedom(Protocol):
    """Denominator degrees of freedom of linear functions, which are the rows of a matrix over the coefficients."""

    @property
    def name(self) -> str: ...

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats: ...

    def joint(self, functions: Floats) -> tuple[float, float]:
        """For independent rows: the degrees of freedom, and a factor that multiplies the F statistic."""


def inflation(rule: DegreesOfFreedom, functions: Floats, which: Rows = ROWS) -> Floats | None:
    """How much too small each function's maximum-likelihood error is, under a rule that allows for that."""
    own = getattr(rule, "inflation", None)
    return own(functions, which) if own else None


@dataclass(frozen=True)
class Constant:
    name: str
    value: float

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        return np.full(which.count(functions), self.value, dtype=float)

    def joint(self, functions: Floats) -> tuple[float, float]:
        return self.value, 1.0


@dataclass(frozen=True)
class FTest:
    num_df: int
    den_df: float
    F: float
    p_value: float
    chi2: float
    p_chi2: float


@dataclass(frozen=True)
class Contract:
    coefficients: Floats
    covariance: Floats
    null_space: Floats
    unbounded: Floats
    df: DegreesOfFreedom

    def estimable(self, functions: Floats) -> Bools:
        return orthogonal(functions, self.null_space, 1e-7)

    def finite(self, functions: Floats) -> Bools:
        """False where separation puts the estimate at infinity."""
        return orthogonal(functions, self.unbounded, 1e-4)

    def errors(self, functions: Floats) -> Floats:
        return np.where(self.finite(functions), np.sqrt(np.maximum(self._variances(functions), 0)), np.inf)

    def _variances(self, functions: Floats) -> Floats:
        return ROWS.products(functions @ self.covariance, functions)

    def coefficient_df(self) -> Floats:
        """Under a rule that goes by terms, a coefficient has its term's df, whatever it estimates."""
        by_term = getattr(self.df, "of_coefficients", None)
        return by_term() if by_term else self.df.each(np.eye(len(self.coefficients)))

    def inflation(self, functions: Floats) -> Floats | None:
        return inflation(self.df, functions)

    def table(
        self, estimate: Floats, se: Floats, df: Floats, alpha: float = 0.05, inflation: Floats | None = None
    ) -> pd.DataFrame:
        """t tests against 0, and intervals. An infinite or missing error gives neither.

        Where there is an `inflation`, `t` is referred to that multiple of Student's t.
        """
        check_alpha(alpha)
        usable = np.where(np.isfinite(se), se, np.nan)
        with np.errstate(all="ignore"):
            t = estimate / usable
        factor = 1.0 if inflation is None else inflation
        margin = usable * factor * t_quantiles(df, 1 - alpha / 2)
        columns = {"estimate": estimate, "se": se} | ({} if inflation is None else {"inflation": inflation})
        columns |= {"df": df, "t": t, "p_value": 2 * special.stdtr(df, -np.abs(t) / factor)}
        return ResultFrame(columns | {"lower": estimate - margin, "upper": estimate + margin})

    @serial_blas
    def estimate(self, functions: Floats, shift: Floats | float = 0.0, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each function plus `shift`; NaN where it is not estimable."""
        blank = np.where(self.estimable(functions), 0.0, np.nan)
        estimate = functions @ self.coefficients + shift
        errors, df = self.errors(functions), self.df.each(functions)
        return self.table(estimate + blank, errors + blank, df + blank, alpha, self.inflation(functions))

    def test(self, functions: Floats, values: Floats | float = 0.0) -> FTest:
        """That the functions all equal `values`. Rows may repeat each other."""
        if not len(functions) or not (self.estimable(functions) & self.finite(functions)).all():
            return FTest(int(np.linalg.matrix_rank(functions)) if len(functions) else 0, *[np.nan] * 5)
        covariance = functions @ self.covariance @ functions.T
        if not np.isfinite(covariance).all():
            return FTest(int(np.linalg.matrix_rank(functions)), *[np.nan] * 5)
        scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        variances, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        kept = variances > 1e-12 * max(variances.max(), 1)
        rank = int(kept.sum())
        if not rank:
            return FTest(0, *[np.nan] * 5)
        rotated = ((functions @ self.coefficients - values) / scale) @ vectors[:, kept]
        chi2 = float(np.sum(rotated**2 / variances[kept]))
        den_df, factor = self.df.joint(functions if kept.all() else (vectors[:, kept].T / scale) @ functions)
        statistic = factor * chi2 / rank
        p_value = special.chdtrc(rank, statistic * rank) if den_df == np.inf else special.fdtrc(rank, den_df, statistic)
        return FTest(rank, den_df, statistic, float(p_value), chi2, float(special.chdtrc(rank, chi2)))


def t_quantiles(df: Floats, p: float) -> Floats:
    """Each distinct df is solved for once."""
    distinct, back = np.unique(df, return_inverse=True)
    return special.stdtrit(distinct, p)[back].reshape(np.shape(df))


def orthogonal(functions: Floats | sparse.csr_array, directions: Floats, tolerance: float) -> Bools:
    passed = np.ones(functions.shape[0], dtype=bool)
    step = max(ENTRIES_AT_ONCE // max(directions.shape[1], 1), 1)
    for start in range(0, len(passed), step) if directions.size else ():
        own = functions[start : start + step]
        passed[start : start + step] = (np.abs(own @ directions) <= tolerance * (abs(own) @ np.abs(directions))).all(1)
    return passed


def exact_product(left: Floats | sparse.csr_array, right: Floats, tolerance: float = 1e-12) -> Floats:
    """The product, with an exact 0 wherever its terms cancel."""
    product = left @ right
    product[np.abs(product) <= tolerance * (abs(left) @ np.abs(right))] = 0
    return product
