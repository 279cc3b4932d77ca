"""Empirical covariance of a linear fit's coefficients: the sandwich and GLIMMIX's small-sample forms of it.

ROOT is from Kauermann and Carroll (2001), FIRORES from Mancl and DeRouen (2001), FIROEEQ from Fay and Graubard (2001),
and MBN from Morel, Bokossa and Neerchal (2003).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitting.linear import rows_by_size
from glmx.fitting.linear_fit import LinearFit
from glmx.formula.design import enclosing_levels
from glmx.options import check_choice

FORMS = ("classical", "df", "root", "firores", "firoeeq", "mbn")
# GLIMMIX's defaults: FIROEEQ's cap on a leverage, and MBN's d and r.
MAX_LEVERAGE = 0.75
MBN_D, MBN_R = 2.0, 1.0


def sandwich(fit: LinearFit, form: str, clusters: Ints | None = None, transform: Floats | None = None) -> Floats:
    """The covariance of `fit.coefficients`.

    `clusters` holds a code for each row; by default they are the smallest groups of rows that the model leaves
    independent. FIROEEQ depends on the coding, so it needs the `transform` to the user's coefficients.
    """
    check_choice("cov_type", form, FORMS)
    model = fit.model
    codes = model.components if clusters is None else pd.factorize(clusters)[0]
    _check_independent(fit, codes)
    # Without clusters, each of the observations that a frequency stands for is one.
    alone = clusters is None and not model.effects and model.freq is not None
    copies = model.freq if alone and model.freq is not None else np.ones(len(codes))
    n_clusters = float(copies.sum() if alone else codes.max() + 1)
    if n_clusters < 2:
        raise GlmxError(
            "A sandwich estimator needs independent clusters, but the random terms tie all rows together. "
            "Use the model-based covariance, or make a crossed term a fixed effect."
        )
    # In these coordinates the model-based covariance is the identity.
    root = np.linalg.cholesky(fit.covariance)
    X = model.X @ root
    solved, residuals = fit.solve(X) / copies[:, None], fit.residuals
    to_user = root if transform is None else transform[transform.any(axis=1)] @ root
    meat = np.zeros_like(root)
    for rows in _chunks(codes, len(root)):
        scores = np.einsum("cr,crp->cp", residuals[rows], solved[rows])
        if form == "firoeeq":
            scores = _by_coefficient(scores, X[rows], solved[rows], to_user)
        elif form in ("root", "firores"):
            scores = _by_leverage(scores, X[rows].swapaxes(1, 2) @ solved[rows], 0.5 if form == "root" else 1.0)
        meat += (scores.T * copies[rows[:, 0]]) @ scores
    return root @ with_size_correction(form, meat, n_clusters, model.n_obs) @ root.T


def with_size_correction(form: str, meat: Floats, n_clusters: float, n_obs: float) -> Floats:
    """The DF and MBN corrections of a sum of squared scores, where the model-based covariance is the identity."""
    m, k = n_clusters, len(meat)
    if form == "df" and m > k:
        return meat * m / (m - k)
    if form != "mbn":
        return meat
    design_effect = max(MBN_R, np.trace(meat) / max(k if m >= k else int(np.linalg.matrix_rank(meat)), 1))
    share = k / (m - k) if m > (MBN_D + 1) * k else 1 / MBN_D
    return (n_obs - 1) / max(n_obs - k, 1) * m / (m - 1) * meat + share * design_effect * np.eye(k)


def _by_leverage(scores: Floats, informations: Floats, power: float) -> Floats:
    """Undo the pull of a cluster on its own residuals. What it fits exactly has no residual to correct."""
    leverages, vectors = np.linalg.eigh(informations)
    factors = np.where(leverages < 1 - 1e-9, 1 - leverages, np.inf) ** -power
    return np.einsum("cpq,cq->cp", vectors, factors * np.einsum("cp,cpq->cq", scores, vectors))


def _by_coefficient(scores: Floats, X: Floats, solved: Floats, to_user: Floats) -> Floats:
    from_user = np.linalg.inv(to_user)
    leverages = np.einsum("crp,crp->cp", X @ from_user, solved @ to_user.T)
    return (scores @ from_user / np.sqrt(1 - np.minimum(leverages, MAX_LEVERAGE))) @ to_user


def _chunks(codes: Ints, n_coefficients: int) -> Iterator[Ints]:
    for rows in rows_by_size(codes):
        step = max(4_000_000 // max(n_coefficients * (n_coefficients + rows.shape[1]), 1), 1)
        yield from (rows[first : first + step] for first in range(0, len(rows), step))


def _check_independent(fit: LinearFit, codes: Ints) -> None:
    components = fit.model.components
    if codes.min() < 0 or enclosing_levels(components, components.max() + 1, codes) is None:
        raise GlmxError(
            "A sandwich estimator needs every row in a cluster, and rows that the model correlates in the same one. "
            "Cluster by the coarsest grouping of the random and residual terms."
        )
