"""The user's settings for reading an input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from bigclust.core.errors import InputError, check_choice, check_flag, listing
from bigclust.core.schema import CubeSchema, MissingMarkers

_DELIMITERS = tuple(chr(code) for code in range(1, 128) if chr(code) not in '\r\n"')


@dataclass(frozen=True)
class CsvOptions:
    """Settings for the rare text file whose own cells leave something in doubt."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    day_first: bool | None = None
    encoding: str | None = None
    quoting: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("csv.decimal", self.decimal, (".", ","))
        if self.quoting is not None:
            check_choice("csv.quoting", self.quoting, ("double", "backslash", "none"))
        if self.delimiter is not None and self.delimiter not in _DELIMITERS:
            raise InputError(f"csv.delimiter must be one ASCII character that is no quote, not {self.delimiter!r}.")
        if self.encoding is not None:
            try:
                b"\0".decode(self.encoding, "replace")
            except (LookupError, TypeError, ValueError):
                raise InputError(f"csv.encoding must name an encoding of text, not {self.encoding!r}.") from None
        for name in "header", "day_first":
            if getattr(self, name) is not None:
                check_flag(f"csv.{name}", getattr(self, name))

    @staticmethod
    def of(given: Mapping[str, Any] | None) -> "CsvOptions":
        try:
            return CsvOptions(**(given or {}))
        except TypeError:
            names = listing(option.name for option in fields(CsvOptions))
            raise InputError(f"The CSV options are {names}, not {given!r}.") from None


@dataclass(frozen=True)
class ReadOptions:
    """What `bigclust.read` passes on to a source."""

    filters: Sequence[Any] | None = None
    csv: CsvOptions = CsvOptions()
    missing: MissingMarkers = field(default_factory=MissingMarkers)
    ids: tuple[str, ...] = ()
    text_ids: bool = False
    version: Any = None
    features: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    fitted_cube: CubeSchema | None = None
    """The features of a model's training input, if that was a cube."""

    @property
    def fitted_features(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.fitted_cube.axes) if self.fitted_cube else ()

    def refuse_cube_settings(self, shown: str) -> None:
        if self.features or self.variables:
            raise InputError(
                f"features and variable are for cubes in Zarr, xarray, NumPy or Dask, and not for {shown}."
            )

    def refuse_csv_settings(self, shown: str, file_format: str) -> None:
        """Only `decimal` and `day_first` apply to other tables, which may hold numbers and dates as text."""
        usable = () if file_format in ("Zarr", "npy") else ("decimal", "day_first")
        for name, value in vars(self.csv).items():
            if value is not None and file_format != "CSV" and name not in usable:
                raise InputError(f"csv.{name} would have no effect on {shown}, which is {file_format}. Leave it out.")

    def refuse_filters(self, shown: str) -> None:
        if self.filters:
            raise InputError(f"Filters name the columns of a table, but {shown} is an array.")
