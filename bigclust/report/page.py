"""report.html: one file, with no script and nothing to fetch."""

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
from bigclust.report.shortlist import Place
from bigclust.report.snippet import join_snippet
from bigclust.report.templating import render, spelled_facts
from bigclust.report.unusual import unusual_rows
from bigclust.selection.criteria import CRITERIA

_MOST_BYTES = 9_500_000
_MOST_OPEN = 12
_FEWEST_IN_HEAT_MAP, _MOST_IN_HEAT_MAP = 10, 20
_MOST_COLUMN_NAMES = 300
_SHADES = 11


class Line(NamedTuple):
    """One feature of one cluster."""

    name: str
    value: str
    middle_half: str
    whole: str
    shade: int


class Card(NamedTuple):
    cluster: int
    colour: str
    n_rows: int
    share: float
    description: str
    typical: list[Any]
    tables: dict[str, list[Line]]
    heat: list[Line]


def render_report(record: Mapping[str, Any], portrait: ClusterProfile, folder: str = ".") -> bytes:
    """`record` is what run.json will hold, and `folder` is where the result will be."""
    preparation, heat = portrait.fitted.preparation, _heat_features(portrait)
    unusual, usual_distance = unusual_rows(portrait)
    files = np.concatenate([shortlist.rows.files for shortlist in portrait.statistics.shortlists])
    context = {
        "record": record,
        "n_occupied": int(np.count_nonzero(portrait.statistics.sizes)),
        "is_weighted": preparation.selection.weight is not None,
        "is_exact": len(portrait.statistics.shortlists.sample.keys) < portrait.statistics.shortlists.sample.most,
        "fewest_sampled": portrait.statistics.shortlists.members.most,
        "spell_row": partial(_spell_row, with_file=len(set(files)) > 1),
        "ids": ", ".join(preparation.selection.ids),
        "average": "mean" if portrait.sparse else "median",
        "most_open": _MOST_OPEN,
        "heat_names": [portrait.contrasts.features[number].name for number in heat],
        "heat_whole": [portrait.contrasts.features[n].spell(portrait.contrasts.whole[n]) for n in heat],
        "facts": spelled_facts(portrait.fitted.model),
        "n_features": len(portrait.contrasts.features),
        "shades": pictures.shades(_SHADES),
        "map": pictures.cluster_map(project(portrait)),
        "diagnostics": list(_diagnostics(record, portrait)),
        "unusual": unusual,
        "usual_distance": usual_distance,
        "treatments": _columns(preparation.treatments),
        "left_out": _columns(preparation.left_out),
        "settings": dict(_flattened(record["settings"])),
        "snippet": join_snippet(record, preparation.selection, min(files, default=""), folder),
    }
    cards = [_card(portrait, position, heat) for position in range(len(portrait.clusters))]
    while len(page := render("report.html", cards=cards, **context).encode()) > _MOST_BYTES and len(cards) > 1:
        cards = sorted(cards, key=lambda card: -card.n_rows)[: len(cards) * 2 // 3]
    return page


def _card(portrait: ClusterProfile, position: int, heat: list[int]) -> Card:
    features, values, whole, leanings, strengths = portrait.contrasts

    def line(number: int, *, spread: bool = False) -> Line:
        feature, value, middle_half = features[number], float(values[position, number]), ""
        if spread and not np.isnan(value):
            low, _, high = portrait.quartiles[position, :, number].tolist()
            middle_half = f"{feature.spell(low)} to {feature.spell(high)}"
        leaning = leanings[position, number] if np.isinf(feature.period) else 0  # No angle is higher than another.
        shade = round((leaning + 1) / 2 * (_SHADES - 1))
        name = brief(feature.column) if feature.kind == "missing" else feature.name
        return Line(name, feature.spell(value), middle_half, feature.spell(whole[number]), shade)

    most = 20 if len(portrait.clusters) <= 100 else 6
    order, n_numbers = np.argsort(-strengths[position], kind="stable"), len(portrait.numbers)
    rates = order[order >= n_numbers].tolist()
    levels = [n for n in rates if features[n].kind == "level" and abs(leanings[position, n]) >= 0.05]
    numbers = [n for n in order[order < n_numbers][:most] if strengths[position, n] or n_numbers <= most]
    tables = {
        "numbers": [line(number, spread=True) for number in numbers],
        "levels": [line(number) for number in levels[: most // 2]],
        "missing": [line(number) for number in [n for n in rates if features[n].kind == "missing"][: most // 2]],
    }
    cluster = int(portrait.clusters[position])
    return Card(
        cluster=cluster,
        colour=pictures.colour(cluster),
        n_rows=int(portrait.statistics.counts[cluster]),
        share=float(portrait.shares[position]),
        description=portrait.descriptions[position],
        typical=portrait.typical[position],
        tables=tables,
        heat=[line(number) for number in heat],
    )


def _heat_features(portrait: ClusterProfile) -> list[int]:
    """Those that tell the clusters apart best, in the input's order."""
    strengths = portrait.contrasts.strengths
    order = np.argsort(-np.sqrt(portrait.shares) @ np.square(strengths), kind="stable")
    is_telling = (strengths.max(axis=0)[order] > 0.2) | (np.arange(len(order)) < _FEWEST_IN_HEAT_MAP)
    return sorted(order[is_telling][:_MOST_IN_HEAT_MAP].tolist())


def _diagnostics(record: Mapping[str, Any], portrait: ClusterProfile) -> Iterator[Picture]:
    model = portrait.fitted.model
    if choice := record.get("choice"):
        yield from _curves(choice)
    for measure, values in record.get("convergence", {}).items():
        if len(values):
            yield pictures.convergence(measure, values, record.get("converged"))
    if (tree := getattr(model, "tree", None)) is not None and hasattr(model, "recut"):
        yield pictures.dendrogram(tree, model.n_clusters)
    if len(eigenvalues := getattr(model, "eigenvalues", ())):
        yield pictures.spectrum(np.asarray(eigenvalues), model.n_clusters)


def _curves(choice: Mapping[str, Any]) -> Iterator[Picture]:
    table, best = choice["table"], choice["best_k"]
    for name, pick in choice["picks"].items():
        title, meaning, sign, *_ = CRITERIA[name]
        verdict = f"It chose k={pick:,}." if name == choice["criterion"] else f"It prefers k={pick:,}."
        caption = f"{meaning} {'Higher' if sign > 0 else 'Lower'} is better. {verdict}"
        yield pictures.criterion_curve(title, caption, table, name, best, pick)
    if "inertia" in table:
        caption = "Squared distances to the clusters' means. It falls with every k, so look for an elbow."
        yield pictures.criterion_curve("Inertia", caption, table, "inertia", best, None)


def _spell_row(name: Any, with_file: bool) -> str:
    if isinstance(name, Place):
        return f"{brief(name.file, 80)}, row {name.row}" if with_file else f"row {name.row}"
    values = name if isinstance(name, tuple) else (name,)
    return brief(", ".join(value.hex() if isinstance(value, bytes) else str(value) for value in values), 80)


def _columns(reasons: Mapping[str, str]) -> dict[str, str]:
    return {
        reason: ", ".join(map(brief, names[:_MOST_COLUMN_NAMES]))
        + (f" and {len(names) - _MOST_COLUMN_NAMES:,} more" if len(names) > _MOST_COLUMN_NAMES else "")
        for reason, names in by_reason(reasons).items()
    }


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield prefix + key, brief(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 400)
