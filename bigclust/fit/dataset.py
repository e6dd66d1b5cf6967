"""Any input, as a source with roles for its columns."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigclust.core.errors import InputError, NoRowsError
from bigclust.core.method import Method
from bigclust.core.source import Source
from bigclust.engine.lazy import upstreams
from bigclust.io.arrays import DaskArraySource, MemorySource
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.roles import Roles

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Dataset:
    """An input that has been listed, but whose rows have not been read."""

    source: Source
    roles: Roles

    @property
    def nbytes(self) -> int | None:
        """At most what its numbers take in memory, where that is known."""
        source = self.source
        if source.n_rows is None or source.sparse:
            return None
        return source.n_rows * sum(8 * column.width for column in source.columns)

    def with_ids_of(self, preparation: Preparation) -> "Dataset":
        """Unless it names ids of its own, with those of the training input that it also has."""
        present = {column.name for column in self.source.columns}
        ids = self.roles.id or tuple(name for name in preparation.selection.ids if name in present)
        return Dataset(self.source, replace(self.roles, id=ids))

    def check_suits(self, method: type[Method]) -> None:
        if self.source.sparse and not method.takes_sparse:
            raise InputError(f"The {method.name} method does not take sparse input.")

    def __repr__(self) -> str:
        rows = "" if self.source.n_rows is None else f"{self.source.n_rows:,} rows, "
        return f"<Dataset {self.source.name}: {rows}{sum(c.width for c in self.source.columns):,} columns>"


def read(
    data: Any,
    columns: Names = None,
    *,
    exclude: Names = None,
    categorical: Names = None,
    coordinates: Names = None,
    id: Names = None,
    weight: str | None = None,
    known: str | None = None,
    filters: Sequence[Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    csv: Mapping[str, Any] | None = None,
    lake_root: Any = None,
) -> Dataset:
    """Open an input for any estimator, reading only its metadata.

    `data` is a path, glob or fsspec URL, or an array or DataFrame of NumPy, SciPy, pandas, Dask or Zarr.
    `columns` are the ones to cluster by, or else `exclude` those not to; `categorical` ones become
    indicators; `coordinates` are used alone and never scaled; `id` columns are copied beside written
    labels; `weight` weighs the rows; and `known` holds the classes that some rows are known to have.
    `filters` is `[(column, operator, value), ...]`, all of which must hold, or a list of such lists, one of which must.
    `csv` may set `delimiter`, `decimal`, `header`, `day_first` and `encoding`. Written labels name their
    files relative to `lake_root`, which is by default the input itself.
    """
    roles = Roles.of(
        columns=columns,
        exclude=exclude,
        categorical=categorical,
        coordinates=coordinates,
        id=id,
        weight=weight,
        known=known,
    )
    if isinstance(data, str | os.PathLike):
        from bigclust.io.files import Location
        from bigclust.io.opening import open_source

        root = None if lake_root is None else Location.of(lake_root, storage_options)
        source = open_source(Location.of(data, storage_options), filters, csv, root)
    else:
        source = _wrap(data, filters)
    return Dataset(source, roles.bound_to(source))


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else read(data)


@contextmanager
def explaining_emptiness(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except NoRowsError:
        raise InputError(dataset.source.why_empty()) from None


def is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing `module`: no instance can exist unless someone else has."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _wrap(data: Any, filters: Sequence[Any] | None) -> Source:
    if is_instance(data, "pandas", "DataFrame"):
        from bigclust.io.frames import FrameSource

        return FrameSource(data, filters)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        from bigclust.io.frames import DaskFrameSource

        # The type of a column of objects shows only in its values.
        example = data.head(1000, npartitions=1) if (data.dtypes == "object").any() else data._meta
        return DaskFrameSource(example, *upstreams(data), filters)
    if filters:
        raise InputError("Filters name the columns of a table, but this input is an array.")
    if is_instance(data, "dask.array", "Array"):
        return DaskArraySource(data, *upstreams(data))
    if is_instance(data, "zarr", "Array"):
        from bigclust.io.stored_arrays import ZarrSource

        return ZarrSource.wrap(data)
    if is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix"):
        return MemorySource(data)
    x = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    return MemorySource(x.astype(np.float64) if x.dtype.hasobject else x)
