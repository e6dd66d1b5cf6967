"""The features in which a cluster can differ from the other rows, and how each is put into words."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.schema import CubeSchema
from bigclust.core.source import ARRAY, Column
from bigclust.fit.fitted import Fitted
from bigclust.report.formatting import brief, figure, percent

_NEGLIGIBLE = 0.01  # The median of a centred column is shown as 0, and not as -0.000174.
_SECONDS_A_DAY = 86_400
_MAX_SECONDS = 1e15  # Some 30 million years. A greater value is shown as a plain number.


class VectorColumns(NamedTuple):
    """Several columns that may be the dimensions of one vector."""

    name: str
    width: int
    is_declared: bool
    """Whether the input has them as one column, and not as a plain array or as columns with numbered names."""


class Feature(NamedTuple):
    """A numeric column, one level of a categorical column, or a column's being missing."""

    kind: Literal["number", "date", "duration", "angle", "longitude", "clock", "rank", "flag", "level", "missing"]
    """The last three are measured by a rate, which is a share of the rows, and the others by a median."""
    column: str
    level: str = ""
    """The category, or how a flag is spelled when it is set."""
    spread: float = 0
    """The rough range of its values, which sets how many digits are worth showing."""
    period: float = 0
    """The period of an angle or a time of day, and 0 for any other feature."""
    vector: VectorColumns | None = None
    zone: str | None = None
    """The time zone in which a date is shown, if its column has one."""

    @property
    def is_rate(self) -> bool:
        return self.kind in ("flag", "level", "missing")

    @property
    def name(self) -> str:
        if self.kind == "missing":
            return f"{brief(self.column)} missing"
        return f"{brief(self.column)} = {brief(self.level)}" if self.is_rate else brief(self.column)

    def wrapped(self, value: Any) -> Any:
        """Bring an angle into its usual range."""
        start = -self.period / 2 if self.kind == "longitude" else 0
        return (value - start) % self.period + start

    def format(self, value: float) -> str:
        """Write a value in the feature's own unit, with enough digits to tell the clusters apart."""
        if math.isnan(value):
            return "none"
        if self.is_rate:
            return percent(value)
        if self.kind == "date" and abs(value) < _MAX_SECONDS:
            unit = "D" if self.spread > 30 * _SECONDS_A_DAY else "m" if self.spread > 3600 else "s"
            local = pc.local_timestamp(pa.scalar(round(value), pa.timestamp("s", self.zone))).value
            return str(np.datetime64(local, "s").astype(f"M8[{unit}]")).replace("T", " ")
        if self.period:
            value = self.wrapped(value)
        if self.kind == "clock":
            return "{:02}:{:02}".format(*divmod(round(value / (self.period or _SECONDS_A_DAY) * 1440) % 1440, 60))
        needed = math.floor(math.log10(abs(value)) - math.log10(self.spread)) + 3 if value and self.spread else 0
        return figure(value, min(max(3, needed), 12)) + (" s" if self.kind == "duration" else "")

    def for_pandas(self, values: Any) -> Any:
        """Turn the seconds of a date into timestamps, and leave other values as they are."""
        import pandas as pd

        return pd.to_datetime(values, unit="s", utc=True).tz_convert(self.zone) if self.kind == "date" else values

    def phrase(self, value: float, overall: float) -> str:
        """Say how a cluster with `value` differs from all rows, which have `overall`."""
        column, higher = brief(self.column), bool(value > overall)
        if not self.is_rate and abs(overall) < _NEGLIGIBLE * min(abs(value), 1):
            overall = 0
        figures = f"({self.format(value)} vs {self.format(overall)})"
        if self.period:  # A circle has no high or low, and all rows together may have no middle.
            return f"{column} around {self.format(value)}"
        if not self.is_rate:
            if self.kind == "rank":
                return f"{column} ranked {'low' if higher else 'high'} {figures}"
            words = ("early", "late") if self.kind in ("date", "clock") else ("low", "high")
            return f"{words[higher]} {column} {figures}"
        if higher:
            often = "always" if value == 1 else "mostly" if value > 0.5 else "often"
        else:
            often = "never" if value == 0 else "seldom" if value < 0.25 else "less often"
        return f"{column} {often} {'missing' if self.kind == 'missing' else brief(self.level)} {figures}"

    def range_phrase(self, low: float, high: float) -> str:
        """Say that most of a cluster lies from `low` to `high`."""
        ends = dict.fromkeys([self.format(low), self.format(high)])
        return f"{brief(self.column)} mostly {' to '.join(ends)}"


def numeric_features(fitted: Fitted, columns: Sequence[Column], positions: Iterable[int], prefix: str) -> list[Feature]:
    """Return the features of some columns of `Block.x`. A column with no name is `prefix` and its position."""
    times = {column.name: column.type for column in columns if column.kind == "time"}
    names, circular, features = fitted.preparation.selection.names, fitted.model.circular_columns(), []
    coordinates, cube = fitted.model.coordinates(), fitted.preparation.schema.cube
    if fitted.preparation.selection.lists and (curves := fitted.preparation.curves):  # These have been resampled.
        cube = CubeSchema(fitted.preparation.selection.numbers, (curves.axis,))
    names = cube.names() if cube else names
    ranks = {f"{ranking}[{item}]" for ranking, items in fitted.preparation.selection.rankings for item in items}
    for position in positions:
        name = f"{prefix}{position}" if names is None else names[position]
        if name in ranks:
            features.append(Feature("rank", name))
        elif column := circular.get(position):
            features.append(Feature("clock" if column.is_time_of_day else "angle", name, period=column.period))
        elif coordinates and position == coordinates.longitude:
            features.append(Feature("longitude", name, period=coordinates.full_turn))
        else:
            features.append(_time_feature(name, times[name]) if name in times else Feature("number", name))
    return features


def _time_feature(name: str, arrow_type: str) -> Feature:
    if "timestamp" in arrow_type or "date" in arrow_type:
        zone = re.search(r"tz=([^\]]+)", arrow_type)
        return Feature("date", name, zone=zone[1] if zone else None)
    return Feature("clock" if arrow_type.startswith("time") else "duration", name)


def with_vectors(features: Sequence[Feature], columns: Sequence[Column]) -> list[Feature]:
    """Mark the features whose names differ only in a final number, as `embedding[3]` and `embedding[4]` do."""
    declared = {column.name for column in columns if column.kind == "vector"} - {ARRAY}
    stems = [one.column if one.kind == "rank" else re.sub(r"(\[\d+\]|_?\d+)$", "", one.column) for one in features]
    vectors = {
        stem: VectorColumns(stem, width, stem in declared) for stem, width in Counter(stems).items() if width > 1
    }
    return [feature._replace(vector=vectors.get(stem)) for feature, stem in zip(features, stems, strict=True)]
