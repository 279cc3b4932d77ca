"""The distributions behind adjusted tests, and letter displays."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmx
from glmx.inference.means import maxima
from glmx.inference.means.letters import letters


@pytest.mark.parametrize("n_means", [2, 3, 10, 200])
def test_studentized_range(n_means):
    t, df = (grid.ravel() for grid in np.meshgrid([0.3, 2.5, 4, 7], [1, 2.5, 30, 5000, np.inf]))
    maximum = maxima.of_all_pairs(n_means)
    assert_allclose(maximum.sf(t, df), stats.studentized_range.sf(np.sqrt(2) * t, n_means, df), 1e-6, 1e-8)
    for alpha in (1e-6, 0.05, 0.7):
        assert_allclose(maximum.sf(maximum.isf(alpha, df), df), alpha, 1e-6)


@pytest.mark.parametrize("sides", [1, 2])
def test_simulation_keeps_its_relative_accuracy_in_the_tail(sides):
    loadings = np.linspace(0.3, 0.9, 12)
    root = np.column_stack([loadings, np.diag(np.sqrt(1 - loadings**2))])
    t, df = np.array([0.5, 1.5, 2.5, 3.5, 6, 12]), np.full(6, 40.0)
    exact = maxima.of_one_factor(loadings, sides).sf(t, df)
    assert_allclose(maxima.by_simulation(root, sides, seed=1).sf(t, df), exact, 5e-3)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({"adjust": "simulate"}, 0.047),
        ({"adjust": "simulate", "alternative": "greater"}, 0.047),
        ({"control": "a"}, 0.047),
        ({"control": "b", "alternative": "less"}, 0.047),
        ({"adjust": "tukey"}, 0.035),
        ({"adjust": "sidak"}, 0.025),
        ({"adjust": "scheffe"}, 0.005),
    ],
)
def test_family_wise_error_in_simulated_null_trials(options, least):
    rng = np.random.default_rng(5)
    trt = np.repeat(np.arange(6), [2, 3, 3, 5, 8, 2])
    data = pd.DataFrame({"trt": np.array(list("abcdef"))[trt], "x": trt + rng.normal(size=len(trt))})
    res = glmx.fit("y ~ 0 + trt + x", data.assign(y=rng.normal(size=len(trt))))
    table = res.lsmeans("trt").diffs(**options)
    design = np.column_stack([np.eye(6)[trt], data["x"]])
    to_pairs = np.eye(7)[table["trt"].map("abcdef".index)] - np.eye(7)[table["_trt"].map("abcdef".index)]
    to_pairs = to_pairs @ np.linalg.pinv(design)
    y = rng.normal(size=(len(trt), 100_000))
    sigma = np.sqrt(((y - design @ np.linalg.pinv(design) @ y) ** 2).sum(axis=0) / res.df_resid)
    t = to_pairs @ y / np.outer(np.linalg.norm(to_pairs, axis=1), sigma)
    low, high = (((table[end] - table["estimate"]) / table["se"]).to_numpy()[:, None] for end in ("lower", "upper"))
    assert least < ((-t < low) | (-t > high)).any(axis=0).mean() < 0.053


@pytest.mark.parametrize("density", [0, 0.2, 0.5, 0.9, 1])
def test_letters_show_any_pattern_exactly(density):
    upper = np.triu(np.random.default_rng(2).random((40, 40)) < density, 1)
    alike = upper | upper.T | np.eye(40, dtype=bool)
    marks = [set(re.findall(r"[a-z]\d*", text)) for text in letters(alike, "abcdefghijklmnopqrstuvwxyz")]
    assert [[bool(a & b) for b in marks] for a in marks] == alike.tolist()


def test_letters_run_in_order():
    position = np.array([0, 1, 2, 3, 6])
    assert letters(np.abs(position - position[:, None]) <= 2, "ABC") == ["A", "AB", "AB", "B", "C"]


@pytest.mark.parametrize("df", [np.full(6000, 12.0), np.linspace(5, 40, 6000), np.resize([8, 30, np.inf], 6000)])
def test_very_many_tukey_p_values_are_those_of_a_few(df):
    t, maximum = np.abs(np.random.default_rng(1).normal(0, 4, 6000)), maxima.of_all_pairs(110)
    np.testing.assert_allclose(maximum.sf(t, df)[::40], maximum.sf(t[::40], df[::40]), rtol=2e-6)
