"""A DATA step as pandas, where no row depends on another. Other steps stay SAS text that glmx runs."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

from glmx.files import StagedFiles
from glmx.sas import frames
from glmx.sas.common import Input as Rows
from glmx.sas.datastep.binding import Binder
from glmx.sas.datastep.columns import is_columnwise
from glmx.sas.datastep.execute import Execution
from glmx.sas.datastep.parse import parse_program
from glmx.sas.datastep.syntax import Assign, Body, DataStep, Declare, If, Input, Output, Read, nodes, reading
from glmx.sas.expressions import Scope, walk
from glmx.sas.nodes import Constant, DataSet, Expression, Variable
from glmx.sas.options import silent
from glmx.sas.script import Script, Untranslatable, block_literal, literal
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement


def translate(step: DataStep, script: Script) -> None:
    reads = [data for node in nodes(step.body) if isinstance(node, Read) for data in node.sets]
    for data in reads:
        script.source(data)
    mark = len(script.lines)
    with contextlib.suppress(Untranslatable, SasError):  # a list such as x: needs the data
        return _as_pandas(step, script)
    del script.lines[mark:]
    name = step.outputs[0].name
    moved = script.given_file(name) if step.infile.file else None
    script.delegate(reads, step.outputs, {name: moved} if moved else {})


def _as_pandas(step: DataStep, script: Script) -> None:
    declared = tuple(itertools.takewhile(lambda node: isinstance(node, Declare), step.body))
    first, *rest = step.body[len(declared) :] or (None,)
    if len(step.outputs) > 1 or step.formats or step.infile.file or step.outputs[0].name in ("_data_", "_null_"):
        raise Untranslatable
    binder = Binder(script.environment.formats, None)
    binder.bind(step.body[: len(declared) + 1])
    body = binder.bind(tuple(rest))
    if binder.retained or not is_columnwise(body) or any(isinstance(node, Output) for node in nodes(body)):
        raise Untranslatable
    output, is_plain_set = step.outputs[0], isinstance(first, Read) and len(first.sets) == 1 and not declared
    if isinstance(first, Read) and is_plain_set:
        source = replace(first.sets[0], name=script.catalogue.name_of(first.sets[0]))
        rows = script.rows(Rows(step.filtered(source)))
        name = script.target(output)
        script.add(f"{name} = {rows}.copy()")
    elif isinstance(first, Input) and all(slot.is_set for slot in binder.scope.kept.values()):
        name = script.target(output)
        _inline(replace(step, body=(*declared, first)), name, script)
    else:
        raise Untranslatable
    _Writer(script, binder.scope, name).write(body, None, 1)
    script.narrow(name, DataSet("", step.line, step.keep, step.drop, step.rename), name)
    script.narrow(name, output, name)


def translate_statements(statements: Sequence[Statement], frame: str, script: Script) -> None:
    """A procedure's programming statements, which add columns to `frame`."""
    if not statements:
        return
    line, binder = statements[0].line, Binder(script.environment.formats, None)
    binder.bind((reading("_input_", line),))
    body = binder.bind(parse_program(statements, silent))
    if binder.retained or not is_columnwise(body) or not all(isinstance(node, Assign | If) for node in nodes(body)):
        raise Untranslatable
    _Writer(script, binder.scope, frame).write(body, None, 1)


def _inline(step: DataStep, name: str, script: Script) -> None:
    """DATALINES are read now, by SAS's rules, and written into the script as CSV."""
    whole = replace(step, keep=None, drop=(), rename=())
    session = Session({}, script.environment.folder, StagedFiles(), script.comment)
    frame = Execution(whole, session).frames()[step.outputs[0].name].rename(columns=script.variable)
    if frame.empty or frame.shape[1] < 2:
        raise Untranslatable
    kinds = ", ".join(f'{literal(c)}: "{"str" if frames.is_text(frame[c]) else "float"}"' for c in frame)
    text = frame.to_csv(index=False, lineterminator="\n", float_format=lambda value: literal(float(value)))
    script.add(
        f"{name} = pd.read_csv(\n    io.StringIO({block_literal(text)}),",
        f"    dtype={{{kinds}}},",
        '    keep_default_na=False,\n    na_values="",\n)',
    )


class _Writer:
    def __init__(self, script: Script, scope: Scope, frame: str) -> None:
        self._script, self._scope, self._frame = script, scope, frame
        self._texts: dict[str, int] = {}

    def _python(self, node: Expression, nested: bool = False) -> str:
        return self._script.expression(node, self._frame, self._scope, nested)

    def write(self, body: Body, mask: str | None, depth: int) -> None:
        add, frame = self._script.add, self._frame
        for node in body:
            if isinstance(node, Assign):
                self._assign(node, mask)
            elif isinstance(node, If):
                if not any(isinstance(each, Variable) for each in walk(node.condition)):
                    raise Untranslatable
                # A condition is saved first, since its branch may change the variables in it.
                rows, within = f"rows{depth}", f"{mask} & " if mask else ""
                add(f"{rows} = {within}{self._python(node.condition, nested=bool(mask))}")
                self.write(node.then, rows, depth + 1)
                self.write(node.otherwise, f"({within}~{rows})" if mask else f"~{rows}", depth + 1)
            elif mask:
                kept = mask[1:] if mask.startswith("~") else f"~{mask}"
                add(f"{frame} = {frame}.loc[{kept}].copy()")
            else:
                raise Untranslatable

    def _assign(self, node: Assign, mask: str | None) -> None:
        assert isinstance(node.target, Variable)
        slot, value = self._scope.slots[node.target.name], node.value
        if slot.kind == "t":
            if not isinstance(value, Constant):
                raise Untranslatable
            # A new variable is cut to the length of its first value, and only the data say which variables are new.
            text = str(value.value)
            if len(text) > (slot.length or self._texts.setdefault(slot.name, len(value.spelling))) or not text:
                raise Untranslatable
        column = literal(self._script.variable(slot.name))
        place = f"{self._frame}.loc[{mask}, {column}]" if mask else f"{self._frame}[{column}]"
        python = self._python(value)
        if slot.kind != "t" and not any(isinstance(each, Variable) for each in walk(value)):
            is_literal = isinstance(value, Constant)  # pandas must not store integers
            python = python + ".0" * python.lstrip("-").isdigit() if is_literal else f"float({python})"
        self._script.add(f"{place} = {python}")
