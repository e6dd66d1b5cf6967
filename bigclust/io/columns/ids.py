"""Columns that are copied beside the results. An id is copied as written, or not at all."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Locate
from bigclust.core.errors import InputError
from bigclust.core.schema import ColumnSchema
from bigclust.io.columns.spellings import first_misfit, without_words
from bigclust.io.columns.types import decoded, from_numpy, kind_of, to_numpy


def as_id(name: str, values: pa.Array, kind: pa.DataType, locate: Locate, *, is_untyped: bool) -> pa.Array:
    """Return `values` in the type `kind`, which must keep each of them apart and as it was written."""
    if is_untyped and kind_of((values := decoded(values)).type) == "text":
        values = pc.if_else(pc.equal(values, ""), None, values)
    advice = "To label every row again with ids as text, add --overwrite --set input.text_ids=true."
    return _converted(f"The id {name!r}", values, kind, locate, advice)


def as_key(
    name: str,
    values: pa.Array,
    schema: ColumnSchema,
    kind: pa.DataType,
    locate: Locate,
    *,
    is_untyped: bool,
) -> pa.Array:
    """Return the names of groups as ids, with null for the markers in `schema`.

    In a text file 7.0 becomes 7, since pandas writes whole numbers so wherever one of them is missing.
    """
    if kind_of((values := decoded(values)).type) == "text":
        values = as_copy(name, values, schema, values.type, locate)
        if is_untyped and schema.kind in ("integer", "float"):
            values = pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")
    return as_copy(name, as_id(name, values, kind, locate, is_untyped=is_untyped), schema, kind, locate)


def as_kept(name: str, values: pa.Array, kind: pa.DataType, locate: Locate) -> pa.Array:
    """Return `values` in the type `kind`, which must hold each of them exactly."""
    advice = "To label every row again in a type that can, add --overwrite."
    return _converted(f"The kept column {name!r}", values, kind, locate, advice)


def are_whole_numbers(cells: pa.Array) -> bool:
    """Return whether text ids can be stored as integers and written out again unchanged."""
    return _exactly(without_words(cells, ("",)), pa.int64()) is not None


def as_copy(name: str, values: pa.Array, schema: ColumnSchema, kind: pa.DataType, locate: Locate) -> pa.Array:
    """Return converted `values` in the type `kind`, with null for the markers in `schema`."""
    if pa.types.is_nested(values.type) and kind_of(kind) == "text":  # JSON gives such values.
        values = pa.array(
            [cell if cell is None else json.dumps(cell, ensure_ascii=False) for cell in values.to_pylist()]
        )
    try:
        values = decoded(values).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        advice = "A column of a text file keeps its type from the fit, or from the first labels. Fit and label afresh."
        values = _converted(f"Column {name!r}", values, kind, locate, advice)
    if schema.missing_numbers and kind_of(kind) in ("float", "integer", "time"):
        numbers = to_numpy(values)
        is_missing = np.isin(numbers, np.array(schema.missing_numbers, np.result_type(numbers, 0.0)))
    elif schema.missing_text and kind_of(kind) == "text":
        return pc.if_else(pc.is_in(values, pa.array(schema.missing_text, kind)), None, values)
    else:
        return values
    return values.take(from_numpy(np.where(is_missing, np.nan, np.arange(len(values)))).cast(pa.int64()))


def _converted(what: str, values: pa.Array, kind: pa.DataType, locate: Locate, advice: str) -> pa.Array:
    values = values if values.type == kind and not pa.types.is_dictionary(kind) else decoded(values)
    if (converted := _exactly(values, kind)) is not None:
        return converted
    row = first_misfit(values, lambda some: _exactly(some, kind) is not None)
    raise InputError(
        f"{what} of {locate(row)} is {values[row].as_py()!r}, but its other values have type {kind}, which cannot "
        f"hold it as it is written. {advice}"
    )


def _exactly(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        if kind_of(values.type) == "text" and kind_of(kind) != "text":
            values = without_words(values, ("",))
        converted = values.cast(kind)
        if kind_of(kind) in ("time", "other") or converted.cast(values.type).equals(values):
            return converted
    return None
