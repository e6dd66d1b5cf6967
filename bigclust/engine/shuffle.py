"""A shuffle store in a folder, for values that pass the memory budget or must reach other processes."""

import os
import pickle
import shutil
import socket
import struct
import weakref
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask
import fsspec
import locket

from bigclust.core.errors import RunError
from bigclust.core.safe_pickle import load_data
from bigclust.core.shuffle import ShuffleStore
from bigclust.engine.resources import scratch_folder

SHARED_DIRECTORY = "bigclust.shared-directory"
_OFFSET = struct.calcsize("q")
_PREFIX = f"bigclust-{socket.gethostname()}-"  # Not every shared disk shows one machine's locks to another.
_LOCK = "lock"


class FolderShuffleStore(ShuffleStore):
    """Writes a file for each `put`: the offsets of its values, the values, and a checksum."""

    is_in_memory = False

    def __init__(self, durable_folder: str | None = None) -> None:
        """Use a `durable_folder`, which the caller must remove, or else a temporary one."""
        self.is_durable = durable_folder is not None
        url = durable_folder or dask.config.get(SHARED_DIRECTORY, None) or scratch_folder()
        self._fs, self.parent = fsspec.core.url_to_fs(url)
        self._folder = self.parent if durable_folder else f"{self.parent}/{_PREFIX}{uuid4().hex}"
        if not self._fs.async_impl:  # On an object store, this would create a mistyped bucket.
            self._fs.makedirs(self._folder, exist_ok=True)
        if not durable_folder:
            self._remove_when_unreferenced()
        self.put(("mark", 0))

    def is_visible(self) -> bool:
        """Return whether the calling process can see this store."""
        return ("mark", 0) in self

    def __contains__(self, name: tuple[str, int]) -> bool:
        return self._fs.exists(self._path(name))

    def put(self, name: tuple[str, int], *values: Any) -> None:
        pickles = [pickle.dumps(value, protocol=5) for value in values]
        offsets = list(accumulate(map(len, pickles), initial=_OFFSET * (len(values) + 1)))
        contents = [struct.pack(f"<{len(offsets)}q", *offsets), *pickles]
        checksum = reduce(lambda crc, content: zlib.crc32(content, crc), contents, 0) if self.is_durable else 0
        try:
            with self._fs.open(self._path(name), "wb") as file:
                for content in *contents, checksum.to_bytes(4):
                    file.write(content)
        except OSError as error:
            raise RunError(f"Cannot write to {self.parent}: {error}. {SHARED_DIRECTORY} moves it.") from error

    def get(self, name: tuple[str, int], position: int = 0) -> Any:
        with self._fs.open(self._path(name), "rb", cache_type="none") as file:
            file.seek(_OFFSET * position)
            first, last = struct.unpack("<2q", file.read(2 * _OFFSET))
            file.seek(first)
            return (load_data if self.is_durable else pickle.loads)(file.read(last - first))

    def entries(self) -> list[str]:
        return os.listdir(self._folder)

    def is_intact(self, entries: Sequence[str]) -> bool:
        with suppress(OSError):
            contents = (Path(self._folder, name).read_bytes() for name in entries)
            return all(zlib.crc32(memoryview(content)[:-4]).to_bytes(4) == content[-4:] for content in contents)
        return False

    def _remove_when_unreferenced(self) -> None:
        """Lock the folder for as long as this object lives, and then remove it."""
        held = ExitStack()
        held.enter_context(suppress(OSError))
        held.callback(self._fs.rm, self._folder, recursive=True)
        weakref.finalize(self, held.close)
        if getattr(self._fs, "local_file", False):
            self._fs.chmod(self._folder, 0o700)
            with suppress(OSError):  # Where nothing can be locked, nothing is reclaimed either.
                held.enter_context(locket.lock_file(f"{self._folder}/{_LOCK}", timeout=0))
                _reclaim_beside(Path(self._folder))

    def _path(self, name: tuple[str, int]) -> str:
        return f"{self._folder}/{name[0]}-{name[1]}"


def _reclaim_beside(own: Path) -> None:
    """Remove the stores of this user's killed processes. A store is locked before it is marked, and while it lives."""
    for mark in list(own.parent.glob(f"{_PREFIX}{'?' * 32}/mark-0")):
        with suppress(OSError, locket.LockError):
            if mark.parent.lstat().st_uid == own.stat().st_uid:
                with locket.lock_file(str(mark.parent / _LOCK), timeout=0):
                    shutil.rmtree(mark.parent)
