"""Interprets options against a declared table. A word that the table lacks is an error, never skipped."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from glmx.errors import suggestion
from glmx.sas.nodes import By, DataSet, Effect, Option, SortKey
from glmx.sas.parser import inside, name_of, number_of, parse, text_of
from glmx.sas.source import SasError, Source

Reader = Callable[[Option], Any]
Note = Callable[[int, str], None]


def silent(line: int, message: str) -> None:
    """The `Note` for what is not worth a line of the log."""


@dataclass(frozen=True)
class Options:
    """The options of one statement.

    `readers` maps spellings, separated by spaces, to the function that reads the value; the first spelling names
    the result. `ignored` lists the options that cannot change a number, and `repeating` those whose values add up.
    `advice` says what to write for an option that is not supported.
    """

    statement: str
    readers: Mapping[str, Reader] = field(default_factory=dict)
    ignored: str = ""
    repeating: str = ""
    advice: Mapping[str, str] = field(default_factory=dict)

    def read(self, options: Iterable[Option], note: Note) -> dict[str, Any]:
        known = {word: (words.split()[0], read) for words, read in self.readers.items() for word in words.split()}
        values: dict[str, Any] = {}
        for option in options:
            if option.word in known:
                name, read = known[option.word]
                value = read(option)
                if name in self.repeating.split():
                    values[name] = tuple(dict.fromkeys((*values.get(name, ()), *value)))
                elif values.setdefault(name, value) != value:
                    raise SasError(option.line, f"{option.name.upper()} is given twice in {self.statement}.")
            elif option.word in self.ignored.split():
                note(option.line, f"{option.name.upper()} in {self.statement} changes no result and was skipped.")
            else:
                choices = [word.upper() for word in (*known, *self.ignored.split())]
                hint = suggestion(option.name, choices) if choices else "Remove it."
                hint = self.advice.get(option.word, hint)
                raise SasError(option.line, f"{option.name!r} is not a supported option of {self.statement}. {hint}")
        return values


def refuse(option: Option, wanted: str) -> SasError:
    found = f", not {option.value.text!r}" if option.value else ""
    return SasError(option.line, f"{option.name.upper()} takes {wanted}{found}.")


def value_of(option: Option, wanted: str = "a value") -> Source:
    if option.value is None or option.groups:
        raise refuse(option, f"'=' and {wanted}")
    return option.value


def unwrapped(option: Option) -> Source:
    """The value, without the parentheses that may surround it."""
    value = value_of(option)
    return value.part(1, -1) if value.text.startswith("(") else value


def flag(option: Option) -> bool:
    if option.value is not None or option.groups:
        raise refuse(option, "no value")
    return True


def numbers(option: Option) -> tuple[float, ...]:
    """A list, in which `1 to 3` stands for `1, 2, 3`."""
    if option.value:
        listed = re.sub(r"(?i)(?<![\d.])(\d+)\s+to\s+(\d+)", r"\1:\2", option.value.text)
        option = replace(option, value=replace(option.value, text=listed))
    values: list = parse(unwrapped(option), "constants") if not unwrapped(option).text[:1].isalpha() else [""]
    if not all(isinstance(value, float) for value in values):
        raise refuse(option, "numbers")
    return tuple(values)


def number(option: Option) -> float:
    try:
        value = number_of(value_of(option, "a number").text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise refuse(option, "a number")
    return value


def count(option: Option) -> int:
    value = number(option)
    if value < 0 or value % 1:
        raise refuse(option, "a whole number")
    return int(value)


def probability(option: Option) -> float:
    value = number(option)
    if not 0 < value < 1:
        raise refuse(option, "a number between 0 and 1")
    return value


def name(option: Option) -> str:
    word = value_of(option, "a name").text
    if not re.fullmatch(r"""[^\W\d]\w*|(['"]).+\1[nN]""", word):
        raise refuse(option, "a name")
    return name_of(word)


def text(option: Option) -> str:
    word = value_of(option, "quoted text").text
    return text_of(word, option.line) if word[0] in "'\"" else word


def effect(option: Option) -> Effect:
    return parse(value_of(option, "an effect"), "effect")


def spellings(words: str) -> dict[str, str]:
    """From "binomial bin b, poisson poi", each spelling with the first of its group."""
    return {word: group.split()[0] for group in words.split(",") for word in group.split()}


def pick(word: str, words: str, option: Option) -> str:
    known = spellings(words)
    if word.lower() not in known:
        hint = suggestion(word, [spelling.upper() for spelling in known], shown=40)
        raise SasError(option.line, f"{word!r} is not a supported value of {option.name.upper()}. {hint}")
    return known[word.lower()]


def choice(words: str) -> Reader:
    return lambda option: pick(value_of(option).text, words, option)


def choice_with_groups(option: Option, words: str) -> tuple[str, tuple[Source, ...]]:
    """A value such as quad(qpoints=5): the word, and the text in each pair of parentheses."""
    value = value_of(option)
    if not re.fullmatch(r"[^\W\d]\w*\s*(\(.*\))?", value.text, re.DOTALL):
        pick(value.text, words, option)
    chosen = parse(value, "options")[0]
    return pick(chosen.name, words, option), chosen.groups


def suboptions(groups: Iterable[Source]) -> list[Option]:
    return [option for group in groups for option in parse(group, "options")]


def data_set(option: Option) -> DataSet:
    found, _ = data_sets(value_of(option, "a data set"))
    return found[0]


def data_sets(source: Source, allowed: tuple[str, ...] = ()) -> tuple[list[DataSet], dict[str, str]]:
    """The data sets of a statement such as SET, and the variables named by its `allowed` options."""
    found, named = [], {}
    for first, second in parse(source, "data_sets"):
        line = source.line_at(first.start_pos)
        if first.type == "KEY":
            key = _key(first)
            if key not in allowed or not isinstance(second, tuple) or len(second) != 1:
                raise SasError(line, f"{key.upper()}= is not supported here.")
            named[key] = second[0]
        elif first.type == "STRING":
            raise SasError(line, "A data set cannot be named by its path. Use LIBNAME, or --data NAME=FILE.")
        else:
            plain = DataSet(name_of(first).lower().removeprefix("work."), line)
            found.append(_with_options(plain, inside(source, second)) if second else plain)
    return found, named


def _key(token: str) -> str:
    return token.rstrip("=").strip().lower()


def _with_options(data: DataSet, source: Source) -> DataSet:
    for token, value in parse(source, "settings"):
        key, kind = _key(token), getattr(value, "type", "names")
        match key, kind:
            case "keep", "names":
                data = replace(data, keep=value)
            case "drop", "names":
                data = replace(data, drop=value)
            case "in", "names" if len(value) == 1:
                data = replace(data, flag=value[0])
            case "where", "GROUP":
                data = replace(data, where=parse(inside(source, value), "where"))
            case "rename", "GROUP":
                data = replace(data, rename=renamings(inside(source, value)))
            case "obs", "SIGNED" if value.isdigit():
                data = replace(data, obs=int(value))
            case "firstobs", "SIGNED" if value.isdigit() and int(value) > 0:
                data = replace(data, firstobs=int(value))
            case "label" | "compress", _:
                pass
            case _:
                raise SasError(
                    source.line_at(token.start_pos),
                    f"The data set option {key.upper()}= is not supported in this form. Use KEEP=a b, DROP=a b, "
                    "RENAME=(old=new), WHERE=(condition), FIRSTOBS=n, OBS=n or IN=name.",
                )
    return data


def renamings(source: Source) -> tuple[tuple[str, str], ...]:
    return tuple((option.name, name(option)) for option in parse(source, "options"))


def by(source: Source) -> By:
    keys, descending, words = [], False, parse(source, "variables")
    for word in words:
        if word.lower() not in ("descending", "notsorted"):
            keys.append(SortKey(word, descending))
        descending = word.lower() == "descending"
    if not keys or descending:
        raise SasError(source.line, "BY needs a variable; DESCENDING goes before it.")
    return By(tuple(keys), "notsorted" in map(str.lower, words), source.line)
