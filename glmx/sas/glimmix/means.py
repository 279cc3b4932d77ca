"""LSMEANS, SLICE and LSMESTIMATE as calls of `lsmeans`."""

import itertools
import math
import string
from collections.abc import Iterator
from functools import partial
from typing import Any

from glmx.sas.glimmix import mean_tables as tables
from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix.calls import MEANS, RES, SAS, Action, Code
from glmx.sas.glimmix.model import FROM_VARIANCES, Model
from glmx.sas.nodes import Effect
from glmx.sas.source import SasError

ADJUSTMENTS = {"t": "none", "bon": "bonferroni", "dunnett": "dunnett-hsu"}
SIDES = {"controll": "less", "controlu": "greater"}
MEAN_PLOTS = ("default", "all", "mean", "means", "meanplot", "none")


def adjustment(request: s.Inference) -> str:
    rule = ADJUSTMENTS.get(request.adjust or "t", request.adjust or "")
    if request.stepdown and rule != "bonferroni":
        raise SasError(request.line, "STEPDOWN is supported with ADJUST=BON, where it is Holm's method. Use that.")
    return "holm" if request.stepdown else rule


def uses_source_df(model: Model, request: s.Inference) -> bool:
    """Only then do the rows' degrees of freedom differ from those of the Type III test."""
    return adjustment(request) != "none" and model.ddfm in FROM_VARIANCES and request.adjdfe != "row" and not request.df


def alternative(request: s.Estimate | s.LsmEstimate) -> str | None:
    if request.lower and request.upper:
        raise SasError(request.line, "LOWER and UPPER exclude each other. Keep one.")
    return "less" if request.lower else "greater" if request.upper else None


def positional(numbers: tuple[float, ...]) -> list[Any]:
    """SAS fills a short list with zeros."""
    kept = list(numbers)
    while kept and kept[-1] == 0:
        kept.pop()
    return [*kept, ...]


def by_level(model: Model, term: s.Term, effect: Effect) -> dict[Any, float]:
    """Nonpositional coefficients: the values of continuous variables, then a position for each CLASS variable."""
    continuous, crossed, nested = model.names.split(effect)
    found: dict[tuple[int, ...], float] = {}
    for placed in term.placed:
        values, places = placed.levels[: len(continuous)], placed.levels[len(continuous) :]
        if len(placed.levels) != len(continuous + crossed + nested) or any(p < 1 or p % 1 for p in places):
            raise SasError(effect.line, f"Each [ ] of {effect} takes a coefficient, then a number for each variable.")
        key = tuple(int(place) for place in (*places[len(crossed) :], *places[: len(crossed)]))
        found[key] = found.get(key, 0.0) + placed.coefficient * math.prod(values)
    columns = model.names.factors(effect)
    return {tuple(SAS.level(RES, *pair) for pair in zip(columns, key)): value for key, value in found.items()}


def _nesting(model: Model) -> dict[str, list[str]] | None:
    """SAS nests a factor only in those that it never appears without, whatever the data show."""
    terms = [set(model.names.factors(effect)) for effects in model.parts().values() for effect in effects]
    beside = {name: set.intersection(*(own for own in terms if name in own)) for name in sorted(set().union(*terms))}
    nested = {name: [o for o in sorted(others) if name not in beside[o]] for name, others in beside.items()}
    return {name: outer for name, outer in nested.items() if outer} if len(beside) > 1 else None


def _effect(model: Model, effect: Effect) -> Effect:
    found = model.names.fixed(effect)
    for name in model.names.split(found)[0]:
        raise SasError(effect.line, f"LS-means are for CLASS effects. Put {name} in CLASS, or use AT {name}=value.")
    return found


def _means(model: Model, request: s.Means, effect: Effect, by: list[str] | None = None) -> Code:
    names, factors = model.names, model.names.factors(effect)
    covariates = {name for own in model.parts().values() for each in own for name in names.split(each)[0]}
    for name, _ in request.at:
        if names.spell(name, request.line) not in covariates:
            raise SasError(request.line, f"AT takes continuous variables of the model, and {name} is not one.")
    if request.bylevel and not request.obsmargins:
        model.note(request.line, "BYLEVEL has no effect without OBSMARGINS, as in SAS.")
    call = RES.lsmeans(
        ":".join(name for name in factors if name not in (by or ())),
        by=by,
        at={names.number(name, request.line): value for name, value in request.at} or None,
        weights=("cells" if request.bylevel else "observed") if request.obsmargins else None,
        covariates="columns" if covariates and not (request.at or request.at_means) else None,
        nested=_nesting(model),
        alpha=request.alpha,
        df=request.df,
    )
    return call.observed() if len(factors) > 1 else call


def _control(model: Model, differences: s.Differences, effect: Effect, by: list[str], line: int) -> Any:
    _, crossed, nested = model.names.split(effect)
    written = list(map(model.names.column, crossed + nested))
    if not differences.control:
        return MEANS.labels[[name for name in model.names.factors(effect) if name not in by]].iloc[0].tolist()
    if len(differences.control) < len(written):  # SAS takes levels of the slicing variables too, and skips them.
        written = [column for column in written if column not in by]
    if len(differences.control) != len(written):
        raise SasError(line, f"CONTROL needs a quoted level for each of {', '.join(written)}.")
    levels = dict(zip(written, differences.control))
    ordered = [levels[name].strip() for name in model.names.factors(effect) if name not in by]
    return ordered[0] if len(ordered) == 1 else ordered


def _comparisons(
    model: Model, request: s.Comparisons, effect: Effect, by: list[str], differences: s.Differences | None, lines: bool
) -> Iterator[Action]:
    rule, line = adjustment(request), request.line
    common = {"adjust_df": "source" if uses_source_df(model, request) else None}
    if differences is None or (differences.kind == "all" and request.adjust == "dunnett"):
        differences = s.Differences("control" if request.adjust == "dunnett" else "all")
    control = None if differences.kind == "all" else _control(model, differences, effect, by, line)
    call = MEANS.diffs(rule, control=control, alternative=SIDES.get(differences.kind), **common)
    yield Action(line, call, show=partial(tables.differences, request, effect, by))
    if lines:
        if request.adjust == "dunnett":
            raise SasError(line, "LINES needs all pairs, and ADJUST=DUNNETT has only a control. Remove one of them.")
        call = MEANS.letters(rule, alphabet=string.ascii_uppercase, **common)
        yield Action(line, call, show=partial(tables.lines, request, effect, by))


def _slicing(model: Model, effect: Effect, slices: tuple[Effect, ...]) -> Iterator[list[str]]:
    """Those that are a proper part of the effect."""
    for each in slices:
        if set(model.names.variables(each)) < set(model.names.variables(effect)):
            if set(model.names.variables(each)) >= set(model.names.split(effect)[1]):
                raise SasError(
                    each.line, f"{effect} is nested, so {each} cannot slice it. Slice by the outer variable."
                )
            yield model.names.factors(each)


def _check(model: Model, request: s.Comparisons, effects: list[Effect], slices: tuple[Effect, ...]) -> None:
    for each in slices:
        if not any(list(_slicing(model, effect, (each,))) for effect in effects):
            model.note(request.line, f"Slicing by {each} was skipped: as in SAS, it needs an interaction with {each}.")
    if (request.odds or request.oddsratio) and "logit" not in model.link:
        model.note(request.line, "ODDS and ODDSRATIO were skipped: as in SAS, they need a logit link.")
    drawn = MEAN_PLOTS if getattr(request, "means", True) else ("none",)
    for plot in (plot for plot in request.plots if plot not in drawn):
        model.note(request.line, f"The plot {plot.upper()} is not drawn. LSMEANS draws the means with their limits.")


def lsmeans(model: Model, request: s.LsMeans) -> Iterator[Action]:
    line, effects = request.line, [_effect(model, effect) for effect in request.effects]
    _check(model, request, effects, request.slice + request.slicediff)
    for effect in effects:
        yield Action(line, _means(model, request, effect), "means")
        yield Action(line, MEANS.table, show=partial(tables.means, request, effect))
        if request.cov or request.corr:
            yield Action(line, MEANS.covariance, show=partial(tables.covariance, request))
        if request.diff or request.lines or (request.adjust and not request.slicediff):
            yield from _comparisons(model, request, effect, [], request.diff, request.lines)
        for by in _slicing(model, effect, request.slice):
            call = _means(model, request, effect, by).slices()
            yield Action(line, call, show=partial(tables.slices, "Slices", effect, by))
        for by in _slicing(model, effect, request.slicediff):
            yield Action(line, _means(model, request, effect, by), "means")
            yield from _comparisons(model, request, effect, by, request.slicedifftype, lines=False)


def slice_(model: Model, request: s.Slice) -> Iterator[Action]:
    line, effect = request.line, _effect(model, request.effect)
    variables = model.names.variables(effect)
    if len(variables) < 2:
        raise SasError(line, f"SLICE needs an interaction, such as a*b, not {effect}.")
    every = tuple(Effect(own, (), line) for own in itertools.combinations(variables, len(variables) - 1))
    _check(model, request, [effect], request.sliceby)
    if request.means:
        yield Action(line, _means(model, request, effect), "means")
        yield Action(line, MEANS.table, show=partial(tables.means, request, effect))
    for by in _slicing(model, effect, request.sliceby or every):
        yield Action(line, _means(model, request, effect, by), "means")
        if not request.nof:
            yield Action(line, MEANS.slices(), show=partial(tables.slices, "SliceTests", effect, by))
        if request.diff or request.adjust or request.lines:
            yield from _comparisons(model, request, effect, by, request.diff, request.lines)


def labelled(labels: list[str], values: list[Any]) -> Any:
    """A dict, unless a label repeats."""
    return dict(zip(labels, values)) if len(set(labels)) == len(labels) else list(zip(labels, values))


def labels_of(rows: tuple[s.Row, ...]) -> list[str]:
    return [row.label or f"Row {j}" for j, row in enumerate(rows, 1)]


def divisors(rows: tuple[s.Row, ...]) -> Any:
    found = [row.divisor for row in rows]
    return found if len(set(found)) > 1 else None if found[0] == 1 else found[0]


def lsmestimate(model: Model, request: s.LsmEstimate) -> Iterator[Action]:
    line, effect = request.line, _effect(model, request.effect)
    terms = [row.fixed[0] for row in request.rows]
    values = [by_level(model, term, effect) if term.placed else positional(term.coefficients) for term in terms]
    rows, rule = labelled(labels_of(request.rows), values), adjustment(request)
    yield Action(line, _means(model, request, effect), "means")
    call = MEANS.estimate(
        rows,
        divisor=divisors(request.rows),
        adjust=None if rule == "none" else rule,
        adjust_df="source" if uses_source_df(model, request) else None,
        alternative=alternative(request),
        ilink=request.ilink or None,
    )
    yield Action(line, call, show=partial(tables.estimates, request, effect))
    if request.ftest or request.chisq:
        if alternative(request):
            raise SasError(line, "A one-sided joint test is not supported. Remove FTEST, or LOWER and UPPER.")
        yield Action(line, MEANS.contrast(rows), show=partial(tables.joint_test, request, effect))
