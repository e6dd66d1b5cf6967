"""Projects a sample of the rows onto two dimensions, for the report's maps."""

from typing import NamedTuple

import numpy as np

from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Array
from bigclust.core.sphere import Coordinates, angle_named
from bigclust.report.coordinates import observed_mean
from bigclust.report.formatting import brief, join_with_and, percent
from bigclust.report.neighbour_embedding import neighbour_embedding
from bigclust.report.principal_axes import principal_axes, reduced
from bigclust.report.samples import ClusterSamples
from bigclust.report.shortlist import KeptRows

# All of these are heuristics.
_MAX_POINTS, _MAX_EMBEDDED_POINTS, _MIN_EMBEDDED_POINTS = 8000, 3000, 100
_MIN_POINTS_PER_CLUSTER = 8
_POWER_STEPS = 6
_ENOUGH_VARIANCE = 0.55
_EMBEDDED_WIDTH = 64
_MAX_NAMES_IN_LINE = 24


class Projection(NamedTuple):
    points: Array
    clusters: Array
    axes: tuple[str, str] | None
    """The labels of the axes, or None if they have no meaning."""
    caption: str
    aspect: float | None = None
    """How much longer to draw a unit of the second axis than one of the first, if the two are comparable."""
    full_turn: float = 0
    """If the first axis is a longitude, the length after which it repeats."""


def projections(samples: ClusterSamples, has_structure: bool) -> list[Projection]:
    """Return a map of the clustered columns, and one of any longitude and latitude among them."""
    places = _places(samples)
    if places and len(samples.column_names) == 2:
        return [places]
    with one_blas_thread():
        own = _columns(samples) or _components(samples, has_structure)
    return [own, places] if places else [own]


def _columns(samples: ClusterSamples) -> Projection | None:
    """Use the columns themselves, if there are just one or two numbers."""
    features = samples.numeric_features
    if len(features) > 2 or len(samples.column_names) > len(features):
        return None
    rows = _rows(samples, _MAX_POINTS)[0]
    x, count = samples.values_of(rows), _count(samples, rows)
    if len(features) == 1:
        points = np.column_stack([x[:, 0], np.random.default_rng(0).random(rows.n_rows)])
        return Projection(points, rows.clusters, (features[0].name, ""), f"The one column of {count}, spread out.")
    narrow, wide = sorted(feature.spread for feature in features)
    aspect = 1 if wide < (1.25 if samples.fitted.preparation.scaling else 10) * narrow else None
    return Projection(x, rows.clusters, (features[0].name, features[1].name), f"The two columns of {count}.", aspect)


def _places(samples: ClusterSamples) -> Projection | None:
    """Draw an equirectangular map that is cut at the widest gap between longitudes, so the date line splits nothing."""
    features, coordinates = samples.numeric_features, samples.fitted.model.coordinates()
    angles = [angle_named(feature.column) for feature in features]
    if coordinates:
        columns = [coordinates.longitude, coordinates.latitude]
    elif "longitude" in angles and "latitude" in angles:
        columns, coordinates = [angles.index("longitude"), angles.index("latitude")], Coordinates(in_degrees=True)
    else:
        return None
    rows, turn = _rows(samples, _MAX_POINTS)[0], coordinates.full_turn
    points = samples.values_of(rows)[:, columns].astype(np.float64)
    known = points[~np.isnan(points).any(axis=1)]
    if not len(known) or (np.abs(known) > [1.001 * turn, 1.001 * turn / 4]).any():
        return None
    longitudes = np.sort(known[:, 0] % turn)
    gaps = np.diff(longitudes, prepend=longitudes[-1] - turn)
    west = longitudes[gaps.argmax()] if gaps.max() > turn / 12 else turn / 2
    points[:, 0] = (points[:, 0] % turn - west) % turn + west - (turn if west >= turn / 2 else 0)
    aspect = 1 / max(np.cos((known[:, 1].min() + known[:, 1].max()) * np.pi / turn), 0.2)
    axes, caption = (features[columns[0]].name, features[columns[1]].name), f"The places of {_count(samples, rows)}."
    return Projection(points, rows.clusters, axes, caption, aspect, turn)


def _components(samples: ClusterSamples, has_structure: bool) -> Projection:
    """Use principal components or, if two of them explain little, a neighbour embedding.

    An embedding makes even noise look clustered, so it is used only for data that `has_structure`.
    """
    rows, n_drawn = _rows(samples, _MAX_POINTS)
    x, method = samples.embed(rows), "Principal components"
    rows = rows.locations()  # From here on, the one copy of the values is changed in place.
    # The rows that were added for small clusters would turn the axes towards those.
    x -= (mean := observed_mean(x[:n_drawn]))
    x[np.isnan(x)] = 0
    if not samples.numeric_features:  # The chi-squared metric turns PCA of one-hot columns into MCA.
        x /= np.sqrt(np.where(mean > 0, mean, np.inf))
        method = "Multiple correspondence analysis"
    x /= (unit := max(x.max(initial=0), -x.min(initial=0)) or 1)
    directions = np.zeros((x.shape[1], 2))
    directions[:, : x.shape[1]] = principal_axes(x[:n_drawn], 2, _POWER_STEPS)
    points = x @ directions
    shares = np.square(points[:n_drawn]).sum(axis=0) / (np.square(x[:n_drawn]).sum() or 1)
    if has_structure and 0 < shares.sum() < _ENOUGH_VARIANCE and n_drawn >= _MIN_EMBEDDED_POINTS:
        shown = np.r_[: min(n_drawn, _MAX_EMBEDDED_POINTS), n_drawn : rows.n_rows]
        caption = (
            f"A neighbour embedding of {_count(samples, rows.pick(shown))}, made without the labels. "
            "Similar rows lie together, but sizes and long distances mean little."
        )
        x = reduced(x if len(shown) == len(x) else x[shown], _EMBEDDED_WIDTH)
        embedded = neighbour_embedding(x, points[shown])
        return Projection(embedded, rows.clusters[shown], None, caption)
    first, second = (
        f"{percent(round(shares[axis], 3))} of the variance{_leading_columns(samples, directions[:, axis])}"
        for axis in range(2)
    )
    caption = f"{method} of {_count(samples, rows)}. Clusters that overlap here may differ in other directions."
    return Projection(points * unit, rows.clusters, (first, second), caption)


def _rows(samples: ClusterSamples, count: int) -> tuple[KeptRows, int]:
    """Return a random sample followed by a few rows of each cluster that it almost missed, and the sample's size."""
    drawn, (sample, members, *_) = samples.random_rows(count), samples.statistics.shortlists
    n_shown = np.bincount(drawn.clusters[:_MAX_EMBEDDED_POINTS] + 1, minlength=len(samples.statistics.counts))
    by_cluster = members.by_cluster() if drawn.n_rows < samples.statistics.n_rows else {}
    extra = [rows[n_shown[cluster + 1] : _MIN_POINTS_PER_CLUSTER] for cluster, rows in by_cluster.items()]
    most_added = min(count, sample.size)  # The wider the rows, the smaller the sample.
    added = members.rows._replace(ids=None).pick(np.concatenate([np.arange(0), *extra])[:most_added])
    return KeptRows.joined([drawn, added]), drawn.n_rows


def _count(samples: ClusterSamples, rows: KeptRows) -> str:
    return f"{'all' if rows.n_rows == samples.statistics.n_rows else 'a sample of'} {rows.n_rows:,} rows"


def _leading_columns(samples: ClusterSamples, direction: Array) -> str:
    """Return the end of an axis's label, which names up to three columns if they make up half of the axis."""
    names, parts = samples.column_names, np.bincount(samples.axis_columns, np.square(direction))
    order = np.argsort(-parts, kind="stable")[:3]
    count = 1 + np.searchsorted(np.cumsum(parts[order]), 0.5)
    if count > len(order) or any(feature.vector and feature.vector.is_declared for feature in samples.numeric_features):
        return ""
    text = join_with_and([brief(names[n], 24) for n in order[:count]])
    return f": mostly {text}" if len(text) <= _MAX_NAMES_IN_LINE else f": mostly\n{brief(text, 56)}"
