"""Landmarks: distinct weighted points, few enough for a matrix of all their pairs, that stand for all the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.centroids.micro_clusters import draw_rows, rows_to_draw, settle
from bigclust.centroids.seeding import sow_centres
from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.stored import stored
from bigclust.core.summary import sample, some_complete

_ROUGH_CENTRES = 32
_LLOYD_STEPS = 8
_FEWEST_DRAWS = 32  # A smaller sample could by chance be empty.


@stored("landmarks")
@dataclass(frozen=True)
class Landmarks:
    x: Matrix
    """Of the training rows' type."""
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def points(self) -> Points:
        return Points(self.x)

    def fill(self, block: Block) -> Block:
        """Each row takes its missing values from the landmark that is nearest by the columns that it has."""
        if not block.has_missing:
            return block
        x, rows = block.x.copy(), np.flatnonzero(~block.is_complete()).astype(np.int32)
        x[rows] = np.where(np.isnan(x[rows]), self.x[self.points.search(x, rows).labels], x[rows])
        return block.with_x(x, has_missing=False)


def choose_landmarks(engine: Engine, blocks: Blocks, size: int, seed: Seed) -> Landmarks:
    """Every distinct row of a small input. Otherwise k-means centres or, since those are dense, some sparse rows.

    The k-means is flat: the seams between the branches of a k-means tree would show in a graph of its leaves.
    """
    if blocks.sparse or blocks.profile.n_usable <= size:
        rows = some_complete(sample(engine, blocks, max(size, _FEWEST_DRAWS), seed))
        distinct, which = np.unique(Points(rows.x).nearest(rows)[0], return_inverse=True)
        return Landmarks(rows.x[distinct], np.bincount(which, rows.mass()))
    drawn = draw_rows(engine, blocks, rows_to_draw(engine, blocks, size), _ROUGH_CENTRES, seed)
    fork = settle(engine, drawn, [sow_centres(drawn, size, seed.child("centres").generator())], _LLOYD_STEPS)
    return Landmarks(fork.centres, np.bincount(fork.labels, drawn.mass()))
