"""The smallest eigenvalues of a graph Laplacian, with their eigenvectors."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from bigclust.core.block import Array, Matrix, grouped
from bigclust.graph.components import connected_components
from bigclust.graph.weighted import WeightedGraph

# An edge below this fraction of both its ends' degrees does not keep two parts from being solved separately. The error
# that results is about the square of that fraction. The value was simply chosen.
_WEAK_EDGE = 1e-6


class Spectrum(NamedTuple):
    values: Array
    vectors: Array
    """A column for each eigenvalue. They are orthogonal under the node weights, and each has a mean square of 1."""


def laplacian_spectrum(graph: WeightedGraph, count: int) -> Spectrum:
    """Return the `count` smallest solutions of `(D - W) v = λ M v`, where `M` holds the node weights.

    The solver is dense, because the Lanczos method misses repeated eigenvalues.
    """
    scales, degrees, edges = sparse.diags_array(graph.node_weights**-0.5), graph.degrees(), graph.adjacency.tocoo()
    laplacian = sparse.csr_array(scales @ (sparse.diags_array(degrees) - graph.adjacency) @ scales)
    strong = edges.data > _WEAK_EDGE * np.minimum(degrees[edges.row], degrees[edges.col])
    n_parts, parts = connected_components(len(graph), edges.row[strong], edges.col[strong])
    values, vectors = (
        _smallest(laplacian.toarray(), count) if n_parts == 1 else _smallest_by_parts(laplacian, parts, count)
    )
    return Spectrum(np.maximum(values, 0), scales @ vectors * np.sqrt(graph.node_weights.sum()))


def _smallest(matrix: Array, count: int) -> tuple[Array, Array]:
    return linalg.eigh(matrix.T, subset_by_index=(0, min(count, len(matrix)) - 1), overwrite_a=True)


def _smallest_by_parts(laplacian: Matrix, parts: Array, count: int) -> tuple[Array, Array]:
    """Solve weakly joined parts separately, and then the whole in the span of their eigenvectors (Rayleigh-Ritz)."""
    members = grouped(np.arange(len(parts)), parts, parts.max() + 1)
    solved = [_smallest(laplacian[own][:, own].toarray(), count) for own in members]
    ranks = np.concatenate([np.append(-np.inf, values[1:]) for values, _ in solved])
    kept = np.argsort(ranks, kind="stable")[: count + len(members)]
    basis = linalg.block_diag(*(vectors for _, vectors in solved))[:, kept]
    basis = basis[np.argsort(np.concatenate(members))]
    values, rotation = _smallest(basis.T @ (laplacian @ basis), count)
    return values, basis @ rotation
