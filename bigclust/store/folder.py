"""A result folder, which holds a whole result or none.

A result is built in a hidden folder. A note of the swap to come is then written, from which any later
run can finish that swap; `run.json` is the first file to go and the last to arrive.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from bigclust.core.errors import InputError, RunError
from bigclust.io.locations import Location, for_each_file
from bigclust.io.model_files import FORMAT_VERSION
from bigclust.io.retries import redact, with_retries
from bigclust.store.lease import Lease

RECORD = "run.json"
WORK = ".bigclust"
_SWAP = "swap.json"
_CHECKPOINTS = "checkpoints"
_FILES_BETWEEN_CHECKS = 1000


def read_record(location: Location) -> dict[str, Any] | None:
    """That of the finished result at `location`, if there is one."""
    file = location / RECORD
    if RECORD not in location.names():
        return None
    record = with_retries(lambda: json.loads(file.fs.cat_file(file.path)), file.shown)
    if not isinstance(record, dict) or not {"fingerprint", "files"} <= record.keys():
        raise InputError(f"{file.shown} was not written by bigclust. Choose another folder.")
    if (version := record.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{file.shown} has format version {version}, and this bigclust reads 1 to {FORMAT_VERSION}.")
    return {"input": {"ignored_files": []}, **record}  # Version 1 said nothing of the input beyond its manifest.


def files_under(location: Location, names: Sequence[str]) -> list[str]:
    """All the files in the folder's entries that `names` start with."""
    tops = {name.partition("/")[0] for name in names} & set(location.names())
    return [f"{top}/{name}".rstrip("/") for top in tops for name in (location / top).files()]


def is_whole(location: Location, names: Sequence[str]) -> bool:
    """Whether nobody has removed any of these files."""
    return set(names) <= set(files_under(location, names))


class ResultFolder:
    """Get one from `claim`."""

    def __init__(self, location: Location, lease: Lease) -> None:
        self.location, self.lease, self._fs = location, lease, location.fs
        self._work = location / WORK
        self.is_watched = True
        """Whether someone will see an error. If so, bad input need leave no trace here."""
        self.stage = self._work / f"stage-{lease.token}"
        self.checkpoints = self._work / _CHECKPOINTS
        self._finish_swap()
        self._clear(keep=_CHECKPOINTS)
        self.earlier = read_record(location)
        (self.stage / "_").write(b"")  # Workers look for it, and an object store has no empty folders.

    def visibility_check(self) -> Callable[[], bool]:
        """Tells whether the process that calls it can see this folder."""
        return (self.stage / "_").exists

    def check_free(self, entries: Sequence[str]) -> None:
        """Files that bigclust did not write are never replaced."""
        ours = {name.partition("/")[0] for name in self.earlier["files"]} if self.earlier else set()
        for entry in set(entries) & set(self.location.names()) - ours:
            if files_under(self.location, [entry]):
                raise InputError(f"{self.location.shown}/{entry} is not part of a bigclust result. Move it away.")

    def publish(self, record: Mapping[str, Any], kept: Sequence[str] = ()) -> dict[str, Any]:
        """Replace the earlier result, but for its `kept` files, with all that is staged. Returns the full record."""
        staged = [name for name in self.stage.files() if name != "_"]
        earlier = self.earlier["files"] if self.earlier else []
        if foreign := set(staged) & set(files_under(self.location, staged)) - set(earlier):
            raise InputError(f"{self.location.shown}/{min(foreign)} is not part of a bigclust result. Move it away.")
        record = {**record, "files": sorted({*staged, *kept})}
        (self.stage / RECORD).write(json.dumps(record, indent=1).encode())
        if self.location.is_local:
            for_each_file(_flush, [(self.stage / name).path for name in (*staged, RECORD)])
        swap = {"stage": self.stage.name, "add": staged, "remove": sorted(set(earlier) - set(record["files"]))}
        self.lease.confirm()
        (self._work / _SWAP).write(json.dumps(swap).encode())
        self._finish_swap()
        return record

    def tidy(self, *, succeeded: bool) -> None:
        """After a failure, whatever lets the next run resume stays."""
        self.lease.confirm()
        if _SWAP not in self._work.names():
            self._clear(keep=None if succeeded else _CHECKPOINTS)

    def _finish_swap(self) -> None:
        """Every step can be repeated."""
        if _SWAP not in self._work.names():
            return
        try:
            swap = json.loads(self._fs.cat_file((self._work / _SWAP).path))
        except ValueError:  # The note itself was cut short, so the swap never began.
            swap = {"stage": "none"}
        stage = self._work / swap["stage"]
        if RECORD in (waiting := set(stage.files())):
            self._remove(RECORD)
            self._in_batches(self._remove, swap["remove"])
            self._in_batches(partial(self._bring, stage), [name for name in swap["add"] if name in waiting])
            if not is_whole(self.location, swap["add"]):
                self._fs.rm_file((self._work / _SWAP).path)
                raise RunError(f"Files vanished from {stage.shown} before they were published.")
            self._bring(stage, RECORD)
            self._prune(swap["remove"])
        self._fs.rm_file((self._work / _SWAP).path)

    def _in_batches(self, action: Any, names: Sequence[str]) -> None:
        for first in range(0, len(names), _FILES_BETWEEN_CHECKS):
            self.lease.confirm()
            for_each_file(action, names[first : first + _FILES_BETWEEN_CHECKS], self.location.is_local)

    def _bring(self, stage: Location, name: str) -> None:
        source, target = stage / name, self.location / name
        if target.is_local:
            source.move_to(target)
        else:  # The staged copy goes later, with its folder.
            source.copy_to(target)

    def _remove(self, name: str) -> None:
        if ".." in name.split("/"):
            raise InputError(f"{self.location.shown}/{RECORD} lists {name!r}, which is outside the result.")
        with suppress(FileNotFoundError):
            self._fs.rm_file((self.location / name).path)

    def _prune(self, removed: Sequence[str]) -> None:
        for folder in {name.rpartition("/")[0] for name in removed if "/" in name and self.location.is_local}:
            with suppress(OSError):  # It is not empty.
                os.removedirs((self.location / folder).path)

    def _clear(self, keep: str | None) -> None:
        for name in self._work.names():
            if name != keep and (not name.startswith("run-") or name.endswith(".new")):
                with suppress(OSError):  # A dead run's last task may still be writing there.
                    (self._work / name).remove()


@contextmanager
def claim(location: Location) -> Iterator[ResultFolder]:
    """The folder, for this run alone."""
    fs = location.fs
    if with_retries(lambda: fs.isfile(location.path), location.shown):
        raise InputError(f"{location.shown} is a file, and a result needs a folder.")
    existed = with_retries(location.exists, location.shown)
    lease = Lease(location / WORK, location.shown)
    folder, failure, succeeded = None, None, False
    try:
        yield (folder := ResultFolder(location, lease))
        succeeded = True
    except BaseException as error:
        if not isinstance(error, InputError) or (folder and not folder.is_watched):
            failure = redact(str(error)) or type(error).__name__
        raise
    finally:
        if folder:
            with suppress(Exception):  # The next run clears what this one cannot.
                folder.tidy(succeeded=succeeded)
        lease.release(failure)
        for empty in [location / WORK, *([] if existed else [location])] if location.is_local else []:
            with suppress(OSError):
                os.rmdir(empty.path)


def _flush(path: str) -> None:
    """Or a power cut could leave run.json beside empty files."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())
