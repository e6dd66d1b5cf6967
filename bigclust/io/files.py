"""Input files, which are checked for changes whenever they are read."""

import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote
from uuid import uuid4

from bigclust.core.errors import InputError, RunError, UnfinishedInputError
from bigclust.core.source import Source
from bigclust.io.locations import Location, for_each_file
from bigclust.io.retries import iterate_with_retries, with_retries
from bigclust.io.transient import is_transient

Item = TypeVar("Item")

_THIS_RUN = uuid4().hex[:12]
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FRAMING = b"PAR1", b"ARROW1"
"""A Parquet or Arrow file both starts and ends with one of these."""
_ENDS_EARLY = re.compile(r"Truncated compressed stream|Expected to (be able to )?read \d+|^EOF: reading array")
_TIME_KEYS = "mtime", "LastModified", "last_modified"
_VERSION_KEYS = "ETag", "etag", "generation", *_TIME_KEYS, "Last-Modified", "Content-MD5"
_ABANDONED_SECONDS = 3600  # This was chosen to outlast a stalled writer.


class File(NamedTuple):
    """An input file, with the size and the version that it had when it was listed."""

    location: Location
    name: str
    """The path relative to the input."""
    size: int
    version: str
    """An ETag, modification time or similar value, which changes when the file does."""
    modified: float | None = None
    is_one_of_many: bool = False
    """Whether the input is so large that its files should be dropped from the page cache once read.

    They would otherwise evict the blocks that the run has spilled to disk.
    """

    @staticmethod
    def at(place: tuple[Location, str]) -> "File":
        location, name = place
        if (info := with_retries(location.info, location.shown)) is None:
            raise InputError(f"No such file: {location.shown}")
        return File.of(location, name, info)

    @staticmethod
    def of(location: Location, name: str, info: Mapping[str, Any]) -> "File":
        if info["size"] is None:
            raise InputError(f"The server does not report the size of {location.shown}. Download the file first.")
        return File(location, name, info["size"], _version(info), _modified(info))

    def record(self) -> dict[str, Any]:
        """Return the file's entry in a manifest. A web file that has no version counts as changed in every run."""
        unknown = f"unknown-{_THIS_RUN}" if self.location.is_web else ""
        return {"file": self.name, "size": self.size, "version": self.version or unknown}

    @property
    def partitions(self) -> dict[str, str | None]:
        """The partition values of the `key=value` folders in the path, and of any that end the input's path."""
        *folders, _ = self.name.split("/")
        above = self.location.path.partition("?")[0].split("/")[: -len(folders) - 1]
        folders = [*reversed([*takewhile(lambda folder: "=" in folder, reversed(above))]), *folders]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}

    def open(self) -> Any:
        return self.location.open("rb", cache_type="none")

    def check_unchanged(self) -> None:
        shown = self.location.shown
        if (info := self.location.info()) is None:
            raise UnfinishedInputError(f"{shown} was removed, or cannot be seen from here, since it was listed.")
        if info["size"] != self.size or self.version not in ("", _version(info)):
            raise UnfinishedInputError(f"{shown} has changed since it was listed. Run again once it is complete.")

    def truncated(self, sign: str) -> InputError:
        """Return the error for a file that ends too soon. Unless it is old, its writer may still be at work."""
        message = f"{self.location.shown} is truncated: {sign}."
        if self.modified is not None and time.time() - self.modified > _ABANDONED_SECONDS:
            return InputError(message)
        return UnfinishedInputError(f"{message} If it is still being written, run again once it is complete.")

    def ends_with(self, ending: bytes) -> bool:
        return self._bytes(self.size - len(ending), self.size) == ending

    def read(self, items: Callable[[Any], Iterator[Item]]) -> Iterator[Item]:
        """Yield the results of `items` on the open file.

        Resume after a transient error, and fail if the file changes.
        """

        def attempt() -> Iterator[Item]:
            self.check_unchanged()
            try:
                with self.open() as stream:
                    yield from items(stream)
                    if self.is_one_of_many and self.location.is_local and hasattr(os, "posix_fadvise"):
                        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except Exception as error:
                self.check_unchanged()
                if self._ends_too_soon(error):
                    raise self.truncated("it stops before the end of its data") from error
                raise
            self.check_unchanged()

        return iterate_with_retries(attempt, self.location.shown)

    def read_one(self, parse: Callable[[Any], Item]) -> Item:
        """Do as `read` does, for a function that gives a single result."""
        [result] = self.read(lambda stream: iter([parse(stream)]))
        return result

    def _bytes(self, start: int, end: int) -> bytes:
        return self.location.fs.cat_file(self.location.path, start=max(0, start), end=min(end, self.size))

    def _ends_too_soon(self, error: Exception) -> bool:
        if isinstance(error, InputError | RunError | MemoryError) or is_transient(error):
            return False
        if isinstance(error, EOFError) or _ENDS_EARLY.search(str(error)):
            return True
        start = self._bytes(0, 8)
        if isinstance(error, zipfile.BadZipFile):
            return start.startswith(b"PK")
        return any(start.startswith(mark) and (self.size < 12 or not self.ends_with(mark)) for mark in _FRAMING)


def _modified(info: Mapping[str, Any]) -> float | None:
    moment = next((info[key] for key in _TIME_KEYS if key in info), None)
    return moment.timestamp() if isinstance(moment, datetime) else moment if isinstance(moment, int | float) else None


def _version(info: Mapping[str, Any]) -> str:
    return str(next((info[key] for key in _VERSION_KEYS if info.get(key) is not None), "")).strip('"')


def natural_order(name: str) -> tuple[Any, ...]:
    """Return a sort key that compares digits as numbers, so that `part-2` comes before `part-10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


class FileBacked(Source):
    """A source whose rows are in `files`."""

    files: Sequence[File] = ()

    def check_unchanged(self) -> None:
        files = [file for file in self.files if file.name not in self.skipped_files]
        is_quick = all(file.location.is_local for file in files)
        for_each_file(lambda file: with_retries(file.check_unchanged, file.location.shown), files, is_quick)

    def visibility_check(self) -> Callable[[], bool] | None:
        return self.files[0].location.exists if self.files else None
