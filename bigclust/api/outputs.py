"""Results for each row: NumPy for input in memory, and otherwise a lazy Dask array."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bigclust.api.maps import gather_map, lazy_map
from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.engine import open_engine
from bigclust.engine.lazy import to_array
from bigclust.fit.containers import is_instance
from bigclust.fit.cubes import FEATURE
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.row_counts import counted

_MOST_EAGER_TEXT_BYTES = 2**28
_MOST_EAGER_MAP_VALUES = 2**24  # This was chosen: such a map takes about as much memory as one task.


@contextmanager
def one_pass_over(dataset: Dataset) -> Iterator[Engine]:
    """Rows in memory stay here: sending them to a cluster would take longer than the pass."""
    is_here = dataset.source.in_memory
    with open_engine(task_bytes=dataset.task_bytes, local=is_here) as engine, explaining_emptiness(dataset):
        yield engine


def for_each_row(
    dataset: Dataset, blocks: Blocks, function: Callable[[Block], Array], dtype: Any, width: int | None = None
) -> Any:
    source, is_now = dataset.source, is_eager(dataset, width)
    is_uncounted_text = source.n_rows is None and bool(files := source.manifest())
    if not (is_now or is_uncounted_text):
        return lazily(blocks, function, dtype, width)
    with one_pass_over(dataset) as engine:
        if is_now:
            return gather(engine, blocks, function)
        # A lazy array must know its length, which takes a pass. Small results are kept from that pass.
        if width is None and sum(file["size"] for file in files) <= _MOST_EAGER_TEXT_BYTES:
            import dask.array as da

            return da.from_array(gather(engine, blocks, function), name=False)
        return to_array(counted(engine, blocks), function, np.dtype(dtype), width)


def is_eager(dataset: Dataset, width: int | None = None) -> bool:
    """Return whether results are computed at once. A small map is, since it would be costly to read its cube again."""
    grid = dataset.source.grid
    return dataset.source.in_memory or bool(grid and grid.size * (width or 1) <= _MOST_EAGER_MAP_VALUES)


def lazily(blocks: Blocks, function: Callable[[Block], Array], dtype: Any, width: int | None = None) -> Any:
    if blocks.grid:
        return lazy_map(blocks, blocks.grid, function, dtype, width)
    return to_array(blocks, function, np.dtype(dtype), width)


def gather(engine: Engine, blocks: Blocks, function: Callable[[Block], Array]) -> Any:
    if blocks.grid:
        return gather_map(engine, blocks, blocks.grid, function)
    return stack(collect(engine, blocks, call, function))


def as_columns(results: Sequence[Any]) -> Any:
    """Stack NumPy, Dask or xarray results along a new last dimension."""
    if is_instance(results[0], "xarray", "DataArray"):
        import xarray

        return xarray.concat(results, FEATURE).transpose(..., FEATURE)
    return np.stack(results, axis=-1)


def look_up(table: Array, positions: Any) -> Any:
    """Return the table's entry at each of a NumPy, Dask or xarray array of positions."""
    if is_instance(positions, "xarray", "DataArray"):
        return positions.copy(data=look_up(table, positions.data))
    take = partial(np.take, table)
    return take(positions) if isinstance(positions, np.ndarray) else positions.map_blocks(take, meta=table[:0])
