"""The frame that is fitted: SAS's levels, and no response on the rows that SAS leaves out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.calls import FRAME, SAS, Action, Code
from glmx.sas.glimmix.model import Model
from glmx.sas.glimmix.report import Report
from glmx.sas.source import SasError

POSITIONS = {"first": 0, "last": -1}
ZOAB = " To keep exact zeros and ones, use DIST=ZOAB, which glmx adds to SAS's distributions."


def _level(level: s.Level | None) -> str | int | None:
    return None if level is None else POSITIONS[level.position] if level.position else level.value


def _valid_response(model: Model) -> tuple[Code, str] | None:
    y, trials = FRAME[model.response], model.step.model.response.trials
    if trials:
        n = FRAME[model.names.number(trials, model.line)]
        return y.between(0, n.where(n > 0)), "events below 0 or above the trials, or no trials"
    if model.dist == "beta":
        return y.between(0, 1, inclusive="neither"), "a response that is not strictly between 0 and 1"
    if model.dist in ("binomial", "zoab"):
        return y.between(0, 1), "a response outside 0 to 1"
    if model.dist in ("gamma", "exponential", "lognormal", "invgauss"):
        return y > 0, "a response of 0 or less"
    return (y >= 0, "a negative response") if model.dist in ("poisson", "negbin", "geometric") else None


def _conditions(model: Model, in_model: set[str]) -> Iterator[tuple[Code, str]]:
    step, names = model.step, model.names
    if idle := [name for name in names.classes if name not in in_model]:
        yield FRAME[idle].notna().all(axis=1), "a missing CLASS variable"
    if step.weight:
        yield FRAME[names.number(step.weight, step.line)] > 0, "a weight that is missing or not positive"
    if step.freq:
        yield FRAME[names.number(step.freq, step.line)] >= 1, "a frequency that is missing or below 1"
    if valid := _valid_response(model):
        yield valid


def _count(reason: str, _: Any, report: Report) -> None:
    report.count_left_out(reason, ZOAB * reason.endswith("strictly between 0 and 1"))


def prepare(model: Model) -> list[Action]:
    """For the columns that the model has named so far."""
    names, y, columns = model.names, model.response, dict(model.names.columns)
    copies = [
        Action(model.line, SAS.runs(FRAME, variable) if role == "run" else FRAME[variable], "frame", column)
        for (variable, role), column in columns.items()
        if role or (column != variable and variable not in (*names.classes, y))
    ]
    used = list(dict.fromkeys([y, *(variable for variable, _ in columns)]))
    return [*copies, *_leaving_out(model, set(used)), *_response(model, used), *_classes(model, used)]


def _leaving_out(model: Model, used: set[str]) -> Iterator[Action]:
    step, names, line, y = model.step, model.names, model.line, model.response
    for condition, reason in _conditions(model, used):
        comment = f"SAS leaves out rows with {reason}."
        yield Action(line, FRAME[y].where(condition), "frame", y, partial(_count, reason), comment)
    if step.freq:
        freq = names.number(step.freq, step.line)
        yield Action(line, FRAME[freq].clip(lower=0) // 1, "frame", freq)
    if step.weight:
        weight = names.number(step.weight, step.line)
        yield Action(line, FRAME[weight].clip(lower=0), "frame", weight)


def _response(model: Model, among: list[str]) -> Iterator[Action]:
    response, y, is_binary = model.step.model.response, model.response, model.dist == "binary"
    if model.has_levels:
        ends = {"last": _level(response.ref)}
        if is_binary:  # glmx models the last level, and SAS the first.
            ends = {"first": _level(response.ref)} if response.ref else {"last": _level(response.event) or 0}
        order = response.order or model.step.order
        call = SAS.levels(FRAME, y, order=order, descending=response.descending or None, **ends, among=among)
        yield Action(model.line, call, "frame", model.y, comment="The last level is the event." * is_binary)
    elif model.y != y:
        yield Action(model.line, FRAME[y], "frame", model.y)


def _classes(model: Model, among: list[str]) -> Iterator[Action]:
    names, y = model.names, model.response
    for variable, own in names.classes.items():
        if variable == y and (own.ref or own.descending):
            raise SasError(
                own.line, f"Give the options of the response {y} in the MODEL statement, as in {y}(REF=...)."
            )
        if (variable, "") in names.columns and variable != y:
            order, last = own.order or model.step.order, _level(own.ref)
            counted = among if order in ("data", "freq") or last is not None else None
            call = SAS.levels(FRAME, variable, order=order, descending=own.descending or None, last=last, among=counted)
            yield Action(own.line, call, "frame", names.column(variable))
