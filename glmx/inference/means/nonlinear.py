"""LS-means of quantities that are not linear in the coefficients: ZOAB's E[Y], and population averages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.families.links import Link
from glmx.fitted import Fitted
from glmx.formula.encoder import Effects
from glmx.inference.contract import Contract, exact_product, orthogonal
from glmx.inference.means.averaging import Averager
from glmx.inference.means.axes import encoder_of
from glmx.inference.means.derived import Derived, derive, on_coefficients
from glmx.inference.means.grid import MAX_CELLS, ROW, WEIGHT, Grid, shares
from glmx.inference.means.scales import Target, mean_and_slope
from glmx.inference.predictions.parameters import parameter_covariance
from glmx.inference.predictions.points import Points, effect_rows
from glmx.inference.predictions.quantities import Quantity


def parts_read(fitted: Fitted, which: str, effects: str) -> list[str]:
    parts = list(dict.fromkeys(predictor.part for predictor in Quantity(fitted, Points({}), which, effects).predictors))
    if not parts:
        raise GlmxError(f"which={which!r} is a constant in this fit, so it has no LS-means. Choose another quantity.")
    return parts


def quantity_means(
    fitted: Fitted,
    contract: Contract,
    averager: Averager,
    target: Target,
    link: Link,
    effects: str,
    average: str,
    df: float | None,
) -> tuple[Derived, tuple[object, ...] | None]:
    """The means on the scale of `link`, and the categories if there is a block of means for each."""
    grid, weights = averager.grid, sparse.eye_array(len(averager.grid.rows), format="csr")
    if average == "response":
        cells = grid.cells(grid.axes)
        _refuse_too_many(len(cells), fitted)
        weights, averager = shares(cells, np.arange(len(cells)), len(grid.rows)), averager.on_cells(cells)
    points, missing = _estimable_rows(fitted, contract, averager, target.which)
    matrices = points.matrices
    if average == "link" and len(matrices) > 1:
        missing |= _swamped(fitted, contract, grid, matrices)
    missing = abs(weights) @ missing != 0
    # Degrees of freedom follow the design's rows: a gradient would tie every difference to the coarsest stratum.
    design_rows = sum(
        on_coefficients(fitted, part, weights @ matrix).reshape(-1, len(missing), len(fitted.names)).sum(axis=0)
        for part, matrix in matrices.items()
    )
    if effects == "marginal" and fitted.effects:
        cells, frame = _random_columns(fitted, averager)
        weights = weights @ shares(cells, np.arange(len(cells)), len(points))
        points = replace(points.take(cells[ROW].to_numpy()), effects=effect_rows(fitted, frame, len(frame)))
    quantity = Quantity(fitted, points, target.which, effects)
    blocks = len(quantity.labels or [None])
    missing = np.tile(missing, blocks)
    value, gradient = (_averaged(weights, x, quantity.labels) for x in (quantity.value[..., None], quantity.gradient()))
    natural = _on_scale(target.link, value[:, 0], gradient, missing)[1][:, : len(fitted.names)]
    estimate, gradient = _on_scale(link, value[:, 0], gradient, missing)
    if not np.isfinite(estimate).all():
        raise GlmxError(f"Some of these means have no value on the {link.name} scale. Use scale='data'.")
    rows, used = gradient[:, : len(fitted.names)], gradient.any(axis=0)
    covariance = parameter_covariance(fitted, contract.covariance)[np.ix_(used, used)]
    derived = replace(
        derive(fitted, contract, np.tile(design_rows, (blocks, 1)), 0.0, df),
        coefficients=estimate,
        covariance=gradient[:, used] @ covariance @ gradient[:, used].T,
        null_space=np.eye(len(missing))[:, missing],
        unbounded=_still_moving(contract, natural),
        running=_still_moving(contract, rows),
    )
    return derived, quantity.labels


@np.errstate(all="ignore")
def _on_scale(link: Link, value: Floats, gradient: Floats, missing: Bools) -> tuple[Floats, Floats]:
    # A mean that separation has sent to an edge can round onto it.
    inside = np.clip(value, 1e-300, 1 - 1e-16) if link.within_unit_interval else value
    estimate = np.where(missing, 0.0, link.apply(inside))
    return estimate, np.where(missing[:, None], 0.0, gradient / mean_and_slope(link, estimate)[1][:, None])


def _still_moving(contract: Contract, rows: Floats) -> Floats:
    """A level with no zeros has p0 at its limit, 0, and yet a finite E[Y]: there the gradient has died away."""
    moves = exact_product(rows, contract.unbounded, 1e-4)
    return moves * (np.abs(moves) > 1e-4 * np.abs(contract.unbounded).max(axis=0, initial=0))


def _swamped(fitted: Fitted, contract: Contract, grid: Grid, matrices: Mapping[str, Floats]) -> Bools:
    """The means that average a predictor at infinity with finite ones, and so would take p0 to be 0 where it is not."""
    swamped = np.zeros(len(grid.rows), dtype=bool)
    for part, matrix in matrices.items() if contract.unbounded.size else ():
        directions = contract.unbounded[fitted.positions[part]]
        ordinary = orthogonal(fitted.design.parts[part].matrix, directions, 1e-4)
        swamped |= ~orthogonal(matrix, directions, 1e-4) & (grid.counts(ordinary) > 0)
    return swamped


def _averaged(weights: sparse.csr_array, values: Floats, labels: tuple[object, ...] | None) -> Floats:
    return np.vstack([weights @ block for block in ([values] if labels is None else values.swapaxes(0, 1))])


def _estimable_rows(fitted: Fitted, contract: Contract, averager: Averager, which: str) -> tuple[Points, Bools]:
    """Each part's rows, and those that give no mean. A row of the data stands in for what is not estimable."""
    matrices, estimable, finite = {}, dict[str, Any](), dict[str, Any]()
    for part in averager.grid.variables.encoders:
        matrices[part], gaps = averager.matrix(part)
        functions = on_coefficients(fitted, part, matrices[part])
        estimable[part] = contract.estimable(functions).reshape(-1, len(gaps)).all(axis=0) & ~gaps.any(axis=1)
        finite[part] = contract.finite(functions).reshape(-1, len(gaps)).all(axis=0)
        matrices[part][~estimable[part]] = fitted.design.parts[part].matrix[0]
    points = Points(matrices, {part: averager.offset(part) for part in matrices})
    missing = ~np.all(list(estimable.values()), axis=0)
    if missing.any() and contract.unbounded.size and not fitted.categories:
        missing &= ~Quantity(fitted, points, which).settled(estimable, finite)
    for part, matrix in matrices.items():
        # The family may refuse a mixture of rows, as when p0 + p1 passes 1.
        matrix[missing] = fitted.design.parts[part].matrix[0]
    return points, missing


def _random_columns(fitted: Fitted, averager: Averager) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What the variance of the random effects depends on: covariates are at their means, and levels are averaged."""
    grid, data = averager.grid, averager.grid.variables.frame
    factors = []
    for effect in fitted.effects:
        own = encoder_of(fitted.design, effect.part).random[effect.position]
        factors += [*(own.effects.factors.values() if isinstance(own.effects, Effects) else own.effects.factors)]
        factors += own.by.factors
    names = list(dict.fromkeys(name for factor in factors for name in factor.columns))
    cells = grid.cells(name for name in names if name in grid.axes).reset_index(drop=True)
    coded = {name for factor in factors if factor.is_categorical for name in factor.columns}
    others = [name for name in names if name in coded and name not in grid.axes and name not in grid.at]
    if others:
        levels = data[others].drop_duplicates()
        _refuse_too_many(len(cells) * len(levels), fitted)
        cells = cells.merge(levels, how="cross")
        cells[WEIGHT] /= len(levels)
    columns = {name: cells[name] if name in others else averager.column(name, cells) for name in names}
    return cells, pd.DataFrame(columns, index=cells.index)


def _refuse_too_many(n_cells: int, fitted: Fitted) -> None:
    if n_cells * len(fitted.names) > 10 * MAX_CELLS:
        raise GlmxError(f"This average needs {n_cells:,} cells, which is too many. Choose levels with at=.")
