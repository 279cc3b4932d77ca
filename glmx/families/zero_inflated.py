"""Counts with a separate chance of being zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.families.base import At, Family
from glmx.formula.design import Design, Response
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


class Inflatable(Family):
    """A family of counts that `zero=` turns into its zero-inflated form."""

    def for_data(self, design: Design, requested: frozenset[str]) -> tuple[Family, tuple[str, ...]]:
        if "zero" in requested:
            return ZeroInflated(self).for_data(design, requested)
        return super().for_data(design, requested)


class ZeroInflated(Family):
    """0 with a probability whose logit is the zero part, and otherwise a draw from `counts`."""

    discrete = True
    has_pseudo_likelihood = False

    def __init__(self, counts: Family, link: Any = None) -> None:
        self.counts = counts if link is None else type(counts)(link)
        self.name, self.parts = f"zero-inflated {counts.name}", (*counts.parts, "zero")
        self.default_link, self.response_kind = counts.default_link, counts.response_kind
        self.mean_range, self.weight_power = counts.mean_range, counts.weight_power
        self.reports_dispersion = counts.reports_dispersion
        super().__init__(self.counts.inverse)

    def __repr__(self) -> str:
        return f"ZeroInflated({self.counts!r})"

    def heading(self, part: str) -> str:
        own = {"mean": f"Mean apart from the extra zeros ({self.inverse.name})", "zero": "Extra zeros (logit)"}
        return own.get(part) or self.counts.heading(part)

    def log_density(self, y: Value, at: At) -> Value:
        counted = self.counts.log_density(y, at)
        return f.log_expit_complement(at["zero"]) + f.where(y, counted, f.log_add_exp(at["zero"], counted))

    def mean(self, at: At) -> Value:
        return f.expit_complement(at["zero"]) * self.counts.mean(at)

    def var(self, at: At) -> Value:
        return f.expit_complement(at["zero"]) * (self.counts.var(at) + f.expit(at["zero"]) * self.counts.mean(at) ** 2)

    def information(self, y: Value, at: At) -> Value:
        """The count's, times the chance that the row is not an extra zero."""
        counted = f.where(y, 1.0, f.expit(self.counts.log_density(y, at) - at["zero"]))
        return counted * self.counts.information(y, at)

    def quantities(self, at: At) -> dict[str, Value]:
        return super().quantities(at) | {"mu": self.counts.mean(at), "zero": f.expit(at["zero"])}

    def cdf(self, y: Floats, at: At) -> Floats:
        return (y >= 0) * f.expit(at["zero"]) + f.expit_complement(at["zero"]) * self.counts.cdf(y, at)

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        rows = dict(zip(at, np.broadcast_arrays(*at.values())))
        return self.counts.sample(rng, rows) * (rng.random(rows["zero"].shape) >= f.expit(rows["zero"]))

    def observed(self, y: Floats, at: At) -> Floats:
        return self.counts.observed(y, at)

    @property
    def variance(self) -> Callable[[Floats], Floats]:
        return self.counts.variance

    def limit_note(self, part: str, where: str) -> str:
        if part != "zero":
            return self.counts.limit_note(part, where)
        return (
            f"The probability of an extra zero is at a limit {where}: 0 if the counts explain their own zeros, 1 if "
            "every response is 0. The zero part's coefficients have no Wald error there."
        )

    def check_response(self, design: Design) -> None:
        self.counts.check_response(design)
        response = design.response
        if response.values.all():
            raise GlmxError(f"{response.name} has no zeros, so there are none to inflate. Leave out zero=.")
        if self.response_kind == "binomial" and (response.trials is None or response.trials.max() <= 1):
            raise GlmxError(
                f"In single trials an extra zero looks like any failure. Write {response.name} as events/trials, or "
                "leave out zero=."
            )

    def start(self, response: Response) -> dict[str, Floats | float]:
        return self.counts.start(response) | {"zero": special.logit(0.01 + 0.5 * np.mean(response.values == 0))}

    def start_scale(self, ratio: float) -> float:
        return self.counts.start_scale(ratio)
