"""A fitted kernel k-means model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.centroids.memberships import MembershipModel
from bigclust.centroids.nystrom import Nystrom
from bigclust.core.block import Array, Block, is_sparse
from bigclust.core.points import squared_norms
from bigclust.core.stored import stored
from bigclust.methods.kernel_kmeans.gaussian_sums import gaussian_sums


@stored("kernel k-means")
@dataclass(frozen=True, kw_only=True)
class KernelKMeansModel(MembershipModel):
    """Centres in the span of the landmarks, held as Nyström features."""

    nystrom: Nystrom
    root: Array
    """The matrix that maps kernels with the landmarks to Nyström features."""

    @property
    def cells_per_row(self) -> int:
        return len(self.root) + self.n_clusters

    def measure(self, strip: Block) -> tuple[Array, Array]:
        strip = self.nystrom.landmarks.fill(strip)
        kernels = self.nystrom.to_landmarks(strip)
        return kernels, self._with_lengths(self._coefficients @ kernels.T, self._squared_lengths(strip, kernels))

    def squares(self, strip: Block) -> Array:
        kernel, landmarks = self.nystrom.kernel, self.nystrom.landmarks
        if kernel.name != "rbf" or is_sparse(strip.x) or is_sparse(landmarks.x):
            return super().squares(strip)
        x, points = (rows.astype(np.float64, copy=False) for rows in (landmarks.fill(strip).x, landmarks.x))
        return self._with_lengths(gaussian_sums(x, points, kernel.parameters["gamma"], self._coefficients), 1.0)

    def locate(self, means: Array) -> Array:
        return means @ self.root

    def _with_lengths(self, products: Array, squared_lengths: Array | float) -> Array:
        """Turn -2 times the dot products of centres and rows into their squared distances, in place."""
        products += squared_norms(self.embedded)[:, None]
        products += squared_lengths
        return np.maximum(products, 0, out=products)

    def _squared_lengths(self, strip: Block, kernels: Array) -> Array:
        """Return each row's kernel with itself, or its features' squared norm if the kernel may be indefinite."""
        kernel = self.nystrom.kernel
        may_be_indefinite = kernel.parameters.get("coef0", 0) < 0 or kernel.parameters.get("degree", 1) % 1
        if may_be_indefinite or not kernel.definition.definite:
            return squared_norms(kernels @ self.root)
        inner = np.zeros(1) if kernel.metric else squared_norms(kernel.embed(strip).x)
        return kernel.definition.transform(inner, kernel.parameters)

    @cached_property
    def _coefficients(self) -> Array:
        return -2 * self.embedded @ self.root.T
