"""SAS's functions and operators, with its rules for missing values.

Each takes single values, arrays or Series. A missing number is smaller than every other, equals itself, is false,
and spreads through arithmetic; a result that is not finite is missing. Translated scripts call these too.
"""

import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmx.sas.formats import Format, best

MAX_TEXT = 32_767  # as in SAS
DELIMITERS = " !$%&()*+,-./;<^|"


@dataclass(frozen=True)
class Function:
    """Kinds are n (number), t (text), b (true or false) and = (either, but all alike). The last may repeat."""

    call: Callable[..., Any]
    name: str  # in this module
    takes: str
    gives: str
    least: int
    most: int


FUNCTIONS: dict[str, Function] = {}
OPERATORS: dict[str, Function] = {}
# For callers that silence NumPy's warnings themselves: on one value, doing so costs more than the function.
UNGUARDED: dict[Callable[..., Any], Callable[..., Any]] = {}


def _declare(signature: str, names: str = "", table: dict[str, Function] = FUNCTIONS) -> Callable[[Any], Any]:
    """`signature` is such as "tn[n]>t" or "n*>n". The first of `names` is the one in this module."""
    takes, gives = signature.split(">")
    kinds = re.sub(r"[\[\]*]", "", takes)

    def register(call: Any) -> Any:
        least = len(takes.split("[")[0].rstrip("*"))
        name, *aliases = names.split() or [call.__name__]
        function = Function(call, name, kinds, gives, least, 10**9 if "*" in takes else len(kinds))
        table.update(dict.fromkeys([name.rstrip("_"), *aliases], function))
        return call

    return register


_operator = functools.partial(_declare, table=OPERATORS)


def _finite(x: Any) -> Any:
    return x + (x - x)


def _numeric(name: str, compute: Callable[..., Any], signature: str = "n>n") -> Any:
    def unguarded(*arguments: Any) -> Any:
        result = compute(*arguments)
        return _finite(result if getattr(result, "ndim", 0) else float(result))

    call = np.errstate(all="ignore")(unguarded)
    UNGUARDED[call] = unguarded
    return _declare(signature, name, OPERATORS if name in ("divide", "power") else FUNCTIONS)(call)


def _each(compute: Callable[..., Any]) -> Any:
    """Lift a function of single values; one column is computed once for each distinct value."""

    @functools.wraps(compute)
    def call(*arguments: Any) -> Any:
        places = [i for i, argument in enumerate(arguments) if getattr(argument, "ndim", 0)]
        if not places:
            return compute(*arguments)
        columns = [a.fillna("") if isinstance(a, pd.Series) and _is_text(a) else a for a in arguments]
        codes: Any = slice(None)
        if len(places) == 1:
            codes, columns[places[0]] = pd.factorize(np.asarray(columns[places[0]]), use_na_sentinel=False)
        size = len(columns[places[0]])
        rows = zip(*(column.tolist() if i in places else [column] * size for i, column in enumerate(columns)))
        results = [compute(*row) for row in rows]
        is_text = not results or isinstance(results[0], str)
        values = np.array(results, dtype=object if is_text else None)[codes]
        like = arguments[places[0]]
        return pd.Series(values, like.index).mask(values == "") if isinstance(like, pd.Series) else values

    return call


def _is_text(x: Any) -> bool:
    return isinstance(x, str) or (hasattr(x, "dtype") and x.dtype.kind in "OU")


def _choose(condition: Any, yes: Any, no: Any) -> Any:
    like = next((x for x in (condition, yes, no) if getattr(x, "ndim", 0)), None)
    if like is None:
        return yes if condition else no
    chosen = np.where(condition, yes, no).astype(object if _is_text(yes) else float)
    return pd.Series(chosen, like.index) if isinstance(like, pd.Series) else chosen


def _alike(a: Any, b: Any) -> tuple[Any, Any]:
    """A translated script learns its columns' types only as it runs."""
    if not isinstance(a, pd.Series) and not isinstance(b, pd.Series):
        return a, b
    if _is_text(a) != _is_text(b):
        return tuple(number(x) if _is_text(x) else x for x in (a, b))
    return tuple(x.fillna("") if isinstance(x, pd.Series) and _is_text(x) else x for x in (a, b))


@_operator("==>b")
def eq(a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    return (a == b) | ((a != a) & (b != b))


@_operator("==>b")
def lt(a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    return (a < b) | ((a != a) & (b == b))


@_operator("b>b")
def negate(x: Any) -> Any:
    return x ^ True


@_operator("==>b")
def ne(a: Any, b: Any) -> Any:
    return negate(eq(a, b))


@_operator("==>b")
def gt(a: Any, b: Any) -> Any:
    return lt(b, a)


@_operator("==>b")
def le(a: Any, b: Any) -> Any:
    return negate(lt(b, a))


@_operator("==>b")
def ge(a: Any, b: Any) -> Any:
    return negate(lt(a, b))


@_operator("==*>b")
def isin(x: Any, *values: Any) -> Any:
    return functools.reduce(either, (eq(x, value) for value in values))


@_operator("===>b")
def between(x: Any, low: Any, high: Any) -> Any:
    return (le(low, x) & le(x, high)) | (le(high, x) & le(x, low))


@_operator("=>b")
@_declare("=>b")
def missing(x: Any) -> Any:
    return (x != x) | (x == "") if _is_text(x) else x != x


@_operator("n>b")
def truth(x: Any) -> Any:
    return (x == x) & (x != 0)


@_operator("b>n")
def indicator(x: Any) -> Any:
    return 1.0 * x


both = _operator("bb>b", "both")(operator.and_)
either = _operator("bb>b", "either")(operator.or_)
add = _operator("nn>n", "add")(operator.add)
subtract = _operator("nn>n", "subtract")(operator.sub)
multiply = _operator("nn>n", "multiply")(operator.mul)
minus = _operator("n>n", "minus")(operator.neg)


@_declare("bnn>n")
def ifn(condition: Any, yes: Any, no: Any) -> Any:
    return _choose(condition, yes, no)


@_declare("btt>t")
def ifc(condition: Any, yes: Any, no: Any) -> Any:
    return _choose(condition, yes, no)


def _fuzzed(x: Any) -> Any:
    """SAS takes a number within 1e-12 of an integer as that integer."""
    return _choose(abs(x - np.rint(x)) < 1e-12, np.rint(x), x)


def _round(x: Any, unit: Any = 1.0) -> Any:
    """Halves go away from zero, and round(x, 0.1) is the number that one would type."""
    steps = np.sign(x) * np.floor(np.abs(np.divide(x, unit)) * (1 + 1e-15) + 0.5 + 1e-12)
    inverse = _fuzzed(np.divide(1, unit))
    return _choose(inverse == np.rint(inverse), np.divide(steps, inverse), steps * unit)


def _mod(x: Any, y: Any) -> Any:
    ratio = _fuzzed(np.divide(x, y))
    return np.fmod(x, y) * (ratio != np.rint(ratio))


def _count(*values: Any) -> Any:
    return sum(1.0 * (x == x) for x in values)


def _sum(*values: Any) -> Any:
    return sum(_choose(x == x, x, 0.0) for x in values) + np.divide(0, _count(*values))


def _mean(*values: Any) -> Any:
    return _sum(*values) / _count(*values)


def _variance(*values: Any) -> Any:
    centre = _mean(*values)
    return _sum(*((x - centre) ** 2 for x in values)) / (_count(*values) - 1)


divide = _numeric("divide", np.divide, "nn>n")
power = _numeric("power", lambda x, y: np.float_power(x, y) + 0 * x * y, "nn>n")
abs_ = _numeric("abs_", np.abs)
sign = _numeric("sign", np.sign)
sqrt = _numeric("sqrt", np.sqrt)
exp = _numeric("exp", np.exp)
log = _numeric("log", np.log)
log2 = _numeric("log2", np.log2)
log10 = _numeric("log10", np.log10)
log1px = _numeric("log1px", np.log1p)
sin = _numeric("sin", np.sin)
cos = _numeric("cos", np.cos)
tan = _numeric("tan", np.tan)
tanh = _numeric("tanh", np.tanh)
arsin = _numeric("arsin", np.arcsin)
arcos = _numeric("arcos", np.arccos)
atan = _numeric("atan", np.arctan)
arsinh = _numeric("arsinh", np.arcsinh)
gamma = _numeric("gamma", special.gamma)
lgamma = _numeric("lgamma", special.gammaln)
fact = _numeric("fact", lambda n: special.gamma(n + 1))
logistic = _numeric("logistic", special.expit)
probnorm = _numeric("probnorm", special.ndtr)
probit = _numeric("probit", special.ndtri)
probt = _numeric("probt", lambda t, df: special.stdtr(df, t), "nn>n")
tinv = _numeric("tinv", lambda p, df: special.stdtrit(df, p), "nn>n")
probchi = _numeric("probchi", lambda x, df, nc=0.0: special.chndtr(x, df, nc), "nn[n]>n")
cinv = _numeric("cinv", lambda p, df: 2 * special.gammaincinv(df / 2, p), "nn>n")
probf = _numeric("probf", lambda x, a, b, nc=0.0: special.ncfdtr(a, b, nc, x), "nnn[n]>n")
finv = _numeric("finv", lambda p, a, b, nc=0.0: special.ncfdtri(a, b, nc, p), "nnn[n]>n")
int_ = _numeric("int_", lambda x: np.trunc(_fuzzed(x)))
floor = _numeric("floor", lambda x: np.floor(_fuzzed(x)))
ceil = _numeric("ceil", lambda x: np.ceil(_fuzzed(x)))
round_ = _numeric("round_", _round, "n[n]>n")
mod = _numeric("mod", _mod, "nn>n")
n = _numeric("n", _count, "n*>n")
nmiss = _numeric("nmiss", lambda *x: len(x) - _count(*x), "n*>n")
sum_ = _numeric("sum_", _sum, "n*>n")
mean = _numeric("mean", _mean, "n*>n")
var = _numeric("var", _variance, "nn*>n")
std = _numeric("std", lambda *x: np.sqrt(_variance(*x)), "nn*>n")
min_ = _numeric("min_", lambda *x: functools.reduce(np.fmin, x), "n*>n")
max_ = _numeric("max_", lambda *x: functools.reduce(np.fmax, x), "n*>n")
coalesce = _numeric("coalesce", lambda *x: functools.reduce(lambda a, b: _choose(a == a, a, b), x), "n*>n")


def _on_text(names: str, compute: Callable[..., Any], signature: str, table: dict[str, Function] = FUNCTIONS) -> Any:
    return _declare(signature, names, table)(_each(compute))


def _substr(text: str, start: float, length: float = MAX_TEXT) -> str:
    return text[int(start) - 1 :][: int(length) if 0 < length < MAX_TEXT else None] if 1 <= start <= len(text) else ""


def words(text: str, marks: str = DELIMITERS) -> list[str]:
    return re.findall(f"[^{re.escape(marks or ' ')}]+", text)


def _scan(text: str, place: float, marks: str = DELIMITERS) -> str:
    found = words(text, marks)
    return found[int(place) - (place > 0)] if 1 <= abs(place) <= len(found) else ""


def _like(text: str, pattern: str) -> bool:
    first, *parts = (re.escape(part).replace("_", ".") for part in pattern.rstrip(" ").split("%"))
    middle = "".join(f"(?>.*?{part})" for part in parts[:-1])  # atomic, so matching takes linear time
    return re.fullmatch(first + middle + "".join(f".*{part}" for part in parts[-1:]), text) is not None


def _read(text: str, informat: Format) -> float | str:
    value = informat.read(text[: informat.width])
    return np.nan if value is None else value


def _mdy(month: float, day: float, year: float) -> float:
    return _read(f"{year:.0f}-{month:.0f}-{day:.0f}", Format("yymmdd"))  # type: ignore[return-value]


def _date_part(start: int, end: int) -> Callable[[float], float]:
    return lambda days: float(Format("yymmdd").label(days)[start:end]) if abs(days) < 300_000 else np.nan


number = _on_text("number", lambda text: _read(text, Format("")), "t>n", OPERATORS)
text = _on_text("text", lambda x: best(x).rjust(12), "n>t", OPERATORS)
padded = _on_text("padded", lambda text, width: text.ljust(int(width)), "tn>t", OPERATORS)
stored = _on_text("stored", lambda text, width=MAX_TEXT: text[: int(width)].rstrip(" "), "t[n]>t", OPERATORS)
join = _on_text("join", lambda a, b: (a + b)[:MAX_TEXT], "tt>t", OPERATORS)
like = _on_text("like", _like, "tt>b", OPERATORS)
contains = _on_text("contains", lambda text, part: part in text, "tt>b", OPERATORS)
put = _on_text("put", lambda value, layout: layout.label(value), "=f>t")
input_ = _on_text("input_", _read, "tf>n")
upcase = _on_text("upcase", lambda text: text.upper(), "t>t")
lowcase = _on_text("lowcase", lambda text: text.lower(), "t>t")
trim = _on_text("trim trimn", lambda text: text.rstrip(" "), "t>t")
strip = _on_text("strip", lambda text: text.strip(" "), "t>t")
left = _on_text("left", lambda text: text.lstrip(" "), "t>t")
compress = _on_text("compress", lambda text, out=" ": text.translate(dict.fromkeys(map(ord, out))), "t[t]>t")
tranwrd = _on_text("tranwrd", lambda text, old, new: text.replace(old or " ", new or " ")[:MAX_TEXT], "ttt>t")
substr = _on_text("substr", _substr, "tn[n]>t")
scan = _on_text("scan", _scan, "tn[t]>t")
cats = _on_text("cats", lambda *parts: "".join(part.strip() for part in parts)[:MAX_TEXT], "t*>t")
catx = _on_text("catx", lambda gap, *parts: gap.join(filter(None, map(str.strip, parts)))[:MAX_TEXT], "tt*>t")
length = _on_text("length", lambda text: float(len(text.rstrip(" ")) or 1), "t>n")
lengthn = _on_text("lengthn", lambda text: float(len(text.rstrip(" "))), "t>n")
index = _on_text("index find", lambda text, part: text.find(part or " ") + 1.0, "tt>n")
mdy = _on_text("mdy", _mdy, "nnn>n")
year = _on_text("year", _date_part(0, 4), "n>n")
month = _on_text("month", _date_part(5, 7), "n>n")
day = _on_text("day", _date_part(8, 10), "n>n")
