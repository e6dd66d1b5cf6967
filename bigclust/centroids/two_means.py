"""The best split in two of some dense, complete rows in memory."""

from typing import NamedTuple

import numpy as np

from bigclust.centroids import two_means_kernels as halving
from bigclust.core.block import Array, Block
from bigclust.core.profile import kernel_weights
from bigclust.simd.jit import frozen


class Halves(NamedTuple):
    gain: float
    """The cost that they save."""
    centres: Array


def halve(
    block: Block, rows: Array, n_starts: int, max_steps: int, min_share: float, generator: np.random.Generator
) -> Halves:
    """Steps stop once they save at most `min_share` of the cost. Equal rows give no gain."""
    centres, luck = np.empty((2, block.x.shape[1]), block.x.dtype), generator.random(n_starts)
    x, weights = frozen(block.x), kernel_weights(block)
    return Halves(halving.halve(x, weights, rows.astype(np.int32), luck, max_steps, min_share, centres), centres)
