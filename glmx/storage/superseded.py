"""Open a fit whose estimates are not those that this release finds, by taking the likelihood at the saved ones."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glmx.arrays import Floats
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.held import with_variances
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.methods import solve
from glmx.fitting.newton import unmoved
from glmx.fitting.solution import ADJUSTED, Solution
from glmx.fitting.student_intercept import angle_of
from glmx.fitting.warm import Saved
from glmx.jit import serial_blas

# Of a name, an estimate and its standard error.
Rows = list[tuple[str, float, float]]
SUPERSEDED = "These are the saved estimates, but a new fit gives others"


def superseded_note(written_by: str, saved_loglik: float, found: Fitted) -> str:
    return (
        f"{SUPERSEDED}: its log-likelihood is {found.loglik:.4f}, and {written_by} saved {saved_loglik:.4f}. "
        "Tests and predictions are computed at the saved estimates. Fit the model again before you report it."
    )


def is_linearised(fitted: Fitted) -> bool:
    """Whether it is by REML, pseudo-likelihood, or ML of a normal mixed model."""
    return not all(isinstance(piece.solution, LikelihoodSolution) for piece in fitted.pieces)


@serial_blas
def at_saved(found: Fitted, params: Rows, covparms: Rows, model_based: bool) -> Fitted | None:
    """None where the model has no likelihood there. Saved errors of `params` that are `model_based` are kept too."""
    named = {name: (value, error if model_based else np.nan) for name, value, error in params}
    coefficients = np.array([named.get(name, (np.nan, np.nan)) for name in found.names], dtype=float)
    ends = np.cumsum([len(piece.solution.variances.values) for piece in found.pieces])
    variances = np.split(np.array([row[1:] for row in covparms], dtype=float).reshape(-1, 2), ends)
    move = partial(_linear_at, found) if is_linearised(found) else _likelihood_at
    try:
        return found.with_solutions([move(piece, coefficients, own) for piece, own in zip(found.pieces, variances)])
    except ValueError:
        return None


def _linear_at(found: Fitted, fitted: FittedPiece, coefficients: Floats, variances: Floats) -> Solution:
    """Only the variances are imposed. The coefficients follow from them, and so are a check on them."""
    piece, solution = fitted.piece, fitted.solution
    if isinstance(solution, LikelihoodSolution):
        return solution  # A part with no random effects.
    blocks = {
        name: (coefficients[found.positions[piece.parts.get(name, name)], 0], block.basis.aliased)
        for name, block in solution.problem.blocks.items()
    }
    return solve(piece.family, piece.design, solution.method, found.settings, Saved(blocks, variances[:, 0], None))


def _likelihood_at(piece: FittedPiece, coefficients: Floats, variances: Floats) -> Solution:
    """Both tables have a column of estimates and one of errors."""
    found = piece.solution
    assert isinstance(found, LikelihoodSolution)
    # Parts that `params` leaves out, such as a constant scale, are among the variances.
    rows = ~np.isnan(coefficients[:, 0]) & piece.transform.any(axis=1)
    listed = np.flatnonzero(piece.transform[rows].any(axis=0))
    to_user, x = piece.transform[rows][:, listed], default_start(found.problem)
    x[listed] = np.linalg.solve(to_user, coefficients[rows, 0])
    free, targets = ~np.isin(np.arange(len(x)), listed), variances[:, 0].copy()
    x, free = np.append(x, found.x[len(x) :]), np.pad(free, (0, len(found.x) - len(x)))
    if estimates_df(found):
        x[-1], targets[-1] = angle_of(targets[-1]), np.nan
    optimum = unmoved(found.likelihood.evaluate, with_variances(found, x, free, targets))
    if not optimum.converged:
        raise ValueError("The likelihood is not finite at the saved estimates.")
    moved = found.at(optimum)
    moved.converged, moved.adjusted = True, found.adjusted
    moved.notes += (ADJUSTED,) * found.adjusted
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


def estimates_df(solution: Solution) -> bool:
    return any(label.kind == "df" for label in solution.variances.parameters)
