"""Row fingerprints: hashes of each labelled row, by which a later run recognises it in a rewritten file.

A file holds two or three arrays of 64-bit words, with a word for each row.

1. The fingerprint. Its upper 48 bits are a hash of the whole row. The lower 16 are four hashes of 4 bits: one for each
   third of the columns, and one for the ids and the weight. They show that many rows changed in some columns only.
2. A hash of 21 bits of each third of the columns with the ids. They find a row in which some columns have changed.
3. If the rows have ids, a hash of those alone.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block, is_sparse
from bigclust.io.labels import file_stem
from bigclust.io.locations import Location
from bigclust.io.overlap import FINGERPRINTS
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.random import mix

COLUMN_GROUP_MASKS = 0xF, 0xF0, 0xF00, 0xF000
THIRD_BITS = 21
_ID_GROUP = 3


class FingerprintFile(NamedTuple):
    """The fingerprints of consecutive labelled rows of one input file."""

    name: str
    file: str
    first_row: int
    n_rows: int
    total: int
    """The sum of the fingerprints. It identifies the rows whatever their order."""


def write_fingerprints(result: Location, raw: Block) -> list[FingerprintFile]:
    """Write one file for each input file in the block. Writing the same block again gives the same files."""
    values, written, first = fingerprints(raw), [], 0
    for file, rows in raw.runs:
        own, first = values[:, first : first + len(rows)], first + len(rows)
        name = f"{FINGERPRINTS}/{file_stem(file, rows[0])}.u64"
        (result / name).write(own.astype("<u8").tobytes())
        written.append(FingerprintFile(name, file, int(rows[0]), len(rows), int(own[0].sum())))
    return written


class Stretch(NamedTuple):
    """Consecutive labelled rows of one input file."""

    file: str
    path: Location
    n_rows: int

    def fingerprints(self) -> Array:
        return np.frombuffer(self.path.read(), "<u8", self.n_rows)

    def partial_hashes(self, thirds: Sequence[int]) -> Array:
        """Return a hash of each row's values in some `thirds` of its columns."""
        words = np.frombuffer(self.path.read(), "<u8")[self.n_rows : 2 * self.n_rows]
        return words & np.uint64(sum((2**THIRD_BITS - 1) << (THIRD_BITS * third) for third in thirds))

    def id_hashes(self) -> Array:
        """Return a hash of each row's ids, or nothing if the rows have none."""
        return np.frombuffer(self.path.read(), "<u8")[2 * self.n_rows :]


def fingerprints(raw: Block) -> Array:
    """Hash the values that a model reads from each row, with its ids and weight, into the lines of a file."""
    groups = np.zeros((raw.n_rows, 4), np.uint64)
    if is_sparse(raw.x):
        _add_sparse(raw.x.indptr.astype(np.int64), raw.x.indices.astype(np.int64), raw.x.data.astype(float), groups)
    else:
        _add_numbers(frozen(raw.x), groups)
    for column, (codes, levels) in enumerate(raw.text, raw.x.shape[1]):
        hashes = [zlib.crc32(level.strip().casefold().encode()) for level in levels]
        _add_hashes(np.array([*hashes, 0], np.uint64)[codes], column, groups, column % _ID_GROUP)
    for column, ids in enumerate(raw.ids.columns if raw.ids is not None else (), 1):
        _add_hashes(_hash_ids(ids.combine_chunks()), column, groups, _ID_GROUP)
    id_hashes = [] if raw.ids is None else [groups[:, _ID_GROUP].copy()]
    if raw.weights is not None:
        _add_hashes(raw.weights.view(np.uint64).copy(), 0, groups, _ID_GROUP)
    return np.vstack([_combine(groups), *id_hashes])


def _hash_ids(ids: pa.Array) -> Array:
    """Hash ids as text, since a rewritten file may give them another type. Nested ids are left out."""
    if pa.types.is_nested(ids.type) or isinstance(ids.type, pa.BaseExtensionType):
        return np.zeros(len(ids), np.uint64)
    is_bytes = "binary" in str(ids.type)
    text = ids.cast(pa.large_binary() if is_bytes else pa.large_string())
    _, offsets, content = text.buffers()
    ends = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return _hash_bytes(frozen(ends), frozen(np.frombuffer(content or b"", np.uint8)))


@inline
def _hash_cell(bits: np.uint64, column: int) -> np.uint64:
    return mix(bits + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15))


@inline
def _hash_number(value: float, column: int) -> np.uint64:
    # Every NaN is the same missing value, and adding 0 turns -0 into 0.
    return _hash_cell(np.float64(np.inf if np.isnan(value) else value + 0.0).view(np.uint64), column)


@kernel
def _add_numbers(x: Array, groups: Array) -> None:
    for row in range(len(x)):
        for group in range(_ID_GROUP):
            total = np.uint64(0)
            for column in range(group, x.shape[1], _ID_GROUP):
                total += _hash_number(x[row, column], column)
            groups[row, group] = total


@kernel
def _add_sparse(starts: Array, columns: Array, values: Array, groups: Array) -> None:
    for row in range(len(groups)):
        for entry in range(starts[row], starts[row + 1]):
            groups[row, columns[entry] % _ID_GROUP] += _hash_number(values[entry], columns[entry])


@kernel
def _add_hashes(hashes: Array, column: int, groups: Array, group: int) -> None:
    for row in range(len(groups)):
        groups[row, group] += _hash_cell(hashes[row], column)


@kernel
def _hash_bytes(ends: Array, content: Array) -> Array:
    """Return the FNV-1a hash of each string."""
    hashes = np.full(len(ends) - 1, 0xCBF29CE484222325, np.uint64)
    for row in range(len(hashes)):
        for position in range(ends[row], ends[row + 1]):
            hashes[row] = (hashes[row] ^ np.uint64(content[position])) * np.uint64(0x100000001B3)
    return hashes


@kernel
def _combine(groups: Array) -> Array:
    combined = np.empty((2, len(groups)), np.uint64)
    for row in range(len(groups)):
        whole, parts, thirds = np.uint64(0), np.uint64(0), np.uint64(0)
        for group in range(4):
            whole = mix(whole + groups[row, group])
            parts |= (groups[row, group] >> np.uint64(60)) << np.uint64(4 * group)
        for group in range(_ID_GROUP):
            third = mix(groups[row, group] + groups[row, _ID_GROUP]) >> np.uint64(64 - THIRD_BITS)
            thirds |= third << np.uint64(THIRD_BITS * group)
        combined[0, row], combined[1, row] = (whole << np.uint64(16)) | parts, thirds
    return combined
