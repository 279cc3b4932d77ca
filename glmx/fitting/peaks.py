"""Find the highest peak of a likelihood in the parameters of its covariances.

Three things stop a plain climb short. Where each position has its own standard deviation, its zero is a corner. Where
the data say little about a correlation, the likelihood often has several peaks. And random terms compete with each
other and with the noise to explain the same variation, which a peak often gives all to one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance import Covariance
from glmx.covariance.correlated import Correlated
from glmx.fitting.newton import Optimum, Point, maximize

# Each covariance, and where its free parameters are.
Placed = Sequence[tuple[Covariance, slice]]
# With a standard error of an angle or a log range above this, other peaks may be as high.
VAGUE = 0.2
# A later peak replaces an earlier one only if it is higher by this much.
HIGHER = 1e-6
# Climbs to one peak can end this far apart in log-likelihood, by the errors of their rules.
DISTINCT = 0.01
# With more rows, a lower peak is rare and a restart is not cheap.
MOST_ROWS = 500
# For each parameter. With fewer, lower peaks are not rare.
FEWEST_ROWS_EACH = 8
# Of the standard deviations that each get a start of their own.
MOST_ALONE = 6
SEVERAL_PEAKS = (
    "The likelihood has several peaks. This is the highest that a few starts found, and there may be a higher one; "
    "the data say little about a model this rich."
)


def says_peaks(notes: Sequence[str]) -> bool:
    """Whether a fit's notes report that a search met another peak."""
    return any("has several peaks" in note for note in notes)


def corners(placed: Placed, size: int) -> Bools:
    """The parameters that enter by their magnitude."""
    mask = np.zeros(size, dtype=bool)
    for covariance, own in placed:
        if isinstance(covariance.structure, Correlated) and covariance.structure.heterogeneous:
            mask[own] = covariance.proportional
    return mask


def maximize_past_corners(
    evaluate: Callable[[Floats], Point], start: Floats, placed: Placed, **options: Any
) -> Optimum:
    """`newton.maximize`, in the square roots of the parameters that have corners, which makes those smooth."""
    rooted = corners(placed, len(start))
    if not rooted.any():
        return maximize(evaluate, start, **options)

    def in_roots(z: Floats) -> Point:
        point, slopes = evaluate(np.where(rooted, z * z, z)), np.where(rooted, 2 * z, 1.0)
        information = point.information * np.outer(slopes, slopes) - np.diag(2 * rooted * point.gradient)
        return replace(point, gradient=point.gradient * slopes, information=information)

    # Zero is a stationary point, which a start must keep off.
    roots = np.where(rooted, np.sqrt(np.maximum(np.abs(start), 1e-4)), start)
    options.pop("first", None)
    found = maximize(in_roots, roots, **options)
    x = np.where(rooted, found.x**2, found.x)
    return replace(found, x=x, point=evaluate(x))


def has_peaks(placed: Placed) -> bool:
    return any(isinstance(covariance.structure, Correlated) for covariance, _ in placed)


def highest_peak(climb: Callable[[Floats], Optimum], start: Floats, first: Optimum, placed: Placed) -> Optimum:
    """`first`, which was climbed from `start`, or a higher peak if the data leave room for one."""
    best = first
    for covariance, own in placed:
        structure = covariance.structure
        if not (isinstance(structure, Correlated) and first.point.finite):
            continue
        for places in np.arange(len(start))[own].reshape(covariance.n_groups, -1):
            angles = places[structure.n_variances :]
            # Some peaks lie where the smallest of several standard deviations is zero.
            origins = [start, best.x] if structure.heterogeneous else [start]
            others = structure.other_angles() if _in_doubt(best, structure, places) else ()
            for origin, other in product(origins, others):
                x = np.where(origin == 0, 0.1 * start, origin)
                x[angles] = other
                found = climb(x)
                margin = -HIGHER if found.converged and not best.converged else HIGHER + best.point.noise
                if (found.converged or not best.converged) and found.point.value > best.point.value + margin:
                    best = found
            # These correlations stay where they are best while the others are searched.
            start = start.copy()
            start[angles] = best.x[angles]
    return best


def _in_doubt(optimum: Optimum, structure: Correlated, places: Ints) -> bool:
    if structure.always_has_peaks or not optimum.converged:
        return True
    if structure.boundary(structure.snap(optimum.x[places], 1e-3))[0].any():
        return True
    information = optimum.point.information
    variances = np.linalg.pinv(information + 1e-6 * np.eye(len(information)), hermitian=True).diagonal()
    return bool((np.abs(variances[places[structure.n_variances :]]) > VAGUE**2).any())


def deviations(placed: Placed, x: Floats) -> Floats:
    """`x`, with 0 for each parameter that does not grow in proportion to the random effects."""
    sds = np.zeros(len(x))
    for covariance, own in placed:
        sds[own] = x[own] * covariance.proportional
    return sds


def other_shares(placed: Placed, usual: Floats, less_noise: Floats) -> Iterator[Floats]:
    """Starts with small effects, with large ones, with each alone, and with other correlations."""
    sds = deviations(placed, usual)
    yield usual - 0.95 * sds
    yield usual + sds + less_noise
    places = np.flatnonzero(sds)
    for place in places[:MOST_ALONE] if len(places) > 1 else ():
        alone = np.arange(len(sds)) == place
        yield usual + sds * np.where(alone, 2.0, -0.8) + less_noise / 2 * (alone | (sds == 0))
    yield from _other_correlations(placed, usual + sds + less_noise / 2)


def _other_correlations(placed: Placed, start: Floats) -> Iterator[Floats]:
    covariances = np.zeros(len(start))
    for covariance, own in placed:
        if isinstance(structure := covariance.structure, Correlated):
            for angles in structure.other_angles():
                x = start.copy()
                x[own].reshape(covariance.n_groups, -1)[:, structure.n_variances :] = angles
                yield x
        else:
            covariances[own] = (start[own] == 0) * start[own].max()
    if covariances.any():
        yield from (start + covariances, start - covariances)
