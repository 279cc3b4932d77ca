"""The likelihood-ratio test with its null distribution simulated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmx.analysis import Analysis
from glmx.analysis.comparison import lr_test
from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.formula.design import Design
from glmx.inference.predictions.draws import Sampler
from glmx.inference.rows import with_response
from glmx.resampling.outcomes import Printed, announce, attempt, failure_lines, sort_out
from glmx.resampling.refitting import Refitter
from glmx.resampling.workers import replicate

# Statistics this close are equal but for the accuracy of the fits. Many are 0 when a variance is tested.
TIE = 2e-4
CLEARLY_NEGATIVE = -2e-3


@dataclass(frozen=True)
class _Ratio:
    null: Sampler
    smaller: Refitter
    larger: Refitter
    larger_design: Design

    def __call__(self, rng: np.random.Generator) -> Any:
        return attempt(lambda: self._statistic(self.null.draw(rng)))

    def _statistic(self, y: Floats) -> float:
        design = with_response(self.larger_design, y)
        null = self.smaller.fit(self.null.with_response(y)).loglik
        for warm in (True, False):
            if (chi2 := 2 * (self.larger.fit(design, warm).loglik - null)) > CLEARLY_NEGATIVE:
                return max(chi2, 0.0)
        raise GlmxError("The larger model stopped at a lower likelihood than the smaller one.")


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapTest(Printed):
    """`null` holds the simulated values of `chi2`; `p_asymptotic` is the p-value of `lr_test`."""

    chi2: float
    df: int
    p_asymptotic: float
    null: pd.Series
    causes: pd.Series

    @property
    def p_value(self) -> float:
        """The data count as one more replicate, so it is never 0."""
        return float(1 + (self.null >= self.chi2 - TIE).sum()) / (1 + len(self.null))

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `p_value`."""
        return float(np.sqrt(self.p_value * (1 - self.p_value) / len(self.null)))

    def summary(self) -> pd.Series:
        return pd.Series({name: getattr(self, name) for name in ("chi2", "df", "p_value", "mcse", "p_asymptotic")})

    def _lines(self) -> tuple[str, list[str]]:
        notes = failure_lines(self.causes, len(self.null) + self.failures)
        return "Likelihood-ratio test by parametric bootstrap", notes


def bootstrap_lr_test(
    larger: Analysis,
    smaller: Analysis,
    n: int = 999,
    seed: Any = None,
    n_jobs: int | None = None,
    *,
    client: Any = None,
) -> BootstrapTest:
    """Simulate from `smaller`, and fit both models to each data set."""
    observed = lr_test(larger, smaller)
    one, two = larger.fitted.design, smaller.fitted.design
    if not (one.index.equals(two.index) and np.allclose(one.response.values, two.response.values, 1e-12, 0)):
        raise GlmxError("The two fits have their rows in different orders. Fit both to the same data frame.")
    larger_design = Sampler(larger.fitted, "fitted").design
    job = _Ratio(Sampler(smaller.fitted), Refitter.like(smaller), Refitter.like(larger), larger_design)
    found, causes = sort_out(replicate(job, n, seed, n_jobs, client))
    announce(causes, n)
    null = pd.Series(found, name="chi2").rename_axis("replicate")
    return BootstrapTest(float(observed["chi2"]), int(observed["df"]), float(observed["p_value"]), null, causes)
