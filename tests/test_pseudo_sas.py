"""Pseudo-likelihood, REML and their small-sample inference against numbers that SAS printed."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import glmx
from glmx.fitting.marginal_state import State
from glmx.inference.df.small_sample import KenwardRoger, Satterthwaite
from glmx.inference.robust.sandwich import sandwich

NUTS = {"family": "binomial"}
STRIP = "y ~ C(a)*C(b) + (1|block) + (1|block:a) + (1|block:b)"
OSSIFICATION = ("y ~ tcpo*pht", {"family": "binomial", "residual": "scale"})
FEV_AR1 = ("FEV1 ~ ARMCD", {"residual": "ar1(AVISIT|USUBJID)"})
YEAR_AND_TIER = "(1|Year) + (1|Tier) + (1|Year:Tier)"
MODELS = {
    "dental_rside_cs_mspl": ("distance ~ gender*(time + timeLSP)", {"residual": "cs(1|ID)", "method": "mspl"}),
    "donut_covtest_homogeneity": ("absorb ~ C(type)", {"residual": "vc(by=type)"}),
    "fev_ar1_kr": FEV_AR1,
    "fev_ar1_kr_firstorder": FEV_AR1,
    "fev_un_satterth": (
        "FEV1 ~ ARMCD*AVISIT + RACE + SEX",
        {"residual": "un(C(AVISIT, levels=['VIS2', 'VIS3', 'VIS4', 'VIS1'])|USUBJID)"},
    ),
    "moth_negbin_almond": ("Total ~ Treatment + (1|Rep)", {"family": "negbin"}),
    "moth_negbin_june": ("Count ~ Treatment + (1|Rep)", {"family": "negbin"}),
    "nested_factorial_containment": ("y ~ C(set)/C(trt) + (1|set:block)", {}),
    "nuts_kr_10yr": (f"dmg_now/tot_nuts ~ C(type, Sum) + {YEAR_AND_TIER}", NUTS),
    "nuts_kr_8rows": ("dmg_now/tot_nuts ~ C(start_when, Sum)*C(insecticide, Sum) + (1|Tier)", NUTS),
    "nuts_kr_df_floor": (f"dmg_now/tot_nuts ~ C(phero_conc, Sum)*C(insecticide, Sum) + {YEAR_AND_TIER}", NUTS),
    "stripplot_nobound": (STRIP, {"nobound": True}),
    "stripplot_zero_variance": (STRIP, {}),
    "stroup_binomial_rspl": ("Count/Total ~ C(Treatment) + (1|block) + (1|block:Treatment)", {"family": "binomial"}),
    "yield_rcbd_contrasts": ("Yield ~ Variety*C(Fertilizer) + (1|Rep)", {}),
}


def load(shared, name, model=None):
    """The printed tables, the data and the solution."""
    case = json.loads((shared / "glimmix/cases" / f"{name}.json").read_text())
    data = pd.read_csv(shared / "glimmix/data" / case["data"])
    formula, options = model or MODELS[name]
    result = glmx.fit(formula, data, **{"method": "rspl", "ddfm": "residual", **options})
    assert result.converged
    return case["tables"], data, result.fitted.pieces[0].solution


def printed(text, rel=0.0):
    """To the last digit printed. `rel` allows for SAS's looser convergence."""
    return pytest.approx(float(text), abs=0.6 * 10.0 ** -len(text.partition(".")[2]), rel=rel)


def term_functions(solution):
    transform = solution.problem.blocks["mean"].basis.transform
    return [transform[term.columns] for term in solution.problem.design.parts["mean"].terms[1:]]


def f_test(method, functions):
    df, factor = method.joint(functions)
    estimate = functions @ method.fit.coefficients
    return df, factor * estimate @ np.linalg.solve(functions @ method.covariance @ functions.T, estimate) / len(
        estimate
    )


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("fev_ar1_kr_firstorder", "fev_un_satterth")])
def test_covariance_parameters_and_fit_statistics(shared, name):
    formula, options = MODELS[name]
    tables, _, solution = load(shared, name, (formula.replace(", Sum", ""), options))
    found = solution.variances
    assert len(found.values) == len(tables["CovParms"])
    for row, value, variance in zip(tables["CovParms"], found.values, found.covariance.diagonal()):
        assert value == printed(row["Estimate"], 1e-4)
        if "StdErr" in row:
            assert np.sqrt(variance) == printed(row["StdErr"], 1e-4)
    for label, value in (row.values() for row in tables.get("FitStatistics", ())):
        if label.startswith("-2"):
            assert -2 * solution.loglik == printed(value)
        elif label == "Generalized Chi-Square":
            assert solution.generalized_chi_square == printed(value)


def test_binary_coefficients(shared):
    formula = "outcome ~ C(trtp, Treatment('P'))*C(avisitn) + (1|usubjid)"
    tables, _, solution = load(shared, "resp_rspl", (formula, {"family": "binomial"}))
    transform = solution.problem.blocks["mean"].basis.transform
    errors = np.sqrt(np.diag(transform @ solution.covariance @ transform.T))
    for row, estimate, error in zip(tables["ParameterEstimates"], transform @ solution.coefficients, errors):
        assert (estimate, error) == (printed(row["Estimate"]), printed(row["StdErr"]))


def test_binomial_with_exchangeable_residuals(shared):
    model = ("S2/Nbin ~ 0 + C(trt)", {"family": "binomial", "residual": "cs(trt|loc)"})
    tables, _, solution = load(shared, "locations_binomial_rside_cs", model)
    transform = solution.problem.blocks["mean"].basis.transform
    means = 1 / (1 + np.exp(-transform @ solution.coefficients))
    errors = means * (1 - means) * np.sqrt(np.diag(transform @ solution.covariance @ transform.T))
    for row, mean, error in zip(tables["LSMeans"], means, errors):
        assert [mean, error] == [printed(text) for text in list(row.values())[2:]]


@pytest.mark.parametrize("name", ["nuts_kr_10yr", "nuts_kr_8rows", "nuts_kr_df_floor"])
def test_kenward_roger_on_pseudo_data(shared, name):
    tables, _, solution = load(shared, name)
    for row, functions in zip(tables["Tests3"], term_functions(solution), strict=True):
        assert f_test(KenwardRoger(solution.linear), functions) == (printed(row["DenDF"]), printed(row["FValue"]))


@pytest.mark.parametrize(("name", "form"), [("fev_ar1_kr", "kr"), ("fev_ar1_kr_firstorder", "kr_firstorder")])
def test_kenward_roger_with_a_curved_structure(shared, name, form):
    tables, _, solution = load(shared, name)
    method, functions = KenwardRoger(solution.linear, form), solution.problem.blocks["mean"].basis.transform
    errors = np.sqrt(np.diag(functions @ method.covariance @ functions.T))
    for row, error, df in zip(tables["ParameterEstimates"], errors, method.each(functions)):
        assert (error, df) == (printed(row["StdErr"]), printed(row["DF"]))


def test_satterthwaite(shared):
    tables, _, solution = load(shared, "fev_un_satterth")
    assert -2 * solution.loglik == printed(tables["FitStatistics"][0]["Value"])
    # PROC MIXED stopped short of the maximum here, so the tests are compared at the parameters that it printed.
    fit, matrix = solution.linear, np.zeros((4, 4))
    matrix[np.tril_indices(4)] = [float(row["Estimate"]) for row in tables["CovParms"]]
    x = np.linalg.cholesky(matrix)[np.tril_indices(4)] / fit.unit
    state = State(fit.model, fit.state.layout, x, fit.unit, fit.coefficients)
    assert 0 < fit.loglik - state.loglik < 1e-5
    covariance = state.half_covariance @ state.half_covariance.T
    fit = replace(fit, x=x, state=state, coefficients=state.coefficients, covariance=covariance)
    rows = {row["Effect"]: row for row in tables["Tests3"]}
    names = [term.name for term in solution.problem.design.parts["mean"].terms[1:]]
    functions = dict(zip(names, term_functions(solution)))
    for theirs, ours in {"AVISIT*ARMCD": "ARMCD:AVISIT", "RACE": "RACE", "SEX": "SEX"}.items():
        expected = (printed(rows[theirs]["DenDF"]), printed(rows[theirs]["FValue"]))
        assert f_test(Satterthwaite(fit), functions[ours]) == expected


@pytest.mark.parametrize("form", ["classical", "firores", "mbn"])
def test_sandwiches(shared, form):
    tables, data, solution = load(shared, f"ossification_{form}", OSSIFICATION)
    transform = solution.problem.blocks["mean"].basis.transform
    covariance = transform @ sandwich(solution.linear, form, data.litter.to_numpy()) @ transform.T
    for row, variance in zip(tables["ParameterEstimates"], covariance.diagonal(), strict=True):
        assert "StdErr" not in row or np.sqrt(variance) == printed(row["StdErr"])
