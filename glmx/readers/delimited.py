"""CSV and its relatives."""

import csv
import dataclasses
import functools
import io
import itertools
import re
from collections import Counter

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.readers.cells import GROUPED, Reading, column_name, find_header, tidy

SAMPLE_ROWS = 1000
DELIMITERS = "\t;|, "  # on a tie the earlier wins: commas also occur inside numbers


def read(text: str, delimiter: str | None, reading: Reading) -> pd.DataFrame:
    if "\0" in text:  # at which pandas would cut a field short
        raise GlmxError(f"{reading.name} holds NUL characters. Save it again as CSV, or give its --encoding.")
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise GlmxError(f"The delimiter must be one character, such as ';', not {delimiter!r}.")
    try:
        return _read(text, delimiter or _find_delimiter(text), reading)
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise GlmxError(f"Cannot read {reading.name}: {cause}. Check its delimiters and quotation marks.") from None


def _read(text: str, delimiter: str, reading: Reading) -> pd.DataFrame:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    rows = _rows(text, delimiter, SAMPLE_ROWS)
    header = find_header(rows, reading)
    names, start = (rows[header], header + 1) if reading.header else ([], header)
    decimal = reading.decimal or _find_decimal(rows[start:], delimiter)
    parse = functools.partial(
        pd.read_csv,
        sep=delimiter,
        decimal=decimal,
        header=None,
        names=range(max(map(len, rows[header:]))),
        skiprows=start,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    content, labels = text.encode(), [j for j, name in enumerate(names) if column_name(name) in reading.text]
    body = parse(io.BytesIO(content), dtype=dict.fromkeys(labels, object))
    # Among empty cells, long identifiers become floats and lose their last digits.
    if rounded := [j for j, own in body.items() if own.dtype.kind == "f" and 2**53 <= own.abs().max() < np.inf]:
        body = parse(io.BytesIO(content), dtype=dict.fromkeys(labels + rounded, object))
    body.index += start + 1
    width = max((position + 1 for position, name in enumerate(names) if name.strip()), default=0)
    if width and body[width - 1].isna().any():
        _check_short_rows(_rows(text, delimiter)[start:], start, width, reading)
    return tidy(body, names, dataclasses.replace(reading, decimal=decimal))


def _rows(text: str, delimiter: str, limit: int | None = None) -> list[list[str]]:
    lines = (match.group() for match in re.finditer(r".*\n|.+", text))
    return list(itertools.islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), limit))


def _find_delimiter(text: str) -> str:
    def agreement(delimiter: str) -> int:
        widths = Counter(len(row) for row in _rows(text, delimiter, 200) if len(row) > 1)
        return max(widths.values(), default=0)

    lines = sum(map(bool, _rows(text, ",", 200)))
    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS}
    best = max(DELIMITERS[:-1], key=scores.__getitem__)
    if 2 * scores[best] >= lines:
        return best
    return " " if scores[" "] >= 0.9 * lines else ","


def _find_decimal(rows: list[list[str]], delimiter: str) -> str:
    """A comma if some number can only be read that way, and none only with a point."""
    cells = {cell.strip() for row in rows for cell in row}

    def must_be(mark: str) -> bool:
        fraction = re.compile(rf"[-+\N{{MINUS SIGN}}]?\d*[{mark}]\d+([eE][+-]?\d+)?")
        return any(fraction.fullmatch(cell) and not GROUPED[mark].fullmatch(cell) for cell in cells)

    return "," if must_be(",") and (delimiter == ";" or not must_be(".")) else "."


def _check_short_rows(rows: list[list[str]], start: int, width: int, reading: Reading) -> None:
    """pandas pads a short row, which would hide a field missing from its middle."""
    for line, row in enumerate(rows, start + 1):
        if 1 < len(row) < width and any(cell.strip() for cell in row):
            raise GlmxError(
                f"{reading.at(line)} has {len(row)} fields, but the header has {width}. "
                "Keep the delimiter of an empty field."
            )
