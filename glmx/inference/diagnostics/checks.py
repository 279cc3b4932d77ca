"""Tests for overdispersion and excess zeros, by parametric bootstrap.

Each simulated data set is fitted again. Chi-square limits fail with small counts and with predicted random effects,
and simulation without refitting ignores that the fit has been drawn toward the data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.criteria import pearson_chi2
from glmx.inference.predictions.draws import Sampler, generator
from glmx.inference.predictions.points import data_points, with_distribution
from glmx.inference.predictions.predictors import predictors_at
from glmx.inference.rows import frequencies
from glmx.options import check_whole


def _reference(fitted: Fitted, statistic: Callable[[Fitted], float], n: int, seed: Any) -> dict[str, float]:
    check_whole("n", n)
    if not fitted.converged:
        raise GlmxError("The fit did not converge, so there is no model to check.")
    sampler, rng, observed, simulated = Sampler(fitted), generator(seed), statistic(fitted), []
    starts = [
        None if piece.solution.unbounded is not None else getattr(piece.solution, "x", None) for piece in fitted.pieces
    ]
    for _ in range(n):
        design = sampler.with_response(sampler.draw(rng))
        try:
            other = Fitted(fitted.family, design, fitted.settings, starts if len(starts) == 1 else ())
        except GlmxError:
            continue
        if other.converged:
            simulated.append(statistic(other))
    values = np.array(simulated)[np.isfinite(simulated)]
    if len(values) < n / 2:
        raise GlmxError(f"Only {len(values)} of {n} simulated data sets could be fitted. Check a simpler model.")
    slack = 1e-7 * (1 + abs(observed))
    return {
        "centre": float(values.mean()),
        "p_value": (1 + np.sum(values >= observed - slack)) / (1 + len(values)),
        "p_under": (1 + np.sum(values <= observed + slack)) / (1 + len(values)),
        "replicates": len(values),
    }


def _refuse_binary(fitted: Fitted, what: str) -> None:
    points, _ = with_distribution(fitted, data_points(fitted), f"A check of {what}")
    if fitted.categories or (fitted.family.response_kind == "binomial" and np.all(points.trials <= 1)):
        raise GlmxError(f"Single trials cannot show {what}. Add up the trials of each unit as events/trials.")


def overdispersion(fitted: Fitted, n: int, seed: Any) -> pd.Series:
    if not fitted.family.discrete:
        raise GlmxError(
            f"The {fitted.family.name} family estimates its own scale, so it cannot be overdispersed. To see whether "
            "the scale varies, add dispersion= and compare the fits."
        )
    _refuse_binary(fitted, "overdispersion")
    found = _reference(fitted, pearson_chi2, n, seed)
    observed, expected = pearson_chi2(fitted), found.pop("centre")
    return pd.Series({"pearson_chi2": observed, "expected": expected, "ratio": observed / expected, **found})


def _zeros(fitted: Fitted) -> tuple[float, float]:
    """Observed, and expected given the predicted effects."""
    design = fitted.design
    points, _ = with_distribution(fitted, data_points(fitted), "A check of excess zeros")
    counts = frequencies(design)
    with np.errstate(all="ignore"):
        chances = fitted.family.point_mass(np.zeros(design.n_rows), predictors_at(fitted, points, True))
    return float(counts @ (design.response.values == 0)), float(counts @ chances)


def excess_zeros(fitted: Fitted, n: int, seed: Any) -> pd.Series:
    family = fitted.family
    if "zero" in family.parts:
        raise GlmxError("The model has a zero part, which already fits the number of zeros. Check it without one.")
    _refuse_binary(fitted, "excess zeros")
    observed, at_estimates = _zeros(fitted)
    if not at_estimates and not (family.discrete and family.name.split("_")[0] != "truncated"):
        raise GlmxError(f"The {family.name} family gives exact zeros no probability, so there are none to count.")
    found = _reference(fitted, lambda other: float(np.subtract(*_zeros(other))), n, seed)
    # Shrunken effects understate the zeros to expect, by as much as they do in the simulated data.
    expected = max(at_estimates + found.pop("centre"), 0.0)
    return pd.Series(
        {"zeros": observed, "expected": expected, "ratio": observed / expected if expected else np.nan, **found}
    )
