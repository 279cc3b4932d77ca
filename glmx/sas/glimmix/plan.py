"""All that a step does, as calls of the Python interface. It needs no data, so it can be printed as well as run."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from glmx.sas.glimmix import estimates, fit_tables, means, variance_tables
from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.calls import FRAME, RES, Action, name
from glmx.sas.glimmix.model import Model
from glmx.sas.glimmix.names import Names
from glmx.sas.glimmix.prepare import prepare
from glmx.sas.options import Note
from glmx.sas.source import SasError

REQUESTS: dict[type, Callable[[Model, Any], Iterator[Action]]] = {
    s.LsMeans: means.lsmeans,
    s.Slice: means.slice_,
    s.LsmEstimate: means.lsmestimate,
    s.Estimate: estimates.estimate,
    s.Contrast: estimates.contrast,
    s.CovTest: estimates.covtest,
}
# Each statistic's column of `diagnostics`, and its name where the program gives none.
STATISTICS = {
    "pred": ("predicted", "Pred"),
    "stderr": ("se", "StdErr"),
    "resid": ("raw", "Resid"),
    "pearson": ("pearson", "Pearson"),
    "student": ("studentized", "Student"),
    "lcl": ("lower", "LCL"),
    "ucl": ("upper", "UCL"),
    "variance": ("variance", "Variance"),
}
OF_LEVELS = ("pred", "stderr", "lcl", "ucl")  # all that a multinomial response has
ROWS, STATS = name("rows"), name("stats")


@dataclass(frozen=True)
class Plan:
    """The actions start from `rows`, one BY group. Each of `outputs` leaves its data set in `made`."""

    model: Model
    fit: list[Action]
    inference: list[Action]
    outputs: list[tuple[s.Output, list[Action]]]


def make_plan(step: s.Glimmix, names: Names, note: Note) -> Plan:
    model = Model(step, names, note)
    call, line = model.call(), model.line
    fit = [Action(line, ROWS.copy(deep=False), "frame"), *prepare(model), Action(line, call, "res")]
    if step.model.ddf:
        if len(step.model.ddf) > len(step.model.effects):
            raise SasError(line, "DDF= has more numbers than the model has effects. Remove the extra ones.")
        pairs = zip(step.model.effects, step.model.ddf)
        fit.append(Action(line, RES.with_df({model.names.term(e): df for e, df in pairs if not math.isnan(df)}), "res"))
    inference = [*_of_model(model), *_of_randoms(model)]
    for request in step.requests:
        if not isinstance(request, s.CovTest) and request.df is not None and not request.df > 0:
            raise SasError(request.line, "DF= must be above 0.")
        if getattr(request, "e", False):
            note(request.line, "E was skipped: the coefficients of the functions are not shown.")
        inference += REQUESTS[type(request)](model, request)
    return Plan(model, fit, inference, [(output, list(_of_output(model, output))) for output in step.outputs])


def _of_model(model: Model) -> Iterator[Action]:
    step, own, line = model.step, model.step.model, model.line
    if own.solution or own.cl or own.alpha:
        yield Action(line, RES.coef_table(alpha=own.alpha), show=fit_tables.solutions)
    if own.covb or own.corrb:
        yield Action(line, RES.cov_params(), show=fit_tables.coefficient_covariance)
    if step.asycov or step.asycorr:
        yield Action(line, RES.cov_covparms(), show=variance_tables.asymptotic)
    if (ratios := own.oddsratio or step.oddsratio) and "logit" in model.link:
        at, units = ({model.names.number(n, line): x for n, x in pairs} or None for pairs in (ratios.at, ratios.units))
        call = RES.odds_ratios(alpha=own.alpha, diff=None if ratios.diff == "last" else ratios.diff, at=at, units=units)
        yield Action(line, call, show=fit_tables.odds_ratios)
    elif own.oddsratio or step.oddsratio:
        model.note(line, "ODDSRATIO was skipped: as in SAS, it needs a logit link.")
    for kind in own.htype:
        if kind not in (1, 3):
            raise SasError(line, f"HTYPE={kind:g} is not supported. Use HTYPE=1 or HTYPE=3.")
        for part, effects in model.parts().items():
            if effects or own.intercept:
                method = RES.type1 if kind == 1 else RES.type3
                call = method(part=None if part == "mean" else part, intercept=own.intercept or None)
                yield Action(line, call, show=partial(fit_tables.tests, int(kind), part))


def _of_randoms(model: Model) -> Iterator[Action]:
    for random in model.step.randoms:
        wants_solutions = random.solution or random.cl or random.alpha
        if random.residual and (wants_solutions or random.g or random.gcorr):
            model.note(random.line, "An R-side effect has no solutions and no G matrix to show.")
        elif wants_solutions:
            call = RES.effects_table(alpha=random.alpha)
            yield Action(random.line, call, show=partial(variance_tables.solutions, random))
        if not random.residual and (random.g or random.gcorr):
            yield Action(random.line, RES.cov_re, show=partial(variance_tables.g_matrix, random))
        for subject in sorted({*random.v, *random.vcorr}):
            if not (subject >= 1 and subject % 1 == 0):
                raise SasError(random.line, "V= and VCORR= take the numbers of subjects, which count from 1.")
            is_whole = subject == 1 and not all(own.subject for own in model.step.randoms)
            call = RES.marginal_covariance() if is_whole else RES.marginal_covariance(int(subject) - 1)
            yield Action(random.line, call, show=partial(variance_tables.v_matrix, random, subject))


def _output_columns(model: Model, output: s.Output) -> dict[str, s.Statistic]:
    listed = list(output.statistics)
    if output.allstats:
        keywords = OF_LEVELS if model.dist == "multinomial" else tuple(STATISTICS)
        named = {(own.keyword, own.blup, own.ilink) for own in listed}
        kinds = [(k, blup, ilink) for ilink in (False, True) for blup in (True, False) for k in keywords]
        listed += [s.Statistic(key[0], None, *key[1:]) for key in kinds if key not in named]
    columns: dict[str, s.Statistic] = {}
    for own in listed:
        column = own.name or STATISTICS[own.keyword][1] + "Mu" * own.ilink + "PA" * (not own.blup)
        if column.lower() in map(str.lower, columns):
            raise SasError(output.line, f"Two statistics of OUTPUT are named {column}. Give each its own name.")
        if model.dist == "multinomial" and own.keyword not in OF_LEVELS:
            raise SasError(output.line, f"A multinomial response has no {own.keyword.upper()}. Use PRED(ILINK).")
        columns[model.names.new(column)] = own
    return columns


def _of_output(model: Model, output: s.Output) -> Iterator[Action]:
    line, step, columns = output.line, model.step, _output_columns(model, output)
    rows = ROWS.loc[RES.model.data.row_labels] if output.nomiss else ROWS
    by = [key.name for key in step.input.by.keys] if step.input.by else []
    kept = list(dict.fromkeys(model.names.spell(each, line) for each in (*by, *step.id)))
    rows = rows[kept] if output.novar or step.id else rows
    if model.dist == "multinomial":
        levels = RES.diagnostics(data=FRAME).reset_index("level")[["level"]].rename(columns={"level": "_LEVEL_"})
        yield Action(line, rows.join(levels), "made", comment="A row for each linear predictor.")
    else:
        yield Action(line, rows.copy(), "made")
    for blup, ilink in dict.fromkeys((own.blup, own.ilink) for own in columns.values()):
        call = RES.diagnostics(
            "conditional" if blup else "zero", "response" if ilink else "link", alpha=output.alpha, data=FRAME
        )
        if model.dist == "multinomial":
            call = (call.loc[RES.model.data.row_labels] if output.nomiss else call).droplevel("level")
        yield Action(line, call, "stats")
        for column, own in columns.items():
            if (own.blup, own.ilink) == (blup, ilink):
                yield Action(line, STATS[STATISTICS[own.keyword][0]], "made", column)
