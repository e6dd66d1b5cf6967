"""The interface for reducing all pairs of rows from two inputs to a few numbers for each row of the first."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from bigclust.core.block import Array, Block


class Reduction(ABC):
    """A row-wise reduction of a pairwise matrix, which `Engine.tiles` runs without ever holding the matrix.

    The left rows are cut into bands of consecutive rows. Each band has a state, which is updated with every right
    block in order. Bands and blocks know their `start`. The work may run anywhere and more than once, and a state may
    be pickled between two updates.
    """

    can_merge: ClassVar[bool] = False
    """Whether `merge` is implemented, which lets one band be compared with many right blocks in parallel."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns in the result."""

    @property
    def band_rows(self) -> int | None:
        """The number of rows that every band but the last must have, or None if any will do."""
        return None

    @abstractmethod
    def begin(self, band: Block) -> Any:
        """Return the initial state of a band."""

    @abstractmethod
    def update(self, state: Any, band: Block, other: Block) -> None:
        """Add the pairs between `band` and the right block `other` to `state`, in place."""

    def merge(self, earlier: Any, later: Any) -> Any:
        """Combine two states of one band that saw different right blocks, without changing either."""
        raise NotImplementedError

    def finish(self, state: Any, band: Block) -> Array:
        """Return the band's result, as a float64 array of `width` columns."""
        return state
