"""Each predicted random effect with its t test."""

import numpy as np
import pandas as pd

from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.contract import Contract
from glmx.inference.df.by_term import within_df
from glmx.inference.df.predictable import linear_rule, of_effects
from glmx.inference.effects import prediction_errors
from glmx.inference.terms.hypotheses import Part


def effects_table(fitted: Fitted, contract: Contract, alpha: float) -> pd.DataFrame:
    """`term` counts the random terms. Under the residual rule the random effects cost no df."""

    if not fitted.effects:
        raise GlmxError("The model has no random effects to predict. Add a term such as (1|block).")
    tables = []
    for number, effect in enumerate(fitted.effects):
        estimates, errors, term = effect.predictions.ravel(), prediction_errors(effect).ravel(), effect.term
        rules = {"none": np.inf, "residual": fitted.nobs - fitted.rank(effect.part)}
        if rule := linear_rule(contract, effect.solution):
            errors, df = of_effects(rule, effect.index)
        else:
            df = np.full(len(errors), rules.get(contract.df.name) or within_df(Part(fitted, effect.part)))
        labels = {"term": number, "grouping": effect.key, "level": term.levels.to_flat_index().repeat(len(term.names))}
        tests = contract.table(estimates, np.where(errors > 0, errors, np.nan), df, alpha)
        tables.append(pd.DataFrame(labels | {"effect": term.names * len(term.levels)}).join(tests))
    return pd.concat(tables, ignore_index=True)
