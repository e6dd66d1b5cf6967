"""Results for each row: NumPy for input in memory, and otherwise a lazy Dask array."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.engine import open_engine
from bigclust.engine.lazy import to_array
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.weights import counted

_MOST_EAGER_TEXT_BYTES = 2**28


@contextmanager
def one_pass_over(dataset: Dataset) -> Iterator[Engine]:
    """Rows in memory stay here: sending them to a cluster would take longer than the pass."""
    is_here = dataset.source.in_memory
    with open_engine(task_bytes=dataset.task_bytes, local=is_here) as engine, explaining_emptiness(dataset):
        yield engine


def for_each_row(
    dataset: Dataset, blocks: Blocks, function: Callable[[Block], Array], dtype: Any, width: int | None = None
) -> Any:
    source = dataset.source
    is_uncounted_text = source.n_rows is None and bool(files := source.manifest())
    if not (source.in_memory or is_uncounted_text):
        return to_array(blocks, function, np.dtype(dtype), width)
    with one_pass_over(dataset) as engine:
        if source.in_memory:
            return gather(engine, blocks, function)
        # A lazy array must know its length, which takes a pass. Small results are kept from that pass.
        if width is None and sum(file["size"] for file in files) <= _MOST_EAGER_TEXT_BYTES:
            import dask.array as da

            return da.from_array(gather(engine, blocks, function), name=False)
        return to_array(counted(engine, blocks), function, np.dtype(dtype), width)


def gather(engine: Engine, blocks: Blocks, function: Callable[[Block], Array]) -> Array:
    return stack(collect(engine, blocks, call, function))


def look_up(table: Array, positions: Any) -> Any:
    """Return the table's entry at each of a NumPy or Dask array of positions."""
    take = partial(np.take, table)
    return take(positions) if isinstance(positions, np.ndarray) else positions.map_blocks(take, meta=table[:0])
