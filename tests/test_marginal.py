"""Residual structures and small-sample inference against R, and the marginal engine against dense algebra."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import glmx
from glmx.errors import GlmxError
from glmx.fitting.marginal import fit_marginal
from glmx.inference.df.small_sample import KenwardRoger, Satterthwaite
from glmx.inference.robust.sandwich import FORMS, sandwich

REFERENCE = json.loads((Path(__file__).parent / "references/linear_models.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
FIXED = "y ~ arm + x"


def solve(terms="", data=DATA, formula=FIXED, **options):
    result = glmx.fit(f"{formula} + {terms}" if terms else formula, data, ddfm="residual", **options)
    assert result.converged
    return result.fitted.pieces[0].solution


def to_user(solution):
    return solution.problem.blocks["mean"].basis.transform


def errors(solution, covariance):
    return np.sqrt(np.diag(to_user(solution) @ covariance @ to_user(solution).T))


def arm_test(solution, method):
    functions = to_user(solution)[1:3]
    df, factor = method.joint(functions)
    estimate = functions @ solution.linear.coefficients
    return df, factor * estimate @ np.linalg.solve(functions @ method.covariance @ functions.T, estimate) / 2


def assert_same_fit(solution, expected):
    assert solution.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(to_user(solution) @ solution.linear.coefficients, expected["coef"], atol=1e-4)
    assert_allclose(errors(solution, solution.linear.covariance), expected["se"], rtol=2e-4)


@pytest.mark.parametrize("residual", REFERENCE["mmrm"])
def test_against_mmrm(residual):
    solution, expected = solve(residual=residual), REFERENCE["mmrm"][residual]
    assert_same_fit(solution, expected)
    fit = solution.linear
    assert_allclose(Satterthwaite(fit).each(to_user(solution)), expected["df"], rtol=1e-3)
    assert arm_test(solution, Satterthwaite(fit))[0] == pytest.approx(expected["joint_df"], rel=1e-3)
    adjusted = KenwardRoger(fit, "kr_firstorder")
    assert_allclose(errors(solution, adjusted.covariance), expected["kr"]["se"], rtol=2e-4)
    assert_allclose(arm_test(solution, adjusted), [expected["kr"]["df"], expected["kr"]["F"]], rtol=1e-3)
    for form, name in {
        "classical": "Empirical",
        "firores": "Empirical-Jackknife",
        "root": "Empirical-Bias-Reduced",
    }.items():
        assert_allclose(errors(solution, sandwich(fit, form)), expected[name], rtol=2e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gaps", {"residual": "ar1(late|id)"}),
        ("gaps", {"residual": "sp_pow(late|id)"}),
        ("power", {"residual": "sp_pow(east|id)"}),
        ("gaussian", {"residual": "sp_gau(east + north|id)"}),
        ("spherical", {"residual": "sp_sph(east + north|id)"}),
        ("weighted", {"residual": "ar1(time|id)", "weights": "w"}),
        ("by_group", {"residual": "vc(by=arm)"}),
        ("by_group", {"dispersion": "~ arm"}),
        ("with_site", {"terms": "(1|site)", "residual": "ar1(time|id)"}),
        ("dispersion", {"terms": "(1|id)", "dispersion": "~ time"}),
        ("dispersion_ar1", {"residual": "ar1(time|id)", "dispersion": "~ x"}),
    ],
)
def test_against_nlme(name, options):
    assert_same_fit(solve(**options), REFERENCE["nlme"][name])


def test_maximum_likelihood_against_nlme():
    expected = REFERENCE["nlme"]["ml"]
    # nlme inflates its ML errors by n / (n - p).
    unscaled = np.multiply(expected["se"], np.sqrt(1 - 4 / len(DATA)))
    assert_same_fit(solve(residual="ar1(time|id)", method="ml"), expected | {"se": unscaled})


def test_overdispersed_pseudo_likelihood_against_glmmpql():
    solution = solve("(1|id)", formula="count ~ arm + x", family="poisson", residual="scale", method="mspl")
    # glmmPQL stops when the predictor changes by a thousandth.
    assert_allclose(to_user(solution) @ solution.coefficients, REFERENCE["nlme"]["pql"]["coef"], atol=5e-4)


def dense_parts(fit):
    identity = np.eye(len(fit.model.y))
    inverse = fit.solve(identity)
    projection = inverse - inverse @ fit.model.X @ fit.covariance @ fit.model.X.T @ inverse
    return inverse, projection, [fit.times_change(direction, identity) for direction in np.eye(len(fit.x))]


def expected_covariance(fit):
    _, projection, slopes = dense_parts(fit)
    return np.linalg.inv([[np.vdot(projection @ a, b @ projection) / 2 for a in slopes] for b in slopes])


def test_against_lmertest_and_pbkrtest():
    solution, expected = solve("(1|site) + (time|id)"), REFERENCE["lmer"]
    fit = solution.linear
    assert_allclose(Satterthwaite(fit).each(to_user(solution)), expected["df"], rtol=1e-3)
    assert arm_test(solution, Satterthwaite(fit))[0] == pytest.approx(expected["joint_df"], rel=1e-3)
    # pbkrtest takes the expected information.
    adjusted = KenwardRoger(fit, parameter_covariance=expected_covariance(fit))
    assert_allclose(errors(solution, adjusted.covariance), expected["kr"]["se"], rtol=1e-5)
    assert_allclose(arm_test(solution, adjusted), [expected["kr"]["df"], expected["kr"]["F"]], rtol=1e-4)


def test_the_2009_form_does_not_depend_on_the_parameterisation():
    def adjusted(form, **options):
        solution = solve(**options)
        return errors(solution, KenwardRoger(solution.linear, form, expected_covariance(solution.linear)).covariance)

    pairs = [({"residual": "sp_pow(east|id)"}, {"residual": "sp_exp(east|id)"})]
    pairs += [({"terms": "(1|id)", "residual": "vc(by=arm)"}, {"terms": "(1|id)", "dispersion": "~ arm"})]
    for one, other in pairs:
        assert_allclose(adjusted("kr2", **one), adjusted("kr2", **other), rtol=1e-6)
        assert not np.allclose(adjusted("kr", **one), adjusted("kr", **other), rtol=1e-4)


@pytest.mark.parametrize("method", [Satterthwaite, KenwardRoger])
@pytest.mark.parametrize("blocks", [2, 3, 5])
def test_a_balanced_split_plot_gets_the_exact_tests(method, blocks):
    rng = np.random.default_rng(blocks)
    data = pd.MultiIndex.from_product([range(blocks), list("abc"), list("st")], names=["block", "arm", "sub"]).to_frame(
        False
    )
    data["y"] = np.repeat(rng.normal(size=3 * blocks) * 5, 2) + rng.normal(size=len(data))
    solution = solve("(1|block:arm)", data, "y ~ arm + sub + C(block)")
    means = data.groupby(["block", "arm"]).y.mean().unstack().to_numpy()
    error = means - means.mean(0) - means.mean(1)[:, None] + means.mean()
    df = 2 * (blocks - 1)
    exact = blocks * means.mean(0).var(ddof=1) / (np.sum(error**2) / df)
    assert_allclose(arm_test(solution, method(solution.linear)), [df, exact], rtol=1e-5)


@pytest.mark.parametrize("terms", ["(x|id) + (1|site)", "(1|id) + (1|time)", "ar1(time|site) + (1|id, by=half)"])
def test_the_two_engines_agree(terms):
    data = DATA.assign(f=DATA.w[::-1].to_numpy())
    one = solve(terms, data, weights="w", freq="f").linear
    other = fit_marginal(one.model)
    assert other.loglik == pytest.approx(one.loglik, abs=1e-7)
    assert_allclose(other.natural, one.natural, atol=1e-4)
    assert_allclose(other.variances.covariance, one.variances.covariance, atol=1e-4, rtol=1e-3)
    codes, rows = zip(*((effect.term.codes - 1, effect.term.matrix) for effect in one.model.effects))
    variances = [fit.effect_errors.conditional_variance(codes, rows) for fit in (one, other)]
    assert_allclose(*variances, atol=1e-4)
    for a, b in zip(one.effects + one.effect_errors.sensitivity, other.effects + other.effect_errors.sensitivity):
        assert_allclose(a, b, atol=1e-4)


def test_information_of_many_parameters_against_its_formula():
    fit = solve(residual="un(time|id, by=half)").linear
    _, projection, slopes = dense_parts(fit)
    moves = np.array([slope @ projection @ fit.model.y for slope in slopes])
    observed = moves @ projection @ moves.T - np.linalg.inv(expected_covariance(fit))
    assert_allclose(fit.theta_covariance.diagonal(), np.linalg.inv(observed).diagonal(), rtol=1e-4)


def test_likelihood_against_a_dense_normal_density():
    solution = solve("(1|site) + (0 + x|id)", residual="toep(time|id, bands=3)", method="ml")
    site, slope, lag1, lag2, variance = solution.variances.values
    same_site, same_id = (np.equal.outer(*[DATA[name].to_numpy()] * 2) for name in ("site", "id"))
    lags = np.abs(np.subtract.outer(*[DATA.time.to_numpy()] * 2))
    V = site * same_site + same_id * (slope * np.outer(DATA.x, DATA.x) + np.array([variance, lag1, lag2, 0, 0])[lags])
    assert solution.loglik == pytest.approx(stats.multivariate_normal(cov=V).logpdf(solution.linear.residuals))


@pytest.mark.parametrize("residual", ["un(time|id)", "arh1(time|id)", "cs(1|id)", "sp_exp(east + north|id)"])
def test_row_order_labels_and_units_change_nothing(residual):
    base = solve(residual=residual)
    moved = DATA.sample(frac=1, random_state=1).assign(id=lambda d: "s" + (99 - d.id).astype(str))
    moved = moved.assign(y=1e5 * moved.y + 1e9, east=1e3 * moved.east, north=1e3 * moved.north, one=1e-9)
    other = pickle.loads(pickle.dumps(solve(data=moved, residual=residual, weights="one")))
    assert other.loglik + (len(DATA) - 4) * np.log(1e5) == pytest.approx(base.loglik, abs=1e-6)
    assert_allclose(errors(other, other.linear.covariance), 1e5 * errors(base, base.linear.covariance), rtol=1e-5)
    assert_allclose(
        Satterthwaite(other.linear).each(to_user(other)), Satterthwaite(base.linear).each(to_user(base)), rtol=1e-4
    )


@pytest.mark.parametrize("options", [{}, {"terms": "(1|id)", "residual": "vc(by=arm)"}, {"dispersion": "~ x"}])
def test_frequencies_stand_for_repeated_rows(options):
    counted, repeated = solve(freq="w", **options), solve(data=DATA.loc[DATA.index.repeat(DATA.w)], **options)
    assert counted.loglik == pytest.approx(repeated.loglik, abs=1e-7)
    assert_allclose(counted.variances.covariance, repeated.variances.covariance, rtol=1e-4, atol=1e-8)
    for form in FORMS:
        one, other = (errors(s, sandwich(s.linear, form, transform=to_user(s))) for s in (counted, repeated))
        assert_allclose(one, other, rtol=1e-5)


def test_sandwich_forms_against_their_definitions():
    solution = solve("(1|id)")
    fit, X = solution.linear, solution.problem.design.parts["mean"].matrix
    inverse, residuals = dense_parts(fit)[0], fit.residuals
    bread, meat = np.linalg.inv(X.T @ inverse @ X), dict.fromkeys(["classical", "root", "firoeeq"], 0)
    for rows in DATA.groupby("site").indices.values():
        weighted = X[rows].T @ inverse[np.ix_(rows, rows)]
        leverages = np.minimum(np.diag(weighted @ X[rows] @ bread), 0.75)
        root = linalg.inv(linalg.sqrtm(np.eye(len(rows)) - X[rows] @ bread @ weighted)).real
        score = weighted @ residuals[rows]
        for form, own in zip(meat, [score, weighted @ root @ residuals[rows], score / np.sqrt(1 - leverages)]):
            meat[form] += np.outer(own, own)
    for form, total in (meat | {"df": meat["classical"] * 6 / (6 - 4)}).items():
        found = sandwich(fit, form, DATA.site.to_numpy(), to_user(solution))
        assert_allclose(to_user(solution) @ found @ to_user(solution).T, bread @ total @ bread, atol=1e-10)
    with pytest.raises(GlmxError, match="coarsest grouping"):
        sandwich(fit, "classical", DATA.time.to_numpy())


def test_an_unbounded_variance_is_a_negative_compound_symmetry():
    data = DATA.assign(y=DATA.y - 0.8 * DATA.groupby("id").y.transform("mean"))
    unbounded, exchangeable = solve("(1|id)", data, nobound=True), solve(data=data, residual="cs(1|id)")
    assert unbounded.variances.values[0] < 0
    assert_allclose(unbounded.variances.values, exchangeable.variances.values, rtol=1e-5)
    assert_allclose(unbounded.variances.covariance, exchangeable.variances.covariance, rtol=1e-4)

    bounded = solve("(1|id)", data, residual="vc(by=half)")
    assert bounded.variances.values[0] == 0
    assert bounded.variances.at_boundary.tolist() == [True, False, False]
    assert bounded.notes == ("The variance of id is estimated as zero.",)
    assert bounded.loglik == pytest.approx(solve(data=data, residual="vc(by=half)").loglik)


def test_confounded_parameters_are_named():
    solution = solve("(1|id)", residual="cs(time|id)")
    assert solution.loglik == pytest.approx(solve("(1|id)").loglik)
    assert "do not determine these covariance parameters: Intercept of id, CS of id." in solution.notes[0]


def test_refusals():
    with pytest.raises(GlmxError, match="freq="):
        solve(residual="ar1(time|id)", freq="w")
    with pytest.raises(GlmxError, match="reproduce the response exactly"):
        solve(data=DATA.assign(y=2 * DATA.x), residual="ar1(time|id)")
    large = pd.concat([DATA] * 40, ignore_index=True).assign(field=1)
    with pytest.raises(GlmxError, match="6,200 rows"):
        solve(data=large, residual="cs(1|field)")
