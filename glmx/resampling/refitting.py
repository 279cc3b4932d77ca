"""Fit a model again to a replicate's design."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace

from glmx.analysis import Analysis
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.methods import Settings
from glmx.fitting.peaks import says_peaks
from glmx.fitting.warm import WarmStart
from glmx.formula.design import Design
from glmx.resampling.outcomes import NOT_CONVERGED, attempt
from glmx.specification import Specification


@dataclass(frozen=True)
class Refitter:
    """Every replicate starts from the same `starts`, so none depends on which ran before it."""

    kind: type[Analysis]
    model: Specification
    settings: Settings
    ddfm: str | float
    cov_type: str
    starts: list[WarmStart | None] = field(default_factory=list)

    @classmethod
    def like(cls, results: Analysis) -> Refitter:
        if not results.converged:
            raise GlmxError("The fit did not converge, so there is no model to resample. Mend that first.")
        # Which of several peaks is the higher can change from one replicate to the next, so each must search.
        solutions = [piece.solution for piece in results.fitted.pieces]
        starts = [None if says_peaks(solution.notes) else WarmStart.of(solution) for solution in solutions]
        return cls(type(results), results.model, results.fitted.settings, *results.choice, starts)

    def fit(self, design: Design, warm: bool = True) -> Fitted:
        """A converged fit, or an error. As in any fit, an end that the response lacks is left out."""
        family, _ = self.model.family.for_data(design, frozenset())
        design = replace(design, parts={part: design.parts[part] for part in family.parts}, source=None)
        if warm and any(self.starts) and family.parts == self.model.family.parts:
            fitted = attempt(Fitted, family, design, self.settings, self.starts)
            if isinstance(fitted, Fitted) and fitted.converged:
                return fitted
        fitted = Fitted(family, design, self.settings)
        if not fitted.converged:
            raise GlmxError(NOT_CONVERGED)
        return fitted

    def results(self, fitted: Fitted) -> Analysis:
        model = copy.copy(self.model)
        model.family, model.design = fitted.family, fitted.design
        model.reported_parts = tuple(part for part in model.reported_parts if part in fitted.positions)
        return self.kind(model, fitted, self.ddfm, self.cov_type)
