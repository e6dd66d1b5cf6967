"""Takes all the pairs of two inputs to their destination: memory, a Zarr matrix or a Parquet edge list."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from bigclust.core.block import Array, Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, even_ranges
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import InputError, check_count, check_number
from bigclust.core.memory import in_units
from bigclust.core.random import Seed
from bigclust.core.summary import importance_sample, join, whole
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.matrices import IntoArray, IntoChunks
from bigclust.distances.metrics import Metric
from bigclust.distances.reductions import Nearest, Sink, Within
from bigclust.engine.bands import row_bytes, tile_shape
from bigclust.fit.pairwise.in_memory import small_matrix
from bigclust.fit.pairwise.inputs import PairwiseInputs
from bigclust.io import distance_files
from bigclust.io.files import Location
from bigclust.prepare.fitting import Recipe

_CHUNK_BYTES = 2**24
_EDGE_BYTES = 8  # About, once Parquet has packed the row numbers.
_STORE_BYTES = 10**12  # An object store never fills up, so a slip would show only on the bill.
_SAMPLE_ROWS, _FEWEST_HITS = 4096, 100
_REDUCTIONS = (
    "Reduce it instead: to each row's nearest (pairwise_distances_argmin_min), its k nearest (nearest_neighbors, "
    "--neighbors), the pairs within a radius (write_distances, --radius) or its sums per cluster (distance_sums)."
)


def matrix_in_memory(engine: Engine, sides: PairwiseInputs) -> Array:
    """`engine` must be local."""
    if (size := _size(sides)) > engine.plan.budget:
        raise InputError(
            f"{_matrix(sides)} takes {in_units(size)}, and the memory budget is {in_units(engine.plan.budget)}. "
            f"Pass Dask arrays for a lazy matrix, or send it to Zarr with write_distances. {_REDUCTIONS}"
        )
    if all(side.starts[-1] * row_bytes(side) <= BLOCK_BYTES for side in (sides.left, sides.right)):
        x, y = whole(engine, sides.left), None if sides.same else whole(engine, sides.right)
        if (matrix := small_matrix(sides.measure, x, y)) is not None:
            return matrix
    sides, out = sides.ready(engine).each(engine.cache), np.empty(sides.shape, sides.dtype)
    engine.fold(engine.tiles(sides.left, sides.right, IntoArray(sides.measure, out)), call, add, len)
    return out


def check_neighbours(sides: PairwiseInputs, k: int) -> None:
    if k > sides.shape[1] - sides.same:
        rows = f"X has only {sides.shape[1] - 1:,} other rows" if sides.same else f"Y has only {sides.shape[1]:,} rows"
        raise InputError(f"n_neighbors is {k:,}, but {rows}.")


@dataclass(frozen=True)
class DistanceOutput:
    """What to write: an edge list if either limit is set, and otherwise the matrix."""

    folder: Location
    n_neighbors: int | None = None
    radius: float | None = None
    max_size: int | str | None = None

    @property
    def is_matrix(self) -> bool:
        return self.n_neighbors is None and self.radius is None

    def check(self, measure: PairwiseFunction) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        if self.radius is not None:
            check_number("radius", self.radius)
        self._room()
        if not (self.is_matrix or isinstance(measure, Metric)):
            raise InputError("Neighbours and radii need a metric, and not a kernel.")
        if self.is_matrix and self.folder.path.endswith((".parquet", ".csv", ".npy")):
            raise InputError(
                f"A matrix is written as Zarr, which {self.folder.shown} is not named for. "
                "For a Parquet edge list, give a number of neighbours (--neighbors) or a radius (--radius)."
            )
        if not self.is_matrix and self.folder.path.endswith((".zarr", ".csv", ".npy")):
            raise InputError(f"An edge list is written as Parquet, which {self.folder.shown} is not named for.")

    def write(
        self, engine: Engine, sides: PairwiseInputs, stage: Location, recipe: Recipe | None = None
    ) -> dict[str, Any]:
        """Into the `stage` of `datasets.publishing`. Returns figures for its record."""
        self._admit(sides)
        sides = sides.ready(engine, recipe).each(engine.cache)
        if self.radius is not None:
            self._admit_radius(engine, sides, self.radius)
        figures = {"shape": list(sides.shape), "dtype": str(sides.dtype)}
        if not self.is_matrix:
            return {**figures, "n_edges": self._write_edges(engine, sides, stage)}
        _write_matrix(engine, sides, stage)
        return figures

    def _room(self) -> tuple[int, str]:
        """The most bytes to write, and the end of a sentence that says why."""
        free, shown = distance_files.free_bytes(self.folder), self.folder.shown
        try:
            most = None if self.max_size is None else parse_bytes(self.max_size)
        except (ValueError, TypeError, AttributeError, OverflowError):
            raise InputError(f"max_size must be a size such as 50TB, not {self.max_size!r}.") from None
        if free is not None and (most is None or free < most):
            return free, f"and the disk of {shown} has {in_units(free)} free."
        most = _STORE_BYTES if most is None else most
        return most, f"and max_size allows {in_units(most)} at {shown} (--set model.max_size=SIZE raises it)."

    def _admit(self, sides: PairwiseInputs) -> None:
        most, room = self._room()
        if self.is_matrix and _size(sides) > most:
            raise InputError(f"{_matrix(sides)} takes {in_units(_size(sides))}, {room} {_REDUCTIONS}")
        if self.n_neighbors:
            check_neighbours(sides, self.n_neighbors)
            if self.radius is None and (size := _EDGE_BYTES * self.n_neighbors * sides.shape[0]) > most:
                raise InputError(f"{self.n_neighbors:,} neighbours of every row take about {in_units(size)}, {room}")

    def _admit_radius(self, engine: Engine, sides: PairwiseInputs, radius: float) -> None:
        """Judges by the pairs of two samples, where the longest possible list would not fit."""
        (most, room), longest = self._room(), self.n_neighbors or sides.shape[1]
        if _EDGE_BYTES * sides.shape[0] * longest <= most:
            return
        x, y = _some_rows(engine, sides.left, "left"), _some_rows(engine, sides.right, "right")
        hits = np.zeros(x.n_rows)
        for rows, _, distances in sides.measure.pieces(x, y):
            hits[rows] += (distances <= radius).sum(axis=1)
        if hits.sum() < _FEWEST_HITS:
            return
        n_edges = sides.shape[0] * np.minimum(hits * sides.shape[1] / y.n_rows, longest).mean()
        if _EDGE_BYTES * n_edges > most:
            raise InputError(
                f"About {float(f'{n_edges:.2g}'):,.0f} pairs lie within {radius:g}. They take about "
                f"{in_units(_EDGE_BYTES * n_edges)}, {room} Lower the radius, or add --neighbors."
            )

    def _write_edges(self, engine: Engine, sides: PairwiseInputs, stage: Location) -> int:
        sink, metric = partial(distance_files.write_edges, stage, sides.dtype), sides.measure.basis
        radius = np.inf if self.radius is None else self.radius
        count: Callable[[Block], int] = _count_edges
        if self.n_neighbors:
            found = engine.tiles(sides.left, sides.right, Nearest(metric, self.n_neighbors, sides.same))
            count = partial(_write_nearest, sink, radius)
        else:
            found = engine.tiles(sides.left, sides.right, Within(metric, radius, sink, sides.same))
        if not (n_edges := engine.fold(found, call, add, count, "Writing edges")):
            sink((0, 0), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))  # So that it can be opened.
        return n_edges


def _some_rows(engine: Engine, blocks: Blocks, side: str) -> Block:
    """Drawn whatever their weights, which an edge list ignores."""
    return join(collect(engine, blocks, _drawn, (_SAMPLE_ROWS / blocks.starts[-1], Seed(0).child(side))))


def _drawn(state: tuple[float, Seed], block: Block) -> Block:
    return importance_sample(block, np.full(block.n_rows, state[0]), state[1])


def _write_matrix(engine: Engine, sides: PairwiseInputs, stage: Location) -> None:
    largest = tile_shape(sides.left, sides.right, _CHUNK_BYTES // sides.dtype.itemsize)
    # Zarr pads the last chunk of each side, so chunks are as even as can be.
    down, across = (max(map(len, even_ranges(*side))) for side in zip(sides.shape, largest, strict=True))
    out = distance_files.create_matrix(stage, sides.shape, (down, across), sides.dtype)
    written = engine.tiles(sides.left, sides.right, IntoChunks(sides.measure, out, sides.same))
    engine.fold(written, call, add, len, "Writing the matrix")


def _write_nearest(sink: Sink, radius: float, block: Block) -> int:
    distances, targets = Nearest.split(block.x)
    rows, ranks = np.nonzero((targets >= 0) & (distances <= radius))
    sink((block.start, 0), block.start + rows, targets[rows, ranks], distances[rows, ranks])
    return len(rows)


def _count_edges(block: Block) -> int:
    return int(block.x[:, 0].sum())


def _size(sides: PairwiseInputs) -> int:
    return sides.shape[0] * sides.shape[1] * sides.dtype.itemsize


def _matrix(sides: PairwiseInputs) -> str:
    return f"A {sides.shape[0]:,} x {sides.shape[1]:,} matrix of {sides.dtype}"
