"""The engine on a `distributed` cluster: the same graphs, each task sent to where its block is held."""

import pkgutil
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, get_worker
from distributed.comm import CommClosedError

from bigclust import __version__
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Progress
from bigclust.core.errors import InputError, RunError
from bigclust.core.memory import MemoryPlan
from bigclust.engine.cache import CacheMissError, StoreAddress, close_store
from bigclust.engine.resources import stated_budget
from bigclust.engine.shuffle import SHARED_DIRECTORY, FolderShuffleStore
from bigclust.engine.tasks import Graph, Job, Partial, build_graph
from bigclust.engine.threads import ThreadEngine
from bigclust.engine.tree import Node
from bigclust.engine.worker import anchor, keep_running, worker_plan, worker_store

_POLL_SECONDS = 1.0
_ATTEMPTS = 5
_PROGRESS_MARKS = 16


def active_client() -> Client | None:
    """The client that `dask.compute` would use, unless this is itself a task on a worker."""
    with suppress(ValueError):
        get_worker()
        return None
    with suppress(ValueError):
        client = Client.current()
        return client if client.status == "running" and not client.asynchronous else None
    return None


class ClusterEngine(ThreadEngine):
    """Summaries, which live on the driver, still run on the driver's threads."""

    _shares_memory = False

    def __init__(
        self,
        client: Client,
        plan: MemoryPlan,
        progress: Progress,
        memory: int | str | None,
        input_bytes: int | None,
    ) -> None:
        super().__init__(plan, progress)
        self._client = client
        self._store = StoreAddress(self._store.run, partial(worker_store, stated_budget(memory), input_bytes))
        self._threads, self._memory, self._input_bytes = 0, stated_budget(memory), input_bytes
        self._anchors: dict[str, Future] = {}
        self._paused_since: dict[str, float] = {}
        self._patience = parse_timedelta(dask.config.get("bigclust.worker-timeout", "10 minutes"))

    def shelf(self, nbytes: int) -> FolderShuffleStore:
        shelf = FolderShuffleStore()
        self._check_workers()
        if not all(self._client.run(shelf.is_visible).values()):
            raise InputError(
                f"This method exchanges rows through a folder, and not every worker can see {shelf.parent}. "
                f"Set Dask's {SHARED_DIRECTORY} to a path or URL that they share."
            )
        return shelf

    def check_visible(self, visibility_check: Callable[[], bool] | None, what: str) -> None:
        self._check_workers()
        for worker, answer in self._ask(visibility_check).items() if visibility_check else ():
            if answer is not True:
                reason = f" ({answer})" if answer else ""
                raise InputError(
                    f"The worker at {worker} cannot see {what}{reason}. Use storage that all workers share."
                )

    def close(self) -> None:
        self._anchors.clear()
        if self._client.status == "running":
            with suppress(OSError):  # A lost cluster has lost the cache too.
                self._client.run(close_store, self._store.run, on_error="ignore")
        super().close()

    @staticmethod
    def _whereabouts() -> str:
        return get_worker().address

    def _run(self, blocks: Blocks, job: Job, stage: str) -> list[Node]:
        if blocks.on_driver:
            return super()._run(blocks, job, stage)
        job = job._replace(store=self._store, whereabouts=self._whereabouts)
        for _ in range(_ATTEMPTS):
            if not self._threads:
                self._check_workers()
            try:
                nodes, moves = self._compute(build_graph(blocks, job, self._threads, self._homes), stage)
            except CacheMissError:
                self._homes.clear()
                continue
            except CancelledError as error:
                raise RunError(f"The scheduler was lost, or cancelled the work: {error}") from error
            except KilledWorker as error:
                raise RunError(f"Workers kept dying on one task, most likely for lack of memory: {error}") from error
            for key, home in moves:
                self._homes.pop(key, None)
                self._homes.update({key: home} if home else {})
            return nodes
        raise RunError(f"Workers were lost {_ATTEMPTS} times during one pass.")

    def _compute(self, graph: Graph, stage: str) -> Partial:
        homes = {leaf.key: [leaf.home] for leaf in graph.leaves if leaf.home}
        bound = {leaf.key: leaf.home for leaf in graph.leaves if leaf.bound}
        annotations = {"workers": homes.get, "allow_other_workers": lambda key: key not in bound}
        layer = MaterializedLayer(graph.tasks, annotations=annotations if homes else None)
        # Watching a task pins its result, so only a few are watched.
        marks = [leaf.key for leaf in graph.leaves[:: 1 + len(graph.leaves) // _PROGRESS_MARKS]]
        keys = list(dict.fromkeys([graph.root, *marks]))
        futures = self._client.get(HighLevelGraph({"pass": layer}, {"pass": set()}), keys, sync=False)
        finished: SimpleQueue[Hashable] = SimpleQueue()
        for future in futures:
            future.add_done_callback(lambda done: finished.put(done.key))
        self._paused_since.clear()
        total, seen = sum(leaf.n_parts for leaf in graph.leaves), 0
        try:
            while True:
                self.progress.advance(stage, total * seen // len(keys), total)
                try:
                    if finished.get(timeout=_POLL_SECONDS) == graph.root:
                        break
                    seen += 1
                except Empty:
                    if not self._check_workers() >= set(bound.values()):
                        raise CacheMissError from None
                    self._rouse_paused()
            result = futures[0].result()
        finally:
            for future in futures:
                future.release()
        self.progress.advance(stage, total, total)
        return result

    def _check_workers(self) -> set[str]:
        """The workers' addresses, once there are any. Each is vetted when it is first seen."""
        deadline, demand = time.monotonic() + self._patience, None
        while not (threads := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise RunError(f"The cluster has had no workers for {self._patience:.0f} seconds.")
            demand = demand or self._client.submit(int, pure=False)  # An adaptive cluster grows only for waiting tasks.
            time.sleep(0.1)
        self._threads = sum(threads.values())
        self._anchors = {worker: future for worker, future in self._anchors.items() if worker in threads}
        if joined := [worker for worker in threads if worker not in self._anchors]:
            self._vet(joined)
            for worker in joined:
                self._anchors[worker] = self._client.submit(anchor, self._store.run, workers=[worker], pure=False)
        return set(threads)

    def _rouse_paused(self) -> None:
        """The tasks of a worker that Dask has paused wait for it, if need be for ever."""
        workers, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        for address, since in self._paused_since.items():
            if now - since > self._patience:
                raise RunError(f"The worker at {address} has been paused for {now - since:.0f} s, for lack of memory.")
        if paused:
            self._ask(keep_running, paused)

    def _vet(self, workers: list[str]) -> None:
        for worker, version in self._ask(partial(pkgutil.resolve_name, "bigclust:__version__"), workers).items():
            if version != __version__:
                found = "no bigclust" if isinstance(version, Exception) else f"bigclust {version}"
                raise InputError(f"The worker at {worker} has {found}, but this driver has {__version__}.")
        for worker, plan in self._ask(partial(worker_plan, self._memory, self._input_bytes), workers).items():
            if isinstance(plan, InputError):
                raise InputError(f"The worker at {worker} has too little memory. {plan}")

    def _ask(self, question: Callable[..., Any], workers: list[str] | None = None) -> dict[str, Any]:
        """Each worker's answer or error, less those that have just been lost."""
        answers = self._client.run(question, workers=workers, on_error="return")
        return {worker: answer for worker, answer in answers.items() if not _is_loss(answer)}


def _is_loss(answer: Any) -> bool:
    return isinstance(answer, CommClosedError) or (isinstance(answer, OSError) and "connect" in str(answer))
