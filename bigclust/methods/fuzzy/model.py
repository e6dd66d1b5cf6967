"""A fitted fuzzy c-means model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.centroids.geometry import Geometry, Mahalanobis
from bigclust.centroids.memberships import MembershipModel
from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.points import Points, unit_rows
from bigclust.core.rules import NearestCentre
from bigclust.core.sphere import Coordinates
from bigclust.core.stored import stored
from bigclust.distances.compiled import dense as pairs


@stored("fuzzy")
@dataclass(frozen=True, kw_only=True)
class FuzzyModel(MembershipModel):
    """Fuzzy memberships in the Euclidean or the Mahalanobis geometry, or by chords on the sphere."""

    geometry: Geometry

    measures_from_centres = True

    @property
    def is_scale_invariant(self) -> bool:
        return isinstance(self.geometry, Mahalanobis)

    @cached_property
    def centres(self) -> Array:
        return self.geometry.restore(self.embedded)

    def coordinates(self) -> Coordinates | None:
        return self.geometry.coordinates

    def labelling_rule(self) -> NearestCentre:
        return self.geometry.nearest_centre_rule(self.embedded, np.arange(self.n_clusters))

    def measure(self, strip: Block) -> tuple[Matrix, Array]:
        strip = strip.with_x(strip.x.astype(np.float64, copy=False))
        x = self.geometry.embed(strip).x
        if strip.has_missing or is_sparse(x):
            return x, self.geometry.costs(strip, self._points) / self.geometry.cost_scale
        return x, pairs.accumulate(pairs.squares, self.embedded, x)

    def measurable(self, block: Block) -> Block:
        if not (block.has_missing and self.coordinates()):
            return block
        return block.with_x(np.where(block.is_complete()[:, None], block.x, np.nan))

    def locate(self, means: Array) -> Array:
        return unit_rows(means) if self.geometry.spherical else means

    def distances(self, block: Block) -> Array:
        geometry, dtype = self.geometry, block.x.dtype
        return self._each_row(block, lambda squares: geometry.distance(squares * geometry.cost_scale).T.astype(dtype))

    def cost(self, block: Block) -> float:
        return super().cost(block) * self.geometry.cost_scale

    @cached_property
    def _points(self) -> Points:
        return Points(self.embedded)
