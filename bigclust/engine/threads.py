"""The engine on Dask's threaded scheduler."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

import dask.threaded
from dask.callbacks import Callback

from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, Part, read_part
from bigclust.core.engine import Checkpoints, Item, Progress, Stat, State
from bigclust.core.errors import NoRowsError
from bigclust.core.memory import RESERVED, MemoryPlan
from bigclust.core.profile import Profile
from bigclust.core.reduction import Reduction
from bigclust.core.shuffle import Shuffled, ShuffleStore
from bigclust.engine.cache import Cache, CacheAddress, CachedLoader, CacheMemo, close_cache
from bigclust.engine.resources import release_memory_if_short, resident_bytes, scratch_folder
from bigclust.engine.shuffle import FolderShuffleStore
from bigclust.engine.spilling import SpillingPass, restored
from bigclust.engine.tasks import Pass, build_graph
from bigclust.engine.tiles import tiles
from bigclust.engine.tree import Merge, merge_present, merge_roots

_HERE = "driver"
_STORE_SHARE = 0.125  # Blocks leave a quarter of the cache's memory free, and a shuffle store may take half of that.
_LARGE_RESERVATION = 0.25  # This is a share of the cache, and a heuristic.
_SPILL_SHARE = 0.8  # This leaves room for what the running tasks have yet to allocate.
Graphs = Sequence[Mapping[Any, Any]]


class _CachedBlock(NamedTuple):
    key: tuple[Any, int]
    n_rows: int
    home: str | None
    """The process that holds it, or None if it had no room."""


class ThreadEngine:
    """Implements `bigclust.core.engine.Engine` on this process's threads."""

    _shares_memory = True

    def __init__(self, plan: MemoryPlan, progress: Progress) -> None:
        self.plan, self.progress, self.checkpoints = plan, progress, Checkpoints()
        self._cache_address = CacheAddress(uuid4().hex, lambda: Cache(self.plan.cache, scratch_folder()))
        self._unreserved_cache = plan.cache
        self._has_large_reservation = False
        self._foreign_bytes = max(0, resident_bytes() - RESERVED)  # The caller's own data is outside the budget.
        self._homes: dict[Hashable, str] = {}
        self._named: dict[Hashable, Blocks] = {}
        self._serials = count()
        self._pool = ThreadPoolExecutor(plan.threads, "bigclust")

    def reserve(self, nbytes: float, purpose: str) -> None:
        self.plan.require(nbytes, purpose)
        # A method mostly makes its large allocations one after another, so the largest counts, and not their sum.
        self.plan = self.plan._replace(cache=int(max(0, min(self.plan.cache, self._unreserved_cache - float(nbytes)))))
        self._has_large_reservation |= nbytes > max(_LARGE_RESERVATION * self._unreserved_cache, BLOCK_BYTES)
        if self._shares_memory:
            self._cache_address.open().shrink(self.plan.cache)
        release_memory_if_short(self.plan.budget - float(nbytes))

    def fold(
        self,
        blocks: Blocks,
        stat: Callable[[State, Block], Stat],
        merge: Callable[[Stat, Stat], Stat],
        state: State,
        stage: str = "",
    ) -> Stat:
        work = partial(self._fold, blocks, stat, merge, state, stage)
        return work() if blocks.on_driver else self.checkpoints.run(_title(stage, blocks), work)

    def map(
        self,
        function: Callable[[Any], Item],
        items: Sequence[Any],
        stage: str = "",
        writes: Sequence[ShuffleStore] = (),
    ) -> list[Item]:
        parts = [Part(partial(iter, (item,)), None) for item in items]
        job = Pass(partial(_each, function), operator.add)
        work = partial(self._run, parts, (), job, stage, on_driver=False)
        return self.checkpoints.run(f"{stage} of {len(items)} items", work, writes) if parts else []

    def scan(self, blocks: Blocks, step: Callable[[State, Block], State], state: State, stage: str = "") -> State:
        for number, part in enumerate(parts := _positioned(blocks)):
            self.progress.advance(stage, number, len(parts))
            job = Pass(partial(_advance, step, state), operator.add)
            work = partial(self._run, [part], blocks.graphs, job, "", on_driver=blocks.on_driver)
            [state] = work() if blocks.on_driver else self.checkpoints.run(f"{stage}, part {number}", work)
        self.progress.advance(stage, len(parts), len(parts))
        return state

    def shuffle(
        self, blocks: Blocks, split: Callable[[Block], Sequence[Any]], nbytes: int, stage: str = "Shuffling"
    ) -> Shuffled:
        store = self.new_store(nbytes)
        work = partial(self._fold, blocks, _scatter, operator.add, (split, store), stage)
        return Shuffled(store, self.checkpoints.run(_title(stage, blocks), work, [store]))

    def new_store(self, nbytes: int) -> ShuffleStore:
        folder = self.checkpoints.new_store_folder()
        is_small = self._shares_memory and nbytes <= _STORE_SHARE * self.plan.cache
        return ShuffleStore() if is_small else FolderShuffleStore(folder)

    def cache(self, blocks: Blocks, stage: str = "Reading", name: Hashable = None) -> Blocks:
        if blocks.known_profile is not None:
            return blocks
        if name is not None:
            if name not in self._named:
                self._named[name] = self.cache(blocks, stage)
            return self._named[name]
        serial, borrowed = next(self._serials), blocks.borrowed and self._shares_memory
        loaders = [
            CachedLoader(
                self._cache_address, (serial, number), part.load, blocks.starts[number], borrowed, bool(part.inputs)
            )
            for number, part in enumerate(blocks.parts)
        ]
        # Whatever the blocks come from may be cached itself; then the first read needs no inputs either.
        filling = [
            part._replace(load=replace(loader, needs_inputs=False))
            for part, loader in zip(blocks.parts, loaders, strict=True)
        ]
        profile, found = self._fold(
            replace(blocks, parts=filling), _profile_block, _merge_profiles, self._worker_address, stage
        )
        blocks.check_size(profile)
        by_part: list[list[_CachedBlock]] = [[] for _ in blocks.parts]
        for block in found:
            by_part[block.key[0][1]].append(block)
        counted = [
            part._replace(n_rows=sum(block.n_rows for block in seen))
            for part, seen in zip(blocks.parts, by_part, strict=True)
        ]
        parts = [cached for trio in zip(counted, loaders, by_part, strict=True) for cached in self._split(*trio)]
        return replace(
            blocks, parts=parts, known_profile=profile, source_lengths=[part.n_rows or 0 for part in counted]
        )

    def checkpointed(self, stage: str, work: Callable[[], Item]) -> Item:
        self.progress.advance(stage, 0, 0)
        return self.checkpoints.run(stage, work)

    def tiles(self, left: Blocks, right: Blocks, reduction: Reduction) -> Blocks:
        return tiles(left, right, reduction, self._homes if self._shares_memory else ())

    def check_visible(self, visibility_check: Callable[[], bool] | None, what: str) -> None:
        """Refuse to start unless `visibility_check` holds wherever tasks run."""

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        close_cache(self._cache_address.run)

    @staticmethod
    def _worker_address() -> str:
        return _HERE

    def _excess_bytes(self) -> float:
        """Return how far the process's memory is above the level at which things are moved to scratch."""
        return resident_bytes() - self._foreign_bytes - _SPILL_SHARE * self.plan.budget

    def _keep_within_budget(self) -> None:
        """Move cached blocks to scratch if a pass takes more memory than was planned for it."""
        if self._excess_bytes() > 0:
            release_memory_if_short(0)
            if (excess := self._excess_bytes()) > 0:
                cache = self._cache_address.open()
                cache.shrink(int(max(0, cache.nbytes - 2 * excess)))
                release_memory_if_short(0)

    def _is_out_of_memory(self) -> bool:
        """Return whether moving every cached block to scratch would still leave too little memory."""
        return self._excess_bytes() > self._cache_address.open().nbytes

    def _held(self, graphs: Graphs) -> Mapping[Hashable, str]:
        """Return the blocks whose inputs need not be computed. A resumed run has skipped the pass that cached them."""
        cache = self._cache_address.open() if graphs and self._shares_memory else None
        return self._homes if cache is None else {key: home for key, home in self._homes.items() if key in cache}

    def _split(self, part: Part, loader: CachedLoader, seen: list[_CachedBlock]) -> Iterator[Part]:
        """Give each cached block a part of its own, however its original part had to be read."""
        if len(seen) > 1 and not all(block.home for block in seen):
            yield Part(loader, part.n_rows, part.inputs)
            return
        for key, n_rows, home in seen:
            if home:
                self._homes[key] = home
            yield Part(replace(loader, position=key[1]), n_rows, part.inputs, key)

    def _fold(self, blocks: Blocks, stat: Callable[[Any, Block], Stat], merge: Merge, state: Any, stage: str) -> Stat:
        job, parts = Pass(partial(_merged_stats, stat, merge, state), merge), _positioned(blocks)
        if blocks.on_driver:
            stage = ""
        elif self._has_large_reservation and self._shares_memory:
            spilling = SpillingPass(job, self._is_out_of_memory)
            job = Pass(spilling.work, spilling.merge)
        result = self._run(parts, blocks.graphs, job, stage, on_driver=blocks.on_driver) if parts else None
        if result is None:
            raise NoRowsError("The input has no rows.")
        return restored(result)

    def _run(self, parts: Sequence[Part], graphs: Graphs, job: Pass, stage: str, *, on_driver: bool) -> Any:
        """Run one pass, and return its merged result."""
        if stage:
            self.progress.advance(stage, 0, len(parts))
        if on_driver and len(parts) == 1 and not graphs:  # Searches on a summary take thousands of such steps.
            return job.work(parts[0].load(*parts[0].inputs))
        # Each task has a merge tree of its own, so where the results may be large, a task gets only one part.
        n_at_once = len(parts) if self._has_large_reservation else self.plan.threads
        # Merging in pairs keeps the fewest results in memory. That matters only if they are large or many.
        fan_in = 2 if self._has_large_reservation or len(parts) > 8 else 8
        graph = build_graph(parts, graphs, job, n_at_once, self._held(graphs), fan_in)
        sizes, done = {leaf.key: leaf.n_parts for leaf in graph.leaves}, 0
        rechunking, n_rechunked = set(graph.rechunking()), count(1)

        def report(key: Hashable, *_: Any) -> None:
            nonlocal done
            if key in sizes and not on_driver:
                self._keep_within_budget()
            if key in rechunking:
                self.progress.advance("Rechunking", next(n_rechunked), len(rechunking))
            if stage and key in sizes:
                done += sizes[key]
                self.progress.advance(stage, done, len(parts))

        callbacks = [*Callback.active, (None, None, None, report, None)]
        with one_blas_thread() if len(parts) > 1 else nullcontext():
            nodes = dask.threaded.get(graph.tasks, graph.root, pool=self._pool, callbacks=callbacks).nodes
        if not on_driver:
            release_memory_if_short(self.plan.budget)
        return merge_roots(job.merge, nodes)


def _title(stage: str, blocks: Blocks) -> str:
    """Return the name under which a pass is checkpointed."""
    return f"{stage} of {blocks.n_rows} x {blocks.width}"


def _positioned(blocks: Blocks) -> list[Part]:
    """Return the parts, with loaders that tell each block its position."""
    pairs = zip(blocks.parts, blocks.starts, strict=False)
    return [part._replace(load=partial(read_part, part.load, start)) for part, start in pairs]


def _merged_stats(stat: Callable[[Any, Block], Any], merge: Merge, state: Any, blocks: Iterable[Block]) -> Any:
    return reduce(partial(merge_present, merge), (stat(state, block) for block in blocks), None)


def _each(function: Callable[[Any], Item], items: Iterable[Any]) -> list[Item]:
    return list(map(function, items))


def _advance(step: Callable[[State, Block], State], state: State, blocks: Iterable[Block]) -> list[State]:
    return [reduce(step, blocks, state)]


def _scatter(state: tuple[Callable[[Block], Sequence[Any]], ShuffleStore], block: Block) -> list[int]:
    split, store = state
    store.put(("shuffled", block.start), *split(block))
    return [block.start]


def _profile_block(worker_address: Callable[[], str], block: Block) -> tuple[Profile, list[_CachedBlock]]:
    assert isinstance(block.memo, CacheMemo)
    home = worker_address() if block.memo.holds_block() else None
    return Profile.of(block), [_CachedBlock(block.memo.key, block.n_rows, home)]


def _merge_profiles(left: tuple[Profile, list[_CachedBlock]], right: tuple[Profile, list[_CachedBlock]]) -> Any:
    return left[0].merge(right[0]), left[1] + right[1]
