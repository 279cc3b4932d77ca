"""Start a fit from a like one, whose rows, and so whose standardised scale, may differ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmx.arrays import Bools, Floats
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.problem import Problem
from glmx.fitting.solution import Solution

# Another machine or release may stop its search elsewhere, by at most so many standard errors.
ESTIMATE_TOLERANCE = 0.005


@dataclass(frozen=True)
class WarmStart:
    """Each block's coefficients on the user's scale with its aliased ones marked, and the effects' free parameters."""

    blocks: dict[str, tuple[Floats, Bools]]
    free: Floats
    points: int | None

    @classmethod
    def of(cls, solution: Solution) -> WarmStart | None:
        """None for an estimate at infinity or on a boundary, where the likelihood is too flat to climb from."""
        if not isinstance(solution, LikelihoodSolution) or solution.unbounded is not None:
            return None
        if solution.variances.at_boundary.any():
            return None
        problem, x = solution.problem, solution.x
        return cls(users_blocks(problem, x), x[problem.n_coefficients :], solution.qpoints)

    def on(self, problem: Problem) -> Floats | None:
        """None if other columns are aliased there."""
        x = np.concatenate([np.zeros(problem.n_coefficients), self.free])
        for name, block in problem.blocks.items():
            values, aliased = self.blocks[name]
            if not np.array_equal(aliased, block.basis.aliased):
                return None
            x[block.coefficients] = np.linalg.solve(block.basis.transform[~aliased], values[~aliased])
        return x


class Saved(WarmStart):
    """The estimates of a linear or linearised fit, which is rebuilt at them with no search.

    `free` holds its rows of `covparms`. A constant dispersion is among those, and its block may be NaN.
    """


def users_blocks(problem: Problem, x: Floats) -> dict[str, tuple[Floats, Bools]]:
    return {name: (b.basis.transform @ x[b.coefficients], b.basis.aliased) for name, b in problem.blocks.items()}
