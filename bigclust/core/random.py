"""Counter-based random numbers. They depend on the seed, the purpose and the row, and not on blocks or workers."""

import hashlib
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.simd.random import fill_uniform


class Seed(NamedTuple):
    """The key of a stream of random numbers."""

    key: int

    def child(self, *purpose: str | int) -> "Seed":
        """Return the seed of an independent stream for `purpose`."""
        digest = hashlib.blake2b(repr((self.key, *map(str, purpose))).encode(), digest_size=8).digest()
        return Seed(int.from_bytes(digest) >> 1)

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator, for random choices that are made on the driver."""
        return np.random.default_rng(self.key)

    def uniform(self, block: Block) -> Array:
        """Return a uniform number in [0, 1) for each row, determined by its position in the input."""
        assert block.start >= 0, "cache the blocks first, so that their rows have positions"
        out = np.empty(block.n_rows)
        fill_uniform(self.key, block.start, out)
        return out


def draw(generator: np.random.Generator, odds: Array, count: int) -> Array:
    """Sample `count` indices with replacement, in proportion to `odds`. An index with odds of 0 is never drawn."""
    cumulative = np.cumsum(odds, dtype=np.float64)
    return np.searchsorted(cumulative, (1 - generator.random(count)) * cumulative[-1])
