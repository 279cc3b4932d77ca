"""A table of LS-means, and the comparisons and contrasts of its rows."""

from __future__ import annotations

import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.families.links import Link, get_link
from glmx.inference.means.custom import back_transformed, joint_test, labelled_rows
from glmx.inference.means.derived import Derived
from glmx.inference.means.grid import by_level, find_row
from glmx.inference.means.letters import letters
from glmx.inference.means.multiplicity import Adjustment
from glmx.inference.means.scales import RATIOS, labelled, transformed, with_columns
from glmx.options import check_alpha, check_choice

MAX_COMPARED = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Means:
    """`glmx.plots.means.LSMeans` adds the plot, and describes the fields."""

    contract: Derived
    labels: pd.DataFrame
    term: tuple[str, ...]
    link: Link
    quantity: str
    shows_quantity: bool
    counts: Floats
    alpha: float
    notes: tuple[str, ...]
    source_df: Callable[[], float]

    def __post_init__(self) -> None:
        check_alpha(self.alpha)

    def __repr__(self) -> str:
        table = self.table.drop(columns=["t", "p_value"])
        table = table if table["note"].any() else table.drop(columns="note")
        level = f"{100 * (1 - self.alpha):g}% limits; degrees of freedom: {self.contract.df.name}."
        return "\n".join([table.to_string(index=False, float_format="{:.5g}".format), "", *self.notes, level])

    @property
    def by(self) -> tuple[str, ...]:
        return tuple(name for name in self.labels if name not in self.term)

    @property
    def table(self) -> pd.DataFrame:
        """The levels; `estimate` and its t test on the link scale; `mean` on the data scale; and a `note`."""
        table = self.contract.estimate(np.eye(len(self.labels)), alpha=self.alpha)
        return self._labelled(self.labels, with_columns(table, transformed(table, self.link)))

    @property
    def covariance(self) -> Floats:
        """Of `estimate`, with NaN for a mean that has no error."""
        blank = np.where(np.isfinite(self.table["se"]), 0.0, np.nan)
        return self.contract.covariance + blank + blank[:, None]

    @property
    def functions(self) -> Floats:
        """Each mean's averaged design row, over the coefficients of all the parts that it reads."""
        return self.contract.df.rows.copy()

    def observed(self) -> Self:
        """Without the combinations of levels that have no observations."""
        rows = np.flatnonzero(self.counts)
        labels = self.labels.iloc[rows].reset_index(drop=True)
        return replace(self, contract=self.contract.take(rows), labels=labels, counts=self.counts[rows])

    def diffs(
        self,
        adjust: str | None = None,
        *,
        control: Any = None,
        alternative: str = "two-sided",
        alpha: float | None = None,
        adjust_df: float | str = "row",
        seed: int = 0,
    ) -> pd.DataFrame:
        """Differences of all pairs, or of each level from `control`, with odds ratios or ratios if the link has them.

        Parameters
        ----------
        adjust
            "tukey" (the default for all pairs), "dunnett" (the default with a control), "dunnett-hsu", "bonferroni",
            "sidak", "scheffe", "smm", "holm", "simulate" or "none". `p_value`, `lower` and `upper` are adjusted.
        control
            A level, or a tuple with a level of each factor.
        alternative
            "two-sided", or "greater" or "less" for the first of a pair against the second.
        adjust_df
            The df of adjusted results: each "row"'s own, those of the term's Type III test ("source"), or a number.
        seed
            Of the simulation, where there is one.
        """
        rule = adjust or ("tukey" if control is None else "dunnett")
        if control is None and rule in ("dunnett", "dunnett-hsu"):
            raise GlmxError(f"adjust={rule!r} compares with a control. Name it, as control={self._names()[0]!r}.")
        adjustment = self._adjustment(rule, alternative, alpha, adjust_df, seed)
        firsts, seconds, tables = zip(*self._comparisons(adjustment, control))
        first, second, table = np.concatenate(firsts), np.concatenate(seconds), pd.concat(tables, ignore_index=True)
        ratios = transformed(table, get_link("log"), RATIOS[self.link.name]) if self.link.name in RATIOS else {}
        names = self._names()
        table.insert(0, "contrast", names[first] + " - " + names[second])
        pairs = self.labels.iloc[first], self.labels[list(self.term)].iloc[second].add_prefix("_")
        labels = pd.concat([own.reset_index(drop=True) for own in pairs], axis=1)
        return self._labelled(labels, with_columns(table, ratios | {"adjust": rule}))

    def letters(
        self,
        adjust: str = "tukey",
        *,
        alpha: float | None = None,
        adjust_df: float | str = "row",
        seed: int = 0,
        order: str = "descending",
        alphabet: str = string.ascii_lowercase,
    ) -> pd.DataFrame:
        """`table` sorted by estimate, with `letters`: two means share one exactly when `diffs` finds no difference.

        The index is that of `table`. A mean that is not estimable, or is infinite, gets no letter.
        """
        check_choice("order", order, ("descending", "ascending"))
        if adjust in ("dunnett", "dunnett-hsu"):
            raise GlmxError("Letters need all pairs, and Dunnett's test has only a control. Use adjust='tukey'.")
        if not (isinstance(alphabet, str) and alphabet.isalpha() and len(set(alphabet)) == len(alphabet)):
            raise GlmxError(f"alphabet= takes distinct letters, such as 'ABCDEFGH', not {alphabet!r}.")
        adjustment = self._adjustment(adjust, "two-sided", alpha, adjust_df, seed)
        table, p_values = self.table, np.eye(len(self.labels))
        for first, second, own in self._comparisons(adjustment, None):
            p_values[first, second] = p_values[second, first] = own["p_value"].to_numpy()
        estimate, has_error = table["estimate"].to_numpy(), np.isfinite(table["se"].to_numpy())
        marks, ordered = np.full(len(table), "", dtype=object), []
        for rows in self._slices():
            rows = rows[np.argsort(estimate[rows] * (-1 if order == "descending" else 1), kind="stable")]
            ordered.append(rows)
            rows = rows[has_error[rows]]
            among = p_values[np.ix_(rows, rows)]
            if np.isnan(among).any():
                raise GlmxError("Some of these differences have no test, so there are no letters. See diffs().")
            marks[rows] = letters(among >= adjustment.alpha, alphabet)
        table = table.rename(columns={"letters": "letters_"})
        return with_columns(table, {"letters": marks}).iloc[np.concatenate(ordered)]

    def slices(self) -> pd.DataFrame:
        """For each level of `by`, the F test that its means are equal, as far as their differences are estimable."""
        self._require_term()
        tests, firsts = [], []
        for rows in self._slices():
            own = self.contract.take(rows)
            functions = np.eye(len(rows))[:-1] - np.eye(len(rows))[-1]
            if not own.estimable(functions).all():
                functions = _estimable_differences(own)
            tests.append(joint_test(own, functions))
            firsts.append(rows[0])
        return self._labelled(self.labels[list(self.by)].iloc[firsts], pd.DataFrame(tests))

    def estimate(
        self,
        rows: Any,
        *,
        divisor: Any = 1.0,
        adjust: str = "none",
        alternative: str = "two-sided",
        alpha: float | None = None,
        adjust_df: float | str = "row",
        seed: int = 0,
        exp: bool = False,
        ilink: bool = False,
    ) -> pd.DataFrame:
        """Combinations of the means. `rows` takes a label to a list with a number for each level, or a dict by level.

        `divisor` is one number or one for each row. `exp` and `ilink` add the exponential and the inverse link.
        """
        adjustment = self._adjustment(adjust, alternative, alpha, adjust_df, seed)
        adjustment.require_general()
        labels, tables = [], []
        for own, names, functions in self._custom(rows, divisor):
            labels.append(self.labels[list(self.by)].iloc[own[:1]].merge(names, how="cross"))
            tables.append(adjustment.table(self.contract.take(own), sparse.csr_array(functions)))
        table = back_transformed(pd.concat(tables, ignore_index=True), self.link, exp, ilink)
        return self._labelled(pd.concat(labels), table)

    def contrast(self, rows: Any) -> pd.DataFrame:
        """The F test that all of `rows`, written as for `estimate`, are 0; one for each level of `by`."""
        found = [(own[0], joint_test(self.contract.take(own), rows)) for own, _, rows in self._custom(rows, 1.0)]
        firsts, tests = zip(*found)
        return self._labelled(self.labels[list(self.by)].iloc[list(firsts)], pd.DataFrame(tests))

    def _adjustment(self, rule: str, alternative: str, alpha: float | None, df: float | str, seed: int) -> Adjustment:
        if isinstance(df, str):
            check_choice("adjust_df", df, ("row", "source"))
        common = df if not isinstance(df, str) else self.source_df() if df == "source" else None
        return Adjustment(rule, alternative, self.alpha if alpha is None else alpha, common, seed)

    def _labelled(self, labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
        return labelled(labels, with_columns(table, {"quantity": self.quantity}) if self.shows_quantity else table)

    def _require_term(self) -> None:
        if not self.term:
            raise GlmxError("These means have no factor to compare. Name one as the term, and not in by= too.")

    def _names(self) -> np.ndarray:
        self._require_term()
        return np.array([" ".join(map(str, row)) for row in zip(*(self.labels[n] for n in self.term))], dtype=object)

    def _slices(self) -> list[Ints]:
        if not self.by:
            return [np.arange(len(self.labels))]
        return sorted(self.labels.groupby(list(self.by), sort=False).indices.values(), key=lambda rows: rows[0])

    def _comparisons(self, adjustment: Adjustment, control: Any) -> Iterator[tuple[Ints, Ints, pd.DataFrame]]:
        self._require_term()
        for rows in self._slices():
            if control is not None:
                position = find_row(self.labels[list(self.term)].iloc[rows], control)
                first, second = np.delete(np.arange(len(rows)), position), np.full(len(rows) - 1, position)
            elif len(rows) <= MAX_COMPARED:
                first, second = np.triu_indices(len(rows), 1)
            else:
                raise GlmxError(f"All pairs take up to {MAX_COMPARED:,} means, not {len(rows):,}. Use by= or control=.")
            identity = sparse.eye_array(len(rows), format="csr")
            table = adjustment.table(self.contract.take(rows), identity[first] - identity[second])
            yield rows[first], rows[second], table

    def _custom(self, rows: Any, divisor: Any) -> Iterator[tuple[Ints, pd.DataFrame, Floats]]:
        self._require_term()
        for own in self._slices():
            levels = self.labels[list(self.term)].iloc[own]

            def read(given: Any, label: str, levels: pd.DataFrame = levels) -> Floats:
                return by_level(given, levels, f"The coefficients of {label!r}")

            yield own, *labelled_rows(rows, read, divisor)


def _estimable_differences(contract: Derived) -> Floats:
    """A basis of them: each mean less the last of those that it can be compared with, or failing that, any basis."""
    size = len(contract.coefficients)
    lost = contract.null_space[:, contract.null_space.any(axis=0)]
    basis = linalg.null_space(np.vstack([np.ones(size), (lost / np.abs(lost).max(axis=0)).T]), rcond=1e-9).T
    basis[np.abs(basis) < 1e-12] = 0
    kept = np.eye(size)[basis.any(axis=0)]
    simple = kept[:-1] - kept[-1:]
    return simple if len(simple) == len(basis) else basis
