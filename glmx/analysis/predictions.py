"""Predictions and simulated responses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from glmx.analysis.base import Base
from glmx.arrays import Floats

if TYPE_CHECKING:
    from glmx.inference.predictions.draws import Sampler
    from glmx.inference.predictions.prediction import Prediction


class Predictions(Base):
    def get_prediction(
        self, new: Any = None, which: str = "mean", effects: str = "conditional", **inputs: Any
    ) -> Prediction:
        """What `predict` gives, with errors, confidence and prediction intervals, and probabilities."""
        from glmx.inference.predictions.prediction import Prediction

        new = inputs.pop("exog", None) if new is None else new  # statsmodels' name for it
        return Prediction(self.fitted, self.contract, new, which, effects, inputs)

    def predict(self, new: Any = None, which: str = "mean", effects: str = "conditional", **inputs: Any) -> Any:
        """A Series on the rows of `new`, or of the fit; for a categorical response, a column a level.

        `which` is "mean" (E[Y]), "linear", "variance" or another of the family's quantities. `effects` is
        "conditional", "zero" or "marginal" (population-averaged). `inputs` are the new rows' `offset`, `exposure`,
        `trials` and `weights`, and for a model made from arrays `groups`, `exog_re`, `exog_zero` and the like.
        """
        prediction = self.get_prediction(new, which, effects, **inputs)
        predicted = prediction.predicted
        prediction.warn()
        return predicted

    @property
    def fittedvalues(self) -> Any:
        """E[Y] on the rows of the fit, given the predicted effects."""
        return self.predict().pipe(lambda values: values.rename(None) if values.ndim == 1 else values)

    @property
    def mu(self) -> Floats:
        """`fittedvalues` as an array."""
        return self.predict().to_numpy()

    def sampler(self, effects: str = "new") -> Sampler:
        """Its `draw(rng)` gives one response vector at little cost, at the estimates or at other values."""
        from glmx.inference.predictions.draws import Sampler

        return Sampler(self.fitted, effects)

    def simulate(self, n: int = 1, seed: Any = None, effects: str = "new") -> pd.DataFrame:
        """A column for each of `n` simulated responses, with "new" random effects or the "fitted" ones."""
        from glmx.inference.predictions.draws import simulate

        return simulate(self.fitted, n, seed, effects)
