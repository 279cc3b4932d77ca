"""Parses a statement with `grammar.lark`, and builds the nodes that statements share."""

import functools
import itertools
import math
import re
from datetime import date
from typing import Any

import lark
from lark import Token

from glmx.sas.nodes import Call, Constant, Effect, Expression, Option, Variable, operation
from glmx.sas.source import SasError, Source

MAX_LIST = 10_000  # variables in x1-xN, effects from a bar, values in a range
STARTS = (
    "options options_and_tail variables data_sets settings file_and_options library constants labels effects effect "
    "class_ model effects_and_tail estimate lsmestimate covtest parms grid value_ "
    "assignment if_ when do input declarations array condition where"
)
OPERATORS = {
    **{"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power", "||": "join", "!!": "join"},
    **{"=": "eq", "^=": "ne", "~=": "ne", "¬=": "ne", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    **{"and": "both", "&": "both", "or": "either", "|": "either", "!": "either"},
}
EXPECTED = {
    **dict.fromkeys(("NAME", "WORD"), "a name"),
    **dict.fromkeys(("NUMBER", "SIGNED", "INT"), "a number"),
    **{"STRING": "quoted text", "EQUAL": "'='", "RPAR": "')'", "SLASH": "'/'", "THEN": "THEN", "KEY": "option="},
    **{"PLUS": "an operator", "COMMA": "','", "SIZE": "a size such as {3}"},
}
EPOCH = date(1960, 1, 1)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark.open("grammar.lark", rel_to=__file__, parser="lalr", start=STARTS.split())


def parse(source: Source, start: str) -> Any:
    """The node for `start`; for a rule with no method in `_Builder`, the list of its parts."""
    try:
        return _Builder(source, start).transform(_parser().parse(source.text, start))
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None
    except lark.UnexpectedInput as error:
        raise _syntax_error(source, error) from None


def _syntax_error(source: Source, error: lark.UnexpectedInput) -> SasError:
    token = getattr(error, "token", None)
    ended = token is not None and token.type == "$END"
    at = len(source.text.rstrip()) if ended else error.pos_in_stream or 0
    allowed = getattr(error, "allowed", None) or getattr(error, "expected", ())
    wanted = sorted({EXPECTED[name] for name in allowed if name in EXPECTED})
    found = re.match(r"\w+|.?", source.text[at:])
    problem = "The statement ends too soon" if ended or not found else f"{found.group()!r} is not expected"
    before = " ".join(source.text[:at].split())[-40:]
    message = problem + (f" after `{before}`." if before else " here.")
    if source.text.count("(") != source.text.count(")"):
        message += " The parentheses do not match."
    elif wanted:
        message += f" Expected {' or '.join(wanted)}."
    if source.line_at(at) > source.line:
        message += " Is a semicolon missing above?"
    return SasError(source.line_at(at), message)


def name_of(word: str) -> str:
    """A name, or the inside of a name literal such as 'dry weight'n."""
    return word[1:-2] if word[0] in "'\"" else str(word)


def number_of(word: str) -> float:
    return math.nan if word == "." else float("".join(word.split()))


def text_of(word: str, line: int) -> str:
    """The text of a quoted string, or of a hexadecimal one such as '09'x."""
    if word[-1] in "xX":
        try:
            return bytes.fromhex(word[1:-2]).decode("latin-1")
        except ValueError:
            raise SasError(line, f"{word} is not hexadecimal.") from None
    return word[1:-1].replace(word[0] * 2, word[0])


def constant_of(token: Token, line: int) -> float | str:
    if token.type != "STRING":
        return number_of(token)
    if token[-1] not in "dD":
        return text_of(token, line).rstrip(" ")
    try:
        day, month, year = re.findall(r"\d+|[a-z]+", token[1:-2].lower())
        if len(year) == 4:
            return float((date(int(year), MONTHS.index(month) + 1, int(day)) - EPOCH).days)
    except (ValueError, OverflowError):
        pass
    raise SasError(line, f"{token} is not a date such as '31dec2020'd.")


def names_of(token: Token, line: int) -> list[str]:
    """x1-x3 is written out. `a--c` and `x:` depend on the data, and stay as they are."""
    if token.type != "RANGE":
        return ["".join(token.split()) if token.type == "SPAN" else name_of(token)]
    (stem, first), (other, last) = (re.findall(r"(\w*?)(\d{1,9})$", end.strip())[0] for end in token.split("-"))
    if stem.lower() != other.lower() or not 0 <= int(last) - int(first) < MAX_LIST:
        raise SasError(line, f"{token} is not a list such as x1-x5, of at most {MAX_LIST:,} variables.")
    return [f"{stem}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]


def inside(source: Source, group: Token) -> Source:
    assert group.start_pos is not None and group.end_pos is not None
    return source.part(group.start_pos + 1, group.end_pos - 1)


def _cross(left: Effect, right: Effect) -> Effect:
    nested = {name.lower(): name for name in left.nested + right.nested}
    return Effect(left.crossed + right.crossed, tuple(nested.values()), left.line)


class _Builder(lark.Transformer):
    def __init__(self, source: Source, start: str) -> None:
        super().__init__(visit_tokens=False)
        self._source, self._start = source, start

    def __default__(self, data: str, children: list, meta: object) -> list:
        return children

    def _line(self, token: Token) -> int:
        return self._source.line_at(token.start_pos or 0)

    def _operator(self, name: str, token: Token, *operands: Expression) -> Call:
        call = operation(name, *operands, line=self._line(token))
        negated = name != "negate" and re.match(r"not|[\^~]\s*in|is\s+not", token, re.IGNORECASE)
        return operation("negate", call, line=call.line) if negated else call

    def option(self, parts: list) -> Option:
        word, groups, value = parts
        text = value and self._source.part(value[0].start_pos, value[-1].end_pos)
        return Option(name_of(word), tuple(inside(self._source, group) for group in groups), text, self._line(word))

    def variables(self, tokens: list[Token]) -> tuple[str, ...]:
        return tuple(name for token in tokens for name in names_of(token, self._line(token)))

    def constants(self, tokens: list[Token]) -> list[float | str]:
        values: list[float | str] = []
        for token in tokens:
            if token.type == "INTEGERS":
                first, last = map(int, token.split(":"))
                if last - first >= MAX_LIST:
                    raise SasError(self._line(token), f"{token} has more than {MAX_LIST:,} values, the limit.")
                values += map(float, range(first, last + 1))
            else:
                values.append(constant_of(token, self._line(token)))
        return values

    def factor(self, parts: list) -> Effect:
        name, *outer = parts
        return Effect((name_of(name),), tuple(n for effect in outer for n in effect.variables), self._line(name))

    def effect(self, factors: list[Effect]) -> Effect:
        return functools.reduce(_cross, factors)

    def bar(self, parts: list) -> list[Effect]:
        """a|b|c is a b a*b c a*c b*c a*b*c, without effects that would nest a variable in itself."""
        *operands, order = parts
        effects: list[Effect] = []
        for operand in operands:
            products = [_cross(effect, operand) for effect in effects]
            products = [effect for effect in products if not set(effect.key[0]) & set(effect.key[1])]
            effects += [e for e in (operand, *products) if order is None or len(e.variables) <= int(order)]
            if len(effects) > MAX_LIST:
                raise SasError(operand.line, f"The bars give more than {MAX_LIST:,} effects, the limit. Add @2.")
        return effects

    def effects(self, parts: list) -> tuple[Effect, ...]:
        distinct: dict[object, Effect] = {}
        for part in parts:
            if isinstance(part, Token):
                part = [Effect((name,), (), self._line(part)) for name in self.variables([part])]
            for effect in part:
                distinct.setdefault(effect.key, effect)
        return tuple(distinct.values())

    def condition(self, parts: list) -> Expression:
        return parts[0]

    where = condition

    def parenthesised(self, parts: list) -> Expression:
        # The wrapper keeps (not a) = b apart from the ambiguous not a = b.
        inner = parts[0]
        is_negation = isinstance(inner, Call) and inner.name == "negate"
        return operation("truth", inner, line=inner.line) if is_negation else inner

    def number(self, parts: list) -> Constant:
        return Constant(number_of(parts[0]), str(parts[0]))

    def string(self, parts: list) -> Constant:
        token, line = parts[0], self._line(parts[0])
        value = constant_of(token, line)
        return Constant(value, text_of(token, line) if isinstance(value, str) else "")

    def variable(self, parts: list) -> Variable:
        return Variable(name_of(parts[0]), self._line(parts[0]))

    def of(self, tokens: list[Token]) -> list[Expression]:
        listed: list[Expression] = []
        for token in tokens:
            line = self._line(token)
            names = [re.split(r"\W", token)[0] + "{*}"] if token.type == "WHOLE_ARRAY" else names_of(token, line)
            listed += [Variable(name, line) for name in names]
        return listed

    def call(self, parts: list) -> Call:
        name, *given = parts
        lists = [
            [Constant(str(a), str(a))] if isinstance(a, Token) else a if isinstance(a, list) else [a] for a in given
        ]
        return Call(name.lower(), tuple(itertools.chain(*lists)), self._line(name))

    def unary(self, parts: list) -> Expression:
        sign, operand = parts
        if sign == "-" and isinstance(operand, Constant) and isinstance(operand.value, float):
            return Constant(-operand.value)
        return operand if sign == "+" else self._operator("minus" if sign == "-" else "negate", sign, operand)

    def binary(self, parts: list) -> Call:
        left, sign, right = parts
        if sign == "<>" and self._start != "where":
            raise SasError(self._line(sign), "Outside WHERE, <> means the larger value. Write NE, or MAX(a, b).")
        return self._operator(OPERATORS.get(sign.lower(), sign.lower()), sign, left, right)

    def _check_negation(self, left: Expression) -> None:
        if isinstance(left, Call) and left.is_operator and left.name == "negate":
            raise SasError(left.line, "NOT before a comparison is ambiguous. Write NOT (a = b).")

    def chain(self, parts: list) -> Call:
        """a < x < b is a < x and x < b."""
        self._check_negation(parts[0])
        links = [self.binary(parts[i : i + 3]) for i in range(0, len(parts) - 1, 2)]
        return functools.reduce(lambda a, b: self._operator("both", parts[1], a, b), links)

    def member(self, parts: list) -> Call:
        left, sign, group = parts
        self._check_negation(left)
        return self._operator("isin", sign, left, *map(Constant, parse(inside(self._source, group), "constants")))

    def is_missing(self, parts: list) -> Call:
        self._check_negation(parts[0])
        return self._operator("missing", parts[1], parts[0])

    def between(self, parts: list) -> Call:
        value, sign, low, _, high = parts
        self._check_negation(value)
        return self._operator("between", sign, value, low, high)

    def matches(self, parts: list) -> Call:
        value, sign, pattern = parts
        self._check_negation(value)
        return self._operator("like" if sign.lower().endswith("like") else "contains", sign, value, pattern)

    def accumulate(self, parts: list) -> list:
        return [*parts, "+"]
