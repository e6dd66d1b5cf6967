"""Reads the columns that are described but were not clustered, for only the rows that the report has sampled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigclust.core.block import Array, Block
from bigclust.core.engine import Engine, add_fields
from bigclust.core.errors import InputError
from bigclust.core.source import Selection, Source, spelled_as_in
from bigclust.fit.dataset import Dataset
from bigclust.io.arrow import row_numbers
from bigclust.io.columns.types import from_numpy
from bigclust.prepare.choice import DESCRIBED_CATEGORY, WIDE_VECTOR, is_described, may_give_keywords
from bigclust.prepare.judging import FREE_TEXT, first_rows, is_like_free_text, names_a_category
from bigclust.prepare.preparation import Preparation
from bigclust.report.keywords import n_words
from bigclust.report.shortlist import KeptRows, sorted_by_group, take_rows

# All of these are heuristics.
MAX_TEXT_LENGTH = 1000
LIKELY_EMBEDDING_WIDTH, SURE_EMBEDDING_WIDTH = 50, 128
_MAX_TEXT_COLUMNS = 3
_MIN_WORDS = 3
_ROWS_TO_JUDGE = 1000


class DescribedColumns(NamedTuple):
    """The columns that the report describes although they were not clustered."""

    profiled: tuple[str, ...] = ()
    """Numbers, dates and categories, which get medians and rates."""
    categorical: tuple[str, ...] = ()
    """Those of them that are categories, whatever their type."""
    texts: tuple[str, ...] = ()
    """Free text, which gives keywords and examples."""
    text_length: int = 0
    """The mean number of characters that a row has in `texts`."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.profiled + self.texts


def described_columns(engine: Engine, dataset: Dataset, preparation: Preparation) -> DescribedColumns:
    """Return the columns that the user or the fit set aside to be described, and any free text that was left out."""
    source, roles, selection = dataset.source, dataset.roles, preparation.selection
    reasons = dict(zip(spelled_as_in(source.names, preparation.left_out), preparation.left_out.values(), strict=True))
    reasons = {name: why for name, why in reasons.items() if name in source.names and name not in roles.exclude}
    asked = [name for name in roles.describe if name not in selection.numbers + selection.text]
    asked += [name for name, why in reasons.items() if is_described(why)]
    offered = [name for name, why in reasons.items() if may_give_keywords(why)]
    if not (asked or offered) or type(source).head is Source.head or source.n_rows == 0:
        return DescribedColumns()
    categorical = {*roles.categorical, *(name for name, why in reasons.items() if why == DESCRIBED_CATEGORY)}
    named = map(source.column, dict.fromkeys(asked + offered))
    columns = [column for column in named if column.kind not in ("other", "vector") and not column.fault]
    candidates = [column.name for column in columns if column.kind == "text" and column.name not in categorical]
    categorical |= {column.name for column in columns if column.kind == "integer" and names_a_category(column.name)}
    lengths = _free_text(engine, source, candidates, asked)
    if not lengths and (max(selection.widths, default=0) >= WIDE_VECTOR or selection.width >= LIKELY_EMBEDDING_WIDTH):
        # Nothing else can describe vectors, so single words or file names will do.
        names = [name for name in candidates if reasons.get(name) == FREE_TEXT][:1]
        lengths = _free_text(engine, source, names, names)
    profiled = tuple(column.name for column in columns if column.name in asked and column.name not in lengths)
    texts = tuple(lengths)[:_MAX_TEXT_COLUMNS]
    categories = tuple(name for name in profiled if name in categorical)
    return DescribedColumns(profiled, categories, texts, sum(lengths[name] for name in texts))


def read_rows(
    engine: Engine, source: Source, columns: DescribedColumns, profiled: KeptRows, quoted: KeptRows
) -> tuple[pa.Table, list[str]]:
    """Return the profiled columns of some rows and the texts of others, from one pass over just those columns."""
    selection = Selection((), (), "float64", ids=columns.names, parsed=columns.names)
    state = columns, _WantedRows.of(profiled), _WantedRows.of(quoted)
    places, tables, texts = engine.fold(source.blocks(selection), _read_wanted, add_fields, state, "Describing")
    order = np.argsort(np.concatenate(places))
    if (len(order), len(texts)) != (profiled.n_rows, quoted.n_rows):
        raise InputError(f"{source.name} gave other rows when it was read again.")
    return pa.concat_tables(tables).take(from_numpy(order)), [text for _, text in sorted(texts)]


class _WantedRows(NamedTuple):
    by_file: dict[str, tuple[Array, Array]]
    """The ascending positions of some rows in each file, and their places in the list of all wanted rows."""

    @staticmethod
    def of(rows: KeptRows) -> "_WantedRows":
        numbers = {file: number for number, file in enumerate(dict.fromkeys(rows.files))}
        places = sorted_by_group(np.array([*map(numbers.get, rows.files)]), rows.positions)
        return _WantedRows({file: (rows.positions[places[n]], places[n]) for file, n in numbers.items()})

    def take(self, block: Block, names: Sequence[str]) -> tuple[Array, pa.Table]:
        """Return the places of the wanted rows that are in `block`, and some of their columns."""
        places, offsets = [np.arange(0)], [np.arange(0)]
        for (file, run), span in block.file_spans():
            if file in self.by_file:
                (positions, own), numbers = self.by_file[file], row_numbers(run)
                within = slice(*np.searchsorted(positions, [numbers[0], numbers[-1] + 1]))
                places.append(own[within])
                offsets.append(span.start + np.searchsorted(numbers, positions[within]))
        return np.concatenate(places), take_rows(block.ids.select(names), np.concatenate(offsets))


def _read_wanted(state: tuple[DescribedColumns, _WantedRows, _WantedRows], block: Block) -> list[list[Any]]:
    columns, profiled, quoted = state
    (places, table), (text_places, texts) = profiled.take(block, columns.profiled), quoted.take(block, columns.texts)
    joined = (" | ".join(filter(None, cells)) for cells in zip(*(each.to_pylist() for each in texts), strict=True))
    cut = (text[:MAX_TEXT_LENGTH].strip() + ("…" if len(text) > MAX_TEXT_LENGTH else "") for text in joined)
    return [[places], [table], list(zip(text_places.tolist(), cut, strict=True))]


def _free_text(engine: Engine, source: Source, names: list[str], asked: Sequence[str]) -> dict[str, int]:
    """Return the mean length of each column that holds free text. Unless it was asked for, it must hold phrases."""
    if not names:
        return {}
    head, lengths = first_rows(engine, source, Selection((), (), "float64", tuple(names)), _ROWS_TO_JUDGE), {}
    for name, column in zip(names, head.text, strict=True):
        word_counts = [n_words(text[:MAX_TEXT_LENGTH]) for text in column.levels]
        has_phrases = bool(word_counts) and np.median(word_counts) >= _MIN_WORDS
        if is_like_free_text(column) and (has_phrases or name in asked):
            lengths[name] = sum(map(len, column.levels)) // len(column.levels)
    return lengths
