"""Communities in a graph that stays in blocks, of which the driver holds only a few numbers for each node.

Nodes move to their best community in passes over the blocks, and the communities become the nodes of a coarser graph
(Blondel et al. 2008). Once that is small, `leiden` solves it. On the way back, the nodes of each level move again.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks, even_ranges
from bigclust.core.engine import Engine, call, collect
from bigclust.core.random import Seed
from bigclust.graph.adjacency import Entries, ShuffledEntries, entries_of, summed
from bigclust.graph.components import connected_components, spanning_forest
from bigclust.graph.leiden import Communities, leiden, outer_degrees
from bigclust.graph.weighted import WeightedGraph, csr_arrays, renumbered
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.vector import at, prefetch

_MOST_ENTRIES_IN_MEMORY = 2**24  # This is fixed, so that the budget never changes a result.
_BYTES_PER_ENTRY, _BYTES_PER_NODE = 24, 100  # What a graph in memory and its coarsenings take, by their arrays' sizes.
# These were tuned on benchmarks/communities.py.
_ROUNDS = 8  # A sweep takes the blocks in so many groups, each of which sees the moves of those before it.
_MOST_SWEEPS, _TOL = 12, 2e-3  # A sweep that adds less modularity than this is the last.
_LEAST_SHRINKAGE = 0.01  # If fewer of the nodes merge, the communities are final.
_FIRST_EXCESS, _EXCESS_DECAY = 64, 4
_LOOKAHEAD = 32
_ROUNDING = 1e-9


class _Partition(NamedTuple):
    labels: Array
    volumes: Array
    """The sum of the degrees in each community."""
    penalty: float
    """The resolution over the sum of all the degrees."""


def memory_needed(n_nodes: int, n_entries: int) -> tuple[int, str]:
    """Return the size and the name of what the driver will hold."""
    nbytes = _BYTES_PER_ENTRY * min(n_entries, _MOST_ENTRIES_IN_MEMORY) + _BYTES_PER_NODE * n_nodes
    return nbytes, f"the graph of {n_nodes:,} rows"


def communities_of_blocks(
    engine: Engine, graph: Blocks, n_entries: int, resolution: float, seed: Seed, diagonal: Array | float = 0
) -> Communities:
    """Find connected communities in a symmetric float32 matrix, whose `diagonal` is given apart."""
    engine.reserve(*memory_needed(graph.width, n_entries))
    degrees = np.concatenate(collect(engine, graph, call, _degrees)) + diagonal
    labels = _solve(engine, graph, degrees, n_entries, resolution, seed, _FIRST_EXCESS)
    if n_entries > _MOST_ENTRIES_IN_MEMORY:
        forest = engine.fold(graph, _inner_forest, partial(_forest, len(labels)), labels, "Connecting communities")
        labels = connected_components(len(labels), *forest)[1].astype(np.int32)
    return Communities(labels, degrees, np.concatenate(collect(engine, graph, _outer_degrees, labels)))


def _solve(
    engine: Engine, graph: Blocks, degrees: Array, n_entries: int, resolution: float, seed: Seed, excess: float
) -> Array:
    """Return each node's community. Groups can never split, so they are formed at `excess` times the resolution."""
    if n_entries <= _MOST_ENTRIES_IN_MEMORY:
        return leiden(WeightedGraph(stack(collect(engine, graph, call, _matrix)), degrees), resolution, seed)
    groups = _move_nodes(engine, graph, degrees, np.arange(len(degrees), dtype=np.int32), excess * resolution)
    count, lower = int(groups.max()) + 1, max(excess / _EXCESS_DECAY, 1)
    if count > (1 - _LEAST_SHRINKAGE) * len(groups):
        return groups if excess == 1 else _solve(engine, graph, degrees, n_entries, resolution, seed, lower)
    coarse = ShuffledEntries.of(engine, graph, partial(_contracted, groups), count).matrix(engine, summed)
    n_entries = sum(collect(engine, coarse, call, _n_entries))
    labels = _solve(engine, coarse, np.bincount(groups, degrees), n_entries, resolution, seed, lower)
    del coarse
    return _move_nodes(engine, graph, degrees, labels[groups], resolution)


def _move_nodes(engine: Engine, graph: Blocks, degrees: Array, labels: Array, resolution: float) -> Array:
    """Improve `labels` in sweeps until the modularity hardly rises, and return them renumbered."""
    partition = _Partition(labels, np.bincount(labels, degrees), resolution / degrees.sum())
    for sweep in range(_MOST_SWEEPS):
        engine.progress.advance(f"Finding communities among {len(labels):,} nodes", sweep, _MOST_SWEEPS)
        gain = 0.0
        for cut in even_ranges(len(graph.parts), -(-len(graph.parts) // _ROUNDS)):
            own = slice(graph.starts[cut.start], graph.starts[cut.stop])
            some = replace(graph, parts=graph.parts[cut.start : cut.stop])
            proposals = collect(engine, some, _proposals, (partition, degrees[own], own.start))
            gain += _accept(*map(np.concatenate, zip(*proposals, strict=True)), degrees, *partition)
        if 2 * gain < _TOL * degrees.sum():
            break
    return renumbered(labels).astype(np.int32)


def _matrix(block: Block) -> Array:
    return block.x


def _n_entries(block: Block) -> int:
    return block.x.nnz


def _degrees(block: Block) -> Array:
    rows, _, weights = entries_of(block.x, 0)
    return np.bincount(rows, weights, block.n_rows).astype(np.float64)


def _outer_degrees(labels: Array, block: Block) -> Array:
    return outer_degrees(block.x, labels, block.start)


def _contracted(groups: Array, block: Block) -> Entries:
    rows, columns, weights = entries_of(block.x, block.start)
    entries = Entries(groups[rows], groups[columns], weights)
    return entries.at(np.flatnonzero(entries.rows != entries.columns))


def _inner_forest(labels: Array, block: Block) -> Array:
    rows, columns, _ = entries_of(block.x, block.start)
    return _forest(len(labels), np.array([rows, columns])[:, (columns < rows) & (labels[rows] == labels[columns])])


def _forest(n_nodes: int, *edges: Array) -> Array:
    """Return a spanning forest of some edges, which like it are given as two rows of ends."""
    ends = np.ascontiguousarray(np.hstack(edges))
    return ends.compress(spanning_forest(n_nodes, *ends), axis=1)


def _proposals(state: tuple[_Partition, Array, int], block: Block) -> tuple[Array, Array, Array]:
    """`state` has the degrees and the first node of the round, from which `block.start` counts."""
    (labels, volumes, penalty), degrees, first = state
    arrays, first = (*csr_arrays(block.x), degrees[block.start :], labels, volumes), first + block.start
    chosen, added_links = _choose(*map(frozen, arrays), penalty, first)
    movers = np.flatnonzero(chosen != labels[first : first + block.n_rows])
    return first + movers, chosen[movers], added_links[movers]


@kernel
def _accept(
    nodes: Array, targets: Array, added_links: Array, degrees: Array, labels: Array, volumes: Array, penalty: float
) -> float:
    """Make the proposed moves that still gain once those of the other blocks are counted. Return the gain."""
    total = 0.0
    for move, node in enumerate(nodes):
        own, target, degree = labels[node], targets[move], degrees[node]
        gain = added_links[move] - penalty * degree * (volumes[target] - volumes[own] + degree)
        if gain > 0:
            labels[node], total = target, total + gain
            volumes[own] -= degree
            volumes[target] += degree
    return total


@inline
def _mask_for(count: int) -> int:
    """Return the size, less 1, of a hash table that `count` keys fill by at most a quarter."""
    mask = 3
    while mask < 4 * count:
        mask = 2 * mask + 1
    return mask


@inline
def _slot(keys: Array, mask: int, key: int) -> int:
    """Return the place of `key` in a hash table with linear probing, or else the free place where it would go."""
    slot = (key * 0x9E3779B1 >> 15) & mask
    while at(keys, slot) != key and at(keys, slot) >= 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def _choose(
    starts: Array,
    neighbours: Array,
    edge_weights: Array,
    degrees: Array,
    labels: Array,
    volumes: Array,
    penalty: float,
    first: int,
) -> tuple[Array, Array]:
    """Return the best community of each node of a block, and how much stronger its links are to that than to its own.

    Hash tables hold a node's links, and the changes that the block's earlier moves make to the volumes. Arrays for all
    the communities would take longer to fill than the block does to read.
    """
    count, most_edges = len(starts) - 1, np.max(starts[1:] - starts[:-1])
    chosen, added_links = labels[first : first + count].copy(), np.zeros(count)
    size, moved_mask, touched = _mask_for(most_edges) + 1, _mask_for(count), np.empty(most_edges + 1, np.int64)
    linked, links = np.full(size, -1, np.int32), np.zeros(size)
    changed, changes = np.full(moved_mask + 1, -1, np.int32), np.zeros(moved_mask + 1)
    for node in range(count):
        own, degree, n_touched, mask = chosen[node], degrees[node], 0, _mask_for(starts[node + 1] - starts[node])
        for edge in range(starts[node], starts[node + 1]):
            prefetch(labels, at(neighbours, min(edge + _LOOKAHEAD, len(neighbours) - 1)))
            other = at(neighbours, edge)
            label = at(chosen, other - first) if first <= other < first + count else at(labels, other)
            prefetch(volumes, label)
            touched[n_touched] = slot = _slot(linked, mask, label)
            linked[slot], n_touched = label, n_touched + (at(linked, slot) < 0)
            links[slot] += at(edge_weights, edge)
        rate, own_links = penalty * degree, links[_slot(linked, mask, own)]
        stay = own_links - rate * (volumes[own] + changes[_slot(changed, moved_mask, own)] - degree)
        most = stay + _ROUNDING * degree
        for slot in touched[:n_touched]:
            label = linked[slot]
            if links[slot] > most:
                gain = links[slot] - rate * (at(volumes, label) + at(changes, _slot(changed, moved_mask, label)))
                if gain > most:
                    chosen[node], most, added_links[node] = label, gain, links[slot] - own_links
            linked[slot], links[slot] = -1, 0
        if chosen[node] != own:
            for label, change in (own, -degree), (chosen[node], degree):
                slot = _slot(changed, moved_mask, label)
                changed[slot], changes[slot] = label, changes[slot] + change
    return chosen, added_links
