"""The storage through which the tasks of one pass hand values to those of a later one."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple


class ShuffleStore:
    """A key-value store. This base class keeps its values in memory.

    Unlike the cache it loses nothing, and it outlives its engine for as long as the driver refers to it.
    """

    is_in_memory = True
    """Whether it holds references, so that every task runs in the driver's process."""
    is_durable = False
    """Whether a resumed run finds it as the interrupted one left it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Sequence[Any]] = {}

    def put(self, name: tuple[str, int], *values: Any) -> None:
        """Store several values under one name. A task that is retried must put the same ones."""
        self._values[name] = values

    def get(self, name: tuple[str, int], position: int = 0) -> Any:
        """Return one of the values that were put together. The caller must not change it."""
        return self._values[name][position]

    def entries(self) -> list[str]:
        """List what a durable store holds, for `is_intact`."""
        return []

    def is_intact(self, entries: Sequence[str]) -> bool:
        """Return whether all of these entries are present and undamaged."""
        return False


class Shuffled(NamedTuple):
    """The outcome of a shuffle. It is small, and any task can read any partition from it."""

    store: ShuffleStore
    starts: Sequence[int]
    """The first row of each block that was shuffled."""

    def pieces(self, partition: int) -> Iterator[Any]:
        """Yield what each block sent to one partition, in the order of the blocks."""
        return (self.store.get(("shuffled", start), partition) for start in self.starts)
