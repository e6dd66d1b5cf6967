"""Starting centres: k-means|| (Bahmani et al. 2012) over blocks, and k-means++ or chance within a summary."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bigclust.centroids.seeding_kernels import choose_rows
from bigclust.core.block import Array, Block, Matrix, dense, filled, is_sparse, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.iterate import fold_each
from bigclust.core.points import Points
from bigclust.core.random import Seed, draw
from bigclust.core.summary import importance_sample, join, take
from bigclust.simd.jit import frozen
from bigclust.simd.tiled_points import as_tiles

_MOST_EXTRA_ROUNDS = 20
_WORK_FOR_BATCHES = 10**7


class Candidates(NamedTuple):
    """The rows drawn so far, round by round."""

    rounds: tuple[Points, ...]
    seed: Seed

    @property
    def size(self) -> int:
        return sum(map(len, self.rounds))


class _Cover(NamedTuple):
    cost: float
    weights: Array


def oversample(
    engine: Engine, blocks: Blocks, seeds: Sequence[Seed], n_clusters: int, draws: float, rounds: int
) -> list[Block]:
    """For each seed, the k-means|| candidates, each weighted by the rows nearest to it.

    Rounds go on past `rounds` while there are too few candidates and some row is not yet one.
    """
    mean = blocks.profile.mean
    firsts = fold_each(engine, blocks, _first_row, _luckier, [seed.child("first") for seed in seeds], "Seeding")
    runs = [Candidates((Points(filled(x, mean)),), seed) for (_, x), seed in zip(firsts, seeds, strict=True)]
    finished: dict[Seed, Block] = {}
    for number in range(1, rounds + _MOST_EXTRA_ROUNDS + 2):
        stage, wanted = f"Seeding round {number}", []
        for run, cover in zip(runs, fold_each(engine, blocks, _cover, add_fields, runs, stage), strict=True):
            used = np.flatnonzero(cover.weights)
            missing = n_clusters - len(used)
            if cover.cost == 0 or number > rounds + (_MOST_EXTRA_ROUNDS if missing > 0 else 0):
                x = stack([points.values for points in run.rounds])
                finished[run.seed] = Block(x[used], cover.weights[used])
            else:
                count = draws if number <= rounds else max(draws, 2 * missing)
                wanted.append((run, count / cover.cost, 0.0, run.seed.child("round", number)))
        if not wanted:
            break
        drawn = [join(pieces).x for pieces in fold_each(engine, blocks, _draw, operator.add, wanted, stage)]
        runs = [
            run._replace(rounds=(*run.rounds, Points(filled(x, mean)))) if x.shape[0] else run
            for (run, *_), x in zip(wanted, drawn, strict=True)
        ]
    return [finished[seed] for seed in seeds]


def coreset(engine: Engine, blocks: Blocks, centres: Array, size: int, seed: Seed) -> Block:
    """A k-means|| round that keeps its draws, weighted to stand for all rows (Bachem et al. 2018).

    Half are drawn by weight and half by cost under `centres`, which finds what a uniform sample misses.
    """
    run = Candidates((Points(centres),), seed)
    cost = engine.fold(blocks, _cover, add_fields, run, "Seeding").cost
    state = run, size / 2 / cost if cost else 0.0, size / 2 / blocks.profile.weight, seed
    return join(engine.fold(blocks, _draw_and_forget, operator.add, state, "Summarising"))


def kmeans_plus_plus(summary: Block, n_clusters: int, mean: Array, seed: Seed, beside: Array | None = None) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), `beside` any given centres. Repeats rows if it must."""
    rows = filled_rows(summary, mean)
    squares = None if beside is None else Points(beside).nearest(rows)[1]
    chosen = _greedy_rows(rows, n_clusters, 2 + int(math.log(n_clusters)), seed.generator(), squares)
    return dense(rows.x[np.resize(chosen, n_clusters)])


def sow_centres(cell: Block, count: int, generator: np.random.Generator) -> Array:
    """Up to `count` distinct, complete rows from which k-means can start."""
    if not is_sparse(cell.x) and cell.x.size * count <= _WORK_FOR_BATCHES:
        return cell.x[_greedy_rows(cell, count, 1, generator)]
    return dense(cell.x[sow(cell.mass(), count, generator, lambda rows: Points(dense(cell.x[rows])).nearest(cell))])


def sow(
    mass: Array, count: int, generator: np.random.Generator, nearest: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """The positions of up to `count` distinct rows, drawn by cost as in k-means++, but in batches that double.

    `nearest(rows)` gives each row's nearest among those rows, and its squared distance.
    """
    chosen, odds, costs = np.empty(0, np.intp), mass, np.full(len(mass), np.inf)
    while len(chosen) < count and odds.any():
        rows = np.unique(draw(generator, odds, min(max(len(chosen), 1), count - len(chosen))))
        labels, to_batch = nearest(rows)
        chosen = np.append(chosen, rows[np.unique(labels[rows])])  # Equal rows all go to the first of them.
        costs = np.minimum(costs, to_batch)
        odds = mass * costs
    return chosen


def random_centres(summary: Block, n_clusters: int, mean: Array, seed: Seed) -> Array:
    """Rows drawn by weight, without replacement."""
    order = np.argsort(seed.generator().exponential(size=summary.n_rows) / summary.mass())
    return dense(filled(summary.x[np.resize(order, n_clusters)], mean))


def filled_rows(block: Block, mean: Array) -> Block:
    return block.with_x(filled(block.x, mean), has_missing=False) if block.has_missing else block


def _greedy_rows(
    rows: Block, count: int, n_trials: int, generator: np.random.Generator, squares: Array | None = None
) -> Array:
    """The positions of up to `count` distinct rows. `squares` are their distances to any centres so far."""
    mass, chosen = rows.mass(), np.empty(count, np.int64)
    squares = np.full(rows.n_rows, np.inf) if squares is None else squares
    if not is_sparse(rows.x):
        luck = 1 - generator.random((count, n_trials))
        return chosen[: choose_rows(as_tiles(frozen(rows.x)), frozen(mass), squares, luck, chosen)]
    for number in range(count):
        if not (odds := mass if (is_first := squares[0] == np.inf) else squares * mass).any():
            return chosen[:number]
        trials = draw(generator, odds, n_trials)[: 1 if is_first else None]
        after = np.minimum(Points(rows.x[trials]).squares(rows.x), squares)
        best = np.einsum("ij,j->i", after, mass).argmin()
        chosen[number], squares = trials[best], after[best]
    return chosen


def _first_row(seed: Seed, block: Block) -> tuple[float, Matrix]:
    """The least of exponential waiting times, with the weights as rates, falls on a row drawn by weight."""
    mass = block.usable_mass()
    waits = np.divide(-np.log1p(-seed.uniform(block)), mass, out=np.full(len(mass), np.inf), where=mass > 0)
    row = waits.argmin(keepdims=True)
    return waits[row[0]], take(block, row, None).x


def _luckier(left: tuple[float, Matrix], right: tuple[float, Matrix]) -> tuple[float, Matrix]:
    return right if right[0] < left[0] else left


def _nearest(run: Candidates, block: Block, *, remember: bool = True) -> tuple[Array, Array]:
    """Each row's nearest candidate and squared distance. Rounds that the memo has seen are not met again."""
    tag = "candidates", run.seed
    seen, labels, squares = block.memo.take(tag) or (1, *run.rounds[0].nearest(block))
    if seen > len(run.rounds):  # A task of an earlier round is being run again.
        seen, labels, squares = 1, *run.rounds[0].nearest(block)
    offset = sum(map(len, run.rounds[:seen]))
    for points in run.rounds[seen:]:
        new_labels, new_squares = points.nearest(block)
        labels = np.where(new_squares < squares, new_labels + offset, labels)
        squares = np.minimum(squares, new_squares)
        offset += len(points)
    if remember:
        block.memo.put(tag, (len(run.rounds), labels, squares), labels.nbytes + squares.nbytes)
    return labels, squares


def _cover(run: Candidates, block: Block) -> _Cover:
    labels, squares = _nearest(run, block)
    weights = np.bincount(labels + 1, block.weights, run.size + 1)[1:].astype(np.float64)
    return _Cover(float(block.weighted(squares).sum()), weights)


def _draw(state: tuple[Candidates, float, float, Seed], block: Block, *, remember: bool = True) -> list[Block]:
    run, per_cost, per_weight, seed = state
    chances = _nearest(run, block, remember=remember)[1] * per_cost + per_weight
    return [
        importance_sample(block, chances * block.usable_mass() if block.has_missing else block.weighted(chances), seed)
    ]


def _draw_and_forget(state: tuple[Candidates, float, float, Seed], block: Block) -> list[Block]:
    return _draw(state, block, remember=False)
