"""The procedures. Each has a parser, a runner and a translator, and `PROCEDURES` is the one place that lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from glmx.sas.glimmix.parse import parse_glimmix
from glmx.sas.glimmix.run import run_glimmix
from glmx.sas.glimmix.translate import translate_glimmix
from glmx.sas.options import Note
from glmx.sas.procedures import format_values, printing, regression, sorting, transfer
from glmx.sas.script import Script
from glmx.sas.session import Session
from glmx.sas.source import Statement


@dataclass(frozen=True)
class Procedure:
    """`parse` gets the PROC statement and the statements after it; the other two get what it returned."""

    parse: Callable[[Statement, Sequence[Statement], Note], Any]
    run: Callable[[Any, Session], None]
    translate: Callable[[Any, Script], None]


PROCEDURES = {
    "glimmix": Procedure(parse_glimmix, run_glimmix, translate_glimmix),
    "reg": Procedure(regression.parse_step, regression.run, regression.translate),
    "sort": Procedure(sorting.parse_step, sorting.run, sorting.translate),
    "print": Procedure(printing.parse_step, printing.run, printing.translate),
    "import": Procedure(transfer.parse_import, transfer.run_import, transfer.translate_import),
    "export": Procedure(transfer.parse_export, transfer.run_export, transfer.translate_export),
    "format": Procedure(format_values.parse_step, format_values.run, format_values.translate),
}

# These are skipped with a note, unless they are asked to make a data set.
DISPLAY_ONLY = (
    "anova boxplot chart contents corr freq g3d gchart gcontour gee genmod glm gplot lifetest logistic means mixed "
    "nlin nlmixed npar1way options phreg plm plot princomp probit report sgpanel sgplot sgrender sgscatter summary "
    "tabulate template ttest univariate varcomp"
)
