"""Generates the demo's input: Parquet files of synthetic customers in six segments."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.io.columns.types import from_numpy
from bigclust.io.locations import Location

COLUMNS = "age", "visits_per_month", "basket_value", "discount_share", "returns_share", "years_as_customer"
SEGMENTS = np.array(
    [
        [24, 12, 18, 0.45, 0.06, 1.5],
        [31, 3, 140, 0.10, 0.30, 3],
        [42, 9, 95, 0.20, 0.08, 8],
        [47, 2, 35, 0.60, 0.12, 4],
        [58, 4, 210, 0.05, 0.05, 12],
        [70, 14, 25, 0.25, 0.03, 15],
    ]
)
_PROPORTIONS = 0.24, 0.12, 0.27, 0.17, 0.07, 0.13
_LOG_SIGMA = 0.16
_FILES, _ROWS_PER_FILE = 8, 125_000


def write_demo_lake(lake: Location) -> None:
    """Write the demo's files. Existing files are kept, so that a second run finds its input unchanged."""
    for number in range(_FILES):
        file = lake / f"part-{number}.parquet"
        if lake.fs.exists(file.path):
            continue
        generator = np.random.default_rng(number)
        typical = SEGMENTS[generator.choice(len(SEGMENTS), _ROWS_PER_FILE, p=_PROPORTIONS)]
        values = (typical * generator.lognormal(0, _LOG_SIGMA, typical.shape)).astype(np.float32)
        ids = np.arange(_ROWS_PER_FILE) + number * _ROWS_PER_FILE
        table = pa.Table.from_arrays(list(map(from_numpy, [ids, *values.T])), ["customer_id", *COLUMNS])
        content = io.BytesIO()
        pq.write_table(table, content, use_dictionary=False)
        file.write(content.getvalue())
