"""Keeps the large statistics that wait in a pass's merge tree in scratch, while the process is short of memory.

The tree holds a statistic for each of its levels, so its memory would otherwise grow with the number of blocks.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from bigclust.engine.resources import scratch_folder
from bigclust.engine.scratch import Scratch, Slot, read_slot
from bigclust.engine.tasks import Pass

_MIN_BYTES = 4 * 2**20  # A heuristic: a whole tree of smaller statistics takes about as much as one block.


class SpillingPass(NamedTuple):
    """The functions of `job`, except that they may return a `Slot` in place of a statistic. `restored` reads that."""

    job: Pass
    is_short: Callable[[], bool]

    def work(self, blocks: Any) -> Any:
        return self._spilled(self.job.work(blocks))

    def merge(self, left: Any, right: Any) -> Any:
        return self._spilled(self.job.merge(restored(left), restored(right)))

    def _spilled(self, stat: Any) -> Any:
        if self.is_short() and _array_bytes(stat) >= _MIN_BYTES:
            # With a file of its own, its space is freed as soon as it has been merged.
            return Scratch(scratch_folder()).write(stat) or stat
        return stat


def restored(stat: Any) -> Any:
    """Return a statistic, which is read from scratch if it was spilled."""
    return read_slot(stat, writable=True) if isinstance(stat, Slot) else stat


def _array_bytes(value: Any) -> int:
    """Return the size of the arrays in `value`, or 0 if it cannot be pickled."""
    buffers: list[pickle.PickleBuffer] = []
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return sum(buffer.raw().nbytes for buffer in buffers)
    return 0
