"""What an LS-mean is a mean of, the scale that it is compared on, and the way back to the data's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion
from glmx.families.base import Family
from glmx.families.links import Link, get_link
from glmx.frames import ResultFrame
from glmx.inference.predictions.limits import through_link
from glmx.symbolic.expression import derivative, evaluate, symbol

RATIOS = {"logit": "odds_ratio", "log": "ratio"}


@dataclass(frozen=True)
class Target:
    """The linear predictor of `part`, or else the quantity `which`. `link` takes `label` to the estimates' scale."""

    label: str
    link: Link
    part: str | None = None
    which: str = "mean"


def is_plain(family: Family) -> bool:
    """Whether E[Y] is the inverse link of the linear predictor."""
    return type(family).mean is Family.mean


def check_part(family: Family, part: str) -> None:
    if part not in family.parts:
        raise GlmxError(f"This {family.name} fit has no part={part!r}. {suggestion(part, family.parts)}")


def choose_target(family: Family, part: str | None, which: str | None, linear: bool) -> Target:
    """`linear` is False where the other options rule out a plain linear function of the coefficients."""
    if which == "linear":
        part, which = part or "mean", None
    if part is not None and which is not None:
        raise GlmxError("Give part= for one linear predictor or which= for a quantity such as E[Y], not both.")
    if part == "mean" and is_plain(family):
        part = None
    if part is not None:
        check_part(family, part)
        if not linear:
            raise GlmxError(
                "part= gives a linear predictor, with the effects at zero and on the link scale. For other effects, "
                "scales and averages name a quantity, such as which='mean'."
            )
        return of_part(family, part)
    if linear and is_plain(family) and which in (None, "mean"):
        return of_part(family, "mean")
    if linear and which is None and (family.shares_slopes or family.name == "lognormal"):
        return of_part(family, "mean")
    return _of_quantity(family, which or ("cumulative" if family.shares_slopes else "mean"))


def of_part(family: Family, part: str) -> Target:
    ends = getattr(family, "ends", None) if {"zero", "one"} <= set(family.parts) else None
    if part in ("zero", "one"):
        end = int(part == "one")
        if ends == "multinomial":
            return Target(f"p{end} / (1 - p0 - p1)", get_link("log"), part)
        return Target("p1 / (1 - p0)" if end and ends == "sequential" else f"p{end}", get_link("logit"), part)
    if part != "mean":
        scale = part == "dispersion"
        return Target("scale" if scale else f"{part} predictor", get_link("log" if scale else "identity"), part)
    if family.name == "lognormal":
        return Target("geometric mean", get_link("log"), part)
    if family.categories and not family.shares_slopes:
        return Target("P(Y = level) / P(reference)", get_link("log"), part)
    label = "P(Y <= level)" if family.categories else "E[Y]" if is_plain(family) else "mu, not E[Y]"
    return Target(label, family.inverse, part)


def _of_quantity(family: Family, which: str) -> Target:
    labels = {"mean": "P(Y = level)" if family.categories else "E[Y]", "cumulative": "P(Y <= level)"}
    labels |= {"mu": "mu, not E[Y]", "zero": "p0", "one": "p1"}
    link = family.inverse
    if which in ("zero", "one") or (family.categories and which == "mean"):
        link = get_link("logit")
    elif which in ("variance", "scale") or family.name == "lognormal":
        link = get_link("log")
    return Target(labels.get(which, str(which)), link, which=which)


def mean_and_slope(link: Link, eta: Floats) -> list[Floats]:
    mean = link.mean(symbol("eta"))
    with np.errstate(all="ignore"):
        return [np.broadcast_to(value, eta.shape) for value in evaluate([mean, derivative(mean, "eta")], {"eta": eta})]


def transformed(table: pd.DataFrame, link: Link, name: str = "mean") -> dict[str, Floats]:
    """The inverse link of estimates and their limits, with delta-method errors."""
    estimate, se, lower, upper = (table[column].to_numpy() for column in ("estimate", "se", "lower", "upper"))
    with np.errstate(all="ignore"):
        errors = np.abs(mean_and_slope(link, estimate)[1]) * np.where(np.isfinite(se), se, np.nan)
        values = link.mean(estimate), errors, *through_link(link, estimate, lower, upper)
    return dict(zip((name, f"{name}_se", f"{name}_lower", f"{name}_upper"), values))


def with_columns(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """`note` stays last."""
    return pd.concat([table.drop(columns="note"), pd.DataFrame(columns, table.index), table["note"]], axis=1)


def labelled(labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """A factor that has the name of a statistic gets an underscore after it."""
    if clashes := {name: f"{name}_" for name in labels if name in table}:
        labels = labels.rename(columns=clashes)
    return ResultFrame(pd.concat([labels.reset_index(drop=True), table.reset_index(drop=True)], axis=1))
