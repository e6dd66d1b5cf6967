"""Delta tables: the Parquet files that the log says are current."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.io.files import File, Location, for_each_file, natural_order, redact, with_retries
from bigclust.io.parquet import ParquetSource

LOG = "_delta_log"
_S3_OPTIONS = {
    # As s3fs spells them, and as deltalake does.
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


def open_delta(table: Location, under: str, filters: Sequence[Any] | None) -> ParquetSource:
    """Of the table's files, those whose names start with `under`."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{table.shown} is a Delta table, which needs bigclust's `delta` extra.") from None

    url = table.path if table.is_local else table.fs.unstrip_protocol(table.path)
    log = with_retries(lambda: DeltaTable(url, storage_options=_options(table.fs.storage_options)), table.shown)
    actions = pa.table(log.get_add_actions(flatten=False))
    if log.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"{table.shown} uses Delta's column mapping, which bigclust cannot read.")
    names = [unquote(path) for path in actions["path"].to_pylist()]
    order = sorted((n for n, name in enumerate(names) if name.startswith(under)), key=lambda n: natural_order(names[n]))
    if not order:
        raise InputError(f"There are no rows in the Delta table {table.shown}/{under}")
    files = for_each_file(File.at, [(table / names[number], names[number]) for number in order], table.is_local)
    schema, keys = pa.schema(log.schema().to_arrow()), log.metadata().partition_columns
    partitions = {key: actions["partition"].combine_chunks().field(key).take(order) for key in keys}
    has_vectors = "deletionVectors" in (log.protocol().reader_features or ())
    deleted = with_retries(lambda: _deleted_rows(log), table.shown) if has_vectors else {}
    if strays := deleted.keys() - names:
        raise InputError(f"{table.shown} has a deletion vector for {redact(min(strays))}, which is not within it.")
    source = ParquetSource(table.shown, files, filters, partitions, schema, deleted)
    source.is_logged = True
    return source


def _deleted_rows(log: Any) -> dict[str, Array]:
    """By file, the rows that are still in it but that its deletion vector strikes out."""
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
