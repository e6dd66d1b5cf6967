"""Pieces of a table, and the task that reads some of them into blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block, FileRows
from bigclust.core.schema import ColumnSchema
from bigclust.io.arrow import Batch, BlockShape, assemble, row_numbers
from bigclust.io.columns.conversion import Converter, Dialect, Use
from bigclust.io.columns.ids import as_copy, as_id, as_kept, as_key
from bigclust.io.columns.types import decoded, from_numpy
from bigclust.io.filters import Filter

_MOST_PIECES_PER_PART = 256


class Request(NamedTuple):
    """What a piece is asked to read. It may leave out columns that it lacks, which are then null."""

    columns: list[str]
    text: list[str]
    """Those of `columns` that are best given dictionary-encoded."""
    batch_rows: int


class Piece(NamedTuple):
    """Consecutive rows of one file, or of a table in memory, that can be read by themselves."""

    file: str
    first_row: int
    n_rows: int | None
    read: Callable[..., Iterator[pa.RecordBatch]]
    """Takes a `Request`, and then `inputs`."""
    dialect: Dialect
    constants: Mapping[str, pa.Array] = {}
    """Columns that have one value in the whole file, each as an array of that value."""
    deleted: Array | None = None
    """The sorted rows of the file that are to be left out, and that `n_rows` does not count."""
    inputs: tuple[Any, ...] = ()

    def batches(self, request: Request, inputs: Sequence[Any]) -> Iterator[tuple[pa.RecordBatch, FileRows]]:
        """Yield the live rows as they are stored, with every requested column."""
        stored = request._replace(columns=[name for name in request.columns if name not in self.constants])
        first = self.first_row
        for rows in self.read(stored, *inputs):
            count = rows.num_rows
            if rows.num_columns < len(request.columns):
                for name in set(request.columns).difference(rows.schema.names):
                    constant = self.constants.get(name, pa.nulls(1))
                    rows = rows.append_column(name, constant.take(from_numpy(np.zeros(count, np.int32))))
            run = FileRows(self.file, range(first, first + count))
            if self.deleted is not None:
                deleted = self.deleted[slice(*self.deleted.searchsorted([first, first + count]))]
                rows, run = _kept(rows, run, np.bincount(deleted - first, minlength=count) == 0)
            yield rows, run
            first += count


class ReadPlan(NamedTuple):
    """All that a task needs to turn pieces into blocks."""

    request: Request
    columns: Mapping[str, tuple[ColumnSchema, Use]]
    id_types: Mapping[str, pa.DataType]
    filter: Filter | None
    shape: BlockShape
    keys: Mapping[str, ColumnSchema]
    """The columns that name groups. They are not parsed."""

    def load(self, pieces: Sequence[Piece], *inputs: Any) -> Iterator[Block]:
        given = iter(inputs)
        batches = (batch for piece in pieces for batch in self._batches(piece, [next(given) for _ in piece.inputs]))
        return assemble(batches, self.shape)

    def _batches(self, piece: Piece, inputs: Sequence[Any]) -> Iterator[Batch]:
        convert, is_untyped = Converter(self.columns, piece.dialect), piece.dialect.is_untyped
        compared = Converter(self.filter.schemas if self.filter else {}, piece.dialect)
        for stored, run in piece.batches(self.request, inputs):
            # Filtering comes first, so that a filter can remove the rows that would not convert.
            if self.filter and not (mask := self.filter.mask(compared(stored, run.locate))).all():
                stored, run = _kept(stored, run, mask)
            rows, ids, selection = convert(stored, run.locate), {}, self.shape.selection
            for name, kind in self.id_types.items():
                if name in selection.parsed:
                    ids[name] = as_copy(name, rows[name], self.columns[name][0], kind, run.locate)
                elif name in selection.kept:
                    ids[name] = as_kept(name, stored[name], kind, run.locate)
                elif name in self.keys:
                    ids[name] = as_key(name, stored[name], self.keys[name], kind, run.locate, is_untyped=is_untyped)
                else:
                    ids[name] = as_id(name, stored[name], kind, run.locate, is_untyped=is_untyped)
            yield Batch(rows, run, pa.record_batch(list(ids.values()), list(ids)) if ids else None)


def group_pieces(pieces: Iterable[Piece], most_rows: int) -> Iterator[list[Piece]]:
    """Let small pieces share a part, so that thousands of small files do not make thousands of tasks."""
    group: list[Piece] = []
    room = 0
    for piece in pieces:
        if piece.n_rows == 0:
            continue
        size = most_rows + 1 if piece.n_rows is None else piece.n_rows
        if group and (size > room or len(group) == _MOST_PIECES_PER_PART):
            yield group
            group = []
        room = (room if group else most_rows) - size
        group.append(piece)
    if group:
        yield group


def runs_of(lengths: Sequence[int], wanted: Iterable[int], most_rows: int) -> list[tuple[range, range]]:
    """Join the `wanted` row groups of a file into runs of up to `most_rows`. Return each run's groups and its rows."""
    starts, runs = [0, *accumulate(lengths)], list[range]()
    for group in wanted:
        joins = runs and runs[-1].stop == group and starts[group + 1] - starts[runs[-1].start] <= most_rows
        runs.append(range(runs.pop().start if joins else group, group + 1))
    return [(groups, range(starts[groups.start], starts[groups.stop])) for groups in runs]


def sliced(rows: pa.RecordBatch, most_rows: int) -> Iterator[pa.RecordBatch]:
    return (rows.slice(first, most_rows) for first in range(0, rows.num_rows, most_rows))


def _kept(rows: pa.RecordBatch, run: FileRows, mask: Array) -> tuple[pa.RecordBatch, FileRows]:
    # Arrow cannot filter the view types in which Polars keeps text.
    for position in (number for number, kind in enumerate(rows.schema.types) if "_view" in str(kind)):
        rows = rows.set_column(position, rows.schema[position].name, decoded(rows[position]))
    return rows.filter(from_numpy(mask)), FileRows(run.file, row_numbers(run.rows)[mask])
