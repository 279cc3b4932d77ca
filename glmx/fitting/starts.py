"""Starting values."""

from collections.abc import Mapping

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import At, Family
from glmx.fitting.fixed import FixedLikelihood
from glmx.fitting.newton import Point
from glmx.fitting.problem import Problem
from glmx.formula.design import Response


def predictor_unit(family: Family, response: Response) -> float:
    """A typical change of the mean's predictor, under links that leave it in the response's units."""
    if family.inverse.always_positive:
        return 1.0
    with np.errstate(all="ignore"):
        rough = family.start(response)["mean"]
        return next((float(size) for size in (np.std(rough), np.abs(rough).mean()) if 0 < size < np.inf), 1.0)


def edge_unit(problem: Problem) -> float:
    """The predictor's unit or, if it is less, the distance from the edge of the link's domain of the nearer rows."""
    family, response = problem.family, problem.design.response
    ends = [end for end in family.predictor_range if np.isfinite(end)]
    distances = [float(np.quantile(np.abs(family.start(response)["mean"] - end), 0.1)) for end in ends]
    return min([predictor_unit(family, response), *distances])


def start_coefficients(likelihood: FixedLikelihood) -> tuple[Floats, Point]:
    """Least squares on the family's rough predictors or, if that leaves the link's domain, on their averages."""
    problem = likelihood.problem
    with np.errstate(all="ignore"):
        rough = problem.family.start(problem.design.response)
        for averaged in (False, True):
            targets = {part: float(np.mean(values)) if averaged else values for part, values in rough.items()}
            x = _coefficients_near(problem, targets)
            if (point := likelihood.evaluate(x)).finite:
                return x, point
    family = problem.family
    raise GlmxError(
        f"No starting values keep every row inside the range of the {family.name} family with the "
        f"{family.inverse.name} link. Give the formula an intercept, check that any offset is on the link scale "
        f"(log(exposure), not exposure), or use link={family.default_link!r}."
    )


def _coefficients_near(problem: Problem, targets: Mapping[str, Floats | float]) -> Floats:
    x = np.zeros(problem.n_coefficients)
    if categories := problem.family.categories:
        offset = problem.predictors[0].offset
        x[: len(categories)] = targets["mean"] - (offset.mean() if offset is not None else 0.0)
        return x
    offsets = {predictor.name: predictor.offset for predictor in problem.predictors}
    for part, target in targets.items():
        block, offset = problem.blocks[part], offsets.get(part)
        x[block.coefficients] = block.basis.project(target if offset is None else target - offset)
    if "dispersion" in problem.blocks and "dispersion" not in targets:
        family, block = problem.family, problem.blocks["dispersion"]
        at = _at(problem, x)
        ratio = float(
            np.mean((family.observed(problem.design.response.values, at) - family.mean(at)) ** 2 / family.var(at))
        )
        x[block.coefficients] = block.basis.project(np.log(family.start_scale(ratio if 0 < ratio < np.inf else 1.0)))
    return x


def _at(problem: Problem, x: Floats) -> At:
    trials = problem.design.response.trials
    at = dict(zip((predictor.name for predictor in problem.predictors), problem.fixed_predictors(x)))
    return at | {"trials": 1.0 if trials is None else trials}


def start_with_effects(problem: Problem, coefficients: Floats) -> Floats:
    """From a fit without effects, whose scores are correlated within levels, to a rough fit with them."""
    kernel, link = problem.density.kernel(), problem.family.inverse
    out = kernel(problem.density.data, problem.fixed_predictors(coefficients))
    x = np.concatenate([coefficients, np.zeros(problem.n_parameters - len(coefficients))])
    variance = between = 0.0
    for effect in problem.effects:
        covariance, own = effect.covariance, effect.predictor
        scores, precisions = out[kernel.first[own]], np.abs(out[kernel.second[own, own]])
        columns = covariance.columns.T if covariance.term.structure in ("un", "diag") else covariance.columns.T[:1]
        variances, shares = np.transpose(
            [_moments(covariance.term.codes, z * scores, z * z * precisions) for z in columns]
        )
        # Undo what averaging over the effects does to a variance seen on the link scale.
        variances = (
            np.log1p(variances) if link.name == "log" else variances * (1 + link.within_unit_interval * variances / 2)
        )
        sds = np.sqrt(np.minimum(variances, 4.0))
        free = covariance.start(sds[0]).copy()
        if len(sds) > 1:
            free[free != 0] *= np.tile(sds / sds[0], covariance.n_groups)
        x[effect.parameters] = free
        if problem.predictors[own].name == "mean":
            variance, between = variance + sds @ sds, max(between, shares.sum())
    if variance and link.within_unit_interval:
        x[problem.blocks["mean"].coefficients] *= np.sqrt(1 + 0.35 * variance)
    elif variance and link.name == "log":
        x[problem.blocks["mean"].coefficients] += problem.blocks["mean"].basis.project(-min(variance, 2.0) / 2)
    if variance and (block := problem.blocks.get("dispersion")):
        x[block.coefficients] += block.basis.project(-problem.family.weight_power * np.log1p(-min(between, 0.9)))
    return x


def _moments(codes: Ints, scores: Floats, precisions: Floats) -> tuple[float, float]:
    """The variance of an effect from products of scores within its levels, and its share of the scores' variance."""
    totals, weights = np.bincount(codes, scores), np.bincount(codes, precisions)
    squares, own = scores @ scores, precisions @ precisions
    pairs = weights @ weights - own
    # Levels of one row have no pairs, so all they can show is scores larger than the family allows.
    excess = (totals @ totals - squares) / pairs if pairs > 0.1 * own else (squares - weights.sum()) / (own + 1e-100)
    # Zero is a stationary point, so stay well away from it.
    variance = max(0.25 / max(float(weights.mean()), 1.0), excess)
    return variance, min(variance * own / (squares + 1e-100), 1.0)
