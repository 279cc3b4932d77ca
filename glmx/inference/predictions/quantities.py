"""A family's quantities at given points, with the random effects predicted, at zero or averaged out."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from glmx.arrays import Bools, Floats, Ints
from glmx.errors import GlmxError, suggestion
from glmx.families.base import At, Family
from glmx.fitted import Fitted
from glmx.inference.predictions import race
from glmx.inference.predictions.integrals import Law, expectations
from glmx.inference.predictions.parameters import covariance_derivatives, from_coefficients
from glmx.inference.predictions.points import Points
from glmx.inference.predictions.predictors import (
    Predictor,
    linear,
    mean_reach,
    predictors,
    sources,
    spread,
    tail_factor,
)
from glmx.options import check_choice
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Expr, Value, depends_on, derivative, evaluate, symbol

EFFECTS = ("conditional", "zero", "marginal")
ENTRIES_AT_ONCE = 2**19
# A slope that separation has all but taken to 0.
NO_SAY = 1e-6


def formulas(family: Family, at: At) -> dict[str, Any]:
    """Each quantity as an expression, or for a categorical response as a dict of them by label."""
    if not family.categories:
        return family.quantities(at) | {f"linear_{part}": at[part] for part in family.parts[1:]}
    etas = {label: at[f"mean{j}"] for j, label in enumerate(family.categories)}
    levels, link = family.levels, family.inverse  # type: ignore[attr-defined]
    more = {}
    if family.shares_slopes:
        below = [link.mean(eta) for eta in etas.values()]
        shares = [upper - lower for lower, upper in zip([0.0, *below], below)]
        mean = dict(zip(levels, [*shares, link.complement(etas[family.categories[-1]])]))
        more["cumulative"] = dict(zip(levels, below))
    else:
        total = f.log1p_sum_exp(*etas.values())
        mean = {level: f.exp(etas.get(str(level), 0.0) - total) for level in levels}
    linear = {level: etas[str(level)] for level in levels if str(level) in etas}
    return {"mean": mean, "linear": linear, "variance": {k: p * (1 - p) for k, p in mean.items()}, **more}


def _as_slice(positions: Ints) -> Ints | slice:
    """Adding into a slice is several times faster than into the same positions."""
    return slice(positions[0], positions[-1] + 1) if len(positions) and (np.diff(positions) == 1).all() else positions


class Quantity:
    """`which` at `points`. Results have a row a point; where there are `labels`, a second axis runs over them."""

    def __init__(self, fitted: Fitted, points: Points, which: str = "mean", effects: str = "zero") -> None:
        check_choice("effects", effects, EFFECTS)
        self.fitted, self.points, self.which = fitted, points, which
        self.effects = effects if fitted.effects else "zero"
        self._is_linear = str(which).startswith("linear")
        self._averaged = self.effects == "marginal" and not self._is_linear
        every = predictors(fitted)
        at = {"trials": symbol("trials")} | {predictor.name: self._symbol(predictor) for predictor in every}
        offered = formulas(fitted.family, at)
        if which not in offered:
            raise GlmxError(f"The {fitted.family.name} family has no which={which!r}. {suggestion(which, offered)}")
        self.labels = tuple(offered[which]) if fitted.categories else None
        self._formulas = list(offered[which].values()) if fitted.categories else [offered[which]]
        self._means = []
        if which == "variance":
            self._formulas = [formula * symbol("extra scale") for formula in self._formulas]
        if which == "variance" and self.effects == "marginal":
            # The law of total variance. The centre's own derivative adds nothing in expectation.
            self._means = list(offered["mean"].values()) if fitted.categories else [offered["mean"]]
            pairs = enumerate(zip(self._formulas, self._means))
            self._formulas = [within + (mean - symbol(f"centre {j}")) ** 2 for j, (within, mean) in pairs]
        self.predictors = [p for p in every if any(depends_on(formula, [p.name]) for formula in self._formulas)]
        found = (source for predictor in self.predictors for source in sources(fitted, predictor))
        self._sources = list(dict.fromkeys(found)) if self._averaged else []
        self._races = race.is_race(fitted.family, len(self._sources))
        if self._races:
            self._formulas = race.winning_densities(fitted.family, at)
        if self._races and self._means:
            # p (1 - p) is its own tangent at the centre, and the densities' sum integrates to 1.
            self._means, centres = self._formulas, [symbol(f"centre {j}") for j in range(len(self._means))]
            self._formulas = [(1 - 2 * c) * p + c * c * sum(self._means) for c, p in zip(centres, self._means)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Expressions do not pickle, and are quick to make again."""
        return Quantity, (self.fitted, self.points, self.which, self.effects)

    def _symbol(self, predictor: Predictor) -> Expr:
        own = sources(self.fitted, predictor) if self._averaged else []
        return sum((symbol(f"sd of {s.name}") * symbol(s.name) for s in own), symbol(predictor.name))

    @cached_property
    def etas(self) -> dict[str, Floats]:
        """The linear predictors that the quantity reads."""
        return {p.name: linear(self.fitted, self.points, p, self.effects == "conditional") for p in self.predictors}

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = self.etas | {"trials": self.points.trials, "extra scale": self.points.extra_scale}
        inputs |= {f"sd of {s.name}": spread(self.fitted, self.points, s) for s in self._sources}
        if self._means:
            centres = self._average(self._means, inputs, self._laws)
            inputs |= {f"centre {j}": centre for j, centre in enumerate(centres)}
        return inputs

    @cached_property
    def _laws(self) -> dict[str, Law]:
        laws, link = {}, self.fitted.family.inverse
        mean = sources(self.fitted, predictors(self.fitted)[0])
        for source in self._sources:
            sd = float(np.nanmax(spread(self.fitted, self.points, source), initial=0))
            # Logits and logs have features about a unit wide; other links have the response's units.
            laws[source.name] = Law(
                df=source.df, density=max(sd, 1) if link.always_positive or source not in mean else 1
            )
        if "mean" in self.etas and mean and self._sources:
            reach = mean_reach(self.fitted, self.points, self.etas["mean"], 1 + (self.which == "variance"))
            laws[mean[0].name] = replace(laws[mean[0].name], reach=reach)
        return laws

    def _average(self, values: list[Value], inputs: dict[str, Any], laws: dict[str, Law]) -> Any:
        if self._races:
            return race.over_time(self.fitted.family, values, inputs, laws)
        return expectations(values, inputs, laws)

    def _expect(self, values: list[Value], laws: dict[str, Law] | None = None) -> Floats:
        """(value, row)"""
        if not len(self.points):
            return np.zeros((len(values), 0))
        if self._sources:
            found = self._average(values, self._inputs, laws or self._laws)
        else:
            found = evaluate(values, self._inputs)
        return np.stack([np.broadcast_to(own, len(self.points)) for own in found])

    def _shaped(self, values: Floats) -> Floats:
        return values[0] if self.labels is None else np.moveaxis(values, 0, 1)

    @cached_property
    def value(self) -> Floats:
        if not self._is_linear and not self.fitted.categories:
            # A predictor that the quantity does not read is NaN, which is never refused.
            self.fitted.family.check_predictors(dict.fromkeys(self.fitted.positions, np.nan) | self.etas)
        values = self._expect(self._formulas)
        if self._sources and (self.fitted.categories or self.which in ("zero", "one") or self._is_share):
            # An average may be off by a rounding error, which must not carry it out of range.
            values = values.clip(0, 1)
        return self._shaped(values)

    @property
    def _is_share(self) -> bool:
        return self.which in ("mean", "mu") and self.fitted.family.mean_range == (0, 1)

    @cached_property
    def slopes(self) -> dict[str, Floats]:
        """(formula, row) for each predictor, each source's variance, and its degrees of freedom."""
        names = [predictor.name for predictor in self.predictors] + [f"sd of {s.name}" for s in self._sources]
        found = self._expect([derivative(formula, name) for name in names for formula in self._formulas])
        slopes = dict(zip(names, np.split(found, len(names)))) if names else {}
        for source in self._sources:
            sd = self._inputs[f"sd of {source.name}"]
            slopes[source.name] = slopes.pop(f"sd of {source.name}") / np.where(sd == 0, np.inf, 2 * sd)
            if source.df < np.inf:
                law, step = self._laws[source.name], 1e-3 * source.df
                up, down = (self._laws | {source.name: replace(law, df=law.df + h)} for h in (step, -step))
                change = self._expect(self._formulas, up) - self._expect(self._formulas, down)
                slopes[f"df of {source.name}"] = change / (2 * step)
        return slopes

    def settled(self, estimable: dict[str, Bools], finite: dict[str, Bools]) -> Bools:
        """Rows where one part's limit leaves the inestimable parts no say, as p0 = 1 leaves mu none."""
        at_limit, needed = np.zeros((2, len(self.points)), dtype=bool)
        for predictor in self.predictors:
            at_limit |= estimable[predictor.part] & ~finite[predictor.part]
            needed |= ~estimable[predictor.part] & ~(np.abs(self.slopes[predictor.name][0]) < NO_SAY)
        return at_limit & ~needed

    def fixed_gradient(self, rows: slice = slice(None)) -> Floats:
        """In the coefficients with the effects held still: the linear function to ask for degrees of freedom."""
        return self._shaped(self._fixed_gradient(rows, len(self.fitted.names)))

    def _fixed_gradient(self, rows: slice, size: int) -> Floats:
        gradient = np.zeros((len(self._formulas), len(range(len(self.points))[rows]), size))
        for predictor in self.predictors:
            matrix = self.points.matrices[predictor.part][rows]
            gradient[..., _as_slice(predictor.positions)] += self.slopes[predictor.name][:, rows, None] * matrix
        return gradient

    def gradient(self, rows: slice = slice(None)) -> Floats:
        """In the parameters, on the last axis. Predicted effects move with the coefficients."""
        fitted, points = self.fitted, self.points.take(rows)
        size = len(fitted.names) + sum(len(piece.solution.variances.values) for piece in fitted.pieces)
        gradient = self._fixed_gradient(rows, size)
        for k, slope in self._effect_slopes.items():
            effect, own = fitted.effects[k], points.term(k)
            levels, places = np.unique(own.codes, return_inverse=True)
            sensitivities = effect.solution.effect_errors.sensitivity[effect.index][levels].swapaxes(0, 1)
            for column, moves in zip(own.matrix.T, sensitivities @ self._from_coefficients[effect.part]):
                weights = slope[:, rows] * column * (own.codes >= 0)
                gradient[..., : len(fitted.names)] += weights[..., None] * moves[places]
        for source in self._sources:
            for k in source.effects:
                places, derivatives = covariance_derivatives(fitted, fitted.effects[k])
                for place, matrices in zip(places, derivatives):
                    gradient[..., place] += self.slopes[source.name][:, rows] * points.term(k).quadratic(matrices)
                for place in places[len(derivatives) :] if source.df < np.inf else ():
                    gradient[..., place] += self.slopes[f"df of {source.name}"][:, rows]
        return self._shaped(gradient)

    @cached_property
    def _from_coefficients(self) -> dict[str, Floats]:
        parts = {self.fitted.effects[k].part for k in self._effect_slopes}
        return {part: from_coefficients(self.fitted.piece_of(part).transform) for part in parts}

    @cached_property
    def _effect_slopes(self) -> dict[int, Floats]:
        """(formula, row) for each predicted random term that the quantity reads."""
        slopes: dict[int, Any] = {}
        for predictor in self.predictors if self.effects == "conditional" else ():
            for k in predictor.effects:
                slopes[k] = slopes.get(k, 0.0) + self.slopes[predictor.name]
        return slopes

    def effect_variance(self, of_new: bool = True) -> Floats:
        """What predicted effects add to the variance at known parameters; for a new cluster, their whole variance."""
        fitted, slopes = self.fitted, self._effect_slopes
        variance = np.zeros((len(self._formulas), len(self.points)))
        for k, slope in slopes.items():
            own, effect = self.points.term(k), fitted.effects[k]
            if of_new and (own.codes < 0).any():
                tails = tail_factor(effect.df)
                variance += slope**2 * np.where(own.codes < 0, tails * own.quadratic(effect.covariance), 0.0)
        for piece in fitted.pieces:
            terms = {k: self.points.term(k) for k in slopes if fitted.effects[k].solution is piece.solution}
            for j in range(len(variance)) if terms else ():
                codes = [np.full(len(self.points), -1) for _ in piece.solution.effects]
                rows = [np.zeros((len(self.points), own.shape[1])) for own in piece.solution.effects]
                for k, own in terms.items():
                    index = fitted.effects[k].index
                    codes[index], rows[index] = own.codes, own.matrix * slopes[k][j][:, None]
                variance[j] += piece.solution.effect_errors.conditional_variance(codes, rows)
        return self._shaped(variance)

    def chunks(self) -> list[slice]:
        """Runs of rows whose gradients are of modest size."""
        step = max(ENTRIES_AT_ONCE // (len(self._formulas) * max(len(self.fitted.names), 16)), 1)
        return [slice(start, start + step) for start in range(0, max(len(self.points), 1), step)]

    def parameter_variance(self, covariance: Floats) -> Floats:
        """By the delta method, from `parameter_covariance`."""
        variances = []
        for rows in self.chunks():
            gradient = self.gradient(rows)
            # A parameter that is not read may have no error.
            used = (gradient != 0).any(axis=tuple(range(gradient.ndim - 1)))
            gradient = gradient if used.all() else gradient.compress(used, axis=-1)
            variances.append(np.einsum("...p,...p->...", gradient @ covariance[np.ix_(used, used)], gradient))
        return np.maximum(np.concatenate(variances), 0)

    def errors(self, covariance: Floats) -> Floats:
        """Standard errors, with the error of predicted effects. NaN where a negative variance leaves none."""
        variance = self.parameter_variance(covariance) + self.effect_variance()
        return np.sqrt(np.where(variance < 0, np.nan, variance))
