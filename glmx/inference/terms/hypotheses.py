"""The linear functions that test each term of a predictor: SAS's Types I and III.

Both are defined on the design with a column for every level, so the coding of the fit does not enter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError, suggestion
from glmx.fitted import Fitted
from glmx.fitting.products import compressed
from glmx.fitting.standardize import standardize
from glmx.formula.layout import Layout
from glmx.inference.contract import exact_product
from glmx.inference.terms.cells import cells_of, coded, contains
from glmx.inference.terms.ranks import Orthonormal

ROUNDING = 1e-9


class Part:
    """One predictor on the rows that inform it. Its functions are rows over the columns of its `design`."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        if name not in fitted.positions:
            raise GlmxError(f"This model has no part {name!r}. {suggestion(name, fitted.positions)}")
        self.fitted, self.name = fitted, name
        fitted_piece = fitted.piece_of(name)
        self.piece, self.solution = fitted_piece.piece, fitted_piece.solution
        self.own_name = next(own for own in self.piece.family.parts if self.piece.parts.get(own, own) == name)
        self.design = self.piece.design.parts[self.own_name]
        self.terms = self.design.terms
        self.positions = fitted.category_positions(name)
        self.aliased = fitted.aliased[self.positions[0]]

    @property
    def nobs(self) -> float:
        design = self.piece.design
        return float(design.n_rows if design.freq is None else design.freq.sum())

    def on_coefficients(self, functions: Floats) -> Floats:
        """As functions of all the model's coefficients: once for each category that has its own."""
        _, distinct = np.unique(self.positions[:, functions.any(axis=0)], axis=0, return_index=True)
        full = np.zeros((len(distinct), len(functions), len(self.fitted.names)))
        for own, positions in zip(full, self.positions[np.sort(distinct)]):
            own[:, positions] = functions
        return full.reshape(-1, len(self.fitted.names))

    @cached_property
    def orthonormal(self) -> tuple[Orthonormal, Floats]:
        """Orthonormal columns that span the design, and the matrix that the design is multiplied by to give them."""
        basis = (
            standardize(self.design.matrix)
            if self.fitted.categories
            else self.solution.problem.blocks[self.own_name].basis
        )
        root = np.linalg.cholesky(basis.gram * len(basis.matrix))
        inverse = linalg.solve_triangular(root, np.eye(len(root)), lower=True).T if len(root) else root
        return Orthonormal(compressed(basis.matrix.T), inverse), basis.transform @ inverse

    @cached_property
    def values(self) -> dict[str, Floats | Ints]:
        """Each factor of the formula on the part's rows."""
        assert self.design.encoder is not None
        values, rows = self.design.encoder.evaluate(self.fitted.design.frame), self.piece.rows
        return values if rows is None else {code: value[rows] for code, value in values.items()}

    @cached_property
    def _indicators(self) -> Layout | None:
        """None where the design is its own: it came from arrays, or has no factors."""
        encoder = self.design.encoder
        if encoder is None or not any(term.factors for term in self.terms):
            return None
        return encoder.indicator_layout(self.values)

    def indicator_columns(self, position: int) -> Floats:
        """A term's columns, one for each of its cells."""
        if self._indicators is None:
            return self.design.matrix[:, self.terms[position].columns]
        return self._indicators.assemble_term(position, self.values, len(self.design.matrix))

    def _contrasts(self, position: int) -> Floats:
        """What a term's indicator columns are multiplied by to give its columns in the design."""
        encoder, term = self.design.encoder, self.terms[position]
        if self._indicators is None or encoder is None:
            return np.eye(term.columns.stop - term.columns.start)
        return coded(encoder, position, cells_of(self._indicators, position))

    @cached_property
    def type3(self) -> dict[str, Floats]:
        """Estimable, zero on all terms that do not contain the term, and orthogonal to the tests of those that do."""
        if not self.terms:
            return {}
        null_spaces = self._null_spaces()
        contrasts = [self._contrasts(position) for position in range(len(self.terms))]
        found = {}
        for position, term in enumerate(self.terms):
            above = [] if self._indicators is None else [j for j, t in enumerate(self.terms) if contains(t, term)]
            weights = _type3_weights(null_spaces[position], [null_spaces[j] for j in above])
            functions = np.zeros((len(weights[0]), len(self.design.names)))
            for j, own in zip([position, *above], weights):
                functions[:, self.terms[j].columns] = exact_product(own, contrasts[j], ROUNDING)
            found[term.name] = functions
        return found

    def _null_spaces(self) -> list[Floats]:
        """Each term's rows of a basis for the dependencies among all the indicator columns."""
        # Coordinates in the design's span show the same dependencies, unless a contrast leaves some levels out.
        layout = None if self.design.encoder is None else self.design.encoder.layout
        codings = [c for blocks in (layout.blocks if layout else ()) for block in blocks for c in block.codings]
        narrow = any(c.matrix is not None and c.matrix.shape[1] < len(c.matrix) - 1 for c in codings)
        columns = (self.indicator_columns(position) for position in range(len(self.terms)))
        span = self.orthonormal[0]
        blocks = [own if narrow or not span.rank else span.coordinates(compressed(own.T)).T for own in columns]
        null_space = standardize(np.hstack(blocks)).null_space
        return np.split(null_space, np.cumsum([block.shape[1] for block in blocks])[:-1])

    def type1(self, order: Sequence[str] | None = None) -> dict[str, Floats]:
        """Each term adjusted for those before it, as in a least-squares fit with the rows' weights."""
        positions = self._in_order(order)
        if not positions:
            return {}
        design = self.piece.design
        weights = np.prod([w for w in (np.ones(design.n_rows), design.weights, design.freq) if w is not None], axis=0)
        span = self.orthonormal[0]
        if np.ptp(weights):
            weighted = np.linalg.qr((span.combine(np.eye(span.rank)) * np.sqrt(weights)).T)[0]
            span = Orthonormal(weighted.T * np.sqrt(weights), np.eye(span.rank))
        blocks = [span.coordinates(compressed(self.indicator_columns(position).T)).T for position in positions]
        owners = np.repeat(positions, [block.shape[1] for block in blocks])
        kept = ~standardize(np.hstack(blocks)).aliased
        coordinates = span.coordinates(compressed(self.design.matrix.T)).T
        functions = np.linalg.qr(np.hstack(blocks)[:, kept])[0].T @ coordinates
        functions[np.abs(functions) < 1e-12 * np.linalg.norm(coordinates, axis=0)] = 0
        return {self.terms[position].name: functions[owners[kept] == position] for position in positions}

    def _in_order(self, order: Sequence[str] | None) -> list[int]:
        """The intercept, then `order`; without one, as written, though patsy's coding puts interactions last."""
        names, encoder = [term.name for term in self.terms], self.design.encoder
        first = [j for j, term in enumerate(self.terms) if term.is_intercept]
        rest = [j for j in range(len(names)) if j not in first]
        if order is not None:
            if sorted(order) != sorted(names[j] for j in rest):
                raise GlmxError(f"order must list each term once: {', '.join(names[j] for j in rest)}.")
            return first + [names.index(name) for name in order]
        if encoder is None or any(block.last_varies_fastest for blocks in encoder.layout.blocks for block in blocks):
            return first + rest
        written, products = list(encoder.factors), encoder.layout.products
        return first + sorted(rest, key=lambda j: (len(products[j]), sorted(map(written.index, products[j]))))


def _type3_weights(own: Floats, above: list[Floats]) -> list[Floats]:
    """Weights on a term's indicators and on those of each term that contains it, from their rows of the null space.

    The weights must annul the null space. Of those that do, the shortest on the containing terms are the ones
    orthogonal to those terms' own hypotheses.
    """
    stacked = np.vstack([own, *above])
    lengths = np.linalg.norm(stacked, axis=0)
    stacked = stacked[:, lengths > 0] / lengths[lengths > 0]
    own, rest = stacked[: len(own)], stacked[len(own) :]
    inverse = linalg.pinv(rest, atol=1e-7) if rest.size else rest.T
    left, sizes, _ = np.linalg.svd(own - own @ inverse @ rest, full_matrices=False)
    weights = _annulling(left[:, sizes > 1e-7])
    others = -weights @ own @ inverse
    others[np.abs(others) < ROUNDING] = 0
    return [weights, *np.split(others, np.cumsum([len(block) for block in above])[:-1], axis=1)]


def _annulling(directions: Floats) -> Floats:
    """A basis of the rows orthogonal to `directions`. As in SAS, the last entries depend on the earlier ones."""
    size, rank = directions.shape
    if not rank:
        return np.eye(size)
    rows = np.where(np.abs(directions) > ROUNDING, directions, 0.0)
    dependent = ~standardize(rows[::-1].T).aliased[::-1]
    weights = np.eye(size)[~dependent]
    weights[:, dependent] = -np.linalg.solve(rows[dependent].T, rows[~dependent].T).T
    return np.where(np.abs(weights) > ROUNDING, weights, 0.0)
