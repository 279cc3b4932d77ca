"""A contract whose coefficients are LS-means or other estimates, so that comparing them never touches the model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from glmx.arrays import Floats, Ints
from glmx.fitted import Fitted
from glmx.fitting.products import compressed
from glmx.inference.contract import Contract, DegreesOfFreedom, exact_product, inflation
from glmx.inference.df.by_term import TermDf
from glmx.inference.selections import ROWS, Pairs, Rows

NON_ESTIMABLE, INFINITE = "non-estimable", "infinite"
NO_DF = "no error df"


@dataclass
class Through:
    """The model's rule, for functions of `rows` of its coefficients; or one `fixed` number."""

    name: str
    rule: DegreesOfFreedom
    rows: Floats
    fixed: float | None = None

    def _on_model(self, functions: Floats) -> tuple[Floats, Rows]:
        if pairs := Pairs.among(functions):
            # What the rows share drops out of every difference, and would only add rounding.
            return exact_product(compressed(np.eye(len(self.rows)) - np.eye(1, len(self.rows))), self.rows), pairs
        return exact_product(functions if sparse.issparse(functions) else compressed(functions), self.rows), ROWS

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        if self.fixed is not None:
            return np.full(functions.shape[0], float(self.fixed))
        rows, which = self._on_model(which.of(functions))
        return np.where(which.nonzero(rows), self.rule.each(rows, which), np.nan) if len(rows) else np.zeros(0)

    def inflation(self, functions: Floats, which: Rows = ROWS) -> Floats | None:
        inflates = getattr(self.rule, "inflates", False) and not self.fixed
        return inflation(self.rule, *self._on_model(which.of(functions))) if inflates else None

    def joint(self, functions: Floats) -> tuple[float, float]:
        return (self.fixed, 1.0) if self.fixed else self.rule.joint(self._on_model(functions)[0])


@dataclass(frozen=True)
class Derived(Contract):
    """Each row of `escapes` is a combination of the unbounded directions that separation sends to plus infinity.

    `running` is `unbounded` but for the estimates that have come to rest at an edge, such as a probability of 0.
    """

    df: Through
    running: Floats
    escapes: Floats
    converged: bool

    def take(self, rows: Ints) -> Derived:
        return replace(
            self,
            coefficients=self.coefficients[rows],
            covariance=self.covariance[np.ix_(rows, rows)],
            null_space=self.null_space[rows],
            unbounded=self.unbounded[rows],
            running=self.running[rows],
            df=replace(self.df, rows=self.df.rows[rows]),
        )

    def _variances(self, functions: Floats) -> Floats:
        """A comparison reads few of the means, so the product is sparse."""
        if pairs := Pairs.among(functions):
            return pairs.forms(self.covariance)
        thin = sparse.csr_array(functions)
        return thin.multiply(thin @ self.covariance).sum(axis=1)

    def estimate(self, functions: Floats, shift: Floats | float = 0.0, alpha: float = 0.05) -> pd.DataFrame:
        """With a `note` on each row that has no ordinary estimate. `functions` may be sparse."""
        table = super().estimate(functions, shift, alpha)
        estimable = self.estimable(functions)
        infinite = estimable & ~self.finite(functions)
        if (lost := infinite & (abs(functions) @ self.running.any(axis=1) > 0)).any():
            moves, back = np.unique(functions[lost] @ self.running, axis=0, return_inverse=True)
            table.loc[lost, "estimate"] = np.array([self._limit(move) for move in moves])[back.ravel()]
        usual = "" if self.converged else "not converged"
        kinds = np.select([~estimable, infinite, table["df"].to_numpy() <= 0], [1, 2, 3])
        table["note"] = pd.Index([usual, NON_ESTIMABLE, INFINITE, NO_DF]).take(kinds)
        return table

    def _limit(self, move: Floats) -> float:
        """Infinite if every way of separating the data takes it the same way, and NaN if not."""
        for sign in (1, -1) if len(self.escapes) else ():
            if optimize.nnls(self.escapes.T, sign * move)[1] < 1e-3 * np.linalg.norm(move):
                return sign * np.inf
        return np.nan


def df_of_term(contract: Contract, part: str, term: str | None) -> float | None:
    """Under containment and between-within, whatever is asked of a term has that term's degrees of freedom."""
    return contract.df.of_terms[part][term] if isinstance(contract.df, TermDf) and term else None


def derive(fitted: Fitted, contract: Contract, rows: Floats, shift: Floats | float, df: float | None) -> Derived:
    """For `rows @ coefficients + shift`."""
    used = rows.any(axis=0)  # A coefficient that is not read may have no error.
    null_space = exact_product(rows, contract.null_space, 1e-7)
    unbounded = exact_product(rows, contract.unbounded, 1e-4)
    return Derived(
        rows @ contract.coefficients + shift,
        rows[:, used] @ contract.covariance[np.ix_(used, used)] @ rows[:, used].T,
        null_space[:, null_space.any(axis=0)],
        unbounded,
        Through(contract.df.name if df is None else f"{df:g}", contract.df, rows, df),
        unbounded,
        _escapes(fitted, contract.unbounded),
        fitted.converged,
    )


def _escapes(fitted: Fitted, unbounded: Floats) -> Floats:
    """The data's predictors that separation moves, each signed by the way it went."""
    found = [np.zeros((0, unbounded.shape[1]))]
    for part, design in fitted.design.parts.items() if unbounded.size else ():
        for positions in fitted.category_positions(part):
            moves = exact_product(design.matrix, unbounded[positions], 1e-4)
            eta = design.matrix @ fitted.coefficients[positions]
            found.append(np.unique((moves * np.sign(eta)[:, None])[moves.any(axis=1)], axis=0))
    return np.vstack(found)


def on_coefficients(fitted: Fitted, part: str, matrix: Floats) -> Floats:
    """A part's design rows as functions of all the coefficients; for a categorical response, one block a category."""
    positions = fitted.category_positions(part)
    rows = np.zeros((len(positions), len(matrix), len(fitted.names)))
    for block, own in zip(rows, positions):
        block[:, own] = matrix
    return rows.reshape(-1, len(fitted.names))
