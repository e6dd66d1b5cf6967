"""Turns settings into what may be stored: plain JSON values, with no credentials in any URL."""

import json
import os
from collections.abc import Mapping
from typing import Any

from bigclust.io.retries import redact


def redacted(value: Any) -> Any:
    """Remove the credentials from a URL, or from each one among a mapping's values."""
    if isinstance(value, Mapping):
        return {key: redacted(inner) for key, inner in value.items()}
    return redact(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def plain(value: Any) -> Any:
    """Return the value as JSON would give it back. Arrays and sets become lists, and other objects text."""

    def convert(other: Any) -> Any:
        if isinstance(other, set | frozenset):
            return sorted(other, key=str)
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return json.loads(json.dumps(redacted(value), default=convert))
