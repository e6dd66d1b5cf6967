"""The disposable cache: blocks and memos stay in the process that made them, in memory or else in scratch."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bigclust.core.block import NO_MEMO, Block, Memo
from bigclust.core.blocks import read_part
from bigclust.engine.narrowing import NarrowBlock, narrowed
from bigclust.engine.scratch import Scratch, Slot, read_slot

_BLOCKS_SHARE = 0.75  # Memos save more time than blocks, byte for byte, but they arrive later and so need room left.
_AMPLE_SHARE = 0.1  # Until the cache is this full, blocks are not narrowed, since each pass must widen them again.


class CacheMissError(Exception):
    """A task was sent without its inputs to a worker that no longer holds its block."""


class Cache:
    """One run's cache in one process."""

    def __init__(
        self, budget: int, folder: str, threads: int = 1, after_each_part: Callable[[], None] = lambda: None
    ) -> None:
        self.slots = threading.Semaphore(threads)
        """Limits the tasks that run at once, since a worker may have more threads than its memory has room for."""
        self.after_each_part = after_each_part
        self._budget, self.nbytes = budget, 0
        self._in_memory: dict[Hashable, tuple[Any, int]] = {}
        self._on_disk: dict[Hashable, Slot] = {}
        self._vacated: dict[Hashable, Slot] = {}
        self._scratch = Scratch(folder)
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._in_memory or key in self._on_disk

    @property
    def is_filling_up(self) -> bool:
        """Whether the cache is full enough for narrower types to be worth their cost."""
        return self.nbytes >= _AMPLE_SHARE * self._budget

    def put(self, key: Hashable, value: Any, nbytes: int, share: float = 1) -> bool:
        """Keep `value` in memory if that stays within `share` of the budget, or else in scratch if possible."""
        with self._lock:
            self.nbytes -= self._in_memory.pop(key, (None, 0))[1]
            self._on_disk.pop(key, None)
            if not nbytes or self.nbytes + nbytes <= share * self._budget:
                self._in_memory[key] = value, nbytes
                self.nbytes += nbytes
                return True
            vacated = self._vacated.pop(key, None)
        if slot := self._scratch.write(value, vacated):
            self._on_disk[key] = slot
        return slot is not None

    def shrink(self, budget: int) -> None:
        """Lower the budget, moving the newest values to scratch until the rest fit."""
        with self._lock:
            self._budget = budget = min(budget, self._budget)
            for key in reversed(list(self._in_memory) if self.nbytes > budget else []):
                value, nbytes = self._in_memory[key]
                if nbytes and self.nbytes > budget and (slot := self._scratch.write(value)):
                    self._on_disk[key], self.nbytes = slot, self.nbytes - nbytes
                    del self._in_memory[key]

    def get(self, key: Hashable) -> Any:
        """Return a value, which the caller must not change, or None."""
        if (entry := self._in_memory.get(key)) is not None:
            return entry[0]
        return (slot := self._on_disk.get(key)) and read_slot(slot, writable=False)

    def take(self, key: Hashable) -> Any:
        """Remove and return a value, or None."""
        with self._lock:
            value, nbytes = self._in_memory.pop(key, (None, 0))
            self.nbytes -= nbytes
            slot = self._on_disk.pop(key, None)
        if slot:
            value = read_slot(slot, writable=True)
            self._vacated[key] = slot
        return value


_CACHES: dict[str, Cache] = {}
_CACHES_LOCK = threading.Lock()
_CLOSED: deque[str] = deque(maxlen=64)


class CacheAddress(NamedTuple):
    """Finds a run's cache in whichever process a task runs."""

    run: str
    create: Callable[[], Cache]

    def open(self) -> Cache:
        with _CACHES_LOCK:
            if self.run in _CLOSED:  # A task that outlives its run must not leave a cache that nobody frees.
                return self.create()
            if self.run not in _CACHES:
                _CACHES[self.run] = self.create()
            return _CACHES[self.run]


def close_cache(run: str) -> None:
    """Drop a run's cache. Its memory and scratch are freed once no task is using them."""
    _CLOSED.append(run)
    _CACHES.pop(run, None)


class CacheMemo(Memo):
    """A block's memo, whose entries are in the cache and count towards its budget."""

    def __init__(self, cache: Cache, key: tuple[Any, int]) -> None:
        self._cache, self.key = cache, key

    def holds_block(self) -> bool:
        return self.key in self._cache

    def __contains__(self, tag: Hashable) -> bool:
        return (self.key, tag) in self._cache

    def take(self, tag: Hashable) -> Any:
        return self._cache.take((self.key, tag))

    def put(self, tag: Hashable, value: Any, nbytes: int) -> None:
        self._cache.put((self.key, tag), value, nbytes)


@dataclass(frozen=True)
class CachedLoader:
    """The loader of a cached part: one of its blocks, or all of them if `position` is None."""

    address: CacheAddress
    name: Hashable
    load: Callable[..., Iterable[Block]]
    start: int
    borrowed: bool
    needs_inputs: bool
    position: int | None = None

    def __call__(self, *inputs: Any) -> Iterator[Block]:
        cache = self.address.open()
        if self.position is not None and (block := cache.get((self.name, self.position))) is not None:
            block = block.widened() if isinstance(block, NarrowBlock) else block
            yield block._replace(memo=CacheMemo(cache, (self.name, self.position)))
            return
        if self.needs_inputs and not inputs:
            raise CacheMissError
        for position, block in enumerate(read_part(self.load, self.start, *inputs)):
            key = self.name, position
            if self.position in (None, position):
                if key not in cache:
                    self._keep(cache, key, block._replace(memo=NO_MEMO))
                yield block._replace(memo=CacheMemo(cache, key))
            if self.position == position:
                return

    def _keep(self, cache: Cache, key: Hashable, block: Block) -> None:
        kept = narrowed(block) if cache.is_filling_up and not self.borrowed else block
        cache.put(key, kept, 0 if self.borrowed else kept.nbytes, _BLOCKS_SHARE)
