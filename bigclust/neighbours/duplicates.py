"""Greedy de-duplication: in order of priority, a row is dropped if a row that was kept lies within the threshold.

Equal rows are first merged by a hash. A search then lists the others' close pairs, except for crowded rows, which have
too many. Those are compared only with the crowded rows that were kept, so a large group costs no more than its size.
"""

import math
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, block_rows, even_ranges
from bigclust.core.engine import Engine, collect
from bigclust.core.random import Seed
from bigclust.core.rows import join, part, places_among, subset
from bigclust.core.summary import uniform_sample
from bigclust.distances.metrics import Metric
from bigclust.distances.reductions import Nearest
from bigclust.graph.components import Edges
from bigclust.neighbours.copies import first_copies
from bigclust.neighbours.greedy_choice import GreedyChoice, nearest_among
from bigclust.neighbours.search import listed_edges, nearest_rows

_BYTES_PER_ROW, _BYTES_PER_PAIR = 100, 100  # What the driver's arrays take at their peak, while they are sorted.
_COPIES_OF_KEPT = 4  # The kept rows before and after more are joined to them, and packed for the screens.
# The rest are heuristics.
_MOST_LISTED = 32
_SAMPLE_PER_ROOT, _FEWEST_IN_GROUP = 4, 4  # A sample of 4 √n rows has about 4 of a group of √n.
_ROWS_FOR_EXAMPLES = 2000
_SEED = Seed(0).child("duplicates")


class Duplicates(NamedTuple):
    keepers: Array
    """For each row, the position of the kept row that it duplicates, or its own if it is kept."""
    distances: Array
    distinct: Array
    """The positions of the rows that are not a copy of one with a higher priority."""
    recall: float


def find_duplicates(
    engine: Engine, rows: Blocks, metric: Metric, threshold: float, order: Array, recall: float | None
) -> Duplicates:
    """De-duplicate cached, embedded rows. `order` has their positions, from the highest priority down."""
    engine.reserve(_BYTES_PER_ROW * len(order), f"the duplicates of {len(order):,} rows")
    originals = first_copies(engine, rows, order)
    order = order[originals[order] == order]
    ranks, distinct = np.argsort(order), np.sort(order)
    rows = subset(engine, rows, distinct)

    pairs, is_crowded, measured = _close_pairs(engine, rows, metric, threshold, recall)
    pairs = Edges(ranks[pairs.sources], ranks[pairs.targets], pairs.lengths)
    choice, crowded = GreedyChoice(len(order), metric, threshold, pairs), np.flatnonzero(is_crowded)
    _decide_crowded(engine, rows, crowded[np.argsort(ranks[crowded])], ranks, choice)
    keepers, distances = choice.finish()
    own = ranks[np.searchsorted(distinct, originals)]
    return Duplicates(order[keepers[own]], distances[own], distinct, measured)


def sampled_nearest(engine: Engine, rows: Blocks, metric: Metric, distinct: Array) -> Edges:
    """Pair a sample of the `distinct` rows with the nearest other one, at whatever distance."""
    others = subset(engine, rows, distinct)
    drawn = np.sort(_SEED.generator().choice(len(distinct), min(_ROWS_FOR_EXAMPLES, len(distinct)), replace=False))
    found = engine.tiles(subset(engine, others, drawn), others, Nearest(metric, 2))
    own, targets, distances = Edges.joined(collect(engine, found, listed_edges, np.inf, "Finding examples"))
    is_other = np.flatnonzero(drawn[own] != targets)
    firsts = is_other[np.unique(own[is_other], return_index=True)[1]]
    return Edges(distinct[drawn[own[firsts]]], distinct[targets[firsts]], distances[firsts])


def _close_pairs(
    engine: Engine, rows: Blocks, metric: Metric, threshold: float, recall: float | None
) -> tuple[Edges, Array, float]:
    """Return the close pairs of the rows that are not crowded, a mask of those that are, and the search's recall."""
    is_crowded = _in_large_groups(engine, rows, metric, threshold)
    if not len(searched := np.flatnonzero(~is_crowded)):
        return Edges.none(), is_crowded, 1.0
    queries = subset(engine, rows, searched) if is_crowded.any() else rows
    lists, measured = nearest_rows(engine, queries, rows, metric, _MOST_LISTED, recall, threshold)
    found, is_full = zip(*collect(engine, lists, _short_lists, threshold, "Pairing"), strict=True)
    n_pairs = sum(len(pairs.sources) for pairs in found)
    engine.reserve(_BYTES_PER_PAIR * n_pairs, f"{n_pairs:,} pairs within the threshold")
    own, targets, distances = Edges.joined(found)
    is_crowded[searched] = np.concatenate(is_full)
    return Edges(searched[own], targets, distances).at(np.flatnonzero(searched[own] != targets)), is_crowded, measured


def _in_large_groups(engine: Engine, rows: Blocks, metric: Metric, threshold: float) -> Array:
    """Mark the rows of the groups that a sample shows. A search would have to measure all the pairs of such a group."""
    sample = uniform_sample(engine, rows, _SAMPLE_PER_ROOT * math.isqrt(rows.starts[-1]), _SEED.child("groups"))
    choice = GreedyChoice(sample.n_rows, metric, threshold, Edges.none())
    choice.decide_unlisted(np.arange(sample.n_rows), sample)
    if not len(centres := np.flatnonzero(np.bincount(choice.finish()[0]) >= _FEWEST_IN_GROUP)):
        return np.zeros(rows.starts[-1], bool)
    return np.concatenate(collect(engine, rows, _is_close, (metric, part(sample, centres), threshold), "Grouping"))


def _decide_crowded(engine: Engine, rows: Blocks, positions: Array, ranks: Array, choice: GreedyChoice) -> None:
    """Bring the rows at `positions`, which are in order of priority, to the driver a block at a time."""
    for cut in even_ranges(len(positions), block_rows(rows.row_bytes)):
        engine.progress.advance("Choosing among large groups", cut.start, len(positions))
        n_held = len(cut) + (0 if choice.kept is None else choice.kept.n_rows)
        engine.reserve(_COPIES_OF_KEPT * n_held * rows.row_bytes, f"{n_held:,} rows of large groups of duplicates")
        own = positions[cut.start : cut.stop]
        ascending, places = np.unique(own, return_inverse=True)
        choice.decide_unlisted(ranks[own], part(join(collect(engine, rows, _part_among, ascending)), places))


def _part_among(positions: Array, block: Block) -> Block:
    return part(block, places_among(positions, block))


def _is_close(state: tuple[Metric, Block, float], block: Block) -> Array:
    metric, centres, threshold = state
    return nearest_among(metric, block, centres).distances <= threshold


def _short_lists(threshold: float, lists: Block) -> tuple[Edges, Array]:
    """Return the close pairs of the lists that have room for more, and a mask of the other lists."""
    pairs = listed_edges(threshold, lists)
    is_full = np.bincount(pairs.sources - lists.start, minlength=lists.n_rows) == _MOST_LISTED
    return pairs.at(np.flatnonzero(~is_full[pairs.sources - lists.start])), is_full
