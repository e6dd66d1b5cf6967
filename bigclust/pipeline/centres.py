"""Writes centers.csv, which gives each cluster's means in the input's own units."""

import codecs
import csv
import math
import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from bigclust.core.block import Array, ratio
from bigclust.core.source import Column
from bigclust.fit.fitted import Fitted
from bigclust.prepare.categories import OTHER, Categories
from bigclust.report.features import numeric_features
from bigclust.report.statistics import ClusterStatistics

FORMULA = r"^(\s*[=+@-]|[\t\r])"
"""Matches the start of text that a spreadsheet would run."""


def write_centres(fitted: Fitted, columns: Sequence[Column], statistics: ClusterStatistics, stream: BinaryIO) -> None:
    """Write the file a line at a time, since the text of many wide centres would take much memory.

    A text column shows its most frequent category, an angle its circular mean, and a place its spherical mean.
    """
    preparation, selection = fitted.preparation, fitted.preparation.selection
    features = numeric_features(fitted, columns, range(selection.width), "x")
    means = ratio(statistics.sums.sums, statistics.sums.weights, np.nan)[:-1]
    if coordinates := fitted.model.coordinates():
        means = coordinates.from_vectors(statistics.direction_sums[:-1])
    for position, column in fitted.model.circular_columns().items():
        means[:, position] = np.where(np.isnan(means[:, position]), np.nan, column.means)
    dates = [position for position, one in enumerate(features) if one.kind == "date"]
    writer = csv.writer(codecs.getwriter("utf-8")(stream))
    writer.writerow(["cluster", "n_rows", *map(escape_formula, [*(one.column for one in features), *selection.text])])
    for cluster, size in enumerate(statistics.sizes):
        numbers = ["" if math.isnan(mean) else f"{mean:.10g}" for mean in means[cluster].tolist()]
        for position in dates:
            numbers[position] = numbers[position] and f"{np.datetime64(round(means[cluster, position]), 's')}"
        modes = (
            _mode(known, weights[cluster, :-1])
            for known, weights in zip(preparation.categories, statistics.levels, strict=True)
        )
        writer.writerow([cluster, size, *numbers, *modes])


def _mode(known: Categories, weights: Array) -> str:
    return escape_formula([*known.levels[: known.n_frequent], OTHER][weights.argmax()]) if weights.any() else ""


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(FORMULA, text) else text
