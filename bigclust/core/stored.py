"""Serialises models to JSON and plain arrays, and back, without pickle."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.paged_table import PagedTable

Class = TypeVar("Class", bound=type)

UNSAVED = {"saved": False}
SAVED_IF_SET = {"saved": "if set"}
"""These are metadata for the fields of a `stored` class, which describes them."""

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}
_KEYS: dict[type, dict[str, str]] = {}


def stored(name: str, **keys: str) -> Callable[[Class], Class]:
    """Register a dataclass for saving. `name`, and the keys and order of the fields, are part of the stored format.

    A field is stored under its own name, unless `keys` maps it to the name that it had when it was first released. A
    field with `metadata=UNSAVED` is not saved, and has its default after loading. One with `metadata=SAVED_IF_SET` is
    left out at its default, so that adding it to a class does not change the digests of released models.
    """

    def register(cls: Class) -> Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        _KEYS[cls] = {field: key for base in cls.__mro__[1:] for field, key in _KEYS.get(base, {}).items()} | keys
        return cls

    return register


def encode(value: Any, arrays: dict[str, Array | PagedTable]) -> Any:
    """Return `value` in a form that JSON can hold, and move its arrays into `arrays`."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"$items": encode(list(value.items()), arrays)}
    if type(value) in _NAMES:
        names = [field.name for field in dataclasses.fields(value) if _is_saved(field, getattr(value, field.name))]
        keys = _KEYS[type(value)]
        fields = {keys.get(name, name): encode(getattr(value, name), arrays) for name in names}
        return {"$class": _NAMES[type(value)], **fields}
    if isinstance(value, PagedTable):
        arrays[value.name] = value
        return {"$array": value.name}
    if hasattr(value, "tocsr"):
        csr = value.tocsr()
        return {"$csr": encode([csr.data, csr.indices, csr.indptr, csr.shape], arrays)}
    if hasattr(value, "__array__"):
        if (array := np.asarray(value)).dtype.hasobject:
            return encode(array.tolist(), arrays)
        arrays[name := f"array{len(arrays)}"] = array
        return {"$array": name}
    raise InputError(f"A model cannot be saved with {value!r} in it: only numbers, text and arrays can be.")


def _is_saved(field: dataclasses.Field[Any], value: Any) -> bool:
    return field.metadata != UNSAVED and not (field.metadata == SAVED_IF_SET and value is field.default)


def decode(value: Any, arrays: Mapping[str, Array | PagedTable]) -> Any:
    """Reverse `encode`. Both lists and tuples are decoded as tuples."""
    match value:
        case list():
            return tuple(decode(item, arrays) for item in value)
        case {"$float": text}:
            return float(text)
        case {"$array": name}:
            return arrays[name]
        case {"$csr": parts}:
            from scipy import sparse

            *parts, shape = decode(parts, arrays)
            return sparse.csr_array(tuple(parts), shape=shape)
        case {"$items": items}:
            return dict(decode(items, arrays))
        case {"$class": name, **fields}:
            names = {key: field for field, key in _KEYS[_CLASSES[name]].items()}
            values = {names.get(str(key), str(key)): decode(item, arrays) for key, item in fields.items()}
            return _CLASSES[name](**values)
    return value
