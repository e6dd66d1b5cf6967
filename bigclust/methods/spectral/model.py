"""The base class of the fitted models of all the affinities."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from bigclust.core.block import Array, Block
from bigclust.core.method import Model, Remedies
from bigclust.core.stored import UNSAVED
from bigclust.core.strips import array_for_strips, for_strips


@dataclass(frozen=True, kw_only=True)
class SpectralModel(Model):
    eigenvalues: Array
    """The smallest eigenvalues of the Laplacian in ascending order, including some beyond those in use."""
    vectors: Array
    """The matrix that maps a row's affinities to its embedding, with a column for each eigenvector in use."""
    warnings: tuple[str, ...] = ()
    weights: Array | None = field(default=None, metadata=UNSAVED)
    """The weight of the graph's nodes in each cluster."""

    def laplacian_eigenvalues(self) -> Array:
        return self.eigenvalues

    @abstractmethod
    def embed_strip(self, strip: Block) -> Array:
        """Return the spectral embedding of a few rows."""

    @abstractmethod
    def label_strip(self, strip: Block) -> dict[str, Array]:
        """Return the label columns of a few rows."""

    @property
    def cells_per_row(self) -> int:
        """The working memory of one row, in numbers, which decides how many rows make a strip."""
        return self.n_clusters

    @property
    def n_clusters(self) -> int:
        return self.vectors.shape[1]

    def embedding(self, block: Block) -> Array:
        """Return the spectral embedding of a block, in the block's own type."""
        return array_for_strips(block, self.cells_per_row, lambda strip: self.embed_strip(strip).astype(strip.x.dtype))

    def label(self, block: Block) -> dict[str, Array]:
        return for_strips(block, self.cells_per_row, self.label_strip)

    def facts(self) -> dict[str, Any]:
        return {"eigenvalues": self.eigenvalues.tolist()}

    def cluster_weights(self) -> Array | None:
        return self.weights

    def remedies(self) -> Remedies:
        return Remedies(
            "The others may be only outliers or repeated rows. Try more clusters, a better connected graph (a larger "
            "n_neighbors, or a smaller gamma), or k-means."
        )

    def cautions(self) -> list[str]:
        return list(self.warnings)
