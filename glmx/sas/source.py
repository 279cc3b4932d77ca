"""Program text that remembers its line numbers, and the error that cites them."""

import re
from bisect import bisect_right
from dataclasses import dataclass

from glmx.errors import GlmxError


class SasError(GlmxError):
    """A mistake in a SAS program, or something in it that glmx does not support."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line, self.message = line, message

    def __str__(self) -> str:
        return f"Line {self.line}: {self.message}"


@dataclass(frozen=True)
class Source:
    """A statement or a part of one, after macro expansion and without comments."""

    text: str
    offsets: tuple[int, ...]
    lines: tuple[int, ...]  # the line on which the text at each offset was written

    def line_at(self, offset: int) -> int:
        return self.lines[max(bisect_right(self.offsets, offset) - 1, 0)]

    @property
    def line(self) -> int:
        return self.line_at(len(self.text) - len(self.text.lstrip()))

    @property
    def unquoted(self) -> str:
        """The text that stands outside quotation marks."""
        return re.sub(r"""'[^']*'|"[^"]*\"""", "", self.text)

    def part(self, start: int, end: int | None = None) -> "Source":
        return Source(self.text[start:end], tuple(offset - start for offset in self.offsets), self.lines)


@dataclass(frozen=True)
class Statement:
    source: Source
    keyword: str  # the first word in lower case, or "=" for an assignment or a sum statement
    rest: Source  # what follows the keyword
    records: tuple[tuple[int, str], ...] = ()  # the numbered lines that follow DATALINES

    @property
    def line(self) -> int:
        return self.source.line
