"""A graph in memory, whose cuts are measured against the masses of their sides.

With degrees as masses, that is the normalised cut (Shi and Malik 2000). With counts of rows, it is the ratio cut,
which the unnormalised Laplacian relaxes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from bigclust.core.block import Array, Matrix, grouped
from bigclust.graph import kernels as cuts

_FAINT = 1e-6  # A share of either end's degree. Solving parts apart errs by about the square of their links.
_MOST_STRAY_ROWS = 10
_MOST_STRAY_SHARE = 0.05


class Spectrum(NamedTuple):
    values: Array
    vectors: Array
    """A column for each value, orthogonal under the masses and with a mean square of 1."""


@dataclass(frozen=True)
class Graph:
    links: Matrix
    """Symmetric CSR, without a diagonal."""
    masses: Array

    @staticmethod
    def of(affinity: Matrix, masses: Array | None = None) -> "Graph":
        """The masses are by default the degrees, to which loops add."""
        links = sparse.csr_array(affinity)
        masses = links.sum(axis=1) if masses is None else masses
        return Graph(links - sparse.diags_array(links.diagonal()), masses)

    def __len__(self) -> int:
        return len(self.masses)

    def spectrum(self, count: int) -> Spectrum:
        """The least solutions of `(D - W) v = λ M v`. A dense solver, since Lanczos misses repeated eigenvalues."""
        scales, degrees, links = sparse.diags_array(self.masses**-0.5), self.links.sum(axis=1), self.links.tocoo()
        laplacian = sparse.csr_array(scales @ (sparse.diags_array(degrees) - self.links) @ scales)
        firm = links.data > _FAINT * np.minimum(degrees[links.row], degrees[links.col])
        ties = sparse.coo_array((links.data[firm], (links.row[firm], links.col[firm])), links.shape)
        n_parts, parts = connected_components(ties, directed=False)
        values, vectors = _least(laplacian.toarray(), count) if n_parts == 1 else _by_parts(laplacian, parts, count)
        return Spectrum(np.maximum(values, 0), scales @ vectors * np.sqrt(self.masses.sum()))

    def contracted(self, groups: Array) -> "Graph":
        """One node for each group. They are numbered from 0, and none is empty."""
        members = indicators(groups, groups.max() + 1)
        return Graph.of(members.T @ (self.links @ members), np.bincount(groups, self.masses))

    def cost(self, labels: Array) -> float:
        clusters = self.contracted(labels)
        return float(clusters.links.sum(axis=1) @ (1 / clusters.masses))

    def polished(self, labels: Array) -> Array:
        clusters, labels = self.contracted(labels), labels.astype(np.int32)
        tallies = np.stack([clusters.links.sum(axis=1), clusters.masses, np.bincount(labels), np.zeros(len(clusters))])
        cuts.polish(*self._arrays(), labels, tallies)
        return labels

    def paired(self, fewest: int, generator: np.random.Generator) -> Array:
        """Groups of strongly tied nodes: half as many as nodes or less, but at least `fewest`."""
        leaders = np.full(len(self), -1)
        cuts.pair_up(*self._arrays(), generator.permutation(len(self)), len(self) - fewest, leaders)
        return renumbered(np.where(leaders < 0, np.arange(len(self)), leaders))

    def merged(self, count: int) -> Array:
        """Each node's group, after joining whichever two lower the cost most until `count` are left."""
        links, masses, groups = self.links.toarray(), self.masses.copy(), np.arange(len(self))
        while len(masses) > count:
            cut = links.sum(axis=1)
            changes = (np.add.outer(cut, cut) - 2 * links) / np.add.outer(masses, masses)
            changes -= np.add.outer(cut / masses, cut / masses)
            np.fill_diagonal(changes, np.inf)
            kept, gone = sorted(divmod(int(changes.argmin()), len(masses)))
            masses[kept] += masses[gone]
            links[kept] = links[:, kept] = links[kept] + links[gone]
            links[kept, kept] = 0
            links, masses = np.delete(np.delete(links, gone, 0), gone, 1), np.delete(masses, gone)
            groups = np.where(groups == gone, kept, groups - (groups > gone))
        return groups

    def _arrays(self) -> tuple[Array, ...]:
        links = self.links
        return links.indptr.astype(np.int64), links.indices.astype(np.int32, copy=False), links.data, self.masses


def _least(matrix: Array, count: int) -> tuple[Array, Array]:
    return linalg.eigh(matrix.T, subset_by_index=(0, min(count, len(matrix)) - 1), overwrite_a=True)


def _by_parts(laplacian: Matrix, parts: Array, count: int) -> tuple[Array, Array]:
    """Parts that only faint links join are solved apart, and the whole within the span of their least vectors."""
    members = grouped(np.arange(len(parts)), parts, parts.max() + 1)
    solved = [_least(laplacian[own][:, own].toarray(), count) for own in members]
    ranks = np.concatenate([np.append(-np.inf, values[1:]) for values, _ in solved])
    kept = np.argsort(ranks, kind="stable")[: count + len(members)]
    basis = linalg.block_diag(*(vectors for _, vectors in solved))[:, kept]
    basis = basis[np.argsort(np.concatenate(members))]
    values, turns = _least(basis.T @ (laplacian @ basis), count)
    return values, basis @ turns


def indicators(labels: Array, count: int) -> Matrix:
    return rows_of(np.ones((len(labels), 1)), labels[:, None], count)


def rows_of(values: Array, columns: Array, width: int) -> Matrix:
    """A CSR array with as many entries in each row."""
    starts = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.astype(np.int32).ravel(), starts), (len(values), width))


def renumbered(labels: Array) -> Array:
    """From 0, without gaps."""
    return np.unique(labels, return_inverse=True)[1]


def strays(rows: Array, n_clusters: int) -> Array:
    """Which of a graph's components, holding so many `rows`, are outliers that must not take a cluster each.

    They are far smaller than a cluster, and either have just a few rows or are too many to get one.
    """
    small = rows < _MOST_STRAY_SHARE * rows.sum() / n_clusters
    few = small & (rows < _MOST_STRAY_ROWS)
    if np.count_nonzero(~few) > n_clusters:
        few = small
    return few if rows[few].sum() < rows.sum() / 2 else np.zeros_like(few)
