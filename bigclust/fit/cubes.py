"""A cube as a source: each cell of its grid that has any value is a row of the values along its feature dimensions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from bigclust.core.block import Array, Block, FileRows
from bigclust.core.blocks import Blocks, Part, block_rows
from bigclust.core.errors import InputError, listing
from bigclust.core.grid import Grid, consecutive_chunks
from bigclust.core.schema import CubeSchema, InputSchema
from bigclust.core.source import Selection, checked
from bigclust.engine.rechunking import BoxReader, rechunk
from bigclust.io.arrays import array_column
from bigclust.io.cubes import Cube, Variable
from bigclust.io.files import FileBacked
from bigclust.io.labelled_arrays import axis_of
from bigclust.io.options import ReadOptions
from bigclust.io.stored_arrays import zarr_record
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen

FEATURE = "feature"
"""The last dimension of a result that has several values for each cell."""
_SPATIAL = frozenset({"x", "y", "lat", "lon", "latitude", "longitude", "rlat", "rlon"})
_COPIES_OF_A_CHUNK = 3  # As it is stored, as it is decoded, and as the pieces of a shuffle.


class CubeSource(FileBacked):
    """The rows of a cube. Each block is one chunk of its grid."""

    has_names = False
    grid: Grid

    def __init__(self, cube: Cube, options: ReadOptions) -> None:
        has_names = bool(cube.variables[0].dims)
        self._cube = cube = cube._replace(variables=list(map(_with_names, cube.variables)))
        self.name, self.files, sizes = cube.name, cube.files, _shared_sizes(cube)
        features = _features(cube, list(sizes), options)
        self._axes = tuple(axis_of(dim, sizes[dim], cube.coordinates.get(dim)) for dim in features)
        self._order: Array | None = None
        rest = tuple(dim for dim in sizes if dim not in features)
        shape, width = tuple(sizes[dim] for dim in rest), len(cube.variables) * math.prod(sizes[d] for d in features)
        self.n_rows = math.prod(shape)
        column = array_column(cube.name, width, np.result_type(*(variable.dtype for variable in cube.variables)))
        chunks = consecutive_chunks(shape, block_rows(width * (4 if column.narrow else 8), self.n_rows))
        coordinates = {name: one for name, one in cube.coordinates.items() if set(one.dims) <= set(rest)}
        self.columns, self.grid = [column], Grid(rest, shape, chunks, coordinates, has_names)
        self.in_memory = all(isinstance(variable.values, np.ndarray) for variable in cube.variables)
        stored = (variable.values for variable in cube.variables if cube.files)
        self.read_bytes = _COPIES_OF_A_CHUNK * max((math.prod(x.chunks) * x.dtype.itemsize for x in stored), default=0)

    @property
    def schema(self) -> InputSchema:
        names = tuple(variable.name for variable in self._cube.variables)
        return replace(super().schema, cube=CubeSchema(names, self._axes))

    def read_as(self, schema: InputSchema) -> Self:
        other = super().read_as(schema)
        if schema.cube and other is not self:
            other._order = _matching_order(self.name, self.schema.cube, schema.cube)  # type: ignore[arg-type]
        return other

    def manifest(self) -> list[dict[str, Any]]:
        return [zarr_record(self._cube.file, self.files, self.n_rows)] if self.files else []

    def why_empty(self) -> str:
        return f"Every cell of {self.name} is masked."

    def blocks(self, selection: Selection) -> Blocks:
        names = [*(axis.name for axis in self._axes), *self.grid.dims]
        variables = [variable._replace(values=None) for variable in self._cube.variables]
        loader = _Loader(selection, self._cube.file, self._order, variables, names)
        readers, graphs = zip(*self._rechunked, strict=True)
        parts = []
        for box, *own in zip(self.grid.boxes(), *readers, strict=True):
            without_inputs = [reader._replace(inputs=(None,) * len(reader.inputs)) for reader in own]
            inputs = tuple(given for reader in own for given in reader.inputs)
            parts.append(Part(partial(loader.load, self.grid.cells_in(box), without_inputs), None, inputs))
        return Blocks(parts, selection.width, np.dtype(selection.dtype), graphs=graphs, grid=self.grid)

    @cached_property
    def _rechunked(self) -> list[tuple[list[BoxReader], Any]]:
        """Each variable's reader of each chunk of the grid, and their graph. All the passes share one shuffle."""
        lengths = dict(zip(self.grid.dims, self.grid.chunks, strict=True)) | {a.name: a.size for a in self._axes}
        return [
            rechunk(variable.values, tuple(lengths[dim] for dim in variable.dims)) for variable in self._cube.variables
        ]


class _Loader(NamedTuple):
    """All that a task needs to turn a box of each variable into a block."""

    selection: Selection
    file: str
    order: Array | None
    """Where the model's columns are among the cube's, if they are not in the same order."""
    variables: Sequence[Variable]
    features_first: Sequence[str]

    def load(self, cells: range, readers: Sequence[BoxReader], *inputs: Any) -> Iterator[Block]:
        x, given = np.empty((len(cells), self.selection.width), self.selection.dtype), iter(inputs)
        width = x.shape[1] // len(readers)
        for number, (variable, reader) in enumerate(zip(self.variables, readers, strict=True)):
            self._put(variable, reader.read(*(next(given) for _ in reader.inputs)), x, number * width)
        rows: range | Array = cells
        if len(doubtful := np.flatnonzero(np.isnan(x[:, 0]))):
            kept = np.delete(np.arange(len(x)), doubtful[np.isnan(x.take(doubtful, axis=0)).all(axis=1)])
            x, rows = x.take(kept, axis=0), kept + cells.start
        if len(x):
            x = x if self.order is None else x.take(self.order, axis=1)
            yield checked(Block(x, runs=(FileRows(self.file, rows),)), self.selection)

    def _put(self, variable: Variable, values: Array, x: Array, first: int) -> None:
        values = variable.decode(values) if variable.decode else values
        with np.errstate(over="ignore"):  # `checked` reports the infinity that an overflow gives.
            values = np.ma.filled(values.astype(x.dtype, copy=False), np.nan)
        columns = values.transpose([*map(variable.dims.index, self.features_first)]).reshape(-1, len(x))
        if columns.strides[1] == columns.itemsize:
            interleave(frozen(np.ascontiguousarray(columns)), x, first)
        else:
            x[:, first : first + len(columns)] = columns.T


def _with_names(variable: Variable) -> Variable:
    return variable._replace(dims=variable.dims or tuple(f"dim_{axis}" for axis in range(variable.values.ndim)))


def _shared_sizes(cube: Cube) -> dict[str, int]:
    """Return the size of each dimension, after checking that all the variables have these, in any order."""
    first = cube.variables[0]
    sizes, *others = (dict(zip(one.dims, one.values.shape, strict=True)) for one in cube.variables)
    if 0 in sizes.values() or len(sizes) < first.values.ndim:
        raise InputError(f"{cube.name} has an empty or a repeated dimension: its shape is {first.values.shape}.")
    for variable, own in zip(cube.variables[1:], others, strict=True):
        if own != sizes:
            raise InputError(
                f"The variables must have the same dimensions, but {first.name!r} has {sizes}, "
                f"and {variable.name!r} has {own}."
            )
    return sizes


def _features(cube: Cube, dims: Sequence[str], options: ReadOptions) -> tuple[str, ...]:
    """Return the dimensions that the user or the model names, or else the one beside a map's two spatial ones."""
    fitted, described = options.fitted_features, f"{cube.name} has the dimensions {listing(dims)}"
    by_position = {str(axis): dims[axis] for axis in range(-len(dims), len(dims))}
    features = tuple(dict.fromkeys(name if name in dims else by_position.get(name, name) for name in options.features))
    if options.fitted_cube and set(features) in (set(), set(fitted)):
        features = fitted
    elif not features:
        others = tuple(dim for dim in dims if dim.lower().rpartition("_")[2] not in _SPATIAL)
        features = (FEATURE,) if FEATURE in dims else others
        if features != (FEATURE,) and (len(features) > 1 or len(dims) - len(features) != 2):
            raise InputError(
                f"Expected a 2D array of rows by columns, but {described}. Name those that make a row's features "
                f"with --features, or with bigclust.read(features=...)."
            )
    if absent := [name for name in features if name not in dims]:
        advice = "" if options.features else ", on which the model was fitted. Give its new name with --features"
        raise InputError(f"{described}, and not {listing(absent)}{advice}.")
    if len(features) == len(dims):
        raise InputError(f"{described}. They cannot all be features, since the others give the rows.")
    return features


def _matching_order(name: str, own: CubeSchema, fitted: CubeSchema) -> Array | None:
    """Raise unless a cube has the features of a model. Return where those are, if they are in another order."""
    if own.shape != fitted.shape:
        raise InputError(f"The features of {name} are {own.describe()}, but the model's are {fitted.describe()}.")
    positions = [np.arange(size) for size in own.shape]
    if set(own.variables) == set(fitted.variables):
        positions[0] = np.array([own.variables.index(variable) for variable in fitted.variables])
    for number, (axis, wanted) in enumerate(zip(own.axes, fitted.axes, strict=True), 1):
        if axis.labels and wanted.labels and axis.labels != wanted.labels:
            places = {label: place for place, label in enumerate(axis.labels)}
            if sorted(places) != sorted(wanted.labels):
                found, expected = next(
                    pair for pair in zip(axis.labels, wanted.labels, strict=True) if pair[0] != pair[1]
                )
                raise InputError(
                    f"The {axis.name} of {name} differs from the model's: it has {found} where the model has "
                    f"{expected}. If they are comparable, give both cubes the same coordinate, or drop it from one."
                )
            positions[number] = np.array([places[label] for label in wanted.labels])
    order = np.ravel_multi_index(np.ix_(*positions), own.shape).ravel()
    return None if (np.diff(order) == 1).all() else order
