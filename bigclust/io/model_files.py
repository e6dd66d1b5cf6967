"""A saved model on disk: `model.json` and its arrays, with no pickle."""

import hashlib
import io
import json
import re
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.paged_table import PagedTable
from bigclust.io.files import Location, with_retries
from bigclust.io.paged_table_files import read_bulk, write_bulk

FORMAT_VERSION = 2
_ARRAYS = re.compile(r"((?:arrays|bulk-\w+)-[0-9a-f]{16})\.(npz|parquet)")


def write_model(folder: Location, description: dict[str, Any], arrays: dict[str, Array | PagedTable]) -> None:
    """The arrays are named by their content, so an earlier model stays whole until `model.json` is replaced."""
    packed, bulky = io.BytesIO(), {key: value for key, value in arrays.items() if isinstance(value, PagedTable)}
    np.savez(
        packed, allow_pickle=False, **{key: value for key, value in arrays.items() if isinstance(value, np.ndarray)}
    )
    for bulk in bulky.values():
        write_bulk(folder, bulk)
    name = f"arrays-{_digest(packed.getvalue())}.npz"
    contents = {"format_version": FORMAT_VERSION, "arrays": name, "bulk": list(bulky)}
    text = json.dumps({**contents, **description}, indent=1, allow_nan=False)
    fs = folder.fs
    (folder / name).write(packed.getvalue())
    (folder / ".model.json").write(text.encode())
    (folder / ".model.json").move_to(folder / "model.json")
    for path in fs.ls(folder.path, detail=False):
        if (found := _ARRAYS.fullmatch(path.rpartition("/")[2])) and found[0] != name and found[1] not in bulky:
            fs.rm_file(path)


def read_model(location: Location) -> tuple[dict[str, Any], dict[str, Array | PagedTable]]:
    """From a saved model, or from a finished result folder."""
    fs = location.fs
    folder = location / "model" if (location / "run.json").exists() else location
    if not (folder / "model.json").exists():
        raise InputError(f"{location.shown} is neither a saved model nor a finished result with one.")
    description = with_retries(
        lambda: json.loads(fs.cat_file((folder / "model.json").path)), f"{folder.shown}/model.json"
    )
    version = description.get("format_version") if isinstance(description, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder.shown} has format version {version}, and this bigclust reads versions 1 to {FORMAT_VERSION}."
        )
    file = folder / description["arrays"]
    arrays = with_retries(lambda: dict(np.load(io.BytesIO(fs.cat_file(file.path)))), file.shown)
    return description, arrays | {name: read_bulk(folder, name) for name in description.get("bulk", ())}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
