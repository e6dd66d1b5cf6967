"""Random numbers keyed by seed, purpose and row, so that neither blocks nor workers can change them."""

import hashlib
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.simd.random import fill_uniform


class Seed(NamedTuple):
    key: int

    def child(self, *purpose: str | int) -> "Seed":
        """An independent stream."""
        digest = hashlib.blake2b(repr((self.key, *map(str, purpose))).encode(), digest_size=8).digest()
        return Seed(int.from_bytes(digest) >> 1)

    def generator(self) -> np.random.Generator:
        """For choices made on the driver."""
        return np.random.default_rng(self.key)

    def uniform(self, block: Block) -> Array:
        """One number in [0, 1) for each row."""
        assert block.start >= 0, "cache the blocks first, so that their rows have positions"
        out = np.empty(block.n_rows)
        fill_uniform(self.key, block.start, out)
        return out


def draw(generator: np.random.Generator, odds: Array, count: int) -> Array:
    """`count` positions, with replacement and in proportion to `odds`. Never one whose odds are 0."""
    steps = np.cumsum(odds, dtype=np.float64)
    return np.searchsorted(steps, (1 - generator.random(count)) * steps[-1])
