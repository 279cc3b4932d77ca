"""What every family provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np
from statsmodels.genmod import families as sm_families

from glmx.arrays import Bools, Floats, Ints
from glmx.errors import GlmxError
from glmx.families.links import Link, get_link
from glmx.formula.design import Design, Response
from glmx.symbolic import functions as f
from glmx.symbolic.expression import Value, derivative, symbol

# Where a distribution is evaluated: each part's linear predictor by name ("mean"; "dispersion", the log of the
# scale; "zero"; "one"), and "trials" for a binomial response. Values are arrays that broadcast, or expressions.
At = Mapping[str, Value]
# Against exact integrals of low counts, larger weights of an edge in `curvature` shrank the variances.
WALL = 0.05


@dataclass(frozen=True)
class Piece:
    """A factor of the likelihood that shares no parameter with the others, and so is fitted alone.

    `design` holds its rows, which are `rows` of the model's (None for all), and `parts` takes the names that its
    family gives the predictors to the model's. Where its response is a transform of the model's, adding
    `log_jacobian` to each row's log density gives that of the model's response.
    """

    family: Family
    design: Design
    rows: Ints | None = None
    parts: dict[str, str] = field(default_factory=dict)
    log_jacobian: Floats | None = None

    @property
    def total_log_jacobian(self) -> float:
        if self.log_jacobian is None:
            return 0.0
        return float(np.sum(self.log_jacobian * (1 if self.design.freq is None else self.design.freq)))


class Family(sm_families.Family):
    """A response distribution. A subclass writes `log_density`, `mean`, `var`, `cdf` and `sample`.

    The first three use `glmx.symbolic.functions`, so that one definition serves on arrays and gives the fitters
    exact derivatives of any order in compiled form.
    """

    name: str
    default_link: str
    response_kind: Literal["numeric", "binomial", "categorical"] = "numeric"
    discrete: ClassVar[bool] = False
    # Whether small mixed models often have several local maxima, so that fitters try other starts.
    may_have_peaks: bool = False
    # The open interval that the mean lies in.
    mean_range: tuple[float, float] = (0.0, np.inf)
    # Whether `params` lists a constant dispersion; otherwise only `scale` and `covparms` do.
    reports_dispersion: bool = False
    # A precision weight w multiplies the scale by w to this power. Without a scale it multiplies the log density.
    weight_power: float = -1.0
    # Whether a mean and a variance function are all that pseudo-likelihood needs to fit it.
    has_pseudo_likelihood: bool = True
    parts: tuple[str, ...] = ("mean",)
    # The labels of a categorical response's linear predictors, and whether they differ only in their intercepts.
    categories: tuple[str, ...] | None = None
    shares_slopes: ClassVar[bool] = False

    def __init__(self, link: Any = None) -> None:
        self.inverse: Link = get_link(self.default_link if link is None else link)
        if self.inverse.within_unit_interval and self.mean_range[1] > 1 and self.mean_range[0] == 0:
            raise GlmxError(
                f"The {self.inverse.name} link keeps the mean below 1, which does not suit the {self.name} family. "
                f"Use link={self.default_link!r}."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(link={self.link_name!r})"

    @property
    def link_name(self) -> str:
        return self.inverse.name

    @property
    def label(self) -> str:
        """The name that reports print."""
        return self.name

    @property
    def is_linear(self) -> bool:
        """Whether it is fitted as a linear model with normal errors, to which REML applies."""
        return False

    @property
    def effect_carriers(self) -> list[tuple[str, int | None]]:
        """For each predictor that takes random effects, its part and, if it has effects of its own, its category."""
        if self.categories and not self.shares_slopes:
            return [("mean", category) for category in range(len(self.categories))]
        return [(part, None) for part in self.parts]

    def heading(self, part: str) -> str:
        """What a part's coefficients model, for the summary."""
        return {"mean": f"Mean ({self.inverse.name})", "dispersion": "Dispersion (log of the scale)"}[part]

    # The distribution

    def log_density(self, y: Value, at: At) -> Value:
        """With every constant. NaN where the predictors are out of range."""
        raise NotImplementedError

    def mean(self, at: At) -> Value:
        return self.inverse.mean(at["mean"])

    def var(self, at: At) -> Value:
        raise NotImplementedError

    def cdf(self, y: Floats, at: At) -> Floats:
        raise NotImplementedError

    def sample(self, rng: np.random.Generator, at: At) -> Floats:
        raise NotImplementedError

    def quantities(self, at: At) -> dict[str, Value]:
        """What `predict(which=...)` offers."""
        scale = {"scale": f.exp(at["dispersion"])} if "dispersion" in self.parts else {}
        return {"mean": self.mean(at), "linear": at["mean"], "variance": self.var(at), **scale}

    def constants(self) -> dict[str, tuple[str, str, Callable[[Value], Value]]]:
        """Parts that `covparms` lists when they are constant: a label, a kind, and the value from the predictor."""
        return {"dispersion": ("Scale", "scale", f.exp)} if "dispersion" in self.parts else {}

    def observed(self, y: Floats, at: At) -> Floats:
        """The response on the scale of `mean` and `var`."""
        return y

    def pearson_squares(self, y: Floats, at: At) -> Floats:
        """Each row's share of Pearson's statistic."""
        squares = (self.observed(y, at) - self.mean(at)) ** 2
        return np.where(squares > 0, squares / self.var(at), 0.0)

    def point_mass(self, y: Floats, at: At) -> Floats:
        """P(Y = y)."""
        return np.exp(self.log_density(y, at)) if self.discrete else np.zeros(np.broadcast(y, at["mean"]).shape)

    def log_slack(self, at: At) -> Value | None:
        """A barrier that falls to minus infinity at the edge of the predictors' range; None if there is no edge."""
        edges = [
            f.log(side * (at["mean"] - end)) for side, end in zip((1, -1), self.predictor_range) if np.isfinite(end)
        ]
        return sum(edges) if edges else None

    def curvature(self, y: Value, at: At) -> Value:
        """Positive, and near minus the log density's second derivative in the mean's predictor on average.

        It is infinite on an edge where the row's density does not vanish. `at` holds symbols.
        """
        inside = y * (at["trials"] - y) if self.response_kind == "binomial" else y
        walls = sum(WALL / (at["mean"] - end) ** 2 for end in self.predictor_range if np.isfinite(end))
        return self.information(y, at) + f.where(inside, 0.0, walls)

    def information(self, y: Value, at: At) -> Value:
        """A row's expected information on the mean's predictor."""
        return derivative(self.mean(at), "mean") ** 2 / self.var(at)

    def limit_note(self, part: str, where: str) -> str:
        """What to say when a part runs off to its limit; nothing if that is ordinary separation."""
        if part not in self.constants():
            return ""
        return f"The {part} is at the limit of its range {where}, and has no standard error there."

    @property
    def has_edge(self) -> bool:
        """Whether some values of the predictors give no distribution."""
        return self.log_slack({part: symbol(part) for part in self.parts}) is not None

    @property
    def predictor_range(self) -> tuple[float, float]:
        """The values of the mean's predictor that give a distribution."""
        link = self.inverse
        if link.within_unit_interval or self.mean_range[0] < 0:
            return -np.inf, np.inf
        with np.errstate(divide="ignore"):
            low, high = np.sort(link.apply(np.array(self.mean_range)))
        return float(low), float(high)

    @property
    def link_has_edge(self) -> bool:
        """Whether the mean's predictor alone can leave the mean's range, or pass a pole as under the inverse link."""
        has_pole = not self.inverse.always_positive and self.inverse.name != "identity"
        return has_pole or Family.log_slack(self, {"mean": symbol("mean")}) is not None

    def edge_note(self) -> str:
        return (
            f"With the {self.inverse.name} link some fitted means lie on the edge of their range, so Wald errors are "
            f"rough. link={self.default_link!r} has no such edge."
        )

    def check_predictors(self, at: At) -> None:
        """Refuse to predict where the model gives no distribution."""
        with np.errstate(all="ignore"):
            slack = self.log_slack(at)
        if slack is not None and (count := int(np.sum(np.isnan(slack) & ~np.isnan(at["mean"])))):
            raise GlmxError(
                f"With the {self.inverse.name} link, {count} predicted means fall outside the range of the "
                f"{self.name} family. Predict nearer the data, or refit with link={self.default_link!r}."
            )

    # Fitting

    def for_data(self, design: Design, requested: frozenset[str]) -> tuple[Family, tuple[str, ...]]:
        """Check the response. Returns the family as these data need it, and notes for the user."""
        self.check_response(design)
        return self, ()

    def check_response(self, design: Design) -> None:
        """Raise if a response is outside the support."""

    def split(self, design: Design) -> list[Piece]:
        return [Piece(self, design)]

    def fitting_log_density(self, y: Value, at: At) -> Value:
        """What the fitters compile, where that is not `log_density` itself."""
        return self.log_density(y, at)

    def start(self, response: Response) -> dict[str, Floats | float]:
        """A rough value of each predictor, a row at a time or one for all; their averages must be in range."""
        y = response.values
        centre = y.mean() if self.mean_range[0] < 0 else max(y.mean(), 0.1 / len(y) * (not y.any()))
        return {"mean": self.inverse.apply((y + centre) / 2)}

    def start_scale(self, ratio: float) -> float:
        """The scale at which the variance is `ratio` times what it is at a scale of 1."""
        return ratio

    def _require(self, design: Design, valid: Bools, rule: str, remedy: str) -> None:
        if not valid.all():
            first = int(np.argmin(valid))
            raise GlmxError(
                f"The {self.name} family needs {rule}, but {design.response.name} is out of range in "
                f"{int((~valid).sum())} of {len(valid)} rows (row {design.index[first]} has "
                f"{design.response.values[first]:g}). {remedy}"
            )

    # statsmodels' vocabulary

    @property
    def link(self) -> sm_families.links.Link:
        return self.inverse.statsmodels()

    @property
    def variance(self) -> Callable[[Floats], Floats]:
        """The variance function, scaled so that it holds no scale parameter."""
        return lambda mu: self.var(self._at(mu, 1.0))

    def loglike_obs(self, endog: Floats, mu: Floats, var_weights: Any = 1.0, scale: Any = 1.0) -> Floats:
        y = np.asarray(endog, dtype=float)
        if "dispersion" in self.parts:
            return self.log_density(y, self._at(mu, scale * np.float_power(var_weights, self.weight_power)))
        return var_weights * self.log_density(y, self._at(mu, 1.0))

    def _at(self, mu: Floats, scale: Any) -> At:
        return {"mean": self.inverse.apply(np.asarray(mu, dtype=float)), "dispersion": np.log(scale), "trials": 1.0}

    def _refuse_statsmodels_fit(self, *arguments: Any) -> NoReturn:
        raise GlmxError(
            f"statsmodels' GLM and GEE solve quasi-likelihood equations, which are not maximum likelihood for glmx's "
            f"{self.name} family. Use glmx.GLM, which takes the same arguments."
        )

    # statsmodels' models read `safe_links` as they are built, and its IRLS calls the other two.
    safe_links = property(_refuse_statsmodels_fit)
    starting_mu = weights = _refuse_statsmodels_fit
