"""The sandwich covariance of a whole model's coefficients, from its pseudo-data or from its clusters' scores."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.pseudo import LinearSolution, fit_linearised
from glmx.inference.likelihood.refit import own_likelihood
from glmx.inference.robust.sandwich import sandwich, with_size_correction
from glmx.inference.rows import outermost

BY_LEVERAGE = ("root", "firores", "firoeeq")


def empirical_covariance(fitted: Fitted, form: str) -> tuple[Floats, float]:
    """The covariance, and the number of clusters. Without a grouping, each observation is one."""
    residual, clusters = fitted.design.residual, fitted.clusters
    if not fitted.effects and (residual is None or not residual.grouping):
        clusters = None
    elif clusters is None or not np.ptp(clusters):
        raise GlmxError(
            f"cov_type={form!r} needs independent clusters, but no grouping holds all the random terms and splits the "
            "rows. Use cov_type='model', or make a crossed term a fixed effect."
        )
    count = fitted.nobs if clusters is None else len(np.unique(clusters))
    if all(isinstance(piece.solution, LikelihoodSolution) for piece in fitted.pieces) and form not in BY_LEVERAGE:
        return _from_scores(fitted, form, clusters, count), count
    linear = _linear_fit(fitted, form)
    transform = fitted.pieces[0].transform[:, : len(linear.coefficients)]
    covariance, own = fitted.covariance.copy(), transform.any(axis=1)
    covariance[own] = covariance[:, own] = 0
    return covariance + transform @ sandwich(linear, form, clusters, transform) @ transform.T, count


def _linear_fit(fitted: Fitted, form: str) -> LinearFit:
    """A GLM of the exponential family is its own linearisation."""

    solution = fitted.pieces[0].solution
    if len(fitted.pieces) == 1 and isinstance(solution, LinearSolution):
        return solution.linear
    if len(fitted.pieces) == 1 and not fitted.effects and fitted.family.has_pseudo_likelihood:
        linear = fit_linearised(solution.problem, "mspl", start=solution.coefficients).linear
        difference = linear.coefficients - solution.coefficients[: len(linear.coefficients)]
        if (difference**2 < 1e-8 * linear.covariance.diagonal()).all():
            return linear
    advice = ", or fit by method='rspl'" if fitted.effects and fitted.family.has_pseudo_likelihood else ""
    raise GlmxError(
        f"cov_type={form!r} corrects the residuals of a linearised model, which this fit by {fitted.method!r} of the "
        f"{fitted.family.name} family does not have. Use 'classical', 'df' or 'mbn'{advice}."
    )


def _from_scores(fitted: Fitted, form: str, clusters: Ints | None, count: float) -> Floats:
    """A cluster's scores in all the pieces are joined, which gives the covariance between parts."""
    units = np.arange(fitted.design.n_rows) if clusters is None else clusters
    if not np.isfinite(fitted.covariance).all():
        return fitted.covariance
    roots, influences = zip(*(_influence(piece, units) for piece in fitted.pieces))
    root, influence = np.hstack(roots), np.hstack(influences)
    copies = fitted.design.freq if clusters is None and fitted.design.freq is not None else 1.0
    meat = (influence.T / copies) @ influence
    if form == "df":
        rank = sum(fitted.rank(part) for part in fitted.positions if part != "dispersion")
        return root @ meat @ root.T * (count / (count - rank) if count > rank else 1.0)
    return root @ with_size_correction(form, meat, count, fitted.nobs) @ root.T


def _influence(piece: FittedPiece, units: Ints) -> tuple[Floats, Floats]:
    """A root of the model-based covariance, and each unit's pull on the coefficients in terms of that root."""
    solution = piece.solution
    assert isinstance(solution, LikelihoodSolution)
    likelihood, effects = own_likelihood(solution), solution.problem.effects
    scores = likelihood.by_cluster(solution.x)[1]
    owners = units if piece.piece.rows is None else units[piece.piece.rows]
    if effects:
        order = likelihood.nesting.effects if hasattr(likelihood, "nesting") else range(len(effects))
        outer = outermost([effects[j].covariance.term for j in order])
        of_rows, owners = owners, np.zeros(len(scores), dtype=np.intp)
        owners[outer.codes] = of_rows
    totals = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (units.max() + 1, len(owners)))
    values, vectors = np.linalg.eigh(solution.covariance)
    kept = values > 1e-14 * values.max(initial=0)
    sizes, vectors = np.sqrt(values[kept]), vectors[:, kept]
    pulls = scores @ (solution.joint_covariance[:, : len(vectors)] @ (vectors / sizes))
    return piece.transform @ (vectors * sizes), totals @ pulls
