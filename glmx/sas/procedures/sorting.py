"""PROC SORT."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmx.sas import frames
from glmx.sas import options as o
from glmx.sas.common import Input, split_body
from glmx.sas.nodes import By, DataSet
from glmx.sas.parser import parse
from glmx.sas.script import Script, Untranslatable
from glmx.sas.session import Session
from glmx.sas.source import SasError, Statement

OPTIONS = o.Options(
    "PROC SORT",
    {"data": o.data_set, "out": o.data_set, "nodupkey nodupkeys": o.flag, "nodup noduprecs nodups": o.flag},
    "equals noequals tagsort force threads",
)


@dataclass(frozen=True)
class Sort:
    input: Input
    by: By
    out: DataSet | None = None
    nodupkey: bool = False
    nodup: bool = False


def parse_step(head: Statement, body: Sequence[Statement], note: o.Note) -> Sort:
    settings = OPTIONS.read(parse(head.rest, "options"), note)
    source, _ = split_body("SORT", settings.pop("data", None), head.line, body, (), note)
    if source.by is None:
        raise SasError(head.line, "PROC SORT needs a BY statement.")
    return Sort(source, source.by, **settings)


def run(step: Sort, session: Session) -> None:
    frame = session.rows(step.input)
    ranks = frames.ranks(frame, step.by.keys, step.by.line)
    order = np.lexsort(ranks[::-1])
    if step.nodup and not step.nodupkey:
        ranks = np.array([frame[name].factorize()[0] for name in frame])
    if step.nodup or step.nodupkey:
        order = order[np.diff(ranks[:, order], axis=1, prepend=-len(frame) - 2).any(axis=0)]
        session.note(step.by.line, f"{len(frame) - len(order):,} duplicate observations were deleted.")
    session.write(step.out or DataSet(session.catalogue.name_of(step.input.data), step.by.line), frame.iloc[order])


def translate(step: Sort, script: Script) -> None:
    out = step.out or DataSet(script.catalogue.name_of(step.input.data), step.by.line)
    if not step.nodup and not any(key.descending for key in step.by.keys) and out == DataSet(out.name, 0):
        with contextlib.suppress(Untranslatable):
            rows, keys = script.rows(step.input), script.variables(key.name for key in step.by.keys)
            unique = f".drop_duplicates({keys})" if step.nodupkey else ""
            return script.add(
                f'{script.target(out)} = {rows}.sort_values({keys}, na_position="first", kind="stable"){unique}'
            )
    script.delegate([step.input.data], [out])
