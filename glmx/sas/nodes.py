"""The parsed pieces that many statements share."""

from dataclasses import dataclass, field

from glmx.sas.source import Source


@dataclass(frozen=True)
class Constant:
    value: float | str  # missing is NaN or ""
    spelling: str = field(default="", compare=False)


@dataclass(frozen=True)
class Variable:
    name: str
    line: int = field(compare=False)


@dataclass(frozen=True)
class Call:
    """A function, an element of an array, or an operator by the name of its function in `glmx.sas.functions`."""

    name: str
    arguments: tuple["Expression", ...]
    line: int = field(compare=False)
    is_operator: bool = False


Expression = Constant | Variable | Call


def operation(name: str, *arguments: Expression, line: int = 0) -> Call:
    return Call(name, arguments, line, is_operator=True)


def is_list(name: str) -> bool:
    """Whether the name stands for variables that depend on the data, as a--c, x: and _NUMERIC_ do."""
    return name.endswith(":") or "--" in name or name.lower() in ("_all_", "_numeric_", "_character_")


@dataclass(frozen=True)
class Option:
    """`name(arguments) = value`, not yet interpreted."""

    name: str
    groups: tuple[Source, ...]  # the text inside each pair of parentheses after the name
    value: Source | None
    line: int

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class DataSet:
    """The name of a data set in lower case, without `work.`, and its options."""

    name: str
    line: int = field(compare=False)
    keep: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    where: Expression | None = None
    firstobs: int = 1
    obs: int | None = None
    flag: str | None = None  # IN=


@dataclass(frozen=True)
class Effect:
    """`a*b(c)`: the crossed variables, and those they are nested in, as the program spells them."""

    crossed: tuple[str, ...]
    nested: tuple[str, ...] = ()
    line: int = field(default=0, compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.crossed + self.nested

    @property
    def key(self) -> tuple[tuple[str, ...], ...]:
        """Equal for effects that differ only in order or case."""
        return tuple(tuple(sorted(name.lower() for name in names)) for names in (self.crossed, self.nested))

    @property
    def is_intercept(self) -> bool:
        return str(self).lower() in ("int", "intercept")

    def __str__(self) -> str:
        return "*".join(self.crossed) + (f"({'*'.join(self.nested)})" if self.nested else "")


@dataclass(frozen=True)
class SortKey:
    name: str
    descending: bool = False


@dataclass(frozen=True)
class By:
    keys: tuple[SortKey, ...]
    notsorted: bool
    line: int = field(compare=False)
