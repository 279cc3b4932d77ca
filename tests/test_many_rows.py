"""What only large data set going: a start from a sample of clusters, and Laplace's approximation in batches."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import glmx
from glmx.fitting import laplace_batches, methods, pilot
from glmx.fitting.products import cross_product
from glmx.fitting.sorting import sorted_by
from glmx.jit import one_thread


def simulated(clusters, size=5, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(clusters), 1 + rng.poisson(size - 1, clusters)))
    data = pd.DataFrame({"g": g, "h": g // 4, "x": rng.normal(5, 2, len(g)), "arm": np.array(list("ab"))[g % 2]})
    eta = 0.3 * (data.x - 5) + 0.4 * (data.arm == "b") + rng.normal(size=clusters)[g]
    eta += 0.5 * rng.normal(size=clusters)[data.h] + 0.15 * rng.normal(size=clusters)[g] * (data.x - 5)
    return data.assign(
        event=rng.binomial(1, expit(eta)),
        share=rng.beta(8 * expit(eta), 8 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        count=rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
        exposure=rng.uniform(0.8, 1.2, len(g)),
        copies=rng.integers(1, 3, len(g)),
    )


def assert_same_fit(found, expected, loglik):
    assert found.converged
    assert expected.converged
    assert found.llf == pytest.approx(expected.llf, abs=loglik)
    np.testing.assert_allclose((found.params - expected.params) / expected.bse, 0, atol=2e-3)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=5e-4)
    np.testing.assert_allclose(found.covparms.estimate, expected.covparms.estimate, rtol=1e-3)
    np.testing.assert_allclose(found.covparms.se, expected.covparms.se, rtol=1e-3)


@pytest.fixture
def piloted(monkeypatch):
    """Whether each fit came from a sample's start."""
    used = []

    def spy(*arguments):
        used.append((found := pilot.fit_from_pilot(*arguments)) is not None)
        return found

    monkeypatch.setattr(methods, "fit_from_pilot", spy)
    return used


@pytest.mark.parametrize(
    ("formula", "family", "qpoints"),
    [
        ("event ~ x + arm + (1|g)", "binomial", None),
        ("event ~ x + arm + (1|g)", "binomial", 3),
        ("share ~ x + arm + (1|g)", "beta", None),
        ("share ~ x + arm + (1|g)", "beta", 11),
        ("event ~ x + (1|h) + (1|g)", "binomial", None),
    ],
)
def test_a_start_from_a_sample_reaches_the_same_maximum(formula, family, qpoints, piloted, monkeypatch):
    data = simulated(7_000)
    monkeypatch.setattr(pilot, "FEWEST_ROWS_GIVEN_POINTS", 0)
    found = glmx.fit(formula, data, family, qpoints=qpoints)
    monkeypatch.setattr(pilot, "FEWEST_CLUSTERS", np.inf)
    # Half as many points again stand for the exact integral.
    expected = glmx.fit(formula, data, family, qpoints=qpoints or found.qpoints * 3 // 2)
    assert piloted == [True, False]
    assert_same_fit(found, expected, loglik=1e-6 if qpoints else 1e-4)


def test_the_rule_is_checked_on_all_clusters_whatever_the_sample_says(piloted, monkeypatch):
    data = simulated(7_000)
    monkeypatch.setattr(pilot, "_points_for_whole", lambda *_: 10)
    found = glmx.fit("share ~ x + (1|g)", data, "beta")
    assert piloted == [True]
    assert found.qpoints > 15
    assert found.llf == pytest.approx(glmx.fit("share ~ x + (1|g)", data, "beta", qpoints=45).llf, abs=1e-4)


def test_a_huge_fit_says_when_its_sample_is_done(piloted, monkeypatch, caplog):
    monkeypatch.setattr(pilot, "FEWEST_ANNOUNCED_ROWS", 0)
    rng, g = np.random.default_rng(0), np.arange(40_000) // 5
    glmx.fit("y ~ 1 + (1|g)", pd.DataFrame({"g": g, "y": rng.poisson(np.exp(rng.normal(size=8_000)[g]))}), "poisson")
    assert "fitted a sample of the clusters" in caplog.text


def test_a_level_that_the_sample_lacks_is_still_estimated(piloted):
    data = simulated(7_000)
    data["arm"] = data.arm.where(~data.g.isin([0, 1, 4, 5, 6]), "rare")
    res = glmx.fit("share ~ x + arm + (1|g)", data, "beta")
    assert piloted == [False]
    assert res.converged
    assert 0.2 < res.bse["arm[T.rare]"] < 1


def test_a_category_that_the_sample_lacks_is_still_estimated(piloted):
    data = simulated(7_000)
    data["grade"] = np.digitize(data.share, [0.4, 0.7])
    data.loc[data.g.isin([0, 1, 4, 5, 6]), "grade"] = 3
    res = glmx.fit("grade ~ x + (1|g)", data, "ordinal")
    assert piloted == [False]
    assert res.converged
    assert np.isfinite(res.bse).sum() == 4


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ x + arm + offset(log(exposure)) + (1|h) + (1|g)", "negbin", {}),
        ("event ~ x + (1 + x|g)", "binomial", {"freq": "copies"}),
        ("share ~ x + diag(1|g, by=arm)", "beta", {"dispersion": "~ arm"}),
    ],
)
def test_laplace_in_batches_is_laplace(formula, family, options, monkeypatch):
    data = simulated(600)
    expected = glmx.fit(formula, data, family, method="laplace", **options)
    monkeypatch.setattr(laplace_batches, "BATCH_ROWS", 700)
    found = glmx.fit(formula, data, family, method="laplace", **options)
    assert isinstance(found.fitted.pieces[0].solution.likelihood, laplace_batches.BatchedLaplace)
    assert_same_fit(found, expected, loglik=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(found)).predict(), expected.predict(), rtol=1e-3)
    with one_thread():
        alone = glmx.fit(formula, data, family, method="laplace", **options)
    assert (alone.llf, *alone.params, *alone.bse) == (found.llf, *found.params, *found.bse)


@pytest.mark.parametrize("rows", [0, 1, 511, 512, 1_300])
def test_narrow_cross_products(rows):
    rng = np.random.default_rng(rows)
    left, right, weights = rng.normal(size=(4, rows)), rng.normal(size=(3, rows)), rng.normal(size=rows)
    for other in (left, right):
        np.testing.assert_allclose(cross_product(left, other), left @ other.T, atol=1e-11)
        np.testing.assert_allclose(cross_product(left, other, weights), left * weights @ other.T, atol=1e-11)


def test_rows_are_sorted_stably():
    major, minor = np.random.default_rng(0).integers(0, 9, (2, 200))
    np.testing.assert_array_equal(sorted_by(major, 12, sorted_by(minor, 9)), np.lexsort([minor, major]))
