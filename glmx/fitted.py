"""A fitted model on the user's scale: the solutions of its pieces, put together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmx.arrays import Bools, Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import At, Family, Piece
from glmx.fitting.categorical import category_positions
from glmx.fitting.exact_fit import refuse_exact_fit
from glmx.fitting.methods import PSEUDO, Settings, resolve_method, solve
from glmx.fitting.problem import total_offset
from glmx.fitting.separation import separation_notes
from glmx.fitting.solution import Solution
from glmx.fitting.warm import WarmStart
from glmx.formula.design import Design, RandomTerm, enclosing_levels
from glmx.jit import serial_blas


@dataclass(frozen=True)
class FittedPiece:
    """`transform` takes the solution's coefficients to their share of the model's."""

    piece: Piece
    solution: Solution
    transform: Floats


@dataclass(frozen=True)
class FittedEffect:
    """The `position`-th random term of a part, which is effect `index` of `solution`; `key` names it in `cov_re`."""

    key: str
    part: str
    position: int
    term: RandomTerm
    solution: Solution
    index: int
    # The one linear predictor of a generalized logit that it enters; None if it enters all of its part's.
    category: int | None = None

    @property
    def df(self) -> float | None:
        """Of a Student-t intercept, whose `covariance` is its squared scale. None for normal effects."""
        return self.solution.tail_df(self.index)

    @property
    def predictions(self) -> Floats:
        return self.solution.effects[self.index]

    @property
    def covariance(self) -> Floats:
        """(group, column, column)"""
        return self.solution.effect_covariances[self.index]


def prefixed(part: str, name: str) -> str:
    return name if part == "mean" else f"{part}_{name}"


class Fitted:
    """Every coefficient of every part in one vector, in which `positions` finds a part.

    An aliased coefficient is 0 with no variance. A linear function is estimable if it is orthogonal to the columns
    of `null_space`, and has a finite estimate if it is orthogonal to those of `unbounded`.
    """

    @serial_blas
    def __init__(
        self, family: Family, design: Design, settings: Settings, starts: Sequence[Floats | WarmStart | None] = ()
    ) -> None:
        """Fit the model. `family` is what `for_data` returned, and `starts` has a like fit's `x` for each piece."""
        self.family, self.design, self.settings = family, design, settings
        method = resolve_method(family, design, settings)
        pieces = family.split(design)
        solutions = [
            solve(piece.family, piece.design, method, settings, start)
            for piece, start in zip(pieces, starts or [None] * len(pieces))
        ]
        for solution in solutions:
            if not (settings.hold or (solution.converged and solution.unbounded is None)):
                refuse_exact_fit(solution.problem, solution.problem.n_rows == design.n_rows)
        self._assemble(pieces, solutions)
        if settings.hold:
            _check_held(solutions, np.array(settings.hold))

    def with_solutions(self, solutions: Sequence[Solution]) -> Fitted:
        """The same model, with other solutions of its pieces."""
        other = object.__new__(Fitted)
        other.family, other.design, other.settings = self.family, self.design, self.settings
        other._assemble([fitted.piece for fitted in self.pieces], solutions)
        return other

    def _assemble(self, pieces: Sequence[Piece], solutions: Sequence[Solution]) -> None:
        blocks = {
            piece.parts.get(name, name): (j, block)
            for j, (piece, solution) in enumerate(zip(pieces, solutions))
            for name, block in solution.problem.blocks.items()
        }
        self.names: list[str] = []
        self.positions: dict[str, slice] = {}
        for part in self.family.parts:
            names = [prefixed(part, name) for name in blocks[part][1].names]
            self.positions[part] = slice(len(self.names), len(self.names) + len(names))
            self.names += names
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise GlmxError(f"Two coefficients would both be named {twice!r}. Rename that column of the data.")
        size = len(self.names)
        transforms = [np.zeros((size, len(solution.coefficients))) for solution in solutions]
        self.aliased: Bools = np.zeros(size, dtype=bool)
        null_space = np.zeros((size, size))
        for part, (j, block) in blocks.items():
            own = self.positions[part]
            transforms[j][own, block.coefficients] = block.basis.transform
            self.aliased[own] = block.basis.aliased
            null_space[own, own][:, block.basis.aliased] = block.basis.null_space
        self.null_space: Floats = null_space[:, self.aliased]
        self.pieces = tuple(map(FittedPiece, pieces, solutions, transforms))
        self.coefficients: Floats = sum(t @ s.coefficients for t, s in zip(transforms, solutions))  # type: ignore[assignment]
        self.unbounded: Floats = np.hstack([_unbounded(piece) for piece in self.pieces])
        self.loglik = float(sum(s.loglik + piece.total_log_jacobian for piece, s in zip(pieces, solutions)))
        self.converged = all(solution.converged for solution in solutions)

    @cached_property
    def covariance(self) -> Floats:
        return sum(piece.transform @ piece.solution.covariance @ piece.transform.T for piece in self.pieces)  # type: ignore[return-value]

    @property
    def mean_covariance(self) -> Floats:
        """The mean's block of `covariance`, which a linear fit has without the information of its variances."""
        piece = self.piece_of("mean")
        known = piece.solution.mean_covariance
        transform = piece.transform[self.positions["mean"], : len(known)]
        return transform @ known @ transform.T

    @property
    def method(self) -> str:
        """The least exact of the pieces' methods."""
        used = {piece.solution.method for piece in self.pieces}
        return next(method for method in (*PSEUDO, "laplace", "quad", "reml", "ml") if method in used)

    @property
    def is_adjusted(self) -> bool:
        """Whether a piece has the adjusted Laplace approximation, which compares only with its like."""
        return any(piece.solution.adjusted for piece in self.pieces)

    @property
    def is_pseudo(self) -> bool:
        return self.method in PSEUDO

    @cached_property
    def nobs(self) -> float:
        """Rows, each counted as often as its frequency."""
        total = self.design.n_rows if self.design.freq is None else float(self.design.freq.sum())
        return int(total) if total == int(total) else total

    def rank(self, part: str) -> int:
        return int((~self.aliased[self.positions[part]]).sum())

    @property
    def categories(self) -> tuple[str, ...] | None:
        """The labels of the K - 1 linear predictors of a multinomial response; None for other families."""
        return self.family.categories

    def category_positions(self, part: str = "mean") -> Ints:
        """The part's j-th linear predictor is its design's `matrix @ coefficients[positions[j]]`."""
        own = np.arange(len(self.names))[self.positions[part]]
        return own[category_positions(self.family, len(self.design.parts[part].names)) if self.categories else None]

    def piece_of(self, part: str) -> FittedPiece:
        return next(p for p in self.pieces if part in (p.piece.parts.get(name, name) for name in p.piece.family.parts))

    @cached_property
    def effects(self) -> tuple[FittedEffect, ...]:
        found = []
        for fitted in self.pieces:
            piece, index = fitted.piece, 0
            for name, category in piece.family.effect_carriers:
                part = piece.parts.get(name, name)
                suffix = "" if category is None else f"[{(self.categories or ())[category]}]"
                for position, term in enumerate(self.design.parts[part].random):
                    key = prefixed(part, term.name) + suffix
                    found.append(FittedEffect(key, part, position, term, fitted.solution, index, category))
                    index += 1
        return tuple(found)

    @cached_property
    def clusters(self) -> Ints | None:
        """Each row's independent unit: its level of the grouping that holds all others. None if there is none."""
        terms = [effect.term for effect in self.effects] + ([self.design.residual] if self.design.residual else [])
        if not terms:
            return None
        outer = min(terms, key=lambda term: len(term.levels))
        if any(enclosing_levels(term.codes, len(term.levels), outer.codes) is None for term in terms):
            return None
        return outer.codes

    def at_data(self, with_effects: bool = True) -> At:
        """Each part's linear predictor on the rows of the fit, with the predicted effects or with none."""
        design = self.design
        at = {"trials": 1.0 if design.response.trials is None else design.response.trials}
        etas = {}
        for part in self.positions:
            offset = total_offset(self.family, part, design.parts[part].offset, design.weights)
            fixed = self.coefficients[self.category_positions(part)] @ design.parts[part].matrix.T
            etas[part] = fixed + (0.0 if offset is None else offset)
        for effect in self.effects if with_effects else ():
            shift = np.einsum("ij,ij->i", np.asarray(effect.term.matrix), effect.predictions[effect.term.codes])
            etas[effect.part][slice(None) if effect.category is None else effect.category] += shift
        return at | {part: eta.T if self.categories else eta[0] for part, eta in etas.items()}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = list(self.design.notes)
        if not self.converged:
            notes.insert(
                0, "The fit DID NOT CONVERGE: do not report its numbers. Try a simpler model or another method."
            )
        if self.aliased.any():
            names = ", ".join(name for name, aliased in zip(self.names, self.aliased) if aliased)
            notes.append(
                f"Aliased, and so set to 0 with no error (an empty cell, or a column that others determine): {names}."
            )
        for fitted in self.pieces:
            piece = fitted.piece
            own = [piece.parts.get(name, name) for name in piece.family.parts]
            where = "" if "mean" in own else f"In the {' and '.join(own)} part: "
            said = (*fitted.solution.notes, *separation_notes(fitted.solution, self.design, piece.rows, piece.parts))
            notes += [where + note for note in said]
        return tuple(notes)


def _check_held(solutions: list[Solution], hold: Floats) -> None:
    if len(solutions) > 1:
        raise GlmxError("Parameters cannot be held in a model whose parts are fitted apart. Leave them free.")
    estimates = solutions[0].variances
    for label, value, wanted in zip(estimates.parameters, estimates.values, hold):
        if abs(value - wanted) > 1e-6 * abs(wanted) + 1e-10:
            raise GlmxError(f"This method cannot hold {label.name} at {wanted:g}. Check the value, or use another.")


def _unbounded(fitted: FittedPiece) -> Floats:
    if fitted.solution.unbounded is None:
        return np.zeros((len(fitted.transform), 0))
    directions = fitted.transform @ fitted.solution.unbounded
    return directions * (np.abs(directions) > 1e-5 * np.abs(fitted.transform).sum(axis=1, keepdims=True))
