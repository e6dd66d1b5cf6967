"""The geometries of k-means: each maps rows into coordinates in which the metric is Euclidean, and centres back.

The metrics are checked and fitted by the table in `bigclust.distances`. A geometry adds what centres need.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.covariance import project
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice
from bigclust.core.points import Points, has_unit_rows, squared_norms
from bigclust.core.rules import Embedding, NearestCentre, Whitening, own_method
from bigclust.core.sphere import Coordinates
from bigclust.core.stored import stored
from bigclust.distances import maps
from bigclust.distances.metrics import Metric, resolve

METRICS = "euclidean", "cosine", "correlation", "mahalanobis", "haversine", "haversine_km"


@stored("euclidean")
@dataclass(frozen=True)
class Geometry:
    """The Euclidean geometry, and the base of the others. A row's cost is its contribution to the inertia."""

    spherical = False
    """Whether the embedded rows have unit length, so that the centres must too."""

    @property
    def cost_scale(self) -> float:
        """The cost of a squared distance of 1 between embedded points."""
        return 1.0

    @property
    def coordinates(self) -> Coordinates | None:
        return None

    def input_width(self, embedded: Blocks) -> int:
        """Return the number of columns that the rows had before they were embedded."""
        return embedded.width

    def embed(self, block: Block) -> Block:
        return block

    def embed_all(self, blocks: Blocks) -> Blocks:
        return blocks if type(self) is Geometry else blocks.map(self.embed)

    def leaves_as_it_is(self, block: Block) -> bool:
        """Return whether `embed` would change nothing."""
        return type(self) is Geometry or (type(self) is Cosine and has_unit_rows(block.x))

    def cache_embedded(self, engine: Engine, blocks: Blocks) -> Blocks:
        """Embed cached blocks. Most embeddings have unit length already, and for cosine those need no second copy."""
        if type(self) is Cosine and engine.fold(blocks, Cosine.leaves_as_it_is, operator.and_, self, "Preparing"):
            return blocks
        return engine.cache(self.embed_all(blocks), "Preparing")

    def embedding(self) -> Embedding:
        """Return what `embed` does, for export. Only a class that defines this itself is exported."""
        return "none"

    def nearest_centre_rule(self, centres: Array, clusters: Array) -> NearestCentre:
        return NearestCentre(centres, clusters, own_method(self, "embedding", "its metric has no SQL form")())

    def restore(self, centres: Array) -> Array:
        """Map embedded centres back to the input's coordinates."""
        return centres

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        """Return each row's nearest embedded centre, and its cost there."""
        return centres.nearest(block)

    def costs_of(self, block: Block, labels: Array, squares: Array) -> Array:
        """Return each row's cost, given its squared distance from its centre. The rows need no embedding."""
        return squares

    def costs(self, block: Block, centres: Points) -> Array:
        """Return the cost of each row at each embedded centre, with shape (n_centres, n_rows)."""
        return centres.squares(block.x)

    def distance(self, costs: Array) -> Array:
        return np.sqrt(costs)

    def total_cost(self, euclidean: float, embedded: Blocks) -> float:
        """Return the inertia, given the sum of the embedded rows' squared distances."""
        return euclidean * self.cost_scale


EUCLIDEAN = Geometry()


@stored("cosine")
@dataclass(frozen=True)
class Cosine(Geometry):
    """Spherical k-means (Dhillon and Modha 2001). The cost is 1 - cosine, which is 1 for a row of zeros."""

    spherical = True
    cost_scale = 0.5

    def embed(self, block: Block) -> Block:
        return maps.normalised(block, {})

    def embedding(self) -> Embedding:
        return "unit length"

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        labels, squares = centres.nearest(self.embed(block))
        return labels, self.costs_of(block, labels, squares)

    def costs_of(self, block: Block, labels: Array, squares: Array) -> Array:
        return (squares + ((squared_norms(block.x) == 0) & (labels >= 0))) / 2

    def costs(self, block: Block, centres: Points) -> Array:
        return (centres.squares(self.embed(block).x) + (squared_norms(block.x) == 0)) / 2

    def distance(self, costs: Array) -> Array:
        return costs

    def total_cost(self, euclidean: float, embedded: Blocks) -> float:
        profile = embedded.profile
        zero_rows = profile.weight - (profile.scatter + profile.seen * profile.mean**2).sum()
        return (euclidean + (zero_rows if zero_rows > 1e-6 * profile.weight else 0)) / 2


@stored("correlation")
@dataclass(frozen=True)
class Correlation(Cosine):
    """The cosine of rows that have lost their own means. A constant row has no correlation, and so counts as blank."""

    def embed(self, block: Block) -> Block:
        return maps.centred_unit_rows(block)

    def embedding(self) -> Embedding:
        return "centred unit length"

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        labels, squares = centres.nearest(self.embed(block))
        return labels, squares / 2

    def costs(self, block: Block, centres: Points) -> Array:
        embedded = self.embed(block)
        return np.where(embedded.is_blank(), np.nan, centres.squares(embedded.x) / 2)


@stored("sphere")
@dataclass(frozen=True)
class Sphere(Geometry):
    """Places as unit vectors. The cost is the squared chord, which the spherical mean minimises.

    The nearest centre by chord is also the nearest by great circle, and distances are reported along the great circle.
    """

    metric: Metric

    spherical = True

    @property
    def cost_scale(self) -> float:
        return self.coordinates.radius**2

    @property
    def coordinates(self) -> Coordinates:
        return cast(Coordinates, self.metric.coordinates)

    def input_width(self, embedded: Blocks) -> int:
        return 2

    def embed(self, block: Block) -> Block:
        return self.metric.embed(block)

    def embed_all(self, blocks: Blocks) -> Blocks:
        return self.metric.embed_all(blocks)

    def embedding(self) -> Embedding:
        return self.coordinates

    def restore(self, centres: Array) -> Array:
        return self.coordinates.from_vectors(centres)

    def nearest(self, block: Block, centres: Points) -> tuple[Array, Array]:
        labels, squares = centres.nearest(self.embed(block))
        return labels, squares * self.cost_scale

    def costs(self, block: Block, centres: Points) -> Array:
        return np.where(block.is_complete(), centres.squares(self.embed(block).x) * self.cost_scale, np.nan)

    def distance(self, costs: Array) -> Array:
        return self.metric.from_squares(costs / self.cost_scale)


@stored("mahalanobis")
@dataclass(frozen=True)
class Mahalanobis(Geometry):
    """Only complete rows are fitted. A row with missing values is labelled by its marginal distance."""

    origin: Array
    whitener: Array
    """The matrix `W` for which `W @ W.T` is the metric's inverse covariance."""

    def embed(self, block: Block) -> Block:
        # Unlike `maps.whitened`, this keeps the rows' type, and lets a missing value exclude its whole row.
        return block.with_x(project(block.x, self.origin, self.whitener))

    def embedding(self) -> Embedding:
        return Whitening(self.origin, self.whitener)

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
        incomplete = np.flatnonzero(observed.any(axis=1) & ~observed.all(axis=1))
        patterns, which = np.unique(observed[incomplete], axis=0, return_inverse=True)
        covariance, positions = np.linalg.inv(self.whitener @ self.whitener.T), self.restore(centres.values)
        for number, seen in enumerate(patterns):
            whitener = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(seen, seen)])).T
            points = Points(project(positions[:, seen], self.origin[seen], whitener))
            members = incomplete[which == number]
            for rows in np.array_split(members, 1 + len(members) * len(centres) // 2**20):
                yield rows, points.squares(project(block.x[np.ix_(rows, seen)], self.origin[seen], whitener))


def resolve_metric(name: str, parameters: Mapping[str, Any] | None, allowed: Sequence[str] = METRICS) -> Metric:
    """Look up one of the `allowed` metrics in the table of metrics, without reading any data."""
    check_choice("metric", name, allowed)
    if parameters and name in ("euclidean", "cosine", "correlation"):
        raise InputError("metric_params goes only with metric='mahalanobis', or with a haversine metric.")
    return resolve(name, parameters)


def fit_geometry(engine: Engine, blocks: Blocks, name: str, parameters: Mapping[str, Any] | None) -> Geometry:
    """Fit a metric to cached blocks, and return its geometry."""
    metric = resolve_metric(name, parameters).fit(engine, blocks)
    if metric.coordinates:
        return Sphere(metric)
    if name == "mahalanobis":
        return Mahalanobis(metric.parameters["origin"], metric.parameters["whitener"])
    return {"cosine": Cosine(), "correlation": Correlation()}.get(name, EUCLIDEAN)
