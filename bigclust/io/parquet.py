"""Reads Parquet files a row group at a time, so that no file has to fit in memory."""

import errno
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.errors import InputError, RunError
from bigclust.core.source import TableChanges, spelled_as_in
from bigclust.io.files import File, FileBacked
from bigclust.io.filters import Span
from bigclust.io.locations import for_each_file
from bigclust.io.logs.snapshot import ColumnMapping, TableSnapshot
from bigclust.io.options import ReadOptions
from bigclust.io.partitions import Partitions
from bigclust.io.pieces import Piece, Request, runs_of
from bigclust.io.table import TableSource, pandas_index, with_pandas_categories

# These sizes were chosen to bound a reader's memory.
_BUFFER_BYTES = 2**16
_PREFETCH_BYTES = 2**26
_PAGE_BYTES = 2**20
_STRIPE_COLUMNS = 48


class _Footer(NamedTuple):
    schema: pa.Schema
    group_rows: list[int]
    spans: list[dict[str, pa.Array]]
    """For each row group, the minimum and maximum of each column that the filter names."""
    renamed: Mapping[str, str] | None
    """For a Delta or Iceberg table, the current name of each of the file's columns that has not been dropped."""


class ParquetSource(TableSource, FileBacked):
    def __init__(
        self, name: str, files: Sequence[File], options: ReadOptions, snapshot: TableSnapshot | None = None
    ) -> None:
        """Open plain files, or those of a `snapshot` of a table format."""
        super().__init__(name, options)
        self.files, self.snapshot, self._deleted = files, snapshot, snapshot.deleted if snapshot else {}
        read_footer = partial(
            _read_footer,
            mapping=snapshot and snapshot.mapping,
            filter_columns=_strings_in(options.filters),
            seen_schemas=[],
        )
        self._footers = for_each_file(read_footer, files, files[0].location.is_local)
        if snapshot:
            self.partitions = Partitions(snapshot.partition_keys, snapshot.constants)
            self.table_version = {"format": snapshot.format, "version": snapshot.version, "location": snapshot.root.url}
        else:
            self.partitions = Partitions.from_folders(files, self.file_schemas().values())
        self.n_rows = sum(entry["rows"] for entry in self.manifest())
        self.index_columns = pandas_index(self._footers[0].schema)

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        if self.snapshot:
            return {self.name: self.snapshot.schema}
        # A file with no rows may have been saved with any types, or none.
        footers = dict(zip((file.location.shown for file in self.files), self._footers, strict=True))
        filled = {name: footer for name, footer in footers.items() if any(footer.group_rows)}
        schemas = {name: footer.schema for name, footer in (filled or footers).items()}
        restored = {key: with_pandas_categories(one) for key, one in {id(one): one for one in schemas.values()}.items()}
        return {name: restored[id(schema)] for name, schema in schemas.items()}

    def manifest(self) -> list[dict[str, Any]]:
        entries = []
        for file, footer in zip(self.files, self._footers, strict=True):
            entries.append(entry := {**file.record(), "rows": sum(footer.group_rows)})
            if (deleted := self._deleted.get(file.name)) is not None:
                entry["version"] += f"-{zlib.crc32(deleted.tobytes()):08x}"
                entry["rows"] -= len(deleted)
        return entries

    def changes_since(self, version: int) -> TableChanges:
        return self.snapshot.changes_since(version) if self.snapshot else TableChanges()

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for number, (file, footer) in enumerate(zip(self.files, self._footers, strict=True)):
            constants, deleted = self.partitions.of_file(number), self._deleted.get(file.name)
            for name, default in self.snapshot.defaults.items() if self.snapshot else ():
                constants |= {} if name in (footer.renamed or {}).values() else {name: default}
            wanted = (group for group, spans in enumerate(footer.spans) if could_match(number, spans.get))
            for groups, rows in runs_of(footer.group_rows, wanted, most_rows):
                within = None if deleted is None else deleted[slice(*deleted.searchsorted([rows.start, rows.stop]))]
                n_rows = len(rows) - (0 if within is None else len(within))
                read = partial(_read, file, groups, footer.renamed)
                yield Piece(file.name, rows.start, n_rows, read, self.dialect, constants, within)


def _open(stream: Any, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(stream, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
    return reader


def _read_footer(
    file: File, mapping: ColumnMapping | None, filter_columns: set[str], seen_schemas: list[pa.Schema]
) -> _Footer:
    def parse(stream: Any) -> _Footer:
        reader = _open(stream)
        metadata, schema = reader.metadata, reader.schema_arrow
        renamed = mapping.names_in(schema) if mapping else None
        # Most files have the same schema, so they share one copy of it to save memory.
        if not (same := next((other for other in seen_schemas if other.equals(schema)), None)):
            seen_schemas.append(same := schema)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        columns = _leaves(reader, renamed) if filter_columns else {}
        leaves = {name: found[0] for name, found in columns.items() if len(found) == 1}
        spans: list[dict[str, pa.Array]] = [{} for _ in groups]
        for name in filter_columns & leaves.keys():
            for group, span in zip(groups, spans, strict=True):
                if _is_usable(statistics := group.column(leaves[name]).statistics):
                    with suppress(pa.ArrowException, OverflowError):
                        single = pa.float32() if statistics.physical_type == "FLOAT" else None
                        span[name] = pa.array([statistics.min, statistics.max], single)
        return _Footer(same, [group.num_rows for group in groups], spans, renamed)

    return file.read_one(parse)


def _leaves(reader: Any, renamed: Mapping[str, str] | None) -> dict[str, list[int]]:
    """Return the positions of each column's leaves, under the name that the table gives it."""
    leaves: dict[str, list[int]] = {}
    for leaf, (name, *_) in enumerate(reader.column_paths):
        if renamed is None or name in renamed:
            leaves.setdefault(name if renamed is None else renamed[name], []).append(leaf)
    return leaves


def _is_usable(statistics: Any) -> bool:
    if statistics is None or not statistics.has_min_max or statistics.physical_type == "INT96":
        return False
    return statistics.min == statistics.min and statistics.max == statistics.max  # Old writers may store NaN.


def _read(file: File, groups: range, renamed: Mapping[str, str] | None, request: Request) -> Iterator[pa.RecordBatch]:
    def batches(stream: Any) -> Iterator[pa.RecordBatch]:
        # Buffered reading bounds the memory for any row group. A small remote file is prefetched, to save requests.
        prefetch = not file.location.is_local and file.size <= _PREFETCH_BYTES
        buffering = {"pre_buffer": prefetch, "buffer_size": _BUFFER_BYTES * (1 if file.location.is_local else 16)}
        reader = _open(stream, **buffering)
        own = _leaves(reader, renamed)
        spelled = zip(request.columns, spelled_as_in(own, request.columns), strict=True)
        leaves = {name: own[stored] for name, stored in spelled if stored in own}
        text = [leaves[name][0] for name in request.text if name in leaves]
        if text := [leaf for leaf in text if can_read_as_dictionary(reader.metadata, groups, leaf)]:
            reader = _open(stream, **buffering, metadata=reader.metadata, read_dictionary=text)
        expected = sum(reader.metadata.row_group(group).num_rows for group in groups)
        for rows in _decode(reader, groups, list(leaves.values()), request.batch_rows):
            expected -= rows.num_rows
            yield rows if renamed is None and own.keys() >= leaves.keys() else rows.rename_columns(list(leaves))
        if expected:
            raise InputError(f"{file.location.shown} is corrupt: its pages and its footer differ on its row count.")

    return file.read(batches)


def can_read_as_dictionary(metadata: Any, groups: Sequence[int], leaf: int) -> bool:
    """Arrow cannot decode the delta encodings straight into a dictionary."""
    return not any("DELTA" in str(metadata.row_group(group).column(leaf).encodings) for group in groups)


def _decode(reader: Any, groups: range, columns: list[list[int]], batch_rows: int) -> Iterator[pa.RecordBatch]:
    """Yield record batches.

    Each open column holds a page and a dictionary, so a wide table is decoded a few columns at a time.
    """

    def read(some_groups: Sequence[int], some_columns: list[list[int]], n_rows: int) -> Iterator[pa.RecordBatch]:
        return reader.iter_batches(n_rows, list(some_groups), [*chain(*some_columns)], use_threads=False)

    sizes = [reader.metadata.row_group(group) for group in groups]
    column_bytes = max(size.total_byte_size / size.num_columns for size in sizes) if columns else 0
    if len(columns) <= _STRIPE_COLUMNS or len(columns) * min(column_bytes, _PAGE_BYTES) < BLOCK_BYTES / 4:
        yield from read(groups, columns, batch_rows)
        return
    slab_rows = max(batch_rows, BLOCK_BYTES // (8 * len(columns)))
    for group, size in zip(groups, sizes, strict=True):
        with ExitStack() as stack:
            stripes = [columns[first : first + _STRIPE_COLUMNS] for first in range(0, len(columns), _STRIPE_COLUMNS)]
            if size.num_rows > 4 * slab_rows:
                readers = [_spilled(read([group], stripe, slab_rows), stack) for stripe in stripes]
            else:
                readers = [iter(list(read([group], stripe, max(size.num_rows, 1)))) for stripe in stripes]
            for slabs in zip(*readers, strict=True):
                names = [name for slab in slabs for name in slab.schema.names]
                yield pa.RecordBatch.from_arrays([column for slab in slabs for column in slab.columns], names)


def _spilled(batches: Iterator[pa.RecordBatch], stack: ExitStack) -> Iterator[pa.RecordBatch]:
    """Return the same batches by way of a temporary file, so that they need not all be in memory."""
    first = next(batches)
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        stack.callback(file.raw.close)  # Closing the buffer would write to a full disk again.
        with pa.ipc.new_stream(file, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
        file.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(f"There is no room for scratch files in {tempfile.gettempdir()}. TMPDIR moves them.") from error
    file.seek(0)
    return iter(pa.ipc.open_stream(file))


def _strings_in(filters: Any) -> set[str]:
    """Return every string in a filter. These include its column names, which are needed before it can be parsed."""
    if isinstance(filters, list | tuple):
        return set().union(*map(_strings_in, filters))
    return {filters} if isinstance(filters, str) else set()
