"""One BY group's output, gathered so that it can be shown in SAS's order."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmx.model import Results
from glmx.report.document import LEVEL, Figure, Note, Table
from glmx.sas import tables
from glmx.sas.glimmix.model import Model
from glmx.sas.nodes import Effect
from glmx.sas.tables import Columns

TITLES = {
    "ModelInfo": "Model Information",
    "ClassLevels": "Class Level Information",
    "NObs": "Number of Observations",
    "ResponseProfile": "Response Profile",
    "Dimensions": "Dimensions",
    "OptInfo": "Optimization Information",
    "ConvergenceStatus": "Convergence Status",
    "FitStatistics": "Fit Statistics",
    "CondFitStatistics": "Fit Statistics for Conditional Distribution",
    "G": "Estimated G Matrix",
    "GCorr": "Estimated G Correlation Matrix",
    "V": "Estimated V Matrix",
    "VCorr": "Estimated V Correlation Matrix",
    "CovParms": "Covariance Parameter Estimates",
    "AsyCov": "Asymptotic Covariance Matrix of Covariance Parameter Estimates",
    "AsyCorr": "Asymptotic Correlation Matrix of Covariance Parameter Estimates",
    "ParameterEstimates": "Solutions for Fixed Effects",
    "CovB": "Covariance Matrix for Fixed Effects",
    "CorrB": "Correlation Matrix for Fixed Effects",
    "OddsRatios": "Odds Ratio Estimates",
    "Tests1": "Type I Tests of Fixed Effects",
    "Tests3": "Type III Tests of Fixed Effects",
    "SolutionR": "Solution for Random Effects",
    "Estimates": "Estimates",
    "Contrasts": "Contrasts",
    "CovTests": "Tests of Covariance Parameters",
    "LSMeans": "Least Squares Means",
    "Diffs": "Differences of Least Squares Means",
    "LSMLines": "Grouping of Least Squares Means (those with the same letter do not differ significantly)",
    "Slices": "Tests of Effect Slices",
    "SliceTests": "Tests of Effect Slices",
    "SliceDiffs": "Simple Effect Comparisons of Least Squares Means",
    "SliceLines": "Grouping of Least Squares Means within Slices",
    "LSMEstimates": "Least Squares Means Estimates",
    "LSMFtest": "Joint Tests of Least Squares Means Estimates",
}
FORMATS = {"FitStatistics": {"Value": ".2f"}, "CondFitStatistics": {"Value": ".2f"}}
DF = dict.fromkeys(("DF", "DenDF"), ".5g")
# A CLASS variable with one of these names gets a 2 after it.
RESERVED = ("effect", "estimate", "stderr", "df", "alpha", "lower", "upper", "mu", "label", "slice", "row", "letters")


def renamed(table: Columns | pd.DataFrame, **names: str) -> Columns:
    """ODS columns from those of a glmx table."""
    return {ods: np.asarray(table[name]) for ods, name in names.items()}


def t_tests(table: Columns | pd.DataFrame, alpha: float | None, cl: bool, suffix: str = "") -> Columns:
    """ALPHA= implies limits. `suffix` picks the unadjusted columns of an adjusted table."""
    columns = renamed(table, Estimate="estimate", StdErr="se", DF="df", tValue="t", Probt=f"p{suffix or '_value'}")
    if not (cl or alpha):
        return columns
    return columns | {"Alpha": alpha or 0.05} | renamed(table, Lower=f"lower{suffix}", Upper=f"upper{suffix}")


def plain(table: pd.DataFrame) -> Columns:
    """The columns of a table of numbers, as floats. Taking them one by one is slow."""
    return dict(zip(table.columns.tolist(), table.to_numpy().T))


def f_tests(table: Columns | pd.DataFrame, chisq: bool) -> Columns:
    names = {"NumDF": "num_df", "DenDF": "den_df", "ChiSq": "chi2", "FValue": "F", "ProbChiSq": "p_chi2"}
    return renamed(table, **{ods: name for ods, name in names.items() if chisq or "Chi" not in ods}, ProbF="p_value")


def matrix_columns(matrix: Any, prefix: str = "Col", correlations: bool = False) -> Columns:
    values = np.asarray(matrix, dtype=float)
    if correlations:
        with np.errstate(all="ignore"):
            values = values / np.sqrt(np.outer(values.diagonal(), values.diagonal()))
    return {f"{prefix}{j}": column for j, column in enumerate(values.T, 1)}


class Report:
    """`scope` holds the plan's variables, such as `rows`, `frame` and `res`.

    The levels of the CLASS variables in `numeric` are unformatted numbers.
    """

    def __init__(self, model: Model, data_name: str, numeric: set[str], scope: dict[str, Any]) -> None:
        self.model, self.names, self.step = model, model.names, model.step
        self.scope, self.data_name, self._numeric = scope, data_name, numeric
        self.parts: dict[str, list[Columns]] = {}
        self.notes: dict[str, list[str]] = {}
        self.figures: list[Figure] = []
        self.warnings: list[str] = []
        self._present = self._responses("rows")

    @property
    def res(self) -> Results:
        return self.scope["res"]

    @property
    def pearson_df(self) -> float:
        return self.res.df_resid if self.model.is_restricted else self.res.nobs

    def add(self, name: str, columns: Mapping[str, Any]) -> None:
        self.parts.setdefault(name, []).append(dict(columns))

    def pairs(self, name: str, values: Mapping[str, Any]) -> None:
        self.add(name, {"Descr": list(values), "Value": list(values.values())})

    def note(self, table: str, text: str) -> None:
        """To be shown under a table."""
        if text not in self.notes.setdefault(table, []):
            self.notes[table].append(text)

    def _responses(self, frame: str) -> int:
        return int(np.count_nonzero(pd.notna(self.scope[frame][self.model.response].values)))

    def count_left_out(self, reason: str, advice: str) -> None:
        before, self._present = self._present, self._responses("frame")
        if count := before - self._present:
            text = f"As in SAS, {count:,} observation{'s' * (count > 1)} with {reason} went unused.{advice}"
            self.note("NObs", text)
            self.warnings += [text] if "response" in reason or "events" in reason else []

    def level_columns(self, table: Mapping[str, Any] | pd.DataFrame, prefix: str = "") -> Columns:
        """A column for each CLASS variable that the table has. Unformatted numbers are numbers again, as in ODS."""
        found = {}
        for variable in self.names.classes:
            if (column := self.names.columns.get((variable, ""))) and prefix + column in table:
                levels = np.asarray(table[prefix + column], dtype=object)
                name = prefix + variable + "2" * (variable.lower() in RESERVED)
                found[name] = levels.astype(float) if variable in self._numeric else levels
        return found

    def effect(self, effect: Effect) -> Columns:
        return {"Effect": self.names.label(effect)}

    def _stacked(self, parts: list[Columns]) -> Columns:
        """Labels come first, whichever part has them."""
        columns = tables.stacked(list(map(tables.filled, parts)))
        if len(parts) == 1 or "CovParm" in columns:
            return columns
        classes = [prefix + name for prefix in ("", "_") for name in self.names.classes]
        leading = ("Part", "Effect", "Slice", *classes, "Subject", "Group")
        return {name: columns[name] for name in leading if name in columns} | columns

    def items(self) -> Iterator[Table | Note | Figure]:
        levels = {prefix + name: LEVEL for prefix in ("", "_") for name in self._numeric}
        for name, title in TITLES.items():
            if name == "ParameterEstimates" and self.model.is_glm:
                title = "Parameter Estimates"
            if name in self.parts:
                yield tables.ods_table(
                    name, title, self._stacked(self.parts[name]), DF | FORMATS.get(name, {}) | levels
                )
            if name in self.notes:
                yield from map(Note, self.notes[name])
        yield from self.figures
