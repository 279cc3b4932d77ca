"""What to try when the usual engine for a mixed model does not converge."""

from __future__ import annotations

from glmx.arrays import Floats
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start
from glmx.fitting.panels.fit import fit_panels, suits_panels
from glmx.fitting.quadrature import Nesting


def rescued(
    failed: LikelihoodSolution, nesting: Nesting | None, start: Floats | None, method: str, maxiter: int
) -> LikelihoodSolution:
    """A converged fit by a slower engine that `method` allows, or else `failed`."""
    problem = failed.problem
    first = default_start(problem) if start is None else start
    if nesting is not None and suits_panels(problem, nesting):
        found = fit_panels(problem, nesting, [failed.x, first], maxiter)
        if found.converged:
            return found
    return failed
