"""Gathers the batches of a categorical column into codes."""

from itertools import compress

import numpy as np
import pyarrow as pa
from pyarrow import types

from bigclust.core.block import Array, CategoryCodes
from bigclust.io.columns.short_strings import ShortStringEncoder
from bigclust.io.columns.types import decoded, from_numpy, to_numpy

_MAX_UNUSED_LEVELS = 2**14


class LevelGatherer:
    """Encodes one column of one block."""

    def __init__(self) -> None:
        self._short, self._chunks = ShortStringEncoder(), list[pa.Array]()

    def add(self, values: pa.Array) -> None:
        """Take in a batch. From the first one that the fast encoder declines, Arrow encodes them."""
        if self._chunks or not self._short.add(values):
            self._chunks.append(_as_levels(values))

    def finish(self, missing: frozenset[str]) -> CategoryCodes:
        """Return the codes, in which the `missing` levels are -1."""
        codes, levels = self._short.result()
        if self._chunks and len(codes):
            later_codes, later_levels = _unified(self._chunks)
            numbers = {level: number for number, level in enumerate(dict.fromkeys(levels + later_levels))}
            recoded = np.array([*map(numbers.get, later_levels), -1], np.int32)
            codes, levels = np.concatenate([codes, recoded[later_codes]]), list(numbers)
        elif self._chunks:
            codes, levels = _unified(self._chunks)
        if missing.isdisjoint(levels):
            return CategoryCodes(codes, levels)
        is_kept = np.array([level not in missing for level in levels])
        recoded = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1).astype(np.int32)
        return CategoryCodes(recoded[codes], list(compress(levels, is_kept)))


def _as_levels(values: pa.Array) -> pa.Array:
    """Return dictionary-encoded text. Numbers are spelled as Arrow spells them, so 1 and 1.0 are one level."""
    if not types.is_dictionary(values.type):
        values = values if types.is_string_view(values.type) else decoded(values)
        if types.is_floating(values.type):
            values = from_numpy(to_numpy(values))
        values = (values.cast(pa.string()) if types.is_null(values.type) else values).dictionary_encode()
    indices = values.indices if values.indices.type == pa.int32() else values.indices.cast(pa.int32())
    levels = values.dictionary if values.dictionary.type == pa.string() else values.dictionary.cast(pa.string())
    if len(levels) > max(len(indices), _MAX_UNUSED_LEVELS):  # Parquet gives each batch its row group's dictionary.
        return levels.take(indices).dictionary_encode()
    return pa.DictionaryArray.from_arrays(indices, levels, safe=False)


def _unified(chunks: list[pa.Array]) -> tuple[Array, list[str]]:
    unified = pa.chunked_array(chunks).unify_dictionaries()
    indices = pa.concat_arrays([chunk.indices for chunk in unified.chunks])
    codes = np.frombuffer(indices.buffers()[1], np.int32, len(indices))
    if indices.null_count:
        valid = np.unpackbits(np.frombuffer(indices.buffers()[0], np.uint8), count=len(codes), bitorder="little")
        codes = np.where(valid.view(bool), codes, np.int32(-1))
    return codes, unified.chunk(0).dictionary.to_pylist()
