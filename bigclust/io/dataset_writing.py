"""Writes a copy of an input as Zarr or Parquet, in chunks that suit clustering."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.block import Block
from bigclust.io.columns.types import from_numpy
from bigclust.io.locations import Location
from bigclust.io.stored_arrays import zarr_store


def create_zarr(
    location: Location, shape: Sequence[int], chunks: Sequence[int], dtype: Any, compress: bool = True, **options: Any
) -> Any:
    """Create a Zarr array with checksums. An absent chunk reads as `fill_value`, so that should not be a real value."""
    import zarr

    codecs = [zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")] * compress + [zarr.codecs.Crc32cCodec()]
    options |= {"compressors": codecs, "config": {"write_empty_chunks": True}}
    return zarr.create_array(zarr_store(location, read_only=False), shape=shape, chunks=chunks, dtype=dtype, **options)


def write_parquet(state: tuple[Location, Mapping[str, int]], block: Block, table: pa.Table | None = None) -> int:
    """Write one file for each input folder that the block has rows from, and return the number of rows written.

    `state` holds the target folder and the number of each input file, which keeps the new files in order. `table` holds
    the rows to write, and defaults to the block's own columns.
    """
    target, numbers = state
    table, first = block.ids if table is None else table, 0
    if table is None:  # An array becomes a list column, because neither is scaled by default.
        table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(from_numpy(np.ravel(block.x)), block.x.shape[1])})
    for folder, group in groupby(block.runs, lambda run: run.file.rpartition("/")[0]):
        runs = list(group)
        count = sum(len(run.rows) for run in runs)
        file = target / folder / f"part-{numbers[runs[0].file]}-{runs[0].rows[0]}.parquet"
        text = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        options = {"row_group_size": count, "use_dictionary": text, "write_page_checksum": True}
        file.write_with(partial(pq.write_table, table.slice(first, count), **options))
        first += count
    return first
