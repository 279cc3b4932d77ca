"""LS-means against emmeans, multcomp and direct computation, on a simulated unbalanced trial."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmx
from glmx.errors import GlmxError

REFERENCES = Path(__file__).parent / "references"
DATA = pd.read_csv(REFERENCES / "means.csv")
WANT = json.loads((REFERENCES / "means.json").read_text())
MODELS = {
    "linear": ("y ~ A*B + log(x)", {}),
    "curved": ("y ~ A*x + I(x**2) + B", {}),
    "nested": ("y ~ set + set:trt + B", {}),
    "mixed": ("y ~ A*B + x + (1|g)", {"ddfm": "satterthwaite"}),
    "counts": ("count ~ A + B + x + offset(log(hours))", {"family": "poisson", "ddfm": "none"}),
    "dose": ("k/n ~ A + B + log(x)", {"family": "binomial", "ddfm": "none"}),
    "graded": ("grade ~ A + B", {"family": "multinomial", "ddfm": "none"}),
}
REQUESTS = {
    "main": ("linear", {"term": "A"}),
    "within": ("linear", {"term": "A", "by": "B"}),
    "at": ("linear", {"term": "A", "at": {"x": [1, 5], "B": ["b1", "b3"]}}),
    "observed": ("linear", {"term": "A", "weights": "observed"}),
    "cells": ("linear", {"term": "A", "weights": "cells"}),
    "given": ("linear", {"term": "A", "weights": {"B": {"b1": 1, "b2": 2, "b3": 5}}}),
    "curved": ("curved", {"term": "A"}),
    "outer": ("nested", {"term": "set"}),
    "inner": ("nested", {"term": "trt"}),
    "across": ("nested", {"term": "B"}),
    "mixed": ("mixed", {"term": "A"}),
    "rate": ("counts", {"term": "A"}),
    "exposure": ("counts", {"term": "A", "at": {"hours": 3}}),
    "probability": ("dose", {"term": "A", "scale": "data", "average": "response"}),
    "ordinal": ("graded", {"term": "A"}),
}


def fit(name, data=DATA, **more):
    formula, options = MODELS[name]
    return glmx.fit(formula, data, **options | more)


def assert_table(table, want, rtol=1e-5):
    for column in ("estimate", "se", "df", "lower", "upper", "p_value"):
        assert_allclose(table[column], np.array(want[column], dtype=float), rtol, 1e-6, err_msg=column)


@pytest.mark.parametrize("coding", ["treatment", "glm"])
@pytest.mark.parametrize("name", REQUESTS)
def test_means_are_those_of_emmeans_in_any_coding_and_row_order(name, coding):
    model, request = REQUESTS[name]
    res = fit(model, DATA.sample(frac=1, random_state=1), coding=coding)
    assert_table(res.lsmeans(**request).table, WANT["means"][name], 1e-4)


def test_contrast_coding_changes_nothing():
    res = glmx.fit("y ~ C(A, Sum)*C(B, Helmert) + standardize(log(x))", DATA)
    assert_table(res.lsmeans("A").table, WANT["means"]["main"])
    assert_table(res.lsmeans("C(A, Sum)").table, WANT["means"]["main"])


def test_data_scale_and_odds_ratios():
    means = fit("dose").lsmeans("A")
    back, odds = pd.DataFrame(WANT["back"]), pd.DataFrame(WANT["odds"])
    got = means.table[["mean", "mean_se", "mean_lower", "mean_upper"]]
    assert_allclose(got, back[["prob", "SE", "asymp.LCL", "asymp.UCL"]], 1e-5)
    got = means.diffs()[["odds_ratio", "odds_ratio_se", "odds_ratio_lower", "odds_ratio_upper"]]
    assert_allclose(got, odds[["odds.ratio", "SE", "asymp.LCL", "asymp.UCL"]], 1e-4)


@pytest.mark.parametrize("rule", WANT["pairs"])
def test_pairs(rule):
    assert_table(fit("linear").lsmeans("A").diffs(rule), WANT["pairs"][rule])


def test_pairs_within_slices_and_on_their_own_df():
    assert_table(fit("linear").lsmeans("A", by="B").diffs(), WANT["pairs_within"])
    res = fit("mixed")
    means = res.lsmeans("A")
    assert_table(means.diffs(), WANT["pairs_mixed"], 1e-4)
    common = means.diffs(adjust_df="source")
    want = stats.studentized_range.sf(np.sqrt(2) * common["t"].abs(), 4, res.type3().loc["A", "den_df"])
    assert_allclose(common["p_value"], want, 1e-5)


@pytest.mark.parametrize("side", ["two-sided", "greater", "less"])
@pytest.mark.parametrize(("rule", "tolerance"), [("dunnett", 3e-5), ("dunnett-hsu", 3e-5), ("simulate", 5e-4)])
def test_against_a_control(side, rule, tolerance):
    table = fit("linear").lsmeans("A").diffs(rule, control="a1", alternative=side)
    assert_allclose(table["p_value"], WANT["exact"][side.replace("-", ".")]["p_value"], atol=tolerance)
    assert ((table["p_value"] < 0.05) == ((table["lower"] > 0) | (table["upper"] < 0))).all()


def test_singular_correlation():
    table = fit("linear").lsmeans("A").diffs("simulate")
    assert_allclose(table["p_value"], WANT["exact"]["pairs"]["p_value"], atol=1e-3)
    table = fit("curved").lsmeans("B:A", at={"B": ["b1", "b2"]}).diffs(control=("b1", "a1"))
    assert_allclose(table["p_value"], WANT["exact"]["singular"]["p_value"], atol=1e-3)


def test_a_difference_agrees_with_the_f_test_that_undoes_shrinkage():
    res = glmx.fit("y ~ half + A + (1|g)", DATA.assign(half=DATA["g"] < "g5"), method="ml")
    row = res.lsmeans("half").diffs().iloc[0]
    assert row["inflation"] == pytest.approx(np.sqrt(8 / 6))
    assert row["p_value"] == pytest.approx(res.type3().loc["half", "p_value"])
    assert row["p_value"] == pytest.approx(res.pvalues["half[T.True]"])
    assert row["p_value"] == pytest.approx(res.t_test("half[T.True] = 0").pvalue)
    assert row["upper"] == pytest.approx(row["estimate"] + stats.t.ppf(0.975, 6) * row["se"] * row["inflation"])


def test_slices():
    table, want = fit("linear").lsmeans("A", by="B").slices(), pd.DataFrame(WANT["slices"])
    assert_allclose(table[["num_df", "den_df", "F"]], want[["df1", "df2", "F.ratio"]], atol=6e-4)


def test_letters_join_the_pairs_that_multcomp_joins():
    table = fit("curved").lsmeans("A:B").letters().merge(pd.DataFrame(WANT["letters"]), on=["A", "B"])
    ours, theirs = ([set(text) - {" "} for text in table[name]] for name in ("letters_x", "letters_y"))
    assert [bool(a & b) for a in ours for b in ours] == [bool(a & b) for a in theirs for b in theirs]
    assert table["estimate"].is_monotonic_decreasing
    assert 1 < len(set.union(*ours)) <= len(set.union(*theirs))


def test_sas_rule_for_covariates_is_the_mean_prediction():
    res = glmx.fit("y ~ A*log(x) + x:hours + bs(hours, df=3):I(x**2)", DATA)
    encoder = res.fitted.design.parts["mean"].encoder
    want = [(encoder.encode(DATA.assign(A=level))[0] @ res.params).mean() for level in sorted(set(DATA["A"]))]
    assert_allclose(res.lsmeans("A", covariates="columns").table["estimate"], want)
    raw = res.lsmeans("A", covariates="columns", weights="cells").table["estimate"]
    assert_allclose(raw, DATA.groupby("A")["y"].mean())


def test_frequencies_count_as_repeated_rows():
    request = {"term": "A", "weights": "observed"}
    repeated = fit("linear", DATA.loc[DATA.index.repeat(DATA["hours"])]).lsmeans(**request).table
    assert_table(fit("linear", freq="hours").lsmeans(**request).table, repeated)


def test_many_factors_need_no_full_grid():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"f{j}": rng.choice(list("abcde"), 400) for j in range(30)}).assign(y=rng.normal(size=400))
    res = glmx.fit("y ~ " + " + ".join(f"C(f{j}, Sum)" for j in range(30)), data)
    assert_allclose(res.lsmeans("f0").table["estimate"][:4], res.params.iloc[0] + res.params.iloc[1:5])


@pytest.mark.parametrize("coding", ["treatment", "glm"])
def test_an_empty_cell(coding):
    data = DATA.query("not (A == 'a4' and B == 'b3')")
    res = glmx.fit("y ~ A*B + trt", data, coding=coding)
    means = res.lsmeans("A")
    assert means.table["note"].tolist() == ["", "", "", "non-estimable"]
    assert means.table.loc[3, ["estimate", "se", "mean"]].isna().all()
    assert means.letters()["letters"].iloc[-1] == ""
    assert res.lsmeans("A", by="B").slices()["num_df"].tolist() == [3, 3, 2]
    # The empty cell cancels from these differences, though no mean is estimable.
    others = res.lsmeans("trt")
    assert others.table["estimate"].isna().all()
    assert_allclose(others.diffs(control="t1")["estimate"], glmx.fit("y ~ trt + A*B", data).params.iloc[1:5])
    assert res.estimate({"lost": {"A": [1, 0, 0, -1]}})["note"].item() == "non-estimable"


@pytest.mark.parametrize("options", [{}, {"scale": "data"}, {"scale": "log"}, {"effects": "marginal"}])
@pytest.mark.parametrize("events", [0, 12])
def test_a_separated_level_is_never_compared(options, events):
    data = DATA.assign(k=DATA["k"].where(DATA["A"] != "a2", events))
    means = glmx.fit("k/n ~ A + (1|g)", data, "binomial").lsmeans("A", **options)
    table, diffs = means.letters().set_index("A"), means.diffs()
    assert (table["letters"] == "").to_dict() == {"a1": False, "a2": True, "a3": False, "a4": False}
    assert table.loc["a2", "mean"] == pytest.approx(events / 12, abs=1e-7)
    assert (diffs["p_value"].isna() == diffs["contrast"].str.contains("a2")).all()
    assert means.slices()["note"].item() == "infinite"


@pytest.mark.parametrize("coding", ["treatment", "glm"])
def test_estimates_by_effect_fill_in_higher_effects(coding):
    res = fit("linear", coding=coding)
    at_one = {"at": {"x": 1}}
    rows = {
        "difference": {"A": {"a1": 2, "a2": -2}},
        "mean": {"Intercept": 1, "A": [0, 0, 1, 0]},
        "cell": {"intercept": 1, "A": {"a2": 1}, "B": {"b3": 1}, "B:A": {("b3", "a2"): 1}},
        "slope": {"log(x)": 1},
        "alone": {"A": [1, 0, 0, 0]},
    }
    table = res.estimate(rows, divisor=[2, 1, 1, 1, 1], exp=True)
    want = [
        res.lsmeans("A").diffs().iloc[0],
        res.lsmeans("A", **at_one).table.iloc[2],
        res.lsmeans("A:B", **at_one).table.iloc[5],
        res.coef_table().loc["log(x)"],
    ]
    assert_allclose(table[["estimate", "se"]][:4], [[row["estimate"], row["se"]] for row in want])
    assert_allclose(table["exp_lower"], np.exp(table["lower"]))
    assert table["note"].tolist() == ["", "", "", "", "non-estimable"]
    joint = res.contrast({j: {"A": {"a1": 1, f"a{j}": -1}} for j in (2, 3, 4)})
    assert joint["F"].item() == pytest.approx(res.type3().loc["A", "F"])
    nested = fit("nested", coding=coding)
    assert nested.estimate({"m": {"Intercept": 1}})["estimate"].item() == pytest.approx(
        np.mean(WANT["means"]["outer"]["estimate"])
    )


def test_estimates_and_contrasts_of_means():
    res = fit("linear")
    means = res.lsmeans("A", by="B")
    table = means.estimate({"first": [3, -3, 0, 0], "second": {"a1": 3, "a3": -3}}, divisor=3)
    pairs = means.diffs("none").query("A == 'a1' and _A != 'a4'")
    assert_table(table, pairs)
    joint = means.contrast({"linear": [-3, -1, 1, 3], "square": [1, -1, -1, 1], "cube": [-1, 3, -3, 1]})
    assert_allclose(joint["F"], means.slices()["F"])


def test_effective_doses():
    res = glmx.fit("k/n ~ log(x)", DATA, "binomial", ddfm="none")
    delta, want = res.effective_dose("x", [0.5, 0.8], interval="delta"), pd.DataFrame(WANT["log_dose"])
    assert_allclose(np.log(delta["estimate"]), want["estimate"], 1e-6)
    assert_allclose(delta["se"] / delta["estimate"], want["se"], 1e-5)
    assert_allclose(np.log(delta["upper"]), want["estimate"] + stats.norm.ppf(0.975) * want["se"], 1e-5)


@pytest.mark.parametrize("column", ["x", "log10(x)", "log(x + 1)", "I(1/x)", "standardize(x)"])
def test_fieller_limits_are_the_doses_whose_interval_touches_p(column):
    res = glmx.fit(f"k/n ~ A*{column} + B", DATA, "binomial", link="probit")
    for row in res.effective_dose("x", 0.55, by="A", at={"B": "b1"}).itertuples():
        at = {"A": row.A, "B": "b1", "x": [row.lower, row.estimate, row.upper]}
        table = res.lsmeans("x", at=at).table
        assert_allclose([table["mean_upper"][0], table["mean"][1], table["mean_lower"][2]], 0.55)


def test_a_flat_response_has_no_bounded_dose():
    row = glmx.fit("k/n ~ log(x)", DATA.assign(k=5 + DATA.index % 2), "binomial").effective_dose("x").iloc[0]
    assert (row["lower"], row["upper"], row["note"]) == (0, np.inf, "slope not significant")


def test_zoab_mean_is_the_overall_mean_with_its_delta_method_error():
    teeth = glmx.datasets.load("periodontal_simulated")
    res = glmx.fit("y ~ tooth_type + age", teeth, "zoab", zero="~ tooth_type + C(smoker)", one="~ age")

    def overall(b):
        def eta(part, rest):
            return b[f"{part}Intercept"] + np.r_[0, b.filter(regex=f"^{part}tooth")] + rest

        mu = special.expit(eta("", b["age"] * teeth["age"].mean()))
        p0 = special.expit(eta("zero_", b["zero_C(smoker)[T.1]"] / 2))
        p1 = special.expit(b["one_Intercept"] + b["one_age"] * teeth["age"].mean())
        return (1 - p0 - p1) * mu + p1

    names = res.params.index
    jacobian = optimize.approx_fprime(res.params, lambda b: overall(pd.Series(b, names)), 1e-8)
    covariance = jacobian @ res.cov_params().to_numpy() @ jacobian.T
    table = res.lsmeans("tooth_type").table
    assert_allclose(table[["mean", "mean_se"]].T, [overall(res.params), np.sqrt(covariance.diagonal())], 1e-5)
    assert_allclose(res.lsmeans("tooth_type", scale="data").covariance, covariance, 1e-4, 1e-9)
    assert set(table["quantity"]) == {"E[Y]"}
    beta = res.lsmeans("tooth_type", part="mean").table
    assert set(beta["quantity"]) == {"mu, not E[Y]"}
    assert_table(res.lsmeans("tooth_type", which="mu").table, beta)


def test_a_level_without_zeros_keeps_its_overall_mean():
    teeth = glmx.datasets.load("periodontal_simulated").query("y < 1 and not (tooth_type == 'molar' and y == 0)")
    res = glmx.fit("y ~ tooth_type", teeth, "zoab", zero="~ tooth_type")
    overall, beta = (res.lsmeans("tooth_type", part=part).table.iloc[2] for part in (None, "mean"))
    assert_allclose([overall["mean"], overall["mean_se"]], [beta["mean"], beta["mean_se"]], 1e-5)
    assert res.lsmeans("tooth_type", which="zero").table["note"].tolist() == ["", "", "infinite", ""]
    # Averaging a logit of minus infinity with the others would lose the zeros of every level.
    assert res.lsmeans().table["note"].item() == "non-estimable"
    by_level = res.lsmeans("tooth_type").table["mean"]
    assert res.lsmeans(average="response").table["mean"].item() == pytest.approx(by_level.mean())


def test_population_averages():
    rng = np.random.default_rng(3)
    data = DATA.assign(count=rng.poisson(np.exp(1 + rng.normal(0, 0.7, 8)[pd.factorize(DATA["g"])[0]])))
    res = glmx.fit("count ~ A + (1|g)", data, "poisson")
    typical, averaged = (res.lsmeans("A", effects=effects) for effects in ("zero", "marginal"))
    variance = res.covparms.iloc[0]
    assert_allclose(averaged.table["estimate"], typical.table["estimate"] + variance["estimate"] / 2)
    piece = res.fitted.pieces[0]
    cross = typical.functions @ piece.transform @ piece.solution.variances.with_coefficients[0]
    assert_allclose(averaged.table["se"] ** 2, typical.table["se"] ** 2 + cross + variance["se"] ** 2 / 4)
    assert_table(averaged.diffs(), typical.diffs())
    slopes = glmx.fit("count ~ A + x + (1 + x|g)", data, "poisson", method="laplace")
    z = np.array([1, 4.0])
    shift = [slopes.lsmeans("A", at={"x": 4}, effects=e).table["estimate"] for e in ("marginal", "zero")]
    assert_allclose(shift[0] - shift[1], z @ slopes.cov_re["g"].to_numpy() @ z / 2)


def test_saturated_models_give_the_raw_means():
    table = glmx.fit("grade ~ A", DATA, "multinomial", link="glogit").lsmeans("A").table
    shares = pd.crosstab(DATA["grade"], DATA["A"], normalize="columns").to_numpy()
    assert_allclose(table["mean"], shares.ravel(), 1e-6)
    assert_allclose(
        table["mean_se"], np.sqrt(shares * (1 - shares) / DATA.groupby("A").size().to_numpy()).ravel(), 1e-5
    )
    for family in ("poisson", "hurdle_poisson"):
        table = glmx.fit("count ~ set", DATA, family, zero="~ set").lsmeans("set").table
        assert_allclose(table["mean"], DATA.groupby("set")["count"].mean(), 1e-5)


def test_means_pickle_and_print():
    means = pickle.loads(pickle.dumps(fit("counts").lsmeans("A")))
    assert_table(means.table, WANT["means"]["rate"])
    assert "log(hours) counts as 0" in repr(means)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.lsmeans("a"), "Did you mean 'A'"),
        (lambda res: res.lsmeans("x"), "covariate"),
        (lambda res: res.lsmeans("A + B"), "several terms"),
        (lambda res: res.lsmeans("A", at={"z": 1}), "not among the fixed effects"),
        (lambda res: res.lsmeans("A", at={"x": "high"}), "finite numbers"),
        (lambda res: res.lsmeans("A", at={"x": -1}), r"log\(x\) is nan"),
        (lambda res: res.lsmeans("A", at={"B": "b9"}), "no level 'b9'"),
        (lambda res: res.lsmeans("A", alpha=5), "alpha"),
        (lambda res: res.lsmeans("A", part="zero"), "no part"),
        (lambda res: res.lsmeans("A", weights={"A": [1, 1, 1, 2]}), "not averaged"),
        (lambda res: res.lsmeans("A", nested={"A": "B", "B": "A"}), "within itself"),
        (lambda res: res.lsmeans("A").diffs("dunnett"), "control='a1'"),
        (lambda res: res.lsmeans("A").diffs(alternative="less"), "two-sided"),
        (lambda res: res.lsmeans("A").estimate({"short": [1, -1]}), "4 numbers"),
        (lambda res: res.estimate({"e": {"trt": [1, -1]}}), "no effect 'trt'"),
        (lambda res: res.effective_dose("A"), "one numeric column"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(GlmxError, match=message):
        call(fit("linear"))


def one_level_at(end, level):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"trt": np.repeat(list("abcd"), 30), "B": np.tile(["u", "v"], 60)})
    y = np.choose(rng.choice(3, 120, p=[0.2, 0.2, 0.6]), [0.0, 1.0, rng.beta(3, 4, 120)])
    return data.assign(y=np.where(data["trt"] == level, end, y))


@pytest.mark.parametrize("ends", ["separate", "sequential", "multinomial"])
@pytest.mark.parametrize(("end", "level"), [(0.0, "a"), (0.0, "c"), (1.0, "c")])
def test_a_level_that_is_all_at_one_end_has_that_mean(ends, end, level):
    data, options = one_level_at(end, level), {"zero": "~ trt", "one": "~ trt", "ends": ends}
    means = glmx.fit("y ~ trt", data, "zoab", **options).lsmeans("trt")
    table = means.letters().set_index("trt")
    assert table.loc[level, ["mean", "note", "letters"]].tolist() == [end, "infinite", ""]
    others = glmx.fit("y ~ trt", data[data["trt"] != level], "zoab", **options).lsmeans("trt").table.set_index("trt")
    assert_allclose(table.loc[others.index, ["mean", "mean_se"]], others[["mean", "mean_se"]], rtol=1e-4)
    assert means.diffs(control=level)["estimate"].tolist() == [-np.inf if end else np.inf] * 3


def test_a_level_of_zeros_counts_as_zero_in_an_average_of_responses():
    res = glmx.fit("y ~ trt + B", one_level_at(0.0, "c"), "zoab", zero="~ trt", one="~ trt")
    cells = res.lsmeans("trt:B").table
    assert_allclose(res.lsmeans("B", average="response").table["mean"], cells.groupby("B")["mean"].mean(), rtol=1e-7)
    assert res.lsmeans("trt", scale="data").table.loc[2, "mean"] == pytest.approx(0, abs=1e-8)


def test_a_level_of_zeros_under_a_common_p0_says_what_to_do():
    means = glmx.fit("y ~ trt", one_level_at(0.0, "c"), "zoab").lsmeans("trt")
    assert means.table.loc[2, "note"] == "non-estimable" and "put trt in zero= and one=" in means.notes[-1]


@pytest.mark.parametrize(
    ("family", "options"),
    [("normal", {"ddfm": ddfm}) for ddfm in ("auto", "satterthwaite", "kr", "containment", "residual")]
    + [("normal", {"method": "ml"}), ("zoab", {"zero": "~ A"})],
)
def test_all_pairs_agree_with_the_same_differences_asked_for_singly(family, options):
    """Many pairs are taken from quadratic forms, and a few are written out."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"g": np.repeat(np.arange(36), 6), "B": np.tile(list("uvw"), 72), "x": rng.normal(size=216)})
    data["A"], y = (data["g"] % 12).astype(str), rng.normal(size=36)[data["g"]] + rng.normal(size=216)
    data["y"] = y if family == "normal" else special.expit(y) * (rng.random(216) < 0.7)
    data = data[(data["A"] != "3") | (data["B"] != "v")].sample(frac=0.9, random_state=1)
    means = glmx.fit("y ~ A*B + x + (1|g)", data, family, **options).lsmeans("A:B", nested={})
    pairs, first = means.diffs("none"), tuple(means.labels.iloc[-1])
    single = means.diffs("none", control=first).set_index("contrast")
    columns = [name for name in ("estimate", "se", "inflation", "df", "p_value") if name in single]
    assert_allclose(pairs.set_index("contrast").loc[single.index, columns], single[columns], rtol=1e-8)
    assert single["note"].eq("non-estimable").sum() == 1
