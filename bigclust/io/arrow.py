"""Turns Arrow record batches into blocks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block, FileRows, Locate, Matrix, stack
from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.markers import Scan
from bigclust.core.source import Selection, checked
from bigclust.io.columns.levels import LevelGatherer
from bigclust.io.columns.lists import read_lists
from bigclust.io.columns.ranges import read_ranges
from bigclust.io.columns.rankings import items_named, put_ranks
from bigclust.io.columns.types import as_matrix, as_numbers, decoded, is_plain_number, kind_of, to_numpy
from bigclust.io.columns.vectors import put_vectors, sparse_rows
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen

_MAX_GROUP_COLUMNS = 64  # This many can be transposed while still in the processor's cache.


class Batch(NamedTuple):
    """A record batch from one file, after type conversion, with its row numbers and id columns."""

    rows: pa.RecordBatch
    run: FileRows
    ids: pa.RecordBatch | None = None

    def cut(self, rows: slice) -> "Batch":
        return Batch(self.rows[rows], FileRows(self.run.file, self.run.rows[rows]), self.ids and self.ids[rows])


class BlockShape(NamedTuple):
    """The columns and the size of the blocks to assemble."""

    selection: Selection
    capacity: int
    missing_text: Sequence[frozenset[str]]
    """The levels that are missing values, for each of `selection.categorical`."""
    sparse: bool = False


def assemble(batches: Iterable[Batch], shape: BlockShape) -> Iterator[Block]:
    """Yield blocks of `shape.capacity` rows. The last may be shorter, and so are those whose ids fill a block."""
    builder, schema, groups = None, None, list[_ColumnGroup]()
    for batch in batches:
        if schema is None or not batch.rows.schema.equals(schema):
            schema, groups = batch.rows.schema, _group_columns(batch.rows.schema, shape.selection)
        while n_rows := batch.rows.num_rows:
            builder = builder or _BlockBuilder(shape)
            room = shape.capacity - builder.filled
            builder.add(batch.cut(slice(room)) if room < n_rows else batch, groups)
            if builder.filled == shape.capacity or builder.id_bytes > BLOCK_BYTES:
                yield builder.finish()
                builder = None
            if room >= n_rows:
                break
            batch = batch.cut(slice(room, None))
    if builder:
        yield builder.finish()


class _BlockBuilder:
    """Copies record batches into one block until it is full."""

    def __init__(self, shape: BlockShape) -> None:
        selection, capacity = shape.selection, shape.capacity
        self.filled, self._shape, self._selection, self._scan = 0, shape, selection, Scan()
        width = 0 if shape.sparse else selection.width
        # Arrow's allocator reuses a freed block's pages, where NumPy's would have the system clear new ones.
        memory = pa.allocate_buffer(capacity * width * np.dtype(selection.dtype).itemsize)
        self._x = np.ndarray((capacity, width), selection.dtype, memory)
        self._sparse: list[Matrix] = []
        self._weights: list[Array] = []
        self._text = [LevelGatherer() for _ in selection.categorical]
        self._ids: list[pa.RecordBatch] = []
        self.id_bytes = 0
        self._runs: list[FileRows] = []

    def add(self, batch: Batch, groups: list["_ColumnGroup"]) -> None:
        (rows, run, ids), selection = batch, self._selection
        if self._shape.sparse:
            [name] = selection.numbers
            self._sparse.append(sparse_rows(name, rows[name], selection.width, selection.dtype, run.locate))
        else:
            x = self._x[self.filled : self.filled + rows.num_rows]
            if selection.lists:
                x[:] = read_lists(selection, rows, run.locate)
            else:
                _fill(x, rows, run, groups)
            self._scan = self._scan.merge(selection.scan(x))  # These rows are still in the processor's cache.
        if selection.weight is not None:
            self._weights.append(to_numpy(rows[selection.weight]).astype(np.float64))
        for gatherer, name in zip(self._text, selection.categorical, strict=True):
            cells, items = rows.column(name), selection.ranked_items.get(name)
            gatherer.add(cells if items is None else items_named(name, cells, items, run.locate))
        if ids is not None:
            self._ids.append(ids)
            self.id_bytes += ids.nbytes
        self._runs.append(run)
        self.filled += rows.num_rows

    def finish(self) -> Block:
        text = list(map(LevelGatherer.finish, self._text, self._shape.missing_text))
        known = None if self._selection.known is None else text.pop()
        x = self._x if self.filled == len(self._x) else self._x[: self.filled].copy()
        block = Block(
            x=stack(self._sparse) if self._sparse else x,
            weights=np.concatenate(self._weights) if self._weights else None,
            text=tuple(text),
            known=known,
            ids=pa.Table.from_batches(self._ids).combine_chunks() if self._ids else None,
            runs=tuple(_join_runs(self._runs)),
        )
        return checked(block, self._selection, self._scan)


class _ColumnGroup(NamedTuple):
    """Adjacent columns of a block that are filled in one operation."""

    first: int
    width: int
    positions: list[int]
    conversion: str
    items: Sequence[str] = ()
    """The items of a ranking."""


def _group_columns(schema: pa.Schema, selection: Selection) -> list[_ColumnGroup]:
    """Group adjacent columns that are converted in the same way."""
    position, kinds = {name: number for number, name in enumerate(schema.names)}, schema.types
    groups: list[_ColumnGroup] = []
    first = 0
    for name, width in zip(selection.numbers, selection.widths, strict=True):
        kind = kinds[position[name]]
        conversion = (
            "plain" if is_plain_number(kind) else "vector" if kind_of(kind) == "vector" or width > 1 else "other"
        )
        conversion = "range" if name in selection.ranges and kind_of(kind) != "vector" else conversion
        conversion = "ranking" if name in selection.ranked_items else conversion
        has_room = groups and len(groups[-1].positions) < _MAX_GROUP_COLUMNS
        if has_room and conversion == groups[-1].conversion in ("plain", "other"):
            groups[-1].positions.append(position[name])
        else:
            groups.append(
                _ColumnGroup(first, width, [position[name]], conversion, selection.ranked_items.get(name, ()))
            )
        first += width
    return groups


def _fill(x: Array, rows: pa.RecordBatch, run: FileRows, groups: list[_ColumnGroup]) -> None:
    for first, width, positions, conversion, items in groups:
        if conversion not in ("plain", "other"):
            put = partial(put_ranks, items) if items else put_vectors if conversion == "vector" else _put_ranges
            put(rows.schema[positions[0]].name, rows[positions[0]], x[:, first : first + width], run.locate)
            continue
        part = rows if len(groups) == 1 and positions == list(range(rows.num_columns)) else rows.select(positions)
        if conversion != "plain":
            part = pa.record_batch(list(map(as_numbers, part.columns)), part.schema.names)
        with np.errstate(over="ignore"):  # `checked` reports the infinity that an overflow gives.
            interleave(frozen(as_matrix(part).astype(x.dtype, copy=False)), x, first)


def _put_ranges(name: str, values: pa.Array, out: Array, locate: Locate) -> None:
    is_text = kind_of(values.type) == "text"
    out[:] = read_ranges(name, decoded(values), locate) if is_text else to_numpy(values)[:, None]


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
