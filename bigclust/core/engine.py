"""What a method may ask of whatever runs it."""

import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.memory import MemoryPlan
from bigclust.core.reduction import Reduction

if TYPE_CHECKING:
    from bigclust.core.shuffle import ShuffleStore

State = TypeVar("State")
Stat = TypeVar("Stat")
Item = TypeVar("Item")


class Progress:
    """Hears how a run is going. This one keeps quiet."""

    def advance(self, stage: str, done: int, total: int) -> None:
        """`done` of a pass's `total` blocks are finished."""

    def tell(self, message: str) -> None:
        """Something that the user should know."""


class Engine(Protocol):
    progress: Progress
    plan: MemoryPlan
    """The driver's plan."""

    def reserve(self, nbytes: int, purpose: str) -> None:
        """Before anything is cached: keep room for something that the driver holds between passes, or refuse it."""

    def release_memory(self) -> None:
        """Give back the memory that finished tasks used, before taking up what was reserved."""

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
        """One pass: `stat` of each block, merged left to right in a tree fixed by the blocks' numbers.

        Both functions may run anywhere and more than once, and neither may change its arguments.
        """

    def checkpointed(self, stage: str, work: Callable[[], Item]) -> Item:
        """The result of long `work` on the driver, which changes nothing else. A resumed run may have it already."""

    def tiles(self, left: Blocks, right: Blocks, reduction: Reduction) -> Blocks:
        """Lazily, what `reduction` makes of each left row against all the right rows. Lengths must be known.

        The result keeps the left rows' weights and known classes, but is cut into blocks of its own.
        """

    def shelf(self, nbytes: int) -> "ShuffleStore":
        """A new place that every task can reach, for about `nbytes` of values."""


def collect(
    engine: Engine, blocks: Blocks, function: Callable[[State, Block], Item], state: State, stage: str = ""
) -> list[Item]:
    """`function` of each block, in order. The results must fit on the driver."""
    return engine.fold(blocks, _listed, operator.add, (function, state), stage)


def call(function: Callable[[Block], Item], block: Block) -> Item:
    """The `stat` of a fold whose state is the function to run."""
    return function(block)


def add_fields(left: Any, right: Any) -> Any:
    """The merge of a NamedTuple, or a list, whose fields all add up."""
    sums = map(operator.add, left, right)
    return list(sums) if isinstance(left, list) else type(left)(*sums)


def _listed(job: tuple[Callable[[Any, Block], Item], Any], block: Block) -> list[Item]:
    return [job[0](job[1], block)]
