"""The Python script that a program is translated into. A program's text reaches it only inside literals."""

import keyword
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from glmx.errors import GlmxError
from glmx.report.document import printable
from glmx.sas.catalogue import Catalogue, member_file
from glmx.sas.common import Input
from glmx.sas.environment import Environment
from glmx.sas.expressions import Scope
from glmx.sas.functions import FUNCTIONS, OPERATORS
from glmx.sas.nodes import Constant, DataSet, Expression, Variable, is_list
from glmx.sas.source import Statement

IMPORTS = {
    "io": "import io",
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "sm": "import statsmodels.api as sm",
    "glmx": "import glmx",
    "sas": "from glmx import sas",
    "fn": "from glmx.sas import functions as fn  # SAS's functions, with its rules for missing values",
}
RESERVED = re.compile(
    r"print|open|float|list|fit|result|res|frame|means|group|key|outputs|made|stats|rows\d*|" + "|".join(IMPORTS)
)
INFIX = {"add": "+", "subtract": "-", "multiply": "*", "both": "&", "either": "|"}
ORDERED = {"gt": ">", "ge": ">="}  # a missing value fails these in Python too


class Untranslatable(Exception):
    """The step has no plain pandas form, so the script hands its SAS text to `glmx.sas.run`."""


def literal(value: object) -> str:
    if isinstance(value, float):
        return (
            "np.nan"
            if not math.isfinite(value)
            else repr(int(value) if value % 1 == 0 and abs(value) < 1e15 else value)
        )
    if isinstance(value, str):
        return '"' + "".join('\\"' if c == '"' else c if c == "'" else repr(c)[1:-1] for c in value) + '"'
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    return repr(value)


def block_literal(text: str) -> str:
    lines = (literal(line)[1:-1] for line in text.split("\n"))
    return '"""\\\n' + "\n".join(lines) + '"""'


class Script:
    def __init__(self, stand_ins: Mapping[str, Any], folder: Path) -> None:
        self.environment = Environment(folder, lambda line, message: self.comment(f"Line {line}: {message}"))
        self.catalogue = Catalogue(stand_ins)
        self.statements: Sequence[Statement] = ()  # of the step being translated, with the ODS statements before it
        self.definitions: list[Statement] = []  # FILENAME and PROC FORMAT, which delegated steps may need
        self.lines: list[str] = []
        self._imports: set[str] = set()
        self._names: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    def add(self, *lines: str) -> None:
        self.lines += lines
        code = re.sub(r'"(?:[^"\\]|\\.)*"', "", "\n".join(lines), flags=re.DOTALL)
        self._imports.update(name for name in IMPORTS if re.search(rf"(?<![\w.]){name}\.", code))

    def comment(self, text: str) -> None:
        self.lines.append("# " + printable(text))

    def variable(self, name: str) -> str:
        """The one spelling that the script uses for a variable."""
        if is_list(name):
            raise Untranslatable
        return self._spellings.setdefault(name.lower(), name)

    def variables(self, names: Iterable[str]) -> str:
        return literal([self.variable(name) for name in names])

    def target(self, data: DataSet) -> str:
        """The Python name for a data set that the script is about to make."""
        return self._identifier(self.catalogue.new_name(data, self._names))

    def _identifier(self, name: str) -> str:
        if name not in self._names:
            word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
            while keyword.iskeyword(word) or RESERVED.fullmatch(word) or word in self._names.values():
                word += "_"
            self._names[name] = word
        return self._names[name]

    def given_file(self, name: str) -> str | None:
        key = self.catalogue.stand_in_for(name)
        if key is None:
            return None
        given = self.catalogue.stand_ins[key]
        return str(given) if isinstance(given, str | os.PathLike) else f"{key}.csv"

    def source(self, data: DataSet) -> str:
        """The Python name of a data set, which is loaded first if no step made it."""
        name = self.catalogue.name_of(data)
        if name not in self._names:
            file, sheet = self.given_file(name), None
            if file is None:
                try:
                    path, sheet = member_file(name, self.environment, data.line)
                    file = str(path)
                except GlmxError:
                    file = f"{name}.csv"
                    self.comment(f"The program does not make {name.upper()}: put the path of its file here.")
            more = f", sheet={literal(sheet)}" if sheet else ""
            self.add(f"{self._identifier(name)} = sas.load({literal(file)}, VARIABLES{more})")
        return self._names[name]

    def rows(self, source: Input, into: str = "rows") -> str:
        """The name of a frame that holds `source` after its data set options. BY is left to the caller."""
        if source.formats:
            raise Untranslatable
        return self.narrow(self.source(source.data), source.data, into)

    def narrow(self, name: str, data: DataSet, into: str) -> str:
        steps = ""
        if data.keep is not None:
            self.add(f"{into} = {name}.loc[:, {name}.columns.isin({self.variables(data.keep)})]")
            name = into
        if data.drop:
            steps += f".drop(columns={self.variables(data.drop)})"
        if data.rename:
            pairs = (f"{literal(self.variable(old))}: {literal(self.variable(new))}" for old, new in data.rename)
            steps += f".rename(columns={{{', '.join(pairs)}}})"
        if steps:
            self.add(f"{into} = {name}{steps}")
        name = self._filter(into if steps else name, data.where, into)
        if data.firstobs == 1 and data.obs is None:
            return name
        self.add(f"{into} = {name}.iloc[{data.firstobs - 1 or ''}:{'' if data.obs is None else data.obs}]")
        return into

    def _filter(self, name: str, condition: Expression | None, into: str) -> str:
        if condition is None:
            return name
        scope = Scope(self.environment.formats, unknown="?")
        bound = scope.bind(condition, "b")
        if not scope.slots:
            raise Untranslatable
        self.add(f"{into} = {name}.loc[{self.expression(bound, name, scope)}]")
        return into

    def expression(self, node: Expression, frame: str, scope: Scope, nested: bool = False) -> str:
        """Python for a bound expression over the columns of `frame`."""
        if isinstance(node, Constant) and isinstance(node.value, float | str):
            return literal(node.value)
        if isinstance(node, Variable) and node.name not in ("_n_", "_error_"):
            return f"{frame}[{literal(self.variable(scope.slots[node.name].name))}]"
        if isinstance(node, Constant | Variable) or node.name in ("lag", "element", "padded", "join"):
            raise Untranslatable
        last = getattr(node.arguments[-1], "value", None)
        signs = dict(INFIX) if node.is_operator else {}
        if node.is_operator and isinstance(last, float) and last == last:
            signs |= ORDERED | ({"divide": "/"} if last else {})
        elif node.is_operator and isinstance(last, str) and last[:1].isalpha():
            signs |= {"eq": "==", "ne": "!="}
        parts = [self.expression(each, frame, scope, node.name in signs) for each in node.arguments]
        if node.name in signs:
            text = f" {signs[node.name]} ".join(parts)
            return f"({text})" if nested else text
        return f"fn.{(OPERATORS if node.is_operator else FUNCTIONS)[node.name].name}({', '.join(parts)})"

    def delegate(
        self,
        reads: Iterable[DataSet],
        writes: Iterable[DataSet] = (),
        files: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        """Have glmx run the current step as SAS text, and print its listing unless `quiet`."""
        given = {literal(self.catalogue.name_of(data)): self.source(data) for data in reads}
        given |= {literal(name): literal(file) for name, file in (files or {}).items()}
        parts = filter(None, (self.definitions, self.statements))
        text = "".join("".join(map(_text_of, part)) + "run;\n" for part in parts)
        data = ", ".join(f"{name}: {value}" for name, value in given.items())
        folder = "" if self.environment.folder == Path() else f", folder={literal(str(self.environment.folder))}"
        self.add(f"result = sas.run({block_literal(text)}, data={{{data}}}{folder})")
        if not quiet:
            self.add('print(result.listing(), end="")')
        is_procedure = any(statement.keyword == "proc" for statement in self.statements)
        for made in (*writes, *(self.environment.ods.outputs.values() if is_procedure else ())):
            if made.name != "_null_":
                key = "data1" if made.name == "_data_" else made.name
                self.add(f"{self.target(made)} = sas.load(result.datasets[{literal(key)}], VARIABLES)")

    def text(self) -> str:
        groups = [["io"], ["np", "pd", "sm"], ["glmx", "sas", "fn"]]
        imports = ["\n".join(IMPORTS[name] for name in group if name in self._imports) for group in groups]
        spellings = (
            "# SAS ignores the case of names; sas.load spells a file's columns as they are spelled here.\n"
            f"VARIABLES = {literal(list(self._spellings.values()))}"
        )
        head = ['"""Translated from a SAS program by glmx."""', *imports, spellings * ("sas" in self._imports)]
        return "\n\n".join([*filter(None, head), "\n".join(self.lines).strip("\n")]) + "\n"


def _text_of(statement: Statement) -> str:
    indent = "" if statement.keyword in ("data", "proc", "ods", "filename") else "  "
    text = f"{indent}{statement.source.text.strip()};"
    if not statement.records:
        return text + "\n"
    gap = "" if statement.records[0][0] == statement.line else "\n"
    end = ";;;;" if statement.keyword.endswith("4") else ";"
    return text + gap + "".join(line + "\n" for _, line in statement.records) + end + "\n"
