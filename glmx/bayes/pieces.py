"""One independent piece of a fit, as the sampler sees it: its parameters `x` and its exact likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.bayes.residuals import ResidualLikelihood, residual_side
from glmx.covariance import Covariance, GSide
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.fixed import FixedLikelihood
from glmx.fitting.laplace import Laplace
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import Quadrature, limits, nesting
from glmx.fitting.quadrature.heavy_tails import HeavyTailed
from glmx.fitting.solution import Likelihood
from glmx.fitting.starts import predictor_unit, start_coefficients, start_with_effects
from glmx.fitting.student_intercept import FIRST_DF
from glmx.inference.rows import outermost
from glmx.inference.variances import covparms


@dataclass(frozen=True)
class Term:
    """A covariance, the name that priors know it by, its free parameters in x, and its rows of `covparms`."""

    covariance: Covariance
    key: str
    parameters: slice
    labels: list[str]

    @property
    def is_effect(self) -> bool:
        return isinstance(self.covariance, GSide)

    def natural(self, x: Floats) -> Floats:
        """(draw, parameter), in the user's units."""
        free = x[:, self.parameters].reshape(len(x), self.covariance.n_groups, -1)
        return self.covariance.structure.natural(free).reshape(len(x), -1) @ self.covariance.to_user.T


class PieceModel:
    """`x` is the problem's, then the free parameters of a residual structure or the angle of a t effect's df."""

    def __init__(self, fitted: Fitted, own: FittedPiece) -> None:
        self.fitted, self.rows = fitted, own.piece.rows
        family, design = own.piece.family, own.piece.design
        self.unit = predictor_unit(family, design.response)
        self.problem = Problem.of(family, design, self.unit)
        self.parts = {name: own.piece.parts.get(name, name) for name in family.parts}
        self.effects = [effect for effect in fitted.effects if effect.solution is own.solution]
        self.nesting = nesting(self.problem.effects) if self.effects else None
        self.residual = None if design.residual is None else residual_side(design.residual, self.unit)
        self.sampled_parts = ["mean"] if self.residual else list(self.parts)

        earlier = fitted.pieces[: [piece is own for piece in fitted.pieces].index(True)]
        skipped = sum(len(piece.solution.variances.parameters) for piece in earlier)
        rows = list(zip(covparms(fitted).index[skipped:], own.solution.variances.parameters))
        self.heavy_effect = next((j for j, known in enumerate(self.effects) if known.term.structure == "t"), None)
        self.df_label = next((label for label, row in rows if row.kind == "df" and row.effect is not None), None)
        rows = [(label, row) for label, row in rows if label != self.df_label]
        self.terms = [
            Term(effect.covariance, known.key, effect.parameters, [label for label, row in rows if row.effect == j])
            for j, (effect, known) in enumerate(zip(self.problem.effects, self.effects))
        ]
        self._other_rows = [(label, row) for label, row in rows if row.effect is None]
        if self.residual:
            span = slice(self.problem.n_parameters, self.problem.n_parameters + self.residual.n_free)
            self.terms.append(Term(self.residual, "residual", span, [label for label, _ in self._other_rows]))

    @cached_property
    def rough(self) -> Floats:
        """Unlike the estimates, it is never on a bound or at infinity."""
        coefficients = start_coefficients(FixedLikelihood(self.problem))[0]
        x = start_with_effects(self.problem, coefficients)
        if self.df_label:
            return np.append(x, np.arcsin(FIRST_DF**-0.5))
        return np.concatenate([x, self.residual.start(0.7)]) if self.residual else x

    @property
    def n_parameters(self) -> int:
        """A residual structure replaces the scale, whose entry of x is idle."""
        return len(self.rough) - (self.residual is not None)

    @property
    def is_linear(self) -> bool:
        """Whether the effects are exactly normal given the data."""
        return self.problem.family.is_linear and self.heavy_effect is None

    @property
    def first_points(self) -> int | None:
        """Where the search for enough quadrature points begins. None if quadrature is not the way to integrate."""
        if self.nesting is None or self.residual or (self.is_linear and self.nesting.dimension > 1):
            return None
        points = 3 if self.is_linear else 5
        return points if self.affords(points + 2) else None

    @property
    def needs_no_points(self) -> bool:
        """Whether `likelihood(None)` is exact."""
        return not self.effects or self.is_linear

    def affords(self, points: int) -> bool:
        tree = self.nesting
        assert tree is not None
        small = tree.depth <= limits.MAX_LEVELS and tree.dimension <= limits.MAX_AUTOMATIC_DIMENSION
        return small and limits.affordable(self.problem, tree, points, automatic=True)

    def likelihood(self, points: int | None) -> Likelihood:
        """A new one, since each keeps the modes that it last found. Without `points`, Laplace's."""
        if self.residual:
            return ResidualLikelihood(self.problem, self.residual, self.unit)
        if not self.effects:
            return FixedLikelihood(self.problem)
        if points is None or self.nesting is None:
            return Laplace(self.problem)
        if self.heavy_effect is not None:
            return HeavyTailed(self.problem, self.nesting, points, self.heavy_effect)
        return Quadrature(self.problem, self.nesting, points)

    @property
    def unit_of_row(self) -> Ints:
        """Each row's place in the likelihood's `by_cluster`."""
        if self.residual or not self.effects:
            return np.arange(self.problem.n_rows)
        if self.nesting and self.first_points:
            return self.problem.effects[self.nesting.effects[0]].covariance.term.codes
        return outermost([effect.covariance.term for effect in self.problem.effects]).codes

    def coefficients(self, x: Floats) -> Floats:
        """(draw, coefficient): this piece's share of all the model's, on the user's scale."""
        values = np.zeros((len(x), len(self.fitted.names)))
        for name in self.sampled_parts:
            block = self.problem.blocks[name]
            values[:, self.fitted.positions[self.parts[name]]] = x[:, block.coefficients] @ block.basis.transform.T
        return values

    def covparms(self, x: Floats) -> dict[str, Floats]:
        values = {label: draws for term in self.terms for label, draws in zip(term.labels, term.natural(x).T)}
        if self.df_label:
            values[self.df_label] = np.sin(x[:, -1]) ** -2
        for name, (title, kind, from_predictor) in self.problem.family.constants().items():
            for label, row in self._other_rows:
                if label not in values and (row.name == title or row.kind == kind == "scale"):
                    block = self.problem.blocks[name]
                    values[label] = from_predictor(x[:, block.coefficients] @ block.basis.transform[0])
        return values
