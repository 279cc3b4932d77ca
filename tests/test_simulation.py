import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from model_catalogue import MODELS, fitted, trial
from scipy import stats

import glmx
from glmx import GlmxError
from glmx.simulation import Plan, study

pytestmark = pytest.mark.filterwarnings("ignore:.*replicates failed")
BLOCKS = pd.DataFrame({"block": np.repeat(np.arange(6), 3), "trt": list("abc") * 6, "mean": [10, 10, 11.5] * 6})


def sample(rng):
    return pd.DataFrame({"y": rng.normal(3, 2, 8)})


def test_a_study_finds_the_known_performance_of_normal_estimators():
    def by_hand(data):
        mean, se = data.y.mean(), data.y.sem()
        columns = {"estimate": [mean, data.y.var(ddof=0)], "lower": [mean - 1.96 * se, None]}
        return pd.DataFrame(columns | {"upper": [mean + 1.96 * se, None]}, ["mean", "variance"])

    table = study(sample, by_hand, {"mean": 3, "variance": 4}, 1000, seed=1, n_jobs=1).summary().loc["fit"]
    exact = {
        ("mean", "bias"): 0,
        ("mean", "mse"): 0.5,
        ("mean", "coverage"): 1 - 2 * stats.t.sf(1.96, 7),
        ("variance", "relative_bias"): -1 / 8,
        ("variance", "mse"): 16 * 15 / 64,
    }
    for (row, measure), value in exact.items():
        assert table.loc[row, measure] == pytest.approx(value, abs=3 * table.loc[row, f"{measure}_mcse"])
    assert table.loc["mean", "bias_mcse"] == pytest.approx((0.5 / 1000) ** 0.5, rel=0.1)
    assert table.loc["mean", "mse_mcse"] == pytest.approx((0.5 / 1000) ** 0.5, rel=0.2)
    assert np.isnan(table.loc["variance", "coverage"])


def test_fitters_see_the_same_data_and_fail_apart():
    def spoiling(data):
        data["y"] -= 3
        if data.y[0] < 0:
            raise ZeroDivisionError("negative")
        return {"Intercept": data.y.mean() + 3}

    fitters = {"own": spoiling, "glmx": lambda d: glmx.fit("y ~ 1", d), "ols": lambda d: smf.ols("y ~ 1", d).fit()}
    with pytest.warns(match="negative"):
        result = study(sample, fitters, {"Intercept": 3, "scale": 4}, 20, seed=1, n_jobs=1)
    table = result.summary()
    np.testing.assert_allclose(table.loc["glmx", "Intercept"], table.loc["ols", "Intercept"])
    assert 0 < result.failures == 20 - table.loc[("own", "Intercept"), "n"]
    assert table.loc[("glmx", "scale"), "n_intervals"] == 20 and table.loc[("ols", "scale"), "n"] == 0
    assert "own: " in repr(result) and "ZeroDivisionError: negative" in repr(result)
    with pytest.raises(GlmxError, match="Did you mean 'Intercept'"):
        study(sample, fitters["glmx"], {"intercept": 3}, 2)


def test_the_power_of_a_block_design_is_that_of_the_noncentral_f():
    plan = Plan("y ~ trt + (1|block)", BLOCKS, means="mean", cov_re={"block": 9}, scale=1)
    assert plan.params.tolist() == pytest.approx([10, 0, 1.5, 0])
    found = plan.power(400, seed=1, n_jobs=1).summary().loc["trt"]
    assert found["power"] == pytest.approx(stats.ncf.sf(stats.f.isf(0.05, 2, 10), 2, 10, 9), abs=3 * found["mcse"])
    assert found["lower"] < found["power"] < found["upper"] and found["tested"] == 400


def test_an_experiment_without_a_p_value_is_not_significant():
    layout = {"f": ["a", "b"], "n": 10}
    plan = Plan("events/n ~ f", layout, "binomial", means=[0.03, 0.8])
    wald, ratio = (plan.power(40, seed=1, n_jobs=1, test=test).summary().loc["f"] for test in ("wald", "lr"))
    assert wald["power"] <= wald["tested"] / 40 < 0.5 and ratio["power"] > 0.9
    assert plan.power(5, seed=1, test=lambda fit: {"always": 0.0}).power.to_dict() == {"always": 1}


def test_planned_data_have_the_assumed_covariance():
    layout = pd.DataFrame({"g": np.repeat(np.arange(20_000), 3), "t": np.tile([0, 1, 2], 20_000)})
    residual = 2 * 0.6 ** np.abs(np.subtract.outer(range(3), range(3)))
    effects, z = np.array([[1, -0.3], [-0.3, 0.5]]), np.array([[1, 0], [1, 1], [1, 2]])
    assumed = {"params": {"Intercept": 5, "t": 1}, "cov_re": {"g": effects}, "residual_cov": residual}
    plan = Plan("y ~ t + (t|g)", layout.sample(frac=1, random_state=0), residual="ar1(t|g)", **assumed)
    wide = plan.simulate(1).pivot(index="g", columns="t", values="y")
    np.testing.assert_allclose(wide.mean(), [5, 6, 7], atol=0.05)
    np.testing.assert_allclose(wide.cov(), z @ effects @ z.T + residual, atol=0.1)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"repeated", "inflated"}))
def test_a_plan_at_the_estimates_draws_what_the_fit_draws(name):
    res, (formula, options) = fitted(name), MODELS[name]
    response = formula.replace("/", " ").split()[0]
    assumed = {"params": res.params, "cov_re": res.cov_re}
    assumed["scale"] = (
        res.scale if "dispersion" in res.family.parts and "dispersion_Intercept" not in res.params else None
    )
    assumed["levels"] = res.fitted.design.response.levels
    plan = Plan(formula, trial().drop(columns=response), **assumed, **options)
    drawn, expected = plan.simulate(7)[response], res.simulate(seed=7)[0]
    assert drawn.tolist() == (expected.tolist() if assumed["levels"] else pytest.approx(expected.tolist()))
    assert plan.power(2, seed=1).p_values.stack().between(0, 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"means": None}, r"needs a value for Intercept, trt\[T.b\]"),
        ({"means": np.arange(18.0)}, "cannot give these means"),
        ({"params": {"trt[T.b]": 1}}, "Give one"),
        ({"params": {"x": 1}}, "no coefficient 'x'"),
        ({"scale": None}, "scale= gives"),
        ({"cov_re": {}}, "groupings"),
        ({"cov_re": {"block": -1}}, "no covariance matrix"),
        ({"cov_re": {"block": np.eye(2)}}, "a row for each of Intercept"),
        ({"family": "poisson"}, "no constant scale"),
        ({"residual": "cs(1|block)"}, "go together"),
        ({"metod": "ml"}, "Did you mean 'method'"),
    ],
)
def test_bad_plans(change, message):
    with pytest.raises(GlmxError, match=message):
        Plan("y ~ trt + (1|block)", BLOCKS, **{"means": "mean", "cov_re": {"block": 1}, "scale": 1} | change)


def test_a_plan_can_hold_a_variance():
    layout = pd.DataFrame({"x": np.tile([0.0, 1.0], 12), "g": np.arange(24) // 4})
    plan = Plan("y ~ x + (1|g)", layout, params={"Intercept": 0, "x": 1}, cov_re={"g": 0.4}, scale=1, hold=[0.4, None])
    found = plan.power(3, seed=1, n_jobs=1, test=lambda res: res.covparms.loc["var(g)", "estimate"])
    np.testing.assert_allclose(found.p_values, 0.4)
