"""Tells what kind of input is at a path, and opens it."""

import glob
import pkgutil
import time
from contextlib import suppress
from pathlib import PurePosixPath
from types import ModuleType

import psutil

from bigclust.core.errors import InputError, UnfinishedInputError, listing
from bigclust.core.source import Source
from bigclust.io.cubes import Cube, open_zarr
from bigclust.io.files import File
from bigclust.io.ipc import FILE_MAGIC, STREAM_MAGIC
from bigclust.io.listing import list_files
from bigclust.io.locations import Location
from bigclust.io.logs.delta import delta_snapshot
from bigclust.io.logs.detection import DELTA, ICEBERG, LoggedTable, refuse_tables_below, table_around
from bigclust.io.logs.snapshot import TableSnapshot
from bigclust.io.options import ReadOptions
from bigclust.io.parquet import ParquetSource
from bigclust.io.retries import retry_delays
from bigclust.io.stored_arrays import ZARR_MARKERS, NpySource
from bigclust.io.text.compression import first_lines
from bigclust.io.text.json_lines import holds_json_lines

_TABLES = {
    "Parquet": "parquet:ParquetSource",
    "CSV": "text.csv_source:CsvSource",
    "JSON Lines": "text.json_lines:JsonLinesSource",
    "Arrow": "ipc:IpcSource",
}
_ENDINGS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "CSV"),
    **dict.fromkeys([".jsonl", ".ndjson", ".ldjson"], "JSON Lines"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "Arrow"),
    ".npy": "npy",
}
_COMPRESSED = ".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".tar", ".tgz"
_FOR_XARRAY = ".nc", ".nc4", ".grib", ".grib2", ".tif", ".tiff"
_UNREADABLE = ".xlsx", ".xls", ".ods", ".npz", ".orc", ".avro", ".h5", ".pkl", *_FOR_XARRAY
_MANY_FILES = 8


def open_source(location: Location, options: ReadOptions, root: Location | None = None) -> Source | Cube:
    """Open the input at `location`, reading only metadata. Files are named relative to `root`, if one is given.

    If a file is still being written, the input is listed again after a wait.
    """
    for delay in filter(None, retry_delays()):
        with suppress(UnfinishedInputError):
            return _open(location, options, root)
        time.sleep(delay)
    return _open(location, options, root)


def _open(location: Location, options: ReadOptions, root: Location | None) -> Source | Cube:
    if table := table_around(location, lake_root(location, partitions=False)):
        return open_snapshot(_snapshot(table, options), options)
    if options.version is not None:
        raise InputError(f"{location.shown} is not a Delta or Iceberg table, so it has no version to choose.")
    if not location.is_signed and any((location / marker).exists() for marker in ZARR_MARKERS):
        options.refuse_filters(location.shown)
        options.refuse_csv_settings(location.shown, "Zarr")
        return open_zarr(location, options)
    options.refuse_cube_settings(location.shown)
    kind, files, ignored = _data_files(location, root)
    options.refuse_csv_settings(location.shown, kind)
    source: Source
    if kind == "npy":
        options.refuse_filters(location.shown)
        if len(files) > 1:
            raise InputError(f"{location.shown} holds {len(files)} .npy files. Name one of them.")
        source = NpySource(files[0])
    else:
        source = pkgutil.resolve_name(f"{__package__}.{_TABLES[kind]}")(location.shown, files, options)
    source.ignored_files = ignored
    return source


def open_snapshot(snapshot: TableSnapshot, options: ReadOptions) -> Source:
    options.refuse_cube_settings(snapshot.root.shown)
    options.refuse_csv_settings(snapshot.root.shown, snapshot.format)
    return ParquetSource(snapshot.root.shown, snapshot.files, options, snapshot)


def iceberg_reader() -> ModuleType:
    try:
        return pkgutil.resolve_name("bigclust.io.logs.iceberg:")
    except ImportError as error:
        raise InputError(f"Reading an Iceberg table needs bigclust's `iceberg` extra: {error}") from None


def lake_root(location: Location, *, partitions: bool = True) -> Location:
    """Return the folder above any file name or pattern that ends the path, and above any `key=value` `partitions`."""
    if location.is_signed:
        return location
    root = location
    if not root.is_folder():
        root = location.parent
        while glob.has_magic(root.path) and not root.is_folder():
            root = root.parent
    while partitions and "=" in root.name:
        root = root.parent
    return root


def _snapshot(table: LoggedTable, options: ReadOptions) -> TableSnapshot:
    if table.format not in (DELTA, ICEBERG) or glob.has_magic(table.within):
        raise table.refuse("Name the table or one of its partitions, without a pattern, and choose rows with filters.")
    return (delta_snapshot if table.format == DELTA else iceberg_reader().snapshot_at)(table, options.version)


def _data_files(location: Location, root: Location | None) -> tuple[str, list[File], list[str]]:
    """Return the one format of the input, its files, and the names of the files that are empty or of another kind."""
    refuse_tables_below(found := list_files(location))
    files = found.files
    if root is not None and not location.is_web:
        if not f"{location.path}/".startswith(f"{root.path}/"):
            raise InputError(f"{location.shown} is not within its lake_root, {root.shown}.")
        files = [file._replace(name=file.location.path[len(root.path) :].lstrip("/")) for file in files]
    if len(files) > _MANY_FILES and sum(file.size for file in files) > psutil.virtual_memory().total / 3:
        files = [file._replace(is_one_of_many=True) for file in files]
    by_format: dict[str, list[File]] = {}
    may_be_json = not any(_ending(file) in _ENDINGS for file in files)  # Beside other data, .json files describe it.
    for file in files:
        is_named = file.location.path == location.path or location.path.endswith(PurePosixPath(file.name).suffix or "/")
        if file.size and (kind := _format(file, is_named=is_named, may_be_json=may_be_json)):
            by_format.setdefault(kind, []).append(file)
    if not by_format:
        only = f", only the empty or unknown {listing((file.name for file in files), 3)}" if files else ""
        if any(_ending(file) in _FOR_XARRAY for file in files):
            only += ". Open it with xarray, and then pass that to an estimator or save it with to_zarr"
        raise InputError(f"There is no {', '.join(_TABLES)}, Zarr or .npy data at {location.shown}{only}.")
    kind = _main_format(location, by_format)
    used = {file.name for file in by_format[kind]}
    return kind, by_format[kind], [file.name for file in files if file.name not in used]


def _main_format(location: Location, by_format: dict[str, list[File]]) -> str:
    """A few JSON or Arrow files often lie beside a dataset as logs or indexes. Any other mixture is refused."""
    most = max((len(files) for kind, files in by_format.items() if kind not in ("JSON Lines", "Arrow")), default=0)
    kinds = [kind for kind, files in by_format.items() if kind not in ("JSON Lines", "Arrow") or len(files) > most]
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({by_format[kind][0].name})" for kind in kinds)
        raise InputError(f"{location.shown} mixes {examples}. Choose with a pattern, such as '**/*.parquet'.")
    return kinds[0]


def _ending(file: File) -> str:
    return next((end for end in reversed(PurePosixPath(file.name.lower()).suffixes) if end not in _COMPRESSED), "")


def _format(file: File, *, is_named: bool, may_be_json: bool) -> str | None:
    """A file that the user named, or chose by its ending, is CSV unless it is known to be something else."""
    ending = _ending(file)
    if ending in _ENDINGS:
        return _ENDINGS[ending]
    if ending in _UNREADABLE or (ending and not is_named and not (ending == ".json" and may_be_json)):
        return None
    # Hive, Athena and Firehose write files with no ending at all.
    magic = file.read_one(lambda stream: stream.read(8))
    if magic.startswith((b"PAR1", FILE_MAGIC, STREAM_MAGIC)):
        return "Parquet" if magic.startswith(b"PAR1") else "Arrow"
    if holds_json_lines(first_lines(file, 2**12)):
        return "JSON Lines"
    if ending == ".json" and is_named:
        raise InputError(f"{file.location.shown} is JSON, but not JSON Lines. Save it with one object on each line.")
    return "CSV" if is_named else None
