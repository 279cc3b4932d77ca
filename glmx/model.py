"""The classes that users hold. They share a file since a model makes its results, and `Results.load` a model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self

import patsy

from glmx.analysis import Analysis
from glmx.errors import GlmxError
from glmx.families import get_family
from glmx.fitted import Fitted
from glmx.inference.choice import spelled_choices
from glmx.inference.rows import with_exposure
from glmx.jit import serial_blas
from glmx.options import UnknownKeyword, only_given
from glmx.specification import Specification
from glmx.statsmodels_options import translate_options

if TYPE_CHECKING:
    from glmx.plots.means import LSMeans
    from glmx.resampling.bootstrapping import Bootstrap
    from glmx.resampling.likelihood_ratio import BootstrapTest


class GLMM(Specification):
    """A generalized linear mixed model, from arrays or `from_formula`.

    Each column of `groups` gets a random intercept, or correlated effects of `exog_re`. No intercept is added to
    `exog`. `exog_zero`, `exog_one` and `exog_dispersion` are the other parts' designs, each an intercept if not given.
    """

    def fit(
        self,
        method: str = "auto",
        *,
        qpoints: int | str | dict[str, float] | None = None,
        ddfm: str | float = "auto",
        cov_type: str = "model",
        nobound: bool = False,
        hold: Any = None,
        maxiter: int = 200,
    ) -> Results:
        """The arguments are those of `glmx.fit`."""
        ddfm, cov_type = spelled_choices(ddfm, cov_type)
        settings = self.settings(method, qpoints, nobound, hold, maxiter)
        results = Results(self, Fitted(self.family, self.design, settings), ddfm, cov_type)
        results._warn_unless_converged()
        return results


class GLM(GLMM):
    """A generalized linear model by maximum likelihood, the scale included, with the arguments of `sm.GLM`."""

    kind = "GLM"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        family: Any = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "none",
        **parts: Any,
    ) -> None:
        """`parts` may have `link`, `ends`, `exog_zero`, `exog_one` and `exog_dispersion`, as for `GLMM`."""
        options = {"offset": offset, "exposure": exposure, "freq": freq_weights, "weights": var_weights}
        super().__init__(endog, exog, None, family or "normal", missing=missing, **options, **parts)

    @classmethod
    def from_formula(  # type: ignore[override]
        cls,
        formula: str,
        data: Any,
        family: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
        eval_env: int | patsy.EvalEnvironment = 0,
        **options: Any,
    ) -> Self:
        """`subset` picks rows as `data.loc` does. `options` are those of `GLMM.from_formula`."""
        if missing not in ("drop", "raise"):
            raise GlmxError(f"With a formula, missing= is 'drop' or 'raise', not {missing!r}.")
        if subset is not None:
            data = data.loc[subset]
        if exposure is not None:
            offset, exposure = (data[value] if isinstance(value, str) else value for value in (offset, exposure))
            offset = with_exposure(offset, exposure, get_family(family or "normal", options.get("link")))
        environment = patsy.EvalEnvironment.capture(eval_env, reference=1)
        weights = only_given(freq=freq_weights, weights=var_weights)
        model = super().from_formula(
            formula, data, family or "normal", offset=offset, eval_env=environment, **weights, **options
        )
        if any(part.random for part in model.design.parts.values()):
            raise GlmxError("glmx.GLM takes no random effects. Use glmx.GLMM.from_formula or glmx.fit.")
        if missing == "raise" and model.design.n_rows < len(data):
            raise GlmxError(f"missing='raise' was given, and not every row can be used. {' '.join(model.design.notes)}")
        return model

    def fit(self, method: str = "ml", **options: Any) -> Results:
        """`options` are those of `GLMM.fit`, and statsmodels' `scale="X2"`, `use_t` and "HC0" to "HC3"."""
        return super().fit(**translate_options(method, options))


class Results(Analysis):
    """A fitted model. Tables are made anew on each access, so editing one never changes the fit."""

    @serial_blas
    def lsmeans(self, term: Any = None, by: Any = None, at: Any = None, **options: Any) -> LSMeans:
        """Means of the levels of `term`, such as "A" or "A:B", averaged over the other factors.

        Parameters
        ----------
        by
            Factors within whose levels the means are compared.
        at
            A dict of values for covariates, which are otherwise at their means, or of levels to keep for factors.
        weights
            "equal", "observed" (the data's margins), "cells" (the margins at each level), or a dict by factor.
        which
            A quantity of `predict`, by default E[Y].
        part
            One part's linear predictor, in place of `which`.
        effects
            "zero", or "marginal" for population-averaged means.
        scale
            Compare on the "link", "data" or "log" scale.
        average
            Average over factors on the "link" or "response" scale.
        covariates
            "values" sets each data column to its mean; "columns" does so for the design's columns, as SAS does.
        alpha
            One less the confidence level.
        offset
            The offset, on the link scale.
        nested
            A dict from a factor to those it is nested in.
        df
            Degrees of freedom in place of the fit's rule.
        """
        from glmx.inference.means import lsmeans
        from glmx.plots.means import LSMeans

        if "adjust" in options:
            raise UnknownKeyword("adjust= belongs to the comparisons, as in lsmeans('A').diffs(adjust='tukey').")
        return LSMeans(**vars(lsmeans(self.fitted, self.contract, term, by, at, **options)))

    # The bootstrap

    def bootstrap(self, n: int = 1000, seed: Any = None, n_jobs: int | None = None, **options: Any) -> Bootstrap:
        """Fit the model again to `n` resampled data sets. One seed gives the same numbers wherever they run.

        Parameters
        ----------
        n_jobs
            Processes, this one included; -1 for every core. By default others join only if the job is long.
        kind
            "parametric" simulates from the fit, with new random effects. "cluster" resamples whole clusters.
        cluster
            For kind="cluster", a column name or a vector of labels; by default the outermost grouping, or else rows.
        statistic
            A function from a fit to a number, or to a dict or Series of them.
        client
            A Dask client, to run on its cluster.
        """
        from glmx.resampling.bootstrapping import bootstrap

        return bootstrap(self, n, seed, n_jobs, **options)

    def bootstrap_lr_test(
        self, smaller: Results, n: int = 999, seed: Any = None, n_jobs: int | None = None, *, client: Any = None
    ) -> BootstrapTest:
        """`lr_test` with a p-value from `n` data sets that are simulated from `smaller`."""
        from glmx.resampling.likelihood_ratio import bootstrap_lr_test

        return bootstrap_lr_test(self, smaller, n, seed, n_jobs, client=client)

    # Saving, in place of statsmodels' pickles

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the columns that it uses and the estimates to one file, which `glmx.load` reads."""
        from glmx.storage import save

        save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The same as `glmx.load`."""
        from glmx.storage import load

        results = load(path, cls, (GLMM, GLM))
        results._warn_unless_converged()
        return results

    def remove_data(self) -> None:
        """Refused: tests and predictions are computed from the data when they are asked for."""
        raise GlmxError(
            "A glmx fit cannot do without its data. To share results without them, write out the tables that you need."
        )
