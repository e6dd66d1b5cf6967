"""The input schema: how each column is read. A fit decides it once, and the model stores it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from bigclust.core.errors import SettingError
from bigclust.core.markers import conventional_markers_outside, spelled
from bigclust.core.stored import SAVED_IF_SET, stored

Kind = Literal["float", "integer", "boolean", "time", "vector", "text", "other"]
NUMERIC: frozenset[Kind] = frozenset({"float", "integer", "boolean", "time", "vector"})


@stored("column-schema")
@dataclass(frozen=True)
class ColumnSchema:
    """How one column is read, in whichever format it arrives."""

    kind: Kind | None
    """None stands for numbers of any kind, which is all that a version 1 model knows of a numeric column."""
    type: str = ""
    """The type as the training input spelled it."""
    width: int = 1
    spelling: str | None = None
    """How text spelled the values in training, such as a decimal mark or a date format, if it did so in one way."""
    missing_text: tuple[str, ...] = ()
    missing_numbers: tuple[float, ...] = ()
    observed_range: tuple[float, float] | None = None
    """The range in training. A conventional marker far outside it is missing, even if training never met it."""

    def all_missing_numbers(self) -> tuple[float, ...]:
        """Return every number that stands for a missing value in this column."""
        if self.observed_range is None:
            return self.missing_numbers
        return self.missing_numbers + conventional_markers_outside(*self.observed_range, is_date=self.kind == "time")


_UNPUNCTUATED_DATE = re.compile(r"(1[89]\d\d|2[01]\d\d)(0[1-9]|1[0-2])([0-3]\d)?")


@stored("axis")
@dataclass(frozen=True)
class Axis:
    """A dimension of a cube along which a row's features lie."""

    name: str
    size: int
    labels: tuple[str, ...] = ()
    """Its coordinate, if it has one. Dates are in ISO 8601, and a number may be followed by its unit."""
    times: tuple[float, ...] = field(default=(), metadata=SAVED_IF_SET)
    """The days of an unusual calendar or the seconds of durations, which the labels do not tell."""

    def shown(self) -> tuple[str, ...]:
        """Return a label for each position. Without a coordinate, the positions are numbered."""
        return self.labels or tuple(map(str, range(self.size)))

    def positions(self) -> np.ndarray | None:
        """Return the labels as numbers or dates, or None if they are only names. Without labels, count from 0."""
        labels = self.shown()
        if all(dates := list(map(_UNPUNCTUATED_DATE.fullmatch, labels))):
            labels = tuple("-".join(filter(None, date.groups())) for date in filter(None, dates))
        for text, dtype in ([label.partition(" ")[0] for label in labels], "f8"), (labels, "M8[us]"):
            with suppress(ValueError):
                if np.isfinite(positions := np.array(text, dtype)).all():
                    return positions
        return None


@stored("cube-schema")
@dataclass(frozen=True)
class CubeSchema:
    """The features of a cube: for each variable, its values over the axes in C order."""

    variables: tuple[str, ...]
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.variables), *(axis.size for axis in self.axes)

    def describe(self) -> str:
        """Say how many features lie along each axis, for a message."""
        sizes = " x ".join(f"{axis.size:,} along {axis.name}" for axis in self.axes) or "1"
        return f"{sizes} for each of {len(self.variables)} variables" if len(self.variables) > 1 else sizes

    def names(self) -> list[str]:
        """Return a name for each feature, such as `time 2020-03-01`, after its variable's if there are several."""
        places = [[f"{axis.name} {label}" for label in axis.shown()] for axis in self.axes]
        if len(self.variables) > 1 or not places:
            places.insert(0, list(self.variables))
        return list(map(", ".join, product(*places)))


@stored("input-schema")
@dataclass(frozen=True)
class InputSchema:
    """How every column of an input is read. Reading by it makes a row's values independent of the other rows."""

    columns: Mapping[str, ColumnSchema]
    csv: Mapping[str, Any] = field(default_factory=dict)
    """The options and the layout of the training input, if it was CSV."""
    text_ids: tuple[str, ...] = ()
    """The id columns that hold text, even where some of their values look like numbers."""
    axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a labelled array, the name of the dimension that holds the features, with their labels."""
    is_migrated: bool = False
    """Whether it was derived from a version 1 model, which stored no schema."""
    cube: CubeSchema | None = field(default=None, metadata=SAVED_IF_SET)

    def with_missing(self, missing: "MissingMarkers") -> "InputSchema":
        """Return this schema with the markers that the user gave."""
        return replace(self, columns={name: missing.apply(name, column) for name, column in self.columns.items()})

    def markers_found(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return, as text, the numbers and dates that stand for a missing value in each of these columns."""
        columns = {name: column for name in names if (column := self.columns.get(name)) and column.missing_numbers}
        return {
            name: [spelled(value, is_date=column.kind == "time") for value in column.missing_numbers]
            for name, column in columns.items()
        }

    def renamed(self, names: Iterable[str]) -> "InputSchema":
        """Return this schema with its columns in the letter case that `names` have."""
        folded = {name.casefold(): name for name in names if name not in self.columns}
        return replace(self, columns={folded.get(name.casefold(), name): one for name, one in self.columns.items()})

    def with_columns(self, columns: Mapping[str, ColumnSchema]) -> "InputSchema":
        """Return this schema with some of its columns replaced."""
        return replace(self, columns={**self.columns, **columns})


@dataclass(frozen=True)
class MissingMarkers:
    """The `missing` setting. None leaves markers to detection, and an empty tuple turns detection off."""

    everywhere: tuple[str, ...] | None = None
    by_column: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Keyed by the column's name in lower case."""

    @staticmethod
    def of(setting: Any) -> "MissingMarkers":
        """Parse None, one marker, a list of markers, or a mapping from column names to either."""
        if isinstance(setting, Mapping):
            return MissingMarkers(None, {str(name).casefold(): _markers(given) for name, given in setting.items()})
        return MissingMarkers(None if setting is None else _markers(setting))

    def given(self, name: str) -> tuple[str, ...] | None:
        """Return the markers that the user gave for one column."""
        return self.by_column.get(name.casefold(), self.everywhere)

    def detects(self, name: str) -> bool:
        """Return whether markers are to be detected in one column."""
        return self.given(name) != ()

    def apply(self, name: str, column: ColumnSchema) -> ColumnSchema:
        """Return `column` with the markers that the user gave for it."""
        if (given := self.given(name)) is None:
            return column
        if not given:
            return replace(column, missing_text=(), missing_numbers=(), observed_range=None)
        numbers = (number for marker in given if (number := _as_number(marker, column.kind)) is not None)
        return replace(
            column,
            missing_text=tuple(dict.fromkeys((*column.missing_text, *given))),
            missing_numbers=tuple(dict.fromkeys((*column.missing_numbers, *numbers))),
        )


def _markers(given: Any) -> tuple[str, ...]:
    markers = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
    if any(isinstance(marker, Mapping | list | tuple) for marker in markers):
        raise SettingError("missing", f"missing must be a list of values, or a list for each column, not {given!r}.")
    # YAML reads the word null as None.
    return tuple(dict.fromkeys("null" if marker is None else str(marker).strip() for marker in markers))


def _as_number(marker: str, kind: Kind | None) -> float | None:
    """Return the number that a cell equal to `marker` is read as. Dates count seconds from 1970."""
    with suppress(ValueError):
        return None if np.isnan(float(marker)) else float(marker)
    if kind in ("time", None) and marker[:1].isdigit():
        with suppress(ValueError):
            return float(np.datetime64(marker, "us").astype(np.int64) / 1e6)
    return None
