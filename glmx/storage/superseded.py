"""Open a fit whose estimates are not those that this release finds, by taking the likelihood at the saved ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.held import matching
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.newton import Optimum
from glmx.jit import serial_blas

# Of a name, an estimate and its standard error.
Rows = list[tuple[str, float, float]]
SUPERSEDED = "These are the saved estimates, but a new fit gives others"


def superseded_note(written_by: str, saved_loglik: float, found: Fitted) -> str:
    return (
        f"{SUPERSEDED}: its log-likelihood is {found.loglik:.4f}, and {written_by} saved {saved_loglik:.4f}. "
        "Tests and predictions are computed at the saved estimates. Fit the model again before you report it."
    )


@serial_blas
def at_saved(found: Fitted, params: Rows, covparms: Rows, model_based: bool) -> Fitted | None:
    """None for a kind of fit that cannot be moved. Saved errors of `params` that are `model_based` are kept too."""
    if found.settings.hold:
        return None
    named = {name: (value, error if model_based else np.nan) for name, value, error in params}
    coefficients = np.array([named.get(name, (np.nan, np.nan)) for name in found.names], dtype=float)
    ends = np.cumsum([len(piece.solution.variances.values) for piece in found.pieces])
    variances = np.split(np.array([row[1:] for row in covparms], dtype=float).reshape(-1, 2), ends)
    solutions = [_moved(piece, coefficients, own) for piece, own in zip(found.pieces, variances)]
    kept = [solution for solution in solutions if solution is not None]
    return found.with_solutions(kept) if len(kept) == len(solutions) else None


def _moved(piece: FittedPiece, coefficients: Floats, variances: Floats) -> LikelihoodSolution | None:
    """Both tables have a column of estimates and one of errors."""
    found = piece.solution
    if not isinstance(found, LikelihoodSolution) or len(found.x) != found.problem.n_parameters:
        return None
    # Parts that `params` leaves out, such as a constant scale, are among the variances.
    rows = ~np.isnan(coefficients[:, 0]) & piece.transform.any(axis=1)
    listed = np.flatnonzero(piece.transform[rows].any(axis=0))
    to_user, x = piece.transform[rows][:, listed], default_start(found.problem)
    x[listed] = np.linalg.solve(to_user, coefficients[rows, 0])
    x = _with_variances(found, x, np.setdiff1d(np.arange(len(x)), listed), variances[:, 0])
    if not (point := found.likelihood.evaluate(x)).finite:
        return None
    optimum = Optimum(x, point, np.zeros(len(x)), True, 0)
    moved = LikelihoodSolution(found.problem, found.method, found.likelihood, optimum, qpoints=found.qpoints)
    moved.converged, moved.adjusted = True, found.adjusted
    own, k = np.ix_(listed, listed), len(moved.coefficients)
    ratios, stretch = _ratios(coefficients[rows, 1], to_user @ moved.covariance[own] @ to_user.T), np.eye(k)
    stretch[own] = np.linalg.solve(to_user, ratios[:, None] * to_user)
    moved.covariance = stretch @ moved.covariance @ stretch.T
    ratios = _ratios(variances[:, 1], moved.variances.covariance)
    moved.variances = replace(moved.variances, covariance=moved.variances.covariance * np.outer(ratios, ratios))
    return moved


@np.errstate(all="ignore")
def _ratios(errors: Floats, covariance: Floats) -> Floats:
    """What takes the errors of a covariance to the saved ones; 1 where either is missing."""
    return np.nan_to_num(errors / np.sqrt(covariance.diagonal()), nan=1.0, posinf=1.0)


def _with_variances(solution: LikelihoodSolution, x: Floats, free: Ints, covparms: Floats) -> Floats:
    """Set the `free` entries of `x` so that they give these variance parameters."""

    def natural(values: Floats) -> tuple[Floats, Floats]:
        x[free] = values
        found, jacobian = solution.natural_at(x)
        return found, jacobian[:, free]

    if len(free):
        x[free] = matching(natural, covparms, x[free])
    return x
