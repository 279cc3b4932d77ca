"""Compare fits by their likelihoods, and refuse where the likelihoods are not of the same thing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.problem import row_multiplier
from glmx.frames import ResultFrame
from glmx.inference.criteria import n_parameters, n_subjects, penalised
from glmx.inference.likelihood.covtest import distribution, mixture_p_value
from glmx.inference.terms.hypotheses import Part
from glmx.inference.variances import labelled_estimates

PAIR = ("the larger fit", "the smaller fit")
# Families that another contains, and whether they lie on the edge of its dispersion's range.
NESTED_FAMILIES = {
    ("poisson", "negbin"): True,
    ("binomial", "beta_binomial"): True,
    ("exponential", "gamma"): False,
    ("geometric", "negbin"): False,
    ("normal", "t"): True,
    ("truncated_poisson", "truncated_negbin"): True,
    ("hurdle_poisson", "hurdle_negbin"): True,
    ("beta", "zoab"): False,
}


def ranking(models: Sequence[Fitted], labels: Sequence[str]) -> pd.DataFrame:
    """A row for each fit, in the order given."""
    _check_comparable(models, labels)
    first = models[0]
    # Every fit is counted by one rule, though alone a GLM and a mixed model follow different ones.
    absorbed = first.rank("mean") * (first.method == "reml")
    mixed = any(model.effects or model.design.residual for model in models)
    k = np.array([n_parameters(model) for model in models]) - absorbed * mixed
    n, units = first.nobs - absorbed, {n_subjects(model) for model in models}
    subjects = (units.pop() if len(units) == 1 else None) or n
    found = pd.DataFrame([penalised(model.loglik, own, n, subjects) for model, own in zip(models, k)])
    aic = found["aic"].to_numpy()
    support = np.exp((aic.min() - aic) / 2)
    columns = {
        "family": [model.family.label for model in models],
        "method": [model.method for model in models],
        "n_parameters": k,
        "loglik": [model.loglik for model in models],
        **{name: found[name].to_numpy() for name in ("aic", "aicc", "bic")},
        "delta_aic": aic - aic.min(),
        "weight": support / support.sum(),
    }
    return ResultFrame(columns, labels)


def lr_test(larger: Fitted, smaller: Fitted) -> pd.Series:
    """Variances that the smaller model lacks are on their bound, and get the mixture of `covtest`."""
    _check_comparable([larger, smaller], PAIR)
    df = n_parameters(larger) - n_parameters(smaller)
    if df <= 0:
        raise GlmxError(
            f"The fit passed in has {n_parameters(smaller)} parameters and this one {n_parameters(larger)}. Call "
            "larger.lr_test(smaller), or use glmx.compare for models that are not nested."
        )
    if reason := _not_nested(larger, smaller):
        raise GlmxError(f"The models are not nested: {reason}. Use glmx.compare to rank them by AIC.")
    chi2 = 2 * (larger.loglik - smaller.loglik)
    if chi2 < -2e-3:
        raise GlmxError(
            "The larger model has the lower likelihood, so the models are not nested, or their methods "
            f"({larger.method}, {smaller.method}) differ in accuracy. Fit both by one method."
        )
    on_bound = 0 if larger.settings.nobound else min(_n_on_bound(larger, smaller), df)
    chi2 = max(chi2, 0.0)
    return pd.Series(
        {
            "chi2": chi2,
            "df": df,
            "p_value": mixture_p_value(chi2, df, on_bound),
            "reference": distribution(df, on_bound),
        }
    )


def _check_comparable(models: Sequence[Fitted], labels: Sequence[str]) -> None:
    for model, label in zip(models, labels):
        if model.is_pseudo:
            raise GlmxError(
                f"Cannot compare {label}: method={model.method!r} gives the likelihood of its own pseudo-data. Fit by "
                "method='quad' or 'laplace', or test variances with covtest()."
            )
        if not model.converged:
            raise GlmxError(f"Cannot compare {label}: it did not converge. Simplify it, or leave it out.")
    for model, label in zip(models[1:], labels[1:]):
        if reason := _difference(models[0], model):
            raise GlmxError(f"The likelihoods of {labels[0]} and {label} do not compare: {reason}")


def _difference(first: Fitted, second: Fitted) -> str:
    one, two = first.design, second.design
    rows = _matching_rows(first, second)
    if rows is None:
        return (
            f"they use different rows ({one.n_rows:,} and {two.n_rows:,}). Drop the rows with a missing value in any "
            "model's columns, and fit both to what is left."
        )
    if not (
        _equal(one.response.values, two.response.values, rows)
        and _equal(one.response.trials, two.response.trials, rows)
    ):
        return (
            f"their responses ({one.response.name}, {two.response.name}) have different values. Keep the response as "
            "it is and change the family or link: family='lognormal' stands for log(y)."
        )
    if not _equal(row_multiplier(first.family, one), row_multiplier(second.family, two), rows):
        return "their rows have different weights or frequencies. Give both the same."
    if not np.array_equal(_has_mass(first), _has_mass(second)[rows]):
        return (
            f"the {first.family.name} and {second.family.name} families do not agree on which values have a "
            "probability and which a density. Compare discrete with discrete, and continuous with continuous."
        )
    if first.is_adjusted != second.is_adjusted:
        return (
            "only one has the adjusted Laplace approximation. Test with type3(test='lr'), or fit both by "
            "method='quad' or with the family's default link."
        )
    if (first.method == "reml") != (second.method == "reml"):
        return "one is restricted (REML) and the other is not. Fit the normal model with method='ml'."
    if first.method == "reml" and not _same_fixed_effects(first, second, rows):
        return "REML compares only fits with the same fixed effects, coded alike. Fit both with method='ml'."
    return ""


def _matching_rows(first: Fitted, second: Fitted) -> Floats | None:
    """For each row of the first fit, the same row of the second."""
    one, two = first.design, second.design
    if one.n_rows != two.n_rows:
        return None
    in_order = np.arange(one.n_rows)
    same_choice = len(one.used) != len(two.used) or np.array_equal(one.used, two.used)
    if one.index.equals(two.index) or (same_choice and _equal(one.response.values, two.response.values, in_order)):
        return in_order
    rows = two.index.get_indexer(one.index) if two.index.is_unique else -1 - in_order
    return rows if (rows >= 0).all() else None


def _equal(one: Floats | None, two: Floats | None, rows: Floats) -> bool:
    """None stands for ones."""
    return bool(np.allclose(1.0 if one is None else one, 1.0 if two is None else two[rows], rtol=1e-12, atol=0))


def _has_mass(fitted: Fitted) -> Bools:
    y = fitted.design.response.values
    if fitted.family.discrete:
        return np.ones(len(y), dtype=bool)
    with np.errstate(all="ignore"):
        return np.broadcast_to(fitted.family.point_mass(y, fitted.at_data()) > 0, y.shape)


def _spans(larger: Fitted, smaller: Fitted, part: str, rows: Floats) -> bool:
    """Whether the larger predictor can equal every value of the smaller one."""
    outer, inner = larger.design.parts[part], smaller.design.parts[part]
    shift = (0 if inner.offset is None else inner.offset[rows]) - (0 if outer.offset is None else outer.offset)
    columns = np.column_stack([inner.matrix[rows], np.broadcast_to(shift, len(rows))])
    view = Part(larger, part)
    columns, basis = columns if view.piece.rows is None else columns[view.piece.rows], view.orthonormal[0]
    left = np.linalg.norm(columns.T - basis.combine(basis.coordinates(columns.T)), axis=1)
    return bool((left <= 1e-8 * np.linalg.norm(columns, axis=0)).all())


def _same_fixed_effects(first: Fitted, second: Fitted, rows: Floats) -> bool:
    """The restricted likelihood also holds the determinant of X'X."""
    if first.rank("mean") != second.rank("mean") or not _spans(first, second, "mean", rows):
        return False
    views = [Part(fitted, "mean") for fitted in (first, second)]
    one, two = (np.linalg.slogdet(view.orthonormal[1][~view.aliased])[1] for view in views)
    return bool(abs(one - two) < 1e-6)


def _not_nested(larger: Fitted, smaller: Fitted) -> str:
    families, rows = (smaller.family.name, larger.family.name), _matching_rows(larger, smaller)
    assert rows is not None
    if smaller.family.label != larger.family.label and families not in NESTED_FAMILIES:
        return f"their families are {larger.family.label} and {smaller.family.label}"
    if smaller.family.inverse.name != larger.family.inverse.name:
        return "their links differ"
    for part in smaller.positions:
        if part not in larger.positions or not _spans(larger, smaller, part, rows):
            return f"the larger model lacks some of the smaller one's fixed effects in the {part} part"
    if larger.settings.hold and not _holds_the_same(larger, smaller):
        return "the larger model holds a parameter that the smaller one does not hold at that value"
    if smaller.design.residual is not None and larger.design.residual is None:
        return "only the smaller model has a residual structure"
    held = {(effect.part, frozenset(effect.term.grouping)) for effect in larger.effects}
    held |= {("mean", frozenset(term.grouping)) for term in [larger.design.residual] if term is not None}
    lacking = [effect.key for effect in smaller.effects if (effect.part, frozenset(effect.term.grouping)) not in held]
    return f"the larger model has no random effects of {lacking[0]}" if lacking else ""


def _holds_the_same(larger: Fitted, smaller: Fitted) -> bool:
    ours, theirs = (dict(zip(labelled_estimates(own), own.settings.hold)) for own in (larger, smaller))
    return all(np.isnan(value) or theirs.get(label) == value for label, value in ours.items())


def _n_on_bound(larger: Fitted, smaller: Fitted) -> int:
    """The variances of random effects that the smaller model does not have at all."""
    kept = {(effect.key, name) for effect in smaller.effects for name in effect.term.names}
    count = int(NESTED_FAMILIES.get((smaller.family.name, larger.family.name), False))
    for effect in larger.effects:
        variances = sum(p.effect == effect.index and p.kind == "variance" for p in effect.solution.variances.parameters)
        count += min(
            variances, len(effect.term.groups) * sum((effect.key, name) not in kept for name in effect.term.names)
        )
    return count + _n_held_at_zero(smaller) - _n_held_at_zero(larger)


def _n_held_at_zero(fitted: Fitted) -> int:
    parameters = fitted.pieces[0].solution.variances.parameters
    return sum(value == 0 and label.kind == "variance" for value, label in zip(fitted.settings.hold, parameters))
