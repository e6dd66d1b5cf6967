"""Paths on any fsspec file system, and the operations that read, write, list and remove them."""

import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import fsspec
import fsspec.asyn
import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from bigclust.core.errors import InputError, RunError
from bigclust.io.retries import classifying_errors, redact, with_retries

Item = TypeVar("Item")

_MAX_THREADS = 16  # This was chosen to limit the number of simultaneous requests.
_S3_READ_TIMEOUT = 60
_COPY_POLL_SECONDS = 0.25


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
    def is_signed(self) -> bool:
        """Whether it is a web address with a query, to which no name can be added."""
        return self.is_web and "?" in self.path

    @property
    def is_object_store(self) -> bool:
        """Whether it has only keys, and no real folders. Of fsspec's back ends, these are the asynchronous ones."""
        return self.fs.async_impl and not self.is_web

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        path, name = self.path.rpartition("/")[::2]
        is_spelled_out = self.shown.endswith(f"/{name}")
        return Location(self.fs, path, self.shown[: -len(name) - 1] if is_spelled_out else redact(path))

    def make_folder(self) -> None:
        """Create this folder if the storage has real ones. On an object store, fsspec would create the bucket."""
        if not self.is_object_store:
            self.fs.makedirs(self.path or "/", exist_ok=True)

    def create(self, content: bytes) -> None:
        """Write a file that must not exist yet, or raise `FileExistsError`. Of two writers, only one succeeds."""
        unsupported = InputError(
            f"Cannot write to {self.parent.shown}: this kind of storage cannot keep two runs apart. "
            "Write to a local or mounted folder, or to S3, Google Cloud Storage or Azure."
        )
        if self.is_web or isinstance(self.fs, ArrowFSWrapper):
            raise unsupported
        try:
            self.parent.make_folder()
            with self.fs.open(self.path, "xb") as file:
                file.write(content)
        except (NotImplementedError, ValueError) as error:
            raise unsupported from error

    def open(self, mode: str, **options: Any) -> Any:
        """Open a binary stream. A local file is opened by Arrow, which releases the GIL."""
        return pa.OSFile(self.path, mode) if self.is_local else self.fs.open(self.path, mode, **options)

    def info(self) -> dict[str, Any] | None:
        """Return fsspec's details of this path. Return None only if the storage confirms that it does not exist."""
        if not self.is_local:
            self.fs.invalidate_cache()  # adlfs would otherwise answer from an old listing of the parent.
        try:
            return _details(os.stat(self.path or "/")) if self.is_local else self.fs.info(self.path)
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
            self.parent.make_folder()
            with self.open("wb") as stream:
                fill(stream)

        if not self.is_local:
            return with_retries(attempt, self.shown, "write")
        try:
            attempt()
        except OSError:
            with classifying_errors(f"Cannot write {self.shown}"):
                raise

    def copy_to(self, target: "Location") -> None:
        def attempt() -> None:
            target.parent.make_folder()
            self.fs.cp_file(self.path, target.path)
            if "abfs" in self.fs.protocol:
                _wait_for_azure_copy(target)

        with_retries(attempt, target.shown, "write")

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
        if self.is_object_store:  # An object store lists everything under a prefix in one go.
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


def _wait_for_azure_copy(target: Location) -> None:
    """adlfs returns as soon as a copy has started, and the blob is empty until it ends."""
    container, blob, _ = target.fs.split_path(target.path)
    client = target.fs.service_client.get_blob_client(container, blob)
    while (status := fsspec.asyn.sync(target.fs.loop, client.get_blob_properties).copy.status) == "pending":
        time.sleep(_COPY_POLL_SECONDS)
    if status in ("aborted", "failed"):
        raise RunError(f"The copy to {target.shown} has {status}.")


def _details(status: os.stat_result) -> dict[str, Any]:
    kind = "directory" if stat.S_ISDIR(status.st_mode) else "file" if stat.S_ISREG(status.st_mode) else "other"
    return {"type": kind, "size": status.st_size, "mtime": status.st_mtime}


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
            yield name, _details(status)
            if stat.S_ISDIR(status.st_mode) and enters(name) and (real := os.path.realpath(entry.path)) not in above:
                yield from _walk_locally(entry.path, f"{name}/", enters, above | {real})
