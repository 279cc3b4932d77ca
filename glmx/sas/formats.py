"""Formats turn values into labels, and so decide the levels of a CLASS variable. Informats read text."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

from glmx.errors import suggestion
from glmx.readers.cells import NUMBER
from glmx.sas.parser import EPOCH, constant_of, names_of, parse
from glmx.sas.source import SasError, Source

DATES = {"date": "%d%b%Y", "mmddyy": "%m/%d/%Y", "ddmmyy": "%d/%m/%Y", "yymmdd": "%Y-%m-%d"}
FORMATS = ("", "f", "best", "z", "comma", "dollar", "percent", "$", "$char", "year", *DATES)
INFORMATS = ("", "f", "best", "comma", "dollar", "commax", "percent", "$", "$char", "$upcase", *DATES)


@dataclass(frozen=True)
class Interval:
    low: float | str | None  # None is LOW or HIGH
    high: float | str | None
    label: str
    open_low: bool = False
    open_high: bool = False

    def holds(self, value: float | str) -> bool:
        if value != value or self.low != self.low:
            return value != value and self.low != self.low
        above = self.low is None or value > self.low or (value == self.low and not self.open_low)  # type: ignore[operator]
        below = self.high is None or value < self.high or (value == self.high and not self.open_high)  # type: ignore[operator]
        return above and below


@dataclass(frozen=True)
class Format:
    """`name width.decimals`, with the intervals of PROC FORMAT if the program defined it."""

    name: str
    width: int | None = None
    decimals: int = 0
    intervals: tuple[Interval, ...] = ()
    other: str | None = None

    @property
    def is_text(self) -> bool:
        return self.name.startswith("$")

    def label(self, value: float | str) -> str:
        for interval in self.intervals:
            if interval.holds(value):
                return interval.label[: self.width]
        if self.other is not None:
            return self.other[: self.width]
        if isinstance(value, str):
            longest = max((len(interval.label) for interval in self.intervals), default=None)
            return value[: self.width or longest].rstrip()
        return self._number(value) if math.isfinite(value) else "."

    def _number(self, value: float) -> str:
        if self.name in (*DATES, "year") and abs(value) < 700_000:
            return (EPOCH + timedelta(math.floor(value))).strftime(DATES.get(self.name, "%Y")).upper()
        if self.name not in ("", "f", "z", "comma", "dollar", "percent"):
            return best(value)
        exact = Decimal(f"{value * (100 if self.name == 'percent' else 1):.15g}")
        rounded = exact.quantize(Decimal(1).scaleb(-self.decimals), ROUND_HALF_UP, Context(prec=500))
        layout = {"z": f"0{self.width or 1}f", "comma": ",f", "dollar": ",f"}.get(self.name, "f")
        return "$" * (self.name == "dollar") + format(rounded, layout) + "%" * (self.name == "percent")

    def read(self, field: str) -> float | str | None:
        """The value of a field under this informat, or None if it is not valid."""
        if self.is_text:
            field = field.rstrip() if self.name == "$char" else "" if field.strip() == "." else field.strip()
            return field.upper() if self.name == "$upcase" else field
        field, scale = field.strip(), 1.0
        if field in ("", "."):
            return math.nan
        if self.name in DATES:
            return _read_date(field, self.name)
        if self.name == "commax":
            field = field.translate(str.maketrans(",.", ".,"))
        if self.name in ("comma", "commax", "dollar", "percent"):
            scale = 100.0 if self.name == "percent" and "%" in field else 1.0
            field = re.sub(r"[,$%)\s]", "", field).replace("(", "-")
        if not NUMBER.fullmatch(field) or math.isinf(float(field)):
            return None
        return float(field) / scale / (1 if "." in field else 10**self.decimals)


def _read_date(field: str, informat: str) -> float | None:
    order = re.sub(r"[/-]", "", DATES[informat])
    for gap in ("", " "):
        for year in ("%y", "%Y"):
            try:
                pattern = gap.join(re.findall("%.", order.replace("%Y", year)))
                day = datetime.strptime(re.sub(r"[/.-]", " ", field), pattern).date()
            except ValueError:
                continue
            if year == "%y":  # SAS 9.4 reads two digits as 1926 to 2025
                day = day.replace(year=1926 + (day.year - 1926) % 100)
            return float((day - EPOCH).days)
    return None


def best(value: float) -> str:
    """As BEST12. shows a number, which is how SAS labels an unformatted level."""
    if value != value:
        return "."
    if abs(value) < 1e12 and value == int(value):
        return str(int(value))
    return next(text for digits in range(12, 0, -1) if len(text := f"{value:.{digits}g}") <= 12)


def _split(spelling: str, line: int) -> Format:
    match = re.fullmatch(r"(\$?(?:[a-z_]\w*?)??)(\d{0,5})\.(\d{0,2})", spelling.lower())
    if not match:
        raise SasError(line, f"{spelling!r} is not a format. A format has a period, as in 8.2 or $10.")
    return Format(match.group(1), int(match.group(2) or 0) or None, int(match.group(3) or 0))


def find_format(spelling: str, defined: Mapping[str, Format], line: int) -> Format:
    found = _split(spelling, line)
    if found.name in defined:
        return Format(found.name, found.width, 0, defined[found.name].intervals, defined[found.name].other)
    if found.name not in FORMATS:
        hint = suggestion(found.name, [*defined, *FORMATS[1:]])
        raise SasError(line, f"The format {spelling} is not supported, and no PROC FORMAT defines it. {hint}")
    return found


def find_informat(spelling: str, line: int) -> Format:
    found = _split(spelling, line)
    if found.name not in INFORMATS:
        raise SasError(line, f"The informat {spelling} is not supported. {suggestion(found.name, INFORMATS[1:])}")
    return found


@dataclass(frozen=True)
class FormatUse:
    variables: tuple[str, ...]
    spelling: str | None  # None removes the format
    line: int


def format_uses(source: Source) -> tuple[FormatUse, ...]:
    """A FORMAT or INFORMAT statement."""
    uses, names = [], []
    for token in parse(source, "declarations"):
        line = source.line_at(token.start_pos)
        if token.type in ("NAME", "RANGE", "SPAN"):
            names += names_of(token, line)
        elif not names:
            raise SasError(line, f"A variable must come before the format {token}.")
        else:
            uses.append(FormatUse(tuple(names), str(token), line))
            names = []
    return (*uses, FormatUse(tuple(names), None, source.line)) if names else tuple(uses)


def define(source: Source) -> Format:
    """The VALUE statement of PROC FORMAT."""
    name, settings, *entries = parse(source, "value_")
    line, is_text = source.line, name.startswith("$")
    if settings:
        raise SasError(line, f"The options {settings} of VALUE are not supported. Remove them.")

    def bound(token: str) -> float | str | None:
        kind = getattr(token, "type", None)
        if kind == "NAME" and token.lower() in ("low", "high"):
            return None
        value = constant_of(token, line) if kind == "STRING" or (kind == "SIGNED" and not is_text) else str(token)  # type: ignore[arg-type]
        if isinstance(value, str) != is_text:
            raise SasError(line, f"{token} does not suit the format {name}; formats for text start with $.")
        return value

    intervals, other = [], None
    for *ranges, quoted in entries:
        label = str(constant_of(quoted, line))
        for low, *upper in ranges:
            through, high = upper or ("", low)
            if low.type == "NAME" and low.lower() == "other":
                other = label
            else:
                ends = through.strip()
                intervals.append(Interval(bound(low), bound(high), label, ends[:1] == "<", ends[-1:] == "<"))
    return Format(name.lower(), intervals=tuple(intervals), other=other)
