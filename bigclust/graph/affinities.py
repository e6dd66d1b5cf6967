"""A graph that the user gives, as an edge list or a square matrix of affinities. The driver holds it."""

import operator

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Block, Matrix, is_sparse, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.graph.edge_lists import read_edges
from bigclust.graph.weighted import WeightedGraph

_BYTES_PER_EDGE = 160  # An estimate that covers the copies made while the graph is coarsened.
# These two were simply chosen.
_SHARPNESS = 2
_FAINTEST = 1e-3  # The smallest affinity of an edge, which keeps an outlier tied to its neighbours.


def graph_of_edges(engine: Engine, edges: Blocks) -> Matrix:
    """Return the symmetric affinity matrix of an edge list.

    Each distance becomes a Gaussian affinity, scaled by the mean length of the edges at both its ends.
    """
    n_nodes, sources, targets, distances, weights = read_edges(engine, edges, _BYTES_PER_EDGE)
    weights = np.ones(len(sources)) if weights is None else weights
    if distances is not None:
        totals, counts = (
            np.bincount(sources, values, n_nodes) + np.bincount(targets, values, n_nodes)
            for values in (distances, None)
        )
        scales = totals / np.maximum(counts, 1) + np.finfo(float).tiny
        exponents = distances / scales[sources] * distances / scales[targets] * -_SHARPNESS
        weights = weights * np.maximum(np.exp(exponents), _FAINTEST)
    graph = sparse.csr_array((weights, (sources, targets)), (n_nodes, n_nodes))
    return graph.maximum(graph.T)


def gather_affinities(engine: Engine, blocks: Blocks, n_clusters: int) -> tuple[Matrix, Array]:
    """Return the affinity matrix, made symmetric and without its diagonal, and the weights of the rows."""
    if blocks.profile.n_rows != blocks.width:
        raise InputError(
            "affinity='precomputed' takes a square matrix, or a table with the columns source, target and distance, "
            f"but the input has {blocks.profile.n_rows:,} rows and {blocks.width:,} columns."
        )
    n_edges = engine.fold(blocks, _count_edges, operator.add, None)
    nbytes = _BYTES_PER_EDGE * n_edges + (100 + 24 * n_clusters) * blocks.width
    engine.reserve(nbytes, f"a graph of {blocks.width:,} rows and {n_edges:,} edges")
    pieces, weights = zip(*collect(engine, blocks, _affinities_and_weights, None, "Reading the graph"), strict=True)
    adjacency = WeightedGraph.of(stack(pieces)).adjacency
    return sparse.csr_array(adjacency + adjacency.T) / 2, np.concatenate(weights)


def _count_edges(_: None, block: Block) -> int:
    return block.x.nnz if is_sparse(block.x) else int(np.count_nonzero(block.x))


def _affinities_and_weights(_: None, block: Block) -> tuple[Matrix, Array]:
    return affinities(block), block.mass()


def affinities(block: Block) -> Matrix:
    """Return the block as a CSR array, in which a missing affinity is no edge."""
    x = sparse.csr_array(np.nan_to_num(block.x) if block.has_missing else block.x, dtype=np.float64)
    if (bad := np.flatnonzero(x.data < 0)).size:
        place = f" in {block.locate(int(np.searchsorted(x.indptr, bad[0], 'right')) - 1)}" if block.runs else ""
        raise InputError(
            f"An affinity cannot be negative, but column {x.indices[bad[0]]} has {x.data[bad[0]]:g}{place}."
        )
    return x
