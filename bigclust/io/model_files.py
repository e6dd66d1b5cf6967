"""Reads and writes a saved model, which is `model.json` and its arrays. Nothing is pickled."""

import hashlib
import io
import json
import re
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.paged_table import PagedTable
from bigclust.io.locations import Location
from bigclust.io.paged_table_files import read_paged_table, write_paged_table
from bigclust.io.retries import with_retries

FORMAT_VERSION = 2
_ARRAY_FILE = re.compile(r"((?:arrays|bulk-\w+)-[0-9a-f]{16})\.(npz|parquet)")


def write_model(folder: Location, description: dict[str, Any], arrays: dict[str, Array | PagedTable]) -> None:
    """Save a model atomically.

    Array files are named by content, so an earlier model is valid until `model.json` is replaced.
    """
    packed, tables = io.BytesIO(), {key: value for key, value in arrays.items() if isinstance(value, PagedTable)}
    np.savez(
        packed, allow_pickle=False, **{key: value for key, value in arrays.items() if isinstance(value, np.ndarray)}
    )
    for table in tables.values():
        write_paged_table(folder, table)
    name = f"arrays-{_digest(packed.getvalue())}.npz"
    contents = {"format_version": FORMAT_VERSION, "arrays": name, "bulk": list(tables)}
    text = json.dumps({**contents, **description}, indent=1, allow_nan=False)
    fs = folder.fs
    (folder / name).write(packed.getvalue())
    (folder / ".model.json").write(text.encode())
    (folder / ".model.json").move_to(folder / "model.json")
    for path in fs.ls(folder.path, detail=False):
        if (found := _ARRAY_FILE.fullmatch(path.rpartition("/")[2])) and found[0] != name and found[1] not in tables:
            fs.rm_file(path)


def read_model(location: Location) -> tuple[dict[str, Any], dict[str, Array | PagedTable]]:
    """Return the description and the arrays of a saved model, or of the model in a finished result folder."""
    folder = location / "model" if (location / "run.json").exists() else location
    if not (folder / "model.json").exists():
        raise InputError(f"{location.shown} is neither a saved model nor a finished result with one.")
    file = folder / "model.json"
    description = with_retries(lambda: json.loads(file.fs.cat_file(file.path)), file.shown)
    version = description.get("format_version") if isinstance(description, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder.shown} has format version {version}, and this bigclust reads versions 1 to {FORMAT_VERSION}."
        )
    file = folder / description["arrays"]
    arrays = with_retries(lambda: dict(np.load(io.BytesIO(file.fs.cat_file(file.path)))), file.shown)
    return description, arrays | {name: read_paged_table(folder, name) for name in description.get("bulk", ())}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
