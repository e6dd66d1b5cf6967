"""What all tables share: schemas that differ between files, partition folders, filters, and parts."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block, FileRows
from bigclust.core.blocks import Blocks, Part, block_rows
from bigclust.core.errors import InputError
from bigclust.core.source import Column, Selection, Source
from bigclust.io.arrow import Batch, assemble, decoded, describe, from_numpy, kind_of, plain
from bigclust.io.filters import Filter, Span

_BATCH_BYTES = 2**20  # Small enough to be transposed while still in the processor's cache.
_BATCH_ROWS = 1024, 2**16
_ID_BYTES = 32
_MOST_PIECES_PER_PART = 256
_UNCOUNTED_PIECES_IN_HEAD = 8


class Request(NamedTuple):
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
    """Takes a `Request`, then `inputs`."""
    inputs: tuple[Any, ...] = ()
    constants: Mapping[str, pa.Array] = {}
    """Partition columns, each as an array of its one value."""
    deleted: Array | None = None
    """Rows of the file, in order, that are to be left out, and that `n_rows` does not count."""


class TableSource(Source):
    graphs: tuple[Mapping[Any, Any], ...] = ()

    def __init__(
        self,
        name: str,
        schemas: Mapping[str, pa.Schema],
        partitions: Mapping[str, pa.Array] | None = None,
        filters: Sequence[Any] | None = None,
    ) -> None:
        """`schemas` are by file, and `partitions` have one value for each file."""
        self.name, self._partitions = name, partitions or {}
        fields, self.faults = unify(schemas)
        fields.update({key: pa.field(key, values.type) for key, values in self._partitions.items()})
        self.schema = pa.schema(fields.values())
        self.filter = Filter(filters, self.schema) if filters else None
        for column in self.filter.columns if self.filter else ():
            if fault := self.faults.get(column):
                raise InputError(fault)

    @abstractmethod
    def pieces(self, most_rows: int) -> Iterable[Piece]:
        """In order, less any that the filter rules out, and of `most_rows` where the format can be cut so."""

    @cached_property
    def columns(self) -> list[Column]:  # type: ignore[override]
        columns = []
        for column in map(describe, self.schema):
            fault = self.faults.get(column.name, "")
            if column.width == 0 and not fault:
                width = self._list_length(column.name)
                column = column._replace(width=width) if width else column._replace(kind="other", width=1)
            columns.append(column._replace(partition=column.name in self._partitions, fault=fault))
        return columns

    def blocks(self, selection: Selection) -> Blocks:
        # Ids are left out of the count, so that asking for them changes no boundary, and so no result.
        copied = (
            column.width * (4 if column.narrow else 16) for column in self.columns if column.name in selection.ids
        )
        most_rows = block_rows(_row_bytes(selection) or sum(copied), self.n_rows)
        parts = []
        for group in _gather((p for p in self.pieces(most_rows) if p.file not in self.passed_over), most_rows):
            n_rows = None if group[0].n_rows is None else sum(piece.n_rows or 0 for piece in group)
            capacity = most_rows if n_rows is None else -(-n_rows // -(-n_rows // most_rows))
            load, inputs = self._loader(group, selection, capacity, self.filter)
            parts.append(Part(load, None if self.filter else n_rows, inputs))
        return self._described(parts, selection)

    def head(self, selection: Selection, n_rows: int) -> Blocks:
        group, missing = [], n_rows
        for piece in self.pieces(n_rows):
            group.append(piece)
            missing -= n_rows // _UNCOUNTED_PIECES_IN_HEAD if piece.n_rows is None else piece.n_rows
            if missing <= 0:
                break
        load, inputs = self._loader(group, selection, n_rows, None)
        return self._described([Part(partial(_first_block, load), None, inputs)], selection)

    def why_empty(self) -> str:
        return f"No row of {self.name} passes the filter {self.filter.text}." if self.filter else super().why_empty()

    def constants(self, file_number: int) -> dict[str, pa.Array]:
        return {key: values.slice(file_number, 1) for key, values in self._partitions.items()}

    def could_match(self, constants: Mapping[str, pa.Array], span: Span = lambda _: None) -> bool:
        def known(column: str) -> tuple[Any, Any] | None:
            return (constants[column][0].as_py(),) * 2 if column in constants else span(column)

        return self.filter is None or self.filter.could_match(known)

    def _loader(
        self, pieces: Sequence[Piece], selection: Selection, capacity: int, row_filter: Filter | None
    ) -> tuple[Callable[..., Iterator[Block]], tuple[Any, ...]]:
        weight = () if selection.weight is None else (selection.weight,)
        names = [
            *selection.numbers,
            *selection.categorical,
            *selection.ids,
            *weight,
            *getattr(row_filter, "columns", ()),
        ]
        batch_rows = _BATCH_BYTES // (_row_bytes(selection) + _ID_BYTES * len(selection.ids) + 1)
        request = Request(
            list(dict.fromkeys(names)), list(selection.categorical), int(np.clip(batch_rows, *_BATCH_ROWS))
        )
        id_types = {name: plain(self.schema.field(name).type) for name in selection.ids}
        light = [piece._replace(inputs=(None,) * len(piece.inputs)) for piece in pieces]
        inputs = tuple(given for piece in pieces for given in piece.inputs)
        return partial(_load, light, request, row_filter, id_types, selection, capacity), inputs

    def _described(self, parts: list[Part], selection: Selection) -> Blocks:
        dtype, names = np.dtype(selection.dtype), selection.names
        return Blocks(parts, selection.width, dtype, names=names, text_names=selection.text, graphs=self.graphs)

    def _list_length(self, name: str) -> int:
        """That of the first list that has any values."""
        for piece in self.pieces(2**62):
            for rows in piece.read(Request([name], [], 256), *piece.inputs):
                lists = decoded(rows[name])
                if length := next(filter(None, lists.value_lengths().to_pylist() if lists.type.num_fields else ()), 0):
                    return length
        return 0


def unify(schemas: Mapping[str, pa.Schema]) -> tuple[dict[str, pa.Field], dict[str, str]]:
    """Fields wide enough for every file, and for each column that has none, what is wrong with it."""
    distinct: dict[str, pa.Schema] = {}
    for file, schema in schemas.items():
        if not any(schema.equals(seen) for seen in distinct.values()):
            distinct[file] = schema
    fields: dict[str, pa.Field] = {}
    faults: dict[str, str] = {}
    origins: dict[str, str] = {}
    for file, schema in distinct.items():
        names: set[str] = set()
        for field in schema:
            name = field.name
            if name in names:
                faults[name] = f"{file} has two columns named {name!r}."
            names.add(name)
            if (merged := _widest(fields.get(name, field), field)) is None:
                clash = f"Column {name!r} is {fields[name].type} in {origins[name]}, but {field.type} in {file}."
                faults.setdefault(name, clash)
            else:
                fields[name] = merged
                origins.setdefault(name, file)
    for file, schema in distinct.items():
        for name in fields.keys() - schema.names:
            faults.setdefault(name, f"Column {name!r} is in {origins[name]}, but not in {file}.")
    return fields, faults


def partition_columns(folders: Sequence[Mapping[str, str | None]], schemas: Iterable[pa.Schema]) -> dict[str, pa.Array]:
    """Each file's values of the `key=value` folders, whole numbers or else text, unless the files hold them too."""
    columns, distinct = {}, {id(schema): schema for schema in schemas}.values()
    for key in dict.fromkeys(key for values in folders for key in values):
        if all(key in schema.names for schema in distinct):
            continue
        text = pa.array([values.get(key) for values in folders], pa.string())
        try:
            columns[key] = text.cast(pa.int64())
        except pa.ArrowInvalid:
            columns[key] = text
    return columns


def _widest(left: pa.Field, right: pa.Field) -> pa.Field | None:
    if left.type == right.type:
        return left
    fields = [pa.field(left.name, plain(field.type)) for field in (left, right)]
    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return fields[0] if kind_of(left.type) == kind_of(right.type) != "other" else None


def _row_bytes(selection: Selection) -> int:
    return selection.width * np.dtype(selection.dtype).itemsize + 4 * len(selection.text)


def _first_block(load: Callable[..., Iterator[Block]], *inputs: Any) -> Iterator[Block]:
    return islice(load(*inputs), 1)


def _gather(pieces: Iterable[Piece], most_rows: int) -> Iterator[list[Piece]]:
    """Small pieces share a part, so that thousands of small files do not make thousands of tasks."""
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


def _load(
    pieces: Sequence[Piece],
    request: Request,
    row_filter: Filter | None,
    id_types: Mapping[str, pa.DataType],
    selection: Selection,
    capacity: int,
    *inputs: Any,
) -> Iterator[Block]:
    def batches() -> Iterator[Batch]:
        given = iter(inputs)
        for piece in pieces:
            for rows, run in _batches(piece, request, [next(given) for _ in piece.inputs]):
                if row_filter and not (mask := row_filter.mask(rows)).all():
                    rows, run = Batch(rows, run).filtered(mask)
                for name, kind in id_types.items():
                    if rows[name].type != kind:
                        rows = rows.set_column(rows.schema.get_field_index(name), name, rows[name].cast(kind))
                yield Batch(rows, run)

    return assemble(batches(), selection, capacity)


def _batches(piece: Piece, request: Request, inputs: Sequence[Any]) -> Iterator[Batch]:
    constants = {name: value for name, value in piece.constants.items() if name in request.columns}
    if constants:
        request = request._replace(columns=[name for name in request.columns if name not in constants])
    first = piece.first_row
    for rows in piece.read(request, *inputs):
        count = rows.num_rows
        for name, value in constants.items():
            rows = rows.append_column(name, value.take(from_numpy(np.zeros(count, np.int32))))
        batch = Batch(rows, FileRows(piece.file, range(first, first + count)))
        if piece.deleted is not None:
            struck = piece.deleted[slice(*piece.deleted.searchsorted([first, first + count]))]
            batch = batch.filtered(np.bincount(struck - first, minlength=count) == 0)
        yield batch
        first += count
