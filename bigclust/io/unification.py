"""One set of columns from the schemas of many files, which may differ in order, width and letter case."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from bigclust.core.source import spelled_as_in
from bigclust.io.columns.types import common_type


class Unified(NamedTuple):
    types: dict[str, pa.DataType]
    """For each column, a type that is wide enough for every file."""
    clashes: dict[str, str]
    """For each column that has no such type, the files that disagree."""
    faults: dict[str, str]
    """For each column that some file lacks or repeats, that file."""
    repeated: set[str]


def unify(schemas: Mapping[str, pa.Schema]) -> Unified:
    """Unify `schemas`, which are keyed by file. A name is spelled as in the first file that has it."""
    distinct: dict[str, pa.Schema] = {}
    for file, schema in schemas.items():
        if not any(schema.equals(seen) for seen in distinct.values()):
            distinct[file] = schema
    types, clashes, faults, repeated = unified = Unified({}, {}, {}, set())
    origins: dict[str, str] = {}
    names_by_file: dict[str, set[str]] = {}
    for file, schema in distinct.items():
        names = names_by_file[file] = set()
        unclaimed = types.keys() - schema.names
        for own, other, kind in zip(schema.names, spelled_as_in(unclaimed, schema.names), schema.types, strict=True):
            name = own if own in types else other
            if name in names:
                faults[name] = f"{file} has two columns named {name!r}."
                repeated.add(name)
            names.add(name)
            origins.setdefault(name, file)
            if (common := common_type(types.get(name, kind), kind)) is None:
                clashes.setdefault(name, f"Column {name!r} is {types[name]} in {origins[name]}, but {kind} in {file}.")
            else:
                types[name] = common
    for file, names in names_by_file.items():
        for name in types.keys() - names:
            faults.setdefault(name, f"Column {name!r} is in {origins[name]}, but not in {file}.")
    return unified


def select_columns(rows: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """Return those of the named columns that `rows` has in any letter case, under the names given."""
    available = rows.schema.names
    positions = {name: position for position, name in enumerate(available)}
    spelled = zip(names, spelled_as_in(available, names), strict=True)
    found = {name: positions[own] for name, own in spelled if own in positions}
    selected = rows.select(list(found.values()))
    return selected.rename_columns(list(found)) if selected.schema.names != list(found) else selected
