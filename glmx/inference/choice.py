"""Build a fit's inference contract from the user's choice of `ddfm` and `cov_type`."""

from numbers import Real

import numpy as np

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.contract import Constant, Contract, DegreesOfFreedom
from glmx.inference.criteria import overdispersion_factor
from glmx.inference.df.by_term import TermDf
from glmx.inference.df.strata import DesignDf, ResidualDf, has_ml_scale
from glmx.jit import serial_blas
from glmx.options import check_choice

KENWARD_ROGER = ("kr", "kr_firstorder", "kr2")
FROM_VARIANCES = ("satterthwaite", *KENWARD_ROGER, "kr_df")
DDFM = ("auto", "design", "residual", "containment", "bw", *FROM_VARIANCES, "none")
# The model-based covariance times Pearson's statistic over the residual df, or over the observations.
OVERDISPERSED = ("pearson", "pearson_ml")
COV_TYPES = ("model", *OVERDISPERSED, "classical", "df", "root", "firores", "firoeeq", "mbn")
SYNONYMS = {"between-within": "bw", "kenward-roger": "kr"}


def spelled_choices(ddfm: str | float, cov_type: str) -> tuple[str | float, str]:
    """The two options in their standard spelling."""
    form = str(cov_type).lower()
    check_choice("cov_type", form, COV_TYPES)
    if isinstance(ddfm, Real) and not isinstance(ddfm, bool):
        if not float(ddfm) > 0:
            raise GlmxError(f"A number for ddfm must be above 0, not {ddfm!r}.")
        return float(ddfm), form
    rule = SYNONYMS.get(str(ddfm).lower(), str(ddfm).lower())
    check_choice("ddfm", rule, DDFM)
    if rule in FROM_VARIANCES and form != "model":
        raise GlmxError(
            f"ddfm={rule!r} describes the model-based covariance, not cov_type={form!r}. Leave one of them out."
        )
    return rule, form


@serial_blas
def build_contract(fitted: Fitted, ddfm: str | float, cov_type: str) -> Contract:
    """Degrees of freedom are worked out when they are first asked for."""
    rule, form = spelled_choices(ddfm, cov_type)
    covariance, most = fitted.covariance, None
    if form in OVERDISPERSED:
        covariance = covariance * overdispersion_factor(fitted, form)
    elif form != "model":
        from glmx.inference.robust.empirical import empirical_covariance

        covariance, n_clusters = empirical_covariance(fitted, form)
        most = n_clusters - 1
    if rule == "auto" and fitted.design.residual is not None and form == "model":
        rule = "kr_df"
    df, covariance = _rule(fitted, rule, covariance, most)
    return Contract(fitted.coefficients, covariance, fitted.null_space, fitted.unbounded, df)


def _rule(fitted: Fitted, rule: str | float, covariance: Floats, most: float | None) -> tuple[DegreesOfFreedom, Floats]:
    if not isinstance(rule, str):
        return Constant(f"{rule:g}", rule), covariance
    if rule in FROM_VARIANCES:
        from glmx.inference.df.variance_df import VarianceDf

        df = VarianceDf(fitted, rule)
        return df, df.adjusted_covariance() if rule in KENWARD_ROGER else covariance
    if rule in ("auto", "design"):
        mixed = fitted.design.residual is not None or any(part.random for part in fitted.design.parts.values())
        # Unless asked, a GLM's tests are the ones that GLIMMIX and the textbooks print.
        is_low = rule == "design" and covariance is fitted.covariance and has_ml_scale(fitted)
        return DesignDf(fitted, "design" if mixed or is_low else "residual", most), covariance
    if rule in ("containment", "bw"):
        return TermDf(fitted, rule), covariance
    return ResidualDf(fitted) if rule == "residual" else Constant("none", np.inf), covariance
