import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmx.errors import GlmxError
from glmx.formula import build_design, design_from_arrays, take


@pytest.fixture
def data():
    rng, row = np.random.default_rng(0), np.arange(60)
    numbers = {name: rng.uniform(0.1, 1, 60) for name in "yxz"}
    labels = {"a": rng.choice(list("cab"), 60), "b": rng.choice(list("uv"), 60), "flag": row % 3 == 0}
    return pd.DataFrame({**numbers, **labels, "g": row // 4, "t": np.array([2, 4, 8, 10])[row % 4]}, index=row // 2)


def mean(formula, data, **options):
    return build_design(formula, data, **options).parts["mean"]


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + a*b",
        "0 + a:b",
        "a:b",
        "a/x - 1",
        "x:a + z + b",
        "(a + b + x)**2",
        "a*b*flag - a:b",
        "C(t)*x",
        "b:a + a",
        "I(x**2) + I(x > 0.5)",
        "C(a, Sum)*standardize(x)",
        "C(t, Poly) + C(a, Helmert):b",
        "C(a, Treatment('b'))",
        "C(a, levels=['c', 'b', 'a'])",
        "bs(x, df=4):a",
        "cr(x, df=3)*bs(z, df=3)",
        "center(np.log(x)) + center(center(z)**2)",
        "Q('x')",
        "I(flag | (x > 0.5))",
    ],
)
def test_columns_are_patsys_and_survive_pickling(data, terms):
    part, expected = mean(f"y ~ {terms} + (1|g)", data), patsy.dmatrix(terms, data)
    assert list(part.names) == expected.design_info.column_names
    assert {term.name: term.columns for term in part.terms} == expected.design_info.term_name_slices
    assert_allclose(part.matrix, expected, atol=1e-13)
    assert_allclose(pickle.loads(pickle.dumps(part.encoder)).encode(data[7:9])[0], expected[7:9], atol=1e-13)


def test_one_mask_serves_every_part(data):
    holes = data.reset_index(drop=True).convert_dtypes().astype({"b": pd.CategoricalDtype(["w", "u", "v"])})
    for row, name in enumerate("yxagz"):
        holes.loc[row, name] = pd.NA
    formula = "y ~ center(x) + b + offset(log(z)) + (1|g)"
    design = build_design(formula, holes, parts={"zero": "~ a"}, weights=np.arange(60) != 5)
    assert_array_equal(design.index, np.arange(6, 60))
    assert_allclose(design.parts["mean"].matrix, patsy.dmatrix("center(x) + b", data[6:]), atol=1e-13)
    assert_allclose(design.parts["mean"].offset, np.log(data.z[6:]))
    assert len(design.parts["mean"].random[0].levels) == 14
    assert "6 of 60" in design.notes[0] and "1 with a missing g" in design.notes[0]


@pytest.mark.parametrize(("library", "maker"), [("polars", "DataFrame"), ("pyarrow", "table"), ("builtins", "dict")])
def test_other_frames(data, library, maker):
    columns = data.to_dict("list")
    columns["a"][0] = columns["x"][1] = None
    other = getattr(pytest.importorskip(library), maker)(columns)
    assert_array_equal(mean("y ~ a*x + flag", other).matrix, patsy.dmatrix("a*x + flag", data[2:]))


@pytest.mark.parametrize("left", ["t/n", "t + f", "cbind(t, n - t)"])
def test_binomial_counts(data, left):
    response = build_design(f"{left} ~ 1", data.assign(n=12, f=12 - data.t), response="binomial").response
    assert_array_equal([response.values, response.trials], [data.t, np.full(60, 12)])


def test_the_later_label_is_the_event(data):
    response = build_design("b ~ 1", data, response="binomial").response
    assert response.levels == ("u", "v")
    assert_array_equal(response.values, data.b == "v")


def test_glm_coding_has_the_cells_that_occur(data):
    some = data[(data.a != "b") | (data.b != "u")]
    part = mean("y ~ x + a:b", some, coding="glm")
    assert part.names == ("Intercept", "x", "a[a]:b[u]", "a[a]:b[v]", "a[b]:b[v]", "a[c]:b[u]", "a[c]:b[v]")
    assert_array_equal(part.matrix[:, 2:], pd.get_dummies(some.a + some.b))
    assert np.isnan(part.encoder.encode({"x": [1], "a": ["b"], "b": ["u"]})[0]).any()


@pytest.mark.parametrize("coding", ["treatment", "glm"])
def test_averaged_levels_give_averaged_rows(data, coding):
    encoder = mean("y ~ a*C(b, Sum) + a:x", data, coding=coding).encoder
    grid = encoder.evaluate({"a": list("abc"), "b": "u", "x": 2.0})
    averaged = {code: value[:1] for code, value in grid.items()} | {"a": np.full((1, 3), 1 / 3)}
    for layout in (encoder.layout, encoder.indicator_layout()):
        assert_allclose(layout.assemble(averaged, 1)[0], layout.assemble(grid, 3).mean(axis=0))


def test_random_terms(data):
    part = mean("y ~ (1 + x||g) + (1|a/b) + toep(t|g, bands=2) + vc(1 + a|1) + t(1|b, df=4)", data)
    assert [term.name for term in part.random] == ["g", "a", "a:b", "g", "1", "b"]
    assert [term.structure for term in part.random] == ["diag", "un", "un", "toep", "vc", "t"]
    assert part.random[2].levels[part.random[2].codes].tolist() == list(zip(data.a, data.b))
    assert part.random[3].coordinates.ravel().tolist() == [0, 1, 3, 4]
    for term, encoder in zip(part.random, part.encoder.random):
        assert_array_equal(encoder.codes(data[::-1]), term.codes[::-1])
        assert_array_equal(encoder.matrix(data[::-1]), term.matrix[::-1])
    assert part.encoder.random[0].codes({"g": [3, 99, None]}).tolist() == [3, -1, -1]


def test_a_dropped_row_keeps_its_place_in_time(data):
    data.iloc[1, 0] = np.nan
    assert build_design("y ~ 1", data, residual="ar1(1|g)").residual.positions[:4].tolist() == [0, 2, 3, 0]
    term = build_design("y ~ 1", data, residual="vc(by=a)").residual
    assert [term.groups[group] for group in term.group_of_level] == data.dropna().a.tolist()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", {}, "no column 'xx'"),
        ("y ~ (1|g", {}, "unbalanced"),
        ("y ~ x + 1|g", {}, "out of place"),
        ("y ~ ar2(0 + t|g)", {}, "not a covariance structure"),
        ("y ~ log(g)", {}, "-inf in row 0"),
        ("y ~ ar1(x|g)", {}, "sp_pow"),
        ("y ~ stray", {}, "row 2 has 'n/a'"),
        ("y ~ C(x):C(y):C(z)", {}, "too large"),
        ("y ~ 1", {"residual": "ar1(t|a)"}, "one row at each position"),
        ("y ~ 1", {"freq": np.zeros(60)}, "No usable rows"),
        ("y ~ 1", {"weights": -np.ones(60)}, "negative"),
        ("a ~ 1", {"response": "binomial"}, "two labels"),
    ],
)
def test_bad_input(data, formula, options, message):
    data["stray"] = ["n/a" if row == 4 else str(row) for row in range(60)]
    with pytest.raises(GlmxError, match=message):
        build_design(formula, data, **options)


def test_new_data(data):
    encoder = mean("y ~ a + log(x)", data).encoder
    matrix, _ = encoder.encode({"a": ["a", None, "b"], "x": [1, 1, None]})
    assert np.isnan(matrix).all(axis=1).tolist() == [False, True, True]
    with pytest.raises(GlmxError, match="unknown level 'q'"):
        encoder.encode({"a": ["q"], "x": [1]})


def test_arrays_and_subsets(data):
    exog = np.column_stack([np.ones(60), data.x])
    part = take(design_from_arrays(data.y, exog, data.g, exog), np.array([5, 5, 59])).parts["mean"]
    assert part.names == ("const", "x1")
    assert_array_equal([part.matrix, part.random[0].matrix], [exog[[5, 5, 59]]] * 2)
    assert (part.random[0].codes.tolist(), len(part.random[0].levels)) == ([1, 1, 14], 15)
    exog[3, 1] = np.nan
    with pytest.raises(GlmxError, match="missing"):
        design_from_arrays(data.y, exog)
    assert design_from_arrays(data.y, exog, missing="drop").n_rows == 59


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x > x.median())", "pd.qcut(x, 3)"])
def test_a_transform_that_reads_other_rows_refuses_new_data(data, term):
    encoder = mean(f"y ~ {term}", data).encoder
    with pytest.raises(GlmxError, match="other rows"):
        encoder.encode(data[:9])
