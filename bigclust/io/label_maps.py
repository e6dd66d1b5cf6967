"""Writes a cube's labels as a Zarr group that xarray opens: `cluster` over the grid, with the grid's coordinates."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, missing_results
from bigclust.core.grid import Coordinate, Grid, boxes_of, cell_numbers, consecutive_chunks, shape_of
from bigclust.io.dataset_writing import create_zarr
from bigclust.io.labels import NO_LABEL
from bigclust.io.locations import Location
from bigclust.io.stored_arrays import zarr_store

_COORDINATE_CHUNK_CELLS = 2**20  # This was chosen to keep a chunk near 8 MB.


class LabelMap(NamedTuple):
    """A map that is being written. Each block has a chunk to itself, so tasks need no locks."""

    array: Any
    grid: Grid

    @staticmethod
    def create(location: Location, grid: Grid) -> "LabelMap":
        """Write the coordinates, and a map in which every cell is masked."""
        import zarr

        zarr.create_group(store := zarr_store(location, read_only=False))
        for name, coordinate in grid.coordinates.items():
            if not coordinate.levels:
                _copy(coordinate, location / name)
        attributes = {"long_name": "cluster", "comment": "-1 marks a cell that is masked, or in no cluster."}
        if others := [name for name in grid.coordinates if name not in grid.dims]:
            attributes["coordinates"] = " ".join(others)
        for name in others:
            if not {"grid_mapping_name", "crs_wkt", "spatial_ref"}.isdisjoint(grid.coordinates[name].attributes):
                attributes["grid_mapping"] = name
        options: Any = {"fill_value": NO_LABEL, "dimension_names": grid.dims, "attributes": attributes}
        array = create_zarr(location / "cluster", grid.shape, grid.chunks, np.int32, **options)
        array[...] = -1
        with warnings.catch_warnings():  # Zarr warns if it is written, and xarray if it is not.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(store)
        return LabelMap(array, replace(grid, coordinates={}))

    def write(self, block: Block, clusters: Array) -> None:
        box = self.grid.box_around((cells := cell_numbers(block))[0])
        labels = missing_results(len(chunk := self.grid.cells_in(box)), np.int32)
        labels[cells - chunk.start] = np.where(block.is_blank(), -1, clusters)
        self.array[box] = labels.reshape(shape_of(box))

    def overview(self, most: int) -> tuple[Array, int]:
        """Return every nth cell of the last two dimensions' first plane, at most `most` along each, and n."""
        step = -(-max(self.grid.shape[-2:]) // most)
        return self.array[(0,) * (len(self.grid.shape) - 2) + (slice(None, None, step),) * 2], step


def _copy(coordinate: Coordinate, location: Location) -> None:
    dims, values, attributes, _ = coordinate
    chunks = consecutive_chunks(values.shape, _COORDINATE_CHUNK_CELLS)
    dtype = str if values.dtype.kind in "OSTU" else values.dtype
    array = create_zarr(location, values.shape, chunks, dtype, dimension_names=dims, attributes=dict(attributes))
    for box in boxes_of(chunks, values.shape):
        array[box] = np.asarray(values[box], dtype)
