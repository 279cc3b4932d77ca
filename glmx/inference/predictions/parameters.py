"""The parameters of a gradient: all the coefficients, then each piece's variance parameters."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from glmx.arrays import Floats, Ints
from glmx.fitted import Fitted, FittedEffect


def parameter_covariance(fitted: Fitted, covariance: Floats | None = None) -> Floats:
    """Of the parameters. A `covariance` of the coefficients, such as a sandwich, replaces the model's."""
    regressions, remainders = [np.eye(len(fitted.names))], [np.zeros_like(fitted.covariance)]
    for piece in fitted.pieces:
        estimates, own = piece.solution.variances, piece.solution.covariance
        regression = np.zeros((len(estimates.values), len(own)))
        if estimates.with_coefficients is not None and np.isfinite(own).all():
            sizes = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1.0))
            inverse = linalg.pinvh(own / np.outer(sizes, sizes)) / np.outer(sizes, sizes)
            regression = estimates.with_coefficients @ inverse
        regressions.append(regression @ from_coefficients(piece.transform))
        remainders.append(estimates.covariance - regression @ own @ regression.T)
    through = np.vstack(regressions)
    return through @ (fitted.covariance if covariance is None else covariance) @ through.T + linalg.block_diag(
        *remainders
    )


def from_coefficients(transform: Floats) -> Floats:
    """The left inverse of a piece's `transform`."""
    sizes = np.linalg.norm(transform, axis=1)
    sizes[sizes == 0] = 1.0
    return np.linalg.pinv(transform / sizes[:, None]) / sizes


def covariance_derivatives(fitted: Fitted, effect: FittedEffect) -> tuple[Ints, Floats]:
    """Where an effect's parameters are in a gradient, and the derivatives of its covariance matrices in them."""
    start = len(fitted.names)
    for piece in fitted.pieces:
        estimates = piece.solution.variances
        if piece.solution is effect.solution:
            break
        start += len(estimates.values)
    own = np.flatnonzero([parameter.effect == effect.index for parameter in estimates.parameters])
    covariance = effect.solution.problem.effects[effect.index].covariance
    return start + own, covariance.standard_matrix(estimates.values[own[: covariance.n_free]], 1)
