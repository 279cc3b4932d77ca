"""The response against what a model expects of it, after Galvis, Bandyopadhyay and Lachos (2014)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.analysis import Analysis
from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.formula.table import as_floats
from glmx.inference.predictions.draws import generator
from glmx.inference.rows import frequencies
from glmx.options import check_whole
from glmx.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Large data need few replicates for a steady picture.
MOST_DRAWS = 2_000_000
MOST_BARS, MOST_BINS = 60, 1000


def _replicates(res: Analysis, n: int, seed: Any) -> Floats:
    """(replicate, observation), with new random effects, as proportions where there are trials."""
    check_whole("n", n)
    sampler, rng = res.sampler(), generator(seed)
    trials = sampler.design.response.trials
    count = min(n, max(MOST_DRAWS // sampler.design.n_rows, 10))
    return np.array([sampler.draw(rng) for _ in range(count)]) / (1 if trials is None else trials)


def histogram(source: Any, bins: int = 20, *, n: int = 200, seed: Any = 0, ax: Axes | None = None) -> Axes:
    """A response's histogram, with pins for exact zeros and ones. Bars and pins are shares of all the observations.

    `source` is a vector, or a fit, which adds what `n` simulations from it expect.
    """
    check_whole("bins", bins, 2, MOST_BINS)
    if isinstance(source, Analysis):
        y, counts, name = canvas.observed(source), frequencies(source.fitted.design), source.model.endog_names
        simulated, levels = _replicates(source, n, seed).ravel(), source.fitted.design.response.levels
    else:
        y, name, simulated, levels = as_floats(source), getattr(source, "name", None) or "Response", None, None
        if y.ndim != 1 or not len(y) or not np.isfinite(y).all():
            raise GlmxError("A histogram needs a fit, or a vector of finite numbers. Remove any missing values.")
        counts = np.ones(len(y))
    whole = bool((y == np.rint(y)).all() and np.ptp(y) <= MOST_BARS)
    unit = y.min() >= 0 and y.max() <= 1
    ends = [] if whole or y.min() < 0 else [end for end in (0, 1)[: 1 + unit] if (y == end).any()]
    edges = np.linspace(0 if y.min() == 0 or unit else y.min(), 1 if unit else y.max(), bins + 1)
    if whole:
        edges = np.arange(y.min() - 0.5, y.max() + 1)
    elif (y == np.rint(y)).all():
        edges = np.arange(y.min() - 0.5 + len(ends), y.max() + (width := np.ceil(np.ptp(y) / bins)), width)

    def shares(values: Floats, weights: Floats) -> tuple[Floats, list[float]]:
        weights, inside = weights / weights.sum(), ~np.isin(values, ends)
        return np.histogram(values[inside], edges, weights=weights[inside])[0], [
            weights[values == e].sum() for e in ends
        ]

    ax = canvas.axes(ax)
    bars, pins = shares(y, counts)
    entries: dict[str, Any] = {
        "Observed": ax.bar(edges[:-1], bars, np.diff(edges), align="edge", color="0.78", edgecolor="white")
    }
    ax.vlines(ends, 0, pins, color="0.15", linewidth=2)
    ax.plot(ends, pins, "o", color="0.15")
    tops = pins
    if simulated is not None:
        bars, expected = shares(simulated, np.ones(len(simulated)))
        entries["Expected"] = ax.plot((edges[1:] + edges[:-1]) / 2, bars, ".-", color="C0")[0]
        ax.plot(ends, expected, "_", color="C0", markersize=16, markeredgewidth=2)
        tops = np.maximum(pins, expected).tolist()
        canvas.legend(ax, entries)
    for end, share, top in zip(ends, pins, tops):
        ax.annotate(f"{share:.1%}", (end, top), (0, 7), textcoords="offset points", ha="center")
    if levels is not None:
        canvas.level_ticks(ax, range(len(levels)), levels)
    elif whole:
        ax.locator_params("x", integer=True)
    ax.margins(x=0.08, y=0.1)
    canvas.name_axes(ax, name, "Share of observations")
    return ax


def ecdf(fits: Any, *, n: int = 200, seed: Any = 0, ax: Axes | None = None) -> Axes:
    """The response's empirical CDF, and for a fit or a dict of them the mean and 95% range of `n` simulated ones.

    The data are the first fit's, so a model of a transformed response can be held against the original.
    """
    fits = canvas.several(fits, "Model")
    first = next(iter(fits.values()))
    totals = pd.Series(frequencies(first.fitted.design)).groupby(canvas.observed(first)).sum()
    values, below = totals.index.to_numpy(), totals.cumsum().to_numpy() / totals.sum()
    pad = 0.03 * (np.ptp(values) or 1)
    grid = np.union1d(
        np.linspace(values[0] - pad, values[-1] + pad, 400), np.quantile(values, np.linspace(0, 1, 400), method="lower")
    )
    grid = np.union1d(grid, values if len(values) <= 2000 else [])
    curves = {
        label: np.array([np.searchsorted(row, grid, "right") / len(row) for row in np.sort(_replicates(res, n, seed))])
        for label, res in fits.items()
    }
    ax = canvas.axes(ax)
    observed = np.append(0, below)[np.searchsorted(values, grid, "right")]
    entries = {"Observed": ax.step(grid, observed, where="post", color="0.1", linewidth=1.2, zorder=3)[0]}
    for j, (label, own) in enumerate(curves.items()):
        lower, upper = np.quantile(own, [0.025, 0.975], axis=0)
        ax.fill_between(grid, lower, upper, step="post", color=f"C{j}", alpha=0.2, linewidth=0)
        entries[label] = ax.step(grid, own.mean(axis=0), where="post", color=f"C{j}")[0]
    if (levels := first.fitted.design.response.levels) is not None:
        canvas.level_ticks(ax, range(len(levels)), levels)
    canvas.legend(ax, entries, place="lower right")
    canvas.name_axes(ax, first.model.endog_names, "Cumulative share")
    return ax


def link_adequacy(res: Analysis, bins: int = 10, *, effects: str = "conditional", ax: Axes | None = None) -> Axes:
    """Box plots of fitted means and of responses, in equal-count bins of the linear predictor.

    Where the model has point masses, it shows the part between them. Diamonds mark the means of the responses.
    """
    check_whole("bins", bins, 2, MOST_BINS)
    family = res.family
    if res.fitted.categories:
        raise GlmxError("A categorical response has no single mean to plot. Use residual_panel or histogram.")
    rows = res.fitted.piece_of("mean").piece.rows
    fitted = res.predict(which="mean" if rows is None else "mu", effects=effects)
    columns = {"eta": res.predict(which="linear", effects=effects), "fitted": fitted, "y": canvas.observed(res)}
    table = pd.DataFrame(
        {name: np.asarray(own) for name, own in columns.items()} | {"count": frequencies(res.fitted.design)}
    )
    table = table if rows is None else table.iloc[rows]
    # Equal predictors stay together, in the bin of their middle rank.
    groups = [own for _, own in table.groupby(((table["eta"].rank() - 0.5) * bins // len(table)).to_numpy())]
    ax, places = canvas.axes(ax, (7.6, 4.6)), np.arange(len(groups))
    means = [np.average(own["y"], weights=own["count"]) for own in groups]
    entries = {"Fitted": canvas.boxes(ax, [own["fitted"] for own in groups], places - 0.18, 0.3, "#9ecae1", "#08519c")}
    if not np.isin(table["y"], (0, 1)).all():
        entries["Observed"] = canvas.boxes(ax, [own["y"] for own in groups], places + 0.18, 0.3, "0.88", "0.4")
    entries["Observed mean"] = ax.plot(places + 0.18, means, "D", color="0.1", markersize=4, zorder=3)[0]
    decimals = max(2 - int(np.floor(np.log10(np.ptp(table["eta"]) or 1))), 0)
    canvas.level_ticks(ax, places, [f"{own['eta'].median():.{decimals}f}" for own in groups])
    canvas.legend(ax, entries)
    inside = "" if rows is None else " between 0 and 1" if family.name == "zoab" else " above 0"
    canvas.name_axes(
        ax, f"Linear predictor ({family.link_name} link), median of each bin", res.model.endog_names + inside
    )
    return ax
