"""What `sample` returns."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.bayes import libraries, plots, pointwise, predictive
from glmx.bayes.chains import Chains
from glmx.bayes.effects import draw_effects
from glmx.bayes.pointwise import NoMarginalLikelihood, Pointwise
from glmx.bayes.replicates import replicates
from glmx.errors import GlmxError, suggestion
from glmx.inference.effects import table_key
from glmx.model import Results
from glmx.options import check_alpha, check_choice, check_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None

# The usual limits (Vehtari and others, 2021).
MAX_R_HAT = 1.01
MIN_ESS = 400


class Posterior:
    """Draws of a model's parameters. The random effects and the likelihood by cluster are computed on first use."""

    def __init__(self, results: Results, pieces: Sequence[Chains], n_chains: int, seed: int) -> None:
        self.results, self.n_chains, self._pieces, self._seed = results, n_chains, pieces, seed
        fitted = results.fitted
        self._coefficients: Floats = np.sum([own.model.coefficients(own.x) for own in pieces], axis=0)
        self.n_draws = len(self._coefficients) // n_chains
        variances = {label: values for own in pieces for label, values in own.model.covparms(own.x).items()}
        columns = {name: self._coefficients[:, fitted.names.index(name)] for name in results.params.index}
        for label in results.covparms.index:
            columns[label + "'" * (label in columns)] = variances[label]
        index = pd.MultiIndex.from_product([range(n_chains), range(self.n_draws)], names=["chain", "draw"])
        self._draws = pd.DataFrame(columns, index)
        self._left_out: dict[str, tuple[Pointwise, Floats, Floats]] = {}

    def __repr__(self) -> str:
        state = ", UNRELIABLE" if self.problems else ""
        return f"<glmx.bayes.Posterior: {self.n_chains} chains of {self.n_draws} draws{state}>"

    # The draws

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each chain and draw, and a column for each row of `params` and of `covparms`."""
        return self._draws.copy()

    def _by_chain(self, values: Floats) -> Floats:
        return values.reshape(self.n_chains, self.n_draws, *values.shape[1:])

    @cached_property
    def _effects(self) -> list[list[Floats]]:
        return [draw_effects(own, np.random.default_rng([self._seed, j])) for j, own in enumerate(self._pieces)]

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, draws with a column for each effect and level."""
        tables: dict[str, dict[str, pd.DataFrame]] = {}
        for effect, values in zip(self.results.fitted.effects, (draws for own in self._effects for draws in own)):
            for name, column in zip(effect.term.names, np.moveaxis(values, 2, 0)):
                tables.setdefault(table_key(effect), {})[name] = pd.DataFrame(
                    column, self._draws.index, effect.term.levels
                )
        return {key: pd.concat(columns, axis=1) for key, columns in tables.items()}

    @cached_property
    def idata(self) -> Any:
        """For ArviZ: `params`, `covparms` and `effects_<grouping>`, with the statistics and log-likelihood."""
        k = len(self.results.params)
        tables = {"params": self._draws.iloc[:, :k], "covparms": self._draws.iloc[:, k:]}
        tables |= {f"effects_{key.replace('/', '_')}": table for key, table in self.random_effects.items()}
        groups = {"posterior": {name: table for name, table in tables.items() if table.shape[1]}}
        with contextlib.suppress(NoMarginalLikelihood):
            groups["log_likelihood"] = {"y": self.log_likelihood()}
        labels = {name: list(map(_text, table.columns)) for group in groups.values() for name, table in group.items()}
        arrays = {
            title: {name: self._by_chain(table.to_numpy(copy=True)) for name, table in group.items()}
            for title, group in groups.items()
        }
        coords = {f"{name}_dim": values for name, values in labels.items()}
        dims = {name: [f"{name}_dim"] for name in labels}
        return libraries.inference_data(arrays | {"sample_stats": self._statistics}, coords, dims)

    @property
    def _statistics(self) -> dict[str, Any]:
        """The pieces' chains side by side, as one chain of the whole model."""
        combine: dict[str, Any] = {"n_steps": np.sum, "energy": np.sum, "step_size": np.min}
        return {
            name: combine.get(name, np.any)([own.statistics[name] for own in self._pieces], axis=0)
            for name in self._pieces[0].statistics
        }

    # Summaries

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        free = self._draws.drop(columns=self.results.aliased)
        return pd.DataFrame(libraries.diagnostics(self._by_chain(free.to_numpy())), free.columns)

    def summary(self, alpha: float = 0.05) -> pd.DataFrame:
        """With equal-tailed credible intervals. An aliased coefficient is 0, with nothing else."""
        check_alpha(alpha)
        free = self._draws[self._diagnostics.index]
        quantiles = free.quantile([alpha / 2, 0.5, 1 - alpha / 2]).set_axis(["lower", "median", "upper"]).T
        spread = pd.concat([free.std().rename("sd"), quantiles, self._diagnostics], axis=1)
        return self._draws.mean().to_frame("mean").join(spread)

    @property
    def divergences(self) -> int:
        """The number of divergent draws."""
        return int(self._statistics["diverging"].sum())

    @property
    def problems(self) -> list[str]:
        """Reasons not to trust the draws, in plain words. `sample` warns of them."""
        table, found = self._diagnostics, []
        r_hat, ess = table["r_hat"].fillna(np.inf), table[["ess_bulk", "ess_tail"]].min(axis=1).fillna(0)
        if r_hat.max() > MAX_R_HAT:
            found.append(
                f"The chains disagree: R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}, and should be at most "
                f"{MAX_R_HAT}. Raise draws= and tune=."
            )
        if ess.min() < MIN_ESS:
            found.append(
                f"The effective sample size is only {ess.min():.0f} for {ess.idxmin()}, and should be at least "
                f"{MIN_ESS}. Raise draws=."
            )
        if self.divergences:
            found.append(
                f"{self.divergences} of {len(self._draws)} draws diverged, so part of the posterior may be missed. "
                "Try target_accept=0.99, or more informative priors."
            )
        return found

    @property
    def notes(self) -> list[str]:
        """The `problems`, and how the posterior was computed."""
        notes = self.problems
        for own, piece in zip(self._pieces, self.results.fitted.pieces):
            keys = ", ".join(dict.fromkeys(effect.key for effect in own.model.effects))
            how = "exactly" if own.model.is_linear else f"with {own.points} quadrature points"
            if keys:
                notes.append(f"The effects of {keys} were {'sampled' if own.effects else 'integrated out ' + how}.")
            if stopped := int(own.statistics["at_edge"].sum()):
                notes.append(
                    f"The posterior of the {' and '.join(own.model.parts.values())} part reaches the edge of the "
                    f"model's range, where {stopped} paths were stopped. That costs effective draws, but adds no bias."
                )
            if piece.solution.unbounded is not None:
                notes.append(
                    f"Some estimates of the {' and '.join(own.model.parts.values())} part are infinite by maximum "
                    "likelihood, so on one side only the priors limit them. Compare other priors."
                )
        return notes

    # Model choice, influence and fit

    def _units(self, by: str) -> tuple[Pointwise, Floats, Floats]:
        """The log-likelihoods, the log weights that remove each unit, and their Pareto shapes."""
        check_choice("by", by, ("cluster", "row"))
        if by not in self._left_out:
            fitted, pieces = self.results.fitted, self._pieces
            units = (
                pointwise.by_row(fitted, pieces, self._effects) if by == "row" else pointwise.by_cluster(fitted, pieces)
            )
            self._left_out[by] = units, *libraries.smoothed_log_weights(units.values)
        return self._left_out[by]

    def log_likelihood(self, by: str = "cluster") -> pd.DataFrame:
        """A column for each cluster, with its random effects integrated out, or for each row, given them."""
        units = self._units(by)[0]
        return pd.DataFrame(units.values * units.counts, self._draws.index, units.labels)

    def criteria(self, by: str = "cluster", block: int = 2000) -> pd.Series:
        """Higher is better for `lpml` and `lpml_blocks`, which averages over blocks of draws; lower for the rest."""
        check_whole("block", block)
        units, log_weights, shapes = self._units(by)
        if count := int(np.sum(shapes > predictive.PARETO_LIMIT)):
            warnings.warn(
                f"lpml and loo are rough: leaving out {count} of the {len(shapes)} {by}s moves the posterior too far "
                f"for these draws (Pareto k above {predictive.PARETO_LIMIT}). influence() shows which.",
                stacklevel=2,
            )
        n_parameters = sum(own.model.n_parameters for own in self._pieces)
        return predictive.criteria(units, log_weights, n_parameters, self.results.nobs, block)

    def influence(self, p: float = 0.95, by: str = "cluster") -> pd.DataFrame:
        """How far leaving out each cluster moves the posterior. It is `influential` if past any of `cutoffs(p)`."""
        return predictive.influence(*self._units(by), p)

    def ppp(self, statistic: Callable[[Floats], float] = np.sum, effects: str = "conditional") -> float:
        """The chance that `statistic` of replicated responses is at least that of the data.

        They share the posterior's random effects or, with `effects="new"`, have their own.
        """
        check_choice("effects", effects, ("conditional", "new"))
        rng = np.random.default_rng([self._seed, len(self._pieces)])
        drawn = self._effects if effects == "conditional" else None
        observed, simulated = replicates(self.results.fitted, self._pieces, self._coefficients, drawn, rng)
        if np.ndim(target := statistic(observed)) or np.isnan(target):
            raise GlmxError(f"The statistic must give one number, but gives {target!r} for the data.")
        return float(np.mean(np.heaviside(np.array([statistic(y) for y in simulated], dtype=float) - target, 1.0)))

    # Plots

    def _chosen(self, names: Names) -> pd.DataFrame:
        """A name is a parameter's or, failing that, a part's."""
        free, positions = self._draws[self._diagnostics.index], self.results.fitted.positions
        columns: list[str] = []
        for name in free.columns if names is None else [names] if isinstance(names, str) else names:
            if name not in free and name not in positions:
                raise GlmxError(f"There is no parameter {name!r}. {suggestion(name, [*positions, *free])}")
            columns += [name] if name in free else [n for n in self.results.fitted.names[positions[name]] if n in free]
        if not columns:
            raise GlmxError(f"{names!r} selects no parameter. Choose from the rows of summary().")
        return free[columns]

    def plot_trace(self, names: Names = None, *, fig: Figure | None = None) -> Figure:
        """Each parameter's draws in order, by chain."""
        return plots.trace(self._chosen(names), fig)

    def plot_autocorrelation(self, names: Names = None, lags: int = 30, *, fig: Figure | None = None) -> Figure:
        """The autocorrelation of each parameter's draws."""
        return plots.autocorrelation(self._chosen(names), lags, fig)

    def plot_density(self, names: Names = None, *, fig: Figure | None = None) -> Figure:
        """Each parameter's posterior density."""
        return plots.density(self._chosen(names), fig)

    def plot_forest(self, names: Names = "mean", *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
        """The parameters with their credible intervals."""
        return plot_forest({"": self}, names, alpha=alpha, ax=ax)

    def plot_influence(self, p: float = 0.95, by: str = "cluster", *, fig: Figure | None = None) -> Figure:
        """The divergences of `influence`, with their cutoffs."""
        return plots.divergences(self.influence(p, by), predictive.cutoffs(p), fig)


def plot_forest(
    posteriors: Mapping[Any, Posterior], names: Names = "mean", *, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Means and credible intervals of several posteriors, given by name, side by side."""
    given = posteriors.values() if isinstance(posteriors, Mapping) else ()
    if not (given and all(isinstance(own, Posterior) for own in given)):
        raise GlmxError("plot_forest takes a dict of posteriors by name, such as {'Model 1': first}.")
    tables = {label: own.summary(alpha).loc[own._chosen(names).columns] for label, own in posteriors.items()}
    return plots.forest(tables, alpha, ax)


def _text(label: object) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
