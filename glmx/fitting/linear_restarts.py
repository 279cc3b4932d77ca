"""Try other starts for a linear mixed model whose first climb may have ended on a lower peak."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitting.crossproducts import CrossProductFit
from glmx.fitting.crossproducts_start import unit_start
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.peaks import DISTINCT, FEWEST_ROWS_EACH, HIGHER, MOST_ROWS, SEVERAL_PEAKS, other_shares
from glmx.fitting.within import contrary_note, step_to_within

# Fits a linear model, from an earlier fit if there is one.
Engine = Callable[[LinearModel, LinearFit | None], LinearFit]


def highest_linear(engine: Engine, model: LinearModel) -> LinearFit:
    best = engine(model, None)
    if best.converged:
        # A start may run off to a residual variance of zero, which the engines refuse.
        with contextlib.suppress(GlmxError, np.linalg.LinAlgError):
            for name, start in _from_within(engine, best):
                found = engine(model, start)
                best = _higher(best, found, contrary_note(name, found.converged), even_if_failed=True)
            for start in _with_other_shares(best):
                best = _higher(best, engine(model, start), SEVERAL_PEAKS)
    return best


def _higher(best: LinearFit, found: LinearFit, note: str, even_if_failed: bool = False) -> LinearFit:
    """The first sign of another peak gets its `note`."""
    # With an effect for every row, the likelihood can grow without limit as the residual variance vanishes.
    is_peak = found.converged and found.scale > 1e-8 * best.scale
    gain = found.loglik - best.loglik
    is_noted = abs(gain) > 2 * DISTINCT if is_peak else even_if_failed and not found.converged
    notes = best.peak_notes or (note,) * bool(is_noted)
    best = found if is_peak and gain > 100 * HIGHER else best
    return best if notes == best.peak_notes else replace(best, peak_notes=notes)


def _from_within(engine: Engine, first: LinearFit) -> Iterator[tuple[str, LinearFit]]:
    """Each grouping within which the slopes contradict the fit, and variances that suit those slopes."""
    model = first.model

    def scores_of(rows: Ints | slice) -> tuple[Floats, Floats]:
        residuals, weights = model.y[rows] - model.X[rows] @ first.coefficients, model.weights[rows]
        precisions = weights if model.r_side is None else weights / np.mean(weights * residuals**2)
        return precisions * residuals, precisions

    correlated = model.residual is not None and not model.residual.structure.diagonal
    for covariance in model.covariances if correlated else model.effects:
        if (step := step_to_within(model.X, covariance.term, scores_of)) is not None:
            within = first.coefficients + step
            held = engine(replace(model, y=model.y - model.X @ within, X=model.X[:, :0]), None)
            yield covariance.term.name, replace(held, coefficients=within)


def _with_other_shares(first: LinearFit) -> Iterator[LinearFit]:
    model = first.model
    if isinstance(first, CrossProductFit) and len(model.y) <= MOST_ROWS and _in_doubt(first):
        usual = 2 * unit_start(model) * first.sizes
        placed = list(zip(model.effects, model.slices))
        # The effects are relative to the noise, so larger ones mean less of it.
        for x in other_shares(placed, usual, 3 * usual):
            yield replace(first, x=np.append(x, first.x[len(x) :]), snapped=False)


def _in_doubt(fit: CrossProductFit) -> bool:
    """Levels of one size with an intercept each, as in a designed experiment, make a single peak."""
    model, unevenness = fit.model, 1.0
    for effect in model.effects:
        sizes = np.bincount(effect.term.codes, model.weights)
        unevenness = max(unevenness, sizes.max() / sizes.mean(), 1.5 * (effect.size > 1))
    few_rows = len(model.y) < FEWEST_ROWS_EACH * (model.X.shape[1] + len(fit.x))
    return unevenness > (1.001 if few_rows or fit.snapped else 3)
