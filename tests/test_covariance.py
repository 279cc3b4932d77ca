"""Every covariance structure against its definition, and its derivatives against finite differences."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmx.covariance import STRUCTURES, GSide, RSide
from glmx.errors import GlmxError
from glmx.formula.design import RandomTerm, Term

EVEN, GAPS = (0, 1, 2, 3), (0, 1, 3, 6)
CASES = [(name, EVEN, {}) for name in STRUCTURES if name != "t"]
CASES += [(name, GAPS, {}) for name in ("ar1", "arh1", "toep", "toeph", "sp_sph")]
CASES += [(name, EVEN, {"bands": 2}) for name in ("un", "toep", "toeph")]
each_structure = pytest.mark.parametrize(("name", "times", "options"), CASES)


def make_term(name, times=EVEN, options=None, groups=(None,)):
    rng = np.random.default_rng(0)
    positions = np.tile(np.arange(4), 6)
    matrix = (
        (rng.normal(size=(24, 4)) + 3) * [1, 2, 0.5, 4] if name in ("un", "diag", "vc") else 3 * np.eye(4)[positions]
    )
    return RandomTerm(
        "g",
        np.repeat(np.arange(6), 4),
        pd.RangeIndex(6),
        name,
        matrix,
        tuple("abcd"),
        terms=(Term("a", slice(0, 1)), Term("rest", slice(1, 4))),
        positions=positions,
        coordinates=np.array(times, dtype=float)[:, None],
        by=None if len(groups) == 1 else "k",
        groups=groups,
        group_of_level=np.arange(6) % len(groups),
        options=options or {},
    )


def somewhere(side):
    return side.start(1.0) + np.random.default_rng(1).uniform(-0.15, 0.15, side.n_free)


def defined(name, p, times, i, j):
    """Entry (i, j), for i >= j, from the parameters by name."""
    lag = times[i] - times[j]
    both = np.sqrt(p.get(f"Var({i + 1})", 1) * p.get(f"Var({j + 1})", 1))
    return {
        "un": lambda: p.get(f"UN({i + 1},{j + 1})", 0),
        "diag": lambda: p["abcd"[i]] * (i == j),
        "vc": lambda: p["rest" if i else "a"] * (i == j),
        "cs": lambda: p["CS"] + p["Variance"] * (i == j),
        "csh": lambda: both * p["CSH"] ** (i != j),
        "ar1": lambda: p["Variance"] * p["AR(1)"] ** lag,
        "arh1": lambda: both * p["ARH(1)"] ** lag,
        "toep": lambda: p.get(f"TOEP({lag + 1})", 0) if lag else p["Variance"],
        "toeph": lambda: both * (p.get(f"TOEPH({lag})", 0) if lag else 1),
        "ante1": lambda: both * np.prod([p[f"Rho({k + 1})"] for k in range(j, i)]),
        "sp_pow": lambda: p["Variance"] * p["SP(POW)"] ** lag,
        "sp_exp": lambda: p["Variance"] * np.exp(-lag / p["SP(EXP)"]),
        "sp_gau": lambda: p["Variance"] * np.exp(-((lag / p["SP(GAU)"]) ** 2)),
        "sp_sph": lambda: p["Variance"] * np.polyval([0.5, 0, -1.5, 1], min(lag / p["SP(SPH)"], 1)),
    }[name]()


def differences(function, x):
    return np.array([(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])


@each_structure
@pytest.mark.parametrize("sign", [1, -1])
def test_factor_and_natural_parameters_give_the_defined_matrix(name, times, options, sign):
    side = pickle.loads(pickle.dumps(GSide(make_term(name, times, options))))
    free = somewhere(side) * sign ** np.arange(side.n_free)[::-1] * sign
    natural, root = side.natural(free)[0], side.factor(free)[0][0]
    named = {label.name: value for label, value in zip(side.labels, natural, strict=True)}
    expected = [[defined(name, named, times, max(i, j), min(i, j)) for j in range(4)] for i in range(4)]
    assert_allclose(side.matrix(natural)[0], expected, atol=1e-12)
    assert_allclose(side.transform @ root @ root.T @ side.transform.T, expected, atol=1e-9)
    assert_allclose(side.columns, side.term.matrix @ side.transform, atol=1e-12)
    assert not root[~side.pattern].any()


@each_structure
@pytest.mark.parametrize("on_bound", [None, 0, 2, -1])
def test_free_parameters_are_recovered_from_standard_ones(name, times, options, on_bound):
    side = GSide(make_term(name, times, options, groups=("p", "q")))
    free = somewhere(side)
    if on_bound is not None:
        free[on_bound] = 0 if side.proportional[on_bound] and name != "toep" else np.pi / 2
    standard = side.standard(free)[0]
    assert_allclose(side.standard(side.free(standard))[0], standard, atol=1e-12)


@each_structure
def test_derivatives(name, times, options):
    side = GSide(make_term(name, times, options, groups=("p", "q")))
    free = somewhere(side)
    _, first, second = side.factor(free)
    assert_allclose(first, differences(lambda x: side.factor(x)[0], free), atol=1e-7)
    assert_allclose(0 if second is None else second, differences(lambda x: side.factor(x)[1], free), atol=1e-7)
    natural, jacobian = side.natural(free)
    assert_allclose(jacobian.T, differences(lambda x: side.natural(x)[0], free), atol=1e-7)
    assert_allclose(
        side.curvature(free, natural), differences(lambda x: natural @ side.standard(x)[1], free), atol=1e-7
    )
    first, second = side.derivatives(natural)
    assert_allclose(first, differences(side.matrix, natural), atol=1e-7)
    assert_allclose(second, differences(lambda x: side.derivatives(x)[0], natural), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "free"),
    [
        ("un", [1, 1, 1e-7, 0, 0, 1, 0, 0, 0, 1]),
        ("cs", [1, 1e-7]),
        ("csh", [1, 1, 1, 1, np.pi / 2 - 1e-7]),
        ("ar1", [1, np.pi / 2 + 1e-7]),
        ("toep", [1, 0.2, 1e-7 - np.pi / 2, 0.1]),
        ("ante1", [1, 1, 1, 1, 0.1, np.pi / 2 - 1e-7, 0.3]),
    ],
)
def test_a_perfect_correlation_is_an_ordinary_point(name, free):
    side, free = GSide(make_term(name)), np.array(free, dtype=float)
    assert side.at_boundary(free + 0.01)[1] == ()
    snapped = side.snap(free, 1e-5)
    assert "correlations of g are at a limit" in side.at_boundary(snapped)[1][0]
    assert np.linalg.eigvalsh(side.matrix(side.natural(snapped)[0]))[0, 0] == pytest.approx(0, abs=1e-14)
    assert_allclose(side.factor(snapped)[1], differences(lambda x: side.factor(x)[0], snapped), atol=1e-8)


def test_a_zero_variance_names_its_group():
    side = GSide(make_term("ar1", groups=("p", "q")))
    mask, notes = side.at_boundary(side.snap(np.array([1, 0.3, 1e-8, 0.3]), 1e-6))
    assert mask.tolist() == [False, False, True, True]
    assert notes == ("The variance of g where k is q (Variance) is estimated as zero.",)


def test_a_covariate_far_from_zero_is_standardised():
    matrix = np.column_stack([np.ones(24), 1e9 + np.arange(24)])
    columns = GSide(replace(make_term("un"), matrix=matrix, names=("a", "b"))).columns
    assert_allclose(columns.T @ columns / 24, np.eye(2), atol=1e-6)


def test_residual_parameters_are_in_sas_order():
    def names(*arguments, **options):
        return [label.name for label in RSide(replace(make_term(*arguments, **options), matrix=None)).labels]

    assert names("toep") == ["TOEP(2)", "TOEP(3)", "TOEP(4)", "Residual"]
    assert names("ar1", groups=("p", "q")) == ["Variance", "AR(1)"] * 2
    assert names("csh") == ["Var(1)", "Var(2)", "Var(3)", "Var(4)", "CSH"]


def test_refusals():
    with pytest.raises(GlmxError, match="at least two positions"):
        GSide(replace(make_term("ar1"), names=("a",)))
    with pytest.raises(GlmxError, match="limit is 500"):
        RSide(replace(make_term("un"), matrix=None, names=tuple(map(str, range(40)))))
