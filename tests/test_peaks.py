"""Likelihoods with several peaks, against grids, dense algebra and fits that are held at the other peak."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import glmx

STRESS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "stress.py"))
CONTRARY = "one slope within the levels of g and another between them"


def simpson(groups, size=6, within=-1.0, seed=0):
    """Simulated: the predictor rises with x by 1 between groups, and by `within` inside them."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), size)
    between, inside = rng.normal(size=groups)[g], rng.normal(size=len(g)) / 8
    d = pd.DataFrame(
        {"g": g, "x": between + inside, "visit": np.arange(len(g)) % size, "eta": between + within * inside}
    )
    return rng, d.assign(h=rng.integers(0, 5, len(g)), y=d.eta + 0.04 * rng.normal(size=len(g)))


def one_way_loglik(d, ratio):
    """By ML, for groups of one size: partial demeaning makes the errors independent."""
    size, columns = len(d) / d.g.nunique(), d[["y", "x"]].assign(one=1.0)
    kept = (1 + size * ratio) ** -0.5
    y, *x = (columns - (1 - kept) * columns.groupby(d.g).transform("mean")).to_numpy().T
    squares = np.linalg.lstsq(np.transpose(x), y, rcond=None)[1][0]
    return d.g.nunique() * np.log(kept) - len(d) / 2 * (1 + np.log(2 * np.pi * squares / len(d)))


@pytest.mark.parametrize("groups", [20, 50, 2_000])
def test_simpsons_paradox_reaches_the_higher_of_its_two_peaks(groups):
    _, d = simpson(groups)
    grid = np.array([one_way_loglik(d, ratio) for ratio in np.geomspace(1e-3, 1e5, 33)])
    assert (np.diff(np.sign(np.diff(grid, prepend=-np.inf))) < 0).sum() == 2
    top = optimize.minimize_scalar(lambda t: -one_way_loglik(d, np.exp(t)), bounds=(3, 12), method="bounded")
    res = glmx.fit("y ~ x + (1|g)", d, method="ml")
    assert res.llf == pytest.approx(-top.fun, abs=1e-5) and res.llf >= grid.max()
    assert res.params["x"] == pytest.approx(-1, abs=0.2)
    assert any(CONTRARY in note for note in res.notes)
    shuffled = d.assign(g=(d.g * 7 + 3) % groups, x=1e3 * d.x + 2e4).sample(frac=1, random_state=0)
    assert glmx.fit("y ~ x + (1|g)", shuffled, method="ml").llf == pytest.approx(res.llf, abs=1e-6)


def test_the_slope_between_groups_is_kept_where_its_peak_is_the_higher():
    rng, d = simpson(300, size=2)
    d["y"] += 0.05 * rng.normal(size=len(d))
    res = glmx.fit("y ~ x + (1|g)", d, method="ml")
    assert res.llf >= max(one_way_loglik(d, ratio) for ratio in np.geomspace(1e-3, 1e5, 33))
    assert res.params["x"] > 0.9


def test_the_advice_of_the_note_gives_both_slopes_and_no_note():
    _, d = simpson(50)
    res = glmx.fit("y ~ x + level + (1|g)", d.assign(level=d.groupby("g").x.transform("mean")))
    assert [res.params["x"], res.params[["x", "level"]].sum()] == pytest.approx([-1, 1], abs=0.1)
    assert not any("peak" in note for note in res.notes)


RESPONSES = {
    "normal": lambda rng, d: d.y,
    "poisson": lambda rng, d: rng.poisson(np.exp(d.eta)),
    "gamma": lambda rng, d: rng.gamma(200, np.exp(d.eta)),
    "binary": lambda rng, d: rng.binomial(1, special.expit(2 * d.eta)),
    "ordinal": lambda rng, d: np.digitize(rng.logistic(size=len(d)) - 2 * d.eta, [-2, 0, 2]),
}


@pytest.mark.parametrize(
    ("family", "terms", "options"),
    [
        ("normal", "+ (1|g) + (1|h)", {}),
        ("normal", "+ (1 + visit|g)", {}),
        ("normal", "", {"residual": "cs(visit|g)"}),
        ("normal", "", {"residual": "ar1(visit|g)"}),
        ("poisson", "+ (1|g)", {}),
        ("poisson", "+ (1|g)", {"method": "rspl"}),
        ("poisson", "+ (1|g) + (1|h)", {}),
        ("gamma", "+ (1|g)", {}),
        ("binary", "+ (1|g)", {}),
        ("ordinal", "+ (1|g)", {}),
    ],
)
def test_every_engine_finds_the_slope_within_groups(family, terms, options):
    categorical = family in ("binary", "ordinal")
    rng, d = simpson(*((100, 10, -10.0) if categorical else (30, 30 if family == "poisson" else 8, -2.0)))
    res = glmx.fit(f"y ~ x {terms}", d.assign(y=RESPONSES[family](rng, d)), family, **options)
    assert res.converged and any(CONTRARY in note for note in res.notes)
    assert res.params["x"] == pytest.approx(-20 if categorical else -2, rel=0.25)


def test_a_start_from_a_sample_also_finds_the_slope_within_groups():
    rng, d = simpson(1_600, 30, -2.0)
    d["y"] = RESPONSES["poisson"](rng, d)
    res = glmx.fit("y ~ x + (1|g)", d, "poisson")
    assert res.converged and any(CONTRARY in note for note in res.notes)
    held = [glmx.fit("y ~ 1 + (1|g)", d, "poisson", offset=slope * d.x).llf for slope in (-2, -1.5, -1, 0.9, 1)]
    assert res.llf >= max(held) and res.params["x"] < -1


def small_and_uneven(seed):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(10), np.maximum(rng.poisson(2, 10), 1))
    d = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "z": rng.normal(size=len(g))})
    return d.assign(y=rng.normal(size=10)[g] + rng.normal(size=10)[g] * d.x + rng.standard_t(3, len(g)))


def dense_loglik(d, sds):
    same, x = np.equal.outer(d.g.to_numpy(), d.g.to_numpy()), d[["x", "z"]].assign(one=1.0).to_numpy()
    shape = np.eye(len(d)) + same * (sds[0] ** 2 + sds[1] ** 2 * np.outer(d.x, d.x))
    solved = np.linalg.solve(shape, x)
    left = d.y - x @ np.linalg.solve(solved.T @ x, solved.T @ d.y)
    return stats.multivariate_normal.logpdf(left, cov=shape * (left @ np.linalg.solve(shape, left)) / len(d))


@pytest.mark.parametrize("seed", [149, 204, 306, 335])
def test_a_small_linear_fit_is_as_high_as_a_grid(seed, tmp_path):
    """On these, the first climb ends on a lower peak."""
    d, sds = small_and_uneven(seed), [0, *np.geomspace(0.1, 30, 19)]
    res = glmx.fit("y ~ x + z + (1 + x||g)", d, method="ml")
    assert res.llf >= max(dense_loglik(d, (one, two)) for one in sds for two in sds) - 1e-8
    assert any("several peaks" in note for note in res.notes)
    res.save(tmp_path / "fit.glmx")
    assert glmx.load(tmp_path / "fit.glmx").notes == res.notes


def fit_drawn(seed, **options):
    case = STRESS["draw"](seed)
    return glmx.fit(case.formula, case.data, **case.options, **options)


@pytest.mark.parametrize(
    ("seed", "lower_peak"),
    [
        (200742, -55.585),
        (200845, -141.856),
        (201693, -70.671),
        (302697, -24.489),
        (303964, -128.071),
        (403505, -85.711),
        (403934, -1085.226),
        (404562, -351.546),
        (600432, -355.626),
        (500886, -39.462),
        (503287, -6.957),
        (511998, 170.157),
        (512146, 118.344),
        (516803, -69.897),
        (517326, -639.775),
        (520133, 9.332),
    ],
)
def test_a_lower_peak_is_left(seed, lower_peak):
    """Draws of the stress benchmark, on which the first climb ends on a lower peak."""
    res = fit_drawn(seed)
    assert res.converged and res.llf > lower_peak + 0.01
    assert STRESS["restart_gain"](res, seed) < 1e-3


def test_a_peak_that_only_laplaces_approximation_has_is_not_reported(monkeypatch):
    monkeypatch.setattr("glmx.fitting.restarts._in_doubt", lambda solution: True)
    res, exact = fit_drawn(503509), fit_drawn(503509, method="quad")
    assert res.method == "laplace" and any("so it is not reported" in note for note in res.notes)
    assert res.llf == pytest.approx(exact.llf, abs=0.2) and res.covparms["estimate"].iloc[0] < 1


def test_few_rows_of_a_family_with_peaks_are_noted():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=100)})
    d["y"] = rng.wald(np.exp(0.3 * d.x), 5.0)
    assert not glmx.fit("y ~ x", d, "inverse_gaussian").notes
    assert "may be a higher one" in glmx.fit("y ~ x", d.head(15), "inverse_gaussian").notes[0]


def test_a_linear_likelihood_without_a_maximum_says_so():
    """Plots of one row, but for one pair, whose difference the covariate takes up."""
    failed = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        d = pd.DataFrame({"plot": np.arange(16).clip(1), "x": rng.normal(size=16), "y": rng.normal(size=16)})
        d["g"] = d["plot"] // 2
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            res = glmx.fit("y ~ x + (1|g/plot)", d, method="ml")
        failed += not res.converged
        assert res.converged != ("DID NOT CONVERGE" in res.summary().as_text())
    assert failed


@pytest.mark.parametrize(("noise", "term"), [(0.0, "t(1|g, df=4)"), (0.0, "t(1|g)"), (0.18, "t(1|g)")])
def test_a_t_intercept_finds_the_slope_within_groups(noise, term):
    """With the most noise, the first climb does not converge: its variance vanishes and leaves the df adrift."""
    rng, d = simpson(40)
    d["y"] += noise * rng.normal(size=len(d))
    res, normal = glmx.fit(f"y ~ x + {term}", d), glmx.fit("y ~ x + (1|g)", d, method="ml")
    assert res.converged and any(CONTRARY in note for note in res.notes)
    assert res.params["x"] == pytest.approx(normal.params["x"], abs=0.05)
    assert "df=" in term or res.llf > normal.llf - 1e-3


def simpson_gamma():
    rng, d = simpson(30, 8, -2.0)
    return glmx.fit("y ~ x + (1|g)", d.assign(y=RESPONSES["gamma"](rng, d)), "gamma")


def test_contrary_slopes_get_one_note():
    (note,) = simpson_gamma().notes
    assert CONTRARY in note


def test_a_likelihood_fit_that_was_saved_at_the_slope_between_groups_opens_with_a_note(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("glmx.fitting.methods.with_restarts", lambda first, *rest: first)
        earlier.setattr("glmx.storage.archive.THIS_RELEASE", "glmx 0.2.0")
        lower = simpson_gamma()
        lower.save(tmp_path / "fit.glmx")
    loaded = glmx.load(tmp_path / "fit.glmx")
    assert loaded.params["x"] == lower.params["x"] > 0
    assert any(f"its log-likelihood is {simpson_gamma().llf:.4f}" in note for note in loaded.notes)


def test_resampled_clusters_reach_either_of_two_peaks_of_like_height():
    rng, d = simpson(30, 8, -2.0)
    res = glmx.fit("y ~ x + (1|g)", d.assign(y=rng.poisson(np.exp(1.2 + d.eta))), "poisson")
    slopes = res.bootstrap(60, seed=0, n_jobs=1, kind="cluster").params["x"]
    assert res.params["x"] < -1 and (slopes > 0.5).mean() > 0.3
