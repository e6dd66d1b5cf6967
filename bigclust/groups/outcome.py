"""What the fits of a range of groups leave for the driver, and how those outcomes become one model."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bigclust.centroids.batch import KMeansBatch
from bigclust.core.block import Array
from bigclust.core.cautions import cautions_of
from bigclust.core.method import Model
from bigclust.core.paged_table import PagedTable
from bigclust.groups.exchange import LabelEntry, TrainingLabels
from bigclust.groups.keys import Keys
from bigclust.groups.model import GroupedModel, GroupTable, Member
from bigclust.groups.scaling import GroupScaling

PACKED = "models"
"""With a partition's number, the name under which its packed models are stored."""


@dataclass
class Outcome:
    """It is filled in as the groups are fitted. The arrays start at the group `first`."""

    first: int
    table: GroupTable
    scaling: GroupScaling | None = None
    batch: KMeansBatch | None = None
    notes: dict[int, str] = field(default_factory=dict)
    label_types: dict[str, str] = field(default_factory=dict)
    entries: list[LabelEntry] = field(default_factory=list)
    deferred: list[int] = field(default_factory=list)
    """The groups that are too large for a task, and are to be fitted from the driver."""

    def record(self, group: int, model: Model, sizes: Array) -> None:
        """Note a group's model, and how many rows each of its clusters has."""
        table, own = self.table, group - self.first
        table.n_ids[own], table.n_clusters[own] = max(model.n_clusters, len(sizes)), np.count_nonzero(sizes)
        table.inertia[own] = model.facts().get("inertia", np.nan)
        if cautions := cautions_of(model):
            self.notes[group] = " ".join(cautions)

    def refuse(self, group: int, status: int, reason: str) -> None:
        self.table.status[group - self.first], self.notes[group] = status, reason


def combined(
    outcomes: Sequence[Outcome],
    large: Mapping[int, Member],
    labels: TrainingLabels,
    by: Sequence[str],
    keys: Keys,
    n_wanted: int,
    n_rows_without_key: int,
) -> GroupedModel:
    """Join the outcomes of all the partitions, in order. Their packed models are in the labels' store."""
    lengths = np.array([outcome.table.span.max() for outcome in outcomes])
    starts, filled = np.cumsum(lengths) - lengths, np.flatnonzero(lengths)
    tables = [replace(one.table, span=one.table.span + start) for one, start in zip(outcomes, starts, strict=True)]
    pages = [partial(labels.store.get, (PACKED, partition)) for partition in filled.tolist()]
    scalings, batches = [one.scaling for one in outcomes if one.scaling], [o.batch for o in outcomes if o.batch]
    return GroupedModel(
        by=tuple(by),
        keys=keys,
        table=_joined(tables),
        notes=dict(sorted(note for outcome in outcomes for note in outcome.notes.items())),
        n_wanted=n_wanted,
        n_rows_without_key=n_rows_without_key,
        label_types=reduce(operator.or_, (outcome.label_types for outcome in outcomes)),
        scaling=_joined(scalings) if scalings else None,
        batch=_joined(batches) if batches else None,
        packed=PagedTable("groups", pages) if pages else None,
        page_ends=(starts + lengths)[filled],
        large=large,
        training=labels._replace(entries=[entry for outcome in outcomes for entry in outcome.entries]),
    )


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenate dataclasses whose every field has an entry for each group."""
    return replace(parts[0], **{name: np.concatenate([vars(one)[name] for one in parts]) for name in vars(parts[0])})
