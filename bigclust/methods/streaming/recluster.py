"""Reclustering: downsample the sample, retire inactive clusters, and search the whole sample for better centres."""

from dataclasses import replace

import numpy as np

from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.partition import Partition
from bigclust.centroids.ward import ward_merges
from bigclust.core.block import Array, Block
from bigclust.core.points import Points
from bigclust.core.rows import part
from bigclust.methods.streaming.cluster_ids import with_clusters
from bigclust.methods.streaming.kernels import add_outlier_weights
from bigclust.methods.streaming.novelty import MIN_SEPARATION
from bigclust.methods.streaming.sample import downsample, joined, refine, split_clusters
from bigclust.methods.streaming.state import ClusterMoments, StreamState

# These were tuned on benchmarks/streaming.py.
_GROWTH = 4  # Reclustering is due once the stream's weight has grown by this factor,
_MAX_SAMPLE_RATIO = 2.5  # or the sample is this many times its nominal size,
_COST_RISE, _COST_RISE_AFTER_FAILURE = 1.04, 1.1  # or the mean cost has risen by this factor.
_COSTLY_MERGE = 0.03  # A share of the inertia.
_IDLE_HALF_LIVES = 3
_COST_RISE_TO_REUSE_ID = 1.25
_ROUNDS_PER_FAILURE = 3
_MIN_ROUND_GAIN = 0.004  # In the shortest search, a round must save this share of the inertia to earn another.
_MERGE_DISCOUNT = 0.6  # Neighbouring centres move towards a merged pair, so a merge costs less than Ward's figure.


def recluster_if_due(state: StreamState) -> StreamState:
    settings, (row, weight, mean_cost) = state.settings, state.last_recluster
    if not row:  # The first update has just clustered the whole sample.
        return replace(state, last_recluster=(state.row, state.weight, _COST_RISE * state.mean_cost))
    has_aged = state.row - row >= (settings.half_life or np.inf)
    has_grown = state.weight >= _GROWTH * weight or state.n_sampled >= _MAX_SAMPLE_RATIO * settings.summary_size
    has_worsened = _each_centre_matters(state) and state.mean_cost > mean_cost
    return recluster(state) if has_aged or has_grown or has_worsened else state


def _each_centre_matters(state: StreamState) -> bool:
    """Return whether one misplaced centre would add much to the inertia."""
    return state.merge_cost > _COSTLY_MERGE * state.clusters.cost


def recluster(old: StreamState, *, final: bool = False) -> StreamState:
    """Cluster the sample again. A `final` reclustering searches longer, and runs Lloyd's algorithm to convergence."""
    settings, row, cost_limit = old.settings, old.row, old.cost_limit
    generator = np.random.default_rng([settings.key, row, 1])
    rows = Block(*joined(old.sample, settings, row)[:2])
    micro = Partition.around(rows, old.micro.points)
    old_labels = old.parents[micro.labels]
    is_inactive = row - old.last_active > _IDLE_HALF_LIVES * (settings.half_life or np.inf)
    if is_inactive.any() and len(kept := np.flatnonzero(~is_inactive[old_labels])):
        rows, old_labels, cost_limit = part(rows, kept), old_labels[kept], _COST_RISE_TO_REUSE_ID * old.mean_cost
        micro = Partition.from_labels(rows, micro.labels[kept], micro.centres)
    all_rows = rows
    if rows.n_rows > 1.25 * settings.summary_size:
        rows, kept = downsample(rows, micro, settings.summary_size, generator)
        old_labels = old_labels[kept]

    count = int(np.count_nonzero(~is_inactive)) if cost_limit else settings.n_clusters
    patience = 4 if final else 2 if _each_centre_matters(old) else 1
    lloyd = InMemoryLloyd(None, rows, count)
    start = Partition.from_labels(rows, old_labels, old.clusters.centres).without_empty()
    start = refine(lloyd, start.centres, 2 * patience, start.cost).without_empty()
    fit, merge_cost = _split_and_merge(lloyd, start, count, settings.min_gain, patience, generator)
    rise = _COST_RISE if fit.cost * (1 + _COSTLY_MERGE / 2) < start.cost else _COST_RISE_AFTER_FAILURE
    clusters = fit
    if final:
        clusters = refine(InMemoryLloyd(None, all_rows, count), fit.centres, 50, fit.cost, 1e-5).without_empty()
        fit, scale = Partition.around(rows, Points(clusters.centres)), old.weight / clusters.weights.sum()
        clusters = clusters._replace(weights=clusters.weights * scale, costs=clusters.costs * scale)
    pairs, which = np.unique(old_labels * np.int64(fit.n_clusters) + fit.labels, return_inverse=True)
    overlaps = *np.divmod(pairs, fit.n_clusters), np.bincount(which, rows.weights)

    micro = _micro_clusters(old, rows, fit, ~is_inactive[old.parents]).without_empty()
    statistics, outliers = ClusterMoments.of(micro), np.zeros(micro.n_clusters)
    add_outlier_weights(rows.mass(), micro.labels, micro.squares, statistics.thresholds, outliers)
    return replace(
        with_clusters(old, clusters, overlaps, row, inactive=np.flatnonzero(is_inactive).tolist()),
        micro=statistics,
        outlier_rates=outliers / statistics.weights,
        parents=Points(clusters.centres).nearest(micro.as_rows())[0],
        sample=((rows.x, rows.mass(), row),),
        merge_cost=merge_cost,
        cost_limit=cost_limit,
        last_recluster=(row, old.weight, rise * fit.cost / float(fit.weights.sum())),
        is_refined=final,
    )


def _split_and_merge(
    lloyd: InMemoryLloyd, fit: Partition, count: int, min_gain: float, patience: int, generator: np.random.Generator
) -> tuple[Partition, float]:
    """Split the clusters that gain most and merge the cheapest pairs, until that has failed `patience` times.

    Also returns the cost of the cheapest merge.
    """
    failures, round_gain = 0, min_gain if patience > 1 else _MIN_ROUND_GAIN
    for _ in range(_ROUNDS_PER_FAILURE * patience):
        splits, n_vacant = split_clusters(lloyd.rows, fit, generator), count - fit.n_clusters
        merges = ward_merges(fit.centres, fit.weights, count - max(count // 4, 2))
        order = np.argsort(-splits.gains, kind="stable")
        costs = np.concatenate([np.zeros(n_vacant), merges.costs])[: len(order)]
        profits = np.maximum(splits.gains[order[: len(costs)]] - _MERGE_DISCOUNT / patience * costs, 0)
        if profits.sum() > (0 if n_vacant else round_gain * fit.cost):
            chosen = order[: max(np.count_nonzero(profits) >> failures // 2, 1)]
            wide = refine(lloyd, splits.applied_to(fit.centres, chosen), patience, fit.cost).without_empty()
            narrow = wide.merged(ward_merges(wide.centres, wide.weights, count).cut(count))
            trial = refine(lloyd, narrow.centres, 3 * patience, narrow.cost).without_empty()
            if trial.n_clusters > fit.n_clusters or trial.cost < fit.cost * (1 - min_gain):
                fit, before = trial, fit
                if n_vacant or fit.cost < before.cost * (1 - round_gain):
                    continue
        if (failures := failures + 1) >= patience:
            break
    return fit, merges.next_cost(count)


def _micro_clusters(old: StreamState, rows: Block, fit: Partition, is_active: Array) -> Partition:
    """Return the clusters, and any old micro-cluster that is far from them all, so that it is not reported again."""
    micro = old.micro
    squares = Points(fit.centres).nearest(Block(micro.centres))[1]
    is_separate = squares * micro.centres.shape[1] > MIN_SEPARATION**2 * micro.costs / micro.weights
    spare = micro.centres[is_separate & is_active][: old.settings.n_micro_clusters - fit.n_clusters]
    return Partition.around(rows, Points(np.concatenate([fit.centres, spare]))) if len(spare) else fit
