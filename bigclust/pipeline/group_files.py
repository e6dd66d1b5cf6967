"""Writes the tables of a model for each group: groups.csv, and centers.csv with a row for each cluster of each."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigclust.core.block import ratio
from bigclust.core.source import Column
from bigclust.fit.fitted import Fitted
from bigclust.groups.model import GroupedModel
from bigclust.groups.statistics import GroupStatistics
from bigclust.io.columns.types import from_numpy, kind_of
from bigclust.pipeline.centres import FORMULA, escape_formula
from bigclust.report.features import numeric_features


def groups_csv(model: GroupedModel) -> bytes:
    return _csv(model.by, model.keys.columns(), model.summary())


def group_centres_csv(
    fitted: Fitted, model: GroupedModel, columns: Sequence[Column], statistics: GroupStatistics
) -> bytes:
    """Give each cluster's means in the input's units. Categories and angles are left out."""
    assert statistics.sums is not None
    firsts, sums, example = model.table.first_slots, statistics.sums.dense(), model.example()
    groups = np.arange(len(model.keys)).repeat(np.diff(firsts))
    clusters = np.arange(firsts[-1]) - firsts[groups] - 1
    slots = np.flatnonzero((clusters >= 0) & (statistics.sizes > 0))
    means = ratio(sums.sums[slots], sums.weights[slots], np.nan)
    means = coordinates.from_vectors(means) if (coordinates := model.coordinates()) else means
    table = {"cluster": from_numpy(clusters[slots]), "n_rows": from_numpy(statistics.sizes[slots])}
    angles = example.numbers[list(example.model.circular_columns())] if example else ()
    positions = np.setdiff1d(np.arange(means.shape[1]), angles).astype(int).tolist()
    for feature, values in zip(numeric_features(fitted, columns, positions, "x"), means.T[positions], strict=True):
        column = from_numpy(values.round()).cast("int64").cast("timestamp[s]") if feature.kind == "date" else None
        table[f"input_{feature.column}" if feature.column in table else feature.column] = column or from_numpy(values)
    return _csv(model.by, [key.take(from_numpy(groups[slots])) for key in model.keys.columns()], table)


def _csv(by: Sequence[str], keys: list[pa.Array], columns: Mapping[str, pa.Array]) -> bytes:
    """Arrow writes these large tables many times as fast as Python's own writer."""
    names = [*by, *(f"cluster_{name}" if name in by else name for name in columns)]
    arrays = [
        pc.replace_substring_regex(array, FORMULA, r"'\0") if kind_of(array.type) == "text" else array
        for array in (*keys, *columns.values())
    ]
    pa.csv.write_csv(pa.Table.from_arrays(arrays, list(map(escape_formula, names))), stream := io.BytesIO())
    return stream.getvalue()
