"""The incremental update: new rows join the micro-clusters, which are split as needed and regrouped into clusters.

It reads only the new rows and the micro-clusters' statistics, never the rest of the sample.
"""

from dataclasses import replace

import numpy as np

from bigclust.centroids.partition import Partition
from bigclust.centroids.ward import WardMerges, ward_merges
from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.core.sums import Sums
from bigclust.methods.streaming.cluster_ids import with_clusters
from bigclust.methods.streaming.kernels import add_outlier_weights
from bigclust.methods.streaming.novelty import find_novelties
from bigclust.methods.streaming.sample import Piece, appended, downsample, split_clusters
from bigclust.methods.streaming.state import ClusterMoments, StreamState

# These were tuned on benchmarks/streaming.py.
_MAX_ROUNDS = 24
_SPARE_GAIN = 1 / 4  # A split earns a spare micro-cluster if it saves this share of what the cheapest merge costs.
_IDLE_SHARE = 1 / 8  # A cluster is idle while it gets less than this part of its usual share of the rows.


def update(old: StreamState, new_rows: Piece, weight: float, alarms: Array) -> StreamState:
    """Absorb `new_rows`. `weight` is that of the whole stream, and `alarms` marks micro-clusters with many outliers."""
    (x, masses, row), settings, n_old = new_rows, old.settings, len(old.micro)
    generator, decay = np.random.default_rng([settings.key, row]), settings.decay(row - old.row)
    past = old.micro.decayed(decay)
    # Each old micro-cluster takes part as one heavy row, ahead of the new rows.
    rows = Block(np.concatenate([past.centres, x]), np.concatenate([past.weights, masses]))
    micro = Partition.around(rows, old.micro.points if n_old else Points(x[:1]), past.costs)
    if not n_old and len(x) > 4 * settings.n_monitored:
        rows = downsample(rows, micro, 3 * settings.n_monitored, generator)[0]
        micro = Partition.around(rows, Points(micro.centres))
    if n_old and settings.half_life:
        received = np.bincount(old.parents[micro.labels[n_old:]], masses, len(old.ids))
        is_active = received / received.sum() >= _IDLE_SHARE * old.clusters.weights / old.clusters.weight
        old = replace(old, last_active=np.where(is_active, row, old.last_active))

    is_over_limit = bool(old.cost_limit) and micro.cost > old.cost_limit * micro.weights.sum()
    merge_cost = old.merge_cost * decay
    micro, merges = _split(old, rows, past.costs, micro, alarms, 0 if is_over_limit else merge_cost, generator)
    novelties = find_novelties(old, rows, micro, row)
    count = min(old.n_wanted + len(novelties) + is_over_limit, settings.n_clusters)
    if not merges and micro.n_clusters > len(old.ids):
        merges = ward_merges(micro.centres, micro.weights, count - 1)
    by_ward = micro.merged(merges.cut(count)) if merges else None
    clusters = _regroup(old, micro, by_ward, 0 if novelties else settings.min_gain)

    statistics, successors, new = ClusterMoments.of(micro), micro.labels[:n_old], slice(n_old, None)
    outliers = np.bincount(successors, old.outlier_rates * past.weights, len(statistics)).astype(np.float64)
    add_outlier_weights(rows.mass()[new], micro.labels[new], micro.squares[new], statistics.thresholds, outliers)
    overlaps = old.parents, clusters.labels[successors], past.weights
    return replace(
        with_clusters(old, clusters, overlaps, row, novelties),
        micro=statistics,
        outlier_rates=outliers / statistics.weights,
        parents=clusters.labels,
        sample=appended(old.sample, (new_rows,), settings),
        row=row,
        weight=weight,
        merge_cost=merges.next_cost(count) if merges else merge_cost,
        cost_limit=old.cost_limit if clusters.n_clusters < settings.n_clusters else 0.0,
        pending=(),
        visible=(row, weight),
        is_refined=False,
    )


def _regroup(old: StreamState, micro: Partition, by_ward: Partition | None, margin: float) -> Partition:
    """Group the micro-clusters by the old centres, unless Ward's method gives more clusters or saves `margin`."""
    if by_ward and not len(old.ids):
        return by_ward
    steady = Partition.around(micro.as_rows(), old.clusters.points, micro.costs).without_empty()
    if by_ward and (by_ward.n_clusters > steady.n_clusters or by_ward.cost < steady.cost * (1 - margin)):
        return by_ward
    return steady


def _split(
    old: StreamState,
    rows: Block,
    scatters: Array,
    micro: Partition,
    alarms: Array,
    merge_cost: float,
    generator: np.random.Generator,
) -> tuple[Partition, WardMerges | None]:
    """Split the alarmed micro-clusters towards their outliers, and then any others for as long as it helps.

    Some are merged to stay within the limit. Also returns Ward's merges of the result, if they were computed.
    """
    targets = _outlier_means(old, rows, micro, alarms)[micro.weights > 0] if alarms.any() else None
    micro = micro.without_empty()
    settings, count, merges = old.settings, old.n_wanted, None
    min_gain = _SPARE_GAIN * max(merge_cost, settings.min_gain * micro.cost)
    for number in range(_MAX_ROUNDS):
        splits, is_urgent = split_clusters(rows, micro, generator), np.zeros(micro.n_clusters, bool)
        if targets is not None and not number:
            is_urgent = ~np.isnan(targets[:, 0]) & (splits.gains > 0)
            splits.centres[is_urgent] = np.stack([micro.centres, targets], axis=1)[is_urgent]
        is_useful = splits.gains > (min_gain if micro.n_clusters >= count else 0)
        chosen = np.lexsort((-splits.gains, ~is_urgent))[: np.count_nonzero(is_useful | is_urgent)]
        if len(old.ids) >= count:  # A new cluster's rows may lie in many micro-clusters, but one split attracts all.
            chosen = chosen[: settings.n_micro_clusters - settings.n_clusters]
        if not len(chosen):
            break
        before, centres = micro.cost, splits.applied_to(micro.centres, chosen)
        micro = Partition.around(rows, Points(centres), scatters).without_empty()
        merges = ward_merges(micro.centres, micro.weights, count - 1)
        if micro.n_clusters > settings.n_micro_clusters:
            groups, merges = merges.apply(_safest_merges(micro.centres, merges, count, settings.n_micro_clusters))
            micro = Partition.from_labels(rows, groups[micro.labels], micro.merged(groups).centres, scatters)
        min_gain = max(1.5 * merges.next_cost(count), settings.min_gain * micro.cost)
        if micro.n_clusters >= count and before - micro.cost <= 2 * min_gain:
            break
    return micro, merges


def _outlier_means(old: StreamState, rows: Block, micro: Partition, alarms: Array) -> Array:
    """Return the mean of each alarmed micro-cluster's outliers, weighted by squared distance. The others get NaN."""
    squares = old.micro.points.squares_to(rows.x, micro.labels)
    labels = np.where(alarms[micro.labels] & (squares > old.micro.thresholds[micro.labels]), micro.labels, -1)
    sums = Sums.of(Block(rows.x, squares), labels, micro.n_clusters)
    return np.where(sums.weights > 0, sums.means(micro.centres), np.nan)


def _safest_merges(centres: Array, merges: WardMerges, count: int, size: int) -> Array:
    """Mark enough of the merges that lead to `count` clusters to leave `size`.

    Distant pairs are merged last, even if they are light, because one of them may be a new cluster.
    """
    left, right = merges.pairs[:, : len(centres) - count]
    distances = np.linalg.norm(np.subtract(centres[left], centres[right], dtype=np.float64), axis=1)
    chosen = np.zeros(len(merges.costs), bool)
    chosen[np.argsort(np.sqrt(merges.costs[: len(left)]) * distances, kind="stable")[: len(centres) - size]] = True
    return chosen
