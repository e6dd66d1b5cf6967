"""The centres near each centre, which are the candidates for its rows and its partners for a merge."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.centroids.growth.assignment_kernel import GROUP
from bigclust.centroids.growth.cluster_kernels import nearest_among
from bigclust.centroids.growth.clusters import Ancestry
from bigclust.core.block import Array
from bigclust.core.blocks import even_ranges
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.distances.neighbours import top_k
from bigclust.simd import heap
from bigclust.simd.jit import frozen

_N_GROUPS = 4  # Twice as many gave the benchmarks' vectors the same inertia.
_CENTRES_PER_TASK = 512


class NearCentres(NamedTuple):
    """The other centres that are nearest to each one, from the nearest. If there are too few, it stands in for them."""

    indices: Array
    squares: Array
    """The squared distance to the first centre of each group of `GROUP`."""

    @staticmethod
    def of(engine: Engine, centres: Array, ancestry: Ancestry | None = None) -> "NearCentres":
        """Search all the centres or, given their `ancestry`, only each one's relatives."""
        search = partial(_search, Points(centres), ancestry)
        pieces = engine.map(search, even_ranges(len(centres), _CENTRES_PER_TASK), "Finding nearby centres")
        return NearCentres(*map(np.concatenate, zip(*pieces, strict=True)))

    def groups(self, turn: int) -> tuple[Array, Array]:
        """Return the `groups` and `reach` of `Candidates`: the nearest group, and one of the others in turn."""
        chosen = [0, 1 + turn % (_N_GROUPS - 1)]
        # By the triangle inequality, a row is nearer to its own centre than to any that is over twice as far from it.
        return self.indices.reshape(-1, _N_GROUPS, GROUP)[:, chosen], self.squares[:, chosen] / 4


def _search(centres: Points, ancestry: Ancestry | None, rows: range) -> NearCentres:
    own, count = centres.values[rows.start : rows.stop], 1 + _N_GROUPS * GROUP
    if ancestry is None:
        squares, indices = top_k(own, centres, count)
    else:
        squares, indices = np.full((len(rows), count), np.inf), np.full((len(rows), count), -1)
        nearest_among(frozen(own), frozen(centres.values), np.sort(ancestry.relatives(rows)), squares, indices)
        heap.sort(squares, indices)
    indices = np.where(indices < 0, np.array(rows)[:, None], indices)
    return NearCentres(indices[:, 1:].astype(np.int32), squares[:, 1::GROUP].copy())
