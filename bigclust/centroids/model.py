"""A fitted k-means model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.centroids.bounds import LloydState, assign_rows, bounds_for, has_bounds
from bigclust.centroids.geometry import Correlation, Cosine, Geometry, Mahalanobis
from bigclust.core.block import Array, Block
from bigclust.core.cluster_ids import ClusterIds
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.points import Points
from bigclust.core.rules import NearestCentre
from bigclust.core.sphere import Coordinates
from bigclust.core.stored import stored


@stored("kmeans")
@dataclass(frozen=True)
class KMeansModel(Model):
    """Centres, with the statistics of the fit that found them."""

    geometry: Geometry
    embedded: Array
    """The centres, in the geometry's coordinates."""
    weights: Array
    """The total weight of each cluster's rows."""
    inertia: float
    n_iter: int
    converged: bool
    shifts: tuple[float, ...] = ()
    _: KW_ONLY
    ids: Array | None = None
    """Each centre's cluster id, after a warm start. Otherwise the ids are the positions."""
    n_ids: int = 0
    """How many ids this model and the earlier ones have used."""
    changes: Mapping[str, Any] | None = None

    measures_from_centres = True

    @staticmethod
    def from_centres(centres: Array) -> "KMeansModel":
        """Return a Euclidean model that can label rows, but has no training statistics."""
        return KMeansModel(Geometry(), centres, np.ones(len(centres)), np.nan, 0, False)

    @property
    def is_scale_invariant(self) -> bool:
        return isinstance(self.geometry, Mahalanobis)

    @property
    def uses_cosine_distance(self) -> bool:
        return type(self.geometry) is Cosine

    @property
    def uses_correlation(self) -> bool:
        return isinstance(self.geometry, Correlation)

    @property
    def takes_codes(self) -> bool:
        return type(self.geometry) is Geometry

    def defining_centres(self) -> Array:
        return self.centres

    def labelling_rule(self) -> NearestCentre:
        return self.geometry.nearest_centre_rule(self.embedded, self.cluster_ids)

    def coordinates(self) -> Coordinates | None:
        return self.geometry.coordinates

    def cluster_weights(self) -> Array:
        return self._by_id(self.weights[:, None], 0)[:, 0]

    @property
    def n_clusters(self) -> int:
        return max(len(self.embedded), self.n_ids)

    @property
    def n_in_use(self) -> int:
        return len(self.embedded)

    @property
    def cluster_ids(self) -> Array:
        return np.arange(self.n_in_use, dtype=np.int32) if self.ids is None else self.ids

    @cached_property
    def centres(self) -> Array:
        """The centres in the input's coordinates, indexed by id. A retired id has NaN."""
        return self._by_id(self.geometry.restore(self.embedded), np.nan)

    def label(self, block: Block) -> dict[str, Array]:
        labels, costs = self.nearest(block)
        distances = self.geometry.distance(costs).astype(block.x.dtype, copy=False)
        return {
            "cluster": labels,
            "distance": np.where(labels < 0, np.nan, distances) if labels.min(initial=0) < 0 else distances,
        }

    def clusters(self, block: Block) -> Array:
        if not self._can_use_bounds(block):
            return self.nearest(block)[0]
        with bounds_for(LloydState(self._points), block) as bounds:
            return self._as_ids(bounds.labels.copy())

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Return each row's cluster and cost."""
        if self._can_use_bounds(block):
            positions, squares = assign_rows(LloydState(self._points), block)
            costs = self.geometry.costs_of(block, positions, squares)
        else:
            positions, costs = self.geometry.nearest(block, self._points)
        return self._as_ids(positions), costs

    def cost(self, block: Block) -> float:
        return float(block.weighted(self.nearest(block)[1]).sum())

    def distances(self, block: Block) -> Array:
        """Return the distance from each row to each centre."""
        distances = self._by_id(self.geometry.distance(self.geometry.costs(block, self._points)), np.inf)
        distances[:, block.is_blank()] = np.nan
        return np.ascontiguousarray(distances.T, block.x.dtype)

    def with_columns(self, positions: Array, width: int) -> "KMeansModel | None":
        if type(self.geometry) not in (Geometry, Cosine):
            return None
        embedded = np.zeros((len(self.embedded), width), self.embedded.dtype)
        embedded[:, positions] = self.embedded
        return replace(self, embedded=embedded)

    def with_centres(self, centres: Array) -> "KMeansModel":
        """Return the model with other centres, in the input's coordinates. Each old weight goes to the nearest."""
        if centres.ndim != 2 or not len(centres) or centres.shape[1] != self.centres.shape[1]:
            raise InputError(
                f"The centres must be rows of {self.centres.shape[1]} numbers, not of shape {centres.shape}."
            )
        if not np.isfinite(centres).all() or np.isnan(embedded := self.geometry.embed(Block(centres)).x).any():
            raise InputError("The centres must be finite, and must not be constant under the metric 'correlation'.")
        embedded = embedded.astype(self.embedded.dtype)
        weights = np.bincount(Points(embedded).nearest(Block(self.embedded))[0], self.weights, len(centres))
        return replace(self, embedded=embedded, weights=weights, ids=None, n_ids=0)

    def facts(self) -> dict[str, Any]:
        convergence = {"the centres' squared movement": list(self.shifts)}
        facts = {"inertia": self.inertia, "n_iter": self.n_iter, "converged": self.converged}
        return facts | {"convergence": convergence} | ({} if self.changes is None else {"warm_start": self.changes})

    def facts_by_id(self, ids: ClusterIds) -> dict[str, Any]:
        if self.changes is None:
            return {}
        moved = {str(ids.of(int(cluster))): move for cluster, move in self.changes["moved"].items()}
        return {
            "warm_start": {"moved": moved} | {how: ids.of([*self.changes[how]]).tolist() for how in ("new", "retired")}
        }

    def cautions(self) -> list[str]:
        if (used := np.count_nonzero(self.weights)) < self.n_in_use:
            return [f"Only {used} distinct rows exist, so {self.n_in_use - used} of the clusters are empty."]
        return []

    def _as_ids(self, positions: Array) -> Array:
        return positions if self.ids is None else np.append(self.ids, np.int32(-1))[positions]

    def _by_id(self, rows: Array, fill_value: float) -> Array:
        if self.ids is None:
            return rows
        table = np.full((self.n_clusters, rows.shape[1]), fill_value, rows.dtype)
        table[self.ids] = rows
        return table

    def _can_use_bounds(self, block: Block) -> bool:
        """Return whether training left Hamerly bounds on this very block, so that its labels are nearly free."""
        return has_bounds(block) and self.geometry.leaves_as_it_is(block)

    @cached_property
    def _points(self) -> Points:
        return Points(self.embedded)
