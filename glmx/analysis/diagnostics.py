"""Residuals, influence and checks of fit."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.analysis.base import Base
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference import criteria
from glmx.inference.choice import OVERDISPERSED
from glmx.jit import serial_blas

if TYPE_CHECKING:
    from glmx.inference.diagnostics.residuals import Residuals


class Diagnostics(Base):
    def _residuals(self, effects: str = "conditional", scale: str = "response") -> Residuals:
        from glmx.inference.diagnostics.residuals import Residuals

        return Residuals(self.fitted, effects, scale)

    @serial_blas
    def residuals(
        self, kind: str = "quantile", effects: str = "conditional", scale: str = "response", seed: Any = 0
    ) -> Any:
        """`kind` is "raw", "pearson", "studentized", "deviance" or "quantile"; `scale` is "response" or "link"."""
        residuals = self._residuals(effects, scale)
        return residuals.labelled(residuals.of_kind(kind, seed), kind)

    @serial_blas
    def diagnostics(
        self, effects: str = "conditional", scale: str = "response", alpha: float = 0.05, data: Any = None
    ) -> pd.DataFrame:
        """For each row of the fit, its prediction with error and limits, its variance, residuals and leverage.

        With `data`, the frame that was fitted, the rows that the fit left out are predicted too.
        """
        from glmx.inference.diagnostics.all_rows import diagnostics

        if data is None:
            table = self._residuals(effects, scale).table(self.contract, alpha)
        else:
            table = diagnostics(self.fitted, self.contract, data, effects, scale, alpha)
        if self.cov_type in OVERDISPERSED:
            factor = criteria.overdispersion_factor(self.fitted, self.cov_type)
            table["variance"] *= factor
            table[["pearson", "studentized"]] /= np.sqrt(factor)
        return table

    @serial_blas
    def leverage(self) -> Any:
        """The diagonal of the hat matrix, random effects included."""
        residuals = self._residuals()
        return residuals.labelled(residuals.leverage, "leverage")

    @serial_blas
    def influence(self, by: Any = None, method: str = "one-step") -> pd.DataFrame:
        """Cook's distance and DFBETAS for leaving out each cluster of `by`, in "one-step" or by a "refit"."""
        from glmx.inference.diagnostics.influence import influence

        return influence(self.fitted, by, method)

    @serial_blas
    def check_overdispersion(self, n: int = 199, seed: Any = 0) -> pd.Series:
        """Pearson's statistic against its values in `n` simulated and refitted data sets."""
        from glmx.inference.diagnostics.checks import overdispersion

        return overdispersion(self.fitted, n, seed)

    @serial_blas
    def check_zeros(self, n: int = 199, seed: Any = 0) -> pd.Series:
        """The zeros beyond those expected, against their number in `n` simulated and refitted data sets."""
        from glmx.inference.diagnostics.checks import excess_zeros

        return excess_zeros(self.fitted, n, seed)

    # statsmodels' residuals and deviances leave out the scale, and its binomial residuals count events.

    @property
    def resid_response(self) -> Any:
        """The response less its fitted mean, in events for a binomial response."""
        trials = self.fitted.design.response.trials
        return self.residuals("raw") * (1 if trials is None else trials)

    resid = resid_response

    @property
    def resid_working(self) -> Any:
        """Raw residuals on the link scale."""
        return self.residuals("raw", scale="link")

    @property
    def resid_pearson(self) -> Any:
        """As in `sm.GLM`, without the scale."""
        return self._residuals().unscaled("pearson")

    @property
    def resid_deviance(self) -> Any:
        """As in `sm.GLM`, without the scale."""
        return self._residuals().unscaled("deviance")

    @property
    def deviance(self) -> float:
        """As in `sm.GLM`, given the predicted effects."""
        return self._residuals().total_deviance

    @property
    def llnull(self) -> float:
        """With only an intercept in each part, beside offsets and random terms. NaN where it would not compare."""
        return np.nan if self._null is None else self._null.loglik

    @property
    def null_deviance(self) -> float:
        """The `deviance` of the fit that gives `llnull`."""
        from glmx.inference.diagnostics.residuals import Residuals

        return np.nan if self._null is None else Residuals(self._null).total_deviance

    @cached_property
    def _null(self) -> Fitted | None:
        from glmx.inference.likelihood.refit import null_fit

        return null_fit(self.fitted)

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Cox and Snell's, or McFadden's with "mcf"."""
        if kind.lower() in ("cs", "cox", "lr"):
            return float(-np.expm1(2 * (self.llnull - self.llf) / self.nobs))
        if not kind.lower().startswith("mcf"):
            raise GlmxError(f"Unknown kind={kind!r}. Choose 'cs' or 'mcf'.")
        return 1 - self.llf / self.llnull
