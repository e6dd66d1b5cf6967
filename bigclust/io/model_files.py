"""Reads and writes a saved model, which is `model.json` and its arrays. Nothing is pickled."""

import hashlib
import io
import json
import re
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError, RunError
from bigclust.core.paged_table import PagedTable
from bigclust.io.checksums import damaged, read_document, sealed
from bigclust.io.locations import Location
from bigclust.io.overlap import check_outside_results
from bigclust.io.paged_table_files import read_paged_table, write_paged_table

_KEYS = "format_version", "arrays", "method", "parameters", "preparation", "model", "training"
_MARKS = "bigclust", "preparation"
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
    text = json.dumps(sealed({"arrays": name, "bulk": list(tables), **description}), indent=1, allow_nan=False)
    (folder / name).write(packed.getvalue())
    (folder / ".model.json").write(text.encode())
    (folder / ".model.json").move_to(folder / "model.json")
    for found in filter(None, map(_ARRAY_FILE.fullmatch, folder.names())):
        if found[0] != name and found[1] not in tables:
            folder.fs.rm_file((folder / found[0]).path)


def check_replaceable(folder: Location) -> None:
    """Raise unless saving a model in `folder` would lose nothing but an earlier saved model."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder.shown} is a file, and a model needs a folder.")
    if (folder / "run.json").exists():
        raise InputError(
            f"{folder.shown} belongs to a result, whose labels go with its own model. Choose another folder."
        )
    check_outside_results(folder)
    if (file := folder / "model.json").exists() and b'"bigclust"' not in file.read():
        raise InputError(f"{file.shown} was not written by bigclust. Choose another folder.")


def read_model(location: Location) -> tuple[dict[str, Any], dict[str, Array | PagedTable]]:
    """Return the description and the arrays of a saved model, or of the model in a finished result folder."""
    if (location / ".bigclust/swap.json").exists() and not (location / "run.json").exists():
        raise RunError(f"The result in {location.shown} is being replaced. If that run was killed, run it again.")
    has_own = (location / "run.json").exists() and (location / "model/model.json").exists()
    folder = location / "model" if has_own else location  # Labels may have been written beside a saved model.
    if not (folder / "model.json").exists():
        raise InputError(f"{location.shown} is neither a saved model nor a finished result with one.")
    description = read_document(folder / "model.json", _MARKS, _KEYS)
    file = folder / description["arrays"]
    if not file.exists():
        raise damaged(folder, f"it lacks {file.name}")
    if file.name != f"arrays-{_digest(content := file.read())}.npz":
        raise damaged(file)
    tables = {name: read_paged_table(folder, name) for name in description.get("bulk", ())}
    return description, {**np.load(io.BytesIO(content)), **tables}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
