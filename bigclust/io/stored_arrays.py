"""Sources for arrays in storage: Zarr and `.npy` files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Part, block_rows, even_ranges
from bigclust.core.errors import InputError
from bigclust.core.source import Selection
from bigclust.io.arrays import ArraySource, cut_blocks
from bigclust.io.checksums import DATASET_RECORD, damaged, read_document
from bigclust.io.files import File, FileBacked
from bigclust.io.labelled_arrays import zarr_decoder
from bigclust.io.listing import list_files
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries

ZARR_MARKERS = "zarr.json", ".zarray", ".zgroup"
# These limits were chosen to bound the memory of one read, and its number of requests to remote storage.
_MAX_BLOCKS_PER_READ = 4
_MAX_CHECKED_CHUNKS = 8


class ZarrSource(ArraySource, FileBacked):
    def __init__(self, array: Any, location: Location | None = None) -> None:
        """Changes to the store during a run are detected only if its `location` is given."""
        name = location.shown if location else "the Zarr array"
        self._decode = zarr_decoder(array, name)
        dtype = self._decode(np.zeros((1, 1), array.dtype)).dtype if self._decode else array.dtype
        super().__init__(name, array.shape, dtype)
        self._array, self._location = array, location
        self._file = location.name if location else ""
        self.files = zarr_files(location) if location else []
        if location and not location.is_web:
            _check_is_whole(location, self.files)

    def manifest(self) -> list[dict[str, Any]]:
        encoding = [dict(self._array.attrs)] if self._decode else []
        return [zarr_record(self._file, self.files, self.n_rows, *encoding)] if self._location else []

    @property
    def read_bytes(self) -> int:  # type: ignore[override]
        """The rows of one read, and the chunks that Zarr decodes at once for it, each both encoded and decoded."""
        import zarr

        (n_rows, width), (chunk_rows, chunk_width) = self._array.shape, self._array.chunks
        row_bytes = width * self._array.dtype.itemsize
        rows = min(n_rows, self._rows_per_read(block_rows(row_bytes, n_rows)))
        n_chunks = min(-(-rows // chunk_rows) * -(-width // chunk_width), zarr.config.get("async.concurrency") or width)
        return rows * row_bytes + 2 * n_chunks * chunk_rows * chunk_width * self._array.dtype.itemsize

    def _rows_per_read(self, most_rows: int) -> int:
        # A chunk is decoded whole, so reads follow chunks unless that would take too much memory.
        chunk_rows = self._array.chunks[0]
        step = chunk_rows * max(1, most_rows // chunk_rows)
        if step > _MAX_BLOCKS_PER_READ * most_rows and self._array.chunks[1] < self._array.shape[1]:
            step = -(-chunk_rows // -(-chunk_rows // (_MAX_BLOCKS_PER_READ * most_rows)))
        return step

    def parts(self, selection: Selection, most_rows: int) -> list[Part]:
        step, file_rows = self._rows_per_read(most_rows), (self._array.shards or self._array.chunks)[0]
        band_files = defaultdict(list)
        for file in self.files:
            band_files[_band(file)].append(file)
        parts = []
        for first in range(0, self._array.shape[0], step):
            rows = range(first, min(first + step, self._array.shape[0]))
            bands = range(rows.start // file_rows, (rows.stop - 1) // file_rows + 1)
            files = [file for band in bands for file in band_files[band]]
            if files and not files[0].location.is_local:  # Each check is a request, so only a sample is checked.
                files = files[:: 1 + len(files) // _MAX_CHECKED_CHUNKS]
            reader = copy(self)
            reader.files = files  # A task is sent only its own files.
            parts.append(Part(partial(reader._load, selection, rows, most_rows), len(rows)))
        return parts

    def _load(self, selection: Selection, rows: range, most_rows: int) -> Iterator[Block]:
        shown = f"rows {rows.start} to {rows.stop - 1} of {self.name}"
        x = with_retries(lambda: self._array[rows.start : rows.stop], shown)
        # A deleted chunk would silently read as the fill value, so check that the files are still there.
        for file in self.files:
            with_retries(file.check_unchanged, self.name)
        blocks = cut_blocks(selection, most_rows, self._file, rows.start, self._decode(x) if self._decode else x)
        # A cached view would keep the whole of a large chunk in memory.
        return blocks if len(rows) <= most_rows else (block._replace(x=block.x.copy()) for block in blocks)


def reopened(array: Any) -> tuple[Any, Location | None]:
    """Return a Zarr array that the caller has opened, as any process can read it, with its location if it has one."""
    import zarr

    if (root := getattr(array.store, "root", None)) is None:
        return array, None
    # A store keeps a relative path. From another working directory, every chunk would read as the fill value.
    location = Location.of(root / array.path)
    store, version = zarr_store(location, read_only=True), array.metadata.zarr_format
    return with_retries(lambda: zarr.open_array(store, mode="r", zarr_format=version), location.shown), location


def zarr_arrays(location: Location) -> dict[str, Any]:
    """Return the arrays in a group, at any depth, by their paths. An array itself has the empty path."""
    import zarr

    def find() -> dict[str, Any]:
        node = zarr.open(zarr_store(location, read_only=True), mode="r")
        members = [("", node)] if isinstance(node, zarr.Array) else node.members(max_depth=None)
        return {name: member for name, member in members if isinstance(member, zarr.Array)}

    return with_retries(find, location.shown)


def zarr_record(name: str, files: Sequence[File], n_rows: int | None, *more: Any) -> dict[str, Any]:
    """Return the one entry of a manifest that stands for all the files of a store, and for anything `more`."""
    version = hashlib.sha256(repr([*(file.record() for file in files), *more]).encode()).hexdigest()[:32]
    return {"file": name, "size": sum(file.size for file in files), "version": version, "rows": n_rows}


def _check_is_whole(location: Location, files: Sequence[File]) -> None:
    """Raise if an array that bigclust wrote has lost a chunk, which would otherwise read as missing values."""
    if (record := location / DATASET_RECORD).exists():
        listed = read_document(record, ["files"], ["files"])["files"]
        if absent := set(listed) - {file.name for file in files}:
            raise damaged(location, f"it lacks {min(absent)}")


def zarr_files(location: Location) -> list[File]:
    """List an array's files. Without an index page, a web server shows only the metadata, and no change of a chunk."""
    if not location.is_web:
        return list_files(location).files
    with suppress(InputError):
        files = list_files(location).files
        if any(_band(file) is not None for file in files):
            return files
    marker = next(marker for marker in ZARR_MARKERS if (location / marker).exists())
    return [File.at((location / marker, marker))._replace(version="")]


def _band(file: File) -> int | None:
    """Return the index of a chunk file along the row axis, or None for any other file."""
    band = file.name.removeprefix("c").replace(".", "/").strip("/").partition("/")[0]
    return int(band) if band.isdigit() else None


def zarr_store(location: Location, *, read_only: bool) -> Any:
    from bigclust.io.zarr_stores import open_store  # Zarr is slow to import.

    return open_store(location, read_only=read_only)


class NpySource(ArraySource, FileBacked):
    def __init__(self, file: File) -> None:
        self._shape, self._fortran, self._dtype, self._offset = file.read_one(_npy_header)
        super().__init__(file.location.shown, self._shape, self._dtype)
        if file.size < self._offset + self._shape[0] * self._shape[1] * self._dtype.itemsize:
            raise file.truncated(f"it is too short for an array of shape {self._shape}")
        self._file, self.files = file, [file]

    def manifest(self) -> list[dict[str, Any]]:
        return [{**self._file.record(), "rows": self.n_rows}]

    def parts(self, selection: Selection, most_rows: int) -> list[Part]:
        return [
            Part(partial(self._load, selection, rows), len(rows)) for rows in even_ranges(self._shape[0], most_rows)
        ]

    def _load(self, selection: Selection, rows: range) -> Iterator[Block]:
        (n_rows, width), size = self._shape, self._dtype.itemsize

        def read(stream: Any) -> Array:
            x = np.empty((width, len(rows)) if self._fortran else (1, len(rows) * width), self._dtype)
            for column, segment in enumerate(x):
                stream.seek(self._offset + size * (column * n_rows + rows.start * (1 if self._fortran else width)))
                stream.readinto(memoryview(segment.view(np.uint8)))
            return x.T if self._fortran else x.reshape(len(rows), width)

        return cut_blocks(selection, len(rows), self._file.name, rows.start, self._file.read_one(read))


def _npy_header(stream: Any) -> tuple[Any, ...]:
    major, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return *read_header(stream), stream.tell()
