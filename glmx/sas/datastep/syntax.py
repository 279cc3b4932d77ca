"""A parsed DATA step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glmx.sas.formats import Format, FormatUse
from glmx.sas.nodes import By, DataSet, Expression


@dataclass(frozen=True)
class Assign:
    target: Expression
    value: Expression
    line: int
    accumulates: bool = False  # the sum statement, total + x


@dataclass(frozen=True)
class If:
    condition: Expression
    then: "Body"
    otherwise: "Body" = ()


@dataclass(frozen=True)
class Range:
    start: Expression
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True)
class Loop:
    variable: str | None
    ranges: tuple[Range, ...]
    condition: Expression | None
    until: bool
    body: "Body"
    line: int


@dataclass(frozen=True)
class Jump:
    kind: str  # delete, stop, return, leave or continue


@dataclass(frozen=True)
class Output:
    names: tuple[str, ...]  # all data sets when empty
    line: int


@dataclass(frozen=True)
class Read:
    """SET or MERGE."""

    sets: tuple[DataSet, ...]
    merges: bool
    end: str | None
    by: By | None
    line: int


@dataclass(frozen=True)
class Field:
    """A variable of INPUT. It is read from `columns`, else from the next `width` characters, else as a word."""

    name: str
    informat: Format | None = None
    columns: tuple[int, int] | None = None
    width: int | None = None
    has_blanks: bool = False  # &
    quiet: bool = False  # ? or ??


@dataclass(frozen=True)
class Move:
    kind: str  # @, + or /
    amount: int = 0


@dataclass(frozen=True)
class Input:
    items: tuple[Field | Move, ...]
    hold: str  # "", "@" or "@@"
    line: int


@dataclass(frozen=True)
class Declare:
    """LENGTH, INFORMAT, RETAIN or ARRAY. The first mention of a variable fixes its type and its place."""

    names: tuple[str, ...]
    line: int
    kind: str | None = None
    length: int | None = None
    informat: Format | None = None
    retained: bool = False
    initial: tuple[float | str, ...] = ()
    array: str | None = None


Node = Assign | If | Loop | Jump | Output | Read | Input | Declare
Body = tuple[Node, ...]


@dataclass(frozen=True)
class Infile:
    file: str | None = None  # as written, or None for DATALINES
    delimiter: str | None = None
    dsd: bool = False
    firstobs: int = 1
    obs: int | None = None
    missover: bool = False
    truncover: bool = False
    encoding: str = "utf-8-sig"
    line: int = 0


@dataclass(frozen=True)
class DataStep:
    outputs: tuple[DataSet, ...]
    body: Body
    line: int
    keep: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    formats: tuple[FormatUse, ...] = ()
    where: Expression | None = None
    infile: Infile = Infile()
    records: tuple[tuple[int, str], ...] | None = None
    one_line: bool = False  # the data follow DATALINES on its own line

    def filtered(self, data: DataSet) -> DataSet:
        """The WHERE statement applies to the data sets that have no WHERE= of their own."""
        return replace(data, where=data.where or self.where)


def reading(name: str, line: int) -> Read:
    """A plain SET statement."""
    return Read((DataSet(name, line),), False, None, None, line)


def nodes(body: Sequence[Node]) -> Iterator[Node]:
    """Every statement, nested ones included."""
    for node in body:
        yield node
        if isinstance(node, If):
            yield from nodes((*node.then, *node.otherwise))
        elif isinstance(node, Loop):
            yield from nodes(node.body)
