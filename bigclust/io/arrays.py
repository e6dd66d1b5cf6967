"""Sources for NumPy arrays, SciPy sparse arrays and Dask arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Block, FileRows, Matrix, matrix_bytes
from bigclust.core.blocks import SPARSE_ROW_BYTES, Blocks, Part, Upstream, block_rows, even_ranges
from bigclust.core.errors import InputError
from bigclust.core.source import ARRAY, Column, Selection, Source, checked


class ArraySource(Source):
    """The base class of two-dimensional array inputs. The array is presented as one unnamed column of vectors."""

    has_names = False
    graphs: tuple[Mapping[Any, Any], ...] = ()

    def __init__(self, name: str, shape: Sequence[Any], dtype: Any) -> None:
        if len(shape) != 2:
            advice = " Reshape your data with .reshape(-1, 1) if it has one column." if len(shape) == 1 else ""
            raise InputError(f"Expected a 2D array of rows by columns, but {name} has shape {tuple(shape)}.{advice}")
        if not shape[1] > 0:
            raise InputError(f"{name} has 0 feature(s) (shape={tuple(shape)}) while a minimum of 1 is required.")
        self.name, self.n_rows = name, None if np.isnan(shape[0]) else int(shape[0])
        self.columns = [array_column(name, int(shape[1]), np.dtype(dtype))]

    def blocks(self, selection: Selection) -> Blocks:
        dtype = np.dtype(selection.dtype)
        parts = self.parts(selection, block_rows(self.row_bytes(selection), self.n_rows))
        return Blocks(parts, selection.width, dtype, self.sparse, graphs=self.graphs, borrowed=self.yields_views(dtype))

    def parts(self, selection: Selection, most_rows: int) -> list[Part]:
        raise NotImplementedError

    def row_bytes(self, selection: Selection) -> int:
        return SPARSE_ROW_BYTES if self.sparse else selection.width * np.dtype(selection.dtype).itemsize

    def yields_views(self, dtype: np.dtype[Any]) -> bool:
        """Return whether blocks of this dtype are views of the array, and not copies."""
        return False


class MemorySource(ArraySource):
    """A NumPy array or a SciPy sparse array."""

    in_memory = True

    def __init__(self, x: Matrix) -> None:
        super().__init__("the array", x.shape, x.dtype)
        self.sparse = not isinstance(x, np.ndarray)
        self._x = _as_csr(x) if self.sparse else x

    def parts(self, selection: Selection, most_rows: int) -> list[Part]:
        load, cuts = partial(cut_blocks, selection, most_rows, ""), even_ranges(self._x.shape[0], most_rows)
        return [Part(partial(load, rows.start), len(rows), (self._x[rows.start : rows.stop],)) for rows in cuts]

    def row_bytes(self, selection: Selection) -> int:
        return matrix_bytes(self._x) // max(self._x.shape[0], 1) if self.sparse else super().row_bytes(selection)

    def yields_views(self, dtype: np.dtype[Any]) -> bool:
        return self._x.dtype == dtype and (self.sparse or self._x.flags.c_contiguous)


class DaskArraySource(ArraySource):
    def __init__(self, array: Any, chunks: Sequence[Upstream], graph: Mapping[Any, Any]) -> None:
        """`chunks` holds the keys of the array's chunks in row-major order."""
        super().__init__("the Dask array", array.shape, array.dtype)
        self._chunks, self._lengths, self.graphs = chunks, array.chunks[0], (graph,)
        self.sparse = not isinstance(array._meta, np.ndarray)

    def parts(self, selection: Selection, most_rows: int) -> list[Part]:
        chunks_per_row, parts, first = len(self._chunks) // len(self._lengths), [], 0
        for number, length in enumerate(self._lengths):
            known = self.n_rows is not None
            load = partial(cut_blocks, selection, most_rows, "" if known else f"chunk {number}", first)
            chunks = tuple(self._chunks[number * chunks_per_row : (number + 1) * chunks_per_row])
            parts.append(Part(load, int(length) if known else None, chunks))
            first += int(length) if known else 0
        return parts


def array_column(name: str, width: int, dtype: np.dtype[Any]) -> Column:
    """Return the one column as which the array called `name` is presented."""
    if dtype.kind not in "fiub":
        reason = "Complex data not supported" if dtype.kind == "c" else "Only real numbers can be clustered"
        raise InputError(f"{reason}: {name} has type {dtype}.")
    return Column(ARRAY, "vector", str(dtype), width, dtype.itemsize <= (4 if dtype.kind == "f" else 2))


def cut_blocks(selection: Selection, most_rows: int, file: str, first: int, *chunks: Matrix) -> Iterator[Block]:
    """Join `chunks` horizontally and split them into blocks. Their first row is row `first` of `file`."""
    join: Callable[[Any], Matrix] = np.hstack
    if not isinstance(chunks[0], np.ndarray):
        from scipy import sparse

        chunks, join = tuple(map(_as_csr, chunks)), partial(sparse.hstack, format="csr")
    for rows in even_ranges(chunks[0].shape[0], most_rows):
        cuts = [_converted(chunk[rows.start : rows.stop], selection.dtype) for chunk in chunks]
        run = FileRows(file, range(first + rows.start, first + rows.stop))
        yield checked(Block(cuts[0] if len(cuts) == 1 else join(cuts), runs=(run,)), selection)


def _converted(x: Matrix, dtype: str) -> Matrix:
    with np.errstate(over="ignore"):  # `checked` reports the infinity that an overflow gives.
        if isinstance(x, np.ma.MaskedArray):
            x = np.ma.filled(x.astype(dtype), np.nan)
        return np.ascontiguousarray(x, dtype) if isinstance(x, np.ndarray) else x.astype(dtype, copy=False)


def _as_csr(x: Any) -> Matrix:
    from scipy import sparse

    csr = sparse.csr_array(x if sparse.issparse(x) else x.tocsr())
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr
