"""Fits that the usual engines cannot finish, against brute force and general optimisers with scipy's densities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import glmx
from glmx.fitting.laplace_adjusted import AdjustedLaplace
from glmx.fitting.newton import information_by_differences
from glmx.fitting.panels.chain import ChainPanels
from glmx.fitting.panels.nested import NestedPanels
from glmx.fitting.panels.rule import normal_means
from glmx.fitting.problem import Problem
from glmx.fitting.quadrature import nesting

SIMPLEX = {"method": "Nelder-Mead", "options": {"xatol": 1e-7, "fatol": 1e-9, "maxiter": 4000, "adaptive": True}}


def layout(seed, groups, size):
    rng = np.random.default_rng(seed)
    n = groups * size
    d = pd.DataFrame({"g": np.arange(n) // size, "x": rng.normal(size=n), "visit": np.arange(n) % size})
    return rng, d.assign(h=rng.integers(0, 5, n))


def low_counts(seed, groups=12, size=6):
    """Simulated counts whose means come near 0."""
    rng, d = layout(seed, groups, size)
    mean = 2 + 0.4 * d.x + 1.5 * rng.normal(size=groups)[d.g] + 0.8 * rng.normal(size=5)[d.h]
    return d.assign(y=rng.poisson(mean.clip(0.01)))


def problem_of(formula, d, family, link=None):
    model = glmx.GLMM.from_formula(formula, d, family, link)
    return Problem.of(model.family, model.design)


def assert_derivatives(likelihood, x, rtol=1e-5):
    point, steps = likelihood.evaluate(x), np.full(len(x), 1e-4)
    slopes = [(likelihood.evaluate(x + h).value - likelihood.evaluate(x - h).value) / 2e-4 for h in np.diag(steps)]
    np.testing.assert_allclose(point.gradient, slopes, atol=rtol * np.abs(slopes).max())
    expected = information_by_differences(lambda near: likelihood.value_and_gradient(near)[1], x, steps)
    np.testing.assert_allclose(likelihood.information(x), expected, atol=100 * rtol * np.abs(expected).max())


def test_the_rule_finds_steps_spikes_and_far_modes():
    centres, widths = np.array([0.3, -2.2, 11.0]), np.array([1e-5, 1e-2, 0.5])
    spikes = normal_means(lambda j, u: stats.norm.logpdf(u, centres[j], widths[j]), 3, 1e-9)
    np.testing.assert_allclose(spikes.log_integrals, stats.norm.logpdf(centres, 0, np.hypot(1, widths)), atol=1e-8)
    steps = normal_means(lambda j, u: special.log_ndtr((u - centres[j]) / widths[j]), 3, 1e-9)
    np.testing.assert_allclose(steps.log_integrals, special.log_ndtr(-centres / np.hypot(1, widths)), atol=1e-8)


def test_the_rule_does_not_chase_rounding():
    rng = np.random.default_rng(0)
    noisy = normal_means(lambda _, u: 1e-3 * rng.normal(size=u.shape), 1, 1e-10)
    assert len(noisy.owner) < 300 and abs(noisy.log_integrals[0]) < 1e-3


@pytest.mark.parametrize("term", ["(1 + x|g)", "(1|g/h)"])
def test_nested_panels_and_their_derivatives(term):
    rng, d = layout(1, 4, 4)
    d["y"] = rng.wald(np.exp(2 * rng.normal(size=4)[d.g]), 3.0)
    problem = problem_of(f"y ~ 1 + {term}", d, "inverse_gaussian", "log")
    likelihood = NestedPanels(problem, nesting(problem.effects), 1.0, 1e-9)
    x = np.array([0.3, -1.0, 1.5, 0.4, 0.7])[: problem.n_parameters]
    grid = np.linspace(-8, 8, 1201)
    log_weights = stats.norm.logpdf(grid) + np.log(grid[1] - grid[0])
    loads = np.hstack([e.covariance.columns @ e.covariance.root(x[e.parameters])[0] for e in problem.effects])
    eta, log_scale = problem.fixed_predictors(x)[..., None, None]
    mean, shape = (
        np.exp(eta + loads[:, 0, None, None] * grid[:, None] + loads[:, 1, None, None] * grid),
        np.exp(-log_scale),
    )
    rows, expected = stats.invgauss.logpdf(d.y.to_numpy()[:, None, None], mean / shape, scale=shape), 0.0
    for _, own in d.groupby("g"):
        leaves = [leaf.index for _, leaf in own.groupby("h" if "/" in term else "g")]
        inner = sum(special.logsumexp(rows[leaf].sum(axis=0) + log_weights, axis=1) for leaf in leaves)
        expected += special.logsumexp(inner + log_weights)
    assert likelihood.evaluate(x).value == pytest.approx(expected, abs=1e-6)
    assert_derivatives(likelihood, x)


@pytest.mark.parametrize("rho", [0.7, -0.6, 1.0])
def test_a_long_chain_matches_the_linear_model(rho):
    rng, d = layout(2, 14, 7)
    correlation = rho ** np.abs(np.subtract.outer(range(7), range(7)))
    effects = rng.multivariate_normal(np.zeros(7), correlation, 14, method="eigh")
    d = pd.concat([d, d]).sample(frac=0.6, random_state=0)
    d["y"] = d.x + effects[d.g, d.visit] + 0.7 * rng.normal(size=len(d))
    exact, res = (glmx.fit("y ~ x + ar1(0 + visit|g)", d, method=method) for method in ("ml", "quad"))
    assert res.converged and res.llf == pytest.approx(exact.llf, abs=1e-5)
    np.testing.assert_allclose(res.params, exact.params, atol=1e-4)
    np.testing.assert_allclose(res.covparms.estimate, exact.covparms.estimate, atol=1e-3)


@pytest.mark.parametrize("angle", [0.6, -1.0, np.pi / 2 - 0.05])
def test_a_chain_at_the_edge(angle):
    d = low_counts(3, 6, 3).drop([1, 5])
    problem = problem_of("y ~ x + ar1(0 + visit|g)", d, "poisson", "identity")
    x = np.array([2.0, 0.3, 0.7, angle])
    sd, rho = problem.effects[0].covariance.columns.max() * x[2], np.sin(angle)
    d["eta"], expected = problem.fixed_predictors(x)[0], 0.0
    means, weights = np.polynomial.legendre.leggauss(400)
    means, weights = 8 * (means + 1), 8 * weights
    for _, own in d.groupby("g"):
        carried, before, lag = np.ones(1), np.zeros(1), np.inf
        for row, following in zip(own.itertuples(), [*own.visit[1:], 0]):
            r, effects = rho**lag if lag < np.inf else 0.0, means - row.eta
            carried = stats.norm.pdf(effects[:, None], r * before, sd * np.sqrt(1 - r * r)) @ carried
            carried, before, lag = carried * weights * stats.poisson.pmf(row.y, means), effects, following - row.visit
        expected += np.log(carried.sum())
    assert ChainPanels(problem, 1e-4, 1e-9, 0.07).evaluate(x).value == pytest.approx(expected, abs=1e-4)
    assert_derivatives(ChainPanels(problem, 1e-2, 1e-10, 0.07), x, 1e-4)


@pytest.fixture(scope="module")
def separated():
    """In each group, the events are the rows above a threshold of its own."""
    rng, d = layout(4, 10, 5)
    d["y"] = 1 * (d.x > rng.normal(size=10)[d.g])
    return d


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_separation_by_the_effects_reaches_the_limit(separated, link):
    d = separated

    def limit(p):
        """Each group's effect must fall between its nearest event and its nearest failure."""
        cut = -(p[0] + p[1] * d.x)
        low, high = cut.where(d.y == 1, -np.inf).groupby(d.g).max(), cut.where(d.y == 0, np.inf).groupby(d.g).min()
        return -np.log(special.ndtr(high) - special.ndtr(low)).sum()

    best = optimize.minimize(limit, [0.0, 1.0], **SIMPLEX)
    res = glmx.fit("y ~ x + (1|g)", d, "binomial", link)
    assert res.converged and res.llf == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_allclose(res.params / np.sqrt(res.cov_re["g"].iloc[0, 0]), best.x, atol=5e-3)
    assert np.isinf(res.bse).all() and res.covparms.se.isna().all()
    assert "separates the response completely" in str(res.summary())
    np.testing.assert_array_equal(res.fittedvalues.round(), d.y)
    assert res.type3(test="lr").iloc[0, -1] < 1e-4


def test_a_separated_fit_is_loaded_where_it_stopped(separated, tmp_path):
    res = glmx.fit("y ~ x + (1|g)", separated, "binomial")
    res.save(tmp_path / "fit.glmx")
    loaded = glmx.load(tmp_path / "fit.glmx")
    np.testing.assert_allclose(loaded.predict(), res.predict(), atol=1e-6)
    np.testing.assert_allclose(loaded.fitted.effects[0].predictions, res.fitted.effects[0].predictions, rtol=1e-5)


def test_an_adjusted_likelihood_is_not_compared_with_another_kind():
    d = low_counts(8, 25, 8)
    adjusted = glmx.fit("y ~ x + (1|g)", d, "poisson", "identity", method="laplace")
    with pytest.raises(glmx.GlmxError, match="only one has the adjusted"):
        adjusted.lr_test(glmx.fit("y ~ x", d, "poisson", "identity"))


def test_a_precise_beta_converges_though_rounding_hides_the_last_gain():
    for seed in range(40):
        rng, d = layout(seed, 8, 10)
        mean = special.expit(0.2 * d.x - 1)
        res = glmx.fit("y ~ x", d.assign(y=rng.beta(1e6 * mean, 1e6 * (1 - mean))), "beta")
        assert res.converged and abs(res.params["x"] - 0.2) < 4.5 * res.bse["x"]


def test_variances_that_vanish_leave_the_constrained_glm():
    _, d = layout(5, 8, 5)
    d["x"], d["y"] = d.visit, np.array([0, 0, 3, 4, 9])[d.visit]
    design = np.column_stack([np.ones(len(d)), d.x])
    best = optimize.minimize(
        lambda b: -stats.poisson.logpmf(d.y, (design @ b).clip(1e-12)).sum(),
        [2.0, 0.1],
        constraints=optimize.LinearConstraint(design, 0),
        tol=1e-12,
    )
    assert (design @ best.x).min() < 1e-6
    for terms in ("(1|g)", "(1|g) + (1|h)"):
        res = glmx.fit(f"y ~ x + {terms}", d, "poisson", "identity")
        assert res.converged and res.llf == pytest.approx(-best.fun, abs=1e-5)
        np.testing.assert_allclose(res.params, best.x, atol=1e-4)
        assert not res.covparms.estimate.any() and "edge of their range" in str(res.summary())


def test_a_glm_that_is_convex_across_its_edge():
    rng, d = layout(6, 1, 150)
    d["y"] = rng.poisson(rng.gamma(1 / 8, 8 * (6 + 4 * d.x).clip(0.01)))
    res = glmx.fit("y ~ x", d, "negbin", "identity")

    def loss(p):
        size, mean = np.exp(p[2]), p[0] ** 2 + 1e-12 + p[1] ** 2 * (d.x - d.x.min())
        return -stats.nbinom.logpmf(d.y, size, size / (size + mean)).sum()

    assert res.converged and res.llf == pytest.approx(-optimize.minimize(loss, [1, 1, -1], **SIMPLEX).fun, abs=1e-5)
    assert res.fittedvalues.min() < 1e-6 and (res.bse > 0).all()


def test_the_adjusted_approximation_by_dense_algebra():
    d = low_counts(7)
    problem = problem_of("y ~ x + (1|g) + (1|h)", d, "poisson", "identity")
    x = np.array([2.5, 0.3, 1.2, 0.6])
    eta, loads = problem.fixed_predictors(x)[0], np.hstack([x[2] * np.eye(12)[d.g], x[3] * np.eye(5)[d.h]])

    def loss(u):
        if (mean := eta + loads @ u).min() <= 0:
            return 1e6
        curvature = np.eye(17) + loads.T * (1 / mean + 0.05 * (d.y == 0).to_numpy() / mean**2) @ loads
        return (u @ u + np.linalg.slogdet(curvature)[1]) / 2 - stats.poisson.logpmf(d.y, mean).sum()

    likelihood = AdjustedLaplace(problem)
    assert likelihood.evaluate(x).value == pytest.approx(-optimize.minimize(loss, np.zeros(17)).fun, abs=1e-6)
    assert_derivatives(likelihood, x, 1e-4)


def test_the_adjusted_fit_is_near_the_exact_one_and_refits_alike(tmp_path):
    d = low_counts(8, 25, 8)
    exact, res = (glmx.fit("y ~ x + (1|g)", d, "poisson", "identity", method=m) for m in ("quad", "laplace"))
    assert res.converged and res.method == "laplace" and any("expected curvature" in note for note in res.notes)
    assert res.llf == pytest.approx(exact.llf, abs=0.05 * d.g.nunique())
    assert (np.abs(res.params - exact.params) < 1.5 * exact.bse).all()
    np.testing.assert_allclose(res.covparms.estimate, exact.covparms.estimate, rtol=0.1)
    np.testing.assert_allclose(res.bse, exact.bse, rtol=0.2)
    assert res.fittedvalues.min() > 0 and res.type3(test="lr").notna().all(axis=None)
    res.save(tmp_path / "fit")
    pd.testing.assert_series_equal(glmx.load(tmp_path / "fit").params, res.params)


def test_an_adjusted_fit_pickles():
    res = glmx.fit("y ~ x + (1|g)", low_counts(8), "poisson", "identity", method="laplace")
    assert res.fitted.pieces[0].solution.adjusted
    again = pickle.loads(pickle.dumps(res))
    pd.testing.assert_frame_equal(again.covparms_conf_int(), res.covparms_conf_int())
    pd.testing.assert_series_equal(again.predict(), res.predict())


def test_holding_a_variance_keeps_the_word_that_the_fit_is_adjusted():
    res = glmx.fit("y ~ x + (1|g)", low_counts(8), "poisson", "identity", method="laplace", hold=[1.0])
    assert res.converged and any("expected curvature" in note for note in res.notes)
    assert res.fitted.pieces[0].solution.engine == "adjusted"
