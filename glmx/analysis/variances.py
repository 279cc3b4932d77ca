"""Variance parameters and predicted random effects."""

from __future__ import annotations

import pandas as pd

from glmx.analysis.base import Base
from glmx.inference import criteria, effects, variances
from glmx.inference.choice import OVERDISPERSED
from glmx.jit import serial_blas


class Variances(Base):
    @property
    def scale(self) -> float:
        """GLIMMIX's Scale, or else the overdispersion factor; 1 with neither, and NaN where it varies between rows."""
        overdispersed = self.cov_type in OVERDISPERSED and not self.family.reports_dispersion
        factor = criteria.overdispersion_factor(self.fitted, self.cov_type) if overdispersed else 1.0
        return factor * variances.scale(self.fitted)

    @property
    @serial_blas
    def covparms(self) -> pd.DataFrame:
        """The variance parameters and their errors, in rows such as "var(block)" and "scale"."""
        return variances.covparms(self.fitted)

    @property
    def covparm_terms(self) -> list[tuple[str, int] | None]:
        """For each row of `covparms`, the part and position of its random term; None for residuals and scales."""
        return variances.covparm_terms(self.fitted)

    def cov_covparms(self) -> pd.DataFrame:
        """The asymptotic covariance of `covparms`."""
        return variances.covparms_covariance(self.fitted)

    def covparms_wald(self) -> pd.DataFrame:
        """z tests, one-sided for what cannot be negative. `covtest` is more accurate."""
        return variances.covparms_wald(self.fitted)

    def marginal_covariance(self, cluster: int | None = None) -> pd.DataFrame:
        """V of the responses, or pseudo-responses, of the cluster at this position or else of all rows."""
        return variances.marginal_covariance(self.fitted, cluster)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of each grouping's random effects."""
        return effects.cov_re(self.fitted)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the predicted effects of its levels, with their errors."""
        return effects.random_effects(self.fitted)

    @serial_blas
    def effects_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every predicted effect with its t test and limits.

        Under ddfm="satterthwaite" or "kr" each has its own df; otherwise those that the fixed and random effects leave.
        """
        from glmx.inference.effect_tests import effects_table

        return effects_table(self.fitted, self.contract, alpha)

    @serial_blas
    def covparms_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Satterthwaite limits of variances, and Wald limits of covariances and correlations."""
        return variances.wald_limits(self.fitted, alpha)

    @serial_blas
    def icc(self, part: str = "mean") -> pd.DataFrame:
        """Each grouping's share of the variance on the scale of the linear predictor."""
        from glmx.inference.icc import icc

        return icc(self.fitted, part)
