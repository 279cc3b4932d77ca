"""Plots of coefficients and of predicted random effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from glmx.errors import GlmxError, suggestion
from glmx.options import check_alpha
from glmx.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmx.analysis import Analysis

RATIOS = {"logit": "Odds ratio", "log": "Ratio of means", "cloglog": "Hazard ratio"}


def _coefficients(res: Analysis, part: str | None, intercept: bool, exponentiate: bool, alpha: float) -> pd.DataFrame:
    fitted = res.fitted
    if part is not None and part not in res.model.reported_parts:
        raise GlmxError(f"The model has no part {part!r}. {suggestion(part, res.model.reported_parts)}")
    names = []
    for name in res.model.reported_parts if part is None else [part]:
        constants = [term.columns for term in fitted.design.parts[name].terms if not (term.factors or term.covariates)]
        left_out = {j for columns in constants for j in fitted.category_positions(name)[:, columns].ravel()}
        own = range(len(fitted.names))[fitted.positions[name]]
        names += [fitted.names[j] for j in own if (intercept or j not in left_out) and not fitted.aliased[j]]
    return res.coef_table(alpha, exponentiate).loc[names]


def forest(
    fits: Any,
    part: str | None = "mean",
    *,
    exponentiate: bool = False,
    intercept: bool = False,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Coefficients with intervals, of one fit or a dict of them. `part=None` shows every part.

    A marker is hollow if its interval holds the value of no effect.
    """
    fits = canvas.several(fits, "")
    tables = {name: _coefficients(res, part, intercept, exponentiate, alpha) for name, res in fits.items()}
    if not any(map(len, tables.values())):
        raise GlmxError("There is no coefficient to plot but the intercept. Pass intercept=True to see it.")
    ax, name = intervals(tables, float(exponentiate), ax), "Coefficient"
    if exponentiate:
        _ratio_axis(ax)
        links = {res.family.inverse.name if part == "mean" else "" for res in fits.values()}
        name = RATIOS.get(links.pop() if len(links) == 1 else "", "Exponentiated coefficient")
    ax.set_xlabel(f"{name} with {100 * (1 - alpha):g}% confidence interval")
    return ax


def intervals(tables: Mapping[Any, pd.DataFrame], null: float, ax: Axes | None) -> Axes:
    """A forest of each table's `estimate`, `lower` and `upper`. A marker is hollow if its interval holds `null`."""
    names = pd.Index(dict.fromkeys(name for table in tables.values() for name in table.index).keys())
    height = float(np.clip(1.4 + len(names) * (0.2 + 0.13 * len(tables)), 2.6, 40))
    ax, entries = canvas.axes(ax, (7, height)), {}
    ax.axvline(null, color=canvas.GREY, linewidth=1)
    for j, (label, table) in enumerate(tables.items()):
        y = names.get_indexer(table.index) + (j - (len(tables) - 1) / 2) * 0.6 / len(tables)
        finite, color = np.isfinite(table["lower"]).to_numpy(), f"C{j}"
        for place in y[~finite]:
            ax.text(0.01, place, "no Wald interval", color=color, va="center", transform=ax.get_yaxis_transform())
        y, table = y[finite], table[finite]
        ax.hlines(y, table["lower"], table["upper"], color=color)
        fills = np.where((table["lower"] <= null) & (table["upper"] >= null), "white", color).tolist()
        marker = canvas.MARKERS[j % len(canvas.MARKERS)]
        ax.scatter(table["estimate"], y, marker=marker, facecolors=fills, edgecolors=color, zorder=3)
        entries[label] = ax.plot([], [], color=color, marker=marker)[0]
    ax.set_yticks(range(len(names)), [canvas.plain(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    if len(tables) > 1:
        canvas.legend(ax, entries)
    return ax


def _ratio_axis(ax: Axes) -> None:
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    steps = (1.0, 2.0, 5.0) if high < 1000 * low else (1.0,)
    ax.xaxis.set_major_locator(
        ticker.MaxNLocator(6, steps=[1, 2, 5, 10]) if high < 6 * low else ticker.LogLocator(subs=steps)
    )
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def caterpillar(
    res: Analysis,
    grouping: str | None = None,
    effect: str | None = None,
    *,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Predicted random effects in order, with normal prediction intervals. The defaults are the first of each."""
    check_alpha(alpha)
    tables = res.random_effects
    if not tables:
        raise GlmxError("The model has no random effects to plot. Add a term such as (1|subject).")
    grouping = next(iter(tables)) if grouping is None else grouping
    if grouping not in tables:
        raise GlmxError(f"The model has no grouping {grouping!r}. {suggestion(grouping, tables)}")
    table = tables[grouping]
    effects = list(table.columns[: table.shape[1] // 2])
    effect = effects[0] if effect is None else effect
    if effect not in effects:
        raise GlmxError(f"{grouping} has no random effect {effect!r}. {suggestion(effect, effects)}")
    table = table.sort_values(effect, kind="stable")
    y = np.sort(canvas.thinned(table[effect].to_numpy()))
    values, margin = table[effect].to_numpy()[y], special.ndtri(1 - alpha / 2) * table[f"se({effect})"].to_numpy()[y]
    named = len(y) <= 60
    ax = canvas.axes(ax, (6.4, max(1.2 + 0.19 * len(y), 3) if named else 6))
    clear = np.abs(values) > margin
    for rows, color in ((~clear, "0.72"), (clear, "C0")):
        ax.hlines(y[rows] + 1, (values - margin)[rows], (values + margin)[rows], color, linewidth=1.4 if named else 0.6)
    ax.plot(values, y + 1, "o", color="0.15", markersize=4 if named else 1.5)
    ax.axvline(0, color="0.3", linewidth=1)
    if named:
        ax.set_yticks(y + 1, [canvas.plain(label) for label in canvas.joined(table.index.to_frame(index=False))])
    ax.margins(y=0.03)
    canvas.name_axes(
        ax, f"{effect} with {100 * (1 - alpha):g}% prediction interval", grouping + " (rank)" * (not named)
    )
    return ax
