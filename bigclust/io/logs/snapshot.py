"""What the log of a table says of one version."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from bigclust.core.block import Array
from bigclust.core.errors import InputError
from bigclust.core.source import TableChanges
from bigclust.io.files import File, natural_order
from bigclust.io.locations import Location, for_each_file

_FIELD_ID = b"PARQUET:field_id"


class ColumnMapping(NamedTuple):
    """How to find the table's columns in a file, which keeps the names that they had when it was written."""

    by_id: Mapping[int, str] = {}
    by_stored_name: Mapping[str, str] = {}

    def names_in(self, schema: pa.Schema) -> dict[str, str]:
        """Map the file's name of each column that the table still has to the table's name of it."""
        ids = {field.name: int(field.metadata[_FIELD_ID]) for field in schema if _FIELD_ID in (field.metadata or ())}
        if ids and self.by_id:
            return {name: self.by_id[number] for name, number in ids.items() if number in self.by_id}
        folded = {stored.casefold(): name for stored, name in self.by_stored_name.items()}
        found = {name: self.by_stored_name.get(name, folded.get(name.casefold())) for name in schema.names}
        return {stored: name for stored, name in found.items() if name is not None}


class TableSnapshot(NamedTuple):
    format: str
    version: int
    root: Location
    prefix: str
    """The start of the names of the files that were asked for."""
    schema: pa.Schema
    mapping: ColumnMapping
    files: Sequence[File]
    partition_keys: Collection[str]
    constants: Mapping[str, pa.Array]
    """For each partition column, its value in each file."""
    deleted: Mapping[str, Array]
    """By file, the sorted rows that are still in it but are no longer part of the table."""
    changes_since: Callable[[int], TableChanges]
    defaults: Mapping[str, pa.Array] = {}
    """For a column that was added with a default, its value in the files that predate it."""


def files_within(
    root: Location, within: str, places: Sequence[tuple[Location, str]]
) -> tuple[str, list[int], list[File]]:
    """Return the prefix that `within` stands for, and the positions and files of the `places` that have it."""
    prefix = within if not within or within in {name for _, name in places} else f"{within}/"
    order = [number for number, (_, name) in enumerate(places) if name.startswith(prefix)]
    order.sort(key=lambda number: natural_order(places[number][1]))
    if not order:
        advice = " Name the table itself, and choose rows with filters." if within else ""
        raise InputError(f"The table's log has no rows in {(root / within).shown}.{advice}")
    return prefix, order, for_each_file(File.at, [places[number] for number in order], root.is_local)
