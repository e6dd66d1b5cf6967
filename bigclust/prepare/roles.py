"""The roles that the user gives to columns, such as features, ids and sample weights."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from bigclust.core.errors import InputError, listing, suggestion
from bigclust.core.schema import NUMERIC
from bigclust.core.source import ARRAY, Column, Source, spelled_as_in


@dataclass(frozen=True)
class Roles:
    """The names of the columns that have each role. At most one column holds the weights, and one the classes."""

    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    describe: tuple[str, ...] = ()
    by: tuple[str, ...] = ()

    @staticmethod
    def of(**given: Any) -> "Roles":
        """Build the roles, each of which is given as None, a name or several names."""
        return Roles(**{role: as_names(names) for role, names in given.items()})

    def bound_to(self, source: Source) -> "Roles":
        """Return these roles with their names checked, and spelled as the source spells them."""
        if self == Roles():
            return self
        bound = Roles(*(spelled_as_in(source.names, getattr(self, role.name)) for role in fields(self)))
        for role in fields(bound):
            check_names(source, getattr(bound, role.name), role.name)
        for what, names in ("weights", bound.weight), ("known classes", bound.known):
            if len(names) > 1:
                raise InputError(f"Only one column can hold the {what}, not {listing(names)}.")
        if clash := set(bound.exclude) & {*bound.columns, *bound.categorical, *bound.coordinates}:
            raise InputError(f"{listing(sorted(clash))} cannot be both used and excluded.")
        if clash := set(bound.describe) & {*bound.columns, *bound.coordinates}:
            raise InputError(f"{listing(sorted(clash))} cannot be both clustered by and only described.")
        if clash := set(bound.by) & {*bound.columns, *bound.categorical, *bound.coordinates}:
            raise InputError(f"{listing(sorted(clash))} cannot both name the groups and be clustered by within them.")
        if bound.by and bound.describe:
            raise InputError("describe cannot be combined with by, whose report is an overview. Use keep_columns.")
        return bound

    def check_types(self, source: Source) -> None:
        """Raise unless each column that has a role can be read, and is of a type that suits the role."""
        check_readable(map(source.column, self.weight + self.known))
        for column in map(source.column, self.describe):
            check_readable([column])
            if column.kind in ("vector", "other"):
                raise InputError(f"Column {column.name!r} has type {column.type}, which cannot be described.")
        for column in map(source.column, self.by):
            if column.kind in ("vector", "other"):
                raise InputError(f"Column {column.name!r} has type {column.type}, which cannot name groups.")
        for column in map(source.column, self.weight + self.coordinates):
            if column.kind not in NUMERIC or (column.name in self.weight and column.kind == "vector"):
                check_readable([column])
                raise InputError(f"Column {column.name!r} must hold numbers, but its type is {column.type}.")


def check_names(source: Source, names: Iterable[str], setting: str) -> None:
    """Raise unless the source has each of the columns that `setting` names."""
    available = set(source.names)
    for name in names:
        if available == {ARRAY}:
            raise InputError(f"{setting} names the column {name!r}, but {source.name} is a plain array.")
        if name not in available:
            raise InputError(f"{source.name} has no column {name!r} ({setting}). {suggestion(name, source.names)}")


def check_readable(columns: Iterable[Column]) -> None:
    """Raise for the first column that has a fault."""
    for column in columns:
        if column.fault:
            raise InputError(f"{column.fault} Correct the file, or leave the column out of the fit.")


def as_names(names: Any) -> tuple[str, ...]:
    """Parse a setting that is None, a name or several names."""
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | Integral) else tuple(dict.fromkeys(map(str, names)))
