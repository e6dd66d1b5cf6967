"""Chooses the rows between which the gaps of a neighbour graph are probably narrowest."""

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, add_fields, collect
from bigclust.core.points import Points
from bigclust.core.sums import Sums
from bigclust.distances.neighbours import top_k

# These are heuristics.
_OUTLYING_SHARE, _FACING_SHARE, _RANDOM_SHARE = 0.08, 0.1, 0.04
_MOST_MEANS = 256


def sample_for_gaps(
    engine: Engine, rows: Blocks, components: Array, outlyingness: Array, generator: np.random.Generator
) -> Array:
    """Mark a row of each component, the most outlying rows, those that face another component, and some at random."""
    is_drawn = generator.random(len(components)) < _RANDOM_SHARE
    is_drawn |= outlyingness > np.quantile(outlyingness, 1 - _OUTLYING_SHARE)
    _, firsts, components, sizes = np.unique(components, return_index=True, return_inverse=True, return_counts=True)
    is_drawn[firsts] = True
    if len(sizes) > 1:
        count = min(len(sizes), _MOST_MEANS)  # The smallest components share a mean.
        groups = np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), count - 1).astype(np.int32)
        is_drawn[_facing_rows(engine, rows, groups[components], count)] = True
    return is_drawn


def _facing_rows(engine: Engine, rows: Blocks, groups: Array, count: int) -> Array:
    """Of each group's rows that have the same nearest other mean, return those that lie farthest towards it."""
    means = engine.fold(rows, _sums, add_fields, (groups, count)).means(np.zeros((count, rows.width), rows.dtype))
    found = collect(engine, rows, _margins, (groups, Points(means.astype(rows.dtype))))
    others, margins = map(np.concatenate, zip(*found, strict=True))
    pairs = groups * count + others
    order, sizes = np.lexsort((margins, pairs)), np.bincount(pairs)
    return order[np.arange(len(order)) < (sizes.cumsum() - (1 - _FACING_SHARE) * sizes)[pairs[order]] - 0.5]


def _sums(state: tuple[Array, int], block: Block) -> Sums:
    groups, count = state
    return Sums.of(block._replace(weights=None), groups[block.start : block.start + block.n_rows], count)


def _margins(state: tuple[Array, Points], block: Block) -> tuple[Array, Array]:
    """Return each row's nearest mean other than its own, and how much greater its squared distance to that is."""
    own, means = state[0][block.start : block.start + block.n_rows], state[1]
    squares, nearest = top_k(block, means, 2)
    other = np.arange(block.n_rows), (nearest[:, 0] == own).astype(np.intp)
    return nearest[other].astype(np.int32), squares[other] - means.squares_to(block.x, own)
