"""Fit thousands of seeded, simulated models, ordinary and extreme, and check each against restarts and brute force.

python benchmarks/stress.py [--models 5000] [--first 0] [--jobs 2]
"""

import argparse
import collections
import multiprocessing
import time
import traceback
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

import glmx
from glmx.fitting.crossproducts import fit_crossproducts
from glmx.fitting.marginal import fit_marginal
from glmx.fitting.methods import solve

UNIT_LINKS = ["logit"] * 3 + ["probit", "cloglog", "loglog"]
COUNT_LINKS = ["log"] * 6 + ["sqrt", "identity"]
# family: (links, usual scales, extreme scales)
FAMILIES = {
    "normal": (["identity"] * 4 + ["log"], [0.3, 1], [1e-6, 30]),
    "binomial": (UNIT_LINKS, [], []),
    "binary": (UNIT_LINKS, [], []),
    "poisson": (COUNT_LINKS, [], []),
    "negbin": (COUNT_LINKS, [0.2, 1], [1e-6, 8]),
    "gamma": (["log"] * 4 + ["inverse", "identity"], [0.1, 0.6], [1e-5, 4]),
    "beta": (UNIT_LINKS, [5, 30], [1.5, 1e5]),
    "zoab": (UNIT_LINKS, [5, 30], [1.5, 1e5]),
    "lognormal": (["identity"], [0.1, 1], [1e-6, 9]),
    "t": (["identity"], [0.3, 1], [1e-4, 30]),
    "inverse_gaussian": (["log"], [0.05, 0.3], [1e-5, 2]),
    "exponential": (["log"], [], []),
    "geometric": (["log"], [], []),
    "tweedie": (["log"], [0.5, 2], [0.1, 8]),
    "beta_binomial": (UNIT_LINKS, [5, 30], [1.5, 1e5]),
    "zero-inflated poisson": (["log"], [], []),
    "hurdle_negbin": (["log"], [0.2, 1], [1e-6, 4]),
    "ordinal": (["cumlogit", "cumlogit", "cumprobit", "cumcloglog"], [], []),
}
STRUCTURES = {
    "none": "",
    "intercept": " + (1|g)",
    "slope": " + (1 + x|g)",
    "independent slope": " + (1 + x||g)",
    "nested": " + (1|g/plot)",
    "crossed": " + (1|g) + (1|h)",
    "ar1": " + ar1(0 + visit|g)",
}
SHORTFALL = 2e-3
NOTED = {
    "quadrature points": "that the rule moves by 1e-4 to 1e-2",
    "expected curvature": "that Laplace's approximation is adjusted",
    "separates the response completely": "that the random effects separate the response",
    "several peaks": "that the likelihood has, or may have, several peaks",
}


@dataclass
class Case:
    formula: str
    data: pd.DataFrame
    options: dict[str, Any]
    structure: str
    about: dict[str, Any] = field(default_factory=dict)


def draw(seed: int) -> Case:
    rng = np.random.default_rng([2027, seed])

    def pick(usual: list, extreme: list = ()) -> Any:
        pool = extreme if extreme and rng.random() < 0.2 else usual
        return pool[rng.integers(len(pool))]

    name = pick(list(FAMILIES))
    links, *scales = FAMILIES[name]
    link, structure = pick(links), pick([*STRUCTURES, "intercept", "intercept"])
    groups, size = pick([(g, m) for g in (10, 25, 60) for m in (4, 10)], [(4, 6), (10, 3), (300, 3), (5, 200)])
    sd, effect = pick([0.3, 0.7, 1.2], [0.0, 0.05, 2.5]), pick([0.3, 0.8], [0.0, 2.0])
    g = np.repeat(np.arange(groups), np.maximum(rng.poisson(size, groups), 2))
    n = len(g)
    d = pd.DataFrame({"g": g, "x": rng.normal(size=n), "h": rng.integers(0, 8, n), "plot": rng.integers(0, 3, n)})
    d["visit"], d["trt"] = rng.integers(0, pick([3, 6], [4] * (n < 100)), n), rng.choice(list("abc"), n)
    b = sd * rng.normal(size=(groups, 6))
    random = {
        "none": 0.0,
        "intercept": b[g, 0],
        "slope": b[g, 0] + 0.5 * (b[g, 0] + pick([1.0], [0.0]) * b[g, 1]) * d.x,
        "independent slope": b[g, 0] + 0.5 * b[g, 1] * d.x,
        "nested": b[g, 4] + 0.6 * b[g, d["plot"]],
        "crossed": b[g, 0] + 0.6 * sd * rng.normal(size=8)[d.h],
        "ar1": (b @ np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(range(6), range(6)))).T)[g, d.visit],
    }[structure]
    eta = (effect * (0.7 * d.x + 0.5 * (d.trt == "b")) + random).to_numpy()
    if link in ("sqrt", "identity", "inverse") and name not in ("normal", "lognormal", "t"):
        eta = pick([3.0, 20.0], [1e-3 if name == "gamma" else 1.0, 1e3]) * (1.2 + eta / np.abs(eta).max(initial=1.0))
    elif link == "log":
        eta = eta.clip(-6, 6) + (
            3.0 if name == "normal" else pick([0.0, 1.5], [-2.0, 4.0 if name == "tweedie" else 12.0])
        )
    else:
        eta = eta + pick([0.0, -1.0], [-2.5, 2.0])
    if name in ("beta", "zoab"):
        # Past this, draws round to 0 or 1 and are no longer from the model.
        eta = eta.clip(*glmx.families.get_family("beta", link).inverse.apply(np.array([0.01, 0.99])))
    options = {"family": name, "link": link}
    at = {"mean": eta, "trials": pick([5, 20], [2, 1e5]) if name.endswith("binomial") else 1}
    if scales[0]:
        at["dispersion"] = np.full(n, np.log(pick(*scales)))
    if name == "zoab":
        options |= {
            "ends": pick(["separate", "sequential", "multinomial"]),
            "zero": "~ x",
            "one": pick(["~ 1", "~ trt"]),
        }
        at |= {"zero": -2 + 0.3 * d.x.to_numpy().clip(-3, 3), "one": np.full(n, pick([-2.0], [-5.0]))}
        if options["ends"] != "separate" and structure != "none" and rng.random() < 0.5:
            options["zero"] += " + (1|g)"
            at["zero"] = at["zero"] + b[g, 2]
    if name in ("zero-inflated poisson", "hurdle_negbin"):
        options |= {"family": name.removeprefix("zero-inflated "), "zero": "~ 1"}
        at["zero"] = np.full(n, pick([-1.0], [-4.0, 0.5]))
    d["y"], d["n"] = respond(rng, name, options, at), at["trials"]
    d["w"] = pick([0.0], [2000.0, 1e6]) + pick([1.0], [0.5, 1e5]) * rng.normal(size=n)
    response = "y/n" if name.endswith("binomial") else "y"
    about = {"groups": groups, "size": size, "sd": sd, "effect": effect, "scale": np.exp(at.get("dispersion", [0])[0])}
    return Case(f"{response} ~ x + w + trt{STRUCTURES[structure]}", d, options, structure, about)


def respond(rng: np.random.Generator, name: str, options: dict[str, Any], at: dict[str, Any]) -> np.ndarray:
    if name == "ordinal":
        link = glmx.families.get_family("binomial", options["link"].removeprefix("cum")).inverse
        return np.digitize(link.apply(rng.random(len(at["mean"]))) - at["mean"], [-1.0, 0.0, 1.2])
    if name == "tweedie":
        return glmx.families.Tweedie(power=1.5).sample(rng, at)
    y = glmx.families.get_family(options["family"], options["link"], ends=options.get("ends")).sample(rng, at)
    return y * (rng.random(len(y)) > special.expit(at["zero"])) if name == "zero-inflated poisson" else y


def restart_gain(res: glmx.Results, seed: int) -> float:
    """How much higher the likelihood gets from a perturbed start, by the same method."""
    fitted, rng = res.fitted, np.random.default_rng(seed)
    solutions = [piece.solution for piece in fitted.pieces]
    if res.method == "reml":
        linear = solutions[0].linear
        if not fitted.effects:
            return 0.0  # Least squares has one solution.
        if fitted.design.n_rows > 1000:
            return (
                fit_crossproducts(linear.model, replace(linear, x=linear.x * rng.uniform(0.3, 3, len(linear.x)))).loglik
                - linear.loglik
            )
        # The dense engine shares no algebra with the one that made the fit, and has its own start.
        return fit_marginal(linear.model).loglik - linear.loglik
    starts = [s.x.clip(-8, 8) if s.unbounded is not None else s.x for s in solutions]
    starts = [x + 0.3 * rng.normal(size=len(x)) for x in starts]
    again = [solve(s.problem.family, s.problem.design, s.engine, fitted.settings, x) for s, x in zip(solutions, starts)]
    # Different approximations have different likelihoods.
    return sum(a.loglik - s.loglik for a, s in zip(again, solutions) if a.converged and a.engine == s.engine)


def brute_force(res: glmx.Results, points: int = 600) -> float:
    """The log-likelihood of a random-intercept model by the midpoint rule, on each cluster's own range."""
    fitted = res.fitted
    at, y = fitted.at_data(with_effects=False), fitted.design.response.values
    (effect,) = fitted.effects
    sd, total = np.sqrt(effect.covariance[0, 0, 0]), 0.0
    if sd == 0:
        return float(fitted.family.log_density(y, at).sum())
    for level in range(len(effect.term.levels)):
        rows = effect.term.codes == level
        own = {name: value[rows, None] if np.ndim(value) else value for name, value in at.items()}
        edges = np.array(fitted.family.predictor_range) - [own["mean"].min(), own["mean"].max()]
        low, high = np.clip(edges / sd, -40, 40)
        for _ in range(3):
            width = (high - low) / points
            u = low + width * (np.arange(points) + 0.5)
            eta = own["mean"] + sd * u
            if fitted.family.inverse.within_unit_interval:
                eta = eta.clip(-700, 700)  # A double exponential overflows past this.
            with np.errstate(all="ignore"):
                values = fitted.family.log_density(y[rows, None], own | {"mean": eta}).sum(axis=0)
            values = np.nan_to_num(values, nan=-np.inf) - u**2 / 2
            kept = np.flatnonzero(values >= values.max() - 40)
            low, high = max(u[kept[0]] - width, low), min(u[kept[-1]] + width, high)
        total += special.logsumexp(values) + np.log((u[1] - u[0]) / np.sqrt(2 * np.pi))
    return total


def separable(res: glmx.Results) -> bool:
    """Whether the fixed and the random effects, taken as fixed, can predict every category exactly."""
    design = res.fitted.design
    if design.response.trials is not None or res.family.response_kind == "numeric":
        return False
    mean, y = design.parts["mean"], design.response.values
    spread = [np.eye(len(term.levels))[term.codes] * z[:, None] for term in mean.random for z in term.matrix.T]
    columns, cuts = np.hstack([mean.matrix / np.abs(mean.matrix).max(axis=0), *spread]), np.eye(int(y.max()))
    margins = [
        np.where(y > j, 1, -1)[:, None] * np.hstack([columns, np.tile(cut, (len(y), 1))]) for j, cut in enumerate(cuts)
    ]
    margins = np.vstack(margins)
    return optimize.linprog(np.zeros(margins.shape[1]), -margins, -np.ones(len(margins)), bounds=(None, None)).success


def check(seed: int) -> tuple[int, str, str, float]:
    """The seed, the outcome, a detail, and the seconds that the fit took."""
    warnings.simplefilter("ignore")
    case, start = draw(seed), time.process_time()
    label = f"{case.formula} {case.options} {case.about}"
    try:
        res = glmx.fit(case.formula, case.data, **case.options)
        seconds = time.process_time() - start
        res.summary().as_text()
        if not res.converged and separable(res):
            return seed, "said it did not converge; the random effects separate the response", label, seconds
        if not res.converged:
            return seed, "said it did not converge", f"{label} {res.method} {res.notes[1:]}", seconds
        if not (
            np.isfinite([res.llf, *res.params, *res.bse, *res.covparms.estimate, *res.covparms.se]).all() or res.notes
        ):
            return seed, "FAULT: NaN without a note", label, seconds
        notes, gain = " ".join(res.notes), restart_gain(res, seed)
        if "several peaks" in notes and gain > SHORTFALL:
            return seed, "said that there may be a higher peak, and a restart found one", label, seconds
        if gain > (0.02 if "quadrature points" in notes else SHORTFALL):
            return seed, "FAULT: a restart went higher", f"{label} {res.method} by {gain:.3g}", seconds
        for words, outcome in NOTED.items():
            if words in notes:
                return seed, f"converged (restarts), with a note {outcome}", label, seconds
        # Tweedie's series on a grid this fine would take minutes.
        simple = case.options["family"] not in ("ordinal", "tweedie")
        if res.method == "quad" and case.structure == "intercept" and len(res.fitted.effects) == 1 and simple:
            error = abs(brute_force(res) - res.llf)
            if error > 1e-3:
                # A spike on a wide range needs a finer grid.
                error = abs(brute_force(res, 60_000) - res.llf)
            if error > 1e-3:
                return seed, "FAULT: brute force differs", f"{label} by {error:.3g}", seconds
            return seed, "reached the maximum (restarts and brute force)", label, seconds
        return seed, "reached the maximum (restarts)", label, seconds
    except glmx.GlmxError as error:
        return seed, "refused with a reason", f"{label} {error}", time.process_time() - start
    except Exception:
        return seed, "FAULT: crashed", f"{label} {traceback.format_exc(limit=-2)}", time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    counts, times = collections.Counter(), []
    with multiprocessing.Pool(arguments.jobs) as pool:
        for seed, outcome, detail, seconds in pool.imap_unordered(
            check, range(arguments.first, arguments.first + arguments.models)
        ):
            counts[outcome] += 1
            times.append(seconds)
            if not outcome.startswith("reached") or seconds > 10:
                print(f"{seed}: {outcome} in {seconds:.1f} s: {detail}", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:6} {count / arguments.models:7.2%}  {outcome}")
    print(f"Seconds a fit: median {np.median(times):.3f}, slowest {max(times):.1f}")
    return int(any(outcome.startswith("FAULT") for outcome in counts))


if __name__ == "__main__":
    raise SystemExit(main())
