"""LS-means that can draw themselves, and their plots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion
from glmx.inference.means import Means
from glmx.options import check_choice
from glmx.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


COLUMNS = {"response": ["mean", "mean_lower", "mean_upper"], "link": ["estimate", "lower", "upper"]}


class LSMeans(Means):
    """What `lsmeans` returns: means of `quantity` on the scale of `link`, compared within each level of `by`.

    `labels` has each mean's levels, and `counts` the number of observations there. `notes` say how they were made.
    """

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """The means with their limits and letters. `options` are those of `glmx.plots.lsmeans`."""
        return lsmeans(self, ax=ax, **options)


def _values(means: Means, scale: str) -> Floats:
    """(mean, 3): the estimate and its limits. The table's labels come first, so a factor may share a column's name."""
    if not isinstance(means, Means):
        raise GlmxError(f"This plot takes LS-means, such as res.lsmeans('A'), not a {type(means).__name__}.")
    check_choice("scale", scale, COLUMNS)
    table = means.table.iloc[:, means.labels.shape[1] :]
    values = table[COLUMNS[scale]].to_numpy(dtype=float, copy=True)
    if scale == "link":
        values[np.isinf(table["se"])] = np.nan
    return values


def _draw(ax: Axes, x: Floats, values: Floats, series: int, line: str) -> Any:
    marker = canvas.MARKERS[series % len(canvas.MARKERS)]
    errors = np.abs(values[:, 1:] - values[:, :1]).T
    errors[np.isinf(errors)] = np.nan
    return ax.errorbar(x, values[:, 0], errors, color=f"C{series}", marker=marker, linestyle=line, capsize=3)[0]


def _finish(ax: Axes, means: Means, x: Any, scale: str, more: str = "") -> None:
    name = "LS-mean" if scale == "response" or means.link.name == "identity" else f"LS-mean ({means.link.name} scale)"
    canvas.name_axes(ax, x, f"{name}: {means.quantity}" if means.shows_quantity else name)
    canvas.caption(ax, f"{100 * (1 - means.alpha):g}% confidence limits.{more}")


def _dodged(means: Means, x: list[str], width: float) -> tuple[Floats, list[str], Any, list[str]]:
    """Each mean's place along x, the ticks' labels, and each mean's series among the other factors' levels."""
    places, ticks = pd.factorize(np.array(canvas.joined(means.labels[x]), dtype=object))
    series, names = pd.factorize(np.array(canvas.joined(means.labels.drop(columns=x)), dtype=object))
    return places + (series - (len(names) - 1) / 2) * width / len(names), list(ticks), series, list(names)


def lsmeans(
    means: Means,
    letters: bool = True,
    scale: str = "response",
    *,
    sort: bool = False,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Means with their limits, on the "response" or the "link" scale. `options` are those of `means.letters`.

    With `by`, the means that are compared stand together. `sort` puts them in falling order.
    """
    if options and not letters:
        raise GlmxError(f"{next(iter(options))}= is an option of the letters. Leave it out, or keep letters=True.")
    values, term, by = _values(means, scale), list(means.term), list(means.by)
    marks = [""] * len(values)
    if letters := letters and bool(term):
        marks = means.letters(**options)["letters"].sort_index().tolist()
    if sort and by and term:
        raise GlmxError("sort=True needs means without by=, since each level has one place in every group.")
    x, ticks, series, names = _dodged(means, by if by and term else by + term, 0.8)
    if sort:
        order = np.argsort(-values[:, 0], kind="stable")
        x, ticks = np.argsort(order).astype(float), [ticks[j] for j in order]
    ax = canvas.axes(ax, (float(np.clip(2 + 0.24 * len(x), 6.4, 20)), 4.6))
    entries = {name: _draw(ax, x[series == j], values[series == j], j, "none") for j, name in enumerate(names)}
    stacked = len(x) > 12 and max(map(len, marks)) > 2
    for place, own, mark, lost in zip(x, values, marks, np.isnan(values[:, 1])):
        _mark(ax, place, own, mark, lost, stacked)
    ax.margins(y=0.08 + (0.022 * min(max(map(len, marks)), 16) if stacked else 0.04))
    ax.set_xlim(-0.6, len(ticks) - 0.4)
    canvas.level_ticks(ax, range(len(ticks)), ticks)
    if len(names) > 1:
        canvas.legend(ax, entries, " ".join(term))
    within = f" within a level of {' and '.join(by)}" if by else ""
    rule = f"{options.get('adjust', 'tukey').capitalize()}, {100 * (options.get('alpha') or means.alpha):g}%"
    rule = rule.replace("None", "unadjusted")
    said = f"\nMeans{within} that share a letter do not differ significantly ({rule})." if letters else ""
    _finish(ax, means, " ".join(by if by and term else by + term), scale, said)
    return ax


def _mark(ax: Axes, x: float, values: Floats, letters: str, lost: bool, stacked: bool) -> None:
    common: dict[str, Any] = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "va": "bottom"}
    if lost:
        text = "not estimable" if np.isnan(values[0]) else "no Wald limits"
        place = {"xy": (x, 0), "xycoords": ax.get_xaxis_transform()} if np.isnan(values[0]) else {"xy": (x, values[0])}
        ax.annotate(text, rotation=90, color=canvas.GREY, fontsize="small", **place, **common)
    elif letters:
        ax.annotate(letters, (x, values[np.isfinite(values)].max()), rotation=90 * stacked, **common)


def interaction(means: Means, x: str | None = None, scale: str = "response", *, ax: Axes | None = None) -> Axes:
    """Means of two or more factors along `x`, by default the first, with a line for each level of the others."""
    values = _values(means, scale)
    if means.labels.shape[1] < 2:
        raise GlmxError('An interaction plot needs the means of two factors, such as res.lsmeans("A:B").')
    x = (*means.term, *means.by)[0] if x is None else x
    if x not in means.labels:
        raise GlmxError(f"These means have no factor {x!r}. {suggestion(x, list(means.labels))}")
    places, ticks, series, names = _dodged(means, [x], 0.2)
    ax, entries = canvas.axes(ax, (7.2, 4.6)), {}
    for j, name in enumerate(names):
        rows = np.flatnonzero(series == j)
        rows = rows[np.argsort(places[rows])]
        entries[name] = _draw(ax, places[rows], values[rows], j, "-")
    ax.set_xlim(-0.4, len(ticks) - 0.6)
    canvas.level_ticks(ax, range(len(ticks)), ticks)
    canvas.legend(ax, entries, " ".join(name for name in means.labels if name != x))
    _finish(ax, means, x, scale)
    return ax
