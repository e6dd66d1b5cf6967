"""Landmarks: distinct weighted points that represent all rows, and are few enough for a matrix of their pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigclust.centroids.micro_clusters import complete_coreset, coreset_size, quick_kmeans
from bigclust.centroids.seeding import quick_centres
from bigclust.core.block import Array, Block, Matrix
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import some_complete
from bigclust.core.stored import stored
from bigclust.core.summary import sample

_LLOYD_STEPS = 8  # A heuristic: landmarks need to be spread well, but not to converge.
_MIN_SAMPLE_SIZE = 32  # A smaller sample could by chance be empty.


@stored("landmarks")
@dataclass(frozen=True)
class Landmarks:
    x: Matrix
    """The points, in the type of the training rows."""
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def points(self) -> Points:
        return Points(self.x)

    def fill(self, block: Block) -> Block:
        """Impute each row's missing values from the landmark that is nearest in the columns that the row has."""
        return self.points.impute(block)


def choose_landmarks(engine: Engine, blocks: Blocks, size: int, seed: Seed) -> Landmarks:
    """Return k-means centres as landmarks. A small input gives its distinct rows, and a sparse one a sample of them.

    The k-means is flat, because the borders between the branches of a k-means tree would show in a neighbour graph.
    """
    if blocks.sparse or blocks.profile.n_usable <= size:
        rows = some_complete(sample(engine, blocks, max(size, _MIN_SAMPLE_SIZE), seed))
        distinct, which = np.unique(Points(rows.x).nearest(rows)[0], return_inverse=True)
        return Landmarks(rows.x[distinct], np.bincount(which, rows.mass()))
    rows = complete_coreset(engine, blocks, coreset_size(engine, blocks, size), seed)
    found = quick_kmeans(engine, rows, quick_centres(rows, size, seed.child("centres").generator()), _LLOYD_STEPS)
    return Landmarks(found.centres, found.weights)
