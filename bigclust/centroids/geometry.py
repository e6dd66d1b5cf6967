"""The metrics of k-means, each as a map into coordinates where distance is Euclidean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.covariance import project, whitening
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.points import Points, squared_norms, unit_rows
from bigclust.core.stored import stored

METRICS = "euclidean", "cosine", "mahalanobis"


@stored("euclidean")
@dataclass(frozen=True)
class Geometry:
    spherical = False

    def embed(self, block: Block) -> Block:
        return block

    def embed_all(self, blocks: Blocks) -> Blocks:
        return blocks if type(self) is Geometry else blocks.map(self.embed)

    def restore(self, centres: Array) -> Array:
        """Embedded centres, in the input's coordinates."""
        return centres

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        """Each row's nearest embedded centre, and its cost there."""
        return centres.nearest(block)

    def costs(self, block: Block, centres: Points) -> Array:
        """The cost of each row at each embedded centre, with a row for each centre."""
        return centres.squares(block.x)

    def distance(self, costs: Array) -> Array:
        return np.sqrt(costs)

    def total_cost(self, euclidean: float, embedded: Blocks) -> float:
        """The sum of the rows' costs, from the sum of their squared distances when embedded."""
        return euclidean


EUCLIDEAN = Geometry()


@stored("cosine")
@dataclass(frozen=True)
class Cosine(Geometry):
    """Spherical k-means (Dhillon and Modha 2001). The cost is 1 - cosine, which is 1 for a row of zeros."""

    spherical = True

    def embed(self, block: Block) -> Block:
        return block.with_x(unit_rows(block.x))

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        labels, squares = centres.nearest(self.embed(block))
        return labels, (squares + ((squared_norms(block.x) == 0) & (labels >= 0))) / 2

    def costs(self, block: Block, centres: Points) -> Array:
        return (centres.squares(self.embed(block).x) + (squared_norms(block.x) == 0)) / 2

    def distance(self, costs: Array) -> Array:
        return costs

    def total_cost(self, euclidean: float, embedded: Blocks) -> float:
        profile = embedded.profile
        zero_rows = profile.weight - (profile.scatter + profile.seen * profile.mean**2).sum()
        return (euclidean + (zero_rows if zero_rows > 1e-6 * profile.weight else 0)) / 2


@stored("mahalanobis")
@dataclass(frozen=True)
class Mahalanobis(Geometry):
    """Complete rows are fitted. A row with gaps is labelled by the marginal distance over its own columns."""

    origin: Array
    whitener: Array
    """`W`, with `W @ W.T` the matrix of the metric."""

    def embed(self, block: Block) -> Block:
        # One gap spreads to the whole projected row, which then takes no part.
        return block.with_x(project(block.x, self.origin, self.whitener))

    def restore(self, centres: Array) -> Array:
        return (np.linalg.solve(self.whitener.T, centres.T).T + self.origin).astype(centres.dtype)

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        labels, squares = centres.nearest(self.embed(block))
        for rows, costs in self._marginal_costs(block, centres):
            labels[rows], squares[rows] = costs.argmin(axis=0), costs.min(axis=0)
        return labels, squares

    def costs(self, block: Block, centres: Points) -> Array:
        squares = centres.squares(self.embed(block).x)
        for rows, costs in self._marginal_costs(block, centres):
            squares[:, rows] = costs
        return squares

    def _marginal_costs(self, block: Block, centres: Points) -> Iterator[tuple[Array, Array]]:
        if not block.has_missing:
            return
        observed = ~np.isnan(block.x)
        partial = np.flatnonzero(observed.any(axis=1) & ~observed.all(axis=1))
        patterns, which = np.unique(observed[partial], axis=0, return_inverse=True)
        spread, places = np.linalg.inv(self.whitener @ self.whitener.T), self.restore(centres.values)
        for number, seen in enumerate(patterns):
            whitener = np.linalg.inv(np.linalg.cholesky(spread[np.ix_(seen, seen)])).T
            points = Points(project(places[:, seen], self.origin[seen], whitener))
            members = partial[which == number]
            for rows in np.array_split(members, 1 + len(members) * len(centres) // 2**20):
                yield rows, points.squares(project(block.x[np.ix_(rows, seen)], self.origin[seen], whitener))


def fit_geometry(engine: Engine, blocks: Blocks, metric: str, metric_params: Mapping[str, Any] | None) -> Geometry:
    if metric != "mahalanobis":
        return Cosine() if metric == "cosine" else Geometry()
    if blocks.sparse:
        raise InputError("The Mahalanobis metric would make sparse rows dense. Use 'euclidean' or 'cosine'.")
    return Mahalanobis(*whitening(engine, blocks, (metric_params or {}).get("VI"), "metric_params['VI']"))


def check_metric_params(metric: str, metric_params: Mapping[str, Any] | None) -> None:
    if metric_params and (metric != "mahalanobis" or list(metric_params) != ["VI"]):
        raise InputError("metric_params takes only {'VI': matrix}, and only with metric='mahalanobis'.")
