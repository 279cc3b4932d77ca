"""Plots of residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from glmx.analysis import Analysis


def _residuals(res: Analysis, kind: str | None, effects: str, seed: Any) -> tuple[Floats, str]:
    """By default quantile residuals, or Pearson's for a model that has no distribution to take them from."""
    if kind is None:
        try:
            return _residuals(res, "quantile", effects, seed)
        except GlmxError:
            kind = "pearson"
    values = res.residuals(kind, effects, seed=seed).to_numpy()
    if values.ndim > 1:
        raise GlmxError(f'A categorical response has a {kind} residual for each level. Plot kind="quantile".')
    if not np.isfinite(values).any():
        raise GlmxError(f"No row has a finite {kind} residual, since the model fits them all exactly.")
    return values, f"{kind.capitalize()} residual"


def _with_trend(ax: Axes, x: Floats, y: Floats) -> None:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    canvas.scatter(ax, x, y)
    if len(np.unique(x)) >= 6 and len(x) >= 20:
        rows = np.argsort(x, kind="stable")[:: 1 + len(x) // canvas.MOST_POINTS]
        with np.errstate(all="ignore"):
            ax.plot(*lowess(y[rows], x[rows], it=0, delta=0.02 * np.ptp(x)).T, color="C1")


def _normal_quantiles(ax: Axes, values: Floats, standard: bool) -> None:
    """With the pointwise 95% range of a normal sample's order statistics."""
    ordered, count = np.sort(values), len(values)
    ranks = np.sort(canvas.thinned(ordered)) + 1
    centre, sd = (0, 1) if standard else (values.mean(), values.std())
    expected = special.ndtri((ranks - 0.375) / (count + 0.25))
    band = (centre + sd * special.ndtri(special.betaincinv(ranks, count + 1 - ranks, p)) for p in (0.025, 0.975))
    ax.fill_between(expected, *band, color="0.9", linewidth=0)
    ax.plot(expected[[0, -1]], centre + sd * expected[[0, -1]], color=canvas.GREY, linewidth=1)
    ax.plot(expected, ordered[ranks - 1], "o", markersize=3, markeredgewidth=0, rasterized=count > 5000)


def residual_panel(
    res: Analysis, kind: str | None = None, effects: str = "conditional", *, seed: Any = 0, fig: Figure | None = None
) -> Figure:
    """Residuals and their size against the linear predictor, their histogram, and their normal quantile plot."""
    values, name = _residuals(res, kind, effects, seed)
    eta = res.predict(which="linear", effects=effects).to_numpy().reshape(len(values), -1).mean(axis=1)
    eta, values = eta[np.isfinite(values)], values[np.isfinite(values)]
    fig = canvas.figure(fig, (9, 7))
    trend, shape, quantiles, size = canvas.panels(fig, 2, 2)
    standard = name.startswith("Quantile")
    trend.axhline(0, color=canvas.GREY, linewidth=1)
    _with_trend(trend, eta, values)
    canvas.name_axes(trend, "Linear predictor", name)
    bins = int(np.clip(2 * len(values) ** (1 / 3), 6, 60))
    edges = shape.hist(values, bins, density=True, color="C0", alpha=0.6, edgecolor="white")[1]
    centre, sd = (0, 1) if standard else (values.mean(), values.std() or 1)
    grid = np.linspace(min(edges[0], centre - 3 * sd), max(edges[-1], centre + 3 * sd), 200)
    shape.plot(grid, np.exp(-0.5 * ((grid - centre) / sd) ** 2) / (sd * np.sqrt(2 * np.pi)), color="C1")
    canvas.name_axes(shape, name, "Density")
    _normal_quantiles(quantiles, values, standard)
    canvas.name_axes(quantiles, "Normal quantile", name)
    _with_trend(size, eta, np.sqrt(np.abs(values)))
    canvas.name_axes(size, "Linear predictor", "Square root of |residual|")
    fig.suptitle(canvas.plain(f"Residuals of {res.model.endog_names}"))
    return fig


def residuals_against(
    res: Analysis,
    predictors: Any = None,
    kind: str | None = None,
    effects: str = "conditional",
    *,
    seed: Any = 0,
    fig: Figure | None = None,
) -> Figure:
    """A panel for each predictor: the model's own, some of them by name, or the columns of a frame on its index."""
    frame, names, factors = canvas.variables(res)
    if isinstance(predictors, pd.Series | pd.DataFrame):
        frame, factors = pd.DataFrame(predictors), set()
        names = list(frame)
        if not frame.index.equals(index := res.fitted.design.index):
            if not (frame.index.is_unique and index.isin(frame.index).all()):
                raise GlmxError("The predictors have another index than the data of the fit. Match them.")
            frame = frame.loc[index]
    elif predictors is not None:
        names = [predictors] if isinstance(predictors, str) else list(predictors)
    if not 0 < len(names) <= 36:
        raise GlmxError(f"There are {len(names)} predictors to plot. Name from 1 to 36 in predictors=.")
    for name in names:
        canvas.require_column(frame, name)
    values, label = _residuals(res, kind, effects, seed)
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = -(-len(names) // columns)
    fig = canvas.figure(fig, (0.8 + 3.4 * columns, 0.4 + 3.1 * rows))
    axes = canvas.panels(fig, rows, columns, sharey=True)
    for j, (ax, name) in enumerate(zip(axes, names)):
        kept = np.isfinite(values) & frame[name].notna().to_numpy()
        ax.axhline(0, color=canvas.GREY, linewidth=1, zorder=0)
        _against(ax, frame[name][kept], values[kept], name in factors)
        canvas.name_axes(ax, name, "" if j % columns else label)
    for ax in axes[len(names) :]:
        ax.remove()
    return fig


def _against(ax: Axes, column: pd.Series, values: Floats, is_factor: bool) -> None:
    if not (is_factor or column.dtype.kind not in "fiu" or column.nunique() <= 2):
        return _with_trend(ax, column.to_numpy(dtype=float), values)
    codes, levels = pd.factorize(column, sort=True)
    groups = [own.to_numpy() for _, own in pd.Series(values).groupby(codes)]
    canvas.boxes(ax, groups, range(len(levels)), 0.55, "#c6dbef")
    canvas.level_ticks(ax, range(len(levels)), levels.tolist())
    ax.set_xlim(-0.6, len(levels) - 0.4)
