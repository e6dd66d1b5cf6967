"""A shelf: where one pass leaves values for the tasks of a later one, as a shuffle must."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks, Part
from bigclust.core.engine import Engine, Item, collect


class ShuffleStore:
    """Unlike the cache it loses nothing, and it outlives its engine for as long as the driver refers to it.

    This one is in memory.
    """

    def __init__(self) -> None:
        self._rows: dict[Hashable, Sequence[Any]] = {}

    def put(self, name: tuple[str, int], *values: Any) -> None:
        """A task that runs again must put the same values."""
        self._rows[name] = values

    def get(self, name: tuple[str, int], position: int = 0) -> Any:
        """One of the values that were put together. The caller must not change it."""
        return self._rows[name][position]


def for_each(engine: Engine, count: int, function: Callable[[int], Item], stage: str = "") -> list[Item]:
    """A pass over the numbers below `count`, for tasks that fetch their own input from a shelf."""
    ticket = Block(np.empty((1, 0)))
    tickets = Blocks([Part(partial(iter, (ticket,)), 1)] * count, 0, ticket.x.dtype)
    return collect(engine, tickets, _numbered, function, stage)


def _numbered(function: Callable[[int], Item], ticket: Block) -> Item:
    return function(ticket.start)
