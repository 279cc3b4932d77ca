"""Plots of a posterior. Draws come as a frame indexed by chain and draw, with a column a parameter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.options import check_whole
from glmx.plots import canvas
from glmx.plots.estimates import intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 60
MOST_LABELS = 8
TITLES = {"kl": "Kullback-Leibler", "j": "J distance", "l1": "L1 distance"}


def _panels(draws: pd.DataFrame, fig: Figure, x: str, y: str) -> Iterator[tuple[Axes, Floats]]:
    """A titled panel for each parameter, with its draws as (chain, draw)."""
    axes = canvas.panels(fig, *_grid(draws))
    for ax in axes[draws.shape[1] :]:
        ax.remove()
    fig.supxlabel(x, fontsize="medium")
    fig.supylabel(y, fontsize="medium")
    for ax, (name, values) in zip(axes, draws.items()):
        ax.set_title(canvas.plain(name), fontsize="small")
        ax.tick_params(labelsize="small")
        yield ax, values.unstack().to_numpy()


def _grid(draws: pd.DataFrame) -> tuple[int, int]:
    count = draws.shape[1]
    if count > MOST_PANELS:
        raise GlmxError(f"{count} parameters are too many to plot at once; the limit is {MOST_PANELS}. Give names=.")
    columns = min(count, 3 if count <= 9 else 4)
    return -(-count // columns), columns


def _figure(draws: pd.DataFrame, fig: Figure | None) -> Figure:
    rows, columns = _grid(draws)
    return canvas.figure(fig, (1 + 2.8 * columns, 0.7 + 1.7 * rows))


def trace(draws: pd.DataFrame, fig: Figure | None) -> Figure:
    fig = _figure(draws, fig)
    for ax, chains in _panels(draws, fig, "Draw (a colour for each chain)", "Value"):
        ax.plot(chains.T, linewidth=0.4, alpha=0.7)
    return fig


def autocorrelation(draws: pd.DataFrame, lags: int, fig: Figure | None) -> Figure:
    check_whole("lags", lags)
    from statsmodels.tsa.stattools import acf

    fig = _figure(draws, fig)
    for ax, chains in _panels(draws, fig, "Lag", "Autocorrelation, averaged over chains"):
        values = np.mean([acf(chain, nlags=min(lags, len(chain) - 1)) for chain in chains], axis=0)
        ax.axhspan(-2 / np.sqrt(chains.size), 2 / np.sqrt(chains.size), color="0.85", linewidth=0)
        ax.vlines(np.arange(len(values)), 0, values)
        ax.set_ylim(-1, 1.05)
    return fig


def density(draws: pd.DataFrame, fig: Figure | None) -> Figure:
    fig = _figure(draws, fig)
    for ax, chains in _panels(draws, fig, "Value (a colour for each chain)", "Posterior density"):
        # A heavy tail would squeeze all the rest into one corner.
        grid = np.linspace(np.quantile(chains, 0.001), np.quantile(chains, 0.999), 200)
        for chain in chains:
            ax.plot(grid, stats.gaussian_kde(chain)(grid), linewidth=1)
        ax.set(ylim=(0, None), yticks=[])
    return fig


def forest(tables: Mapping[Any, pd.DataFrame], alpha: float, ax: Axes | None) -> Axes:
    """From rows of `summary`."""
    ax = intervals({label: table.rename(columns={"mean": "estimate"}) for label, table in tables.items()}, 0.0, ax)
    ax.set_xlabel(f"Posterior mean with {100 * (1 - alpha):g}% credible interval")
    return ax


def divergences(table: pd.DataFrame, limits: pd.Series, fig: Figure | None) -> Figure:
    """An index plot of each divergence, which names the units that lie farthest past its cut-off."""
    fig, places = canvas.figure(fig, (7, 7)), np.arange(1, len(table) + 1)
    labels = canvas.joined(table.index.to_frame(index=False))
    axes = canvas.panels(fig, len(limits), 1, sharex=True)
    for ax, (name, limit) in zip(axes, limits.items()):
        values = table[name].to_numpy()
        ax.vlines(places, 0, values, np.where(values > limit, "C3", "0.35").tolist(), linewidth=1)
        ax.axhline(limit, color=canvas.GREY, linestyle="--", linewidth=1)
        ax.annotate(f"{limit:.2f}", (1, limit), xycoords=("axes fraction", "data"), va="center", color="0.3")
        for j in np.argsort(-values)[: min(MOST_LABELS, np.sum(values > limit))]:
            ax.text(places[j], values[j], canvas.plain(labels[j]), ha="center", va="bottom", fontsize="small")
        ax.set(ylabel=TITLES[name], ylim=(0, 1.15 * max(limit, values.max())))
    axes[-1].set_xlabel(canvas.plain(f"Index of {':'.join(str(name or 'row') for name in table.index.names)}"))
    return fig
