"""The zero-one-augmented beta family: a beta density between point masses at 0 and 1."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.families.base import At, Family, Piece
from glmx.families.beta import Beta, nudged_notes
from glmx.families.binomial import indicator_piece
from glmx.formula import take
from glmx.formula.design import Design, Response
from glmx.options import check_choice
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value

ENDS = ("separate", "sequential", "multinomial")
OTHER_ENDS = "Use ends='sequential' or ends='multinomial', which keep p0 + p1 below 1."


class PointMasses(Family):
    """Whether a proportion is 0, 1 or between: the discrete factor of the ZOAB likelihood."""

    name = "point masses"
    default_link = "logit"
    mean_range = (0.0, 1.0)

    def __init__(self, ends: str, parts: tuple[str, ...]) -> None:
        super().__init__()
        self.ends, self.parts = ends, parts

    @property
    def constrained(self) -> bool:
        return self.ends == "separate" and len(self.parts) == 2

    def log_probabilities(self, at: At) -> dict[str, Value]:
        """By "zero", "one" and "between"; an end that the model lacks is left out."""
        own = {part: f.log_expit(at[part]) for part in self.parts}
        neither: Value = sum(f.log_expit_complement(at[part]) for part in self.parts)
        if len(self.parts) < 2:
            return own | {"between": neither}
        zero, one = at["zero"], at["one"]
        if self.ends == "separate":
            return own | {"between": neither + self.log_slack(at)}
        if self.ends == "sequential":
            return own | {"one": own["one"] + f.log_expit_complement(zero), "between": neither}
        between = f.log_expit_complement(zero) + f.log_expit_complement(one + f.log_expit_complement(zero))
        return {"zero": zero + between, "one": one + between, "between": between}

    def log_density(self, y: Value, at: At) -> Value:
        is_zero, is_one = f.equals(y, 0), f.equals(y, 1)
        indicators = {"zero": is_zero, "one": is_one, "between": 1 - is_zero - is_one}
        return sum(indicators[name] * value for name, value in self.log_probabilities(at).items())

    def log_slack(self, at: At) -> Value | None:
        # p0 + p1 < 1 exactly when the two logits sum to less than 0.
        return f.log1mexp(-(at["zero"] + at["one"])) if self.constrained else None

    def start(self, response: Response) -> dict[str, Floats | float]:
        zero, one = np.mean(response.values == 0), np.mean(response.values == 1)
        if self.ends == "multinomial":
            return {"zero": np.log(zero / (1 - zero - one)), "one": np.log(one / (1 - zero - one))}
        return {"zero": special.logit(zero), "one": special.logit(one)}

    def edge_note(self) -> str:
        return f"p0 + p1 reaches 1 on some rows, so Wald errors of the zero and one parts are rough. {OTHER_ENDS}"


class ZeroOneAugmentedBeta(Family):
    """Proportions from 0 to 1. `link` and the scale are the beta part's; `ends` says how p0 and p1 relate."""

    name = "zoab"
    default_link = "logit"
    mean_range = (0.0, 1.0)
    parts: tuple[str, ...] = ("mean", "dispersion", "zero", "one")
    reports_dispersion = True
    weight_power = 1.0

    def __init__(self, link: Any = None, ends: str = "separate") -> None:
        super().__init__(link)
        check_choice("ends", ends, ENDS)
        self.ends = ends
        self.between = Beta(self.inverse)

    def __repr__(self) -> str:
        return f"ZeroOneAugmentedBeta(link={self.inverse.name!r}, ends={self.ends!r})"

    @property
    def label(self) -> str:
        return f"zoab ({self.ends} ends)" if len(self.parts) == 4 else "zoab"

    def heading(self, part: str) -> str:
        odds = "log of p{0} / (1 - p0 - p1)" if self.ends == "multinomial" else "logit of p{0}"
        one = "logit of p1 / (1 - p0)" if self.ends == "sequential" else odds.format(1)
        own = {
            "mean": f"Mean between 0 and 1 ({self.inverse.name})",
            "zero": f"Zeros ({odds.format(0)})",
            "one": f"Ones ({one})",
        }
        return own.get(part, "Dispersion (log of the precision)")

    @property
    def masses(self) -> PointMasses:
        return PointMasses(self.ends, self.parts[2:])

    def probabilities(self, at: At) -> tuple[Value, Value, Value]:
        """p0, p1 and 1 - p0 - p1."""
        logs = self.masses.log_probabilities(at)
        zero, one, between = (f.exp(logs[name]) if name in logs else 0.0 for name in ("zero", "one", "between"))
        return zero, one, between

    def log_density(self, y: Value, at: At) -> Value:
        inside = y * (1 - y)
        possible = sum(f.equals(y, end) for end, part in enumerate(("zero", "one")) if part in self.parts)
        beta = f.where(inside, self.between.log_density(f.where(inside, y, 0.5), at), f.where(possible, 0.0, -np.inf))
        return self.masses.log_density(y, at) + beta

    def mean(self, at: At) -> Value:
        _, one, between = self.probabilities(at)
        return between * self.between.mean(at) + one

    def var(self, at: At) -> Value:
        zero, one, between = self.probabilities(at)
        mean = self.mean(at)
        inside = self.between.var(at) + (self.between.mean(at) - mean) ** 2
        return zero * mean**2 + one * (1 - mean) ** 2 + between * inside

    def quantities(self, at: At) -> dict[str, Value]:
        zero, one, _ = self.probabilities(at)
        return super().quantities(at) | {"mu": self.between.mean(at), "zero": zero, "one": one}

    def cdf(self, y: Floats, at: At) -> Floats:
        zero, _, between = self.probabilities(at)
        return np.where(y >= 1, 1.0, (y >= 0) * zero + between * self.between.cdf(y, at))

    def point_mass(self, y: Floats, at: At) -> Floats:
        zero, one, _ = self.probabilities(at)
        return (y == 0) * zero + (y == 1) * one

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        zero, one, _ = self.probabilities(at)
        inside = self.between.sample(rng, at)
        uniform = rng.random(np.broadcast(inside, zero, one).shape)
        return np.where(uniform < zero, 0.0, np.where(uniform < zero + one, 1.0, inside))

    @property
    def variance(self) -> Callable[[Floats], Floats]:
        return self.between.variance

    def loglike_obs(self, endog: Floats, mu: Floats, var_weights: Any = 1.0, scale: Any = 1.0) -> Floats:
        """With p0 and p1 at their estimates, the shares of zeros and ones in `endog`."""
        y = np.asarray(endog, dtype=float)
        kind = np.select([y == 0, y == 1], [0, 1], 2)
        beta = self.between.loglike_obs(np.where(kind == 2, y, 0.5), mu, var_weights, scale)
        return np.log(np.bincount(kind)[kind] / len(y)) + np.where(kind == 2, beta, 0.0)

    def check_predictors(self, at: At) -> None:
        self.between.check_predictors(at)
        if self.masses.constrained and (count := int(np.sum(at["zero"] + at["one"] >= 0))):
            raise GlmxError(f"With ends='separate', p0 + p1 is 1 or more in {count} predictions. {OTHER_ENDS}")

    def for_data(self, design: Design, requested: frozenset[str]) -> tuple[Family, tuple[str, ...]]:
        y, name = design.response.values, design.response.name
        self._require(design, (y >= 0) & (y <= 1), "proportions from 0 to 1", "Divide percentages by 100.")
        if not _inside(y).any():
            raise GlmxError(f"Every value of {name} is 0 or 1, which leaves no beta part. Use family='binomial'.")
        absent = [part for end, part in enumerate(("zero", "one")) if not (y == end).any()]
        notes = tuple(
            f"{name} has no {part}s, so the {part} part is left out: its probability is 0." for part in absent
        )
        family = copy.copy(self)
        family.parts = tuple(part for part in ZeroOneAugmentedBeta.parts if part not in absent)
        if family.masses.constrained and (design.parts["zero"].random or design.parts["one"].random):
            raise GlmxError(
                f"With ends='separate', random effects in zero= or one= could push p0 + p1 past 1. {OTHER_ENDS}"
            )
        return family, notes + nudged_notes(design.response)

    def split(self, design: Design) -> list[Piece]:
        y, masses = design.response.values, self.masses
        rows = np.flatnonzero(_inside(y))
        beta_design = replace(design, parts={part: design.parts[part] for part in self.between.parts}, variables=None)
        pieces = [Piece(self.between, take(beta_design, rows), rows)]
        if len(masses.parts) == 2 and self.ends != "sequential":
            parts = {part: design.parts[part] for part in masses.parts}
            return [*pieces, Piece(masses, replace(design, parts=parts, residual=None, weights=None))]
        if "zero" in masses.parts:
            pieces.append(indicator_piece(design, "zero", y == 0))
        if "one" in masses.parts:
            pieces.append(indicator_piece(design, "one", y == 1, np.flatnonzero(y > 0)))
        return pieces


def _inside(y: Floats) -> Bools:
    return (y > 0) & (y < 1)
