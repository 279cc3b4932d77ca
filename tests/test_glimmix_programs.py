"""PROC GLIMMIX programs against SAS's listings and the book, and translated scripts against the runner."""

import json
import random
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from glimmix_data import PROGRAMS, random_program, trial

import glmx
from glmx import sas
from glmx.errors import GlmxError
from glmx.sas.glimmix import syntax

KEYS = ("Effect", "Descr", "Label", "CovParm", "Subject", "Group")
# SAS stopped short of the maximum in these cells. test_glimmix_maxima.py holds them to an independent one instead.
STOPPED_SHORT = [
    ("fev_un_satterth", "0.9017"),
    ("fev_un_satterth", "-0.04231"),
    ("resp_cumlogit_empirical", "-0.01266"),
]


def cases(shared):
    for path in sorted((shared / "glimmix/cases").glob("*.sas")):
        case = json.loads(path.with_suffix(".json").read_text())
        yield path.stem, path.read_text(), {"d": shared / "glimmix/data" / case["data"]}, case["tables"]


def text(value):
    return "" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value).lower()


def agrees(got, printed):
    if not re.fullmatch(r"<?[-\d.eE]*\d", printed):
        return text(got) == printed.lower().strip(".")
    if printed[0] == "<":
        return got < float(printed[1:])
    digits = len(printed.partition(".")[2])
    unit = 1e-6 if "E" in printed else 10.0**-digits if digits else 0.55 if abs(float(printed)) >= 100 else 0.05
    return abs(float(got) - float(printed)) <= unit + 1e-3 * abs(float(printed))


def is_row(name, row, want, variables):
    for key, prefix in (("Level", ""), ("_Level", "_")):
        levels = " ".join(text(row[prefix + column]) for column in variables if prefix + column in row)
        if key in want and sorted(levels.split()) != sorted(want[key].lower().split()):
            return False
    numbers = (key for key in want if key not in (*KEYS, "Level", "_Level") and (name, want[key]) not in STOPPED_SHORT)
    labelled = all(text(row.get(key)) == want[key].lower() for key in KEYS if key in want)
    return labelled and all(agrees(row[key], want[key]) for key in numbers)


def script_agrees(program, data):
    """Every test and estimate that the script prints is in the runner's tables, and the fits are the same."""
    result, printed = sas.run(program, data), []
    space = {"print": lambda *values, **options: printed.extend(values)}
    exec(sas.translate(program, data), space)
    res = [step for step in result.steps if step.name == "GLIMMIX"][-1].results[-1]
    np.testing.assert_allclose(space["res"].params, res.params, rtol=1e-9)
    shown = np.concatenate([table.select_dtypes("number").to_numpy(float).ravel() for table in result.tables.values()])
    frames = [
        table
        for table in printed
        if isinstance(table, pd.DataFrame) and "se" in table or "F" in list(getattr(table, "columns", ()))
    ]
    for table in frames:
        values = table.iloc[: len(res.fe_params)].filter(["F", "t"]).to_numpy(float).ravel()
        assert all(np.isclose(shown, value, rtol=1e-9).any() for value in values[np.isfinite(values)]), program
    for name in result.datasets.keys() & {"o", "pe"}:
        made, kept = (
            frame.rename(columns=str.lower).select_dtypes("number") for frame in (space[name], result.datasets[name])
        )
        pd.testing.assert_frame_equal(made, kept, check_dtype=False)
    return result


def test_listings_and_their_scripts(shared):
    misses = []
    for name, program, data, printed in cases(shared):
        tables, variables = script_agrees(program, data).tables, list(pd.read_csv(data["d"]))
        for table, wanted in printed.items():
            rows = tables[table].to_dict("records")
            misses += [(name, want) for want in wanted if not any(is_row(name, row, want, variables) for row in rows)]
    assert not misses


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("glimmix") / "trial.csv"
    trial().to_csv(path, index=False)
    return {"d": path}


@pytest.mark.parametrize("program", PROGRAMS)
def test_scripts_agree(program, data):
    assert script_agrees(program, data).converged


def test_book_examples_on_our_own_data():
    load, out = glmx.datasets.load, "output out=o pred(noblup ilink)=predicted resid=residual;"
    flies = sas.run("proc glimmix nobound; model y/n = conc / dist=binomial link=logit s;", {"d": load("fruit_fly")})
    assert flies.tables["ParameterEstimates"].Estimate.tolist() == pytest.approx([-1.7361, 6.2954], abs=1e-4)
    assert flies.tables["Tests3"].ProbF[0] == pytest.approx(0.0004, abs=5e-5)
    clots = sas.run(f"proc glimmix; model y = conc / dist=gamma link=power(−1) s; {out}", {"d": load("clotting")})
    assert clots.tables["ParameterEstimates"].Estimate.tolist() == pytest.approx([0.008686, 0.000658, 0.05213], 1e-3)
    assert clots.datasets["o"].predicted[1] == pytest.approx(65.505, abs=0.02)


MISPRINTS = {
    "weght": ("weight", "'weght'.*'weight'"),
    "out=identity out": ("out=identity", "OUT appears twice"),
    "fly data;": ("data fly;", "data fly;"),
    "data=nobound fly": ("data=fly nobound", "'fly' is not a supported option"),
}


def test_book_programs(shared):
    lines = (shared / "sources/salinas-ruiz-2023-chapter-2.txt").read_text().splitlines()
    programs = [line for line in lines if re.search(r"proc (glimmix|reg) .*run;$", line)]
    files = {"germ": "germination_formula", "students": "students", "infection": "trees_formula"}
    assert len(programs) == 9
    for program in programs:
        data = {name: shared / f"data/{file}.csv" for name, file in files.items() if f"data={name}" in program}
        if "price" in program:
            data = {"d": shared / "data/diamonds.csv"}
        elif "dist=beta" in program:  # The book's table for this one has no body, so these data are simulated.
            data = {"d": pd.DataFrame({"conc": np.arange(12), "y": np.random.default_rng(0).beta(3, 4, 12)})}
        for wrong, (right, message) in MISPRINTS.items():
            if wrong in program:
                with pytest.raises(GlmxError, match=message):
                    sas.run(program, data)
                program = program.replace(wrong, right)
        result = sas.run(program, data)
        assert result.converged and result.tables["ParameterEstimates"].Estimate.notna().all()


def test_every_parsed_option_is_read():
    folder = Path(syntax.__file__).parent
    code = "".join(p.read_text() for p in folder.glob("*.py") if p.stem not in ("syntax", "parse", "vocabulary"))
    names = {
        field.name
        for kind in vars(syntax).values()
        if is_dataclass(kind) and kind.__module__ == syntax.__name__
        for field in fields(kind)
    }
    assert not {name for name in names if not re.search(rf'[."]{name}\b', code)}


def mutated(rng):
    words = re.findall(r"\w+|\s+|.", rng.choice(PROGRAMS))
    pool = [*re.findall(r"\w+|\S", "".join(PROGRAMS)), "1e999", "0", "-1", ".", "''", "é", "_all_"]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([j for j, word in enumerate(words) if word.strip()])
        same_kind = [word for word in pool if word[0].isalpha() == words[at][0].isalpha()]
        words[at] = rng.choice(
            ["", f"{words[at]} {rng.choice(same_kind)}", rng.choice(same_kind), rng.choice(["x", "a", "b", "y"])]
        )
    return "".join(words)


def test_mutated_programs_give_only_clear_errors(data):
    rng, refused = random.Random(3), 0
    for _ in range(200):
        program = mutated(rng)
        try:
            compile(sas.translate(program, data), "script", "exec")
            sas.run(program, data).listing()
        except GlmxError as error:
            assert re.match(r"Line \d+: ", str(error)), program
            refused += 1
    assert 50 < refused < 190


def test_statements_in_any_company_run_or_are_refused(data):
    rng, ran = random.Random(4), 0
    for program in (random_program(rng) for _ in range(40)):
        try:
            ran += bool(sas.run(program, data).listing())
        except GlmxError as error:
            assert re.match(r"Line \d+: ", str(error)), program
    assert ran >= 5


@pytest.mark.parametrize("statement", ["u = x * x;", "u = lag(x);", "u + x;"])
def test_by_groups_give_the_tables_of_separate_runs(statement):
    whole = trial()
    sites = {"east": whole[whole.b < 10], "west": whole.iloc[5:]}
    step = (
        f"class block a b; {statement} model y = a b u / s; random block; lsmeans b / diff; output out=o pred=p; "
        "ods output Diffs=diffs;"
    )
    stacked = pd.concat(own.assign(site=site) for site, own in sites.items())
    together = sas.run(f"proc glimmix; by site; {step}", {"d": stacked})
    for site, own in sites.items():
        alone = sas.run(f"proc glimmix; {step}", {"d": own})
        made = {name: alone.datasets[name] for name in ("o", "diffs")}
        for name, table in (alone.tables | made).items():
            part = (together.tables | together.datasets)[name].groupby("site").get_group(site).drop(columns="site")
            pd.testing.assert_frame_equal(part.reset_index(drop=True), table)
        assert alone.listing().partition("Model Information")[2] in together.listing()


def test_a_by_group_with_one_level_has_no_differences():
    d = trial().assign(site=lambda d: d.block > 4).query("not site or a == 'lo'")
    diffs = sas.run("proc glimmix; by site; class a b; model y = a b; lsmeans a b / diff;", {"d": d}).tables["Diffs"]
    assert diffs.groupby("site").Effect.agg("".join).tolist() == ["abbb", "bbb"]
