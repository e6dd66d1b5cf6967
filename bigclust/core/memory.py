"""The memory plan: how one process's budget is shared out. It never changes a result."""

from typing import NamedTuple

from bigclust.core.blocks import BLOCK_BYTES
from bigclust.core.errors import BudgetError

RESERVED = 260 * 10**6
"""What the interpreter, its libraries and the compiler were measured to take."""
_BLOCKS_PER_TASK = 5  # The block, its decoder's buffers, a prepared copy, and the outputs.
_BLOCKS_FOR_SUMMARIES = 5  # The report's samples are among them.


class MemoryPlan(NamedTuple):
    """A process's budget in bytes, and how many threads and how much cache it has room for."""

    budget: int
    threads: int
    cache: int
    """The bytes of blocks and memos to keep in memory. The rest goes to scratch."""

    def require(self, nbytes: float, purpose: str) -> None:
        """Raise if something cannot fit beside the program itself. Methods ask through `Engine.reserve`."""
        if RESERVED + nbytes > self.budget:
            raise BudgetError(
                f"A memory budget of {in_units(self.budget)} is too small for {purpose}: "
                f"that takes at least {in_units(RESERVED + nbytes)}."
            )


def task_size(input_bytes: int | None = None, read_bytes: int = 0) -> int:
    """Return the memory of one task on an input of that size, of which no less than `read_bytes` can be decoded."""
    block = BLOCK_BYTES if input_bytes is None else min(input_bytes, BLOCK_BYTES)
    return max(_BLOCKS_PER_TASK * block, read_bytes + 2 * block, 1)


def plan_memory(budget: int, cores: int, task_bytes: int | None = None) -> MemoryPlan:
    """Plan to use as many of `cores` as have room to work, and give the cache what they leave."""
    task = task_bytes or task_size()
    unit = "one chunk of this input, which must be decoded whole" if task > task_size() else "one block of this input"
    MemoryPlan(budget, 1, 0).require(task, f"the program and {unit}")
    free = budget - RESERVED - min(task, _BLOCKS_FOR_SUMMARIES * BLOCK_BYTES)
    threads = max(1, min(cores, free // task))
    return MemoryPlan(budget, threads, max(0, free - threads * task))


def in_units(nbytes: float) -> str:
    """Write a number of bytes in decimal units, as in 4.2 GB."""
    for unit, size in ("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if nbytes >= size:
            return f"{nbytes / size:.3g} {unit}"
    return f"{nbytes:.0f} B"
