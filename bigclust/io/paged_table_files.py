"""Stores a model's `PagedTable` as one Parquet file, with a row group for each page."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.block import Array, Matrix, is_sparse
from bigclust.core.paged_table import Page, PagedTable
from bigclust.io.checksums import damaged
from bigclust.io.columns.types import from_numpy
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries

_SMALL_BYTES = 16 * 2**20  # A file up to this size is loaded whole, so the model no longer depends on it.


def write_paged_table(folder: Location, paged: PagedTable) -> None:
    """Write the table to a file that is named by its content."""

    def fill(stream: Any) -> None:
        tables = map(_to_table, paged)
        first = next(tables, None)
        schema = pa.schema([]) if first is None else first.schema
        with pq.ParquetWriter(
            stream, schema, use_dictionary=False, write_statistics=False, compression="none"
        ) as writer:
            for table in () if first is None else chain([first], tables):
                writer.write_table(table, row_group_size=len(table))

    (partial_file := folder / ".bulk.parquet").write_with(fill)
    partial_file.move_to(folder / f"{paged.name}.parquet")


def read_paged_table(folder: Location, name: str) -> PagedTable:
    file, title = folder / f"{name}.parquet", name.split("-")[1]
    count = _with_file(file, lambda parquet: parquet.num_row_groups)
    paged = PagedTable(title, [partial(_read_page, file, number) for number in range(count)])
    paged = paged.in_memory() if file.fs.size(file.path) <= _SMALL_BYTES else paged
    if paged.name != name:
        raise damaged(file)
    return paged


def _with_file(file: Location, action: Any) -> Any:
    def attempt() -> Any:
        with file.open("rb") as stream:
            return action(pq.ParquetFile(stream))

    return with_retries(attempt, file.shown)


def _read_page(file: Location, number: int) -> Page:
    table = _with_file(file, lambda parquet: parquet.read_row_group(number, use_threads=False))
    return {field.name: _from_arrow(field, table[field.name].combine_chunks()) for field in table.schema}


def _to_table(page: Page) -> pa.Table:
    arrays = list(map(_to_arrow, page.values()))
    fields = [
        pa.field(name, array.type, metadata={"width": str(column.shape[1])} if is_sparse(column) else None)
        for (name, column), array in zip(page.items(), arrays, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _to_arrow(column: Matrix) -> pa.Array:
    if is_sparse(column):
        entries = pa.StructArray.from_arrays([from_numpy(column.indices), from_numpy(column.data)], ["index", "value"])
        return pa.LargeListArray.from_arrays(from_numpy(column.indptr.astype(np.int64)), entries)
    values = pa.array(column.ravel().tolist(), pa.string()) if column.dtype.kind == "U" else from_numpy(column.ravel())
    return values if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, column.shape[1])


def _from_arrow(field: pa.Field, array: pa.Array) -> Matrix:
    if pa.types.is_fixed_size_list(array.type):
        is_text = pa.types.is_string(array.type.value_type)
        return (np.array(array.values.to_pylist()) if is_text else _numbers(array.values)).reshape(len(array), -1)
    if not pa.types.is_large_list(array.type):
        return _numbers(array)
    from scipy import sparse

    values, indices, starts = map(_numbers, (array.values.field("value"), array.values.field("index"), array.offsets))
    starts = starts.astype(indices.dtype)  # The table's digest depends on their type.
    return sparse.csr_array((values, indices, starts), shape=(len(array), int(field.metadata[b"width"])))


def _numbers(array: pa.Array) -> Array:
    # Unlike `to_numpy`, this does not import pandas.
    return np.from_dlpack(array).copy()
