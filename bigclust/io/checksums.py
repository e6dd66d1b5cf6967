"""Checksums of the JSON documents that bigclust stores: `model.json`, `run.json` and a dataset's record."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from bigclust.core.errors import InputError
from bigclust.io.locations import Location

FORMAT_VERSION = 2
DATASET_RECORD = "_bigclust.json"


def digest(value: Any) -> str:
    """Return the SHA-256 of a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def sealed(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the document as it will read back, with its format version and a checksum."""
    content = json.loads(json.dumps({**document, "format_version": FORMAT_VERSION}))
    content.pop("checksum", None)
    return content | {"checksum": digest(content)[:32]}


def read_document(file: Location, marks: Collection[str], required: Collection[str]) -> dict[str, Any]:
    """Read a document, which is taken for bigclust's own if it has any of the keys in `marks`.

    Version 1 had no checksum, so only its `required` keys can be checked.
    """
    try:
        document = json.loads(file.read())
    except ValueError as error:
        raise InputError(f"{file.shown} is damaged, or was not written by bigclust: {error}.") from None
    if not isinstance(document, dict) or document.keys().isdisjoint(marks):
        raise InputError(f"{file.shown} was not written by bigclust. Choose another folder.")
    if (version := document.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{file.shown} has format version {version}, and this bigclust reads 1 to {FORMAT_VERSION}.")
    if absent := [key for key in required if key not in document]:
        raise damaged(file, f"it lacks {absent[0]!r}")
    if (version > 1 or "checksum" in document) and sealed(document) != document:
        raise damaged(file)
    return document


def damaged(file: Location, why: str = "it does not match its checksum") -> InputError:
    return InputError(f"{file.shown} is damaged: {why}. Restore it from a copy, or make it again in a new folder.")
