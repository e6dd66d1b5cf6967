"""Writes the pandas code that joins a result's labels back to its input."""

import re
from collections.abc import Mapping
from typing import Any

from bigclust.core.source import ARRAY, Selection

_LABEL_COLUMNS = frozenset({"file", "row", "cluster", "distance", "probability"})

_FOR_ARRAY = """import pandas as pd

labels = pd.read_parquet({labels!r})
clusters = labels.sort_values('row')['cluster'].to_numpy()  # One for each row of the array."""

_FOR_CUBE = """import xarray as xr

clusters = xr.open_zarr({labels!r})['cluster']  # It has the cube's coordinates, and -1 where that is masked.
# cube.groupby(clusters.where(clusters >= 0).compute()).mean()"""

_FOR_FILES = """import pandas as pd

labels = pd.read_parquet({labels!r})
data = pd.concat(
    pd.{reader}({root!r} + file{options}).iloc[rows['row']].assign(cluster=rows['cluster'].to_numpy())
    for file, rows in labels.groupby('file')
)"""

_BY_IDS = """

# Or, for any table with the same ids:
# table.merge(labels[{ids!r} + ['cluster']], on={ids!r})"""


def join_snippet(record: Mapping[str, Any], selection: Selection, file: str, folder: str) -> str:
    """Return the code. `file` is any one of the input's files, as the labels name it, and `folder` holds the result."""
    given, labels = record["settings"]["input"], f"{folder.rstrip('/')}/labels"
    if "grid" in record:
        return _FOR_CUBE.format(labels=f"{labels}.zarr")
    if selection.numbers == (ARRAY,):
        return _FOR_ARRAY.format(labels=labels)
    reader, options = "read_parquet", ""
    if re.search(r"\.(jsonl?|ndjson|ldjson)(\.\w+)?$", file.lower()):
        reader, options = "read_json", ", lines=True"
    elif re.search(r"\.(arrow|feather|ipc)$", file.lower()):
        reader = "read_feather"
    elif re.search(r"\.(csv|tsv|txt)(\.\w+)?$", file.lower()):
        delimiter = (given.get("csv") or {}).get("delimiter")
        reader, options = "read_csv", f", sep={delimiter!r}, engine='python').dropna(how='all'"
    path = record["input"].get("location", "").removeprefix("file://") or given.get("lake_root") or given["path"]
    snippet = _FOR_FILES.format(labels=labels, reader=reader, root=_root(path, file), options=options)
    if selection.ids and not _LABEL_COLUMNS.intersection(selection.ids):
        snippet += _BY_IDS.format(ids=list(selection.ids))
    return snippet


def _root(path: str, file: str) -> str:
    """Return the folder to which the labels' file names are relative.

    That is `path`, cut before any glob pattern and before any last parts with which `file` starts.
    """
    literal = re.split(r"[*?\[]", path)[0]
    parts = (path.rstrip("/") if literal == path else literal.rpartition("/")[0] or ".").split("/")
    names = file.split("/")
    shared = max(count for count in range(len(names) + 1) if count == 0 or parts[-count:] == names[:count])
    return "".join(f"{step}/" for step in parts[: len(parts) - shared])
