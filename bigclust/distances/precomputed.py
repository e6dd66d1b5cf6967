"""An input that is itself a square matrix of distances. A sparse one says nothing of the pairs that it leaves out."""

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.rows import whole

ROUNDING = 1e-5  # As a share of the greatest distance. It allows for float32, as in 1 minus a cosine.


def is_precomputed(metric: object) -> bool:
    return isinstance(metric, str) and metric == "precomputed"


def gather_distances(engine: Engine, blocks: Blocks) -> Block:
    """Return cached distances as a new float64 matrix with the rows' weights. A dense one is exactly symmetric."""
    profile = blocks.profile
    if profile.n_rows != blocks.width:
        raise InputError(f"Precomputed distances must be square, not of shape ({profile.n_rows}, {blocks.width}).")
    is_negative = profile.low < -ROUNDING * profile.high.max()
    if (bad := np.flatnonzero(is_negative | (profile.seen < profile.seen.max()))).size or profile.has_missing:
        place = f", but {blocks.name(bad[0])} has such a value" if bad.size else ""
        raise InputError(f"A precomputed distance cannot be negative or missing (NaN){place}.")
    if profile.n_usable < profile.n_rows:
        raise InputError("With precomputed distances, every row needs a weight above zero.")
    if not blocks.sparse:
        engine.reserve(16 * blocks.width**2, f"the distances between {blocks.width:,} rows")
    rows = whole(engine, blocks)
    x = rows.x.astype(np.float64)
    values = x.data if blocks.sparse else x
    np.maximum(values, 0, out=values)
    return rows.with_x(x if blocks.sparse else symmetrised(x))


def symmetrised(matrix: Array) -> Array:
    """Copy the upper triangle to the lower, after checking that they differ by no more than rounding."""
    rounding = ROUNDING * matrix.max()
    for row in range(len(matrix)):
        if (gaps := np.abs(matrix[row, :row] - matrix[:row, row])).max(initial=0) > rounding:
            raise InputError(f"The distances are not symmetric: see points {gaps.argmax()} and {row}.")
        matrix[row, :row] = matrix[:row, row]
    return matrix


def nearest_columns(block: Block) -> tuple[Array, Array]:
    """Return the column of each row's least distance, and that distance. A row with none gets -1 and infinity."""
    columns, distances = np.full(block.n_rows, -1, np.int32), np.full(block.n_rows, np.inf)
    if is_sparse(block.x):
        rows, found, values = least_entries(block.x, 1)
        columns[rows], distances[rows] = found, values
    elif len(rows := block.valued()):
        columns[rows] = np.nanargmin(block.x[rows], axis=1)
        distances[rows] = block.x[rows, columns[rows]]
    return columns, distances


def least_entries(x: Matrix, count: int) -> tuple[Array, Array, Array]:
    """Return the rows, columns and values of the `count` least stored entries in each row of a CSR array."""
    entries = x.tocoo()
    order = np.lexsort((entries.col, entries.data, entries.row))
    kept = order[np.arange(len(order)) - np.searchsorted(entries.row[order], entries.row[order]) < count]
    return entries.row[kept], entries.col[kept], entries.data[kept]
