"""The engine on a `distributed` cluster: the same graphs, each task sent to where its block is held."""

import pkgutil
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pickle import PickleBuffer
from queue import Empty, SimpleQueue
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, Scheduler, get_worker
from distributed.comm import CommClosedError
from distributed.protocol.pickle import dumps

from bigclust import __version__
from bigclust.core.blocks import Part
from bigclust.core.engine import Progress
from bigclust.core.errors import InputError, RunError
from bigclust.core.memory import MemoryPlan
from bigclust.core.shuffle import ShuffleStore
from bigclust.engine.cache import CacheMissError, close_cache
from bigclust.engine.resources import stated_budget
from bigclust.engine.shuffle import SHARED_DIRECTORY, FolderShuffleStore
from bigclust.engine.tasks import Pass, TaskGraph, TaskResult, build_graph
from bigclust.engine.threads import Graphs, ThreadEngine
from bigclust.engine.tree import merge_roots
from bigclust.engine.worker import anchor, release_on_worker, worker_cache, worker_plan

_POLL_SECONDS = 1.0
_ATTEMPTS = 5
_PROGRESS_MARKS = 16
LARGE_JOB_BYTES = 2**21
"""Below this size, which is a heuristic, a job travels with its graph."""


def active_client() -> Client | None:
    """Return the client that `dask.compute` would use, unless this is itself a task on a worker."""
    with suppress(ValueError):
        get_worker()
        return None
    with suppress(ValueError):
        client = Client.current()
        return client if client.status == "running" and not client.asynchronous else None
    return None


class ClusterEngine(ThreadEngine):
    """Sends passes to the workers. Summaries live on the driver, and so still run on its threads."""

    _shares_memory = False

    def __init__(
        self,
        client: Client,
        plan: MemoryPlan,
        progress: Progress,
        memory: int | str | None,
        task_bytes: int | None,
    ) -> None:
        super().__init__(plan, progress)
        self._client = client
        # A process that runs the scheduler can reach the workers. Any other may be behind a gateway.
        self._is_direct = isinstance(getattr(client.cluster, "scheduler", None), Scheduler) or None
        self._threads, self._memory, self._task_bytes = 0, stated_budget(memory), task_bytes
        self._cache_address = self._cache_address._replace(create=partial(worker_cache, self._memory, task_bytes))
        self._anchors: dict[str, Future] = {}
        self._paused_since: dict[str, float] = {}
        self._timeout = parse_timedelta(dask.config.get("bigclust.worker-timeout", "10 minutes"))

    def new_store(self, nbytes: int) -> ShuffleStore:
        store = super().new_store(nbytes)
        assert isinstance(store, FolderShuffleStore)
        advice = f"This method exchanges rows through a folder. Set Dask's {SHARED_DIRECTORY} to one that all share."
        self.check_visible(store.is_visible, store.parent, advice)
        return store

    def check_visible(
        self,
        visibility_check: Callable[[], bool] | None,
        what: str,
        advice: str = "Use storage that all workers share.",
    ) -> None:
        self._check_workers()
        for worker, answer in self._ask(visibility_check).items() if visibility_check else ():
            if answer is not True:
                reason = f" ({answer})" if answer else ""
                raise InputError(f"The worker at {worker} cannot see {what}{reason}. {advice}")

    def close(self) -> None:
        self._anchors.clear()
        if self._client.status == "running":
            with suppress(OSError):  # A lost cluster has lost the cache too.
                self._client.run(close_cache, self._cache_address.run, on_error="ignore")
        super().close()

    @staticmethod
    def _worker_address() -> str:
        return get_worker().address

    def _run(self, parts: Sequence[Part], graphs: Graphs, job: Pass, stage: str, *, on_driver: bool) -> Any:
        if on_driver:
            return super()._run(parts, graphs, job, stage, on_driver=True)
        job = job._replace(cache=self._cache_address, worker_address=self._worker_address)
        for _ in range(_ATTEMPTS):
            if not self._threads:
                self._check_workers()
            sent = self._send_if_large(job)
            try:
                # A large job tends to have large results. Merged in pairs, they do not queue for one worker's network.
                graph = build_graph(parts, graphs, job, self._threads, self._homes, 2 if sent else 8, sent)
                nodes, moves = self._compute(graph, stage)
            except CacheMissError:
                self._homes.clear()
                continue
            except CancelledError as error:
                if sent and sent.status != "finished" and self._client.status == "running":
                    self._threads = 0  # The worker that held the job was lost.
                    continue
                raise RunError(f"The scheduler was lost, or cancelled the work: {error}") from error
            except KilledWorker as error:
                raise RunError(f"Workers kept dying on one task, most likely for lack of memory: {error}") from error
            for key, home in moves:
                self._homes.pop(key, None)
                self._homes.update({key: home} if home else {})
            return merge_roots(job.merge, nodes)
        raise RunError(f"Workers were lost {_ATTEMPTS} times during one pass.")

    def _send_if_large(self, job: Pass) -> Future | None:
        """Send a large job to one worker, from which the others fetch it, so that the scheduler need not unpack it."""
        buffers: list[PickleBuffer] = []
        if len(dumps(job, buffer_callback=buffers.append)) + sum(b.raw().nbytes for b in buffers) > LARGE_JOB_BYTES:
            with suppress(OSError):  # The job can still travel with the graph.
                return self._client.scatter([job], direct=self._is_direct, hash=False)[0]
        return None

    def _compute(self, graph: TaskGraph, stage: str) -> TaskResult:
        homes = {leaf.key: [leaf.home] for leaf in graph.leaves if leaf.home}
        bound = {leaf.key: leaf.home for leaf in graph.leaves if leaf.bound}
        annotations = {"workers": homes.get, "allow_other_workers": lambda key: key not in bound}
        layer = MaterializedLayer(graph.tasks, annotations=annotations if homes else None)
        # Watching a task pins its result, so only a few are watched.
        rechunking, leaves = graph.rechunking(), [leaf.key for leaf in graph.leaves]
        early, marks = (own[:: 1 + len(own) // _PROGRESS_MARKS] for own in (rechunking, leaves))
        keys = list(dict.fromkeys([graph.root, *early, *marks]))
        futures = self._client.get(HighLevelGraph({"pass": layer}, {"pass": set()}), keys, sync=False)
        finished: SimpleQueue[Hashable] = SimpleQueue()
        for future in futures:
            future.add_done_callback(lambda done: finished.put(done.key))
        self._paused_since.clear()
        total, seen = sum(leaf.n_parts for leaf in graph.leaves), 0
        try:
            while True:
                if seen < len(early):
                    self.progress.advance("Rechunking", len(rechunking) * seen // len(early), len(rechunking))
                else:
                    self.progress.advance(stage, total * (seen - len(early)) // (len(keys) - len(early)), total)
                try:
                    if finished.get(timeout=_POLL_SECONDS) == graph.root:
                        break
                    seen += 1
                except Empty:
                    if not self._check_workers() >= set(bound.values()):
                        raise CacheMissError from None
                    self._unpause_workers()
            result = self._client.gather(futures[0], direct=self._is_direct)
        finally:
            for future in futures:
                future.release()
        self.progress.advance(stage, total, total)
        return result

    def _check_workers(self) -> set[str]:
        """Wait until there are workers, and return their addresses. Each is checked when it is first seen."""
        deadline, demand = time.monotonic() + self._timeout, None
        while not (threads := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise RunError(f"The cluster has had no workers for {self._timeout:.0f} seconds.")
            demand = demand or self._client.submit(int, pure=False)  # An adaptive cluster grows only for waiting tasks.
            time.sleep(0.1)
        self._threads = sum(threads.values())
        self._anchors = {worker: future for worker, future in self._anchors.items() if worker in threads}
        if joined := [worker for worker in threads if worker not in self._anchors]:
            self._check_new(joined)
            for worker in joined:
                self._anchors[worker] = self._client.submit(
                    anchor, self._cache_address.run, workers=[worker], pure=False
                )
        return set(threads)

    def _unpause_workers(self) -> None:
        """Free the memory of workers that Dask has paused, since their tasks would otherwise wait for ever."""
        workers, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        for address, since in self._paused_since.items():
            if now - since > self._timeout:
                raise RunError(f"The worker at {address} has been paused for {now - since:.0f} s, for lack of memory.")
        if paused:
            self._ask(release_on_worker, paused)

    def _check_new(self, workers: list[str]) -> None:
        for worker, version in self._ask(partial(pkgutil.resolve_name, "bigclust:__version__"), workers).items():
            if version != __version__:
                found = "no bigclust" if isinstance(version, Exception) else f"bigclust {version}"
                raise InputError(f"The worker at {worker} has {found}, but this driver has {__version__}.")
        for worker, plan in self._ask(partial(worker_plan, self._memory, self._task_bytes), workers).items():
            if isinstance(plan, InputError):
                raise InputError(f"The worker at {worker} has too little memory. {plan}")

    def _ask(self, question: Callable[..., Any], workers: list[str] | None = None) -> dict[str, Any]:
        """Run `question` on workers, and return the answer or the error of each one that has not just been lost."""
        answers = self._client.run(question, workers=workers, on_error="return")
        return {worker: answer for worker, answer in answers.items() if not _is_loss(answer)}


def _is_loss(answer: Any) -> bool:
    return isinstance(answer, CommClosedError) or (isinstance(answer, OSError) and "connect" in str(answer))
