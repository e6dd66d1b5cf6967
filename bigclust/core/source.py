"""The interface of every kind of input: named columns, from which blocks of rows can be read."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bigclust.core.block import Array, Block, Locate, consecutive_slices, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError, listing
from bigclust.core.grid import Grid
from bigclust.core.markers import MarkerTable, Scan
from bigclust.core.schema import ColumnSchema, InputSchema, Kind, MissingMarkers
from bigclust.core.stored import SAVED_IF_SET, UNSAVED, stored
from bigclust.simd.columns import all_finite
from bigclust.simd.jit import frozen

RANKING_SEPARATORS = ";", "|", "->", "=>", "→", "≻", ">", "\n", "\t", ",", " / ", " - "
"""A ranking in text is split at the first of these that it has, so that a name may hold the later ones."""
ENDS = "low", "high"
ARRAY = ""
"""The name of the one column, of kind "vector", that a plain array has."""


class Column(NamedTuple):
    """A description of one column of an input."""

    name: str
    kind: Kind
    type: str
    """The type as the source spells it."""
    width: int = 1
    narrow: bool = False
    """Whether float32 holds its values."""
    partition: bool = False
    """Whether the input is partitioned by it."""
    fault: str = ""
    """Why it cannot be read, such as files that disagree about it."""
    is_damaged: bool = False
    """Whether the fault is a few cells of text among measurements."""
    is_only_lacking: bool = False
    """Whether its only fault is that some files do not have it."""


class TableChanges(NamedTuple):
    """What a table's log says of the commits since some version. The default says nothing."""

    appended: Collection[str] = ()
    """The files that were added by commits that removed none."""
    rewritten: Collection[str] = ()
    """The files that were removed by commits that compacted, updated or deleted some of their rows."""
    n_inserted: int | None = None
    """The number of rows that were inserted, if every commit tells."""


class Lists(NamedTuple):
    """The lists of some rows, end to end. Row i has the values from `offsets[i]` to `offsets[i + 1]`."""

    values: Array
    times: Array
    offsets: Array
    has_dates: bool
    """Whether the times are dates, in seconds from 1970."""


class ListReader(Protocol):
    """Turns lists of any length into rows of one width."""

    @property
    def times(self) -> str | None:
        """The column that holds the times of the values."""

    def __call__(self, lists: Lists, locate: Locate, /) -> Array: ...


@stored("selection")
@dataclass(frozen=True)
class Selection:
    """The columns that make up a block."""

    numbers: tuple[str, ...]
    widths: tuple[int, ...]
    dtype: str
    text: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    """The columns that are copied to `Block.ids`. They are copied as written, unless they are among `parsed`."""
    weight: str | None = None
    known: str | None = None
    ranges: tuple[str, ...] = ()
    """Those of `numbers` that may hold intervals, and give their two ends."""
    rankings: tuple[tuple[str, tuple[str, ...]], ...] = field(default=(), metadata=SAVED_IF_SET)
    """The columns that hold rankings, each with its items.

    One among `numbers` gives the rank of each item. One among `text` gives only levels, which are the items it names.
    """
    by: tuple[str, ...] = field(default=(), metadata=SAVED_IF_SET)
    """The columns that name each row's group. They are copied to `Block.ids` too."""
    parsed: tuple[str, ...] = field(default=(), metadata=UNSAVED)
    kept: tuple[str, ...] = field(default=(), metadata=UNSAVED)
    """Those of `ids` that identify nothing, and are only copied."""
    markers: tuple[tuple[int, tuple[float, ...]], ...] = field(default=(), metadata=UNSAVED)
    """For each run of columns of `Block.x`, its width and the numbers that stand for a missing value in it."""
    lists: ListReader | None = field(default=None, metadata=SAVED_IF_SET)
    """How the one column of `numbers` is read, if its lists may differ in length."""

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def spans(self) -> Iterator[tuple[str, slice]]:
        """Each of `numbers`, with the columns of `Block.x` that hold it."""
        return zip(self.numbers, consecutive_slices(self.widths), strict=True)

    @cached_property
    def ranked_items(self) -> dict[str, tuple[str, ...]]:
        """The items of each of `rankings`."""
        return dict(self.rankings)

    @property
    def list_columns(self) -> tuple[str, ...]:
        return (*self.numbers, *filter(None, [self.lists.times])) if self.lists else ()

    @property
    def categorical(self) -> tuple[str, ...]:
        """The columns to read as categories."""
        return self.text if self.known is None else (*self.text, self.known)

    @property
    def names(self) -> list[str] | None:
        """A name for each column of `Block.x`, or None for a plain array."""
        if self.numbers == (ARRAY,):
            return None
        return [
            name if width == 1 else f"{name}[{position}]"
            for name, width in zip(self.numbers, self.widths, strict=True)
            for position in (ENDS if name in self.ranges else self.ranked_items.get(name) or range(width))
        ]

    def markers_in(self, schema: InputSchema) -> tuple[tuple[int, tuple[float, ...]], ...]:
        """Return the value of `markers` that `schema` gives these columns."""
        columns = [None if name in self.ranked_items else schema.columns.get(name) for name in self.numbers]
        found = [column.all_missing_numbers() if column else () for column in columns]
        return tuple(zip(self.widths, found, strict=True)) if any(found) else ()

    @cached_property
    def marker_table(self) -> MarkerTable | None:
        if not self.markers:
            return None
        return MarkerTable([values for _, values in self.markers], [width for width, _ in self.markers], self.dtype)

    def scan(self, x: np.ndarray) -> Scan:
        """Look through some rows for NaN, infinities and markers."""
        return self.marker_table.scan(x) if self.marker_table else Scan(is_suspect=not all_finite(frozen(x)))


class Source(ABC):
    """An input that has been listed, but whose rows have not been read."""

    name: str
    """Names the input in messages and in run.json. It never holds a credential."""
    columns: Sequence[Column]
    n_rows: int | None
    """The number of rows, where it is known without reading them."""
    has_names = True
    """Whether the columns have names that say what they hold."""
    has_stored_types = True
    """Whether its files say what type each column has, as text files do not."""
    index_columns: frozenset[str] = frozenset()
    """The columns in which pandas or R saved the names of the rows."""
    notes: Sequence[str] = ()
    """What the user should know of how it was read."""
    ignored_files: Sequence[str] = ()
    """The files at the path that are empty, or not of the input's format."""
    skipped_files: Collection[str] = ()
    """The files of the manifest whose rows `blocks` is to leave out."""
    id_types: Mapping[str, Any] = {}
    """The Arrow types that id columns must be given, where they are fixed already."""
    written_type: Callable[[Any], Any] | None = None
    """What the writer of the copied columns makes of a type, if it changes any. That may then meet `id_types`."""
    table_version: Mapping[str, Any] = {}
    """The `format`, `version` and `location` of a table whose log says which files are current."""
    location: Any = None
    """The `Location` that it was opened from, if it is in storage."""
    filters: Any = None
    """The filters that choose its rows, as the user gave them."""
    missing = MissingMarkers()
    stored_schema: InputSchema | None = None
    """The schema of a model, if this source is read by one."""
    read_bytes = 0
    """The memory that reading takes if the input is stored in pieces that can only be decoded whole."""
    grid: Grid | None = None
    """For a cube, the grid whose cells are its rows. `n_rows` counts the masked ones too."""
    in_memory = False
    sparse = False

    @abstractmethod
    def blocks(self, selection: Selection) -> Blocks:
        """Return the rows, each block having passed through `checked`."""

    def head(self, selection: Selection, n_rows: int) -> Blocks:
        """Return at most one block, of the first rows before any filter. Only tables are asked for it."""
        raise NotImplementedError

    @property
    def names(self) -> Sequence[str]:
        """The names of the columns, which may be much cheaper to learn than their types."""
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column:
        """Describe one column, reading whatever it takes to learn its type."""
        return next(column for column in self.columns if column.name == name)

    @property
    def schema(self) -> InputSchema:
        """The schema that a fit on this source starts from."""
        columns = {column.name: ColumnSchema(column.kind, column.type, column.width) for column in self.columns}
        return InputSchema(columns).with_missing(self.missing)

    def read_as(self, schema: InputSchema) -> Self:
        """Return this source, read by the schema of a model and not by what its own rows suggest."""
        if schema is self.stored_schema:
            return self
        other = copy.copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(type(other), name, None), cached_property):
                del vars(other)[name]
        other.stored_schema = schema
        return other

    def check(self) -> None:
        """Raise for whatever can be known to be wrong before the rows are read."""
        return

    def manifest(self) -> list[dict[str, Any]]:
        """List the files behind the rows, each with what would show that it has changed."""
        return []

    def changes_since(self, version: int) -> TableChanges:
        """Read the log of a table that has one, from just after `version` to the version that is being read."""
        return TableChanges()

    def check_unchanged(self) -> None:
        """Raise if a file is no longer as the manifest has it."""
        return

    def visibility_check(self) -> Callable[[], bool] | None:
        """Return a function that tells whether the process that calls it can see this input."""
        return None

    def all_notes(self) -> list[str]:
        """Return what the user should know of how the input was read, and of the files that were not."""
        if not self.ignored_files:
            return list(self.notes)
        ignored = listing(self.ignored_files)
        return [*self.notes, f"These files are empty or not of the input's format, and were not read: {ignored}."]

    def why_empty(self) -> str:
        """Return the error message for a pass that found no rows."""
        return f"There are no rows in {self.name}."


def spelled_as_in(available: Collection[str], names: Iterable[str]) -> tuple[str, ...]:
    """Replace each name that is not `available` by the one that differs from it only in letter case, if any."""
    exact, names = set(available), tuple(names)
    if exact.issuperset(names):
        return names
    counts, folded = Counter(map(str.casefold, exact)), {name.casefold(): name for name in exact}
    return tuple(folded[name.casefold()] if counts[name.casefold()] == 1 else name for name in names)


def check_weights(block: Block, name: str) -> None:
    """Raise for a weight that is negative, missing or infinite. `name` says where the weights came from."""
    if block.weights is not None and (bad := np.flatnonzero(~(block.weights >= 0) | np.isinf(block.weights))).size:
        raise InputError(
            f"Weights must be finite and at least 0, but {name} is {block.weights[bad[0]]} at {block.locate(bad[0])}."
        )


def checked(block: Block, selection: Selection, scan: Scan | None = None) -> Block:
    """Finish reading a block: replace markers by NaN, note missing values, and refuse infinities and bad weights."""
    check_weights(block, f"column {selection.weight!r}")
    sparse = is_sparse(block.x)
    if not sparse and not (scan := scan or selection.scan(block.x)).is_suspect:
        return block._replace(has_missing=True) if scan.has_nan else block
    if selection.marker_table and not sparse:
        block = block._replace(x=selection.marker_table.masked(block.x))
    values = block.x.data[None] if sparse else block.x
    if all_finite(frozen(values)):
        return block
    if (bad := np.argwhere(~np.isfinite(values) if sparse else np.isinf(values))).size:
        row, column = bad[0]
        value = values[row, column]
        if sparse:
            row, column = np.searchsorted(block.x.indptr, column, "right") - 1, block.x.indices[column]
        name = int(column) if selection.names is None else selection.names[column]
        found = "NaN, which sparse input cannot hold" if np.isnan(value) else f"infinity (in {selection.dtype})"
        raise InputError(f"Column {name!r} of {block.locate(row)} is {found}. Correct it, or filter the row out.")
    return block._replace(has_missing=True)
