"""Passes the ids of the old clusters on to the new ones, and records what changed as events."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bigclust.centroids.partition import Partition
from bigclust.core.block import Array
from bigclust.core.points import Points
from bigclust.methods.streaming.novelty import Novelty
from bigclust.methods.streaming.state import ClusterMoments, Event, StreamState

_MAX_EVENTS = 1000  # A round number that keeps the state small.


def with_clusters(
    old: StreamState,
    new: Partition,
    overlaps: tuple[Array, Array, Array],
    row: int,
    novelties: Sequence[Novelty] = (),
    inactive: Sequence[int] = (),
) -> StreamState:
    """Return `old` with the `new` clusters, their ids, and the events that explain the change.

    `overlaps` lists parts of the past stream, by their old cluster, their new cluster and their weight.
    """
    predecessors = match_clusters(*overlaps, new.n_clusters)
    ids = np.append(old.ids, np.int32(-1))[predecessors]
    vacant = np.setdiff1d(np.arange(old.settings.n_clusters), ids)
    ids[predecessors < 0] = vacant[: np.count_nonzero(predecessors < 0)]
    changes = _changes(old, new, ids.tolist(), predecessors.tolist(), novelties, inactive) if len(old.ids) else ()
    events = (Event(*who, row, float(weight), tuple(centre.tolist())) for who, weight, centre in changes)
    return replace(
        old,
        clusters=ClusterMoments.of(new),
        ids=ids,
        last_active=np.append(old.last_active, row)[predecessors],
        events=(*old.events, *events)[-_MAX_EVENTS:],
    )


def match_clusters(old: Array, new: Array, weights: Array, n_clusters: int) -> Array:
    """Return the old cluster that each new one continues, or -1. The largest overlaps are matched first."""
    predecessors, matched, order = [-1] * n_clusters, set(), np.argsort(-weights, kind="stable")
    for before, after in zip(old[order].tolist(), new[order].tolist(), strict=True):
        if predecessors[after] < 0 and before not in matched:
            predecessors[after] = before
            matched.add(before)
    return np.array(predecessors)


def _changes(
    old: StreamState,
    new: Partition,
    ids: list[int],
    predecessors: list[int],
    novelties: Sequence[Novelty],
    inactive: Sequence[int],
) -> Iterator[tuple[tuple[str, int | None, int | None], float, Array]]:
    """Yield the kind, cluster and other cluster of each event, with its weight and centre."""

    def nearest_id(centre: Array, excluded: Sequence[int] = ()) -> int | None:
        squares = Points(centre[None]).squares(new.centres)[0]
        squares[list(excluded)] = np.inf
        return ids[squares.argmin()] if len(excluded) < len(ids) else None

    for retired in sorted(set(range(len(old.ids))).difference(predecessors)):
        centre = old.clusters.centres[retired]
        merged_into = None if retired in inactive else nearest_id(centre)
        yield ("retired", int(old.ids[retired]), merged_into), old.clusters.weights[retired], centre
    unexplained = [cluster for cluster, predecessor in enumerate(predecessors) if predecessor < 0]
    for micro_cluster, weight, centre in novelties:
        home = new.labels[micro_cluster]
        has_own_centre = home in unexplained or weight > new.weights[home] / 2
        unexplained = [cluster for cluster in unexplained if cluster != home]
        yield ("emerged", ids[home], None) if has_own_centre else ("emerged", None, ids[home]), weight, centre
    for cluster in unexplained:
        centre = new.centres[cluster]
        yield ("split", ids[cluster], nearest_id(centre, unexplained)), new.weights[cluster], centre
