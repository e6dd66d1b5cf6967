"""Delta tables, whose log is read by deltalake."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array
from bigclust.core.errors import InputError, check_count
from bigclust.core.source import TableChanges
from bigclust.io.locations import Location, for_each_file
from bigclust.io.logs.detection import DELTA, LoggedTable
from bigclust.io.logs.snapshot import ColumnMapping, TableSnapshot, files_within
from bigclust.io.retries import redact, with_retries

_S3_OPTIONS = {
    # Each option as s3fs spells it, and as deltalake does.
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}
_ID, _PHYSICAL_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"


def delta_snapshot(table: LoggedTable, version: Any) -> TableSnapshot:
    """Read the log at `version`, or at the latest one."""
    if version is not None:
        check_count("version", version, least=0)

    try:
        log = open_log(root := table.root, version)
    except ImportError:
        raise table.refuse("Reading it needs bigclust's `delta` extra.") from None
    actions = with_retries(lambda: pa.table(log.get_add_actions(flatten=False)), root.shown)
    names = [unquote(path) for path in actions["path"].to_pylist()]
    prefix, order, files = files_within(root, table.within, [(root / name, name) for name in names])
    has_vectors = "deletionVectors" in (log.protocol().reader_features or ())
    deleted = with_retries(lambda: _deleted_rows(log), root.shown) if has_vectors else {}
    if strays := deleted.keys() - names:
        raise InputError(f"{root.shown} has a deletion vector for {redact(min(strays))}, which is not within it.")
    schema, keys = pa.schema(log.schema().to_arrow()), log.metadata().partition_columns
    constants = {key: actions["partition"].combine_chunks().field(key).take(order) for key in keys}
    mapping = _mapping(schema, log.metadata().configuration.get("delta.columnMapping.mode", "none"))
    changes = partial(_changes, root, log.version())
    return TableSnapshot(DELTA, log.version(), root, prefix, schema, mapping, files, keys, constants, deleted, changes)


def open_log(root: Location, version: int | None = None) -> Any:
    from deltalake import DeltaTable

    url, options = delta_address(root)
    return with_retries(lambda: DeltaTable(url, version=version, storage_options=options), root.shown)


def delta_address(root: Location) -> tuple[str, dict[str, str]]:
    """Return a folder's URL and storage options, as deltalake spells them."""
    return root.path if root.is_local else root.fs.unstrip_protocol(root.path), _options(root.fs.storage_options)


def _changes(root: Location, version: int, since: int) -> TableChanges:
    """Read the commits after `since`. deltalake's history does not list their files."""
    commits = [root / f"_delta_log/{number:020d}.json" for number in range(since + 1, version + 1)]
    if not commits or not commits[0].exists():  # Old commits are cleaned up, oldest first.
        return TableChanges()
    appended, rewritten, counts = set[str](), set[str](), []
    for content in for_each_file(Location.read, commits, root.is_local):
        actions = [json.loads(line) for line in content.splitlines() if line.strip()]
        added, removed, infos = (
            [one[kind] for one in actions if one.get(kind)] for kind in ("add", "remove", "commitInfo")
        )
        counts.append(count := _n_inserted(added, removed, infos[0] if infos else {}))
        if not removed:
            appended.update(unquote(file["path"]) for file in added)
        elif added and count is not None:
            rewritten.update(unquote(file["path"]) for file in removed)
    return TableChanges(appended, rewritten, None if None in counts else sum(filter(None, counts)))


def _n_inserted(added: list[Any], removed: list[Any], info: Mapping[str, Any]) -> int | None:
    """Return the number of rows that a commit inserted, or None if it does not tell, as an overwrite does not."""
    if info.get("operation") in ("UPDATE", "DELETE") or not any(file["dataChange"] for file in added):
        return 0
    if removed:
        metrics = info.get("operationMetrics") or {}
        count = metrics.get("num_target_rows_inserted", metrics.get("numTargetRowsInserted"))
        return None if count is None else int(count)
    counts = [json.loads(file.get("stats") or "{}").get("numRecords") for file in added]
    return None if None in counts else sum(counts)


def _mapping(schema: pa.Schema, mode: str) -> ColumnMapping:
    if mode == "none":
        return ColumnMapping({}, {name: name for name in schema.names})
    by_id = {int(field.metadata[_ID]): field.name for field in schema} if mode == "id" else {}
    return ColumnMapping(by_id, {field.metadata[_PHYSICAL_NAME].decode(): field.name for field in schema})


def _deleted_rows(log: Any) -> dict[str, Array]:
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors()):
        for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            name = unquote(url).removeprefix(unquote(log.table_uri).rstrip("/") + "/")
            deleted[name] = np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
    return deleted


def _options(given: Mapping[str, Any]) -> dict[str, str]:
    flat = {**given, **given.get("client_kwargs", {})}
    options = {_S3_OPTIONS.get(key, key): str(value) for key, value in flat.items() if isinstance(value, str | bool)}
    return {**options, "aws_allow_http": "true"} if options.get("aws_endpoint_url", "").startswith("http:") else options
