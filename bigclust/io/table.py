"""What all tables share: how each column is read, partition columns, filters, and the division into parts."""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from bigclust.core.block import Block, FileRows
from bigclust.core.blocks import BLOCK_BYTES, SPARSE_ROW_BYTES, Blocks, Part, block_rows
from bigclust.core.schema import ColumnSchema, InputSchema
from bigclust.core.source import Column, Selection, Source, spelled_as_in
from bigclust.io.arrow import BlockShape
from bigclust.io.columns.conversion import Converter, Dialect, Use
from bigclust.io.columns.inference import infer_declared_text
from bigclust.io.columns.readings import Hints, Reading
from bigclust.io.columns.spellings import DAY_FIRST, MISSING_WORDS, MONTH_FIRST, SPELLINGS, rivals
from bigclust.io.columns.types import decoded, describe, is_date, is_spark_vector, kind_of, plain
from bigclust.io.columns.vectors import are_ragged, first_length
from bigclust.io.filters import Filter, Span
from bigclust.io.options import ReadOptions
from bigclust.io.partitions import Partitions
from bigclust.io.pieces import Piece, ReadPlan, Request, group_pieces
from bigclust.io.unification import Unified, unify

_BATCH_BYTES = 2**20  # A batch of this size can be transposed while it is still in the processor's cache.
_BATCH_ROWS = 1024, 2**16
_ID_BYTES = 32
_UNCOUNTED_PIECES_IN_HEAD = 8
_ROWS_TO_INFER_FROM = 1024
_WIDEST_DENSE_SPARK_VECTOR = 4096
"""Wider ones come from hashing or counting words, and would take thousands of times the space if made dense."""


class TableSource(Source):
    """A table whose subclass reads the pieces as they are stored. They are converted here, for all formats."""

    graphs: tuple[Mapping[Any, Any], ...] = ()
    partitions = Partitions()

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.options, self.missing, self.filters = name, options, options.missing, options.filters

    @abstractmethod
    def file_schemas(self) -> Mapping[str, pa.Schema]:
        """Return the columns of each file, in the types in which they are stored."""

    @abstractmethod
    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterable[Piece]:
        """Yield pieces in order, of `most_rows` where the format can be cut so.

        `could_match` takes a file's number and the extremes of some of its rows, and says whether they are needed.
        """

    @cached_property
    def names(self) -> list[str]:
        return list(self._stored.types)

    @cached_property
    def columns(self) -> list[Column]:  # type: ignore[override]
        """Under a model's schema, text that the model does not know is not examined."""
        unexamined = set(self.names) - self._known.keys() if self.stored_schema else ()
        return [
            describe(name, kind) if name in unexamined and kind_of(kind) == "text" else self.column(name)
            for name, kind in self._stored.types.items()
        ]

    def column(self, name: str) -> Column:
        return self.reading(name).column

    def reading(self, name: str) -> Reading:
        """Return how a column is read: as the stored schema says, or else as its own values suggest."""
        if name not in self._readings:
            known = self._known.get(name)
            reading = self._as_known(name, known) if known and known.kind else self._infer(name)
            fault = self._stored.faults.get(name) or reading.column.fault
            column = reading.column._replace(
                partition=name in self.partitions.keys,
                fault=fault,
                is_only_lacking=bool(fault) and not reading.column.fault and name not in self._stored.repeated,
            )
            self._readings[name] = reading._replace(column=column, schema=self.missing.apply(name, reading.schema))
        return self._readings[name]

    @cached_property
    def schema(self) -> InputSchema:
        readings = {name: self.reading(name) for name in self.names}
        columns = {name: reading.schema for name, reading in readings.items() if not reading.column.fault}
        ids = spelled_as_in(self.names, self.options.ids)
        return InputSchema(columns, text_ids=tuple(name for name in ids if kind_of(self.id_type(name)) == "text"))

    def column_schema(self, name: str) -> ColumnSchema:
        return self.reading(name).schema

    def id_type(self, name: str) -> pa.DataType:
        """Return the one type in which an id column is copied."""
        text_ids = spelled_as_in(self.names, self.stored_schema.text_ids) if self.stored_schema else ()
        is_text = self.options.text_ids or name in text_ids or name in self._stored.clashes
        return self._unless_fixed(name, pa.string() if is_text else self._own_id_type(name))

    def check(self) -> None:
        _ = self.filter

    @cached_property
    def filter(self) -> Filter | None:
        return Filter(self.options.filters, self.names, self.reading) if self.options.filters else None

    def blocks(self, selection: Selection) -> Blocks:
        # Ids are left out of the count, so that asking for them changes no result. Only very long ones end a block.
        copied = (column.width * (4 if column.narrow else 16) for column in map(self.column, selection.parsed))
        row_bytes = SPARSE_ROW_BYTES if self._is_sparse(selection) else _row_bytes(selection) or sum(copied)
        most_rows, plan, parts = block_rows(row_bytes, self.n_rows), self._plan(selection, self.filter), []
        wanted = (piece for piece in self.pieces(most_rows, self._could_match) if piece.file not in self.skipped_files)
        for group in group_pieces(wanted, most_rows):
            n_rows = None if group[0].n_rows is None else sum(piece.n_rows or 0 for piece in group)
            capacity = most_rows if n_rows is None else -(-n_rows // -(-n_rows // most_rows))
            parts.append(_part(plan, group, capacity, None if self.filter else n_rows))
        return self._described(parts, selection)

    def head(self, selection: Selection, n_rows: int) -> Blocks:
        n_rows = min(n_rows, 1 + BLOCK_BYTES // (1 + self.text_bytes(selection.text)))
        group, lacking = [], n_rows
        for piece in self.pieces(n_rows, self._could_match):
            group.append(piece)
            lacking -= n_rows // _UNCOUNTED_PIECES_IN_HEAD if piece.n_rows is None else piece.n_rows
            if lacking <= 0:
                break
        part = _part(self._plan(selection, None), group, n_rows, None)
        return self._described([part._replace(load=partial(_first_block, part.load))], selection)

    def why_empty(self) -> str:
        return f"No row of {self.name} passes the filter {self.filter.text}." if self.filter else super().why_empty()

    def first_batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, FileRows]]:
        """Yield small batches of some columns as they are stored, from the first row on."""
        for piece in self.pieces(_ROWS_TO_INFER_FROM, lambda *_: True):
            yield from piece.batches(Request(names, [], _ROWS_TO_INFER_FROM), piece.inputs)

    @cached_property
    def dialect(self) -> Dialect:
        """How the user says that text in this source is spelled."""
        csv = self.options.csv
        if csv.decimal is None and csv.day_first is None:
            return Dialect()
        other_order = {True: MONTH_FIRST, False: DAY_FIRST, None: ()}[csv.day_first]
        return Dialect(Hints(csv.decimal, csv.day_first, distrusted=rivals(csv.decimal) + other_order))

    @cached_property
    def _stored(self) -> Unified:
        unified = unify(self.file_schemas())
        for key, values in self.partitions.constants.items():
            unified.types[key] = values.type
            unified.faults.pop(key, None)
        return unified

    @cached_property
    def _known(self) -> dict[str, ColumnSchema]:
        """The stored schema's columns, under this source's names."""
        columns = self.stored_schema.columns if self.stored_schema else {}
        return dict(zip(spelled_as_in(self.names, columns), columns.values(), strict=True))

    @cached_property
    def _readings(self) -> dict[str, Reading]:
        return {}

    def _as_known(self, name: str, schema: ColumnSchema) -> Reading:
        assert schema.kind is not None
        stored = self._stored.types[name]
        column = describe(name, stored)._replace(kind=schema.kind, width=schema.width)
        if kind_of(stored) == "text" and schema.kind not in ("text", "other"):
            usual = next(spelling for spelling in SPELLINGS.values() if spelling.kind == schema.kind)
            usual = SPELLINGS["clock"] if schema.kind == "time" and not is_date(schema.type) else usual
            return Reading(column._replace(type=schema.type), schema, SPELLINGS.get(str(schema.spelling), usual).type)
        return Reading(column, schema, plain(stored))

    def _infer(self, name: str) -> Reading:
        """Infer how to read a column that no schema describes."""
        if self.partitions.files and name in self.partitions.constants:
            return self.partitions.infer(name)
        column = describe(name, stored := self._stored.types[name])
        if clash := self._stored.clashes.get(name):
            column = column._replace(width=column.width or 1, fault=clash)
        elif column.width == 0:
            first = next((rows[name] for rows, _ in self.first_batches([name]) if first_length(rows[name])), None)
            width = 0 if first is None or are_ragged(first[:_ROWS_TO_INFER_FROM]) else first_length(first)
            column = column._replace(width=width) if width else column._replace(kind="other", width=1)
        elif reading := self._text_readings.get(name):
            return reading
        return Reading.of(column, plain(stored))

    @cached_property
    def _text_readings(self) -> dict[str, Reading | None]:
        """What the first rows of each column of text suggest, since text may spell dates, vectors or measurements."""
        types = self._stored.types
        names = [name for name, kind in types.items() if kind_of(kind) == "text" and not pa.types.is_dictionary(kind)]
        names = [name for name in names if name not in self.partitions.constants and name not in self._stored.clashes]
        for rows, run in self.first_batches(names) if names else ():
            rows = rows[:_ROWS_TO_INFER_FROM]
            return {name: infer_declared_text(name, rows[name], run.locate, self.dialect.hints) for name in names}
        return {}

    def _copied_type(self, name: str, selection: Selection) -> pa.DataType:
        if name in selection.parsed:
            own = pa.string() if name in selection.ranked_items else self.reading(name).type
        elif name in selection.kept:
            own = pa.string() if name in self._stored.clashes else plain(self._stored.types[name])
        else:
            return self.id_type(name)
        return self._unless_fixed(name, own) if name in selection.kept else own

    def _unless_fixed(self, name: str, own: pa.DataType) -> pa.DataType:
        fixed = self.id_types.get(name, own)
        return own if self.written_type and self.written_type(own) == fixed else fixed

    def _own_id_type(self, name: str) -> pa.DataType:
        return plain(self._stored.types[name])

    def _could_match(self, file_number: int, span: Span) -> bool:
        def known(name: str) -> pa.Array | None:
            constants = self._compared_constants.get(name)
            return span(name) if constants is None else constants.take([file_number] * 2)

        return self.filter is None or self.filter.could_match(known)

    @cached_property
    def _compared_constants(self) -> dict[str, pa.Array]:
        """Each file's converted value of the partition columns that the filter names."""
        assert self.filter is not None
        constants = {name: values for name, values in self.partitions.constants.items() if name in self.filter.schemas}
        stored = pa.record_batch(list(constants.values()), list(constants))
        converted = Converter(self.filter.schemas, self.dialect)(stored, self.partitions.locate)
        return dict(zip(constants, converted.columns, strict=True))

    def _is_sparse(self, selection: Selection) -> bool:
        is_alone = len(selection.numbers) == 1 and not selection.text
        is_wide = is_alone and selection.width > _WIDEST_DENSE_SPARK_VECTOR
        return is_wide and is_spark_vector(self._stored.types[selection.numbers[0]])

    def _plan(self, selection: Selection, row_filter: Filter | None) -> ReadPlan:
        if keys := tuple(name for name in selection.by if name not in selection.ids):
            folders = tuple(name for name in keys if name in self.partitions.constants)
            selection = replace(selection, ids=selection.ids + keys, parsed=selection.parsed + folders)
        weight = () if selection.weight is None else (selection.weight,)
        uses: list[tuple[Collection[str], Use]] = [
            (selection.parsed, "value"),
            (selection.categorical, "category"),
            ((*selection.numbers, *weight), "number"),
            (selection.ranges, "range"),
            (selection.ranked_items, "ranking"),
        ]
        columns = {name: (self.column_schema(name), use) for names, use in uses for name in names}
        columns |= dict.fromkeys(selection.list_columns, (ColumnSchema("vector", spelling="vector"), "list"))
        names = [*selection.numbers, *columns, *selection.ids, *(row_filter.schemas if row_filter else ())]
        id_bytes = self.text_bytes(selection.ids) + _ID_BYTES * len(selection.ids)
        batch_rows = int(np.clip(_BATCH_BYTES // (_row_bytes(selection) + id_bytes + 1), *_BATCH_ROWS))
        batch_rows = max(1, min(batch_rows, BLOCK_BYTES // 4 // (id_bytes + 1)))
        request = Request(list(dict.fromkeys(names)), list(selection.categorical), batch_rows)
        id_types = {name: self._copied_type(name, selection) for name in selection.ids}
        missing_text = [
            frozenset(() if name in selection.ranked_items else columns[name][0].missing_text)
            for name in selection.categorical
        ]
        shape = BlockShape(selection, 0, missing_text, self._is_sparse(selection))
        return ReadPlan(request, columns, id_types, row_filter, shape, {name: self._key_schema(name) for name in keys})

    def _key_schema(self, name: str) -> ColumnSchema:
        """A key is not parsed, so where it is no text, the words that parsing takes for missing must be listed."""
        schema = self.column_schema(name)
        return schema if schema.kind == "text" else replace(schema, missing_text=(*MISSING_WORDS, *schema.missing_text))

    def text_bytes(self, names: Iterable[str]) -> int:
        """Estimate from the first rows how many bytes of text these columns have in a row."""
        text = [name for name in names if kind_of(self._stored.types[name]) in ("text", "other")]
        first = (rows for rows, _ in self.first_batches(text) if rows.num_rows) if text else ()
        return next((sum(decoded(column).nbytes for column in rows.columns) // rows.num_rows for rows in first), 0)

    def _described(self, parts: list[Part], selection: Selection) -> Blocks:
        blocks = Blocks(parts, selection.width, np.dtype(selection.dtype), self._is_sparse(selection))
        return replace(blocks, names=selection.names, text_names=selection.text, graphs=self.graphs)


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """Return the columns in which pandas saved a DataFrame's index."""
    names = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    return frozenset(name for name in names if isinstance(name, str))


def with_pandas_categories(schema: pa.Schema) -> pa.Schema:
    """Restore the categories that pandas declared. Parquet keeps those of text, but not those of numbers."""
    columns = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("columns", ())
    names = {column.get("field_name") for column in columns if column.get("pandas_type") == "categorical"}
    for position, field in enumerate(schema) if names else ():
        if field.name in names and pa.types.is_integer(field.type):
            schema = schema.set(position, field.with_type(pa.dictionary(pa.int32(), field.type)))
    return schema


def _part(plan: ReadPlan, pieces: Sequence[Piece], capacity: int, n_rows: int | None) -> Part:
    light = [piece._replace(inputs=(None,) * len(piece.inputs)) for piece in pieces]
    load = partial(ReadPlan.load, plan._replace(shape=plan.shape._replace(capacity=capacity)), light)
    return Part(load, n_rows, tuple(given for piece in pieces for given in piece.inputs))


def _row_bytes(selection: Selection) -> int:
    return selection.width * np.dtype(selection.dtype).itemsize + 4 * len(selection.text)


def _first_block(load: Callable[..., Iterable[Block]], *inputs: Any) -> Iterator[Block]:
    return islice(load(*inputs), 1)
