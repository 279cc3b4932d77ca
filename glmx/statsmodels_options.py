"""The options of `sm.GLM.fit` as those of `GLMM.fit`."""

from __future__ import annotations

import warnings
from typing import Any

from glmx.errors import GlmxError

COV_TYPES = {"nonrobust": "model", "hc0": "classical", "hc1": "df", "hc2": "root", "hc3": "firores"}
# These choose only the way to the maximum, which glmx finds in its own way.
OPTIMISERS = ("irls", "newton", "bfgs", "lbfgs")
STEERING = ("start_params", "tol", "atol", "rtol", "max_start_irls")


def translate_options(method: str, options: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in options.items() if name not in ("disp", "full_output")}
    if unused := [name for name in STEERING if options.pop(name, None) is not None]:
        warnings.warn(
            f"glmx finds the maximum from its own start and tolerance, without {', '.join(unused)}.", stacklevel=3
        )
    form = str(options.get("cov_type", "model")).lower()
    if options.pop("cov_kwds", None) or form == "cluster":
        raise GlmxError(
            "glmx.GLM takes no cov_kwds. For errors that allow for clusters, use glmx.fit with a random term such as "
            "(1|g), or residual='cs(visit|g)', and cov_type='classical'."
        )
    options["cov_type"] = COV_TYPES.get(form, form)
    if (scale := options.pop("scale", None)) is not None:
        if str(scale).lower() != "x2" or options["cov_type"] != "model":
            raise GlmxError(
                "Of statsmodels' scales glmx takes scale='X2', with model-based errors. To fix a family's scale at a "
                "value, use hold=[value]."
            )
        options["cov_type"] = "pearson"
    if (use_t := options.pop("use_t", None)) is not None:
        if "ddfm" in options:
            raise GlmxError("use_t= and ddfm= both choose the tests' distribution. Leave one of them out.")
        options["ddfm"] = "auto" if use_t else "none"
    return options | {"method": "ml" if str(method).lower() in OPTIMISERS else method}
