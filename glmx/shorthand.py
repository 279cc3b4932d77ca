"""`fit` and `load`. The signature of `fit` is the one full list of a model's options."""

from __future__ import annotations

import os
from typing import Any

from glmx.model import GLMM, Results
from glmx.specification import MODEL_OPTIONS


def fit(
    formula: str,
    data: Any,
    family: Any = "normal",
    link: Any = None,
    *,
    zero: str | None = None,
    one: str | None = None,
    dispersion: str | None = None,
    ends: str | None = None,
    offset: Any = None,
    weights: Any = None,
    freq: Any = None,
    residual: str | None = None,
    coding: str = "treatment",
    method: str = "auto",
    qpoints: int | str | dict[str, float] | None = None,
    ddfm: str | float = "auto",
    cov_type: str = "model",
    nobound: bool = False,
    hold: Any = None,
    maxiter: int = 200,
) -> Results:
    """Fit a generalized linear model, with or without random effects.

    Parameters
    ----------
    formula
        patsy's syntax with random terms, such as "y ~ dose + (1|block)".
    data
        A pandas, polars or Arrow frame, or a dict of columns.
    family
        A name such as "binomial", "negbin" or "zoab", or a family object of glmx or statsmodels.
    link
        A name such as "probit", or one of statsmodels' links. The defaults are GLIMMIX's.
    zero, one
        Formulas such as "~ age" for the point masses at 0 and at 1.
    dispersion
        A formula for the log of the scale.
    ends
        How ZOAB's point masses relate: "separate" (the default), "sequential" or "multinomial".
    offset
        A column name or a vector, on the link scale.
    weights
        Precision weights, as a column name or a vector.
    freq
        How many times each row occurs, as a column name or a vector.
    residual
        An R-side structure such as "ar1(visit|subject)", or "scale" for an overdispersion factor.
    coding
        "treatment" is patsy's. "glm" is SAS's: a column for every level, with the redundant ones aliased.
    method
        "auto", "quad", "laplace", "rspl", "mspl", "rmpl", "mmpl", "reml" or "ml".
    qpoints
        Quadrature points in each dimension. By default they are added until the log-likelihood is stable to 1e-4.
        "glimmix" chooses them as SAS does, and so does a dict of its `qmin`, `qmax`, `qfac` or `qtol`.
    ddfm
        The rule for denominator degrees of freedom, such as "kr", "satterthwaite" or "none", or their number.
    cov_type
        The covariance of the coefficients: "model", or another such as the sandwiches "classical" and "mbn".
    nobound
        Let variance components be negative, under REML, ML of a normal response, or pseudo-likelihood.
    hold
        Values at which to hold the variance parameters: a list in the order of `covparms`, with None for a free one.
    maxiter
        The most iterations of the optimiser.
    """
    options = {name: value for name, value in locals().items() if name not in ("formula", "data", "family", "link")}
    describing = {name: options.pop(name) for name in MODEL_OPTIONS}
    return GLMM.from_formula(formula, data, family, link, eval_env=1, **describing).fit(**options)


def load(path: str | os.PathLike[str]) -> Results:
    """Read what `Results.save` wrote, with the estimates that were saved. No code in the file is run."""
    return Results.load(path)
