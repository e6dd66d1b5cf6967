"""The model of all the groups, which labels each row by its own group's preparation and model."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bigclust.centroids.batch import KMeansBatch
from bigclust.core.block import Array, Block, grouped
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.paged_table import PagedTable
from bigclust.core.rows import part
from bigclust.core.sphere import Coordinates
from bigclust.core.stored import UNSAVED, stored
from bigclust.groups.exchange import TrainingLabels, count_others, groups_of
from bigclust.groups.keys import Keys
from bigclust.groups.packing import unpack
from bigclust.groups.scaling import GroupScaling
from bigclust.io.columns.types import from_numpy
from bigclust.prepare.fitting import keep_columns
from bigclust.prepare.preparation import Preparation

FITTED, TOO_SMALL, FAILED = range(3)
STATUSES = "fitted", "too few rows", "failed"


@stored("group-member")
@dataclass(frozen=True)
class Member:
    """One group's preparation and model."""

    preparation: Preparation
    model: Model
    numbers: Array
    """The positions of its numeric columns among those that are read for all the groups."""
    text: Sequence[int]

    def label(self, raw: Block) -> dict[str, Array]:
        own = keep_columns(self.numbers, list(self.text), raw)
        return self.model.label(self.preparation.apply(own, self.model.takes_codes))

    def for_training_rows(self) -> "Member":
        return replace(self, model=self.model.for_training_rows())


@stored("group-table")
@dataclass(frozen=True)
class GroupTable:
    """What the fit found, with an entry for each group."""

    n_rows: Array
    status: Array
    """A position in `STATUSES`."""
    n_ids: Array
    """The bound on its labels."""
    n_clusters: Array
    """How many of its clusters have rows."""
    inertia: Array
    mean: Array
    """The mean of each numeric column in the input's units, or NaN if it has no values."""
    deviation: Array
    span: Array
    """The start and the end of its model among the words of all the packed pages."""

    @property
    def first_slots(self) -> Array:
        """Where each group starts among all groups' labels, which include each one's -1. Their number comes last."""
        return np.append(0, np.cumsum(self.n_ids + 1))

    @staticmethod
    def blank(n_rows: Array, width: int) -> "GroupTable":
        count = len(n_rows)
        (status, n_ids, n_clusters), (mean, deviation) = np.zeros((3, count), np.int32), np.zeros((2, count, width))
        inertia, span = np.full(count, np.nan), np.zeros((count, 2), np.int64)
        return GroupTable(n_rows, status, n_ids, n_clusters, inertia, mean, deviation, span)


@stored("grouped")
@dataclass(frozen=True)
class GroupedModel(Model):
    """A group's model is in the batch, or packed, or among the large ones. A row that has none gets -1."""

    by: Sequence[str]
    keys: Keys
    """The groups, in ascending order."""
    table: GroupTable
    notes: Mapping[int, str]
    """Why a group has no model, or what its fit warned of."""
    n_wanted: int
    """The number of clusters that was asked for, or 0."""
    n_rows_without_key: int
    label_types: Mapping[str, str]
    scaling: GroupScaling | None
    batch: KMeansBatch | None
    packed: PagedTable | None
    page_ends: Array
    large: Mapping[int, Member]
    training: TrainingLabels | None = field(default=None, metadata=UNSAVED)
    is_for_training: bool = field(default=False, metadata=UNSAVED)

    @property
    def n_clusters(self) -> int:
        return int(self.table.n_ids.max())

    @property
    def n_in_use(self) -> int:
        return int(self.table.n_clusters.sum())

    def groups_of(self, raw: Block) -> Array:
        """Return each row's group, or -1 if its key has a null or was not seen in training."""
        return groups_of(self.by, self.keys, raw)

    def label(self, block: Block) -> dict[str, Array]:
        labels = unlabelled(self.label_types, block.n_rows)
        if self.is_for_training and self.training:
            self.training.fill(block, labels)
            return labels
        for rows, found in self._labelled(block, self.groups_of(block)):
            for name in labels.keys() & found.keys():
                labels[name][rows] = found[name]
        return labels

    def predict(self, raw: Block) -> Array:
        """Return the clusters, and warn of new groups. The warning never varies, so Python shows it once."""
        clusters = self.clusters(raw)
        if (clusters < 0).any() and len(count_others(self.by, raw, self.groups_of(raw)).keys):
            warnings.warn("Some rows are of groups that the model has not seen, and are labelled -1.", stacklevel=1)
        return clusters

    def members(self, groups: Iterable[int], shared: Preparation | None = None) -> Iterator[Member]:
        """Yield the member of each of some fitted groups, in ascending order. Those of the batch need `shared`."""
        number, page = -1, np.empty(0)
        for group in groups:
            start, end = self.table.span[group]
            if self.packed and end > start:
                if number != (wanted := int(self.page_ends.searchsorted(end))):
                    number, page = wanted, self.packed.pages[wanted]()["words"]
                first = self.page_ends[number] - len(page)
                yield unpack(page[start - first : end - first])
            elif group in self.large:
                yield self.large[group]
            else:
                assert shared and self.scaling and self.batch
                preparation = replace(shared, scaling=self.scaling.of_group(group))
                yield Member(preparation, self.batch.model(group), np.arange(shared.selection.width), ())

    def example(self) -> Member | None:
        """Return one group's member, for what all have in common, or None if all are in the batch."""
        return next(self.members(np.flatnonzero((self.table.status == FITTED) & ~self._is_batched[:-1])[:1]), None)

    def for_training_rows(self) -> Model:
        return replace(self, is_for_training=True)

    def in_memory(self) -> Model:
        large = {group: replace(one, model=one.model.in_memory()) for group, one in self.large.items()}
        return replace(self, packed=self.packed and self.packed.in_memory(), large=large, training=None)

    def with_settings(self, **settings: Any) -> tuple[Model, dict[str, Any]]:
        raise InputError(f"A model for each group must be fitted again to change {min(settings)}.")

    def coordinates(self) -> Coordinates | None:
        return example.model.coordinates() if (example := self.example()) else None

    def counts(self) -> dict[str, int]:
        """Count the groups to which each rule applied."""
        table, is_fitted = self.table, self.table.status == FITTED
        is_empty = np.isnan(table.mean)
        masks = {
            "n_fitted": is_fitted,
            "n_too_small": table.status == TOO_SMALL,
            "n_failed": table.status == FAILED,
            "n_with_fewer_clusters": is_fitted & (table.n_clusters < self.n_wanted),
            "n_with_constant_column": is_fitted & ((table.deviation == 0) & ~is_empty).any(axis=1),
            "n_with_empty_column": is_fitted & is_empty.any(axis=1),
        }
        return {"n_groups": len(is_fitted)} | {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}

    def summary(self) -> dict[str, pa.Array]:
        """Return the columns of a table with a row for each group."""
        table, numbers = self.table, np.zeros(len(self.keys), np.int64)
        numbers[list(self.notes)] = np.arange(len(self.notes)) + 1
        return {
            "n_rows": from_numpy(table.n_rows),
            "n_clusters": from_numpy(table.n_clusters),
            "inertia": from_numpy(table.inertia),
            "status": pa.array(STATUSES).take(from_numpy(table.status)),
            "note": pa.array(["", *self.notes.values()]).take(from_numpy(numbers)),
        }

    def facts(self) -> dict[str, Any]:
        inertia = self.table.inertia[self.table.status == FITTED].sum()
        return {} if np.isnan(inertia) else {"inertia": float(inertia)}

    def cautions(self) -> list[str]:
        table, is_fitted = self.table, self.table.status == FITTED
        has_note = np.isin(np.arange(len(is_fitted)), list(self.notes))
        masks = {
            "with too few rows for a model, whose rows are labelled -1": table.status == TOO_SMALL,
            "whose fit failed, and whose rows are labelled -1": table.status == FAILED,
            f"with fewer than {self.n_wanted:,} clusters": is_fitted & (table.n_clusters < self.n_wanted),
            "whose fit gave a warning": is_fitted & has_note,
        }
        cautions = [f"Groups {what}: {self._count_with_example(mask)}" for what, mask in masks.items() if mask.any()]
        keyless = f"Rows with a missing key, which are in no group and are labelled -1: {self.n_rows_without_key:,}."
        return cautions + [keyless] * (self.n_rows_without_key > 0)

    def _count_with_example(self, mask: Array) -> str:
        groups = np.flatnonzero(mask)
        [name], note = self.keys.take(groups[:1]).names(), self.notes.get(int(groups[0]))
        return f"{len(groups):,} of {len(mask):,}, such as {name!r}." + (f" {note}" if note else "")

    @property
    def _is_batched(self) -> Array:
        """A mask of the groups, with a last entry for rows that are in none."""
        return np.append(self.batch.n_iter > 0, False) if self.batch else np.zeros(len(self.keys) + 1, bool)

    def _labelled(self, block: Block, groups: Array) -> Iterator[tuple[Array, dict[str, Array]]]:
        is_batched = self._is_batched[groups]
        if self.scaling and self.batch and len(rows := np.flatnonzero(is_batched)):
            yield rows, self.batch.label(self.scaling.apply(part(block, rows), groups[rows]), groups[rows])
        rows = np.flatnonzero(np.append(self.table.status == FITTED, False)[groups] & ~is_batched)
        present, codes = np.unique(groups[rows], return_inverse=True)
        for member, own in zip(self.members(present.tolist()), grouped(rows, codes, len(present)), strict=True):
            yield own, member.label(part(block, own))


def unlabelled(types: Mapping[str, str], n_rows: int) -> dict[str, Array]:
    """Return the columns of labels for rows that are in no cluster."""
    fills = {"f": np.nan, "i": -1}
    return {name: np.full(n_rows, fills.get(np.dtype(kind).kind, 0), kind) for name, kind in types.items()}


def types_of(labels: Mapping[str, Array]) -> dict[str, str]:
    return {name: values.dtype.name for name, values in labels.items()}
