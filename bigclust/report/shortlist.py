"""Rows that are kept to be shown. Which they are does not depend on how the input is cut into blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, stack
from bigclust.core.summary import as_block
from bigclust.prepare.preparation import Preparation
from bigclust.simd.heap import offer_by_group
from bigclust.simd.jit import frozen

NEW = "(new)"


class Place(NamedTuple):
    file: str
    row: int


class Rows(NamedTuple):
    """In the input's own units."""

    x: Matrix
    codes: Array
    """A column for each text column, as `Categories.recode` gives it."""
    weights: Array
    clusters: Array
    files: Array
    positions: Array
    ids: Any

    @property
    def n_rows(self) -> int:
        return len(self.clusters)

    @staticmethod
    def of(block: Block, codes: Sequence[Array], clusters: Array, rows: Array) -> "Rows":
        """`rows` of `block`, which ascend."""
        files, positions, first = np.full(len(rows), "", object), rows.astype(np.int64), 0
        for file, run in block.runs:
            own = slice(*np.searchsorted(rows, [first, first + len(run)]))
            offsets = rows[own] - first
            files[own], positions[own] = file, offsets + run.start if isinstance(run, range) else run[offsets]
            first += len(run)
        return Rows(
            x=block.x[rows],
            codes=np.array([column[rows] for column in codes], np.int32).reshape(len(codes), len(rows)).T,
            weights=np.ones(len(rows)) if block.weights is None else block.weights[rows],
            clusters=clusters[rows],
            files=files,
            positions=positions,
            ids=_take_ids(block.ids, rows),
        )

    def pick(self, rows: Array) -> "Rows":
        return Rows._make([*(field[rows] for field in self[:-1]), _take_ids(self.ids, rows)])

    def join(self, other: "Rows") -> "Rows":
        ids = None
        if self.ids is not None:
            import pyarrow as pa

            ids = pa.concat_tables([self.ids, other.ids])
        return Rows._make([*map(stack, zip(self[:-1], other[:-1], strict=True)), ids])

    def block(self, preparation: Preparation) -> Block:
        """As they were read."""
        pairs = zip(self.codes.T, preparation.categories, strict=True)
        text = tuple(CategoryCodes(codes, [*known.levels, NEW]) for codes, known in pairs)
        return as_block(self.x)._replace(text=text)

    def names(self) -> list[Any]:
        """Each row's id, or a tuple of its ids; or else its position, with its file if it has one."""
        if self.ids is None:
            places = zip(self.files, self.positions.tolist(), strict=True)
            return [Place(file, row) if file else row for file, row in places]
        columns = [column.to_pylist() for column in self.ids.columns]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


class Shortlist(NamedTuple):
    """In each group, the `most` rows with the least keys. They stay in the input's order."""

    rows: Rows
    groups: Array
    keys: Array
    most: int

    def merge(self, other: "Shortlist") -> "Shortlist":
        groups, keys = np.concatenate([self.groups, other.groups]), np.concatenate([self.keys, other.keys])
        kept = least(groups, keys, self.most)
        left, right = np.split(kept, [np.searchsorted(kept, len(self.keys))])
        rows = self._rows(left).join(other._rows(right - len(self.keys)))
        return Shortlist(rows, groups[kept], keys[kept], self.most)

    def by_group(self) -> dict[int, Array]:
        """Positions in `rows`, the least key first."""
        return ranked(self.groups, self.keys)

    def _rows(self, kept: Array) -> Rows:
        return self.rows if len(kept) == len(self.keys) else self.rows.pick(kept)


def least(groups: Array, keys: Array, most: int) -> Array:
    """The ascending positions of each group's `most` least keys. A negative group or an infinite key is in none."""
    shape = int(groups.max(initial=0)) + 1, max(1, min(most, len(keys)))
    kept_keys, kept_rows = np.full(shape, np.inf), np.full(shape, -1)
    offer_by_group(frozen(np.asarray(groups, np.int32)), frozen(np.asarray(keys, np.float64)), kept_keys, kept_rows)
    return np.sort(kept_rows[kept_rows >= 0])


def ranked(groups: Array, keys: Array) -> dict[int, Array]:
    """The positions of each group's members, the least key first."""
    order = np.lexsort((keys, groups))
    names, firsts = np.unique(groups[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, firsts[1:]), strict=False))


def _take_ids(ids: Any, rows: Array) -> Any:
    if ids is None:
        return None
    import pyarrow as pa

    from bigclust.io.arrow import from_numpy

    # Arrow cannot take from views.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    columns = [column.cast(plain[column.type]) if column.type in plain else column for column in ids.columns]
    return pa.Table.from_arrays(columns, ids.column_names).take(from_numpy(rows))
