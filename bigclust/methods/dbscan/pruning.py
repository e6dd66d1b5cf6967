"""Whether KD-trees would rule out enough pairs to beat the screen of `Tiles`, which meets them all."""

import math

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.summary import sample, take
from bigclust.methods.dbscan.spaces import Trees
from bigclust.simd import kdtree

_SAMPLE, _PROBES, _COARSER = 4096, 64, 8
# In the time that the screen takes to rule out a pair:
_PER_COLUMN_IN_TREE, _PER_PAIR_IN_REACH = 2.5, 80


def trees_pay(engine: Engine, blocks: Blocks, trees: Trees) -> bool:
    """Judged on a sample, from how fast the share of leaves in a row's reach falls as a tree grows."""
    n_rows = blocks.profile.n_rows
    if n_rows <= _SAMPLE:
        return False
    rows = sample(engine, blocks, _SAMPLE, Seed(0))
    x = trees.metric.embed(take(rows, np.flatnonzero(trees.complete(rows)), None)).x
    if len(x) < _COARSER * _PROBES:
        return True
    probes = x[:: len(x) // _PROBES]
    fine, coarse = (_share_met(points, probes, trees.limit) for points in (x, x[::_COARSER]))
    share = fine * min(fine / coarse, 1) ** math.log(n_rows / len(x), _COARSER)
    in_reach = (Points(probes).squares(x) <= trees.limit).mean()
    return bool(share * blocks.width * _PER_COLUMN_IN_TREE < 1 + in_reach * _PER_PAIR_IN_REACH)


def _share_met(points: Array, probes: Array, reach: float) -> float:
    tree = kdtree.build(points)[0]
    low, high = tree.boxes[tree.children == 0].transpose(1, 0, 2)
    gaps = probes[:, None] - np.clip(probes[:, None], low, high)
    met = np.einsum("ijk,ijk->ij", gaps, gaps) <= reach
    return (np.count_nonzero(met) + 1) / (met.size + 1)
