"""A precomputed affinity, given as a square matrix or an edge list. Unlike other input, it is held by the driver."""

import operator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Block, Matrix, dense, is_sparse, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.core.stored import stored
from bigclust.graph.components import connected_components
from bigclust.graph.edge_lists import read_edges
from bigclust.graph.weighted import WeightedGraph, one_hot
from bigclust.methods.spectral.cut import GraphPartitioner
from bigclust.methods.spectral.model import SpectralModel
from bigclust.methods.spectral.outliers import outlier_components

_BYTES_PER_EDGE = 160  # An estimate that covers the copies made while the graph is coarsened.
# These two were simply chosen.
_SHARPNESS = 2
_FAINTEST = 1e-3  # The smallest affinity of an edge, which keeps an outlier tied to its neighbours.


@stored("spectral graph")
@dataclass(frozen=True, kw_only=True)
class PrecomputedAffinityModel(SpectralModel):
    """Labels a new row, given as its affinities to the training rows, by their weighted vote."""

    labels: Array
    """The cluster of each training row."""
    by_position: bool = False
    """Whether the rows to be labelled are the training rows, whose labels are looked up."""

    @property
    def columns_are_affinities(self) -> bool:
        return True

    def for_training_rows(self) -> "PrecomputedAffinityModel":
        return replace(self, by_position=True)

    def label(self, block: Block) -> dict[str, Array]:
        if not self.by_position:
            return super().label(block)
        members, own = one_hot(self.labels, self.n_clusters), slice(block.start, block.start + block.n_rows)
        support = (_row_normalised(block) @ members).multiply(members[own]).sum(axis=1)
        return {"cluster": self.labels[own].copy(), "probability": support.astype(block.x.dtype)}

    def embed_strip(self, strip: Block) -> Array:
        return _row_normalised(strip) @ self.vectors

    def label_strip(self, strip: Block) -> dict[str, Array]:
        votes = dense(_row_normalised(strip) @ one_hot(self.labels, self.n_clusters))
        support = votes.max(axis=1).astype(strip.x.dtype)
        return {"cluster": np.where(support > 0, votes.argmax(axis=1), -1).astype(np.int32), "probability": support}


def fit_precomputed(partitioner: GraphPartitioner, blocks: Blocks) -> PrecomputedAffinityModel:
    """Cut the graph's largest components, and attach the remaining rows to the resulting clusters."""
    affinity, weights = gather_affinities(partitioner.engine, blocks, partitioner.ks[-1])
    weighted = sparse.csr_array(affinity * weights * weights[:, None])
    weighted.eliminate_zeros()
    components = connected_components(len(weights), *weighted.nonzero())[1]
    sizes = np.bincount(components)
    eligible = np.flatnonzero((sizes > 1) & ~outlier_components(sizes, partitioner.ks[-1]))
    if not len(eligible):
        raise InputError("The graph has no edge between two different rows of positive weight.")
    chosen = eligible[np.argsort(-sizes[eligible], kind="stable")[: partitioner.ks[-1]]]
    inside = np.isin(components, chosen)
    graph = WeightedGraph.of(weighted[inside][:, inside], None if partitioner.normalised else weights[inside])
    cut = partitioner.cut(graph)

    count = cut.vectors.shape[1]
    labels, vectors = np.full(len(components), count - 1, np.int32), np.zeros((len(components), count))
    labels[inside], vectors[inside] = cut.labels, cut.vectors
    # Rows of weight 0 were left out of the cut, but their edges still give them a vote.
    votes = affinity[~inside][:, inside] @ one_hot(cut.labels, count)
    linked = votes.sum(axis=1) > 0
    labels[np.flatnonzero(~inside)[linked]] = votes.argmax(axis=1)[linked] if linked.any() else 0
    n_unreachable = np.count_nonzero(~linked)
    warning = (
        f"{n_unreachable:,} rows have no path to the graph's main components, and were put in the smallest cluster."
    )
    return PrecomputedAffinityModel(
        eigenvalues=cut.eigenvalues,
        vectors=vectors,
        weights=np.bincount(labels, weights),
        labels=labels,
        warnings=(warning,) if n_unreachable else (),
    )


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
    return _affinities(block), block.mass()


def _affinities(block: Block) -> Matrix:
    """Return the block as a CSR array, in which a missing affinity is no edge."""
    x = sparse.csr_array(np.nan_to_num(block.x) if block.has_missing else block.x, dtype=np.float64)
    if (bad := np.flatnonzero(x.data < 0)).size:
        place = f" in {block.locate(int(np.searchsorted(x.indptr, bad[0], 'right')) - 1)}" if block.runs else ""
        raise InputError(
            f"An affinity cannot be negative, but column {x.indices[bad[0]]} has {x.data[bad[0]]:g}{place}."
        )
    return x


def _row_normalised(strip: Block) -> Matrix:
    x = _affinities(strip)
    degrees = x.sum(axis=1)
    return sparse.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ x
