"""An edge list, as the sparse matrix of its distances up to `eps`. The driver holds that matrix."""

import operator

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.methods.spectral.precomputed import count_nodes, proper_edges

_BYTES_PER_EDGE, _BYTES_PER_NODE = 120, 200


def distances_of_edges(engine: Engine, edges: Blocks, eps: float) -> Matrix:
    """A pair that is listed more than once has its least distance."""
    if edges.width != 3:
        raise InputError("DBSCAN needs the column 'distance' beside 'source' and 'target'.")
    edges = engine.cache(edges)
    n_nodes, n_edges = count_nodes(edges), engine.fold(edges, _count, operator.add, eps)
    nbytes = _BYTES_PER_EDGE * n_edges + _BYTES_PER_NODE * n_nodes
    engine.plan.require(nbytes, f"a graph of {n_nodes:,} rows and {n_edges:,} edges within eps")
    table = np.concatenate(collect(engine, edges, _within, eps))
    table = table[np.argsort(table[:, 2])]
    pairs, shortest = np.unique(table[:, :2].astype(np.int64) @ [n_nodes, 1], return_index=True)
    return sparse.csr_array((table[shortest, 2], np.divmod(pairs, n_nodes)), (n_nodes, n_nodes))


def _count(eps: float, block: Block) -> int:
    return len(_within(eps, block))


def _within(eps: float, block: Block) -> Array:
    if block.weights is not None:
        raise InputError("DBSCAN weighs rows, not edges, so an edge list cannot have a weight column.")
    edges = proper_edges(None, block)[0]
    return edges[edges[:, 2] <= eps]
