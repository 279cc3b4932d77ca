"""Intraclass correlations on the scale of the linear predictor.

The residual variance on that scale follows Nakagawa, Johnson and Schielzeth (2017), J. R. Soc. Interface 14, 20170213.
"""

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.predictions.points import data_points
from glmx.inference.predictions.predictors import tail_factor
from glmx.inference.terms.hypotheses import Part
from glmx.symbolic.expression import derivative, evaluate, symbol

# The variance of the latent variable whose thresholds give a binary or ordered response.
LATENT = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6, "loglog": np.pi**2 / 6}


def icc(fitted: Fitted, part: str) -> pd.DataFrame:
    """Each grouping's variance and its share of the total, then the residual's."""
    view = Part(fitted, part)
    effects = [effect for effect in fitted.effects if effect.part == part]
    if not effects:
        raise GlmxError(f"The {part} part has no random effects, so it has no intraclass correlation.")
    if fitted.design.residual is not None or any(effect.category is not None for effect in effects):
        raise GlmxError(
            "With residual= or unordered categories no one number is the intraclass correlation. Read covparms."
        )
    variances: dict[str, float] = {}
    for effect, rows in zip(fitted.effects, data_points(fitted).effects or ()):
        if effect.part == part:
            # With random slopes each row has its own variance.
            average = float(np.average(rows.quadratic(effect.covariance), weights=fitted.design.freq))
            variances[effect.key] = variances.get(effect.key, 0.0) + average * tail_factor(effect.df)
    variances["residual"] = _residual_variance(view, sum(variances.values()))
    table = pd.DataFrame({"variance": variances})
    return table.assign(icc=table["variance"] / table["variance"].sum())


def _residual_variance(part: Part, random_variance: float) -> float:
    fitted, family = part.fitted, part.piece.family
    link = family.inverse.name.removeprefix("cum")
    if part.name != "mean":
        return LATENT["logit"]
    if fitted.categories or (family.name == "binomial" and link in LATENT):
        if link not in LATENT:
            raise GlmxError(f"The {family.inverse.name} link has no latent variance. Use a logit or probit link.")
        return LATENT[link]
    # The other families' is that of a row with the average predictors, at a trial and a weight of 1.
    at = {"trials": 1.0}
    for name in family.parts:
        own = fitted.design.parts[name]
        eta = own.matrix @ fitted.coefficients[fitted.positions[name]] + (0 if own.offset is None else own.offset)
        at[name] = np.average(eta, weights=fitted.design.freq)
    at["mean"] += random_variance / 2 * (link == "log")
    symbols = {name: symbol(name) for name in at}
    mean = family.mean(symbols)
    variance, slope = evaluate([family.var(symbols), derivative(mean, "mean")], at)
    ratio = float(variance / slope**2) * float(np.mean(getattr(part.solution, "residual_factors", 1.0)))
    return float(np.log1p(ratio)) if link == "log" else ratio
