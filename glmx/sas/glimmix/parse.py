"""From the statements of a PROC GLIMMIX step to `syntax.Glimmix`."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from lark import Token

from glmx.sas import options as o
from glmx.sas.common import split_body
from glmx.sas.datastep.parse import PROGRAMMING, parse_program
from glmx.sas.glimmix import syntax as s
from glmx.sas.glimmix import vocabulary as words
from glmx.sas.nodes import DataSet, Effect, Option
from glmx.sas.options import Note
from glmx.sas.parser import MAX_LIST, inside, name_of, names_of, number_of, parse, text_of
from glmx.sas.source import SasError, Source, Statement

SYNONYMS = o.spellings("class classes, lsmeans lsmean, lsmestimate lsmestimates, freq frequency, parms parameters")
ONCE = ("model", "parms", "weight", "freq")
INSTEAD = {
    "repeated": "It belongs to PROC MIXED. Write `random time / subject=id type=ar(1) residual;` or the like.",
    "effect": "Make the columns in a DATA step, or write a polynomial as x x*x.",
}


def parse_glimmix(head: Statement, body: Sequence[Statement], note: Note) -> s.Glimmix:
    settings = words.PROC.read(parse(head.rest, "options"), note)
    for statement in (statement for statement in body if statement.keyword in INSTEAD):
        raise SasError(statement.line, f"{statement.keyword.upper()} is not supported. {INSTEAD[statement.keyword]}")
    own = {*READERS, *REQUESTS, *SYNONYMS, *PROGRAMMING}
    rows, statements = split_body("GLIMMIX", settings.pop("data", None), head.line, body, own, note)
    found: dict[str, list[Any]] = {keyword: [] for keyword in (*READERS, "requests", "program")}
    for statement in statements:
        keyword = SYNONYMS.get(statement.keyword, statement.keyword)
        if keyword in ONCE and found[keyword]:
            raise SasError(statement.line, f"PROC GLIMMIX takes one {keyword.upper()} statement.")
        if keyword in REQUESTS:
            found["requests"].append(REQUESTS[keyword](statement.rest, note))
        elif keyword in READERS:
            found[keyword].append(READERS[keyword](statement.rest, note))
        else:
            found["program"].append(statement)
    if not found["model"]:
        raise SasError(head.line, "PROC GLIMMIX needs a MODEL statement. Is a semicolon missing before it?")
    _check_program(found["program"], note)
    return s.Glimmix(
        line=head.line,
        input=rows,
        classes=tuple(variable for listed in found["class"] for variable in listed),
        randoms=tuple(found["random"]),
        requests=tuple(found["requests"]),
        outputs=tuple(found["output"]),
        id=tuple(name for listed in found["id"] for name in listed),
        program=tuple(found["program"]),
        **{keyword: found[keyword][0] for keyword in ONCE if found[keyword]},
        **settings,
    )


def _check_program(program: list[Statement], note: Note) -> None:
    parse_program(program, note)
    for statement in program:
        pattern = r"(?:^|\bthen\s|\belse\s)\s*(_(?:mu|linp|xbeta|zgamma)_)\s*=|\b(_(?:variance|logl|phi)_)\b"
        if automatic := re.search(pattern, statement.source.text, re.IGNORECASE):
            raise SasError(
                statement.line,
                f"{automatic[1] or automatic[2]} cannot be used in this way: a link, variance or likelihood of your "
                "own is not supported. Choose DIST= and LINK=.",
            )


def _class(source: Source, note: Note) -> list[s.ClassVariable]:
    *listed, tail = parse(source, "class_")
    shared, variables = words.CLASS.read(tail, note), []
    for token, group in listed:
        line = source.line_at(token.start_pos)
        own = words.CLASS.read(o.suboptions([inside(source, group)]), note) if group else {}
        variables += [s.ClassVariable(name, line=line, **shared | own) for name in names_of(token, line)]
    return variables


def _model(source: Source, note: Note) -> s.Model:
    name, group, trials, effects, tail = parse(source, "model")
    coding = words.RESPONSE.read(o.suboptions([inside(source, group)]), note) if group else {}
    response = s.Response(name_of(name), trials and name_of(trials), **coding)
    return s.Model(response, effects, line=source.line, **words.MODEL.read(tail, note))


def _random(source: Source, note: Note) -> s.Random:
    listed, tail = parse(source, "effects_and_tail")
    if not listed:
        raise SasError(source.line, "RANDOM needs an effect, INTERCEPT or _RESIDUAL_.")
    settings = words.RANDOM.read(tail, note)
    effects = [effect for effect in listed if str(effect).lower() not in ("_residual_", "_resid_")]
    if len(effects) < len(listed):
        settings["residual"] = True
    others = tuple(effect for effect in effects if not effect.is_intercept)
    return s.Random(others, len(others) < len(effects), line=source.line, **settings)


def _means_options(table: o.Options, tail: list[Option], note: Note) -> dict[str, Any]:
    at_means = [j for j, pair in enumerate(pairwise(option.word for option in tail)) if pair == ("at", "means")]
    rest, at = words.settings_after("at", [each for j, each in enumerate(tail) if not {j, j - 1} & set(at_means)])
    return table.read(rest, note) | {"at": at, "at_means": bool(at_means)}


def _lsmeans(source: Source, note: Note) -> s.LsMeans:
    effects, tail = parse(source, "effects_and_tail")
    if not effects:
        raise SasError(source.line, "LSMEANS needs an effect.")
    return s.LsMeans(effects=effects, line=source.line, **_means_options(words.LSMEANS, tail, note))


def _slice(source: Source, note: Note) -> s.Slice:
    effects, tail = parse(source, "effects_and_tail")
    if len(effects) != 1:
        raise SasError(source.line, "SLICE takes one effect, such as a*b.")
    # SLICEBY may repeat, and may be written without "=".
    slicing = [option for option in tail if option.word in ("sliceby", "simple", "slice")]
    by = [parse(option.groups[0] if option.groups else o.unwrapped(option), "effects") for option in slicing]
    settings = _means_options(words.SLICE, [option for option in tail if option not in slicing], note)
    return s.Slice(effect=effects[0], sliceby=sum(by, ()), line=source.line, **settings)


def _term(effect: Effect, coefficients: list) -> s.Term:
    plain = tuple(number_of(each) for each in coefficients if isinstance(each, Token))
    lists = [tuple(map(number_of, each)) for each in coefficients if isinstance(each, list)]
    if (plain and lists) or not all(map(math.isfinite, sum(lists, plain))):
        raise SasError(effect.line, f"Give the coefficients of {effect} either as numbers or as [number, level].")
    placed = tuple(s.Placed(each[0], each[1:]) for each in lists)
    return s.Term(None if effect.is_intercept else effect, plain, placed)


def _rows(source: Source) -> tuple[list[s.Row], list[Option], dict[str, Any]]:
    """Rows and options of ESTIMATE or CONTRAST. SUBJECT and GROUP take their numbers without "="."""
    blocks: dict[str, Any] = {}

    def take(match: re.Match[str]) -> str:
        blocks[match.group(1).lower()] = tuple(parse(source.part(*match.span(2)), "constants"))
        return " " * len(match.group())

    block = r"""(?i)\b(subject|group)\s*=?((?:\s*[-+]?[\d.]+)+)(?=[^/'"]*$)"""
    if "/" in source.unquoted:
        source = replace(source, text=re.sub(block, take, source.text))
    *parsed, tail = parse(source, "estimate")
    rows = []
    for label, fixed, random in parsed:
        if not fixed and not random:
            raise SasError(source.line, "Each row needs an effect and its coefficients, as in 'A vs B' trt 1 -1.")
        sides = [tuple(_term(*term) for term in terms or ()) for terms in (fixed, random)]
        rows.append(s.Row(label and text_of(label, source.line), sides[0], sides[1]))
    if rows[0].label is None:
        raise SasError(source.line, "The statement must start with a quoted label.")
    return rows, tail, blocks


def _divided(rows: list[s.Row], divisors: Sequence[float], line: int) -> tuple[s.Row, ...]:
    """The last divisor serves the remaining rows."""
    divisors = divisors or (1.0,)
    rows = [replace(row, divisor=row.divisor * divisors[min(i, len(divisors) - 1)]) for i, row in enumerate(rows)]
    if not all(math.isfinite(row.divisor) and row.divisor for row in rows):
        raise SasError(line, "DIVISOR cannot be zero or missing.")
    return tuple(rows)


def _estimate(source: Source, note: Note) -> s.Estimate:
    rows, tail, blocks = _rows(source)
    settings = words.ESTIMATE.read(tail, note)
    divided = _divided(rows, settings.pop("divisor", ()), source.line)
    return s.Estimate(rows=divided, line=source.line, **settings, **blocks)


def _contrast(source: Source, note: Note) -> s.Contrast:
    rows, tail, blocks = _rows(source)
    settings = words.CONTRAST.read(tail, note)
    return s.Contrast(label=rows[0].label or "", rows=tuple(rows), line=source.line, **settings, **blocks)


def _lsmestimate(source: Source, note: Note) -> s.LsmEstimate:
    effect, *parsed, tail = parse(source, "lsmestimate")
    rows = []
    for label, coefficients, key, divisor in parsed:
        if key and not key.lower().startswith("divisor"):
            raise SasError(source.line, f"{key} belongs after the slash.")
        term = _term(effect, coefficients)
        rows.append(s.Row(label and text_of(label, source.line), (term,), (), number_of(divisor or "1")))
    settings = _means_options(words.LSMESTIMATE, tail, note)
    divided = _divided(rows, settings.pop("divisor", ()), source.line)
    return s.LsmEstimate(effect=effect, rows=divided, line=source.line, **settings)


def _covtest(source: Source, note: Note) -> s.CovTest:
    label, keyword, numbers, tail = parse(source, "covtest")
    rows = tuple(tuple(map(number_of, row)) for row in numbers or ())
    test = "values" if rows else None
    if keyword:
        test = o.pick(keyword, words.COVTESTS, Option("covtest", (), None, source.line))
        if (test == "general") != bool(rows):
            raise SasError(source.line, "Of the COVTEST keywords, GENERAL and only GENERAL takes coefficients.")
    if test == "values":
        rows = (sum(rows, ()),)
    settings = words.COVTEST.read(tail, note)
    if limits := settings.get("cl"):
        settings |= {"cl": limits.pop("type"), **limits}
    return s.CovTest(label=label and text_of(label, source.line), test=test, rows=rows, line=source.line, **settings)


def _output(source: Source, note: Note) -> s.Output:
    listed, tail = parse(source, "options_and_tail")
    outs = [option for option in listed if option.word == "out"]
    if len(outs) > 1:
        raise SasError(outs[1].line, "OUT appears twice in OUTPUT. The name of a data set cannot hold a space.")
    statistics = []
    for option in listed:
        if option.word != "out":
            keyword = o.pick(option.name, words.STATISTICS, replace(option, name="output"))
            given = words.STATISTIC.read(o.suboptions(option.groups), note)
            name = option.value and o.name(replace(option, groups=()))
            statistics.append(s.Statistic(keyword, name, "noblup" not in given, "ilink" in given))
    out = o.data_set(outs[0]) if outs else DataSet("_data_", source.line)
    return s.Output(out=out, statistics=tuple(statistics), line=source.line, **words.OUTPUT.read(tail, note))


def _grid(source: Source) -> tuple[float, ...]:
    values: list[float] = []
    for first, last, step in parse(source, "grid"):
        start, by = number_of(first), number_of(step or "1")
        count = (number_of(last) - start) / by + 1e-9 if last and by else 0
        if not 0 <= count < MAX_LIST:
            raise SasError(source.line, f"({source.text}) must give between 1 and {MAX_LIST:,} values.")
        values += [start + i * by for i in range(int(count) + 1)]
    return tuple(values)


def _parms(source: Source, note: Note) -> s.Parms:
    *listed, tail = parse(source, "parms")
    values = tuple(_grid(inside(source, each)) if each.type == "GROUP" else (number_of(each),) for each in listed)
    return s.Parms(values=values, line=source.line, **words.PARMS.read(tail, note))


def _one_variable(source: Source, note: Note) -> str:
    names = parse(source, "variables")
    if len(names) != 1:
        raise SasError(source.line, f"The statement takes one variable, not {len(names)}.")
    return names[0]


READERS = {
    "class": _class,
    "model": _model,
    "random": _random,
    "output": _output,
    "parms": _parms,
    "weight": _one_variable,
    "freq": _one_variable,
    "id": lambda source, note: parse(source, "variables"),
    "nloptions": lambda source, note: words.NLOPTIONS.read(parse(source, "options"), note),
    "store": lambda source, note: note(source.line, "STORE was skipped, since PROC PLM is not supported."),
}
REQUESTS = {
    "lsmeans": _lsmeans,
    "slice": _slice,
    "lsmestimate": _lsmestimate,
    "estimate": _estimate,
    "contrast": _contrast,
    "covtest": _covtest,
}
