"""The random effects' covariance matrices, and their predictions with errors."""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import linalg

from glmx.arrays import Floats
from glmx.fitted import Fitted, FittedEffect


def table_key(effect: FittedEffect) -> str:
    return effect.key if effect.term.by is None else f"{effect.key} by {effect.term.by}"


def _by_grouping(fitted: Fitted) -> dict[str, list[FittedEffect]]:
    """Terms on one grouping, such as (1|g) + (0 + x|g), are reported together; one with `by=` stands alone."""
    merged: dict[str, list[FittedEffect]] = {}
    for effect in fitted.effects:
        merged.setdefault(table_key(effect), []).append(effect)
    return merged


def cov_re(fitted: Fitted) -> dict[str, pd.DataFrame]:
    matrices = {}
    for key, effects in _by_grouping(fitted).items():
        names = [name for effect in effects for name in effect.term.names]
        for j, group in enumerate(effects[0].term.groups):
            matrix = linalg.block_diag(*(effect.covariance[j] for effect in effects))
            matrices[key if group is None else f"{effects[0].key}[{group}]"] = pd.DataFrame(matrix, names, names)
    return matrices


def conditional_variances(effect: FittedEffect) -> Floats:
    """(level, column): the variance of each effect, given the data and all parameters."""
    solution, n_levels, n_columns = effect.solution, len(effect.term.levels), len(effect.term.names)
    variances = np.zeros((n_levels, n_columns))
    for column in range(n_columns):
        codes = [np.full(n_levels, -1) for _ in solution.problem.effects]
        rows = [np.zeros((n_levels, own.covariance.size)) for own in solution.problem.effects]
        codes[effect.index], rows[effect.index][:, column] = np.arange(n_levels), 1.0
        variances[:, column] = solution.effect_errors.conditional_variance(codes, rows)
    return variances


def prediction_errors(effect: FittedEffect) -> Floats:
    """(level, column): the root mean squared error of each prediction, allowing for error in the coefficients."""
    # A linear fit's predictions move with the mean's coefficients alone, whose covariance it has at hand.
    covariance, variances = effect.solution.mean_covariance, conditional_variances(effect)
    sensitivity = effect.solution.effect_errors.sensitivity[effect.index]
    for column, moves in zip(variances.T, sensitivity[..., : len(covariance)].swapaxes(0, 1)):
        column += np.einsum("lp,lp->l", moves @ covariance, moves)
    return np.sqrt(np.maximum(variances, 0))


def random_effects(fitted: Fitted) -> dict[str, pd.DataFrame]:
    """For each grouping, a row a level: a column for each effect, then "se(name)" for each."""
    tables = {}
    for key, effects in _by_grouping(fitted).items():
        names = [name for effect in effects for name in effect.term.names]
        values = np.hstack(
            [effect.predictions for effect in effects] + [prediction_errors(effect) for effect in effects]
        )
        tables[key] = pd.DataFrame(values, effects[0].term.levels, _headings(*names).view(), copy=False)
    return tables


@lru_cache(maxsize=64)
def _headings(*names: str) -> pd.Index:
    """Making an index of text is a quarter of the cost of a small table."""
    return pd.Index([*names, *(f"se({name})" for name in names)])
