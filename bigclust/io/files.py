"""Finds an input's files on any fsspec file system, and opens them so that faults name the file."""

import errno
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote
from uuid import uuid4

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from bigclust.core.errors import InputError, RunError
from bigclust.core.source import Source

Item = TypeVar("Item")

_PAUSES = 0.2, 1, 3, 8
"""Seconds to wait before each further attempt at a read."""
_LASTING = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EINVAL}
_MOST_LISTERS = 16
_S3_SECONDS = 60
_THIS_RUN = uuid4().hex[:12]
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def redact(text: str) -> str:
    """`text` without the passwords and signed queries of any URL in it."""
    text = re.sub(r"(://)[^/\s]*:[^\s]*@", r"\1", text)
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


class Location(NamedTuple):
    fs: Any
    path: str
    shown: str
    """For messages and records."""

    @staticmethod
    def of(url: "str | os.PathLike[str] | Location", storage_options: Mapping[str, Any] | None = None) -> "Location":
        if isinstance(url, Location):
            return url
        url, options = os.fspath(url), dict(storage_options or {})
        if url.startswith(("s3://", "s3a://")):
            # s3fs gives up after 15 seconds. A server that is still at work may then write a file after its removal.
            options["config_kwargs"] = {"read_timeout": _S3_SECONDS, **options.get("config_kwargs", {})}
        try:
            fs, path = fsspec.core.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise InputError(redact(f"Cannot open {url}: {error}")) from None
        fs.invalidate_cache()
        return Location(fs, path.rstrip("/") or path, redact(url).rstrip("/") or url)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def url(self) -> str:
        """Absolute, and with no credential."""
        return redact(self.fs.unstrip_protocol(self.path))

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        path, name = self.path.rpartition("/")[::2]
        is_spelled_out = self.shown.endswith(f"/{name}")
        return Location(self.fs, path, self.shown[: -len(name) - 1] if is_spelled_out else redact(path))

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """As a binary stream. Arrow writes a local file without Python's lock."""
        if self.is_local:
            self.fs.makedirs(self.parent.path, exist_ok=True)
        with pa.OSFile(self.path, "wb") if self.is_local else self.fs.open(self.path, "wb") as stream:
            yield stream

    def info(self) -> dict[str, Any] | None:
        """Describe what is here. Return None only if the storage says that there is nothing."""
        self.fs.invalidate_cache(self.path)
        try:
            return self.fs.info(self.path)
        except (FileNotFoundError, NotADirectoryError) as error:
            # fsspec reports every failure of an HTTP request in this way.
            if self.is_web and error.__cause__ and getattr(error.__cause__, "status", None) not in (404, 410):
                raise error.__cause__ from None
            return None

    def exists(self) -> bool:
        return with_retries(self.info, self.shown) is not None

    def is_folder(self) -> bool:
        info = with_retries(self.info, self.shown)
        return info is not None and (info["type"] == "directory" or "html" in info.get("mimetype", ""))

    def read(self) -> bytes:
        return with_retries(partial(self.fs.cat_file, self.path), self.shown)

    def write(self, content: bytes) -> None:
        self.write_with(lambda stream: stream.write(content))

    def write_with(self, fill: Callable[[Any], object]) -> None:
        """`fill` writes the whole file to a stream, and is called again if remote storage falters."""

        def attempt() -> None:
            with self.writing() as stream:
                fill(stream)

        attempt() if self.is_local else with_retries(attempt, self.shown, "write")

    def copy_to(self, target: "Location") -> None:
        with_retries(partial(self.fs.cp_file, self.path, target.path), target.shown, "write")

    def move_to(self, target: "Location") -> None:
        """A file, or a local folder."""
        if self.is_local:
            os.makedirs(target.parent.path, exist_ok=True)
            os.replace(self.path, target.path)
        else:
            self.copy_to(target)
            self.fs.rm_file(self.path)

    def remove(self) -> None:
        """With all that is under it. On an object store, fsspec's own `rm` would take the name for a pattern."""
        if self.is_local:
            self.fs.rm(self.path, recursive=True)
        else:
            for_each_file(lambda name: self.fs.rm_file((self / name).path), self.files())

    def names(self) -> list[str]:
        """Of what is in this folder now, hidden or not; none if there is no such folder."""
        return [path.rstrip("/").rpartition("/")[2] for path in self._listing(partial(self.fs.ls, detail=False))]

    def files(self) -> list[str]:
        """Return the files under this folder, relative to it. A file lists itself, as the empty name."""
        if not self.is_folder():
            return [""] if self.exists() else []
        return self._listing(lambda _: [name for name, info in self.walk() if info["type"] != "directory"])

    def walk(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, Any]]:
        """Yield the relative name and the details of all that is under this folder. `enters` may spare a folder."""
        if self.is_local:
            yield from _walk_locally(self.path or "/", "", enters, frozenset([os.path.realpath(self.path)]))
            return
        if self.fs.async_impl and not self.is_web:  # An object store lists everything under a prefix in one go.
            found = self.fs.find(self.path, detail=True)
            yield from ((path[len(self.path) + 1 :], info) for path, info in found.items() if not path.endswith("/"))
            return
        for info in self.fs.ls(self.path + "/" * self.is_web, detail=True):
            name = info["name"].rstrip("/")[len(self.path) + 1 :]
            if not name or "/" in name or (self.is_web and "?" in name):
                continue
            # An index page tells neither the size of a file nor its age.
            yield name, (self / name).info() or info if self.is_web and info["type"] == "file" else info
            if info["type"] == "directory" and enters(name):
                below = (self / name).walk(lambda folder, name=name: enters(f"{name}/{folder}"))
                yield from ((f"{name}/{inner}", details) for inner, details in below)

    def _listing(self, list_paths: Callable[[str], list[str]]) -> list[str]:
        def attempt() -> list[str]:
            self.fs.invalidate_cache()
            try:
                return list_paths(self.path)
            except (FileNotFoundError, NotADirectoryError):
                return []

        return with_retries(attempt, self.shown)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path}/{name}", f"{self.shown}/{name}") if name else self


class File(NamedTuple):
    location: Location
    name: str
    """Relative to the input."""
    size: int
    version: str
    """Changes when the file does."""
    is_one_of_many: bool = False
    """Of an input so large that, kept in the system's page cache, it would crowd out the run's scratch."""

    @staticmethod
    def at(place: tuple[Location, str]) -> "File":
        location, name = place
        if (info := with_retries(location.info, location.shown)) is None:
            raise InputError(f"No such file: {location.shown}")
        return File.of(location, name, info)

    @staticmethod
    def of(location: Location, name: str, info: Mapping[str, Any]) -> "File":
        if info["size"] is None:
            raise InputError(f"The server does not tell the size of {location.shown}. Download the file first.")
        return File(location, name, info["size"], _version(info))

    def record(self) -> dict[str, Any]:
        """Return its entry in a manifest. A file whose server tells nothing of its age counts as changed each time."""
        unknown = f"unknown-{_THIS_RUN}" if self.location.is_web else ""
        return {"file": self.name, "size": self.size, "version": self.version or unknown}

    @property
    def partitions(self) -> dict[str, str | None]:
        """The `key=value` folders on its way, including any with which the path of the input ends."""
        *folders, _ = self.name.split("/")
        above = self.location.path.partition("?")[0].split("/")[: -len(folders) - 1]
        folders = [*reversed([*takewhile(lambda folder: "=" in folder, reversed(above))]), *folders]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}

    def open(self) -> Any:
        """As a binary stream. A local file is opened by Arrow, which then reads it without Python's lock."""
        fs, path, _ = self.location
        return pa.OSFile(path) if self.location.is_local else fs.open(path, "rb", cache_type="none")

    def check_unchanged(self) -> None:
        shown = self.location.shown
        if (info := self.location.info()) is None:
            raise InputError(f"{shown} was removed, or cannot be seen from here, since it was listed.")
        if (info["size"], _version(info)) != (self.size, self.version):
            raise InputError(f"{shown} has changed since it was listed. Run again once it is no longer written to.")

    def read(self, items: Callable[[Any], Iterator[Item]]) -> Iterator[Item]:
        """Whatever `items` makes of the open file, resuming after passing faults."""

        def attempt() -> Iterator[Item]:
            self.check_unchanged()
            try:
                with self.open() as stream:
                    yield from items(stream)
                    if self.is_one_of_many and self.location.is_local and hasattr(os, "posix_fadvise"):
                        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except Exception:
                self.check_unchanged()
                raise
            self.check_unchanged()

        return iterate_with_retries(attempt, self.location.shown)


def iterate_with_retries(items: Callable[[], Iterator[Item]], shown: str, verb: str = "read") -> Iterator[Item]:
    """`items()`, started again past those already given if the storage falters."""
    given = 0
    for pause in (*_PAUSES, None):
        try:
            with _blaming(f"Cannot {verb} {shown}"):
                for item in islice(items(), given, None):
                    given += 1
                    yield item
            return
        except RunError:
            if pause is None:
                raise
            time.sleep(pause)


def with_retries(action: Callable[[], Item], shown: str, verb: str = "read") -> Item:
    """`iterate_with_retries`, for one result."""
    [result] = iterate_with_retries(lambda: iter([action()]), shown, verb)
    return result


@contextmanager
def _blaming(failure: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:
        kind = RunError if _is_passing(error) else InputError
        raise kind(redact(f"{failure}: {str(error).strip() or type(error).__name__}")) from error


def _is_passing(error: Exception) -> bool:
    """Whether the storage failed, and not the file. Arrow reports corruption as an OSError with no number."""
    if isinstance(error, OSError):
        return isinstance(error, ConnectionError | TimeoutError) or error.errno not in (None, *_LASTING)
    if isinstance(status := getattr(error, "status", None), int):
        return status in (408, 429) or status >= 500
    library = type(error).__module__.partition(".")[0]
    return library in ("aiohttp", "botocore", "aiobotocore") and "Credentials" not in type(error).__name__


def for_each_file(action: Callable[[Any], Item], files: Sequence[Any], is_quick: bool = False) -> list[Item]:
    """Side by side unless it `is_quick`, since most of the time goes in waiting for storage."""
    if is_quick or len(files) == 1:
        return list(map(action, files))
    with ThreadPoolExecutor(min(_MOST_LISTERS, 4 * (os.cpu_count() or 1))) as pool:
        return list(pool.map(action, files))


def _version(info: Mapping[str, Any]) -> str:
    keys = (
        "ETag",
        "etag",
        "generation",
        "mtime",
        "LastModified",
        "last_modified",
        "Last-Modified",
        "Content-MD5",
    )
    return str(next((info[key] for key in keys if info.get(key) is not None), "")).strip('"')


def _walk_locally(
    folder: str, prefix: str, enters: Callable[[str], bool], above: frozenset[str]
) -> Iterator[tuple[str, Any]]:
    """Follow links, except those that lead back up. fsspec's own walk would pass over a folder that it cannot read."""
    with os.scandir(folder) as entries:
        for entry in list(entries):
            name = prefix + entry.name
            try:
                status = entry.stat()
            except FileNotFoundError:  # It has been removed just now, or it is a broken link.
                yield from [(name, {"name": entry.path, "type": "link"})] * entry.is_symlink()
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            yield name, {"type": "directory" if is_folder else "file", "size": status.st_size, "mtime": status.st_mtime}
            if is_folder and enters(name) and (real := os.path.realpath(entry.path)) not in above:
                yield from _walk_locally(entry.path, f"{name}/", enters, above | {real})


def natural_order(name: str) -> tuple[Any, ...]:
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
