"""Returns pairwise results as arrays: NumPy if all the input is in memory, and otherwise lazy Dask arrays."""

from functools import partial
from operator import add, attrgetter
from typing import Any

import numpy as np

from bigclust.core.engine import Engine, call
from bigclust.core.errors import InputError
from bigclust.core.memory import in_units
from bigclust.core.reduction import Reduction
from bigclust.core.rows import whole
from bigclust.distances.matrices import IntoArray
from bigclust.distances.reductions import Nearest
from bigclust.engine.bands import row_bytes
from bigclust.engine.lazy import to_array
from bigclust.engine.lazy_pairwise import lazy_matrix, self_contained
from bigclust.engine.threads import ThreadEngine
from bigclust.engine.tiles import tiles
from bigclust.fit.pairwise.inputs import PairwiseInputs
from bigclust.neighbours.search import approximate_nearest

# Dask's threads cannot spill, so they hold Y only if it takes at most this share of the budget. A heuristic.
_HELD_SHARE = 0.25


def matrix(engine: Engine, inputs: PairwiseInputs) -> Any:
    """Return the whole matrix. For input in memory, `engine` must be local."""
    if not inputs.in_memory:
        inputs = inputs.prepared(engine)
        between = partial(inputs.function.between, dtype=inputs.dtype)
        return lazy_matrix(inputs.left, inputs.right, between, inputs.dtype)
    advice = "Pass Dask arrays for a lazy matrix, or send it to Zarr with write_distances."
    check_matrix_size(inputs, engine.plan.budget, f"and the memory budget is {in_units(engine.plan.budget)}. {advice}")
    inputs, out = inputs.prepared(engine).map(engine.cache), np.empty(inputs.shape, inputs.dtype)
    engine.fold(engine.tiles(inputs.left, inputs.right, IntoArray(inputs.function, out)), call, add, len)
    return out


def reduce_rows(engine: Engine, inputs: PairwiseInputs, reduction: Reduction) -> Any:
    """Return the result of `reduction` on prepared inputs, with a row for each row of X."""
    if inputs.in_memory:
        return whole(engine, engine.tiles(inputs.left, inputs.right, reduction)).x
    if type(engine) is ThreadEngine and inputs.shape[1] * row_bytes(inputs.right) > _HELD_SHARE * engine.plan.budget:
        inputs = inputs.map(self_contained)
    return to_array(tiles(inputs.left, inputs.right, reduction), attrgetter("x"), np.float64, reduction.width)


def approximate_neighbours(engine: Engine, inputs: PairwiseInputs, k: int, recall: float) -> Any:
    """Search prepared inputs at once, and return what `reduce_rows` would for `Nearest`."""
    cached = inputs.map(engine.cache)
    if (outcome := approximate_nearest(engine, cached.left, cached.right, inputs.metric, k, recall)) is None:
        return reduce_rows(engine, inputs, Nearest(inputs.metric, k, inputs.same))
    found, measured = outcome
    engine.progress.tell(f"The recall on a sample is {measured:.3f}.")
    return whole(engine, found).x if inputs.in_memory else to_array(found, attrgetter("x"), np.float64, 2 * k)


def check_matrix_size(inputs: PairwiseInputs, most: int, reason: str) -> None:
    """Refuse a matrix of over `most` bytes. `reason` continues the sentence that gives its size."""
    n_rows, n_columns = inputs.shape
    if (size := n_rows * n_columns * inputs.dtype.itemsize) > most:
        raise InputError(
            f"A {n_rows:,} x {n_columns:,} matrix of {inputs.dtype} takes {in_units(size)}, {reason} "
            "Reduce it instead: to each row's nearest (pairwise_distances_argmin_min), its k nearest "
            "(nearest_neighbors, --neighbors), the pairs within a radius (write_distances, --radius) "
            "or its sums per cluster (distance_sums)."
        )


def check_neighbours(inputs: PairwiseInputs, k: int) -> None:
    """Refuse to search for more neighbours than there are rows."""
    if k > (available := inputs.shape[1] - inputs.same):
        rows = f"X has only {available:,} other rows" if inputs.same else f"Y has only {available:,} rows"
        raise InputError(f"n_neighbors is {k:,}, but {rows}.")
