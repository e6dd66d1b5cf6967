"""Recognises tables that have a log. Read as plain files, such a table would give its deleted rows too."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from bigclust.core.errors import InputError
from bigclust.io.listing import Listing, is_hidden
from bigclust.io.locations import Location, for_each_file

DELTA, ICEBERG = "Delta", "Iceberg"
ICEBERG_METADATA = re.compile(r"(?:v?(\d+))?[^/]*\.metadata\.json(\.gz)?$")
_MARKERS = {
    "_delta_log": DELTA,
    ".hoodie": "Hudi",
    "_spark_metadata": "Spark Structured Streaming",
    "snapshot/LATEST": "Paimon",
    "_orc_acid_version": "Hive ACID",
}
_SIGNS = {
    **{rf"{re.escape(marker)}(/.*)?": name for marker, name in _MARKERS.items()},
    r"metadata/[^/]*\.metadata\.json(\.gz)?": ICEBERG,
    r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet": "DuckLake",
}
_ANY_SIGN = re.compile(f"(^|/)({'|'.join(_SIGNS)})$")


class LoggedTable(NamedTuple):
    format: str
    root: Location
    within: str = ""
    """The rest of the path that was given."""

    def refuse(self, reason: str = "") -> InputError:
        if self.format not in (DELTA, ICEBERG):
            reason = "bigclust cannot read its log, which says which rows are current. Export them to Parquet first."
        return InputError(f"{self.root.shown} is a table in the {self.format} format. {reason}")


def table_around(location: Location, folder: Location) -> LoggedTable | None:
    """Return the table that `location` is, or lies within. `folder` is the deepest folder that the path names."""
    if location.is_signed:
        return None
    folders = list(_upwards(folder))
    for above, table_format in zip(folders, for_each_file(_format_of, folders, location.is_local), strict=True):
        if table_format:
            return LoggedTable(table_format, above, location.path[len(above.path) :].strip("/"))
    if location.is_local and (real := os.path.realpath(folder.path)) != folder.path:
        rest = location.path[len(folder.path) :]
        return table_around(Location(location.fs, real + rest, real + rest), Location(location.fs, real, real))
    return None


def refuse_tables_below(listing: Listing) -> None:
    """Raise if any file of the listing belongs to a table that has a log."""
    names = [file.name for file in listing.files]
    for sign in filter(None, map(_ANY_SIGN.search, listing.seen)):
        prefix = sign.string[: sign.start(2)]
        if any(name.startswith(prefix) for name in names):
            table_format = next(name for pattern, name in _SIGNS.items() if re.fullmatch(pattern, sign[2]))
            table = LoggedTable(table_format, listing.root / prefix.rstrip("/"))
            raise table.refuse("Its files include deleted rows, so name the table itself as the input.")


def _upwards(folder: Location) -> Iterator[Location]:
    """Yield the folder and those above it. What lies under a hidden folder is no part of a table further up."""
    while True:
        yield folder
        if is_hidden(folder.name) or not folder.parent.path.partition("://")[-1 if folder.is_web else 0].strip("/"):
            return
        folder = folder.parent


def _format_of(folder: Location) -> str | None:
    # Credentials may cover only the input's own prefix, and a table's log cannot lie where its data is forbidden.
    with suppress(InputError):
        for marker, table_format in _MARKERS.items():
            if (folder / marker).exists():
                return table_format
        if not folder.is_web and any(map(ICEBERG_METADATA.match, (folder / "metadata").names())):
            return ICEBERG
    return None
