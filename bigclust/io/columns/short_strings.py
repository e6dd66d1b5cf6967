"""Dictionary encoding for a column of a few short strings, as most categories are.

Such a string fits in two machine words, so it is hashed and compared without a loop over its bytes. That is about
twice as fast as Arrow's general method.
"""

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array
from bigclust.simd.jit import frozen, kernel

_KEY_BYTES = 16
"""A key is a string's bytes, padded with zeros, and then its length in the last byte."""
_LONGEST_IN_VIEW = 12
_SLOT_BITS, _MOST_LEVELS = 11, 512  # These were chosen to keep the table small and mostly empty.
_MASKS = np.array([[2 ** (8 * min(max(n - first, 0), 8)) - 1 for first in (0, 8)] for n in range(_KEY_BYTES)], "u8")
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


class ShortStringEncoder:
    """Encodes successive batches of one column. Levels are numbered in the order in which they first appear."""

    def __init__(self) -> None:
        self._slots, self._keys = np.full(2**_SLOT_BITS, -1, np.int32), np.empty((_MOST_LEVELS, 2), "<u8")
        self._n_levels, self._codes = 0, list[Array]()

    def add(self, values: pa.Array) -> bool:
        """Encode `values`, unless they are not text, are too long or have too many levels. Return whether it did."""
        if (strings := _strings(values)) is None:
            return False
        text, starts, lengths = strings
        padded = np.concatenate([text, np.zeros(_KEY_BYTES, np.uint8)])
        words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # There is a word at every byte.
        codes = np.empty(len(values), np.int32)
        n_levels = _encode(words, frozen(starts), frozen(lengths), self._slots, self._keys, self._n_levels, codes)
        if n_levels < 0:
            self._slots[self._slots >= self._n_levels] = -1
            return False
        self._n_levels = n_levels
        self._codes.append(codes)
        return True

    def result(self) -> tuple[Array, list[str]]:
        """Return each row's code, which is -1 for null, and the levels."""
        levels = [key[: key[-1]].decode() for key in map(bytes, self._keys[: self._n_levels])]
        return np.concatenate([np.empty(0, np.int32), *self._codes]), levels


def _strings(values: pa.Array) -> tuple[Array, Array, Array] | None:
    """Return some bytes, and the start and length of each string in them. A null has length -1."""
    first, count, buffers = values.offset, len(values), values.buffers()
    if count and values.type == pa.string_view():
        text = np.frombuffer(buffers[1], np.uint8, 16 * count, 16 * first)
        starts, lengths, longest = np.arange(4, 16 * count, 16), text.view(np.int32)[::4], _LONGEST_IN_VIEW
    elif count and values.type in (pa.string(), pa.large_string()) and buffers[2] is not None:
        kind = np.dtype(np.int32 if values.type == pa.string() else np.int64)
        offsets = np.frombuffer(buffers[1], kind, count + 1, kind.itemsize * first).astype(np.int64)
        text = np.frombuffer(buffers[2], np.uint8)[offsets[0] : offsets[-1]]
        starts, lengths, longest = offsets[:-1] - offsets[0], offsets[1:] - offsets[:-1], _KEY_BYTES - 1
    else:
        return None
    if values.null_count:
        valid = np.unpackbits(np.frombuffer(values.is_valid().buffers()[1], np.uint8), count=count, bitorder="little")
        lengths = np.where(valid, lengths, -1)
    return (text, starts, lengths) if (lengths := lengths.astype(np.int64, copy=False)).max() <= longest else None


@kernel
def _encode(words: Array, starts: Array, lengths: Array, slots: Array, keys: Array, n_levels: int, codes: Array) -> int:
    """Look each string up by linear probing. Return the new number of levels, or -1 if `keys` is full."""
    for row in range(len(codes)):
        start, length = np.uint64(starts[row]), np.uint64(lengths[row])
        if lengths[row] < 0:
            codes[row] = -1
            continue
        low = words[start] & _MASKS[length, 0]
        high = words[start + np.uint64(8)] & _MASKS[length, 1] | length << np.uint64(56)
        slot = (low * _MULTIPLIERS[0] + high) * _MULTIPLIERS[1] >> np.uint64(64 - _SLOT_BITS)
        code = slots[slot]
        while code >= 0 and (keys[code, 0] != low or keys[code, 1] != high):
            slot = (slot + np.uint64(1)) & np.uint64(2**_SLOT_BITS - 1)
            code = slots[slot]
        if code < 0:
            if n_levels == len(keys):
                return -1
            keys[n_levels, 0], keys[n_levels, 1], slots[slot] = low, high, n_levels
            n_levels += 1
        codes[row] = slots[slot]
    return n_levels
