"""The engine on Dask's threaded scheduler."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

import dask.threaded
from dask.callbacks import Callback

from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks, Part
from bigclust.core.engine import Item, Progress, Stat, State
from bigclust.core.errors import NoRowsError
from bigclust.core.memory import MemoryPlan
from bigclust.core.profile import Profile
from bigclust.core.reduction import Reduction
from bigclust.core.shuffle import ShuffleStore
from bigclust.engine.cache import Cached, Store, StoreAddress, StoreMemo, close_store
from bigclust.engine.resources import release_freed_memory, reuse_temporaries, scratch_folder
from bigclust.engine.tasks import Job, Read, build_graph, run_reads
from bigclust.engine.tiles import tiles
from bigclust.engine.tree import Node, finish

_HERE = "driver"
_SHELF_SHARE = 0.125  # Of the cache's memory, of which blocks leave a quarter.


class _Sighting(NamedTuple):
    key: tuple[Any, int]
    n_rows: int
    home: str | None


class ThreadEngine:
    """See `bigclust.core.engine.Engine`."""

    _shares_memory = True

    def __init__(self, plan: MemoryPlan, progress: Progress) -> None:
        reuse_temporaries()
        self.plan, self.progress = plan, progress
        self._store = StoreAddress(uuid4().hex, lambda: Store(self.plan.cache, scratch_folder()))
        self._homes: dict[Hashable, str] = {}
        self._named: dict[Hashable, Blocks] = {}
        self._serials = count()
        self._pool = ThreadPoolExecutor(plan.threads, "bigclust")

    def reserve(self, nbytes: int, purpose: str) -> None:
        self.plan.require(nbytes + BLOCK_BYTES, purpose)
        self.plan = self.plan._replace(cache=max(0, self.plan.cache - nbytes))

    def release_memory(self) -> None:
        release_freed_memory()

    def fold(
        self,
        blocks: Blocks,
        stat: Callable[[State, Block], Stat],
        merge: Callable[[Stat, Stat], Stat],
        state: State,
        stage: str = "",
    ) -> Stat:
        job = Job(stat, merge, state)
        stage = "" if blocks.on_driver else stage
        result = finish(merge, self._run(blocks, job, stage)) if blocks.parts else None
        if result is None:
            raise NoRowsError("The input has no rows.")
        return result

    def cache(self, blocks: Blocks, stage: str = "Reading", name: Hashable = None) -> Blocks:
        if blocks.known_profile is not None:
            return blocks
        if name is not None:
            if name not in self._named:
                self._named[name] = self.cache(blocks, stage)
            return self._named[name]
        serial, borrowed = next(self._serials), blocks.borrowed and self._shares_memory
        loaders = [
            Cached(self._store, (serial, number), part.load, blocks.starts[number], borrowed, bool(part.inputs))
            for number, part in enumerate(blocks.parts)
        ]
        # Whatever the blocks come from may be cached itself; then the first read needs no inputs either.
        filling = [
            part._replace(load=replace(loader, needs_inputs=False))
            for part, loader in zip(blocks.parts, loaders, strict=True)
        ]
        profile, sightings = self.fold(
            replace(blocks, parts=filling), _survey, _merge_surveys, self._whereabouts, stage
        )
        blocks.check_size(profile)
        if not borrowed and profile.n_rows * blocks.row_bytes > BLOCK_BYTES:
            self.release_memory()  # Nothing later would reuse the decoders' buffers.
        by_part: list[list[_Sighting]] = [[] for _ in blocks.parts]
        for sighting in sightings:
            by_part[sighting.key[0][1]].append(sighting)
        counted = [
            part._replace(n_rows=sum(sighting.n_rows for sighting in seen))
            for part, seen in zip(blocks.parts, by_part, strict=True)
        ]
        parts = [cached for trio in zip(counted, loaders, by_part, strict=True) for cached in self._split(*trio)]
        return replace(
            blocks, parts=parts, known_profile=profile, source_lengths=[part.n_rows or 0 for part in counted]
        )

    def checkpointed(self, stage: str, work: Callable[[], Item]) -> Item:
        return work()

    def shelf(self, nbytes: int) -> ShuffleStore:
        if nbytes <= _SHELF_SHARE * self.plan.cache:
            return ShuffleStore()
        from bigclust.engine.shuffle import FolderShuffleStore

        return FolderShuffleStore()

    def tiles(self, left: Blocks, right: Blocks, reduction: Reduction) -> Blocks:
        return tiles(left, right, reduction, self._homes if self._shares_memory else ())

    def check_visible(self, visibility_check: Callable[[], bool] | None, what: str) -> None:
        """Refuse to start unless `visibility_check` holds wherever tasks run."""

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        close_store(self._store.run)

    @staticmethod
    def _whereabouts() -> str:
        return _HERE

    def _split(self, part: Part, loader: Cached, seen: list[_Sighting]) -> Iterator[Part]:
        """Held blocks can be reached one by one, however their part had to be read."""
        if len(seen) > 1 and not all(sighting.home for sighting in seen):
            yield Part(loader, part.n_rows, part.inputs)
            return
        for key, n_rows, home in seen:
            if home:
                self._homes[key] = home
            yield Part(replace(loader, position=key[1]), n_rows, part.inputs, key)

    def _run(self, blocks: Blocks, job: Job, stage: str) -> list[Node]:
        total = len(blocks.parts)
        if stage:
            self.progress.advance(stage, 0, total)
        if total == 1 and not blocks.graphs:  # Scheduling one task would cost more than many of them do.
            part = blocks.parts[0]
            nodes = run_reads(job, [Read(0, part.load, 0, None, None)], part.inputs).nodes
            if stage:
                self.progress.advance(stage, 1, 1)
            return nodes
        graph = build_graph(blocks, job, self.plan.threads, self._homes)
        sizes, done = {leaf.key: leaf.n_parts for leaf in graph.leaves}, 0

        def report(key: Hashable, *_: Any) -> None:
            nonlocal done
            if stage and key in sizes:
                done += sizes[key]
                self.progress.advance(stage, done, total)

        callbacks = [*Callback.active, (None, None, None, report, None)]
        with one_blas_thread():
            return dask.threaded.get(graph.tasks, graph.root, pool=self._pool, callbacks=callbacks).nodes


def _survey(whereabouts: Callable[[], str], block: Block) -> tuple[Profile, list[_Sighting]]:
    assert isinstance(block.memo, StoreMemo)
    home = whereabouts() if block.memo.holds_block() else None
    return Profile.of(block), [_Sighting(block.memo.key, block.n_rows, home)]


def _merge_surveys(left: tuple[Profile, list[_Sighting]], right: tuple[Profile, list[_Sighting]]) -> Any:
    return left[0].merge(right[0]), left[1] + right[1]
