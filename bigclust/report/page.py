"""Renders report.html, a single file that has no script and fetches nothing."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bigclust.io.label_maps import LabelMap
from bigclust.report.cards import N_SHADES, ClusterCard, card_of, heat_features, line_of
from bigclust.report.diagnostics import diagnostics
from bigclust.report.drawing import shades
from bigclust.report.formatting import brief, by_reason
from bigclust.report.label_map import label_map_picture
from bigclust.report.pictures import cluster_map, curve_chart
from bigclust.report.profile import ClusterProfile
from bigclust.report.projection import projections
from bigclust.report.snippet import join_snippet
from bigclust.report.templating import formatted_facts, render
from bigclust.report.unusual import unusual_rows

_MAX_BYTES = 9_500_000  # Keeps the page under 10 MB. The other limits are heuristics.
_MAX_OPEN_CARDS = 12
_MAX_TOPICS = 100
_MAX_COLUMN_NAMES = 300


def render_report(
    record: Mapping[str, Any], profile: ClusterProfile, folder: str = ".", label_map: LabelMap | None = None
) -> bytes:
    """Return the page. `record` is what run.json will hold, and `folder` is where the result will be."""
    samples, heat = profile.samples, heat_features(profile)
    preparation, statistics, grid = samples.fitted.preparation, samples.statistics, samples.grid
    unusual, usual_distance = unusual_rows(profile)
    cards = [card_of(profile, position, heat) for position in range(len(samples.clusters))]
    topics = _topics(cards)
    names = {card.cluster: brief(card.keywords[0], 16) for card in topics if card.keywords}
    maps = projections(samples, profile.verdict.evidence.level != "none")
    context = {
        "record": record,
        "verdict": profile.verdict,
        "warnings": [warning for warning in record["warnings"] if not profile.verdict.says(warning)],
        "n_occupied": int(np.count_nonzero(statistics.sizes)),
        "is_weighted": preparation.selection.weight is not None,
        "is_exact": len(statistics.shortlists.sample.keys) == statistics.sums.counts.sum(),
        "min_sampled": statistics.shortlists.members.size,
        "n_described": len(statistics.shortlists.described.keys),
        "format_row": samples.name_of,
        "ids": ", ".join(preparation.selection.ids),
        "average": "mean" if samples.sparse else "median",
        "max_open": _MAX_OPEN_CARDS,
        "topics": topics,
        "heat": [line_of(describer, 0, number) for describer, number in heat],
        "facts": formatted_facts(samples.fitted.model),
        "n_features": sum(int(describer.is_shown.sum()) for describer in profile.describers),
        "shades": shades(N_SHADES),
        "maps": [cluster_map(one, names, is_wide=bool(topics)) for one in maps],
        "label_map": label_map_picture(label_map, grid) if label_map and grid and len(grid.dims) > 1 else None,
        "curves": [curve_chart(one, samples.clusters, samples.shares) for one in profile.curves],
        "diagnostics": list(diagnostics(record, samples.fitted.model)),
        "unusual": unusual,
        "usual_distance": usual_distance,
        "treatments": _columns(preparation.treatments),
        "left_out": _columns(preparation.left_out),
        "settings": dict(_flattened(record["settings"])),
        "snippet": join_snippet(record, preparation.selection, min(samples.files, default=""), folder),
    }
    while len(page := render("report.html", cards=cards, **context).encode()) > _MAX_BYTES and len(cards) > 1:
        cards = sorted(cards, key=lambda card: -card.n_rows)[: len(cards) * 2 // 3]
    return page


def _topics(cards: list[ClusterCard]) -> list[ClusterCard]:
    """Return the clusters to list by their keywords, the largest first, if there are too many for a line each."""
    with_keywords = sorted((card for card in cards if card.keywords), key=lambda card: -card.share)
    is_mostly_topics = len(cards) > _MAX_OPEN_CARDS and 2 * len(with_keywords) > len(cards)
    return with_keywords[:_MAX_TOPICS] if is_mostly_topics else []


def _columns(reasons: Mapping[str, str]) -> dict[str, str]:
    """Return, for each reason, the names of its columns as one text."""
    return {
        reason: ", ".join(map(brief, names[:_MAX_COLUMN_NAMES]))
        + (f" and {len(names) - _MAX_COLUMN_NAMES:,} more" if len(names) > _MAX_COLUMN_NAMES else "")
        for reason, names in by_reason(reasons).items()
    }


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the settings that have a value, under dotted keys."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield prefix + key, brief(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 400)
