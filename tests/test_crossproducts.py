"""REML and ML from cross-products against dense algebra and closed forms."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dense_effects import central_differences, dense_design, dense_root, overspecified, simulated
from scipy import linalg

from glmx.covariance import GSide
from glmx.errors import GlmxError
from glmx.fitting import crossproducts
from glmx.fitting.crossproducts import fit_crossproducts
from glmx.fitting.linear import LinearModel
from glmx.formula.build import build_design

DATA = simulated()
SLOPES = "normal ~ x + z + (1 + x|plot) + (1|rater) + (1|block)"
MODELS = {
    "reml": (SLOPES, {}),
    "ml": (SLOPES, {"reml": False}),
    "weights": (SLOPES, {"variances": DATA.w.to_numpy()}),
    "fixed scale": (SLOPES, {"variances": 0.4 * DATA.w.to_numpy(), "free_scale": False}),
    "autoregressive": ("normal ~ x + ar1(0 + C(time)|block) + (1|plot)", {}),
    "compound": ("normal ~ x + cs(0 + C(time)|block) + (0 + x|plot)", {}),
    "by group": ("normal ~ x + un(1 + x|plot, by=half) + (1|rater)", {}),
    "no coefficients": ("normal ~ 0 + (1|plot)", {}),
}


def model_of(formula, data=DATA, **options):
    design = build_design(formula, data)
    mean = design.parts["mean"]
    return LinearModel(design.response.values, mean.matrix, tuple(map(GSide, mean.random)), **options)


def dense(model, x, unit):
    """The log-likelihood, V, and G in the user's units."""
    root = unit * linalg.block_diag(*(dense_root(e, x[own]) for e, own in zip(model.effects, model.slices)))
    spread = np.hstack([dense_design(effect) for effect in model.effects]) @ root
    v = spread @ spread.T + np.diag(((unit * x[-1]) ** 2 if model.free_scale else 1) / model.weights)
    factor = linalg.cho_factor(v)
    solved = linalg.cho_solve(factor, model.X)
    precision = model.X.T @ solved
    residuals = model.y - model.X @ np.linalg.solve(precision, solved.T @ model.y)
    determinants = 2 * np.log(np.diag(factor[0])).sum() + model.reml * np.linalg.slogdet(precision)[1]
    value = -(model.df * np.log(2 * np.pi) + determinants + residuals @ linalg.cho_solve(factor, residuals)) / 2
    return value, v, root @ root.T


@pytest.mark.parametrize("name", MODELS)
def test_against_dense_algebra(name):
    formula, options = MODELS[name]
    model, rng = model_of(formula, **options), np.random.default_rng(1)
    fit = pickle.loads(pickle.dumps(fit_crossproducts(model)))
    value, v, g = dense(model, fit.x, fit.unit)
    inverse = np.linalg.inv(v)
    assert fit.converged
    assert fit.loglik == pytest.approx(value, abs=1e-9)
    assert fit.chi_square == pytest.approx(fit.residuals @ inverse @ fit.residuals)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(model.X.T @ inverse @ model.X), atol=1e-12)
    np.testing.assert_allclose(fit.coefficients, fit.covariance @ model.X.T @ inverse @ model.y, atol=1e-11)
    np.testing.assert_allclose(fit.solve(DATA[["x", "w"]].to_numpy()), inverse @ DATA[["x", "w"]], atol=1e-11)

    assert np.abs(fit.gradient(fit.x)).max() < 1e-4
    assert np.linalg.eigvalsh(fit.information).min() > 0
    elsewhere = fit.x + rng.uniform(0, 0.2, len(fit.x))
    expected = central_differences(lambda x: dense(model, x, fit.unit)[0], elsewhere)
    np.testing.assert_allclose(fit.gradient(elsewhere), expected, atol=1e-6)

    z = np.hstack([dense_design(effect) for effect in model.effects])
    gain = g @ z.T @ inverse
    np.testing.assert_allclose(np.concatenate([own.ravel() for own in fit.effects]), gain @ fit.residuals, atol=1e-11)
    moves = [own.reshape(own.shape[0] * own.shape[1], -1) for own in fit.effect_errors.sensitivity]
    np.testing.assert_allclose(np.concatenate(moves), -gain @ model.X, atol=1e-11)
    codes = [rng.integers(-1, len(effect.term.levels), 40) for effect in model.effects]
    rows = [rng.normal(size=(40, effect.size)) for effect in model.effects]
    new = np.hstack(list(map(dense_design, model.effects, codes, rows)))
    expected = np.diag(new @ (g - gain @ z @ g) @ new.T)
    np.testing.assert_allclose(fit.effect_errors.conditional_variance(codes, rows), expected, atol=1e-11)


def test_frequencies_are_repeated_rows():
    counted = fit_crossproducts(model_of(SLOPES, freq=DATA.copies.to_numpy(float), variances=DATA.w.to_numpy()))
    repeated = DATA.loc[DATA.index.repeat(DATA.copies)].reset_index()
    written = fit_crossproducts(model_of(SLOPES, repeated, variances=repeated.w.to_numpy()))
    assert counted.loglik == pytest.approx(written.loglik, abs=1e-8)
    np.testing.assert_allclose(counted.natural, written.natural, atol=1e-6)


@pytest.mark.parametrize(
    ("shift", "times", "variance"), [(1e9, 1, 1), (0, 1e-9, 1), (0, 1e9, 1), (0, 1, 1e-10), (0, 1, 1e10)]
)
def test_units_change_nothing(shift, times, variance):
    model = model_of(SLOPES)
    plain = fit_crossproducts(model)
    moved = fit_crossproducts(replace(model, y=shift + times * model.y, variances=np.full(len(DATA), float(variance))))
    assert moved.loglik == pytest.approx(plain.loglik - model.df * np.log(times), abs=1e-5)
    np.testing.assert_allclose(moved.natural[:-1] / times**2, plain.natural[:-1], atol=1e-6)
    np.testing.assert_allclose(moved.covariance / times**2, plain.covariance, atol=1e-7)


def one_way(ratio, groups=30, size=4, seed=2):
    rng = np.random.default_rng(seed)
    y = np.sqrt(ratio) * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size))
    return y, pd.DataFrame({"y": y.ravel(), "g": np.arange(groups).repeat(size), "x": rng.normal(size=y.size)})


@pytest.mark.parametrize("ratio", [1, 1e4, 1e8, 1e12, 1e16, 5e16, 1e17])
def test_balanced_one_way_gives_the_analysis_of_variance(ratio):
    y, data = one_way(ratio)
    fit = fit_crossproducts(model_of("y ~ 1 + (1|g)", data))
    within = y.var(axis=1, ddof=1).mean()
    assert fit.converged
    np.testing.assert_allclose(fit.natural, [y.mean(axis=1).var(ddof=1) - within / 4, within], rtol=1e-5)
    assert fit.covariance[0, 0] == pytest.approx(y.mean(axis=1).var(ddof=1) / 30, rel=1e-5)


@pytest.mark.parametrize("ratio", [1e8, 1e12])
def test_a_huge_ratio_gives_the_regression_within_groups(ratio):
    _, data = one_way(ratio)
    fit = fit_crossproducts(model_of("y ~ x + (1|g)", data))
    x, y = (data[name] - data.groupby("g")[name].transform("mean") for name in "xy")
    slope = x @ y / (x @ x)
    assert fit.converged
    assert fit.coefficients[1] == pytest.approx(slope, abs=1e-4)
    assert fit.scale == pytest.approx(((y - slope * x) ** 2).sum() / 89, rel=1e-5)


def test_a_zero_variance_is_reached_exactly_and_left_when_the_data_change():
    y, data = one_way(1)
    model = model_of("y ~ 1 + (1|g)", data)
    flat = replace(model, y=(y - 0.9 * y.mean(axis=1, keepdims=True)).ravel())
    at_zero = fit_crossproducts(flat)
    assert at_zero.converged
    assert at_zero.natural[0] == 0
    assert at_zero.scale == pytest.approx(flat.y.var(ddof=1))
    assert fit_crossproducts(flat, at_zero).natural[0] == 0
    np.testing.assert_allclose(fit_crossproducts(model, at_zero).natural, fit_crossproducts(model).natural, rtol=1e-6)


def test_a_correlation_of_one_is_reached_exactly():
    rng = np.random.default_rng(3)
    x, noise = np.array([-1.5, -0.5, 0.5, 1.5]), rng.normal(size=(25, 4))
    noise -= 0.9 * (noise.mean(axis=1, keepdims=True) + np.outer(noise @ x, x) / 5)
    y = rng.normal(size=(25, 1)) * (2 + x) + noise
    data = pd.DataFrame({"y": y.ravel(), "x": np.tile(x, 25), "g": np.arange(25).repeat(4)})
    fit = fit_crossproducts(model_of("y ~ x + (1 + x|g)", data))
    first, both, second = fit.natural[:3]
    assert fit.converged
    assert both / np.sqrt(first * second) == pytest.approx(1, abs=1e-14)
    assert "limit" in fit.boundary[1][0]


@pytest.mark.parametrize("seed", range(4))
def test_nearly_singular_covariances_take_few_steps(seed):
    model = model_of("normal ~ a * b + (a * b|subject) + (a * b|item)", overspecified(seed))
    fit = fit_crossproducts(model)
    assert fit.converged
    assert fit.iterations < 30
    assert fit.loglik == pytest.approx(dense(model, fit.x, fit.unit)[0], abs=1e-9)
    assert np.abs(fit.gradient(fit.x)).max() < 1e-3
    assert np.linalg.eigvalsh(fit.information).min() > -1e-3


def test_a_start_with_other_columns_and_weights_changes_nothing():
    earlier = fit_crossproducts(model_of(SLOPES))
    model = model_of(SLOPES, DATA.assign(x=DATA.x + DATA.w), variances=DATA.w.to_numpy())
    warm, cold = fit_crossproducts(model, earlier), fit_crossproducts(model)
    assert warm.profile.sums.layout.fill is earlier.profile.sums.layout.fill
    np.testing.assert_allclose(warm.natural, cold.natural, atol=1e-6)


@pytest.mark.parametrize("terms", ["(1|plot) + (1|twin)", "(1|row)"])
def test_variances_that_cannot_be_told_apart_are_noted(terms):
    fit = fit_crossproducts(model_of(f"normal ~ x + {terms}", DATA.assign(twin=-DATA["plot"], row=DATA.index)))
    simpler = fit_crossproducts(model_of("normal ~ x + (1|plot)"))
    assert fit.converged
    assert len(fit.notes) == 1
    assert not simpler.notes
    if "twin" in terms:
        assert fit.loglik == pytest.approx(simpler.loglik, abs=1e-8)


@pytest.mark.parametrize("name", [*MODELS, "repeated term"])
def test_steps_in_the_variances_reach_the_same_maximum(name, monkeypatch):
    formula, options = MODELS.get(name, ("normal ~ x + (1|plot) + (1 + x|plot)", {}))
    model = model_of(formula, **options)
    usual = fit_crossproducts(model)
    monkeypatch.setattr(crossproducts, "MANY_EFFECTS", 0)
    fit = fit_crossproducts(model)
    assert fit.converged
    assert fit.loglik == pytest.approx(usual.loglik, abs=1e-8)
    np.testing.assert_allclose(fit.covariance, usual.covariance, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_many_levels_with_no_variance_take_few_steps_to_the_analysis_of_variance(seed):
    rng, blocks = np.random.default_rng(seed), 8_000
    y = rng.normal(size=(blocks, 1, 1)) + rng.normal(size=(blocks, 3, 2))
    rows = np.arange(y.size)
    data = pd.DataFrame({"y": y.ravel(), "block": rows // 6, "plot": rows // 2})
    fit = fit_crossproducts(model_of("y ~ 1 + (1|block) + (1|plot)", data))
    within, plots = y.var(axis=2, ddof=1).mean(), 2 * y.mean(axis=2).var(axis=1, ddof=1).mean()
    if plots < within:
        within = plots = (3 * within + 2 * plots) / 5
    expected = [y.mean(axis=(1, 2)).var(ddof=1) - plots / 6, (plots - within) / 2, within]
    np.testing.assert_allclose(fit.variances.values, expected, atol=1e-6)
    assert fit.iterations <= 3


def test_an_exact_fit_is_refused():
    with pytest.raises(GlmxError, match="reproduce the response exactly"):
        fit_crossproducts(model_of("I(2 * x + 1) ~ x + (1|plot)"))
