"""The functions that densities, links and covariance structures are written in. Each takes arrays or expressions."""

import math

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.symbolic.expression import Primitive, Value, where

__all__ = ["where"]

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

exp: Primitive = Primitive(np.exp, "exp({0})", lambda result, x: (result,))
expm1: Primitive = Primitive(np.expm1, "expm1({0})", lambda _, x: (exp(x),))
log: Primitive = Primitive(np.log, "log({0})", lambda _, x: (1 / x,))
log1p: Primitive = Primitive(np.log1p, "log1p({0})", lambda _, x: (1 / (1 + x),))
sqrt: Primitive = Primitive(np.sqrt, "math.sqrt({0})", lambda result, x: (0.5 / result,))
sin: Primitive = Primitive(np.sin, "math.sin({0})", lambda _, x: (cos(x),))
cos: Primitive = Primitive(np.cos, "math.cos({0})", lambda _, x: (-sin(x),))

# The logistic function, its complement and their logarithms, each accurate in both tails.
expit: Primitive = Primitive(special.expit, "logistic({0})", lambda p, x: (p * expit_complement(x),), item=0)
expit_complement: Primitive = Primitive(
    lambda x: special.expit(-x), "logistic({0})", lambda q, x: (-(expit(x) * q),), item=1
)
log_expit = Primitive(special.log_expit, "logistic({0})", lambda _, x: (expit_complement(x),), item=2)
log_expit_complement = Primitive(lambda x: special.log_expit(-x), "logistic({0})", lambda _, x: (-expit(x),), item=3)

# log(1 - exp(-x)) for x > 0, and its derivative 1 / (exp(x) - 1).
_reciprocal_expm1 = Primitive(lambda x: 1 / np.expm1(x), "1.0 / expm1({0})", lambda r, x: (-(r * (1 + r)),))
log1mexp = Primitive(lambda x: np.log(-np.expm1(-x)), "log(-expm1(-{0}))", lambda _, x: (_reciprocal_expm1(x),))

_inverse_mills = Primitive(
    lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)),
    "normal_tail({0})",
    lambda ratio, x: (-(ratio * (x + ratio)),),
    item=1,
)
log_ndtr = Primitive(special.log_ndtr, "normal_tail({0})", lambda _, x: (_inverse_mills(x),), item=0)


def _log_gamma_derivative(order: int, x: Floats) -> Floats:
    return special.gammaln(x) if order == 0 else special.digamma(x) if order == 1 else special.polygamma(order - 1, x)


def _stirling_error_derivative(order: int, x: Floats) -> Floats:
    leading = ((x - 0.5) * np.log(x) - x + HALF_LOG_2PI, np.log(x) - 0.5 / x, (1 + 0.5 / x) / x, -(1 + 1 / x) / x**2)
    # Past 100 the difference would cancel, and three terms of the series are exact.
    terms = ((1 / 12, 1), (-1 / 360, 3), (1 / 1260, 5))
    series = sum(c * (-1) ** order * special.poch(k, order) * np.float_power(x, -k - order) for c, k in terms)
    return np.where(x > 100, series, _log_gamma_derivative(order, x) - leading[order])


def _with_three_derivatives(on_arrays: Value, code: str, order: int = 0) -> Primitive:
    following = _with_three_derivatives(on_arrays, code, order + 1) if order < 3 else None
    partials = (lambda _, x: (following(x),)) if following else None
    return Primitive(lambda x: on_arrays(order, x), code, partials, item=order)


log_gamma = _with_three_derivatives(_log_gamma_derivative, "log_gamma({0})")
# log_gamma(x) less Stirling's approximation. Differences of log_gamma at large x are accurate only in this form.
stirling_error = _with_three_derivatives(_stirling_error_derivative, "stirling_error({0})")


def _log_choose(n: Floats, k: Floats) -> Floats:
    if np.all((k == 0) | (k == n)):
        return np.zeros(np.broadcast(n, k).shape)
    return -np.log1p(n) - special.betaln(k + 1, n - k + 1)


def _log_poisson_peak(y: Floats) -> Floats:
    if np.max(y, initial=0) <= 100:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)
    large = np.maximum(y, 100)
    by_series = -np.log(large) / 2 - HALF_LOG_2PI - stirling_error(large)
    return np.where(y > 100, by_series, _log_poisson_peak(np.fmin(y, 100)))


log_choose = Primitive(_log_choose)
# y log y - y - log y!, whose terms cancel at large counts: the log of the Poisson probability of its own mean.
log_poisson_peak = Primitive(_log_poisson_peak)
# A shift that cancels from the result needs no derivative.
_held_maximum = Primitive(np.maximum, "choose({0} - {1}, {0}, {1})", lambda _, a, b: (0.0, 0.0))
equals = Primitive(lambda a, b: np.equal(a, b) * 1.0)


def log_add_exp(a: Value, b: Value) -> Value:
    return a - log_expit(a - b)


def log1p_sum_exp(*terms: Value) -> Value:
    """log(1 + sum(exp(terms))), shifted by the largest so that nothing overflows."""
    largest: Value = 0.0
    for term in terms:
        largest = _held_maximum(largest, term)
    return largest + log(sum((exp(term - largest) for term in terms), exp(-largest)))


def log_rising(r: Value, y: Value) -> Value:
    """log(Gamma(r + y) / (Gamma(r) r^y)), which tends to 0 as r grows."""
    return (r + y - 0.5) * log1p(y / r) - y + stirling_error(r + y) - stirling_error(r)
