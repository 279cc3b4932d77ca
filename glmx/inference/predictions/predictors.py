"""A model's linear predictors at given points, the spread that random effects give them, and the link's limits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import At, Family
from glmx.fitted import Fitted
from glmx.inference.predictions.points import Points, data_points

# Where a link has an edge, averages stop at these many standard deviations. The last leaves out 1e-6 of the clusters.
REACHES = (7.5, 6.0, 4.9)


@dataclass(frozen=True, eq=False)
class Predictor:
    """One linear predictor, with the random terms that enter it as indices into `Fitted.effects`."""

    name: str
    part: str
    positions: Ints
    effects: tuple[int, ...]


@dataclass(frozen=True)
class Source:
    """Random terms whose sum is one variable of the average: a predictor's normal terms, or one with t tails."""

    effects: tuple[int, ...]
    df: float

    @property
    def name(self) -> str:
        return f"effect {self.effects[0]}"


def predictors(fitted: Fitted) -> list[Predictor]:
    return [
        Predictor(
            f"{part}{j}" if fitted.categories else part,
            part,
            positions,
            tuple(k for k, effect in enumerate(fitted.effects) if effect.part == part and effect.category in (None, j)),
        )
        for part in fitted.positions
        for j, positions in enumerate(fitted.category_positions(part))
    ]


def sources(fitted: Fitted, predictor: Predictor) -> list[Source]:
    tails = {k: fitted.effects[k].df or np.inf for k in predictor.effects}
    normal = tuple(k for k, df in tails.items() if df == np.inf)
    return [Source(normal, np.inf)] * bool(normal) + [Source((k,), df) for k, df in tails.items() if df < np.inf]


def linear(fitted: Fitted, points: Points, predictor: Predictor, with_effects: bool) -> Floats:
    """A linear predictor. The effect of a new cluster is predicted as 0."""
    offset = points.offsets.get(predictor.part)
    eta = points.matrices[predictor.part] @ fitted.coefficients[predictor.positions] + (0 if offset is None else offset)
    for k in predictor.effects if with_effects else ():
        own = points.term(k)
        eta += np.einsum("ij,ij->i", own.matrix, fitted.effects[k].predictions[own.codes]) * (own.codes >= 0)
    return eta


def family_inputs(family: Family, etas: dict[str, Floats], points: Points) -> At:
    return {"trials": points.trials} | ({"mean": np.column_stack([*etas.values()])} if family.categories else etas)


def predictors_at(fitted: Fitted, points: Points, with_effects: bool) -> At:
    etas = {own.name: linear(fitted, points, own, with_effects) for own in predictors(fitted)}
    return family_inputs(fitted.family, etas, points)


def spread(fitted: Fitted, points: Points, source: Source) -> Floats:
    """Each row's standard deviation of a source, or its scale under t tails."""
    variance = sum(points.term(k).quadratic(fitted.effects[k].covariance) for k in source.effects)
    if fitted.settings.nobound and np.any(variance < 0):
        raise GlmxError("A negative variance describes no population of effects. Refit without nobound=True.")
    return np.sqrt(np.maximum(variance, 0))


def tail_factor(df: float | None) -> float:
    """An effect's variance over its squared scale."""
    return 1.0 if not df else df / (df - 2) if df > 2 else np.inf


def mean_reach(fitted: Fitted, points: Points, eta: Floats, power: int) -> float:
    """How far to average the mean's effects, for a moment of this power. Raises where it does not exist."""
    family, link = fitted.family, fitted.family.inverse
    own = sources(fitted, predictors(fitted)[0])
    if link.within_unit_interval or not own:
        return REACHES[0]
    exponential = link.name == "log" or family.name == "lognormal"
    unlimited = link.name == "identity" and family.mean_range[0] < 0 and not exponential
    if any(source.df < np.inf and not (unlimited and source.df > power) for source in own):
        raise GlmxError(
            f"With t random effects and the {link.name} link no population-averaged "
            f'{"mean" if power == 1 else "variance"} exists. Use effects="zero", or normal random effects.'
        )
    if unlimited:
        return REACHES[0]
    sd = spread(fitted, points, own[0])
    if exponential and family.mean_range[1] == np.inf:
        # An exponential moves the weight of the average outward.
        return REACHES[0] + power * float(np.nanmax(sd, initial=0))
    for reach in REACHES:
        if not (count := out_of_range(family, eta, (reach + 0.1) * sd)):
            return reach
    raise GlmxError(
        f"With the {link.name} link the random effects can push the mean out of its range on {count} of {len(eta)} "
        f'rows, so no population-averaged mean exists. Refit with link={_safe_link(family)!r}, or use effects="zero".'
    )


def _safe_link(family: Family) -> str:
    return "logit" if family.mean_range[1] == 1 else "log"


def out_of_range(family: Family, eta: Floats, margin: Floats) -> int:
    """The number of rows on which the mean leaves its range, or passes a pole, within `margin` of `eta`."""
    with np.errstate(all="ignore"):
        left, middle, right = (family.inverse.mean(eta + side * margin) for side in (-1, 0, 1))
        low, high = family.mean_range
        inside = (np.minimum(left, right) > low) & (np.maximum(left, right) < high)
        steady = (right - middle) * (middle - left) >= 0
    return int(np.sum(~(inside & steady) & ~np.isnan(eta + margin)))


def marginal_notes(fitted: Fitted) -> list[str]:
    """Says so if the link and the random effects leave the model without a population-averaged mean."""
    family, link = fitted.family, fitted.family.inverse
    if not (family.link_has_edge and fitted.design.parts["mean"].random):
        return []
    points, mean = data_points(fitted), predictors(fitted)[0]
    variance = sum(points.term(k).quadratic(fitted.effects[k].covariance) for k in mean.effects)
    margin = (REACHES[-1] + 0.1) * np.sqrt(np.maximum(variance, 0))
    if not out_of_range(family, linear(fitted, points, mean, False), margin):
        return []
    bad = "means outside 0 to 1" if family.mean_range[1] == 1 else "negative means"
    return [
        f"With the {link.name} link the random effects can imply {bad}, so no marginal (population-averaged) mean "
        f"exists. The {_safe_link(family)} link has no such limit."
    ]
