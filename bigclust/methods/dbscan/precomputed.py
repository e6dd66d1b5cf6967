"""The radius search on precomputed distances, given as a square matrix or an edge list."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.errors import InputError
from bigclust.core.stored import stored
from bigclust.graph.radius.search import Pairs, RadiusSearch


class _SparseRows(NamedTuple):
    rows: Array
    edges: Matrix
    """Their distances up to `eps`, as a CSR array with a column for each row of the input."""


@stored("dbscan-graph")
@dataclass(frozen=True)
class PrecomputedSearch(RadiusSearch):
    """Reads distances from the input. A pair that a sparse matrix gives in neither direction is not within `eps`."""

    def queries(self, block: Block) -> _SparseRows:
        return _SparseRows(np.arange(-block.n_rows, 0), self.pack(block))  # No edge leads to a negative position.

    def pack(self, block: Block) -> Matrix:
        from scipy import sparse

        x = block.x
        if (least := np.nanmin(x.data if is_sparse(x) else x, initial=0)) < 0:
            row = int((x < 0).nonzero()[0][0])
            raise InputError(f"Distances cannot be negative, but {block.locate(row)} has {least:g}.")
        if is_sparse(x):
            entries = x.tocoo()
            kept = entries.data <= self.eps
            return sparse.csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), x.shape)
        places = np.nonzero(x <= self.eps)
        return sparse.csr_array((x[places], places), x.shape)

    def index(self, x: Matrix, rows: Array) -> tuple[_SparseRows, Array]:
        return _SparseRows(rows, x), np.arange(len(rows))

    def subset(self, index: _SparseRows, kept: Array) -> _SparseRows:
        return _SparseRows(index.rows[kept], index.edges[kept])

    def pairs(self, index: _SparseRows, other: _SparseRows) -> Pairs:
        outward, inward = _edges(index.edges, other.rows), _edges(other.edges, index.rows)
        _, *selves = np.intersect1d(index.rows, other.rows, assume_unique=True, return_indices=True)
        mine = np.concatenate([outward[0], inward[1], selves[0]])
        theirs = np.concatenate([outward[1], inward[0], selves[1]])
        _, distinct = np.unique(mine * len(other.rows) + theirs, return_index=True)
        distances = np.concatenate([outward[2], inward[2], np.zeros(len(selves[0]))])
        yield mine[distinct], theirs[distinct], distances[distinct]


def _edges(edges: Matrix, targets: Array) -> tuple[Array, Array, Array]:
    """Return the entries in the sorted columns `targets`. Unlike indexing, this needs no array as long as a row."""
    entries = edges.tocoo()
    kept = np.flatnonzero(np.isin(entries.col, targets))
    return entries.row[kept].astype(np.int64), np.searchsorted(targets, entries.col[kept]), entries.data[kept]
