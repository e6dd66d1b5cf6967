"""Writes distances to a folder."""

import os
from collections.abc import Mapping
from typing import Any

from bigclust.api.distances.arguments import NameOrFunction, open_dataset, opened, resolve_metric
from bigclust.core.errors import InputError, check_flag
from bigclust.fit.pairwise.output import DistanceOutput
from bigclust.io.locations import Location
from bigclust.io.overlap import check_source_apart
from bigclust.store.publisher import claim
from bigclust.store.records import DATASET


def write_distances(
    X: Any,
    Y: Any = None,
    *,
    out: str | os.PathLike[str],
    metric: NameOrFunction = "euclidean",
    n_neighbors: int | None = None,
    radius: float | None = None,
    recall: float | None = None,
    max_size: int | str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Write the distance matrix as Zarr, or its nearest pairs as a Parquet edge list.

    An edge list is written if `n_neighbors` or `radius` is given. Its columns are `source` and `target`, which are
    positions in X and Y, and `distance`. Without Y, no row is paired with itself.

    Parameters
    ----------
    X : array, sparse matrix, data frame, path or dataset
        Any input that an estimator takes.
    Y : array, sparse matrix, data frame, path or dataset, optional
        The rows to compare with, which default to those of X. Tables are matched by column name.
    out : str or path
        The folder to write, as a local path or an fsspec URL.
    metric : str or callable, default="euclidean"
        A metric of `pairwise_distances`.
    n_neighbors : int, optional
        Keep only this many nearest neighbours of each row.
    radius : float, optional
        Keep only the pairs that are at most this far apart.
    recall : float, optional
        The share of the edges to find by an approximate search, such as 0.95. Without it, the search is exact.
    max_size : int or str, optional
        Refuse a result larger than this, such as "50GB". The default is the free space of a local disk, or 1 TB in
        an object store.
    overwrite : bool, default=False
        Whether to replace distances that were written to `out` before.
    storage_options : dict, optional
        Options for the fsspec file system of `out`.
    **kwargs
        The parameters of the metric.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import bigclust as bc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bc.write_distances([[0], [1], [5]], out=f"{folder}/edges", radius=2)
    ...     print(pd.read_parquet(f"{folder}/edges"))
       source  target  distance
    0       0       1       1.0
    1       1       0       1.0
    """
    check_flag("overwrite", overwrite)
    function = resolve_metric(metric, kwargs)
    output = DistanceOutput(Location.of(out, storage_options), n_neighbors, radius, max_size, recall)
    output.check(function)
    X, Y = open_dataset(X, function), None if Y is None else open_dataset(Y, function)
    for dataset in filter(None, (X, Y)):
        check_source_apart(output.folder, dataset.source)
    with claim(output.folder, DATASET) as publisher:
        if publisher.earlier and not overwrite:
            raise InputError(f"{output.folder.shown} already holds distances. Pass overwrite=True to replace them.")
        with opened(X, Y, function, local=False) as (engine, inputs):
            publisher.publish(output.write(engine, inputs, publisher.stage))
