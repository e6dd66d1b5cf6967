"""Affine transforms of the scaled columns: PCA, whitening, and the steps that dask-ml fits."""

from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.covariance import covariance, project
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.stored import stored


@stored("affine", fill_values="filling")
@dataclass(frozen=True)
class Affine:
    """The transform `(x - centre) @ matrix + offset`. A one-dimensional `matrix` stands for a diagonal one."""

    centre: Array
    matrix: Array
    offset: Array
    fill_values: Array
    """The value imputed for a missing value in each column, if the transform mixes columns."""

    @property
    def width(self) -> int:
        return self.matrix.shape[-1]

    def apply(self, block: Block) -> Block:
        x = block.x
        if self.matrix.ndim == 1:
            return block.with_x(((x - self.centre) * self.matrix + self.offset).astype(x.dtype))
        if block.has_missing:
            missing = np.isnan(x)
            x = np.where(missing & ~missing.all(axis=1, keepdims=True), self.fill_values.astype(x.dtype), x)
        mapped = project(x, self.centre, self.matrix)
        mapped += self.offset.astype(x.dtype)
        return block.with_x(mapped)

    def then(self, other: "Affine") -> "Affine":
        """Return the composition that applies this transform and then `other`."""
        left, right, shift = self.matrix, other.matrix, self.offset - other.centre
        if right.ndim == 1:
            return Affine(self.centre, left * right, shift * right + other.offset, self.fill_values)
        matrix = left[:, None] * right if left.ndim == 1 else left @ right
        return Affine(self.centre, matrix, shift @ right + other.offset, self.fill_values)


def fit_pca(engine: Engine, blocks: Blocks, keep: float | None, whiten: bool) -> Affine:
    """Fit principal component analysis from the covariance matrix.

    `keep` is a number of components, or a fraction of the variance if it is below 1. None keeps every component that
    has any variance.
    """
    if keep is not None and keep > blocks.width:
        raise InputError(f"pca asks for {keep} components, but there are only {blocks.width} prepared columns.")
    mean, matrix = covariance(engine, blocks)
    variances, axes = np.linalg.eigh(matrix)
    variances, axes = variances[::-1], axes[:, ::-1]
    count = max(1, int(np.count_nonzero(variances > 1e-10 * variances[0])))
    if keep is not None:
        wanted = int(keep) if keep >= 1 else int(np.searchsorted(np.cumsum(variances), keep * variances.sum())) + 1
        count = min(count, wanted) if whiten or keep < 1 else wanted
    axes = axes[:, :count]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    if whiten and variances[0] > 0:
        axes /= np.sqrt(variances[:count])
    return Affine(mean, axes, np.zeros(count), mean)
