"""Notice a covariate whose slope within the levels of a grouping contradicts its slope between them.

The likelihood then has two peaks, however many rows there are. One takes the slope between levels, with a small
variance, and a climb from the fit without random effects ends there. The other takes the slope within, and a large
variance.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats, Ints
from glmx.fitting.products import cross_product, gram
from glmx.fitting.sparse.layout import sums_by_level
from glmx.formula.design import RandomTerm

# A contradiction strong enough to make a peak shows in a sample of whole levels, with about this many rows.
SAMPLED_ROWS = 1_500
FEWEST_SAMPLED_LEVELS = 50
# Only a covariate with more of its variation between levels than this can have two peaks.
LEAST_BETWEEN = 0.55
# A share of variation within levels that is rounding.
NONE_WITHIN = 1e-9

# For some rows: the derivative of the log density in the predictor, and its precision.
Scores = Callable[[Ints | slice], tuple[Floats, Floats]]


def step_to_within(matrix: Floats, term: RandomTerm, scores_of: Scores) -> Floats | None:
    """The change of the coefficients of `matrix` to their estimates within levels, if another peak may lie there."""
    rows, codes, n_levels = _sample(term)
    columns = np.ascontiguousarray(matrix.T[:, rows])
    if not (len(columns) and _is_mostly_between(columns, codes, n_levels)):
        return None
    scores, precisions = scores_of(rows)
    weights = np.maximum(np.bincount(codes, precisions, n_levels), 1e-300)
    means = sums_by_level(codes, n_levels, precisions, columns) / weights
    totals = np.bincount(codes, scores, n_levels)
    whole = gram(columns, precisions)
    pull = columns @ scores - means @ totals
    ridge = NONE_WITHIN * whole.trace() / len(whole) * np.eye(len(whole))
    _, step, failed = lapack.dposv(whole - cross_product(means, means, weights) + ridge, pull)
    # The gain within levels must rival the loss between them, and that loss must be what holds the estimates back.
    gain, loss = step @ pull, (step @ means) ** 2 @ weights
    return step if not failed and n_levels / 4 < gain < loss and loss > totals**2 @ (1 / weights) else None


def contrary_note(grouping: str, converged: bool) -> str:
    """`converged` is of the climb from the slopes within levels."""
    outcome = "This is the higher peak" if converged else "The climb to another, which may be higher, did not converge"
    return (
        f"The likelihood has several peaks, because a covariate has one slope within the levels of {grouping} and "
        f"another between them. {outcome}. To estimate both slopes, add the covariate's mean in each level as a term."
    )


def _sample(term: RandomTerm) -> tuple[Ints | slice, Ints, int]:
    """Rows, their levels, and the number of those."""
    n_levels = len(term.levels)
    wanted = max(FEWEST_SAMPLED_LEVELS, SAMPLED_ROWS * n_levels // len(term.codes))
    if n_levels <= 2 * wanted:
        return slice(None), term.codes, n_levels
    # Multiples of the golden ratio fall in step with no rotation of treatments.
    chosen = np.zeros(n_levels, dtype=bool)
    chosen[(np.arange(wanted) * 0.6180339887 % 1 * n_levels).astype(np.intp)] = True
    rows = np.flatnonzero(chosen.take(term.codes))
    levels = np.flatnonzero(chosen)
    return rows, np.searchsorted(levels, term.codes[rows]), len(levels)


def _is_mostly_between(columns: Floats, codes: Ints, n_levels: int) -> bool:
    """Whether some combination of the columns varies within levels, but more between them."""
    sums = sums_by_level(codes, n_levels, np.ones(len(codes)), columns)
    between = cross_product(sums, sums, 1 / np.maximum(np.bincount(codes, minlength=n_levels), 1))
    whole = gram(columns)
    whole.flat[:: len(whole) + 1] += 1e-13 * len(codes)
    shares = lapack.dsygv(between, whole, jobz="N")[0]
    return bool(((shares > LEAST_BETWEEN) & (shares < 1 - NONE_WITHIN)).any())
