"""Expected values follow the rules in SAS's language reference, worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from glmx import sas

nan = np.nan


def column(program, name, **data):
    return [None if pd.isna(value) else value for value in sas.run(program, data).datasets["a"][name]]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        *[(". + 1", None), (". < -1e300", 1), (". = .", 1), ("not .", 1), ("1 / 0", None), ("log(0)", None)],
        *[("sum(., 2, 3)", 5), ("sum(., .)", None), ("mean(1, ., 3)", 2), ("min(., 4)", 4), ("std(1, 3, 5)", 2)],
        *[("-2 ** 2", -4), ("2 ** 3 ** 2", 512), ("1 ** .", None), ("1 < 3 < 2", 0), ("(1 < 2) + (2 < 3)", 2)],
        *[("round(2.5)", 3), ("round(-2.5)", -3), ("round(1.005, .01)", 1.01), ("int(0.3 / 0.1)", 3)],
        *[("mod(-7, 3)", -1), ("mod(0.3, 0.1)", 0), ("3 not in (1:2, 5)", 1), ("'a' = 'a  '", 1), ("'2' * 3", 6)],
        *[("scan('a-b c', -2)", "b"), ("substr('hello', 2, 3)", "ell"), ("catx(' ', 'a', '', 1)", "a 1")],
        *[("put(2.5, 3.)", "3"), ("put(7, z3.)", "007"), ("input('1,234', comma8.)", 1234), ("'02jan1960'd", 1)],
        *[("'a' || ' ' || 'b'", "a b"), ("ifn(0, 1, 2)", 2), ("year(mdy(2, 29, 2020))", 2020), ("1 or 0 and 0", 1)],
    ],
)
def test_expressions_by_row_and_by_column(expression, expected):
    assert column(f"data a; v = {expression};", "v") == [expected]
    assert column(f"data a; set d; v = {expression};", "v", d=pd.DataFrame({"k": [1, 2]})) == [expected] * 2


@pytest.mark.parametrize(
    ("step", "lines", "expected"),
    [
        ("input g $ v @@;", "a 1 b\n2 c .", [1, 2, None]),
        ("input g $ v;", "a\n1\n\nb 2 9", [1, 2]),
        ("infile cards missover; input g $ v;", "a\nb 2", [None, 2]),
        ("infile cards dsd firstobs=2; input v $ x;", 'v,x\n"a,b",1\n,2', ["a,b", None]),
        ("infile cards dsd; input g $ x v; retain z;", "a,,3\nb,1,", [3, None]),
        ("infile cards dlm='09'x; input v :$12. x;", "New York\t1", ["New York"]),
        ("input g $ 1-3 v 4-5;", "a b12\nc   7", [12, 7]),
        ("input @3 v 3.1;", "xx123\nxx1.5", [12.3, 1.5]),
        ("input v & $12. x;", "New York  1", ["New York"]),
        ("input v $;", "Treatment1", ["Treatmen"]),
        ("length v $ 12; input v $;", "Treatment1", ["Treatment1"]),
        ("input v :date9.;", "11JAN1960", [10]),
        ("input g $ @; do r = 1 to 2; input v @; output; end;", "a 1 2\nb 3 4", [1, 2, 3, 4]),
        ("input x1-x3; array x{3}; do i = 1 to dim(x); v = x{i} * i; output; end;", "1 2 3", [1, 4, 9]),
        ("input x; v + x;", "1\n.\n2", [1, 1, 3]),
        ("input x; if x > 1 then v = lag(x);", "2\n1\n3", [None, None, 2]),
        ("input x; if x < 2 then v = 'Low'; else v = 'Medium';", ".\n5", ["Low", "Med"]),
        ("input x; select (x); when (1, 2) v = 5; otherwise v = 6; end;", "2\n3", [5, 6]),
        ("input x; v = x; output; v = -x; if x > 1 then output;", "2\n1", [2, -2, 1]),
        ("input run set; v = run + set; run = 0;", "1 2", [3]),
        ("input x; do v = 1 to 9 until (v >= x); end;", "3\n20", [3, 10]),
    ],
)
def test_input_and_control(step, lines, expected):
    assert column(f"data a; {step}\ndatalines;\n{lines}\n;\nrun;", "v") == expected


def test_what_input_loses_is_logged():
    log = sas.run("data a; input g $ v;\ncards;\nTreatment1 abc\nb 1 2\n;").log
    assert "cut to 8" in log and "'abc', line 3" in log and "unread (line 4)" in log


def test_merge_and_interleave():
    left = pd.DataFrame({"ID": [1, 1, 2], "x": [1, 2, 3]})
    right = pd.DataFrame({"id": [1, 3], "v": [10, 30]})
    assert column("data a; merge l r; by id;", "v", l=left, r=right) == [10, 10, None, 30]
    assert column("data a; merge l(in=p) r(in=q); by id; if p and q;", "x", l=left, r=right) == [1, 2]
    assert column("data a; merge l r; by id; v = v + 1;", "v", l=left, r=right) == [11, 12, None, 31]
    assert column("data a; merge l r;", "v", l=left, r=right) == [10, 30, None]
    assert column("data a; set l r; by id; if last.id;", "v", l=left, r=right) == [10, None, 30]
    assert column("data a; set l r; if v = . then v = x;", "v", l=left, r=right) == [1, 1, 1, 10, 30]
    with pytest.raises(sas.SasError, match="not sorted by x"):
        sas.run("data a; set l; by descending x;", {"l": left})


def test_data_set_options():
    d = pd.DataFrame({"x1": [1, 2, 3, 4], "x2": 0, "g": ["ab", None, "b", "ab"]})
    assert column("data a(keep=v); set d(rename=(x1=v) where=(v > 1) obs=2);", "v", d=d) == [2, 3]
    assert column("data a; set d; where g like 'a%' or g is missing; drop x2;", "x1", d=d) == [1, 2, 4]
    assert column("data a b; set d; if x1 > 3 then output a; else output b; v = 1;", "v", d=d) == [None]


STEPS = [
    "z = log(X) / y; if z < 0 then z = -z; else if y in (1, 2) then delete; else w = x ** 2;",
    "if g = 'a' or missing(y) then do; x = x + 1; if x > 1 then h = 'big'; else h = 'sm'; end; drop y;",
    "if 0 < x <= 1 and not (y = 0); s = sum(x, y) + (g ne '') + round(x, 0.1); rename s = total;",
    "t + x; k = upcase(g) || '!';",
]


@pytest.mark.parametrize("body", STEPS)
def test_columns_rows_and_translation_agree(body, tmp_path):
    rng = np.random.default_rng(1)
    d = pd.DataFrame(
        {"x": rng.normal(size=200), "Y": rng.choice([0, 1, 2, 3, nan], 200), "g": rng.choice(["a", "b", None], 200)}
    )
    d.to_csv(tmp_path / "d.csv", index=False)
    data = {"d": tmp_path / "d.csv"}
    result = sas.run(f"data a; set d; {body}", data).datasets["a"]
    assert_frame_equal(result, sas.run(f"data a; set d; retain _r; drop _r; {body}", data).datasets["a"])
    space = {}
    exec(sas.translate(f"data a; set d; {body}", data), space)
    translated = sas.load(space["a"], result.columns)
    assert_frame_equal(result, translated[result.columns], check_dtype=False)


def test_input_that_never_moves_on_stops():
    assert column("data a; input @1 v @@;\ncards;\n1 2\n;", "v")[0] == 1


def test_variables_that_no_statement_names_follow_the_row_last_read():
    given = pd.DataFrame({"x": [1.0, 2.0, 3.0], "id": ["a", None, "c"], "w": [4.0, 5.0, 6.0]})
    program = "data e; retain w 9; total + 1; output; set d; if x = 2 then output; run;"
    made = sas.run(program, data={"d": given}).datasets["e"]
    assert made["w"].tolist() == [9, 4, 5, 5, 6]
    assert made["id"].fillna("").tolist() == ["", "a", "", "", "c"]


def test_arrays_reach_variables_that_no_other_statement_names():
    d = pd.DataFrame({"y1": [1, 3], "y2": [2, 4]})
    assert column("data a; set d; array y(2) y1-y2; do i = 1 to 2; v = y{i}; output; end;", "v", d=d) == [1, 2, 3, 4]
    assert column("data a; set d; array y(*) _numeric_; do i = 1 to 2; y(i) = -i; end;", "y2", d=d) == [-2, -2]


def test_a_macro_loops_over_a_list():
    loop = "%macro m(l); %do i = 1 %to %sysfunc(countw(&l)); v = %scan(&l, &i); output; %end; %mend;"
    assert column(f"{loop} data a; %m(7 8 9)", "v") == [7, 8, 9]


def test_of_takes_lists_that_depend_on_the_data():
    d = pd.DataFrame({"g": ["a", "b"], "x": [1, 2], "z": [10, nan]})
    assert column("data a; set d end=e; by g; v = sum(of _numeric_);", "v", d=d) == [11, 2]
    assert column("data a; set d; v = cats(of _character_);", "v", d=d) == ["a", "b"]
    with pytest.raises(sas.SasError, match="no variable"):
        sas.run("data a; set d; v = sum(of q{*});", {"d": d})


@pytest.mark.parametrize("memory", ["", "retain r;"])
def test_untouched_columns_follow_their_rows(memory):
    d = pd.DataFrame({"g": ["a", None, "c"], "x": [1, 2, 3], "z": [0.5, np.inf, nan]})
    program = f"data a; set d; {memory} where x > 1; output; if x = 3 then output;"
    assert column(program, "g", d=d) == [None, "c", "c"]
    assert column(program, "z", d=d) == [None] * 3
    assert column("data a; output; set d;", "g", d=d) == [None, "a", None, "c"]


def test_data_sets_share_no_values_with_the_frames_given():
    d = pd.DataFrame({"x": [1.0, 2.0]})
    made = sas.run("data a; set d;", {"d": d}).datasets["a"]
    made.loc[0, "x"] = 9
    assert d.x[0] == 1
