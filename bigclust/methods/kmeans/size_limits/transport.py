"""The cheapest way to share out rows within the limits, by successive shortest paths (Ahuja et al. 1993, chapter 9).

The graph has a node for each cluster, and a sink. The arc from one cluster to another is the cheapest move of a row
between them, and the arcs to and from the sink change a cluster's quota within its limits. The nodes' potentials are
the prices. Starting from good prices leaves few rows to move.
"""

import math
from typing import NamedTuple

import numpy as np

from bigclust.methods.kmeans.size_limits.limits import Limits
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.tile import TILE, Array, padded
from bigclust.simd.tiled_points import first_least
from bigclust.simd.vector import HALF, at, bits, load, load_first, lowest_bit, maximum, minimum, splat, store, where


class _Flow(NamedTuple):
    costs: Array
    """The cost of a unit of each row's weight in each cluster, with shape (n_rows, n_clusters)."""
    shares: Array
    """The weight of each row in each cluster, with shape (n_clusters, n_rows)."""
    moves: Array
    """The cost of the cheapest move from a cluster, among a chunk of the rows, to another."""
    arcs: Array
    """The least of `moves` over the chunks. So a row that leaves costs a search of one chunk, and not of all rows."""
    room: Array
    """How far each cluster's quota can rise, and how far it can fall."""
    chunk_rows: int


def transport(costs: Array, mass: Array, limits: Limits, prices: Array) -> tuple[Array, Array]:
    """Return the cluster that has most of each row, and the prices.

    The answer is optimal if all rows weigh the same. Otherwise a few rows are split, and each path carries at least the
    mean weight, which saves most of the paths and leaves the prices off by about a row.
    """
    n_rows, k = costs.shape
    chunk_rows, n_nodes = -(-n_rows // max(math.isqrt(n_rows // k), 1)), padded(k + 1, HALF)
    moves, labels = np.empty((k, -(-n_rows // chunk_rows), n_nodes)), np.empty(n_rows, np.int32)
    flow = _Flow(costs, np.zeros((k, n_rows)), moves, np.empty((k + 1, n_nodes)), np.empty((2, k)), chunk_rows)
    potentials, zero = np.append(prices, np.zeros(n_nodes - k)), limits.slack / (4 * k)
    _solve(flow, frozen(mass), limits.low, limits.high, zero, mass.mean(), potentials, labels)
    return labels, potentials[:k] - potentials[k]


@inline
def _offer(flow: _Flow, row: int, cluster: int, least: Array, start: int) -> None:
    """Lower the costs at offset `start` of `least` to those of moving a row out of `cluster`."""
    k = flow.costs.shape[1]
    for first in range(0, k, HALF):
        moves = load_first(flow.costs, row * k + first, k - first, HALF) - at(flow.costs, row * k + cluster)
        store(least, start + first, minimum(moves, load(least, start + first, HALF)))


@inline
def _search_chunk(flow: _Flow, cluster: int, chunk: int) -> None:
    (_, n_chunks, n_nodes), n_rows = flow.moves.shape, len(flow.costs)
    start, end = (cluster * n_chunks + chunk) * n_nodes, min((chunk + 1) * flow.chunk_rows, n_rows)
    for first in range(0, n_nodes, HALF):
        store(flow.moves, start + first, splat(np.inf, HALF))
    for first in range(chunk * flow.chunk_rows, end, TILE):
        members = bits(load_first(flow.shares, cluster * n_rows + first, end - first, TILE) > 0.0)
        while members:
            _offer(flow, first + lowest_bit(members), cluster, flow.moves, start)
            members &= members - 1


@inline
def _update_arcs(flow: _Flow, cluster: int) -> None:
    _, n_chunks, n_nodes = flow.moves.shape
    for first in range(0, n_nodes, HALF):
        least = splat(np.inf, HALF)
        for chunk in range(n_chunks):
            least = minimum(least, load(flow.moves, (cluster * n_chunks + chunk) * n_nodes + first, HALF))
        store(flow.arcs, cluster * n_nodes + first, least)


@inline
def _cheapest_row(flow: _Flow, source: int, target: int) -> int:
    chunk, arc, n_rows = 0, flow.arcs[source, target], len(flow.costs)
    while flow.moves[source, chunk, target] != arc:
        chunk += 1
    for first in range(chunk * flow.chunk_rows, n_rows, TILE):
        members = bits(load_first(flow.shares, source * n_rows + first, n_rows - first, TILE) > 0.0)
        while members:
            row, members = first + lowest_bit(members), members & (members - 1)
            if flow.costs[row, target] - flow.costs[row, source] == arc:
                return row
    return -1


@inline
def _move(flow: _Flow, source: int, target: int, amount: float, zero: float) -> None:
    """Move an amount of weight from one cluster to another, cheapest rows first."""
    _, n_chunks, n_nodes = flow.moves.shape
    while amount > zero and flow.arcs[source, target] < np.inf:
        row = _cheapest_row(flow, source, target)
        chunk, share = row // flow.chunk_rows, flow.shares[source, row]
        moved = share if share <= amount + zero else amount
        flow.shares[source, row] -= moved
        flow.shares[target, row] += moved
        amount -= moved
        _offer(flow, row, target, flow.moves, (target * n_chunks + chunk) * n_nodes)
        _offer(flow, row, target, flow.arcs, target * n_nodes)
        if moved == share:
            _search_chunk(flow, source, chunk)
            _update_arcs(flow, source)


@inline
def _shortest_path(
    flow: _Flow, start: int, excess: Array, zero: float, prices: Array, lengths: Array, parents: Array
) -> int:
    """Run Dijkstra's algorithm up to a node that lacks weight, and update the prices. Return that node, or -1."""
    sink, n_nodes, tentative, final = len(excess) - 1, len(prices), lengths[0], lengths[1]
    for node in range(n_nodes):
        tentative[node], final[node] = np.inf, np.inf if node <= sink else 0.0
    for node in range(sink):
        flow.arcs[node, sink] = 0.0 if flow.room[0, node] > zero else np.inf
        flow.arcs[sink, node] = 0.0 if flow.room[1, node] > zero else np.inf
    node, length = start, 0.0
    while excess[node] >= -zero:
        final[node], tentative[node] = length, np.inf
        for first in range(0, n_nodes, HALF):
            reduced = load(flow.arcs, node * n_nodes + first, HALF) + load(prices, first, HALF) - prices[node]
            through, before = maximum(reduced, 0.0) + length, load(tentative, first, HALF)
            is_shorter = (through < before) & (load(final, first, HALF) == np.inf)
            store(tentative, first, where(is_shorter, through, before))
            store(parents, first, where(is_shorter, splat(np.int32(node), HALF), load(parents, first, HALF)))
        node = first_least(tentative)
        length = tentative[node]
        if length == np.inf:
            return -1
    for other in range(sink + 1):
        prices[other] += max(length - final[other], 0.0)
    return node


@inline
def _augment(flow: _Flow, start: int, end: int, excess: Array, zero: float, step: float, parents: Array) -> None:
    """Move up to `step` of weight along a path."""
    sink, amount, node = len(excess) - 1, min(excess[start], -excess[end], step), end
    while node != start:
        if parents[node] == sink or node == sink:
            amount = min(amount, flow.room[0, parents[node]] if node == sink else flow.room[1, node])
        node = parents[node]
    node = end
    while node != start:
        if parents[node] == sink or node == sink:
            cluster, rise = (np.int64(parents[node]), amount) if node == sink else (node, -amount)
            flow.room[0, cluster] -= rise
            flow.room[1, cluster] += rise
        else:
            _move(flow, parents[node], node, amount, zero)
        node = parents[node]
    excess[start] -= amount
    excess[end] += amount


@kernel
def _solve(
    flow: _Flow, mass: Array, low: Array, high: Array, zero: float, step: float, prices: Array, labels: Array
) -> None:
    """`prices` go on with the sink's. Limits that these rows cannot meet are met as nearly as possible."""
    k = len(low)
    excess, lengths, parents = np.zeros(k + 1), np.empty((2, len(prices))), np.zeros(len(prices), np.int32)
    for row in range(len(mass)):
        best, least = 0, np.inf
        for cluster in range(k):
            cost = at(flow.costs, row * k + cluster) + at(prices, cluster)
            best, least = cluster if cost < least else best, min(cost, least)
        flow.shares[best, row] = mass[row]
        excess[best] += mass[row]
    for cluster in range(k):
        quota = np.inf if prices[cluster] > 0 else 0.0 if prices[cluster] < 0 else excess[cluster]
        quota = min(max(quota, low[cluster]), high[cluster])
        flow.room[0, cluster], flow.room[1, cluster] = high[cluster] - quota, quota - low[cluster]
        excess[cluster] -= quota
        excess[k] -= excess[cluster]
        for chunk in range(flow.moves.shape[1]):
            _search_chunk(flow, cluster, chunk)
        _update_arcs(flow, cluster)
    start = excess.argmax()
    while excess[start] > zero:
        end = _shortest_path(flow, start, excess, zero, prices, lengths, parents)
        if end < 0:
            excess[start] = 0
        else:
            _augment(flow, start, end, excess, zero, step, parents)
        start = excess.argmax()
    most = np.zeros(len(mass))
    for cluster in range(k):
        for row in range(len(mass)):
            if flow.shares[cluster, row] > most[row]:
                labels[row], most[row] = cluster, flow.shares[cluster, row]
