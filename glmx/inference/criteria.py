"""Information criteria and measures of fit, counted as PROC GLIMMIX counts them."""

from typing import Any

import numpy as np

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.problem import row_multiplier

RESTRICTED = ("reml", "rspl", "rmpl")


def n_subjects(fitted: Fitted) -> float | None:
    """The independent units of a mixed model; with crossed effects, the levels of the first."""
    if fitted.clusters is not None and (count := int(np.count_nonzero(np.bincount(fitted.clusters)))) > 1:
        return count
    return len(fitted.effects[0].term.levels) if fitted.effects and len(fitted.effects[0].term.levels) > 1 else None


def n_parameters(fitted: Fitted) -> int:
    """Every estimated parameter, those on a boundary too. One that is held is not estimated."""
    structured = sum(
        parameter.kind not in ("scale", "shape")
        for piece in fitted.pieces
        for parameter in piece.solution.variances.parameters
    )
    # An R-side structure's variance is the dispersion's intercept, which is among the coefficients.
    counted_twice = fitted.design.residual is not None and "dispersion" in fitted.positions
    return int((~fitted.aliased).sum()) + structured - counted_twice - _n_held(fitted)


def _n_held(fitted: Fitted) -> int:
    return int(np.isfinite(fitted.settings.hold).sum())


def information_criteria(fitted: Fitted, count: int | None = None) -> dict[str, float]:
    """`count` overrides the number of parameters. Under pseudo-likelihood the criteria do not compare fits."""
    k, n = n_parameters(fitted) if count is None else count, fitted.nobs
    mixed = bool(fitted.effects or fitted.design.residual)
    if fitted.method in RESTRICTED:
        n -= fitted.rank("mean")
        k -= fitted.rank("mean") * mixed
    return penalised(fitted.loglik, k, n, max(n_subjects(fitted) or n, 1))


def penalised(loglik: float, k: int, n: float, units: float) -> dict[str, float]:
    """The criteria of `k` parameters, from `n` observations on independent `units`."""
    deviance, effective = -2 * loglik, max(n, k + 2)
    return {
        "aic": deviance + 2 * k,
        "aicc": deviance + 2 * k * effective / (effective - k - 1),
        "bic": deviance + k * np.log(units),
        "caic": deviance + k * (np.log(units) + 1),
        "hqic": deviance + 2 * k * np.log(np.log(units)) if units > 1 else deviance,
    }


def has_plain_scale(fitted: Fitted) -> bool:
    """Whether the dispersion is a constant that only multiplies the variance."""
    dispersion = fitted.design.parts.get("dispersion")
    return dispersion is not None and dispersion.names == ("Intercept",) and not fitted.family.reports_dispersion


def rounding_notes(fitted: Fitted) -> list[str]:
    """A binomial log-likelihood is a small difference of terms that grow with the trials."""
    trials = fitted.design.response.trials
    error = 0.0 if trials is None or fitted.is_pseudo else 1e-14 * _total(fitted, trials)
    note = (
        f"With so many trials, rounding may move the log-likelihood, the deviance and AIC by about {error:.1g}. "
        "Take smaller differences between fits as none."
    )
    return [note] if error > 1e-4 else []


def pearson_chi2(fitted: Fitted) -> float:
    """Given the predicted effects. A constant scale that only multiplies the variance is left out, as in a GLM."""
    family, design, at = fitted.family, fitted.design, dict(fitted.at_data())
    if has_plain_scale(fitted):
        at["dispersion"] = at["dispersion"] - fitted.coefficients[fitted.positions["dispersion"]]
    with np.errstate(all="ignore"):
        terms = family.pearson_squares(design.response.values, at)
    return _total(fitted, terms)


def fit_statistics(fitted: Fitted) -> dict[str, float]:
    residual_df = fitted.nobs - fitted.rank("mean")
    if fitted.is_pseudo:
        solutions: list[Any] = [piece.solution for piece in fitted.pieces if piece.solution.method == fitted.method]
        chi2 = sum(solution.generalized_chi_square for solution in solutions)
        df = residual_df if fitted.method in RESTRICTED else fitted.nobs
        if len(fitted.pieces) > 1:
            # Each linearised part has rows and coefficients of its own.
            df = sum(solution.linear.model.df for solution in solutions)
        return {
            "neg2_log_pseudo_likelihood": -2 * fitted.loglik,
            "generalized_chi2": chi2,
            "generalized_chi2_df": chi2 / df if df > 0 else np.nan,
        }
    chi2, df = pearson_chi2(fitted) if fitted.converged else np.nan, fitted.nobs if fitted.effects else residual_df
    pearson = {"pearson_chi2": chi2, "pearson_chi2_df": chi2 / df if df > 0 else np.nan}
    return {"neg2_loglik": -2 * fitted.loglik, **information_criteria(fitted), **pearson}


def counted(fitted: Fitted, boundary: bool, fixed: bool) -> dict[str, float]:
    """The criteria, with or without parameters on a `boundary`; `fixed` counts coefficients under REML too."""
    at_boundary = sum(int(piece.solution.variances.at_boundary.sum()) for piece in fitted.pieces)
    left_out = 0 if boundary else at_boundary - _n_held(fitted)
    restricted = fitted.method in RESTRICTED and bool(fitted.effects or fitted.design.residual)
    return information_criteria(fitted, n_parameters(fitted) - left_out + fixed * restricted * fitted.rank("mean"))


def conditional_loglik(fitted: Fitted) -> float:
    family, design = fitted.family, fitted.design
    with np.errstate(all="ignore"):
        terms = np.asarray(family.log_density(design.response.values, fitted.at_data()))
    return _total(fitted, terms)


def overdispersion_factor(fitted: Fitted, form: str) -> float:
    """What takes a GLM's own scale to Pearson's estimate of it."""
    if fitted.effects or fitted.design.residual is not None or fitted.is_pseudo or fitted.categories:
        raise GlmxError(f"cov_type={form!r} is for one response without random terms. Use residual='scale'.")
    df = fitted.nobs - fitted.rank("mean") * (form == "pearson")
    if df <= 0:
        raise GlmxError("No degrees of freedom are left to estimate overdispersion. Remove a term.")
    squares = fitted.family.pearson_squares(fitted.design.response.values, fitted.at_data())
    return _total(fitted, squares) / df


def _total(fitted: Fitted, terms: Floats) -> float:
    multiplier = row_multiplier(fitted.family, fitted.design)
    return float(terms.sum() if multiplier is None else terms @ multiplier)
