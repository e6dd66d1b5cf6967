"""Measures drift: how far some rows differ from those on which a model was trained.

Every score is 0 for no change and about 1 for a complete one. Three standard errors are subtracted from each, so that
small batches and heavy tails raise no false alarms.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block, is_sparse, ratio
from bigclust.core.engine import add_fields
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.core.stored import SAVED_IF_SET, stored
from bigclust.prepare.preparation import Preparation

# All of these are heuristics.
_MIN_REPORTED_SCORE = 0.1
_STANDARD_ERRORS = 3
_MAX_WORST, _MAX_FINDINGS = 30, 20
_MIN_ROWS_FOR_DISTANCE = 100
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS = 2**17, 256

_ARRAY = "(the array)"


@stored("snapshot", max_deviation="reach")
@dataclass(frozen=True)
class Snapshot:
    """Summary statistics of some rows, in the input's own units."""

    n_rows: int
    missing: Array
    """For each numeric column, the share of the weight that lacks it."""
    mean: Array
    deviation: Array
    max_deviation: Array
    """The greatest absolute difference between a value and the mean."""
    levels: tuple[Array, ...] = ()
    """For each text column, the weight of each one-hot encoded level, of the rare levels, and of missing values."""
    n_new: Array | None = None
    """For each text column, the number of rows with a category that training never saw."""
    sizes: Array | None = None
    """The number of rows in each cluster, followed by the number in none."""
    distances: Array | None = None
    """The mean of the labels' `distance` column in each cluster."""
    above: Array | None = field(default=None, metadata=SAVED_IF_SET)
    """For each numeric column, the estimated share of its values that exceed the training mean."""

    @staticmethod
    def of(profile: Profile, weight: float | None = None, **labelled: Any) -> "Snapshot":
        """Make a snapshot from a profile. `labelled` holds the fields that only a labelling pass can give."""
        weight = weight or profile.weight or 1
        extent = np.where(profile.seen > 0, np.maximum(profile.high - profile.mean, profile.mean - profile.low), 0)
        missing = np.clip(1 - profile.seen / weight, 0, 1)
        return Snapshot(profile.n_rows, missing, profile.mean, np.sqrt(profile.variance), extent, **labelled)


class Tally(NamedTuple):
    """The sums over some labelled rows from which their `Snapshot` is made."""

    profile: Profile | None
    weight: float
    levels: list[Array]
    n_new: Array
    sizes: Array
    distance_sums: Array
    above: Array | None
    """For each numeric column, the estimated weights of the values above the training mean, and of all values."""

    @staticmethod
    def of(
        preparation: Preparation,
        training: Snapshot | None,
        n_clusters: int,
        raw: Block,
        labels: Mapping[str, Array],
        needs_profile: bool = True,
    ) -> "Tally":
        levels, n_new = [], []
        for known, column in zip(preparation.categories, raw.text, strict=True):
            codes = known.recode(column)
            levels.append(known.histogram(codes, raw.weights)[0])
            n_new.append(known.count_unseen(codes))
        shifted, distance_sums = labels["cluster"] + np.intp(1), np.zeros(n_clusters + 1)
        if "distance" in labels:
            distance_sums[:-1] = np.nan_to_num(np.bincount(shifted, labels["distance"], n_clusters + 1)[1:], posinf=0)
        sizes = np.roll(np.bincount(shifted, minlength=n_clusters + 1), -1)
        weight = raw.n_rows if raw.weights is None else float(raw.weights.sum())
        profile = Profile.of(raw) if needs_profile else None
        above = None if training is None or is_sparse(raw.x) else _weights_above(raw, training.mean)
        return Tally(profile, weight, levels, np.array(n_new, np.int64), sizes, distance_sums, above)

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.profile and other.profile and self.profile.merge(other.profile),
            self.weight + other.weight,
            add_fields(self.levels, other.levels),
            self.n_new + other.n_new,
            self.sizes + other.sizes,
            self.distance_sums + other.distance_sums,
            None if self.above is None else self.above + other.above,
        )

    def snapshot(self) -> Snapshot:
        assert self.profile is not None
        labelled = {"levels": tuple(self.levels), "n_new": self.n_new, "sizes": self.sizes}
        labelled |= {} if self.above is None else {"above": ratio(*self.above)}
        return Snapshot.of(
            self.profile, self.weight, distances=self.distance_sums / np.maximum(self.sizes, 1), **labelled
        )


def _sample_size(width: int) -> int:
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // max(width, 1))


def _weights_above(raw: Block, mean: Array) -> Array:
    size = _sample_size(len(mean))
    rows = Seed(0).child("drift").generator().integers(raw.n_rows, size=size) if raw.n_rows > size else slice(None)
    x, weights = raw.x[rows], raw.mass()[rows]
    return np.einsum("i,kij->kj", weights, [x > mean, ~np.isnan(x)]) * (raw.n_rows / max(len(x), 1))


class _Change(NamedTuple):
    """How one measure differs between the training rows and the present ones."""

    subject: Any
    """A column's name, a cluster, or None for all the clusters together."""
    measure: str
    before: float
    after: float
    score: float


def compare(
    preparation: Preparation,
    training: Snapshot,
    now: Snapshot,
    ignored: Collection[str] = (),
    group: str = "",
    among: Snapshot | None = None,
) -> dict[str, Any]:
    """Return the `drift` section of run.json: each measure's values and score, the worst `score`, and `findings`.

    If the rows were picked from `among` others, as by an update, they are not a fair sample. A score is then at most
    that of all those rows, unless no choice of ordinary rows could give it.
    """
    sections: dict[str, Any] = {"columns": {}, "clusters": {}, "overall": {}}
    scored: list[dict[str, Any]] = []

    def add(measures: dict[str, Any], place: str, column: str | None, change: _Change) -> None:
        measure, before, after = change.measure, float(change.before), float(change.after)
        score = round(float(np.clip(change.score, 0, 1e6)), 4)
        measures[measure] = {"training": before, "now": after, "score": score}
        if score > 0:
            where = f"{place} of {group}" if group else place
            finding = f"Drift of {score:.2f} in {where}: {_describe(measure, before, after)}."
            scored.append({"score": score, "column": column, "finding": finding})

    columns, clusters = _columns(preparation, training, now), list(_clusters(training, now))
    if among:
        columns = _capped(columns, _columns(preparation, training, among), _unprecedented(preparation, training, now))
        clusters = _capped(clusters, list(_clusters(training, among)), ())
    for change in columns:
        if (name := change.subject) not in ignored:
            add(sections["columns"].setdefault(name, {}), f"column {name!r}", name, change)
    for change in clusters:
        if (cluster := change.subject) is None:
            add(sections["overall"], "the clusters", None, change)
        else:
            add(sections["clusters"].setdefault(str(cluster), {}), f"cluster {cluster}", None, change)
    return summary(scored) | sections


def summary(scored: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the highest `score`, the `worst` measures, and the `findings` that deserve a warning."""
    scored = sorted(scored, key=lambda drift: -drift["score"])
    findings = [drift["finding"] for drift in scored if drift["score"] >= _MIN_REPORTED_SCORE][:_MAX_FINDINGS]
    worst = scored[:_MAX_WORST]
    return {"score": worst[0]["score"] if worst else 0.0, "worst": worst, "findings": findings}


def _columns(preparation: Preparation, training: Snapshot, now: Snapshot) -> list[_Change]:
    return [*_numbers(preparation, training, now), *_categories(preparation, training, now)]


def _capped(own: list[_Change], wider: list[_Change], exempt: Collection[Any]) -> list[_Change]:
    """Limit each score to that of the same measure among the `wider` rows, unless the measure is `exempt`."""
    caps = {change[:2]: change.score for change in wider if change[:2] not in exempt}
    return [change._replace(score=min(change.score, caps.get(change[:2], change.score))) for change in own]


def _unprecedented(preparation: Preparation, training: Snapshot, now: Snapshot) -> set[tuple[str, str]]:
    """Return the (column, measure) pairs whose scores cannot come from choosing among the training rows."""
    is_beyond = (np.hypot(now.mean - training.mean, now.deviation) > training.max_deviation) & (now.missing < 1)
    selection = preparation.selection
    names = np.repeat([name or _ARRAY for name in selection.numbers], selection.widths)[is_beyond].tolist()
    return {*product(names, ("mean", "spread")), *product(selection.text, ["new categories"])}


def _numbers(preparation: Preparation, training: Snapshot, now: Snapshot) -> Iterator[_Change]:
    """Yield the changes of the numeric columns.

    A list column or an array is represented by the position that changed most.
    """
    missing = training.missing, now.missing
    counts = [np.maximum(side.n_rows * (1 - side.missing), 1) for side in (training, now)]
    margin, both = _STANDARD_ERRORS * np.sqrt(1 / counts[0] + 1 / counts[1]), (training.missing < 1) & (now.missing < 1)
    unit = np.where(training.deviation > 0, training.deviation, np.maximum(np.abs(training.mean), 1) * 1e-6)
    # A variance's standard error depends on the kurtosis, which is at most (max_deviation / deviation) ** 2.
    # A heavy tail can always give one value beyond any in training, so the most extreme does not count towards a rise.
    rise = now.deviation**2 - training.deviation**2
    change = np.maximum(-rise, rise - now.max_deviation**2 / counts[1])
    spread = (change / unit - margin * training.max_deviation) / (2 * unit)
    measures = {
        "mean": (training.mean, now.mean, both * (np.abs(now.mean - training.mean) / unit - margin)),
        "spread": (training.deviation, now.deviation, both * spread),
        "nulls": (*missing, _proportion_change(*missing, training.n_rows, now.n_rows)),
    }
    if training.above is not None and now.above is not None:
        measures["above"] = training.above, now.above, both * _one_sidedness(training, now, margin)
    for name, span in preparation.selection.spans:
        for measure, (before, after, scores) in measures.items():
            worst = span.start + scores[span].argmax()
            yield _Change(name or _ARRAY, measure, before[worst], after[worst], scores[worst])


def _one_sidedness(training: Snapshot, now: Snapshot, margin: Array) -> Array:
    """Score the fall in the variance of whether a value exceeds the training mean.

    A heavy tail makes the values' own variance so uncertain that even a column that is stuck at one value would pass.
    """
    assert training.above is not None and now.above is not None
    size, minority = _sample_size(len(margin)), np.clip(np.minimum(now.above, 1 - now.above), 0, 1)
    square = margin**2 + _STANDARD_ERRORS**2 * sum(side.n_rows > size for side in (training, now)) / size
    # This is the upper end of Wilson's interval.
    most = (minority + square / 2 + np.sqrt(square * (minority * (1 - minority) + square / 4))) / (1 + square)
    before, after = (share * (1 - share) for share in (training.above, np.minimum(most, 0.5)))
    return ratio(before - after, 2 * before)


def _categories(preparation: Preparation, training: Snapshot, now: Snapshot) -> Iterator[_Change]:
    """Yield the changes of the text columns."""
    for position, (name, known) in enumerate(zip(preparation.selection.text, preparation.categories, strict=True)):
        if name in preparation.verbatim or now.n_new is None:
            continue
        new = now.n_new[position] / now.n_rows
        yield _Change(name, "new categories", 0, new, new - _STANDARD_ERRORS / now.n_rows)
        after = now.levels[position]
        if training.levels:
            before = training.levels[position]
        else:  # The model was saved with no labelling pass, but its preparation has the counts.
            own, rare = np.split(known.weights, [known.n_frequent])
            before = np.array([*own, rare.sum(), max(0, training.n_rows - known.weights.sum())])
        nulls = before[-1] / (before.sum() or 1), after[-1] / (after.sum() or 1)
        yield _Change(name, "nulls", *nulls, _proportion_change(*nulls, training.n_rows, now.n_rows))
        yield _Change(name, "mix", 0, *_total_variation(before, after, training.n_rows, now.n_rows))


def _clusters(training: Snapshot, now: Snapshot) -> Iterator[_Change]:
    """Yield the changes in the clusters' shares, and in their rows' mean distances."""
    if training.sizes is None or now.sizes is None or len(training.sizes) != len(now.sizes):
        return
    yield _Change(None, "mix", 0, *_total_variation(training.sizes, now.sizes, training.n_rows, now.n_rows))
    for slot in np.flatnonzero(training.sizes + now.sizes):
        cluster, sizes = slot if slot < len(now.sizes) - 1 else -1, (training.sizes[slot], now.sizes[slot])
        shares = sizes[0] / training.n_rows, sizes[1] / now.n_rows
        yield _Change(cluster, "share", *shares, _proportion_change(*shares, training.n_rows, now.n_rows))
        if training.distances is not None and now.distances is not None and min(sizes) and training.distances[slot] > 0:
            before, after = training.distances[slot], now.distances[slot]
            # Only a rise means a worse fit. The overall mean distance keeps a tight cluster's score from jumping.
            usual = max(before, training.distances @ training.sizes / training.n_rows)
            score = (after - before) / usual - 2 * _STANDARD_ERRORS / np.sqrt(min(sizes))
            yield _Change(cluster, "distance", before, after, score if min(sizes) >= _MIN_ROWS_FOR_DISTANCE else 0)


def _proportion_change(before: Any, after: Any, *n_rows: int) -> Any:
    """Return the absolute change in a proportion, minus three pooled standard errors."""
    pooled = (before * n_rows[0] + after * n_rows[1]) / sum(n_rows)
    return np.abs(after - before) - _STANDARD_ERRORS * np.sqrt(pooled * (1 - pooled) * sum(1 / n for n in n_rows))


def _total_variation(before: Array, after: Array, *n_rows: int) -> tuple[float, float]:
    """Return the total variation distance between two histograms, and its score.

    The score subtracts a bound on the distance that sampling alone would give, as well as three standard errors.
    """
    before, after, inverse = before / before.sum(), after / (after.sum() or 1), sum(1 / n for n in n_rows)
    distance = np.abs(after - before).sum() / 2
    return distance, distance - (np.sqrt(before).sum() + _STANDARD_ERRORS) * np.sqrt(inverse) / 2


def _describe(measure: str, before: float, after: float) -> str:
    return {
        "mix": f"the proportions changed by a total variation distance of {after:.2f}",
        "new categories": f"{after:.1%} of the rows have a new category",
        "above": f"the share of values above the training mean went from {before:.1%} to {after:.1%}",
        "nulls": f"missing values went from {before:.1%} to {after:.1%}",
        "share": f"its share went from {before:.1%} to {after:.1%}",
    }.get(measure, f"the {measure} went from {before:.4g} to {after:.4g}")
