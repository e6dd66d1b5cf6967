"""Cubes: N-d arrays from Zarr, xarray or memory, with the names and coordinates of their dimensions."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, listing, suggestion
from bigclust.core.grid import Box, Coordinate
from bigclust.io.files import File
from bigclust.io.labelled_arrays import decoder, zarr_decoder
from bigclust.io.locations import Location
from bigclust.io.options import ReadOptions
from bigclust.io.retries import with_retries
from bigclust.io.stored_arrays import ZARR_MARKERS, ZarrSource, zarr_arrays, zarr_files

_REFERENCES = "coordinates", "grid_mapping", "bounds", "climatology"
"""The CF attributes that name arrays which describe another."""
_STORAGE_ATTRIBUTES = "_ARRAY_DIMENSIONS", "bounds", "climatology"


class Variable(NamedTuple):
    """One array of a cube."""

    name: str
    values: Any
    """A NumPy or Dask array, or one that is read by slicing."""
    dims: tuple[str, ...] = ()
    """It is empty if the dimensions have no names."""
    decode: Callable[[Array], Array] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the decoded values."""
        return self.decode(np.zeros((1, 1), self.values.dtype)).dtype if self.decode else self.values.dtype


class Cube(NamedTuple):
    """One or more variables over the same dimensions."""

    name: str
    variables: Sequence[Variable]
    coordinates: Mapping[str, Coordinate] = {}
    file: str = ""
    """How the labels name it, if it is in storage."""
    files: Sequence[File] = ()


class _RetriedArray:
    """A Zarr array whose reads are tried again after a transient error."""

    def __init__(self, array: Any, shown: str) -> None:
        self._array, self._shown = array, shown
        self.shape, self.ndim, self.dtype, self.chunks = array.shape, array.ndim, array.dtype, array.chunks

    def __getitem__(self, box: Box) -> Array:
        return with_retries(lambda: self._array[box], self._shown)


def open_zarr(location: Location, options: ReadOptions) -> ZarrSource | Cube:
    """Open a Zarr array, or the chosen variables of a group, as a matrix of rows or else as a cube."""
    arrays, group = zarr_arrays(location), location
    if "" in arrays:
        names, group = [location.name], location.parent
        if options.variables not in ((), (location.name,)):
            raise InputError(f"{location.shown} is one array, and not a group with {listing(options.variables)} in it.")
        arrays = {location.name: arrays[""]}
    else:
        found = {name: _zarr_dims(array) or ("",) * array.ndim for name, array in arrays.items()}
        described = _describing(array.attrs for array in arrays.values())
        names = chosen_variables(location.shown, found, described, options)
    variables = [zarr_variable(name, arrays[name], (group / name).shown) for name in names]
    if not is_cube(variables, options):
        if names[1:]:
            raise InputError(f"The variables {listing(names)} of {location.shown} have too few dimensions for a cube.")
        return ZarrSource(arrays[names[0]], group / names[0])
    if group is not location and variables[0].dims and any((group / marker).exists() for marker in ZARR_MARKERS):
        arrays = zarr_arrays(group) | arrays
    beside = _coordinates_of(names[0], arrays)
    coordinates = {
        name.rpartition("/")[2]: Coordinate(
            _zarr_dims(arrays[name]),
            _RetriedArray(arrays[name], (group / name).shown),
            {key: value for key, value in arrays[name].attrs.items() if key not in _STORAGE_ATTRIBUTES},
        )
        for name in beside
    }
    files = [file for name in (*names, *beside) for file in zarr_files(group / name)]
    return Cube(location.shown, variables, coordinates, location.name, files)


def zarr_variable(name: str, array: Any, shown: str) -> Variable:
    return Variable(name, _RetriedArray(array, shown), _zarr_dims(array), zarr_decoder(array, shown))


def xarray_cube(shown: str, arrays: Sequence[Any]) -> Cube:
    """Return the cube of some DataArrays. One that has not been loaded stays lazy."""
    variables = []
    for array in arrays:
        variable = array.variable
        if not variable._in_memory and variable.chunks is None:
            variable = variable.chunk(array.encoding.get("preferred_chunks") or "auto")
        dims = tuple(map(str, array.dims))
        variables.append(Variable(str(array.name or ""), variable.data, dims, decoder(variable.attrs, shown)))
    stacked = {name: tuple(index.names) for name, index in arrays[0].indexes.items() if index.nlevels > 1}
    coordinates = {
        str(name): Coordinate(
            tuple(map(str, one.dims)), one.data, one.attrs, stacked.get(name, ()) * (name in one.dims)
        )
        for name, one in arrays[0].coords.items()
    }
    return Cube(shown, variables, coordinates)


def is_cube(variables: Sequence[Variable], options: ReadOptions) -> bool:
    """Return whether some variables are to be read as a cube, and not as a matrix of rows or a table."""
    n_dims, fitted = variables[0].values.ndim, set(options.fitted_features)
    is_as_fitted = bool(fitted) and fitted < set(variables[0].dims)
    return bool(options.features) or n_dims + (len(variables) > 1) > 2 or is_as_fitted


def chosen_variables(
    shown: str, dims: Mapping[str, Sequence[str]], described: Collection[str], options: ReadOptions
) -> list[str]:
    """Return the variables of a group that the user or the model names, or else the only one that could be meant.

    `described` are those that only describe others.
    """
    fitted = options.fitted_cube.variables if options.fitted_cube else ()
    if names := list(options.variables or filter(None, fitted)):
        for name in names:
            if name not in dims:
                why = suggestion(name, list(dims)) if options.variables else "Give its new name with --variable."
                raise InputError(f"{shown} has no variable {name!r}. {why}")
        return names
    data = [name for name in dims if len(dims[name]) > 1 and name.rpartition("/")[2] not in described]
    data = [name for name in data if not name.endswith(("_bnds", "_bounds"))]
    if features := set(options.features or options.fitted_features):
        data = [name for name in data if features <= set(dims[name])] or data
    elif not any(dims[name][0] for name in data if len(dims[name]) > 2):
        data = [name for name in data if len(dims[name]) == 2] or data
    if len(names := data or list(dims)) == 1:
        return names
    found = listing(
        f"{name} ({', '.join(filter(None, dims[name])) or f'{len(dims[name])}D'})" for name in sorted(names)
    )
    advice = " Add the name of one to a Zarr path, or choose with --variable or read(variable=...)." * bool(data)
    raise InputError(f"{shown} holds {found or 'no arrays'}, and not one 2D array or one cube.{advice}")


def _zarr_dims(array: Any) -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if all(names) and len(names) == array.ndim else ()


def _describing(attributes: Any) -> set[str]:
    """Return the names of the arrays that these attributes refer to."""
    return {name for each in attributes for key in _REFERENCES for name in str(each.get(key, "")).split()}


def _coordinates_of(name: str, arrays: Mapping[str, Any]) -> list[str]:
    """Return the arrays beside a variable that label its dimensions, or say how its grid is projected."""
    dims, folder = _zarr_dims(arrays[name]), name[: name.rfind("/") + 1]
    beside = (folder + other for other in sorted({*dims, *_describing([arrays[name].attrs])}))
    return [
        other
        for other in beside
        if other in arrays and len(own := _zarr_dims(arrays[other])) == arrays[other].ndim and set(own) <= set(dims)
    ]
