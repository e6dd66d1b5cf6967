"""Drift: how far some rows are from those that a model was trained on.

Every score is 0 for no change and about 1 for a total one, less three standard errors, so that small
batches and heavy tails raise no false alarm.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.profile import Profile
from bigclust.core.stored import stored
from bigclust.prepare.preparation import Preparation

NOTABLE = 0.1
_ERRORS = 3
_MOST_KEPT = 30
_FEWEST_FOR_DISTANCE = 100


@stored("snapshot")
@dataclass(frozen=True)
class Snapshot:
    """Some rows, in the input's own units."""

    n_rows: int
    missing: Array
    """For each numeric column, the share of the weight that lacks it."""
    mean: Array
    deviation: Array
    reach: Array
    """The farthest value from the mean."""
    levels: tuple[Array, ...] = ()
    """For each text column, the weight of each level that has an indicator, of the rare ones, and of missing values."""
    n_new: Array | None = None
    sizes: Array | None = None
    """The rows of each cluster, and then those of none."""
    distances: Array | None = None
    """Their mean in each cluster."""

    @staticmethod
    def of(profile: Profile, weight: float | None = None, **labelled: Any) -> "Snapshot":
        weight = weight or profile.weight or 1
        reach = np.where(profile.seen > 0, np.maximum(profile.high - profile.mean, profile.mean - profile.low), 0)
        missing = np.clip(1 - profile.seen / weight, 0, 1)
        return Snapshot(profile.n_rows, missing, profile.mean, np.sqrt(profile.variance), reach, **labelled)


def compare(preparation: Preparation, then: Snapshot, now: Snapshot, ignored: Collection[str] = ()) -> dict[str, Any]:
    """For run.json: each measure with its values and score, the worst `score`, and the notable `findings` in words."""
    columns: dict[str, dict[str, Any]] = {}
    for name, measure, *figures in (*_numbers(preparation, then, now), *_categories(preparation, then, now)):
        if name not in ignored:
            columns.setdefault(name, {})[measure] = _entry(*figures)
    clusters, overall = _clusters(then, now)
    places: list[tuple[str, str | None, dict[str, Any]]] = [
        *((f"column {name!r}", name, measures) for name, measures in columns.items()),
        ("the clusters", None, overall),
        *((f"cluster {cluster}", None, measures) for cluster, measures in clusters.items()),
    ]
    scored: list[dict[str, Any]] = [
        {"score": entry["score"], "column": column, "finding": _sentence(place, measure, entry)}
        for place, column, measures in places
        for measure, entry in measures.items()
        if entry["score"] > 0
    ]
    scored.sort(key=lambda drift: -drift["score"])
    return {
        "score": scored[0]["score"] if scored else 0.0,
        "worst": scored[:_MOST_KEPT],
        "findings": [drift["finding"] for drift in scored if drift["score"] >= NOTABLE][:20],
        "columns": columns,
        "clusters": clusters,
        "overall": overall,
    }


def _numbers(preparation: Preparation, then: Snapshot, now: Snapshot) -> Iterator[tuple[Any, ...]]:
    """Of a list column or an array, the position that changed most stands for all."""
    counts = [np.maximum(side.n_rows * (1 - side.missing), 1) for side in (then, now)]
    noise, both = _ERRORS * np.sqrt(1 / counts[0] + 1 / counts[1]), (then.missing < 1) & (now.missing < 1)
    unit = np.where(then.deviation > 0, then.deviation, np.maximum(np.abs(then.mean), 1) * 1e-6)
    # The kurtosis, on which a variance's error depends, is at most the square of the reach in deviations.
    spread = np.abs(now.deviation**2 - then.deviation**2) / (2 * unit**2) - noise * then.reach / unit / 2
    measures = {
        "mean": (then.mean, now.mean, both * (np.abs(now.mean - then.mean) / unit - noise)),
        "spread": (then.deviation, now.deviation, both * spread),
        "nulls": (then.missing, now.missing, _share_change(then.missing, now.missing, then.n_rows, now.n_rows)),
    }
    first = 0
    for name, width in zip(preparation.selection.numbers, preparation.selection.widths, strict=True):
        for measure, (before, after, scores) in measures.items():
            worst = first + scores[first : first + width].argmax()
            yield name or "(the array)", measure, before[worst], after[worst], scores[worst]
        first += width


def _categories(preparation: Preparation, then: Snapshot, now: Snapshot) -> Iterator[tuple[Any, ...]]:
    for position, (name, known) in enumerate(zip(preparation.selection.text, preparation.categories, strict=True)):
        if name in preparation.verbatim or now.n_new is None:
            continue
        new = now.n_new[position] / now.n_rows
        yield name, "new categories", 0, new, new - _ERRORS / now.n_rows
        after = now.levels[position]
        before = then.levels[position] if then.levels else np.append(known.weights[: known.n_own], [0, 0])
        if not then.levels:  # The model was saved with no labelling pass; its preparation still has the counts.
            before[-2:] = known.weights[known.n_own :].sum(), max(0, then.n_rows - known.weights.sum())
        nulls = before[-1] / before.sum(), after[-1] / (after.sum() or 1)
        yield name, "nulls", *nulls, _share_change(*nulls, then.n_rows, now.n_rows)
        yield name, "mix", 0, *_mix_change(before, after, then.n_rows, now.n_rows)


def _clusters(then: Snapshot, now: Snapshot) -> tuple[dict[str, Any], dict[str, Any]]:
    if then.sizes is None or now.sizes is None or len(then.sizes) != len(now.sizes):
        return {}, {}
    clusters: dict[str, Any] = {}
    for cluster in np.flatnonzero(then.sizes + now.sizes):
        shares = then.sizes[cluster] / then.n_rows, now.sizes[cluster] / now.n_rows
        measures = {"share": _entry(*shares, _share_change(*shares, then.n_rows, now.n_rows))}
        fewest = min(then.sizes[cluster], now.sizes[cluster])
        if then.distances is not None and now.distances is not None and fewest and then.distances[cluster] > 0:
            before, after = then.distances[cluster], now.distances[cluster]
            # Only a rise tells of a worse fit. Measured against all clusters' distance, a tight one is not jumpy.
            usual = max(before, then.distances @ then.sizes / then.n_rows)
            score = (after - before) / usual - 2 * _ERRORS / np.sqrt(fewest) if fewest >= _FEWEST_FOR_DISTANCE else 0
            measures["distance"] = _entry(before, after, score)
        clusters[str(cluster if cluster < len(then.sizes) - 1 else -1)] = measures
    return clusters, {"mix": _entry(0, *_mix_change(then.sizes, now.sizes, then.n_rows, now.n_rows))}


def _share_change(before: Any, after: Any, *n_rows: int) -> Any:
    pooled = (before * n_rows[0] + after * n_rows[1]) / sum(n_rows)
    return np.abs(after - before) - _ERRORS * np.sqrt(pooled * (1 - pooled) * sum(1 / n for n in n_rows))


def _mix_change(before: Array, after: Array, *n_rows: int) -> Sequence[float]:
    """The share of the rows that would have to change sides, and its score."""
    before, after, inverse = before / before.sum(), after / (after.sum() or 1), sum(1 / n for n in n_rows)
    moved = np.abs(after - before).sum() / 2
    return moved, moved - (np.sqrt(before).sum() + _ERRORS) * np.sqrt(inverse) / 2


def _entry(before: float, after: float, score: float) -> dict[str, float]:
    return {"training": float(before), "now": float(after), "score": round(float(np.clip(score, 0, 1e6)), 4)}


def _sentence(place: str, measure: str, entry: dict[str, float]) -> str:
    before, after = entry["training"], entry["now"]
    change = {
        "mix": f"{after:.0%} of the rows are distributed otherwise",
        "new categories": f"{after:.1%} of the rows have a new category",
        "nulls": f"missing values went from {before:.1%} to {after:.1%}",
        "share": f"its share went from {before:.1%} to {after:.1%}",
    }.get(measure, f"the {measure} went from {before:.4g} to {after:.4g}")
    return f"Drift of {entry['score']:.2f} in {place}: {change}."
