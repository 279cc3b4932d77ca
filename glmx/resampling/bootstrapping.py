"""The parametric and the cluster bootstrap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmx.analysis import Analysis
from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.formula.design import Design
from glmx.inference.predictions.draws import Sampler
from glmx.inference.variances import labelled_estimates
from glmx.options import check_alpha, check_choice
from glmx.resampling.clusters import ClusterResampler
from glmx.resampling.outcomes import Printed, announce, attempt, failure_lines, named_numbers, sort_out
from glmx.resampling.refitting import Refitter
from glmx.resampling.workers import replicate

KINDS = ("parametric", "cluster")
TABLES = ("params", "covparms", "statistics")
INTERVALS = ("percentile", "basic")
Statistic = Callable[[Any], Any]


class Estimates(NamedTuple):
    params: Floats
    infinite: Bools
    covparms: dict[str, float]
    statistics: dict[Any, float]


@dataclass(frozen=True)
class _Estimator:
    """`names` are the original fit's `params`, and `aliased` those of its coefficients that are."""

    refitter: Refitter
    names: list[str]
    aliased: frozenset[str]
    statistic: Statistic | None

    def __call__(self, design: Design) -> Estimates:
        return self.read(self.refitter.fit(design))

    def read(self, fitted: Fitted) -> Estimates:
        values, infinite = fitted.coefficients.copy(), np.count_nonzero(fitted.unbounded, axis=1) > 0
        # A level that was not drawn changes the meaning of every coefficient that it is confounded with.
        lost = [fitted.names[j] not in self.aliased for j in np.flatnonzero(fitted.aliased)]
        values[fitted.null_space[:, lost].any(axis=1)] = np.nan
        found = dict(zip(fitted.names, zip(values, infinite)))
        pairs = [found.get(name) or _of_absent_end(name) for name in self.names]
        own = (
            {} if self.statistic is None else named_numbers(self.statistic(self.refitter.results(fitted)), "statistic")
        )
        covparms = {label: row[-2] for label, row in labelled_estimates(fitted).items()}
        return Estimates(np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs]), covparms, own)


def _of_absent_end(name: str) -> tuple[float, bool]:
    """With no zeros, say, their probability is estimated as 0, and nothing is known of its slopes."""
    return (-np.inf, True) if name.partition("_")[2] in ("Intercept", "const") else (np.nan, False)


def _simulated(sampler: Sampler, rng: np.random.Generator) -> Design:
    return sampler.with_response(sampler.draw(rng))


def _replicate(draw: Callable[[np.random.Generator], Design], estimator: _Estimator, rng: np.random.Generator) -> Any:
    return attempt(lambda: estimator(draw(rng)))


def bootstrap(
    results: Analysis,
    n: int = 1000,
    seed: Any = None,
    n_jobs: int | None = None,
    *,
    kind: str = "parametric",
    cluster: Any = None,
    statistic: Statistic | None = None,
    client: Any = None,
) -> Bootstrap:
    """The arguments are those of `Results.bootstrap`."""
    check_choice("kind", kind, KINDS)
    if cluster is not None and kind != "cluster":
        raise GlmxError("cluster= applies to kind='cluster'. Add that, or leave it out.")
    if not (statistic is None or callable(statistic)):
        raise GlmxError("statistic= takes a function of a fit, such as lambda fit: fit.params['x'] / fit.scale.")
    fitted = results.fitted
    estimator = _Estimator(Refitter.like(results), list(results.params.index), frozenset(results.aliased), statistic)
    observed = estimator.read(fitted)
    draw = ClusterResampler(fitted, cluster) if kind == "cluster" else partial(_simulated, Sampler(fitted))
    found, causes = sort_out(replicate(partial(_replicate, draw, estimator), n, seed, n_jobs, client))
    announce(causes, n)
    return Bootstrap(kind, estimator.names, observed, found, causes)


class Bootstrap(Printed):
    """`params`, `covparms` and `statistics` have a row for each replicate that was fitted, indexed by its number.

    `infinite` marks the entries of `params` that separation sends to infinity; as in any fit, they hold the large
    value at which the search stopped. NaN is an estimate that a replicate cannot give.
    """

    def __init__(
        self, kind: str, names: list[str], observed: Estimates, found: dict[int, Estimates], causes: pd.Series
    ) -> None:
        self.kind, self.n, self.causes = kind, len(found) + len(causes), causes
        index, rows = pd.Index(list(found), name="replicate"), list(found.values())
        self.params = pd.DataFrame(np.array([row.params for row in rows]), index, names)
        self.infinite = pd.DataFrame(np.array([row.infinite for row in rows]), index, names)
        self.covparms = _frame([row.covparms for row in rows], index, observed.covparms)
        self.statistics = _frame([row.statistics for row in rows], index, observed.statistics)
        self._observed = {
            "params": pd.Series(observed.params, names),
            "covparms": pd.Series(list(observed.covparms.values()), self.covparms.columns, float),
            "statistics": pd.Series(list(observed.statistics.values()), self.statistics.columns, float),
        }
        self._separated = [name for name, infinite in zip(names, observed.infinite) if infinite]

    def _values(self, of: str) -> pd.DataFrame:
        check_choice("of", of, TABLES)
        if of != "params":
            return getattr(self, of)
        return self.params.mask(self.infinite & self.params.notna(), np.copysign(np.inf, self.params))

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of `params`; infinite if any replicate is."""
        return _spread(self._values("params"))

    def conf_int(self, alpha: float = 0.05, method: str = "percentile", of: str = "params") -> pd.DataFrame:
        """Limits in columns 0 and 1, as for a fit. "basic" reflects the percentiles about the estimate.

        `of` is "params", "covparms" or "statistics".
        """
        check_alpha(alpha)
        check_choice("method", method, INTERVALS)
        values = self._values(of)
        limits = np.reshape([_percentiles(own[~np.isnan(own)], alpha) for own in values.to_numpy().T], (-1, 2))
        if method == "basic":
            limits = 2 * self._observed[of].to_numpy()[:, None] - limits[:, ::-1]
        table = pd.DataFrame(limits, values.columns)
        if of == "params":
            table.loc[self._separated] = np.nan
        return table

    def summary(self, alpha: float = 0.05, method: str = "percentile") -> pd.DataFrame:
        """Every estimate with its bias, error and limits. `n` replicates gave it, `infinite` of them at infinity."""
        return pd.concat([self._summary_of(of, alpha, method) for of in TABLES if len(self._observed[of])])

    def _summary_of(self, of: str, alpha: float, method: str) -> pd.DataFrame:
        values, limits, observed = self._values(of), self.conf_int(alpha, method, of), self._observed[of]
        with np.errstate(invalid="ignore"):
            moments = {"estimate": observed, "bias": values.mean() - observed, "se": _spread(values)}
        counts = {"n": values.count(), "infinite": np.isinf(values).sum()}
        table = pd.DataFrame(moments | {"lower": limits[0], "upper": limits[1]} | counts)
        return table.set_axis(table.index.to_flat_index())

    def _lines(self) -> tuple[str, list[str]]:
        notes = failure_lines(self.causes, self.n)
        if separated := int(self.infinite.any(axis=1).sum()):
            notes.append(f"{separated:,} replicates have an estimate at infinity. They count toward the limits.")
        if self._separated:
            notes.append(f"Infinite in the fit itself, and so without limits: {', '.join(self._separated)}.")
        return f"{self.kind.capitalize()} bootstrap, with 95% percentile limits", notes


def _frame(rows: list[dict[Any, float]], index: pd.Index, names: dict[Any, float]) -> pd.DataFrame:
    return pd.DataFrame(
        [[row.get(name, np.nan) for name in names] for row in rows], index, pd.Index(list(names)), float
    )


def _spread(values: pd.DataFrame) -> pd.Series:
    infinite = np.isinf(values)
    return values.mask(infinite).std().mask(infinite.any(), np.inf)


def _percentiles(values: Floats, alpha: float) -> Floats:
    """Order statistics (n + 1) alpha / 2 from each end, interpolated; one beside an infinite value is infinite."""
    if not len(values):
        return np.full(2, np.nan)
    ordered = np.sort(values)
    places = np.clip(np.round((len(values) + 1) * np.array([alpha / 2, 1 - alpha / 2]), 9) - 1, 0, len(values) - 1)
    below, above, share = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)], places % 1
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, (1 - share) * below + share * above)
