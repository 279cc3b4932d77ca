"""Open a fit whose estimates are not those that this release finds, by taking the likelihood at the saved ones."""

from __future__ import annotations

import copy

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.newton import Optimum
from glmx.jit import serial_blas

SUPERSEDED = "These are the saved estimates, but a new fit gives others"


def superseded_note(written_by: str, saved_loglik: float, found: Fitted) -> str:
    return (
        f"{SUPERSEDED}: its log-likelihood is {found.loglik:.4f}, and {written_by} saved {saved_loglik:.4f}. Errors "
        "and predictions are computed at the saved estimates. Fit the model again before you report it."
    )


@serial_blas
def at_saved(found: Fitted, params: dict[str, float], covparms: Floats) -> Fitted | None:
    """None for a kind of fit that cannot be moved."""
    if found.settings.hold:
        return None
    coefficients = np.array([params.get(name, np.nan) for name in found.names])
    ends = np.cumsum([len(piece.solution.variances.values) for piece in found.pieces])
    solutions = [_moved(piece, coefficients, own) for piece, own in zip(found.pieces, np.split(covparms, ends))]
    kept = [solution for solution in solutions if solution is not None]
    return found.with_solutions(kept) if len(kept) == len(solutions) else None


def _moved(piece: FittedPiece, coefficients: Floats, covparms: Floats) -> LikelihoodSolution | None:
    found = piece.solution
    if not isinstance(found, LikelihoodSolution) or len(found.x) != found.problem.n_parameters:
        return None
    # Parts that `params` leaves out, such as a constant scale, are among the `covparms`.
    x, known = default_start(found.problem), ~np.isnan(coefficients)
    listed = np.flatnonzero(piece.transform[known].any(axis=0))
    rows = known & piece.transform.any(axis=1)
    x[listed] = np.linalg.lstsq(piece.transform[rows][:, listed], coefficients[rows])[0]
    x = _with_variances(found, x, np.setdiff1d(np.arange(len(x)), listed), covparms)
    if not (point := found.likelihood.evaluate(x)).finite:
        return None
    optimum = Optimum(x, point, np.zeros(len(x)), True, 0)
    moved = LikelihoodSolution(found.problem, found.method, found.likelihood, optimum, qpoints=found.qpoints)
    moved.converged, moved.adjusted = True, found.adjusted
    return moved


def _with_variances(solution: LikelihoodSolution, x: Floats, free: Ints, covparms: Floats) -> Floats:
    """Set the `free` entries of `x` so that they give these variance parameters."""
    from scipy.optimize import least_squares

    if not len(free):
        return x
    trial = copy.copy(solution)
    trial.x = x
    # On this scale a variance is as easy to match at 1e-9 as at 1e9.
    unit = np.where(covparms == 0, np.abs(trial.natural()[1]) + 1e-12, np.abs(covparms))

    def misfit(values: Floats) -> Floats:
        trial.x[free] = values
        return np.arcsinh(trial.natural()[1] / unit) - np.arcsinh(covparms / unit)

    with np.errstate(all="ignore"):
        x[free] = least_squares(misfit, x[free], ftol=1e-15, xtol=1e-15, gtol=None, max_nfev=2000).x
    return x
