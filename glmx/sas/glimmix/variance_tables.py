"""The tables of covariance parameters and random effects."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.report import Report, matrix_columns, renamed, t_tests
from glmx.sas.glimmix.terms import Term
from glmx.sas.glimmix.unstructured import converted
from glmx.sas.nodes import Effect
from glmx.sas.source import SasError
from glmx.sas.tables import Columns

LABELS = {
    **{"glm": "Independence", "zerog": "No G-side effects", "diagg": "Diagonal G", "diagr": "Diagonal R"},
    **{"cindep": "Conditional Independence", "homogeneity": "Homogeneity", "start": "Start"},
    **{"general": "General", "values": "Parameter list"},
}
MAX_SHOWN = 2000


def _name(report: Report, effect: Effect | None) -> str:
    return report.names.label(effect) if effect else "Intercept"


def _subject(report: Report, random: s.Random) -> str | None:
    if random.subject is None:
        return None
    return _name(report, random.subject if report.names.grouping(random.subject) else None)


def _words(level: Any) -> str:
    return " ".join(map(str, level)) if isinstance(level, tuple) else str(level)


def _parameter(report: Report, term: Term, name: str) -> str:
    if term.random.residual:
        is_named = term.structure == "vc" and (term.text != "scale" or not report.model.is_linear)
        return "Residual (VC)" if is_named else "Variance" if name == "Residual" and term.random.group else name
    if term.structure == "vc":
        own = {report.names.term(effect): effect for effect in term.effects if effect}
        return _name(report, term.effects[0] if len(term.effects) == 1 else own.get(name))
    return "UN(1,1)" if term.structure == "un" and not name.startswith("UN(") else name


def parameters(report: Report) -> None:
    model, table = report.model, report.res.covparms
    rows: list[tuple[str, str | None, str | None]] = []
    estimates = [SimpleNamespace(**dict(zip(table.columns.tolist(), row))) for row in table.to_numpy()]
    blocks: dict[tuple[Any, str | None], tuple[str, list[int]]] = {}
    for owner, row in zip(report.res.covparm_terms, estimates):
        is_scale = row.parameter == "Scale" and not model.is_linear
        term = model.g_side[owner[1]] if owner else None if is_scale else model.r_side
        if term is None:
            rows.append(("Residual" if model.is_linear else str(row.parameter), None, None))
            continue
        name, group = _parameter(report, term, str(row.parameter)), term.random.group
        level = str(row.grouping).rpartition("[")[2][:-1] if model.link == "glogit" else _words(row.group)
        subject = None if name in ("Residual", "Residual (VC)") and not group else _subject(report, term.random)
        rows.append((name, subject, f"{report.names.label(group)} {level}" if group else None))
        if term.random.type.name in ("chol", "unr"):
            blocks.setdefault((owner, rows[-1][2]), (term.random.type.name, []))[1].append(len(rows) - 1)
    columns = {key: list(own) for key, own in zip(("CovParm", "Subject", "Group"), zip(*rows)) if any(own)}
    values = {"Estimate": np.array([row.estimate for row in estimates]), "StdErr": np.array([r.se for r in estimates])}
    report.add("CovParms", columns | values)
    for kind, positions in blocks.values():
        _in_own_parameters(report, kind, positions)
    if any(row.estimate == 0 and np.isnan(row.se) and row.grouping for row in estimates) and not model.hold:
        report.note("CovParms", "Estimated G matrix is not positive definite.")


def _in_own_parameters(report: Report, kind: str, positions: list[int]) -> None:
    step, columns = report.step, report.parts["CovParms"][0]
    limited = any(isinstance(own, s.CovTest) and (own.wald or own.cl or own.alpha) for own in step.requests)
    covariance = report.res.cov_covparms().to_numpy()[np.ix_(positions, positions)]
    found = converted(kind, columns["Estimate"][positions], covariance)
    if found is None or limited or step.asycov or step.asycorr:
        return report.note("CovParms", f"TYPE={kind.upper()} is the same model as TYPE=UN, whose parameters are shown.")
    for name, values, dtype in zip(("CovParm", "Estimate", "StdErr"), found, (object, float, float)):
        columns[name] = np.array(columns[name], dtype)
        columns[name][positions] = values


def check_parms(report: Report) -> None:
    """Bounds that the estimates meet change nothing."""
    if (parms := report.step.parms) is None:
        return
    table = report.res.covparms
    if parms.values and len(parms.values) != len(table):
        raise SasError(parms.line, f"PARMS gives {len(parms.values)} values, and the model needs {len(table)}.")
    for word, bounds, side in (("LOWERB", parms.lowerb, -1), ("UPPERB", parms.upperb, 1)):
        for j, (bound, row) in enumerate(zip(bounds, table.to_dict("records")), 1):
            would_pass_zero = side < 0 and bound < 0 and row["estimate"] == 0
            if side * (row["estimate"] - bound) > 0 or would_pass_zero:
                advice = "Use NOBOUND" if would_pass_zero else f"Give it the value {bound:g} with HOLD={j}"
                raise SasError(
                    parms.line,
                    f"Parameter {j} is estimated as {row['estimate']:.4g}, and a {word}= that changes an estimate is "
                    f"not supported. {advice}.",
                )


def wald(table: pd.DataFrame, report: Report) -> None:
    report.parts["CovParms"][0] |= renamed(table, ZValue="z", ProbZ="p_value")


def limits(kind: str, table: pd.DataFrame, report: Report) -> None:
    report.parts["CovParms"][0] |= renamed(table, **{f"Lower{kind}": "lower", f"Upper{kind}": "upper"})


def tests(request: s.CovTest, table: pd.DataFrame, report: Report) -> None:
    columns = renamed(table, DF="df", Objective="neg2_loglik", ChiSq="chi2", ProbChiSq="p_value")
    reference = table["reference"].iloc[0]
    kind = "MI" if reference.startswith("mixture") else "DF" if reference.startswith("chi2") else reference
    report.add("CovTests", {"Label": request.label or LABELS[request.test or ""]} | columns | {"Note": kind})
    if kind in ("MI", "DF"):
        source = "a mixture of chi-squares" if kind == "MI" else "a chi-square with DF degrees of freedom"
        report.note("CovTests", f"{kind}: the p-value comes from {source}.")


def asymptotic(matrix: pd.DataFrame, report: Report) -> None:
    labels = report.parts.get("CovParms", [{"CovParm": list(matrix.index)}])[0]
    labels = {key: labels[key] for key in ("CovParm", "Subject", "Group") if key in labels}
    for name in ["AsyCov"] * report.step.asycov + ["AsyCorr"] * report.step.asycorr if len(matrix) else ():
        report.add(name, labels | matrix_columns(matrix, "CovP", correlations=name == "AsyCorr"))


def _effects(report: Report, term: Term, fitted: Any) -> pd.DataFrame:
    """A row for each level and column of a random term: its effect, the columns of its levels, and its subject."""
    frame, names = report.res.model.data.frame, report.names
    grouping = list(dict.fromkeys([*fitted.grouping, *(fitted.by.split(":") if fitted.by else ())]))
    levels = frame[grouping].iloc[np.unique(fitted.codes, return_index=True)[1]].astype(object)
    table = levels.iloc[np.arange(len(levels)).repeat(len(fitted.names))].reset_index(drop=True)
    inner: list[Columns] = [{} for _ in fitted.names]
    for own, effect in zip(fitted.terms, term.effects):
        for j in range(own.columns.start, own.columns.stop):
            row = np.abs(fitted.matrix[:, j]).argmax()
            inner[j] = {"Effect": _name(report, effect)} | {
                n: frame[n].iloc[row] for n in own.factors if n in frame and n not in grouping
            }
    table = table.join(pd.DataFrame(inner * len(levels)))
    for key, effect in (("Subject", term.random.subject), ("Group", term.random.group if fitted.by else None)):
        if effect and (columns := names.grouping(effect)):
            table[key] = [f"{names.label(effect)} {_words(tuple(row))}" for row in table[columns].to_numpy()]
    shown = [name for effect in term.effects if effect for name in names.factors(effect)]
    return table[[name for name in table if name in (*shown, "Effect", "Subject", "Group")]]


def _labels(report: Report, table: pd.DataFrame) -> Columns:
    levels = report.level_columns(table)
    taken = {name.lower() for name in levels}
    others = {key + "2" * (key.lower() in taken): table[key].to_numpy() for key in ("Subject", "Group") if key in table}
    return {"Effect": table["Effect"].to_numpy()} | levels | others


def _own_terms(report: Report, random: s.Random) -> list[tuple[int, Any, pd.DataFrame]]:
    terms = report.model.g_side
    own = [(j, effect) for j, effect in enumerate(report.res.fitted.effects) if terms[effect.position].random is random]
    return [(j, effect, _effects(report, terms[effect.position], effect.term)) for j, effect in own]


def solutions(random: s.Random, table: pd.DataFrame, report: Report) -> None:
    """A subject's effects are listed together."""
    parts = []
    for j, effect, labels in _own_terms(report, random):
        if effect.category is not None:
            labels["Group"] = f"{report.model.response} {(report.res.fitted.categories or ())[effect.category]}"
        parts.append(labels.join(table[table["term"] == j].reset_index(drop=True).loc[:, "estimate":]))
    joined = pd.concat(parts, ignore_index=True)
    if "Subject" in joined:
        joined = joined.iloc[np.argsort(pd.factorize(joined["Subject"])[0], kind="stable")]
    columns = t_tests(joined, random.alpha, random.cl)
    report.add("SolutionR", _labels(report, joined) | {k.replace("Err", "ErrPred"): v for k, v in columns.items()})


def g_matrix(random: s.Random, _: Any, report: Report) -> None:
    """The first subject's block, in each group."""
    parts, blocks = [], []
    for _, effect, labels in _own_terms(report, random):
        term, size = effect.term, len(effect.term.names)
        groups = np.zeros(len(term.levels), dtype=int) if term.group_of_level is None else term.group_of_level
        kept = np.arange(len(groups))
        if "Subject" in labels:
            subjects = labels.pop("Subject").iloc[::size]
            kept = kept[(subjects == subjects.groupby(groups).transform("first")).to_numpy()]
        parts.append(labels.iloc[np.add.outer(kept * size, np.arange(size)).ravel()])
        blocks += [effect.covariance[group] for group in groups[kept]]
    joined = pd.concat(parts, ignore_index=True)
    if len(joined) > MAX_SHOWN:
        return report.note("G", f"G has {len(joined):,} rows, so it is not shown. Use SUBJECT= to see one block.")
    for name in ["G"] * random.g + ["GCorr"] * random.gcorr:
        matrix = matrix_columns(linalg.block_diag(*blocks), correlations=name == "GCorr")
        report.add(name, _labels(report, joined) | {"Row": np.arange(len(joined)) + 1} | matrix)


def v_matrix(random: s.Random, subject: float, matrix: pd.DataFrame, report: Report) -> None:
    for name in ["V"] * (subject in random.v) + ["VCorr"] * (subject in random.vcorr):
        columns = matrix_columns(matrix, correlations=name == "VCorr")
        report.add(name, {"Index": int(subject), "Row": np.arange(len(matrix)) + 1} | columns)
