"""The tables of fixed effects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from glmx.formula.labels import cross, factorize
from glmx.sas.glimmix.report import Report, f_tests, matrix_columns, plain, renamed, t_tests
from glmx.sas.tables import Columns

PARTS = {"mean": "Mean", "zero": "Zero", "one": "One"}


def _labels(report: Report, part: str) -> dict[str, str]:
    """SAS's name of each term."""
    effects = report.model.parts().get(part, ())
    return {"Intercept": "Intercept"} | {report.names.term(effect): report.names.label(effect) for effect in effects}


def _part(report: Report, part: str) -> Columns:
    return {"Part": PARTS[part]} if report.model.dist == "zoab" else {}


def _column_labels(report: Report, part: str) -> dict[str, list]:
    """The effect and the levels of each column of a design, whose combinations are those that occur, in order."""
    design, labels = report.res.model.design, _labels(report, part)
    own, frame = design.parts[part], design.frame
    assert frame is not None
    found: dict[str, list] = {"Effect": []}
    for term in own.terms:
        found["Effect"] += [labels[term.name]] * (term.columns.stop - term.columns.start)
        factors = [factorize(frame[name].values) for name in term.factors]
        cells = cross(factors)[1].T if factors else ()
        for name, factor, codes in zip(term.factors, factors, cells):
            found.setdefault(name, [np.nan] * len(own.names))[term.columns] = np.asarray(factor.levels)[codes]
    return found


def _coefficients(report: Report) -> Iterator[tuple[np.ndarray, Columns]]:
    """For each part, its positions in `params` and their labels."""
    res = report.res
    places = {name: j for j, name in enumerate(res.params.index.tolist())}
    for part in (part for part in PARTS if part in res.model.reported_parts):
        labels, positions = _column_labels(report, part), res.fitted.category_positions(part)
        # A multinomial response has several coefficients for a column, unless its levels share one.
        rows, first, counts = np.unique(positions, return_index=True, return_counts=True)
        category, column = np.divmod(first, positions.shape[1])
        labels = {name: [values[j] for j in column] for name, values in labels.items()}
        columns = _part(report, part) | {"Effect": labels["Effect"]} | report.level_columns(labels)
        if categories := res.fitted.categories:
            columns[report.model.response] = [categories[j] if n == 1 else None for j, n in zip(category, counts)]
        yield np.array([places[res.fitted.names[j]] for j in rows]), columns


def solutions(table: pd.DataFrame, report: Report) -> None:
    own, res = report.step.model, report.res
    values = plain(table)
    values["df"] = np.where(np.isnan(values["se"]), np.nan, values["df"])
    for rows, labels in _coefficients(report):
        report.add("ParameterEstimates", labels | t_tests({k: v[rows] for k, v in values.items()}, own.alpha, own.cl))
    if not report.model.is_glm:
        return
    if len(scale := res.covparms) and not (report.model.is_overdispersed and not res.family.reports_dispersion):
        name = "Residual" if report.model.r_side and report.model.is_linear else "Scale"
        report.add("ParameterEstimates", {"Effect": name} | renamed(scale, Estimate="estimate", StdErr="se"))
    if report.model.is_overdispersed:
        report.add("ParameterEstimates", {"Effect": ["Residual"], "Estimate": [res.pearson_chi2 / report.pearson_df]})


def coefficient_covariance(matrix: pd.DataFrame, report: Report) -> None:
    own, blocks = report.step.model, list(_coefficients(report))
    kept = np.concatenate([rows for rows, _ in blocks])
    for name in ["CovB"] * own.covb + ["CorrB"] * own.corrb:
        columns, start = matrix_columns(matrix.iloc[kept, kept], correlations=name == "CorrB"), 0
        for rows, labels in blocks:
            span, start = np.arange(start, start + len(rows)), start + len(rows)
            report.add(name, labels | {"Row": span + 1} | {key: values[span] for key, values in columns.items()})


def tests(kind: int, part: str, table: pd.DataFrame, report: Report) -> None:
    labels = _labels(report, part)
    effects = {"Effect": [labels[term] for term in table.index.tolist()]}
    values = plain(table)
    values["num_df"] = values["num_df"].astype(int)
    report.add(f"Tests{kind}", _part(report, part) | effects | f_tests(values, report.step.model.chisq))
    for note in table.attrs["notes"]:
        report.note(f"Tests{kind}", note)


def odds_ratios(table: pd.DataFrame, report: Report) -> None:
    variables = {term: report.names.variable(term) for term in table["term"]}
    columns: Columns = {"Effect": [variables[term] for term in table["term"]]}
    if "category" in table:
        columns[report.model.response] = table["category"].to_numpy()
    for prefix in ("", "_"):
        columns |= report.level_columns(table, prefix)
        for name in (name for name in variables if variables[name] not in report.names.classes):
            columns[prefix + variables[name]] = table[prefix + name].to_numpy(dtype=float)
    columns |= renamed(table, Estimate="odds_ratio", DF="df") | {"Alpha": report.step.model.alpha or 0.05}
    report.add("OddsRatios", columns | renamed(table, Lower="lower", Upper="upper"))
