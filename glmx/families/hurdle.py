"""Hurdle models: one model of whether a count is zero, and another of how large it is if not."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from glmx.errors import GlmxError
from glmx.families.base import At, Family, Piece
from glmx.families.binomial import indicator_piece
from glmx.families.truncated import Truncated, TruncatedNegativeBinomial, TruncatedPoisson
from glmx.families.zero_inflated import ZeroInflated
from glmx.formula import take
from glmx.formula.design import Design
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


class Hurdle(ZeroInflated):
    """The zero part is the logit of P(Y = 0), and the other counts are truncated."""

    positive: ClassVar[type[Truncated]]

    def __init__(self, link: Any = None) -> None:
        super().__init__(self.positive(link))
        self.name = type(self).name

    __repr__ = Family.__repr__

    def heading(self, part: str) -> str:
        return "Zeros (logit)" if part == "zero" else self.counts.heading(part)

    def log_density(self, y: Value, at: At) -> Value:
        return f.where(y, f.log_expit_complement(at["zero"]) + self.counts.log_density(y, at), f.log_expit(at["zero"]))

    def check_response(self, design: Design) -> None:
        y, name = design.response.values, design.response.name
        self._require(design, (y == 0) | (y >= 1), "counts of 0, or of 1 or more", "Correct or remove those rows.")
        if y.all():
            raise GlmxError(f"{name} has no zeros, so there is no hurdle. Use family={self.counts.name!r}.")
        if y.max() <= 1:
            raise GlmxError(f"No value of {name} is above 1, which leaves no counts to model. Use family='binomial'.")

    def split(self, design: Design) -> list[Piece]:
        y = design.response.values
        rows = np.flatnonzero(y)
        own = replace(design, parts={part: design.parts[part] for part in self.counts.parts}, variables=None)
        zeros = indicator_piece(design, "zero", y == 0)
        if "dispersion" not in self.parts:
            # Without a scale to act on, a weight multiplies the row's whole log density.
            zeros = replace(zeros, design=replace(zeros.design, weights=design.weights))
        return [Piece(self.counts, take(own, rows), rows), zeros]


class HurdlePoisson(Hurdle):
    name = "hurdle_poisson"
    positive = TruncatedPoisson


class HurdleNegativeBinomial(Hurdle):
    name = "hurdle_negbin"
    positive = TruncatedNegativeBinomial
