"""Writes the commit that makes a folder of labels a Delta table, or brings that table up to date."""

import json
import time
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import types

from bigclust import __version__
from bigclust.core.errors import InputError
from bigclust.io.locations import Location, for_each_file
from bigclust.io.logs.delta import delta_address, open_log
from bigclust.io.retries import with_retries

LOG = "_delta_log"


def check_can_write_delta() -> None:
    try:
        import deltalake  # noqa: F401
    except ImportError:
        raise InputError("output.format: delta needs bigclust's `delta` extra.") from None


def delta_type(kind: pa.DataType) -> pa.DataType:
    """Return the nearest type that Delta has."""
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(delta_type(kind.value_type))
    if types.is_struct(kind):
        return pa.struct(field.with_type(delta_type(field.type)) for field in kind)
    if types.is_map(kind):
        return pa.map_(delta_type(kind.key_type), delta_type(kind.item_type))
    if types.is_duration(kind):
        return pa.int64()
    return pa.string() if types.is_time(kind) or types.is_null(kind) else kind


def stage_commit(stage: Location, table: Location, kept: Collection[str]) -> None:
    """Write, among the staged files, the commit after which `table` consists of those files and the `kept` ones.

    deltalake describes the staged files, as a table of their own. It has no call that also removes chosen files.
    """
    actions = _described(stage) if stage.files() else []
    version, live, now = 0, set[str](), int(1000 * time.time())
    if (table / LOG).names():
        version, live, earlier_id = _state(table)
        # The schema stays for as long as any file does, and the table keeps its identity even when the schema changes.
        actions = [action for action in actions if "add" in action or not kept]
        for action in filter(lambda action: "metaData" in action, actions):
            action["metaData"]["id"] = earlier_id
    for name in sorted(live - set(kept)):
        actions.append({"remove": {"path": quote(name), "deletionTimestamp": now, "dataChange": True}})
    restored = sorted(set(kept) - live)  # Another program may have compacted the table.
    for name, info in zip(restored, for_each_file(Location.info, [table / name for name in restored]), strict=True):
        size = info["size"] if info else 0
        add = {"path": quote(name), "size": size, "modificationTime": now, "dataChange": True}
        actions.append({"add": {**add, "partitionValues": {}}})
    info = {"timestamp": now, "operation": "WRITE", "operationParameters": {}, "engineInfo": f"bigclust {__version__}"}
    lines = (json.dumps(action) + "\n" for action in [{"commitInfo": info}, *actions])
    (stage / LOG / f"{version:020d}.json").write("".join(lines).encode())


def _described(stage: Location) -> list[dict[str, Any]]:
    """Return the protocol, the schema and an action that adds each staged file, with its statistics."""
    from deltalake import convert_to_deltalake

    url, options = delta_address(stage)
    with_retries(lambda: convert_to_deltalake(url, storage_options=options, mode="ignore"), stage.shown, "write")
    actions = map(json.loads, (stage / LOG / f"{0:020d}.json").read().splitlines())
    (stage / LOG).remove()
    return [action for action in actions if "commitInfo" not in action]


def _state(table: Location) -> tuple[int, set[str], str]:
    """Return the table's next version, its present files and its id."""
    log = open_log(table)
    paths = pa.table(log.get_add_actions(flatten=False))["path"].to_pylist()
    return log.version() + 1, set(map(unquote, paths)), str(log.metadata().id)
