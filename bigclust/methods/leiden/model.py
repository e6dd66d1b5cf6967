"""The fitted communities, which label a new row by the votes of its neighbours."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigclust.core.block import Array, Block, Matrix, filled, is_sparse, ratio
from bigclust.core.method import Model, Remedies
from bigclust.core.points import Points
from bigclust.core.rows import take
from bigclust.core.stored import UNSAVED, stored
from bigclust.core.strips import for_strips
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import NeighbourSearch
from bigclust.graph.affinities import affinities
from bigclust.graph.weighted import neighbour_matrix, one_hot

_TINY = np.finfo(float).tiny


@dataclass(frozen=True, kw_only=True)
class CommunityModel(Model):
    weights: Array
    """The weight of the rows in each community."""
    modularity: float
    voters: Array
    """The community of each row that votes, or -1."""
    training_labels: dict[str, Array] | None = field(default=None, metadata=UNSAVED)
    """The label columns of the training rows. A row that was not in the graph has the cluster -1."""
    by_position: bool = field(default=False, metadata=UNSAVED)
    """Whether the rows to be labelled are the training rows, whose labels are looked up."""

    @abstractmethod
    def votes(self, strip: Block) -> Matrix:
        """Return each row's votes for each community, as a CSR array."""

    @property
    @abstractmethod
    def cells_per_row(self) -> int:
        """The working memory of one row, in numbers."""

    @property
    def n_clusters(self) -> int:
        return len(self.weights)

    def for_training_rows(self) -> Self:
        return replace(self, by_position=True)

    def label(self, block: Block) -> dict[str, Array]:
        """Return each row's community, and the share of its edges or votes that go to that community."""
        if not (self.by_position and self.training_labels):
            return for_strips(block, self.cells_per_row, self._vote)
        own = slice(block.start, block.start + block.n_rows)
        columns = {name: column[own].copy() for name, column in self.training_labels.items()}
        if (outside := np.flatnonzero(columns["cluster"] < 0)).size:
            for name, column in for_strips(take(block, outside, None), self.cells_per_row, self._vote).items():
                columns[name][outside] = column
        return columns

    def cluster_weights(self) -> Array:
        return self.weights

    def facts(self) -> dict[str, Any]:
        return {"modularity": self.modularity}

    def remedies(self) -> Remedies:
        return Remedies("Try a higher resolution.")

    def _vote(self, strip: Block) -> dict[str, Array]:
        votes = self.votes(strip)
        votes.sum_duplicates()
        most, totals = votes.max(axis=1).toarray(), votes.sum(axis=1)
        clusters = np.where(totals > 0, votes.argmax(axis=1), -1)
        return {"cluster": clusters.astype(np.int32), "probability": ratio(most, totals).astype(np.float32)}

    @cached_property
    def _memberships(self) -> Matrix:
        """The one-hot encoding of `voters`."""
        return one_hot(self.voters + 1, self.n_clusters + 1)[:, 1:]


@stored("leiden graph")
@dataclass(frozen=True, kw_only=True)
class GraphCommunities(CommunityModel):
    """A new node is given as its affinities to the training nodes, which all vote."""

    @property
    def columns_are_affinities(self) -> bool:
        return True

    @property
    def cells_per_row(self) -> int:
        return 1

    def votes(self, strip: Block) -> Matrix:
        return affinities(strip) @ self._memberships


@stored("leiden rows")
@dataclass(frozen=True, kw_only=True)
class RowCommunities(CommunityModel):
    """The nearest rows of a sample vote, each by the inverse of its distance. So a row of it gets its own community."""

    metric: Metric
    n_neighbors: int
    sample: Matrix
    """The rows that vote, embedded for the metric."""
    mean: Array
    """What missing values are replaced with."""
    recall: float
    """The share of the true neighbours that the graph had, as measured on a sample."""

    @property
    def is_scale_invariant(self) -> bool:
        return self.metric.name in ("mahalanobis", "seuclidean")

    @property
    def cells_per_row(self) -> int:
        return 4 * self.n_neighbors

    def row_metric(self) -> Metric:
        return self.metric

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"recall": self.recall}

    def votes(self, strip: Block) -> Matrix:
        rows = self.metric.embed(completed(strip, self.mean))
        search = NeighbourSearch(self.metric, rows, min(self.n_neighbors, len(self.voters)))
        if self.metric.euclidean and not (is_sparse(rows.x) or is_sparse(self.sample)):
            search.update_from_points(self._points, 0)
        else:
            search.update(Block(self.sample), 0)
        distances, nearest = search.finish()
        strengths = (distances[:, :1] + _TINY) / (distances + _TINY) * ~strip.is_blank()[:, None]
        return neighbour_matrix(np.nan_to_num(strengths), np.maximum(nearest, 0), len(self.voters)) @ self._memberships

    @cached_property
    def _points(self) -> Points:
        return Points(self.sample)


def completed(block: Block, mean: Array) -> Block:
    """Replace missing values with their columns' `mean`."""
    return block.with_x(filled(block.x, mean), has_missing=False) if block.has_missing else block
