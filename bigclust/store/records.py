"""The record in an output folder, which lists the files that bigclust wrote there."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from bigclust.core.errors import InputError
from bigclust.io.locations import Location
from bigclust.io.model_files import FORMAT_VERSION
from bigclust.io.retries import with_retries


class OutputKind(NamedTuple):
    record: str
    work: str
    """The hidden folder for the lease and for staging, relative to the output's parent."""

    def work_folder(self, location: Location) -> Location:
        return location.parent / self.work.format(location.name)


RESULT = OutputKind("run.json", "{}/.bigclust")
"""A folder of labels, a model and a report, which may hold the user's own files too."""
DATASET = OutputKind("_bigclust.json", ".{}-staging")
"""A Parquet or Zarr folder that other programs read as it stands. Their readers pass over a record of this name."""


def read_record(location: Location, kind: OutputKind = RESULT) -> dict[str, Any] | None:
    """Return the record of the finished output at `location`, if there is one."""
    if kind.record not in location.names():
        return None
    file = location / kind.record
    record = with_retries(lambda: json.loads(file.read()), file.shown)
    if not isinstance(record, dict) or "files" not in record or (kind is RESULT and "fingerprint" not in record):
        raise InputError(f"{file.shown} was not written by bigclust. Choose another folder.")
    if (version := record.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{file.shown} has format version {version}, and this bigclust reads 1 to {FORMAT_VERSION}.")
    return {"input": {"ignored_files": []}, **record}  # Version 1 said nothing of the input beyond its manifest.


def files_under(location: Location, names: Sequence[str]) -> list[str]:
    """Return all the files in those entries of the folder with which `names` start."""
    tops = {name.partition("/")[0] for name in names} & set(location.names())
    return [f"{top}/{name}".rstrip("/") for top in tops for name in (location / top).files()]


def is_whole(location: Location, names: Sequence[str]) -> bool:
    """Return whether all of these files are still there."""
    return set(names) <= set(files_under(location, names))
