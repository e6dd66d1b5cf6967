"""Packs a stored object into one array, so that thousands of small models can share a file. Nothing is pickled."""

import io
import json
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.paged_table import PagedTable
from bigclust.core.stored import decode, encode


def pack(value: Any) -> Array:
    """Return a line of JSON and then each array in NumPy's format, as 64-bit words, which Parquet stores unpadded."""
    found: dict[str, Any] = {}
    description = encode(value, found)
    tables = {
        name: (table.title, encode(list(table), found))
        for name, table in list(found.items())
        if isinstance(table, PagedTable)
    }
    names, stream = [name for name in found if name not in tables], io.BytesIO()
    stream.write(json.dumps([description, names, tables]).encode() + b"\n")
    for name in names:
        np.save(stream, found[name], allow_pickle=False)
    return np.frombuffer(stream.getvalue() + bytes(-stream.tell() % 8), np.int64)


def unpack(words: Array) -> Any:
    stream = io.BytesIO(words.tobytes())
    description, names, tables = json.loads(stream.readline())
    found: dict[str, Any] = {name: np.load(stream) for name in names}
    for name, (title, pages) in tables.items():
        found[name] = PagedTable(title, [partial(dict, page) for page in decode(pages, found)])
    return decode(description, found)
