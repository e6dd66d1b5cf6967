"""Counts the rows of an input whose metadata does not give the lengths of its parts."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect


def counted(engine: Engine, blocks: Blocks) -> Blocks:
    """Return the blocks with the length of every part known. The input is read only if its metadata lacks them."""
    if blocks.n_rows is not None:
        return blocks
    measured = [part._replace(load=partial(_row_count_block, part.load)) for part in blocks.parts]
    lengths = collect(engine, replace(blocks, parts=measured), call, attrgetter("n_rows"), "Counting rows")
    return blocks.with_lengths(lengths)


def _row_count_block(load: Any, *inputs: Any) -> list[Block]:
    """Return one block that has no columns and as many rows as the whole part."""
    return [Block(np.empty((sum(block.n_rows for block in load(*inputs)), 0)))]
