import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from glmx.errors import GlmxError
from glmx.readers import read_table

TABLE = pd.DataFrame({"trt": ["None", "b", "c"], "n": [1, 0, 3], "y": [0.5, None, 2.25]})
PLAIN = "trt,n,y\nNone,1,0.5\nb,0,\nc,3,2.25\n"


def read(tmp_path, content, **options):
    (tmp_path / "d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "d.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("0,\n", "0,.\n,,\n\n"),
        PLAIN.replace("0,\n", "0,NA\n").replace(",", "  "),
        "Trial 7,,\n\n" + PLAIN + "\nSource: field book\n",
        "Yields, 2020\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";"),
    ],
)
def test_files_as_users_save_them(tmp_path, text):
    assert_frame_equal(read(tmp_path, text), TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("0,\n", "0,dead\n"), "line 3: column 'y'.*'dead'"),
        ('a,y\n1,"1,234"\n2,"2,500"\n', "decimal mark"),
        (PLAIN + "Total,4,2.75\n", "line 5 is a summary"),
        (PLAIN.replace("b,0,", "b,0"), "line 3 has 2 fields"),
        (PLAIN.replace("2.25", "2,25"), "line 4.*no name"),
        (PLAIN.replace("trt", "y"), "two columns named 'y'"),
        ("1,2\n3,4\n", "names the columns"),
        ("trt,y\n", "no rows"),
        ("", "empty"),
        ("g,y\né,1\n".encode("cp1252"), "--encoding"),
    ],
)
def test_doubt_is_an_error_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(GlmxError, match=message):
        read(tmp_path, text)


def test_labels_that_look_like_numbers(tmp_path):
    assert read(tmp_path, "g,y\n01,1\n1,2\n", text=["g"]).g.tolist() == ["01", "1"]
    notes = []
    assert read(tmp_path, "g,y\n" + "10,1\n20,2\ncontrol,3\n" * 2, note=notes.append).g[2] == "control"
    assert "read as labels" in notes[0]


def test_binary_formats(tmp_path):
    import pyreadstat

    TABLE.to_excel(tmp_path / "d.xlsx", index=False, startrow=2, startcol=1)
    TABLE.to_parquet(tmp_path / "d.parquet")
    pyreadstat.write_xport(TABLE, str(tmp_path / "d.xpt"))
    for path in list(tmp_path.iterdir()):
        assert_frame_equal(read_table(path), TABLE, check_dtype=False, check_exact=True)
        path.write_text("damaged")
        with pytest.raises(GlmxError, match="Cannot read"):
            read_table(path)


def test_dates_in_a_sas_file_are_dates(tmp_path):
    import pyreadstat

    pyreadstat.write_xport(pd.DataFrame({"day": [0.0, 366]}), str(tmp_path / "d.xpt"), variable_format={"day": "DATE9"})
    assert read_table(tmp_path / "d.xpt").day.dt.year.tolist() == [1960, 1961]


def test_long_identifiers_stay_distinct_among_empty_cells(tmp_path):
    table = read(tmp_path, "id,y\n90071992547409921,1e20\n,2\n90071992547409922,3\n")
    assert table.id.dropna().tolist() == ["90071992547409921", "90071992547409922"]
    assert table.y.tolist() == [1e20, 2, 3]


def test_dates_with_points_are_labels(tmp_path):
    assert read(tmp_path, "sown;y\n14.03.2024;1,5\n2.4.24;2\n").sown.tolist() == ["14.03.2024", "2.4.24"]


def test_text_names_a_column_as_the_table_does(tmp_path):
    assert read(tmp_path, "plot  id,y\n01,1\n1,2\n", text=["plot id"])["plot id"].tolist() == ["01", "1"]
