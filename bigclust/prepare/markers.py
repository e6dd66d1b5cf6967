"""Detects the numbers that stand for a missing value, such as -9999, among the columns of a fit."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import listing
from bigclust.core.iterate import fold_each
from bigclust.core.markers import DATE_MARKERS, NUMBER_MARKERS, UNMISTAKABLE, is_far, spelled
from bigclust.core.profile import Profile
from bigclust.core.schema import ColumnSchema, InputSchema
from bigclust.core.source import ARRAY, Selection, checked

# These were chosen by judgement, and checked on the public data sets.
_HEAD_CELLS = 2**19
_MANY_VALUES = 12
_FEWEST_REPEATS = 3
_LEAST_DOUBTFUL_SHARE = 0.005
_LEAST_CLEAR_GAP = 0.05
"""Once a value is known to be a marker elsewhere, it need only be this share of a column's range outside it."""


class MarkerFindings(NamedTuple):
    schema: InputSchema
    """The schema, with the markers that were found."""
    notes: Sequence[str] = ()
    """A sentence for each marker."""
    warnings: Sequence[str] = ()
    """A sentence for each value that may be a marker, but was kept."""

    def applied_to(self, blocks: Blocks, selection: Selection) -> Blocks:
        """Return the blocks in which the markers were found, with NaN in their place."""
        marked = replace(selection, markers=selection.markers_in(self.schema))
        return blocks.map(partial(_masked, marked)) if self.notes else blocks


class _ValueCounts(NamedTuple):
    """One column, split into the values that might be markers and the rest."""

    suspects: Counter[float]
    n_rest: int
    low: float
    high: float
    distinct: Array
    """Up to `_MANY_VALUES` distinct values of the rest."""

    def merge(self, other: "_ValueCounts") -> "_ValueCounts":
        distinct = np.union1d(self.distinct, other.distinct)[:_MANY_VALUES]
        ends = min(self.low, other.low), max(self.high, other.high)
        return _ValueCounts(self.suspects + other.suspects, self.n_rest + other.n_rest, *ends, distinct)

    def span_without(self, value: float, conventional: Array) -> tuple[float, float]:
        """Return the range of the real values, supposing that `value` and all conventional markers are not real."""
        others = [other for other in self.suspects if other != value and other not in conventional]
        return min([self.low, *others]), max([self.high, *others])

    @property
    def is_continuous(self) -> bool:
        """Whether the rest are measurements or consecutive codes, and not a few levels such as prices."""
        is_consecutive = len(self.distinct) > 1 and (np.diff(self.distinct) == 1).all()
        return len(self.distinct) >= _MANY_VALUES or bool(is_consecutive)


class _Candidate(NamedTuple):
    name: str
    is_date: bool
    conventional: Array
    extremes: tuple[float, float]


def find_markers(
    engine: Engine, blocks: Blocks, selection: Selection, schema: InputSchema, detects: Callable[[str], bool]
) -> MarkerFindings:
    """Find the markers in profiled `blocks`. Only a column whose first rows raise a suspicion is read in full."""
    candidates = _candidates(blocks.profile, selection, schema, detects, blocks.dtype)
    if not candidates:
        return MarkerFindings(schema)
    rows = max(_HEAD_CELLS // len(candidates), 256)
    head = engine.fold(replace(blocks, parts=blocks.parts[:1]), _head, _first, (list(candidates), rows))
    suspicious = _suspicious(candidates, head)
    if not suspicious:
        return MarkerFindings(schema)
    stage = "Looking for missing-value markers"
    all_counts = fold_each(engine, blocks, _count_values, _ValueCounts.merge, list(suspicious.items()), stage)
    return _judge(schema, suspicious, all_counts)


def with_observed_ranges(
    schema: InputSchema, selection: Selection, profile: Profile, detects: Callable[[str], bool]
) -> InputSchema:
    """Record each numeric column's range, by which later inputs are checked for markers that training never met."""
    columns: dict[str, ColumnSchema] = {}
    for name, span in selection.spans:
        low, high = float(profile.low[span].min()), float(profile.high[span].max())
        if detects(name) and low <= high:
            columns[name] = replace(schema.columns[name], observed_range=(low, high))
    return schema.with_columns(columns)


def _candidates(
    profile: Profile, selection: Selection, schema: InputSchema, detects: Callable[[str], bool], dtype: np.dtype
) -> dict[int, _Candidate]:
    """Return the columns of `Block.x` that are to be examined, by position."""
    rounded = NUMBER_MARKERS.astype(np.float32).astype(np.float64)
    numbers = rounded if dtype == np.float32 else np.union1d(NUMBER_MARKERS, rounded)
    candidates = {}
    for position, name in enumerate(np.array(selection.numbers, object).repeat(selection.widths).tolist()):
        if name in selection.ranked_items:
            continue
        kind, extremes = schema.columns[name].kind, (float(profile.low[position]), float(profile.high[position]))
        if kind != "boolean" and name not in selection.ranges and extremes[0] <= extremes[1] and detects(name):
            is_date = kind == "time"
            candidates[position] = _Candidate(name, is_date, DATE_MARKERS if is_date else numbers, extremes)
    return candidates


def _head(state: tuple[list[int], int], block: Block) -> Array:
    positions, n_rows = state
    return block.x[:n_rows, positions].T.astype(np.float64)


def _first(left: Array, right: Array) -> Array:
    return left


def _suspicious(candidates: Mapping[int, _Candidate], head: Array) -> dict[int, _Candidate]:
    """Return the columns with an extreme that is conventional, shared or isolated, or with a frequent marker."""
    lows, highs = np.array([candidate.extremes for candidate in candidates.values()]).T
    inner = (head > lows[:, None]) & (head < highs[:, None])
    inner_low, inner_high = np.where(inner, head, np.inf).min(axis=1), np.where(inner, head, -np.inf).max(axis=1)
    # More rows can only narrow these gaps, so a column whose first rows show none has none.
    is_isolated = np.maximum(inner_low - lows, highs - inner_high) > (highs - lows) / 2
    isolated = {*lows[is_isolated].tolist(), *highs[is_isolated].tolist()} - {0, 1}
    suspicious = {}
    for row, (position, candidate) in enumerate(candidates.items()):
        (low, high), markers = candidate.extremes, candidate.conventional
        within = markers[markers.searchsorted(low) : markers.searchsorted(high, "right")]
        is_negative = low < 0 <= inner_low[row] and low == round(low)
        is_frequent = len(within) and np.isin(head[row], within).mean() >= _LEAST_DOUBTFUL_SHARE
        if isolated & {low, high} or is_negative or is_frequent or low in within or high in within:
            suspicious[position] = candidate
    return suspicious


def _count_values(column: tuple[int, _Candidate], block: Block) -> _ValueCounts:
    position, (_, _, markers, (low, high)) = column
    values = block.x[:, position].astype(np.float64)
    is_suspect = np.isin(values, [low, high, *markers[(markers > low) & (markers < high)]])
    suspects, counts = np.unique(values[is_suspect], return_counts=True)
    rest = values[~is_suspect & ~np.isnan(values)]
    if len(distinct := np.unique(rest[:1024])) < _MANY_VALUES:
        distinct = np.unique(rest)
    ends = float(rest.min(initial=np.inf)), float(rest.max(initial=-np.inf))
    found = Counter(dict(zip(suspects.tolist(), counts.tolist(), strict=True)))
    return _ValueCounts(found, len(rest), *ends, distinct[:_MANY_VALUES])


def _judge(schema: InputSchema, candidates: Mapping[int, _Candidate], all_counts: list[_ValueCounts]) -> MarkerFindings:
    """Decide which of the suspect values are markers, and which deserve a warning."""
    columns = list(zip(candidates.values(), all_counts, strict=True))
    far = [{value for value in counts.suspects if _is_far(value, candidate, counts)} for candidate, counts in columns]
    established = _established(columns, far)
    verdicts: dict[tuple[str, float], bool] = {}
    warnings_by_value: dict[tuple[str, float], str] = {}
    for (candidate, counts), values in zip(columns, far, strict=True):
        for value in counts.suspects:
            key = candidate.name, value
            is_marker = value in established and (value in values or _is_apart(value, counts))
            # A vector's positions share their markers, so all that have the value must agree.
            verdicts[key] = verdicts.get(key, True) and is_marker
            if value in established or _is_doubtful(value, candidate, counts, is_far=value in values):
                warnings_by_value[key] = _warning(candidate, value, counts.suspects[value])
    marked: dict[str, ColumnSchema] = {}
    places: dict[str, list[str]] = {}
    for name, value in (key for key, is_marker in verdicts.items() if is_marker):
        own = marked.get(name, schema.columns[name])
        marked[name] = replace(own, missing_numbers=(*own.missing_numbers, value))
        places.setdefault(spelled(value, is_date=own.kind == "time"), []).append(name)
    notes = [
        f"{marker} is read as missing in {listing(names) if names != [ARRAY] else 'the array'}, "
        "being far from the other values. To keep it, add --missing=''."
        for marker, names in places.items()
    ]
    warnings = [text for key, text in warnings_by_value.items() if not verdicts[key]]
    return MarkerFindings(schema.with_columns(marked), notes, warnings)


def _established(columns: list[tuple[_Candidate, _ValueCounts]], far: list[set[float]]) -> set[float]:
    """Return the values that are markers in some column. `far` has each column's values that are far from the rest."""
    # A value that is not conventional must be isolated in two columns. Zero and 1 are too often real for that.
    votes = Counter(
        value
        for (_, counts), values in zip(columns, far, strict=True)
        for value in values
        if counts.is_continuous and counts.suspects[value] >= _FEWEST_REPEATS and value not in (0, 1)
    )
    established = {value for value, count in votes.items() if count > 1}
    for (candidate, counts), values in zip(columns, far, strict=True):
        established.update(value for value in values if _is_conventional(value, candidate, counts))
    return established


def _masked(selection: Selection, block: Block) -> Block:
    return checked(block.with_x(block.x), selection)


def _is_far(value: float, candidate: _Candidate, counts: _ValueCounts) -> bool:
    low, high = counts.span_without(value, candidate.conventional)
    n_others = counts.n_rest + counts.suspects.total() - counts.suspects[value]
    can_tell = low <= high and n_others >= _FEWEST_REPEATS
    return can_tell and bool(is_far(np.array(value), low, high, is_date=candidate.is_date))


def _is_conventional(value: float, candidate: _Candidate, counts: _ValueCounts) -> bool:
    is_unambiguous = candidate.is_date or not 0 < value < UNMISTAKABLE or counts.is_continuous
    return value in candidate.conventional and is_unambiguous


def _is_apart(value: float, counts: _ValueCounts) -> bool:
    """Return whether a value that is a marker in another column lies clearly outside this one's range."""
    if not counts.n_rest:  # A sensor that never gave a reading has the marker in every row.
        return len(counts.suspects) == 1 and not 0 <= value < UNMISTAKABLE
    gap, width = max(counts.low - value, value - counts.high), counts.high - counts.low
    is_outside = value < 0 <= counts.low or gap > _LEAST_CLEAR_GAP * width
    return is_outside and (value < 0 or value >= UNMISTAKABLE or gap > width)


def _is_doubtful(value: float, candidate: _Candidate, counts: _ValueCounts, *, is_far: bool) -> bool:
    """Return whether a value that is kept looks enough like a marker to deserve a warning."""
    count = counts.suspects[value]
    share = count / (counts.n_rest + counts.suspects.total())
    if value in (0, 1) or count < _FEWEST_REPEATS or share < _LEAST_DOUBTFUL_SHARE:
        return False
    if value in candidate.conventional:
        return is_far or candidate.is_date or abs(value) >= UNMISTAKABLE or value < -99 or value < 0 <= counts.low
    is_only_negative = value < 0 <= counts.low and len(counts.distinct) >= _MANY_VALUES
    return counts.is_continuous and (is_far or is_only_negative)


def _warning(candidate: _Candidate, value: float, count: int) -> str:
    shown = spelled(value, is_date=candidate.is_date)
    place = f"Column {candidate.name!r}" if candidate.name else "A column"
    return (
        f"{place} has {shown} in {count:,} rows, which was taken as a real value. "
        f"If it marks a missing value, add --missing={shown}."
    )
