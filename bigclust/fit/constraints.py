"""Reads the pairs of `must_link` and `cannot_link` from arrays or files, and finds the rows that they name."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, NoRowsError, listing
from bigclust.core.grid import cell_numbers
from bigclust.core.method import Method
from bigclust.core.source import Selection
from bigclust.fit.containers import is_instance
from bigclust.fit.dataset import Dataset, read
from bigclust.graph.constraints import MAX_PAIRS, LocatedConstraints, PairConstraints

_SETTINGS = "must_link", "cannot_link"


@dataclass(frozen=True)
class GivenPairs:
    """The pairs as the user gave them, before their rows have been found."""

    links: PairConstraints
    id: str | None
    """The column whose values the pairs name, or None if they name row numbers or a cube's cells."""
    keys: Any
    """`links.names`, as an Arrow array."""
    headers: dict[str, tuple[str, ...]]
    """The first line of each text file of pairs."""

    def given_to(self, method: Method, engine: Engine, raw: Blocks) -> Method:
        """Return a copy of `method` whose `must_link` holds all the pairs, with their rows' positions in `raw`."""
        located: Any = copy.copy(method)
        located.must_link = LocatedConstraints(self.links, self._positions(engine, raw)) if self.links.names else None
        located.cannot_link = None
        return located

    def _positions(self, engine: Engine, raw: Blocks) -> Array:
        names = self.links.names
        if self.id is None and raw.grid is None:
            if outside := [row for row in names if not 0 <= row < raw.starts[-1]]:
                raise InputError(f"The pairs name row {listing(outside)}, but the rows are 0 to {raw.starts[-1] - 1}.")
            return np.array(names, np.int64)
        self._check_headers(engine, raw)
        keys, rows = engine.fold(raw, _find, _merge_found, (self.id, self.keys), "Finding the pairs' ids")
        counts = np.bincount(keys, minlength=len(names))
        if self.id is None and (absent := [names[key] for key in np.flatnonzero(counts == 0).tolist()]):
            raise InputError(f"The pairs name cells that are masked or outside the grid: {listing(absent)}.")
        for faulty, fault in (counts == 0, "no row has"), (counts > 1, "several rows have"):
            if faulty.any():
                shown = listing(names[key] for key in np.flatnonzero(faulty).tolist())
                raise InputError(f"The pairs name ids that {fault} in column {self.id!r}: {shown}.")
        return rows

    def _check_headers(self, engine: Engine, raw: Blocks) -> None:
        """Raise if a file's header holds ids, since it may then be a pair that would be lost."""
        if not isinstance(self.links.names[0], str):
            return
        for file, titles in self.headers.items():
            if engine.fold(raw, _find, _merge_found, (str(self.id), pa.array(titles, self.keys.type))).size:
                raise _doubtful_header(file, titles)


def pair_inputs(method: Method | None) -> list[Dataset]:
    """Open any files of pairs, which decide a result as the input's own files do."""
    paths = (getattr(method, name, None) for name in _SETTINGS)
    return [read(path) for path in paths if isinstance(path, str | os.PathLike)]


def read_pairs(engine: Engine, method: Any, dataset: Dataset) -> GivenPairs | None:
    """Read the method's pairs, if it has any, and check them as far as is possible before the input is read."""
    if all(getattr(method, name, None) is None for name in _SETTINGS):
        return None
    ids, column = dataset.roles.id, None
    if method.link_by == "id" or (method.link_by == "auto" and ids):
        if len(ids) != 1:
            raise InputError(f"Pairs of ids need one id column, not {len(ids)}. Name one, or set link_by to 'row'.")
        column = ids[0]
    kind = pa.int64() if column is None else dataset.source.id_type(column)  # type: ignore[attr-defined]
    ends, headers = [], dict[str, tuple[str, ...]]()
    for name in _SETTINGS:
        try:
            ends.append(pa.array(_ends(engine, name, getattr(method, name), headers), from_pandas=True).cast(kind))
        except pa.ArrowException as error:
            wanted = "row numbers, as no id column is named" if column is None else f"values of column {column!r}"
            raise InputError(f"{name} must hold {wanted}: {error}") from None
        if ends[-1].null_count:
            raise InputError(f"Pair {ends[-1].to_pylist().index(None) // 2} of {name} has a missing value.")
    _check_count(sum(map(len, ends)) // 2)
    coded = pa.concat_arrays(ends).dictionary_encode()
    must, cannot = np.split(coded.indices.to_numpy().reshape(-1, 2), [len(ends[0]) // 2])
    return GivenPairs(PairConstraints(coded.dictionary.to_pylist(), must, cannot), column, coded.dictionary, headers)


def _ends(engine: Engine, name: str, given: Any, headers: dict[str, tuple[str, ...]]) -> list[Any]:
    """Return both ends of each pair in turn. The header of a text file is added to `headers`."""
    if isinstance(given, str | os.PathLike):
        return _read_ends(engine, name, given, headers)
    pairs = np.asarray(() if given is None else given, object)
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2):
        raise InputError(
            f"{name} must be a list of pairs, an array of two columns or a path; its shape is {pairs.shape}."
        )
    _check_count(len(pairs))
    return pairs.ravel().tolist()


def _read_ends(engine: Engine, name: str, path: Any, headers: dict[str, tuple[str, ...]]) -> list[Any]:
    source = read(path).source
    columns = [column for column in source.columns if column.name not in source.index_columns]
    names, width = tuple(column.name for column in columns), sum(column.width for column in columns)
    if width != 2:
        raise InputError(f"{source.name} ({name}) must have two columns, not {width}.")
    if is_instance(source, "bigclust.io.text.csv_source", "CsvSource"):
        headers[source.name] = names
        if all(title.isdecimal() for title in names):
            raise _doubtful_header(source.name, names)
    _check_count(source.n_rows or 0)
    selection = Selection((), (), "float64", names) if len(names) == 2 else Selection(names, (2,), "float64")
    try:
        return engine.fold(source.blocks(selection), _block_ends, _joined, None)
    except NoRowsError:
        return []


def _doubtful_header(file: str, titles: tuple[str, ...]) -> InputError:
    return InputError(f"The first line of {file}, {listing(titles)}, could be a pair. Start it with a header: a,b.")


def _block_ends(_: None, block: Block) -> list[Any]:
    columns = [np.array([*levels, None], object)[codes] for codes, levels in block.text]
    return _joined([], (np.column_stack(columns) if columns else block.x).ravel().tolist())


def _joined(left: list[Any], right: list[Any]) -> list[Any]:
    _check_count((len(left) + len(right)) // 2)
    return left + right


def _check_count(n_pairs: int) -> None:
    if n_pairs > MAX_PAIRS:
        raise InputError(f"There can be at most {MAX_PAIRS:,} pairs in all, but there are at least {n_pairs:,}.")


def _find(state: tuple[str | None, Any], block: Block) -> Array:
    """Return an array of two rows: the numbers of the keys that the block has, and where in the input they are."""
    column, wanted = state
    own = pa.array(cell_numbers(block), pa.int64()) if column is None else block.ids[column]
    keys = pc.index_in(own, wanted).fill_null(-1).to_numpy()
    rows = np.flatnonzero(keys >= 0)
    return _merge_found(np.stack([keys[rows], rows + block.start]))


def _merge_found(*found: Array) -> Array:
    """Join results of `_find`, sorted by key. Only two rows of a key are kept, which shows that an id is repeated."""
    joined = np.concatenate(found, axis=1)
    joined = joined[:, np.argsort(joined[0], kind="stable")]
    return np.delete(joined, 2 + np.flatnonzero(joined[0, 2:] == joined[0, :-2]), axis=1)
