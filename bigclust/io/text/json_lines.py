"""JSON Lines: one object on each line."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json

from bigclust.core.errors import InputError
from bigclust.core.source import spelled_as_in
from bigclust.io.columns.types import kind_of
from bigclust.io.files import File
from bigclust.io.text.compression import decompressed, first_lines
from bigclust.io.text.source import TextSource

_HEAD_BYTES = 2**16
_BATCH_BYTES = 2**22
_LONGEST_LINE = 2**27
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class JsonLinesFile(NamedTuple):
    file: File
    first_rows: pa.RecordBatch

    @property
    def names(self) -> list[str]:
        return self.first_rows.schema.names

    def batches(self, tell: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        """Yield the objects as rows. Each batch has the types that its own values call for."""
        return self.file.read(self._parse)

    def _parse(self, stream: Any) -> Iterator[pa.RecordBatch]:
        stream, rest, n_lines, text = decompressed(self.file, stream), b"", 0, _text_fields(self.first_rows.schema)
        while lines := rest + (more := stream.read(_BATCH_BYTES)):
            end = lines.rfind(b"\n") + 1 if more else len(lines)
            lines, rest = lines[:end], lines[end:]
            if len(rest) > _LONGEST_LINE:
                raise InputError(f"A line of {self.file.location.shown} is longer than {_LONGEST_LINE >> 20} MiB.")
            if lines and not lines.isspace():
                yield _parse_lines(self.file, lines, n_lines, text)
            n_lines += lines.count(b"\n")


class JsonLinesSource(TextSource):
    def examine(self, file: File) -> JsonLinesFile | None:
        head = first_lines(file, _HEAD_BYTES)
        return JsonLinesFile(file, _parse_lines(file, head, 0, {})[:64]) if head.strip() else None

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        """Writers leave out a key whose value is null, so a file need not show every column."""
        if not self.stored_schema:
            names = dict.fromkeys(name for survey in self.surveys for name in survey.columns)
            folded = {name.casefold(): name for name in reversed(names)}
            kept = (name for name in names if folded[name.casefold()] == name or name in self.tables[0].names)
            return {self.name: pa.schema((name, pa.string()) for name in kept)}
        schemas, known = {}, self.stored_schema.columns
        for table in self.tables:
            # Beside a key that the model has never seen, an absent one has more likely been renamed.
            has_new_keys = not set(spelled_as_in(known, table.names)) <= known.keys()
            names = dict.fromkeys([*table.names, *(() if has_new_keys else spelled_as_in(table.names, known))])
            schemas[table.file.location.shown] = pa.schema((name, pa.string()) for name in names)
        return schemas

    def _own_id_type(self, name: str) -> pa.DataType:
        kinds = {table.first_rows[name].type for table in self.tables if name in table.names} - {pa.null()}
        is_whole = self.stored_schema or self.column(name).kind == "integer"
        return pa.int64() if kinds == {pa.int64()} and is_whole else pa.string()


def holds_json_lines(head: bytes) -> bool:
    """Return whether the first line of a file is a whole JSON object."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(head.lstrip().partition(b"\n")[0]), dict)
    return False


def _text_fields(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: pa.string() for field in schema if kind_of(field.type) in ("text", "time")}


def _parse_lines(file: File, lines: bytes, n_earlier: int, text: dict[str, pa.DataType]) -> pa.RecordBatch:
    """Parse whole lines. `text` names the keys that hold strings, and gains any others that look like dates."""
    lines = lines.removeprefix(_BYTE_ORDER_MARK)
    reading = pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    try:
        rows = pa.json.read_json(
            pa.BufferReader(lines), reading, pa.json.ParseOptions(pa.schema(text) if text else None)
        )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _parse_mixed_lines(file, lines, n_earlier)
    if any(kind_of(kind) == "time" for kind in rows.schema.types):  # Arrow would guess at dates, and alter ids.
        text.update(_text_fields(rows.schema))
        return _parse_lines(file, lines, n_earlier, text)
    return pa.concat_batches(rows.to_batches())


def _parse_mixed_lines(file: File, lines: bytes, n_earlier: int) -> pa.RecordBatch:
    """Parse lines in which some key has values of several types, which Arrow refuses. Such values become text."""
    objects: list[Any] = []
    for number, line in enumerate(lines.split(b"\n"), start=n_earlier + 1):
        try:
            objects.append(json.loads(line) if line.strip() else None)
            if b"\\u" in line or b"\xed" in line:  # Python accepts half a surrogate pair, which is not text.
                json.dumps(objects[-1], ensure_ascii=False).encode()
            is_object = not line.strip() or isinstance(objects[-1], dict)
        except (ValueError, RecursionError):
            is_object = False
        if not is_object and line.startswith(b"{") and not lines.endswith(b"\n") and file.ends_with(line):
            raise file.truncated(f"line {number} is not a whole JSON object")
        if not is_object:
            raise InputError(
                f"Line {number} of {file.location.shown} is not a JSON object, as each line of JSON Lines must be."
            )
    objects = [one for one in objects if one is not None]
    keys = dict.fromkeys(key for one in objects for key in one)
    return pa.record_batch({key: _as_array([one.get(key) for one in objects]) for key in keys})


def _as_array(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array(
        [value if value is None or isinstance(value, str) else json.dumps(value) for value in values], pa.string()
    )
