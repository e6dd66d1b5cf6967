"""The drift of each run that changed a folder's labels, and the history of those runs in run.json."""

from collections.abc import Collection, Mapping
from functools import partial, reduce
from typing import Any

from bigclust.fit import drift
from bigclust.pipeline.changes.partitions import OTHERS
from bigclust.prepare.preparation import Preparation

CORRECTIONS = "the corrected rows"
BESIDE_CORRECTIONS = "the rewritten rows of the folders that have corrections"
_MAX_RUNS = 1000
_MIN_GROUP_ROWS = 30  # Among many smaller groups, some would pass three standard errors by chance.


def score_drift(
    preparation: Preparation, training: drift.Snapshot, tallies: Mapping[str, drift.Tally], ignored: Collection[str]
) -> dict[str, Any]:
    """Return run.json's `drift`: the measures of the new rows, or else the corrected, and the worst of any group."""
    groups: dict[str, drift.Tally] = {}
    for name, tally in tallies.items():
        if name not in (CORRECTIONS, BESIDE_CORRECTIONS):
            name = name if tally.n_rows >= _MIN_GROUP_ROWS else OTHERS
            groups[name] = groups[name].merge(tally) if name in groups else tally
    compare = partial(drift.compare, preparation, training, ignored=ignored)
    sections = [compare(reduce(drift.Tally.merge, groups.values()).snapshot())] if groups else []
    scored = {
        name: compare(tally.snapshot(), group=name) if len(groups) > 1 else sections[0]
        for name, tally in groups.items()
    }
    if corrected := tallies.get(CORRECTIONS):
        beside, groups[CORRECTIONS] = tallies.get(BESIDE_CORRECTIONS), corrected
        among = beside and corrected.merge(beside).snapshot()
        scored[CORRECTIONS] = compare(corrected.snapshot(), group=CORRECTIONS, among=among)
    sections += [section for section in scored.values() if section not in sections[:1]]
    partitions = {
        name: {"n_rows": groups[name].n_rows, "score": own["score"], "findings": own["findings"][:3]}
        for name, own in scored.items()
    }
    return {
        **(sections[0] if sections else {"columns": {}, "clusters": {}, "overall": {}}),
        **drift.summary([measure for section in sections for measure in section["worst"]]),
        "n_rows": sum(tally.n_rows for tally in groups.values()),
        "partitions": partitions,
    }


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
