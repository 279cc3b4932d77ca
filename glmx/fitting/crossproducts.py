"""REML and ML for Gaussian models whose covariance comes from random effects alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitting.crossproducts_start import moment_start, unit_start
from glmx.fitting.crossproducts_sums import CrossProducts, Profile
from glmx.fitting.effects import CurvatureErrors
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.newton import Point, information_by_differences, unmoved
from glmx.fitting.peaks import highest_peak
from glmx.fitting.solution import EffectErrors
from glmx.fitting.sparse import Rooted, layout_of, maximize_covariances
from glmx.fitting.variance_steps import climb_in_variances, suits_variance_steps

# A parameter is put on a bound that is this near, in its term's units, if the log-likelihood loses under `SNAP_LOSS`.
SNAP_DISTANCES = (1e-2, 1e-4, 1e-6)
SNAP_LOSS = 1e-8
# As a share of the smallest standard deviation.
SMALL_MOVE = 0.01
# With fewer, an evaluation costs less than working out a step in the variances.
MANY_EFFECTS = 20_000


@dataclass(frozen=True, eq=False)
class CrossProductFit(LinearFit):
    """`sizes` holds the typical sizes of the effects' free parameters, and `average` their average information."""

    profile: Profile
    sizes: Floats
    snapped: bool
    average: Floats

    @property
    def notes(self) -> tuple[str, ...]:
        """Parameters that cannot be told apart make the average information singular, which is cheap to rule out."""
        scaled = self.average * self.sizes * self.sizes[:, None]
        identified = not lapack.dpotrf(scaled - 1e-4 * np.diag(1 + scaled.diagonal()))[1]
        return self.boundary[1] if identified else super().notes

    def value(self, x: Floats) -> float:
        sd = x[-1] if self.model.free_scale else 1.0
        scale, profile = (self.unit * sd) ** 2, self.profile.sums.at(x[: len(self.sizes)], 1 / sd)
        if profile is None:
            return -np.inf
        best = profile.best_scale
        return profile.loglik - (profile.rss * (1 / scale - 1 / best) + self.model.df * np.log(scale / best)) / 2

    def gradient(self, x: Floats) -> Floats:
        model = self.model
        sd = x[-1] if model.free_scale else 1.0
        scale, profile = (self.unit * sd) ** 2, self.profile.sums.at(x[: len(self.sizes)], 1 / sd)
        if profile is None:
            return np.full(len(x), np.nan)
        slopes = profile.slopes(scale)
        gradient = profile.factor.gradient(slopes)
        if not model.free_scale:
            return gradient
        through_factor = sum(np.vdot(slope, block) for slope, block in zip(slopes, profile.factor.blocks))
        return np.append(gradient, (profile.rss / scale - model.df - through_factor) / sd)

    @cached_property
    def information(self) -> Floats:
        sizes = np.append(self.sizes, 1.0)[: len(self.x)]
        return information_by_differences(self.gradient, self.x, 1e-4 * np.maximum(np.abs(self.x), 0.1 * sizes))

    def solve(self, matrix: Floats) -> Floats:
        sums, factor = self.profile.sums, self.profile.factor
        residuals = np.array(matrix.T, dtype=float, order="C")
        fitted = np.zeros((len(residuals), sums.layout.size))
        for _ in range(1 + self.profile.cancels):
            change = self.profile.system.solve(factor.times(sums.from_rows(residuals), transpose=True) - fitted)
            sums.take_effects(residuals, factor.times(change))
            fitted += change
        return (residuals * (self.model.weights / self.unit**2)).T

    @cached_property
    def standard_effects(self) -> list[Floats]:
        effects, layout = self.profile.factor.times(self.profile.u), self.profile.sums.layout
        return [layout.part(effects, t).T for t in range(len(layout.terms))]

    @cached_property
    def effect_errors(self) -> EffectErrors:
        transforms = [effect.transform for effect in self.model.effects]
        return CurvatureErrors(self.profile.system, self.profile.fitted[:-1], transforms, self.unit**2)


def fit_crossproducts(model: LinearModel, start: LinearFit | None = None, at: Floats | None = None) -> LinearFit:
    """For a model with effects and without `residual`, `dispersion` or `nobound`.

    A `start` from this engine with the same terms gives its parameters and its symbolic work. With `at`, there is no
    search: that is the fit's `theta`.
    """
    if not model.effects or model.residual is not None or model.dispersion is not None or model.nobound:
        raise ValueError("Cross-products fit only models with bounded random effects and independent residuals.")
    earlier = start if isinstance(start, CrossProductFit) and _same_terms(start.model, model) else None
    if earlier:
        layout = earlier.profile.sums.layout.with_columns([effect.columns.T for effect in model.effects])
    sums = CrossProducts(model, layout if earlier else layout_of(model.effects))
    with np.errstate(all="ignore"):
        free, sizes = _warm_start(earlier) if earlier else moment_start(sums)
        objective = _Objective(sums, sizes)
        in_axes = partial(_Objective, sums, sizes)
        climb = partial(maximize_covariances, objective, in_axes, model.effects, tolerance=_tolerance(model, 1e-5))
        z = free / sizes
        if at is not None:
            optimum = unmoved(objective, model.free(at, np.sqrt(at[-1]) if model.free_scale else 1.0)[: len(z)] / sizes)
        elif sums.layout.size > MANY_EFFECTS and suits_variance_steps(model.effects):
            # The last step is as good near a variance of zero as elsewhere, so it may be a longer one.
            near = climb_in_variances(objective, model.effects, z, _tolerance(model, 1e-3))
            optimum = near if near.converged else climb(near.x)
        else:
            optimum = climb(z)
        if not earlier and at is None:
            optimum = highest_peak(climb, free / sizes, optimum, list(zip(model.effects, model.slices)))
        found, profile = _snap(sums, optimum.x, sizes, optimum.point)
    scale = profile.best_scale
    return CrossProductFit(
        model=model,
        x=np.append(found * sizes, 1.0) if model.free_scale else found * sizes,
        unit=float(np.sqrt(scale)),
        coefficients=sums.least_squares + profile.shift,
        covariance=scale * profile.unscaled_covariance,
        loglik=profile.loglik,
        chi_square=profile.rss / scale,
        converged=optimum.converged,
        iterations=optimum.iterations,
        profile=profile,
        sizes=sizes,
        snapped=found is not optimum.x,
        average=objective.average,
    )


def _same_terms(first: LinearModel, second: LinearModel) -> bool:
    """Whether the effects have the same levels and structures, whatever their columns hold."""
    return len(first.effects) == len(second.effects) and all(
        a is b
        or (
            (a.term.structure, a.size, a.n_free, len(a.term.levels))
            == (b.term.structure, b.size, b.n_free, len(b.term.levels))
            and np.array_equal(a.term.codes, b.term.codes)
            and np.array_equal(a.group_of_level, b.group_of_level)
        )
        for a, b in zip(first.effects, second.effects)
    )


def _tolerance(model: LinearModel, most: float) -> float:
    """A step divides the squared error by about the number of levels, and one follows the last evaluation."""
    levels = min(len(effect.term.levels) / effect.n_groups for effect in model.effects)
    return min(max(1e-11 * levels**1.5, 1e-10), most)


class _Objective:
    """The profile likelihood of the free parameters over their `sizes`. Small moves keep the average information."""

    def __init__(self, sums: CrossProducts, sizes: Floats, roots: Sequence[Rooted] = ()) -> None:
        self.sums, self.sizes, self.roots = sums, sizes, roots
        self._diagonal = unit_start(sums.model) != 0
        self._z = self.average = np.full(len(sizes), np.nan)
        self._last: tuple[bytes, Point] | None = None

    @property
    def linear_information(self) -> Floats:
        return self.average * self.sizes * self.sizes[:, None]

    def __call__(self, z: Floats) -> Point:
        if self._last is None or self._last[0] != z.tobytes():
            self._last = z.tobytes(), self._evaluate(z)
        return self._last[1]

    def _evaluate(self, z: Floats) -> Point:
        sizes, profile = self.sizes, self.sums.at(z * self.sizes, roots=self.roots)
        if profile is None:
            return Point(-np.inf, np.zeros(len(z)), np.eye(len(z)))
        if not np.abs(z - self._z).max() < SMALL_MOVE * np.abs(z[self._diagonal]).min():
            self._z, self.average = z, profile.average_information()
        factor, slopes = profile.factor, profile.slopes(profile.best_scale)
        information = factor.information(self.average, slopes) * sizes * sizes[:, None]
        return Point(profile.loglik, factor.gradient(slopes) * sizes, information, profile.noise)


def _snap(sums: CrossProducts, z: Floats, sizes: Floats, best: Point) -> tuple[Floats, Profile]:
    model = sums.model
    for distance in SNAP_DISTANCES:
        snapped = np.concatenate([effect.snap(z[own], distance) for effect, own in zip(model.effects, model.slices)])
        if np.array_equal(snapped, z):
            break
        profile = sums.at(snapped * sizes)
        if profile is not None and profile.loglik > best.value - SNAP_LOSS - best.noise:
            return snapped, profile
    profile = sums.at(z * sizes)
    if profile is None:
        raise GlmxError(
            "The model leaves no residual variation that can be told from rounding. Check that the response varies "
            "within the levels of the random effects, or use fewer effects."
        )
    return z, profile


def _warm_start(earlier: CrossProductFit) -> tuple[Floats, Floats]:
    """Every bound is a stationary point, so a start moves off it."""
    sizes = earlier.sizes
    free = earlier.x[: len(sizes)]
    if earlier.snapped:
        free = free + 0.02 * (unit_start(earlier.model) * sizes - free)
    return free, sizes
