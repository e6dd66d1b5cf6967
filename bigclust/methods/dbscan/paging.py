"""Which page each row goes to. The choice changes how long DBSCAN takes, and never what it finds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, collect
from bigclust.core.random import Seed
from bigclust.methods.dbscan.spaces import Trees
from bigclust.methods.dbscan.tree_kernels import route
from bigclust.simd.jit import frozen

_DRAWN_PER_PAGE = 256  # Pages then differ in size by about 6%.
_SEED = Seed(0).child("pages")


class Paging(NamedTuple):
    n_pages: int
    pages_of: Callable[[Block], Array]


def by_position(n_rows: int, page_rows: int) -> Paging:
    return Paging(-(-n_rows // page_rows), partial(_consecutive, page_rows))


def by_place(engine: Engine, blocks: Blocks, space: Trees, page_rows: int) -> Paging:
    """Cut space at the quantiles of a sample, so that pages are small where rows are dense.

    Chance divides the rows that lie on a cut, so even equal rows fill pages evenly.
    """
    paging, share = by_position(blocks.profile.n_rows, page_rows), _DRAWN_PER_PAGE / page_rows
    drawn = np.concatenate(collect(engine, blocks, _draw, (space, share), "Sampling"))
    n_pages = min(paging.n_pages, len(drawn))
    if n_pages < 2:
        return paging
    nodes: list[tuple[int, Array, list[int]]] = []

    def cut(points: Array, first: int, count: int) -> int:
        if count == 1:
            return ~first
        low, high = np.percentile(points[:, :-1], (10, 90), axis=0)
        key, half = int(np.argmax(high - low)), count // 2
        points, middle = points[np.lexsort((points[:, -1], points[:, key]))], len(points) * half // count
        node, children = len(nodes), list[int]()
        nodes.append((key, points[middle, [key, -1]], children))
        children += cut(points[:middle], first, half), cut(points[middle:], first + half, count - half)
        return node

    cut(drawn, 0, n_pages)
    keys, cuts, children = map(np.array, zip(*nodes, strict=True))
    return Paging(n_pages, partial(_routed, space, keys, cuts, children))


def _consecutive(page_rows: int, block: Block) -> Array:
    return np.arange(block.start, block.start + block.n_rows) // page_rows


def _draw(state: tuple[Trees, float], block: Block) -> Array:
    """Embedded complete rows, with their chances as one more column."""
    space, share = state
    rows = _SEED.child("drawn").uniform(block) < share
    points = np.column_stack([space.metric.embed(block).x[rows], _SEED.uniform(block)[rows]])
    return points[block.is_complete()[rows]]


def _routed(space: Trees, keys: Array, cuts: Array, children: Array, block: Block) -> Array:
    pages, points = np.empty(block.n_rows, np.int32), space.metric.embed(block).x.astype(np.float64, copy=False)
    route(frozen(points), _SEED.uniform(block), frozen(keys), frozen(cuts), frozen(children), pages)
    return pages
