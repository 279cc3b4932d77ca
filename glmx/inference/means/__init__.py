"""LS-means, their comparisons, custom estimates and effective doses."""

from glmx.inference.means.build import lsmeans
from glmx.inference.means.by_effect import contrast, effect_levels, estimate
from glmx.inference.means.dose import effective_dose
from glmx.inference.means.result import Means

__all__ = ["Means", "contrast", "effect_levels", "effective_dose", "estimate", "lsmeans"]
