"""Carry out a step's plan for each BY group, and show its tables."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from glmx import shorthand
from glmx.errors import GlmxError
from glmx.jit import serial_blas
from glmx.readers.cells import lookalikes
from glmx.report.document import Figure, Note, canvas
from glmx.sas import frames
from glmx.sas.glimmix import automatic, info_tables, levels, variance_tables
from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.calls import Action
from glmx.sas.glimmix.means import MEAN_PLOTS
from glmx.sas.glimmix.names import Names
from glmx.sas.glimmix.plan import Plan, make_plan
from glmx.sas.glimmix.report import Report
from glmx.sas.session import Session
from glmx.sas.source import SasError

PANELS = {"residualpanel": "raw", "pearsonpanel": "pearson", "studentpanel": "studentized"}
# The modules that a translated script imports, or the parts of them that a plan calls.
MODULES = {"glmx": shorthand, "sas": levels, "pd": pd}


@serial_blas
def run_glimmix(step: s.Glimmix, session: Session) -> None:
    data, output = session.rows(step.input), session.output
    groups = session.groups(step.input, data)
    computed = automatic.before_fit(step, data, session)
    plan, afresh = _plan_for(step, computed, session), step.input.by and automatic.has_memory(step)
    formats = frames.formats_of(computed)
    numeric = {n for n in plan.model.names.classes if not frames.is_text(computed[n]) and n.lower() not in formats}
    new_report = partial(Report, plan.model, session.catalogue.name_of(step.input.data), numeric)
    made, failures = [], []
    for span in groups:
        try:
            rows = automatic.before_fit(step, data.iloc[span], session) if afresh else computed.iloc[span]
            made.append(_run_group(plan, new_report(MODULES | {"rows": rows}), data, span, session))
        except SasError as error:
            if step.input.by is None:
                raise
            # As in SAS, the other BY groups still run.
            failures.append(error)
            output.step.converged = False
            output.show(Note(f"This BY group has no results. {error}"))
            session.warn(error.line, f"{output.heading} has no results. {error.message}")
    if failures and not output.step.results:
        raise failures[0]
    for j, request in enumerate(step.outputs):
        joined = pd.concat([own[j] for own in made if own] or [data.iloc[:0]])
        session.write(request.out, frames.with_formats(frames.load(joined), frames.formats_of(data)))


def _plan_for(step: s.Glimmix, rows: pd.DataFrame, session: Session) -> Plan:
    spellings = {name.lower(): name for name in rows}
    names = Names(step, partial(frames.find, list(rows)), lambda name: spellings.get(name.lower(), name))
    plan = make_plan(step, names, session.note)
    for variable, _ in names.columns if automatic.used(step) else ():
        if rows[variable].isna().all():
            raise SasError(step.line, f"{variable} has no values before the fit, so it cannot be in the model.")
    for variable, line in names.numeric.items():
        if frames.is_text(rows[variable]):
            words = rows[variable][pd.to_numeric(rows[variable], errors="coerce").isna()].dropna()
            such = f", such as {words.iloc[0]!r}" if len(words) else ""
            is_response = variable == plan.model.response
            advice = "use DIST=BINARY or DIST=MULTINOMIAL" if is_response else "name it in CLASS if it is a factor"
            raise SasError(line, f"{variable} must hold numbers, but holds text{such}. Mend the data, or {advice}.")
    for variable, own in names.classes.items():
        if frames.is_text(rows[variable]) and (doubt := lookalikes(list(frames.label_codes(rows, variable)[1]))):
            session.warn(own.line, f"{variable} {doubt}")
    for plot in step.plots:
        if plot not in (*PANELS, *MEAN_PLOTS):
            session.note(step.line, f"The plot {plot.upper()} is not drawn.")
    if step.namelen != 20:
        session.note(step.line, "NAMELEN= was skipped: the names of effects are never cut.")
    return plan


def _perform(actions: Iterable[Action], report: Report) -> None:
    for action in actions:
        try:
            value = action.perform(report.scope)
        except SasError:
            raise
        except GlmxError as error:
            # A program has no dicts.
            raise SasError(action.line, str(error).removesuffix(" Or give a dict by level.")) from error
        if action.show:
            action.show(value, report)


def _fit(plan: Plan, report: Report) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit DID NOT CONVERGE")  # which the log says
        try:
            _perform(plan.fit, report)
        except SasError as error:
            raise SasError(error.line, " ".join([error.message, *report.warnings])) from error


def _run_group(plan: Plan, report: Report, data: pd.DataFrame, span: slice, session: Session) -> list[pd.DataFrame]:
    """Returns the OUTPUT data sets. As in SAS, a fit that did not converge has no tests and no predictions."""
    step, made = plan.model.step, []
    _fit(plan, report)
    res = report.res
    variance_tables.check_parms(report)
    _check_runs(report)
    info_tables.describe(report)
    if not plan.model.is_glm:
        variance_tables.parameters(report)
    if res.converged:
        info_tables.fit_statistics(report)
        _check_covtests(report)
        _perform(plan.inference, report)
        report.figures[:0] = _residual_panels(step, res)
        if automatic.used(step):
            report.scope["rows"] = automatic.after_fit(step, data.iloc[span], res, report.scope["frame"], session)
        for _, actions in plan.outputs:
            _perform(actions, report)
            made.append(report.scope["made"])
    _show(report, session)
    return made


def _show(report: Report, session: Session) -> None:
    output = session.output
    output.step.results.append(report.res)
    output.step.converged &= report.res.converged
    for text in report.warnings:
        session.warn(report.step.line, f"{output.heading}: {text}" if output.heading else text)
    for item in report.items():
        output.show(item)


def _check_runs(report: Report) -> None:
    for (variable, role), column in report.names.columns.items():
        if role == "run" and report.scope["frame"][column].nunique() > report.scope["rows"][variable].nunique():
            report.warnings.append(
                f"{variable} is not in CLASS, so as in SAS each change of its value starts a new subject or group, "
                "and some values come back. Put it in CLASS, or sort by it."
            )


def _check_covtests(report: Report) -> None:
    for request in report.step.requests:
        rows = request.rows if isinstance(request, s.CovTest) and not report.model.is_glm else ()
        if rows and max(map(len, rows)) > (count := len(report.res.covparms)):
            raise SasError(request.line, f"COVTEST has more numbers than the {count} covariance parameters.")


def _residual_panels(step: s.Glimmix, res: Any) -> list[Figure]:
    """One is drawn unasked, unless there are BY groups."""
    asked = [name for name in PANELS if name in step.plots or "all" in step.plots]
    if "none" in step.plots or res.fitted.categories or (step.input.by and not step.plots):
        return []

    def draw(kind: str) -> Any:
        from glmx import plots

        return plots.residual_panel(res, kind, fig=canvas(8, 6))

    return [
        Figure(name.title().replace("panel", "Panel"), f"{PANELS[name].title()} residuals", partial(draw, PANELS[name]))
        for name in asked or ["pearsonpanel"]
    ]
