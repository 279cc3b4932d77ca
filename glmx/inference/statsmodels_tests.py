"""statsmodels' tests of terms and of pairs of levels, answered with Type III hypotheses."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from glmx.errors import GlmxError, suggestion
from glmx.fitted import Fitted
from glmx.inference.contract import Contract
from glmx.inference.terms.hypotheses import Part


def wald_test_terms(tests: pd.DataFrame, skip_single: bool) -> WaldTestResults:
    names = {"F": "statistic", "p_value": "pvalue", "num_df": "df_constraint", "den_df": "df_denom"}
    table = tests.loc[tests["num_df"] > skip_single, list(names)].rename(columns=names)
    return WaldTestResults(None, "F", None, table=table)


def t_test_pairwise(
    fitted: Fitted, contract: Contract, term: str, method: str | list[str], alpha: float
) -> MultiCompResult:
    part = Part(fitted, "mean")
    factors = [t.name for t in part.terms if len(t.factors) == 1 and not t.covariates]
    if term not in factors or part.design.encoder is None:
        raise GlmxError(f"{term!r} is not a factor of the formula. {suggestion(term, factors) if factors else ''}")
    levels, functions = part.design.encoder.factors[term].levels, part.on_coefficients(part.type3[term])
    assert levels is not None
    if not len(levels) - 1 <= len(functions) <= len(levels) or len(part.on_coefficients(part.type3[term][:1])) > 1:
        raise GlmxError(f"The levels of {term} have no single set of differences. Use lsmeans({term!r}).diffs().")
    # Each row of the hypothesis is a level's mean, less the last one's if there is an intercept.
    means = np.vstack([functions, np.zeros(functions.shape[1])])
    first, second = np.transpose(list(combinations(range(len(levels)), 2)))
    contrasts = means[second] - means[first]
    labels = [f"{levels[j]}-{levels[i]}" for i, j in zip(first, second)]
    names = {"estimate": "coef", "se": "std err", "t": "t", "p_value": "P>|t|"}
    names |= {"lower": "Conf. Int. Low", "upper": "Conf. Int. Upp."}
    frame = contract.estimate(contrasts, alpha=alpha)[list(names)].rename(columns=names).set_axis(labels)
    for name in [method] if isinstance(method, str) else method:
        reject, adjusted = multipletests(frame["P>|t|"].fillna(1), alpha, name)[:2]
        frame[f"pvalue-{name}"] = pd.Series(adjusted, labels).where(frame["P>|t|"].notna())
        frame[f"reject-{name}"] = reject
    return MultiCompResult(
        result_frame=frame,
        contrasts=contrasts,
        term=term,
        contrast_labels=labels,
        term_encoding_matrix=means[: len(levels)],
    )
