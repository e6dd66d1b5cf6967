"""Processes a block in strips of a few rows, so that intermediate results stay in the processor's cache."""

from collections.abc import Callable, Iterator

import numpy as np

from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.blocks import even_ranges
from bigclust.core.summary import part

_STRIP_CELLS = 2**17  # Chosen so that a strip's float64 values take 1 MB.
_MIN_STRIP_ROWS = 256


def strips(block: Block, cells_per_row: int) -> Iterator[tuple[slice | Array, Block]]:
    """Yield the indices and the rows of each strip. Rows in which every value is missing are skipped."""
    valued = block.valued() if block.has_missing else None
    cells = cells_per_row + (0 if is_sparse(block.x) else block.x.shape[1])
    n_rows = block.n_rows if valued is None else len(valued)
    for rows in even_ranges(n_rows, max(_STRIP_CELLS // cells, _MIN_STRIP_ROWS)):
        cut = slice(rows.start, rows.stop) if valued is None else valued[rows.start : rows.stop]
        yield cut, part(block, cut)


def for_strips(block: Block, cells_per_row: int, function: Callable[[Block], dict[str, Array]]) -> dict[str, Array]:
    """Apply `function` to each strip and join the columns that it returns. Skipped rows get -1, NaN or False."""
    columns: dict[str, Array] = {}
    for cut, strip in strips(block, cells_per_row):
        for name, values in function(strip).items():
            if name not in columns:
                columns[name] = _missing_like(values, block.n_rows)
            columns[name][cut] = values
    if columns:
        return columns
    probe = function(Block(np.zeros((1, block.x.shape[1]), block.x.dtype)))
    return {name: _missing_like(values, block.n_rows) for name, values in probe.items()}


def array_for_strips(block: Block, cells_per_row: int, function: Callable[[Block], Array]) -> Array:
    """Do as `for_strips` does, for a `function` that returns a single array."""
    return for_strips(block, cells_per_row, lambda strip: {"": function(strip)})[""]


def _missing_like(like: Array, n_rows: int) -> Array:
    return np.full((n_rows, *like.shape[1:]), {"i": -1, "f": np.nan, "b": False}[like.dtype.kind], like.dtype)
