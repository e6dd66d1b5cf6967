"""All that is needed to describe the clusters, gathered block by block while the rows are labelled."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, dense, filled
from bigclust.core.blocks import Blocks
from bigclust.core.engine import add_fields
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.sums import Sums
from bigclust.fit.fitted import Fitted
from bigclust.report.shortlist import Rows, Shortlist, least
from bigclust.report.space import Space, measures_from_centres

N_TYPICAL = 5
_AFTER_ALL_OTHERS = 1e150
_N_REMOTE = 64
_N_LANDMARKS = 128
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, (1024, 2**16)
_MEMBER_CELLS, _MEMBER_ROWS = 2**18, (16, 2048)
_MOST_CELLS_KEPT_WHOLE = 2**22
_MOST_SHORTLISTED = 10_000
"""Clusters that are numbered higher are described by the sample alone."""
_SEED = Seed(0).child("report")


class Shortlists(NamedTuple):
    sample: Shortlist
    """Of all rows: a priority sample (Duffield et al. 2007), whose key is a uniform number over the weight."""
    members: Shortlist
    """The same within each cluster, for those that are too small to show in `sample`."""
    central: Shortlist
    """Each cluster's nearest rows, where the model gives distances to centres."""
    remote: Shortlist
    extreme: Shortlist
    """For each column that scaling clips, the row farthest out."""


class ClusterStatistics(NamedTuple):
    """Its arrays have a row for each cluster and a last one, so that index -1 holds the rows labelled -1."""

    counts: Array
    weights: Array
    sums: Sums
    levels: list[Array]
    """For each text column, the weight of each level that has an indicator, of the rare ones, and of missing values."""
    n_with_missing: int
    n_new: Array
    """For each text column, the rows with a category that training never saw."""
    shortlists: Shortlists

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def sizes(self) -> Array:
        """The rows of each cluster."""
        return self.counts[:-1]

    def merge(self, other: "ClusterStatistics") -> "ClusterStatistics":
        return add_fields(self, other)._replace(
            sums=add_fields(self.sums, other.sums),
            levels=add_fields(self.levels, other.levels),
            shortlists=Shortlists(*map(Shortlist.merge, self.shortlists, other.shortlists)),
        )

    def tiny(self) -> Array:
        """Marks the occupied clusters that have under a fiftieth of an even share, or just a row or two of many."""
        even = self.sizes.sum() / max(np.count_nonzero(self.sizes), 1)
        worth = self.weights[:-1] * (self.n_rows / (self.weights.sum() or 1))
        return (self.sizes > 0) & (np.maximum(self.sizes, worth) < max(even / 50, min(3, even / 4)))


class StatisticsCollector(NamedTuple):
    """The state of a pass that tallies."""

    fitted: Fitted
    n_rows: int | None
    n_sampled: int
    n_members: int

    @staticmethod
    def of(fitted: Fitted, raw: Blocks) -> "StatisticsCollector":
        cells = 256 if raw.sparse else raw.width + len(raw.text_names)
        n_members = _MEMBER_CELLS // (cells * (1 + min(fitted.model.n_clusters, _MOST_SHORTLISTED)))
        n_sampled = int(np.clip(_SAMPLE_CELLS // cells, *_SAMPLE_ROWS))
        if raw.n_rows is not None and n_sampled <= raw.n_rows <= min(_MOST_CELLS_KEPT_WHOLE // cells, _SAMPLE_ROWS[1]):
            n_sampled = raw.n_rows + 1  # The spare place shows that no row was left out.
        return StatisticsCollector(fitted, raw.n_rows, n_sampled, int(np.clip(n_members, *_MEMBER_ROWS)))

    def label_and_collect(self, raw: Block) -> ClusterStatistics:
        return self.collect(raw, self.fitted.label(raw))

    def collect(self, raw: Block, labels: Mapping[str, Array]) -> ClusterStatistics:
        categories, size = self.fitted.preparation.categories, self.fitted.model.n_clusters + 1
        slots = np.where(labels["cluster"] < 0, np.int32(size - 1), labels["cluster"])
        codes = [known.recode(column) for known, column in zip(categories, raw.text, strict=True)]
        gaps = ~raw.is_complete()
        levels, n_new = [], []
        for known, column in zip(categories, codes, strict=True):
            width = known.n_own + 2
            cells = slots * np.int64(width) + np.where(column < 0, width - 1, np.minimum(column, known.n_own))
            levels.append(np.bincount(cells, raw.weights, size * width).reshape(size, width))
            n_new.append(np.count_nonzero(column == len(known.levels)))
            gaps |= column < 0
        counts = np.bincount(slots, minlength=size)
        return ClusterStatistics(
            counts=counts,
            weights=counts * 1.0 if raw.weights is None else np.bincount(slots, raw.weights, size),
            sums=Sums.of(raw, slots, size),
            levels=levels,
            n_with_missing=int(np.count_nonzero(gaps)),
            n_new=np.array(n_new, np.int64),
            shortlists=self._shortlists(raw, codes, labels, gaps),
        )

    def _shortlists(self, raw: Block, codes: Sequence[Array], labels: Mapping[str, Array], gaps: Array) -> Shortlists:
        clusters, distances = labels["cluster"], labels.get("distance") if measures_from_centres(self.fitted) else None

        def shortlist(groups: Array, keys: Array, most: int, among: Array | None = None) -> Shortlist:
            kept = least(groups, keys, most)
            rows = Rows.of(raw, codes, clusters, kept if among is None else among[kept])
            return Shortlist(rows, groups[kept], keys[kept], most)

        luck, together = _priorities(raw), np.zeros(raw.n_rows, np.int32)
        apart = np.where(clusters < _MOST_SHORTLISTED, clusters + 1, -1)
        # Rows that are all but sure to drop out of the sample later need not be copied now.
        ceiling = 1.25 * self.n_sampled / self.n_rows if self.n_rows and raw.weights is None else np.inf
        hopeful = np.flatnonzero(luck < ceiling)
        remoteness = self._remoteness(raw, luck) if distances is None else distances
        nearness = np.full(raw.n_rows, np.inf) if distances is None else distances
        if gaps.any():  # A row is nearer for each column that it lacks, so complete rows come first.
            nearness = np.where(gaps, (nearness.astype(np.float64) + 1) * _AFTER_ALL_OTHERS, nearness)
        columns, reaches, extremes = self._extremes(raw)
        return Shortlists(
            sample=shortlist(together[hopeful], luck[hopeful], self.n_sampled, hopeful),
            members=shortlist(apart, luck, self.n_members),
            central=shortlist(apart, nearness, N_TYPICAL),
            remote=shortlist(together, -remoteness, _N_REMOTE),
            extreme=shortlist(columns, -reaches, 1, extremes),
        )

    def _remoteness(self, raw: Block, luck: Array) -> Array:
        """The squared distance to the nearest of a few other rows (Sugiyama and Borgwardt 2013)."""
        block = Space.of(self.fitted).apply(raw)
        drawn = least(np.zeros(raw.n_rows, np.int32), luck, _N_LANDMARKS)
        if len(drawn) < 2:
            return np.full(raw.n_rows, np.finfo(float).max)
        landmarks = Points(filled(block.x[drawn], np.zeros(block.x.shape[1])))
        squares = landmarks.nearest(block)[1]
        squares[drawn] = np.partition(landmarks.squares(landmarks.values), 1, axis=0)[1]
        return squares

    def _extremes(self, raw: Block) -> tuple[Array, Array, Array]:
        """The clipped columns, how far out each reaches, and in which row; in the order of those rows."""
        scaling = self.fitted.preparation.scaling
        if scaling is None or not len(scaling.heavy):
            return np.empty(0, np.int32), np.empty(0), np.empty(0, np.intp)
        rows, reaches = np.empty(len(scaling.heavy), np.intp), np.empty(len(scaling.heavy))
        for number, column in enumerate(scaling.heavy):
            reach = np.fmax(np.abs(dense(raw.x)[:, column] - scaling.shift[column]), 0)
            rows[number], reaches[number] = reach.argmax(), reach.max()
        order = np.argsort(rows, kind="stable")
        return order.astype(np.int32), reaches[order], rows[order]


def _priorities(raw: Block) -> Array:
    if raw.start >= 0:
        luck = _SEED.uniform(raw)
    else:  # The lengths of earlier blocks are not known.
        file, rows = raw.runs[0]
        luck = _SEED.child(file, rows[0]).uniform(raw._replace(start=0))
    if raw.weights is None:
        return luck
    with np.errstate(over="ignore"):
        return np.divide(luck, raw.weights, out=np.full(raw.n_rows, np.inf), where=raw.weights > 0)
