"""The keys that name groups. They are held as text, so that a key is the same in every format and type."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array
from bigclust.core.source import spelled_as_in
from bigclust.core.stored import stored
from bigclust.io.columns.types import decoded, from_numpy, to_numpy
from bigclust.prepare.categories import parse_level

_SEPARATOR = "\x1f"
_ESCAPES = ("\x1e", "\x1e0"), (_SEPARATOR, "\x1e1")
_TRAILING_ZEROS = r"( 00:00:00(\.0+)?|\.0+)$|(\.\d*[1-9])0+$"


@stored("group-keys")
@dataclass(frozen=True)
class Keys:
    """Distinct keys, each of which has a value for every `by` column."""

    types: tuple[str, ...]
    """The Arrow type of each column."""
    utf8: Array
    offsets: Array

    @staticmethod
    def of(ids: pa.Table, by: Sequence[str]) -> tuple["Keys", Array]:
        """Return the keys in a block's copied columns, and each row's position among them: -1 if it has a null."""
        columns = [decoded(ids[name].combine_chunks()) for name in spelled_as_in(ids.column_names, by)]
        (text, codes), *others = ((_as_text(values), codes) for values, codes in map(_encoded, columns))
        for values, own in others:
            pairs = np.where((codes < 0) | (own < 0), np.nan, codes * np.float64(len(values)) + own)
            distinct, codes = _encoded(from_numpy(pairs))
            left, right = map(from_numpy, np.divmod(to_numpy(distinct).astype(np.int64), max(len(values), 1)))
            text = pc.binary_join_element_wise(text.take(left), values.take(right), pa.scalar(_SEPARATOR, text.type))
        return Keys._holding(tuple(str(column.type) for column in columns), text), codes

    @staticmethod
    def _holding(types: tuple[str, ...], text: pa.Array) -> "Keys":
        _, offsets, utf8 = text.buffers()
        ends = np.frombuffer(offsets, np.int64, len(text) + 1) if len(text) else np.zeros(1, np.int64)
        return Keys(types, np.frombuffer(utf8 or b"", np.uint8, ends[-1]), ends)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, positions: Array) -> "Keys":
        return self._holding(self.types, self._text.take(from_numpy(positions)))

    def union(self, other: "Keys") -> tuple["Keys", Array]:
        """Return the keys of both, and the position there of each of these and then each of the others."""
        text, codes = _encoded(pa.concat_arrays([self._text, other._text]))
        return self._holding(self.types if len(self) else other.types, text), codes

    def positions_of(self, other: "Keys") -> Array:
        """Return the position among these keys of each of the others, or -1.

        Where a column's type has changed, as from CSV to Parquet, another spelling of the same value matches too.
        """
        positions = _as_codes(pc.index_in(other._text, value_set=self._text))
        pairs = zip(self.types, other.types, strict=True)
        by_value = [own != theirs and not ("string" in own and "string" in theirs) for own, theirs in pairs]
        if any(by_value) and len(absent := np.flatnonzero(positions < 0)):
            counts = Counter(values := self._values(by_value))
            unique = {value: position for position, value in enumerate(values) if counts[value] == 1}
            positions[absent] = [unique.get(value, -1) for value in other.take(absent)._values(by_value)]
        return positions

    def columns(self) -> list[pa.Array]:
        """Return each column's values, in the type that they were read in if text can be turned back into it."""
        parts = pc.split_pattern(self._text, _SEPARATOR).flatten()
        for plain, escaped in reversed(_ESCAPES):
            parts = pc.replace_substring(parts, escaped, plain)
        return [_typed(parts[position :: len(self.types)], kind) for position, kind in enumerate(self.types)]

    def order(self) -> Array:
        """Return the positions that sort the keys by value."""
        names = list(map(str, range(len(self.types))))
        table = pa.Table.from_arrays(self.columns(), names)
        return to_numpy(pc.sort_indices(table, [(name, "ascending") for name in names])).astype(np.intp)

    def names(self) -> list[str]:
        """Return the keys as people would write them."""
        return [key.replace(_SEPARATOR, ", ") for key in self._text.to_pylist()]

    def _values(self, are_parsed: Sequence[bool]) -> list[tuple[object, ...]]:
        rows = (zip(key.split(_SEPARATOR), are_parsed, strict=True) for key in self._text.to_pylist())
        return [tuple(_value_of(text) if is_parsed else text for text, is_parsed in row) for row in rows]

    @property
    def _text(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.utf8)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)


@dataclass(frozen=True)
class KeyCounts:
    """The number of rows that have each key. Merge them with `+`."""

    keys: Keys
    n_rows: Array

    @staticmethod
    def of(keys: Keys, codes: Array) -> "KeyCounts":
        return KeyCounts(keys, np.bincount(codes + 1, minlength=len(keys) + 1)[1:])

    def take(self, positions: Array) -> "KeyCounts":
        return KeyCounts(self.keys.take(positions), self.n_rows[positions])

    def __add__(self, other: "KeyCounts") -> "KeyCounts":
        keys, positions = self.keys.union(other.keys)
        return KeyCounts(keys, np.bincount(positions, np.append(self.n_rows, other.n_rows)).astype(np.int64))


def _encoded(values: pa.Array) -> tuple[pa.Array, Array]:
    """Return the distinct values, and each row's position among them: -1 for null and NaN."""
    if pa.types.is_floating(values.type):
        values = from_numpy(to_numpy(values) + 0.0)  # This also turns -0.0 into 0.0.
    encoded = (values.cast(pa.string()) if pa.types.is_null(values.type) else values).dictionary_encode()
    return encoded.dictionary, _as_codes(encoded.indices)


def _value_of(text: str) -> object:
    """Return the number, the time in UTC or the truth that a key spells. A leading zero makes a number a code."""
    value = parse_level(text)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC)
    is_text = isinstance(value, str) and value not in ("true", "false")
    return text if is_text or re.match(r"0\d", text) else value


def _typed(text: pa.Array, kind: str) -> pa.Array:
    """Return keys in the type that `kind` names, or as they are if Arrow cannot parse that. Floats become float64."""
    with suppress(ValueError, pa.ArrowNotImplementedError):
        if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", kind):
            return text.cast(pa.timestamp(zoned[1])).cast(pa.timestamp(*zoned.groups()))
        if decimal := re.fullmatch(r"decimal\d+\((\d+), (\d+)\)", kind):
            return text.cast(pa.decimal256(*map(int, decimal.groups())))
        return text.cast(pa.float64() if "float" in kind else pa.type_for_alias(kind))
    return text


def _as_codes(indices: pa.Array) -> Array:
    return np.nan_to_num(to_numpy(indices), nan=-1).astype(np.int32, copy=False)


def _as_text(values: pa.Array) -> pa.Array:
    """Spell 1.0 as 1, and a time in UTC without its trailing zeros, so that midnight is the same key as its date."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        return pc.replace_substring_regex(values.cast(pa.large_string()), _TRAILING_ZEROS, r"\3")
    if pa.types.is_floating(values.type) and ((numbers := to_numpy(values)) == numbers.round()).any():
        is_whole = (numbers == numbers.round()) & (np.abs(numbers) < 2**63)
        whole = from_numpy(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
        return pc.if_else(from_numpy(is_whole), whole, values.cast(pa.large_string()))
    text = values.cast(pa.large_string())
    for plain, escaped in _ESCAPES:
        text = pc.replace_substring(text, plain, escaped)
    return text
