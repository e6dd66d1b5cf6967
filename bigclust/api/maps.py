"""Results for each cell of a cube, in the shape of its grid."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, missing_results
from bigclust.core.blocks import Blocks, read_part
from bigclust.core.engine import Engine, collect
from bigclust.core.grid import Coordinate, Grid, cell_numbers
from bigclust.engine.lazy import to_array
from bigclust.fit.cubes import FEATURE
from bigclust.fit.weights import for_each_cell
from bigclust.io.labelled_arrays import as_data_array


def gather_map(engine: Engine, blocks: Blocks, grid: Grid, function: Callable[[Block], Array]) -> Any:
    """Compute `function` of every block, and return the results as a map."""
    pieces = collect(engine, blocks, _with_cells, function)
    values = missing_results(grid.size, pieces[0][1].dtype, pieces[0][1].shape[1:])
    for cells, own in pieces:
        values[cells] = own
    return _shaped(values, grid)


def lazy_map(blocks: Blocks, grid: Grid, function: Callable[[Block], Array], dtype: Any, width: int | None) -> Any:
    """Return the map of `function` as a Dask array. `blocks` must have a part for each chunk of the grid."""
    empty, parts = missing_results(0, dtype, () if width is None else (width,)), []
    for part, start, box in zip(blocks.parts, blocks.starts, grid.boxes(), strict=False):
        cells = grid.cells_in(box)
        parts.append(part._replace(load=partial(_chunk, function, empty, cells, part.load, start), n_rows=len(cells)))
    return _shaped(to_array(replace(blocks, parts=parts), attrgetter("x"), dtype, width), grid)


def paired_cells(left: Any, right: Any, weights: Any) -> tuple[Array, Array, Array | None]:
    """Return the labels and weights of the cells of two maps, leaving out those that are -1 or missing in both."""
    indexes = {name: Coordinate((name,), left[name].data, {}) for name in left.dims if name in left.indexes}
    grid = Grid(left.dims, left.shape, left.shape, indexes)
    labels = left.to_numpy().ravel(), for_each_cell("labels_pred", right, grid)
    is_kept = ~np.logical_and(*((each == -1) | (each != each) for each in labels))
    weights = None if weights is None else for_each_cell("sample_weight", weights, grid)[is_kept]
    return labels[0][is_kept], labels[1][is_kept], weights


def _with_cells(function: Callable[[Block], Array], block: Block) -> tuple[Array, Array]:
    return cell_numbers(block), function(block)


def _chunk(function: Any, empty: Array, cells: range, load: Any, start: int, *inputs: Any) -> list[Block]:
    values = missing_results(len(cells), empty.dtype, empty.shape[1:])
    for block in read_part(load, start, *inputs):
        values[cell_numbers(block) - cells.start] = function(block)
    return [Block(values)]


def _shaped(values: Any, grid: Grid) -> Any:
    """Give flat results the shape of the grid and, if its dimensions have names, make them a DataArray."""
    values = values.reshape(grid.shape + values.shape[1:])
    if grid.has_names and find_spec("xarray"):
        return as_data_array(values, (*grid.dims, FEATURE)[: values.ndim], grid)
    return values
