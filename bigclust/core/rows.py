"""Selects rows from blocks and joins them, and moves rows between `Blocks` and the driver's memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, Memo, is_sparse, rows_at, stack
from bigclust.core.blocks import Blocks, Part, even_slices
from bigclust.core.engine import Engine, call, collect
from bigclust.core.errors import NoCompleteRowError
from bigclust.core.profile import Profile
from bigclust.simd.columns import all_finite
from bigclust.simd.jit import frozen

_MAX_UNPRUNED_LEVELS = 2**14


def take(block: Block, rows: Array | slice, weights: Array | None) -> Block:
    """Select `rows` from the block, and give them new `weights`."""
    text = tuple(_take_text(column, rows) for column in block.text)
    known = block.known and CategoryCodes(block.known.codes[rows], block.known.levels)
    return Block(rows_at(block.x, rows), weights, text, known, has_missing=block.has_missing)


def part(block: Block, rows: slice | Array) -> Block:
    """Select `rows` from the block, keeping their weights."""
    return take(block, rows, None if block.weights is None else block.weights[rows])


def complete(block: Block) -> Block:
    """Return the rows that have no missing numeric value. The result may be empty."""
    return part(block, np.flatnonzero(block.is_complete()))._replace(has_missing=False) if block.has_missing else block


def some_complete(block: Block) -> Block:
    """Return the rows that have no missing numeric value, or raise an error if there are none."""
    if not (rows := complete(block)).n_rows:
        raise NoCompleteRowError
    return rows


def rows_among(positions: Array, block: Block) -> Matrix:
    """Return the values of those of the block's rows whose place in the input is among the sorted `positions`."""
    return rows_at(block.x, places_among(positions, block))


def places_among(positions: Array, block: Block) -> Array:
    """Return the places within the block of those of the sorted `positions` that lie in it."""
    first, last = np.searchsorted(positions, [block.start, block.start + block.n_rows])
    return positions[first:last] - block.start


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


def as_block(rows: Block | Matrix) -> Block:
    """Wrap a matrix as a block, in float64 unless it is float32. A block is returned as it is."""
    if isinstance(rows, Block):
        return rows
    rows = rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float64)
    return Block(rows) if is_sparse(rows) else Block(rows, has_missing=not all_finite(frozen(rows)))


def as_blocks(block: Block, pieces: int = 1) -> Blocks:
    """Wrap a block in the driver's memory as cached `Blocks`, so that any method can run on it."""
    parts = []
    for rows in even_slices(block.n_rows, -(-block.n_rows // pieces)):
        piece = part(block, rows)._replace(start=rows.start, memo=Memo())
        parts.append(Part(partial(iter, (piece,)), piece.n_rows))
    return Blocks(
        parts,
        width=block.x.shape[1],
        dtype=block.x.dtype,
        sparse=is_sparse(block.x),
        on_driver=True,
        known_profile=Profile.of(block),
    )


def whole(engine: Engine, blocks: Blocks) -> Block:
    """Collect every row into one block, including rows of weight 0."""
    return join(collect(engine, blocks, call, partial(part, rows=slice(None))))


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


def profile_of(engine: Engine, blocks: Blocks, stage: str = "") -> Profile:
    """Compute the profile of blocks in one pass, without caching them."""
    return engine.fold(blocks, call, Profile.merge, Profile.of, stage)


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


def _load_rows(load: Callable[..., Iterable[Block]], rows: Array, *inputs: Any) -> list[Block]:
    [block] = load(*inputs)
    return [part(block, rows)]
