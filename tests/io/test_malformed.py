"""Inputs that once crashed a parser, or that it misread."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigclust as bc
from bigclust.engine.resources import stated_budget
from bigclust.io.columns.rankings import items_named
from bigclust.io.columns.spellings import SPELLINGS, is_spelled
from bigclust.pipeline import documents
from bigclust.selection.sweep import Sweep

LONG = "9" * 5000


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (Sweep.of, f"2:{LONG}"),
        (stated_budget, "1e999"),
        (lambda text: items_named("a", pa.array([text]), (), str), f"{LONG}. tea 2. milk"),
        *(
            (lambda text: documents.filled(documents.parse(text, "job"), {}), text)
            for text in ("vars: x", "a: !!bool b", "a: {[1]}", "a: &a [*a]", "[" * 2000, "{[[1]]: 2}")
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_malformed_text_is_refused(parse, text):
    with pytest.raises(bc.InputError):
        parse(text)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": True},
        {"encoding": "hex"},
        {"delimiter": 5},
        {"day_first": []},
        {"delimiter": "\n"},
        {"delimiter": "§"},
    ],
)
def test_malformed_csv_options_are_refused(tmp_path, options):
    (path := tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(bc.InputError, match=r"^csv\."):
        bc.read(path, csv=options)


def test_a_ranking_keeps_half_a_surrogate_pair_as_it_is_written():
    assert items_named("a", pa.array([r'["a\ud800", "b"]']), (), str).to_pylist() == [r"a\ud800", "b"]


def test_a_csv_option_that_parquet_cannot_use_is_refused(tmp_path):
    pd.DataFrame({"a": [1.5]}).to_parquet(path := tmp_path / "rows.parquet")
    bc.read(path, csv={"day_first": True})
    with pytest.raises(bc.InputError, match="no effect"):
        bc.read(path, csv={"delimiter": ";"})


def test_a_long_number_in_the_first_row_is_no_header(tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"{LONG},1\n2,3\n")
    assert list(bc.read(path).source.names) == ["x0", "x1"]


def test_a_name_may_end_in_a_null_character(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text("".join(f'{{"a\\u0000": {value}}}\n' for value in (1.5, 2, 4)))
    assert list(bc.Prepare().fit(path).treatments_) == ["a\0"]


def test_half_a_surrogate_pair_is_refused(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"a": "\\ud800"}\n')
    with pytest.raises(bc.InputError, match="Line 1"):
        bc.Prepare().fit(path)


@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if "%d" in name])
def test_only_dates_that_exist_are_read(spelling):
    days = pd.date_range("2020-01-01", "2020-12-31")
    assert np.array_equal(SPELLINGS[spelling].parse(pa.array(days.strftime(spelling), pa.string())), days)
    for day, month in (31, 4), (30, 2), (29, 2):
        text = pd.Timestamp(2021, month, 1).strftime(spelling.replace("%d", str(day)))
        assert not is_spelled(spelling, pa.array([text]))
