"""Affine maps of the scaled columns: PCA, whitening, and what other libraries fit."""

from dataclasses import dataclass

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.covariance import covariance, project
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.stored import stored


@stored("affine")
@dataclass(frozen=True)
class Affine:
    """`(x - centre) @ matrix + offset`. A one-dimensional `matrix` is a diagonal."""

    centre: Array
    matrix: Array
    offset: Array
    filling: Array
    """Where the map mixes columns, a gap counts as this value of its column."""

    @property
    def width(self) -> int:
        return self.matrix.shape[-1]

    def apply(self, block: Block) -> Block:
        x = block.x
        if self.matrix.ndim == 1:
            return block.with_x(((x - self.centre) * self.matrix + self.offset).astype(x.dtype))
        if block.has_missing:
            missing = np.isnan(x)
            x = np.where(missing & ~missing.all(axis=1, keepdims=True), self.filling.astype(x.dtype), x)
        mapped = project(x, self.centre, self.matrix)
        mapped += self.offset.astype(x.dtype)
        return block.with_x(mapped)

    def then(self, other: "Affine") -> "Affine":
        """One map that does both."""
        left, right, gap = self.matrix, other.matrix, self.offset - other.centre
        if right.ndim == 1:
            return Affine(self.centre, left * right, gap * right + other.offset, self.filling)
        matrix = left[:, None] * right if left.ndim == 1 else left @ right
        return Affine(self.centre, matrix, gap @ right + other.offset, self.filling)


def fit_pca(engine: Engine, blocks: Blocks, keep: float | None, whiten: bool) -> Affine:
    """`keep` is a number of components, or below 1 a share of the variance, or None for all that vary."""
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
