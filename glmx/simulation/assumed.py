"""A model whose parameters are assumed, not estimated, and responses drawn from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError, suggestion
from glmx.families import Family
from glmx.fitted import prefixed
from glmx.fitting.categorical import category_names, category_positions
from glmx.fitting.linear import rows_by_size
from glmx.fitting.problem import total_offset
from glmx.formula.design import Design, RandomTerm
from glmx.formula.table import as_floats
from glmx.inference.predictions.draws import draw_effect, draw_response, symmetric_roots

# A random term, the part and the category that it enters, and a root of its covariance for each group.
Effect = tuple[RandomTerm, str, int | None, Floats]


class AssumedModel:
    """The arguments are those of `Plan`."""

    def __init__(
        self,
        family: Family,
        design: Design,
        params: dict[str, float],
        means: pd.Series | None,
        cov_re: Mapping[str, Any],
        scale: float | None,
        residual_cov: Any,
    ) -> None:
        if design.freq is not None or (design.weights is not None and "dispersion" not in family.parts):
            raise GlmxError("A plan takes weights= only where there is a scale, and no freq=. Give each unit a row.")
        self.family, self.design = family, design
        self.effects = _effects(family, design, cov_re)
        self.residual_roots = _residual_roots(family, design, residual_cov, scale)
        implied = _from_means(family, design, means) | _from_scale(family, design, scale)
        if self.residual_roots and design.parts["dispersion"].names == ("Intercept",):
            implied["dispersion_Intercept"] = 0.0
        for name in params.keys() & implied.keys():
            raise GlmxError(f"{name} is in params=, and also follows from means=, scale= or residual_cov=. Give one.")
        names = {part: _names(family, design, part) for part in family.parts}
        self.params = _complete(params | implied, [name for own in names.values() for name in own])
        self.fixed = {part: self._fixed(part, self.params[own].to_numpy()) for part, own in names.items()}
        family.check_predictors(self._at(self.fixed))

    def _fixed(self, part: str, coefficients: Floats) -> Floats:
        """(category, row)"""
        own = self.design.parts[part]
        positions = category_positions(self.family, len(own.names)) if self.family.categories else None
        if self.family.shares_slopes and (np.diff(coefficients[: len(self.family.categories or ())]) <= 0).any():
            raise GlmxError("The intercepts of a cumulative link must increase from each level to the next.")
        offset = total_offset(self.family, part, own.offset, self.design.weights)
        return coefficients[positions] @ own.matrix.T + (0 if offset is None else offset)

    def _at(self, etas: dict[str, Floats]) -> dict[str, Any]:
        trials = self.design.response.trials
        at = {part: eta.T if self.family.categories else eta[0] for part, eta in etas.items()}
        return at | {"trials": 1.0 if trials is None else trials}

    def draw(self, rng: np.random.Generator) -> Floats:
        etas = {part: eta.copy() for part, eta in self.fixed.items()}
        for term, part, category, roots in self.effects:
            values = draw_effect(rng, term, roots, term.options.get("df"))
            shift = np.einsum("ij,ij->i", term.matrix, values[term.codes])  # type: ignore[arg-type]
            etas[part][slice(None) if category is None else category] += shift
        return draw_response(rng, self.family, self._at(etas), self.residual_roots)


def _names(family: Family, design: Design, part: str) -> list[str]:
    names = design.parts[part].names
    return [prefixed(part, name) for name in (category_names(family, names) if family.categories else names)]


def _complete(given: Mapping[str, Any], names: list[str]) -> pd.Series:
    for name in (name for name in given if name not in names):
        raise GlmxError(f"The model has no coefficient {name!r}. {suggestion(name, names)}")
    if lacking := [name for name in names if name not in given]:
        hint = " scale= gives the dispersion." if "dispersion_Intercept" in lacking else ""
        raise GlmxError(f"params= needs a value for {', '.join(lacking)}. Write 0 for no effect.{hint}")
    values = pd.to_numeric(pd.Series([given[name] for name in names], names), errors="coerce").astype(float)
    for name in values.index[~np.isfinite(values)]:
        raise GlmxError(f"{name} must be a finite number, not {given[name]!r}.")
    return values


def _from_scale(family: Family, design: Design, scale: float | None) -> dict[str, float]:
    if scale is None:
        return {}
    if "dispersion" not in family.parts or design.parts["dispersion"].names != ("Intercept",):
        raise GlmxError(f"This {family.name} model has no constant scale. Leave out scale=.")
    if not 0 < scale < np.inf:
        raise GlmxError(f"scale must be above 0, not {scale!r}.")
    return {"dispersion_Intercept": np.log(scale)}


def _from_means(family: Family, design: Design, means: pd.Series | None) -> dict[str, float]:
    if means is None:
        return {}
    if family.categories:
        raise GlmxError("A multinomial response has no one mean. Give params=.")
    part, values = design.parts["mean"], as_floats(means)
    with np.errstate(all="ignore"):
        target = family.inverse.apply(values) - (0 if part.offset is None else part.offset)
    if not (np.isfinite(target) & (values > family.mean_range[0]) & (values < family.mean_range[1])).all():
        raise GlmxError(f"Every mean must lie between {family.mean_range[0]:g} and {family.mean_range[1]:g}.")
    sizes = np.maximum(np.linalg.norm(part.matrix, axis=0), 1e-300)
    coefficients = np.linalg.lstsq(part.matrix / sizes, target, rcond=None)[0] / sizes
    if np.abs(part.matrix @ coefficients - target).max() > 1e-7 * np.abs(target).max():
        raise GlmxError(
            "The fixed effects cannot give these means. Add the terms, such as interactions, that they need."
        )
    return dict(zip(part.names, coefficients))


def _root(value: Any, names: list[str], what: str) -> Floats:
    """Of the user's covariance matrix, for which a number is that variance for each effect, independently."""
    if isinstance(value, pd.DataFrame) and set(value.index) == set(value.columns) == set(names):
        value = value.loc[names, names]
    matrix = np.asarray(value, dtype=float)
    matrix = matrix * np.eye(len(names)) if matrix.ndim == 0 else matrix
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all() or not np.allclose(matrix, matrix.T, 1e-8, 0):
        raise GlmxError(f"{what} must be a variance, or a symmetric matrix with a row for each of {', '.join(names)}.")
    try:
        return symmetric_roots(matrix[None])[0]
    except GlmxError:
        raise GlmxError(f"{what} is no covariance matrix: it gives some sum a negative variance.") from None


def _effects(family: Family, design: Design, cov_re: Mapping[str, Any]) -> list[Effect]:
    """Terms on one grouping share a matrix, as in `Results.cov_re`."""
    shared: dict[tuple[str, ...], list[tuple[RandomTerm, str, int | None]]] = {}
    for part, category in family.effect_carriers:
        for term in design.parts[part].random:
            if term.structure == "t" and "df" not in term.options:
                raise GlmxError(f"A plan needs the tails of its t intercept. Write t(1|{term.name}, df=4), say.")
            key = prefixed(part, term.name) + ("" if category is None else f"[{(family.categories or ())[category]}]")
            keys = tuple(key if group is None else f"{key}[{group}]" for group in term.groups)
            shared.setdefault(keys, []).append((term, part, category))
    wanted = [key for keys in shared for key in keys]
    if set(cov_re) != set(wanted):
        raise GlmxError(f"cov_re= needs exactly the model's groupings, {wanted}, but it has {list(cov_re)}.")
    effects = []
    for keys, terms in shared.items():
        names = [name for term, _, _ in terms for name in term.names]
        roots = np.array([_root(cov_re[key], names, f"cov_re[{key!r}]") for key in keys])
        owner = np.repeat(np.arange(len(terms)), [len(term.names) for term, _, _ in terms])
        if np.abs(roots[:, owner[:, None] != owner]).max(initial=0) > 1e-10 * np.abs(roots).max():
            raise GlmxError(f"The random terms of {keys[0]} are independent, so covariances between them must be 0.")
        effects += [(*own, roots[:, owner == j][:, :, owner == j]) for j, own in enumerate(terms)]
    return effects


def _residual_roots(family: Family, design: Design, given: Any, scale: float | None) -> list[tuple[Ints, Floats]]:
    """For subjects of each size, their rows and the roots of their covariance matrices."""
    term = design.residual
    if term is None and given is None:
        return []
    if family.name not in ("normal", "lognormal"):
        raise GlmxError(f"residual= gives the {family.name} family no distribution to draw from. Use random effects.")
    if term is None or given is None or scale is not None:
        raise GlmxError("residual= and residual_cov= go together, and take the place of scale=.")
    by_group = given if isinstance(given, Mapping) else dict.fromkeys(term.groups, given)
    if set(by_group) != set(term.groups):
        raise GlmxError(f"residual_cov= needs a matrix, or one for each of {list(term.groups)}.")
    roots = np.array([_root(by_group[group], list(term.names), "residual_cov") for group in term.groups])
    matrices, found = roots @ roots.swapaxes(1, 2), []
    assert term.positions is not None
    for rows in rows_by_size(term.codes):
        groups = 0 if term.group_of_level is None else term.group_of_level[term.codes[rows[:, :1, None]]]
        places = term.positions[rows]
        found.append((rows, symmetric_roots(matrices[groups, places[:, :, None], places[:, None, :]])))
    return found
