import zipfile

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


@pytest.mark.parametrize("ending", ["csv.gz", "tsv.bz2", "csv.xz", "csv.zip", "csv.tar.gz", "txt"])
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
        (b"a,b\n" + b"$1.50,1\n" * 30 + b"free,2\n", "'free' at .*a.csv, row 30", None),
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


@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("quoted", [(3, 4), (3, 9), (3,)])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, column, quoted):
    rows = [[f"{n}.5", f"{n % 3}"] for n in range(12)]
    for number, row in enumerate(rows):
        row.insert(column, '"Heroes' if number in quoted else "Low")
    (tmp_path / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in [[*"abc"], *rows]))
    with pytest.raises(bc.InputError, match=r"a\.tsv(?s:.*)input.csv.quoting"):
        bc.Prepare().fit(tmp_path / "a.tsv")
    assert bc.read(tmp_path / "a.tsv", csv={"quoting": "none"}).source.n_rows == 12


def test_prose_of_several_lines_is_one_cell(tmp_path):
    prose = pd.DataFrame({"size": [1.5, 2, 3], "note": ["Dear Jo\nHello, you\nYes, 3\nBye, Al", "a", "\n"]})
    prose.to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(matrix(tmp_path / "a.csv", "size"), [[1.5], [2], [3]])


@pytest.mark.parametrize("style", [{"doublequote": False, "escapechar": "\\", "quoting": 2}, {}])
def test_quotes_as_spark_and_the_standard_write_them(tmp_path, style):
    table = pd.DataFrame({"size": [1.5, 2, 3], "kind": ['say "d", then', '{"a": "\\"b"}', "C:\\"]})
    table.to_csv(tmp_path / "all.csv", index=False, **style)
    table[2:].to_csv(tmp_path / "last.csv", index=False, **style)
    preparation = bc.Prepare().fit(tmp_path / "all.csv")
    assert set(preparation.get_feature_names_out()) == set(bc.Prepare().fit(table).get_feature_names_out())
    assert_array_equal(preparation.transform(tmp_path / "last.csv"), preparation.transform(table[2:]))


@pytest.mark.parametrize("top", ["# Made today\n# Units: kg, m\na,b\n", "# Units: kg, m\n# a,b\n"])
def test_comments_above_the_table(tmp_path, top):
    (tmp_path / "a.csv").write_text(top + "1.5,2\n3,4\n")
    assert_array_equal(matrix(tmp_path / "a.csv", ["a", "b"]), [[1.5, 2], [3, 4]])


def test_an_archive_must_hold_one_table(tmp_path):
    for name, members in {"mac.zip": ["__MACOSX/._a.csv", "a.csv"], "two.zip": ["a.csv", "b.csv"]}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member in members:
                archive.writestr(member, "\0" if "MAC" in member else saved())
    assert_allclose(matrix(tmp_path / "mac.zip"), matrix(TABLE))
    with pytest.raises(bc.InputError, match=r"holds 'a\.csv', 'b\.csv'"):
        matrix(tmp_path / "two.zip")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" $1,200.50 ", " $-   ", " $(3.25)"], [1200.5, 0, -3.25]),
        (["9:30", "23:59:01.25", "1:05 PM"], [34_200, 86_341.25, 47_100]),
        (["1970-01-02 01:00:00.000 +0100", "1970-01-01 00:00:00.000 -0200"], [86_400, 7200]),
        (["02JAN1970", "01FEB1970"], [86_400, 31 * 86_400]),
    ],
)
def test_the_spellings_of_spreadsheets_and_warehouses(tmp_path, cells, values):
    pd.DataFrame({"v": cells, "w": 1}).to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(matrix(tmp_path / "a.csv", "v")[:, 0], values)


def test_a_time_of_day_is_not_taken_for_a_date(tmp_path):
    (tmp_path / "a.csv").write_text("day,count\n09:30,1\n")
    preparation = bc.Prepare().fit(TABLE[["day", "count"]])
    for clocks in tmp_path / "a.csv", pd.DataFrame({"day": TABLE["day"].dt.time, "count": 1}):
        with pytest.raises(bc.InputError, match="'day'"):
            np.asarray(preparation.transform(clocks))


def test_a_filter_on_a_time_of_day(tmp_path):
    (tmp_path / "a.csv").write_text("at,count\n9:30,1\n10:15,2\n18:00,3\n")
    assert_array_equal(matrix(tmp_path / "a.csv", "count", filters=[("at", ">", "09:45")]), [[2], [3]])
