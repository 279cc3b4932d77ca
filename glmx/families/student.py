"""Student's t family."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.families.base import At
from glmx.families.normal import Normal
from glmx.formula.design import Response
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value, derivative


class StudentT(Normal):
    """y = mu + sqrt(scale) t, for t on `df` degrees of freedom. The variance is scale df / (df - 2)."""

    name = "t"
    # Pseudo-likelihood sees only the variance, and would fit the normal model under another name.
    has_pseudo_likelihood = False

    def __init__(self, link: Any = None, df: float = 3.0) -> None:
        super().__init__(link)
        if not (isinstance(df, Real) and 0 < float(df) < math.inf):
            raise GlmxError(f"The t family needs a finite df above 0, not {df!r}.")
        self.df: float = float(df)

    def __repr__(self) -> str:
        return f"StudentT(link={self.link_name!r}, df={self.df:g})"

    @property
    def label(self) -> str:
        return f"t ({self.df:g} df)"

    @property
    def is_linear(self) -> bool:
        return False

    def log_density(self, y: Value, at: At) -> Value:
        squares = (y - self.mean(at)) ** 2 * f.exp(-at["dispersion"])
        constant = float(f.log_rising(self.df / 2, 0.5)) - f.HALF_LOG_2PI
        return constant - 0.5 * at["dispersion"] - (self.df + 1) / 2 * f.log1p(squares / self.df)

    def var(self, at: At) -> Value:
        return f.exp(at["dispersion"]) * (self.df / (self.df - 2) if self.df > 2 else math.inf)

    def information(self, y: Value, at: At) -> Value:
        return derivative(self.mean(at), "mean") ** 2 * f.exp(-at["dispersion"]) * ((self.df + 1) / (self.df + 3))

    def cdf(self, y: Floats, at: At) -> Floats:
        return special.stdtr(self.df, (y - self.mean(at)) * np.exp(-at["dispersion"] / 2))

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        mean, spread = np.broadcast_arrays(self.mean(at), np.exp(at["dispersion"] / 2))
        return mean + spread * rng.standard_t(self.df, mean.shape)

    def start(self, response: Response) -> dict[str, Floats | float]:
        # The likelihood is not concave, so keep outliers from pulling the start toward a lesser maximum.
        y = response.values
        centre = np.median(y)
        spread = np.median(np.abs(y - centre)) or y.std() or 1.0
        pulled_in = Response(response.name, y.clip(centre - 4 * spread, centre + 4 * spread))
        return super().start(pulled_in) | {"dispersion": 2 * np.log(spread)}
