"""The files of pairwise results: a matrix in Zarr, or an edge list in Parquet."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.block import Array
from bigclust.io.columns.types import from_numpy
from bigclust.io.dataset_writing import create_zarr
from bigclust.io.locations import Location


def free_bytes(folder: Location) -> int | None:
    """Return the free space where `folder` will be, or None for storage that does not report it."""
    if not folder.is_local:
        return None
    return shutil.disk_usage(next(parent for parent in Path(folder.path).parents if parent.exists())).free


def create_matrix(folder: Location, shape: tuple[int, int], chunks: tuple[int, int], dtype: np.dtype[Any]) -> Any:
    """Create an empty Zarr array. It is uncompressed, because the digits of distances hardly compress."""
    return create_zarr(folder, shape, chunks, dtype, compress=False, fill_value=np.nan)


def write_edges(
    folder: Location,
    dtype: Any,
    ids: tuple[pa.Table, pa.Table],
    name: tuple[int, int],
    sources: Array,
    targets: Array,
    distances: Array,
) -> None:
    """Write one file of an edge list. Writing the same `name` again replaces the file.

    `ids` has the id columns, if any, of all the sources and of all the targets.
    """
    arrays = [from_numpy(sources), from_numpy(targets), from_numpy(distances.astype(dtype))]
    table = pa.Table.from_arrays(arrays, ["source", "target", "distance"])
    for side, own in zip(("source", "target"), ids, strict=True):
        for column in own.column_names:
            table = table.append_column(f"{side}_{column}", own[column].take(table[side]))
    write = partial(
        pq.write_table,
        table,
        use_dictionary=False,
        column_encoding={"source": "DELTA_BINARY_PACKED", "target": "DELTA_BINARY_PACKED"},
        write_statistics=["source"],
        write_page_checksum=True,
    )
    (folder / "part-{:012d}-{:06d}.parquet".format(*name)).write_with(write)
