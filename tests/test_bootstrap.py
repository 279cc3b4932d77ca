import os
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from model_catalogue import NAMES, fitted, trial
from pandas.testing import assert_frame_equal
from scipy import stats
from threadpoolctl import threadpool_info

import glmx
from glmx import GlmxError
from glmx.jit import thread_count

pytestmark = pytest.mark.filterwarnings("ignore:.*replicates failed")


@pytest.mark.parametrize("kind", ["parametric", "cluster"])
@pytest.mark.parametrize("name", NAMES)
def test_every_family_and_method(name, kind):
    res = fitted(name)
    if (name, kind) == ("ml_crossed", "cluster"):
        with pytest.raises(GlmxError, match="crossed"):
            res.bootstrap(2, kind=kind)
        return
    boot = res.bootstrap(8, seed=1, n_jobs=1, kind=kind, statistic=lambda fit: fit.llf)
    assert boot.failures == 0, boot
    assert list(boot.params) == list(res.params.index) and list(boot.covparms) == list(res.covparms.index)
    distances = ((boot.params.median() - res.params) / res.bse).dropna()
    assert distances.abs().max() < 3 and boot.statistics["statistic"].nunique() == 8


def test_a_linear_model_has_the_known_distributions():
    res = glmx.fit("y ~ x", trial())
    boot = res.bootstrap(800, seed=2, n_jobs=1)
    assert stats.kstest((boot.params["x"] - res.params["x"]) / res.bse["x"], "norm").pvalue > 0.01
    assert stats.kstest(94 * boot.covparms["scale"] / res.scale, stats.chi2(94).cdf).pvalue > 0.01
    expected = np.quantile(boot.params, [0.05, 0.95], axis=0, method="weibull").T
    np.testing.assert_allclose(boot.conf_int(0.1), expected)
    np.testing.assert_allclose(boot.conf_int(0.1, "basic"), 2 * res.params.to_numpy()[:, None] - expected[:, ::-1])


@pytest.mark.parametrize("kind", ["parametric", "cluster"])
def test_a_warm_refit_is_the_fit_that_a_user_would_get(kind):
    formula, options = "cover ~ I(100 + x) + arm + (1|g)", {"family": "zoab", "zero": "~ x"}

    def gap(fit):
        design = fit.fitted.design
        data = design.frame.assign(cover=design.response.values, g=design.parts["mean"].random[0].codes)
        cold = glmx.fit(formula, data, **options)
        assert data.groupby("g").size().tolist() == [4] * 24
        return {"params": ((fit.params - cold.params) / cold.bse).abs().max(), "llf": abs(fit.llf - cold.llf)}

    boot = glmx.fit(formula, trial(), **options).bootstrap(10, seed=3, n_jobs=1, kind=kind, statistic=gap)
    assert boot.failures == 0 and (boot.statistics.max() < [1e-3, 2e-4]).all()


def test_resampled_clusters_give_the_error_of_their_means():
    d = trial()
    expected = d.groupby("g").y.mean().std(ddof=0) / 24**0.5
    boot = glmx.fit("y ~ 1", d).bootstrap(500, seed=4, n_jobs=1, kind="cluster", cluster=d.g)
    assert boot.bse["Intercept"] == pytest.approx(expected, rel=0.08)


def test_frequencies_are_resampled_as_the_observations_they_count():
    res = glmx.fit("y ~ 1", {"y": [0, 1], "k": [300, 100]}, "binomial", freq="k")
    boot = res.bootstrap(500, seed=4, n_jobs=1, kind="cluster")
    assert boot.bse["Intercept"] == pytest.approx((1 / 300 + 1 / 100) ** 0.5, rel=0.1)


def test_old_labels_name_no_resampled_cluster():
    def gap(fit):
        return (fit.predict(trial()) - fit.predict(trial(), effects="zero")).abs().max()

    res = glmx.fit("y ~ x + (1|arm:g)", trial())
    assert gap(res) > 0.1
    assert res.bootstrap(3, seed=1, kind="cluster", statistic=gap).statistics["statistic"].tolist() == [0, 0, 0]


def test_a_reference_level_that_is_not_drawn_leaves_no_contrasts():
    d = trial().assign(f=lambda d: np.where(d.g == 0, "a", np.where(d.g % 2, "b", "c")))
    boot = glmx.fit("y ~ f + x + (1|g)", d).bootstrap(20, seed=1, n_jobs=1, kind="cluster")
    lost = boot.params.isna()
    assert 0 < lost["Intercept"].sum() < 20 and not lost["x"].any()
    assert lost["f[T.b]"].equals(lost["Intercept"]) and lost["f[T.c]"].equals(lost["Intercept"])


def test_a_replicate_without_an_end_keeps_its_other_estimates():
    d = trial().assign(cover=lambda d: d.share.mask(d.index == 5, 1.0).mask(d.index % 9 == 0, 0.0))
    boot = glmx.fit("cover ~ x", d, "zoab").bootstrap(60, seed=1, n_jobs=1)
    assert boot.failures == 0 and np.isfinite(boot.params["x"]).all()
    assert 10 < (boot.params["one_Intercept"] == -np.inf).sum() < 35
    lower, upper = boot.conf_int().loc["one_Intercept"]
    assert lower == -np.inf and -5 < upper < 0


def test_separated_replicates_count_toward_the_limits():
    res = glmx.fit("events/trials ~ f", {"f": ["a", "b"], "events": [20, 1], "trials": 40}, "binomial")
    boot = res.bootstrap(100, seed=1, n_jobs=1)
    assert boot.failures == 0 and 22 < boot.infinite["f[T.b]"].sum() < 52
    assert boot.conf_int().loc["f[T.b]", 0] == -np.inf and boot.bse["f[T.b]"] == np.inf
    assert np.isfinite(boot.conf_int().loc["Intercept"]).all() and "at infinity" in repr(boot)


def test_the_search_does_not_crawl_toward_infinity():
    res = glmx.fit("events/trials ~ f", {"f": ["a", "b"], "events": [10, 0], "trials": 40}, "binomial")
    assert res.fitted.pieces[0].solution.iterations < 15 and res.bse["f[T.b]"] == np.inf
    assert res.params["Intercept"] == pytest.approx(np.log(1 / 3), abs=1e-9)
    assert res.llf == pytest.approx(stats.binom.logpmf(10, 40, 0.25), abs=1e-9)


def test_failures_are_counted_and_shown():
    d = trial().assign(grade=lambda d: np.where(d.index == 0, 2, d.index % 2))
    with pytest.warns(match="of 30 replicates failed"):
        boot = glmx.fit("grade ~ 1", d, "multinomial").bootstrap(30, seed=1, n_jobs=1)
    assert 0 < boot.failures == 30 - len(boot.params)
    assert sorted([*boot.params.index, *boot.causes.index]) == list(range(30))
    assert f"{boot.failures} x No row has the level 2" in repr(boot)


def test_the_likelihood_ratio_has_the_distribution_of_the_f_test():
    larger, smaller = (glmx.fit(f, trial().head(14), method="ml") for f in ("y ~ x + visit + w", "y ~ x"))
    test = larger.bootstrap_lr_test(smaller, 500, seed=1, n_jobs=1)
    exact = stats.f(2, 10)
    assert stats.kstest(np.expm1(test.null / 14) * 5, exact.cdf).pvalue > 0.01
    assert test.p_value == pytest.approx(exact.sf(np.expm1(test.chi2 / 14) * 5), abs=3 * test.mcse)


def test_a_variance_is_zero_in_about_half_of_the_null_replicates():
    larger, smaller = (glmx.fit(f, trial(), "beta") for f in ("share ~ x + (1|g)", "share ~ x"))
    test = larger.bootstrap_lr_test(smaller, 99, seed=1, n_jobs=1)
    assert test.failures == 0 and test.p_value == 0.01 and 0.4 < (test.null < 1e-4).mean() < 0.7
    with pytest.raises(GlmxError, match="larger.lr_test"):
        smaller.bootstrap_lr_test(larger)


def dying_once(folder):
    """A statistic that ends the first worker to call it, and holds this process back until a second has worked."""
    home = os.getpid()
    calls = iter(range(10**6))

    def statistic(fit):
        if os.getpid() == home:
            time.sleep(0.4 * (next(calls) > 0 and not (folder / "worked").exists()))
            return {"away": 0, "threads": 1}
        if not (folder / "died").exists():
            (folder / "died").touch()
            os._exit(1)
        (folder / "worked").touch()
        return {"away": 1, "threads": max(thread_count(), *(pool["num_threads"] for pool in threadpool_info()))}

    return statistic


def test_a_local_worker_that_dies_changes_nothing(tmp_path):
    res = fitted("zoab")
    boot = res.bootstrap(150, seed=5, n_jobs=2, statistic=dying_once(tmp_path))
    assert (tmp_path / "died").exists() and boot.statistics["away"].any() and boot.statistics["threads"].max() == 1
    assert_frame_equal(boot.params, res.bootstrap(150, seed=5, n_jobs=1).params, check_exact=True)


def test_a_dask_worker_that_dies_changes_nothing(tmp_path):
    distributed = pytest.importorskip("distributed")
    res = fitted("zoab")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        boot = res.bootstrap(20, seed=5, client=client, statistic=dying_once(tmp_path))
    assert (tmp_path / "died").exists() and boot.statistics["away"].all()
    assert_frame_equal(boot.params, res.bootstrap(20, seed=5, n_jobs=1).params, check_exact=True)


def test_joblibs_configuration_is_followed(monkeypatch):
    res = fitted("truncated")
    with joblib.parallel_config("threading", n_jobs=2):
        boot = res.bootstrap(9, seed=1, statistic=lambda fit: threading.get_ident())
    assert threading.get_ident() not in boot.statistics.to_numpy()
    assert_frame_equal(boot.params, res.bootstrap(9, seed=1, n_jobs=1).params, check_exact=True)
    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", lambda others, env: sys.exit(f"{others} others"))
    with joblib.parallel_config(n_jobs=3):
        with pytest.raises(SystemExit, match="2 others"):
            res.bootstrap(9)
        assert len(res.bootstrap(9, n_jobs=1).params) == 9


def test_a_worker_of_joblibs_starts_no_processes_of_its_own(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", None)
    monkeypatch.setattr("glmx.resampling.workers.START_UP_SECONDS", 1e-9)
    monkeypatch.setenv("GLMX_NUM_THREADS", "2")
    jobs = [joblib.delayed(fitted("truncated").bootstrap)(9, seed=1)]
    assert len(joblib.Parallel(2, "threading")(jobs)[0].params) == 9


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, time, glmx\n"
        "print('started')\n"
        "home, mark = os.getpid(), 'worked'\n"
        "def away():\n"
        "    if os.getpid() != home: open(mark, 'w').close()\n"
        "    time.sleep(0.3 * (not os.path.exists(mark)))\n"
        "    return os.getpid() != home\n"
        "found = glmx.simulation.study(lambda rng: 0, lambda data: {'away': away()}, {'away': 0}, 400, 1, n_jobs=2)\n"
        "print(found.estimates['estimate'].max())\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["started", "1.0"], "")


def test_a_run_that_ends_before_its_workers_start_leaves_no_thread():
    before, large = set(threading.enumerate()), np.ones(100_000)
    fitted("truncated").bootstrap(5, n_jobs=2, statistic=lambda fit: large[0])
    assert set(threading.enumerate()) <= before


def test_a_small_job_starts_no_process(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", None)
    monkeypatch.setenv("GLMX_NUM_THREADS", "4")
    res = fitted("truncated")
    first = res.bootstrap(5, seed=1).params
    assert_frame_equal(first, res.bootstrap(9, seed=1).params.head(5), check_exact=True)
    assert not first.equals(res.bootstrap(5, seed=2).params) and not first.equals(res.bootstrap(5).params)


def test_a_function_that_cannot_be_sent_runs_here_by_default(monkeypatch):
    monkeypatch.setattr("glmx.resampling.workers.START_UP_SECONDS", 1e-9)
    monkeypatch.setenv("GLMX_NUM_THREADS", "2")
    lock = threading.Lock()
    assert len(fitted("truncated").bootstrap(9, seed=1, statistic=lambda fit: lock.locked()).statistics) == 9


def test_dask_is_named_when_absent(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(GlmxError, match=r"glmx\[dask\]"):
        fitted("reml").bootstrap(2, client=object())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "whole number"),
        ({"n": 10**9}, "limit"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"kind": "clusters"}, "Did you mean 'cluster'"),
        ({"cluster": "g"}, "applies to"),
        ({"kind": "cluster", "cluster": "rater"}, "Pass its values"),
        ({"kind": "cluster", "cluster": np.arange(96) % 5}, "several clusters"),
        ({"statistic": lambda fit: pd.DataFrame({"a": [1]})}, "must be a number"),
        ({"statistic": lambda fit, lock=threading.Lock(): 1, "n_jobs": 2}, "n_jobs=1"),  # noqa: B008
    ],
)
def test_bad_options(options, message):
    with pytest.raises(GlmxError, match=message):
        fitted("reml").bootstrap(**options)
