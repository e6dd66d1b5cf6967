"""The keys that name groups. They are compared as text, so that a key is the same in every format and type."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigclust.core.block import Array
from bigclust.core.source import spelled_as_in
from bigclust.core.stored import stored
from bigclust.io.columns.types import decoded, from_numpy, kind_of, to_numpy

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
    def of(ids: pa.Table, by: Sequence[str], like: "Keys | None" = None) -> tuple["Keys", Array]:
        """Return the keys in a block's copied columns, and each row's position among them: -1 if it has a null.

        Text is respelled where the keys that it is `like` are numbers, dates or booleans, as after a change to CSV.
        """
        columns = [decoded(ids[name].combine_chunks()) for name in spelled_as_in(ids.column_names, by)]
        are_typed = ["string" not in kind for kind in like.types] if like else [False] * len(by)
        (text, codes), *others = map(_encoded_text, columns, are_typed)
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
        """Return the position among these keys of each of the others, or -1."""
        return _as_codes(pc.index_in(other._text, value_set=self._text))

    def columns(self) -> list[pa.Array]:
        """Return each column's values, in the type that they were read in if text can be turned back into it."""
        parts, columns = pc.split_pattern(self._text, _SEPARATOR).flatten(), []
        for plain, escaped in reversed(_ESCAPES):
            parts = pc.replace_substring(parts, escaped, plain)
        for position, kind in enumerate(self.types):
            columns.append(parts.take(from_numpy(np.arange(position, len(parts), len(self.types)))))
            with suppress(ValueError, pa.ArrowNotImplementedError):
                columns[-1] = columns[-1].cast(pa.type_for_alias(kind.split(",")[0] + "]" * ("," in kind)))
        return columns

    def order(self) -> Array:
        """Return the positions that sort the keys by value."""
        names = list(map(str, range(len(self.types))))
        table = pa.Table.from_arrays(self.columns(), names)
        return to_numpy(pc.sort_indices(table, [(name, "ascending") for name in names])).astype(np.intp)

    def names(self) -> list[str]:
        """Return the keys as people would write them."""
        return [key.replace(_SEPARATOR, ", ") for key in self._text.to_pylist()]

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


def _encoded_text(column: pa.Array, is_typed: bool) -> tuple[pa.Array, Array]:
    values, codes = _encoded(column)
    text = _as_text(values)
    if is_typed and kind_of(values.type) == "text":
        text = pc.replace_substring_regex(pc.utf8_lower(text), r"(\d)t(\d)", r"\1 \2")
        text = pc.replace_substring_regex(text, _TRAILING_ZEROS, r"\3")
    return text, codes


def _as_codes(indices: pa.Array) -> Array:
    return np.nan_to_num(to_numpy(indices), nan=-1).astype(np.int32, copy=False)


def _as_text(values: pa.Array) -> pa.Array:
    """Spell 1.0 as 1, and a time in UTC without its trailing zeros, so that midnight is the same key as its date."""
    if pa.types.is_timestamp(values.type):
        text = values.cast(pa.timestamp(values.type.unit)).cast(pa.large_string())
        return pc.replace_substring_regex(text, _TRAILING_ZEROS, r"\3")
    if pa.types.is_floating(values.type) and ((numbers := to_numpy(values)) == numbers.round()).any():
        is_whole = (numbers == numbers.round()) & (np.abs(numbers) < 2**63)
        whole = from_numpy(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
        return pc.if_else(from_numpy(is_whole), whole, values.cast(pa.large_string()))
    text = values.cast(pa.large_string())
    for plain, escaped in _ESCAPES:
        text = pc.replace_substring(text, plain, escaped)
    return text
