"""Cuts a program into statements, and drops its comments. `macros` says what & and % stand for."""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

from glmx.sas import macro_values
from glmx.sas.source import SasError, Source, Statement

MAX_EXPANDED_TEXT = 10_000_000

DATALINES = {"datalines", "cards", "lines", "datalines4", "cards4", "lines4"}
STRAIGHTENED = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'"})
QUOTED = r"""'[^']*'|"[^"]*"|[“”][^“”"]*[“”"]|[‘’][^‘’']*[‘’']"""
TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{NO-BREAK SPACE}": " ", "\x1a": " "})
TOKEN = re.compile(
    rf"""(?P<comment>/\*.*?\*/|%\*[^;]*;)|(?P<quoted>{QUOTED})|(?P<open>/\*|['"“”‘’])|%(?P<macro>[A-Za-z_]\w*)"""
    rf"""|(?P<variable>{macro_values.REFERENCE})|(?P<end>;)|[^\s/%&;*'"“”‘’(),]+|[^\S\n]+|.""",
    re.DOTALL,
)
ASSIGNMENT = re.compile(r"\s*(\w+|'[^']+'n)\s*((\[.*?\]|\{.*?\}|\([^=]*?\))\s*)?[=+]", re.DOTALL | re.IGNORECASE)
NEVER_ARRAYS = {"if", "else", "where", "when", "otherwise", "select", "input", "put", "do", "parms", "title"}


def statement(source: Source) -> Statement:
    """Find the keyword. Any word can also name a variable, as in `run = 1`."""
    word = re.match(r"\s*(\w*)", source.text)
    assert word is not None
    keyword = word.group(1).lower()
    assigns = ASSIGNMENT.match(source.text)
    if assigns and not (keyword in NEVER_ARRAYS and (assigns.group(2) or assigns.group().endswith("+"))):
        return Statement(source, "=", source)
    return Statement(source, keyword, source.part(word.end()))


class Text:
    """A place in some text: the program, or the body of a macro."""

    def __init__(self, text: str, line: int) -> None:
        self.text, self.line, self.position = text, line, 0

    def take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        compiled = re.compile(pattern, re.IGNORECASE | re.DOTALL) if isinstance(pattern, str) else pattern
        match = compiled.match(self.text, self.position)
        if match:
            self.position = match.end()
            self.line += match.group().count("\n")
        return match

    def until(self, closer: str, opener: str = "", *, what: str) -> "Text":
        """The text up to the matching `closer`, which is passed over."""
        start, line, depth = self.position, self.line, 0
        while token := self.take(TOKEN):
            word = token.group().lower()
            if word == closer and depth == 0:
                return Text(self.text[start : token.start()], line)
            if opener:
                depth += (word == opener) - (word == closer)
        raise SasError(line, f"{what} has no closing {closer.upper()!r}.")

    def again(self) -> "Text":
        return Text(self.text, self.line)

    def split(self) -> list["Text"]:
        """The parts between commas that stand outside parentheses."""
        parts, start, depth, line = [], 0, 0, self.line
        while token := self.take(TOKEN):
            depth += (token.group() == "(") - (token.group() == ")")
            if token.group() == "," and depth == 0:
                parts.append(Text(self.text[start : token.start()], line))
                start = token.end()
        return [*parts, Text(self.text[start:], line)] if self.text.strip() else []


class Scanner(ABC):
    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._pieces: list[tuple[str, int]] = []
        self._in_value = False  # in the value of a macro variable, where a semicolon is text
        self._expanded = 0

    def scan(self, program: str) -> list[Statement]:
        self._read(Text(re.sub(r"\r\n?", "\n", program.removeprefix("\ufeff")), 1))
        if self._pieces:
            last = self._source()
            if last.text.strip().lower() not in ("run", "quit"):
                raise SasError(last.line, "This statement does not end with a semicolon.")
        return self._statements

    @abstractmethod
    def _resolve(self, text: str, line: int, lenient: bool) -> str:
        """The text with the values of its macro variables."""

    @abstractmethod
    def _macro_word(self, word: str, text: Text, line: int) -> None:
        """Carry out %word, which takes from `text` what belongs to it."""

    def _read(self, text: Text) -> None:
        while True:
            line = text.line
            if not self._pieces and not self._in_value and text.take(r"\s+|\*[^;]*;|comment\s[^=;][^;]*;"):
                continue
            token = text.take(TOKEN)
            if token is None:
                return
            kind, word = token.lastgroup, token.group()
            if kind == "open":
                raise SasError(line, f"The {'comment' if word == '/*' else 'quotation'} opened by {word} never ends.")
            if kind == "macro":
                self._macro_word(word[1:].lower(), text, line)
            elif kind == "end" and not self._in_value:
                self._end_statement(text)
            elif kind == "variable":
                self._emit(self._resolve(word, line, lenient=False), line)
            elif kind == "quoted":
                self._emit(self._quotation(word, line), line)
            else:
                self._emit(" " if kind == "comment" else word.translate(TYPOGRAPHY), line)

    def _quotation(self, word: str, line: int) -> str:
        mark, inside = word[0].translate(STRAIGHTENED), word[1:-1].replace("\n", "")
        if mark == '"':
            inside = self._resolve(inside, line, lenient=True)
        return mark + inside + mark

    def _emit(self, piece: str, line: int) -> None:
        self._expanded += len(piece)
        if self._expanded > MAX_EXPANDED_TEXT:
            raise SasError(line, f"The program expands to more than {MAX_EXPANDED_TEXT:,} characters, the limit.")
        if self._pieces or self._in_value or piece.strip():
            self._pieces.append((piece, line))

    def _source(self) -> Source:
        starts: dict[int, int] = {}
        offset, previous = 0, None
        for piece, line in self._pieces:
            if line != previous:
                starts[offset] = previous = line
            offset += len(piece)
        return Source("".join(piece for piece, _ in self._pieces), tuple(starts), tuple(starts.values()))

    def _end_statement(self, text: Text) -> None:
        if self._pieces:
            ended = statement(self._source())
            if ended.keyword in DATALINES:
                ended = replace(ended, records=self._records(text, ended.keyword.endswith("4")))
            self._statements.append(ended)
            self._pieces = []

    def _records(self, text: Text, four: bool) -> tuple[tuple[int, str], ...]:
        text.take(r"[^\S\n]*/\*[^\n]*?\*/")
        first, start = text.line, text.position
        end = text.text.find(";;;;" if four else ";", start)
        end = len(text.text) if end < 0 else end
        last_line = max(text.text.rfind("\n", start, end) + 1, start)
        if re.match(r"\s*((run|quit)\s*$|(proc|data|title\d*|ods)\s|[%*]|/\*)", text.text[last_line:end], re.I):
            end = last_line  # the next statement ends the data
        records = text.text[start:end].split("\n")
        text.position, text.line = end, first + len(records) - 1
        kept = slice(0 if records[0].strip() else 1, None if records[-1].strip() else -1)
        return tuple(enumerate(records, first))[kept]
