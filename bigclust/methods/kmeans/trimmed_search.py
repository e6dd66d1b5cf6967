"""The starting centres of trimmed k-means, found by seeding and local search on a sample."""

import math
from itertools import pairwise
from operator import itemgetter

import numpy as np

from bigclust.centroids.coreset import summary_size
from bigclust.centroids.lloyd import InMemoryLloyd, Lloyd, Tolerance
from bigclust.centroids.local_search import LocalSearch
from bigclust.centroids.seeding import n_greedy_trials
from bigclust.centroids.split_merge import most_useful_centres
from bigclust.core.block import Array, Block, dense, filled, is_sparse
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.core.rows import part, take
from bigclust.core.summary import sample
from bigclust.core.sums import Sums
from bigclust.methods.kmeans.trimming import TrimmedLloyd, trimming_limit

# These limits on the effort of the search are heuristics.
_MAX_ITER, _TOL = 20, 1e-3
_SWAP_CANDIDATES = 24
_PATIENCE = 4


class TrimmedSearch:
    """A search in which squared distances are capped at the trimming limit, so outliers cannot attract a centre."""

    def __init__(self, lloyd: Lloyd, share: float, n_clusters: int, seed: Seed) -> None:
        rows = sample(lloyd.engine, lloyd.blocks, summary_size(lloyd.blocks, n_clusters), seed.child("sample"))
        if rows.n_rows < lloyd.blocks.profile.n_usable:
            # A sample may hold more than its share of outliers, and those left over would each take a centre.
            share = min(share + 4 * math.sqrt(share / rows.n_rows) + 4 / rows.n_rows, (1 + share) / 2)
        else:
            rows = _unique_rows(rows)
        self._engine, self._rows, self._mass, self._k, self._seed = lloyd.engine, rows, rows.mass(), n_clusters, seed
        self._lloyd = TrimmedLloyd(InMemoryLloyd(None, rows, n_clusters, lloyd.spherical), share)

    def best(self, n_starts: int, refine: bool) -> Array:
        """Return the centres of the best start, largest cluster first."""
        seeds = (self._seed.child("restart", number) for number in range(n_starts))
        centres = min((self._search(seed, refine) for seed in seeds), key=itemgetter(1))[0]
        labels, squares = Points(centres).nearest(self._rows)
        sizes = np.bincount(labels, self._mass * (squares <= self._cap(squares)), self._k)
        return centres[np.argsort(-sizes, kind="stable")]

    def _search(self, seed: Seed, refine: bool) -> tuple[Array, float]:
        """Seed greedily, search on the kept rows, and then try swaps, which can recover a cluster that was trimmed."""
        generator, squares, centres = seed.generator(), np.full(self._rows.n_rows, np.inf), list[Array]()
        for _ in range(self._k):
            centre, squares = self._new_centre(squares, n_greedy_trials(self._k), generator)
            centres.append(centre)
        (best, least), failures = self._converge(np.array(centres)), 0
        if refine and least > 0:
            best, least = min((best, least), self._converge(self._breathe(best, seed)), key=itemgetter(1))
        while refine and least > 0 and failures < _PATIENCE:
            centre, _ = self._new_centre(self._squares(best), _SWAP_CANDIDATES, generator)
            wide, _ = self._converge(np.concatenate([best, [centre]]), max_iter=3)
            kept = most_useful_centres(self._lloyd, wide, self._k, self._cap(self._squares(wide)) or np.inf)
            narrow, cost = self._converge(wide[kept])
            failures = 0 if cost < least * (1 - _TOL) else failures + 1
            best, least = (narrow, cost) if cost < least else (best, least)
        return best, least

    def _new_centre(self, squares: Array, n_trials: int, generator: np.random.Generator) -> tuple[Array, Array]:
        """Return the best of `n_trials` candidates, and the squared distances once it is added.

        A candidate is the mean of the neighbours of a row that is drawn by its capped squared distance.
        """
        cap, rows = self._cap(squares), self._rows
        odds = self._mass * (np.minimum(squares, cap) if 0 < cap < np.inf else (squares > 0) + 1e-12)
        drawn = dense(filled(rows.x[draw(generator, odds, n_trials)], self._lloyd.blocks.profile.mean))
        size = max(rows.n_rows // (8 * self._k), 1)

        def trial(row: Array) -> tuple[float, Array, Array]:
            near = np.argpartition(Points(row).squares(rows.x)[0], size - 1)[:size]
            centre = self._lloyd.project(Sums.of(part(rows, near), np.zeros(size), 1).means(row))
            after = np.minimum(Points(centre).squares(rows.x)[0], squares)
            return self._cost(after, cap if cap < np.inf else self._cap(after)), centre[0], after

        return min(map(trial, drawn[:, None]), key=itemgetter(0))[1:]

    def _breathe(self, centres: Array, seed: Seed) -> Array:
        squares = self._squares(centres)
        kept = part(self._rows, np.flatnonzero(squares <= self._cap(squares)))
        search = LocalSearch(self._engine, kept, self._k, self._lloyd.spherical)
        return search.breathe(search.converge(centres), seed.child("breaths")).centres

    def _converge(self, start: Array, max_iter: int = _MAX_ITER) -> tuple[Array, float]:
        centres = self._lloyd.run([start], max_iter, Tolerance(_TOL))[0].state.centres.values
        squares = self._squares(centres)
        return centres, self._cost(squares, self._cap(squares))

    def _squares(self, centres: Array) -> Array:
        return Points(centres).nearest(self._rows)[1]

    def _cap(self, squares: Array) -> float:
        return trimming_limit(squares, self._mass, self._lloyd.allowance)

    def _cost(self, squares: Array, cap: float) -> float:
        """Return the inertia of the kept rows, if `cap` is their limit. Rows at the limit count in part."""
        return float((np.minimum(squares, cap) * self._mass).sum() - cap * self._lloyd.allowance)


def _unique_rows(block: Block) -> Block:
    """Return each distinct row once, sorted and with its total weight, so that no draw depends on order or repeats."""
    keys = block.x
    if is_sparse(keys):
        entries = [(*keys.indices[a:b].tolist(), *keys.data[a:b].tolist()) for a, b in pairwise(keys.indptr.tolist())]
        ranks = {row: rank for rank, row in enumerate(sorted(set(entries)))}
        keys = np.array([ranks[row] for row in entries])
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return take(block, firsts, np.bincount(places, block.mass()))
