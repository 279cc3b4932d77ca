"""What the plots share. matplotlib is imported only when something is drawn, and its settings are left alone."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmx.analysis import Analysis
from glmx.arrays import Floats
from glmx.errors import GlmxError, suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


GREY = "0.55"
MARKERS = "osD^vP*X"
# More points than this are thinned by rank, which keeps the extremes and the shape.
MOST_POINTS = 20_000
MOST_TICKS = 80


def figure(fig: Figure | None, size: tuple[float, float]) -> Figure:
    if fig is not None:
        return fig
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise GlmxError("Plots need matplotlib. Install the extra: pip install 'glmx[plot]'") from error
    return pyplot.figure(figsize=size, layout="constrained")


def panels(fig: Figure, rows: int, columns: int, **options: Any) -> list[Axes]:
    axes = list(fig.subplots(rows, columns, squeeze=False, **options).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    return panels(figure(None, size), 1, 1)[0] if ax is None else ax


def plain(label: object) -> str:
    """Text between two dollar signs would be read as mathematics."""
    return (f"{label:.4g}" if isinstance(label, float) else str(label)).replace("$", r"\$")


def joined(frame: pd.DataFrame) -> list[str]:
    """A label for each row."""
    return [" ".join(map(str, row)) for row in zip(*(frame[name] for name in frame))] or [""] * len(frame)


def name_axes(ax: Axes, x: object, y: object) -> None:
    ax.set(xlabel=plain(x), ylabel=plain(y))


def caption(ax: Axes, text: str) -> None:
    ax.set_title(
        plain("\n".join(textwrap.fill(line, 88) for line in text.splitlines())),
        loc="left",
        fontsize="small",
        color="0.3",
    )


def legend(ax: Axes, entries: Mapping[Any, Any], title: object = None, place: str | None = None) -> None:
    """To the right of the axes, where it hides nothing, unless it has a `place` within them."""
    where: dict[str, Any] = {"loc": place} if place else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    found = ax.legend(
        list(entries.values()),
        [" "] * len(entries),
        title=None if title is None else plain(title),
        frameon=False,
        ncols=1 + len(entries) // 19,
        **where,
    )
    # Set afterwards, since a legend leaves out labels that begin with an underscore.
    for text, label in zip(found.get_texts(), entries):
        text.set_text(plain(label))


def level_ticks(ax: Axes, positions: Iterable[float], labels: Sequence[object]) -> None:
    """Along x, slanted if they would collide."""
    step = 1 + (len(labels) - 1) // MOST_TICKS
    texts = [plain(label) for label in labels][::step]
    room = 10 * ax.get_position().width * ax.get_figure().bbox.width / ax.get_figure().dpi  # type: ignore[union-attr]
    crowded = len(texts) * (max(map(len, texts)) + 1) > room
    slant = {"rotation": 90} if len(texts) > room / 3 else {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(list(positions)[::step], texts, **(slant if crowded else {}))


def thinned(values: Floats) -> Any:
    """Positions of at most about MOST_POINTS values: all of both tails, and evenly by rank between."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    order, tail = np.argsort(values), MOST_POINTS // 100
    return np.concatenate([order[:tail], order[tail : -tail : len(values) // MOST_POINTS], order[-tail:]])


def scatter(ax: Axes, x: Any, y: Floats, color: Any = "C0") -> None:
    kept, count = thinned(y), max(len(y), 1)
    color = color if isinstance(color, str) else np.asarray(color)[kept].tolist()
    style = {
        "s": 30 if count < 40 else 18 if count < 300 else 7,
        "alpha": float(np.clip(12 / np.sqrt(count), 0.15, 0.7)),
    }
    ax.scatter(np.asarray(x)[kept], y[kept], color=color, linewidths=0, rasterized=count > 5000, **style)  # type: ignore[arg-type]


def boxes(ax: Axes, groups: Sequence[Floats], positions: Any, width: float, fill: str, line: str = "0.15") -> Any:
    """Returns a patch for the legend."""
    return ax.boxplot(
        groups,
        positions=positions,
        widths=width,
        patch_artist=True,
        manage_ticks=False,
        boxprops={"facecolor": fill, "edgecolor": line},
        medianprops={"color": line},
        whiskerprops={"color": line},
        capprops={"color": line},
        flierprops={"markersize": 2.5, "markeredgewidth": 0, "markerfacecolor": line},
    )["boxes"][0]


def several(fits: Analysis | Mapping[Any, Analysis] | Sequence[Analysis], alone: str) -> dict[Any, Analysis]:
    if isinstance(fits, Sequence):
        fits = {f"Model {j + 1}": res for j, res in enumerate(fits)}
    if isinstance(fits, Mapping) and not fits:
        raise GlmxError("There is no fit to plot. Give one, or a dict of them by name.")
    named = dict(fits) if isinstance(fits, Mapping) else {alone: fits}
    for res in (res for res in named.values() if not isinstance(res, Analysis)):
        raise GlmxError(f"This plot takes what glmx.fit returns, or a dict of those, not a {type(res).__name__}.")
    return named


def variables(res: Analysis) -> tuple[pd.DataFrame, list[str], set[str]]:
    """The data of the fit, the columns that its fixed effects read, and those of them that are factors."""
    design = res.fitted.design
    if design.frame is None:
        mean = design.parts["mean"]
        frame = pd.DataFrame(mean.matrix, design.index, mean.names)
        return frame, [name for name in mean.names if np.ptp(frame[name])], set()
    factors = [own for part in design.parts.values() if part.encoder for own in part.encoder.factors.values()]
    names = list(dict.fromkeys(name for factor in factors for name in factor.columns))
    levels = {factor.columns[0] for factor in factors if factor.is_categorical and len(factor.columns) == 1}
    return design.frame, names, levels | {name for name in design.frame if design.frame[name].dtype.kind not in "fiu"}


def require_column(frame: pd.DataFrame, name: Any) -> None:
    if name not in frame:
        raise GlmxError(f"The model does not use {name!r}. {suggestion(name, list(frame))}")


def observed(res: Analysis) -> Floats:
    """The response, as a proportion where there are trials."""
    response = res.fitted.design.response
    return response.values if response.trials is None else response.values / response.trials
