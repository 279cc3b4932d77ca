"""From a grid of cells to a typed table: the header, footnotes, missing values and numbers written as text."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd

from glmx.errors import GlmxError, suggestion

MISSING = ("", ".", "NA")
MISSING_NUMBERS = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"}  # these can be levels of a factor
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
NUMBER_LIKE = re.compile(r"[-+(<>$€£'\s]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[-%)$€£\s]*")
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ",."}
DOTTED_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.(\d\d){1,2}")
TOTALS = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`, and what to call a place in the file."""

    name: str
    unit: str
    decimal: str | None
    text: Collection[str]
    header: bool
    needed: Callable[[str], bool]
    note: Callable[[str], None]

    def at(self, line: object) -> str:
        return f"{self.name}, {self.unit} {line}"


def find_header(rows: Sequence[Sequence[str]], reading: Reading) -> int:
    """The position of the first row that is as full as the table's rows; a title fills fewer cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise GlmxError(f"{reading.name} is empty.")
    usual = max(Counter(filter(None, filled)).items(), key=lambda pair: (pair[0] * pair[1], pair[0]))[0]
    least = max(min(usual, 2), usual - 1) if reading.header else 1
    first = next(i for i, count in enumerate(filled) if count >= least)
    following = next((i for i in range(first + 1, len(rows)) if filled[i]), first)
    if filled[first] < usual <= filled[following] and rows[first][0].strip() and reading.header:
        is_names = not any(NUMBER_LIKE.fullmatch(cell.strip()) for cell in rows[following])
        first = following if is_names else first
    if any(filled[:first]):
        reading.note(f"{reading.at(first + 1)} is taken as the header; the text above it was skipped.")
    return first


def column_name(cell: str) -> str:
    return " ".join(normalize("NFC", cell).split())


def tidy(body: pd.DataFrame, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """Name and type the columns of `body`, whose index holds line numbers."""
    columns = {position: _stripped(body[position]) for position in body}
    body = _without_footer(pd.DataFrame(columns, copy=False).dropna(how="all"), reading)
    if body.empty:
        raise GlmxError(f"{reading.name} has no rows of data below its header.")
    body = _named(body, list(map(column_name, names)), reading)
    for name in reading.text:
        if name not in body:
            raise GlmxError(f"{reading.name} has no column {name!r}. {suggestion(name, body.columns)}")
    typed = {name: _labels(own) if name in reading.text else _typed(own, reading) for name, own in body.items()}
    return pd.DataFrame(typed, copy=False).reset_index(drop=True)


def is_text(column: pd.Series | np.ndarray) -> bool:
    return column.dtype.kind == "O"


def _stripped(column: pd.Series) -> pd.Series:
    """Text becomes categorical until it is typed, so that each distinct cell is looked at once."""
    if not is_text(column):
        return column
    codes, values = pd.factorize(column)
    cleaned = [normalize("NFC", str(value)).strip() or None for value in values.tolist()]
    merged, labels = pd.factorize(np.array([*cleaned, None], dtype=object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), column.index)


def _labels(column: pd.Series) -> pd.Series:
    if not is_text(column):
        return column
    return pd.Series(column.cat.categories.array.take(column.cat.codes.to_numpy(), allow_fill=True), column.index)


def _without_footer(body: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Drop lone sentences under the table, and refuse a row of totals."""
    end = len(body)
    while end > 1 and body.shape[1] > 1:
        cells = body.iloc[end - 1].dropna()
        if len(cells) > 1 or not re.search(r"^#|[^\W\d].*\s", str(cells.iloc[0])):
            break
        end -= 1
    if end < len(body):
        reading.note(f"{reading.at(body.index[end])}: the text below the table was skipped.")
    if end > 2:
        position, label = next(iter(body.iloc[end - 1].dropna().items()))
        if TOTALS.fullmatch(str(label)) and (body[position] == label).sum() == 1:
            raise GlmxError(f"{reading.at(body.index[end - 1])} is a summary ({label!r}), not data. Delete it.")
    return body.iloc[:end]


def _named(body: pd.DataFrame, names: list[str], reading: Reading) -> pd.DataFrame:
    if reading.header and all(NUMBER.fullmatch(name) for name in names if name):
        raise GlmxError(f"{reading.name} starts with numbers. Add a first row that names the columns.")
    kept: dict[str, pd.Series] = {}
    for position, column in body.items():
        name = names[position] if position < len(names) else ""
        if not name and column.isna().all():
            continue
        if not name and reading.header and position > 0:
            raise GlmxError(
                f"{reading.at(column.first_valid_index())} has a value in column {position + 1}, which has no name. "
                "Name the column, or quote values that contain the delimiter."
            )
        if name in kept:
            raise GlmxError(f"{reading.name} has two columns named {name!r}. Rename one.")
        kept[name or f"VAR{position + 1}"] = column
    return pd.DataFrame(kept, copy=False)


def _number(label: str, decimal: str) -> float | None:
    """None for a word."""
    if label in MISSING or label.lower() in MISSING_NUMBERS:
        return np.nan
    label = label.replace("\N{MINUS SIGN}", "-")
    thousands = "." if decimal == "," else ","
    whole, mark, fraction = label.partition(decimal)
    if mark and GROUPED[thousands].fullmatch(whole):
        label = whole.replace(thousands, "") + mark + fraction
    if decimal == "," and GROUPED["."].fullmatch(label):
        return None
    label = label.replace(decimal, ".")
    return float(label) if NUMBER.fullmatch(label) else None


def _typed(column: pd.Series, reading: Reading) -> pd.Series:
    if not is_text(column):
        whole = column.dtype.kind == "f" and (column.abs() < 2**53).all() and (column % 1 == 0).all()
        return column.astype("int64") if whole else column
    codes, distinct = pd.factorize(column)
    labels = distinct.tolist()
    numbers = [_number(label, reading.decimal or ".") for label in labels]
    if None not in numbers:
        values = np.array([*numbers, np.nan], dtype=float)
        if not any(abs(value) >= 2**53 and label.isdigit() for value, label in zip(values, labels)):  # long identifiers
            return _typed(pd.Series(values[codes], index=column.index), reading)
    else:
        _check_words(column, codes, labels, numbers, reading)
    if reading.needed(str(column.name)) and (doubt := lookalikes(labels)):
        reading.note(f"{reading.name}: column {column.name!r} {doubt}")
    marked = column.isin(MISSING)
    if marked.any():
        reading.note(f"{reading.name}: {marked.sum()} values 'NA' or '.' in {column.name!r} were read as missing.")
    return _labels(column.mask(marked))


def lookalikes(labels: Sequence[str]) -> str | None:
    """Labels such as "Control" and "control." may be one level typed twice; only the user knows."""
    seen: dict[str, str] = {}
    for label in labels if len(labels) <= 1000 else ():
        first = seen.setdefault(" ".join(normalize("NFKC", label).casefold().rstrip(".").split()), label)
        if first != label:
            return f"has both {first!r} and {label!r}, as two levels."
    return None


def _check_words(
    column: pd.Series, codes: np.ndarray, labels: list[str], numbers: list[float | None], reading: Reading
) -> None:
    """A column that is mostly numbers never becomes a factor silently."""
    counts = np.bincount(codes[codes >= 0])
    is_word = np.array([number is None for number in numbers])
    is_numeric = np.array([bool(NUMBER_LIKE.fullmatch(label) and not DOTTED_DATE.fullmatch(label)) for label in labels])
    is_numeric |= np.array([number is not None and number == number for number in numbers])
    if counts[is_numeric].sum() < counts[is_word & ~is_numeric].sum():
        return
    first = int(np.argmax(is_word))
    word, line = labels[first], column.index[np.argmax(codes == first)]
    found = f"{reading.at(line)}: column {column.name!r} holds numbers, but also {word!r}"
    # Doses such as 10, 20 and "control" are a factor: few values, each about as common as the rest.
    is_factor = len(labels) <= 20 and counts.min() >= max(2, counts.max() / 2) and not is_numeric[is_word].any()
    if is_factor or not reading.needed(str(column.name)):
        reading.note(f"{found}, so it was read as labels.")
        return
    remedy = "Write it as a plain number" if is_numeric[first] else "Correct it or leave it empty"
    if GROUPED[","].fullmatch(word) or GROUPED["."].fullmatch(word):
        remedy = "Remove thousands separators, or give the decimal mark (--decimal)"
    raise GlmxError(f"{found}. {remedy}; if the column is a factor, say so (--text {column.name}).")
