"""A model before it is fitted: its family and its design, from formulas or from arrays."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import patsy
from statsmodels.genmod import families as sm_families

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.families import Family, get_family
from glmx.fitted import prefixed
from glmx.fitting.methods import Settings
from glmx.formula import Design, build_design, design_from_arrays
from glmx.inference.rows import with_exposure
from glmx.options import check_keywords, only_given

OTHER_PARTS = ("dispersion", "zero", "one")
ROW_OPTIONS = ("offset", "weights", "freq")
# The options of `glmx.fit` that describe the model. The rest say how to fit it.
MODEL_OPTIONS = (*OTHER_PARTS, *ROW_OPTIONS, "ends", "residual", "coding")


class Specification:
    """`GLMM` adds the fitting."""

    # The public class that a saved fit is loaded as.
    kind = "GLMM"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any = None,
        family: Any = "normal",
        link: Any = None,
        *,
        exog_re: Any = None,
        exog_zero: Any = None,
        exog_one: Any = None,
        exog_dispersion: Any = None,
        ends: str | None = None,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        freq: Any = None,
        missing: str = "raise",
    ) -> None:
        chosen = get_family(family, link, ends=ends)
        given = only_given(dispersion=exog_dispersion, zero=exog_zero, one=exog_one)
        design = design_from_arrays(
            endog,
            exog,
            groups,
            exog_re,
            parts=dict.fromkeys(chosen.parts[1:]) | given,
            response=chosen.response_kind,
            offset=with_exposure(offset, exposure, chosen),
            weights=weights,
            freq=freq,
            missing=missing,
        )
        self._set_up(family, chosen, design, frozenset(given))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        family: Any = "normal",
        link: Any = None,
        *,
        eval_env: int | patsy.EvalEnvironment = 0,
        **options: Any,
    ) -> Self:
        """`options` are those of `glmx.fit` that describe the model, from `zero` to `coding`."""
        check_keywords(options, MODEL_OPTIONS)
        chosen, residual = get_family(family, link, ends=options.pop("ends", None)), options.pop("residual", None)
        given = only_given(**{part: options.pop(part, None) for part in OTHER_PARTS})
        design = build_design(
            formula,
            data,
            parts=dict.fromkeys(chosen.parts[1:], "~ 1") | given,
            response=chosen.response_kind,
            residual=None if residual == "scale" else residual,
            eval_env=patsy.EvalEnvironment.capture(eval_env, reference=1),
            **options,
        )
        model = cls.__new__(cls)
        model._set_up(family, chosen, design, frozenset(given), formula, extra_scale=residual == "scale")
        return model

    def _set_up(
        self,
        asked: Any,
        family: Family,
        design: Design,
        given: frozenset[str],
        formula: str | None = None,
        extra_scale: bool = False,
    ) -> None:
        self.formula, self.extra_scale = formula, extra_scale
        self.family, self.notes = family.for_data(design, given)
        for part in sorted(given - {*family.parts, *self.family.parts}):
            raise GlmxError(f"The {family.name} family has no {part} part. Leave out {part}=, or change the family.")
        if isinstance(asked, sm_families.NegativeBinomial):
            self.notes += (
                f"The negative binomial's k is estimated; the family's alpha of {asked.alpha:g} is not used.",
            )
        self.design = replace(design, parts={part: design.parts[part] for part in self.family.parts})
        shows_dispersion = self.family.reports_dispersion or "dispersion" in given
        hidden = ("shape",) if shows_dispersion else ("shape", "dispersion")
        self.reported_parts = tuple(part for part in self.family.parts if part not in hidden)

    def settings(
        self, method: str = "auto", qpoints: Any = None, nobound: bool = False, hold: Any = None, maxiter: int = 200
    ) -> Settings:
        """The user's options as the fitters take them."""
        if isinstance(qpoints, str | dict):
            from glmx.fitting.point_search import PointSearch

            qpoints = PointSearch.of(qpoints).points(self.family, self.design)
        return Settings(str(method).lower(), qpoints, self.extra_scale, nobound, maxiter, _held(hold))

    # The attributes that statsmodels' tools read

    @property
    def endog(self) -> Floats:
        return self.design.response.values

    @property
    def exog(self) -> Floats:
        return self.design.parts["mean"].matrix

    @property
    def endog_names(self) -> str:
        return self.design.response.name

    @property
    def exog_names(self) -> list[str]:
        return [prefixed(part, name) for part in self.reported_parts for name in self.design.parts[part].names]

    @property
    def data(self) -> SimpleNamespace:
        names = self.exog_names
        return SimpleNamespace(
            param_names=names, cov_names=names, frame=self.design.frame, row_labels=self.design.index
        )


def _held(hold: Any) -> tuple[float, ...]:
    if hold is None:
        return ()
    if not (
        isinstance(hold, list | tuple)
        and all(v is None or (isinstance(v, Real) and np.isfinite(float(v))) for v in hold)
    ):
        raise GlmxError(f"hold= takes a list in the order of covparms, such as [0.5, None], not {hold!r}.")
    return tuple(np.array(hold, dtype=float).tolist()) if any(value is not None for value in hold) else ()
