"""Greedy de-duplication: in order of priority, a row is dropped if a row that was kept lies within the threshold.

Equal rows are first merged by a hash, so that their number costs nothing. The others' close pairs are found by a search
for a few neighbours, which is repeated with more for the rows that may have more.
"""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.random import Seed
from bigclust.core.rows import subset
from bigclust.core.strips import array_for_strips
from bigclust.distances.metrics import Metric
from bigclust.distances.reductions import Nearest
from bigclust.neighbours.search import nearest_rows
from bigclust.simd.jit import kernel

_FIRST_NEIGHBOURS, _GROWTH = 16, 8  # Both were simply chosen.
_BYTES_PER_ROW, _BYTES_PER_PAIR = 100, 100  # What the driver's arrays take at their peak, while they are sorted.
_SAMPLED_ROWS = 2000
_SEED = Seed(0).child("duplicates")


class Pairs(NamedTuple):
    sources: Array
    targets: Array
    distances: Array


class Duplicates(NamedTuple):
    keepers: Array
    """For each row, the position of the kept row that it duplicates, or its own if it is kept."""
    distances: Array
    distinct: Array
    """The positions of the rows that are not a copy of one with a higher priority."""
    recall: float


def find_duplicates(
    engine: Engine, rows: Blocks, metric: Metric, threshold: float, priorities: Array | None, recall: float | None
) -> Duplicates:
    """De-duplicate cached, embedded rows. The highest priority is first and NaN last. Ties go to the earlier row."""
    n_rows = rows.starts[-1]
    engine.reserve(_BYTES_PER_ROW * n_rows, f"the duplicates of {n_rows:,} rows")
    order = np.arange(n_rows) if priorities is None else np.argsort(-priorities, kind="stable")
    originals = _originals(engine, rows, order)
    distinct = np.flatnonzero(originals == np.arange(n_rows))
    pairs, measured = _close_pairs(engine, subset(engine, rows, distinct), metric, threshold, recall)

    ranks = np.argsort(order)
    ends = ranks[distinct[pairs.sources]], ranks[distinct[pairs.targets]]
    earlier, later = np.minimum(*ends), np.maximum(*ends)
    turns = np.lexsort((earlier, pairs.distances, later))
    keepers, distances = np.arange(n_rows), np.zeros(n_rows)
    _drop(order[earlier[turns]], order[later[turns]], pairs.distances[turns], keepers, distances)
    return Duplicates(keepers[originals], distances[originals], distinct, measured)


def sampled_nearest(engine: Engine, rows: Blocks, metric: Metric, distinct: Array) -> Pairs:
    """Pair a sample of the `distinct` rows with the nearest other one, at whatever distance."""
    others = subset(engine, rows, distinct)
    drawn = np.sort(_SEED.generator().choice(len(distinct), min(_SAMPLED_ROWS, len(distinct)), replace=False))
    found = engine.tiles(subset(engine, others, drawn), others, Nearest(metric, 2))
    own, targets, distances = _gather(engine, found, np.inf)
    is_other = np.flatnonzero(drawn[own] != targets)
    firsts = is_other[np.unique(own[is_other], return_index=True)[1]]
    return Pairs(distinct[drawn[own[firsts]]], distinct[targets[firsts]], distances[firsts])


def _originals(engine: Engine, rows: Blocks, order: Array) -> Array:
    """Return, for each row, the first in `order` that equals it. Sparse rows and text are left to the search."""
    if rows.sparse or rows.text_names:
        return np.arange(len(order))
    hashes = stack(collect(engine, rows, call, _hashes, "Hashing"))[order]
    turns = np.lexsort(hashes.T)
    is_first = np.append(True, (hashes[turns[1:]] != hashes[turns[:-1]]).any(axis=1))
    originals = np.empty(len(order), np.int64)
    originals[order[turns]] = order[turns[is_first]][is_first.cumsum() - 1]
    return originals


def _hashes(block: Block) -> Array:
    """Hash each row to 192 bits, by multilinear hashing (Lemire and Kaser 2014) of its 32-bit words."""
    n_words = block.x[0].nbytes // 4
    keys = _SEED.child("hash").generator().integers(-(2**63), 2**63, (3, n_words))
    return array_for_strips(block, n_words, lambda strip: np.einsum("ij,kj->ik", strip.x.view(np.uint32), keys))


def _close_pairs(
    engine: Engine, rows: Blocks, metric: Metric, threshold: float, recall: float | None
) -> tuple[Pairs, float]:
    """Return the pairs within the threshold, in one direction or both, and the recall of the first search."""
    n_rows, k, found = rows.starts[-1], _FIRST_NEIGHBOURS, list[Pairs]()
    pending, recalls = np.arange(n_rows), list[float]()
    while len(pending):
        k, n_found = min(k, n_rows), sum(len(some.sources) for some in found)
        if found:
            purpose = f"the pairs of {len(pending):,} rows with over {k // _GROWTH:,} others within the threshold"
            engine.reserve(_BYTES_PER_PAIR * (n_found + k * len(pending)), purpose)
        nearest, measured = nearest_rows(engine, subset(engine, rows, pending), rows, metric, k, recall, threshold)
        own, targets, distances = _gather(engine, nearest, threshold)
        is_full = (np.bincount(own, minlength=len(pending)) == k) & (k < n_rows)
        is_final = ~is_full[own] & (pending[own] != targets)
        found.append(Pairs(pending[own[is_final]], targets[is_final], distances[is_final]))
        pending, k, recalls = pending[is_full], _GROWTH * k, [*recalls, measured]
    return Pairs(*map(np.concatenate, zip(*found, strict=True))), recalls[0]


def _gather(engine: Engine, nearest: Blocks, radius: float) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*collect(engine, nearest, _within, radius, "Pairing"), strict=True)))


def _within(radius: float, block: Block) -> Pairs:
    distances, targets = Nearest.split(block.x)
    rows, ranks = np.nonzero((targets >= 0) & (distances <= radius))
    return Pairs(block.start + rows, targets[rows, ranks], distances[rows, ranks])


@kernel
def _drop(earlier: Array, later: Array, lengths: Array, keepers: Array, distances: Array) -> None:
    """Drop the later row of each pair whose rows are both still kept. The pairs are sorted by their later rows."""
    for pair in range(len(earlier)):
        if keepers[earlier[pair]] == earlier[pair] and keepers[later[pair]] == later[pair]:
            keepers[later[pair]], distances[later[pair]] = earlier[pair], lengths[pair]
