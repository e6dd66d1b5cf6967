"""Iceberg tables, whose metadata is read by pyiceberg. Import this only where that is installed."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import ManifestContent, ManifestEntryStatus
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.transforms import IdentityTransform

from bigclust.core.block import Array
from bigclust.core.errors import InputError, listing
from bigclust.core.source import TableChanges
from bigclust.io.locations import Location
from bigclust.io.logs.detection import ICEBERG, ICEBERG_METADATA, LoggedTable
from bigclust.io.logs.snapshot import ColumnMapping, TableSnapshot, files_within
from bigclust.io.retries import redact, with_retries


def snapshot_at(table: LoggedTable, version: Any) -> TableSnapshot:
    """Read a table that was named by its folder, by a folder of its data, or by a metadata file."""
    is_metadata = bool(ICEBERG_METADATA.match(table.within.rpartition("/")[2]))
    file = table.root / table.within if is_metadata else _latest_metadata(table)
    metadata = with_retries(lambda: FromInputFile.table_metadata(_Input(file)), file.shown)
    return _snapshot(table._replace(within="" if is_metadata else table.within), metadata, version)


def snapshot_in_catalog(
    name: str, catalog: str | Mapping[str, Any], storage_options: Mapping[str, Any] | None, version: Any
) -> TableSnapshot:
    """Read a table from a catalog, which is given by its name in pyiceberg's configuration, or by its properties."""
    properties = {"name": catalog} if isinstance(catalog, str) else {key: str(value) for key, value in catalog.items()}
    loaded = with_retries(lambda: load_catalog(**properties).load_table(name), f"the Iceberg table {name}")
    return snapshot_of(loaded, storage_options, version)


def snapshot_of(table: Any, storage_options: Mapping[str, Any] | None, version: Any) -> TableSnapshot:
    """Read one of pyiceberg's tables. Its files are reached with its own credentials, unless others are given."""
    scheme, found, _ = table.location().partition("://")
    if storage_options is None and found and scheme != "file":
        storage_options = with_retries(lambda: FsspecFileIO(table.io.properties).get_fs(scheme), scheme).storage_options
    return _snapshot(LoggedTable(ICEBERG, Location.of(table.location(), storage_options)), table.metadata, version)


def _latest_metadata(table: LoggedTable) -> Location:
    """Without a catalog, the file with the highest number is the current one, provided that no other claims it."""
    by_number: dict[int, list[str]] = {}
    for match in filter(None, map(ICEBERG_METADATA.match, (table.root / "metadata").names())):
        by_number.setdefault(int(match[1] or 0), []).append(match.string)
    # Two first files are two tables, and two last ones are a commit and its failed rival.
    for names in by_number[min(by_number)], by_number[max(by_number)]:
        if len(names) > 1:
            raise table.refuse(
                f"Its folder does not say which of {listing(sorted(names))} counts. "
                "Name the current metadata file, or the table's catalog."
            )
    return table.root / "metadata" / by_number[max(by_number)][0]


def _snapshot(table: LoggedTable, metadata: Any, version: Any) -> TableSnapshot:
    root, files = table.root, _Files(table.root, metadata.location)
    if version is not None and not any(version == snapshot.snapshot_id for snapshot in metadata.snapshots):
        newest = listing((snapshot.snapshot_id for snapshot in reversed(metadata.snapshots)), 3)
        raise table.refuse(f"It has no snapshot {version!r}. The newest are {newest or 'none'}.")
    scan = StaticTable(("table",), metadata, root.path, files, NoopCatalog("none")).scan(snapshot_id=version)
    schema, tasks = scan.projection(), with_retries(lambda: list(scan.plan_files()), root.shown)
    if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
        raise table.refuse(f"It has {min(others)} files, and bigclust reads only its Parquet ones.")
    prefix, order, found = files_within(root, table.within, [files.place(task.file.file_path) for task in tasks])
    tasks = [tasks[number] for number in order]
    arrow_schema = schema_to_pyarrow(schema, include_field_ids=False)
    names = {field.field_id: field.name for field in schema.fields}
    # A file that was added as it is has no field ids, and the table then records the names that it uses.
    aliases = {alias: names.get(field.field_id) for field in metadata.name_mapping() or () for alias in field.names}
    mapping = ColumnMapping(
        names, {alias: name for alias, name in aliases.items() if name} or {n: n for n in names.values()}
    )
    identities = [_identity_values(metadata, task, names) for task in tasks]
    keys = dict.fromkeys(key for values in identities for key in values)
    constants = {
        key: pa.array([values[key] for values in identities], arrow_schema.field(key).type)
        for key in keys
        if all(key in values for values in identities)
    }
    defaults = {
        field.name: pa.array([field.initial_default], arrow_schema.field(field.name).type)
        for field in schema.fields
        if field.initial_default is not None
    }
    deleted = {file.name: rows for file, rows in zip(found, _deleted_rows(files, tasks), strict=True) if len(rows)}
    number, changes = scan.snapshot().snapshot_id, partial(_changes, files, metadata, scan.snapshot())
    return TableSnapshot(
        ICEBERG, number, root, prefix, arrow_schema, mapping, found, keys, constants, deleted, changes, defaults
    )


def _changes(files: "_Files", metadata: Any, current: Any, since: int) -> TableChanges:
    """Read the snapshots after `since`. An overwrite may update rows or insert them, so it gives no count."""
    line = list(ancestors_of(current, metadata))
    if since not in (parents := [snapshot.parent_snapshot_id for snapshot in line]):
        return TableChanges()
    appended, rewritten, counts = set[str](), set[str](), list[int | None]()
    for snapshot in line[: parents.index(since) + 1]:
        operation = snapshot.summary and snapshot.summary.operation.value
        entries = [
            entry
            for manifest in snapshot.manifests(files)
            if manifest.added_snapshot_id == snapshot.snapshot_id and manifest.content == ManifestContent.DATA
            for entry in manifest.fetch_manifest_entry(files, discard_deleted=False)
        ]
        by_status = defaultdict[Any, dict[str, int]](dict)
        for entry in entries:
            by_status[entry.status][files.place(entry.data_file.file_path)[1]] = entry.data_file.record_count
        added, removed = by_status[ManifestEntryStatus.ADDED], by_status[ManifestEntryStatus.DELETED]
        appended.update(added if operation == "append" else ())
        rewritten.update(removed if added else ())
        counts.append(
            sum(added.values()) if operation == "append" else 0 if operation == "replace" or not added else None
        )
    return TableChanges(appended, rewritten, None if None in counts else sum(filter(None, counts)))


def _identity_values(metadata: Any, task: Any, names: Mapping[int, str]) -> dict[str, Any]:
    fields = enumerate(metadata.specs()[task.file.spec_id].fields)
    return {
        names[field.source_id]: task.file.partition[position]
        for position, field in fields
        if isinstance(field.transform, IdentityTransform) and field.source_id in names
    }


def _deleted_rows(files: "_Files", tasks: Sequence[Any]) -> list[Array]:
    """Return the rows of each task's file that position deletes or deletion vectors remove."""
    positions = defaultdict(list)
    for path, kind in {(delete.file_path, delete.file_format.name) for task in tasks for delete in task.delete_files}:
        content = files.new_input(path).open()
        if kind == "PUFFIN":
            for vector in deletion_vectors_from_puffin_file(PuffinFile(content.read())):
                positions[path, vector.referenced_data_file].append(vector.to_vector().to_numpy())
        elif kind == "PARQUET":
            table = pq.read_table(content, columns=["file_path", "pos"])
            grouped = table.group_by("file_path").aggregate([("pos", "list")])
            for target, rows in zip(grouped["file_path"], grouped["pos_list"], strict=True):
                positions[path, target.as_py()].append(rows.values.to_numpy())
        else:
            raise InputError(f"{redact(path)} lists deleted rows in the {kind} format, which bigclust cannot read.")
    by_task = ((positions[delete.file_path, task.file.file_path] for delete in task.delete_files) for task in tasks)
    return [np.unique(np.concatenate([np.empty(0, np.int64), *chain(*lists)])) for lists in by_task]


class _Files(FileIO):
    """Lets pyiceberg read through bigclust's storage. Metadata holds absolute paths, which a copied table outlives."""

    def __init__(self, root: Location, recorded_root: str) -> None:
        super().__init__()
        self._root, self._prefix = root, f"{_without_scheme(recorded_root).rstrip('/')}/"

    def place(self, url: str) -> tuple[Location, str]:
        """Return where a file is now, and its name in the labels."""
        if (path := _without_scheme(url)).startswith(self._prefix):
            return self._root / (name := path.removeprefix(self._prefix)), name
        return Location.of(url, self._root.fs.storage_options), path

    def new_input(self, location: str) -> InputFile:
        return _Input(self.place(location)[0])

    def new_output(self, location: str) -> Any:
        raise PermissionError("bigclust only reads Iceberg tables.")

    delete = new_output


class _Input(InputFile):
    def __init__(self, file: Location) -> None:
        super().__init__(file.path)
        self._file = file

    def __len__(self) -> int:
        return self._file.fs.size(self._file.path)

    def exists(self) -> bool:
        return self._file.exists()

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._file.read())


def _without_scheme(url: str) -> str:
    """Writers spell one place as file:/a, file:///a and /a, or as s3:// and s3a://."""
    return url.partition(":")[2].lstrip("/") if ":/" in url else url.lstrip("/")
