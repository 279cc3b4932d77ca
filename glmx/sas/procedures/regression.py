"""PROC REG, on statsmodels' least squares."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmx.report.document import Figure, Note, canvas
from glmx.sas import frames
from glmx.sas import options as o
from glmx.sas.common import Input, split_body
from glmx.sas.nodes import DataSet
from glmx.sas.parser import name_of, parse
from glmx.sas.script import Script, Untranslatable, literal
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement
from glmx.sas.tables import Columns, columns_of, ods_table

PROC = o.Options("PROC REG", {"data": o.data_set, "alpha": o.probability, "noprint": o.flag}, "plots plot simple corr")
FLAGS = ("clb", "p", "r", "cli", "clm", "noint", "noprint")
MODEL = o.Options("MODEL", {"alpha": o.probability, **dict.fromkeys(FLAGS, o.flag)})
STATISTICS = "p predicted pred, r residual resid, student, rstudent, stdp, stdi, stdr, h, cookd, lcl, ucl, lclm, uclm"
OUTPUT = o.Options("OUTPUT", {"out": o.data_set, **{group.strip(): o.name for group in STATISTICS.split(",")}})
COLUMNS = {
    "p": {"p": "PredictedValue"},
    "stdp": {"stdp": "StdErrMeanPredict"},
    "clm": {"lclm": "LowerCLMean", "uclm": "UpperCLMean"},
    "cli": {"lcl": "LowerCL", "ucl": "UpperCL"},
    "residual": {"r": "Residual"},
    "r": {"stdr": "StdErrResidual", "student": "StudentResidual", "cookd": "CooksD"},
}


@dataclass(frozen=True)
class Model:
    response: str
    regressors: tuple[str, ...]
    flags: frozenset[str]
    alpha: float
    line: int
    outputs: list[tuple[DataSet, dict[str, str]]]


@dataclass(frozen=True)
class Reg:
    input: Input
    models: list[Model]
    id: tuple[str, ...]
    line: int


def _model(statement: Statement, shared: dict[str, Any], note: o.Note) -> Model:
    name, coding, trials, effects, tail = parse(statement.rest, "model")
    if coding or trials or any(len(effect.variables) > 1 for effect in effects):
        raise SasError(statement.line, "PROC REG takes plain variables. Make products in a DATA step.")
    settings = shared | MODEL.read(tail, note)
    alpha = settings.pop("alpha", 0.05)
    return Model(name_of(name), tuple(map(str, effects)), frozenset(settings), alpha, statement.line, [])


def parse_step(head: Statement, body: Sequence[Statement], note: o.Note) -> Reg:
    settings = PROC.read(parse(head.rest, "options"), note)
    own = ("model", "output", "id", "plot", "var")
    source, statements = split_body("REG", settings.pop("data", None), head.line, body, own, note)
    models, names, line = [], (), head.line
    for statement in statements:
        if statement.keyword == "model":
            models.append(_model(statement, settings, note))
        elif statement.keyword == "id":
            names, line = parse(statement.rest, "variables"), statement.line
        elif statement.keyword == "plot":
            note(statement.line, "PLOT was skipped; --html draws the residuals.")
        elif statement.keyword == "output" and models:
            wanted = OUTPUT.read(parse(statement.rest, "options"), note)
            models[-1].outputs.append((wanted.pop("out", DataSet("_data_", statement.line)), wanted))
        else:
            raise SasError(statement.line, f"{statement.keyword.upper()} is not supported here. Start with MODEL.")
    if not models:
        raise SasError(head.line, "PROC REG needs a MODEL statement.")
    return Reg(source, models, names, line)


def run(step: Reg, session: Session) -> None:
    made: dict[DataSet, list[pd.DataFrame]] = {}
    rows = session.rows(step.input)
    for frame in (rows.iloc[span] for span in session.groups(step.input, rows)):
        labels = frame[frames.select(frame, step.id, step.line)]
        # SAS fits every model of a step to the same rows.
        used = frame[[name for model in step.models for name in _variables(model, frame)]].notna().all(axis=1)
        for model in step.models:
            with np.errstate(all="ignore"):
                statistics = _fit(model, frame, used, labels, session)
            for data, wanted in model.outputs:
                kept = frame.drop(columns=[c for c in frame if c.lower() in map(str.lower, wanted.values())])
                made.setdefault(data, []).append(kept.assign(**{name: statistics[key] for key, name in wanted.items()}))
    for data, parts in made.items():
        session.write(data, frames.load(pd.concat(parts)))


def _variables(model: Model, frame: pd.DataFrame) -> list[str]:
    names = [frames.find(frame, name, model.line) for name in (model.response, *model.regressors)]
    for name in names:
        if frames.is_text(frame[name]):
            raise SasError(model.line, f"{name} holds text, but PROC REG needs numbers. Use PROC GLIMMIX with CLASS.")
    return names


def _fit(model: Model, frame: pd.DataFrame, used: pd.Series, labels: pd.DataFrame, session: Session) -> pd.DataFrame:
    from statsmodels.regression.linear_model import OLS

    response, *regressors = _variables(model, frame)
    y, x, has_intercept = frame[response], frame[regressors].copy(), "noint" not in model.flags
    if has_intercept:
        x.insert(0, "Intercept", 1.0, allow_duplicates=True)
    if not 0 < x.shape[1] < used.sum():
        raise SasError(model.line, f"{used.sum()} complete observations cannot fit {x.shape[1]} coefficients.")
    scales = x[used].abs().max().replace(0, 1).to_numpy()
    if np.linalg.matrix_rank(x[used] / scales) < x.shape[1]:
        raise SasError(model.line, "A regressor is a linear combination of the others. Remove it.")
    fit = OLS(y[used], x[used], hasconst=has_intercept).fit(method="qr")
    statistics = _statistics(fit, y, x, used, model.alpha)
    session.output.step.results.append(fit)
    if "noprint" not in model.flags:
        show = session.output.show
        show(Note(f"Dependent variable: {response}"))
        for name, title, table in _tables(fit, model, len(frame)):
            show(ods_table(name, title, columns_of(table)))
        if asked := model.flags & {"p", "r", "cli", "clm"}:
            show(ods_table("OutputStatistics", "Output Statistics", _by_observation(asked, y, statistics, labels)))
        show(Figure("ResidualPlot", f"Residuals for {response}", lambda: _residual_plot(statistics)))
    return statistics


def _by_observation(asked: frozenset[str], y: pd.Series, statistics: pd.DataFrame, labels: pd.DataFrame) -> Columns:
    """An ID variable with the name of a statistic gets a 2 after it."""
    asked |= {"p", "residual"} | ({"stdp"} if asked - {"p"} else set())
    names = {key: name for flag, columns in COLUMNS.items() if flag in asked for key, name in columns.items()}
    values = {"DepVar": y.to_numpy()} | {name: statistics[key].to_numpy() for key, name in names.items()}
    ids = {name + "2" * (name in (*values, "Observation")): own for name, own in columns_of(labels).items()}
    return {"Observation": np.arange(1, len(y) + 1)} | ids | values


def _statistics(fit: Any, y: pd.Series, x: pd.DataFrame, used: pd.Series, alpha: float) -> pd.DataFrame:
    """Rows that lack only the response are predicted too."""
    prediction = fit.get_prediction(x.to_numpy()).summary_frame(alpha).set_axis(y.index)
    table = prediction.set_axis(["p", "stdp", "lclm", "uclm", "lcl", "ucl"], axis=1)
    table["h"], table["r"] = table.stdp**2 / fit.scale, y - table.p
    table["stdi"], table["stdr"] = np.sqrt(fit.scale * (1 + table.h)), np.sqrt(fit.scale * (1 - table.h)).where(used)
    table["student"] = table.r / table.stdr
    table["rstudent"] = table.student * np.sqrt((fit.df_resid - 1) / (fit.df_resid - table.student**2))
    table["cookd"] = table.student**2 * table.h / (1 - table.h) / x.shape[1]
    return table


def _tables(fit: Any, model: Model, read: int) -> list[tuple[str, str, pd.DataFrame]]:
    nan, root, mean = np.nan, np.sqrt(fit.scale), fit.model.endog.mean()
    counts = [("Number of Observations Read", read), ("Number of Observations Used", int(fit.nobs))]
    total = "Uncorrected Total" if "noint" in model.flags else "Corrected Total"
    anova = [
        ("Model", fit.df_model, fit.ess, fit.mse_model, fit.fvalue, fit.f_pvalue),
        ("Error", fit.df_resid, fit.ssr, fit.scale, nan, nan),
        (total, fit.df_model + fit.df_resid, fit.ess + fit.ssr, nan, nan, nan),
    ]
    quality = [
        ("Root MSE", root, "R-Square", fit.rsquared),
        ("Dependent Mean", mean, "Adj R-Sq", fit.rsquared_adj),
        ("Coeff Var", 100 * root / mean, None, nan),
    ]
    estimates = pd.DataFrame(
        {"DF": 1, "Estimate": fit.params, "StdErr": fit.bse, "tValue": fit.tvalues, "Probt": fit.pvalues}
    )
    if "clb" in model.flags:
        estimates[["LowerCL", "UpperCL"]] = fit.conf_int(model.alpha).to_numpy()
    return [
        ("NObs", "Number of Observations", pd.DataFrame(counts, columns=["Label", "N"])),
        ("ANOVA", "Analysis of Variance", pd.DataFrame(anova, columns=["Source", "DF", "SS", "MS", "FValue", "ProbF"])),
        ("FitStatistics", "Fit Statistics", pd.DataFrame(quality, columns=["Label1", "nValue1", "Label2", "nValue2"])),
        ("ParameterEstimates", "Parameter Estimates", estimates.reset_index(names="Variable")),
    ]


def _residual_plot(statistics: pd.DataFrame) -> Any:
    figure = canvas(6, 3.6)
    axes = figure.add_subplot(xlabel="Predicted value", ylabel="Residual")
    axes.axhline(0, color="0.6", linewidth=1)
    axes.scatter(statistics.p, statistics.r, s=14)
    return figure


def translate(step: Reg, script: Script) -> None:
    model = step.models[0]
    is_plain = len(step.models) == 1 and model.regressors and not (step.input.by or script.environment.ods.outputs)
    if is_plain and all(
        wanted.keys() <= {"p", "r"} and data == DataSet(data.name, 0) for data, wanted in model.outputs
    ):
        with contextlib.suppress(Untranslatable):
            rows = script.rows(step.input)
            y, x = (
                f"{rows}[{literal(script.variable(model.response))}]",
                f"{rows}[{script.variables(model.regressors)}]",
            )
            x = x if "noint" in model.flags else f"sm.add_constant({x})"
            script.add(f'fit = sm.OLS({y}, {x}, missing="drop").fit()', f"print(fit.summary(alpha={model.alpha}))")
            for data, wanted in model.outputs:
                values = {"p": f"fit.predict({x})", "r": "fit.resid"}
                pairs = (f"{literal(script.variable(name))}: {values[key]}" for key, name in wanted.items())
                script.add(f"{script.target(data)} = {rows}.assign(**{{{', '.join(pairs)}}})")
            return
    script.delegate([step.input.data], [data for each in step.models for data, _ in each.outputs])
