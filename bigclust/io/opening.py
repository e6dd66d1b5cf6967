"""Tells what kind of input is at a path."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import psutil

from bigclust.core.errors import InputError, listing
from bigclust.core.source import Source
from bigclust.io.delta import LOG, open_delta
from bigclust.io.files import File, Location, list_files, with_retries
from bigclust.io.parquet import ParquetSource
from bigclust.io.stored_arrays import ZARR_MARKERS, NpySource, ZarrSource

_FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "CSV"),
    ".npy": "npy",
}
_COMPRESSED = ".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip"
_UNREADABLE = ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".feather", ".arrow", ".orc", ".avro", ".h5", ".pkl"


def open_source(
    location: Location,
    filters: Sequence[Any] | None = None,
    csv: Mapping[str, Any] | None = None,
    root: Location | None = None,
) -> Source:
    """Reads only metadata, except of CSV. Files are named relative to `root`, if one is given."""
    if _holds(location, *ZARR_MARKERS):
        _refuse_filters(filters, location)
        return ZarrSource.open(location)
    # Read as plain Parquet, a Delta table, or a partition of one, would give its deleted rows too.
    if _holds(table := lake_root(location), LOG):
        under = location.path[len(table.path) :].strip("/")
        if re.search(r"[*?\[]", under):
            raise InputError(f"{table.shown} is a Delta table. Name it, or a partition, and choose rows with filters.")
        return open_delta(table, under + "/" if "=" in under.rpartition("/")[2] else under, filters)
    kind, files, notes = _data_files(location, root)
    source: Source
    if kind == "npy":
        _refuse_filters(filters, location)
        if len(files) > 1:
            raise InputError(f"{location.shown} holds {len(files)} .npy files. Name one of them.")
        source = NpySource(files[0])
    elif kind == "CSV":
        from bigclust.io.csv.source import CsvOptions, CsvSource

        try:
            options = CsvOptions(**(csv or {}))
        except TypeError:
            raise InputError(f"The CSV options are {listing(vars(CsvOptions()))}, not {csv!r}.") from None
        source = CsvSource(location.shown, files, filters, options)
    else:
        source = ParquetSource(location.shown, files, filters)
    source.notes = (*source.notes, *notes)
    return source


def lake_root(location: Location, *, partitions: bool = True) -> Location:
    """The folder above any file name or pattern that ends the path, and above any `key=value` `partitions`."""
    if location.is_web and "?" in location.path:
        return location
    root = location
    if not with_retries(lambda: location.fs.isdir(location.path), location.shown):
        root = location.parent
        while re.search(r"[*?\[]", root.path) and not root.fs.isdir(root.path):
            root = root.parent
    while partitions and "=" in root.name:
        root = root.parent
    return root


def _holds(location: Location, *names: str) -> bool:
    if location.is_web and "?" in location.path:  # What followed would join the query, which a server may ignore.
        return False
    return with_retries(lambda: any(location.fs.exists((location / name).path) for name in names), location.shown)


def _refuse_filters(filters: Sequence[Any] | None, location: Location) -> None:
    if filters:
        raise InputError(f"Filters name the columns of a table, but {location.shown} is an array.")


def _data_files(location: Location, root: Location | None) -> tuple[str, list[File], list[str]]:
    """The files' one format, the files, and a note on any that are passed over."""
    files = list_files(location)
    if root is not None and not location.is_web:
        if not f"{location.path}/".startswith(f"{root.path}/"):
            raise InputError(f"{location.shown} is not within its lake_root, {root.shown}.")
        files = [file._replace(name=file.location.path[len(root.path) :].lstrip("/")) for file in files]
    if sum(file.size for file in files) > psutil.virtual_memory().total / 3:
        files = [file._replace(is_one_of_many=len(files) > 8) for file in files]
    by_format: dict[str | None, list[File]] = {}
    for file in files:
        is_named = file.location.path == location.path or location.path.endswith(PurePosixPath(file.name).suffix or "/")
        by_format.setdefault(_format(file, is_named) if file.size else None, []).append(file)
    skipped = [file.name for file in by_format.pop(None, ())]
    if not by_format:
        found = f", only the empty or unknown {listing(skipped, 3)}" if skipped else ""
        raise InputError(f"There is no Parquet, CSV, Zarr or .npy data at {location.shown}{found}.")
    if len(by_format) > 1:
        examples = " and ".join(f"{kind} ({some[0].name})" for kind, some in by_format.items())
        raise InputError(f"{location.shown} mixes {examples}. Choose with a pattern, such as '**/*.parquet'.")
    [(kind, files)] = by_format.items()
    return str(kind), files, [f"Passed over files that are empty or not data: {listing(skipped)}."] if skipped else []


def _format(file: File, is_named: bool) -> str | None:
    """A file that the user named, or chose by its ending, is text unless it is known to be something else."""
    suffixes = [suffix for suffix in PurePosixPath(file.name.lower()).suffixes if suffix not in _COMPRESSED]
    ending = suffixes[-1] if suffixes else ""
    if ending in _FORMATS:
        return _FORMATS[ending]
    if ending in _UNREADABLE or (ending and not is_named):
        return None
    # Hive and Athena write Parquet with no ending at all.
    [magic] = file.read(lambda stream: iter([stream.read(4)]))
    return "Parquet" if magic == b"PAR1" else "CSV" if is_named else None
