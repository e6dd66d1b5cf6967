"""Any library's table that speaks Arrow: in memory, as a PyArrow dataset, or as a stream that can be read only once."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from bigclust.core.blocks import BLOCK_BYTES, even_ranges
from bigclust.core.errors import InputError, RunError
from bigclust.core.shuffle import ShuffleStore
from bigclust.core.source import ARRAY
from bigclust.io.filters import Span
from bigclust.io.options import ReadOptions
from bigclust.io.parquet import can_read_as_dictionary
from bigclust.io.partitions import Partitions
from bigclust.io.pieces import Piece, Request, sliced
from bigclust.io.retries import iterate_with_retries, redact
from bigclust.io.table import TableSource, pandas_index
from bigclust.io.transient import is_transient

_TEXT = pa.string()


class ArrowTableSource(TableSource):
    in_memory = True

    def __init__(self, name: str, table: pa.Table, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._table, self.n_rows, self.index_columns = table, table.num_rows, pandas_index(table.schema)
        self.has_names = table.schema.names != [ARRAY]

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        return {self.name: self._table.schema}

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for rows in even_ranges(self._table.num_rows, most_rows):
            held = _Held(self._table.slice(rows.start, len(rows)))
            yield Piece("", rows.start, len(rows), _read_held, self.dialect, inputs=(held,))


class DatasetSource(TableSource):
    """A PyArrow dataset of files. Each task reads its own fragments."""

    def __init__(self, dataset: Any, options: ReadOptions) -> None:
        super().__init__("the Arrow dataset", options)
        self._schema, self._fragments = dataset.schema, list(dataset.get_fragments())
        self._counts = [fragment.count_rows() for fragment in self._fragments]
        self.n_rows, self.index_columns = sum(self._counts), pandas_index(dataset.schema)
        # A dataset without partitions reports all of its columns as partition columns.
        if any(not fragment.partition_expression.equals(pa.compute.scalar(True)) for fragment in self._fragments):
            self.partitions = Partitions(dataset.partitioning.schema.names if dataset.partitioning else ())

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        return {self.name: self._schema}

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for fragment, n_rows in zip(self._fragments, self._counts, strict=True):
            yield Piece(fragment.path, 0, n_rows, partial(_read_fragment, fragment, self._schema), self.dialect)


class Spool:
    """Reads a stream once, on first use. Its rows stay in memory up to `room` bytes, and the rest go to scratch."""

    def __init__(self, reader: pa.RecordBatchReader, room: int, new_store: Callable[[], ShuffleStore]) -> None:
        self.schema, self._reader, self._room, self._new_store = reader.schema, reader, room, new_store
        self._failure = ""

    @cached_property
    def pages(self) -> list[tuple[int, "_Held | _Spilled"]]:
        """The rows in order, each page with its length."""
        if self._failure:  # What is left of the stream is not the input.
            raise InputError(self._failure)
        self._failure = "The stream was interrupted, and cannot be read a second time."
        pages: list[tuple[int, _Held | _Spilled]] = []
        store = None
        for table, size in self._tables():
            self._room -= size
            if self._room >= 0:
                pages.append((table.num_rows, _Held(table)))
                continue
            store = store or self._new_store()
            store.put(name := ("page", len(pages)), _Held(table))
            pages.append((table.num_rows, _Spilled(store, name)))
        return pages

    def _tables(self) -> Iterator[tuple[pa.Table, int]]:
        """Yield the pages, each with its size in bytes."""
        batches, size = list[pa.RecordBatch](), 0
        try:
            for batch in self._reader:
                row_bytes = batch.nbytes // max(batch.num_rows, 1) + 1  # Measuring text can take a pass over it.
                for rows in sliced(batch, max(1, BLOCK_BYTES // row_bytes)):
                    if batches and size + rows.num_rows * row_bytes > BLOCK_BYTES:
                        yield pa.Table.from_batches(batches), size
                        batches, size = [], 0
                    batches.append(rows)
                    size += rows.num_rows * row_bytes
        except (pa.ArrowException, OSError) as error:
            raise (RunError if is_transient(error) else InputError)(redact(f"The stream failed: {error}")) from error
        if batches:
            yield pa.Table.from_batches(batches), size


class StreamSource(TableSource):
    """A query or a reader. Running a query twice might give other rows, or the same rows in another order."""

    def __init__(self, name: str, spool: Spool, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._spool = spool

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return sum(n_rows for n_rows, _ in self._spool.pages)

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        return {self.name: self._spool.schema}

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        first = 0
        for n_rows, page in self._spool.pages:
            yield Piece("", first, n_rows, _read_held, self.dialect, inputs=(page,))
            first += n_rows


class _Held:
    """A slice of a table. Arrow's own pickle of a slice would hold the whole table."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __reduce__(self) -> Any:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.table.schema) as writer:
            writer.write_table(self.table)
        return _unpickled, (sink.getvalue(),)


class _Spilled:
    def __init__(self, store: ShuffleStore, name: tuple[str, int]) -> None:
        self._store, self._name = store, name

    @property
    def table(self) -> pa.Table:
        return self._store.get(self._name).table


def _unpickled(content: pa.Buffer) -> _Held:
    return _Held(pa.ipc.open_stream(content).read_all())


def _read_held(request: Request, page: _Held | _Spilled) -> Iterator[pa.RecordBatch]:
    return iter(page.table.select(request.columns).to_batches(request.batch_rows))


def _read_fragment(fragment: Any, schema: pa.Schema, request: Request) -> Iterator[pa.RecordBatch]:
    def batches() -> Iterator[pa.RecordBatch]:
        part, kinds = _with_dictionaries(fragment, schema, request.text)
        return part.to_batches(kinds, request.columns, **options)

    options = {"batch_size": request.batch_rows, "batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    return iterate_with_retries(batches, fragment.path)


def _with_dictionaries(fragment: Any, schema: pa.Schema, names: list[str]) -> tuple[Any, pa.Schema]:
    """Return a fragment and a schema that leave the named text in Parquet's own dictionary encoding."""
    import pyarrow.dataset as ds

    if not isinstance(fragment, ds.ParquetFileFragment) or fragment.filesystem is None or not names:
        return fragment, schema
    groups, metadata, stored = [group.id for group in fragment.row_groups], fragment.metadata, fragment.physical_schema
    leaves = {metadata.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}
    text = [name for name in names if name in leaves and stored.field(name).type == schema.field(name).type == _TEXT]
    text = [name for name in text if can_read_as_dictionary(metadata, groups, leaves[name])]
    for name in text:
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.dictionary(pa.int32(), _TEXT)))
    options = fragment.format.read_options
    options.dictionary_columns = {*options.dictionary_columns, *text}
    file_format = ds.ParquetFileFormat(options, fragment.format.default_fragment_scan_options)
    return file_format.make_fragment(fragment.path, fragment.filesystem, fragment.partition_expression, groups), schema
