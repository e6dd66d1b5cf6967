"""Checkpoints: the results of a fit's passes, and of the driver's long steps, in order.

Training is determined by those results. A rerun that is handed them again therefore reaches the same state without
doing the work, and no method needs to know of it.
"""

import pickle
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import dask
from dask.utils import parse_timedelta

from bigclust.core.engine import Checkpoints, Engine, Item, Progress
from bigclust.core.errors import InputError, RunError
from bigclust.core.safe_pickle import load_data
from bigclust.core.shuffle import ShuffleStore
from bigclust.engine.shuffle import SHARED_DIRECTORY
from bigclust.io.locations import Location

_MOST_UNSAVED_BYTES = 2**24
_HEADER = struct.Struct("<qI")
"""The length and the checksum of one step."""


class _RecordedStep(NamedTuple):
    title: str
    result: Any
    entries: list[list[str]]
    """What each store that it wrote to held afterwards."""


@contextmanager
def checkpointing(engine: Engine, folder: Location, fingerprint: str) -> Iterator[None]:
    """Within the block, replay the steps that `folder` holds for this `fingerprint`, and record all later ones."""
    engine.checkpoints = journal = _Journal(folder, fingerprint[:24], engine.progress)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, InputError):
            journal.save()
        raise
    finally:
        engine.checkpoints = Checkpoints()
    journal.save()  # Labelling may take long, and is not recorded.


class _Journal(Checkpoints):
    def __init__(self, folder: Location, prefix: str, progress: Progress) -> None:
        self._folder, self._prefix, self._progress = folder, prefix, progress
        self._interval = parse_timedelta(dask.config.get("bigclust.checkpoint-interval", "15 seconds"))
        self._unsaved: list[bytes] = []
        self._n_steps, self._n_stores, self._saved_at, self._is_within_step = 0, 0, time.monotonic(), False
        for name in folder.names():
            if not name.startswith(prefix):
                (folder / name).remove()
        self._earlier: Iterator[_RecordedStep] | None = self._read()

    def run(self, title: str, work: Callable[[], Item], writes: Sequence[ShuffleStore] = ()) -> Item:
        # A rerun that is handed the outer result asks for none of the inner ones. A lost store must be filled again.
        if self._is_within_step or not all(store.is_durable for store in writes):
            return work()
        if self._earlier:
            step = next(self._earlier, None)
            if (
                step
                and step.title == title
                and all(store.is_intact(e) for store, e in zip(writes, step.entries, strict=True))
            ):
                self._n_steps += 1
                return step.result
            self._stop_replaying()
        started, self._is_within_step = time.monotonic(), True
        try:
            result = work()
        finally:
            self._is_within_step = False
        content = pickle.dumps((title, result, [store.entries() for store in writes]), protocol=5)
        self._unsaved.append(content)
        self._n_steps += 1
        # Save now if the next step, being like this one, would end past the interval.
        is_due = 2 * time.monotonic() - started - self._saved_at > self._interval
        if is_due or sum(map(len, self._unsaved)) > _MOST_UNSAVED_BYTES:
            self.save()
        return result

    def new_store_folder(self) -> str | None:
        if self._is_within_step or not self._folder.is_local or dask.config.get(SHARED_DIRECTORY, None):
            return None
        self._n_stores += 1
        return (self._folder / f"{self._prefix}.store-{self._n_stores}").path

    def save(self) -> None:
        if self._unsaved:
            with suppress(OSError, RunError):  # A run need not fail for want of a checkpoint.
                self._file(self._n_steps - len(self._unsaved)).write_with(self._write_unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()

    def _write_unsaved(self, file: IO[bytes]) -> None:
        for content in self._unsaved:  # A step can take hundreds of megabytes, so it is not copied.
            file.write(_HEADER.pack(len(content), zlib.crc32(content)))
            file.write(content)

    def _file(self, first_step: int) -> Location:
        return self._folder / f"{self._prefix}-{first_step:08d}"

    def _read(self) -> Iterator[_RecordedStep]:
        """Yield the recorded steps, until one is missing or damaged."""
        names = set(self._folder.names())
        with suppress(InputError, RunError, pickle.UnpicklingError, struct.error, AttributeError, ImportError):
            while (file := self._file(first := self._n_steps)).name in names:
                content, position = file.read(), 0
                while position + _HEADER.size <= len(content):
                    length, checksum = _HEADER.unpack_from(content, position)
                    step = content[position + _HEADER.size :][:length]
                    if not step or zlib.crc32(step) != checksum:
                        break
                    yield _RecordedStep(*load_data(step))
                    position += _HEADER.size + length
                if self._n_steps == first:
                    return

    def _stop_replaying(self) -> None:
        self._earlier = None
        for name in self._folder.names():
            if name.startswith(f"{self._prefix}-") and name >= self._file(self._n_steps).name:
                (self._folder / name).remove()
        if self._n_steps:
            self._progress.tell(f"Resumed from a checkpoint, after step {self._n_steps}.")
