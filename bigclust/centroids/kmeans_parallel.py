"""k-means|| (Bahmani et al. 2012): D² sampling over cached blocks, with many rows drawn in each pass."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, Matrix, filled, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields
from bigclust.core.iterate import fold_each
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import join, take
from bigclust.core.summary import importance_sample, thinned

_MAX_EXTRA_ROUNDS = 20  # A safeguard, which is seldom reached.


class _Candidates(NamedTuple):
    """The rows drawn so far in one run, round by round."""

    rounds: tuple[Points, ...]
    seed: Seed


class _Draw(NamedTuple):
    """A row's chance is its weight times `per_cost * squared distance + per_weight`."""

    candidates: _Candidates
    per_cost: float
    per_weight: float
    seed: Seed


def oversample(
    engine: Engine, blocks: Blocks, seeds: Sequence[Seed], n_clusters: int, draws: float, rounds: int
) -> list[Block]:
    """Return the k-means|| candidates for each seed, each weighted by the rows that are nearest to it.

    Rounds go on past `rounds` while there are too few candidates and some row differs from them all.
    """
    mean = blocks.profile.mean
    firsts = fold_each(engine, blocks, _first_row, _earlier, [seed.child("first") for seed in seeds], "Seeding")
    runs = [_Candidates((Points(filled(x, mean)),), seed) for (_, x), seed in zip(firsts, seeds, strict=True)]
    finished: dict[Seed, Block] = {}
    for number in range(1, rounds + _MAX_EXTRA_ROUNDS + 2):
        stage, pending = f"Seeding round {number}", []
        totals = fold_each(engine, blocks, _cost_and_weights, add_fields, runs, stage)
        for run, (cost, weights) in zip(runs, totals, strict=True):
            used = np.flatnonzero(weights)
            shortfall = n_clusters - len(used)
            if cost == 0 or number > rounds + (_MAX_EXTRA_ROUNDS if shortfall > 0 else 0):
                finished[run.seed] = Block(stack([points.values for points in run.rounds])[used], weights[used])
            else:
                count = draws if number <= rounds else max(draws, 2 * shortfall)
                pending.append(_Draw(run, count / cost, 0.0, run.seed.child("round", number)))
        if not pending:
            break
        drawn = [join(pieces).x for pieces in fold_each(engine, blocks, _draw, operator.add, pending, stage)]
        runs = [
            run._replace(rounds=(*run.rounds, Points(filled(x, mean)))) if x.shape[0] else run
            for (run, *_), x in zip(pending, drawn, strict=True)
        ]
    return [finished[seed] for seed in seeds]


def importance_round(engine: Engine, blocks: Blocks, centres: Array, size: int, seed: Seed) -> Block:
    """Draw about `size` rows, half by weight and half by D² from `centres`, weighted by their inverse chances."""
    task = _importance_draw(engine, blocks, centres, size, seed)
    return join(engine.fold(blocks, _last_draw, operator.add, task, "Drawing a coreset"))


def importance_blocks(engine: Engine, blocks: Blocks, centres: Array, size: int, seed: Seed) -> Blocks:
    """Draw the rows that `importance_round` does, but lazily, so that they can stay where their blocks are."""
    return thinned(blocks, partial(_last_draw, _importance_draw(engine, blocks, centres, size, seed)))


def _importance_draw(engine: Engine, blocks: Blocks, centres: Array, size: int, seed: Seed) -> _Draw:
    candidates = _Candidates((Points(centres),), seed)
    cost, _ = engine.fold(blocks, _cost_and_weights, add_fields, candidates, "Seeding")
    return _Draw(candidates, size / 2 / cost if cost else 0.0, size / 2 / blocks.profile.weight, seed)


def _first_row(seed: Seed, block: Block) -> tuple[float, Matrix]:
    """Draw one row by weight, as the earliest of exponential waiting times whose rates are the weights."""
    mass = block.usable_mass()
    waits = np.divide(-np.log1p(-seed.uniform(block)), mass, out=np.full(len(mass), np.inf), where=mass > 0)
    row = waits.argmin(keepdims=True)
    return waits[row[0]], take(block, row, None).x


def _earlier(left: tuple[float, Matrix], right: tuple[float, Matrix]) -> tuple[float, Matrix]:
    return right if right[0] < left[0] else left


def _nearest(run: _Candidates, block: Block, remember: bool = True) -> tuple[Array, Array]:
    """Return each row's nearest candidate and squared distance. The memo holds the result for earlier rounds."""
    tag = "candidates", run.seed
    note = block.memo.take(tag)
    # A note can be ahead of `run` if a task of an earlier round is being retried.
    n_seen, labels, squares = note if note and note[0] <= len(run.rounds) else (1, *run.rounds[0].nearest(block))
    offset = sum(map(len, run.rounds[:n_seen]))
    for points in run.rounds[n_seen:]:
        new_labels, new_squares = points.nearest(block)
        labels = np.where(new_squares < squares, new_labels + offset, labels)
        squares = np.minimum(squares, new_squares)
        offset += len(points)
    if remember:
        block.memo.put(tag, (len(run.rounds), labels, squares), labels.nbytes + squares.nbytes)
    return labels, squares


def _cost_and_weights(run: _Candidates, block: Block) -> list[Any]:
    labels, squares = _nearest(run, block)
    weights = np.bincount(labels + 1, block.weights, sum(map(len, run.rounds)) + 1)[1:].astype(np.float64)
    return [float(block.weighted(squares).sum()), weights]


def _draw(task: _Draw, block: Block, remember: bool = True) -> list[Block]:
    rates = _nearest(task.candidates, block, remember)[1] * task.per_cost + task.per_weight
    chances = rates * block.usable_mass() if block.has_missing else block.weighted(rates)
    return [importance_sample(block, chances, task.seed)]


def _last_draw(task: _Draw, block: Block) -> list[Block]:
    return _draw(task, block, remember=False)
