"""Tells which rows of the files to label are new, which are corrections, and which have only been rewritten."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import combinations, compress
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine
from bigclust.core.rows import part
from bigclust.core.source import TableChanges
from bigclust.io.locations import Location
from bigclust.pipeline.changes.fingerprints import COLUMN_GROUP_MASKS, THIRD_BITS, FingerprintFile, Stretch
from bigclust.pipeline.changes.matching import Matches, match_rows
from bigclust.pipeline.changes.partitions import date_of, folder_of, is_dated

NEW, CORRECTED, REWRITTEN = range(3)
_MIN_DISTINCT_SHARE = 0.99  # With more repeated rows than this leaves, a new row may well equal an old one by chance.
_MAX_DELETED_BESIDE = 8  # How many deleted rows may stand between a corrected row and the last one found.
_MIN_FOUND_SHARE = 0.05  # This is five times what those chance matches could give.
_MIN_DISTINCT_PARTS = 0.9  # Where parts of rows repeat more than this leaves, their chance matches cannot be estimated.
_MIN_TIMES_CHANCE, _MAX_PROBABILITY = 5, 1e-3
_MIN_ROWS_TO_COMPARE_COLUMNS = 8  # Their 4-bit hashes then agree by chance once in four billion times.
_MIN_ROWS_TO_COMPARE_COUNTS = 24  # Their hashes' counts then agree by chance about once in a hundred million times.
_MIN_DISTINCT_HASHES = 8  # Columns with fewer values could have the same counts by design.


class RowKinds(NamedTuple):
    """The kind of each row to label. Any row that is not mentioned is new."""

    rewritten_files: Collection[str] = ()
    mixed: Mapping[tuple[str, int], bytes] = {}
    """By file and first row, the compressed kinds of a stretch of rows."""
    corrected_files: Collection[str] = ()

    def of(self, block: Block) -> Array:
        kinds, first = np.full(block.n_rows, NEW, np.uint8), 0
        for file, rows in block.runs:
            if file in self.rewritten_files:
                kinds[first : first + len(rows)] = REWRITTEN
            elif file in self.corrected_files:
                kinds[first : first + len(rows)] = CORRECTED
            elif packed := self.mixed.get((file, rows[0])):
                kinds[first : first + len(rows)] = _unpacked(packed)
            first += len(rows)
        return kinds

    def folders_with_corrections(self) -> set[str]:
        return {folder_of(file) for (file, _), packed in self.mixed.items() if CORRECTED in _unpacked(packed)}

    def new_rows(self, block: Block) -> Block:
        return part(block, np.flatnonzero(self.of(block) == NEW))


def classify_rows(
    engine: Engine,
    old: Sequence[Stretch],
    stage: Location,
    written: Sequence[FingerprintFile],
    log: TableChanges,
    aged_out: Collection[str],
) -> dict[tuple[str, int], bytes]:
    """Compare the rows of new and changed files with the `old` ones that have left. Return `RowKinds.mixed`."""
    # Where rows are alike, those of a rewritten file have the first claim to be the old ones.
    written = sorted(written, key=lambda own: own.file in log.appended)
    new = [Stretch(own.file, stage / own.name, own.n_rows) for own in written]
    is_logged = np.array([stretch.file in log.rewritten for stretch in old])
    new_names = {stretch.file for stretch in new}
    is_known = is_logged | [stretch.file in new_names for stretch in old]
    matches = match_rows(engine, old, new, is_known, Stretch.fingerprints)
    is_source = is_known | _were_rewritten(old, new, matches, aged_out)
    old_rows, items, seen = _OldRows.of(old), [], Counter[str]()
    for number, stretch in enumerate(new):
        items.append((number, stretch, seen[stretch.file], stretch.file in log.appended))
        seen[stretch.file] += stretch.n_rows
    packed = engine.map(partial(_classify, matches, old_rows, is_source, is_logged), items)
    if any(NEW in _unpacked(kinds) for kinds in packed):
        is_replaced = is_source | _share_a_dated_folder(old, new)
        replaced = list(compress(old, is_replaced))
        packed = _correct_by_ids(engine, replaced, new, packed)
        packed = _correct_by_counts(replaced, new, packed, log.appended)
        has_lost_rows = matches.n_matched < [stretch.n_rows for stretch in old]
        # Two thirds of a row are evidence enough that an undated file has been replaced. One third is not.
        for n_thirds, is_chosen in (2, is_replaced | [not is_dated(one.file) for one in old]), (1, is_replaced):
            for thirds in combinations(range(3), n_thirds) if (is_chosen & has_lost_rows).any() else ():
                packed = _correct_by_columns(engine, list(compress(old, is_chosen)), new, packed, thirds)
    if log.n_inserted is not None:
        _limit_new_rows(packed, [stretch.file in log.appended for stretch in new], log.n_inserted)
    return {(own.file, own.first_row): kinds for own, kinds in zip(written, packed, strict=True)}


def _share_a_dated_folder(stretches: Sequence[Stretch], others: Sequence[Stretch]) -> Array:
    folders = {folder_of(other.file) for other in others if date_of(other.file)}
    return np.array([folder_of(stretch.file) in folders for stretch in stretches])


def _correct_by_ids(engine: Engine, old: Sequence[Stretch], new: Sequence[Stretch], packed: list[bytes]) -> list[bytes]:
    """Take an unknown row for a correction if it has the ids of an old one, provided that ids tell rows apart."""
    old = [stretch for stretch in old if len(stretch.id_hashes())] if len(new[0].id_hashes()) else []
    if not old:
        return packed
    matches = match_rows(engine, old, new, np.ones(len(old), bool), Stretch.id_hashes)
    if matches.n_distinct + matches.n_distinct_new < sum(stretch.n_rows for stretch in (*old, *new)):
        return packed
    return [
        _corrected(kinds, matches.sources(number, stretch.id_hashes()) >= 0)
        for number, (stretch, kinds) in enumerate(zip(new, packed, strict=True))
    ]


def _correct_by_columns(
    engine: Engine, old: Sequence[Stretch], new: Sequence[Stretch], packed: list[bytes], thirds: Sequence[int]
) -> list[bytes]:
    """Take an unknown row for a correction if it equals a lost one in these thirds of the columns.

    Those columns must tell rows apart. The known rows are matched first, so that only the lost ones are left.
    """
    n_old = sum(stretch.n_rows for stretch in old)
    are_hashes_too_short = n_old > 2 * (1 - _MIN_DISTINCT_PARTS) * 2 ** (THIRD_BITS * len(thirds))
    if are_hashes_too_short or not any(NEW in _unpacked(kinds) for kinds in packed):
        return packed
    read = methodcaller("partial_hashes", thirds)
    parts = [_Part(*pair, is_unknown) for is_unknown in (False, True) for pair in zip(new, packed, strict=True)]
    matches = match_rows(engine, old, parts, np.ones(len(old), bool), read)
    if matches.n_distinct < _MIN_DISTINCT_PARTS * n_old:
        return packed
    unknown, corrected, n_found = parts[len(new) :], [], 0
    for number, own in enumerate(unknown, len(new)):
        is_found = own.mask()
        is_found[own.mask()] = matches.sources(number, read(own)) >= 0
        corrected.append(_corrected(own.packed, is_found))
        n_found += int(is_found.sum())
    # A new row equals a lost one by chance about as often as the old rows equal one another. That none of them do
    # does not rule it out, so one more pair is counted.
    n_lost, chance = n_old - matches.n_matched.sum() + n_found, 2 * (n_old - matches.n_distinct + 1) / n_old**2
    return corrected if _is_beyond_chance(n_found, chance * n_lost * sum(own.n_rows for own in unknown)) else packed


def _is_beyond_chance(count: int, expected: float) -> bool:
    """Return whether `count` is several times what is expected, and improbable under a Poisson distribution."""
    if not count > _MIN_TIMES_CHANCE * expected:
        return False
    return count * math.log(expected) - math.lgamma(count + 1) < math.log(_MAX_PROBABILITY)


class _Part(NamedTuple):
    """The unknown rows of a new stretch, or else the others."""

    stretch: Stretch
    packed: bytes
    is_unknown: bool

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.mask()))

    def mask(self) -> Array:
        return (_unpacked(self.packed) == NEW) == self.is_unknown

    def partial_hashes(self, thirds: Sequence[int]) -> Array:
        return self.stretch.partial_hashes(thirds)[self.mask()]


def _correct_by_counts(
    old: Sequence[Stretch], new: Sequence[Stretch], packed: list[bytes], appended: Collection[str]
) -> list[bytes]:
    """Take a folder's unknown rows for corrections if a group of its columns has the same values, in any order."""
    surplus, unknown = (defaultdict[str, Array](lambda: np.zeros((4, 16), np.int64)) for _ in range(2))
    may_replace = _share_a_dated_folder(new, old) | [stretch.file not in appended for stretch in new]
    for stretch, kinds in compress(zip(new, packed, strict=True), may_replace):
        surplus[folder_of(stretch.file)] += _hash_counts(values := stretch.fingerprints())
        unknown[folder_of(stretch.file)] += _hash_counts(values[_unpacked(kinds) == NEW])
    for stretch in old:
        surplus[folder_of(stretch.file)] -= _hash_counts(stretch.fingerprints())
    corrected = {
        folder
        for folder, counts in unknown.items()
        if counts[0].sum() >= _MIN_ROWS_TO_COMPARE_COUNTS
        and (~surplus[folder].any(axis=1) & (np.count_nonzero(counts, axis=1) >= _MIN_DISTINCT_HASHES)).any()
    }
    return [
        _corrected(kinds, may and folder_of(stretch.file) in corrected)
        for stretch, kinds, may in zip(new, packed, may_replace, strict=True)
    ]


def _hash_counts(fingerprints: Array) -> Array:
    """For each group of columns, count the rows that have each of its 16 hashes."""
    hashes = ((fingerprints & mask) // (mask // 0xF) for mask in COLUMN_GROUP_MASKS)
    return np.array([np.bincount(own.astype(np.intp), minlength=16) for own in hashes])


def _corrected(packed: bytes, is_known: Array | bool) -> bytes:
    kinds = _unpacked(packed).copy()
    kinds[(kinds == NEW) & is_known] = CORRECTED
    return zlib.compress(kinds.tobytes(), 1)


def _were_rewritten(
    old: Sequence[Stretch], new: Sequence[Stretch], matches: Matches, aged_out: Collection[str]
) -> Array:
    """Mark the stretches of the files that live on in others, as opposed to those that have expired."""
    files = np.unique([stretch.file for stretch in old], return_inverse=True)[1]
    lengths = np.array([stretch.n_rows for stretch in old])
    if matches.n_matched.sum() == lengths.sum() == sum(stretch.n_rows for stretch in new):
        return np.ones(len(old), bool)
    is_often_found = np.bincount(files, matches.n_matched) >= _MIN_FOUND_SHARE * np.bincount(files, lengths)
    is_distinct = matches.n_distinct >= _MIN_DISTINCT_SHARE * lengths.sum()
    lives_on = (np.bincount(files, matches.is_found_in_order) > 0) | (is_often_found & is_distinct)
    return lives_on[files] & [stretch.file not in aged_out for stretch in old]


class _OldRows(NamedTuple):
    stretches: Sequence[Stretch]
    starts: Array
    """The number of each stretch's first row, followed by the total."""
    spans: Mapping[str, tuple[int, int]]
    """The number of each file's first row, and of the one after its last."""

    @staticmethod
    def of(stretches: Sequence[Stretch]) -> "_OldRows":
        starts, spans = np.cumsum([0, *(stretch.n_rows for stretch in stretches)]), dict[str, tuple[int, int]]()
        for stretch, start in zip(stretches, starts.tolist(), strict=False):
            spans[stretch.file] = spans.get(stretch.file, [start])[0], start + stretch.n_rows
        return _OldRows(stretches, starts, spans)

    def take(self, numbers: Array) -> Array:
        """Return the fingerprints of some old rows."""
        values, stretches = np.empty(len(numbers), np.uint64), np.searchsorted(self.starts, numbers, "right") - 1
        for number in np.unique(stretches):
            own = stretches == number
            values[own] = self.stretches[number].fingerprints()[numbers[own] - self.starts[number]]
        return values

    def at(self, file: str, first: int, count: int) -> Array:
        """Return the fingerprints that a file had at these positions, as far as it reached."""
        start, stop = self.spans.get(file, (0, 0))
        return self.take(np.arange(start + first, min(start + first + count, stop)))


def _classify(
    matches: Matches, old: _OldRows, is_source: Array, is_logged: Array, item: tuple[int, Stretch, int, bool]
) -> bytes:
    number, stretch, first, is_appended = item
    values = stretch.fingerprints()
    sources = matches.sources(number, values)
    may_be_source = is_source & ~is_logged if is_appended else is_source
    sources[~np.append(may_be_source, False)[np.searchsorted(old.starts, sources, "right") - 1]] = -1
    kinds = np.where(sources < 0, NEW, REWRITTEN).astype(np.uint8)
    if not is_appended:
        kinds[_corrections(values, sources, old)] = CORRECTED
        earlier = old.at(stretch.file, first, len(values))
        unknown = np.flatnonzero(kinds[: len(earlier)] == NEW)
        if _agree_in_some_columns(values[unknown], earlier[unknown]):
            kinds[unknown] = CORRECTED
    return zlib.compress(kinds.tobytes(), 1)


def _corrections(values: Array, sources: Array, old: _OldRows) -> Array:
    """Return the unknown rows that stand where old rows stood, as `diff` would, if the file has kept its order.

    A run of them must be as long as the gap that it fills, or else each must resemble an old row of that gap.
    """
    found, unknown = np.flatnonzero(sources >= 0), np.flatnonzero(sources < 0)
    if 2 * np.count_nonzero(np.diff(sources[found]) == 1) < len(found) - 1 or not len(found):
        return unknown[:0]
    anchors, borders = sources[found], np.unique(list(old.spans.values()))
    files = np.searchsorted(borders, anchors, "right")
    # Gap i lies before found row i. It ends with the old file, unless the next row found comes sooner.
    firsts, stops = np.append(borders[files[0] - 1], anchors + 1), np.append(anchors[0], borders[files])
    follows = (anchors[1:] > anchors[:-1]) & (files[1:] <= files[:-1] + 1)
    stops[1:-1][follows] = anchors[1:][follows]
    gaps, places = np.searchsorted(found, unknown), np.concatenate([[-1], found, [len(sources)]])
    is_corrected = (np.diff(places) - 1 == stops - firsts)[gaps]
    for n_deleted in range(_MAX_DELETED_BESIDE):
        candidates = firsts[gaps] + (unknown - places[gaps] - 1) + n_deleted
        rows = np.flatnonzero(~is_corrected & (candidates < stops[gaps]))
        differences = values[unknown[rows]] ^ old.take(candidates[rows])
        is_corrected[rows] = sum(differences & np.uint64(mask) != 0 for mask in COLUMN_GROUP_MASKS) <= 1
    return unknown[is_corrected]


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
