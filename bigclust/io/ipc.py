"""Arrow IPC files, also known as Feather, and Arrow IPC streams."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from bigclust.core.source import spelled_as_in
from bigclust.io.files import File, FileBacked
from bigclust.io.filters import Span
from bigclust.io.locations import for_each_file
from bigclust.io.options import ReadOptions
from bigclust.io.partitions import Partitions
from bigclust.io.pieces import Piece, Request, runs_of, sliced
from bigclust.io.table import TableSource, pandas_index
from bigclust.io.unification import select_columns

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"


class _Outline(NamedTuple):
    schema: pa.Schema
    batch_rows: list[int]
    is_stream: bool
    """A stream has no index of its batches, so it can be read only from the start."""


class IpcSource(TableSource, FileBacked):
    def __init__(self, name: str, files: Sequence[File], options: ReadOptions) -> None:
        super().__init__(name, options)
        self.files, self._outlines = files, for_each_file(lambda file: file.read_one(_outline), files)
        self.partitions = Partitions.from_folders(files, self.file_schemas().values())
        self.n_rows = sum(entry["rows"] for entry in self.manifest())
        self.index_columns = pandas_index(self._outlines[0].schema)

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        pairs = zip(self.files, self._outlines, strict=True)
        return {file.location.shown: one.schema for file, one in pairs if any(one.batch_rows) or len(self.files) == 1}

    def manifest(self) -> list[dict[str, Any]]:
        return [
            {**file.record(), "rows": sum(one.batch_rows)} for file, one in zip(self.files, self._outlines, strict=True)
        ]

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for number, (file, outline) in enumerate(zip(self.files, self._outlines, strict=True)):
            wanted = range(len(outline.batch_rows) if could_match(number, lambda _: None) else 0)
            for batches, rows in runs_of(outline.batch_rows, wanted, 2**62 if outline.is_stream else most_rows):
                read = partial(_read, file, outline._replace(batch_rows=[]), batches)
                yield Piece(file.name, rows.start, len(rows), read, self.dialect, self.partitions.of_file(number))


def _batches(stream: Any, is_stream: bool, fields: list[int], numbers: range | None) -> Iterator[pa.RecordBatch]:
    stream.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields or [0], use_threads=False)
    if is_stream:
        return iter(pa.ipc.open_stream(stream, options=options))
    reader = pa.ipc.open_file(stream, options=options)
    return map(reader.get_batch, range(reader.num_record_batches) if numbers is None else numbers)


def _outline(stream: Any) -> _Outline:
    is_stream = stream.read(len(FILE_MAGIC)) != FILE_MAGIC
    stream.seek(0)
    schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream).schema
    # Only a batch itself tells its length, so its narrowest column is read.
    narrowest = [position for position, kind in enumerate(schema.types) if pa.types.is_primitive(kind)][:1]
    return _Outline(schema, [rows.num_rows for rows in _batches(stream, is_stream, narrowest, None)], is_stream)


def _read(file: File, outline: _Outline, numbers: range, request: Request) -> Iterator[pa.RecordBatch]:
    wanted = set(spelled_as_in(outline.schema.names, request.columns))
    fields = [position for position, name in enumerate(outline.schema.names) if name in wanted]
    for rows in file.read(lambda stream: _batches(stream, outline.is_stream, fields, numbers)):
        yield from sliced(select_columns(rows, request.columns), request.batch_rows)
