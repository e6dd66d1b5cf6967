"""Processes a block in strips of a few rows, so that intermediate results stay in the processor's cache."""

from collections.abc import Callable, Iterator

import numpy as np

from bigclust.core.block import Array, Block, is_sparse, missing_results
from bigclust.core.blocks import even_slices
from bigclust.core.rows import part

_STRIP_CELLS = 2**17  # Chosen so that a strip's float64 values take 1 MB.
_MIN_STRIP_ROWS = 256


def strips(block: Block, cells_per_row: int) -> Iterator[tuple[slice | Array, Block]]:
    """Yield the indices and the rows of each strip. Rows in which every value is missing are skipped."""
    valued = block.valued() if block.has_missing else None
    cells = cells_per_row + (0 if is_sparse(block.x) else block.x.shape[1])
    n_rows = block.n_rows if valued is None else len(valued)
    for rows in even_slices(n_rows, max(_STRIP_CELLS // cells, _MIN_STRIP_ROWS)):
        cut = rows if valued is None else valued[rows]
        yield cut, part(block, cut)


def for_strips(block: Block, cells_per_row: int, function: Callable[[Block], dict[str, Array]]) -> dict[str, Array]:
    """Apply `function` to each strip and join the columns that it returns. Skipped rows get -1, NaN or False."""
    columns: dict[str, Array] = {}
    for cut, strip in strips(block, cells_per_row):
        for name, values in function(strip).items():
            if name not in columns:
                columns[name] = missing_results(block.n_rows, values.dtype, values.shape[1:])
            columns[name][cut] = values
    if columns:
        return columns
    probe = function(Block(np.zeros((1, block.x.shape[1]), block.x.dtype)))
    return {name: missing_results(block.n_rows, values.dtype, values.shape[1:]) for name, values in probe.items()}


def array_for_strips(block: Block, cells_per_row: int, function: Callable[[Block], Array]) -> Array:
    """Do as `for_strips` does, for a `function` that returns a single array."""
    return for_strips(block, cells_per_row, lambda strip: {"": function(strip)})[""]
