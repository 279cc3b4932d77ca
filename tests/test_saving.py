import datetime
import decimal
import inspect
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_catalogue import NAMES, fitted, trial
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import glmx
from glmx import GlmxError

SAVED = Path(__file__).parent / "references" / "saved"
RIDGES = sorted((SAVED.parent / "ridges").glob("*.glmx"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.glmx"


def again(res, path):
    res.save(path)
    loaded = glmx.load(path)
    assert str(loaded.summary()) == str(res.summary())
    assert type(loaded.model) is type(res.model)
    assert_frame_equal(loaded.coef_table(), res.coef_table(), rtol=1e-9)
    assert_frame_equal(pd.DataFrame(loaded.predict()), pd.DataFrame(res.predict()), rtol=1e-9, check_freq=False)
    return loaded


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    record = json.loads(members["fit.json"])
    change(record, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"fit.json": json.dumps(record)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", NAMES)
def test_every_family_and_method_comes_back(name, path):
    res = fitted(name)
    loaded = again(res, path)
    assert_frame_equal(loaded.covparms, res.covparms)
    assert_frame_equal(loaded.type3(), res.type3())
    new, inputs = trial().iloc[::7].assign(x=0.3), {}
    if name == "arrays":
        new, inputs = np.array([[1, 0.3], [1, -1]]), {"groups": [3, 9], "exposure": 2}
    np.testing.assert_allclose(loaded.predict(new, **inputs), res.predict(new, **inputs), rtol=1e-10)
    again(loaded, path)


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.glmx")), ids=lambda file: file.stem)
def test_files_of_earlier_releases_give_their_numbers(file):
    res, expected = glmx.load(file), json.loads(file.with_suffix(".json").read_text())
    assert res.llf == pytest.approx(expected["llf"], abs=2e-4)
    assert res.params.to_dict() == pytest.approx(expected["params"], abs=2e-4)
    assert res.bse.dropna().to_dict() == pytest.approx(expected["bse"], rel=2e-3)
    assert res.covparms["estimate"].to_dict() == pytest.approx(expected["covparms"], rel=1e-3)
    assert res.predict().to_numpy()[:5].ravel() == pytest.approx(expected["predictions"], rel=1e-3, abs=1e-4)


LABELS = {
    "object": pd.Series(["b", None, "é'\""], dtype=object),
    "string": pd.Series(["b", None, "a"], dtype="string"),
    "text": pd.Series(["b", None, "a"]),
    "Int64": pd.Series([2**60, None, 1], dtype="Int64"),
    "Float64": pd.Series([0.1, None, 1 / 3], dtype="Float64"),
    "boolean": pd.Series([True, None, False], dtype="boolean"),
    "ordered": pd.Series(pd.Categorical(["z", None, "a"], ["z", "unused", "a"], ordered=True)),
    "intervals": pd.Series(pd.cut([1, np.nan, 5], [0, 2, np.inf])),
    "datetime": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-05-05"])),
    "zoned": pd.Series(pd.to_datetime(["2020-01-01", None, "2021-05-05"]).tz_localize("Europe/Paris")),
    "period": pd.Series(pd.PeriodIndex(["2020Q1", None, "2021Q3"], freq="Q")),
    "timedelta": pd.Series(pd.to_timedelta([1, None, 3], unit="h")),
    "date": pd.Series([datetime.date(2020, 1, 1), None, datetime.date(2019, 1, 1)]),
    "decimal": pd.Series([decimal.Decimal("1.5"), None, decimal.Decimal("2.5")]),
    "bytes": pd.Series([b"b", None, b"a"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_columns_and_indexes_keep_their_types(kind, path):
    column = LABELS[kind].take(np.arange(96) % 3).reset_index(drop=True)
    data = trial().assign(f=column).set_axis(pd.Index(column, name="key"))
    res = glmx.fit("y ~ C(f) + x", data)
    loaded = again(res, path)
    assert_series_equal(loaded.model.data.frame["f"], res.model.data.frame["f"])
    assert_series_equal(loaded.predict(data), res.predict(data))


def test_dropped_rows_keep_their_place_in_time(path):
    data = trial().set_index(["g", "visit"], drop=False).rename_axis(["a", None])
    data.iloc[[1, 6, 10], data.columns.get_loc("y")] = np.nan
    res = glmx.fit("y ~ x", data, residual="ar1(1|g)", offset=data.w.to_numpy() / 10, weights=data.w)
    assert_index_equal(again(res, path).fittedvalues.index, res.fittedvalues.index)


def test_array_models(path):
    d = trial()
    exog = pd.DataFrame({"one": 1.0, 'it\'s [x] "class"': d.x.mask(d.index == 3)})
    outcomes = np.column_stack([d.events, d.trials - d.events])
    again(glmx.GLM(outcomes, exog, "binomial", freq_weights=d.w, missing="drop").fit(), path)
    exog = exog.fillna(0)
    again(glmx.GLMM(d.y, exog, d.g, exog_re=exog.to_numpy()).fit(), path)
    again(glmx.GLMM(d.cover, exog, d[["g"]], "zoab", exog_zero=exog, exog_dispersion=exog).fit(), path)
    again(glmx.GLM.from_formula("count ~ x", d, "poisson", exposure="w").fit(), path)
    again(glmx.fit("count ~ x", d, "poisson", residual="scale"), path)


def test_every_option_of_the_fit_is_saved(path):
    again(glmx.fit("y ~ x + (1|g)", trial(), hold=[0.1, None], nobound=True, ddfm=7), path)
    with zipfile.ZipFile(path) as archive:
        saved = json.loads(archive.read("fit.json"))["options"]
    assert {"self", *saved} == set(inspect.signature(glmx.GLMM.fit).parameters)


def test_the_callers_values_are_stored_as_data(path):
    order, knot, outside = ["high", "low", "placebo"], np.float64(0.25), np.sqrt(np.arange(96))  # noqa: F841
    formula = "y ~ C(arm, levels=order) + np.maximum(x - knot, 0) + outside + I(Q('visit') ** 2) + rater.isin(['a'])"
    res = glmx.fit(formula, trial())
    new = trial().head(3).assign(outside=2.0)
    assert_series_equal(again(res, path).predict(new), res.predict(new))


def test_only_the_used_columns_are_written(path):
    glmx.fit("y ~ x", trial().assign(name="confidential")).save(path)
    with zipfile.ZipFile(path) as archive:
        assert [name for name, _ in json.loads(archive.read("fit.json"))["model"]["columns"]] == ["y", "x"]


def test_what_needs_code_is_refused_and_the_old_file_stays(path):
    def log(x):
        return x**3

    class Mine(glmx.families.Poisson):
        pass

    fitted("reml").save(path)
    before = path.read_bytes()
    with pytest.raises(GlmxError, match="Cannot save log.*as a column"):
        glmx.fit("y ~ log(x)", trial()).save(path)
    with pytest.raises(GlmxError, match="cannot use x.apply"):
        glmx.fit("y ~ x.apply('abs')", trial()).save(path)
    with pytest.raises(GlmxError, match="your own family"):
        glmx.fit("count ~ x", trial(), Mine()).save(path)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(GlmxError, match="No space"):
        fitted("reml").save(path)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_values_changed_after_the_fit_are_noticed(path):
    knots = [0.0]
    res = glmx.fit("y ~ bs(x, knots=knots)", trial())
    knots[0] = 0.5
    with pytest.raises(GlmxError, match="changed in place"):
        res.save(path)


@pytest.mark.parametrize(
    "code",
    [
        "print('ran')",
        "x.map(print)",
        "x.map(Q('print'))",
        "x.map(Q('__buil' + 'tins__')['print'])",
        "x.astype(str).map(Q)",
        "np.load('absent')",
        "pd.eval('1')",
        "x.agg('abs')",
        "x.__class__",
        "I((lambda: x)())",
        "I([v for v in x])",
        "'{0.real}'.format(x)",
    ],
)
@pytest.mark.parametrize("place", ["term", "response", "group", "offset", "part", "residual", "named"])
def test_a_formula_in_a_file_cannot_run_code(code, place, path, capsys):
    changes = {
        "term": {"formula": f"y ~ {code}"},
        "response": {"formula": f"{code} ~ 1"},
        "group": {"formula": f"y ~ (1|{code})"},
        "offset": {"formula": f"y ~ offset({code})"},
        "part": {"parts": {"dispersion": f"~ {code}"}},
        "residual": {"residual": f"cs(1|{code})"},
        "named": {"named": {"weights": code}},
    }
    fitted("reml").save(path)
    edit(path, lambda record, _: record["model"].update(changes[place]))
    with pytest.raises(GlmxError, match="saved formula cannot use"):
        glmx.load(path)
    assert not capsys.readouterr().out


def test_pickles_are_never_read(path):
    path.write_bytes(pickle.dumps(fitted("reml")))
    for load in (glmx.load, glmx.Results.load):
        with pytest.raises(GlmxError, match="not a saved glmx fit"):
            load(path)
    fitted("reml").save(path)
    np.save(objects := io.BytesIO(), np.array([{}]), allow_pickle=True)
    edit(path, lambda _, members: members.update({"arrays/0.npy": objects.getvalue()}))
    with pytest.raises(GlmxError, match="damaged"):
        glmx.load(path)
    with pytest.raises(GlmxError, match="cannot do without its data"):
        fitted("reml").remove_data()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=2), "Upgrade"),
        (lambda record: record.update(format="other"), "not a saved glmx fit"),
        (lambda record: record.pop("model"), "damaged"),
        (lambda record: record["model"].update(parts={"eval_env": 0}), "damaged"),
        (lambda record: record["estimates"]["params"][0].__setitem__(1, 9.0), "Intercept was 9 and is"),
        (lambda record: record["estimates"].update(llf=0.0), "log-likelihood was"),
    ],
)
def test_edited_and_newer_files(change, message, path):
    fitted("reml").save(path)
    edit(path, lambda record, _: change(record))
    with pytest.raises(GlmxError, match=message):
        glmx.load(path)


def test_a_changed_default_does_not_change_a_saved_fit(path):
    fitted("laplace").save(path)
    edit(path, lambda record, _: record["options"].update(method="auto"))
    assert glmx.load(path).method == "laplace"


def test_damage_anywhere_is_an_error_or_harmless(path):
    res = fitted("truncated")
    res.save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 23):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                assert glmx.load(path).params.equals(res.params)
            except GlmxError as error:
                assert str(path) in str(error)
    with pytest.raises(GlmxError, match="Cannot read"):
        glmx.load(path.with_name("absent"))


def test_a_failed_fit_still_says_so(path):
    with pytest.warns(match="DID NOT CONVERGE"):
        glmx.fit("count ~ x + (1|g)", trial(), "negbin", method="laplace", maxiter=1).save(path)
    with pytest.warns(match="DID NOT CONVERGE"):
        assert not glmx.load(path).converged


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.glmx")), ids=lambda file: file.stem)
def test_files_of_earlier_releases_give_their_estimates_to_the_last_digit(file):
    with zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("fit.json"))["estimates"]
    res = glmx.load(file)
    assert res.params.tolist() == [row[1] for row in saved["params"]] and res.llf == saved["llf"]
    assert res.covparms["estimate"].tolist() == [row[1] for row in saved["covparms"]]


@pytest.mark.parametrize("name", ["quad", "laplace", "zoab", "t_intercept", "ordinal"])
def test_loading_does_not_search_again(name, path, monkeypatch):
    res = fitted(name)
    res.save(path)
    # An optimiser that would stop elsewhere if it had to come from afar.
    monkeypatch.setattr("glmx.fitting.newton.FIRST_RADIUS", 1e-3)
    loaded = glmx.load(path)
    assert all(piece.solution.iterations <= 1 for piece in loaded.fitted.pieces)
    assert loaded.params.equals(res.params) and loaded.llf == res.llf
    assert_series_equal(loaded.bse, res.bse, rtol=1e-13)
    assert_frame_equal(loaded.covparms, res.covparms, rtol=1e-13)


@pytest.mark.parametrize("name", ["quad", "reml", "rspl"])
def test_estimates_from_a_search_that_stopped_elsewhere_are_kept(name, path):
    res = fitted(name)
    res.save(path)
    moved = res.params.iloc[0] + 0.002 * res.bse.iloc[0]
    edit(path, lambda record, _: record["estimates"]["params"][0].__setitem__(1, moved))
    loaded = glmx.load(path)
    assert loaded.params.iloc[0] == loaded.coef_table()["estimate"].iloc[0] == moved


@pytest.mark.parametrize("free", [[3.0], [0.1, 0.2, 0.3], "other"])
def test_starts_in_another_releases_terms_do_no_harm(free, path):
    res = fitted("quad")
    res.save(path)
    edit(path, lambda record, _: record["maxima"][0].update(free=free))
    loaded = glmx.load(path)
    assert loaded.params.equals(res.params)
    assert_series_equal(loaded.predict(), res.predict(), rtol=1e-4)


def test_a_failed_fit_stays_as_it_was_where_the_search_now_succeeds(path):
    with pytest.warns(match="DID NOT CONVERGE"):
        res = glmx.fit("count ~ x + (1|g)", trial(), "negbin", method="laplace", maxiter=1)
    res.save(path)
    edit(path, lambda record, _: record["options"].update(maxiter=200))
    with pytest.warns(match="DID NOT CONVERGE"):
        assert glmx.load(path).params.equals(res.params)


@pytest.mark.parametrize("file", sorted((SAVED.parent / "superseded").glob("*.glmx")), ids=lambda file: file.stem)
def test_a_fit_that_this_release_would_better_opens_as_it_was_saved(file, path):
    with zipfile.ZipFile(file) as archive:
        saved = json.loads(archive.read("fit.json"))["estimates"]
    glmx.load(file).save(path)
    for res in (glmx.load(file), glmx.load(path)):
        assert res.converged and res.llf == saved["llf"]
        assert res.params.tolist() == [row[1] for row in saved["params"]]
        assert res.covparms["estimate"].tolist() == [row[1] for row in saved["covparms"]]
        assert res.bse.tolist() == pytest.approx([row[2] for row in saved["params"]], rel=1e-8)
        # What predictions read is at the saved estimates too.
        assert res.fitted.effects[0].covariance[0, 0, 0] == pytest.approx(saved["covparms"][0][1], rel=1e-8)
        assert sum("a new fit gives others" in note for note in res.notes) == 1


def from_earlier_release(record, _):
    record.update(written_by="glmx 0.1.0", maxima=[])


def assert_same_fit(loaded, res):
    assert_frame_equal(loaded.covparms, res.covparms, rtol=1e-4)
    assert_frame_equal(loaded.coef_table(), res.coef_table(), rtol=1e-5)
    for found, expected in zip(loaded.fitted.effects, res.fitted.effects, strict=True):
        assert found.df == pytest.approx(expected.df)
        np.testing.assert_allclose(found.covariance, expected.covariance, rtol=1e-6, atol=1e-10)
        np.testing.assert_allclose(found.predictions, expected.predictions, atol=1e-6)


@pytest.mark.parametrize("file", RIDGES, ids=lambda file: file.stem)
def test_a_fit_saved_on_a_ridge_opens_at_its_own_point(file, path):
    expected = json.loads(file.with_suffix(".json").read_text())
    glmx.load(file).save(path)
    for res in (glmx.load(file), glmx.load(path)):
        assert list(res.notes) == expected["notes"]
        assert res.coef_table()["df"].tolist() == pytest.approx(expected["df"], rel=1e-4)
        assert res.bse.tolist() == pytest.approx(expected["bse"], rel=1e-5)
        assert [effect.predictions[0, 0] for effect in res.fitted.effects] == pytest.approx(expected["effects"], 1e-6)
        assert res.predict().to_numpy()[:5] == pytest.approx(expected["predictions"], rel=1e-6)


@pytest.mark.parametrize("file", RIDGES, ids=lambda file: file.stem)
@pytest.mark.parametrize("table", ["params", "covparms", "llf"])
def test_an_edited_file_of_an_earlier_release_is_refused(file, table, path):
    def change(record, _):
        if table == "llf":
            record["estimates"]["llf"] += 0.01
        else:
            row = record["estimates"][table][0]
            row[1] += 0.05 * row[2]

    shutil.copy(file, path)
    edit(path, change)
    with pytest.raises(GlmxError, match="no longer gives its saved estimates"):
        glmx.load(path)


LINEARISED = {
    "singular": ("y ~ x + (1 + x|g)", {"ddfm": "kr"}),
    "nobound": ("y ~ x + (1 + x|g)", {"nobound": True}),
    "held": ("y ~ x + (1 + x|g) + (1|rater)", {"hold": [0.3, None, None, 0]}),
    "dispersion": ("y ~ x + (1|g)", {"dispersion": "~ x", "method": "ml"}),
    "spatial": ("y ~ x", {"residual": "sp_pow(visit|g)", "dispersion": "~ x"}),
    "negbin": ("count ~ x + (1|g)", {"family": "negbin", "method": "rspl"}),
    "negbin_dispersion": ("count ~ x + (1|g)", {"family": "negbin", "method": "mspl", "dispersion": "~ x"}),
    "negbin_residual": ("count ~ x", {"family": "negbin", "residual": "ar1(visit|g)"}),
    "ordinal": ("grade ~ x + (1|g)", {"family": "multinomial", "method": "rspl"}),
    "zoab": ("cover ~ x + (1|g)", {"family": "zoab", "method": "rspl", "zero": "~ (1|g)", "ends": "sequential"}),
}


@pytest.mark.parametrize("name", LINEARISED)
def test_a_linearised_fit_is_rebuilt_with_no_search(name, path, monkeypatch):
    formula, options = LINEARISED[name]
    res = glmx.fit(formula, trial(), **options)
    res.save(path)
    for search in ("crossproducts.maximize_covariances", "marginal.maximize_past_corners"):
        monkeypatch.setattr(f"glmx.fitting.{search}", lambda *_, **__: pytest.fail("It searched."))
    loaded = glmx.load(path)
    assert_same_fit(loaded, res)
    assert loaded.notes == res.notes


def test_a_fit_on_a_lower_peak_opens_there_with_a_note(path, monkeypatch):
    noise = np.random.default_rng(48).normal(size=32)
    data = pd.DataFrame({"g": np.repeat(range(8), 4), "visit": np.tile(range(4), 8), "y": noise})
    formula, best = "y ~ ar1(0 + visit|g)", glmx.fit("y ~ ar1(0 + visit|g)", data)
    with monkeypatch.context() as patch:
        patch.setattr("glmx.fitting.crossproducts.highest_peak", lambda climb, *_: climb(np.array([1.0, 1.5])))
        patch.setattr("glmx.fitting.linear_restarts.MOST_ROWS", 0)
        res = glmx.fit(formula, data)
    assert res.converged and res.llf < best.llf - 1
    res.save(path)
    edit(path, from_earlier_release)
    for _ in range(2):
        loaded = glmx.load(path)
        assert_same_fit(loaded, res)
        assert sum("a new fit gives others" in note for note in loaded.notes) == 1
        loaded.save(path)


def test_variances_that_were_held_do_not_pass_for_a_maximum(path):
    glmx.fit("y ~ x + (1|g)", trial(), hold=[0.1]).save(path)
    edit(path, lambda record, _: record["options"].update(hold=None))
    with pytest.raises(GlmxError, match="no longer gives its saved estimates"):
        glmx.load(path)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + (1|g) + (1|rater)", {"family": "poisson", "hold": [None, 0.1]}),
        ("y ~ x + t(1|g)", {}),
        ("y ~ x + t(1|g, df=4)", {}),
    ],
)
def test_held_and_t_fits_open_where_the_search_now_ends_elsewhere(formula, options, path, monkeypatch):
    data = trial().assign(y=lambda d: d.y + 6 * (d.g == 0))
    res = glmx.fit(formula, data, **options)
    res.save(path)
    # With one iteration, a new search gets nowhere near.
    edit(path, lambda record, _: (from_earlier_release(record, _), record["options"].update(maxiter=1)))
    loaded = glmx.load(path)
    assert_same_fit(loaded, res)
    assert sum("a new fit gives others" in note for note in loaded.notes) == 1
    if "df=" not in formula:
        edit(path, lambda record, _: record["estimates"]["params"][0].__setitem__(1, 9.0))
        with pytest.raises(GlmxError, match="no longer gives its saved estimates"):
            glmx.load(path)


def test_a_held_t_fit_that_was_saved_without_its_df_opens_with_it(path):
    loaded = glmx.load(Path(__file__).parent / "references" / "held_t_fit.glmx")
    assert loaded.llf == pytest.approx(-318.825775, abs=1e-6)
    assert loaded.covparms["estimate"].tolist() == pytest.approx([0.3, 1.6938], abs=1e-3)
    assert_same_fit(again(loaded, path), loaded.model.fit(hold=[0.3]))
