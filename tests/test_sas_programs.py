import random
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

from glmx import sas
from glmx.errors import GlmxError
from glmx.sas.glimmix import syntax
from glmx.sas.program import parse_program

DATA = "data d; input g $ x y @@;\ncards;\na 1 2.1 a 2 3.9 a 3 6.4 b 1 1 b 2 1.4 b 4 3.1\n;\n"
GLIMMIX = """proc glimmix data=d(where=(x > 0)) method=quadrature(qpoints=5) empirical=mbn(nodf) plots=(a b(c));
  classes a(ref='1') b block / order=data; * a comment
    of two lines; model y/n = a|b|x@2 c(a) / d=b /* why */ link=power(−1) s ddfm=kr(firstorder);
  random int a / sub=block*b type=ar(1) grp=b; random _residual_ / type=sp(pow)(x);
  lsmeans a*b / pdiff=control(‘1’ '2') at x=2 slice=(a b) adjust=tukey ilink;
  slice a*b / sliceby=a diff; lsmestimate a 'one' 1 -1 divisor=2, 'two' [1, 2] / adjust=bon;
  estimate 'e' int 2 a 1 1 | block 1, 'f' a*b 1 - 1 / divisor=2 subject 1 0; contrast 'c' a 1 -1, a 0 1 / chisq;
  covtest 'z' zerog / cl(type=plr); parms (1) (1 to 2 by .5) / hold=1; nloptions tech=nrridg maxiter=50;
  output out=o pred(noblup ilink)=p resid; by site; weight w; logx = log(x);
quit;"""
PROGRAMS = [
    GLIMMIX,
    DATA + "proc sort nodupkey; by descending g x; proc reg; by descending g; model y = x / clb r; output out=o p=p;",
    "%let n = 3; %macro m(k, v=x); data a&k; do &v = 1 to &n; output; end; %if &k > 1 %then %do; z = 1; %end; run;"
    "%mend; %do i = 1 %to 2; %m(&i, v=y) %end; title 'T'; ods output Print=p; proc print noobs; var y; run;",
    DATA + "proc format; value f low-<2='lo' other='hi'; data e(drop=i); merge d(in=k) d(keep=g); by g; array v{2} x y;"
    "retain t 0; do i = 1 to 2; t + v[i]; end; if first.g then s = substr(g, 1, 1) || put(x, f.); format x f.;",
]


def glimmix(text):
    return parse_program(text, lambda line, message: None)[0].parsed


def test_glimmix_step_is_normalised():
    step = glimmix(GLIMMIX)
    assert step.method == syntax.Method("quad", qpoints=5) and not step.empirical.df
    assert [(c.name, c.order) for c in step.classes] == [("a", "data"), ("b", "data"), ("block", "data")]
    model = step.model
    assert (model.line, model.dist, model.link.power, model.ddfm) == (3, "binomial", -1, "kr_firstorder")
    assert " ".join(map(str, model.effects)) == "a b a*b x a*x b*x c(a)"
    g_side, r_side = step.randoms
    assert g_side.intercept and str(g_side.subject) == "block*b" and g_side.type == syntax.Structure("ar", 1)
    assert r_side.residual and r_side.type.coordinates == ("x",)
    means, _, lsm, estimate, contrast, covtest = step.requests
    assert means.diff.control == ("1", "2") and means.at == (("x", 2),) and len(means.slice) == 2
    assert [row.divisor for row in lsm.rows + estimate.rows] == [2, 1, 2, 2] and estimate.subject == (1, 0)
    assert estimate.rows[0].fixed[0].effect is None and estimate.rows[1].fixed[0].coefficients == (1, -1)
    assert len(contrast.rows) == 2 and covtest.cl == "profile" and step.parms.values == ((1,), (1, 1.5, 2))
    assert step.outputs[0].statistics == (syntax.Statistic("pred", "p", False, True), syntax.Statistic("resid"))


@pytest.mark.parametrize(
    ("written", "expanded"),
    [("a|b(a)|c", "a b(a) c a*c b*c(a)"), ("x|x b*a a*b", "x x*x b*a"), ("a(b)|c(b)", "a(b) c(b) a*c(b)"), ("", "")],
)
def test_bars_follow_searles_rules(written, expanded):
    assert " ".join(map(str, glimmix(f"proc glimmix; model y = {written};").model.effects)) == expanded


def test_published_programs_parse(shared):
    programs = sorted((shared / "glimmix/cases").glob("*.sas"))
    assert programs and all(isinstance(glimmix(path.read_text()), syntax.Glimmix) for path in programs)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("proc glimmix;\nmodel y = x /\n dist=binomal;", "Line 3: 'binomal'.*BINOMIAL"),
        ("proc glimmix data=nobound fly; model y = x;", "'fly' is not a supported option"),
        ("proc glimmix; model y = x; output out=identity out pred=p;", "OUT appears twice"),
        ("proc glimmix; class a\nmodel y = a;", "Line 2.*semicolon"),
        ("proc glimmix; model y = x; _variance_ = _mu_;", "_variance_"),
        ("fly data; input x;", "data fly;"),
        (DATA + "proc reg; model y = x; id xx;", "Line 5.*'xx'.*'x'"),
        ("proc glimix; run;", "GLIMMIX"),
        (DATA + "proc means; output out=m;", "cannot make a data set"),
        ("%macro m;\ndata a;\nx = &nope;\n%mend;\n%m", "Line 3.*&nope"),
        ("%macro m; %m %mend; %m", "limit"),
        ("%let a = x; %do %while (1); %let a = &a&a; %end;", "limit"),
        ("data a; do while (1); end;", "limit"),
        ("data a; do i = 1 to 1e12; end;", "limit"),
        ("x 'echo';", "never runs a command"),
        ("filename f pipe 'echo';", "runs no commands"),
        ("options obs=5;", "OBS"),
        ("data a; x = 'open;", "never ends"),
    ],
)
def test_errors_name_the_line_and_the_word(program, message):
    with pytest.raises(sas.SasError, match=message):
        sas.run(program)


def test_macros():
    made = sas.run(PROGRAMS[2]).datasets
    assert list(made["a1"]) == ["y"] and list(made["a2"]) == ["y", "z"] and made["p"].y.tolist() == [1, 2, 3]
    text = """%let v1 = 7; %let i = 1; data a; x = &&v&i + %eval(7 / 2); s = "R&D &i"; t = '&i';"""
    assert sas.run(text).datasets["a"].iloc[0].tolist() == [10, "R&D 1", "&i"]


def test_regression_by_group_with_ods(capsys):
    program = DATA + "ods select ANOVA; proc reg; by g; model y = x; ods output ParameterEstimates=pe; run; proc print;"
    result = sas.run(program)
    for g, rows in result.datasets["d"].groupby("g"):
        line, got = stats.linregress(rows.x, rows.y), result.datasets["pe"].set_index("g").loc[g].iloc[1]
        np.testing.assert_allclose([got.Estimate, got.StdErr, got.Probt], [line.slope, line.stderr, line.pvalue])
    listing = result.listing()
    assert "g=b" in listing and "Parameter Estimates" not in listing and "Data Set PE" in listing
    space = {}
    exec(sas.translate("proc format; value f 1='a'; run;" + program), space)
    pd.testing.assert_frame_equal(space["pe"], result.datasets["pe"])


def test_files_appear_only_when_the_program_succeeds(tmp_path):
    (tmp_path / "o.csv").write_text("old")
    export = DATA + "proc export data=d outfile='o.csv' replace; proc import datafile='o.csv' out=e; getnames=yes; run;"
    with pytest.raises(sas.SasError):
        sas.run(export + "proc print data=nope;", folder=tmp_path, html=tmp_path / "r.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    made = sas.run(export, folder=tmp_path).datasets
    pd.testing.assert_frame_equal(made["d"], made["e"])
    with pytest.raises(sas.SasError, match="REPLACE"):
        sas.run(export.replace("replace", ""), folder=tmp_path)


@pytest.mark.parametrize(
    "reading",
    [
        r"proc import datafile='C:\d.xlsx' out=d dbms=xlsx; sheet='x'; data d; set d;",
        r"libname l 'C:\lib'; data d; set l.d;",
        r"data d; infile 'C:\d.txt'; input x;",
    ],
)
def test_data_stand_in_for_another_machines_files(reading):
    assert sas.run(reading + "y = 2 * x;", {"D": pd.DataFrame({"X": [4]})}).datasets["d"].y.tolist() == [8]


def test_labels_stay_text(tmp_path):
    labels = ["=1+1", "<b>&", 'a"""\\']
    program = (
        "title '<i>'; data d; input g $ x;\ncards;\n" + "".join(f"{g} 1\n" for g in labels) + ";\nproc print noobs;"
    )
    sas.run(program, html=tmp_path / "r.html", xlsx=tmp_path / "r.xlsx")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;&amp;" in page and "<i>" not in page
    cells = openpyxl.load_workbook(tmp_path / "r.xlsx")["Print"]["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(label, "s") for label in labels]
    space = {}
    exec(sas.translate(program), space)
    assert space["d"].g.tolist() == labels


def mutated(rng):
    words = re.findall(r"\w+|\s+|.", rng.choice(PROGRAMS))
    pool = [*re.findall(r"\w+|.", "".join(PROGRAMS)), "1e999", "0", "-1", "''", "é", "/*", "_all_", "\n"]
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(words))
        words[at : at + rng.randint(0, 2)] = rng.choices(pool, k=rng.randint(0, 1))
    return "".join(words)


def test_mutated_programs_give_only_clear_errors(tmp_path):
    rng, refused = random.Random(5), 0
    for _ in range(400):
        program = mutated(rng)
        try:
            compile(sas.translate(program), "script", "exec")
            sas.run(program, folder=tmp_path).listing()
        except GlmxError as error:
            assert re.match(r"Line \d+: ", str(error)), program
            refused += 1
    assert 100 < refused < 395


def test_a_library_reads_the_workbook_just_exported(tmp_path):
    program = DATA + "proc export outfile='o.xlsx'; sheet='s'; run; libname l xlsx 'o.xlsx'; data e; set l.s;"
    made = sas.run(program, folder=tmp_path).datasets
    pd.testing.assert_frame_equal(made["d"], made["e"])


@pytest.mark.parametrize(
    "step",
    ["data a; set d(firstobs=2 obs=3); where x > 2;", "proc sort data=d(firstobs=2 obs=3) out=a; by x; where x > 2;"],
)
def test_obs_counts_the_rows_that_where_leaves(step):
    data = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6]})
    assert sas.run(step, {"d": data}).datasets["a"].x.tolist() == [4, 5]
    script = sas.translate(step).replace('"d.csv"', "data")
    exec(script, scope := {"data": data})
    assert scope["a"].x.tolist() == [4, 5]


def test_print_numbers_rows_as_the_data_set_does():
    data = {"d": pd.DataFrame({"x": [5, 1, 7, 2, 9]}, index=list("abcde"))}
    assert sas.run("proc print; where x > 4;", data).tables["Print"].Obs.tolist() == [1, 3, 5]
    assert sas.run("proc print data=d(firstobs=4);", data).tables["Print"].Obs.tolist() == [4, 5]
