"""Writes pairwise results to storage, as a Zarr matrix or a Parquet edge list, if they will fit."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from bigclust.core.block import Block
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import Engine, call
from bigclust.core.errors import InputError, check_count, check_number
from bigclust.core.memory import in_units
from bigclust.core.random import Seed
from bigclust.core.summary import uniform_sample
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.matrices import IntoChunks
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import pairs_within
from bigclust.distances.reductions import EdgeSink
from bigclust.engine.bands import tile_shape
from bigclust.fit.pairwise.identities import edge_ids
from bigclust.fit.pairwise.inputs import PairwiseInputs
from bigclust.fit.pairwise.results import check_matrix_size, check_neighbours
from bigclust.io import distance_files
from bigclust.io.locations import Location
from bigclust.neighbours.search import check_recall, listed_edges, nearest_rows, rows_within
from bigclust.prepare.recipe import Recipe

# These limits are heuristics.
_CHUNK_BYTES = 2**24
_EDGE_BYTES = 8  # The rough size of an edge, once Parquet has packed the row numbers.
_STORE_BYTES = 10**12  # An object store never fills up, so without a limit a mistake would show only on the bill.
_SAMPLE_ROWS, _FEWEST_HITS = 4096, 100


@dataclass(frozen=True)
class DistanceOutput:
    """Where and what to write: an edge list if `n_neighbors` or `radius` is set, and otherwise the whole matrix."""

    folder: Location
    n_neighbors: int | None = None
    radius: float | None = None
    max_size: int | str | None = None
    recall: float | None = None

    @property
    def is_matrix(self) -> bool:
        return self.n_neighbors is None and self.radius is None

    def check(self, function: PairwiseFunction) -> None:
        """Raise `InputError` for impossible settings, before any data is read."""
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)
        if self.radius is not None:
            check_number("radius", self.radius)
        check_recall(self.recall, function)
        if self.recall is not None and self.is_matrix:
            raise InputError("A recall is for an edge list. Give a number of neighbours (--neighbors) or a radius too.")
        self._size_limit()
        if not (self.is_matrix or isinstance(function, Metric)):
            raise InputError("Neighbours and radii need a metric, but a kernel was given.")
        if self.is_matrix and self.folder.path.endswith((".parquet", ".csv", ".npy")):
            raise InputError(
                f"A matrix is written as Zarr, but the name {self.folder.shown} suggests another format. "
                "For a Parquet edge list, give a number of neighbours (--neighbors) or a radius (--radius)."
            )
        if not self.is_matrix and self.folder.path.endswith((".zarr", ".csv", ".npy")):
            raise InputError(
                f"An edge list is written as Parquet, but the name {self.folder.shown} suggests another format."
            )

    def write(
        self, engine: Engine, inputs: PairwiseInputs, stage: Location, recipe: Recipe | None = None
    ) -> dict[str, Any]:
        """Write the result into the staging folder `stage`, and return the figures for its record."""
        self._check_size(inputs)
        inputs = inputs.prepared(engine, recipe).map(engine.cache)
        if self.radius is not None:
            self._check_radius_size(engine, inputs, self.radius)
        figures = {"shape": list(inputs.shape), "dtype": str(inputs.dtype)}
        if not self.is_matrix:
            return figures | self._write_edges(engine, inputs, stage)
        _write_matrix(engine, inputs, stage)
        return figures

    def _size_limit(self) -> tuple[int, str]:
        """Return the most bytes that may be written, and the end of an error message that says why."""
        free, shown = distance_files.free_bytes(self.folder), self.folder.shown
        try:
            most = None if self.max_size is None else parse_bytes(self.max_size)
        except (ValueError, TypeError, AttributeError, OverflowError):
            raise InputError(f"max_size must be a size such as 50TB, not {self.max_size!r}.") from None
        if free is not None and (most is None or free < most):
            return free, f"and the disk of {shown} has {in_units(free)} free."
        most = _STORE_BYTES if most is None else most
        return most, f"and max_size allows {in_units(most)} at {shown} (--set model.max_size=SIZE raises it)."

    def _check_size(self, inputs: PairwiseInputs) -> None:
        most, reason = self._size_limit()
        if self.is_matrix:
            check_matrix_size(inputs, most, reason)
        if self.n_neighbors:
            check_neighbours(inputs, self.n_neighbors)
            if self.radius is None and (size := _EDGE_BYTES * self.n_neighbors * inputs.shape[0]) > most:
                raise InputError(f"{self.n_neighbors:,} neighbours of every row take about {in_units(size)}, {reason}")

    def _check_radius_size(self, engine: Engine, inputs: PairwiseInputs, radius: float) -> None:
        """Refuse a radius whose edge list would not fit, as estimated from a sample of each side."""
        (most, reason), longest = self._size_limit(), self.n_neighbors or inputs.shape[1]
        if _EDGE_BYTES * inputs.shape[0] * longest <= most:
            return
        x = uniform_sample(engine, inputs.left, _SAMPLE_ROWS, Seed(0).child("left"))
        y = uniform_sample(engine, inputs.right, _SAMPLE_ROWS, Seed(0).child("right"))
        hits = np.zeros(x.n_rows)
        for rows, _, _ in pairs_within(inputs.metric, x, y, radius):
            hits += np.bincount(rows, minlength=x.n_rows)
        if hits.sum() < _FEWEST_HITS:
            return
        n_edges = inputs.shape[0] * np.minimum(hits * inputs.shape[1] / y.n_rows, longest).mean()
        if _EDGE_BYTES * n_edges > most:
            raise InputError(
                f"About {float(f'{n_edges:.2g}'):,.0f} pairs lie within {radius:g}. They take about "
                f"{in_units(_EDGE_BYTES * n_edges)}, {reason} Lower the radius, or add --neighbors."
            )

    def _write_edges(self, engine: Engine, inputs: PairwiseInputs, stage: Location) -> dict[str, Any]:
        sink = partial(distance_files.write_edges, stage, inputs.dtype, edge_ids(engine, inputs))
        sides = inputs.left, inputs.right
        radius = np.inf if self.radius is None else self.radius
        if self.n_neighbors:
            found, recall = nearest_rows(engine, *sides, inputs.metric, self.n_neighbors, self.recall, radius)
            n_edges = engine.fold(found, call, add, partial(_write_nearest, sink, radius), "Writing edges")
        else:
            n_edges, recall = rows_within(engine, *sides, inputs.metric, radius, self.recall, sink)
        if not n_edges:
            sink((0, 0), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))  # Readers need one file.
        return {"n_edges": n_edges, "recall": recall}


def _write_matrix(engine: Engine, inputs: PairwiseInputs, stage: Location) -> None:
    largest = tile_shape(inputs.left, inputs.right, _CHUNK_BYTES // inputs.dtype.itemsize)
    # Zarr pads the last chunk of each side, so the chunks are made as even as possible.
    down, across = (max(map(len, even_ranges(*side))) for side in zip(inputs.shape, largest, strict=True))
    out = distance_files.create_matrix(stage, inputs.shape, (down, across), inputs.dtype)
    written = engine.tiles(inputs.left, inputs.right, IntoChunks(inputs.function, out, inputs.same))
    engine.fold(written, call, add, len, "Writing the matrix")


def _write_nearest(sink: EdgeSink, radius: float, block: Block) -> int:
    sink((block.start, 0), *(edges := listed_edges(radius, block)))
    return len(edges.sources)
