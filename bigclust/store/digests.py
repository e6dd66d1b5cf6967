"""The size and checksum of each published file, by which a later run finds those that are missing or damaged."""

import zlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from bigclust.io.locations import Location, for_each_file
from bigclust.io.retries import with_retries

# Past this, reading everything back would cost as much as the run. Parquet pages and Zarr chunks have checksums of
# their own, which their readers test.
_MAX_READ_BYTES = 2**28
_CHUNK_BYTES = 2**22


def digests_of(folder: Location, *, always_read: bool) -> dict[str, list[int]]:
    """Return the size of each file under `folder`, followed by its CRC-32 unless there is too much to read."""
    sizes = {name: info["size"] for name, info in _details(folder).items()}
    if not always_read and sum(sizes.values()) > _MAX_READ_BYTES:
        return {name: [size] for name, size in sizes.items()}
    checksums = for_each_file(_checksum, [folder / name for name in sizes])
    return {name: [sizes[name], checksum] for name, checksum in zip(sizes, checksums, strict=True)}


def damaged_files(folder: Location, record: Mapping[str, Any], record_name: str) -> set[str]:
    """Return the record's files that are missing or differ from their digests.

    Of a large result, only the files that were modified after the record are read.
    """
    names, digests = record["files"], record.get("digests", {})
    found = _details(folder, {record_name, *(name.partition("/")[0] for name in names)})
    damaged = {name for name in names if name not in found}
    damaged |= {name for name in digests.keys() - damaged if found[name]["size"] != digests[name][0]}
    suspects = [name for name, digest in digests.items() if digest[1:] and name not in damaged]
    if sum(digests[name][0] for name in suspects) > _MAX_READ_BYTES:
        suspects = [name for name in suspects if _modified(found[name]) > _modified(found[record_name])]
    checksums = for_each_file(_checksum, [folder / name for name in suspects])
    return damaged | {name for name, checksum in zip(suspects, checksums, strict=True) if checksum != digests[name][1]}


def _details(folder: Location, tops: Collection[str] | None = None) -> dict[str, Any]:
    def list_files() -> dict[str, Any]:
        folder.fs.invalidate_cache()
        found = folder.walk(lambda name: tops is None or name.partition("/")[0] in tops)
        return {name: info for name, info in found if info["type"] == "file"}

    return with_retries(list_files, folder.shown)


def _modified(info: Mapping[str, Any]) -> Any:
    return info.get("mtime") or info.get("LastModified") or info.get("last_modified") or 0


def _checksum(file: Location) -> int:
    def read() -> int:
        checksum = 0
        with file.fs.open(file.path, "rb") as stream:
            for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
                checksum = zlib.crc32(chunk, checksum)
        return checksum

    return with_retries(read, file.shown)
