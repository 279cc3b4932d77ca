"""Simulation studies of estimators, with the Monte Carlo errors of Morris, White and Crowther (2019)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion
from glmx.model import Results
from glmx.options import check_alpha
from glmx.resampling.outcomes import (
    NOT_CONVERGED,
    Printed,
    announce,
    attempt,
    failure_lines,
    named_numbers,
    sort_out,
)
from glmx.resampling.workers import replicate

COLUMNS = ["estimate", "se", "lower", "upper"]
Fitter = Callable[[Any], Any]


def _estimates(fit: Any, alpha: float, wanted: list[Any]) -> pd.DataFrame:
    """Whatever a fitter returned, as a table with `COLUMNS`."""
    if isinstance(fit, pd.DataFrame):
        if "estimate" not in fit:
            raise GlmxError("A fitter's table needs a column 'estimate', and may have 'se', 'lower' and 'upper'.")
        return fit
    if not hasattr(fit, "params"):
        return pd.DataFrame({"estimate": pd.Series(named_numbers(fit, "estimate"))})
    if not (getattr(fit, "converged", True) and (getattr(fit, "mle_retvals", None) or {}).get("converged", True)):
        raise GlmxError(NOT_CONVERGED)
    if not isinstance(fit, Results):
        values = np.column_stack([fit.params, fit.bse, fit.conf_int(alpha)])
        return pd.DataFrame(values, pd.Series(fit.params).index, COLUMNS)
    table = fit.coef_table(alpha).drop(fit.aliased, errors="ignore")
    table["estimate"] = table["estimate"].mask(np.isinf(table["se"]), np.copysign(np.inf, table["estimate"]))
    if all(name in table.index for name in wanted):
        return table
    return pd.concat([table, fit.covparms_conf_int(alpha)])


@dataclass(frozen=True)
class _Trial:
    generate: Callable[[np.random.Generator], Any]
    fitters: dict[str, Fitter]
    names: list[Any]
    alpha: float

    def __call__(self, rng: np.random.Generator) -> list[Any]:
        data = self.generate(rng)
        # A fitter that edits its data must not change what the next one sees.
        return [attempt(self._fit, fitter, copy.deepcopy(data)) for fitter in self.fitters.values()]

    def _fit(self, fitter: Fitter, data: Any) -> Floats:
        table = _estimates(fitter(data), self.alpha, self.names)
        if not table.index.isin(self.names).any():
            raise GlmxError(f"The fit has no {self.names[0]!r}. {suggestion(self.names[0], table.index)}")
        return table.reindex(index=self.names, columns=COLUMNS).to_numpy(dtype=float)


def study(
    generate: Callable[[np.random.Generator], Any],
    fitters: Fitter | Mapping[str, Fitter],
    truth: Mapping[Any, float] | pd.Series,
    n: int = 1000,
    seed: Any = None,
    n_jobs: int | None = None,
    *,
    alpha: float = 0.05,
    client: Any = None,
) -> Study:
    """Apply each fitter to the same `n` simulated data sets, and set its estimates against the truth.

    Parameters
    ----------
    generate
        Takes a NumPy Generator, which must be its only source of randomness, and returns a data set.
    fitters
        A function of the data set, or a dict of them. Each returns a fit of glmx or statsmodels, a dict or Series
        of estimates, or a table with the columns `estimate` and any of `se`, `lower` and `upper`.
    truth
        The true values, named as in `params` and `covparms`.
    n, seed, n_jobs, client
        As for `Results.bootstrap`.
    alpha
        One less the level of the intervals whose coverage is counted.
    """
    check_alpha(alpha)
    named = dict(fitters) if isinstance(fitters, Mapping) else {"fit": fitters}
    if not (named and callable(generate) and all(map(callable, named.values()))):
        raise GlmxError("study() takes a function that makes a data set, and a function or a dict of them to fit it.")
    true = named_numbers(truth, "truth")
    if not true or not np.isfinite(list(true.values())).all():
        raise GlmxError("truth= needs a finite value for at least one parameter, as in {'x': 0.5}.")
    outcomes = replicate(_Trial(generate, named, list(true), alpha), n, seed, n_jobs, client)
    tables, causes = {}, {}
    for label, own in zip(named, zip(*outcomes)):
        found, causes[label] = sort_out(own)
        index = pd.MultiIndex.from_product([list(found), list(true)], names=["replicate", "parameter"])
        tables[label] = pd.DataFrame(np.reshape(list(found.values()), (-1, len(COLUMNS))), index, COLUMNS)
    result = Study(n, alpha, true, pd.concat(tables, names=["fitter"]), pd.concat(causes, names=["fitter"]))
    announce(result.causes, n * len(named))
    return result


@dataclass(frozen=True, repr=False, eq=False)
class Study(Printed):
    """`estimates` is indexed by fitter, replicate and parameter, and `causes` by fitter and replicate."""

    n: int
    alpha: float
    truth: dict[Any, float]
    estimates: pd.DataFrame
    causes: pd.Series

    def summary(self) -> pd.DataFrame:
        """A row for each fitter and parameter. Each `_mcse` is the Monte Carlo error of the measure before it.

        The moments are of the `n` finite estimates, and the coverage is of the `n_intervals` that had limits.
        """
        groups = self.estimates.groupby(level=["fitter", "parameter"], sort=False)
        rows = {key: _performance(own, self.truth[key[1]]) for key, own in groups}
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["fitter", "parameter"]))

    def _lines(self) -> tuple[str, list[str]]:
        notes = [
            f"{fitter}: " + "\n".join(failure_lines(own, self.n))
            for fitter, own in self.causes.groupby(level="fitter", sort=False)
        ]
        given = self.estimates["estimate"].groupby(level="parameter", sort=False).count()
        notes += [f"No fit has an estimate named {name!r}." for name in given.index[given == 0]]
        title = f"Simulation study of {self.n:,} data sets, with {100 * (1 - self.alpha):g}% intervals"
        return title, notes or ["No fit failed."]


def _performance(table: pd.DataFrame, truth: float) -> dict[str, float]:
    finite = table[np.isfinite(table["estimate"])]
    errors, limits = finite["estimate"] - truth, table[["lower", "upper"]].dropna()
    coverage = ((limits["lower"] <= truth) & (truth <= limits["upper"])).mean()
    unit = truth or np.nan
    return {
        "truth": truth,
        "mean": finite["estimate"].mean(),
        "bias": errors.mean(),
        "bias_mcse": errors.sem(),
        "relative_bias": errors.mean() / unit,
        "relative_bias_mcse": errors.sem() / abs(unit),
        "mse": (errors**2).mean(),
        "mse_mcse": (errors**2).sem(),
        "empirical_se": errors.std(),
        "model_se": np.sqrt((finite["se"] ** 2).mean()),
        "coverage": coverage,
        "coverage_mcse": np.sqrt(coverage * (1 - coverage) / max(len(limits), 1)),
        "n": len(finite),
        "n_intervals": len(limits),
        "infinite": int(np.isinf(table["estimate"]).sum()),
    }
