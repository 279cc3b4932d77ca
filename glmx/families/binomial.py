"""The binomial family."""

from dataclasses import replace

import numpy as np
from scipy import special

from glmx.arrays import Bools, Floats, Ints
from glmx.errors import GlmxError
from glmx.families.base import At, Family, Piece
from glmx.families.zero_inflated import Inflatable
from glmx.formula import take
from glmx.formula.design import Design, Response
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value


def whole_trials(at: At) -> Floats:
    trials = np.rint(at["trials"])
    if not np.allclose(trials, at["trials"]):
        raise GlmxError("Binomial counts can only be drawn from whole numbers of trials. Round the trials and refit.")
    return trials.astype(np.int64)


class Binomial(Inflatable):
    """`y` counts events, which need not be whole; the mean and variance are those of the proportion."""

    name = "binomial"
    default_link = "logit"
    response_kind = "binomial"
    discrete = True
    mean_range = (0.0, 1.0)

    def log_density(self, y: Value, at: At) -> Value:
        eta, trials = at["mean"], at["trials"]
        return (
            y * self.inverse.log_mean(eta) + (trials - y) * self.inverse.log_complement(eta) + f.log_choose(trials, y)
        )

    def var(self, at: At) -> Value:
        return self.mean(at) * self.inverse.complement(at["mean"]) / at["trials"]

    def cdf(self, y: Floats, at: At) -> Floats:
        events, trials = np.floor(y), at["trials"]
        inside = special.betainc(trials - events, events + 1, self.inverse.complement(at["mean"]))
        return np.where(events < 0, 0.0, np.where(events >= trials, 1.0, inside))

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        return rng.binomial(whole_trials(at), self.mean(at)) * 1.0

    def observed(self, y: Floats, at: At) -> Floats:
        return y / at["trials"]

    def for_data(self, design: Design, requested: frozenset[str]) -> tuple[Family, tuple[str, ...]]:
        family, notes = super().for_data(design, requested)
        response = design.response
        if response.trials is None and design.weights is None and (response.values != response.values.round()).any():
            notes += (
                f"{response.name} has fractions, and each row counts as one trial. For counts, write the response as "
                "events/trials; for measured shares, use family='beta' or 'zoab'.",
            )
        return family, notes

    def check_response(self, design: Design) -> None:
        y, trials = design.response.values, design.response.trials
        if trials is None:
            remedy = "For counts, write the response as events/trials."
            self._require(design, (y >= 0) & (y <= 1), "a response from 0 to 1", remedy)
        else:
            rule = "at least one trial, and from 0 to that many events"
            self._require(design, (y >= 0) & (y <= trials) & (trials > 0), rule, "Correct or remove those rows.")

    def start(self, response: Response) -> dict[str, Floats | float]:
        trials = response.trials
        overall = (response.values.sum() + 0.5) / ((len(response.values) if trials is None else trials.sum()) + 1)
        if trials is None:
            return {"mean": self.inverse.apply(overall)}
        return {"mean": self.inverse.apply((response.values + overall) / (trials + 1))}


def indicator_piece(design: Design, part: str, event: Bools, rows: Ints | None = None) -> Piece:
    """The logistic model of `event` on one part of a larger model, such as its zero part."""
    response = Response(design.response.name, event * 1.0)
    own = replace(
        design, response=response, parts={"mean": design.parts[part]}, residual=None, weights=None, variables=None
    )
    return Piece(Binomial(), own if rows is None else take(own, rows), rows, {"mean": part})
