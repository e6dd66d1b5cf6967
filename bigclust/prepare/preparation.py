"""A fitted preparation, which turns an input's columns into the matrix that a method clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.errors import InputError, listing
from bigclust.core.one_hot import EXTRA_SLOTS, OneHotRows
from bigclust.core.points import unit_rows
from bigclust.core.schema import NUMERIC, InputSchema
from bigclust.core.source import ARRAY, Selection, Source, spelled_as_in
from bigclust.core.stored import SAVED_IF_SET, UNSAVED, stored
from bigclust.prepare.categories import UNSEEN, Categories
from bigclust.prepare.column_weights import multiplied
from bigclust.prepare.curves import Curves
from bigclust.prepare.linear import Affine
from bigclust.prepare.roles import Roles, check_readable
from bigclust.prepare.scaling import Scaling

_MIN_WIDENING = 4  # Below this ratio of encoded columns to input columns, the dense kernels were as fast.
_CODED_BLOCK_FACTOR = 4  # Larger blocks of codes have less overhead, but must still fit if something expands them.


@stored("preparation", one_hot_value="indicator")
@dataclass(frozen=True)
class Preparation:
    """The fitted steps, in order: scaling, one-hot encoding, column weights, an affine transform, normalising."""

    selection: Selection
    has_names: bool
    """Whether the names of the training input's columns were text."""
    scaling: Scaling | None = None
    categories: tuple[Categories, ...] = ()
    """The levels of each column in `selection.text`."""
    one_hot_value: float | None = 1.0
    """The non-zero value of the one-hot encoding. If None, categories stay as codes into `Categories.levels`."""
    affine: Affine | None = None
    normalize: bool = False
    treatments: Mapping[str, str] = field(default_factory=dict)
    """A description, for the user, of how each selected column is prepared."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The reason why each other column is left out."""
    verbatim: tuple[str, ...] = ()
    """Text columns that reach the method as they were read."""
    schema: InputSchema = field(default_factory=lambda: InputSchema({}))
    """How the training input was read. Every later input is read in the same way."""
    notes: tuple[str, ...] = field(default=(), metadata=UNSAVED)
    """Messages for the user about the missing-value markers that were detected."""
    warnings: tuple[str, ...] = field(default=(), metadata=UNSAVED)
    column_weights: Array | None = field(default=None, metadata=SAVED_IF_SET)
    """The weight of each numeric column, followed by that of each categorical one."""
    curves: Curves | None = field(default=None, metadata=SAVED_IF_SET)
    """Turns curves into the coefficients that `affine` takes. The other steps before that are then unused."""

    @property
    def changes_nothing(self) -> bool:
        return not (self.scaling or self.categories or self.affine or self.normalize) and self.column_weights is None

    @cached_property
    def names(self) -> list[str] | None:
        """The names of the prepared columns, or None if the input had no names."""
        if self.affine and self.affine.matrix.ndim == 2:
            return [f"component{number}" for number in range(self.affine.width)]
        if self.selection.names is None or self.one_hot_value is None:
            return self.selection.names
        pairs = zip(self.selection.text, self.categories, strict=True)
        return self.selection.names + [f"{name}={level}" for name, column in pairs for level in column.one_hot_levels]

    @property
    def width(self) -> int:
        return self.affine.width if self.affine else self._encoded_width

    @cached_property
    def one_hot_widths(self) -> tuple[int, ...]:
        """The number of one-hot columns that each text column has, or would have if it were encoded."""
        return tuple(len(column.one_hot_levels) for column in self.categories)

    @cached_property
    def column_factors(self) -> Array:
        """What each encoded column is multiplied by, to give it its weight in the squared distance."""
        if self.column_weights is None:
            return np.ones(self._encoded_width)
        repeats = (1,) * self.selection.width + self.one_hot_widths
        return np.sqrt(self.column_weights).repeat(repeats)

    def apply(self, block: Block, as_codes: bool = False) -> Block:
        """Prepare a block. With `as_codes`, many one-hot columns are left as `OneHotRows`."""
        if self.scaling or self.categories:
            block = self._encode(block)
        if isinstance(block.x, OneHotRows) and not (as_codes and self._gains_from_codes):
            block = block.with_x(block.x[:])
        if self.column_weights is not None:
            block = multiplied(block, self.column_factors)
        if self.curves:
            block = self.curves.apply(block)
        if self.affine:
            block = self.affine.apply(block)
        return block.with_x(unit_rows(block.x)) if self.normalize else block

    def matrix(self, block: Block) -> Matrix:
        """Return the prepared matrix. It is never a view of the caller's array."""
        return block.x.copy() if self.changes_nothing else self.apply(block).x

    def apply_all(self, raw: Blocks, as_codes: bool = False) -> Blocks:
        """Prepare all the blocks lazily."""
        if self.changes_nothing:
            return raw
        text_names = self.selection.text if self.one_hot_value is None else ()
        changes = {"width": self.width, "names": self.names, "text_names": text_names}
        return self.sized(raw, as_codes).map(partial(self.apply, as_codes=as_codes), **changes)

    def sized(self, raw: Blocks, as_codes: bool = False) -> Blocks:
        """Split the raw blocks that one-hot encoding would make too large."""
        if self._encoded_width == self.selection.width:
            return raw
        limit = BLOCK_BYTES * (_CODED_BLOCK_FACTOR if as_codes and self._gains_from_codes else 1)
        return raw.split(max(1, limit // (self._encoded_width * raw.dtype.itemsize)))

    def blocks(self, source: Source, roles: Roles, owner: str = "the model", as_codes: bool = False) -> Blocks:
        """Return the unprepared blocks of another input, with the training columns and read by the stored schema."""
        source = source.read_as(self.schema)
        return self.sized(source.blocks(self.select(source, roles, owner)), as_codes)

    def select(self, source: Source, roles: Roles, owner: str = "the model") -> Selection:
        """Find the training columns in another input, by name or else by position."""
        roles.check_types(source)
        markers = self.selection.markers_in(self.schema.with_missing(source.missing))
        selection = replace(
            self.selection, ids=roles.id, weight=next(iter(roles.weight), None), known=None, markers=markers
        )
        selection = replace(selection, by=spelled_as_in(source.names, selection.by)) if selection.by else selection
        if absent := [name for name in selection.by if name not in source.names]:
            raise InputError(f"{source.name} lacks the column {listing(absent)}, which names the groups of {owner}.")
        if not self.matches_by_name(source):
            return _by_position(selection, source, roles, owner)
        _check_roles_agree(selection := _by_name(selection, source, owner), roles, owner)
        return selection

    def matches_by_name(self, source: Source) -> bool:
        """Return False only for arrays, and for numbered columns that share no name with the other side."""
        names = self.selection.numbers + self.selection.text
        if names == (ARRAY,) or list(source.names) == [ARRAY]:
            return False
        is_shared = not set(source.names).isdisjoint(names)
        return is_shared or not (_is_numbered(names, self.has_names) or _is_numbered(source.names, source.has_names))

    def is_in(self, source: Source) -> bool:
        """Return whether an input has every training column, by name."""
        return set(source.names).issuperset(spelled_as_in(source.names, self.selection.numbers + self.selection.text))

    @cached_property
    def _encoded_width(self) -> int:
        return self.selection.width + (0 if self.one_hot_value is None else sum(self.one_hot_widths))

    @property
    def _gains_from_codes(self) -> bool:
        is_wide = self._encoded_width > _MIN_WIDENING * (self.selection.width + len(self.categories))
        return is_wide and not (self.affine or self.normalize) and self.column_weights is None

    def _encode(self, block: Block) -> Block:
        if not isinstance(block.x, np.ndarray):
            raise InputError("This preparation shifts its columns, which would make sparse rows dense.")
        numbers = self.scaling.apply(block.x) if self.scaling else block.x
        pairs = list(zip(self.categories, block.text, strict=True))
        if self.one_hot_value is None or not pairs:
            text = tuple(
                column if name in self.verbatim else CategoryCodes(known.recode(column), [*known.levels, UNSEEN])
                for name, (known, column) in zip(self.selection.text, pairs, strict=True)
            )
            return block.with_x(numbers)._replace(text=text)
        slots, first, has_missing = np.empty((len(pairs), block.n_rows), np.int32), 0, block.has_missing
        for own, width, (known, column) in zip(slots, self.one_hot_widths, pairs, strict=True):
            own[:], first = known.slots(column, first), first + width + EXTRA_SLOTS
            has_missing |= bool(own.max(initial=0) == first - 1)
        slots = slots.T.astype(np.uint16 if first < 2**16 else np.int32, order="C")
        x = OneHotRows(numbers, slots, self.one_hot_widths, self.one_hot_value)
        return block.with_x(x, has_missing=has_missing)._replace(text=())


def _is_numbered(names: Sequence[str], has_names: bool) -> bool:
    return not has_names and list(names) == [str(number) for number in range(len(names))]


def _by_name(selection: Selection, source: Source, owner: str) -> Selection:
    """Return the selection with its names spelled as `source` spells them, or raise if it lacks any."""
    groups = selection.numbers, selection.text, selection.ranges, selection.ranked_items
    numbers, text, ranges, ranked = (spelled_as_in(source.names, names) for names in groups)
    available = set(source.names)
    if absent := [name for name in numbers + text + selection.list_columns[1:] if name not in available]:
        raise InputError(f"{source.name} lacks the column {listing(absent)}, which {owner} was fitted on.")
    columns = map(source.column, numbers + text)
    check_readable(column for column in columns if not (column.is_damaged and column.name in ranked))
    rankings = tuple(zip(ranked, selection.ranked_items.values(), strict=True))
    return replace(selection, numbers=numbers, text=text, ranges=ranges, rankings=rankings)


def _check_roles_agree(selection: Selection, roles: Roles, owner: str) -> None:
    """Raise if the roles ask for other columns than a fitted preparation has, since it cannot obey them."""
    used = {*selection.numbers, *selection.text}
    named = {*roles.columns, *roles.categorical, *roles.coordinates} - set(roles.describe)
    conflicts = {
        "cannot be excluded: {} was fitted on it": used & set(roles.exclude),
        "cannot be only described: {} was fitted on it": used & set(roles.describe),
        "is not among the columns given, but {} was fitted on it": used - named if roles.columns else (),
        "cannot be added: {} was fitted without it": named - used,
        "cannot become categorical: {} was fitted on its numbers": set(roles.categorical) & set(selection.numbers),
    }
    for why, names in conflicts.items():
        if names:
            raise InputError(f"Column {min(names)!r} {why.format(owner)}. Fit afresh to change the columns.")


def _by_position(selection: Selection, source: Source, roles: Roles, owner: str) -> Selection:
    """Return a selection of the numeric columns of `source`, which must be as many as in training."""
    for what, names in ("categories", selection.text), ("rankings", selection.ranked_items):
        if names:
            raise InputError(f"{source.name} has no column names, and {owner} needs the {what} {listing(names)}.")
    selection = replace(selection, lists=None)
    unused = {*roles.exclude, *roles.id, *roles.weight, *roles.known, *source.index_columns}
    columns = [source.column(name) for name in roles.columns or source.names if roles.columns or name not in unused]
    columns = [column for column in columns if roles.columns or (column.kind in NUMERIC and not column.partition)]
    check_readable(columns)
    if (width := sum(column.width for column in columns)) != selection.width:
        raise InputError(f"X has {width} features, but {owner} is expecting {selection.width} features as input.")
    return replace(selection, numbers=tuple(c.name for c in columns), widths=tuple(c.width for c in columns))
