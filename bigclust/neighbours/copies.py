"""Finds the rows that are equal."""

from hashlib import blake2b
from itertools import pairwise

import numpy as np

from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.random import Seed
from bigclust.core.strips import array_for_strips

_SEED = Seed(0).child("duplicates").child("hash")


def first_copies(engine: Engine, rows: Blocks, order: Array) -> Array:
    """Return, for each row, the first in `order` that equals it. Rows with text are taken to be distinct."""
    if rows.text_names:
        return np.arange(len(order))
    hashes = stack(collect(engine, rows, call, _sparse_hashes if rows.sparse else _hashes, "Hashing"))[order]
    by_hash = np.lexsort(hashes.T)
    hashes = hashes[by_hash]
    is_first = np.append(True, (hashes[1:] != hashes[:-1]).any(axis=1))
    firsts = np.empty(len(order), np.int64)
    firsts[order[by_hash]] = order[by_hash[is_first]][is_first.cumsum() - 1]
    return firsts


def spare_copies(x: Array, candidates: Array, most: int) -> Array:
    """Return the positions, among `candidates`, of the copies of each row after its first `most`.

    Ties go to the earlier row, so these are nobody's neighbours. Comparing them would take quadratic time.
    """
    keys = x[candidates].view(f"V{x.shape[1] * x.itemsize}")[:, 0]
    order = np.argsort(keys, kind="stable")
    return candidates[order[most:][keys[order[most:]] == keys[order[:-most]]]]


def _hashes(block: Block) -> Array:
    """Hash each row to 192 bits, by multilinear hashing (Lemire and Kaser 2014) of its 32-bit words."""
    n_words = block.x[0].nbytes // 4
    keys = _SEED.generator().integers(-(2**63), 2**63, (3, n_words))
    return array_for_strips(block, n_words, lambda strip: np.einsum("ij,kj->ik", strip.x.view(np.uint32), keys))


def _sparse_hashes(block: Block) -> Array:
    x = block.x.sorted_indices()
    entries = np.column_stack([x.indices, x.data])
    digests = (blake2b(entries[first:stop].tobytes(), digest_size=16).digest() for first, stop in pairwise(x.indptr))
    return np.frombuffer(b"".join(digests), np.int64).reshape(-1, 2)
