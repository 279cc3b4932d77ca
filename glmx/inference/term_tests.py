"""Tables that test each term of a predictor, by Wald, likelihood-ratio or score statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, fields, replace

import numpy as np
import pandas as pd
from scipy import special

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.categorical import category_positions
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.solution import Solution
from glmx.formula.labels import cross, factorize
from glmx.frames import ResultFrame
from glmx.inference.contract import Constant, Contract, FTest
from glmx.inference.df.by_term import TermDf
from glmx.inference.df.strata import DesignDf, has_ml_scale
from glmx.inference.likelihood.refit import constrained, own_likelihood, require_likelihood, unrestricted
from glmx.inference.terms.hypotheses import Part
from glmx.options import check_choice

TESTS = ("wald", "lr", "score")
# A fit, and the map from the coefficients of its columns to those of the whole design.
Nested = tuple[Solution, Floats]


def term_table(
    fitted: Fitted,
    contract: Contract,
    kind: int,
    part: str = "mean",
    test: str = "wald",
    intercept: bool = False,
    order: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Type I or Type III. `attrs` has the test, the df rule and any notes."""
    check_choice("test", test, TESTS)
    view = Part(fitted, part)
    hypotheses = view.type3 if kind == 3 else view.type1(order)
    if not intercept:
        hidden = {term.name for term in view.terms if term.is_intercept}
        hypotheses = {name: functions for name, functions in hypotheses.items() if name not in hidden}
    elif test != "wald" and fitted.categories:
        raise GlmxError("The intercepts of a multinomial response have only a Wald test. Use test='wald'.")
    if test == "wald":
        tests = [_wald(view, contract, name, functions) for name, functions in hypotheses.items()]
    else:
        tests = _by_refitting(view, list(hypotheses.values()), test, sequential=kind == 1)
    index = pd.Index(list(hypotheses), name="term")
    table = ResultFrame(list(map(astuple, tests)), index, [field.name for field in fields(FTest)])
    ddfm = contract.df.name if test == "wald" else "none"
    notes = _notes(view, dict(zip(hypotheses, tests)), test)
    if ddfm == "residual" and isinstance(contract.df, DesignDf) and contract.covariance is fitted.covariance:
        notes += _low_scale_notes(view)
    table.attrs = {"type": kind, "part": part, "test": test, "ddfm": ddfm, "notes": notes}
    return table


def _low_scale_notes(part: Part) -> list[str]:
    spent = part.fitted.rank("mean") / part.nobs
    if part.name != "mean" or spent < 0.1 or not has_ml_scale(part.fitted):
        return []
    return [
        f"Maximum likelihood puts the variance about {spent:.0%} too low here, so these tests reject too often. "
        "Fit with ddfm='design' to allow for that."
    ]


def _wald(part: Part, contract: Contract, term: str, functions: Floats) -> FTest:
    if isinstance(contract.df, TermDf):
        contract = replace(contract, df=Constant(contract.df.name, contract.df.of_terms[part.name][term]))
    return contract.test(part.on_coefficients(functions))


def _notes(part: Part, tests: dict[str, FTest], test: str) -> list[str]:
    notes = [] if part.fitted.converged else ["The fit DID NOT CONVERGE: do not report these tests."]
    columns = {term.name: term.columns for term in part.terms}
    if part.design.encoder is not None:
        crossed = [term for term in part.terms if len(term.factors) > 1 and not term.covariates]
        for term in crossed:
            labels = [factorize(part.values[code]) for code in term.factors]
            all_written = all(code in columns for code in term.factors)
            if all_written and len(cross(labels)[1]) < np.prod([own.levels[-1] + 1 for own in labels]):
                notes.append(f"{term.name} has empty cells, so tests compare only what the other cells can show.")
    if confounded := [name for name, own in tests.items() if own.num_df == 0]:
        notes.append(f"Other terms determine {', '.join(confounded)}, which leaves nothing to test.")
    if failed := ", ".join(name for name, own in tests.items() if own.num_df > 0 and np.isnan(own.chi2)):
        notes.append(
            f"An estimate in {failed} is infinite or has no error, so there is no Wald test. Use test='lr'."
            if test == "wald"
            else f"The fit without {failed} did not converge, so there is no test."
        )
    if starved := ", ".join(name for name, own in tests.items() if own.den_df <= 0):
        notes.append(f"No degrees of freedom are left for the error of {starved}.")
    return notes


def _by_refitting(part: Part, hypotheses: list[Floats], test: str, sequential: bool) -> list[FTest]:
    require_likelihood(part.fitted, "A likelihood-ratio or score test")
    full: Nested = unrestricted(part), np.eye(len(part.aliased))
    larger, tests = full, []
    for j in reversed(range(len(hypotheses))):
        if not hypotheses[j].any():
            tests.append(FTest(0, *[np.nan] * 5))
            continue
        smaller = constrained(part, np.vstack(hypotheses[j:]) if sequential else hypotheses[j])
        df = larger[0].problem.n_coefficients - smaller[0].problem.n_coefficients
        chi2 = 2 * (larger[0].loglik - smaller[0].loglik) if test == "lr" else _score(part, larger, smaller)
        chi2 = max(chi2, 0.0) if smaller[0].converged and (larger[0].converged or test == "score") else np.nan
        p_value = float(special.chdtrc(df, chi2))
        tests.append(FTest(df, np.inf, chi2 / df, p_value, chi2, p_value))
        larger = smaller if sequential else full
    return tests[::-1]


def _score(part: Part, larger: Nested, smaller: Nested) -> float:
    """Variances and dispersions stay at their null estimates, whose information is nearly orthogonal to the mean's."""
    full, null = larger[0], smaller[0]
    blocks = full.problem.blocks
    if isinstance(full, LikelihoodSolution) and isinstance(null, LikelihoodSolution):
        x = np.concatenate([np.empty(full.problem.n_coefficients), null.x[null.problem.n_coefficients :]])
        for name, block in blocks.items():
            own = null.problem.blocks[name]
            values = own.basis.transform @ null.x[own.coefficients]
            if name == part.own_name:
                values = _embedded(part, values, larger[1], smaller[1])
            kept = ~block.basis.aliased
            x[block.coefficients] = np.linalg.solve(block.basis.transform[kept], values[kept])
        likelihood = own_likelihood(full)
        tested = [b for name, b in blocks.items() if (name == "dispersion") == (part.own_name == "dispersion")]
        used = np.concatenate([np.arange(len(x))[block.coefficients] for block in tested])
        gradient, information = likelihood.value_and_gradient(x)[1][used], likelihood.information(x)[np.ix_(used, used)]
    elif part.name == "mean":
        matrix, linear = full.linear.model.X, null.linear  # type: ignore[attr-defined]
        solved = linear.solve(matrix)
        gradient, information = linear.residuals @ solved, matrix.T @ solved
    else:
        raise GlmxError("A linear mixed model's dispersion has no score test. Use test='lr'.")
    if not np.isfinite(information).all():
        return np.nan
    values, vectors = np.linalg.eigh(information)
    if values.min() < -1e-6 * values.max():
        raise GlmxError("The likelihood is not concave at the null fit, so there is no score test. Use test='lr'.")
    informed = values > 1e-10 * values.max()
    return float(np.sum((gradient @ vectors[:, informed]) ** 2 / values[informed]))


def _embedded(part: Part, values: Floats, larger: Floats, smaller: Floats) -> Floats:
    """The smaller fit's coefficients as the larger one's."""
    expand = np.linalg.lstsq(larger, smaller, rcond=None)[0]
    if not part.fitted.categories:
        return expand @ values
    into, out_of = (category_positions(part.fitted.family, size) for size in expand.shape)
    embedded = np.zeros(into.max() + 1)
    embedded[into] = values[out_of] @ expand.T
    return embedded
