"""Tells which rows of the files to label are new, which are corrections, and which have only been rewritten."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.source import TableChanges
from bigclust.core.summary import part
from bigclust.io.locations import Location
from bigclust.pipeline.changes.fingerprints import COLUMN_GROUP_MASKS, FingerprintFile, read_fingerprints
from bigclust.pipeline.changes.matching import Matches, Stretch, match_rows

NEW, CORRECTED, REWRITTEN = range(3)
_MIN_DISTINCT_SHARE = 0.99  # With more repeated rows than this leaves, a new row may well equal an old one by chance.
_MIN_FOUND_SHARE = 0.05  # This is five times what those chance matches could give.
_MIN_ROWS_TO_COMPARE_COLUMNS = 8  # Their 4-bit hashes then agree by chance once in four billion times.


class RowKinds(NamedTuple):
    """The kind of each row to label. Any row that is not mentioned is new."""

    rewritten_files: Collection[str] = ()
    mixed: Mapping[tuple[str, int], bytes] = {}
    """By file and first row, the compressed kinds of a stretch of rows."""

    def of(self, block: Block) -> Array:
        kinds, first = np.full(block.n_rows, NEW, np.uint8), 0
        for file, rows in block.runs:
            if file in self.rewritten_files:
                kinds[first : first + len(rows)] = REWRITTEN
            elif packed := self.mixed.get((file, rows[0])):
                kinds[first : first + len(rows)] = _unpacked(packed)
            first += len(rows)
        return kinds

    def new_rows(self, block: Block) -> Block:
        return part(block, np.flatnonzero(self.of(block) == NEW))


def classify_rows(
    engine: Engine, old: Sequence[Stretch], stage: Location, written: Sequence[FingerprintFile], log: TableChanges
) -> dict[tuple[str, int], bytes]:
    """Compare the rows of new and changed files with the `old` ones that have left. Return `RowKinds.mixed`."""
    # Where rows are alike, those of a rewritten file have the first claim to be the old ones.
    written = sorted(written, key=lambda own: own.file in log.appended)
    new = [Stretch(own.file, stage / own.name, own.n_rows) for own in written]
    is_logged = np.array([stretch.file in log.rewritten for stretch in old])
    new_names = {stretch.file for stretch in new}
    is_known = is_logged | [stretch.file in new_names for stretch in old]
    matches = match_rows(engine, old, new, is_known)
    is_source = is_known | _were_rewritten(old, new, matches)
    old_rows, items, seen = _OldRows.of(old), [], Counter[str]()
    for number, stretch in enumerate(new):
        items.append((number, stretch, seen[stretch.file], stretch.file in log.appended))
        seen[stretch.file] += stretch.n_rows
    packed = engine.map(partial(_classify, matches, old_rows, is_source, is_logged), items)
    if log.n_inserted is not None:
        _limit_new_rows(packed, [stretch.file in log.appended for stretch in new], log.n_inserted)
    return {(own.file, own.first_row): kinds for own, kinds in zip(written, packed, strict=True)}


def _were_rewritten(old: Sequence[Stretch], new: Sequence[Stretch], matches: Matches) -> Array:
    """Mark the stretches of the files that live on in others, as opposed to those that have expired."""
    files = np.unique([stretch.file for stretch in old], return_inverse=True)[1]
    lengths = np.array([stretch.n_rows for stretch in old])
    if matches.n_matched.sum() == lengths.sum() == sum(stretch.n_rows for stretch in new):
        return np.ones(len(old), bool)
    is_often_found = np.bincount(files, matches.n_matched) >= _MIN_FOUND_SHARE * np.bincount(files, lengths)
    is_distinct = matches.n_distinct >= _MIN_DISTINCT_SHARE * lengths.sum()
    return ((np.bincount(files, matches.is_found_in_order) > 0) | (is_often_found & is_distinct))[files]


class _OldRows(NamedTuple):
    stretches: Sequence[Stretch]
    starts: Array
    """The number of each stretch's first row, followed by the total."""
    by_file: Mapping[str, list[int]]
    file_starts: Array

    @staticmethod
    def of(stretches: Sequence[Stretch]) -> "_OldRows":
        starts, by_file = np.cumsum([0, *(stretch.n_rows for stretch in stretches)]), defaultdict(list)
        for number, stretch in enumerate(stretches):
            by_file[stretch.file].append(number)
        return _OldRows(stretches, starts, dict(by_file), starts[[*(own[0] for own in by_file.values()), -1]])

    def at(self, file: str, first: int, count: int) -> Array:
        """Return the fingerprints that a file had at these positions, as far as it reached."""
        pieces, own = [np.empty(0, np.uint64)], self.by_file.get(file, [])
        for number in own:
            start = self.starts[number] - self.starts[own[0]]
            if start < first + count and first < start + self.stretches[number].n_rows:
                values = read_fingerprints(self.stretches[number].fingerprints)
                pieces.append(values[max(first - start, 0) : first + count - start])
        return np.concatenate(pieces)


def _classify(
    matches: Matches, old: _OldRows, is_source: Array, is_logged: Array, item: tuple[int, Stretch, int, bool]
) -> bytes:
    number, stretch, first, is_appended = item
    values = read_fingerprints(stretch.fingerprints)
    sources = matches.sources(number, values)
    may_be_source = is_source & ~is_logged if is_appended else is_source
    sources[~np.append(may_be_source, False)[np.searchsorted(old.starts, sources, "right") - 1]] = -1
    kinds = np.where(sources < 0, NEW, REWRITTEN).astype(np.uint8)
    if not is_appended:
        kinds[_replace_old_rows(sources, old.file_starts)] = CORRECTED
        earlier = old.at(stretch.file, first, len(values))
        unknown = np.flatnonzero(kinds[: len(earlier)] == NEW)
        if _agree_in_some_columns(values[unknown], earlier[unknown]):
            kinds[unknown] = CORRECTED
    return zlib.compress(kinds.tobytes(), 1)


def _replace_old_rows(sources: Array, file_starts: Array) -> Array:
    """Mark the runs of unknown rows that stand exactly where as many old rows stood, as `diff` would."""
    found = np.flatnonzero(sources >= 0)
    if not len(found):
        return np.zeros(len(sources), bool)
    shifts = sources[found] - found
    is_first, is_last = np.isin([shifts[0], shifts[-1] + len(sources)], file_starts)
    is_replaced = np.concatenate([[is_first], shifts[1:] == shifts[:-1], [is_last]])
    return (sources < 0) & is_replaced[np.cumsum(sources >= 0)]


def _agree_in_some_columns(now: Array, before: Array) -> bool:
    """Return whether the rows are the same in a group of columns whose values vary."""
    groups = ((now & np.uint64(mask), before & np.uint64(mask)) for mask in COLUMN_GROUP_MASKS)
    is_long_enough = len(now) >= _MIN_ROWS_TO_COMPARE_COLUMNS
    return is_long_enough and any((left == right).all() and (left != left[0]).any() for left, right in groups)


def _limit_new_rows(packed: list[bytes], is_appended: Sequence[bool], n_inserted: int) -> None:
    """Take unknown rows for corrections, once as many as the log reports inserted have been found. Later ones win."""
    for number in reversed(range(len(packed))):
        kinds = _unpacked(packed[number]).copy()
        unknown = np.flatnonzero(kinds == NEW)
        if not is_appended[number] and len(unknown) > n_inserted:
            kinds[unknown[: len(unknown) - n_inserted]] = CORRECTED
            packed[number] = zlib.compress(kinds.tobytes(), 1)
        n_inserted = max(0, n_inserted - len(unknown))


def _unpacked(packed: bytes) -> Array:
    return np.frombuffer(zlib.decompress(packed), np.uint8)
