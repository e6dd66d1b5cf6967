"""Arrow's types, sorted into the few kinds that matter for clustering."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from bigclust.core.block import Array
from bigclust.core.schema import Kind
from bigclust.core.source import Column

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_PLAIN_NUMBERS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "fdbhiqBHIQ"}
_LISTS = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_MOST_CHARACTERS_SHOWN = 80


def plain(kind: pa.DataType) -> pa.DataType:
    """Return the type of the values behind a dictionary, an extension type or a view."""
    if isinstance(kind, pa.BaseExtensionType) and not str(kind).startswith("extension<arrow.uuid"):
        return plain(kind.storage_type)
    if types.is_dictionary(kind):
        return plain(kind.value_type)
    return (
        pa.large_string() if types.is_string_view(kind) else pa.large_binary() if types.is_binary_view(kind) else kind
    )


def decoded(values: pa.Array) -> pa.Array:
    """Return the values in their `plain` type."""
    if isinstance(values, pa.ExtensionArray):
        return decoded(values.storage)
    if types.is_dictionary(values.type):
        return decoded(values.dictionary).take(values.indices)
    return values if (kind := plain(values.type)) == values.type else values.cast(kind)


def is_plain_number(kind: pa.DataType) -> bool:
    return kind.id in _PLAIN_NUMBERS


def is_list(kind: pa.DataType) -> bool:
    return any(is_of_type(kind) for is_of_type in _LISTS)


def is_spark_vector(kind: pa.DataType) -> bool:
    """Return whether this is how Spark ML stores its dense and sparse vectors."""
    if not types.is_struct(kind) or kind.num_fields != len(_SPARK_VECTOR):
        return False
    # Under Delta's column mapping, the files give the fields generated names.
    is_named = kind.names == _SPARK_VECTOR or all(name.startswith("col-") for name in kind.names)
    return is_named and [kind_of(field.type) for field in kind] == ["integer", "integer", "vector", "vector"]


def kind_of(kind: pa.DataType) -> Kind:
    kind = plain(kind)
    if types.is_floating(kind) or types.is_decimal(kind) or types.is_null(kind):
        return "float"
    if types.is_integer(kind):
        return "integer"
    if types.is_boolean(kind):
        return "boolean"
    if types.is_temporal(kind) and not types.is_interval(kind):
        return "time"
    if types.is_string(kind) or types.is_large_string(kind):
        return "text"
    if is_list(kind):
        return "vector" if kind_of(kind.value_type) in ("float", "integer", "boolean") else "other"
    return "vector" if is_spark_vector(kind) else "other"


def is_date(kind: pa.DataType | str) -> bool:
    """Return whether a time of this type has a date, unlike a time of day or a duration."""
    return str(kind).removeprefix("dictionary<values=").startswith(("timestamp", "date"))


def describe(name: str, arrow_type: pa.DataType) -> Column:
    """Describe a column. A vector whose type does not fix its length gets width 0."""
    values, kind, width = plain(arrow_type), kind_of(arrow_type), 1
    if is_spark_vector(values):
        return Column(name, kind, "Spark ML vector", 0)
    if kind == "vector":
        values, width = plain(values.value_type), getattr(values, "list_size", 0)
    elif types.is_dictionary(arrow_type) and kind != "other":  # Its owner declared it a category.
        kind = "text"
    narrow = values in (pa.float32(), pa.float16(), pa.bool_(), pa.null())
    narrow = narrow or (types.is_integer(values) and values.bit_width <= 16)
    return Column(name, kind, str(arrow_type), width, narrow)


def cell_found(name: str, place: str, cell: pa.Scalar) -> str:
    """Return the start of a message about a cell that cannot be read."""
    shown = repr(cell.as_py())
    shown = shown if len(shown) <= _MOST_CHARACTERS_SHOWN else f"{shown[:_MOST_CHARACTERS_SHOWN]}..."
    return f"Column {name!r} of {place} is {shown}"


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Return a type that is wide enough for both, or None if they are of different kinds."""
    if left == right:
        return left
    schemas = [pa.schema([("column", plain(kind))]) for kind in (left, right)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return plain(left) if kind_of(left) == kind_of(right) != "other" else None


def as_numbers(values: pa.Array) -> pa.Array:
    """Convert to plain integers or floats. Times become seconds, counted from 1970 where they have a date."""
    values = decoded(values)
    kind = values.type
    if is_plain_number(kind):
        return values
    if kind_of(kind) == "time":
        ticks = to_numpy(values.view(pa.int64() if kind.bit_width == 64 else pa.int32())).astype(np.float64)
        is_days = types.is_date32(kind)
        return from_numpy(ticks * 86_400 if is_days else ticks / _PER_SECOND[getattr(kind, "unit", "ms")])
    return values.cast(pa.float32() if types.is_boolean(kind) or types.is_float16(kind) else pa.float64(), safe=False)


def as_matrix(rows: pa.RecordBatch) -> Array:
    """Return plain numbers as an array with a row for each column, and NaN for null."""
    return np.asarray(rows.to_tensor(null_to_nan=True, row_major=False)).T


def to_numpy(values: pa.Array) -> Array:
    """Return one column's numbers, with NaN for null. Unlike Arrow's own method, this does not import pandas."""
    values = as_numbers(values)
    return as_matrix(pa.record_batch([values], ["values"]))[0] if values.null_count else np.from_dlpack(values)


def from_numpy(values: Array) -> pa.Array:
    """Return an Arrow array with null for NaN. Unlike `pa.array`, this does not import pandas, which is slow."""
    missing = np.isnan(values) if values.dtype.kind == "f" else None
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing is not None and missing.any() else None
    data = pa.py_buffer(
        np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])
