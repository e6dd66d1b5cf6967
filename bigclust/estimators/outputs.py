"""Results for each row: NumPy for input in memory, and otherwise a lazy Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.engine import open_engine
from bigclust.engine.lazy import to_array
from bigclust.jobs.dataset import Dataset, explaining_emptiness


def for_each_row(
    dataset: Dataset, blocks: Blocks, function: Callable[[Block], Array], dtype: Any, width: int | None = None
) -> Any:
    if not dataset.source.in_memory:
        return to_array(blocks, function, np.dtype(dtype), width)
    # The rows are here, and sending them to a cluster for one pass would take longer than the pass.
    with open_engine(input_bytes=dataset.nbytes, local=True) as engine, explaining_emptiness(dataset):
        return gather(engine, blocks, function)


def gather(engine: Engine, blocks: Blocks, function: Callable[[Block], Array]) -> Array:
    return stack(collect(engine, blocks, call, function))
