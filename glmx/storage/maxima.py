"""Where each piece's search ended, so that loading starts there and need not search again.

These entries are in the fitters' own terms, which a later release may change. So they are only ever hints: a start
from which the fitter confirms the maximum, and digits that are adopted where they agree with what it finds.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from glmx.fitted import Fitted
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.panels.far import SeparatedSolution
from glmx.fitting.solution import Solution
from glmx.fitting.warm import ESTIMATE_TOLERANCE, Saved, WarmStart, users_blocks

# Another machine or release may find a log-likelihood that differs by so much.
LOGLIK_TOLERANCE = 1e-3
# Of an entry of the covariance, over the two standard errors.
COVARIANCE_TOLERANCE = 0.02

Maximum = dict[str, Any] | None


def maximum_of(solution: Solution) -> Maximum:
    """None for a search that failed."""
    if not solution.converged:
        return None
    blocks = [[name, *block] for name, block in users_blocks(solution.problem, solution.coefficients).items()]
    if not isinstance(solution, LikelihoodSolution):
        return {"blocks": blocks, "covparms": solution.variances.values, "notes": list(solution.notes)}
    return {
        "blocks": blocks,
        "free": solution.x[solution.problem.n_coefficients :],
        "qpoints": solution.qpoints and int(solution.qpoints),
        "covariance": solution.joint_covariance,
        "notes": list(solution.notes),
    }


def start_at(saved: Maximum) -> WarmStart | None:
    if saved is None:
        return None
    blocks = {name: (values, aliased) for name, values, aliased in saved["blocks"]}
    if "covparms" in saved:
        return Saved(blocks, saved["covparms"], None)
    return WarmStart(blocks, saved["free"], saved["qpoints"])


def adopt(fitted: Fitted, maxima: list[Maximum]) -> None:
    """Take back the last, negligible step by which each maximum was confirmed."""
    for piece, saved in zip(fitted.pieces, maxima):
        solution, start = piece.solution, start_at(saved)
        if saved is None or start is None:
            continue
        if not isinstance(solution, LikelihoodSolution):
            # Only a search can see that there are several peaks.
            solution.notes = tuple(map(str, saved["notes"]))
            continue
        x, covariance, k = start.on(solution.problem), saved["covariance"], solution.problem.n_coefficients
        if x is not None and _agrees(solution, x, covariance):
            solution.x, solution.joint_covariance = x, covariance
            solution.coefficients, solution.covariance = x[:k], covariance[:k, :k]
            solution.qpoints, solution.notes = saved["qpoints"], tuple(map(str, saved["notes"]))
            _forget(solution)
    fitted.coefficients = np.sum([piece.transform @ piece.solution.coefficients for piece in fitted.pieces], axis=0)
    _forget(fitted)


def _agrees(solution: LikelihoodSolution, x: np.ndarray, covariance: np.ndarray) -> bool:
    found = solution.joint_covariance
    if x.shape != solution.x.shape or covariance.shape != found.shape:
        return False
    if isinstance(solution, SeparatedSolution):
        # Every estimate is on its way to infinity, so only the log-likelihood can vouch for them.
        return abs(solution.likelihood.evaluate(x).value - solution.loglik) < LOGLIK_TOLERANCE
    # Toward a maximum at infinity the search moves on, but changes nothing.
    errors, move = np.sqrt(found.diagonal()), x - solution.x
    if solution.unbounded is not None:
        move[: len(solution.unbounded)] -= solution.unbounded @ (move[: len(solution.unbounded)] @ solution.unbounded)
    near = np.abs(move) <= ESTIMATE_TOLERANCE * errors + 1e-6
    return bool(
        near.all() and (np.abs(covariance - found) <= COVARIANCE_TOLERANCE * np.outer(errors, errors) + 1e-9).all()
    )


def _forget(owner: object) -> None:
    """What it computed on first use."""
    for name in [name for name in vars(owner) if isinstance(getattr(type(owner), name, None), cached_property)]:
        delattr(owner, name)
