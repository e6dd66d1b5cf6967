"""The engine on which a task fits a whole model to a few rows that it holds."""

from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.engine import Progress
from bigclust.core.memory import MemoryPlan
from bigclust.core.shuffle import ShuffleStore
from bigclust.engine.threads import ThreadEngine

_SPARE_BYTES = 2 * BLOCK_BYTES  # What a task's share of the budget leaves beside its rows and a prepared copy.


class TooLargeForTaskError(Exception):
    """The fit needs more memory than a task has, and must be run from the driver."""


class InTaskEngine(ThreadEngine):
    """Runs on one thread. The engine that runs the task keeps the process within its budget."""

    def __init__(self, budget: int) -> None:
        super().__init__(MemoryPlan(budget, 1, _SPARE_BYTES), Progress())

    def reserve(self, nbytes: float, purpose: str) -> None:
        if nbytes > _SPARE_BYTES:
            raise TooLargeForTaskError

    def new_store(self, nbytes: int) -> ShuffleStore:
        self.reserve(nbytes, "a shuffle")
        return ShuffleStore()

    def _keep_within_budget(self) -> None:
        pass
