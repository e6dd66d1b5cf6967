"""What a labelling pass counts for each group and each of its clusters."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.sphere import Coordinates
from bigclust.core.sums import SparseSums
from bigclust.groups.exchange import count_others
from bigclust.groups.keys import KeyCounts
from bigclust.groups.model import GroupedModel
from bigclust.groups.scaling import GroupScaling

_POOLED_ROWS = 100  # A group's variance is mixed with this many rows' worth of all groups'. It was simply chosen.


class GroupStatistics(NamedTuple):
    """Each group has a slot for its rows that are in no cluster, and then one for each cluster."""

    n_rows: int
    n_with_missing: int
    sizes: Array
    sums: SparseSums | None
    """For each slot, the sums of the numeric columns as they were read, or of places as unit vectors."""
    new: KeyCounts
    """The groups that training did not see."""

    def merge(self, other: "GroupStatistics") -> "GroupStatistics":
        return GroupStatistics(*(None if a is None else a + b for a, b in zip(self, other, strict=True)))  # type: ignore[arg-type,operator]

    @property
    def n_without_key(self) -> int:
        return self.n_rows - int(self.sizes.sum() + self.new.n_rows.sum())


class GroupCollector(NamedTuple):
    model: GroupedModel
    coordinates: Coordinates | None
    standardising: GroupScaling
    """Takes out the differences between groups, so that drift does not depend on which groups some rows are of."""

    @staticmethod
    def of(model: GroupedModel) -> "GroupCollector":
        n_rows, variances = model.table.n_rows[:, None], model.table.deviation**2
        pooled = (n_rows * variances).sum(axis=0) / n_rows.sum()
        variances = (n_rows * variances + _POOLED_ROWS * pooled) / (n_rows + _POOLED_ROWS)
        standardising = GroupScaling.linear(np.nan_to_num(model.table.mean), ratio(1.0, np.sqrt(variances), 1.0))
        return GroupCollector(model, model.coordinates(), standardising)

    def collect(self, raw: Block, clusters: Array) -> tuple[GroupStatistics, Array]:
        """Return the block's statistics, which have sums only for training rows, and each row's group."""
        model, firsts = self.model, self.model.table.first_slots
        new = count_others(model.by, raw, groups := model.groups_of(raw))
        slots, sums = np.where(groups < 0, -1, firsts[groups] + clusters + 1), None
        if model.is_for_training:
            rows = raw.with_x(self.coordinates.to_vectors(raw.x)) if self.coordinates else raw
            sums = SparseSums.of(rows, slots, int(firsts[-1]))
        is_complete = np.logical_and.reduce([raw.is_complete(), *(column.codes >= 0 for column in raw.text)])
        sizes = np.bincount(slots + 1, minlength=firsts[-1] + 1)[1:]
        return GroupStatistics(raw.n_rows, int(np.count_nonzero(~is_complete)), sizes, sums, new), groups
