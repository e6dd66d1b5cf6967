"""Attaches a `sample_weight` array to the blocks of an input, however either is chunked."""

from numbers import Real
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.grid import Grid, cell_numbers
from bigclust.core.source import check_weights
from bigclust.engine.lazy import alongside, to_array
from bigclust.fit.containers import is_instance
from bigclust.fit.row_counts import counted
from bigclust.io.labelled_arrays import on_grid


def with_weights(engine: Engine, weights: Any, blocks: Blocks) -> Blocks:
    """Attach sample weights to the blocks. They multiply any weights that the rows already have."""
    if weights is None:
        return blocks
    blocks = counted(engine, blocks)
    if isinstance(weights, Real):
        weights = np.broadcast_to(float(weights), blocks.starts[-1])
    return alongside(blocks, one_for_each_row("sample_weight", weights, blocks), _apply_weights)


def one_for_each_row(name: str, values: Any, blocks: Blocks) -> Any:
    """Return `values` as a NumPy or Dask array, after checking that it has one entry for each row."""
    if is_instance(values, "dask.dataframe", "Series"):
        values = values.to_dask_array()
    if blocks.grid and (np.ndim(values) > 1 or np.size(values) != blocks.n_rows or hasattr(values, "dims")):
        values = for_each_cell(name, values, blocks.grid)[to_array(blocks, cell_numbers, np.int64).compute()]
    if not is_instance(values, "dask.array", "Array"):
        values = np.asarray(values)
    elif np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    if values.shape != (blocks.n_rows,):
        raise InputError(f"{name} has shape {values.shape}, but the input has {blocks.n_rows} rows.")
    return values


def for_each_cell(name: str, values: Any, grid: Grid) -> Array:
    """Return the values at a grid's cells, in C order. A DataArray may lack some of the dimensions."""
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    if is_instance(values, "xarray", "DataArray") and not sizes.keys().isdisjoint(values.dims):
        values = on_grid(name, values, grid)
        if not values.sizes.items() <= sizes.items():
            raise InputError(f"{name} has the dimensions {dict(values.sizes)}, but the cube's grid is {sizes}.")
        values = values.variable.set_dims(sizes)
    elif np.shape(values) not in (grid.shape, (grid.size,)):
        raise InputError(f"{name} has shape {np.shape(values)}, but the cube's grid is {sizes}.")
    return np.ravel(np.asarray(values))


def _apply_weights(block: Block, weights: Array) -> Block:
    block = block._replace(weights=block.weighted(np.ascontiguousarray(weights, np.float64)))
    check_weights(block, "sample_weight")
    return block
