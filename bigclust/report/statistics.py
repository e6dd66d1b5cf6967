"""Collects, block by block while the rows are labelled, everything that is needed to describe the clusters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, dense, filled
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.memory import RESERVED
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.sums import SparseSums, Sums
from bigclust.fit.fitted import Fitted
from bigclust.report.coordinates import unprojected
from bigclust.report.shortlist import KeptRows, Shortlist, smallest_by_group, with_short_ids

# These sizes are heuristics, which bound the report's time and memory. Each pair is a least and a greatest count.
N_TYPICAL = 5
_N_OUTLIERS = 64
_N_LANDMARKS = 128
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, (1024, 2**16)
_MEMBER_CELLS, _MEMBER_ROWS = 2**18, (16, 2048)
_DESCRIBED_CELLS, _DESCRIBED_ROWS = 2**21, (4096, 2**16)
_MAX_CELLS_KEPT_WHOLE = 2**22
_MAX_SHORTLISTED, _MAX_SHORTLIST_CELLS = 10_000, 2**22
"""Past either limit, clusters with higher numbers have no `members`, and are described from the overall sample."""
_MAX_PRECISE_SUMS = 2**21  # Larger tables of sums take the rows' own type.
_IN_FLIGHT = 12  # The merge tree of some hundreds of blocks holds about this many statistics at once.

_INCOMPLETE_PENALTY = 1e150
_SEED = Seed(0).child("report")


class Shortlists(NamedTuple):
    sample: Shortlist
    """A priority sample of all rows (Duffield et al. 2007), whose key is a uniform number divided by the weight."""
    members: Shortlist
    """A priority sample of each cluster, for the clusters that are too small to show in `sample`."""
    central: Shortlist
    """The rows nearest to each centre, without their values, if the model measures distances from centres."""
    outliers: Shortlist
    """The rows farthest from their centres, or else from other rows."""
    extremes: Shortlist
    """The most extreme row in each column that scaling clips."""
    described: Shortlist
    """Where to find a larger priority sample of each cluster, if columns that were not clustered are to be read."""


class ClusterStatistics(NamedTuple):
    """Each array has a row for each cluster and one more, so that index -1 holds the rows labelled -1."""

    counts: Array
    weights: Array
    sums: Sums
    direction_sums: Array
    """The weighted sums of the rows' unit vectors, if they are places on the sphere. Otherwise it has no columns."""
    levels: list[Array]
    """For each text column, the weight of each one-hot encoded level, of the rare levels, and of missing values."""
    n_with_missing: int
    n_new: Array
    """For each text column, the number of rows with a category that training never saw."""
    shortlists: Shortlists

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    @property
    def sizes(self) -> Array:
        """The number of rows in each cluster."""
        return self.counts[:-1]

    def merge(self, other: "ClusterStatistics") -> "ClusterStatistics":
        return add_fields(self, other)._replace(
            sums=add_fields(self.sums, other.sums),
            levels=add_fields(self.levels, other.levels),
            shortlists=Shortlists(*map(Shortlist.merge, self.shortlists, other.shortlists)),
        )

    def tiny(self) -> Array:
        """Mark the occupied clusters with under a fiftieth of an even share, or with just a row or two of many."""
        even = self.sizes.sum() / max(np.count_nonzero(self.sizes), 1)
        weighted_sizes = self.weights[:-1] * (self.n_rows / (self.weights.sum() or 1))
        return (self.sizes > 0) & (np.maximum(self.sizes, weighted_sizes) < max(even / 50, min(3, even / 4)))


class StatisticsCollector(NamedTuple):
    """The state of a pass that collects `ClusterStatistics`."""

    fitted: Fitted
    n_rows: int | None
    width: int
    """The number of values that keeping one row costs."""
    sample_size: int
    member_sample_size: int
    described_sample_size: int = 0

    @staticmethod
    def of(fitted: Fitted, raw: Blocks, n_described_columns: int = 0) -> "StatisticsCollector":
        """Choose the sizes of the samples. They follow from the data's shape, and not from the memory budget."""
        n_levels = sum(fitted.preparation.one_hot_widths)  # The report expands the categories.
        width = 256 if raw.sparse else raw.width + max(len(raw.text_names), n_levels // 2)
        n_members = _MEMBER_CELLS // (width * (1 + min(fitted.model.n_clusters, _MAX_SHORTLISTED)))
        size = int(np.clip(_SAMPLE_CELLS // width, *_SAMPLE_ROWS))
        if raw.n_rows is not None and size < raw.n_rows <= min(_MAX_CELLS_KEPT_WHOLE // width, _SAMPLE_ROWS[1]):
            size = raw.n_rows
        n_described = int(np.clip(_DESCRIBED_CELLS // max(n_described_columns, 1), *_DESCRIBED_ROWS))
        if (raw.n_rows or np.inf) > n_described:  # The clusters divide the sample among them.
            n_described = max(n_described // (1 + fitted.model.n_clusters), _MEMBER_ROWS[0])
        return StatisticsCollector(
            fitted,
            raw.n_rows,
            width,
            size,
            int(np.clip(n_members, *_MEMBER_ROWS)),
            n_described if n_described_columns else 0,
        )

    def with_room(self, engine: Engine) -> "StatisticsCollector":
        """Reserve memory for the statistics of a pass, as far as the budget allows, and return this collector."""
        cells = self.fitted.model.n_clusters * self.width
        cells += min(cells * self.member_sample_size, _MAX_SHORTLIST_CELLS)
        engine.reserve(min(4 * cells * _IN_FLIGHT, engine.plan.budget - RESERVED), "the report")
        return self

    def label_and_collect(self, raw: Block) -> ClusterStatistics:
        return self.collect(raw, self.fitted.label(raw))

    def collect(self, raw: Block, labels: Mapping[str, Array]) -> ClusterStatistics:
        """Return the statistics of one block, given the result of `Model.label`."""
        if self.fitted.is_large_graph:
            return self._replace(fitted=self.fitted.described).collect(self.fitted.described_rows(raw), labels)
        categories, size = self.fitted.preparation.categories, self.fitted.model.n_clusters + 1
        slots = np.where(labels["cluster"] < 0, np.int32(size - 1), labels["cluster"])
        codes = [known.recode(column) for known, column in zip(categories, raw.text, strict=True)]
        is_incomplete, levels, n_new = ~raw.is_complete(), [], []
        for known, column in zip(categories, codes, strict=True):
            levels.append(known.histogram(column, raw.weights, slots, size))
            n_new.append(known.count_unseen(column))
            is_incomplete |= column < 0
        counts = np.bincount(slots, minlength=size)
        sums = SparseSums.of(raw, slots, size)
        if size * raw.x.shape[1] > _MAX_PRECISE_SUMS:
            sums = sums.astype(raw.x.dtype)
        return ClusterStatistics(
            counts=counts,
            weights=counts * 1.0 if raw.weights is None else np.bincount(slots, raw.weights, size),
            sums=sums.dense(),
            direction_sums=self._direction_sums(raw, slots, size),
            levels=levels,
            n_with_missing=int(np.count_nonzero(is_incomplete)),
            n_new=np.array(n_new, np.int64),
            shortlists=self._shortlists(raw, codes, labels, is_incomplete),
        )

    def _direction_sums(self, raw: Block, slots: Array, size: int) -> Array:
        if coordinates := self.fitted.model.coordinates():
            return Sums.of(raw.with_x(coordinates.to_vectors(raw.x)), slots, size).sums
        return np.empty((size, 0))

    def _shortlists(
        self, raw: Block, codes: Sequence[Array], labels: Mapping[str, Array], is_incomplete: Array
    ) -> Shortlists:
        clusters, one_group = labels["cluster"], np.zeros(raw.n_rows, np.int32)

        def shortlist(block: Block, groups: Array, keys: Array, size: int, among: Array | None = None) -> Shortlist:
            kept = smallest_by_group(groups, keys, size) if size else np.arange(0)
            rows = KeptRows.of(block, codes if block.text else (), clusters, kept if among is None else among[kept])
            return Shortlist(rows, groups[kept], keys[kept], size)

        def by_cluster(n_cells_each: int) -> Array:
            count = min(_MAX_SHORTLISTED, _MAX_SHORTLIST_CELLS // n_cells_each)
            return np.where(clusters < count, clusters + 1, -1)

        priorities = _priorities(raw)
        # Rows that are almost certain to drop out of the sample later need not be copied now.
        cutoff = 1.25 * self.sample_size / self.n_rows if self.n_rows and raw.weights is None else np.inf
        likely = np.flatnonzero(priorities < cutoff)
        if self.fitted.model.measures_from_centres and "distance" in labels:
            outlier_scores = distances = labels["distance"]
        else:
            outlier_scores, distances = self._outlier_scores(raw, priorities), np.full(raw.n_rows, np.inf)
        if is_incomplete.any():  # Each missing value makes a row seem nearer, so complete rows must come first.
            distances = np.where(is_incomplete, (distances.astype(np.float64) + 1) * _INCOMPLETE_PENALTY, distances)
        rows, deviations = self._extremes(raw)
        columns = np.argsort(rows, kind="stable")
        sampled, valueless = with_short_ids(raw), raw._replace(x=np.empty((raw.n_rows, 0)), text=())
        n_members, n_described = self.member_sample_size, self.described_sample_size
        members = raw if n_members <= _N_OUTLIERS else sampled  # A few rows have room for their whole ids.
        return Shortlists(
            sample=shortlist(sampled, one_group[likely], priorities[likely], self.sample_size, likely),
            members=shortlist(members, by_cluster(self.width * n_members), priorities, n_members),
            central=shortlist(valueless, by_cluster(1), distances, N_TYPICAL),
            outliers=shortlist(raw, one_group, -outlier_scores, _N_OUTLIERS),
            extremes=shortlist(raw, columns, -deviations[columns], 1, rows[columns]),
            described=shortlist(valueless._replace(ids=None), by_cluster(1), priorities, n_described),
        )

    def _outlier_scores(self, raw: Block, priorities: Array) -> Array:
        """Return each row's squared distance to the nearest of a few other rows (Sugiyama and Borgwardt 2013)."""
        block = unprojected(self.fitted).apply(raw)
        drawn = smallest_by_group(np.zeros(raw.n_rows, np.int32), priorities, _N_LANDMARKS)
        if len(drawn) < 2:
            return np.full(raw.n_rows, np.finfo(float).max)
        landmarks = Points(filled(block.x[drawn], np.zeros(block.x.shape[1])))
        squares = landmarks.nearest(block)[1]
        squares[drawn] = np.partition(landmarks.squares(landmarks.values), 1, axis=0)[1]
        return squares

    def _extremes(self, raw: Block) -> tuple[Array, Array]:
        """Return, for each column that scaling clips, the row that deviates most and its deviation."""
        scaling = self.fitted.preparation.scaling
        if scaling is None or not len(scaling.heavy):
            return np.arange(0), np.empty(0)
        x, heavy, shift = dense(raw.x), scaling.heavy, scaling.shift
        rows = np.array([np.fmax(np.abs(x[:, column] - shift[column]), 0).argmax() for column in heavy])
        return rows, np.fmax(np.abs(x[rows, heavy] - shift[heavy]), 0)


def _priorities(raw: Block) -> Array:
    """Return each row's key in a priority sample: a uniform number divided by its weight."""
    if raw.start >= 0:
        uniform = _SEED.uniform(raw)
    else:  # The lengths of earlier blocks are not known.
        file, rows = raw.runs[0]
        uniform = _SEED.child(file, rows[0]).uniform(raw._replace(start=0))
    if raw.weights is None:
        return uniform
    with np.errstate(over="ignore"):
        return np.divide(uniform, raw.weights, out=np.full(raw.n_rows, np.inf), where=raw.weights > 0)
