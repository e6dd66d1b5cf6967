"""centers.csv: each cluster's means in the input's own units, for people."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from bigclust.core.block import Array
from bigclust.core.source import Column
from bigclust.fit.fitted import Fitted
from bigclust.prepare.categories import OTHER, Categories
from bigclust.report.features import number_features
from bigclust.report.space import angles
from bigclust.report.statistics import ClusterStatistics


def centres_csv(fitted: Fitted, columns: Sequence[Column], statistics: ClusterStatistics) -> bytes:
    """A text column shows its commonest category, and an angle its circular mean."""
    preparation, selection = fitted.preparation, fitted.preparation.selection
    features = number_features(selection, columns)
    seen = np.broadcast_to(statistics.sums.weights, statistics.sums.sums.shape)
    means = np.divide(statistics.sums.sums, seen, out=np.full(seen.shape, np.nan), where=seen > 0)
    for column, (_, part) in angles(fitted).items():
        means[:-1, column] = np.where(seen[:-1, column] > 0, part.means, np.nan)
        features[column] = features[column]._replace(kind="angle")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["cluster", "n_rows", *map(_inert, [*(one.column for one in features), *selection.text])])
    for cluster, size in enumerate(statistics.sizes):
        numbers = (_spell(mean, one.kind == "date") for one, mean in zip(features, means[cluster], strict=True))
        commonest = (
            _commonest(known, weights[cluster, :-1])
            for known, weights in zip(preparation.categories, statistics.levels, strict=True)
        )
        writer.writerow([cluster, size, *numbers, *commonest])
    return text.getvalue().encode()


def _commonest(known: Categories, weights: Array) -> str:
    return _inert([*known.levels[: known.n_own], OTHER][weights.argmax()]) if weights.any() else ""


def _spell(mean: float, is_date: bool) -> str:
    if np.isnan(mean):
        return ""
    return f"{np.datetime64(round(mean), 's')}" if is_date else f"{mean:.10g}"


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
