"""Publishes an output folder, so that it holds a whole result or none.

A result is built in a hidden staging folder. A note of the swap to come is then written, from which any later run can
finish that swap. The folder's record is the first file to go, and the last to arrive.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from bigclust import __version__
from bigclust.core.errors import InputError, RunError
from bigclust.io.checksums import sealed
from bigclust.io.locations import Location, for_each_file
from bigclust.io.overlap import check_outside_results
from bigclust.io.retries import redact
from bigclust.store.digests import damaged_files, digests_of
from bigclust.store.lease import Lease
from bigclust.store.records import DATASET, RESULT, OutputKind, files_under, is_whole, read_record

_SWAP = "swap.json"
_TABLE_LOG = "labels/_delta_log"
_CHECKPOINTS = "checkpoints"
_FILES_BETWEEN_CHECKS = 1000


class Publisher:
    """An output folder that this run holds the lease on. Get one from `claim`."""

    def __init__(self, location: Location, kind: OutputKind, lease: Lease) -> None:
        self.location, self.lease, self._kind = location, lease, kind
        self._work = kind.work_folder(location)
        self.is_watched = True
        """Whether someone will see an error. If so, bad input need leave no trace in a folder that has no result."""
        self.stage = (self._work / f"stage-{lease.token}")._replace(shown=location.shown)
        self.checkpoints = self._work / _CHECKPOINTS
        self._finish_swap()
        self._clear(keep=_CHECKPOINTS)
        self.earlier = read_record(location, kind)
        self.stage.make_folder()
        if kind is DATASET:
            self.check_free(location.names())

    def visibility_check(self) -> Callable[[], bool]:
        """Return a function that tells whether the process that calls it can see this folder."""
        return self.lease.file.exists

    def damaged_files(self) -> set[str]:
        """Return the files of the earlier result that are missing or damaged."""
        return damaged_files(self.location, self.earlier, self._kind.record) if self.earlier else set()

    def check_free(self, names: Sequence[str]) -> None:
        """Raise if any file at or under these names is not bigclust's own, since no such file is ever replaced."""
        ours = {self._kind.record, *(self.earlier["files"] if self.earlier else ())}
        wanted = set(names)
        found = {name for name in files_under(self.location, names) if {name, name.partition("/")[0]} & wanted}
        if foreign := found - ours:
            raise InputError(f"{(self.location / min(foreign)).shown} was not written by bigclust. Move it away.")

    def publish(self, record: Mapping[str, Any], kept: Sequence[str] = ()) -> dict[str, Any]:
        """Replace the earlier result, except for its `kept` files, with all that is staged. Return the full record."""
        self.lease.confirm()
        staged = self.stage.files()
        commits = [name for name in staged if name.startswith(_TABLE_LOG)]
        self.check_free(self.location.names() if self._kind is DATASET else staged)
        earlier = self.earlier.get("digests", {}) if self.earlier else {}
        digests = {name: earlier[name] for name in kept if name in earlier}
        digests |= digests_of(self.stage, always_read=self._kind is RESULT and self.location.is_local)
        files = sorted({*staged, *kept} - set(commits))  # A table's log is its readers' and its maintainers' too.
        digests = {name: digests[name] for name in files if name in digests}
        record = sealed({**record, "bigclust": __version__, "files": files, "digests": digests})
        (self.stage / self._kind.record).write(json.dumps(record, indent=1).encode())
        if self.location.is_local:
            for_each_file(_flush, [(self.stage / name).path for name in (*staged, self._kind.record)])
        removed = set(self.earlier["files"] if self.earlier else ()) - set(record["files"])
        if commits and (self.location / _TABLE_LOG).names():  # Readers of earlier versions need these until a vacuum.
            removed = {name for name in removed if not name.startswith("labels/")}
        self.lease.confirm()
        (self._work / _SWAP).write(
            json.dumps({"stage": self.stage.name, "add": staged, "remove": sorted(removed)}).encode()
        )
        self._finish_swap()
        return record

    def clean_up(self, *, succeeded: bool) -> None:
        """Clear the staging folder. After a failure, whatever lets the next run resume stays."""
        self.lease.confirm()
        if _SWAP not in self._work.names():
            self._clear(keep=None if succeeded else _CHECKPOINTS)

    def _finish_swap(self) -> None:
        """Carry out the swap that the note describes. Every step of it can be repeated."""
        if _SWAP not in self._work.names():
            return
        with suppress(json.JSONDecodeError):  # The note itself was cut short, so the swap never began.
            swap = json.loads((self._work / _SWAP).read())
            if self._kind.record in (waiting := set((stage := self._work / swap["stage"]).files())):
                is_renamed = self._kind is DATASET and self.location.is_local
                self._swap_folders(stage) if is_renamed else self._swap_files(stage, swap, waiting)
        (self._work / _SWAP).remove()

    def _swap_folders(self, stage: Location) -> None:
        """Other programs read a dataset without its record, so half of one could pass for the whole."""
        with suppress(FileNotFoundError):
            self.location.move_to(self._work / f"earlier-{self.lease.token}")
        stage.move_to(self.location)

    def _swap_files(self, stage: Location, swap: Mapping[str, Any], waiting: set[str]) -> None:
        self._remove(self._kind.record)
        self._in_batches(self._remove, swap["remove"])
        for is_log in False, True:  # A commit must follow the files that it adds.
            names = [name for name in swap["add"] if name in waiting and name.startswith(_TABLE_LOG) == is_log]
            self._in_batches(partial(self._bring, stage), names)
        if not is_whole(self.location, swap["add"]):
            (self._work / _SWAP).remove()
            raise RunError(f"Files vanished from {stage.shown} before they were published.")
        self._bring(stage, self._kind.record)
        self._prune(swap["remove"])

    def _prune(self, removed: Sequence[str]) -> None:
        """Remove the folders that the swap has left empty."""
        for folder in {name.rpartition("/")[0] for name in removed if "/" in name and self.location.is_local}:
            with suppress(OSError):  # It is not empty.
                os.removedirs((self.location / folder).path)

    def _in_batches(self, action: Callable[[str], None], names: Sequence[str]) -> None:
        for first in range(0, len(names), _FILES_BETWEEN_CHECKS):
            self.lease.confirm()
            for_each_file(action, names[first : first + _FILES_BETWEEN_CHECKS], self.location.is_local)

    def _bring(self, stage: Location, name: str) -> None:
        source, target = stage / name, self.location / name
        # On an object store, the staged copy goes later, with its folder.
        source.move_to(target) if target.is_local else source.copy_to(target)

    def _remove(self, name: str) -> None:
        if ".." in name.split("/"):
            raise InputError(f"{self.location.shown}/{self._kind.record} lists {name!r}, which is outside the result.")
        with suppress(FileNotFoundError):
            self.location.fs.rm_file((self.location / name).path)

    def _clear(self, keep: str | None) -> None:
        for name in self._work.names():
            if name != keep and (not name.startswith("run-") or name.endswith(".new")):
                with suppress(OSError):  # A dead run's last task may still be writing there.
                    (self._work / name).remove()


@contextmanager
def claim(location: Location, kind: OutputKind = RESULT) -> Iterator[Publisher]:
    """Hold an output folder for this run alone.

    Open the engine inside the block, so that its tasks have stopped before what they wrote is cleared away.
    """
    if (existed := location.exists()) and not location.is_folder():
        raise InputError(f"{location.shown} is a file that was not written by bigclust, and the output needs a folder.")
    if kind.record not in location.names():
        check_outside_results(location)
    lease = Lease(work := kind.work_folder(location), location.shown)
    publisher, failure, succeeded = None, None, False
    try:
        yield (publisher := Publisher(location, kind, lease))
        succeeded = True
    except BaseException as error:
        is_news = publisher and (publisher.earlier or not publisher.is_watched)
        if kind is RESULT and (is_news or not isinstance(error, InputError)):
            failure = redact(str(error)) or type(error).__name__
        raise
    finally:
        if publisher:
            with suppress(Exception):  # The next run clears what this one cannot.
                publisher.clean_up(succeeded=succeeded)
        lease.release(failure)
        for empty in [work, *([] if existed else [location])] if location.is_local else []:
            with suppress(OSError):
                os.rmdir(empty.path)


def finish_interrupted_swap(location: Location) -> bool:
    """Complete the result that a killed run had begun to publish, and return whether there was one."""
    if not (RESULT.work_folder(location) / _SWAP).exists():
        return False
    with claim(location):
        return True


def record_failure(location: Location, error: InputError) -> None:
    """Let `status` show that a run failed before it could claim a folder that holds a result."""
    with suppress(InputError, RunError, OSError):
        if (location / RESULT.record).exists():
            with claim(location):
                raise error


def _flush(path: str) -> None:
    """Without this, a power cut could leave the record beside empty files."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())
