"""Weighted least squares: the linear model with no random effects and independent rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from glmx.arrays import Floats, Ints
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.products import gram


class NoEffects:
    def __init__(self) -> None:
        self.sensitivity: list[Floats] = []

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        return np.zeros(1)


@dataclass(frozen=True, eq=False)
class WeightedFit(LinearFit):
    def value(self, x: Floats) -> float:
        return self.loglik - float(np.sum(self.chi_square * (1 / x**2 - 1) + self.model.df * np.log(x**2))) / 2

    def gradient(self, x: Floats) -> Floats:
        return self.chi_square / x**3 - self.model.df / x

    @cached_property
    def information(self) -> Floats:
        return 2 * self.model.df * np.eye(len(self.x))

    def solve(self, matrix: Floats) -> Floats:
        return (self.model.weights / self.unit**2)[:, None] * matrix

    @property
    def effect_errors(self) -> NoEffects:
        return NoEffects()


def fit_weighted(model: LinearModel) -> WeightedFit:
    X, weights = model.X, model.weights
    root = np.linalg.cholesky(gram(X.T, None if model.variances is None and model.freq is None else weights))
    inverse = linalg.cho_solve((root, True), np.eye(len(root)))
    coefficients = inverse @ (model.y * weights @ X)
    residuals = model.y - X @ coefficients
    # One step of refinement restores the digits that the normal equations lose.
    correction = inverse @ (residuals * weights @ X)
    squares = float(weights @ residuals**2 - np.sum((correction @ root) ** 2))
    scale = 1.0
    if model.free_scale:
        model.check_residuals(squares, float(weights @ model.y**2))
        scale = squares / model.df
    log_determinant = model.log_variances + 2 * model.reml * np.log(root.diagonal()).sum()
    loglik = -0.5 * float(log_determinant + squares / scale + model.df * np.log(2 * np.pi * scale))
    x = np.ones(model.n_variances)
    return WeightedFit(
        model, x, scale**0.5, coefficients + correction, scale * inverse, loglik, squares / scale, True, 0
    )
