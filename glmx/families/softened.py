"""A family's log density made smooth and finite on the whole line of the mean's predictor."""

from copy import copy
from dataclasses import replace

import numpy as np

from glmx.families.base import At, Family
from glmx.families.links import Link
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value

# Past this, exp(-exp(eta)) is 0 and 1 - exp(-exp(-eta)) is exp(-eta), to every digit.
FAR = 40.0


def softened_log_density(family: Family, at: At) -> Value:
    """Each edge of the link's domain is spread over a layer of width `at["softness"]`.

    The predictor is bent by a softplus into its range, and the density is multiplied by the slope of that bend. This
    is a change of variable, so an integral over the predictor changes only with the square of the width.
    """
    eta, log_slope, width = at.get("mean", 0.0), 0.0, at["softness"]
    for side, end in zip((1, -1), family.predictor_range):
        if np.isfinite(end):
            depth = side * (eta - end) / width
            eta, log_slope = end - side * width * f.log_expit_complement(depth), log_slope + f.log_expit(depth)
    return _without_overflow(family).fitting_log_density(at["y"], {**at, "mean": eta}) + log_slope


def _without_overflow(family: Family) -> Family:
    if not family.inverse.name.endswith("loglog"):
        return family
    other = copy(family)
    other.inverse = _double_exponential(family.inverse)
    return other


def _double_exponential(link: Link) -> Link:
    def log_never(eta: Value) -> Value:
        return -f.where(eta - FAR, np.exp(FAR) * (1 + eta - FAR), f.exp(eta))

    def log_ever(eta: Value) -> Value:
        return f.where(eta - FAR, 0.0, f.where(eta + FAR, f.log1mexp(f.exp(eta)), eta))

    if link.name == "cloglog":
        return replace(link, log_mean=log_ever, log_complement=log_never)
    return replace(link, log_mean=lambda eta: log_never(-eta), log_complement=lambda eta: log_ever(-eta))
