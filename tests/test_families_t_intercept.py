"""Student-t random intercepts against brute-force integration."""

import pickle

import numpy as np
import pandas as pd
import pytest
from model_catalogue import trial
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import glmx
from glmx.errors import GlmxError

GROUPS, SIZE = 25, 8
# Intercepts on a grid that is fine near 0 and reaches far out.
STEP = 0.01
GRID = np.sinh(np.arange(-14, 14, STEP))
LOG_WIDTHS = np.log(STEP * np.hypot(1, GRID))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(4)
    g, x = np.repeat(np.arange(GROUPS), SIZE), rng.normal(size=GROUPS * SIZE)
    intercepts = 0.8 * stats.t.ppf((np.arange(GROUPS) + 0.5) / GROUPS, 1.8)
    eta = intercepts[g] + 0.5 * x
    mu = special.expit(eta)
    inside = rng.beta(8 * mu, 8 * (1 - mu)).clip(1e-4, 1 - 1e-4)
    columns = {"normal": eta + rng.normal(size=len(g)), "binomial": rng.binomial(1, special.expit(2 * eta))}
    columns["zoab"] = np.where((rng.random(len(g)) < 0.1) | (g == 3), 0, inside)
    return pd.DataFrame(columns | {"g": g, "x": x, "plot": np.arange(len(g)) // 4})


def log_joint(family, y, at, squared_scale, df):
    """(group, grid point)"""
    at = {name: np.reshape(value, (-1, 1)) for name, value in at.items()}
    with np.errstate(all="ignore"):
        rows = family.log_density(y[:, None], at | {"mean": at["mean"] + GRID})
    rows = np.where(np.isnan(rows), -np.inf, rows).reshape(GROUPS, SIZE, -1).sum(axis=1)
    return rows + stats.t.logpdf(GRID, df, scale=np.sqrt(squared_scale)) + LOG_WIDTHS


@pytest.mark.parametrize("family", ["normal", "binomial", "zoab"])
@pytest.mark.parametrize("term", ["t(1|g)", "t(1|g, df=4)", "t(1|g, df=1)"])
def test_likelihood(data, family, term):
    fit = glmx.fit(f"{family} ~ x + {term}", data, family)
    (effect,), at = fit.fitted.effects, fit.fitted.at_data(with_effects=False)
    joint = log_joint(fit.family, data[family].to_numpy(float), at, effect.covariance.item(), effect.df)
    assert fit.converged
    assert fit.llf == pytest.approx(special.logsumexp(joint, axis=1).sum(), abs=1e-4)


def test_maximum_errors_and_predictions(data):
    fit = glmx.fit("normal ~ x + t(1|g)", data)

    def joint(p):
        at = {"mean": p[0] + p[1] * data.x.to_numpy(), "dispersion": np.log(p[3])}
        return log_joint(fit.family, data.normal.to_numpy(), at, p[2], p[4])

    def loglik(p):
        return special.logsumexp(joint(p), axis=1).sum()

    assert list(fit.covparms.index) == ["scale2(g)", "scale", "df(g)"]
    assert fit.aic == pytest.approx(10 - 2 * fit.llf)
    estimates, errors = np.r_[fit.params, fit.covparms.estimate], np.r_[fit.bse, fit.covparms.se]
    assert_allclose(approx_fprime(estimates, loglik, centered=True) * errors, 0, atol=1e-3)
    assert_allclose(errors, np.sqrt(np.linalg.inv(-approx_hess(estimates, loglik)).diagonal()), rtol=1e-3)

    def means(coefficients):
        return (
            special.softmax(joint([*coefficients[:2], estimates[2], np.exp(coefficients[2]), estimates[4]]), axis=1)
            @ GRID
        )

    slopes, mean = approx_fprime(fit.fitted.coefficients, means, centered=True), means(fit.fitted.coefficients)
    variance = special.softmax(joint(estimates), axis=1) @ GRID**2 - mean**2
    variance += (slopes @ fit.fitted.covariance * slopes).sum(axis=1)
    assert_allclose(pickle.loads(pickle.dumps(fit)).random_effects["g"], np.c_[mean, np.sqrt(variance)], atol=1e-4)


def test_light_tails_give_the_normal_fit(data):
    light = data.assign(y=np.where(data.g % 2, 1, -1) + np.random.default_rng(0).normal(size=len(data)))
    fit, normal = glmx.fit("y ~ x + t(1|g)", light), glmx.fit("y ~ x + (1|g)", light, method="ml")
    assert fit.converged
    assert fit.covparms.estimate["df(g)"] == np.inf
    assert any("boundary" in note for note in fit.notes)
    assert fit.llf == pytest.approx(normal.llf, abs=1e-5)
    assert_allclose(fit.bse, normal.bse, rtol=1e-2)


def test_a_wild_cluster_hardly_moves_the_intercept(data):
    wild = data.assign(normal=data.normal + 1e4 * (data.g == GROUPS - 1))
    fit, tame = (glmx.fit("normal ~ x + t(1|g, df=3)", own) for own in (wild, data))
    assert fit.converged
    assert_allclose(fit.params, tame.params, atol=0.1)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1|g) + t(1|plot)", {}, "outermost"),
        ("t(1|g/plot)", {}, "Only one"),
        ("t(1|g) + (1|binomial)", {}, "crossed"),
        ("t(1|g, df=0.5)", {}, "1 or more"),
        ("t(1|g)", {"method": "laplace"}, "only by"),
    ],
)
def test_refusals(data, terms, options, message):
    with pytest.raises(GlmxError, match=message):
        glmx.fit(f"normal ~ x + {terms}", data, **options)


def test_profile_limits_of_the_df(data):
    fit = glmx.fit("normal ~ x + t(1|g)", data, qpoints=3)
    _, lower, upper = fit.profile_conf_int("df(g)", alpha=0.2).iloc[0]
    held = glmx.fit(f"normal ~ x + t(1|g, df={upper})", data, qpoints=3)
    assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.ppf(0.8, 1), abs=2e-3)
    assert 1 <= lower < fit.covparms.estimate["df(g)"]
    with pytest.raises(glmx.GlmxError, match="profile_conf_int"):
        fit.covtest("df(g)")


@pytest.mark.parametrize(("family", "term"), [("poisson", "t(1|g)"), ("normal", "t(1|g)"), ("poisson", "t(1|g, df=4)")])
def test_holding_the_scale_at_its_estimate_keeps_the_tails(family, term):
    data = trial().assign(count=lambda d: d["count"] + 25 * (d.g == 0))
    free = glmx.fit(f"count ~ x + {term}", data, family)
    held = free.model.fit(hold=[free.covparms["estimate"].iloc[0]])
    assert held.llf == pytest.approx(free.llf, abs=1e-4)
    assert held.covparms["estimate"].to_dict() == pytest.approx(free.covparms["estimate"].to_dict(), rel=1e-3)
    assert held.fitted.effects[0].df == pytest.approx(free.fitted.effects[0].df, rel=1e-3)
    if "df=" not in term:
        with pytest.raises(glmx.GlmxError, match="Give it in the formula"):
            free.model.fit(hold=[*[None] * (len(free.covparms) - 1), 4])
