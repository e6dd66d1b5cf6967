"""Counter-based random numbers, which depend only on a key and a row's position, and weighted draws."""

import numpy as np

from bigclust.simd.jit import inline, kernel
from bigclust.simd.tile import Array


@inline
def mix(bits: np.uint64) -> np.uint64:
    """Scramble 64 bits by SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def fill_uniform(key: int, first: int, out: Array) -> None:
    """Fill `out` with uniform numbers in [0, 1) from the SplitMix64 stream `key` (Steele et al. 2014).

    The numbers are those at positions `first` onwards of the stream.
    """
    for position in range(len(out)):
        mixed = mix(np.uint64(key) + np.uint64(first + position + 1) * np.uint64(0x9E3779B97F4A7C15))
        out[position] = np.int64(mixed >> np.uint64(11)) * 2.0**-53


@inline
def weighted_choice(odds: Array, mark: float) -> tuple[int, float]:
    """Return the position at which the running sum of `odds` passes `mark`, and what remained of `mark` there.

    A position whose odds are 0 is never chosen.
    """
    place, rest = 0, mark
    for position in range(len(odds)):
        if odds[position] > 0:
            place, rest, mark = position, mark, mark - odds[position]
            if mark < 0:
                break
    return place, rest
