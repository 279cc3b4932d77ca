"""Tests and intervals of several linear functions that hold their level together."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.inference.contract import t_quantiles
from glmx.inference.means import maxima
from glmx.inference.means.derived import Derived
from glmx.jit import serial_blas
from glmx.options import check_alpha, check_choice

RULES = ("none", "tukey", "dunnett", "dunnett-hsu", "bonferroni", "sidak", "scheffe", "smm", "holm", "simulate")
MAX_SIMULATED = 5000
ALTERNATIVES = ("two-sided", "greater", "less")


def check_df(option: str, df: object) -> None:
    if df is not None and not (isinstance(df, Real) and float(df) > 0):
        raise GlmxError(f"{option} must be a number above 0, not {df!r}.")


@dataclass(frozen=True)
class Adjustment:
    """`df` replaces each row's own degrees of freedom in the adjusted results."""

    rule: str = "none"
    alternative: str = "two-sided"
    alpha: float = 0.05
    df: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("adjust", self.rule, RULES)
        check_choice("alternative", self.alternative, ALTERNATIVES)
        check_df("adjust_df", self.df)
        check_alpha(self.alpha)
        if self.sides == 1 and self.rule in ("tukey", "scheffe"):
            raise GlmxError(f"adjust={self.rule!r} is two-sided. For one side use 'dunnett', 'simulate' or 'holm'.")

    @property
    def sides(self) -> int:
        return 2 if self.alternative == "two-sided" else 1

    def require_general(self) -> None:
        if self.rule == "tukey":
            raise GlmxError("adjust='tukey' is for pairs of means. For custom rows use 'simulate' or 'holm'.")

    @serial_blas
    def table(self, contract: Derived, functions: sparse.csr_array) -> pd.DataFrame:
        """One family of tests. `p_value`, `lower` and `upper` are adjusted; rows with no test are not in the family."""
        table = contract.estimate(functions)
        columns = {name: table[name].to_numpy() for name in ("estimate", "se", "inflation", "df", "t") if name in table}
        estimate, df, t = columns["estimate"], columns["df"], columns["t"] / columns.get("inflation", 1.0)
        error = columns["se"] * columns.get("inflation", 1.0)
        tested = np.isfinite(t) & (df > 0)
        statistic = {"two-sided": np.abs(t), "greater": t, "less": -t}[self.alternative][tested]

        def results(p_values: Floats, critical: Floats, suffix: str = "") -> dict[str, Floats]:
            p, margin = np.full((2, len(t)), np.nan)
            p[tested], margin[tested] = p_values, critical * error[tested]
            unlimited = np.where(tested, np.inf, np.nan)
            lower = -unlimited if self.alternative == "less" else estimate - margin
            upper = unlimited if self.alternative == "greater" else estimate + margin
            return {f"p{suffix or '_value'}": p, f"lower{suffix}": lower, f"upper{suffix}": upper}

        single = self._single(statistic, df[tested], self.alpha)
        note = {"note": table["note"].array}
        if self.rule == "none":
            return pd.DataFrame(columns | results(*single) | note)
        common = df[tested] if self.df is None else np.full(len(statistic), float(self.df))
        standardized = sparse.csr_array(functions[tested] / columns["se"][tested, None])
        adjusted = self._adjusted(statistic, common, standardized, contract.covariance)
        return pd.DataFrame(columns | results(*adjusted) | results(*single, "_unadjusted") | note)

    def _single(self, t: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
        return self.sides * special.stdtr(df, -t), -t_quantiles(df, level / self.sides)

    def _adjusted(
        self, t: Floats, df: Floats, functions: sparse.csr_array, covariance: Floats
    ) -> tuple[Floats, Floats]:
        """p-values and critical values."""
        count = len(t)
        if count < 2:
            return self._single(t, df, self.alpha)
        if self.rule in ("bonferroni", "holm"):
            p, critical = self._single(t, df, self.alpha / count)
            return np.minimum(count * p if self.rule == "bonferroni" else _step_down(p), 1), critical
        if self.rule == "sidak":
            p, critical = self._single(t, df, -np.expm1(np.log1p(-self.alpha) / count))
            return -np.expm1(special.xlog1py(count, -p)), critical
        if self.rule == "scheffe":
            return _scheffe(t, df, _root(functions, covariance).shape[1], self.alpha)
        maximum = self._maximum(functions, covariance)
        return maximum.sf(t, df), maximum.isf(self.alpha, df)

    def _maximum(self, functions: sparse.csr_array, covariance: Floats) -> maxima.Maximum:
        if self.rule == "tukey":
            return maxima.of_all_pairs(len(np.unique(functions.indices)))
        if self.rule == "smm":  # The studentized maximum modulus takes the comparisons as independent.
            return maxima.of_one_factor(np.zeros(functions.shape[0]), self.sides)
        if functions.shape[0] > MAX_SIMULATED:
            raise GlmxError(f"adjust={self.rule!r} takes up to {MAX_SIMULATED:,} comparisons. Use 'tukey' or 'holm'.")
        root = functions @ _root(functions, covariance)
        singular = root.shape[1] < len(root)
        if self.rule != "simulate" and not singular:
            loadings, miss = maxima.one_factor(root @ root.T)
            # A miss this small moves a p-value by less than simulation would.
            if self.rule == "dunnett-hsu" or miss < 1e-3:
                return maxima.of_one_factor(loadings, self.sides)
        return maxima.by_simulation(root, self.sides, self.seed)


def _step_down(p: Floats) -> Floats:
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted


def _scheffe(t: Floats, df: Floats, rank: int, alpha: float) -> tuple[Floats, Floats]:
    normal = np.isinf(df)
    p = np.where(normal, special.chdtrc(rank, t**2), special.fdtrc(rank, df, t**2 / rank))
    return p, np.sqrt(np.where(normal, special.chdtri(rank, alpha), rank * special.fdtri(rank, df, 1 - alpha)))


def _root(functions: sparse.csr_array, covariance: Floats) -> Floats:
    """R such that `functions @ R` is a factor of their covariance, with as many columns as its rank."""
    used = abs(functions).sum(axis=0) > 0
    covariance = np.where(np.outer(used, used), covariance, 0.0)
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = scale[:, None] * vectors * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0))
    values, vectors = np.linalg.eigh(root.T @ (functions.T @ functions) @ root)
    return root @ vectors[:, values > 1e-9 * values[-1]]
