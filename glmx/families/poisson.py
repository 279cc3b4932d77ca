"""The Poisson family."""

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.families.base import At
from glmx.families.zero_inflated import Inflatable
from glmx.formula.design import Design
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


class CountFamily(Inflatable):
    """Counts from 0 up, which need not be whole."""

    default_link = "log"
    discrete = True

    def check_response(self, design: Design) -> None:
        remedy = "Correct those rows, or set codes for missing values to NaN."
        self._require(design, design.response.values >= 0, "counts of 0 or more", remedy)


class Poisson(CountFamily):
    name = "poisson"

    def log_density(self, y: Value, at: At) -> Value:
        """Measured from the peak at a mean of y, so that no two large terms cancel."""
        is_zero = f.equals(y, 0.0)
        anchor = y + is_zero
        log_ratio = self.inverse.log_mean(at["mean"]) - f.log(anchor)
        excess = anchor * f.expm1(log_ratio) if self.inverse.name == "log" else self.mean(at) - anchor
        return y * log_ratio - excess - is_zero + f.log_poisson_peak(y)

    def var(self, at: At) -> Value:
        return self.mean(at)

    def cdf(self, y: Floats, at: At) -> Floats:
        return np.where(y < 0, 0.0, special.pdtr(np.floor(np.maximum(y, 0)), self.mean(at)))

    def sample(self, rng: np.random.Generator, at: At) -> Value:
        return rng.poisson(self.mean(at)) * 1.0
