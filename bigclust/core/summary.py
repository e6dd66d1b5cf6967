"""Weighted samples that represent all the rows and fit in the driver's memory."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, read_part
from bigclust.core.engine import Engine, collect
from bigclust.core.random import Seed
from bigclust.core.rows import join, part, take


def sample(engine: Engine, blocks: Blocks, size: int, seed: Seed) -> Block:
    """Sample about `size` rows of cached blocks in proportion to weight, or all usable rows if there are no more."""
    profile = blocks.profile
    rate = None if profile.n_usable <= size else size / profile.weight
    return join(engine.fold(blocks, _sample, operator.add, (seed, rate), "Sampling"))


def uniform_sample(engine: Engine, blocks: Blocks, size: int, seed: Seed) -> Block:
    """Sample about `size` rows of cached blocks, regardless of their weights."""
    return join(collect(engine, blocks, _uniform_sample, (size / blocks.starts[-1], seed), "Sampling"))


def sample_in_place(blocks: Blocks, size: int, seed: Seed) -> Blocks:
    """Draw about `size` rows as `sample` does, but lazily, so that they can be cached where their blocks are."""
    return thinned(blocks, partial(_sample, (seed, size / blocks.profile.weight)))


def thinned(blocks: Blocks, draw: Callable[[Block], list[Block]]) -> Blocks:
    """Lazily replace each of some cached blocks by the rows that `draw` takes from it."""
    parts = [
        part._replace(load=partial(_load_drawn, draw, part.load, start), n_rows=None)
        for part, start in zip(blocks.parts, blocks.starts, strict=False)
    ]
    return replace(blocks, parts=parts, borrowed=False, known_profile=None)


def stratified(labels: Array, most: int, fewest_of_each: int, seed: Seed) -> Array:
    """Return the sorted positions of about `most` random rows, with some of each label, or of all if no more."""
    rates = np.maximum(most / len(labels), fewest_of_each / np.maximum(np.bincount(labels), 1))
    return np.flatnonzero(seed.generator().random(len(labels)) < rates[labels])


def importance_sample(block: Block, probabilities: Array, seed: Seed) -> Block:
    """Keep each row with its own probability and divide its weight by that, so weighted sums are unbiased."""
    rows = np.flatnonzero(seed.uniform(block) < probabilities)
    weights = 1 / np.minimum(probabilities[rows], 1)
    return take(block, rows, weights if block.weights is None else weights * block.weights[rows])


def _uniform_sample(state: tuple[float, Seed], block: Block) -> Block:
    return importance_sample(block, np.full(block.n_rows, state[0]), state[1])


def _sample(state: tuple[Seed, float | None], block: Block) -> list[Block]:
    seed, rate = state
    mass = block.usable_mass()
    if rate is not None:
        return [importance_sample(block, mass * rate, seed)]
    return [part(block, np.flatnonzero(mass))]


def _load_drawn(
    draw: Callable[[Block], list[Block]], load: Callable[..., Iterable[Block]], start: int, *inputs: Any
) -> Iterator[Block]:
    return (drawn for block in read_part(load, start, *inputs) for drawn in draw(block) if drawn.n_rows)
