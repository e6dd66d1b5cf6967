"""Finds the curves of an input, and their times. Uneven lists are resampled as they are read, to rows of one width."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Locate
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, SettingError, listing
from bigclust.core.markers import conventional_markers_outside
from bigclust.core.method import Declared
from bigclust.core.rows import profile_of
from bigclust.core.schema import Axis, ColumnSchema
from bigclust.core.source import Lists, Selection, Source, spelled_as_in
from bigclust.core.stored import stored
from bigclust.prepare.basis import Basis
from bigclust.prepare.choice import BESIDE_VECTOR, choose
from bigclust.prepare.curves import Curves, CurveSettings
from bigclust.prepare.judging import DESCRIBED
from bigclust.prepare.roles import Roles, check_names

_DAY = 86_400
_MARKERS = conventional_markers_outside(0, 0, is_date=False)
_LITTLE_COVERED = 0.4  # A heuristic: curves of evenly spread lengths cover half of their span.
_POINTS_PER_FUNCTION = 2  # With this many, fitting the resampled curve gives its coefficients back.


class FoundCurves(NamedTuple):
    source: Source
    """The source, whose schema says how its lists are read."""
    selection: Selection
    left_out: dict[str, str]
    curves: Curves
    warnings: tuple[str, ...] = ()


@stored("resampling")
@dataclass(frozen=True, eq=False)
class Resampling:
    """A `ListReader` that gives the values of each fitted curve at evenly spaced times."""

    times: str | None
    align: str
    has_dates: bool
    basis: Basis
    functions: Array
    """The basis at those times, with a row for each function."""

    def __call__(self, lists: Lists, locate: Locate) -> Array:
        if lists.has_dates != self.has_dates and len(lists.values):
            found, fitted = ("numbers", "dates") if self.has_dates else ("dates", "numbers")
            raise InputError(f"Column {self.times!r} of {locate(0)} holds {found}, but training had {fitted}.")
        coefficients = self.basis.fit(_times_of(lists, self.align), lists.values, lists.offsets)
        if np.isnan(coefficients[:, 0]).any():
            is_seen = _reduced(np.add, ~np.isnan(lists.values + lists.times), lists.offsets) > 0
            if outside := np.flatnonzero(is_seen & np.isnan(coefficients[:, 0])).tolist():
                raise InputError(
                    f"The curve of {locate(outside[0])} lies outside the times that the model was fitted on. "
                    "To compare curves of different dates, fit with curves.align or curves.period."
                )
        return coefficients @ self.functions


class _Spread(NamedTuple):
    low: float
    mean: float
    high: float


class _CurveSummary(NamedTuple):
    """The spread, over all curves, of each figure of a curve. Plain values are those that are not `_MARKERS`."""

    first: _Spread
    last: _Spread
    n_points: _Spread
    length: _Spread
    has_dates: _Spread
    least: _Spread
    greatest: _Spread
    least_plain: _Spread
    greatest_plain: _Spread


class _CurveSummariser(NamedTuple):
    """A `ListReader` that gives each curve's figures, in the order of `_CurveSummary`."""

    times: str | None
    align: str

    def __call__(self, lists: Lists, _: Locate) -> Array:
        values, offsets = lists.values, lists.offsets
        times, lengths = np.where(np.isnan(values), np.nan, _times_of(lists, self.align)), np.diff(offsets)
        plain = np.where(np.isin(values, _MARKERS), np.nan, values) if (np.abs(values) >= 999).any() else values
        first, last, *ranges = (
            _reduced(end, own, offsets) for own in (times, values, plain) for end in (np.fmin, np.fmax)
        )
        counts = _reduced(np.add, ~np.isnan(times), offsets), np.where(lengths, lengths, np.nan)
        return np.column_stack([first, last, *counts, np.full(len(first), lists.has_dates), *ranges])


def find_curves(engine: Engine, source: Source, roles: Roles, settings: CurveSettings) -> FoundCurves:
    """Find the curves: a cube's last feature dimension, an array's rows, a column of lists, or the numeric columns."""
    check_names(source, times := spelled_as_in(source.names, filter(None, [settings.times])), "curves.times")
    roles = replace(roles, exclude=roles.exclude + times, columns=tuple(n for n in roles.columns if n not in times))
    if (name := _column_of_lists(source, roles)) is None and (times or settings.align != "none"):
        raise SettingError("curves", f"times and align go with a column of lists, which {source.name} does not have.")
    settings = replace(settings, times=next(iter(times), None))
    if name is not None and (summary := _summarise(engine, source, name, settings)):
        return _uneven_curves(engine, source, roles, name, settings, summary)
    selection, left_out = _only_curves(engine, source, roles, name)
    positions = _numbers(axis := _axis_of(source, selection))
    basis = settings.basis_for(positions.min(), positions.max(), axis.size)
    curves = Curves.of(settings, basis, axis, positions, selection.width // axis.size)
    return FoundCurves(source, selection, left_out, curves)


def _column_of_lists(source: Source, roles: Roles) -> str | None:
    """Return the table's column of lists, if it has one. Uneven ones in a text file are known only by being named."""
    named, unused = roles.columns + roles.coordinates, {*roles.exclude, *roles.id, *roles.describe, *roles.by}
    columns = [source.column(name) for name in named or source.names if name not in unused and source.has_names]
    names = [column.name for column in columns if column.kind == "vector" or "list<" in column.type or len(named) == 1]
    if names[1:]:
        raise SettingError(
            "curves", f"{listing(names)} all hold lists. Name the curves with --columns, and any times with --times."
        )
    return next(iter(names), None)


def _summarise(engine: Engine, source: Source, name: str, settings: CurveSettings) -> _CurveSummary | None:
    """Summarise the lists in one pass. Return None if they have one length and no times, and need no resampling."""
    column, is_plain = source.column(name), settings.times is None and settings.align == "none"
    if is_plain and column.type.startswith(("fixed_size_list", "Spark")):
        return None
    summariser = _CurveSummariser(settings.times, settings.align)
    selection = Selection((name,), (len(_CurveSummary._fields),), "float64", lists=summariser)
    profile = profile_of(engine, source.blocks(selection), "Surveying the curves")
    summary = _CurveSummary(*map(_Spread, profile.low, profile.mean, profile.high))
    is_even = column.kind == "vector" and not column.fault and summary.length.low == summary.length.high
    return None if is_plain and is_even else summary


def _uneven_curves(
    engine: Engine, source: Source, roles: Roles, name: str, settings: CurveSettings, summary: _CurveSummary
) -> FoundCurves:
    basis = settings.basis_for(summary.first.low, summary.last.high, summary.n_points.mean)
    covered = (summary.last.mean - summary.first.mean) / basis.span
    warning = (
        f"The average curve covers only {100 * covered:.2g}% of the span of all the times. Check those for outliers, "
        "or count each curve's times from its own start with curves.align, or fold them with curves.period."
    )
    if covered * basis.size < 1:  # The basis could not follow it.
        raise SettingError("curves", warning)
    positions = basis.start + np.linspace(0, basis.span, _POINTS_PER_FUNCTION * basis.size + 1)
    has_dates = bool(summary.has_dates.high)
    labels = _labels(positions, has_dates and settings.align == "none")
    axis = Axis(settings.times or "position", len(positions), labels)
    far = conventional_markers_outside(summary.least_plain.low, summary.greatest_plain.high, is_date=False)
    markers = tuple(float(value) for value in (summary.least.low, summary.greatest.high) if value in far)
    column = ColumnSchema("vector", source.column(name).type, axis.size, missing_numbers=markers)
    source = source.read_as(source.schema.with_columns({name: source.missing.apply(name, column)}))
    selection, left_out = _only_curves(engine, source, roles, name)
    reader = Resampling(settings.times, settings.align, has_dates, basis, basis.at(positions).T)
    return FoundCurves(
        source,
        replace(selection, lists=reader),
        left_out | ({settings.times: "holds the times of the curves"} if settings.times else {}),
        Curves.of(settings, basis, axis, positions, 1),
        (warning,) if covered < _LITTLE_COVERED else (),
    )


def _labels(times: Array, are_dates: bool) -> tuple[str, ...]:
    """Write evenly spaced times with the digits that tell them apart."""
    step = times[1] - times[0]
    if are_dates:
        unit: Any = "D" if step > 2 else "m" if step > 0.01 else "ms"
        return tuple(np.datetime_as_string((times * _DAY * 1000).round().astype("M8[ms]"), unit).tolist())
    return tuple(np.format_float_positional(time, trim="-") for time in times.round(2 - int(np.floor(np.log10(step)))))


def _only_curves(engine: Engine, source: Source, roles: Roles, name: str | None) -> tuple[Selection, dict[str, str]]:
    """Choose the columns, and set aside those that are not part of the curves."""
    selection, left_out = choose(engine, source, roles, "judge", Declared())
    numbers = (name,) if name is not None else selection.numbers if roles.columns else _series_among(selection.numbers)
    others = [other for other in selection.numbers + selection.text if other not in numbers]
    if named := [other for other in others if other in {*roles.columns, *roles.coordinates, *roles.categorical}]:
        raise SettingError("curves", f"{listing(named)} cannot be clustered beside curves. Use --describe.")
    columns = list(map(source.column, numbers))
    dtype, widths = "float32" if all(one.narrow for one in columns) else "float64", tuple(one.width for one in columns)
    selection = replace(selection, numbers=numbers, widths=widths, text=(), dtype=dtype)
    others += [other for other, why in left_out.items() if why == BESIDE_VECTOR]
    reasons = dict.fromkeys(others, f"is not part of the curves, and {DESCRIBED}")
    return replace(selection, markers=selection.markers_in(source.schema)), left_out | reasons


def _series_among(names: tuple[str, ...]) -> tuple[str, ...]:
    """If most of the names differ only in their numbers or dates, as h1 and h2 do, return those. Or else return all."""
    patterns = [re.sub(r"[-+]?\d[-+\d.:eT ]*", "0", name) for name in names]
    common = max(set(patterns), key=patterns.count, default="")
    series = tuple(name for name, pattern in zip(names, patterns, strict=True) if pattern == common)
    return series if 2 * len(series) > len(names) else names


def _axis_of(source: Source, selection: Selection) -> Axis:
    if (cube := source.schema.cube) and cube.axes:
        *others, axis = cube.axes
        if not _holds_dates(axis) and (dated := [one.name for one in others if _holds_dates(one)]):
            raise SettingError("curves", f"Curves run along the last of the features, so name {dated[0]!r} last.")
        return axis
    if len(selection.numbers) > 1:
        return Axis("column", selection.width, selection.numbers)
    return Axis("position", selection.width)


def _holds_dates(axis: Axis) -> bool:
    return bool(axis.times) or ((positions := axis.positions()) is not None and positions.dtype.kind == "M")


def _numbers(axis: Axis) -> Array:
    """Return an axis as numbers. Dates count days, and labels that are only names are evenly spaced."""
    if axis.times:
        return np.array(axis.times)
    if (positions := axis.positions()) is None or not axis.size:
        return np.arange(max(axis.size, 1), dtype=np.float64)
    return positions.astype(np.int64) / (1e6 * _DAY) if positions.dtype.kind == "M" else positions


def _times_of(lists: Lists, align: str) -> Array:
    """Return the points' times, with dates in days, counted from each curve's first point and scaled if asked."""
    times, lengths = lists.times / _DAY if lists.has_dates else lists.times, np.diff(lists.offsets)
    if align != "none":
        times = times - _reduced(np.fmin, times, lists.offsets).repeat(lengths)
    if align == "span":
        spans = _reduced(np.fmax, times, lists.offsets)
        times = times / np.where(spans > 0, spans, 1).repeat(lengths)
    return times


def _reduced(function: np.ufunc, values: Array, offsets: Array) -> Array:
    """Reduce the values of each list. An empty one gives NaN."""
    out, is_filled = np.full(len(offsets) - 1, np.nan), np.diff(offsets) > 0
    out[is_filled] = function.reduceat(values, offsets[:-1][is_filled], dtype=np.float64)
    return out
