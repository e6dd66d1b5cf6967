"""Recognises the Python objects that can be an input, by their protocols where possible."""

import sys
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError
from bigclust.core.schema import InputSchema
from bigclust.core.source import ARRAY, Selection, Source
from bigclust.engine.lazy import upstreams
from bigclust.engine.resources import local_plan
from bigclust.engine.shuffle import FolderShuffleStore
from bigclust.fit.cubes import CubeSource
from bigclust.io.arrays import DaskArraySource, MemorySource
from bigclust.io.arrow_tables import ArrowTableSource, DatasetSource, Spool, StreamSource
from bigclust.io.cubes import Cube, Variable, chosen_variables, is_cube, xarray_cube, zarr_variable
from bigclust.io.frames import DaskFrameSource, FrameSource
from bigclust.io.labelled_arrays import aligned, feature_axis, lazy_matrix
from bigclust.io.options import ReadOptions
from bigclust.io.stored_arrays import ZarrSource, reopened

_SPOOL_SHARE = 0.25
"""The share of the cache's memory in which the rows of a stream may stay, before they go to scratch."""


def is_instance(value: Any, module: str, name: str) -> bool:
    """Test for a class without importing its `module`. No instance can exist unless someone else has imported it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def source_of(data: Any, options: ReadOptions) -> Source:
    """Wrap a table or an array."""
    if cube := _cube_of(data, options):
        options.refuse_filters(cube.name)
        return CubeSource(cube, options)
    if is_instance(data, "xarray", "Dataset"):
        data = _from_xarray_dataset(data[list(options.variables)] if options.variables else data)
    else:
        options.refuse_cube_settings(f"this {type(data).__name__}")
    is_labelled = is_instance(data, "xarray", "DataArray")
    if not is_labelled and (not isinstance(data, np.ndarray) or data.dtype.names):
        data = _as_arrow_if_columns(data)
        if (table := _table_source(data, options)) is not None:
            return table
    options.refuse_filters("this input")
    return _LabelledSource(data) if is_labelled else _array_source(data)


def _cube_of(data: Any, options: ReadOptions) -> Cube | None:
    """Return an array of more than two dimensions, or one whose features have been named, as a cube."""
    if is_instance(data, "xarray", "Dataset"):
        dims = {str(name): tuple(map(str, one.dims)) for name, one in data.data_vars.items()}
        if not (options.features or options.variables) and all(len(own) < 2 for own in dims.values()):
            return None
        names = chosen_variables("The Dataset", dims, (), options)
        cube = xarray_cube("the Dataset", [data[name] for name in names])
    elif options.variables:
        return None
    elif is_instance(data, "xarray", "DataArray"):
        cube = xarray_cube("the DataArray", [data])
    elif is_instance(data, "zarr", "Array"):
        cube = Cube("the Zarr array", [zarr_variable("", reopened(data)[0], "the Zarr array")])
    elif isinstance(data, np.ndarray) or is_instance(data, "dask.array", "Array"):
        cube = Cube("the array", [Variable("", data)])
    else:
        return None
    return cube if is_cube(cube.variables, options) else None


def _table_source(data: Any, options: ReadOptions) -> Source | None:
    if is_instance(data, "pandas", "Series") or is_instance(data, "dask.dataframe", "Series"):
        return _vectors_only(_table_source(data.to_frame(ARRAY), options))
    if is_instance(data, "pandas", "DataFrame"):
        return FrameSource(data, options)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return DaskFrameSource(data, *upstreams(data), options)
    if is_instance(data, "pyarrow.dataset", "FileSystemDataset") and data._scan_options.get("filter") is None:
        return DatasetSource(data, options)
    # A lazy table has to be asked for its stream.
    for method in "scanner", "to_reader", "collect_batches":
        if not hasattr(data, "__arrow_c_stream__") and hasattr(type(data), method):
            data = getattr(data, method)()
    exports_arrow = hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")
    return _arrow_source(data, options) if exports_arrow else None


def _arrow_source(data: Any, options: ReadOptions) -> Source | None:
    import narwhals

    wrapped, name = narwhals.from_native(data, pass_through=True, allow_series=True), f"the {type(data).__name__}"
    if isinstance(wrapped, narwhals.Series | pa.Array):
        column = data if isinstance(data, pa.Array) else pa.chunked_array(data)
        return _vectors_only(ArrowTableSource(name, pa.table({ARRAY: column}), options))
    if isinstance(wrapped, narwhals.DataFrame | pa.RecordBatch):
        return ArrowTableSource(name, pa.table(data), options)
    room = int(_SPOOL_SHARE * local_plan(None, None).cache)
    return StreamSource("the query", Spool(pa.RecordBatchReader.from_stream(data), room, FolderShuffleStore), options)


def _vectors_only(column: Source | None) -> Source | None:
    """A single column is an input only if it holds vectors. Any other is refused, as an array of one dimension."""
    return column if column and column.column(ARRAY).kind == "vector" else None


def _as_arrow_if_columns(data: Any) -> Any:
    """Turn a mapping of columns, a list of records or a structured array into a table."""
    if isinstance(data, np.ndarray):
        data = {name: list(data[name]) if data[name].ndim > 1 else data[name] for name in data.dtype.names or ()}
    is_records = isinstance(data, list) and len(data) > 0 and isinstance(data[0], Mapping)
    if not (is_records or type(data) is dict):
        return data
    try:
        return pa.table(pa.RecordBatch.from_struct_array(pa.array(data)) if is_records else data)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"These columns do not make a table: {error}") from None


def _from_xarray_dataset(dataset: Any) -> Any:
    variables = list(dataset.data_vars.values())
    if len(variables) == 1 and variables[0].ndim == 2:
        return variables[0]
    if {variable.dims for variable in variables} != {variables[0].dims[:1]}:
        raise InputError(f"Choose one 2D variable of this Dataset, or give it only 1D ones: {dict(dataset.sizes)}.")
    import xarray

    decoded = xarray.decode_cf(dataset)
    return decoded.to_dask_dataframe()[list(dataset.data_vars)]


def _array_source(data: Any) -> Source:
    if is_instance(data, "dask.array", "Array"):
        return DaskArraySource(data, *upstreams(data))
    if is_instance(data, "zarr", "Array"):
        return ZarrSource(*reopened(data))
    if is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix"):
        return MemorySource(data)
    x = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    if x.dtype.hasobject and x.ndim == 1 and len(x) and np.ndim(x[0]) == 1:  # These are the values of a vector column.
        if len(lengths := set(map(np.size, x))) > 1:
            raise InputError(f"The vectors must all have one length, but have {sorted(lengths)[:5]}.")
        x = np.stack(list(x))
    return MemorySource(x.astype(np.float64) if x.dtype.hasobject else x)


class _LabelledSource(Source):
    """An xarray DataArray, whose features are matched to a model's by their labels."""

    has_names = False

    def __init__(self, data: Any) -> None:
        self._data, self._array = data, _array_source(lazy_matrix(data))
        self.name, self.columns, self.n_rows = "the DataArray", self._array.columns, self._array.n_rows
        self.in_memory = self._array.in_memory

    @property
    def schema(self) -> InputSchema:
        return InputSchema(super().schema.columns, axes=feature_axis(self._data))

    def read_as(self, schema: InputSchema) -> Self:
        if schema is self.stored_schema:
            return self
        other = type(self)(aligned(self._data, schema.axes))
        other.stored_schema, other.missing = schema, self.missing
        return other

    def blocks(self, selection: Selection) -> Blocks:
        return self._array.blocks(selection)
