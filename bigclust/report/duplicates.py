"""The report of a de-duplication, whose example pairs help people to choose a threshold."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array
from bigclust.graph.components import Edges
from bigclust.report.templating import render

_MULTIPLES = 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3
_EXAMPLES_PER_BAND = 4


class DistanceBand(NamedTuple):
    """A range of distances."""

    low: float
    high: float
    share: float
    """The share of the sampled rows whose nearest other row is at most `high` away."""
    examples: list[int]
    """Some of the pairs in the range, evenly spread over it."""


def example_bands(distances: Array, threshold: float) -> list[DistanceBand]:
    """Divide the distances from sampled rows to their nearest at multiples of the threshold, and choose examples."""
    if not len(distances):
        return []
    order, bands = np.argsort(distances, kind="stable"), []
    for low, high in pairwise(np.multiply(_MULTIPLES, threshold or np.quantile(distances, 0.1)).tolist()):
        first, last = np.searchsorted(distances[order], [low or -1, high], "right")
        places = np.linspace(first, last - 1, min(_EXAMPLES_PER_BAND, last - first)).round().astype(int)
        bands.append(DistanceBand(low, high, last / len(order), order[places].tolist()))
    return bands


def render_duplicates(
    record: Mapping[str, Any],
    pairs: Edges,
    bands: Sequence[DistanceBand],
    rows: Mapping[int, tuple[Any, ...]],
    names: list[str],
) -> bytes:
    """Render the page. `rows` has, by position, each example's file, its row there and its columns `names`."""
    return render("duplicates.html", record=record, pairs=pairs, bands=bands, rows=rows, names=names).encode()
