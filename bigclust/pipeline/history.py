"""The drift of each run that changed a folder's labels, and the history of those runs in run.json."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

from bigclust.fit import drift
from bigclust.pipeline.changes.partitions import OTHERS
from bigclust.prepare.preparation import Preparation

CORRECTIONS = "the corrected rows"
_MAX_RUNS = 1000
_MIN_GROUP_ROWS = 30  # Among many smaller groups, some would pass three standard errors by chance.


def score_drift(
    preparation: Preparation, training: drift.Snapshot, tallies: Mapping[str, drift.Tally], ignored: Collection[str]
) -> dict[str, Any]:
    """Return run.json's `drift`: the measures of all new and corrected rows, and the worst of any group of them."""
    if not tallies:
        return {**drift.summary([]), "columns": {}, "clusters": {}, "overall": {}, "n_rows": 0, "partitions": {}}
    whole = reduce(drift.Tally.merge, tallies.values())
    section = drift.compare(preparation, training, whole.snapshot(), ignored)
    groups: dict[str, drift.Tally] = {}
    for name, tally in tallies.items():
        name = name if tally.n_rows >= _MIN_GROUP_ROWS or name == CORRECTIONS else OTHERS
        groups[name] = groups[name].merge(tally) if name in groups else tally
    worst, partitions = list(section["worst"]), {}
    for name, tally in groups.items():
        own = section
        if len(groups) > 1:
            own = drift.compare(preparation, training, tally.snapshot(), ignored, name)
            worst += own["worst"]
        partitions[name] = {"n_rows": tally.n_rows, "score": own["score"], "findings": own["findings"][:3]}
    return {**section, **drift.summary(worst), "n_rows": whole.n_rows, "partitions": partitions}


def extended_history(history: list[dict[str, Any]], record: Mapping[str, Any], scope: str) -> list[dict[str, Any]]:
    """Add the run that `record` describes. `scope` is the part of the lake that it was given."""
    found = record.get("drift", {})
    worst_by_column = {one["column"]: one for one in reversed(found.get("worst", []))}
    run = {
        "batch": next_batch(history),
        "finished": record["finished"],
        "scope": scope,
        "input": {key: value for key, value in record["input"].items() if key != "ignored_files"},
        "changes": record["changes"],
        "score": found.get("score", 0.0),
        "worst": sorted(worst_by_column.values(), key=lambda one: -one["score"]),
        "partitions": {name: group["score"] for name, group in found.get("partitions", {}).items()},
    }
    return [*history, run][-_MAX_RUNS:]


def next_batch(history: list[dict[str, Any]]) -> int:
    return 1 + (history[-1]["batch"] if history else 0)


def latest_drift(
    record: Mapping[str, Any], files: Collection[str], scope: str, ignored: Collection[str]
) -> tuple[float, str]:
    """Return the worst score and finding of the last run that labelled these files, or removed some beside them."""
    batch = max((entry["batch"] for entry in record["manifest"] if entry["file"] in files), default=0)
    for run in reversed(record["history"]):
        if run["batch"] == batch or (run["scope"].startswith(scope) and run["changes"].get("n_files_gone")):
            heeded = (one for one in run["worst"] if one["column"] not in ignored)
            return next(((one["score"], one["finding"]) for one in heeded), (0.0, ""))
    return 0.0, ""
