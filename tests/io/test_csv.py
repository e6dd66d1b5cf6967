import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigclust as bc
from tests.support import matrix

TABLE = pd.DataFrame(
    {
        "size": [1.5, 1234.25, np.nan, -7.125, 3, 8],
        "count": [3, 1, 4, 1, 5, 9],
        "kind": ["a, b", "c", 'say "d"', "c", "two\nlines", "c"],
        "paid": [True, False, True, True, False, True],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05", "2024-03-04", "2024-03-04", "2020-06-30"]),
    }
)


def saved(**options):
    return TABLE.to_csv(index=False, **options)


FORMS = {
    "plain": saved(),
    "tabs": saved(sep="\t"),
    "pipes": saved(sep="|"),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "thousands": saved(sep=";", float_format=lambda value: f"{value:,.3f}"),
    "all quoted": saved(quoting=1),
    "byte-order mark": "\ufeff" + saved(),
    "blank lines": "\n\n" + saved().replace("\n-7", "\n\n,,,,\n  \n-7") + ",,,,\n\n",
    "title": "Sales, by day\nMade in 2024\n\n" + saved(),
    "spreadsheet title": "Sales;;;;\n;;;;\n" + saved(sep=";"),
    "markers": saved(na_rep="None"),
    "day first": saved(date_format="%d/%m/%Y"),
    "month first": saved(date_format="%m/%d/%Y %I:%M %p"),
    "upper case": saved(header=list(TABLE.columns.str.upper())).replace("True", "TRUE"),
    "padded": saved(sep=";").replace(";3;", "; 3 ;").replace("count", " count "),
    "separators after the rows alone": saved(lineterminator="\r\n").replace("\r\n", ",\r\n").replace("day,", "day"),
    "R": TABLE.set_axis(range(1, 7)).to_csv(index_label=False, quoting=2, na_rep="NA"),
    "trailing separators": saved(lineterminator="\r\n").replace("\r\n", ",\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    (tmp_path / "a.csv").write_text(FORMS[form], newline="")
    preparation = bc.Prepare(scale="none").fit(TABLE)
    assert_allclose(preparation.transform(tmp_path / "a.csv"), preparation.transform(TABLE))


@pytest.mark.parametrize("ending", ["csv.gz", "tsv.bz2", "csv.xz", "csv.zip", "txt"])
def test_compression_and_endings(tmp_path, ending):
    TABLE.to_csv(tmp_path / f"a.{ending}", index=False, sep="\t")
    assert_allclose(matrix(tmp_path / f"a.{ending}"), matrix(TABLE))


def test_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("1.5,2\n3,4\n")
    assert_array_equal(matrix(tmp_path / "a.csv", ["x0", "x1"]), [[1.5, 2], [3, 4]])


@pytest.mark.parametrize(("first", "n_rows"), [("5.1,?,1.4", 3), ("5.1,,1.4", 3), (",0,1", 2), ("x,2019,2020", 2)])
def test_whether_the_first_row_is_a_header(tmp_path, first, n_rows):
    (tmp_path / "a.csv").write_text(first + ("\nZA,4,7" if "x" in first else "\n3,4,7") * 2)
    assert bc.read(tmp_path / "a.csv").source.n_rows == n_rows


def test_types_that_show_only_late(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n" + "1,,7\n" * 900_000 + "2.5,4,x\n")
    dataset = bc.read(tmp_path / "a.csv")
    assert [column.kind for column in dataset.source.columns] == ["float", "integer", "text"]
    assert "'x' at" in dataset.source.notes[0]


@pytest.mark.parametrize(("gap", "levels"), [("", ["NA", "None", "ZA"]), ("NA", ["None", "ZA"])])
def test_na_is_a_country_unless_the_numbers_use_it(tmp_path, gap, levels):
    (tmp_path / "a.csv").write_text(f"country,size\nNA,1\nZA,{gap}\nNone,3\n")
    names = bc.Prepare().fit(tmp_path / "a.csv").get_feature_names_out()
    assert list(names) == ["size", *(f"country={level}" for level in levels)]


def test_padded_codes_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text("code,size\n007,1\n120,2\n")
    assert bc.read(tmp_path / "a.csv").source.columns[0].kind == "text"


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (b"a;b\n1,234;1\n2,345;2\n", "'1,234', whose mark may be decimal or not", {"decimal": ","}),
        (b"a,b\n01/02/2024,1\n03/04/2024,2\n", "day or month first", {"day_first": True}),
        (b"a,b\nZ\xfcrich,1\nBern,2\n", "is not utf-8 text", {"encoding": "cp1252"}),
        (b"a,b\n" + b"1.5,1\n" * 30 + b"oops,2\n", "'oops' at .*a.csv, row 30", None),
        (b"a,b\n1,2\n3,4\n5,6,7\n", r"a\.csv.*Expected 2 columns, got 3", None),
        (b"a,a\n1,2\n", "two columns named 'a'", None),
        (b"a,b\nx,1\ny,2\nTotal,3\n", "seems to hold totals", None),
        (b"a,b\n", "no rows", None),
    ],
)
def test_doubt_and_damage_are_named(tmp_path, content, message, remedy):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(bc.InputError, match=message):
        matrix(tmp_path / "a.csv")
    assert remedy is None or len(matrix(tmp_path / "a.csv", csv=remedy)) == 2


@pytest.mark.parametrize(
    "text",
    ['"a" "b"\n"1" 1.5 2\n"2" 3 4\n', "a,b\nMazda,1.5,2\nVolvo,3,4\n", "# a b\n1.5 2\n3 4\n", "# a,b\n1.5,2\n3,4\n"],
)
def test_the_headers_of_r_and_numpy(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert_array_equal(matrix(tmp_path / "a.txt"), [[1.5, 2], [3, 4]])
    assert bc.read(tmp_path / "a.txt").source.names[-2:] == ["a", "b"]


def test_a_sparse_first_row_is_no_title(tmp_path):
    (tmp_path / "a.csv").write_text("1.5,,,\n" + "1,2,3,4\n" * 3)
    assert bc.read(tmp_path / "a.csv").source.n_rows == 4
