"""The public interface: invariances, results, and errors."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmx

X = "female + age + tooth_type"


@pytest.fixture(scope="module")
def teeth():
    return glmx.datasets.load("periodontal_simulated")


def fit(data, **options):
    return glmx.fit(f"y ~ {X} + (1|subject)", data, **{"family": "zoab", "zero": "~ age", "one": "~ female"} | options)


@pytest.fixture(scope="module")
def res(teeth):
    return fit(teeth)


@pytest.mark.parametrize("ends", ["separate", "sequential", "multinomial"])
def test_zoab_likelihood_is_the_papers(teeth, ends):
    res = fit(teeth, ends=ends)
    p, y = res.params, teeth.y.to_numpy()
    a, b = np.exp(p.zero_Intercept + p.zero_age * teeth.age), np.exp(p.one_Intercept + p.one_female * teeth.female)
    zero, one = {
        "separate": (a / (1 + a), b / (1 + b)),
        "sequential": (a / (1 + a), b / (1 + b) / (1 + a)),
        "multinomial": (a / (1 + a + b), b / (1 + a + b)),
    }[ends]
    inside, grid = (y > 0) & (y < 1), np.linspace(-8, 8, 321)
    mu = special.expit((res.model.exog @ res.fe_params)[:, None] + np.sqrt(res.cov_re["subject"].iloc[0, 0]) * grid)
    rows = stats.beta.logpdf(np.where(inside, y, 0.5)[:, None], mu * res.scale, (1 - mu) * res.scale) * inside[:, None]
    subjects = pd.DataFrame(rows).groupby(teeth.subject).sum().to_numpy()
    masses = np.log(np.where(y == 0, zero, np.where(y == 1, one, 1 - zero - one))).sum()
    assert res.llf == pytest.approx(masses + np.log(np.exp(subjects) @ stats.norm.pdf(grid) * 0.05).sum(), abs=1e-4)
    assert res.aic == pytest.approx(-2 * res.llf + 2 * 12) and res.bic == pytest.approx(-2 * res.llf + 12 * np.log(290))


def test_row_order_labels_and_units_change_nothing(teeth, res):
    changed = teeth.sample(frac=1, random_state=0)
    changed = changed.assign(subject="s" + (changed.subject * 7919 % 1009).astype(str), age=1e9 + 1e6 * changed.age)
    other = fit(changed)
    assert other.llf == pytest.approx(res.llf, abs=1e-6)
    for name in ("age", "zero_age"):
        assert 1e6 * other.params[name] == pytest.approx(res.params[name], rel=1e-5)
        assert 1e6 * other.bse[name] == pytest.approx(res.bse[name], rel=1e-4)


def test_mirroring_the_response_swaps_the_ends(teeth, res):
    mirrored = fit(teeth.assign(y=1 - teeth.y), zero="~ female", one="~ age")
    assert mirrored.llf == pytest.approx(res.llf, abs=1e-6)
    assert mirrored.params["one_age"] == pytest.approx(res.params["zero_age"])
    np.testing.assert_allclose(mirrored.fe_params, -res.fe_params, atol=1e-6)


def test_frequencies_repeat_rows(teeth):
    counts = np.random.default_rng(0).integers(1, 4, len(teeth))
    weighted, repeated = fit(teeth, freq=counts), fit(teeth.loc[teeth.index.repeat(counts)])
    assert weighted.nobs == repeated.nobs
    pd.testing.assert_series_equal(weighted.fit_statistics(), repeated.fit_statistics(), rtol=1e-6)
    pd.testing.assert_frame_equal(weighted.coef_table(), repeated.coef_table(), rtol=1e-3)


@pytest.mark.parametrize(("family", "link"), [("gamma", "inverse"), ("gamma", "identity"), ("normal", "log")])
@pytest.mark.parametrize("unit", [1e-7, 1e8])
def test_the_responses_units_change_nothing(family, link, unit):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"g": np.repeat(np.arange(20), 6), "x": rng.random(120)})
    d["y"] = rng.gamma(30, (3 + d.x + 0.4 * rng.normal(size=20)[d.g]) / 30)
    plain, scaled = (glmx.fit("y ~ x + (1|g)", d.assign(y=d.y * k), family, link) for k in (1, unit))
    assert scaled.converged and scaled.llf == pytest.approx(plain.llf - 120 * np.log(unit), abs=1e-5)
    assert scaled.tvalues["x"] == pytest.approx(plain.tvalues["x"], rel=1e-4)


def test_arrays_give_the_formulas_fit(teeth, res):
    parts = {f"exog_{part}": res.model.design.parts[part].matrix for part in ("zero", "one")}
    other = glmx.GLMM(teeth.y, res.model.exog, groups=teeth.subject, family="zoab", **parts).fit()
    np.testing.assert_allclose(other.params, res.params, atol=1e-7)
    np.testing.assert_allclose(other.bse, res.bse, rtol=1e-5)


def test_an_absent_end_costs_nothing(teeth):
    res = fit(teeth[teeth.y < 1])
    assert not res.params.index.str.startswith("one_").any() and any("no ones" in note for note in res.notes)
    assert res.aic == pytest.approx(-2 * res.llf + 2 * 10)


def test_aliased_columns_are_marked(teeth, res):
    twin = glmx.fit(f"y ~ {X} + I(2 * age - female) + (1|subject)", teeth, "zoab", zero="~ age", one="~ female")
    assert twin.aliased == ["I(2 * age - female)"] and "aliased" in str(twin.summary())
    assert twin.params[twin.aliased].eq(0).all() and twin.bse[twin.aliased].isna().all()
    assert (twin.llf, twin.aic) == pytest.approx((res.llf, res.aic))
    with pytest.raises(glmx.GlmxError, match="not estimable"):
        twin.t_test("I(2 * age - female) = 0")


def test_powers_of_a_year_are_not_mistaken_for_aliases():
    rng = np.random.default_rng(2)
    d = pd.DataFrame({"t": np.tile(np.arange(1995.0, 2025), 4), "y": rng.poisson(5, 120)})
    raw, centred = (glmx.fit(f"y ~ I({t}) + I({t}**2) + I({t}**3)", d, "poisson") for t in ("t", "(t - 2010)"))
    assert not raw.aliased and raw.llf == pytest.approx(centred.llf, abs=1e-6)
    assert raw.tvalues.iloc[-1] == pytest.approx(centred.tvalues.iloc[-1], rel=1e-5)


@pytest.mark.parametrize("level", ["a", "c"])
def test_separation_names_the_level_and_keeps_the_rest(level):
    rng = np.random.default_rng(3)
    d = pd.DataFrame({"trt": np.tile(list("abc"), 40), "g": np.repeat(np.arange(10), 12), "x": rng.normal(size=120)})
    d["y"] = rng.poisson(np.exp(0.5 + 0.6 * rng.normal(size=10)[d.g])) * (d.trt != level)
    res, rest = (glmx.fit("y ~ trt + x + (1|g)", own, "poisson") for own in (d, d[d.trt != level]))
    assert res.converged and any(f"trt = {level}" in note for note in res.notes)
    assert (res.llf, res.params["x"], res.bse["x"]) == pytest.approx(
        (rest.llf, rest.params["x"], rest.bse["x"]), rel=1e-4
    )
    assert np.isinf(res.bse["trt[T.c]"]) and np.isnan(res.pvalues["trt[T.c]"])


def test_a_variance_of_zero_is_a_valid_fit():
    d = pd.DataFrame({"g": np.repeat(np.arange(12), 4), "y": np.tile([1, 2, 4, 3], 12)})
    res, plain = glmx.fit("y ~ 1 + (1|g)", d, "negbin"), glmx.fit("y ~ 1", d, "poisson")
    assert res.converged and res.cov_re["g"].iloc[0, 0] == 0
    assert any("variance of g" in note for note in res.notes) and any("no overdispersion" in note for note in res.notes)
    assert (res.llf, res.bse["Intercept"]) == pytest.approx((plain.llf, plain.bse["Intercept"]))


def test_a_fit_that_stops_early_says_so(teeth):
    with pytest.warns(ConvergenceWarning):
        res = fit(teeth, maxiter=1)
    assert not res.converged and "DID NOT CONVERGE" in str(res.summary()) and "NOT CONVERGED" in repr(res)


def test_statsmodels_tools(res):
    assert isinstance(res, LikelihoodModelResults)
    single = res.t_test("age = 0")
    assert (single.tvalue.item(), single.pvalue.item()) == pytest.approx((res.tvalues["age"], res.pvalues["age"]))
    np.testing.assert_allclose(single.conf_int()[0], res.conf_int().loc["age"])
    both = ["age", "zero_age"]
    chi2 = res.params[both] @ np.linalg.solve(res.cov_params().loc[both, both], res.params[both])
    assert res.wald_test("age = 0, zero_age = 0", use_f=False).statistic == pytest.approx(chi2)
    plain = res.model.fit(ddfm="residual")
    assert plain.f_test("age = 0, zero_age = 0").statistic == pytest.approx(chi2 / 2)
    assert "P>|t|" in str(res.t_test(np.eye(len(res.params))))
    assert f"{res.params['zero_age']:.4f}" in summary_col([res, res], stars=True).as_text()


@pytest.mark.skipif(int(pd.__version__.split(".")[0]) < 3, reason="Earlier, an edit reaches every view of a Series.")
def test_editing_a_dict_of_series_after_the_fit_changes_no_mean():
    rng = np.random.default_rng(0)
    data = {"y": pd.Series(rng.normal(size=30)), "x": pd.Series(rng.normal(size=30)), "a": pd.Series(list("uvw") * 10)}
    expected, res = str(glmx.fit("y ~ x + a", data).lsmeans("a")), glmx.fit("y ~ x + a", data)
    data["x"][:] = 7.0
    assert str(res.lsmeans("a")) == expected


def test_results_pickle_and_do_not_change(res, tmp_path):
    before = str(res.summary())
    params = res.params
    params.iloc[0] = 99
    (tmp_path / "fit").write_bytes(pickle.dumps(res))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).summary())"
    printed = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "fit"], capture_output=True, text=True, check=True
    )
    assert printed.stdout.strip() == before


def test_labels_stay_text_in_html(teeth):
    res = glmx.fit("y ~ tooth_type", teeth.replace({"molar": "<script>"}).replace({"canine": "!"}), "zoab")
    assert "&lt;script&gt;" in res.summary().as_html() and "<script>" not in res.summary().as_html()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ age", {"family": "beta"}, r"\d+ zeros and \d+ ones.*zoab"),
        ("age ~ y", {"family": "zoab"}, "age is out of range.*Divide percentages"),
        ("female ~ age", {"family": "zoab"}, "binomial"),
        ("y ~ age", {"family": "gamma"}, "above 0"),
        ("I(-y) ~ age", {"family": "poisson"}, "0 or more"),
        ("age ~ y", {"family": "binomial"}, "events/trials"),
        ("y ~ age", {"family": "zoba"}, "Did you mean 'zoab'"),
        ("y ~ age", {"link": "logti"}, "Did you mean 'logit'"),
        ("y ~ age", {"family": "zoab", "ends": "both"}, "sequential"),
        ("y ~ age", {"ends": "sequential"}, "does not apply"),
        ("y ~ age", {"one": "~ age"}, "no one part"),
        ("y ~ age", {"family": "zoab", "zero": "~ (1|subject)"}, "sequential.*multinomial"),
        ("y ~ age", {"family": "zoab", "dispersion": "~ (1|subject)"}, "Random effects can enter"),
        ("y ~ age + (1|subject)", {"family": "zoab", "method": "reml"}, "quad"),
        ("y ~ age + (1|subject)", {"family": "zoab", "method": "laplace", "qpoints": 5}, "qpoints"),
        ("y ~ age + (1|subject)", {"family": "zoab", "qpoints": 0}, "whole number"),
    ],
)
def test_bad_input_names_the_cause(teeth, formula, options, message):
    with pytest.raises(glmx.GlmxError, match=message):
        glmx.fit(formula, teeth, **options)


def test_an_unknown_keyword_is_an_error(teeth):
    with pytest.raises(TypeError, match="famliy"):
        glmx.fit("y ~ age", teeth, famliy="zoab")


def test_the_real_data_references(shared):
    checked = subprocess.run([sys.executable, shared / "check.py", "zoab"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
