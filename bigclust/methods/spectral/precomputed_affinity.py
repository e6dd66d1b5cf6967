"""A precomputed affinity, given as a square matrix or an edge list. Unlike other input, it is held by the driver."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from bigclust.core.block import Array, Block, Matrix, dense, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError
from bigclust.core.stored import SAVED_IF_SET, stored
from bigclust.distances.precomputed import least_entries
from bigclust.graph.affinities import affinities, gather_affinities
from bigclust.graph.components import connected_components
from bigclust.graph.weighted import WeightedGraph, one_hot
from bigclust.methods.spectral.cut import GraphPartitioner
from bigclust.methods.spectral.model import SpectralModel
from bigclust.methods.spectral.outliers import outlier_components


@stored("spectral graph")
@dataclass(frozen=True, kw_only=True)
class PrecomputedAffinityModel(SpectralModel):
    """Labels a new row, given as its affinities to the training rows, by their weighted vote."""

    labels: Array
    """The cluster of each training row."""
    by_position: bool = False
    """Whether the rows to be labelled are the training rows, whose labels are looked up."""
    n_neighbors: int | None = field(default=None, metadata=SAVED_IF_SET)
    """If set, the rows hold distances, and each is linked to this many of its nearest."""

    @property
    def columns_are_affinities(self) -> bool:
        return True

    def for_training_rows(self) -> "PrecomputedAffinityModel":
        return replace(self, by_position=True)

    def label(self, block: Block) -> dict[str, Array]:
        if not self.by_position:
            return super().label(block)
        members, own = one_hot(self.labels, self.n_clusters), slice(block.start, block.start + block.n_rows)
        support = (self._row_normalised(block) @ members).multiply(members[own]).sum(axis=1)
        return {"cluster": self.labels[own].copy(), "probability": support.astype(block.x.dtype)}

    def embed_strip(self, strip: Block) -> Array:
        return self._row_normalised(strip) @ self.vectors

    def label_strip(self, strip: Block) -> dict[str, Array]:
        votes = dense(self._row_normalised(strip) @ one_hot(self.labels, self.n_clusters))
        support = votes.max(axis=1).astype(strip.x.dtype)
        return {"cluster": np.where(support > 0, votes.argmax(axis=1), -1).astype(np.int32), "probability": support}

    def _row_normalised(self, strip: Block) -> Matrix:
        x = affinities(strip if self.n_neighbors is None else nearest_as_affinities(self.n_neighbors, strip))
        degrees = x.sum(axis=1)
        return sparse.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ x


def fit_precomputed(partitioner: GraphPartitioner, blocks: Blocks, n_neighbors: int | None) -> PrecomputedAffinityModel:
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
        n_neighbors=n_neighbors,
        warnings=(warning,) if n_unreachable else (),
    )


def nearest_as_affinities(n_neighbors: int, block: Block) -> Block:
    """Turn distances into an affinity of 1 with each row's nearest. A sparse row has only the distances it stores."""
    x = block.x
    if not is_sparse(x):
        is_given = ~np.isnan(x)
        x = sparse.coo_array((x[is_given], np.nonzero(is_given)), x.shape)
    rows, columns, _ = least_entries(x, n_neighbors)
    return block.with_x(sparse.csr_array((np.ones(len(rows), x.dtype), (rows, columns)), x.shape), has_missing=False)
