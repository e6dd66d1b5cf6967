"""Runs a pipeline from Python."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from bigclust.core.engine import Progress
from bigclust.pipeline import documents
from bigclust.pipeline.run import run as run_document


def run(pipeline: Mapping[str, Any] | str | os.PathLike[str], **variables: Any) -> dict[str, Any]:
    """Run a pipeline, as `bigclust run` does, and return what it wrote to `run.json`.

    Parameters
    ----------
    pipeline : dict or path
        The pipeline's keys, or a YAML file of them.
    **variables
        The value of each `${name}` in the pipeline.

    Returns
    -------
    dict
        The contents of `run.json`. For a pipeline of several `models`, a dict of those by name. Drift raises no
        error: the finding that exceeds `drift.limit`, if any does, is under `past_drift_limit`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bigclust as bc
    >>> pd.DataFrame({"spend": [1.5, 2.5, 30.5, 31.5], "town": list("abcd")}).to_csv("shops.csv", index=False)
    >>> output = {"path": "segments", "keep_columns": "all", "report": False}
    >>> given = {"path": "shops.csv", "columns": "spend"}
    >>> bc.run({"input": given, "model": {"n_clusters": 2}, "output": output})["n_rows"]
    4
    >>> list(pd.read_parquet("segments/labels"))
    ['file', 'row', 'spend', 'town', 'cluster', 'distance']
    """
    document = copy.deepcopy(dict(pipeline)) if isinstance(pipeline, Mapping) else documents.load(os.fspath(pipeline))
    records = [outcome.record for outcome in run_document(documents.filled(document, variables), Progress())]
    return dict(zip(document["models"], records, strict=True)) if "models" in document else records[0]
