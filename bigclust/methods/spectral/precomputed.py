"""The rows as the affinities themselves. Unlike other input, such a graph is held by the driver."""

import operator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bigclust.core.block import Array, Block, Matrix, dense, is_sparse, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.errors import InputError
from bigclust.core.stored import stored
from bigclust.graph.weighted import Graph, indicators, strays
from bigclust.methods.spectral.cut import Cutter
from bigclust.methods.spectral.model import SpectralModel

_BYTES_PER_EDGE = 160
_MOST_NODES = 2**31 - 1
_SHARPNESS = 2
_FAINTEST = 1e-3  # Keeps an outlier tied to its neighbours.


@stored("spectral graph")
@dataclass(frozen=True, kw_only=True)
class GraphModel(SpectralModel):
    """A new row is its affinities to the training rows."""

    labels: Array
    by_position: bool = False

    @property
    def columns_are_affinities(self) -> bool:
        return True

    def for_training_rows(self) -> "GraphModel":
        return replace(self, by_position=True)

    def label(self, block: Block) -> dict[str, Array]:
        if not self.by_position:
            return super().label(block)
        members, own = indicators(self.labels, self.n_clusters), slice(block.start, block.start + block.n_rows)
        support = (_shares(block) @ members).multiply(members[own]).sum(axis=1)
        return {"cluster": self.labels[own].copy(), "probability": support.astype(block.x.dtype)}

    def embed_strip(self, strip: Block) -> Array:
        return _shares(strip) @ self.vectors

    def label_strip(self, strip: Block) -> dict[str, Array]:
        votes = dense(_shares(strip) @ indicators(self.labels, self.n_clusters))
        support = votes.max(axis=1).astype(strip.x.dtype)
        return {"cluster": np.where(support > 0, votes.argmax(axis=1), -1).astype(np.int32), "probability": support}


def fit_graph(cutter: Cutter, blocks: Blocks) -> GraphModel:
    affinity, weights = _gathered(cutter, blocks)
    weighted = sparse.csr_array(affinity * weights * weights[:, None])
    weighted.eliminate_zeros()
    parts = connected_components(weighted, directed=False)[1]
    sizes = np.bincount(parts)
    eligible = np.flatnonzero((sizes > 1) & ~strays(sizes, cutter.ks[-1]))
    if not len(eligible):
        raise InputError("The graph has no edge between two different rows of positive weight.")
    chosen = eligible[np.argsort(-sizes[eligible], kind="stable")[: cutter.ks[-1]]]
    inside = np.isin(parts, chosen)
    graph = Graph.of(weighted[inside][:, inside], None if cutter.normalised else weights[inside])
    cut = cutter.cut(graph)

    count = cut.vectors.shape[1]
    labels, vectors = np.full(len(parts), count - 1, np.int32), np.zeros((len(parts), count))
    labels[inside], vectors[inside] = cut.labels, cut.vectors
    # Rows of no weight have edges all the same.
    votes = affinity[~inside][:, inside] @ indicators(cut.labels, count)
    linked = votes.sum(axis=1) > 0
    labels[np.flatnonzero(~inside)[linked]] = votes.argmax(axis=1)[linked] if linked.any() else 0
    apart = np.count_nonzero(~linked)
    warning = f"{apart:,} rows have no path to the graph's main components, and were put in the smallest cluster."
    return GraphModel(eigenvalues=cut.eigenvalues, vectors=vectors, labels=labels, warnings=(warning,) if apart else ())


def graph_of_edges(engine: Engine, edges: Blocks) -> Matrix:
    """From the columns source, target and perhaps distance. Each distance is set against both ends' mean one."""
    edges = engine.cache(edges)
    n_nodes = count_nodes(edges)
    _require(engine, n_nodes, edges.profile.n_rows, 1)
    table, weights = map(np.concatenate, zip(*collect(engine, edges, proper_edges, None), strict=True))
    engine.release_memory()
    ends = [table[:, column].astype(np.int32) for column in (0, 1)]
    if edges.width > 2:
        lengths = table[:, 2]
        totals, counts = (sum(np.bincount(end, values, n_nodes) for end in ends) for values in (lengths, None))
        scales = totals / np.maximum(counts, 1) + np.finfo(float).tiny
        weights *= np.maximum(np.exp(lengths / scales[ends[0]] * lengths / scales[ends[1]] * -_SHARPNESS), _FAINTEST)
    graph = sparse.csr_array((weights, tuple(ends)), (n_nodes, n_nodes))
    return graph.maximum(graph.T)


def count_nodes(edges: Blocks) -> int:
    n_nodes = int(max(edges.profile.high[:2].max(), 0)) + 1
    if n_nodes > _MOST_NODES:
        raise InputError(f"Sources and targets are row positions below {_MOST_NODES:,}, but one is {n_nodes - 1:,}.")
    return n_nodes


def proper_edges(_: None, block: Block) -> tuple[Array, Array]:
    """Those that are not loops, and their weights."""
    x = block.x
    if (bad := np.flatnonzero(~(x >= 0).all(axis=1) | (x[:, :2] % 1 != 0).any(axis=1))).size:
        raise InputError(
            f"An edge needs two row positions and a distance of at least 0, "
            f"but {block.locate(bad[0])} has {x[bad[0]].tolist()}."
        )
    proper = x[:, 0] != x[:, 1]
    return x[proper], block.mass()[proper]


def _gathered(cutter: Cutter, blocks: Blocks) -> tuple[Matrix, Array]:
    """The affinity, symmetric and without loops, and the rows' weights."""
    if blocks.profile.n_rows != blocks.width:
        raise InputError(
            "affinity='precomputed' takes a square matrix, or a table with the columns source, target and distance, "
            f"but the input has {blocks.profile.n_rows:,} rows and {blocks.width:,} columns."
        )
    cutter.engine.release_memory()
    n_edges = cutter.engine.fold(blocks, _count_edges, operator.add, None)
    _require(cutter.engine, blocks.width, n_edges, cutter.ks[-1])
    pieces, weights = zip(*collect(cutter.engine, blocks, _piece, None, "Gathering"), strict=True)
    links = Graph.of(stack(pieces)).links
    return sparse.csr_array(links + links.T) / 2, np.concatenate(weights)


def _require(engine: Engine, n_nodes: int, n_edges: int, n_clusters: int) -> None:
    nbytes = _BYTES_PER_EDGE * n_edges + (100 + 24 * n_clusters) * n_nodes
    engine.plan.require(nbytes, f"a graph of {n_nodes:,} rows and {n_edges:,} edges")


def _count_edges(_: None, block: Block) -> int:
    return block.x.nnz if is_sparse(block.x) else int(np.count_nonzero(block.x))


def _piece(_: None, block: Block) -> tuple[Matrix, Array]:
    return _affinities(block), block.mass()


def _affinities(block: Block) -> Matrix:
    """A missing affinity is no edge."""
    x = sparse.csr_array(np.nan_to_num(block.x) if block.has_missing else block.x, dtype=np.float64)
    if (bad := np.flatnonzero(x.data < 0)).size:
        place = f" in {block.locate(int(np.searchsorted(x.indptr, bad[0], 'right')) - 1)}" if block.runs else ""
        raise InputError(
            f"An affinity cannot be negative, but column {x.indices[bad[0]]} has {x.data[bad[0]]:g}{place}."
        )
    return x


def _shares(strip: Block) -> Matrix:
    x = _affinities(strip)
    degrees = x.sum(axis=1)
    return sparse.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ x
