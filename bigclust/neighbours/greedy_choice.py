"""Goes through rows in order, and drops each that lies within a threshold of a row that was kept."""

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.rows import join, part
from bigclust.distances.metrics import Metric
from bigclust.distances.neighbours import Neighbours, NeighbourSearch, pairs_within
from bigclust.graph.components import Edges
from bigclust.simd.jit import kernel

_BATCH_ROWS = 512  # All the pairs of a batch may be listed.


class GreedyChoice:
    """The choice among `count` rows, which are numbered in the order in which they are decided.

    Of each close pair, either `listed` has the pair, or both rows go through `decide_unlisted`.
    """

    def __init__(self, count: int, metric: Metric, threshold: float, listed: Edges) -> None:
        self._metric, self._threshold, self._listed = metric, threshold, _in_order(listed)
        self._keepers, self._distances = np.arange(count), np.zeros(count)
        self.kept: Block | None = None
        """The unlisted rows that have been kept."""
        self._kept_numbers = np.arange(0)

    def decide_unlisted(self, numbers: Array, rows: Block) -> None:
        """Decide embedded rows by comparing them with the unlisted rows that were kept. Their `numbers` must ascend."""
        for first in range(0, len(numbers), _BATCH_ROWS):
            batch = slice(first, first + _BATCH_ROWS)
            self._decide_batch(numbers[batch], part(rows, batch))

    def finish(self) -> tuple[Array, Array]:
        """Return, for each row, the kept row that it duplicates or else itself, and the distance to that."""
        _drop(*self._listed, self._keepers, self._distances)
        return self._keepers, self._distances

    def _decide_batch(self, numbers: Array, rows: Block) -> None:
        n_due = np.searchsorted(self._listed.targets, numbers[-1], "right")
        pairs, self._listed = [self._listed.at(slice(n_due))], self._listed.at(slice(n_due, None))
        if self.kept is not None:
            distances, nearest = nearest_among(self._metric, rows, self.kept)
            is_close = distances <= self._threshold
            pairs.append(Edges(self._kept_numbers[nearest[is_close]], numbers[is_close], distances[is_close]))
            numbers, rows = numbers[~is_close], part(rows, np.flatnonzero(~is_close))
        for own, others, distances in pairs_within(self._metric, rows, rows, self._threshold) if len(numbers) else ():
            pairs.append(Edges(numbers[own], numbers[others], distances).at(np.flatnonzero(own < others)))
        _drop(*_in_order(Edges.joined(pairs)), self._keepers, self._distances)
        if len(new := np.flatnonzero(self._keepers[numbers] == numbers)):
            self.kept = part(rows, new) if self.kept is None else join([self.kept, part(rows, new)])
            self._kept_numbers = np.append(self._kept_numbers, numbers[new])


def nearest_among(metric: Metric, rows: Block, others: Block) -> Neighbours:
    """Return each embedded row's distance to the nearest of the `others`, and which that is."""
    search = NeighbourSearch(metric, rows, 1)
    search.update(others, 0)
    return Neighbours(*(column[:, 0] for column in search.finish()))


def _in_order(pairs: Edges) -> Edges:
    """Make the later row of each pair its target, and sort the pairs by that and then by their length."""
    earlier, later = (pick(pairs.sources, pairs.targets, dtype=np.int64) for pick in (np.minimum, np.maximum))
    return Edges(earlier, later, pairs.lengths.astype(np.float64)).at(np.lexsort((earlier, pairs.lengths, later)))


@kernel
def _drop(earlier: Array, later: Array, lengths: Array, keepers: Array, distances: Array) -> None:
    """Drop the later row of each pair whose rows are both still kept. The pairs are sorted by their later rows."""
    for pair in range(len(earlier)):
        if keepers[earlier[pair]] == earlier[pair] and keepers[later[pair]] == later[pair]:
            keepers[later[pair]], distances[later[pair]] = earlier[pair], lengths[pair]
