"""The options of each GLIMMIX statement, with their abbreviations."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmx.sas import options as o
from glmx.sas.glimmix.syntax import Differences, Empirical, Level, Link, Method, OddsRatios, Structure
from glmx.sas.nodes import Effect, Option
from glmx.sas.options import Options, Reader, flag
from glmx.sas.parser import parse
from glmx.sas.source import SasError, Source

DISTRIBUTIONS = (
    "normal gaussian g n, binary, binomial bin b, poisson poi pois p, negbin negbinomial nb, gamma gam, beta, "
    "exponential expo, geometric geom, invgauss igaussian ig, lognormal logn, multinomial multi mult, "
    "tcentral tdist t, zoab"
)
LINKS = (
    "identity id, log, logit, probit, cloglog cll, loglog, reciprocal inverse recip, power pow, powerminus2, "
    "cumlogit clogit, cumprobit cprobit, cumcll ccll cumcloglog, cumloglog, glogit genlogit"
)
DDFM = (
    "residual res, contain con containment, betwithin bw, satterthwaite satterth sat, kr kenwardroger kenroger, "
    "kr2 kenwardroger2 kenroger2, none"
)
STRUCTURES = "vc simple, un, unr, chol, cs, csh, ar, arh, arma, toep, toeph, ante, fa, fa0, hf, sp"
ADJUSTMENTS = "t none, bon bonferroni, sidak, tukey, dunnett, scheffe, smm gt2, simulate sim"
COVTESTS = "glm indep, zerog, diagg, diagr, cindep, homogeneity, start initial, general contrast"
STATISTICS = "pred predicted p, stderr std, resid residual r, pearson, student, lcl, ucl, variance var"
ORDER = o.choice("data, formatted, freq, internal")
OPTIMISER = (
    "absconv abstol absfconv absftol absgconv absgtol absxconv absxtol fconv ftol fconv2 fsize gconv gtol gconv2 "
    "hescal hs inhessian inhess instep lcdeact lcepsilon lcsingular linesearch lis lsprecision lsp maxfunc maxfu "
    "maxiter maxit maxstep maxtime miniter minit restart rest singular technique tech update upd xconv xtol xsize "
    "dampstep pall phistory pshort psummary noprint"
)


def _sub(statement: str, readers: Mapping[str, Reader], groups: Sequence[Source], ignored: str = "") -> dict[str, Any]:
    return Options(statement, readers, ignored).read(o.suboptions(groups), o.silent)


def _flags(words: str) -> dict[str, Reader]:
    return {group.strip(): flag for group in words.split(",")}


def _one_number(option: Option, groups: Sequence[Source]) -> float:
    if len(groups) != 1:
        raise o.refuse(option, "a number in parentheses")
    return o.number(Option(option.name, (), groups[0], option.line))


def _method(option: Option) -> Method:
    if (word := o.value_of(option).text.upper()) in ("REML", "ML"):
        ours = "RSPL" if word == "REML" else "MSPL"
        raise SasError(option.line, f"METHOD={word} belongs to PROC MIXED. For a normal response, {ours} is the same.")
    name, groups = o.choice_with_groups(option, "rspl, mspl, rmpl, mmpl, laplace, quad quadrature")
    readers = {"qpoints": o.count, "qmin": o.count, "qmax": o.count, "qfac": o.count, "qtol": o.number}
    method = Method(name, **_sub(f"METHOD={name.upper()}", readers if name == "quad" else {}, groups, "qcheck initpl"))
    if method.qpoints == 0:
        raise SasError(option.line, "QPOINTS must be at least 1.")
    return method


def _empirical(option: Option) -> Empirical:
    if option.value is None and flag(option):
        return Empirical("classical")
    name, groups = o.choice_with_groups(option, "classical hc0, df hc1, root hc2, firores hc3, firoeeq, mbn")
    if name == "firoeeq" and groups:
        return Empirical(name, bound=_one_number(option, groups))
    readers = {"df": flag, "nodf": flag, "r": o.number, "d": o.number} if name == "mbn" else {}
    given = _sub(f"EMPIRICAL={name.upper()}", readers, groups)
    return Empirical(name, "nodf" not in given, given.get("r"), given.get("d"))


def _plots(option: Option) -> tuple[str, ...]:
    """The names of the plots asked for. Their own options only affect the drawing."""
    if option.value is None:
        return ("default",)
    value = option.value.part(1, -1) if option.value.text.startswith("(") else option.value
    return tuple(plot.word for plot in parse(value, "options"))


def _level(option: Option) -> Level:
    word = o.value_of(option, "a quoted level").text
    return Level(position=word.lower()) if word.lower() in ("first", "last") else Level(o.text(option).strip())


def _link(option: Option) -> Link:
    name, groups = o.choice_with_groups(option, LINKS)
    if name == "power":
        return Link(name, _one_number(option, groups))
    _sub(f"LINK={name.upper()}", {}, groups)
    return Link("power", -2.0) if name == "powerminus2" else Link(name)


def _ddfm(option: Option) -> str:
    name, groups = o.choice_with_groups(option, DDFM)
    first_order = _sub(f"DDFM={name.upper()}", {"firstorder": flag} if name == "kr" else {}, groups)
    return "kr_firstorder" if first_order else name


def _flag_with(ignored: str) -> Reader:
    """A flag whose `ignored` suboptions change no number."""

    def read(option: Option) -> bool:
        _sub(option.name.upper(), {}, option.groups, ignored)
        return flag(replace(option, groups=()))

    return read


def _oddsratio(option: Option) -> OddsRatios:
    flag(replace(option, groups=()))
    rest, found = o.suboptions(option.groups), {}
    for word in ("at", "unit", "units"):
        rest, found[word] = settings_after(word, rest)
    given = Options("ODDSRATIO", {"diff": o.choice("last, first, all")}, "label").read(rest, o.silent)
    return OddsRatios(**given, at=found["at"], units=found["unit"] + found["units"])


def settings_after(word: str, options: Sequence[Option]) -> tuple[list[Option], tuple[tuple[str, float], ...]]:
    """Take out `AT x=1` and `AT (x z)=(1 2)`, where one option has the next as its value."""
    pairs: list[tuple[str, float]] = []
    rest, remaining = [], iter(options)
    for option in remaining:
        if option.word != word:
            rest.append(option)
            continue
        target = option if option.groups else next(remaining, option)
        names = parse(target.groups[0], "variables") if target.groups else (target.name,)
        values = o.numbers(replace(target, groups=()))
        if len(names) != len(values) or not all(map(math.isfinite, values)):
            raise SasError(option.line, f"{word.upper()} needs one number for each variable, as in (x z)=(1 2).")
        pairs += zip(names, values)
    return rest, tuple(pairs)


def _structure(option: Option) -> Structure:
    name, groups = o.choice_with_groups(option, STRUCTURES)
    inner = ["".join(group.text.lower().split()) for group in groups]
    if name == "sp":
        if len(groups) != 2:
            raise o.refuse(option, "a model and its coordinates, as in SP(POW)(time)")
        model = o.pick(inner[0], "pow, exp, gau, sph, mat, powa", option)
        return Structure(f"sp({model})", coordinates=parse(groups[1], "variables"))
    fixed = {"ar": "1", "arh": "1", "ante": "1", "arma": "1,1"}
    if name in fixed:
        if inner != [fixed[name]]:
            raise o.refuse(option, f"{name.upper()}({fixed[name]})")
        return Structure(name, 1)
    if not groups and name not in ("fa", "fa0"):
        return Structure(name)
    if name in ("vc", "cs", "csh", "hf") or len(inner) != 1 or not re.fullmatch(r"[1-9][0-9]{0,3}", inner[0]):
        raise o.refuse(option, "a structure such as VC, CS, UN, UN(1), TOEP(2) or FA0(2)")
    return Structure(name, int(inner[0]))


def _subjects(option: Option) -> tuple[float, ...]:
    return (1.0,) if option.value is None and flag(option) else o.numbers(option)


def _differences(option: Option) -> Differences:
    if option.value is None and flag(option):
        return Differences()
    kind, groups = o.choice_with_groups(option, "all, control, controll, controlu")
    levels = [level for group in groups for level in parse(group, "constants")]
    if not all(isinstance(level, str) for level in levels):
        raise o.refuse(option, "quoted levels, as in CONTROL('A' '1')")
    return Differences(kind, tuple(levels))


def _adjust(option: Option) -> str:
    name, groups = o.choice_with_groups(option, ADJUSTMENTS)
    _sub(f"ADJUST={name.upper()}", {}, groups, "seed nsamp acc eps report cvadjust" if name == "simulate" else "")
    return name


def _effects(option: Option) -> tuple[Effect, ...]:
    return parse(o.unwrapped(option), "effects")


def _limits(option: Option) -> dict[str, Any]:
    readers = {"type": o.choice("wald, profile plr, estimated elr"), "alpha": o.probability}
    return {"type": "wald"} | _sub("CL", readers, option.groups)


PROC = Options(
    "PROC GLIMMIX",
    {
        "data": o.data_set,
        "method": _method,
        "empirical": _empirical,
        "order": ORDER,
        "ic infocrit": o.choice("none, pq, q"),
        "maxopt": o.count,
        "scoring": o.count,
        "namelen": o.count,
        "plots plot": _plots,
        "oddsratio or": _oddsratio,
        "noclprint": lambda option: True,
        **_flags("noreml, nobound, exphessian, asycov, asycorr"),
    },
    "pconv abspconv itdetails noitprint gradient hessian hess h list chol cholesky noprofile profile initglm "
    "noinitglm inititer maxlmmupdate nobsdetail fddiff subgradient",
    "plots",
    {
        "covtest": "For Wald tests of the variances, add the statement `covtest / wald;`.",
        "noprint": "Put `ods exclude all;` before the step.",
    },
)
CLASS = Options("CLASS", {"ref reference": _level, "order": ORDER, "descending desc": flag})
RESPONSE = Options("the response", {"event": _level, **CLASS.readers})
MODEL = Options(
    "MODEL",
    {
        "dist distribution d error err": o.choice(DISTRIBUTIONS),
        "link": _link,
        "ddfm": _ddfm,
        "ddf df": o.numbers,
        "offset": o.name,
        "alpha": o.probability,
        "htype": o.numbers,
        "zero": _effects,
        "one": _effects,
        "ends": o.choice("separate, sequential, multinomial"),
        "oddsratio or": _oddsratio,
        **_flags("noint, solution s solutions, cl, chisq, intercept, corrb"),
        "covb": _flag_with("details"),
    },
    "e e1 e2 e3 covbi stdcoef nocenter",
    advice={
        "outp": "Add the statement `output out=name pred=p resid=r;`.",
        "outpm": "Add the statement `output out=name pred(noblup)=p resid(noblup)=r;`.",
    },
)
RANDOM = Options(
    "RANDOM",
    {
        "subject sub subj": o.effect,
        "group grp": o.effect,
        "type": _structure,
        "alpha": o.probability,
        "v": _subjects,
        "vcorr": _subjects,
        **_flags("residual rside, solution s solutions, cl, g, gcorr"),
    },
    "gc gci gi vc vci vi",
)
_INFERENCE = {
    "alpha": o.probability,
    "df": o.number,
    "adjust adj": _adjust,
    "adjdfe": o.choice("source, row"),
    **_flags("cl, ilink, e, stepdown"),
}
_MEANS = {**_INFERENCE, **_flags("obsmargins om, bylevel")}
_COMPARISONS = {
    **_MEANS,
    "diff pdiff diffs": _differences,
    "plots plot": _plots,
    **_flags("lines, odds, oddsratio or"),
}
_TAILS = _flags("exp, lower lowertailed, upper uppertailed")
LSMEANS = Options(
    "LSMEANS",
    {
        **_COMPARISONS,
        "slice": _effects,
        "slicediff simplediff": _effects,
        "slicedifftype simpledifftype": _differences,
        **_flags("cov, corr"),
    },
    "linestable",
    "slice slicediff plots",
    {"tdiff": "DIFF shows the t values.", "exp": "Use ILINK, or EXP in LSMESTIMATE."},
)
SLICE = Options("SLICE", {**_COMPARISONS, "sliceby simple slice": _effects, **_flags("means, nof")}, "linestable")
ESTIMATE = Options("ESTIMATE", {**_INFERENCE, **_TAILS, "divisor": o.numbers})
LSMESTIMATE = Options(
    "LSMESTIMATE",
    {**_MEANS, **_TAILS, "divisor": o.numbers, "ftest joint": _flag_with("label"), "chisq": flag},
    "elsm plots",
)
CONTRAST = Options(
    "CONTRAST", {"df": o.number, **_flags("chisq, e")}, advice={"est": "Add an ESTIMATE statement with the same rows."}
)
COVTEST = Options(
    "COVTEST",
    {"cl": _limits, "alpha": o.probability, "df": o.numbers, **_flags("wald, classical, estimates est")},
    "maxiter parms restart tolerance",
)
OUTPUT = Options("OUTPUT", {"alpha": o.probability, **_flags("allstats, nomiss, novar")})
STATISTIC = Options("an OUTPUT statistic", _flags("blup, noblup, ilink, noilink"))
PARMS = Options(
    "PARMS", {"hold eqcons": o.numbers, "lowerb": o.numbers, "upperb": o.numbers, **_flags("noiter, nobound")}
)
NLOPTIONS = Options("NLOPTIONS", {}, OPTIMISER)
