"""Brings each group's rows together by one shuffle, and takes their labels back to the blocks that they came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import NO_MEMO, Array, Block, consecutive_slices, grouped
from bigclust.core.blocks import Blocks, block_rows, even_ranges
from bigclust.core.engine import Engine, collect
from bigclust.core.rows import join, part
from bigclust.core.shuffle import Shuffled, ShuffleStore
from bigclust.groups.keys import KeyCounts, Keys
from bigclust.io.columns.types import from_numpy
from bigclust.simd.jit import frozen, kernel
from bigclust.simd.vector import at, prefetch, store

_MIN_PARTITIONS = 32  # Chosen so that a small input of slow fits still occupies many cores.
_AHEAD = 16  # How many rows ahead to prefetch. It is a heuristic.
_BYTES_BESIDE_ROW = 24  # Its weight, its group and its position, and a label.


class Rows(NamedTuple):
    block: Block
    positions: Array
    """Where they are in the input, in ascending order."""


@dataclass(frozen=True)
class PartitionPiece:
    """The rows that one block sends to one partition. They are copied out of it only if they leave the process."""

    source: Block
    rows: Array
    groups: Array
    positions: Array | None = None

    def cut(self, which: Array | slice = slice(None)) -> Rows:
        return Rows(part(self.source, self.rows[which]), self.input_positions[which])

    @property
    def input_positions(self) -> Array:
        return self.rows + np.int64(self.source.start) if self.positions is None else self.positions

    def __reduce__(self) -> Any:
        block, positions = self.cut()
        return PartitionPiece, (block, np.arange(block.n_rows, dtype=np.int32), self.groups, positions)


class Exchange(NamedTuple):
    """Shuffled rows. Each partition holds a range of groups, and a group too large for one block is alone in its."""

    shuffled: Shuffled
    firsts: Array
    """The first group of each partition, followed by the number of groups."""
    most_rows: int
    """The size of a block."""

    @staticmethod
    def of(engine: Engine, raw: Blocks, by: Sequence[str], counts: KeyCounts) -> "Exchange":
        row_bytes, n_rows = raw.row_bytes + 4 * len(raw.text_names) + _BYTES_BESIDE_ROW, int(counts.n_rows.sum())
        most_rows = block_rows(row_bytes)
        firsts = _first_groups(counts.n_rows, min(most_rows, -(-n_rows // _MIN_PARTITIONS)))
        split = partial(_split, by, counts.keys, firsts)
        return Exchange(engine.shuffle(raw, split, n_rows * row_bytes, "Gathering the groups"), firsts, most_rows)

    def groups(self, partition: int) -> range:
        return range(*self.firsts[partition : partition + 2])

    def gather(self, partition: int, bounds: Array) -> tuple[Rows, Array]:
        """Return a partition's rows, with their block sorted by group, and the place there of each of the positions.

        `bounds` holds where each group is to start, and then the number of rows.
        """
        pieces: list[PartitionPiece] = [piece for piece in self.shuffled.pieces(partition) if piece]
        first, places, cursors = pieces[0].source, np.empty(bounds[-1], np.int32), bounds.copy()
        x = np.empty((len(places), first.x.shape[1]), first.x.dtype)
        for piece, span in zip(pieces, consecutive_slices(len(piece.rows) for piece in pieces), strict=True):
            groups = piece.groups - np.int32(self.firsts[partition])
            _distribute(frozen(piece.source.x), frozen(piece.rows), groups, cursors, x, places[span])
        block = join(
            [part(piece.source._replace(x=np.empty((piece.source.n_rows, 0))), piece.rows) for piece in pieces]
        )
        if block.weights is not None or block.text or block.known:
            order = np.empty_like(places)
            order[places] = np.arange(len(places))
            block = part(block, order)
        return Rows(block._replace(x=x), np.concatenate([piece.input_positions for piece in pieces])), places

    def runs(self, group: int, counts: Array) -> Iterator[tuple[range, Callable[[], Rows]]]:
        """Yield runs of one group's rows, of which each of the input's blocks has `counts`, and what loads each.

        Where they are cut depends only on the group's size, and so not on the other groups.
        """
        partition, ends = int(self.firsts.searchsorted(group, "right")) - 1, np.cumsum(counts)
        for rows in even_ranges(int(ends[-1]), self.most_rows):
            first, last = ends.searchsorted([rows.start, rows.stop - 1], "right")
            some = self.shuffled._replace(starts=[self.shuffled.starts[n] for n in range(first, last + 1) if counts[n]])
            skipped = rows.start - (ends[first] - counts[first])
            yield rows, partial(_load, some, partition, group, slice(skipped, skipped + len(rows)))


class LabelEntry(NamedTuple):
    """Names the labels that one task has put in a store, as a value for each of some of the input's blocks."""

    name: tuple[str, int]
    blocks: range


class TrainingLabels(NamedTuple):
    """The labels that the groups' own fits gave, which can depend on more than the row."""

    store: ShuffleStore
    starts: Array
    """The first row of each of the input's blocks."""
    entries: Sequence[LabelEntry] = ()

    def put(self, name: tuple[str, int], positions: Array, labels: Mapping[str, Array]) -> LabelEntry:
        """Store the labels of the rows at the ascending `positions`."""
        blocks = self._blocks_between(positions[0], positions[-1])
        cuts = [*positions.searchsorted(self.starts[blocks]), len(positions)]
        columns = {"": positions, **labels}
        self.store.put(name, *({key: values[a:b] for key, values in columns.items()} for a, b in pairwise(cuts)))
        return LabelEntry(name, blocks)

    def fill(self, block: Block, labels: Mapping[str, Array]) -> None:
        """Write the labels of a block of the input, however it is cut, into `labels`."""
        ends = block.start, block.start + block.n_rows
        for number in self._blocks_between(ends[0], ends[1] - 1):
            for name, blocks in (entry for entry in self.entries if number in entry.blocks):
                piece = self.store.get(name, number - blocks.start)
                own = slice(*piece[""].searchsorted(ends))
                for key in labels.keys() & piece.keys():
                    labels[key][piece[""][own] - block.start] = piece[key][own]

    def _blocks_between(self, first_row: int, last_row: int) -> range:
        first, last = self.starts.searchsorted([first_row, last_row], "right")
        return range(first - 1, last)


def count_keys(by: Sequence[str], block: Block) -> KeyCounts:
    return KeyCounts.of(*Keys.of(block.ids, by))


def groups_of(by: Sequence[str], keys: Keys, block: Block) -> Array:
    """Return each row's position in `keys`, or -1."""
    own, codes = Keys.of(block.ids, by)
    return np.append(keys.positions_of(own), np.int32(-1)).take(codes)


def count_others(by: Sequence[str], block: Block, groups: Array) -> KeyCounts:
    """Count the keys of the rows that are in none of the `groups`."""
    return KeyCounts.of(*Keys.of(block.ids.take(from_numpy(np.flatnonzero(groups < 0))), by))


def rows_by_block(engine: Engine, raw: Blocks, by: Sequence[str], keys: Keys) -> Array:
    """Count the rows that have each of a few keys in each block. The result has a row for each key."""
    return np.array(collect(engine, raw, _count_among, (by, keys), "Locating the large groups")).T


def _count_among(state: tuple[Sequence[str], Keys], block: Block) -> Array:
    return KeyCounts.of(state[1], groups_of(*state, block)).n_rows


def _first_groups(n_rows: Array, most_rows: int) -> Array:
    firsts, ends = [0], np.append(0, np.cumsum(n_rows))
    while (first := firsts[-1]) < len(n_rows):
        firsts.append(max(int(ends.searchsorted(ends[first] + most_rows, "right")) - 1, first + 1))
    return np.array(firsts)


def _split(by: Sequence[str], keys: Keys, firsts: Array, block: Block) -> list[PartitionPiece | None]:
    groups, count, source = groups_of(by, keys, block), len(firsts) - 1, block._replace(ids=None, memo=NO_MEMO)
    partitions = np.append(np.arange(count).repeat(np.diff(firsts)), count).astype(np.min_scalar_type(count))
    members = grouped(np.arange(block.n_rows, dtype=np.int32), partitions.take(groups), count + 1)[:-1]
    return [PartitionPiece(source, rows, groups.take(rows)) if len(rows) else None for rows in members]


def _load(shuffled: Shuffled, partition: int, group: int, rows: slice) -> Rows:
    pieces = (piece.cut(np.flatnonzero(piece.groups == group)) for piece in shuffled.pieces(partition))
    blocks, positions = zip(*pieces, strict=True)
    return Rows(part(join(blocks), np.arange(rows.start, rows.stop)), np.concatenate(positions)[rows].copy())


@kernel
def _distribute(x: Array, rows: Array, groups: Array, cursors: Array, out: Array, places: Array) -> None:
    """Copy each of `x[rows]` to the next free row of its group in `out`, and note that place."""
    width = x.shape[1]
    for number in range(len(rows)):
        prefetch(x, at(rows, min(number + _AHEAD, len(rows) - 1)) * width)
        source, place = at(rows, number) * width, at(cursors, at(groups, number))
        store(cursors, at(groups, number), place + 1)
        store(places, number, place)
        for column in range(width):
            store(out, place * width + column, at(x, source + column))
