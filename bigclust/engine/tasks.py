"""The graph of one pass, and the functions that its tasks run."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any, NamedTuple
from uuid import uuid4

from dask.task_spec import DataNode, List, Task, TaskRef

from bigclust.core.blocks import Part, Upstream
from bigclust.engine.cache import CacheAddress
from bigclust.engine.tree import Merge, Node, merge_siblings

RECHUNKING = "bigclust-rechunking"
"""The prefix of the tasks that read a cube into a shuffle before the first pass."""
_TASKS_PER_THREAD = 4
_MOST_PARTS_PER_TASK = 16


class Pass(NamedTuple):
    """What all the tasks of a pass share. It is one node of the graph, so it reaches each worker once."""

    work: Callable[[Iterable[Any]], Any]
    """Turns what one part loads into that part's result."""
    merge: Merge
    cache: CacheAddress | None = None
    worker_address: Callable[[], str] | None = None
    """On a cluster, names the worker that it is called on."""


class Read(NamedTuple):
    """One part of a task."""

    number: int
    load: Callable[..., Iterable[Any]]
    key: Hashable | None
    home: str | None
    """The worker whose cache holds the part."""


class TaskResult(NamedTuple):
    """The result of one task."""

    nodes: list[Node]
    moves: list[tuple[Hashable, str | None]]
    """Blocks that are now held elsewhere than the driver thought, or nowhere."""


class Leaf(NamedTuple):
    """A task that reads parts, as opposed to one that merges results."""

    key: Hashable
    n_parts: int
    home: str | None
    bound: bool
    """Whether it was sent without its inputs, so that it can run only on the worker that has cached it."""


class TaskGraph(NamedTuple):
    tasks: dict[Hashable, Any]
    root: Hashable
    leaves: list[Leaf]

    def rechunking(self) -> list[Hashable]:
        """Return the tasks of any shuffle that must end before the first leaf can start."""
        return [key for key in self.tasks if isinstance(key, tuple) and str(key[0]).startswith(RECHUNKING)]


def run_reads(job: Pass, reads: Sequence[Read], *inputs: Sequence[Any]) -> TaskResult:
    """Run one task: compute the result of each of its parts, and merge those that are siblings in the tree."""
    moves: list[tuple[Hashable, str | None]] = []
    cache = job.cache.open() if job.cache else None

    def nodes() -> Iterator[Node]:
        for read, given in zip(reads, inputs, strict=True):
            stat = job.work(read.load(*given))
            if job.worker_address and cache and read.key is not None:
                home = job.worker_address() if read.key in cache else None
                if home != read.home:
                    moves.append((read.key, home))
            if cache:
                cache.after_each_part()
            yield Node(read.number, 1, stat)

    with cache.slots if cache else nullcontext():
        return TaskResult(merge_siblings(job.merge, nodes()), moves)


def _combine(merge: Merge, *results: TaskResult) -> TaskResult:
    nodes = merge_siblings(merge, (node for one in results for node in one.nodes))
    return TaskResult(nodes, [move for one in results for move in one.moves])


def input_nodes(inputs: Sequence[Any]) -> List:
    """Return a part's inputs as a node of a Dask graph."""
    return List(*(TaskRef(x.key) if isinstance(x, Upstream) else DataNode(None, x) for x in inputs))


def build_graph(
    parts: Sequence[Part],
    graphs: Sequence[Mapping[Any, Any]],
    job: Pass,
    threads: int,
    homes: Mapping[Hashable, str],
    fan_in: int,
    sent_job: TaskRef | None = None,
) -> TaskGraph:
    """Build the Dask graph of a pass. A part whose block some worker has cached is sent without its inputs.

    `sent_job` stands for the job, if a worker holds that already.
    """
    token = uuid4().hex
    job_key = f"bigclust-job-{token}"
    tasks: dict[Hashable, Any] = {} if sent_job else {job_key: DataNode(job_key, job)}
    # Neighbouring parts share a task while that leaves enough tasks to even out the threads' loads.
    parts_per_task = min(_MOST_PARTS_PER_TASK, max(1, len(parts) // (_TASKS_PER_THREAD * threads)))
    parts_per_task = 1 << (parts_per_task.bit_length() - 1)  # A power of two makes a whole subtree.
    if any(isinstance(x, Upstream) for part in parts if part.key not in homes for x in part.inputs):
        parts_per_task = 1  # Dask would hold the inputs of all a task's parts at once.
    reads = [Read(n, part.load, part.key, homes.get(part.key)) for n, part in enumerate(parts)]
    leaves: list[Leaf] = []
    for (_, home), members in groupby(reads, lambda read: (read.number // parts_per_task, read.home)):
        group, key = list(members), (f"bigclust-block-{token}", len(leaves))
        inputs = [input_nodes(own) if (own := parts[read.number].inputs) and not home else () for read in group]
        tasks[key] = Task(key, run_reads, sent_job or TaskRef(job_key), group, *inputs)
        leaves.append(Leaf(key, len(group), home, bool(home and parts[group[0].number].inputs)))
    level: list[Hashable] = [leaf.key for leaf in leaves]
    while len(level) > 1:
        below, level = level, []
        for first in range(0, len(below), fan_in):
            level.append(merged := (f"bigclust-merge-{token}", len(tasks)))
            tasks[merged] = Task(merged, _combine, job.merge, *map(TaskRef, below[first : first + fan_in]))
    if any(leaf.home is None for leaf in leaves):
        for graph in graphs:
            tasks.update(graph)
    return TaskGraph(tasks, level[0], leaves)
