"""What EM asks of the distribution of some columns, and the strips of rows on which it asks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import even_ranges
from bigclust.core.profile import Profile
from bigclust.core.stored import stored
from bigclust.core.summary import as_block
from bigclust.simd.columns import interleave
from bigclust.simd.jit import frozen
from bigclust.simd.tile import TILE, aligned, padded

_STRIP_CELLS = 2**17
_STRIP_ROWS = 256, 2**14
_STEP_ROWS = 8192


@stored("mixture-field")
@dataclass(frozen=True)
class Field:
    """One of the input's columns, and how it is modelled."""

    name: str | int
    family: str
    is_text: bool
    source: int
    """Its position in the prepared block's `text` or `x`."""
    place: int
    """The same in the encoded block. An uncertain number has its lower end there, and its upper end next."""
    uncertain: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)


class Strip:
    """Rows of an encoded block, few enough for their densities to stay in the processor's cache."""

    def __init__(self, block: Block, rows: range) -> None:
        self.block, self.cut, self.n_rows = block, slice(rows.start, rows.stop), len(rows)
        # An odd number of tiles keeps the columns out of each other's cache sets.
        self.length = padded(self.n_rows, TILE) | TILE

    @classmethod
    def cut_from(cls, block: Block, n_components: int) -> Iterator[Self]:
        most = min(max(_STRIP_CELLS // (n_components + block.x.shape[1]), _STRIP_ROWS[0]), _STRIP_ROWS[1])
        return (cls(block, rows) for rows in even_ranges(block.n_rows, most))

    @cached_property
    def x(self) -> Array:
        return frozen(self.block.x[self.cut].astype(np.float64, copy=False))

    @cached_property
    def columns(self) -> Array:
        """`x.T`, brought up to `length` with copies of the first row."""
        columns = aligned(self.x.shape[1], self.length)
        interleave(self.x, columns, 0)
        columns[:, self.n_rows :] = columns[:, :1]
        return frozen(columns)

    def text(self, column: CategoryCodes) -> CategoryCodes:
        return CategoryCodes(frozen(column.codes[self.cut]), column.levels)

    def pad(self, values: Array | float) -> Array:
        """One value for each row, then zeros."""
        out = np.zeros(self.length)
        out[: self.n_rows] = values
        return out


class Distribution(ABC):
    """Of some columns, in every component. Subclasses are frozen, `stored` dataclasses.

    `logs` and `shares` have a row for each component, and `Strip.length` columns.
    """

    learned: ClassVar[tuple[str, ...]]
    """The fields that have a row for each component."""

    @abstractmethod
    def read(self, strip: Strip) -> Any:
        """Its cells, in whatever form suits the methods that take them."""

    @abstractmethod
    def add_log_density(self, cells: Any, logs: Array) -> None:
        """A missing cell adds nothing, which integrates it out."""

    @abstractmethod
    def statistic(self, cells: Any, shares: Array) -> Array:
        """What `updated` needs of these rows. Statistics add up."""

    @abstractmethod
    def updated(self, statistic: Array) -> Self:
        """The M-step. A component that saw nothing stays as it is."""

    @abstractmethod
    def n_parameters(self, n_components: int) -> int: ...

    @abstractmethod
    def guess(self, cells: Any, probabilities: Array) -> Array:
        """The best value for each cell, given its row, with a row for each column. Categories are positions."""

    @abstractmethod
    def coordinates(self, strip: Strip) -> Array:
        """For the k-means start, with shape (columns, coordinates of each, `Strip.length`). NaN is missing."""

    def softened(self) -> Self:
        """With some chance for what the rows so far made impossible, from which EM would never return."""
        return self

    def parameters(self) -> dict[str, Any]:
        """For people."""
        return {name: getattr(self, name).copy() for name in self.learned}

    def reordered(self, order: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[order] for name in self.learned})  # type: ignore[type-var]


class Family(Distribution):
    """A type that a column can be declared to have. Add a new one to `layout.FAMILIES`."""

    discrete: ClassVar[bool] = False
    """Whether it reads categories, and not numbers."""
    takes_uncertain: ClassVar[bool] = True
    expects: ClassVar[str] = "a number"

    @classmethod
    def check(cls, name: str | int, **options: Any) -> None:
        """Refuse impossible options. Those that it takes are the keywords of its override."""

    @classmethod
    def faults(cls, values: Array) -> Array:
        """Marks the numbers that it cannot take."""
        return np.zeros(values.shape, bool)

    @classmethod
    @abstractmethod
    def blank(cls, field: Field, n_components: int, seen: Any) -> Self:
        """Equal components. `seen` is a sample of the column's numbers or, if `discrete`, each cell's weight."""


def profile_of(sample: Array) -> Profile:
    return Profile.of(as_block(frozen(sample)))


def least_variances(sample: Array, profile: Profile) -> Array:
    """For each column, the variance at which a Gaussian's peak, times the step between its values, is 1.

    That is as sure as a value can be. A narrower component would gain likelihood from the rounding alone, and split
    the rows by a flag or a year.
    """
    ordered = np.sort(frozen(sample[:: 1 + len(sample) // _STEP_ROWS].T))
    steps = np.diff(ordered, append=np.nan)
    steps[steps == 0] = np.nan
    steps.sort()
    middles = np.take_along_axis(steps, np.count_nonzero(steps == steps, axis=1, keepdims=True) // 2, axis=1)[:, 0]
    step = np.fmin(np.maximum(steps[:, 0], middles / 100), profile.high - profile.low)
    floors = np.maximum(np.minimum(step**2 / math.tau, profile.variance / 4), 1e-280)
    return np.where(profile.high > profile.low, floors, 1e-6)
