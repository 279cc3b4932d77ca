"""Fitted curves and surfaces, with confidence bands."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from glmx.analysis import Analysis

MOST_CURVES = 40
SAID = {"zero": "random effects at zero", "marginal": "population-averaged", "conditional": "predicted random effects"}


def _span(res: Analysis, name: str, at: Mapping[str, Any], count: int) -> Floats:
    """The range of the data, or of the values that `at` gives."""
    frame, _, factors = canvas.variables(res)
    canvas.require_column(frame, name)
    if name in factors:
        raise GlmxError(f"{name} is a factor, so it has no curve. Use by={name!r}, or plot its LS-means.")
    values = np.asarray(at.get(name, frame[name]), dtype=float)
    if not np.ptp(values) > 0:
        raise GlmxError(f"{name} needs a range to draw over. Give one as at={{{name!r}: [low, high]}}.")
    return np.linspace(values.min(), values.max(), count)


def _completed(res: Analysis, grid: pd.DataFrame, at: Mapping[str, Any], effects: str) -> tuple[pd.DataFrame, str]:
    """Other covariates go to their means and factors to their commonest levels. Returns words for that, too."""
    frame, shown, factors = canvas.variables(res)
    parts = res.fitted.design.parts.values()
    groupings = [name for effect in res.fitted.effects for name in effect.term.grouping if name in frame]
    shown += [name for part in parts if part.encoder for own in part.encoder.offsets for name in own.columns]
    shown += groupings if effects == "conditional" else []
    for name, value in at.items():
        canvas.require_column(frame, name)
        if name not in grid and np.ndim(value):
            raise GlmxError(f"at= takes one value of {name}. For a curve at each of several, add by={name!r}.")
    held = {
        name: at[name] if name in at else column.mode().iloc[0] if name in (*factors, *groupings) else column.mean()
        for name, column in frame.items()
        if name not in grid
    }
    words = [
        f"{name} = {held[name]:.4g}" if isinstance(held[name], float) else f"{name} = {held[name]}"
        for name in dict.fromkeys(shown)
        if name in held
    ]
    return grid.assign(**held), "; ".join([", ".join(words)] * bool(words) + [SAID.get(effects, "")] * bool(groupings))


def _quantity_name(res: Analysis, which: str) -> str:
    name = res.model.endog_names
    if which == "mean":
        return f"Probability of each level of {name}" if res.fitted.categories else f"Mean of {name}"
    return {"zero": "Probability of the zero part", "one": "Probability of 1", "linear": "Linear predictor"}.get(
        which, f"{which} ({name})"
    )


def curve(
    res: Analysis,
    x: str,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    which: str = "mean",
    effects: str = "zero",
    alpha: float = 0.05,
    data: bool = True,
    ax: Axes | None = None,
    **inputs: Any,
) -> Axes:
    """The prediction along `x` with its confidence band, for each level of `by`, over the data if `data`.

    `at` sets other variables, or gives the range of `x` or the values of `by`. `inputs` are those of `predict`.
    """
    at, (frame, _, factors) = at or {}, canvas.variables(res)
    along, levels = _span(res, x, at, 100), [None]
    grid = pd.DataFrame({x: along})
    if by is not None:
        canvas.require_column(frame, by)
        levels = pd.Index(np.atleast_1d(at[by])).tolist() if by in at else _levels(res, frame[by], by in factors)
        grid = pd.DataFrame({by: levels}).merge(grid, how="cross")
    new, held = _completed(res, grid, at, effects)
    table = res.get_prediction(new, which, effects, **inputs).summary_frame(alpha)
    values = table[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy().reshape(len(levels), len(along), -1, 3)
    categories = table.index.get_level_values("level")[: values.shape[2]] if res.fitted.categories else [None]
    if len(levels) * len(categories) > MOST_CURVES:
        raise GlmxError(f"That makes over {MOST_CURVES} curves. Choose some with at={{{by!r}: [...]}}.")
    ax, entries = canvas.axes(ax, (7.2, 4.6)), {}
    for j, level in enumerate(levels):
        for k, category in enumerate(categories):
            style = k if res.fitted.categories else j
            dashes = ("-", "--", ":", "-.")[(j if res.fitted.categories else j // 10) % 4]
            ax.fill_between(along, *values[j, :, k, 1:].T, color=f"C{style}", alpha=0.16, linewidth=0)
            label = ", ".join(
                f"{own:.4g}" if isinstance(own, float) else str(own) for own in (level, category) if own is not None
            )
            entries[label] = ax.plot(along, values[j, :, k, 0], color=f"C{style}", linestyle=dashes, zorder=3)[0]
    if data and which == "mean" and not res.fitted.categories:
        _data(ax, res, frame[x], None if by is None else pd.Index(levels).get_indexer(frame[by]), along)
    if len(entries) > 1:
        names = [name for name in (by, res.fitted.categories and res.model.endog_names) if name]
        canvas.legend(ax, entries, ", ".join(names))
    canvas.name_axes(ax, x, _quantity_name(res, which))
    canvas.caption(ax, f"{100 * (1 - alpha):g}% confidence band" + f"\n{held}" * bool(held))
    return ax


def _levels(res: Analysis, column: pd.Series, is_factor: bool) -> list[Any]:
    """A covariate with many values is shown at its quartiles."""
    is_grouping = any(column.name in effect.term.grouping for effect in res.fitted.effects)
    if is_factor or is_grouping or column.nunique() <= 6:
        return pd.factorize(column, sort=True)[1].tolist()
    return column.quantile([0.25, 0.5, 0.75]).drop_duplicates().tolist()


def _data(ax: Axes, res: Analysis, x: pd.Series, codes: Any, along: Floats) -> None:
    y, inside = canvas.observed(res), x.between(along[0], along[-1]).to_numpy(dtype=bool)
    codes = np.full(len(y), -1) if codes is None or not np.mean(codes >= 0) > 0.2 else codes
    kept = canvas.thinned(y)
    kept = kept[inside[kept]]
    colors = [f"C{code}" if code >= 0 else "0.25" for code in codes[kept]]
    canvas.scatter(ax, x.to_numpy(dtype=float)[kept], y[kept], colors)


def surface(
    res: Analysis,
    x: str,
    y: str,
    at: Mapping[str, Any] | None = None,
    *,
    which: str = "mean",
    effects: str = "zero",
    alpha: float = 0.05,
    level: Any = None,
    fig: Figure | None = None,
    **inputs: Any,
) -> Figure:
    """Contours of the prediction over two covariates, between those of its confidence limits, on one colour scale.

    `level` picks one of a categorical response. The other arguments are those of `curve`.
    """
    at = at or {}
    if x == y:
        raise GlmxError(f"A surface needs two different covariates. For {x} alone, use curve.")
    across, up = np.meshgrid(_span(res, x, at, 40), _span(res, y, at, 40))
    new, held = _completed(res, pd.DataFrame({x: across.ravel(), y: up.ravel()}), at, effects)
    table, name = res.get_prediction(new, which, effects, **inputs).summary_frame(alpha), _quantity_name(res, which)
    if res.fitted.categories or level is not None:
        if not res.fitted.categories or level not in table.index.get_level_values("level"):
            raise GlmxError("level= names a level of a categorical response, which needs one. No other takes it.")
        table, name = table.xs(level, level="level"), f"{name}: {level}".replace(" each level of", "")
    values = table[["mean_ci_lower", "mean", "mean_ci_upper"]].to_numpy().T.reshape(3, *across.shape)
    fig = canvas.figure(fig, (11, 4))
    from matplotlib.ticker import MaxNLocator

    contours = MaxNLocator(12).tick_values(np.nanmin(values), np.nanmax(values))
    axes, frame = canvas.panels(fig, 1, 3, sharex=True, sharey=True), canvas.variables(res)[0]
    limit = f"{100 * (1 - alpha):g}% limit"
    for ax, own, title in zip(axes, values, (f"Lower {limit}", "Estimate", f"Upper {limit}")):
        filled = ax.contourf(across, up, own, contours)
        ax.clabel(ax.contour(filled, colors="white", linewidths=0.5), fmt="%g", fontsize="small")
        ax.set_title(title, fontsize="medium")
        canvas.name_axes(ax, x, y if ax is axes[0] else "")
        ax.autoscale(False)
    canvas.scatter(axes[1], frame[x].to_numpy(dtype=float), frame[y].to_numpy(dtype=float), "C1")
    fig.colorbar(filled, ax=axes, label=canvas.plain(name))
    if held:
        fig.suptitle(canvas.plain(textwrap.fill(held, 140)), fontsize="small", color="0.3")
    return fig
