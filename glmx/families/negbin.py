"""The negative binomial family."""

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.families.base import At
from glmx.families.poisson import CountFamily
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


class NegativeBinomial(CountFamily):
    """The scale is k in Var = mu + k mu^2."""

    name = "negbin"
    parts = ("mean", "dispersion")
    reports_dispersion = True

    def log_density(self, y: Value, at: At) -> Value:
        """The binomial coefficient is in Stirling's form, whose terms stay small at large counts."""
        size, log_odds = f.exp(-at["dispersion"]), self.inverse.log_mean(at["mean"]) + at["dispersion"]
        leading = (size - 0.5) * f.log1p(y / size) + y * f.log1p(size / (y + f.equals(y, 0.0)))
        log_ways = leading + f.stirling_error(size + y) - f.stirling_error(size) + f.log_poisson_peak(y)
        return y * f.log_expit(log_odds) + size * f.log_expit_complement(log_odds) + log_ways

    def var(self, at: At) -> Value:
        mean = self.mean(at)
        return mean * (1 + f.exp(at["dispersion"]) * mean)

    def cdf(self, y: Floats, at: At) -> Floats:
        failure = special.expit(self.inverse.log_mean(at["mean"]) + at["dispersion"])
        return np.where(
            y < 0, 0.0, special.betaincc(np.floor(np.maximum(y, 0)) + 1, np.exp(-at["dispersion"]), failure)
        )

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        k = np.exp(at["dispersion"])
        return rng.poisson(rng.gamma(1 / k, k * self.mean(at))) * 1.0

    def limit_note(self, part: str, where: str) -> str:
        note = f"There is no overdispersion {where}: k is 0, a boundary estimate, and the fit is the Poisson's."
        return note if part == "dispersion" else ""

    def start_scale(self, ratio: float) -> float:
        return min(max(ratio, 0.05), 20.0)
