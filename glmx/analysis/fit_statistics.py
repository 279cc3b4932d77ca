"""The log-likelihood and the information criteria."""

from __future__ import annotations

import numpy as np
import pandas as pd

from glmx.analysis.base import Base
from glmx.inference import criteria


class FitStatistics(Base):
    @property
    def llf(self) -> float:
        """With every constant. Restricted under REML; under pseudo-likelihood, that of the pseudo-data."""
        return self.fitted.loglik

    def _criterion(self, name: str) -> float:
        return np.nan if self.fitted.is_pseudo else float(criteria.information_criteria(self.fitted)[name])

    @property
    def aic(self) -> float:
        """Akaike's criterion; NaN under pseudo-likelihood."""
        return self._criterion("aic")

    @property
    def aicc(self) -> float:
        """`aic` corrected for a small sample."""
        return self._criterion("aicc")

    @property
    def bic(self) -> float:
        """Schwarz's criterion. In a mixed model it counts subjects, not rows."""
        return self._criterion("bic")

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals, given the predicted effects."""
        return criteria.pearson_chi2(self.fitted)

    @property
    def conditional_llf(self) -> float:
        """The log-likelihood given the predicted effects."""
        return criteria.conditional_loglik(self.fitted)

    @property
    def generalized_chi2(self) -> float:
        """Of a fit by REML, ML of a mixed model or pseudo-likelihood, without a scale that multiplies all of V."""
        return getattr(self.fitted.piece_of("mean").solution, "generalized_chi_square", np.nan)

    def information_criteria(self, boundary: bool = True, fixed: bool = False) -> pd.Series:
        """`boundary=False` leaves out parameters on a bound, as SAS does; `fixed` counts coefficients under REML."""
        return pd.Series(criteria.counted(self.fitted, boundary, fixed))

    def fit_statistics(self) -> pd.Series:
        """-2 log L, the information criteria and Pearson's chi-square, or their pseudo-likelihood forms."""
        return pd.Series(criteria.fit_statistics(self.fitted))
