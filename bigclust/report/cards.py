"""Formats what the page shows of each cluster."""

from typing import Any, NamedTuple

import numpy as np

from bigclust.report.descriptions import Describer
from bigclust.report.drawing import colour
from bigclust.report.formatting import brief
from bigclust.report.profile import ClusterProfile
from bigclust.report.verdict.judgement import Quality

# These limits are heuristics.
N_SHADES = 11
_MIN_HEAT_MAP_FEATURES, _MAX_HEAT_MAP_FEATURES = 10, 20
_MAX_LINES, _MAX_LINES_AMONG_MANY, _MANY_CLUSTERS = 20, 6, 100


class FeatureLine(NamedTuple):
    """One feature of one cluster, formatted for a table."""

    name: str
    value: str
    quartiles: str
    overall: str
    shade: int


class ClusterCard(NamedTuple):
    """Everything that the page shows of one cluster."""

    cluster: int
    colour: str
    n_rows: int
    share: float
    description: str
    grade: str
    quality: Quality | None
    typical: list[Any]
    keywords: list[str]
    examples: list[str]
    tables: list[tuple[str, bool, list[FeatureLine]]]
    """For each table, its kind of feature, whether those were clustered, and its lines."""
    heat: list[FeatureLine]


def card_of(profile: ClusterProfile, position: int, heat: list[tuple[Describer, int]]) -> ClusterCard:
    """Return the card of the cluster at `position`. `heat` is the result of `heat_features`."""
    samples, texts = profile.samples, profile.extras.texts
    cluster = int(samples.clusters[position])
    tables = []
    for describer in profile.shown_describers:
        for kind, numbers in _listed_features(describer, position).items():
            if lines := [line_of(describer, position, number, in_card=True) for number in numbers]:
                tables.append((kind, describer.samples is samples, lines))
    return ClusterCard(
        cluster=cluster,
        colour=colour(cluster),
        n_rows=int(samples.statistics.counts[cluster]),
        share=float(samples.shares[position]),
        description=profile.descriptions[position],
        grade=profile.verdict.grade(cluster),
        quality=profile.verdict.evidence.qualities.get(cluster),
        typical=samples.typical[position],
        keywords=texts.keywords[position] if texts else [],
        examples=texts.examples[position] if texts else [],
        tables=tables,
        heat=[line_of(describer, position, number) for describer, number in heat],
    )


def line_of(describer: Describer, position: int, number: int, *, in_card: bool = False) -> FeatureLine:
    """Format the feature `number` of the cluster at `position`. Only a card shows quartiles."""
    features, values, overall, effects, *_ = describer.contrasts
    feature, value, quartiles = features[number], float(values[position, number]), ""
    if in_card and not (feature.is_rate or np.isnan(value)):
        low, _, high = describer.samples.quartiles[position, :, number].tolist()
        quartiles = f"{feature.format(low)} to {feature.format(high)}"
    shade = round((effects[position, number] + 1) / 2 * (N_SHADES - 1))
    name = brief(feature.column) if in_card and feature.kind == "missing" else feature.name
    return FeatureLine(name, feature.format(value), quartiles, feature.format(overall[number]), shade)


def heat_features(profile: ClusterProfile) -> list[tuple[Describer, int]]:
    """Return the features that best tell the clusters apart, in the input's order."""
    if not (describers := profile.shown_describers):
        return []
    shown = [(describer, n) for describer in describers for n in np.flatnonzero(describer.is_shown).tolist()]
    importances = np.hstack([describer.contrasts.importances[:, describer.is_shown] for describer in describers])
    order = np.argsort(-np.sqrt(profile.samples.shares) @ np.square(importances), kind="stable")
    is_kept = (importances.max(axis=0)[order] > 0.2) | (np.arange(len(order)) < _MIN_HEAT_MAP_FEATURES)
    return [shown[number] for number in sorted(order[is_kept][:_MAX_HEAT_MAP_FEATURES])]


def _listed_features(describer: Describer, position: int) -> dict[str, list[int]]:
    """Return the features for each table of a card, the most distinctive first."""
    features, _, _, effects, importances, _ = describer.contrasts
    limit = _MAX_LINES if len(describer.samples.clusters) <= _MANY_CLUSTERS else _MAX_LINES_AMONG_MANY
    n_numbers = len(describer.samples.numbers)
    order = np.argsort(-importances[position], kind="stable")
    order = order[describer.is_shown[order]]
    rates = order[order >= n_numbers].tolist()
    levels = [n for n in rates if features[n].kind == "level" and abs(effects[position, n]) >= 0.05]
    return {
        "numbers": [n for n in order[order < n_numbers][:limit] if importances[position, n] or n_numbers <= limit],
        "levels": levels[: limit // 2],
        "missing": [n for n in rates if features[n].kind == "missing"][: limit // 2],
    }
