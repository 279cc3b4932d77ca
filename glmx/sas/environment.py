"""Statements that stand outside steps: LIBNAME, FILENAME, TITLE, OPTIONS and ODS."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from glmx.sas import options
from glmx.sas.formats import Format
from glmx.sas.ods import Ods
from glmx.sas.options import Note
from glmx.sas.parser import parse, text_of
from glmx.sas.source import SasError, Statement

GLOBAL = re.compile(r"(title|footnote|symbol|axis|legend|pattern)\d{0,2}|libname|filename|g?options?|ods|dm|page|skip")
DESTINATIONS = (
    "html html5 pdf rtf listing excel word powerpoint csv csvall tagsets graphics trace results noresults "
    "proctitle noproctitle proclabel escapechar text _all_ path layout region startpage show"
)
SYSTEM_OPTIONS = options.Options(
    "OPTIONS",
    {"obs": options.choice("max"), "firstobs": options.choice("1")},
    "ls linesize ps pagesize date nodate number nonumber center nocenter pageno formdlim formchar nofmterr fmterr "
    "mprint nomprint mlogic nomlogic symbolgen nosymbolgen notes nonotes source nosource source2 label nolabel "
    "orientation papersize compress msglevel validvarname byline nobyline fullstimer stimer nostimer missing errors "
    "leftmargin rightmargin topmargin bottommargin threads nothreads cpucount spool noovp fmtsearch nosyntaxcheck",
)


def is_foreign(path: str) -> bool:
    """A Windows path such as C:\\data, on another system."""
    return os.name != "nt" and bool(PureWindowsPath(path).drive) and not path.startswith("/")


@dataclass
class Environment:
    """What a program has set so far. Running and translating both keep one."""

    folder: Path
    note: Note
    libraries: dict[str, str] = field(default_factory=dict)
    filenames: dict[str, str] = field(default_factory=dict)
    formats: dict[str, Format] = field(default_factory=dict)
    titles: dict[int, str] = field(default_factory=dict)
    ods: Ods = field(default_factory=Ods)

    def path(self, written: str, line: int) -> Path:
        """Relative paths start at the program's folder."""
        if not written.strip() or "\0" in written or max(map(len, re.split(r"[/\\]", written))) > 255:
            raise SasError(line, f"{written[:80]!r} cannot name a file.")
        if is_foreign(written):
            return Path(written)
        return self.folder / os.path.expanduser(written.replace("\\", "/"))

    def file(self, word: str, line: int) -> str:
        """The path in a quoted string, or behind a name given by FILENAME."""
        if word[0] in "'\"":
            return text_of(word, line)
        if word.lower() not in self.filenames:
            raise SasError(line, f"No FILENAME statement defines {word}. Put a path in quotes.")
        return self.filenames[word.lower()]

    def apply(self, statement: Statement) -> None:
        keyword = statement.keyword
        if keyword.startswith("title"):
            level = int(keyword[5:] or 1)
            quoted = re.findall(r"""(?:'[^']*')+|(?:"[^"]*")+""", statement.rest.text)
            title = "".join(text_of(part, statement.line) for part in quoted) or " ".join(statement.rest.text.split())
            self.titles = {k: text for k, text in self.titles.items() if k < level} | ({level: title} if title else {})
        elif keyword in ("libname", "filename"):
            self._name_place(statement)
        elif keyword in ("options", "option"):
            SYSTEM_OPTIONS.read(parse(statement.rest, "options"), options.silent)
        elif keyword == "ods":
            self._ods(statement)
        else:
            self.note(statement.line, f"{keyword.upper()} changes no result and was skipped.")

    def _name_place(self, statement: Statement) -> None:
        name, engine, *rest = parse(statement.rest, "library")
        places = self.libraries if statement.keyword == "libname" else self.filenames
        kind = (engine or "").lower()
        if kind == "clear":
            places.pop(name.lower(), None)
        elif not rest or kind not in ("", "base", "v9", "v8", "xport", "xlsx", "disk"):
            raise SasError(
                statement.line,
                f"{statement.keyword.upper()} {kind.upper()} is not supported: a program runs no commands and "
                f"reads only files. Write {statement.keyword.upper()} {name} 'path';",
            )
        else:
            options.Options(statement.keyword.upper(), {}, "access lrecl termstr").read(rest[1:], self.note)
            places[name.lower()] = text_of(rest[0], statement.line)

    def _ods(self, statement: Statement) -> None:
        found = re.match(r"\s*(\w+)[.\w]*(\s+(select|exclude)\b)?", statement.rest.text, re.IGNORECASE)
        word = (found.group(3) or found.group(1)).lower() if found else ""
        rest = statement.rest.part(found.end() if found else 0)
        if word == "output":
            self.ods.output(rest)
        elif word in ("select", "exclude"):
            self.ods.choose(rest, word == "select")
        else:
            known = ",".join(["output", "select", "exclude", *DESTINATIONS.split()])
            options.pick(word, known, options.Option("ods", (), None, statement.line))
            self.note(statement.line, f"ODS {word.upper()} was skipped; --html and --xlsx write reports.")
