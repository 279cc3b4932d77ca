"""The step's programming statements, which may read the fit through _LINP_, _MU_, _XBETA_ and _ZGAMMA_."""

import re
from typing import Any

import numpy as np
import pandas as pd

from glmx.sas import datastep
from glmx.sas.datastep.parse import parse_program
from glmx.sas.datastep.syntax import Assign, nodes
from glmx.sas.glimmix import syntax as s
from glmx.sas.options import silent
from glmx.sas.session import Session
from glmx.sas.source import SasError

NAMES = ("_linp_", "_mu_", "_xbeta_", "_zgamma_")


def _words(step: s.Glimmix) -> set[str]:
    return set(re.findall(r"\w+", " ".join([*step.id, *(each.source.text for each in step.program)]).lower()))


def used(step: s.Glimmix) -> bool:
    return not _words(step).isdisjoint(NAMES)


def has_memory(step: s.Glimmix) -> bool:
    """Whether a row's values may depend on the rows before it, so that each BY group must start afresh."""
    body = parse_program(step.program, silent)
    return any(isinstance(node, Assign) and node.accumulates for node in nodes(body)) or any(
        re.fullmatch(r"(lag|dif)\d*|_n_|array", word) for word in _words(step)
    )


def before_fit(step: s.Glimmix, rows: pd.DataFrame, session: Session) -> pd.DataFrame:
    return datastep.compute(step.program, rows.assign(**dict.fromkeys(NAMES, np.nan)) if used(step) else rows, session)


def after_fit(step: s.Glimmix, rows: pd.DataFrame, res: Any, frame: pd.DataFrame, session: Session) -> pd.DataFrame:
    """`frame` is the one that was fitted. The offset is in _LINP_ alone."""
    if res.fitted.categories:
        raise SasError(step.line, "_LINP_ and _MU_ are not supported for a multinomial response. Use OUTPUT PRED.")
    linear, fixed, mean = (
        res.diagnostics(*kind, data=frame)["predicted"]
        for kind in (("conditional", "link"), ("zero", "link"), ("conditional", "response"))
    )
    offset = step.model.offset and next(frame[name] for name in frame if name.lower() == step.model.offset.lower())
    values = linear, mean, fixed if offset is None else fixed - offset, linear - fixed
    computed = datastep.compute(step.program, rows.assign(**dict(zip(NAMES, values))), session)
    return computed.drop(columns=[name for name in NAMES if name not in map(str.lower, step.id)])
