"""Log-likelihoods of counts so large that the terms of the textbook formulas cancel, against 60-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest

import glmx

HALF_LOG_2PI = Decimal("0.918938533204672741780329736405617639861397473637783412817")


@pytest.fixture(autouse=True)
def many_digits():
    with localcontext(prec=60):
        yield


def log_gamma(x):
    """Stirling's series, which at 50 or more is good to 1e-15."""
    return (x - Decimal("0.5")) * x.ln() - x + HALF_LOG_2PI + 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5)


@pytest.mark.parametrize("mean", [1e3, 1e9, 1e12])
def test_poisson(mean):
    y = np.round(np.random.default_rng(1).normal(mean, mean**0.5, 60))
    res, counts = glmx.fit("y ~ 1", {"y": y}, "poisson"), list(map(Decimal, y))
    mu = sum(counts) / len(counts)
    assert res.converged
    assert res.llf == pytest.approx(float(sum(k * mu.ln() - mu - log_gamma(k + 1) for k in counts)), abs=1e-7)
    assert res.deviance == pytest.approx(float(2 * sum(k * (k / mu).ln() for k in counts)), abs=1e-7)


@pytest.mark.parametrize("mean", [1e3, 1e9, 1e12])
def test_negative_binomial(mean):
    y = np.round(mean * np.random.default_rng(2).gamma(200, 0.005, 60))
    res = glmx.fit("y ~ 1", {"y": y}, "negbin")
    mu, r = Decimal(res.params["Intercept"]).exp(), 1 / Decimal(res.scale)
    terms = (
        log_gamma(k + r) - log_gamma(r) - log_gamma(k + 1) + r * (r / (r + mu)).ln() + k * (mu / (r + mu)).ln()
        for k in map(Decimal, y)
    )
    assert res.converged and res.llf == pytest.approx(float(sum(terms)), abs=1e-7)


@pytest.mark.parametrize("method", ["quad", "laplace"])
@pytest.mark.parametrize("mean", [1e9, 1e12])
def test_poisson_with_a_random_intercept(method, mean):
    """Each cluster's log mean is known all but exactly, so the likelihood is that of a normal sample of them."""
    rng, g = np.random.default_rng(3), np.repeat(np.arange(12), 5)
    mu = mean * np.exp(rng.normal(0, 0.5, 12))[g]
    data = pd.DataFrame({"g": g, "y": np.round(rng.normal(mu, mu**0.5))})
    res, totals = glmx.fit("y ~ (1|g)", data, "poisson", method=method), data.groupby("g")["y"].sum().to_numpy()
    centres = [Decimal(total) / 5 for total in totals[g]]
    within = sum(k * m.ln() - m - log_gamma(k + 1) for k, m in zip(map(Decimal, data["y"]), centres))
    between = -np.log(totals * np.log(totals).var()).sum() / 2 - 6
    assert res.converged and res.llf == pytest.approx(float(within) + between, abs=1e-6)


@pytest.mark.parametrize(("trials", "noted"), [(1e6, False), (1e12, True)])
def test_binomial_says_when_digits_are_lost(trials, noted):
    y = np.round(np.random.default_rng(4).normal(0.3 * trials, (0.21 * trials) ** 0.5, 40))
    res, n = glmx.fit("y/n ~ 1", {"y": y, "n": np.full(40, trials)}, "binomial"), Decimal(trials)
    p = sum(map(Decimal, y)) / (40 * n)
    exact = sum(
        log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1) + k * p.ln() + (n - k) * (1 - p).ln()
        for k in map(Decimal, y)
    )
    assert any("by about 0.4" in note for note in res.notes) == noted
    assert res.llf == pytest.approx(float(exact), abs=0.4 if noted else 1e-6)
