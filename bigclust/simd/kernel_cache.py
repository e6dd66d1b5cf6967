"""Keeps compiled kernels on disk, each in a file that is named by everything on which its machine code depends.

Numba's own cache sees a change only in a kernel's own file, shares one index between processors, fails on a damaged
file, and does not read a folder that it cannot write to. This one has no index, so writers cannot disturb each other.
"""

import os
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)|^import ([\w.]+)", re.MULTILINE)
CHECKSUM_BYTES = sha256().digest_size
_STALE_SECONDS = 7 * 86_400
"""How long the code of other sources is kept, since two installations may share a folder."""


class KernelCache(NullCache):
    """The cache of one kernel, in the form that Numba's dispatcher expects."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = re.sub(r"[^\w.]", "", f"{function.__module__}.{function.__qualname__}")
        # The sources are read now, as an upgrade may replace them before the kernel is first called.
        self.prefix = f"{self.name}-{_sources_digest(function.__module__)}"

    def read(self, signature: Any, codegen: Any) -> bytes | None:
        """Return the saved code, or None if it is absent or damaged."""
        name = self._file_name(signature, codegen)
        for folder in cache_folders():
            with suppress(OSError):
                content = (folder / name).read_bytes()
                if content[:CHECKSUM_BYTES] == _checksum(name, code := content[CHECKSUM_BYTES:]):
                    return code
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None. Numba then compiles it, and saves it over any damaged file."""
        context.refresh()
        code = self.read(signature, context.codegen())
        return code and CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save the code in the first folder that takes it. A job does not fail for want of a cache."""
        if compiled.library.has_dynamic_globals:  # It holds addresses that are valid only in this process.
            return
        name, code = self._file_name(signature, compiled.codegen), dumps(compiled._reduce())
        for folder in cache_folders():
            with suppress(OSError):
                _write_atomically(folder / name, _checksum(name, code) + code)
                self._remove_stale(folder)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        libraries = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
        options = numba.config.BOUNDSCHECK, numba.config.OPT
        return f"{self.prefix}-{_digest(str(signature), codegen.magic_tuple(), libraries, options)}.nbc"

    def _remove_stale(self, folder: Path) -> None:
        for file in folder.glob(f"{self.name}-*"):
            with suppress(OSError):
                if not file.name.startswith(self.prefix) and time.time() - file.stat().st_mtime > _STALE_SECONDS:
                    file.unlink()


def cache_folders() -> list[Path]:
    """Return the folders that may hold kernels, in order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "bigclust")]
    return [Path(__file__).parent / "__pycache__" / "kernels", Path(user_cache_dir("bigclust", False), "kernels")]


@cache
def _sources_digest(module: str) -> str:
    """Digest a module and all that it imports from its package, which is all that its kernels can inline."""
    package, found, waiting = module.partition(".")[0], set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= {other for other in _imports(name) if other.partition(".")[0] == package} - found
    return _digest(*map(_source, sorted(found)))


def _imports(module: str) -> Iterator[str]:
    """Yield the modules that a module imports at its top level. Parsing it properly would slow every start."""
    for origin, members, whole in _IMPORT.findall(_source(module)):
        names = whole, origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))
        yield from (name for name in names if name in sys.modules)


@cache
def _source(module: str) -> str:
    loaded: Any = sys.modules[module]
    file = getattr(loaded, "__file__", None)
    return loaded.__loader__.get_data(file).decode("latin-1") if file else ""


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:20]


def _checksum(name: str, code: bytes) -> bytes:
    return sha256(name.encode() + code).digest()


def _write_atomically(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{uuid4().hex}")
    try:
        partial.write_bytes(content)
        os.replace(partial, file)
    finally:
        partial.unlink(missing_ok=True)
