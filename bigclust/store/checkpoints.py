"""Checkpoints: the results of a fit's passes, and of the driver's long steps, in order.

Training is determined by those results, so a rerun that is handed them again reaches the same state
without the passes. No method need know of it.
"""

import io
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

import dask
from dask.utils import parse_timedelta

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, Item, Stat, State
from bigclust.core.errors import RunError
from bigclust.io.locations import Location

_MOST_UNSAVED_BYTES = 2**24
_END: tuple[Any, Any] = None, None
_DATA_LAYERS = "core", "centroids", "distances", "graph", "methods", "prepare", "scores", "selection"
_DATA_MODULES = (*(f"bigclust.{layer}." for layer in _DATA_LAYERS), "scipy.sparse.")
_DATA_NAMES = {
    "builtins": {"range", "slice", "set", "frozenset", "complex", "bytearray"},
    "collections": {"Counter"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _DataOnly(pickle.Unpickler):
    """A result folder may be shared, so what is read from it can build data, but call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if name in _DATA_NAMES.get(module, ()):
            return super().find_class(module, name)
        if module.startswith(_DATA_MODULES) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


class Journal:
    """Stands in for an engine during training."""

    def __init__(self, engine: Engine, folder: Location, fingerprint: str) -> None:
        """Checkpoints with another `fingerprint` are removed."""
        self._engine, self._folder, self._prefix = engine, folder, fingerprint[:24]
        self._interval = parse_timedelta(dask.config.get("bigclust.checkpoint-interval", "15 seconds"))
        self._unsaved: list[bytes] = []
        self._n_passes, self._saved_at, self._is_on = 0, time.monotonic(), True
        for name in folder.names():
            if not name.startswith(self._prefix):
                folder.fs.rm_file((folder / name).path)
        self._earlier: Iterator[tuple[Any, Any]] | None = self._read()

    def as_engine(self) -> Engine:
        return cast(Engine, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def shelf(self, nbytes: int) -> Any:
        """Passes that fill a shelf do more than return a result, so from here on each must really run."""
        self.save()
        self._is_on = False
        return self._engine.shelf(nbytes)

    def fold(
        self,
        blocks: Blocks,
        stat: Callable[[State, Block], Stat],
        merge: Callable[[Stat, Stat], Stat],
        state: State,
        stage: str = "",
    ) -> Stat:
        work = partial(self._engine.fold, blocks, stat, merge, state, stage)
        return work() if blocks.on_driver else self.checkpointed(f"{stage} of {blocks.n_rows} x {blocks.width}", work)

    def checkpointed(self, stage: str, work: Callable[[], Item]) -> Item:
        if not self._is_on:
            return work()
        title = self._n_passes, stage
        if self._earlier:
            earlier_title, result = next(self._earlier, _END)
            if earlier_title == title:
                self._n_passes += 1
                return result
            self._stop_replaying()
        started, self._is_on = time.monotonic(), False  # A rerun that is handed this result asks for none within it.
        try:
            result = work()
        finally:
            self._is_on = True
        self._unsaved.append(pickle.dumps((title, result), protocol=5))
        self._n_passes += 1
        now = time.monotonic()
        # Save now if the next pass, being like this one, would end past the interval.
        if 2 * now - started - self._saved_at > self._interval or sum(map(len, self._unsaved)) > _MOST_UNSAVED_BYTES:
            self.save()
        return result

    def save(self) -> None:
        if self._unsaved:
            with suppress(OSError, RunError):  # A run need not fail for want of a checkpoint.
                self._file(self._n_passes - len(self._unsaved)).write(b"".join(self._unsaved))
        self._unsaved, self._saved_at = [], time.monotonic()

    def save_if_long(self) -> None:
        """Before a long stretch that is not journalled."""
        if time.monotonic() - self._saved_at > self._interval / 4:
            self.save()

    def _file(self, first_pass: int) -> Location:
        return self._folder / f"{self._prefix}-{first_pass:08d}"

    def _read(self) -> Iterator[tuple[Any, Any]]:
        """Until one is missing, cut short or unreadable."""
        names = set(self._folder.names())
        with suppress(Exception):
            while (file := self._file(first := self._n_passes)).name in names:
                stream = io.BytesIO(content := file.fs.cat_file(file.path))
                while stream.tell() < len(content):
                    with suppress(pickle.UnpicklingError, EOFError):
                        yield _DataOnly(stream).load()
                        continue
                    break
                if self._n_passes == first:
                    return

    def _stop_replaying(self) -> None:
        self._earlier = None
        for name in self._folder.names():
            if name >= self._file(self._n_passes).name:
                self._folder.fs.rm_file((self._folder / name).path)
        if self._n_passes:
            self._engine.progress.tell(f"Resumed from a checkpoint, after step {self._n_passes}.")
