"""Reads an edge list, a table of `source`, `target` and optionally `distance`, into the driver's memory."""

import operator
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.core.summary import join, part

_MOST_NODES = 2**31 - 1
_BYTES_PER_NODE = 200  # A generous estimate of what a method keeps for each node.
_BYTES_PER_DISTANCE = 120  # An estimate that covers sorting the edges and partitioning them.


class EdgeList(NamedTuple):
    """Directed edges without self-loops. A pair of nodes may appear more than once."""

    n_nodes: int
    sources: Array
    targets: Array
    distances: Array | None
    weights: Array | None


def read_edges(engine: Engine, table: Blocks, bytes_per_edge: int, max_distance: float | None = None) -> EdgeList:
    """Validate and gather the edges, dropping self-loops and any edge longer than `max_distance`.

    The columns of `table` are the source, the target and perhaps the distance. The graph is refused if it would not fit
    in memory at `bytes_per_edge`, which should cover what the caller goes on to build.
    """
    table = engine.cache(table)
    n_nodes = int(max(table.profile.high[:2].max(), 0)) + 1
    if n_nodes > _MOST_NODES:
        raise InputError(f"Sources and targets are row positions below {_MOST_NODES:,}, but one is {n_nodes - 1:,}.")
    n_edges = table.profile.n_rows if max_distance is None else engine.fold(table, _count, operator.add, max_distance)
    nbytes = bytes_per_edge * n_edges + _BYTES_PER_NODE * n_nodes
    engine.reserve(nbytes, f"a graph of {n_nodes:,} rows and {n_edges:,} edges")
    edges = join(collect(engine, table, _kept_edges, max_distance))
    sources, targets = (edges.x[:, column].astype(np.int32) for column in (0, 1))
    return EdgeList(n_nodes, sources, targets, edges.x[:, 2] if table.width > 2 else None, edges.weights)


def distances_of_edges(engine: Engine, table: Blocks, eps: float | None = None) -> Matrix:
    """Return the sparse matrix of an edge list's distances up to `eps`. A repeated pair has its smallest distance."""
    from scipy import sparse

    if table.width != 3:
        raise InputError("This method needs the column 'distance' beside 'source' and 'target'.")
    n_nodes, sources, targets, distances, weights = read_edges(engine, table, _BYTES_PER_DISTANCE, eps)
    if weights is not None:
        raise InputError("This method weights rows and not edges, so an edge list cannot have a weight column.")
    assert distances is not None
    order = np.argsort(distances)
    pairs, shortest = np.unique((sources * np.int64(n_nodes) + targets)[order], return_index=True)
    return sparse.csr_array((distances[order[shortest]], np.divmod(pairs, n_nodes)), (n_nodes, n_nodes))


def _count(max_distance: float, block: Block) -> int:
    return int(np.count_nonzero(block.x[:, 2] <= max_distance))


def _kept_edges(max_distance: float | None, block: Block) -> Block:
    x = block.x
    if (bad := np.flatnonzero(~(x >= 0).all(axis=1) | (x[:, :2] % 1 != 0).any(axis=1))).size:
        raise InputError(
            f"An edge needs two row positions and a distance of at least 0, "
            f"but {block.locate(bad[0])} has {x[bad[0]].tolist()}."
        )
    kept = x[:, 0] != x[:, 1]
    return part(block, np.flatnonzero(kept if max_distance is None else kept & (x[:, 2] <= max_distance)))
