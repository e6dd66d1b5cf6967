"""Bands: runs of consecutive rows whose size suits pairwise work, whatever the boundaries of the input's blocks."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import chain, pairwise

from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, even_ranges
from bigclust.core.rows import join, part

_LEVEL_BYTES = 64  # A guess at the memory of one string.


def row_bytes(blocks: Blocks) -> int:
    """Estimate the memory of one row, with its text."""
    return blocks.row_bytes + _LEVEL_BYTES * len(blocks.text_names)


def bands(blocks: Blocks, least: int, most: int) -> list[range]:
    """Cut the rows into bands, by joining parts up to at least `least` rows and splitting any of over `most`."""
    cuts = [0]
    for stop in blocks.starts:
        if stop - cuts[-1] >= least or cuts[-1] < stop == blocks.n_rows:
            cuts.append(stop)
    spans = ((first, rows) for first, stop in pairwise(cuts) for rows in even_ranges(stop - first, most))
    return [range(first + rows.start, first + rows.stop) for first, rows in spans]


def parts_of(blocks: Blocks, rows: range) -> slice:
    """Return the slice of `blocks.parts` that holds these rows."""
    return slice(bisect_right(blocks.starts, rows.start) - 1, bisect_left(blocks.starts, rows.stop))


def cut_band(rows: range, *parts: Iterable[Block]) -> Block:
    """Gather these rows from consecutive parts into one block, reading no further than necessary."""
    pieces = []
    for block in chain(*parts):
        cut = slice(max(rows.start - block.start, 0), rows.stop - block.start)
        if cut.start < block.n_rows:
            pieces.append(part(block, cut))
        if cut.stop <= block.n_rows:
            break
    return join(pieces)._replace(start=rows.start)


def tile_shape(left: Blocks, right: Blocks, cells: int) -> tuple[int, int]:
    """Return the most nearly square shape of at most `cells` whose rows, on either side, fit in one block."""
    down, across = (max(1, min(side.starts[-1], BLOCK_BYTES // row_bytes(side))) for side in (left, right))
    across = min(across, max(math.isqrt(cells), cells // down))
    return (across if left is right else min(down, max(1, cells // across))), across
