"""Spills the objects that do not fit in memory to local disk."""

import mmap
import pickle
import shutil
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any, NamedTuple

_ALIGNMENT = 64
# Spilling stops when less than this fraction of the disk, or this many bytes if that is less, would be free.
_RESERVED_FRACTION = 0.05
_MAX_RESERVED_BYTES = 4 * 10**9


class _ScratchFile:
    """An unnamed temporary file, which the system reclaims however the process ends."""

    def __init__(self, folder: str) -> None:
        self.handle: IO[bytes] = tempfile.TemporaryFile(prefix="bigclust-", dir=folder)  # noqa: SIM115
        self.end = 0
        self.lock = threading.Lock()

    def __del__(self) -> None:
        with suppress(OSError, AttributeError):  # On a full disk, closing fails as it flushes the buffer.
            self.handle.close()


class Slot(NamedTuple):
    """The location of a spilled object. Its arrays are on disk, and the rest is `pickled` in memory."""

    file: _ScratchFile
    offset: int
    capacity: int
    pickled: bytes
    extents: list[tuple[int, int]]


class Scratch:
    """Writes objects to unnamed files in a folder. `read_slot` loads them again."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files: dict[int, _ScratchFile] = {}  # Each thread has its own file, so writers do not block each other.

    def write(self, value: Any, over: Slot | None = None) -> Slot | None:
        """Store `value`, reusing the slot `over` if it fits there. Return None if the disk has no room."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        views, extents, size = [buffer.raw() for buffer in buffers], [], 0
        for view in views:
            extents.append((size, size + len(view)))
            size += -(-len(view) // _ALIGNMENT) * _ALIGNMENT
        try:
            place = over[:3] if over and over.capacity >= size else self._allocate(size)
            if place is None:
                return None
            file, offset, capacity = place
            with file.lock:
                for view, (first, _) in zip(views, extents, strict=True):
                    file.handle.seek(offset + first)
                    file.handle.write(view)
                file.handle.flush()
        except OSError:
            return None
        return Slot(file, offset, capacity, pickled, extents)

    def _allocate(self, size: int) -> tuple[_ScratchFile, int, int] | None:
        disk = shutil.disk_usage(self._folder)
        # Leave some room, as the result may be written to the same disk.
        if disk.free - size < min(_RESERVED_FRACTION * disk.total, _MAX_RESERVED_BYTES):
            return None
        if (thread := threading.get_ident()) not in self._files:
            self._files[thread] = _ScratchFile(self._folder)
        file, page = self._files[thread], mmap.ALLOCATIONGRANULARITY
        offset, capacity = file.end, -(-size // page) * page
        file.end += capacity
        return file, offset, capacity


def read_slot(slot: Slot, *, writable: bool) -> Any:
    """Load an object. Unless `writable`, its arrays are memory-mapped, so only the pages that are used are read."""
    size = max((last for _, last in slot.extents), default=0)
    if writable or not size:
        memory = memoryview(bytearray(size))
        with slot.file.lock:
            slot.file.handle.seek(slot.offset)
            slot.file.handle.readinto(memory)  # type: ignore[attr-defined]
    else:
        descriptor = slot.file.handle.fileno()
        memory = memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, offset=slot.offset))
    return pickle.loads(slot.pickled, buffers=[memory[first:last] for first, last in slot.extents])
