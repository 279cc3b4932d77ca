"""SAS's degrees of freedom that belong to a term: containment and between-within."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from scipy import linalg

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.products import compressed
from glmx.fitting.standardize import standardize
from glmx.formula.design import Term
from glmx.formula.factors import Factor
from glmx.formula.labels import cross, factorize
from glmx.inference.contract import DegreesOfFreedom
from glmx.inference.df.strata import residual_df, touched
from glmx.inference.selections import ROWS, Rows
from glmx.inference.terms.hypotheses import Part
from glmx.inference.terms.ranks import Grouped, span

# An effect as it is written: its factors, and its covariates.
Written = tuple[frozenset[str], frozenset[str]]


def containment(part: Part) -> list[float]:
    """The least that a random effect whose name contains the term's adds to the rank of [X Z], or else n - rank."""
    fixed = part.orthonormal[0]
    random = list(_random_effects(part))
    ranks = [span(fixed, [effects for _, effects in random[:j]]).rank for j in range(len(random) + 1)]
    added = np.diff(ranks).astype(float)
    within = part.nobs - part.fitted.rank(part.name) - added.sum()
    encoder, found = part.design.encoder, []
    for term in part.terms:
        factors, covariates = _written(term, encoder.factors if encoder else {})
        holding = [df for ((theirs, slopes), _), df in zip(random, added) if factors <= theirs and covariates == slopes]
        found.append(min(holding, default=within))
    return found


def within_df(part: Part) -> float:
    """n - rank [X Z]"""
    fixed = part.orthonormal[0]
    added = span(fixed, [effects for _, effects in _random_effects(part)]).rank - span(fixed, []).rank
    return float(part.nobs - part.fitted.rank(part.name) - added)


def _written(term: Term, factors: dict[str, Factor]) -> Written:
    """A factor goes by the columns that it reads, so that C(block) and block are one."""
    columns = (name for code in term.factors for name in (factors[code].columns if code in factors else (code,)))
    return frozenset(columns), frozenset(term.covariates)


def _random_effects(part: Part) -> Iterator[tuple[Written, Grouped]]:
    for position, term in enumerate(part.design.random):
        assert term.matrix is not None
        factors = {}
        if part.design.encoder is not None:
            encoder = part.design.encoder.random[position]
            inside = encoder.effects.factors
            factors = {
                f.code: f
                for f in (*encoder.grouping.factors, *(inside.values() if isinstance(inside, dict) else inside))
            }
        for effect in term.terms:
            whole = Term("", effect.columns, effect.factors + term.grouping, effect.covariates)
            yield _written(whole, factors), Grouped(term.codes, term.matrix[:, effect.columns])


def between_within(part: Part) -> list[float]:
    """Terms that are constant within every subject share the subjects' df, and the others what is left."""
    fitted, residual = part.fitted, part.piece.design.residual
    total = residual_df(fitted, part.name)
    if fitted.clusters is None or (not fitted.effects and residual is not None and not residual.grouping):
        return [total] * len(part.terms)
    codes = fitted.clusters if part.piece.rows is None else fitted.clusters[part.piece.rows]
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    if len(first) == 1:
        return [total] * len(part.terms)
    blocks = [part.indicator_columns(position) for position in range(len(part.terms))]
    constant = [np.allclose(block, block[first][codes], rtol=1e-12, atol=0) for block in blocks]
    columns = np.hstack([np.zeros((len(first), 0)), *(block[first] for block, c in zip(blocks, constant) if c)])
    rank, n_predictors = standardize(columns).matrix.shape[1], len(part.positions)
    shares_slopes = bool(fitted.categories) and fitted.family.shares_slopes
    between = float(max(len(first) - (rank + n_predictors - 1 if shares_slopes else rank * n_predictors), 0))
    unstructured = residual is not None and residual.structure == "un" and not fitted.effects
    if unstructured:
        return [between] * len(part.terms)
    within = _divided(part, codes, first) or [0.0] * len(part.terms)
    return [between if is_constant else own or total - between for is_constant, own in zip(constant, within)]


def _divided(part: Part, subjects: Ints, first: Ints) -> list[float] | None:
    """If terms differ in the factors that vary within subjects: the df of each one's interaction with subjects."""
    if part.design.encoder is None:
        return None
    codes = {code: part.values[code] for term in part.terms for code in term.factors}
    varying = {code: factorize(own) for code, own in codes.items() if (own != own[first][subjects]).any()}
    sets = [frozenset(term.factors).intersection(varying) for term in part.terms]
    if len(set(sets) - {frozenset()}) < 2:
        return None
    cells = {
        own: Grouped(cross([factorize(subjects), *(varying[code] for code in own)])[0], np.ones((len(subjects), 1)))
        for own in {frozenset(), *sets}
    }
    fixed = part.orthonormal[0]
    added = {
        own: span(fixed, [cells[own]]).rank - span(fixed, [cells[other] for other in cells if other < own]).rank
        for own in cells
    }
    return [float(added[own]) if own and not term.covariates else 0.0 for term, own in zip(part.terms, sets)]


class TermDf:
    """A function gets the df of the term that it is about: the highest of those whose Type III hypotheses it needs."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        self.fitted, self.name = fitted, name
        self._duals: dict[str, Floats] = {}

    @cached_property
    def _parts(self) -> dict[str, Part]:
        return {name: Part(self.fitted, name) for name in self.fitted.positions}

    @cached_property
    def of_terms(self) -> dict[str, dict[str, float]]:
        rule = containment if self.name == "containment" else between_within
        return {
            name: dict(zip((term.name for term in part.terms), rule(part)))
            if name != "dispersion"
            else {term.name: residual_df(self.fitted, name) for term in part.terms}
            for name, part in self._parts.items()
        }

    def of_coefficients(self) -> Floats:
        df = np.empty(len(self.fitted.names))
        for name, part in self._parts.items():
            for term in part.terms:
                df[part.positions[:, term.columns]] = self.of_terms[name][term.name]
        return df

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        return np.concatenate([self._of(chunk, jointly=False) for chunk in which.written_out(functions)])

    def joint(self, functions: Floats) -> tuple[float, float]:
        return float(self._of(functions, jointly=True).min()), 1.0

    def _of(self, functions: Floats, jointly: bool) -> Floats:
        df = np.full(len(functions), np.inf)
        for name, rows in touched(self.fitted, functions).items():
            part, of_terms = self._parts[name], self.of_terms[name]
            own = np.full(len(rows), min(of_terms.values(), default=np.inf), dtype=float)
            if len(set(of_terms.values())) > 1:
                if name not in self._duals:
                    self._duals[name] = _to_hypotheses(part)
                for term, needed in _needed_terms(part, self._duals[name], functions[rows]):
                    own[np.full(len(rows), needed.any()) if jointly else needed] = of_terms[term.name]
            df[rows] = np.minimum(df[rows], own)
        return df


def _to_hypotheses(part: Part) -> Floats:
    """The map from a function to its coordinates in the terms' Type III hypotheses."""
    scaled = ~part.aliased / np.maximum(np.linalg.norm(part.design.matrix, axis=0), 1e-300)
    bases = [part.type3[term.name] * scaled for term in part.terms]
    bases = [basis / np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), 1e-300) for basis in bases]
    return scaled[:, None] * linalg.pinv(np.vstack(bases))


def _needed_terms(part: Part, dual: Floats, functions: Floats) -> Iterator[tuple[Term, Floats]]:
    """Each term with the functions that need it, in rising claim: covariates only set where a mean is taken."""
    shares = np.max([np.abs(compressed(functions.take(own, axis=1)) @ dual) for own in part.positions], axis=0)
    needed = shares > 1e-7 * shares.max(axis=1, keepdims=True, initial=0)
    edges = np.cumsum([len(part.type3[term.name]) for term in part.terms])
    by_term = zip(part.terms, np.split(needed, edges[:-1], axis=1))
    claims = sorted(by_term, key=lambda p: (not p[0].is_intercept, -len(p[0].covariates), len(p[0].factors)))
    return ((term, own.sum(axis=1) > 0) for term, own in claims)


def with_given_df(fitted: Fitted, rule: DegreesOfFreedom, given: Mapping[str, float]) -> TermDf:
    """The same rule, but for the mean's terms that are named."""
    if not (isinstance(rule, TermDf) or rule.name in ("residual", "none")):
        raise GlmxError(f"The {rule.name} df do not go by terms. Fit with ddfm='containment', 'bw' or 'residual'.")
    if isinstance(rule, TermDf):
        of_terms = rule.of_terms
    else:
        each = {part: np.inf if rule.name == "none" else residual_df(fitted, part) for part in fitted.positions}
        of_terms = {part: {term.name: df for term in fitted.design.parts[part].terms} for part, df in each.items()}
    for name, df in given.items():
        if name not in of_terms["mean"] or not df > 0:
            raise GlmxError(
                f"Cannot give {name!r} {df:g} df. Name a term, with df above 0: {', '.join(of_terms['mean'])}."
            )
    changed = TermDf(fitted, f"{rule.name} and given")
    changed.of_terms = of_terms | {"mean": of_terms["mean"] | dict(given)}
    return changed
