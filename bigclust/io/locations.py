"""Paths on any fsspec file system, and the operations that read, write, list and remove them."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from bigclust.core.errors import InputError
from bigclust.io.retries import redact, with_retries

Item = TypeVar("Item")

_MAX_THREADS = 16  # This was chosen to limit the number of simultaneous requests.
_S3_READ_TIMEOUT = 60


class Location(NamedTuple):
    """A path on an fsspec file system. Remote operations are retried after transient errors."""

    fs: Any
    path: str
    shown: str
    """The path as it appears in messages and records, without credentials."""

    @staticmethod
    def of(url: "str | os.PathLike[str] | Location", storage_options: Mapping[str, Any] | None = None) -> "Location":
        if isinstance(url, Location):
            return url
        url, options = os.fspath(url), dict(storage_options or {})
        if url.startswith(("s3://", "s3a://")):
            # s3fs gives up after 15 seconds. A server that is still at work may then write a file after its removal.
            options["config_kwargs"] = {"read_timeout": _S3_READ_TIMEOUT, **options.get("config_kwargs", {})}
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
        """The absolute URL, without credentials."""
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
        """Open a binary stream for writing. A local file is opened by Arrow, which releases the GIL."""
        if self.is_local:
            self.fs.makedirs(self.parent.path, exist_ok=True)
        with pa.OSFile(self.path, "wb") if self.is_local else self.fs.open(self.path, "wb") as stream:
            yield stream

    def info(self) -> dict[str, Any] | None:
        """Return fsspec's details of this path. Return None only if the storage confirms that it does not exist."""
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
        """Call `fill` to write the whole file to a stream.

        On remote storage it is called again after a transient error.
        """

        def attempt() -> None:
            with self.writing() as stream:
                fill(stream)

        attempt() if self.is_local else with_retries(attempt, self.shown, "write")

    def copy_to(self, target: "Location") -> None:
        with_retries(partial(self.fs.cp_file, self.path, target.path), target.shown, "write")

    def move_to(self, target: "Location") -> None:
        """Move a file, or a local folder."""
        if self.is_local:
            os.makedirs(target.parent.path, exist_ok=True)
            os.replace(self.path, target.path)
        else:
            self.copy_to(target)
            self.fs.rm_file(self.path)

    def remove(self) -> None:
        """Remove this path and everything under it.

        On an object store, files are removed one by one, because fsspec's `rm` would treat the name as a glob pattern.
        """
        if self.is_local:
            self.fs.rm(self.path, recursive=True)
        else:
            for_each_file(lambda name: self.fs.rm_file((self / name).path), self.files())

    def names(self) -> list[str]:
        """Return the names in this folder, including hidden ones. The list is empty if the folder does not exist."""
        return [path.rstrip("/").rpartition("/")[2] for path in self._listing(partial(self.fs.ls, detail=False))]

    def files(self) -> list[str]:
        """Return the files under this folder, relative to it. A file lists itself, as the empty name."""
        if not self.is_folder():
            return [""] if self.exists() else []
        return self._listing(lambda _: [name for name, info in self.walk() if info["type"] != "directory"])

    def walk(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[tuple[str, Any]]:
        """Yield the relative name and the details of everything under this folder.

        A subfolder for which `enters` returns False may be skipped.
        """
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
            # An HTML index page gives neither the size of a file nor its modification time.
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


def for_each_file(action: Callable[[Any], Item], files: Sequence[Any], is_quick: bool = False) -> list[Item]:
    """Apply `action` to each file in a thread pool, to overlap waits for storage. If `is_quick`, use no threads."""
    if is_quick or len(files) == 1:
        return list(map(action, files))
    with ThreadPoolExecutor(min(_MAX_THREADS, 4 * (os.cpu_count() or 1))) as pool:
        return list(pool.map(action, files))


def _walk_locally(
    folder: str, prefix: str, enters: Callable[[str], bool], above: frozenset[str]
) -> Iterator[tuple[str, Any]]:
    """Walk a local folder, following symbolic links except those that form a cycle.

    fsspec's own walk is not used, because it silently skips a folder that it cannot read.
    """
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
