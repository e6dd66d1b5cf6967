"""A filter compares values of the column's own type, or is refused."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigclust as bc
from tests.support import matrix

DAYS = [datetime.date(2020, 3, day) for day in (1, 2, 3)]
TIMES = pd.to_datetime(DAYS)


def kept(data, *term):
    return matrix(data, "n", filters=[term])[:, 0].tolist()


@pytest.mark.parametrize(
    ("values", "term", "expected"),
    [
        (["9.5", "10.5", "100.0"], (">", 10), [1, 2]),
        (["9.5", "10.5", "100.0"], ("==", 100), [2]),
        (["07", "08", "10"], ("in", [7, 10]), [0, 2]),
        (["07", "08", "10"], ("==", "08"), [1]),
        (DAYS, (">=", pd.Timestamp("2020-03-02")), [1, 2]),
        (DAYS, (">", pd.Timestamp("2020-03-01 12:00")), [1, 2]),
        (DAYS, (">=", "2020-03"), [0, 1, 2]),
        (DAYS, ("==", DAYS[1]), [1]),
        (["false", "true", "__HIVE_DEFAULT_PARTITION__"], ("==", True), [0]),
        (["1", "2", "other"], ("==", 2), [1]),
    ],
)
def test_partitions(tmp_path, values, term, expected):
    for number, value in enumerate(values):
        (tmp_path / f"key={value}").mkdir()
        pd.DataFrame({"n": [1 - number if term[1] is True else number]}).to_parquet(tmp_path / f"key={value}/a.parquet")
    assert kept(tmp_path, "key", *term) == expected


@pytest.mark.parametrize(
    ("column", "term", "expected"),
    [
        (pa.array(["a", "b", None], pa.string_view()), ("!=", "a"), [1]),
        (pa.array(["a", "b", "c"], pa.string_view()).dictionary_encode(), ("in", ["c"]), [2]),
        (pa.array([0.1, 0.2, 0.3], pa.float32()), ("<=", 0.2), [0, 1]),
        (pa.array([decimal.Decimal(text) for text in ("0.1", "0.3", "0.7")]), (">=", 0.3), [1, 2]),
        (pa.array([decimal.Decimal(text) for text in ("0.1", "0.3", "0.7")]), ("<", 0.255), [0]),
        (pa.array([1, 2, 3], pa.int8()), ("in", [2.0, 2.5, 300]), [1]),
        (pa.array(DAYS), ("<", pd.Timestamp("2020-03-02 08:00")), [0, 1]),
        (pa.array(TIMES.tz_localize("Asia/Tokyo")), (">=", "2020-03-02"), [1, 2]),
        (pa.array(TIMES.tz_localize("Asia/Tokyo")), (">=", "2020-03-02T00:00Z"), [2]),
        (pa.array(["2020-03-01", "2020-03-02", "2020-03-03"]), (">=", pd.Timestamp("2020-03-02")), [1, 2]),
    ],
)
def test_columns_in_memory_and_with_statistics(tmp_path, column, term, expected):
    table = pa.table({"n": [0, 1, 2], "key": column})
    assert kept(table, "key", *term) == expected
    if not pa.types.is_dictionary(column.type):
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=1)
        assert kept(tmp_path, "key", *term) == expected


def test_sparks_old_timestamps_in_a_delta_table(tmp_path):
    table = pa.table({"n": [0, 1, 2], "key": TIMES.tz_localize("UTC").as_unit("us")})
    pytest.importorskip("deltalake").write_deltalake(tmp_path, table)
    pq.write_table(table, next(tmp_path.glob("*.parquet")), use_deprecated_int96_timestamps=True, store_schema=False)
    assert kept(tmp_path, "key", ">=", "2020-03-02") == [1, 2]


@pytest.mark.parametrize(
    ("column", "term"), [(["9", "10", "many"], (">", 9)), (TIMES, (">", 2020)), (np.arange(3), ("==", "two"))]
)
def test_a_comparison_that_would_mislead_is_refused(column, term):
    with pytest.raises(bc.InputError, match="does not suit a column"):
        kept(pd.DataFrame({"n": [0, 1, 2], "key": column}), "key", *term)
