"""Turns Arrow record batches into blocks."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from bigclust.core.block import Array, Block, CategoryCodes, FileRows
from bigclust.core.errors import InputError
from bigclust.core.source import Column, Kind, Selection, checked
from bigclust.simd.columns import all_finite, interleave
from bigclust.simd.jit import frozen

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_PLAIN_NUMBERS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "fdbhiqBHIQ"}
_MOST_COLUMNS_AT_ONCE = 64  # So that they are transposed while still in the processor's cache.


class Batch(NamedTuple):
    rows: pa.RecordBatch
    run: FileRows

    def filtered(self, mask: Array) -> "Batch":
        return Batch(self.rows.filter(from_numpy(mask)), FileRows(self.run.file, row_numbers(self.run.rows)[mask]))


def plain(kind: pa.DataType) -> pa.DataType:
    """The type of the values behind a dictionary or an extension type."""
    if isinstance(kind, pa.BaseExtensionType) and not str(kind).startswith("extension<arrow.uuid"):
        return plain(kind.storage_type)
    return kind.value_type if types.is_dictionary(kind) else kind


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
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return "text"
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return "vector" if kind_of(kind.value_type) in ("float", "integer", "boolean") else "other"
    return "other"


def describe(field: pa.Field) -> Column:
    """A list column whose type does not fix its length gets width 0."""
    values, kind, width = plain(field.type), kind_of(field.type), 1
    if kind == "vector":
        values, width = plain(values.value_type), getattr(values, "list_size", 0)
    elif types.is_dictionary(field.type) and kind != "other":  # Its owner declared it a category.
        kind = "text"
    narrow = values in (pa.float32(), pa.float16(), pa.bool_(), pa.null())
    narrow = narrow or (types.is_integer(values) and values.bit_width <= 16)
    return Column(field.name, kind, str(field.type), width, narrow)


def decoded(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        return decoded(values.storage)
    return values.dictionary_decode() if types.is_dictionary(values.type) else values


def as_numbers(values: pa.Array) -> pa.Array:
    """As plain integers or floats. Times become seconds, counted from 1970 where they have a date."""
    values = decoded(values)
    kind = values.type
    if _is_plain_number(kind):
        return values
    if kind_of(kind) == "time":
        import pyarrow.compute as pc

        ticks = values.view(pa.int64() if kind.bit_width == 64 else pa.int32()).cast(pa.float64(), safe=False)
        per_second = 1 / 86_400 if types.is_date32(kind) else _PER_SECOND[getattr(kind, "unit", "ms")]
        return pc.divide(ticks, per_second)
    return values.cast(pa.float32() if types.is_boolean(kind) or types.is_float16(kind) else pa.float64(), safe=False)


def from_numpy(values: Array) -> pa.Array:
    """NaN becomes null. Unlike `pa.array`, this does not import pandas, which takes longer than many jobs."""
    missing = np.isnan(values) if values.dtype.kind == "f" else None
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing is not None and missing.any() else None
    data = pa.py_buffer(
        np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def assemble(batches: Iterable[Batch], selection: Selection, capacity: int) -> Iterator[Block]:
    """Blocks of `capacity` rows, the last being shorter."""
    builder, schema, stretches = None, None, list[_Stretch]()
    for rows, run in batches:
        if schema is None or not rows.schema.equals(schema):
            schema, stretches = rows.schema, _plan(rows.schema, selection)
        while rows.num_rows:
            builder = builder or _Builder(selection, capacity)
            room = capacity - builder.filled
            fitting = rows.slice(0, room) if room < rows.num_rows else rows
            builder.add(fitting, FileRows(run.file, run.rows[:room]), stretches)
            if builder.filled == capacity:
                yield builder.finish()
                builder = None
            if room >= rows.num_rows:
                break
            rows, run = rows.slice(room), FileRows(run.file, run.rows[room:])
    if builder:
        yield builder.finish()


class _Builder:
    def __init__(self, selection: Selection, capacity: int) -> None:
        self.filled, self._selection, self._is_finite = 0, selection, True
        # Arrow's allocator reuses a freed block's pages, where NumPy's would have the system clear new ones.
        memory = pa.allocate_buffer(capacity * selection.width * np.dtype(selection.dtype).itemsize)
        self._x = np.ndarray((capacity, selection.width), selection.dtype, memory)
        self._weights: list[Array] = []
        self._text: list[list[pa.Array]] = [[] for _ in selection.categorical]
        self._ids: list[pa.RecordBatch] = []
        self._runs: list[FileRows] = []

    def add(self, rows: pa.RecordBatch, run: FileRows, stretches: list["_Stretch"]) -> None:
        selection, x = self._selection, self._x[self.filled : self.filled + rows.num_rows]
        for first, width, positions, how in stretches:
            if how == "vector":
                _put_vectors(rows, positions[0], x[:, first : first + width], run)
                continue
            if how == "range":
                _put_ranges(rows.select(positions), x[:, first : first + width], run)
                continue
            part = (
                rows if len(stretches) == 1 and positions == list(range(rows.num_columns)) else rows.select(positions)
            )
            columns = _columns(part) if how == "plain" else _convert(part, run)
            with np.errstate(over="ignore"):  # `checked` names the infinity.
                interleave(frozen(columns.astype(x.dtype, copy=False)), x, first)
        self._is_finite = self._is_finite and all_finite(frozen(x))  # While these rows are in the processor's cache.
        if selection.weight is not None:
            self._weights.append(_convert(rows.select([selection.weight]), run)[0].astype(np.float64))
        for chunks, name in zip(self._text, selection.categorical, strict=True):
            chunks.append(_as_levels(rows.column(name)))
        if selection.ids:
            self._ids.append(pa.record_batch([decoded(rows[name]) for name in selection.ids], list(selection.ids)))
        self._runs.append(run)
        self.filled += rows.num_rows

    def finish(self) -> Block:
        text = list(map(_text, self._text))
        known = None if self._selection.known is None else text.pop()
        block = Block(
            x=self._x if self.filled == len(self._x) else self._x[: self.filled].copy(),
            weights=np.concatenate(self._weights) if self._weights else None,
            text=tuple(text),
            known=known,
            ids=pa.Table.from_batches(self._ids).combine_chunks() if self._ids else None,
            runs=tuple(_join_runs(self._runs)),
        )
        return checked(block, self._selection, is_finite=self._is_finite)


class _Stretch(NamedTuple):
    """Neighbouring columns of a block that are filled in one go."""

    first: int
    width: int
    positions: list[int]
    how: str


def _plan(schema: pa.Schema, selection: Selection) -> list[_Stretch]:
    position, kinds = {name: number for number, name in enumerate(schema.names)}, schema.types
    stretches: list[_Stretch] = []
    first = 0
    for name, width in zip(selection.numbers, selection.widths, strict=True):
        kind = kinds[position[name]]
        how = "plain" if _is_plain_number(kind) else "vector" if kind_of(kind) == "vector" or width > 1 else "other"
        how = "range" if name in selection.ranges and kind_of(kind) != "vector" else how
        has_room = stretches and len(stretches[-1].positions) < _MOST_COLUMNS_AT_ONCE
        if has_room and how == stretches[-1].how not in ("vector", "range"):
            stretches[-1].positions.append(position[name])
        else:
            stretches.append(_Stretch(first, width, [position[name]], how))
        first += width
    return stretches


def _is_plain_number(kind: pa.DataType) -> bool:
    return kind.id in _PLAIN_NUMBERS


def _columns(rows: pa.RecordBatch) -> Array:
    """Plain numbers, with a row for each column, and NaN for null."""
    return np.asarray(rows.to_tensor(null_to_nan=True, row_major=False)).T


def _convert(rows: pa.RecordBatch, run: FileRows) -> Array:
    converted = []
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        try:
            converted.append(as_numbers(values))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"Column {name!r} of {run.file or 'the input'} must hold numbers: {error}") from None
    return _columns(pa.record_batch(converted, rows.schema.names))


def _put_ranges(column: pa.RecordBatch, out: Array, run: FileRows) -> None:
    from bigclust.io.ranges import read_ranges

    if kind_of(column.schema.types[0]) == "text":
        out[:] = read_ranges(column.schema.names[0], decoded(column[0]), Block(out, runs=(run,)).locate)
    else:
        out[:] = _convert(column, run).T


def _put_vectors(rows: pa.RecordBatch, position: int, out: Array, run: FileRows) -> None:
    """A null or empty list is a row of missing values."""
    lists = decoded(rows.column(position))
    if types.is_null(lists.type):
        out[:] = np.nan
        return
    lengths = _columns(pa.record_batch([lists.value_lengths()], ["length"]))[0]
    present = lengths > 0
    if (odd := np.flatnonzero(present & (lengths != out.shape[1]))).size:
        raise InputError(
            f"The lists in column {rows.schema.names[position]!r} must all have {out.shape[1]} values, "
            f"but {Block(out, runs=(run,)).locate(odd[0])} has {lengths[odd[0]]:.0f}."
        )
    flat = as_numbers(lists.flatten())
    values = np.from_dlpack(flat) if not flat.null_count else _columns(pa.record_batch([flat], ["value"]))
    with np.errstate(over="ignore"):
        if present.all():
            out[:] = values.reshape(out.shape)
        else:
            out[present], out[~present] = values.reshape(-1, out.shape[1]), np.nan


def _as_levels(values: pa.Array) -> pa.Array:
    """Dictionary-encoded text. Numbers are spelled as Arrow does it, so 1 and 1.0 are one level."""
    if not types.is_dictionary(values.type):
        values = decoded(values)
        if types.is_floating(values.type):
            values = from_numpy(_columns(pa.record_batch([as_numbers(values)], ["value"]))[0])
        values = (values.cast(pa.string()) if types.is_null(values.type) else values).dictionary_encode()
    indices = values.indices if values.indices.type == pa.int32() else values.indices.cast(pa.int32())
    levels = values.dictionary if values.dictionary.type == pa.string() else values.dictionary.cast(pa.string())
    return pa.DictionaryArray.from_arrays(indices, levels, safe=False)


def _text(chunks: list[pa.Array]) -> CategoryCodes:
    unified = pa.chunked_array(chunks).unify_dictionaries()
    indices = pa.concat_arrays([chunk.indices for chunk in unified.chunks])
    codes = np.frombuffer(indices.buffers()[1], np.int32, len(indices))
    if indices.null_count:
        valid = np.unpackbits(np.frombuffer(indices.buffers()[0], np.uint8), count=len(codes), bitorder="little")
        codes = np.where(valid.view(bool), codes, np.int32(-1))
    return CategoryCodes(codes, unified.chunk(0).dictionary.to_pylist())


def _join_runs(runs: list[FileRows]) -> Iterator[FileRows]:
    for file, group in groupby(runs, lambda run: run.file):
        pieces: list[Any] = [run.rows for run in group]
        first, last = pieces[0][0], pieces[-1][-1]
        if last - first + 1 == sum(map(len, pieces)):
            yield FileRows(file, range(first, last + 1))
        else:
            yield FileRows(file, np.concatenate([row_numbers(rows) for rows in pieces]))


def row_numbers(rows: range | Array) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
