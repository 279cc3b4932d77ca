"""The normal family."""

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.families.base import At, Family
from glmx.formula.design import Response
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


class Normal(Family):
    """The scale is the variance."""

    name = "normal"
    default_link = "identity"
    mean_range = (-np.inf, np.inf)
    parts = ("mean", "dispersion")

    @property
    def may_have_peaks(self) -> bool:  # type: ignore[override]
        """The density is concave in the predictor only under the identity link, and with normal tails."""
        return not self.is_linear

    @property
    def is_linear(self) -> bool:
        return self.inverse.name == "identity"

    def log_density(self, y: Value, at: At) -> Value:
        return -0.5 * ((y - self.mean(at)) ** 2 * f.exp(-at["dispersion"]) + at["dispersion"]) - f.HALF_LOG_2PI

    def var(self, at: At) -> Value:
        return f.exp(at["dispersion"])

    def cdf(self, y: Floats, at: At) -> Floats:
        return special.ndtr((y - self.mean(at)) / np.sqrt(self.var(at)))

    def sample(self, rng: np.random.Generator, at: At) -> Value:
        return rng.normal(self.mean(at), np.sqrt(self.var(at)))

    def start(self, response: Response) -> dict[str, Floats | float]:
        y = response.values
        if self.inverse.name == "identity":
            return {"mean": y}
        if self.inverse.within_unit_interval:
            return {"mean": self.inverse.apply(y.clip(0.02, 0.98))}
        if self.inverse.name == "inverse" and y.max() < 0:
            return {"mean": 1 / y}
        return {"mean": self.inverse.apply(np.maximum(y, 0.1 * np.abs(y).mean()))}
