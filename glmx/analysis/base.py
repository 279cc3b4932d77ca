"""What every part of an `Analysis` builds on: the fit, its contract, and what was fitted."""

from __future__ import annotations

import warnings
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from glmx.fitted import Fitted
from glmx.inference.choice import KENWARD_ROGER, build_contract, spelled_choices
from glmx.inference.contract import Contract
from glmx.inference.criteria import rounding_notes
from glmx.specification import Specification


@lru_cache(maxsize=32)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Refits share their names, and an index of text costs pandas a twentieth of a small fit."""
    return pd.Index(list(names))


class Base(LikelihoodModelResults):
    def __init__(self, model: Specification, fitted: Fitted, ddfm: str | float, cov_type: str) -> None:
        self.model, self.fitted, self.cov_type = model, fitted, cov_type
        self.choice = spelled_choices(ddfm, cov_type)
        self._adjusts_errors = self.choice[0] in KENWARD_ROGER or self.choice[1] != "model"
        if self.choice != ("auto", "model"):
            # A choice that this fit cannot have is refused now.
            self.contract = build_contract(fitted, *self.choice)
        spans = [own for part, own in fitted.positions.items() if part in model.reported_parts]
        reported = [j for own in spans for j in range(own.start, own.stop)]
        self._reported = np.array(reported, dtype=np.intp)
        self._names = _index_of(tuple(fitted.names[j] for j in reported)).copy(deep=True)

    @cached_property
    def contract(self) -> Contract:
        return build_contract(self.fitted, *self.choice)

    def _warn_unless_converged(self) -> None:
        if not self.converged:
            warnings.warn(" ".join(self.notes), ConvergenceWarning, stacklevel=3)

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return (
            f"<glmx.Results: {self.model.formula or self.model.endog_names}, {self.family.name}, {self.method}{state}>"
        )

    @property
    def family(self) -> Any:
        """The family object, with its link."""
        return self.fitted.family

    @property
    def method(self) -> str:
        """The method that was used, such as "quad"; never "auto"."""
        return self.fitted.method

    @property
    def qpoints(self) -> int | None:
        """The most quadrature points that any part used."""
        return max(piece.solution.qpoints or 0 for piece in self.fitted.pieces) or None

    @property
    def ddfm(self) -> str:
        """The rule that gives the denominator degrees of freedom."""
        return self.contract.df.name

    @property
    def use_t(self) -> bool:
        """Whether tests have finite degrees of freedom."""
        return self.choice[0] != "none" or self.ddfm != "none"

    @property
    def converged(self) -> bool:
        """Whether every part reached its maximum. If not, `notes` says more."""
        return self.fitted.converged

    @property
    def notes(self) -> list[str]:
        """What you should know of this fit: dropped rows, boundaries, separation and aliasing."""
        from glmx.inference.predictions.predictors import marginal_notes

        return [*self.fitted.notes, *marginal_notes(self.fitted), *rounding_notes(self.fitted), *self.model.notes]

    @property
    def nobs(self) -> float:
        """The rows used, each counted `freq` times."""
        return self.fitted.nobs

    @property
    def df_resid(self) -> float:
        """`nobs` less the mean's coefficients. Tests use `ddfm`, not this."""
        return self.nobs - self.fitted.rank("mean")

    @property
    def df_model(self) -> int:
        """The mean's coefficients, apart from intercepts and aliased ones."""
        has_intercept = any(term.is_intercept for term in self.fitted.design.parts["mean"].terms)
        return self.fitted.rank("mean") - has_intercept * len(self.fitted.category_positions())
