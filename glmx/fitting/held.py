"""Maximum likelihood with some variance parameters held at given values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import optimize

from glmx.arrays import Bools, Floats
from glmx.covariance import VarianceParameter
from glmx.errors import GlmxError
from glmx.fitting.fixed import FixedLikelihood
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.newton import Optimum, Point, maximize
from glmx.fitting.quadrature import Quadrature
from glmx.fitting.solution import ADJUSTED, EffectErrors


def padded(hold: tuple[float, ...], size: int) -> Floats:
    """A value for each parameter, NaN for one that is free."""
    if len(hold) > size:
        raise GlmxError(f"{len(hold)} values are given to hold, but the model has {size} covariance parameters.")
    return np.pad(np.array(hold, dtype=float), (0, size - len(hold)), constant_values=np.nan)


@np.errstate(all="ignore")
def matching(function: Callable[[Floats], tuple[Floats, Floats]], targets: Floats, start: Floats) -> Floats:
    """Where a function that also gives its Jacobian comes nearest to `targets`."""
    sizes = np.where(targets == 0, 1.0, np.abs(targets))
    return optimize.least_squares(
        lambda x: (function(x)[0] - targets) / sizes,
        start,
        lambda x: function(x)[1] / sizes[:, None],
        gtol=None,
        xtol=1e-14,
        max_nfev=500,
    ).x


def with_variances(solution: LikelihoodSolution, x: Floats, free: Bools, targets: Floats) -> Floats:
    """`x`, with its `free` entries set so that the variance parameters are the `targets` that are not NaN."""
    x, given = x.copy(), ~np.isnan(targets)

    def natural(values: Floats) -> tuple[Floats, Floats]:
        x[free] = values
        found, jacobian = solution.natural_at(x)
        return found[given], jacobian[given][:, free]

    if free.any():
        x[free] = matching(natural, targets[given], x[free])
    return x


class HeldSolution(LikelihoodSolution):
    """Held parameters have no errors, and add nothing to those of the others."""

    def __init__(self, free: LikelihoodSolution, hold: tuple[float, ...], maxiter: int) -> None:
        targets = padded(hold, len(free.variances.values))
        self.held = ~np.isnan(targets)
        if any(label.kind == "df" for label, held in zip(free.variances.parameters, self.held) if held):
            raise GlmxError("hold= cannot fix the df of a t intercept. Give it in the formula, as in t(1|g, df=4).")
        x, self.moving = _moved_to(free, targets, self.held)
        likelihood, moving = free.likelihood, self.moving
        if isinstance(likelihood, Quadrature):
            likelihood.moving_nodes = likelihood.can_move_nodes

        def evaluate(own: Floats) -> Point:
            x[moving] = own
            point = likelihood.evaluate(x.copy())
            return replace(point, gradient=point.gradient[moving], information=point.information[moving][:, moving])

        found = maximize(
            evaluate, x[moving], approximate=not isinstance(likelihood, FixedLikelihood), max_iterations=maxiter
        )
        x[moving] = found.x
        self.adjusted = free.adjusted
        self._settle(free, replace(found, x=x, point=likelihood.evaluate(x)), (ADJUSTED,) * free.adjusted)

    def _settle(self, like: LikelihoodSolution, optimum: Optimum, notes: tuple[str, ...] = ()) -> None:
        # A fit of the free kind at the same point knows the distribution of the effects.
        self.unheld = unheld = like.at(optimum)
        optimum = replace(optimum, x=unheld.x)
        notes += unheld.distribution_notes
        super().__init__(like.problem, like.method, like.likelihood, optimum, notes, like.qpoints, unheld.information)

    def at(self, optimum: Optimum) -> HeldSolution:
        other = object.__new__(HeldSolution)
        other.held, other.moving = self.held, self.moving
        other._settle(self.unheld, optimum)
        return other

    def tail_df(self, effect: int) -> float | None:
        return self.unheld.tail_df(effect)

    def _other_variances(self) -> list[tuple[VarianceParameter, float, float, bool]]:
        return self.unheld._other_variances()

    @cached_property
    def effect_errors(self) -> EffectErrors:
        return self.unheld.effect_errors

    def _invert(self, information: Floats) -> Floats:
        both = np.outer(self.moving, self.moving)
        return super()._invert(np.where(both, information, np.eye(len(both)))) * both

    def natural(self) -> tuple[list[VarianceParameter], Floats, Floats, list[Bools]]:
        labels, values, jacobian, at_boundary = super().natural()
        return labels, values, jacobian, [np.concatenate(at_boundary) | self.held]


def _moved_to(solution: LikelihoodSolution, targets: Floats, held: Bools) -> tuple[Floats, Bools]:
    """A point at which the held parameters have their values, and the entries that can move without changing them."""
    x, k = solution.x.copy(), solution.problem.n_coefficients
    # At zero, an entry would hide what it acts on.
    x[k:] = np.where(np.abs(x[k:]) < 0.05, 0.3, x[k:])
    fixed = np.abs(solution.natural_at(x)[1][held]).max(axis=0) > 1e-12
    if fixed.sum() != held.sum():
        raise GlmxError("By this method, these parameters of a structure cannot be held alone. Hold all, or none.")
    return with_variances(solution, x, fixed, targets), ~fixed
