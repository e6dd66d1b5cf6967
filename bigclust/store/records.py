"""The record in an output folder, which lists the files that bigclust wrote there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bigclust.io.checksums import DATASET_RECORD, read_document
from bigclust.io.locations import Location


class OutputKind(NamedTuple):
    record: str
    work: str
    """The hidden folder for the lease and for staging, relative to the output's parent."""

    def work_folder(self, location: Location) -> Location:
        return location.parent / self.work.format(location.name)


_RESULT_KEYS = "files", "fingerprint", "manifest", "labelling", "settings", "n_rows", "n_clusters", "finished"

RESULT = OutputKind("run.json", "{}/.bigclust")
"""A folder of labels, a model and a report, which may hold the user's own files too."""
DATASET = OutputKind(DATASET_RECORD, ".{}-staging")
"""A Parquet or Zarr folder that other programs read as it stands. Their readers pass over a record of this name."""


def read_record(location: Location, kind: OutputKind = RESULT) -> dict[str, Any] | None:
    """Return the record of the finished output at `location`, if there is one."""
    if kind.record not in location.names():
        return None
    record = read_document(
        location / kind.record,
        ("bigclust", "fingerprint" if kind is RESULT else "files"),
        _RESULT_KEYS if kind is RESULT else ["files"],
    )
    return _migrated(record) if kind is RESULT and "history" not in record else record


def result_with_model(model: Location) -> tuple[Location, dict[str, Any]] | None:
    """Return the result folder that a model's path names or lies in, with its run.json, if there is one."""
    for folder in [model, *([model.parent] if model.name == "model" else [])]:
        if record := read_record(folder):
            return folder, record
    return None


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Give a version 1 run.json a history. It kept the drift of each batch of labels, and nothing of the input."""
    batches = sorted({entry["batch"] for entry in record["manifest"]})
    worst = {batch: record["batches"].get(str(batch), []) for batch in batches} if "batches" in record else {}
    history = [
        {
            "batch": batch,
            "scope": "",
            "input": {},
            "changes": {},
            "score": own[0]["score"] if own else 0.0,
            "worst": own,
        }
        for batch, own in worst.items()
    ]
    kept = {key: value for key, value in record.items() if key not in ("batches", "folded")}
    return {"input": {"ignored_files": []}, "history": history, "past_drift_limit": None, **kept}


def files_under(location: Location, names: Sequence[str]) -> list[str]:
    """Return all the files in those entries of the folder with which `names` start."""
    tops = {name.partition("/")[0] for name in names} & set(location.names())
    return [f"{top}/{name}".rstrip("/") for top in tops for name in (location / top).files()]


def is_whole(location: Location, names: Sequence[str]) -> bool:
    """Return whether all of these files are still there."""
    return set(names) <= set(files_under(location, names))
