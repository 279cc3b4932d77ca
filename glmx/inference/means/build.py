"""From a fit and the user's request to its LS-means."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.families.links import get_link
from glmx.fitted import Fitted
from glmx.inference.contract import Contract
from glmx.inference.means import nonlinear
from glmx.inference.means.averaging import Averager
from glmx.inference.means.derived import Derived, derive, df_of_term, on_coefficients
from glmx.inference.means.grid import Grid
from glmx.inference.means.multiplicity import check_df
from glmx.inference.means.result import Means
from glmx.inference.means.scales import Target, choose_target, is_plain
from glmx.inference.term_tests import term_table
from glmx.options import check_choice


def lsmeans(
    fitted: Fitted,
    contract: Contract,
    term: Any = None,
    by: Any = None,
    at: Any = None,
    *,
    weights: Any = "equal",
    part: str | None = None,
    which: str | None = None,
    effects: str = "zero",
    alpha: float = 0.05,
    scale: str = "link",
    average: str = "link",
    covariates: str = "values",
    offset: float | None = None,
    nested: Any = None,
    df: float | None = None,
) -> Means:
    """The arguments are those of `Results.lsmeans`."""
    check_choice("effects", effects, ("zero", "marginal"))
    check_choice("scale", scale, ("link", "data", "log"))
    check_choice("average", average, ("link", "response"))
    check_df("df", df)
    effects = effects if fitted.effects else "zero"
    target = choose_target(fitted.family, part, which, (effects, scale, average) == ("zero", "link", "link"))
    link = target.link if scale == "link" else get_link("identity" if scale == "data" else "log")
    parts = [target.part] if target.part else nonlinear.parts_read(fitted, target.which, effects)
    grid = Grid(fitted.design, parts, term, by, at, weights, nested)
    averager = Averager(grid, covariates, offset)
    categories: tuple[object, ...] | None
    source = grid.variables.term_of(parts[0], grid.shown) if grid.shown else None
    df = df or (df_of_term(contract, parts[0], source) if len(parts) == 1 else None)
    if target.part:
        derived, categories = linear_means(fitted, contract, averager, target.part, df), category_levels(fitted)
    else:
        derived, categories = nonlinear.quantity_means(fitted, contract, averager, target, link, effects, average, df)
    labels = by_category(grid.labels(), categories)
    says_what = not is_plain(fitted.family) or target.label != "E[Y]" or effects == "marginal"
    return Means(
        derived,
        labels,
        tuple(grid.term),
        link,
        target.label + (", population-averaged" if effects == "marginal" else ""),
        says_what,
        np.resize(grid.counts(), len(labels)),
        alpha,
        _notes(fitted, averager, replace(target, link=link), effects, average) + _end_notes(fitted, grid, derived),
        partial(_source_df, fitted, contract, parts[0], source),
    )


def _source_df(fitted: Fitted, contract: Contract, part: str, term: str | None) -> float:
    """The denominator df of a term's Type III test."""
    if term is None:
        raise GlmxError("adjust_df='source' needs the means of a term of the model. Give a number, or 'row'.")
    return float(term_table(fitted, contract, 3, part).loc[term, "den_df"])


def linear_means(fitted: Fitted, contract: Contract, averager: Averager, part: str, df: float | None) -> Derived:
    matrix, gaps = averager.matrix(part)
    rows = on_coefficients(fitted, part, matrix)
    derived = derive(fitted, contract, rows, np.resize(averager.offset(part), len(rows)), df)
    gaps = np.kron(np.eye(len(rows) // len(matrix)), gaps)
    return replace(derived, null_space=np.hstack([derived.null_space, gaps]))


def category_levels(fitted: Fitted) -> tuple[object, ...] | None:
    """The response's levels that have a linear predictor."""
    if not fitted.categories:
        return None
    return tuple(level for level in fitted.design.response.levels or () if str(level) in fitted.categories)


def by_category(labels: pd.DataFrame, categories: tuple[object, ...] | None) -> pd.DataFrame:
    if categories is None:
        return labels
    if "category" in labels:
        raise GlmxError("The response's levels go in a column named 'category'. Give that factor another name.")
    return pd.DataFrame({"category": categories}).merge(labels, how="cross")


def _interacting(grid: Grid, averaged: list[str]) -> list[str]:
    """Those of the averaged factors that the model crosses with the term."""
    crossed = {name for axes in grid.variables.term_axes() if axes & set(grid.term) for name in axes}
    return [name for name in averaged if name in crossed and not set(grid.parents.get(name, ())) & set(grid.term)]


def _notes(fitted: Fitted, averager: Averager, target: Target, effects: str, average: str) -> tuple[str, ...]:
    grid = averager.grid
    notes = [] if fitted.converged else [fitted.notes[0]]
    scale = "" if target.link.name == "identity" else f"; estimate is its {target.link.name}"
    notes.append(f"mean is {target.label}{scale}.")
    if fitted.effects:
        averaged = effects == "marginal"
        notes.append("Averaged over the random effects." if averaged else "The random effects are at zero.")
    if free := [name for name in grid.axes if name not in grid.shown and len(grid.allowed[name]) > 1]:
        notes.append(f"Averaged over {', '.join(free)} on the {average} scale, with {grid.weights} weights.")
    if crossed := _interacting(grid, free):
        notes.append(f"The differences depend on {', '.join(crossed)}, which by= would show.")
    notes += [f"{name} is nested in {', '.join(outer)}." for name, outer in grid.parents.items()]
    if averager.by_column and averager.centres:
        notes.append(f"Each column made from {', '.join(averager.centres)} is at its own mean.")
    held = {name: grid.levels(name)[own[0]] for name, own in grid.allowed.items() if len(own) == 1}
    values = {} if averager.by_column else averager.centres
    held |= {name: f"{value:.6g}" for name, value in (values | {n: v[0] for n, v in grid.at.items()}).items()}
    if settings := [f"{name} = {value}" for name, value in held.items() if name not in grid.shown]:
        notes.append(f"At {', '.join(settings)}.")
    notes += [f"The offset {code} counts as 0: set it with at= or offset=." for code in averager.unset_offsets()]
    if fitted.unbounded.size and not target.part:
        notes.append("Separation puts a predictor at its limit for some levels, where it adds nothing to the errors.")
        notes += ["A mean over such levels and others needs average='response'."] * (average == "link" and bool(free))
    return tuple(notes)


def _end_notes(fitted: Fitted, grid: Grid, derived: Derived) -> tuple[str, ...]:
    """On a level that has only point masses, where the model does not let them take all its probability."""
    rows, lost = fitted.piece_of("mean").piece.rows, derived.null_space.any(axis=1)
    if rows is None or not lost.any() or not {"mean"} < grid.variables.encoders.keys():
        return ()
    between = np.isin(np.arange(fitted.design.n_rows), np.arange(fitted.design.n_rows)[rows])
    if not (lost & (grid.counts() > 0) & (grid.counts(between) == 0)).any():
        return ()
    ends = " and ".join(f"{end}=" for end in ("zero", "one") if end in fitted.positions)
    return (
        f"A level with only point masses says nothing of mu. If they are all at one end, put {':'.join(grid.shown)} in "
        f"{ends}, and its mean is that end.",
    )
