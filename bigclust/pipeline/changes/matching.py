"""Finds the rows of removed files again in new ones: a hash join of their fingerprints, in bounded memory."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from bigclust.core.block import Array, grouped
from bigclust.core.engine import Engine
from bigclust.core.shuffle import ShuffleStore

_ROWS_PER_PARTITION = 2**20  # Joining this many takes some 60 MB.
_LARGE_PRIME = 2**31 - 1  # The remainder depends on every bit of a hash, of which some may be masked.
_RUN_LENGTH = 16  # So many rows in the same order are no accident, even among very few distinct ones.
_Read = Callable[[Any], Array]


class _Rows(Protocol):
    @property
    def n_rows(self) -> int: ...


class Matches(NamedTuple):
    """Pairs of equal rows, in which no row takes part twice. Old rows are numbered through all the old stretches."""

    store: ShuffleStore
    n_partitions: int
    n_matched: Array
    """For each old stretch, how many of its rows were found."""
    is_found_in_order: Array
    """For each old stretch, whether its first rows follow one another in a new one too."""
    n_distinct: int
    """The number of distinct old rows."""
    n_distinct_new: int

    def sources(self, number: int, fingerprints: Array) -> Array:
        """Return, for each row of a new stretch, the number of the old row that it equals, or -1."""
        sources = np.empty(len(fingerprints), np.int64)
        for partition, rows in enumerate(_partitioned(fingerprints, self.n_partitions)):
            sources[rows] = self.store.get(("sources", partition), number)
        return sources


def match_rows(engine: Engine, old: Sequence[_Rows], new: Sequence[_Rows], is_preferred: Array, read: _Read) -> Matches:
    """Pair rows of equal hash, in order. Old stretches that are preferred, or found in order, are used up first."""
    n_rows = sum(stretch.n_rows for stretch in (*old, *new))
    store, n_partitions = engine.new_store(20 * n_rows), 1 + n_rows // _ROWS_PER_PARTITION
    starts = list(accumulate((stretch.n_rows for stretch in old), initial=0))
    items = [(number, stretch, starts[number]) for number, stretch in enumerate(old)]
    first_runs = np.array(
        engine.map(partial(_scatter_old, read, store, n_partitions), items, writes=[store]), np.uint64
    )
    scatter = partial(_scatter_new, read, store, n_partitions, np.unique(first_runs[first_runs > 0]))
    is_found = np.isin(first_runs, np.concatenate(engine.map(scatter, list(enumerate(new)), writes=[store])))
    order = np.argsort(~(is_preferred | is_found), kind="stable").tolist()
    join = partial(_join, store, order, np.array(starts), len(new))
    counts = engine.map(join, range(n_partitions), "Matching rewritten rows", [store])
    n_matched, n_distinct, n_distinct_new = map(sum, zip(*counts, strict=True))
    return Matches(store, n_partitions, np.asarray(n_matched), is_found, n_distinct, n_distinct_new)


def _partitioned(fingerprints: Array, n_partitions: int) -> list[Array]:
    partitions = (fingerprints % _LARGE_PRIME % n_partitions).astype(np.int64)
    return grouped(np.arange(len(fingerprints)), partitions, n_partitions)


def _run_hashes(fingerprints: Array) -> Array:
    """Hash every run of `_RUN_LENGTH` rows, as a polynomial modulo 2 ** 64."""
    count = max(0, len(fingerprints) - _RUN_LENGTH + 1)
    hashes = np.zeros(count, np.uint64)
    for offset in range(_RUN_LENGTH):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += fingerprints[offset : offset + count]
    return hashes


def _scatter_old(read: _Read, store: ShuffleStore, n_partitions: int, item: tuple[int, _Rows, int]) -> int:
    """Return the hash of the stretch's first run of rows, or 0 if it is too short."""
    number, stretch, start = item
    values = read(stretch)
    store.put(("old", number), *((values[rows], start + rows) for rows in _partitioned(values, n_partitions)))
    return int(_run_hashes(values[:_RUN_LENGTH]).sum())


def _scatter_new(
    read: _Read, store: ShuffleStore, n_partitions: int, first_runs: Array, item: tuple[int, _Rows]
) -> Array:
    """Return those of `first_runs` that occur in the stretch."""
    number, stretch = item
    values = read(stretch)
    store.put(("new", number), *(values[rows] for rows in _partitioned(values, n_partitions)))
    return first_runs[np.isin(first_runs, _run_hashes(values))]


def _join(store: ShuffleStore, order: list[int], starts: Array, n_new: int, partition: int) -> tuple[Array, int, int]:
    """Pair the i-th new copy of each row with its i-th old copy. Return this partition's share of the counts."""
    old, numbers = map(np.concatenate, zip(*(store.get(("old", n), partition) for n in order), strict=True))
    by_value = np.argsort(old, kind="stable")
    old, numbers = old[by_value], np.append(numbers[by_value], -1)
    pieces = [store.get(("new", number), partition) for number in range(n_new)]
    by_value = np.argsort(new := np.concatenate(pieces), kind="stable")
    new = new[by_value]
    places = np.searchsorted(old, new) + np.arange(len(new)) - np.searchsorted(new, new)
    sources = np.empty(len(new), np.int64)
    sources[by_value] = numbers[np.where(places < np.searchsorted(old, new, "right"), places, -1)]
    store.put(("sources", partition), *np.split(sources, np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)))
    stretches = np.searchsorted(starts, sources[sources >= 0], "right") - 1
    return np.bincount(stretches, minlength=len(order)), _n_distinct(old), _n_distinct(new)


def _n_distinct(ordered: Array) -> int:
    return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))
