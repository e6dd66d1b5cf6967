"""The report of a model for each group, which is an overview of the groups."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.groups.model import GroupedModel
from bigclust.report.formatting import by_reason
from bigclust.report.templating import render

_MAX_GROUPS, _MAX_NOTES, _MAX_SEGMENTS = 300, 100, 24  # These keep the page small.

_RULES = {
    "n_fitted": "Groups with a model",
    "n_too_small": "Groups with too few rows for a model",
    "n_failed": "Groups whose fit failed",
    "n_with_fewer_clusters": "Groups with fewer clusters than were asked for",
    "n_with_constant_column": "Groups in which a numeric column is constant",
    "n_with_empty_column": "Groups in which a numeric column is empty",
    "n_new": "Groups that the model has not seen",
    "n_rows_in_new_groups": "Rows in groups that the model has not seen",
    "n_rows_in_unfitted_groups": "Rows in groups that have no model",
    "n_rows_without_key": "Rows with a missing key",
}


class GroupRow(NamedTuple):
    name: str
    n_rows: int
    n_clusters: int
    cost: float
    """The inertia of a training row, on average."""
    shares: list[tuple[int, float]]
    """Its largest clusters in order, and then -1, each with its share of the rows."""
    note: str


def rule_counts(groups: Mapping[str, Any]) -> dict[str, int]:
    """Return, from run.json's `groups`, the number of groups or rows to which each rule applied, unless that is 0."""
    return {title: groups[key] for key, title in _RULES.items() if groups[key]}


def render_groups(record: Mapping[str, Any], model: GroupedModel, sizes: Array) -> bytes:
    """Render the page. `sizes` are those of `GroupStatistics`."""
    n_rows = np.add.reduceat(sizes, model.table.first_slots[:-1])
    present = np.argsort(-n_rows, kind="stable")[: np.count_nonzero(n_rows)]
    ks, counts = np.unique(model.table.n_clusters[present], return_counts=True)
    noted = present[np.isin(present, list(model.notes))]
    return render(
        "groups.html",
        record=record,
        rules=rule_counts(record["groups"]),
        n_present=len(present),
        quantiles=np.quantile(n_rows[present], [0, 0.5, 1], method="lower").tolist() if len(present) else [],
        ks=list(zip(ks.tolist(), counts.tolist(), strict=True)),
        largest=list(_rows(model, sizes, present[:_MAX_GROUPS])),
        noted=list(_rows(model, sizes, noted[:_MAX_NOTES])),
        n_noted=len(noted),
        used=by_reason(record["columns"]),
        left_out=by_reason(record["left_out"]),
    ).encode()


def _rows(model: GroupedModel, sizes: Array, groups: Array) -> Iterator[GroupRow]:
    table, firsts = model.table, model.table.first_slots
    for group, name in zip(groups.tolist(), model.keys.take(groups).names(), strict=True):
        own = np.roll(sizes[firsts[group] : firsts[group + 1]], -1)
        shown = [*np.sort(np.argsort(-own[:-1], kind="stable")[:_MAX_SEGMENTS]).tolist(), -1]
        shares = [(cluster, own[cluster] / own.sum()) for cluster in shown if own[cluster]]
        cost, note = table.inertia[group] / table.n_rows[group], model.notes.get(group, "")
        yield GroupRow(name, int(own.sum()), int(table.n_clusters[group]), cost, shares, note)
