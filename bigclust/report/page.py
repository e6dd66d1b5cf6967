"""Renders report.html, a single file that has no script and fetches nothing."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.report import pictures
from bigclust.report.formatting import brief, by_reason
from bigclust.report.pictures import Picture
from bigclust.report.profile import ClusterProfile
from bigclust.report.projection import project
from bigclust.report.shortlist import RowLocation
from bigclust.report.snippet import join_snippet
from bigclust.report.templating import formatted_facts, render
from bigclust.report.unusual import unusual_rows
from bigclust.report.verdict.judgement import Quality
from bigclust.selection.criteria import CRITERIA

_MAX_BYTES = 9_500_000  # Keeps the page under 10 MB. The other limits were simply chosen.
_MAX_OPEN_CARDS = 12
_MIN_HEAT_MAP_FEATURES, _MAX_HEAT_MAP_FEATURES = 10, 20
_MAX_COLUMN_NAMES = 300
_SHADES = 11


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
    tables: dict[str, list[FeatureLine]]
    heat: list[FeatureLine]


def render_report(record: Mapping[str, Any], profile: ClusterProfile, folder: str = ".") -> bytes:
    """Return the page. `record` is what run.json will hold, and `folder` is where the result will be."""
    preparation, heat = profile.fitted.preparation, _heat_features(profile)
    unusual, usual_distance = unusual_rows(profile)
    files = np.concatenate([shortlist.rows.files for shortlist in profile.statistics.shortlists])
    context = {
        "record": record,
        "verdict": profile.verdict,
        "warnings": [warning for warning in record["warnings"] if warning not in profile.verdict.warnings],
        "n_occupied": int(np.count_nonzero(profile.statistics.sizes)),
        "is_weighted": preparation.selection.weight is not None,
        "is_exact": len(profile.statistics.shortlists.sample.keys) == profile.statistics.sums.counts.sum(),
        "min_sampled": profile.statistics.shortlists.members.size,
        "format_row": partial(_format_row, with_file=len(set(files)) > 1),
        "ids": ", ".join(preparation.selection.ids),
        "average": "mean" if profile.sparse else "median",
        "max_open": _MAX_OPEN_CARDS,
        "heat_names": [profile.contrasts.features[number].name for number in heat],
        "heat_overall": [profile.contrasts.features[n].format(profile.contrasts.overall[n]) for n in heat],
        "facts": formatted_facts(profile.fitted.model),
        "n_features": len(profile.contrasts.features),
        "shades": pictures.shades(_SHADES),
        "map": pictures.cluster_map(project(profile)),
        "diagnostics": list(_diagnostics(record, profile)),
        "unusual": unusual,
        "usual_distance": usual_distance,
        "treatments": _columns(preparation.treatments),
        "left_out": _columns(preparation.left_out),
        "settings": dict(_flattened(record["settings"])),
        "snippet": join_snippet(record, preparation.selection, min(files, default=""), folder),
    }
    cards = [_card(profile, position, heat) for position in range(len(profile.clusters))]
    while len(page := render("report.html", cards=cards, **context).encode()) > _MAX_BYTES and len(cards) > 1:
        cards = sorted(cards, key=lambda card: -card.n_rows)[: len(cards) * 2 // 3]
    return page


def _card(profile: ClusterProfile, position: int, heat: list[int]) -> ClusterCard:
    features, values, overall, effects, importances = profile.contrasts

    def line(number: int, *, spread: bool = False) -> FeatureLine:
        feature, value, quartiles = features[number], float(values[position, number]), ""
        if spread and not np.isnan(value):
            low, _, high = profile.quartiles[position, :, number].tolist()
            quartiles = f"{feature.format(low)} to {feature.format(high)}"
        effect = 0 if feature.period else effects[position, number]  # No angle is higher than another.
        shade = round((effect + 1) / 2 * (_SHADES - 1))
        name = brief(feature.column) if feature.kind == "missing" else feature.name
        return FeatureLine(name, feature.format(value), quartiles, feature.format(overall[number]), shade)

    limit = 20 if len(profile.clusters) <= 100 else 6
    order, n_numbers = np.argsort(-importances[position], kind="stable"), len(profile.numbers)
    rates = order[order >= n_numbers].tolist()
    levels = [n for n in rates if features[n].kind == "level" and abs(effects[position, n]) >= 0.05]
    numbers = [n for n in order[order < n_numbers][:limit] if importances[position, n] or n_numbers <= limit]
    tables = {
        "numbers": [line(number, spread=True) for number in numbers],
        "levels": [line(number) for number in levels[: limit // 2]],
        "missing": [line(number) for number in [n for n in rates if features[n].kind == "missing"][: limit // 2]],
    }
    cluster = int(profile.clusters[position])
    return ClusterCard(
        cluster=cluster,
        colour=pictures.colour(cluster),
        n_rows=int(profile.statistics.counts[cluster]),
        share=float(profile.shares[position]),
        description=profile.descriptions[position],
        grade=profile.verdict.grade(cluster),
        quality=profile.verdict.evidence.qualities.get(cluster),
        typical=profile.typical[position],
        tables=tables,
        heat=[line(number) for number in heat],
    )


def _heat_features(profile: ClusterProfile) -> list[int]:
    """Return the features that best tell the clusters apart, in the input's order."""
    importances = profile.contrasts.importances
    order = np.argsort(-np.sqrt(profile.shares) @ np.square(importances), kind="stable")
    is_kept = (importances.max(axis=0)[order] > 0.2) | (np.arange(len(order)) < _MIN_HEAT_MAP_FEATURES)
    return sorted(order[is_kept][:_MAX_HEAT_MAP_FEATURES].tolist())


def _diagnostics(record: Mapping[str, Any], profile: ClusterProfile) -> Iterator[Picture]:
    model = profile.fitted.model
    if choice := record.get("choice"):
        yield from _criterion_curves(choice)
    for measure, values in record.get("convergence", {}).items():
        if len(values):
            yield pictures.convergence(measure, values, record.get("converged"))
    if (tree := model.dendrogram()) is not None:
        yield pictures.dendrogram(tree, model.n_clusters)
    if (eigenvalues := model.laplacian_eigenvalues()) is not None and len(eigenvalues):
        yield pictures.spectrum(eigenvalues, model.n_clusters)


def _criterion_curves(choice: Mapping[str, Any]) -> Iterator[Picture]:
    table, best = choice["table"], choice["best_k"]
    for name, pick in choice["picks"].items():
        title, meaning, sign, *_ = CRITERIA[name]
        verdict = f"It chose k={pick:,}." if name == choice["criterion"] else f"It prefers k={pick:,}."
        caption = f"{meaning} {'Higher' if sign > 0 else 'Lower'} is better. {verdict}"
        yield pictures.criterion_curve(title, caption, table, name, best, pick)
    if "inertia" in table:
        caption = "The sum of squared distances to the clusters' means. It falls with every k, so look for an elbow."
        yield pictures.criterion_curve("Inertia", caption, table, "inertia", best, None)


def _format_row(name: Any, with_file: bool) -> str:
    if isinstance(name, RowLocation):
        return f"{brief(name.file, 80)}, row {name.row}" if with_file else f"row {name.row}"
    values = name if isinstance(name, tuple) else (name,)
    return brief(", ".join(value.hex() if isinstance(value, bytes) else str(value) for value in values), 80)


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
