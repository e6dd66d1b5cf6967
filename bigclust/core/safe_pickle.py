"""Reads pickles from a folder that others may write to. They can build data, but call nothing else."""

import io
import pickle
from typing import Any

_LAYERS = (
    "simd",
    "core",
    "centroids",
    "distances",
    "graph",
    "groups",
    "methods",
    "neighbours",
    "prepare",
    "scores",
    "selection",
)
_DATA_MODULES = (*(f"bigclust.{layer}." for layer in _LAYERS), "scipy.sparse.")
_DATA_NAMES = {
    "builtins": {"range", "slice", "set", "frozenset", "complex", "bytearray"},
    "collections": {"Counter"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _DATA_NAMES.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(_DATA_MODULES) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def load_data(content: bytes) -> Any:
    """Unpickle arrays and bigclust's own data classes, and raise `UnpicklingError` for anything else."""
    return _DataOnly(io.BytesIO(content)).load()
