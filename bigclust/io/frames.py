"""Sources for pandas and Dask DataFrames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from bigclust.core.block import FileRows
from bigclust.core.blocks import Upstream, even_ranges
from bigclust.core.errors import InputError, listing
from bigclust.core.source import ARRAY
from bigclust.io.filters import Span
from bigclust.io.options import ReadOptions
from bigclust.io.pieces import Piece, Request, sliced
from bigclust.io.table import TableSource

_SAMPLE_ROWS = 1000


class FrameSource(TableSource):
    """A pandas DataFrame, without its index. It is converted a piece at a time, to avoid copying the whole."""

    in_memory = True

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__("the DataFrame", options)
        self._frame, self._schema, self.n_rows = frame, _schema(frame), len(frame)
        self.has_names = all(isinstance(name, str) for name in frame.columns) and list(frame.columns) != [ARRAY]

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        return {self.name: self._schema}

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for rows in even_ranges(len(self._frame), most_rows):
            frame = self._frame.iloc[rows.start : rows.stop]
            yield Piece("", rows.start, len(rows), _read, self.dialect, inputs=(frame,))


class DaskFrameSource(TableSource):
    def __init__(
        self, frame: Any, partitions: Sequence[Upstream], graph: Mapping[Any, Any], options: ReadOptions
    ) -> None:
        super().__init__("the Dask DataFrame", options)
        self._frame, self._upstreams, self.graphs, self.n_rows = frame, partitions, (graph,), None
        self.has_names = all(isinstance(name, str) for name in frame.columns)

    def file_schemas(self) -> Mapping[str, pa.Schema]:
        # The type of an object column can only be inferred from its values.
        return {self.name: _schema(self._first_rows if (self._frame.dtypes == "object").any() else self._frame._meta)}

    def pieces(self, most_rows: int, could_match: Callable[[int, Span], bool]) -> Iterator[Piece]:
        for number, upstream in enumerate(self._upstreams):
            yield Piece(f"partition {number}", 0, None, _read, self.dialect, inputs=(upstream,))

    def first_batches(self, names: list[str]) -> Iterator[tuple[pa.RecordBatch, FileRows]]:
        return FrameSource(self._first_rows, self.options).first_batches(names)

    @cached_property
    def _first_rows(self) -> Any:
        heads = self._frame.map_partitions(lambda rows: rows.head(_SAMPLE_ROWS), meta=self._frame._meta)
        return heads.partitions[0].compute()


def _schema(frame: Any) -> pa.Schema:
    if frame.columns.has_duplicates:
        raise InputError(
            f"The DataFrame repeats the column names {listing(frame.columns[frame.columns.duplicated()])}."
        )
    fields = []
    for name, dtype in frame.dtypes.items():
        if getattr(dtype, "kind", "O") in "fiub" and hasattr(dtype, "isnative"):
            fields.append((str(name), pa.from_numpy_dtype(dtype)))
        else:
            fields.append((str(name), _column(frame[name].dropna().iloc[:_SAMPLE_ROWS]).type))
    return pa.schema(fields)


def _column(series: Any) -> pa.Array:
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):  # The types are mixed.
        values = pa.array(series.astype("string"), from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _read(request: Request, frame: Any) -> Iterator[pa.RecordBatch]:
    labels = {str(label): label for label in frame.columns}
    rows = pa.record_batch([_column(frame[labels[name]]) for name in request.columns], request.columns)
    return sliced(rows, request.batch_rows)
