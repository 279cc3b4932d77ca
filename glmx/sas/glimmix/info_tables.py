"""The tables that describe the model, the data and how well they fit."""

from typing import Any

import numpy as np
import pandas as pd

from glmx.sas.glimmix.levels import levels
from glmx.sas.glimmix.model import BY_LIKELIHOOD
from glmx.sas.glimmix.report import Report

DISTRIBUTIONS = {
    **{"normal": "Gaussian", "negbin": "Negative Binomial", "invgauss": "Inverse Gaussian", "tcentral": "t(3)"},
    "zoab": "Zero-One Augmented Beta",
}
LINKS = {
    **{"cloglog": "Complementary log-log", "loglog": "Log-log", "glogit": "Generalized Logit"},
    **{"cumlogit": "Cumulative Logit", "cumprobit": "Cumulative Probit", "inverse": "Reciprocal"},
    **{"cumcloglog": "Cumulative Complementary log-log", "cumloglog": "Cumulative Log-log"},
}
METHODS = {
    **{"reml": "Restricted Maximum Likelihood", "ml": "Maximum Likelihood", "rspl": "Residual PL", "mspl": "PL"},
    **{"rmpl": "Residual MPL", "mmpl": "MPL", "laplace": "Maximum Likelihood", "quad": "Maximum Likelihood"},
}
DDFM = {
    **{"bw": "Between-Within", "kr": "Kenward-Roger", "kr2": "Kenward-Roger2"},
    "kr_firstorder": "Kenward-Roger (first order)",
}
CRITERIA = ("aic", "aicc", "bic", "caic", "hqic")
MAX_LISTED = 200


def describe(report: Report) -> None:
    _model_information(report)
    _class_levels(report)
    _observations(report)
    _dimensions(report)
    _optimization(report)
    converged = report.res.converged
    reason = "Convergence criterion satisfied." if converged else "Did not converge."
    report.add("ConvergenceStatus", {"Reason": [reason], "Status": [int(not converged)]})
    for note in report.res.notes:
        # Every CLASS effect has an aliased column, which the solutions show as 0.
        if not note.startswith(("Aliased", "The levels of")) and note not in report.res.model.design.notes:
            report.note("ConvergenceStatus", note)
            report.warnings.append(note)


def _model_information(report: Report) -> None:
    model, step, res, spell = report.model, report.step, report.res, report.names.spell
    trials = step.model.response.trials
    response = {"Response Variable": model.response}
    if trials:
        response = {"Response Variable (Events)": model.response, "Response Variable (Trials)": spell(trials, 0)}
    roles = {"Offset": step.model.offset, "Weight": step.weight, "Frequency": step.freq}
    name = report.data_name.upper()
    rows = {
        "Data Set": name if "." in name else f"WORK.{name}",
        **response,
        "Response Distribution": DISTRIBUTIONS.get(model.dist, model.dist.title()),
        "Link Function": LINKS.get(model.link, model.link.title()),
        "Variance Function": "Default",
        **{f"{role} Variable": spell(variable, 0) for role, variable in roles.items() if variable},
    }
    subjects = [random.subject for random in step.randoms]
    if model.is_glm or not all(subjects):
        rows["Variance Matrix"] = "Diagonal" if not (model.g_side or any(subjects)) else "Not blocked"
    else:
        rows["Variance Matrix Blocked By"] = str(min(subjects, key=lambda subject: len(str(subject))))
    rows["Estimation Technique"] = METHODS[res.method]
    if res.method in BY_LIKELIHOOD:
        by_points = "quad" in (model.asked, res.method)
        rows["Likelihood Approximation"] = "Gauss-Hermite Quadrature" if by_points else "Laplace"
    rows["Degrees of Freedom Method"] = DDFM.get(model.ddfm, model.ddfm.title())
    if step.empirical:
        rows["Fixed Effects SE Adjustment"] = f"Sandwich - {step.empirical.name.upper()}"
    report.pairs("ModelInfo", rows)


def _class_levels(report: Report) -> None:
    frame, used, found = report.scope["frame"], report.res.model.design.used, {}
    for variable in () if report.step.noclprint else report.names.classes:
        column = report.names.columns.get((variable, ""))
        own = frame[column].values if column else None
        own = own if isinstance(own, pd.Categorical) else levels(frame, variable)
        found[variable] = np.asarray(own.categories)[np.bincount(own.codes[used]).nonzero()].tolist()
    if found:
        values = [" ".join(own) for own in found.values()]
        values = [text if len(text) <= MAX_LISTED else text[:MAX_LISTED].rpartition(" ")[0] + " ..." for text in values]
        report.add("ClassLevels", {"Class": list(found), "Levels": list(map(len, found.values())), "Values": values})


def _observations(report: Report) -> None:
    design, rows, step = report.res.model.design, report.scope["rows"], report.step
    counts: dict[str, Any] = {"Number of Observations Read": len(rows), "Number of Observations Used": design.n_rows}
    freq = np.ones(design.n_rows) if design.freq is None else design.freq
    if step.freq:
        read = rows[report.names.spell(step.freq, 0)].clip(lower=0) // 1
        counts |= {"Sum of Frequencies Read": read.sum(), "Sum of Frequencies Used": freq.sum()}
    if design.response.trials is not None:
        counts |= {"Number of Events": design.response.values @ freq, "Number of Trials": design.response.trials @ freq}
    report.add("NObs", {"Label": list(counts), "N": list(counts.values())})
    if report.model.has_levels:
        _response_profile(report, freq)


def _response_profile(report: Report, freq: np.ndarray) -> None:
    design, rows, step = report.res.model.design, report.scope["rows"], report.step
    response, fitted = step.model.response, [str(level) for level in design.response.levels or ()]
    totals = dict(zip(fitted, np.bincount(design.response.values.astype(int), freq, len(fitted))))
    if report.model.dist == "binary":
        order = response.order or step.order or "formatted"
        listed = levels(rows[design.used], report.model.response, order=order, descending=response.descending)
        totals = {level: totals[level] for level in listed.categories}
        said = f"The probability that {report.model.response}={fitted[-1]!r} is modelled."
    elif report.model.link == "glogit":
        said = f"The reference level is {report.model.response}={fitted[-1]!r}."
    else:
        said = f"The probabilities of the levels of {report.model.response} with lower ordered values are modelled."
    profile = {"OrderedValue": np.arange(len(totals)) + 1, "Outcome": list(totals), "Count": list(totals.values())}
    report.add("ResponseProfile", profile)
    report.note("ResponseProfile", said)


def _dimensions(report: Report) -> None:
    res, model = report.res, report.model
    design, owners = res.model.design, res.covparm_terms
    on_g = sum(owner is not None for owner in owners)
    clusters = res.fitted.clusters if all(random.subject for random in report.step.randoms) else None
    sizes = np.array([design.n_rows]) if clusters is None else np.bincount(clusters)
    counts = {"G-side Cov. Parameters": on_g, "R-side Cov. Parameters": len(owners) - on_g}
    counts = {"Covariance Parameters": len(owners)} if model.is_glm else counts
    columns = sum(len(term.levels) * len(term.names) for term in design.parts["mean"].random)
    in_z = {"Columns in Z": columns} if clusters is None else {"Columns in Z per Subject": -(-columns // len(sizes))}
    in_x = len(res.fitted.coefficients[res.fitted.positions["mean"]])
    blocks = {"Subjects (Blocks in V)": len(sizes), "Max Obs per Subject": int(sizes.max())}
    counts = {label: count for label, count in counts.items() if count}
    report.pairs(
        "Dimensions",
        counts | {"Columns in X": in_x} | in_z | blocks,
    )


def _optimization(report: Report) -> None:
    res, model = report.res, report.model
    rows = {"Optimization Technique": "Newton-Raphson"}
    if not model.is_glm:
        rows["Fixed Effects"] = "Not Profiled" if res.method in BY_LIKELIHOOD else "Profiled"
    if "quad" in (model.asked, res.method) and not model.is_glm:
        rows["Quadrature Points"] = str(res.qpoints or 1)
    report.pairs("OptInfo", rows)


def fit_statistics(report: Report) -> None:
    res, model, kind = report.res, report.model, report.step.ic
    is_pseudo = res.method in ("rspl", "mspl", "rmpl", "mmpl")
    restricted = "Res " * (res.method in ("reml", "rspl", "rmpl"))
    rows = {f"-2 {restricted}Log {'Pseudo-' * is_pseudo}Likelihood": -2 * res.llf}
    if kind != "none" and (kind or not is_pseudo):
        criteria = res.information_criteria(boundary=False, fixed=kind == "pq").to_dict()
        label = "Pseudo-{}" if is_pseudo else "{} (smaller is better)"
        rows |= {label.format(name.upper()): criteria[name] for name in CRITERIA}
    df = report.pearson_df

    def ratio(chi2: float) -> float:
        return chi2 / df if df > 0 else np.nan

    if model.dist != "multinomial" and not model.is_glm and res.method not in BY_LIKELIHOOD:
        chi2 = res.generalized_chi2
        rows |= {"Generalized Chi-Square": chi2, "Gener. Chi-Square / DF": ratio(chi2)}
    pearson = {}
    if model.dist != "multinomial" and (model.is_glm or res.method in BY_LIKELIHOOD):
        chi2 = res.pearson_chi2
        pearson = {"Pearson Chi-Square": chi2, "Pearson Chi-Square / DF": ratio(chi2)}
    if res.method in BY_LIKELIHOOD:
        conditional = {f"-2 log L({model.response} | r. effects)": -2 * res.conditional_llf}
        report.pairs("CondFitStatistics", conditional | pearson)
    report.pairs("FitStatistics", rows | (pearson if model.is_glm else {}))
