"""The hierarchy of the rows themselves, where they are too many to measure all their pairs.

In few columns it is exact, from a KD-tree. In many it is the minimum spanning tree of the approximate neighbour graph.
That graph lacks the edges across gaps, so it is joined by the graphs of ever smaller samples, which reach ever farther.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, ratio
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.random import Seed
from bigclust.core.rows import subset, whole
from bigclust.distances.metrics import Metric
from bigclust.distances.reductions import Nearest
from bigclust.graph.boruvka import kd_spanning_tree, nearest_points
from bigclust.graph.components import Edges, connected_components, spanning_forest
from bigclust.graph.radius.kd_tree import KDTreeSearch, suits_kd_tree
from bigclust.graph.spanning_tree import spanning_tree
from bigclust.methods.hdbscan.gaps import sample_for_gaps
from bigclust.methods.hdbscan.reachability import GROWTH, Hierarchy, Reachability
from bigclust.neighbours.cost import has_few_pairs
from bigclust.neighbours.search import nearest_rows
from bigclust.simd import kdtree

# These were tuned on benchmarks/density.py.
_WIDEST_FOR_TREES = 8
_RECALL = 0.98
_SPARE_NEIGHBOURS = 32  # Those beyond the core distance, whose edges cross the narrow gaps between clusters.
_COPIES_FOR_PRIM = 4  # The rows as they are gathered, padded, packed for the screen, and in tiles.
_BYTES_PER_ROW = 200  # What the spanning tree, the dendrogram and the condensed tree were measured to take.


class Linked(NamedTuple):
    hierarchy: Hierarchy
    recall: float | None
    """The share of the true neighbours that the graph had, or None if the hierarchy is exact."""


def uses_kd_tree(metric: Metric, width: int) -> bool:
    return suits_kd_tree(metric) and 0 < width <= _WIDEST_FOR_TREES


def link_rows(engine: Engine, rows: Blocks, weights: Array, metric: Metric, reach: Reachability, seed: Seed) -> Linked:
    """Link cached, embedded and complete rows of positive `weights`."""
    is_narrow = uses_kd_tree(metric, rows.width)
    nbytes = len(weights) * (_BYTES_PER_ROW + is_narrow * rows.row_bytes)
    engine.reserve(nbytes, f"linking all {len(weights):,} rows (use_summary=True needs less)")
    if is_narrow:
        edges, cores = _by_kd_tree(engine, rows, weights, metric, reach)
        return Linked(Hierarchy.of(edges, cores, weights), None)
    edges, cores, recall = _by_neighbour_graph(engine, rows, weights, metric, reach, seed)
    return Linked(Hierarchy.of(edges, cores, weights), recall)


def _by_kd_tree(
    engine: Engine, rows: Blocks, weights: Array, metric: Metric, reach: Reachability
) -> tuple[Edges, Array]:
    (tree, order), norm = kdtree.build(whole(engine, rows).x), KDTreeSearch(0, metric).norm
    reduced = reach.core_neighbours(engine, partial(nearest_points, tree, norm), weights[order]).distances
    edges = kd_spanning_tree(engine, tree, norm, reach.stretched(reduced, metric))
    cores, distances = np.empty(len(order)), metric.from_squares if metric.euclidean else np.asarray
    cores[order] = distances(reduced)
    return Edges(order[edges.sources], order[edges.targets], distances(edges.lengths) / reach.alpha), cores


def _by_neighbour_graph(
    engine: Engine, rows: Blocks, weights: Array, metric: Metric, reach: Reachability, seed: Seed
) -> tuple[Edges, Array, float | None]:
    count, is_exact = len(weights), has_few_pairs(len(weights), rows.width)
    search = partial(_cached_neighbours, engine, metric, None if is_exact else _RECALL)
    k = min(reach.usual_count(weights) + _SPARE_NEIGHBOURS, count - 1)
    lists, recall = search(rows, rows, k)
    cores = np.concatenate(collect(engine, lists, _listed_cores, (reach, weights, weights), "Measuring densities"))
    while k < count and len(pending := np.flatnonzero(np.isnan(cores))):
        k = min(GROWTH * k, count)
        more = search(subset(engine, rows, pending), rows, k)[0]
        cores[pending] = np.concatenate(collect(engine, more, _listed_cores, (reach, weights, None)))

    members, forest, merge = np.arange(count, dtype=np.int32), Edges.none(), partial(_merged, count)
    some, generator = rows, seed.child("samples").generator()
    outlyingness = np.concatenate(collect(engine, lists, _outlyingness, cores))
    while not has_few_pairs(len(members), rows.width):
        lists = lists if some is rows else search(some, some, _SPARE_NEIGHBOURS)[0]
        listed = engine.fold(lists, _listed_forest, merge, (members, cores, reach.alpha), "Linking the rows")
        forest = merge(forest, listed)
        components = connected_components(count, forest.sources, forest.targets)[1]
        members = members[sample_for_gaps(engine, some, components[members], outlyingness[members], generator)]
        some = subset(engine, rows, members)
    engine.reserve(_COPIES_FOR_PRIM * len(members) * rows.row_bytes, f"all the pairs of {len(members):,} rows")
    stretched = reach.stretched(metric.to_squares(cores[members]), metric)
    left, right, squares = spanning_tree(whole(engine, some).x, np.zeros(len(members)), stretched)
    left, right = members[left], members[right]
    lengths = np.maximum(metric.from_squares(squares) / reach.alpha, np.maximum(cores[left], cores[right]))
    return merge(forest, Edges(left, right, lengths)), cores, None if is_exact else recall


def _cached_neighbours(
    engine: Engine, metric: Metric, aim: float | None, left: Blocks, right: Blocks, k: int
) -> tuple[Blocks, float]:
    lists, recall = nearest_rows(engine, left, right, metric, k, aim)
    return engine.cache(lists, "Listing the neighbours"), recall


def _listed_cores(state: tuple[Reachability, Array, Array | None], lists: Block) -> Array:
    """Return the core distances, or NaN where a list is too light. Own weights are given if the lists lack the rows."""
    (reach, weights, own_weights), (distances, nearest) = state, Nearest.split(lists.x)
    listed = weights[nearest]
    if own_weights is not None:
        listed = np.column_stack([own_weights[lists.start : lists.start + lists.n_rows], listed])
        distances = np.column_stack([np.zeros(lists.n_rows), distances])
    ranks = reach.core_ranks(listed)
    return np.where(ranks < 0, np.nan, distances[np.arange(lists.n_rows), ranks])


def _listed_forest(state: tuple[Array, Array, float], lists: Block) -> Edges:
    """Return the minimum spanning forest of the edges that some of the `members` list, which lead to other members."""
    (members, cores, alpha), (distances, nearest) = state, Nearest.split(lists.x)
    sources, targets = members[lists.start : lists.start + lists.n_rows, None], members[nearest]
    lengths = np.maximum(distances / alpha, np.maximum(cores[sources], cores[targets]))
    return _merged(len(cores), Edges(sources.repeat(nearest.shape[1]), targets.ravel(), lengths.ravel()))


def _merged(count: int, *graphs: Edges) -> Edges:
    """Return the minimum spanning forest of the union of some graphs, by Kruskal's algorithm."""
    edges = Edges.joined(graphs)
    edges = edges.at(np.argsort(edges.lengths, kind="stable"))
    return edges.at(spanning_forest(count, edges.sources, edges.targets))


def _outlyingness(cores: Array, lists: Block) -> Array:
    """Return each row's core distance over the mean of its neighbours'."""
    own, nearest = cores[lists.start : lists.start + lists.n_rows], Nearest.split(lists.x).indices
    return ratio(own, cores[nearest].mean(axis=1)).astype(np.float32)
