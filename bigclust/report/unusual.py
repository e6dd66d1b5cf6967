"""The most unusual rows, and the columns that make them so."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.centroids.model import KMeansModel
from bigclust.core.block import Array, filled
from bigclust.core.points import Points
from bigclust.report.features import Feature
from bigclust.report.formatting import percent
from bigclust.report.profile import ClusterProfile
from bigclust.report.quantiles import Distribution
from bigclust.report.shortlist import NEW, Rows
from bigclust.report.space import ignores_units, observed_mean

_MOST_ROWS = 12
_MOST_FROM_TINY = 512
_MOST_FROM_ONE_TINY = 3
_MOST_ANCHORS = 4096
_NEIGHBOURS = 5
_LEAST_BLAME = 0.1


class Unusual(NamedTuple):
    name: Any
    cluster: int
    distance: float
    """From the ordinary rows, in prepared units."""
    reasons: list[tuple[str, float]]
    """Its values in the columns responsible, with their shares of the squared distance."""


def unusual_rows(portrait: ClusterProfile) -> tuple[list[Unusual], float]:
    """The farthest first, and the distance of a usual row.

    Distances are from the clusters that are not tiny, so a row gains nothing by being a cluster of its own.
    """
    shortlists, tiny = portrait.statistics.shortlists, np.append(portrait.statistics.tiny(), True)
    members = shortlists.members
    few = [rows[:_MOST_FROM_ONE_TINY] for group, rows in members.by_group().items() if tiny[group - 1]]
    lonely = members.rows.pick(np.concatenate([np.empty(0, np.intp), *sorted(few, key=len)])[:_MOST_FROM_TINY])
    suspects = shortlists.remote.rows.join(shortlists.extreme.rows).join(lonely)
    sample = shortlists.sample
    ordinary = np.argsort(np.where(tiny[sample.rows.clusters], np.inf, sample.keys))
    ordinary = ordinary[: np.count_nonzero(~tiny[sample.rows.clusters])][:_MOST_ANCHORS]
    if len(ordinary) <= _NEIGHBOURS:
        return [], 0.0

    peers = sample.rows.pick(ordinary)
    x, peers_x = portrait.embed(suspects, clipped=False), portrait.embed(peers, clipped=False)
    centres = _centres(portrait, peers_x.shape[1])
    # Any clustering has ordinary rows to measure against. Centres, where they exist, agree with the labels' distances.
    anchors, count = (filled(peers_x, observed_mean(peers_x)), _NEIGHBOURS) if centres is None else (centres, 1)
    (gaps, nearest), (usual, _) = _gaps(x, anchors, count), _gaps(peers_x[:256], anchors, count)
    distances = np.sqrt(gaps.sum(axis=1))
    # A row can be on several shortlists, and copies of a row say nothing new.
    distinct = np.sort(np.unique(np.nan_to_num(x), axis=0, return_index=True)[1])
    order = distinct[np.argsort(-distances[distinct], kind="stable")][:_MOST_ROWS]
    found = []
    for row in order[distances[order] > 0]:
        own = suspects.pick(row[None])
        if centres is None:
            around = Distribution(portrait.values_of(peers)[nearest[row]], np.ones(count), portrait.periods)
            norm = "rows near it have", around.quantiles(np.array([0.5]))[0]
        else:
            norm = _medians(portrait, own.clusters[0])
        reasons = _reasons(portrait, own, gaps[row], *norm)
        found.append(Unusual(own.names()[0], int(own.clusters[0]), float(distances[row]), reasons))
    return found, float(np.sqrt(np.median(usual.sum(axis=1))))


def _centres(portrait: ClusterProfile, width: int) -> Array | None:
    """Of the clusters that are not tiny, if the model is k-means in the report's own coordinates."""
    fitted, statistics = portrait.fitted, portrait.statistics
    is_plain = fitted.preparation.affine is None and fitted.preparation.width == width and not ignores_units(fitted)
    if isinstance(fitted.model, KMeansModel) and is_plain:
        return fitted.model.centres[(statistics.sizes > 0) & ~statistics.tiny()].astype(np.float64)
    return None


def _gaps(x: Array, anchors: Array, count: int) -> tuple[Array, Array]:
    """Each row's mean squared gap to its `count` nearest anchors, axis by axis; and which those are."""
    nearest = np.argpartition(Points(anchors).squares(x).T, count - 1, axis=1)[:, :count]
    return np.nan_to_num(sum(np.square(x - anchors[some]) for some in nearest.T) / count), nearest


def _medians(portrait: ClusterProfile, cluster: int) -> tuple[str, Array]:
    if cluster >= 0 and cluster in portrait.clusters and not portrait.statistics.tiny()[cluster]:
        return "its cluster's median is", portrait.quartiles[portrait.clusters == cluster][0, 1]
    return "the median is", portrait.whole_quartiles[1]


def _reasons(portrait: ClusterProfile, row: Rows, gaps: Array, norm: str, normal: Array) -> list[tuple[str, float]]:
    preparation, n_numbers = portrait.fitted.preparation, len(portrait.numbers)
    blame = np.bincount(portrait.owners, gaps) / gaps.sum()
    reasons: list[tuple[str, float]] = []
    for column in np.argsort(-blame, kind="stable")[:3]:
        if reasons and blame[column] < _LEAST_BLAME:
            break
        if column < n_numbers:
            feature, value = portrait.number_features[column], float(portrait.values_of(row)[0, column])
            said = f"{feature.name} = {feature.spell(value)} ({norm} {feature.spell(normal[column])})"
        else:
            known, code = preparation.categories[column - n_numbers], row.codes[0, column - n_numbers]
            feature = Feature("level", preparation.selection.text[column - n_numbers], (*known.levels, NEW)[code])
            share = np.append(known.weights, 0)[code] / known.weights.sum()
            said = f"{feature.name} (as in {percent(share)} of the training rows)"
        reasons.append((said, float(blame[column].round(2))))
    return reasons
