import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from prediction_cases import CASES, data, fit
from scipy import integrate, special, stats

import glmx
from glmx import GlmxError
from glmx.inference.predictions.integrals import Law, expectations
from glmx.inference.predictions.points import data_points
from glmx.inference.predictions.quantities import Quantity
from glmx.symbolic import functions as f
from glmx.symbolic.expression import symbol


def trials(name):
    return {"trials": "n"} if "/" in CASES[name][0] else {}


def inputs(name):
    return trials(name) | ({"weights": "w"} if "weights" in CASES[name][1] else {})


def average(function, sd):
    return integrate.quad(lambda u: function(sd * u) * stats.norm.pdf(u), -9, 9, epsabs=1e-13, limit=400)[0]


@pytest.mark.parametrize("sd", [0.0, 0.3, 1.0, 5.0, 15.0])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_averages_match_adaptive_integration(link, sd):
    mean, eta = glmx.families.get_family("binomial", link).inverse.mean, np.linspace(-6, 6, 7)
    (found,) = expectations([mean(symbol("eta") + sd * symbol("u"))], {"eta": eta}, {"u": Law(density=max(sd, 1))})
    assert_allclose(found, [average(lambda b, e=e: mean(e + b), sd) for e in eta], rtol=1e-7, atol=1e-11)


def test_many_rows_are_as_accurate_as_few():
    rng = np.random.default_rng(0)
    rows = {"eta": rng.normal(0, 2, 30_000), "sd": rng.uniform(0.5, 3, 30_000)}
    rows["eta"][5] = np.nan
    value, laws = [f.expit(symbol("eta") + symbol("sd") * symbol("u"))], {"u": Law(density=3)}
    few = expectations(value, {name: own[:500] for name, own in rows.items()}, laws)[0]
    assert_allclose(expectations(value, rows, laws)[0][:500], few, rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_marginal_moments_and_probabilities_match_simulation(name):
    res, new, n = fit(name), data().iloc[:6], 2000
    sampler, rng = res.sampler(), np.random.default_rng(3)
    draws = np.array([sampler.draw(rng)[:6] for _ in range(n)])
    prediction = res.get_prediction(new, effects="marginal", **inputs(name))
    for y in (0, 0.4, 1, 3)[:: 2 if res.fitted.categories else 1]:
        for expected, hits in ((prediction.cdf(y), draws <= y), (prediction.probability(y), draws == y)):
            assert (abs(hits.mean(axis=0) - expected) <= 4.2 * np.sqrt(expected * (1 - expected) / n) + 1 / n).all()
    values = draws[..., None] == np.arange(len(res.family.levels)) if res.fitted.categories else draws
    values = values / new.n.to_numpy() if trials(name) else values
    mean, variance = (res.predict(new, own, "marginal", **inputs(name)).to_numpy() for own in ("mean", "variance"))
    assert (abs(values.mean(axis=0) - mean) < 4.2 * np.sqrt(variance / n)).all()
    squares = (values - mean) ** 2
    assert (abs(squares.mean(axis=0) - variance) < 5 * squares.std(axis=0) / np.sqrt(n)).all()


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1].get("family") != "multinomial"])
@pytest.mark.parametrize("effects", ["conditional", "marginal"])
def test_quantiles_invert_the_predictive_distribution(name, effects):
    res = fit(name)
    prediction = res.get_prediction(data().iloc[[7]], effects=effects, **inputs(name))
    for p in (0.03, 0.6, 0.97):
        y = prediction.quantile(p).item()
        below, mass = prediction.cdf(y).item(), prediction.probability(y).item()
        assert below - mass - 1e-6 <= p <= below + 1e-6


@pytest.mark.parametrize(
    "name", ["binomial", "negbin", "inflated", "zoab_sequential", "poisson_laplace", "ordinal", "four_levels"]
)
def test_marginal_errors_are_the_delta_method_on_the_full_information(name):
    fitted = pickle.loads(pickle.dumps(fit(name).fitted))
    points, coefficients, variance = data_points(fitted).take(slice(3)), fitted.coefficients, 0

    def mean_at(piece, x):
        solution, problem = piece.solution, piece.solution.problem
        fitted.coefficients = coefficients + piece.transform @ (x - solution.x)[: problem.n_coefficients]
        solution.effect_covariances = [
            own.covariance.matrix(own.covariance.natural(x[own.parameters])[0]) for own in problem.effects
        ]
        return Quantity(fitted, points, "mean", "marginal").value.ravel()

    for piece in fitted.pieces:
        x = piece.solution.x
        slopes = np.array([(mean_at(piece, x + h) - mean_at(piece, x - h)) / 2e-4 for h in 1e-4 * np.eye(len(x))])
        variance += np.einsum("pr,pq,qr->r", slopes, piece.solution.joint_covariance, slopes)
        mean_at(piece, x)
    se = fit(name).get_prediction(data().iloc[:3], effects="marginal").se
    assert_allclose(se.to_numpy().ravel(), np.sqrt(variance), rtol=1e-4)


def test_zoab_marginal_mean_is_the_product_of_its_parts():
    res, row = fit("zoab_sequential"), data().iloc[[0]]
    sd = {key: np.sqrt(matrix.iloc[0, 0]) for key, matrix in res.cov_re.items()}
    mu, zero, one = (
        average(lambda b, which=which: special.expit(res.predict(row, which, "zero").item() + b), sd[key])
        for which, key in (("linear", "g"), ("linear_zero", "zero_g"), ("linear_one", "one_g"))
    )
    assert_allclose(res.predict(row, effects="marginal"), (1 - zero) * ((1 - one) * mu + one), rtol=1e-8)


def test_many_unordered_levels_are_averaged_over_all_their_effects():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    frame = pd.DataFrame({"g": g, "y": (rng.normal(0, 1.5, (30, 7))[g] + rng.gumbel(size=(600, 7))).argmax(axis=1)})
    res = glmx.fit("y ~ (1|g)", frame, "multinomial", "glogit")
    sd = np.sqrt([matrix.iloc[0, 0] for matrix in res.cov_re.values()])
    etas = res.params.to_numpy() + sd * stats.qmc.MultivariateNormalQMC(np.zeros(6), seed=0).random(2**16)
    expected = special.softmax(np.column_stack([etas, np.zeros(len(etas))]), axis=1).mean(axis=0)
    mean, variance = (res.get_prediction(frame.iloc[:1], which, "marginal") for which in ("mean", "variance"))
    p = mean.predicted
    assert_allclose(p, [expected], atol=2e-4)
    assert_allclose(p.sum(axis=1), 1, atol=1e-7)
    assert_allclose(mean.probability(range(7)), p, atol=1e-7)
    assert_allclose(variance.predicted, p * (1 - p), atol=1e-7)
    assert_allclose(variance.se, mean.se * abs(1 - 2 * p), rtol=1e-4)


def test_t_intercepts_are_averaged_with_their_tails():
    res, row = fit("heavy_tails"), data().iloc[[0]]
    eta, scale = res.predict(row, "linear", "zero").item(), np.sqrt(res.cov_re["g"].iloc[0, 0])
    exact = integrate.quad(lambda u: special.expit(eta + scale * u) * stats.t.pdf(u, 4), -np.inf, np.inf)[0]
    assert_allclose(res.predict(row, effects="marginal"), exact, rtol=1e-7)
    with pytest.raises(GlmxError, match="no population-averaged mean"):
        glmx.fit("poisson ~ x + t(1|g, df=4)", data(), "poisson").predict(effects="marginal")


def test_lognormal_marginal_mean_with_a_large_spread():
    frame = data().assign(y=lambda d: d.gamma * np.exp(np.random.default_rng(0).normal(0, 6, 24))[d.g])
    res = glmx.fit("y ~ x + (1|g)", frame, "lognormal")
    expected = np.exp(res.predict(which="linear", effects="zero") + (res.scale + res.cov_re["g"].iloc[0, 0]) / 2)
    assert_allclose(res.predict(effects="marginal"), expected, rtol=1e-8)


def test_ordinary_regression_matches_statsmodels():
    frame, formula = data(), "normal ~ x + a"
    ours = (
        glmx.fit(formula, frame, weights="w").get_prediction(frame.iloc[:9], weights="w").summary_frame(0.1, obs=True)
    )
    theirs = smf.wls(formula, frame, weights=frame.w).fit().get_prediction(frame.iloc[:9], weights=frame.w[:9].values)
    theirs = theirs.summary_frame(0.1)
    assert_allclose(ours[theirs.columns], theirs, rtol=1e-8)


def test_array_glm_matches_statsmodels():
    frame = data()
    X, family = sm.add_constant(frame[["x", "visit"]]), sm.families.Poisson()
    ours = glmx.GLM(frame.poisson, X, family, exposure=frame.n).fit(ddfm="none")
    theirs = sm.GLM(frame.poisson, X, family, exposure=frame.n).fit(tol=1e-12)
    expected = theirs.get_prediction(X[:5], exposure=frame.n[:5].values).summary_frame()
    for new in (X[:5], X[:5].to_numpy(), X[:5].iloc[:, ::-1]):
        found = ours.get_prediction(new, exposure=frame.n[:5].values).summary_frame()
        assert_allclose(found[expected.columns], expected, rtol=1e-6)
    chances = ours.get_prediction(X[:5], exposure=2).probability([0, 2.5, 3])
    assert_allclose(chances, stats.poisson.pmf([0, 2.5, 3], ours.predict(X[:5], exposure=2).values[:, None]))
    with pytest.raises(GlmxError, match="has an offset"):
        ours.predict(X)
    with pytest.raises(GlmxError, match="needs 3 columns"):
        ours.predict(np.ones((2, 2)), offset=0)


def test_array_glmm_predicts_as_its_formula_does():
    frame = data()
    X = sm.add_constant(frame[["x"]])
    res = glmx.GLMM(frame.normal, X, frame.g, exog_re=X).fit()
    for effects in ("conditional", "marginal"):
        found = res.get_prediction(X, effects=effects, groups=frame.g, exog_re=X).summary_frame(obs=True)
        assert_allclose(found, fit("slopes").get_prediction(effects=effects).summary_frame(obs=True), rtol=1e-5)
    with pytest.raises(GlmxError, match="need groups="):
        res.predict(X, exog_re=X)


@pytest.mark.parametrize("name", CASES)
def test_new_rows_in_any_order_match_the_rows_of_the_fit(name):
    new = data().sample(20, random_state=0)
    for which in ("mean", "variance"):
        found = fit(name).predict(new, which, **inputs(name))
        assert found.index.equals(new.index)
        assert_allclose(found, fit(name).predict(which=which).loc[new.index], rtol=1e-9)


def test_known_clusters_match_the_mixed_model_equations():
    res, frame = fit("crossed"), data()
    X, Z = res.model.exog, np.hstack([pd.get_dummies(frame[name], dtype=float) for name in "gh"])
    G = np.repeat([res.cov_re[name].iloc[0, 0] for name in "gh"], [24, 8])
    W = np.hstack([X, Z])
    C = np.linalg.inv(W.T @ W / res.scale + np.diag(np.r_[0, 0, 1 / G]))
    new = pd.DataFrame({"x": [1.0, 1.0], "g": [3, 99], "h": [5, 5]})
    rows = np.zeros((2, 34))
    rows[:, [0, 1, 31]], rows[0, 5] = 1, 1
    table = res.get_prediction(new).summary_frame(obs=True)
    variance = np.diag(rows @ C @ rows.T) + [0, G[0]]
    assert_allclose(table["mean"], rows @ C @ W.T @ frame.normal / res.scale, rtol=1e-6)
    assert_allclose(table["mean_se"] ** 2, variance, rtol=1e-6)
    margin = stats.t.ppf(0.975, table["df"]) * np.sqrt(variance + res.scale)
    assert_allclose(table["obs_ci_upper"] - table["mean"], margin, rtol=1e-6)
    assert table["note"].tolist() == ["", "new or missing g"]


def test_new_and_missing_clusters_are_never_taken_for_known_ones():
    res, new = fit("poisson"), pd.DataFrame({"x": 0.0, "a": "p", "g": [23, 99, None]})
    with pytest.warns(UserWarning, match="2 of 3 rows"):
        found = res.predict(new)
    at_zero = res.predict(new.drop(columns="g"), effects="zero")
    assert found[1] == found[2] == at_zero[0] != found[0]
    assert (found.name, at_zero.name) == ("mean (conditional)", "mean (effects at zero)")
    assert_allclose(res.get_prediction(new).cdf(3)[1:], res.get_prediction(new, effects="marginal").cdf(3)[1:])
    with pytest.raises(GlmxError, match='effects="marginal"'):
        res.predict(new.drop(columns="g"))


def test_rows_without_a_prediction_say_why():
    frame = data().assign(b=lambda d: np.where(d.g % 2, "u", "v")).query("not (a == 'r' and b == 'v')")
    res = glmx.fit("poisson ~ a * b + x + (1|g)", frame, "poisson")
    new = pd.DataFrame({"a": ["r", "p", "r"], "b": ["v", "v", "u"], "x": [0, np.nan, 0]})
    with pytest.warns(UserWarning, match="not estimable"):
        assert res.predict(new, effects="marginal").isna().tolist() == [True, True, False]
    table = res.get_prediction(new, effects="marginal").summary_frame(obs=True)
    assert table["note"].tolist() == ["not estimable", "a missing value or an empty cell", ""]
    assert table.drop(columns="note").isna().sum(axis=1).tolist() == [7, 7, 0]
    assert res.get_prediction(new.iloc[:0], effects="marginal").summary_frame(obs=True).empty


@pytest.mark.parametrize(
    "name, call, message",
    [
        ("poisson", lambda res, new: res.predict(new.assign(a="s")), "'s'"),
        ("poisson", lambda res, new: res.predict(new, which="mode"), "no which='mode'"),
        ("poisson", lambda res, new: res.predict(new, effects="fixed"), "Unknown effects"),
        ("poisson", lambda res, new: res.predict(new, re_form=None), "Unknown keyword"),
        ("poisson", lambda res, new: res.predict(offset=1), "describes new rows"),
        ("poisson", lambda res, new: res.predict(new, trials=3), "does not apply"),
        ("poisson", lambda res, new: res.get_prediction(new).summary_frame(95), "between 0 and 1"),
        ("poisson", lambda res, new: res.simulate(0), "whole number"),
        ("poisson", lambda res, new: res.simulate(10**8), "limit"),
        ("binomial", lambda res, new: res.get_prediction(new).prediction_interval(), "trials="),
        ("arh1", lambda res, new: res.get_prediction(new[["x", "a"]]).prediction_interval(), "residual variance"),
        ("zoab", lambda res, new: res.predict(new.assign(x=[-1e3, 0, 1e3])), "sequential"),
        ("nominal", lambda res, new: res.get_prediction(new).quantile(0.5), "Unordered"),
        ("ordinal", lambda res, new: res.get_prediction(new).probability(7), "not a value"),
    ],
)
def test_bad_input_is_named(name, call, message):
    with pytest.raises(GlmxError, match=message):
        call(fit(name), data().iloc[:3])


def test_a_link_with_an_edge_has_a_marginal_mean_only_far_from_it():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    near = pd.DataFrame({"g": g, "y": rng.gamma(20, 1 / 20 / rng.uniform(0.2, 2, 30)[g])})
    res = glmx.fit("y ~ (1|g)", near, "gamma", "inverse")
    assert any("log link" in note for note in res.notes)
    with pytest.raises(GlmxError, match="no population-averaged mean"):
        res.predict(effects="marginal")
    assert res.get_prediction(near.iloc[:2]).summary_frame(obs=True).notna().all(axis=None)
    res = glmx.fit("y ~ (1|g)", near.assign(y=rng.poisson(rng.normal(20, 0.7, 30)[g] ** 2)), "poisson", "sqrt")
    assert not res.notes
    assert_allclose(res.predict(effects="marginal"), res.params.iloc[0] ** 2 + res.cov_re["g"].iloc[0, 0], rtol=1e-8)


def test_sharp_counts_in_widely_spread_clusters():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    frame = pd.DataFrame({"g": g, "y": rng.poisson(np.exp(rng.normal(8, 1.5, 30))[g])})
    res = glmx.fit("y ~ (1|g)", frame, "poisson")
    eta, sd, y = res.params.iloc[0], np.sqrt(res.cov_re["g"].iloc[0, 0]), 20_000
    grid = np.log(y) + np.linspace(-0.1, 0.1, 2001)
    exact = integrate.trapezoid(stats.poisson.pmf(y, np.exp(grid)) * stats.norm.pdf(grid, eta, sd), grid)
    assert_allclose(res.get_prediction(frame.iloc[:1], effects="marginal").probability(y), exact, rtol=1e-6)


def test_simulation_is_seeded_and_keeps_or_redraws_the_effects():
    res = fit("poisson")
    assert res.simulate(3, seed=1).equals(res.simulate(3, seed=1))
    draws = res.simulate(1500, seed=2, effects="fitted")
    assert draws.index.equals(data().index)
    assert (abs(draws.mean(axis=1) - res.fittedvalues) < 4.2 * np.sqrt(res.fittedvalues / 1500)).all()
    sampler, rng = res.sampler(), np.random.default_rng(0)
    others = np.array([sampler.draw(rng, np.array([3.0, 0, 0, 0]), [np.zeros((1, 1, 1))]) for _ in range(100)])
    assert_allclose([others.mean(), others.var()], np.exp(3), rtol=0.04)
    assert set(fit("ordinal").simulate(seed=0)[0].cat.categories) == {0, 1, 2}


def test_simulation_follows_correlated_residuals():
    res = glmx.fit("normal ~ x", data().sample(frac=0.9, random_state=1), residual="ar1(visit|g)")
    rows = data().loc[res.fittedvalues.index].query("g < 2")
    rho = res.covparms.query("kind == 'correlation'")["estimate"].item()
    expected = np.equal.outer(*[rows.g.values] * 2) * rho ** abs(np.subtract.outer(*[rows.visit.values] * 2))
    assert_allclose(res.simulate(4000, seed=0).loc[rows.index].T.corr(), expected, atol=0.06)


def test_simulation_honours_frequencies_and_weights():
    frame = data().assign(share=lambda d: d.events / d.n)
    assert glmx.fit("poisson ~ x", frame, "poisson", freq="w").simulate().index.value_counts().eq(frame.w).all()
    weighted = glmx.fit("share ~ x", frame, "binomial", weights="n")
    counted = glmx.fit("events/n ~ x", frame, "binomial")
    assert_allclose(weighted.simulate(seed=0)[0] * frame.n, counted.simulate(seed=0)[0])
    assert_allclose(weighted.residuals(), counted.residuals(), atol=1e-5)


@pytest.mark.parametrize("residual", ["scale", "ar1(visit|g)"])
def test_a_variance_alone_is_not_simulated(residual):
    res = glmx.fit("negbin ~ x", data(), "poisson", residual=residual)
    factor = res.covparms["estimate"].iloc[-1]
    assert_allclose(res.predict(data(), "variance"), factor * res.predict())
    for call in (res.simulate, res.get_prediction().prediction_interval, res.residuals):
        with pytest.raises(GlmxError, match="needs a distribution"):
            call()


def hard(shared, name):
    case = json.loads((shared / "hard" / f"{name}.json").read_text())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return glmx.fit(data=pd.read_csv(shared / "hard" / case["data"]), **case["call"]), case["more"]


def test_huge_variance(shared):
    res, more = hard(shared, "binary_pairs_huge_variance")
    assert_allclose(res.predict({"x": [0, 1]}, effects="marginal"), list(more["marginal_mean"].values()), rtol=1e-4)


def test_unseen_cluster_with_an_offset(shared):
    res, more = hard(shared, "missing_values_new_levels")
    right = more["prediction"]
    new = pd.DataFrame([right["newdata"], right["newdata"] | {"g": "g029"}])
    assert_allclose(res.predict(new, effects="zero"), right["at_zero_random_effect"], rtol=1e-4)
    assert_allclose(res.predict(new, effects="marginal"), right["marginal_mean"], rtol=1e-4)
    prediction = res.get_prediction(new)
    assert prediction.prediction_interval(plug_in=True).to_numpy().tolist() == [right["plugin_interval95"]] * 2
    assert_allclose(prediction.cdf(17), right["cdf_at_upper"], rtol=1e-5)
    assert (prediction.notes == "new or missing g").all()
    with pytest.raises(GlmxError, match="trt"):
        res.predict(new.assign(trt="c"))


def test_no_marginal_mean_under_the_inverse_link(shared):
    res, _ = hard(shared, "gamma_inverse_link_negative")
    assert any("negative means" in note and "log link" in note for note in res.notes)
    with pytest.raises(GlmxError, match="link='log'"):
        res.predict(effects="marginal")


def test_separated_rows_have_no_wald_limits(shared):
    res, _ = hard(shared, "separation_all_zero_treatment")
    table = res.get_prediction({"trt": ["a", "d"]}, effects="marginal", trials=20).summary_frame(obs=True)
    assert np.isfinite(table.loc[0, "mean_se"]) and table.loc[1, "mean_se"] == np.inf
    assert table.loc[1, "obs_ci_upper"] == 0 and "separated" in table.loc[1, "note"]


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize("kind", [None, pd.DataFrame, dict])
def test_predictions_pickle_before_and_after_use(family, kind):
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"x": rng.normal(size=60), "g": np.arange(60) % 6, "y": rng.poisson(4, 60)})
    new = kind and kind({"x": [0.5, -1.0], "g": [2, 99]})
    prediction = glmx.fit("y ~ np.exp(x) + (1|g)", rows, family).get_prediction(new)
    fresh, table = pickle.dumps(prediction), prediction.summary_frame(obs=True)
    for saved in (fresh, pickle.dumps(prediction)):
        pd.testing.assert_frame_equal(pickle.loads(saved).summary_frame(obs=True), table)
