"""The rows that the report keeps. Which rows they are does not depend on how the input is cut into blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Block, CategoryCodes, Matrix, is_sparse, stack
from bigclust.core.rows import as_block
from bigclust.io.columns.types import from_numpy
from bigclust.prepare.categories import UNSEEN
from bigclust.prepare.preparation import Preparation
from bigclust.simd.heap import offer_by_group
from bigclust.simd.jit import frozen

_MAX_HEAP_CELLS = 2**19
_LONGEST_SAMPLED_ID = 256


class RowLocation(NamedTuple):
    file: str
    row: int


class KeptRows(NamedTuple):
    """Some rows in the input's own units, with their clusters and their identities."""

    x: Matrix
    codes: Array
    """The codes of each text column, as `Categories.recode` gives them."""
    weights: Array
    clusters: Array
    files: Array
    positions: Array
    ids: Any

    @property
    def n_rows(self) -> int:
        return len(self.clusters)

    @staticmethod
    def of(block: Block, codes: Sequence[Array], clusters: Array, rows: Array) -> "KeptRows":
        """Keep the rows of `block` at the ascending positions `rows`."""
        files, positions = np.full(len(rows), "", object), rows.astype(np.int64)
        for (file, run), span in block.file_spans():
            own = slice(*np.searchsorted(rows, [span.start, span.stop]))
            offsets = rows[own] - span.start
            files[own], positions[own] = file, offsets + run.start if isinstance(run, range) else run[offsets]
        return KeptRows(
            x=block.x[rows],
            codes=np.array([column[rows] for column in codes], np.int32).reshape(len(codes), len(rows)).T,
            weights=np.ones(len(rows)) if block.weights is None else block.weights[rows],
            clusters=clusters[rows],
            files=files,
            positions=positions,
            ids=take_rows(block.ids, rows),
        )

    def pick(self, rows: Array) -> "KeptRows":
        return KeptRows._make([*(field[rows] for field in self[:-1]), take_rows(self.ids, rows)])

    @staticmethod
    def joined(pieces: "Sequence[KeptRows]") -> "KeptRows":
        *fields, tables = zip(*pieces, strict=True)
        return KeptRows._make([*map(stack, fields), None if tables[0] is None else pa.concat_tables(tables)])

    def locations(self) -> "KeptRows":
        """Return the rows without their values and ids."""
        return self._replace(x=np.empty((self.n_rows, 0)), codes=np.empty((self.n_rows, 0), np.int32), ids=None)

    def block(self, preparation: Preparation) -> Block:
        """Return the rows as a raw block."""
        pairs = zip(self.codes.T, preparation.categories, strict=True)
        text = tuple(CategoryCodes(codes, [*known.levels, UNSEEN]) for codes, known in pairs)
        return as_block(self.x)._replace(text=text)

    def names(self) -> list[Any]:
        """Return each row's id, or tuple of ids. Without ids, return its position, with its file if it has one."""
        if self.ids is None:
            places = zip(self.files, self.positions.tolist(), strict=True)
            return [RowLocation(file, row) if file else row for file, row in places]
        columns = [column.to_pylist() for column in self.ids.columns]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


class Shortlist(NamedTuple):
    """The `size` rows with the smallest keys in each group, in the input's order."""

    rows: KeptRows
    groups: Array
    keys: Array
    size: int

    def merge(self, other: "Shortlist") -> "Shortlist":
        groups, keys = np.concatenate([self.groups, other.groups]), np.concatenate([self.keys, other.keys])
        kept = smallest_by_group(groups, keys, self.size)
        left, right = np.split(kept, [np.searchsorted(kept, len(self.keys))])
        rows = _merged_rows(self.rows, left, other.rows, right - len(self.keys))
        return Shortlist(rows, groups[kept], keys[kept], self.size)

    def reweighted(self, positions: Array, n_rows: int) -> KeptRows:
        """Return the rows at `positions`, which are a priority sample of `n_rows`, with their unbiased weights."""
        rows = self.rows._replace(ids=None).pick(positions)
        threshold = self.keys[positions].max() if 0 < len(positions) < n_rows else np.inf
        return rows._replace(weights=np.maximum(rows.weights, 1 / threshold))

    def by_cluster(self) -> dict[int, Array]:
        """Return each cluster's positions in `rows`, the smallest key first."""
        return sorted_by_group(self.rows.clusters, self.keys)


def _merged_rows(first: KeptRows, first_rows: Array, second: KeptRows, second_rows: Array) -> KeptRows:
    """Join some rows of each. Dense values can take many megabytes, so they are copied only once."""
    if is_sparse(first.x):
        return KeptRows.joined([first.pick(first_rows), second.pick(second_rows)])
    x = np.empty((len(first_rows) + len(second_rows), first.x.shape[1]), first.x.dtype)
    pieces = []
    for kept, rows, out in zip((first, second), (first_rows, second_rows), np.split(x, [len(first_rows)]), strict=True):
        kept.x.take(rows, axis=0, out=out, mode="clip")  # The default mode would copy through a buffer.
        pieces.append(kept._replace(x=kept.x[:, :0]).pick(rows))
    return KeptRows.joined(pieces)._replace(x=x)


def smallest_by_group(groups: Array, keys: Array, size: int) -> Array:
    """Return the positions of the `size` smallest keys of each group, in ascending order.

    Rows with a negative group or a key of infinity are left out.
    """
    n_groups = int(groups.max(initial=0)) + 1
    if n_groups * size > max(len(keys), _MAX_HEAP_CELLS):  # The heaps would be mostly empty, or not needed at all.
        order = np.lexsort((keys, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return np.sort(order[(ranks < size) & (groups[order] >= 0) & (keys[order] < np.inf)])
    shape = n_groups, max(1, min(size, len(keys)))
    kept_keys, kept_rows = np.full(shape, np.inf), np.full(shape, -1)
    offer_by_group(frozen(np.asarray(groups, np.int32)), frozen(np.asarray(keys, np.float64)), kept_keys, kept_rows)
    return np.sort(kept_rows[kept_rows >= 0])


def sorted_by_group(groups: Array, keys: Array) -> dict[int, Array]:
    """Return the positions of each group's members, the smallest key first."""
    order = np.lexsort((keys, groups))
    names, firsts = np.unique(groups[order], return_index=True)
    return dict(zip(names.tolist(), np.split(order, firsts[1:]), strict=False))


def with_short_ids(block: Block) -> Block:
    """Cut very long ids short. A sample of tens of thousands of rows could not hold them whole."""
    if block.ids is None or block.ids.nbytes <= _LONGEST_SAMPLED_ID * block.n_rows:
        return block
    cut = {"string": pc.utf8_slice_codeunits, "binary": pc.binary_slice}
    columns = block.ids.columns
    for position, column in enumerate(columns):
        if shorten := cut.get(str(column.type).removeprefix("large_")):
            columns[position] = shorten(column, 0, _LONGEST_SAMPLED_ID)
    return block._replace(ids=pa.Table.from_arrays(columns, block.ids.column_names))


def take_rows(ids: Any, rows: Array) -> Any:
    """Return some rows of `Block.ids`."""
    return None if ids is None else ids.take(from_numpy(rows))
