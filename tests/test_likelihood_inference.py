"""Tests of variances, profile intervals, intraclass correlations, and comparisons of fits."""

import numpy as np
import pandas as pd
import pytest
from inference_data import PLOTS, REFERENCE, TRIAL, balanced, proportions
from numpy.testing import assert_allclose
from scipy import stats

import glmx
from glmx import GlmxError

REPEATED = proportions().assign(time=lambda d: d["visit"].str[-1].astype(int))
SLOPES = REPEATED.assign(y=REPEATED["y"] + REPEATED["x"] * np.repeat(np.random.default_rng(3).normal(0, 0.6, 30), 6))
CUT = stats.chi2.isf(0.05, 1)


def test_variance_components_against_lmertest():
    table = glmx.fit("y ~ A*B + x" + PLOTS, TRIAL).covtest()
    assert_allclose(table.loc[["block", "block:A"], "chi2"], REFERENCE["ranova"], rtol=1e-5)
    assert_allclose(table["p_value"], stats.chi2.sf(table["chi2"], 1) / 2)


@pytest.mark.parametrize(("family", "response"), [("normal", "y"), ("poisson", "count")])
def test_hypotheses_are_comparisons_of_fits(family, response):
    def fit(random):
        return glmx.fit(f"{response} ~ x {random}", SLOPES, family, method="laplace" if response == "count" else "reml")

    full = fit("+ (1 + x|subject)")
    slope, covariance = full.covparms.index[[2, 1]]
    smaller = [("glm", "", 3), (slope, "+ (1|subject)", 2), ("diagg", "+ (1 + x||subject)", 1)]
    for hypothesis, random, df in [*smaller, ({covariance: 0}, "+ (1 + x||subject)", 1)]:
        got, null = full.covtest(hypothesis).iloc[0], fit(random)
        assert (got["df"], got["neg2_loglik"]) == (df, pytest.approx(-2 * null.llf, abs=1e-4))
        assert got["p_value"] == pytest.approx(full.lr_test(null)["p_value"], rel=1e-3)
    got = full.covtest(slope).iloc[0]
    assert got["p_value"] == pytest.approx(stats.chi2.sf(got["chi2"], [1, 2]).mean())


def test_homogeneity_is_bartletts_statistic_and_a_contrast():
    res = glmx.fit("y ~ A", TRIAL, residual="vc(by=A)")
    df, variances = TRIAL.groupby("A")["y"].count() - 1, TRIAL.groupby("A")["y"].var()
    want = df.sum() * np.log(df @ variances / df.sum()) - df @ np.log(variances)
    contrast = pd.DataFrame([[1, -1, 0], [0, 1, -1]], columns=res.covparms.index[:3])
    table = res.covtest("homogeneity", contrast)
    assert_allclose(table[["df", "chi2", "p_value"]], [[2, want, stats.chi2.sf(want, 2)]] * 2, atol=1e-5)


def test_independence_of_residuals():
    for structure, null, df in [("ar1", None, 1), ("cs", None, 1), ("arh1", "diag(time|subject)", 1)]:
        res = glmx.fit("y ~ x", REPEATED, residual=f"{structure}(time|subject)")
        got = res.covtest("independence").iloc[0]
        assert got["neg2_loglik"] == pytest.approx(-2 * glmx.fit("y ~ x", REPEATED, residual=null).llf)
        assert got["reference"] == f"chi2({df})"


def test_pseudo_likelihood_uses_the_final_pseudo_data():
    res = glmx.fit("count ~ 1 + (1|block)", TRIAL, "poisson", method="rspl")
    eta = res.fitted.at_data()["mean"]
    weights = np.exp(eta)
    pseudo = eta + TRIAL["count"] / weights - 1
    squares = weights @ (pseudo - np.average(pseudo, weights=weights)) ** 2
    want = squares - eta.sum() + np.log(weights.sum()) + (len(eta) - 1) * np.log(2 * np.pi)
    assert res.covtest("glm").iloc[0]["neg2_loglik"] == pytest.approx(want, abs=1e-5)


def test_a_variance_at_zero():
    data = TRIAL.assign(y=TRIAL["y"] - TRIAL.groupby("block")["y"].transform("mean"))
    res = glmx.fit("y ~ 1 + (1|block)", data)
    assert res.covtest().iloc[0]["p_value"] == 1
    limits = res.profile_conf_int("var(block)").iloc[0]
    assert limits["lower"] == 0
    assert res.covtest({"var(block)": limits["upper"]}).iloc[0]["chi2"] == pytest.approx(CUT, abs=1e-3)


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_profile_intervals_against_lme4(method):
    res = glmx.fit("y ~ A*B + x" + PLOTS, TRIAL, method=method)
    got = res.profile_conf_int(["var(block:A)", "var(block)", "scale", "x"])[["lower", "upper"]].to_numpy()
    assert_allclose([*np.sqrt(got[:3]), got[3]], REFERENCE["ml_limits"], atol=1e-3)


def test_profile_intervals_of_a_poisson_model_against_lme4():
    res = glmx.fit("count ~ x + B + (1|block)", TRIAL, "poisson", method="laplace")
    got = res.profile_conf_int(["var(block)", "x"])[["lower", "upper"]].to_numpy()
    assert_allclose([np.sqrt(got[0]), got[1]], REFERENCE["laplace_limits"], atol=1e-3)


def test_a_profile_limit_is_where_an_offset_loses_enough():
    res = glmx.fit("p ~ x + (1|subject)", REPEATED, "zoab", zero="~ x")
    for limit in res.profile_conf_int("x").iloc[0, 1:]:
        held = glmx.fit("p ~ 1 + (1|subject)", REPEATED, "zoab", zero="~ x", offset=limit * REPEATED["x"])
        assert 2 * (res.llf - held.llf) == pytest.approx(CUT, abs=1e-3)


def test_separation_gives_a_one_sided_interval():
    data = pd.DataFrame({"y": [0, 0, 0, 0, 3, 5], "arm": list("aaaabb")})
    limits = glmx.fit("y ~ 0 + arm", data, "poisson").profile_conf_int("arm[a]").iloc[0]
    assert [limits["lower"], limits["upper"]] == pytest.approx([-np.inf, np.log(CUT / 8)], abs=1e-4)


def test_a_scale_at_its_limit_has_an_upper_limit():
    y = np.random.default_rng(0).binomial(20, 0.2, 60)
    res = glmx.fit("y ~ 1", {"y": y}, "negbin")
    _, lower, k = res.profile_conf_int("scale").iloc[0]
    assert lower == 0
    assert 2 * (res.llf - stats.nbinom.logpmf(y, 1 / k, 1 / (1 + k * y.mean())).sum()) == pytest.approx(CUT, abs=1e-3)
    assert res.covtest({"scale": k}).iloc[0]["chi2"] == pytest.approx(CUT, abs=1e-3)


def test_a_correlation_stays_in_its_range():
    res = glmx.fit("y ~ x", REPEATED, residual="ar1(time|subject)")
    name = res.covparms.index[0]
    estimate, lower, upper = res.profile_conf_int(name).iloc[0]
    assert 0 < lower < estimate < upper < 1
    assert_allclose([lower, upper], res.covparms_conf_int().loc[name, ["lower", "upper"]], atol=0.02)


def test_estimates_on_the_edge_of_a_structure_have_limits():
    res = glmx.fit("y ~ arm + x + ar1(0 + time|subject)", REPEATED)
    estimate, lower, upper = res.profile_conf_int("AR(1)|subject").iloc[0]
    assert [estimate, upper] == pytest.approx([1, 1], abs=1e-5)
    assert 0.5 < lower < 0.99
    res = glmx.fit("y ~ arm + x + (1 + time|subject)", REPEATED)
    assert res.profile_conf_int("UN(2,2)|subject").iloc[0]["lower"] == 0


def test_satterthwaite_limits_of_a_residual_variance_are_exact():
    res = glmx.fit("y ~ A", TRIAL)
    want = res.scale * res.df_resid / stats.chi2.isf([0.05, 0.95], res.df_resid)
    assert_allclose(res.covparms_conf_int(0.1).loc["scale", ["lower", "upper"]], want)


def test_icc():
    data = balanced(subject=15, visit=4)
    groups = data.groupby("subject")["y"]
    between, within = 4 * groups.mean().var(), groups.var().mean()
    got = glmx.fit("y ~ 1 + (1|subject)", data).icc()
    assert got.loc["subject", "icc"] == pytest.approx((between - within) / (between + 3 * within), rel=1e-5)
    res = glmx.fit("high ~ 1 + (1|subject)", data.assign(high=data["y"] > 0), "binomial")
    variance = res.cov_re["subject"].iloc[0, 0]
    assert res.icc().loc["subject", "icc"] == pytest.approx(variance / (variance + np.pi**2 / 3))
    res = glmx.fit("count ~ 1 + (1|subject)", data, "poisson")
    mean = np.exp(res.params.iloc[0] + res.cov_re["subject"].iloc[0, 0] / 2)
    assert res.icc().loc["residual", "variance"] == pytest.approx(np.log1p(1 / mean))
    assert 0 < glmx.fit("p ~ x + (1|subject)", REPEATED, "zoab").icc().loc["subject", "icc"] < 1


def test_compare_ranks_by_aic():
    fits = [glmx.fit(f"count ~ {terms}", TRIAL, "poisson") for terms in ("x", "x + (1|block)")]
    fits.append(glmx.fit("count ~ x", TRIAL.sample(frac=1, random_state=0), "negbin"))
    table = glmx.compare(*fits, names=["plain", "blocks", "negbin"])
    assert_allclose(table["aic"], sorted(fit.aic for fit in fits))
    assert table.index[0] == "blocks"
    assert table["weight"].sum() == pytest.approx(1)
    chi2, p_value, df = fits[2].compare_lr_test(fits[0])
    assert (p_value, df) == (pytest.approx(stats.chi2.sf(chi2, 1) / 2), 1)


def test_reml_fits_are_counted_alike():
    plain, mixed = (glmx.fit(f"y ~ A {random}", TRIAL) for random in ("", "+ (1|block)"))
    table = glmx.compare(plain, mixed)
    assert table.loc["fit 1", "delta_aic"] == pytest.approx(2 * (mixed.llf - plain.llf) - 2)


POSITIVE = TRIAL.assign(z=TRIAL["count"] + 1.0, gappy=TRIAL["x"].mask(TRIAL.index == 3))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("z ~ x + (1|block)", "poisson", "rspl"), ("z ~ x", "poisson", "ml"), "pseudo-data"),
        (("z ~ gappy", "poisson", "ml"), ("z ~ 1", "poisson", "ml"), "different rows"),
        (("log(z) ~ x", "normal", "ml"), ("z ~ x", "normal", "ml"), "lognormal"),
        (("z ~ x", "normal", "reml"), ("z ~ 1", "normal", "reml"), "same fixed effects"),
        (("z ~ x", "normal", "reml"), ("z ~ I(2*x)", "normal", "reml"), "coded alike"),
        (("z ~ x", "normal", "reml"), ("z ~ x", "gamma", "ml"), "method='ml'"),
        (("z ~ x", "poisson", "ml"), ("z ~ x", "gamma", "ml"), "discrete with discrete"),
        (("count ~ x", "tweedie", "ml"), ("count ~ x", "normal", "ml"), "discrete with discrete"),
    ],
)
def test_likelihoods_that_do_not_compare(first, second, message):
    fits = [glmx.fit(formula, POSITIVE, family, method=method) for formula, family, method in (first, second)]
    with pytest.raises(GlmxError, match=message):
        glmx.compare(*fits)
    with pytest.raises(GlmxError, match=message):
        fits[0].lr_test(fits[1])


def test_lr_test_needs_nested_models():
    larger, other = (glmx.fit(f"count ~ {terms}", TRIAL, "poisson") for terms in ("A + B", "x"))
    with pytest.raises(GlmxError, match="not nested"):
        larger.lr_test(other)
    with pytest.raises(GlmxError, match="larger.lr_test"):
        other.lr_test(larger)


def test_bad_hypotheses():
    res = glmx.fit("y ~ 1 + (1|block)", TRIAL)
    for hypothesis, message in [("blok", "Did you mean 'block'"), ({"var(block)": -1}, "negative"), (3, "a name")]:
        with pytest.raises(GlmxError, match=message):
            res.covtest(hypothesis)
    with pytest.raises(GlmxError, match="neither"):
        res.profile_conf_int("z")


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_a_held_variance_is_not_counted_as_estimated(method):
    mixed, formula = "y ~ x + (1|subject)", "y ~ x"
    free, held = (glmx.fit(mixed, REPEATED, method=method, hold=hold) for hold in (None, [0.0, None]))
    assert held.aic + 2 * held.llf == pytest.approx(free.aic + 2 * free.llf - 2)
    assert held.information_criteria(boundary=False)["aic"] == pytest.approx(held.aic)
    test, without = free.lr_test(held), free.lr_test(glmx.fit(formula, REPEATED, method=method))
    assert test["reference"] == without["reference"] and test["chi2"] == pytest.approx(without["chi2"])
    with pytest.raises(GlmxError, match="holds a parameter"):
        glmx.fit(f"{mixed} + visit", REPEATED, method="ml", hold=[0.5, None]).lr_test(
            glmx.fit(mixed, REPEATED, method="ml")
        )
