"""What every fitter returns for one `Problem`, on the fitter's standardised scale."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance import VarianceParameter
from glmx.fitting.newton import Point
from glmx.fitting.problem import Problem

ADJUSTED = (
    "Laplace's usual approximation has no maximum here: the effects reach the edge of the link's domain, or the "
    "density is not concave in them. This fit uses the expected curvature instead, which is rough: prefer "
    "method='quad' if the random terms nest, or the family's default link."
)


@dataclass(frozen=True)
class VarianceEstimates:
    """G-side parameters, then R-side, then a constant scale, in the user's units.

    Rows and columns of `covariance` are 0 for an estimate that is `at_boundary`.
    """

    parameters: tuple[VarianceParameter, ...]
    values: Floats
    covariance: Floats
    at_boundary: Bools
    # (parameter, coefficient): the covariance with the solution's coefficients; None where it is taken as 0.
    with_coefficients: Floats | None = None


class EffectErrors(Protocol):
    """The uncertainty of predicted random effects, in the user's units, with a list entry for each effect."""

    # (level, column, coefficient): how each prediction moves with the coefficients.
    sensitivity: list[Floats]

    def conditional_variance(self, codes: list[Ints], rows: list[Floats]) -> Floats:
        """Var(sum of rows[t][i] @ b[t][codes[t][i]]) for each i, given the data and all parameters; -1 adds nothing."""


class Likelihood(Protocol):
    """A marginal log-likelihood of a problem's `x`, with every constant. One thread may use it at a time."""

    @property
    def exact_information(self) -> bool:
        """Whether `evaluate` gives the observed information, rather than an approximation."""

    def evaluate(self, x: Floats) -> Point: ...

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]: ...

    def information(self, x: Floats) -> Floats:
        """The observed information."""

    def modes(self, x: Floats) -> list[Floats]:
        """Each effect's conditional modes, (level, column), in the user's units."""

    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        """Log-likelihoods and scores of the independent units: the levels of the outermost effect, or the rows."""


class Solution(ABC):
    """It pickles, and what few callers need is computed on first use."""

    problem: Problem
    method: str
    # The problem's coefficients, those of a dispersion predictor included, and their covariance.
    coefficients: Floats
    covariance: Floats
    # The maximised log-likelihood: restricted under REML, and of the pseudo-data under pseudo-likelihood.
    loglik: float
    converged: bool
    iterations: int
    notes: tuple[str, ...] = ()
    qpoints: int | None = None
    # Columns are the directions in which the coefficients' maximum lies at infinity; None if there are none.
    unbounded: Floats | None = None
    # Whether Laplace's approximation is the adjusted one, which a refit must keep to if it is to compare.
    adjusted = False

    @property
    def engine(self) -> str:
        """The method that `solve` takes for a like fit."""
        return "adjusted" if self.adjusted else self.method

    @property
    def mean_covariance(self) -> Floats:
        """A leading block of `covariance` that covers the mean's coefficients."""
        return self.covariance

    def tail_df(self, effect: int) -> float | None:
        """The degrees of freedom of a Student-t effect; None for a normal one."""
        return None

    @property
    @abstractmethod
    def variances(self) -> VarianceEstimates: ...

    @property
    @abstractmethod
    def effect_covariances(self) -> list[Floats]:
        """Each effect's covariance matrix, (group, column, column), in the user's units."""

    @property
    @abstractmethod
    def effects(self) -> list[Floats]:
        """Each effect's predictions, (level, column), in the user's units."""

    @property
    @abstractmethod
    def effect_errors(self) -> EffectErrors: ...
