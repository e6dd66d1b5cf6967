"""The interface between a method and whatever runs it: fold, map, scan and shuffle over blocks of rows."""

import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.memory import MemoryPlan
from bigclust.core.reduction import Reduction
from bigclust.core.shuffle import Shuffled, ShuffleStore

State = TypeVar("State")
Stat = TypeVar("Stat")
Item = TypeVar("Item")


class Progress:
    """Receives a run's progress and messages. This base class shows nothing."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """Note that `done` of a pass's `total` blocks are finished. Work on the driver may have a total of 0."""

    def expecting(self, n_passes: float) -> AbstractContextManager[None]:
        """Within this context, the rest of the fit should take `n_passes` times as long as the first pass does.

        Of nested contexts, the outermost counts.
        """
        return nullcontext()

    def tell(self, message: str) -> None:
        """Show the user a message."""


class Checkpoints:
    """Keeps the results of a run's steps for a later run that resumes it. This base class keeps none."""

    def run(self, title: str, work: Callable[[], Item], writes: Sequence[ShuffleStore] = ()) -> Item:
        """Return the result of `work`, which has no effect other than on the stores that it `writes`."""
        return work()

    def new_store_folder(self) -> str | None:
        """Return a folder for a shuffle store that the resumed run will find again, if there is such a place."""
        return None


class Engine(Protocol):
    """Runs work on threads or on a cluster, within the memory budget, and with the same result on both.

    Every function that it is given may run anywhere and more than once, and must not change its arguments.
    """

    progress: Progress
    checkpoints: Checkpoints
    plan: MemoryPlan
    """How the driver's memory is shared out."""

    def reserve(self, nbytes: float, purpose: str) -> None:
        """Make room on the driver for something large, or raise if the budget cannot hold it.

        Cached blocks move to scratch if they must, and memory that earlier work has freed goes back to the system.
        """

    def cache(self, blocks: Blocks, stage: str = "Reading", name: Hashable = None) -> Blocks:
        """Read `blocks` once, and keep them where there is room. The result has lengths, a profile and memos.

        Blocks that are cached already come back as they are, and so do any that were cached under the same `name`.
        """

    def fold(
        self,
        blocks: Blocks,
        stat: Callable[[State, Block], Stat],
        merge: Callable[[Stat, Stat], Stat],
        state: State,
        stage: str = "",
    ) -> Stat:
        """Compute `stat` of each block, and merge the results left to right in a tree fixed by the blocks' numbers."""

    def map(
        self,
        function: Callable[[Any], Item],
        items: Sequence[Any],
        stage: str = "",
        writes: Sequence[ShuffleStore] = (),
    ) -> list[Item]:
        """Return `function` of each of some small items, such as the numbers of a shuffle's partitions.

        `writes` names the stores in which it puts anything.
        """

    def scan(self, blocks: Blocks, step: Callable[[State, Block], State], state: State, stage: str = "") -> State:
        """Pass `state` through `step` with each block in order. The state travels to the blocks, not they to it."""

    def shuffle(
        self, blocks: Blocks, split: Callable[[Block], Sequence[Any]], nbytes: int, stage: str = "Shuffling"
    ) -> Shuffled:
        """Redistribute cached blocks. `split` gives a piece for each partition, and all pieces take about `nbytes`."""

    def new_store(self, nbytes: int) -> ShuffleStore:
        """Return a place that every task can reach, for about `nbytes` of values."""

    def tiles(self, left: Blocks, right: Blocks, reduction: Reduction) -> Blocks:
        """Lazily compute what `reduction` makes of each left row against all the right rows. Lengths must be known.

        The result keeps the left rows' weights and known classes, but is cut into blocks of its own.
        """

    def checkpointed(self, stage: str, work: Callable[[], Item]) -> Item:
        """Return the result of long `work` on the driver, which has no other effect. A resumed run may skip it."""


def collect(
    engine: Engine, blocks: Blocks, function: Callable[[State, Block], Item], state: State, stage: str = ""
) -> list[Item]:
    """Return `function` of each block, in order. The results must fit on the driver."""
    return engine.fold(blocks, _listed, operator.add, (function, state), stage)


def call(function: Callable[[Block], Item], block: Block) -> Item:
    """Serve as the `stat` of a fold whose state is the function to run."""
    return function(block)


def add_fields(left: Any, right: Any) -> Any:
    """Merge two NamedTuples, or two lists, whose fields all add up."""
    sums = map(operator.add, left, right)
    return list(sums) if isinstance(left, list) else type(left)(*sums)


def _listed(job: tuple[Callable[[Any, Block], Item], Any], block: Block) -> list[Item]:
    return [job[0](job[1], block)]
