"""Categories, matched by value and turned into indicator columns."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.stored import stored

OTHER = "(other)"
_MOST_INDICATORS = 64
_RAREST_SHARE = 0.002
_NULL_WORDS = "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL", "\\N"
_MOST_REMEMBERED = 10_000


@stored("categories")
@dataclass(frozen=True)
class Categories:
    """Of one column."""

    levels: tuple[str, ...]
    """The commonest first. No more than 10,000 are remembered."""
    weights: Array
    n_own: int
    """How many levels have an indicator to themselves. The rest share one."""

    @property
    def indicators(self) -> tuple[str, ...]:
        return self.levels[: self.n_own] + ((OTHER,) if self.n_own < len(self.levels) else ())

    @property
    def is_complete(self) -> bool:
        """Whether every level of the training rows is remembered."""
        return len(self.levels) < _MOST_REMEMBERED

    def unseen_null_words(self) -> tuple[str, ...]:
        """Return the words that writers put for a null, less any that was a level in training."""
        levels = {level.casefold() for level in self.levels}
        return tuple(word for word in _NULL_WORDS if word.casefold() not in levels) if self.is_complete else ()

    def recode(self, column: CategoryCodes) -> Array:
        """Positions in `levels`; -1 for a missing value, and `len(levels)` for a new one."""
        return self._table(column)[column.codes]

    def indicate(self, column: CategoryCodes, value: float, out: Array, first: int) -> bool:
        """Set the indicators from column `first` of `out`, which holds zeros. Returns whether any row has NaN.

        A new level counts as a rare one, or has no indicator if none was rare.
        """
        width = len(self.indicators)
        places = np.minimum(self._table(column), self.n_own)[column.codes]
        rows = np.flatnonzero((places >= 0) & (places < width))
        out.ravel()[rows * out.shape[1] + (first + places[rows])] = value
        missing = np.flatnonzero(places < 0) if len(rows) < len(out) else rows[:0]
        out[missing, first : first + width] = np.nan
        return len(missing) > 0

    def _table(self, column: CategoryCodes) -> Array:
        return np.array([*map(self._position, column.levels), -1], np.int32)

    def _position(self, level: str) -> int:
        if (position := self._positions.get(level)) is not None:
            return position
        if (position := self._positions.get(level := _canonical(level))) is not None:
            return position
        if not level:
            return -1
        return (
            self._positions_by_value.get(_value_of(level), len(self.levels)) if self.is_complete else len(self.levels)
        )

    @cached_property
    def _positions_by_value(self) -> dict[object, int]:
        """Other formats spell a level in other ways, such as `TRUE` for `True`, or `7.0` for `7`."""
        values = [_value_of(_canonical(level)) for level in self.levels]
        counts = Counter(values)
        return {value: position for position, value in enumerate(values) if counts[value] == 1}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}


def fit_categories(engine: Engine, blocks: Blocks) -> list[Categories]:
    """One for each text column."""
    if not blocks.text_names:
        return []
    return [_categories(counts) for counts in engine.fold(blocks, _count, _merge, None, "Counting categories")]


def category_name(value: object) -> str:
    """Return the name that a value has in a column read as text, so that 1 and 1.0 are the same category."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _canonical(level: str) -> str:
    """Text that looks the same is the same, however its accents are encoded and whichever space it has."""
    return (level if level.isascii() else unicodedata.normalize("NFC", level).replace("\xa0", " ")).strip()


def _value_of(level: str) -> object:
    """Return the number or the time that `level` spells, or else the level in lower case."""
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", level):
        return Decimal(level)
    if re.match(r"\d{4}-\d\d-\d\d", level):
        with suppress(ValueError):
            return datetime.fromisoformat(level)
    return level.casefold()


def _categories(counts: Counter[str]) -> Categories:
    levels = tuple(sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_REMEMBERED])
    weights = np.array([counts[level] for level in levels], np.float64)
    n_own = min(int(np.count_nonzero(weights >= _RAREST_SHARE * weights.sum())), _MOST_INDICATORS)
    return Categories(levels, weights, len(levels) if n_own >= len(levels) - 1 else n_own)


def _count(_: None, block: Block) -> list[Counter[str]]:
    counted = []
    for codes, levels in block.text:
        weights = np.bincount(codes + 1, block.weights, len(levels) + 1)[1:].tolist()
        counts: Counter[str] = Counter()
        for level, weight in zip(levels, weights, strict=True):
            counts[_canonical(level)] += weight
        del counts[""]
        counted.append(+counts)
    return counted


def _merge(left: list[Counter[str]], right: list[Counter[str]]) -> list[Counter[str]]:
    merged, most = map(Counter.__add__, left, right), 4 * _MOST_REMEMBERED
    return [Counter(dict(counts.most_common(most))) if len(counts) > most else counts for counts in merged]
