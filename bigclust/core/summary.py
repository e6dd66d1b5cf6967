"""Weighted samples that represent all the rows and fit in the driver's memory, and ways to slice and join blocks."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, Memo, is_sparse, rows_at, stack
from bigclust.core.blocks import Blocks, Part, even_ranges, read_part
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import NoCompleteRowError
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.simd.columns import all_finite
from bigclust.simd.jit import frozen

_MAX_UNPRUNED_LEVELS = 2**14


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


def whole(engine: Engine, blocks: Blocks) -> Block:
    """Collect every row into one block, including rows of weight 0."""
    return join(collect(engine, blocks, call, partial(part, rows=slice(None))))


def as_block(rows: Block | Matrix) -> Block:
    if isinstance(rows, Block):
        return rows
    rows = rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float64)
    return Block(rows) if is_sparse(rows) else Block(rows, has_missing=not all_finite(frozen(rows)))


def as_blocks(block: Block, pieces: int = 1) -> Blocks:
    """Wrap a block in the driver's memory as cached `Blocks`, so that any method can run on it."""
    parts = []
    for rows in even_ranges(block.n_rows, -(-block.n_rows // pieces)):
        piece = part(block, slice(rows.start, rows.stop))._replace(start=rows.start, memo=Memo())
        parts.append(Part(partial(iter, (piece,)), len(rows)))
    return Blocks(
        parts,
        width=block.x.shape[1],
        dtype=block.x.dtype,
        sparse=is_sparse(block.x),
        on_driver=True,
        known_profile=Profile.of(block),
    )


def importance_sample(block: Block, probabilities: Array, seed: Seed) -> Block:
    """Keep each row with its own probability and divide its weight by that, so weighted sums are unbiased."""
    rows = np.flatnonzero(seed.uniform(block) < probabilities)
    weights = 1 / np.minimum(probabilities[rows], 1)
    return take(block, rows, weights if block.weights is None else weights * block.weights[rows])


def take(block: Block, rows: Array | slice, weights: Array | None) -> Block:
    """Select `rows` from the block, and give them new `weights`."""
    text = tuple(_take_text(column, rows) for column in block.text)
    known = block.known and CategoryCodes(block.known.codes[rows], block.known.levels)
    return Block(rows_at(block.x, rows), weights, text, known, has_missing=block.has_missing)


def part(block: Block, rows: slice | Array) -> Block:
    """Select `rows` from the block, keeping their weights."""
    return take(block, rows, None if block.weights is None else block.weights[rows])


def subset(engine: Engine, blocks: Blocks, positions: Array) -> Blocks:
    """Return, cached, the rows of cached blocks at the sorted, distinct `positions`. The result is another object."""
    if len(positions) == blocks.starts[-1]:
        return replace(blocks)
    groups = np.split(positions, np.searchsorted(positions, blocks.starts[1:-1]))
    parts = [
        one._replace(load=partial(_load_rows, one.load, rows - start), n_rows=len(rows))
        for one, start, rows in zip(blocks.parts, blocks.starts, groups, strict=False)
        if len(rows)
    ]
    return engine.cache(replace(blocks, parts=parts, borrowed=False, known_profile=None), "Selecting")


def rows_among(positions: Array, block: Block) -> Matrix:
    """Return the values of those of the block's rows whose place in the input is among the sorted `positions`."""
    first, last = np.searchsorted(positions, [block.start, block.start + block.n_rows])
    return rows_at(block.x, positions[first:last] - block.start)


def complete(block: Block) -> Block:
    """Return the rows that have no missing numeric value. The result may be empty."""
    return part(block, np.flatnonzero(block.is_complete()))._replace(has_missing=False) if block.has_missing else block


def some_complete(block: Block) -> Block:
    """Return the rows that have no missing numeric value, or raise an error if there are none."""
    if not (rows := complete(block)).n_rows:
        raise NoCompleteRowError
    return rows


def join(pieces: Sequence[Block]) -> Block:
    """Concatenate blocks. Their id columns and file positions are dropped."""
    weighted = any(piece.weights is not None for piece in pieces)
    return Block(
        x=stack([piece.x for piece in pieces]),
        weights=np.concatenate([piece.mass() for piece in pieces]) if weighted else None,
        text=tuple(map(_join_text, zip(*(piece.text for piece in pieces), strict=True))),
        known=pieces[0].known and _join_text([piece.known for piece in pieces if piece.known]),
        has_missing=any(piece.has_missing for piece in pieces),
        start=0,
    )


def _take_text(column: CategoryCodes, rows: Array | slice) -> CategoryCodes:
    """Select rows of a categorical column. If it has very many levels, the unused ones are dropped."""
    if len(column.levels) <= _MAX_UNPRUNED_LEVELS:
        return CategoryCodes(column.codes[rows], column.levels)
    used, codes = np.unique(np.append(column.codes[rows], -1), return_inverse=True)
    return CategoryCodes(codes[:-1].astype(np.int32) - 1, [column.levels[code] for code in used[1:]])


def _join_text(columns: Sequence[CategoryCodes]) -> CategoryCodes:
    if all(column.levels == columns[0].levels for column in columns):
        return CategoryCodes(np.concatenate([column.codes for column in columns]), columns[0].levels)
    levels = sorted({level for column in columns for level in column.levels})
    code = {level: position for position, level in enumerate(levels)}
    recoded = [np.array([*map(code.get, column.levels), -1], np.int32)[column.codes] for column in columns]
    return CategoryCodes(np.concatenate(recoded), levels)


def _uniform_sample(state: tuple[float, Seed], block: Block) -> Block:
    return importance_sample(block, np.full(block.n_rows, state[0]), state[1])


def _load_rows(load: Callable[..., Iterable[Block]], rows: Array, *inputs: Any) -> list[Block]:
    [block] = load(*inputs)
    return [part(block, rows)]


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
