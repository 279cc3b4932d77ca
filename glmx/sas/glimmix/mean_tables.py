"""The tables of LS-means, their comparisons, estimates and contrasts."""

from typing import Any

import numpy as np
import pandas as pd

from glmx.report.document import Figure, canvas
from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.report import Report, f_tests, matrix_columns, renamed, t_tests
from glmx.sas.nodes import Effect
from glmx.sas.tables import Columns

METHODS = {
    **{"tukey": "Tukey-Kramer", "dunnett-hsu": "Dunnett-Hsu", "smm": "SMM", "simulate": "Simulate", "none": "T"},
    **{"bonferroni": "Bonferroni", "sidak": "Sidak", "scheffe": "Scheffe", "holm": "Holm"},
}
NOTES = {
    "non-estimable": "A row without an estimate is not estimable (SAS's Non-est).",
    "infinite": "An infinite estimate comes from separation, and has no Wald test.",
}


def _add(report: Report, name: str, columns: Columns, table: pd.DataFrame) -> None:
    report.add(name, columns)
    for note in sorted(NOTES.keys() & set(table["note"].tolist())):
        report.note(name, NOTES[note])


def _labels(report: Report, request: Any, effect: Effect, table: pd.DataFrame, by: list[str]) -> Columns:
    columns = report.effect(effect)
    if by:
        variables, rows = list(map(report.names.variable, by)), table[by].to_numpy()
        columns["Slice"] = [" ".join(f"{n} {level}" for n, level in zip(variables, row)) for row in rows]
    if "category" in table:
        columns[report.model.response] = table["category"].to_numpy()
    columns |= report.level_columns(table) | report.level_columns(table, "_")
    return columns | {report.names.spell(name, request.line): value for name, value in getattr(request, "at", ())}


def _inference(request: s.Inference, table: pd.DataFrame) -> Columns:
    is_adjusted = "p_unadjusted" in table
    columns = t_tests(table, request.alpha, request.cl, "_unadjusted" * is_adjusted)
    if not is_adjusted:
        return columns
    limits = {name: columns.pop(name) for name in ("Alpha", "Lower", "Upper") if name in columns}
    adjusted = renamed(table, AdjLower="lower", AdjUpper="upper") if limits else {}
    return columns | renamed(table, Adjp="p_value") | limits | adjusted


def _inverse_link(columns: Columns, table: pd.DataFrame) -> Columns:
    limits = renamed(table, LowerMu="mean_lower", UpperMu="mean_upper") if "Lower" in columns else {}
    return renamed(table, Mu="mean", StdErrMu="mean_se") | limits


def _exponentiated(columns: Columns, name: str, suffix: str) -> Columns:
    names = {"Estimate": name} | {limit: limit + suffix for limit in ("Lower", "Upper", "AdjLower", "AdjUpper")}
    with np.errstate(over="ignore"):
        return {new: np.exp(columns[old]) for old, new in names.items() if old in columns}


def means(request: s.Comparisons, effect: Effect, table: pd.DataFrame, report: Report) -> None:
    columns = _inference(request, table)
    columns |= _inverse_link(columns, table) if request.ilink else {}
    columns |= _exponentiated(columns, "Odds", "Odds") if request.odds and "logit" in report.model.link else {}
    _add(report, "LSMeans", _labels(report, request, effect, table, []) | columns, table)
    if "quantity" in table:
        report.note("LSMeans", f"These are means of {table['quantity'].iloc[0]}.")
    if "none" not in request.plots + report.step.plots and (request.plots or not report.step.input.by):
        found, title = report.scope["means"], f"LS-means of {report.names.label(effect)}"
        report.figures.append(Figure("MeanPlot", title, lambda: _mean_plot(found, request.ilink)))


def _mean_plot(found: Any, ilink: bool) -> Any:
    from glmx import plots

    scale, ax = "response" if ilink else "link", canvas(6.4, 4).add_subplot()
    if found.labels.shape[1] > 1:
        return plots.interaction(found, scale=scale, ax=ax).figure
    return plots.lsmeans(found, letters=False, scale=scale, ax=ax).figure


def covariance(request: s.LsMeans, matrix: np.ndarray, report: Report) -> None:
    columns = report.parts["LSMeans"][-1]
    columns |= matrix_columns(matrix, "Cov") if request.cov else {}
    columns |= matrix_columns(matrix, "Corr", correlations=True) if request.corr else {}


def differences(request: s.Comparisons, effect: Effect, by: list[str], table: pd.DataFrame, report: Report) -> None:
    columns = _inference(request, table)
    if "Adjp" in columns:
        items = list(columns.items())
        items.insert(list(columns).index("Adjp"), ("Adjustment", table["adjust"].map(METHODS).to_numpy()))
        columns = dict(items)
    if (request.oddsratio or request.odds) and "logit" in report.model.link:
        columns |= _exponentiated(columns, "OddsRatio", "OR")
    _add(report, "SliceDiffs" if by else "Diffs", _labels(report, request, effect, table, by) | columns, table)


def lines(request: s.Comparisons, effect: Effect, by: list[str], table: pd.DataFrame, report: Report) -> None:
    columns = _labels(report, request, effect, table, by) | renamed(table, Estimate="estimate", Letters="letters")
    report.add("SliceLines" if by else "LSMLines", columns)


def slices(name: str, effect: Effect, by: list[str], table: pd.DataFrame, report: Report) -> None:
    labels = _labels(report, None, effect, table, by if name == "SliceTests" else [])
    _add(report, name, labels | f_tests(table, chisq=False), table)


def estimates(request: s.Estimate | s.LsmEstimate, effect: Effect | None, table: pd.DataFrame, report: Report) -> None:
    columns = _inference(request, table)
    columns |= _inverse_link(columns, table) if request.ilink else {}
    columns |= _exponentiated(columns, "ExpEstimate", "Exp") if request.exp else {}
    labels = (_labels(report, request, effect, table, []) if effect else {}) | renamed(table, Label="label")
    _add(report, "LSMEstimates" if effect else "Estimates", labels | columns, table)


def joint_test(request: s.Contrast | s.LsmEstimate, effect: Effect | None, table: pd.DataFrame, report: Report) -> None:
    labels = report.effect(effect) if effect else {"Label": getattr(request, "label", "")}
    _add(report, "LSMFtest" if effect else "Contrasts", labels | f_tests(table, request.chisq), table)
