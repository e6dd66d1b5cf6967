"""xarray's conventions: values encoded as CF prescribes, and arrays whose dimensions have names."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, listing
from bigclust.core.grid import Coordinate

_ENCODINGS = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"


def zarr_decoder(array: Any, shown: str) -> Callable[[Array], Array] | None:
    """Return the function that decodes chunks of a Zarr array, or None if they are stored as they are meant."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.fill_value is not None:
        attributes["_FillValue"] = array.metadata.fill_value  # xarray keeps it here in version 2 of the format.
    return decoder(attributes, shown)


def decoder(attributes: Mapping[str, Any], shown: str) -> Callable[[Array], Array] | None:
    """Return the function that decodes values with these attributes, or None if they need no decoding."""
    attributes = {name: attributes[name] for name in _ENCODINGS if name in attributes}
    if isinstance(fill := attributes.get("_FillValue"), str):  # Version 3 of Zarr has the Base64 of a float64.
        attributes["_FillValue"] = float(fill) if fill in ("NaN", "nan") else np.frombuffer(b64decode(fill), "<f8")[0]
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


def axis_labels(coordinate: Coordinate | None) -> tuple[str, ...]:
    """Return the values of a dimension's coordinate as text that does not depend on how they were stored."""
    if coordinate is None or len(coordinate.dims) != 1:
        return ()
    values, units = np.asarray(coordinate.values[...]), str(coordinate.attributes.get("units", ""))
    if " since " in units and values.dtype.kind in "fiu":
        try:
            import xarray

            encoding = {"units": units, "calendar": coordinate.attributes.get("calendar", "standard")}
            values = xarray.decode_cf(xarray.Dataset({"dates": ("date", values, encoding)}))["dates"].to_numpy()
        except (ImportError, ValueError):  # Unusual calendars need cftime.
            return tuple(f"{label} {units}" for label in axis_labels(Coordinate(coordinate.dims, values, {})))
    if values.dtype.kind == "M":
        return tuple(np.datetime_as_string(values, "auto").tolist())
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    if values.dtype.kind == "f":
        return tuple(np.format_float_positional(value, trim="-") for value in values)
    return tuple(map(str, values.astype(str) if values.dtype.kind == "S" else values))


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
