"""Exact DBSCAN (Ester, Kriegel, Sander and Xu 1996) in four passes, none of which holds more than two pages.

Rows are dealt into pages that do not overlap. A page's `eps` margin is never copied: it is searched where it lies,
in the neighbouring pages, one at a time. So memory does not depend on how many rows are within `eps`.

1. Deal each block's rows to their pages.
2. Gather and index each page.
3. Find each page's core points, and the groups that they form among themselves.
4. Pair the groups that meet across pages, and give every other row to its nearest core point.

The driver then unites the paired groups into clusters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, grouped, rows_at, stack
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, call, collect
from bigclust.core.paged_table import Page, PagedTable
from bigclust.core.shuffle import ShuffleStore, for_each
from bigclust.methods.dbscan.cores import Cores, DBSCANModel, Verdicts, nearest_cores
from bigclust.methods.dbscan.paging import Paging
from bigclust.methods.dbscan.spaces import Space
from bigclust.simd import disjoint_sets as sets

_ROUNDING = 1e-12  # Weights are summed in no fixed order, and ten tenths must make one in any.


class _Found(NamedTuple):
    """What the driver hears of one page's core points."""

    size: int
    box: Array
    first_rows: Array
    """Of each group."""


def run_passes(
    engine: Engine, blocks: Blocks, space: Space, paging: Paging, min_samples: int, row_bytes: int
) -> DBSCANModel:
    n_rows, n_pages = blocks.profile.n_rows, paging.n_pages
    work, kept = engine.shelf(n_rows * (3 * row_bytes + 64)), engine.shelf(n_rows * (row_bytes + 32))
    firsts = collect(engine, blocks, call, partial(_deal, space, paging, work), "Partitioning")
    job = _Job(space, work, kept, np.array([*firsts, n_rows]))
    boxes = np.array(for_each(engine, n_pages, job.gather, "Indexing"))
    found = for_each(engine, n_pages, partial(job.find_cores, boxes, min_samples * (1 - _ROUNDING)), "Core points")
    offsets = np.cumsum([0, *(len(page.first_rows) for page in found)])
    core_boxes = np.array([page.box for page in found])
    pairs = for_each(engine, n_pages, partial(job.join, boxes, core_boxes, offsets), "Joining")
    clusters, n_clusters = _clusters(np.hstack(pairs), np.concatenate([page.first_rows for page in found]))

    used = [number for number, page in enumerate(found) if page.size]
    pages = [partial(_core_page, kept, number, clusters[offsets[number] : offsets[number + 1]]) for number in used]
    verdicts = Verdicts(kept, n_pages, job.starts, np.append(clusters, np.int32(-1)))
    n_cores = sum(page.size for page in found)
    cores = PagedTable("cores", pages)
    return DBSCANModel(space, cores, core_boxes[used], n_clusters, n_cores, min_samples, verdicts=verdicts)


def _deal(space: Space, paging: Paging, work: ShuffleStore, block: Block) -> int:
    x, rows, pages = space.pack(block), np.flatnonzero(space.complete(block)), paging.pages_of(block)
    shares = grouped(rows, pages if len(rows) == block.n_rows else pages[rows], paging.n_pages)
    weights = block.weights
    pieces = [(own + block.start, rows_at(x, own), None if weights is None else weights[own]) for own in shares]
    work.put(("dealt", block.start), *pieces)
    return block.start


@dataclass(frozen=True)
class _Job:
    space: Space
    work: ShuffleStore
    kept: ShuffleStore
    """For what the model needs afterwards."""
    starts: Array
    """Of the blocks, then the row count."""

    def gather(self, page: int) -> Array:
        places, matrices, masses = zip(
            *(self.work.get(("dealt", start), page) for start in self.starts[:-1]), strict=True
        )
        rows, x = np.concatenate(places), stack(matrices)
        index, order = self.space.index(x, rows)
        weights = None if masses[0] is None else np.concatenate(masses)[order]
        self.work.put(("page", page), (index, len(rows), weights), (rows, order), x)
        return self.space.box(index)

    def find_cores(self, boxes: Array, enough: float, page: int) -> _Found:
        space, (index, count, weights) = self.space, self.work.get(("page", page))
        totals = np.zeros(count)
        space.add_weights(index, totals, index, np.ones(count) if weights is None else weights, enough)
        wanting = space.queries_among(index, totals < enough)
        for other in _neighbours(boxes, page):
            if (totals < enough).any() and space.enter(wanting, boxes[other]):
                facing, size, masses = self.work.get(("page", other))
                space.add_weights(index, totals, facing, np.ones(size) if masses is None else masses, enough)

        is_core, (rows, order) = totals >= enough, self.work.get(("page", page), 1)
        cores, places, outsiders = space.subset(index, is_core), order[is_core], order[~is_core]
        members, groups = np.arange(len(places)), np.arange(len(places))
        space.link(cores, members, cores, members, groups)
        first_rows = np.full(sets.number_sets(groups), self.starts[-1])
        core_rows, x = rows[places], rows_at(self.work.get(("page", page), 2), places)
        np.minimum.at(first_rows, groups, core_rows)
        self.kept.put(("cores", page), (core_rows, groups.astype(np.int32), x))
        outside = outsiders, space.queries_among(index, ~is_core)
        self.work.put(("cores", page), Cores(cores, space.ranks(x, core_rows), groups), (rows, places, *outside))
        return _Found(len(places), space.box(cores), first_rows)

    def join(self, boxes: Array, core_boxes: Array, offsets: Array, page: int) -> Array:
        """Pairs of groups that meet, as two rows. Groups are numbered across all pages by `offsets`."""
        own, (rows, places, outsiders, queries) = (self.work.get(("cores", page), n) for n in (0, 1))
        sizes, pairs = np.diff(offsets), [np.empty((2, 0), np.int64)]

        def visit() -> Iterator[Cores]:
            yield own._replace(groups=own.groups + offsets[page])
            for other in _neighbours(core_boxes, page, boxes[page]):
                # Each pair of pages is linked once, and every page takes on half of its neighbours.
                links = sizes[page] and (page < other) == (page + other) % 2
                if sizes[other] and (links or (len(outsiders) and self.space.enter(queries, core_boxes[other]))):
                    facing = self.work.get(("cores", other))
                    if links:
                        pairs.append(self._meetings(own, facing, *(range(*offsets[n : n + 2]) for n in (page, other))))
                    yield facing._replace(groups=facing.groups + offsets[other])

        groups, distances = np.empty(len(rows), np.int32), np.zeros(len(rows))
        groups[places] = own.groups + offsets[page]
        groups[outsiders], distances[outsiders] = nearest_cores(self.space, queries, len(outsiders), visit())
        cuts = np.searchsorted(rows, self.starts[1:-1])
        self.kept.put(("verdicts", page), *zip(*(np.split(a, cuts) for a in (rows, groups, distances)), strict=True))
        return np.hstack(pairs)

    def _meetings(self, own: Cores, facing: Cores, mine: range, theirs: range) -> Array:
        names = np.r_[mine.start : mine.stop, theirs.start : theirs.stop]
        parents = np.arange(len(names))
        self.space.link(own.searchable, own.groups, facing.searchable, facing.groups + len(mine), parents)
        return np.array([names, names[parents]])[:, names != names[parents]]


def _neighbours(boxes: Array, page: int, box: Array | None = None) -> list[int]:
    """The other pages whose boxes meet that of `page`."""
    low, high = boxes[page] if box is None else box
    meeting = ((boxes[:, 0] <= high) & (boxes[:, 1] >= low)).all(axis=1)
    return [other for other in np.flatnonzero(meeting).tolist() if other != page]


def _clusters(pairs: Array, first_rows: Array) -> tuple[Array, int]:
    """Each group's cluster, and their count. As in scikit-learn, clusters are numbered by their first core points."""
    turns, parents = np.argsort(np.argsort(first_rows)), np.arange(len(first_rows))
    sets.unite_pairs(parents, turns[pairs[0]], turns[pairs[1]])
    count = sets.number_sets(parents)
    return parents[turns].astype(np.int32), count


def _core_page(kept: ShuffleStore, page: int, clusters: Array) -> Page:
    rows, groups, x = kept.get(("cores", page))
    return {"row": rows, "cluster": clusters[groups], "x": x}
