"""The jobs that `wide.py` times, and their simulated data. A job with a peer has a namesake in `wide_peers.R`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

import glmx
from glmx import sas
from glmx.inference.means.maxima import of_all_pairs


@dataclass(frozen=True)
class Job:
    """`run` is timed, on what `prepare` makes of the data. With a `peer`, it returns numbers that both must reach."""

    data: Callable[[int], pd.DataFrame]
    rows: tuple[int, ...]
    run: Callable[[Any], Any]
    peer: str = ""
    prepare: Callable[[pd.DataFrame], Any] = lambda data: data
    tolerance: float = 1e-3


def labels(prefix: str, codes: np.ndarray) -> np.ndarray:
    return np.array([f"{prefix}{code:06}" for code in range(codes.max() + 1)], dtype=object)[codes]


def clusters(rows: int, size: int = 12, sd: float = 0.8, levels: int = 4) -> pd.DataFrame:
    """Clusters `g` of `size` visits, with a factor `arm` between them, `trt` within, and a response of each kind."""
    rng = np.random.default_rng([rows, size, levels])
    g, visit = np.divmod(np.arange(rows), size)
    x, trt, plot = rng.normal(size=rows), rng.permutation(rows) % levels, visit % 3
    effects = rng.normal(0, sd, (g[-1] + 1, 6))[g]
    eta = 0.5 * x + rng.normal(0, 0.3, levels)[trt] + 0.3 * (g % 2) + effects[:, 0]
    noise = rng.normal(size=rows)
    serial = noise + 0.6 * np.roll(noise, 1) + 0.3 * np.roll(noise, 2)
    mean = special.expit(eta).clip(0.05, 0.95)
    ends = np.column_stack([effects[:, 1:3] - 1.5, np.zeros(rows)]) + rng.gumbel(size=(rows, 3))
    data = {"g": g, "visit": visit, "plot": plot, "arm": labels("a", g % 2), "trt": labels("t", trt), "x": x}
    data["normal"], data["serial"] = eta + noise, eta + serial
    data["binary"] = rng.binomial(1, special.expit(eta))
    data["count"] = rng.poisson(np.exp(2 + eta / 2))
    data["serial_count"] = rng.poisson(np.exp(2 + eta / 2 + 0.3 * serial))
    data["nested"] = rng.binomial(1, special.expit(eta + effects[np.arange(rows), 3 + plot]))
    data["score"] = np.digitize(eta + rng.logistic(size=rows), [-1.5, -0.5, 0.5, 1.5])
    data["share"] = np.choose(ends.argmax(axis=1), [0.0, 1.0, rng.beta(30 * mean, 30 * (1 - mean)).clip(1e-9, 0.99999)])
    return pd.DataFrame(data)


def few_clusters(rows: int) -> pd.DataFrame:
    return clusters(rows, rows // 8)[["binary", "x", "g"]]


def strings(rows: int) -> pd.DataFrame:
    data = clusters(rows, 50, levels=12)[["normal", "x", "arm", "trt", "g"]]
    return data.assign(g=labels("subject", data["g"].to_numpy())).sample(frac=1, random_state=1)


def treatments(rows: int) -> pd.DataFrame:
    """50 treatments in 4 blocks, with plots lost."""
    return clusters(200, 50, levels=50).assign(g=lambda data: labels("b", data["g"].to_numpy())).head(rows)


def pairs(rows: int) -> pd.DataFrame:
    return clusters(rows, 2)[["normal", "binary", "x", "arm", "trt", "g"]]


visits = partial(clusters, size=6)
spread_out, varieties = partial(clusters, size=6, sd=2.5), partial(clusters, size=20, levels=500)
MIXED, FIXED = "x + arm + trt + (1|g)", "x + arm + trt"


def model(formula: str, family: str = "normal", **options: Any) -> Callable[[pd.DataFrame], glmx.Results]:
    return lambda data: glmx.fit(formula, data, family, **options)


def estimates(res: glmx.Results, slope: str = "x") -> list[float]:
    if not res.converged:
        raise RuntimeError("The fit did not converge.")
    return [abs(res.params[slope]), res.bse[slope]]


def fit(formula: str, family: str = "normal", **options: Any) -> Callable[[pd.DataFrame], list[float]]:
    return lambda data: estimates(glmx.fit(formula, data, family, **options))


def zoab(ends: str, method: str) -> Callable[[pd.DataFrame], list[float]]:
    return fit("share ~ x + (1|g)", "zoab", zero="~ x + (1|g)", one="~ x + (1|g)", ends=ends, method=method)


def arrays(data: pd.DataFrame) -> tuple[np.ndarray, ...]:
    return data["normal"].to_numpy(), np.column_stack([np.ones(len(data)), data["x"]]), data["g"].to_numpy()


def fit_arrays(given: tuple[np.ndarray, ...]) -> list[float]:
    return estimates(glmx.GLMM(*given).fit(), "x1")


def type3(res: glmx.Results) -> list[float]:
    return res.type3().loc["trt", ["F"]].tolist()


def lsmeans(res: glmx.Results) -> list[float]:
    return res.lsmeans("trt").table.loc[0, ["estimate", "se"]].tolist()


def letters(res: glmx.Results) -> list[float]:
    of_all_pairs.cache_clear()
    means = res.lsmeans("trt")
    means.letters()
    return [means.diffs("tukey")["p_value"].mean()]


def summary(res: glmx.Results) -> list[float]:
    res.summary().as_text()
    return estimates(res)


def random_effects(res: glmx.Results) -> list[float]:
    return [res.random_effects["g"].iloc[0, 0]]


def with_data(prepare: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Any]:
    return lambda data: (prepare(data), data)


def program(text: str) -> Callable[[pd.DataFrame], Any]:
    return lambda data: sas.run(text, data={"d": data})


def command(*arguments: Any) -> None:
    subprocess.run([sys.executable, "-m", "glmx", *arguments], check=True, capture_output=True)


def as_file(data: pd.DataFrame) -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory()
    data[["binary", "x", "arm", "trt", "g"]].to_csv(Path(folder.name, "d.csv"), index=False)
    return folder


def fit_file(folder: tempfile.TemporaryDirectory) -> None:
    command("fit", Path(folder.name, "d.csv"), f"binary ~ {MIXED}", "--family", "binomial")


def by_groups(rows: int) -> pd.DataFrame:
    return clusters(rows, 6).assign(site=np.arange(rows) // 48)


RECODE = """data e; set d; where visit < 11; z = log(count + 1);
if x > 0 then side = 'high'; else side = 'low'; run;"""
RUNNING = """data e; set d; by g; retain total; if first.g then total = 0;
total = total + count; change = x - lag(x); if last.g then output; run;"""
GLIMMIX = "proc glimmix data=d {}; {} class g trt; model count = x trt / dist=poisson s; random int / subject=g; run;"
SMALL, MILLION = 600, 1_000_000
normal, binary = model(f"normal ~ {MIXED}"), model(f"binary ~ {MIXED}", "binomial")
ar1 = partial(fit, f"serial_count ~ {MIXED}", "poisson", residual="ar1(visit|g)")
unstructured = model("serial ~ x + arm + trt", residual="un(visit|g)", ddfm="kr_firstorder")

JOBS = {
    "zoab_sequential": Job(clusters, (SMALL, 12_000), zoab("sequential", "laplace"), "glmmTMB"),
    "zoab_multinomial": Job(clusters, (SMALL, 60_000), zoab("multinomial", "auto")),
    "nested_quadrature": Job(clusters, (SMALL, 60_000), fit("nested ~ x + (1|g/plot)", "binomial", method="quad")),
    "automatic_points": Job(spread_out, (SMALL, 12_000), fit(f"binary ~ {MIXED}", "binomial"), "lme4"),
    "million_quadrature": Job(clusters, (SMALL, MILLION), fit(f"binary ~ {MIXED}", "binomial")),
    "million_zoab": Job(clusters, (SMALL, MILLION), fit(f"share ~ {MIXED}", "zoab", zero="~ x", one="~ x")),
    "million_laplace": Job(clusters, (SMALL, MILLION), fit("count ~ x + (1|g/plot)", "poisson", method="laplace")),
    "million_rspl": Job(clusters, (SMALL, MILLION), fit("count ~ x + (1|g/plot)", "poisson", method="rspl")),
    "million_reml": Job(clusters, (SMALL, MILLION), fit("normal ~ x + (1 + x|g) + (1|g:plot)")),
    "rspl_ar1": Job(visits, (SMALL, 120_000), ar1(method="rspl")),
    "mspl_ar1": Job(visits, (SMALL, 12_000), ar1(method="mspl"), "nlme", tolerance=0.01),
    "reml_ar1": Job(visits, (SMALL, 30_000), fit(f"serial ~ {FIXED}", residual="ar1(visit|g)"), "mmrm"),
    "kenward_roger": Job(
        clusters, (SMALL, 3_000), lambda d: type3(model(f"normal ~ {MIXED}", ddfm="kr")(d)), "pbkrtest"
    ),
    "kenward_roger_un": Job(visits, (SMALL, 12_000), lambda data: type3(unstructured(data)), "mmrm"),
    "ordinal": Job(clusters, (SMALL, 200_000), fit(f"score ~ {FIXED}", "ordinal"), "ordinal"),
    "ordinal_mixed": Job(clusters, (SMALL, 12_000), fit(f"score ~ {MIXED}", "ordinal", qpoints=7), "ordinal"),
    "levels_glm": Job(varieties, (2_000, 20_000), fit(f"count ~ {FIXED}", "poisson"), "glm"),
    "levels_quadrature": Job(varieties, (2_000, 20_000), fit(f"count ~ {MIXED}", "poisson", method="quad")),
    "levels_laplace": Job(varieties, (2_000, 20_000), fit(f"count ~ {MIXED}", "poisson", method="laplace"), "glmmTMB"),
    "levels_rspl": Job(varieties, (2_000, 20_000), fit(f"count ~ {MIXED}", "poisson", method="rspl")),
    "levels_reml": Job(varieties, (2_000, 20_000), fit(f"normal ~ {MIXED}"), "lme4"),
    "levels_type3": Job(varieties, (2_000, 20_000), type3, "emmeans", normal),
    "levels_lsmeans": Job(varieties, (2_000, 20_000), lsmeans, "emmeans", normal),
    "levels_tukey": Job(varieties, (2_000,), letters, "", normal),
    "levels_ar1": Job(varieties, (2_000, 20_000), fit(f"serial ~ {FIXED}", residual="ar1(visit|g)")),
    "strings": Job(strings, (SMALL, MILLION), fit(f"normal ~ {MIXED}"), "lme4"),
    "strings_arrays": Job(strings, (SMALL, MILLION), fit_arrays, "lme4", arrays),
    "huge_clusters": Job(few_clusters, (8_000, MILLION), fit("binary ~ x + (1|g)", "binomial"), "lme4"),
    "pairs_normal": Job(pairs, (SMALL, 400_000), fit(f"normal ~ {MIXED}"), "lme4"),
    "pairs_binary": Job(pairs, (SMALL, 400_000), fit(f"binary ~ {MIXED}", "binomial"), "lme4"),
    "type3": Job(pairs, (SMALL, 400_000), type3, "lmerTest", normal),
    "lsmeans": Job(pairs, (SMALL, 400_000), lsmeans, "emmeans", normal),
    "tukey_letters": Job(treatments, (190,), letters, "emmeans", model("normal ~ trt + g")),
    "tukey_letters_kr": Job(treatments, (190,), letters, "emmeans", model("normal ~ trt + (1|g)", ddfm="kr"), 0.01),
    "summary": Job(pairs, (SMALL, 400_000), summary, "lmerTest", normal),
    "summary_binary": Job(clusters, (SMALL, MILLION), summary, "", binary),
    "random_effects": Job(pairs, (SMALL, 400_000), random_effects, "lme4", normal),
    "random_effects_binary": Job(pairs, (SMALL, 400_000), random_effects, "", binary),
    "residuals": Job(clusters, (SMALL, MILLION), lambda res: res.residuals(), "", binary),
    "diagnostics": Job(pairs, (SMALL, 400_000), lambda res: res.diagnostics(), "", binary),
    "predict": Job(pairs, (SMALL, 400_000), lambda both: [both[0].predict(both[1]).iloc[0]], "lme4", with_data(normal)),
    "predict_marginal": Job(clusters, (SMALL, MILLION), lambda res: res.predict(effects="marginal"), "", binary),
    "intervals_marginal": Job(
        clusters, (SMALL, MILLION), lambda res: res.get_prediction(effects="marginal").summary_frame(), "", binary
    ),
    "data_step": Job(clusters, (SMALL, MILLION), program(RECODE)),
    "data_step_retain": Job(clusters, (SMALL, MILLION), program(RUNNING)),
    "glimmix": Job(clusters, (SMALL, MILLION), program(GLIMMIX.format("", ""))),
    "glimmix_by": Job(by_groups, (480, 48_000), program(GLIMMIX.format("method=laplace", "by site;"))),
    "command_help": Job(clusters, (1,), lambda _: command("--help")),
    "command_fit": Job(clusters, (SMALL, MILLION), fit_file, "", as_file),
}
