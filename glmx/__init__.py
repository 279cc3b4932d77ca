"""Generalized linear mixed models for statsmodels.

Names load on first use, so that `glmx --help` starts at once and no optional library is imported unasked.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glmx import bayes, datasets, families, plots, sas, simulation
    from glmx.analysis.comparison import compare
    from glmx.errors import GlmxError
    from glmx.model import GLM, GLMM, Results
    from glmx.readers import read_table
    from glmx.shorthand import fit, load

__version__ = "0.3.0"
__all__ = [
    "GLM",
    "GLMM",
    "GlmxError",
    "Results",
    "bayes",
    "compare",
    "datasets",
    "families",
    "fit",
    "load",
    "plots",
    "read_table",
    "sas",
    "simulation",
]

# The module of each name that is not itself a module.
_HOMES = {
    "GLM": "model",
    "GLMM": "model",
    "GlmxError": "errors",
    "Results": "model",
    "compare": "analysis.comparison",
    "fit": "shorthand",
    "load": "shorthand",
    "read_table": "readers",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"glmx.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"glmx.{name}")
    raise AttributeError(f"module 'glmx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
