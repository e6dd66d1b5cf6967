"""Counts the levels of categorical columns, matches them by value, and applies one-hot encoding."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.iterate import fold_each
from bigclust.core.stored import SAVED_IF_SET, stored

OTHER, UNSEEN = "(other)", "(new)"
# These limits were chosen to bound the width of the encoded matrix and the size of a model.
_MAX_ONE_HOT_LEVELS = 64
_MIN_FREQUENCY = 0.002
_NULL_WORDS = "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL", "\\N"
_MAX_STORED_LEVELS = 10_000
_TRUTH_WORDS = {"true": ("true", "t", "yes", "y", "on", "1"), "false": ("false", "f", "no", "n", "off", "0")}


@stored("categories", n_frequent="n_own")
@dataclass(frozen=True)
class Categories:
    """The levels of one categorical column in the training data, and the total weight of each."""

    levels: tuple[str, ...]
    """The levels, those with a one-hot column first. At most 10,000 are stored."""
    weights: Array
    n_frequent: int
    """The number of levels that have their own one-hot column. The infrequent levels share one more."""
    has_no_other: bool = field(default=False, metadata=SAVED_IF_SET)
    """Whether that column is lacking, because a warm start added the infrequent levels and could not add a column."""

    @property
    def one_hot_levels(self) -> tuple[str, ...]:
        """The level that each one-hot column stands for."""
        has_other = self.n_frequent < len(self.levels) and not self.has_no_other
        return self.levels[: self.n_frequent] + ((OTHER,) if has_other else ())

    @property
    def is_complete(self) -> bool:
        """Whether every level in the training data is stored."""
        return len(self.levels) < _MAX_STORED_LEVELS

    @property
    def treatment(self) -> str:
        """A description of the encoding, for the user."""
        rare = len(self.levels) - self.n_frequent
        text = f"{len(self.levels):,} categories" + (f", the {rare:,} rarest pooled" if rare else "")
        is_doubtful = len({level.casefold().strip(" .") for level in self.levels}) < len(self.levels)
        return text + ("; some differ only in letter case or a full stop" if is_doubtful else "")

    def extended(self, found: "Categories", *, may_widen: bool) -> "Categories":
        """Add the levels of `found` that are new. If they `may_widen`, the frequent ones get one-hot columns."""
        is_new = self._level_positions(CategoryCodes(np.arange(0), list(found.levels)))[:-1] == len(self.levels)
        if not (new := np.flatnonzero(is_new)[: _MAX_STORED_LEVELS - len(self.levels)]).size:
            return self
        room = max(0, _MAX_ONE_HOT_LEVELS - self.n_frequent) if may_widen else 0
        n_added, old = min(int(np.count_nonzero(new < found.n_frequent)), room), np.arange(len(self.levels))
        order = np.insert(np.append(old, len(old) + new[n_added:]), self.n_frequent, len(old) + new[:n_added])
        levels, weights = np.array(self.levels + found.levels, object), np.append(self.weights, found.weights)
        has_no_other = not may_widen and len(self.one_hot_levels) == self.n_frequent
        return Categories(tuple(levels[order]), weights[order], self.n_frequent + n_added, has_no_other)

    def unseen_null_words(self) -> tuple[str, ...]:
        """Return the common spellings of a null, except those that were a level in training."""
        levels = {level.casefold() for level in self.levels}
        return tuple(word for word in _NULL_WORDS if word.casefold() not in levels) if self.is_complete else ()

    def recode(self, column: CategoryCodes) -> Array:
        """Return each row's position in `levels`: -1 for a missing value, and `len(levels)` for an unseen level."""
        return self._level_positions(column)[column.codes]

    def histogram(self, codes: Array, weights: Array | None, groups: Array | int = 0, n_groups: int = 1) -> Array:
        """Sum the weights of `recode`d rows, by group, for each frequent level, the rare ones and missing values."""
        width = self.n_frequent + 2
        cells = groups * np.int64(width) + np.where(codes < 0, width - 1, np.minimum(codes, self.n_frequent))
        return np.bincount(cells, weights, n_groups * width).reshape(n_groups, width)

    def count_unseen(self, codes: Array) -> int:
        """Count the results of `recode` whose level training never saw."""
        return int(np.count_nonzero(codes == len(self.levels)))

    def slots(self, column: CategoryCodes, first: int) -> Array:
        """Return each row's slot in `OneHotRows`, counting from `first`.

        An unseen level counts as infrequent, or is all zeros if no level was infrequent.
        """
        positions = np.minimum(self._level_positions(column), self.n_frequent)
        return (first + np.where(positions < 0, len(self.one_hot_levels) + 1, positions)).astype(np.int32)[column.codes]

    def _level_positions(self, column: CategoryCodes) -> Array:
        return np.array([*map(self._position, column.levels), -1], np.int32)

    def _position(self, level: str) -> int:
        if (position := self._positions.get(level)) is not None:
            return position
        if (position := self._positions.get(level := _canonical(level))) is not None:
            return position
        if not level:
            return -1
        unseen = len(self.levels)
        return self.positions_by_value.get(parse_level(level), unseen) if self.is_complete else unseen

    @cached_property
    def positions_by_value(self) -> dict[object, int]:
        """Positions by parsed value, since formats differ in spelling: `TRUE` for `True`, or `7.0` for `7`."""
        values = [parse_level(_canonical(level)) for level in self.levels]
        counts = Counter(values)
        unique = {value: position for position, value in enumerate(values) if counts[value] == 1}
        return {**truth_positions(self.levels), **unique}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}


def fit_categories(engine: Engine, blocks: Blocks) -> list[Categories]:
    """Count the levels of each categorical column in one pass."""
    if not (columns := range(len(blocks.text_names))):
        return []
    return list(map(_categories, fold_each(engine, blocks, _count, _merge, columns, "Counting categories")))


def category_name(value: object) -> str:
    """Return the name that a value has in a column read as text, so that 1 and 1.0 are the same category."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def truth_positions(levels: Sequence[str]) -> dict[object, int]:
    """Return the levels that true and false stand for, since databases load words such as yes and no as booleans."""
    found = {
        truth: [position for position, level in enumerate(levels) if level.casefold() in words]
        for truth, words in _TRUTH_WORDS.items()
    }
    return {truth: positions[0] for truth, positions in found.items() if len(positions) == 1}


def _canonical(level: str) -> str:
    """Normalise Unicode and spaces, so that text that looks the same is the same level."""
    return (level if level.isascii() else unicodedata.normalize("NFC", level).replace("\xa0", " ")).strip()


def parse_level(level: str) -> object:
    """Return the number or the time that `level` spells, or else the level in lower case."""
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", level):
        return Decimal(level)
    if re.match(r"\d{4}-\d\d-\d\d", level):
        with suppress(ValueError):
            return datetime.fromisoformat(level)
    return level.casefold()


def _categories(counts: Counter[str]) -> Categories:
    levels = tuple(sorted(counts, key=lambda level: (-counts[level], level))[:_MAX_STORED_LEVELS])
    weights = np.array([counts[level] for level in levels], np.float64)
    n_frequent = min(int(np.count_nonzero(weights >= _MIN_FREQUENCY * weights.sum())), _MAX_ONE_HOT_LEVELS)
    return Categories(levels, weights, len(levels) if n_frequent >= len(levels) - 1 else n_frequent)


def _count(position: int, block: Block) -> Counter[str]:
    (codes, levels), counts = block.text[position], Counter[str]()
    for level, weight in zip(levels, np.bincount(codes + 1, block.weights, len(levels) + 1)[1:].tolist(), strict=True):
        counts[_canonical(level)] += weight
    del counts[""]
    return +counts


def _merge(left: Counter[str], right: Counter[str]) -> Counter[str]:
    counts, most = left + right, 4 * _MAX_STORED_LEVELS
    return Counter(dict(counts.most_common(most))) if len(counts) > most else counts
