"""Degrees of freedom from the strata of the design, as the data show them.

A linear function belongs to a random term's stratum if it could not be estimated were that term's effects fixed. It
gets the error df of the smallest such stratum, and otherwise the df that are left within them all. One that could
be estimated, but takes most of its information from between the term's levels, gets Satterthwaite's blend of the two.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.fitted import Fitted, FittedEffect, FittedPiece
from glmx.fitting.products import compressed
from glmx.formula.design import RandomTerm
from glmx.inference.criteria import RESTRICTED
from glmx.inference.effects import conditional_variances
from glmx.inference.selections import ROWS, Rows
from glmx.inference.terms.hypotheses import Part
from glmx.inference.terms.ranks import SPANNED, Grouped, Span, span


@dataclass(frozen=True)
class Leaning:
    """Combinations of the fixed effects that vary mostly, but not only, between a random term's levels.

    `variances` are relative to that of a comparison within levels, and `shares` of the information are from between.
    """

    directions: Floats
    variances: Floats
    shares: Floats

    def share_of(self, functions: list[Floats], which: Rows, jointly: bool) -> Floats:
        """The share of each function's information, or their average share, which does not depend on their basis."""
        along = np.hstack([own @ self.directions for own in functions])
        added, between = (np.tile(own, len(functions)) for own in (self.variances - 1, self.variances * self.shares))
        variances = sum(which.products(own, own) for own in functions) + which.products(along * added, along)
        variances = np.where(variances > 0, variances, np.inf)
        if not jointly:
            return which.products(along * between, along) / variances
        along, whole = (own / np.sqrt(variances)[:, None] for own in (along, np.hstack(functions)))
        solved, _, rank, _ = np.linalg.lstsq(whole @ whole.T + along * added @ along.T, along * between, rcond=None)
        return np.full(len(along), np.sum(solved * along) / max(rank, 1))


@dataclass(frozen=True)
class Stratum:
    """`shrinkage` is what maximum likelihood multiplies the stratum's unbiased mean square by.

    `directions` are orthonormal columns: the combinations of the fixed effects that the random term spans.
    """

    df: float
    shrinkage: float
    directions: Floats | None = None
    leaning: Leaning | None = None


@dataclass(frozen=True)
class _Source:
    """Random effects that share a variance, or `width` correlated ones for each level."""

    effects: Grouped
    width: int
    vanished: bool
    fitted: tuple[FittedEffect, ...] = ()
    columns: slice | None = None

    def leaning(self, alone: Span) -> Leaning | None:
        partly = (alone.outside >= SPANNED) & (alone.outside < 0.5)
        if not partly.any():
            return None
        within = alone.outside[partly]
        between = (1 - within) * self._unexplained()
        return Leaning(alone.directions[:, partly], 1 / (within + between), between / (within + between))

    def _unexplained(self) -> float:
        """The share of the effects' variance that the data leave: in a balanced design, the ratio of mean squares."""
        # A failed fit, or one whose effects stop at the edge of the link's domain, may have no errors for them.
        known = [e for e in self.fitted if e.solution.converged and not e.solution.problem.family.has_edge]
        ratios = [
            left / variance
            for effect in (() if self.vanished else known)
            for left, variance in zip(
                conditional_variances(effect).mean(axis=0)[self.columns], _variances(effect)[self.columns]
            )
            if variance > 0
        ]
        return float(np.fmin(np.mean(ratios), 1.0)) if ratios else 1.0


def _variances(effect: FittedEffect) -> Floats:
    return effect.covariance.diagonal(axis1=1, axis2=2).mean(axis=0)


class Strata:
    """Those of one part, the finest last."""

    def __init__(self, part: Part) -> None:
        self.part, self.solution = part, part.solution
        fixed, self.to_orthonormal = part.orthonormal
        # Further intercepts or slopes of a multinomial response use up df too.
        self.extra = part.fitted.rank(part.name) - fixed.rank
        sources = sorted(self._sources(), key=lambda source: source.effects.rank)
        spans = [span(fixed, [source.effects for source in sources[:j]]) for j in range(len(sources) + 1)]
        self.within = self._within(part.nobs - spans[-1].rank, part.nobs - spans[-1].random_rank)
        self.between: list[Stratum] = []
        for j, (source, before, after) in enumerate(zip(sources, spans, spans[1:])):
            alone = span(fixed, [source.effects]) if j else after
            df, size = after.rank - before.rank, after.random_rank - before.random_rank
            # A term that only repeats other random terms has no stratum. One that repeats fixed effects has no df.
            if df or alone.rank == fixed.rank:
                self.between.append(self._between(source, alone, df, size))

    def _between(self, source: _Source, alone: Span, df: int, size: int) -> Stratum:
        leaning = source.leaning(alone) if df else None
        if leaning is not None:
            # Covariates that are estimated between levels use up df there, as they would if constant within them.
            n_covariates = sum(len(self.part.design.names[t.columns]) for t in self.part.terms if t.covariates)
            df -= min(int(np.sum(leaning.shares > 0.5)), n_covariates, df - 1)
        shrinkage = self.within.shrinkage if source.vanished or not df else df / size
        return Stratum(max(df // source.width, min(df, 1)), shrinkage, alone.shared, leaning)

    def _sources(self) -> list[_Source]:
        part, sources = self.part, []
        for position, term in enumerate(part.design.random):
            assert term.matrix is not None
            effects = tuple(e for e in part.fitted.effects if (e.part, e.position) == (part.name, position))
            for columns in _independent_sets(term):
                matrix = term.matrix[:, columns]
                width = 1 if term.structure in ("vc", "cs") else matrix.shape[1]
                vanished = not any(_variances(effect)[columns].any() for effect in effects)
                sources.append(_Source(Grouped(term.codes, matrix), width, vanished, effects, columns))
        residual = part.piece.design.residual
        if residual is not None and residual.grouping and len(residual.levels) > 1:
            sources.append(_Source(Grouped(residual.codes, np.ones((len(residual.codes), 1))), 1, False))
        return sources

    def _within(self, df: float, size: float) -> Stratum:
        has_scale = estimates_scale(self.part.fitted.piece_of(self.part.name))
        if df - self.extra <= 0:
            # A family with a known variance needs no df to estimate it.
            return Stratum(0 if has_scale else np.inf, 1.0)
        return Stratum(df - self.extra, df / size if has_scale else 1.0)

    def of(self, functions: Floats, which: Rows, jointly: bool) -> tuple[Floats, Floats]:
        """The df and the shrinkage of each function of the model's coefficients, or of them `jointly`."""
        df, shrinkage = (np.full(which.count(functions), float(own)) for own in (self.within.df, self.within.shrinkage))
        each = [compressed(functions.take(at, axis=1)) @ self.to_orthonormal for at in self.part.positions]
        squares = sum(which.products(own, own) for own in each)
        for stratum in sorted(self.between, key=lambda stratum: -stratum.df):
            along = np.hstack([own @ stratum.directions for own in each])
            inside = which.products(along, along) > 1e-12 * squares
            inside = inside | (jointly and np.any(inside))
            if stratum.leaning is not None:
                df, shrinkage = _blend(df, shrinkage, stratum, stratum.leaning.share_of(each, which, jointly))
            df[inside], shrinkage[inside] = stratum.df, stratum.shrinkage
        return df, shrinkage


def _blend(df: Floats, shrinkage: Floats, stratum: Stratum, share: Floats) -> tuple[Floats, Floats]:
    """Satterthwaite's df for two sources of information, where most is the stratum's and that leaves fewer."""
    with np.errstate(all="ignore"):
        blended = np.rint(1 / (share**2 / stratum.df + (1 - share) ** 2 / df))
    leans = (share > 0.5) & (blended < df)
    return np.where(leans, blended, df), shrinkage + leans * share * (stratum.shrinkage - shrinkage)


def _independent_sets(term: RandomTerm) -> list[slice]:
    return [effect.columns for effect in term.terms] if term.structure == "vc" and term.terms else [slice(None)]


def estimates_scale(piece: FittedPiece) -> bool:
    """Whether the response's own variance is estimated, and not at the limit of its range."""
    estimates = piece.solution.variances
    bounds = [bound for p, bound in zip(estimates.parameters, estimates.at_boundary) if p.effect is None]
    return not all(bounds) if bounds else "dispersion" in piece.piece.family.parts


def has_ml_scale(fitted: Fitted) -> bool:
    """Whether the mean's errors rest on a scale that maximum likelihood estimates too low."""
    piece = fitted.piece_of("mean")
    is_ml = piece.solution.method not in RESTRICTED and not fitted.settings.extra_scale
    return is_ml and "dispersion" in piece.piece.family.parts and estimates_scale(piece)


def residual_df(fitted: Fitted, part: str) -> float:
    """The rows that inform a part, less its coefficients. A dispersion gets the df of the mean."""
    return Part(fitted, part).nobs - fitted.rank(part if part in ("zero", "one") else "mean")


def touched(fitted: Fitted, functions: Floats, which: Rows = ROWS) -> dict[str, Ints]:
    """For each part, the functions that involve it. One that is all zeros counts as the mean's."""
    masks = {part: which.nonzero(functions[:, own]) for part, own in fitted.positions.items()}
    masks["mean"] = masks["mean"] | ~np.any(list(masks.values()), axis=0)
    return {part: np.flatnonzero(mask) for part, mask in masks.items() if mask.any()}


class ResidualDf:
    name = "residual"

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        df = np.full(which.count(functions), np.inf)
        for part, rows in touched(self.fitted, functions, which).items():
            df[rows] = np.minimum(df[rows], residual_df(self.fitted, part))
        return df

    def joint(self, functions: Floats) -> tuple[float, float]:
        return float(self.each(functions).min()), 1.0


class DesignDf:
    """With `most`, the covariance is a sandwich: df are at most that, and no shrinkage is undone."""

    def __init__(self, fitted: Fitted, name: str, most: float | None = None) -> None:
        self.fitted, self.name, self.most = fitted, name, most

    @cached_property
    def _strata(self) -> dict[str, Strata]:
        parts = (Part(self.fitted, name) for name in self.fitted.positions)
        return {
            part.name: Strata(part)
            for part in parts
            if part.design.random or (part.name == "mean" and part.piece.design.residual is not None)
        }

    def _of(self, functions: Floats, which: Rows, jointly: bool = False) -> tuple[Floats, Floats]:
        df, shrinkage = np.full(which.count(functions), np.inf), np.ones(which.count(functions))
        for part, rows in touched(self.fitted, functions, which).items():
            own_df, own_shrinkage = (own[rows] for own in self._in_part(part, functions, which, jointly))
            fewer = own_df < df[rows]
            df[rows[fewer]], shrinkage[rows[fewer]] = own_df[fewer], own_shrinkage[fewer]
        return (df, shrinkage) if self.most is None else (np.minimum(df, self.most), np.ones(len(df)))

    def _in_part(self, part: str, functions: Floats, which: Rows, jointly: bool) -> tuple[Floats, Floats]:
        ones = np.ones(which.count(functions))
        if part in self._strata:
            df, shrinkage = self._strata[part].of(functions, which, jointly)
            return df, ones if self._strata[part].solution.method in RESTRICTED else shrinkage
        left = residual_df(self.fitted, part)
        has_scale = "dispersion" in self.fitted.piece_of(part).piece.family.parts or self.fitted.settings.extra_scale
        is_low = self.name == "design" and part == "mean" and left > 0 and has_ml_scale(self.fitted)
        factor = left / (left + self.fitted.rank(part)) if is_low else 1.0
        return ones * (left if left > 0 or has_scale else np.inf), ones * factor

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        return self._of(functions, which)[0]

    @property
    def inflates(self) -> bool:
        return self.name == "design" and self.most is None and self.fitted.method not in RESTRICTED

    def inflation(self, functions: Floats, which: Rows = ROWS) -> Floats | None:
        return self._of(functions, which)[1] ** -0.5 if self.inflates else None

    def joint(self, functions: Floats) -> tuple[float, float]:
        df, shrinkage = self._of(functions, ROWS, jointly=True)
        return float(df.min()), float(shrinkage[df == df.min()].min())
