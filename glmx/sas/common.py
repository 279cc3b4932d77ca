"""What every procedure shares: DATA=, BY, WHERE and FORMAT, and the walk over its statements."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from glmx.errors import suggestion
from glmx.sas import options
from glmx.sas.formats import FormatUse, format_uses
from glmx.sas.nodes import By, DataSet, Expression, operation
from glmx.sas.options import Note
from glmx.sas.parser import parse
from glmx.sas.source import SasError, Statement


@dataclass(frozen=True)
class Input:
    """The rows that a procedure reads. `Session.rows` and `Session.groups` fetch them."""

    data: DataSet  # named "_last_" when DATA= is absent; its `where` includes the WHERE statement
    by: By | None = None
    formats: tuple[FormatUse, ...] = ()


def where_of(statement: Statement, earlier: Expression | None) -> Expression:
    """A second WHERE replaces the first, unless it starts with ALSO."""
    words = statement.rest.text.lower().split()
    if words[:1] != ["also"]:
        return parse(statement.rest, "where")
    added = parse(statement.rest.part(statement.rest.text.lower().index("also") + 4), "where")
    return _both(earlier, added)


def _both(earlier: Expression | None, added: Expression) -> Expression:
    return added if earlier is None else operation("both", earlier, added)


def unsupported(statement: Statement, place: str, known: Collection[str]) -> SasError:
    words = statement.source.text.split()
    word = "An assignment" if statement.keyword == "=" else repr(statement.keyword or words[0])
    hint = suggestion(statement.keyword, sorted(name.upper() for name in known if name != "="), shown=40)
    return SasError(statement.line, f"{word} is not a supported statement {place}. {hint}")


def split_body(
    procedure: str, data: DataSet | None, line: int, body: Sequence[Statement], own: Collection[str], note: Note
) -> tuple[Input, list[Statement]]:
    """Read the shared statements, and hand back those in `own`. Any other is an error."""
    found, left, where = Input(data or DataSet("_last_", line)), [], None
    for statement in body:
        if statement.keyword in own:
            left.append(statement)
        elif statement.keyword == "by":
            found = replace(found, by=options.by(statement.rest))
        elif statement.keyword == "where":
            where = where_of(statement, where)
        elif statement.keyword == "format":
            found = replace(found, formats=found.formats + format_uses(statement.rest))
        elif statement.keyword == "label":
            parse(statement.rest, "labels")
            note(statement.line, "LABEL changes no result and was skipped.")
        else:
            raise unsupported(statement, f"of PROC {procedure}", [*own, "by", "where", "format", "label"])
    if where is not None:  # OBS= and FIRSTOBS= count the rows that WHERE leaves.
        found = replace(found, data=replace(found.data, where=_both(found.data.where, where)))
    return found, left
