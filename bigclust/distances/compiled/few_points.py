"""The exact search for a few nearest points among some thousands, which needs no heaps.

With so few points, nearly every group holds a neighbour of some row of a tile, and the branches of a heap would take
most of the time. So a tile is screened against all the points first, and its candidates are then sorted in vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from bigclust.distances.compiled.neighbours import insert_bound, upper_bound
from bigclust.simd.distance import squared_distance
from bigclust.simd.jit import frozen, inline, kernel
from bigclust.simd.screen import INFINITY, Panel, group_scores, open_tile, rechecks_allowed
from bigclust.simd.tile import GROUP, TILE, Array, padded, scratch
from bigclust.simd.vector import at, bits, load, lowest_bit, minimum, splat, store, where

MAX_POINTS, MAX_NEIGHBOURS = 2**14, 64  # The scores of one tile then stay in the cache.
_BUCKETS_PER_NEIGHBOUR = 4  # Two neighbours in one bucket loosen the bound. With this many, few share one.


class _Candidates(NamedTuple):
    """A list for each row of a tile. Entry i of a row is at `i * TILE + lane`."""

    counts: Array
    squares: Array
    points: Array


def nearest_of_few(x: Array, panel: Panel, k: int) -> tuple[Array, Array]:
    """Return the squared distances and indices of each row's k nearest points, in order, with shape (k, rows)."""
    shape, size = (k, padded(len(x), TILE)), len(panel.points) * TILE
    squares, indices = np.empty(shape), np.empty(shape, np.int64)
    candidates = _Candidates(np.empty(TILE), np.empty(size), np.empty(size, np.int64))
    rows, allowance = np.arange(len(x), dtype=np.int32), rechecks_allowed(*panel.points.shape)
    _search(frozen(x), rows, panel, allowance, candidates, squares, indices)
    return squares[:, : len(x)], indices[:, : len(x)]


@inline
def _screen(tile: Array, packed: Array, panel: Panel, coarse: bool, opened: Any, scores: Array, buckets: Array) -> None:
    """Store the lower bound of every point, and for each bucket of points an upper bound on the nearest of them."""
    (squares, base, step, margin), bucket = opened, 0
    for place in range(0, len(buckets), TILE):
        store(buckets, place, splat(INFINITY, TILE))
    for first in range(0, len(panel.floats), GROUP):
        least = splat(INFINITY, TILE)
        for member, score in enumerate(group_scores(tile, packed, panel, first, coarse, step, margin)):
            store(scores, (first + member) * TILE, score + base)
            least = minimum(score, least)
        upper = upper_bound(least + base, squares, margin, panel, first)
        store(buckets, bucket, minimum(upper, load(buckets, bucket, TILE)))
        bucket = bucket + TILE if bucket + TILE < len(buckets) else 0


@inline
def _measure(x: Array, first: int, panel: Panel, scores: Array, limit: Any, hits: Array, found: _Candidates) -> int:
    """List the exact distances of the pairs that `limit` does not rule out, and return how many there are.

    A hit is a point in the high half of a word, and a bit for each row in the low half. Neither loop has a branch.
    """
    live, n_hits, position, n_pairs = (1 << min(TILE, len(x) - first)) - 1, 0, 0, 0
    for point in range(len(panel.points)):
        lanes = live & ~bits(load(scores, point * TILE, TILE) > limit)
        store(hits, n_hits, point << 32 | lanes)
        n_hits += lanes != 0
    store(found.counts, 0, splat(0.0, TILE))
    while position < n_hits:
        hit = at(hits, position)
        lane, point, rest = lowest_bit(hit), hit >> 32, hit & (hit - 1)
        store(hits, position, rest)
        position, n_pairs = position + (rest & live == 0), n_pairs + 1
        place = int(at(found.counts, lane)) * TILE + lane
        store(found.counts, lane, at(found.counts, lane) + 1)
        store(found.squares, place, squared_distance(x, first + lane, panel.points, point))
        store(found.points, place, point)
    return n_pairs


@inline
def _sort(found: _Candidates, first: int, squares: Array, indices: Array) -> None:
    """Insert each row's candidates among its k best. They come in ascending order, so ties go to the lower index."""
    counts, entry, places = load(found.counts, 0, TILE), 0, range(first, squares.size, squares.shape[1])
    for place in places:
        store(squares, place, splat(np.inf, TILE))
        store(indices, place, splat(-1, TILE))
    while bits(counts > entry):
        new = square = where(counts > entry, load(found.squares, entry * TILE, TILE), np.inf)
        index, entry = load(found.points, entry * TILE, TILE), entry + 1
        for place in places:
            held, held_index = load(squares, place, TILE), load(indices, place, TILE)
            moves = new < held
            store(squares, place, where(moves, square, held))
            store(indices, place, where(moves, index, held_index))
            square, index = where(moves, held, square), where(moves, held_index, index)


@kernel
def _search(
    x: Array, rows: Array, panel: Panel, allowance: float, found: _Candidates, squares: Array, indices: Array
) -> None:
    k, words, credit = len(squares), panel.words.shape[1], 2 * TILE * allowance
    tile, packed, scores = scratch(len(panel.origin) * TILE), scratch(words * TILE), scratch(len(panel.floats) * TILE)
    size = _BUCKETS_PER_NEIGHBOUR * k * TILE
    buckets, bounds, hits = scratch(size)[:size], scratch(k * TILE), np.empty(len(panel.points), np.int64)
    for first in range(0, len(x), TILE):
        coarse = words > 0 and credit > 0
        _screen(tile, packed, panel, coarse, open_tile(x, rows, first, panel, coarse, tile, packed), scores, buckets)
        limit = splat(INFINITY, TILE)
        for rank in range(k):
            store(bounds, rank * TILE, limit)
        for bucket in range(0, size, TILE):
            limit = insert_bound(bounds, k, load(buckets, bucket, TILE))
        credit += coarse * (TILE * (allowance + k)) - _measure(x, first, panel, scores, limit, hits, found)
        _sort(found, first, squares, indices)
