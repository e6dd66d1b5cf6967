"""A fitted fuzzy c-means model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.centroids.geometry import Geometry, Mahalanobis
from bigclust.centroids.memberships import MembershipModel
from bigclust.core.block import Array, Block, Matrix, is_sparse
from bigclust.core.points import Points
from bigclust.core.stored import stored
from bigclust.distances.compiled import dense as pairs


@stored("fuzzy")
@dataclass(frozen=True, kw_only=True)
class FuzzyModel(MembershipModel):
    """Fuzzy memberships in the Euclidean or the Mahalanobis geometry."""

    geometry: Geometry

    @property
    def is_scale_invariant(self) -> bool:
        return isinstance(self.geometry, Mahalanobis)

    @property
    def measures_from_centres(self) -> bool:
        return True

    @cached_property
    def centres(self) -> Array:
        return self.geometry.restore(self.embedded)

    def measure(self, strip: Block) -> tuple[Matrix, Array]:
        strip = strip.with_x(strip.x.astype(np.float64, copy=False))
        x = self.geometry.embed(strip).x
        if strip.has_missing or is_sparse(x):
            return x, self.geometry.costs(strip, self._points)
        return x, pairs.accumulate(pairs.squares, self.embedded, x)

    @cached_property
    def _points(self) -> Points:
        return Points(self.embedded)
