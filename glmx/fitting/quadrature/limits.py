"""How many points quadrature starts with, and how many it can afford."""

import math
from itertools import pairwise

import numpy as np

from glmx.covariance.correlated import Autoregressive
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature.tree import Nesting

# Points are added until the log-likelihood moves less than this: half the 1e-4 promised, as more would move it too.
STABLE = 5e-5
# If the most points that can be afforded still move it this much, the fit has not converged.
ROUGH = 0.01
# With more rows, the last hundredth of a log-likelihood is not worth the time that panels take.
MOST_ROUGH_ROWS = 2000
MAX_POINTS = 301
MAX_LEVELS = 3
MAX_LEVEL_DIMENSION = 4
# Effects on one row, over all levels, that method="auto" takes on.
MAX_AUTOMATIC_DIMENSION = 4
MAX_BYTES = 3e9
# Evaluations of the density in a pass over the data, in several dimensions: at most so many for method="auto" to
# start on quadrature, and for points to be added.
MAX_STARTING_WORK = 6e7
MAX_AUTOMATIC_WORK = 4e8
MAX_AUTOMATIC_NODES = 51_000
SEQUENCE = (3, 5, 7, 9, 11, 15, 21, 31, 45, 67, 101, 151, 227, MAX_POINTS)


def first_points(nesting: Nesting) -> int:
    return {1: 9, 2: 7}.get(nesting.dimension, 5)


def more_points(points: int) -> int:
    return dict(pairwise(SEQUENCE)).get(points, math.ceil(1.3 * points))


def batch_rows(nesting: Nesting) -> int:
    """Rows in one thread's job. It does not depend on the threads, so neither does the order of any sum."""
    return 12_288 // 5 ** (nesting.dimension - 1) + 1


def affordable(problem: Problem, nesting: Nesting, points: int, automatic: bool = False) -> bool:
    nodes = float(points) ** nesting.dimension
    rows = min(batch_rows(nesting), problem.n_rows)
    if rows < problem.n_rows:
        rows = max(np.bincount(nesting.levels[0], np.diff(nesting.starts)).max(), rows)
    leaves = rows * (len(nesting.starts) - 1) / problem.n_rows
    size = 8 * nodes * (rows * (problem.density.kernel().n_outputs + 1) + 2 * leaves * (problem.n_parameters + 8))
    # At the edge of a link's domain the rule converges so slowly that a finer grid is not worth its cost.
    most = MAX_AUTOMATIC_NODES // (10 if problem.family.has_edge else 1)
    work = _work(problem, nesting, points)
    too_slow = automatic and (nodes > most or work > MAX_AUTOMATIC_WORK or _outrun(problem, nesting, nodes, work))
    return points <= MAX_POINTS and size <= MAX_BYTES and not too_slow


def _outrun(problem: Problem, nesting: Nesting, nodes: float, work: float) -> bool:
    """Whether panels would be quicker than so fine a product of rules."""
    if nodes <= MAX_AUTOMATIC_NODES / 10 or problem.n_rows > MOST_ROUGH_ROWS:
        return False
    if nesting.dimension == 2:
        return all(effect.covariance.term.structure != "t" for effect in problem.effects)
    return work > MAX_AUTOMATIC_WORK / 16 and is_chain(problem)


def is_chain(problem: Problem) -> bool:
    covariance = problem.effects[0].covariance
    plain = type(covariance.structure) is Autoregressive and covariance.n_groups == 1
    return plain and len(problem.effects) == 1 and covariance.term.positions is not None


def suits_default(problem: Problem, nesting: Nesting) -> bool:
    """Whether quadrature is quick enough to be chosen unasked."""
    return nesting.dimension <= MAX_AUTOMATIC_DIMENSION and _work(problem, nesting, 7) <= MAX_STARTING_WORK


def _work(problem: Problem, nesting: Nesting, points: int) -> float:
    """Each node costs more as the dimension grows. One dimension is always affordable."""
    return float(points) ** nesting.dimension * problem.n_rows * (nesting.dimension - 1)
