"""Wald limits that stay within a quantity's range, since they are set on a scale that has no bounds."""

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.families.base import Family
from glmx.families.links import Link

PROBABILITIES = ("zero", "one", "cumulative")


@np.errstate(all="ignore")
def through_link(link: Link, eta: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The limits of a mean, from those of its predictor."""
    if not link.always_positive and link.name != "identity":
        # A power ends at 0, and a limit beyond that is the edge of the mean's range.
        lower, upper = (np.where(end * eta < 0, 0 * eta, end) for end in (lower, upper))
    ends = link.mean(lower), link.mean(upper)
    return np.minimum(*ends), np.maximum(*ends)


@np.errstate(all="ignore")
def within_range(family: Family, which: str, value: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """By the delta method, on the logit scale for a probability and the log scale for what is positive."""
    (low, high), is_mean = family.mean_range, which in ("mean", "mu")
    if which.startswith("linear") or (is_mean and low < 0 and family.name != "lognormal"):
        return value - margin, value + margin
    if which in PROBABILITIES or (is_mean and high == 1):
        centre, margin = special.logit(value), np.where(margin == 0, 0, margin / (value * (1 - value)))
        return special.expit(centre - margin), special.expit(centre + margin)
    factor = np.exp(np.where(margin == 0, 0, margin / value))
    return value / factor, value * factor
