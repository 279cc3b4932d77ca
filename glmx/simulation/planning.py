"""A planned experiment: a layout, a model and assumed parameters, with no data yet."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.families import Family, get_family
from glmx.families.hurdle import Hurdle
from glmx.fitting.methods import resolve_method
from glmx.formula.parser import parse
from glmx.formula.response import response_form
from glmx.formula.table import Table
from glmx.inference.choice import spelled_choices
from glmx.inference.predictions.draws import generator
from glmx.inference.rows import with_response
from glmx.inference.term_tests import TESTS
from glmx.model import GLMM, Results
from glmx.options import check_alpha, check_choice, check_keywords
from glmx.resampling.outcomes import announce, attempt, sort_out
from glmx.resampling.refitting import Refitter
from glmx.resampling.workers import replicate
from glmx.shorthand import fit
from glmx.simulation.assumed import AssumedModel
from glmx.simulation.rejections import Power, Test, p_values
from glmx.specification import MODEL_OPTIONS

FIT_OPTIONS = inspect.signature(fit).parameters.keys() - {"data"}


class Plan:
    """Simulates the experiment, and analyses each outcome as `glmx.fit` would.

    Parameters
    ----------
    formula, family, link, options
        As for `glmx.fit`.
    layout
        A row for each planned observation. The response needs no column.
    params
        The assumed coefficients, named as in `Results.params`.
    means
        In place of the mean's coefficients: each row's mean with the random effects at zero, or its column's name.
    cov_re
        A variance or a covariance matrix for each grouping, named as in `Results.cov_re`.
    scale
        GLIMMIX's Scale, for a family that has one.
    residual_cov
        With `residual=`, in place of `scale`: a subject's covariance matrix, or a dict of them by the level of `by=`.
    levels
        The categories of a multinomial response, in order.
    """

    def __init__(
        self,
        formula: str,
        layout: Any,
        family: Any = "normal",
        link: Any = None,
        *,
        params: Mapping[str, float] | pd.Series | None = None,
        means: Any = None,
        cov_re: Mapping[str, Any] | None = None,
        scale: float | None = None,
        residual_cov: Any = None,
        levels: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        check_keywords(options, [*inspect.signature(Plan).parameters.keys() - {"options"}, *FIT_OPTIONS])
        if isinstance(options.get("qpoints"), str | dict):
            raise GlmxError("A plan has no data on which to choose qpoints. Give a number, or leave it out.")
        describing = {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
        chosen, table = get_family(family, link), Table(layout)
        given = {} if params is None else dict(params.items())
        self._layout = table.frame(layout.columns if isinstance(layout, pd.DataFrame) else sorted(table.names)).copy()
        self._response = _response_column(formula, chosen)
        ends = {name.partition("_")[0] for name in given} | {name for name in describing if describing[name]}
        data = self._layout.assign(**{self._response: _stand_in(chosen, len(table), ends, levels)})
        model = GLMM.from_formula(formula, data, family, link, eval_env=patsy.EvalEnvironment.capture(1), **describing)
        if not model.design.used.all():
            raise GlmxError(f"Every row of a layout must be usable. {model.design.notes[0]}")
        if means is not None:
            means = table[means] if isinstance(means, str) else table.aligned(means, "means=")
        self._assumed = AssumedModel(model.family, model.design, given, means, cov_re or {}, scale, residual_cov)
        choice = spelled_choices(options.pop("ddfm", "auto"), options.pop("cov_type", "model"))
        settings = model.settings(**options)
        resolve_method(model.family, model.design, settings)
        self._refitter = Refitter(Results, model, settings, *choice)

    @property
    def params(self) -> pd.Series:
        """The coefficients that are assumed, those that `means` and `scale` imply included."""
        return self._assumed.params.copy()

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The layout with one simulated response. This method can be the generator of a `study`."""
        y, levels = self._assumed.draw(generator(seed)), self._assumed.design.response.levels
        values = y if levels is None else pd.Categorical.from_codes(y.astype(np.intp), pd.Index(levels))
        return self._layout.assign(**{self._response: values})

    def power(
        self,
        n: int = 1000,
        seed: Any = None,
        n_jobs: int | None = None,
        *,
        test: Test = "wald",
        alpha: float = 0.05,
        client: Any = None,
    ) -> Power:
        """How often each term's Type III `test` ("wald", "lr" or "score") rejects in `n` simulated experiments.

        `test` may instead be a function from a fit to a p-value, or to a dict or Series of them.
        """
        check_alpha(alpha)
        if not callable(test):
            check_choice("test", test, TESTS)
        assumed, refitter = self._assumed, self._refitter

        def analyse(y: Floats) -> dict[Any, float]:
            return p_values(refitter.results(refitter.fit(with_response(assumed.design, y))), test)

        outcomes = replicate(lambda rng: attempt(lambda: analyse(assumed.draw(rng))), n, seed, n_jobs, client)
        found, causes = sort_out(outcomes)
        announce(causes, n)
        return Power(n, alpha, pd.DataFrame(list(found.values()), pd.Index(list(found), name="replicate")), causes)


def _response_column(formula: str, family: Family) -> str:
    operator, codes = response_form(parse(formula).response, family.response_kind)
    if operator == "+" or not codes[0].isidentifier():
        raise GlmxError(
            "A plan's response is a plain name, as in y ~ dose, or events/trials with trials in the layout."
        )
    return codes[0]


def _stand_in(family: Family, n: int, ends: set[str], levels: Sequence[Any] | None) -> Any:
    """A response from which the family learns its ends or its levels. It is never fitted."""
    if (levels is None) == (family.response_kind == "categorical"):
        raise GlmxError(
            "levels= lists the categories of a multinomial response. Give it for that family, and no other."
        )
    if levels is not None:
        return pd.Categorical.from_codes(np.arange(n) % len(levels), pd.Index(levels))
    if family.response_kind == "binomial":
        return np.arange(n) % 2
    if family.mean_range[1] == 1:
        return np.resize([0.3, *(end for end, part in enumerate(("zero", "one")) if part in ends), 0.6], n)
    return np.resize([2, *[0] * ("zero" in ends or isinstance(family, Hurdle)), 3], n)
