"""The macro language: %LET, %MACRO, %IF and %DO are carried out while the program is scanned."""

import re
from collections import ChainMap
from dataclasses import dataclass

from glmx.errors import suggestion
from glmx.sas import macro_values
from glmx.sas.options import Note
from glmx.sas.scanner import MAX_EXPANDED_TEXT, Scanner, Text
from glmx.sas.source import SasError

MAX_DEPTH = 40
MAX_EXPANSIONS = 100_000


@dataclass(frozen=True)
class _Macro:
    positional: list[str]
    defaults: dict[str, Text]
    body: Text


class MacroScanner(Scanner):
    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note
        self._variables: ChainMap[str, str] = ChainMap()
        self._macros: dict[str, _Macro] = {}
        self._depth = self._expansions = 0

    def _resolve(self, text: str, line: int, lenient: bool) -> str:
        return macro_values.resolve(text, self._variables, line, lenient)

    def _expand(self, text: Text) -> None:
        self._expansions += 1
        if self._depth >= MAX_DEPTH:
            raise SasError(text.line, f"Macros are nested more than {MAX_DEPTH} deep, the limit. Does one call itself?")
        self._expanded += len(text.text)
        if self._expansions > MAX_EXPANSIONS or self._expanded > MAX_EXPANDED_TEXT:
            raise SasError(
                text.line,
                f"Macros passed the limit of {MAX_EXPANSIONS:,} expansions or {MAX_EXPANDED_TEXT:,} characters. "
                "Does a loop never end?",
            )
        self._depth += 1
        self._read(text.again())
        self._depth -= 1

    def _value(self, text: Text) -> str:
        """Expand to text, not to statements."""
        outer = self._pieces, self._in_value
        self._pieces, self._in_value = [], True
        self._expand(text)
        value = self._source().text.replace("\n", " ").strip()
        self._pieces, self._in_value = outer
        return value

    def _macro_word(self, word: str, text: Text, line: int) -> None:
        actions = {"let": self._let, "macro": self._define, "do": self._do, "if": self._if}
        if word in actions:
            actions[word](text, line)
        elif word in ("global", "local"):
            scope = self._variables.maps[-1 if word == "global" else 0]
            for name in self._value(text.until(";", what=f"%{word.upper()}")).lower().split():
                scope.setdefault(name, "")
        elif word == "put":
            self._note(line, self._value(text.until(";", what="%PUT")))
        elif word in self._macros:
            self._call(word, text, line)
        elif word in macro_values.FUNCTIONS and text.take(r"\s*\("):
            inside = text.until(")", "(", what=f"%{word.upper()}")
            parts = inside.split() if word in ("scan", "substr") else [inside]
            self._emit(macro_values.call(word, [self._value(part) for part in parts], line), line)
        else:
            raise SasError(line, _unknown_macro(word, [*self._macros, *actions, *macro_values.FUNCTIONS]))

    def _set(self, name: str, value: str, line: int) -> None:
        if not name.isidentifier():
            raise SasError(line, f"{name!r} cannot name a macro variable.")
        scope = next((scope for scope in self._variables.maps if name.lower() in scope), self._variables.maps[0])
        scope[name.lower()] = value

    def _let(self, text: Text, line: int) -> None:
        name, equals, value = self._value(text.until(";", what="%LET")).partition("=")
        if not equals:
            raise SasError(line, "Write %LET name = value;")
        self._set(name.strip(), value.strip(), line)

    def _arguments(self, text: Text, name: str) -> tuple[list[Text], dict[str, Text]]:
        parts = text.until(")", "(", what=f"%{name}").split() if text.take(r"\s*\(") else []
        positional, named = [], {}
        for part in parts:
            if keyword := part.take(r"(?:\s|/\*.*?\*/)*+(\w+)\s*="):
                named[keyword.group(1).lower()] = Text(part.text[part.position :], part.line)
            else:
                positional.append(part)
        return positional, named

    def _define(self, text: Text, line: int) -> None:
        name = text.take(r"\s+(\w+)")
        if name is None:
            raise SasError(line, "%MACRO needs a name.")
        positional, defaults = self._arguments(text, name.group(1))
        if self._value(text.until(";", what="%MACRO")):
            raise SasError(line, "Options of %MACRO are not supported. Write %MACRO name(parameters);")
        body = text.until("%mend", "%macro", what=f"%MACRO {name.group(1)}")
        text.take(r"\s*\w*\s*;")
        self._macros[name.group(1).lower()] = _Macro([self._value(p).lower() for p in positional], defaults, body)

    def _call(self, name: str, text: Text, line: int) -> None:
        macro = self._macros[name]
        parameters = [*macro.positional, *macro.defaults]
        positional, named = self._arguments(text, name)
        if len(positional) > len(macro.positional):
            raise SasError(line, f"%{name} takes {len(macro.positional)} positional values, not {len(positional)}.")
        for word in named.keys() - parameters:
            raise SasError(line, f"%{name} has no parameter {word!r}. {suggestion(word, parameters)}")
        given = macro.defaults | dict(zip(macro.positional, positional)) | named
        values = {word: self._value(given[word]) if word in given else "" for word in parameters}
        self._variables = self._variables.new_child(values)
        self._expand(macro.body)
        self._variables = self._variables.parents

    def _holds(self, condition: Text) -> bool:
        return macro_values.evaluate(self._value(condition), condition.line) != 0

    def _do(self, text: Text, line: int) -> None:
        head = text.until(";", what="%DO")
        body = text.until("%end", "%do", what="%DO")
        text.take(r"\s*;")
        if not head.text.strip():
            self._expand(body)
        elif loop := re.fullmatch(r"\s*%(while|until)\s*(\(.*\))\s*", head.text, re.I | re.S):
            condition, until = Text(loop.group(2), line), loop.group(1).lower() == "until"
            if until:
                self._expand(body)
            while self._holds(condition) != until:
                self._expand(body)
        elif loop := re.fullmatch(r"\s*(\w+)\s*=(.+?)%to\b(.+?)(?:%by\b(.+))?", head.text, re.I | re.S):
            bounds = [self._value(Text(bound or "1", line)) for bound in loop.groups()[1:]]
            first, last, step = (int(macro_values.evaluate(bound, line)) for bound in bounds)
            if step == 0:
                raise SasError(line, "%BY cannot be 0.")
            for value in range(first, last + (1 if step > 0 else -1), step):
                self._set(loop.group(1), str(value), line)
                self._expand(body)
        else:
            raise SasError(line, "Write %DO i = 1 %TO n; or %DO %WHILE (condition);")

    def _if(self, text: Text, line: int) -> None:
        holds = self._holds(text.until("%then", what="%IF"))
        branches = [self._branch(text)]
        if text.take(r"(?:\s|/\*.*?\*/)*+%else\b"):
            branches.append(self._branch(text))
        for branch in branches[:1] if holds else branches[1:]:
            self._expand(branch)

    def _branch(self, text: Text) -> Text:
        """What follows %THEN or %ELSE. The semicolon after plain text belongs to the %IF."""
        text.take(r"\s*")
        start, line = text.position, text.line
        if text.take(r"%do\b"):
            text.until("%end", "%do", what="%DO")
            text.take(r"\s*;")
        elif text.take(r"%if\b"):
            text.until("%then", what="%IF")
            self._branch(text)
            if text.take(r"\s*%else\b"):
                self._branch(text)
        elif not re.match(r"%(let|put|global|local)\b", (plain := text.until(";", what="%THEN")).text, re.I):
            return plain
        return Text(text.text[start : text.position], line)


def _unknown_macro(word: str, known: list[str]) -> str:
    if word in ("include", "inc"):
        return "%INCLUDE is not supported. Paste the file's text into the program."
    if word in ("end", "mend", "else", "then", "to"):
        return f"%{word.upper()} has nothing to match it."
    return f"%{word} is not defined above this line, or not supported. {suggestion(word, known)}"
