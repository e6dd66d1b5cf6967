"""xarray's conventions: values encoded as CF prescribes, and arrays whose dimensions have names."""

from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, listing
from bigclust.core.grid import Coordinate, Grid
from bigclust.core.schema import Axis

_ENCODINGS = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
_IN_A_DAY = {"hour": 24, "minute": 1440, "second": 86_400}


def zarr_decoder(array: Any, shown: str) -> Callable[[Array], Array] | None:
    """Return the function that decodes chunks of a Zarr array, or None if they are stored as they are meant."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.fill_value is not None:
        attributes["_FillValue"] = array.metadata.fill_value  # xarray keeps it here in version 2 of the format.
    return decoder(attributes, shown)


def decoder(attributes: Mapping[str, Any], shown: str) -> Callable[[Array], Array] | None:
    """Return the function that decodes values with these attributes, or None if they need no decoding."""
    if isinstance(nodata := attributes.get("nodata"), Real):  # Raster libraries use this name.
        attributes = {"missing_value": nodata, **attributes}
    attributes = {name: value for name, value in _with_plain_fill(attributes).items() if name in _ENCODINGS}
    if not (attributes := {name: value for name, value in attributes.items() if np.all(value == value)}):
        return None
    try:
        import xarray  # noqa: F401
    except ImportError:
        raise InputError(
            f"{shown} is encoded by {listing(attributes)}, so it needs bigclust's `xarray` extra."
        ) from None
    return partial(_decode, attributes)


def lazy_matrix(data: Any) -> Any:
    """Return the decoded values of a DataArray of two dimensions: a Dask array, unless they are in memory already."""
    import xarray

    variable = data.variable
    if not variable._in_memory and variable.chunks is None:
        variable = variable.chunk(dict(zip(variable.dims, ("auto", -1), strict=False)))
    if not set(_ENCODINGS).isdisjoint(variable.attrs):
        variable = xarray.decode_cf(xarray.Dataset({"values": variable}), decode_times=False)["values"].variable
    return variable.data


def feature_axis(data: Any) -> dict[str, tuple[str, ...]]:
    """Return the name of a DataArray's second dimension, with the labels along it if it has any."""
    dimension = data.dims[-1]
    return {str(dimension): tuple(map(str, data.indexes[dimension])) if dimension in data.indexes else ()}


def axis_of(name: str, size: int, coordinate: Coordinate | None) -> Axis:
    """Return a dimension, with its coordinate as text that does not depend on how it was stored."""
    if coordinate is None or len(coordinate.dims) != 1:
        return Axis(name, size)
    values, attributes = np.asarray(coordinate.values[...]), coordinate.attributes
    if values.dtype.kind in "fiu" and _needs_xarray(attributes):
        try:
            values = _decoded_coordinates({"values": coordinate})["values"].to_numpy()
        except (ImportError, ValueError):  # Unusual calendars need cftime.
            units = str(attributes.get("units", ""))
            days = values / _IN_A_DAY.get(units.partition(" ")[0].lower().removesuffix("s"), 1)
            labels = tuple(f"{label} {units}".strip() for label in _labels(values))
            return Axis(name, size, labels, tuple(days.tolist()) * (" since " in units))
    times = []
    if values.dtype.kind == "m":
        times = (values / np.timedelta64(1, "s")).tolist()
    elif hasattr(values[0], "calendar"):
        times = [(date - values[0]) / timedelta(days=1) for date in values]
    return Axis(name, size, _labels(values), tuple(times))


def as_data_array(values: Any, dims: Sequence[str], grid: Grid) -> Any:
    """Return values over a grid as a DataArray with the grid's coordinates."""
    import xarray

    return xarray.DataArray(values, _decoded_coordinates(grid.coordinates), dims)


def on_grid(name: str, values: Any, grid: Grid) -> Any:
    """Put a DataArray in the order of a grid's coordinates, wherever both have one."""
    indexes = _decoded_coordinates(grid.coordinates).indexes
    for dim in (dim for dim in values.dims if dim in values.indexes and dim in indexes):
        own, wanted = values.indexes[dim], indexes[dim]
        if own.dtype != wanted.dtype and own.dtype.kind == wanted.dtype.kind == "f":
            own, wanted = own.astype(np.float32), wanted.astype(np.float32)
        if not own.equals(wanted):
            if not (own.is_unique and wanted.isin(own).all()):
                raise InputError(
                    f"The {dim} of {name} differs from the cube's. Give both the same, or drop it from one."
                )
            values = values.isel({dim: own.get_indexer(wanted)})
    return values


def aligned(data: Any, axes: Mapping[str, tuple[str, ...]]) -> Any:
    """Arrange a DataArray as the one that a model was fitted on, by the names of its dimensions and their labels."""
    for dimension, labels in axes.items():
        data = data.transpose(..., dimension) if dimension in data.dims else data
        positions = {label: position for position, label in enumerate(feature_axis(data).get(dimension, ()))}
        if labels and positions and len(set(labels)) == len(labels):
            if absent := [label for label in labels if label not in positions]:
                raise InputError(
                    f"The DataArray lacks the {dimension} {listing(absent)}, which the model was fitted on."
                )
            data = data.isel({dimension: [positions[label] for label in labels]})
    return data


def _decode(attributes: Mapping[str, Any], values: Array) -> Array:
    import xarray

    return lazy_matrix(xarray.DataArray(values, attrs=dict(attributes)))


def _with_plain_fill(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the attributes. In version 3 of Zarr, xarray writes a fill value as the Base64 of a float64."""
    if isinstance(fill := attributes.get("_FillValue"), str):
        fill = float(fill) if fill in ("NaN", "nan") else np.frombuffer(b64decode(fill), "<f8")[0]
        return {**attributes, "_FillValue": fill}
    return dict(attributes)


def _needs_xarray(attributes: Mapping[str, Any]) -> bool:
    """Return whether numbers with these attributes are dates, durations or packed."""
    is_time = " since " in str(attributes.get("units")) or str(attributes.get("dtype")).startswith("timedelta")
    return is_time or "scale_factor" in attributes or "add_offset" in attributes


def _decoded_coordinates(coordinates: Mapping[str, Coordinate]) -> Any:
    import xarray

    variables = {
        name: (dims, np.asarray(values[...]), _with_plain_fill(attributes))
        for name, (dims, values, attributes, levels) in coordinates.items()
        if not levels
    }
    dataset = xarray.decode_cf(xarray.Dataset(coords=variables))
    for levels in filter(None, (coordinate.levels for coordinate in coordinates.values())):
        dataset = dataset.set_xindex(levels)
    return dataset.coords


def _labels(values: Array) -> tuple[str, ...]:
    if values.dtype.kind == "M":
        return tuple(np.datetime_as_string(values, "auto").tolist())
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind == "f":
        return tuple(np.format_float_positional(value, trim="-") for value in values)
    return tuple(map(str, values.astype(str) if values.dtype.kind == "S" else values))
