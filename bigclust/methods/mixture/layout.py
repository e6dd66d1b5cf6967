"""Which distribution each column has, and the encoding of blocks into what those distributions read."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, suggestion
from bigclust.core.source import ENDS
from bigclust.core.stored import stored
from bigclust.methods.mixture.cells import number_of
from bigclust.methods.mixture.circular import TimeOfDay, VonMises
from bigclust.methods.mixture.discrete import Categorical, Ordinal
from bigclust.methods.mixture.distribution import Field
from bigclust.methods.mixture.intervals import Gaussian
from bigclust.methods.mixture.poisson import Poisson
from bigclust.prepare.categories import category_name

FAMILIES: dict[str, Any] = {
    "gaussian": Gaussian,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "poisson": Poisson,
    "von_mises": VonMises,
    "time_of_day": TimeOfDay,
}

Declarations = Mapping[str, tuple[str, dict[str, Any]]]
"""For some columns, the family and its options."""


def read_declarations(distributions: Any, uncertain: Collection[str]) -> Declarations:
    if distributions is not None and not isinstance(distributions, Mapping):
        raise InputError(f"distributions must map columns to types, as {{'visits': 'poisson'}}, not {distributions!r}.")
    declarations = {}
    for name, given in (distributions or {}).items():
        options = dict(given) if isinstance(given, Mapping) else {"type": given}
        check_choice(f"The type of column {name!r}", family := options.pop("type", None), FAMILIES)
        taken = inspect.signature(FAMILIES[family].check).parameters.keys() - {"name", "options"}
        if unknown := options.keys() - taken:
            hint = suggestion(min(unknown), taken) if taken else "It has none."
            raise InputError(f"Column {name!r} is {family}, which has no option {min(unknown)!r}. {hint}")
        FAMILIES[family].check(name, **options)
        if str(name) in uncertain and not FAMILIES[family].takes_uncertain:
            raise InputError(f"Column {name!r} is {family}, which cannot be uncertain.")
        declarations[str(name)] = family, options
    return declarations


@stored("mixture-layout")
@dataclass(frozen=True)
class Layout:
    """An encoded block has its own numbers, then those read from text, and codes for each discrete field."""

    fields: tuple[Field, ...]

    @staticmethod
    def of(blocks: Blocks, declarations: Declarations, uncertain: Collection[str]) -> "Layout":
        """An uncertain number arrives as two columns, named for its ends."""
        lows, highs = ({f"{name}[{end}]": name for name in uncertain} for end in ENDS)
        numbers: Sequence[Any] = blocks.names or range(blocks.width)
        columns = [(lows.get(name, name), False, source) for source, name in enumerate(numbers) if name not in highs]
        columns += [(name, True, source) for source, name in enumerate(blocks.text_names)]
        fields, n_numbers, n_text = list[Field](), blocks.width, 0
        for name, is_text, source in columns:
            family, options = declarations.get(str(name), ("categorical" if is_text else "gaussian", {}))
            vague, discrete = str(name) in uncertain, FAMILIES[family].discrete
            if vague and not (is_text if discrete else not is_text and numbers[source] in lows):
                raise InputError(
                    f"Column {name!r} cannot be uncertain: it is in an array, or is both {family} and categorical."
                )
            if discrete:
                place, n_text = n_text, n_text + 1
            else:
                place, n_numbers = (n_numbers, n_numbers + 1) if is_text else (source, n_numbers)
            fields.append(Field(name, family, is_text, source, place, vague, options))
        names = [str(field.name) for field in fields]
        if absent := [name for name in (*declarations, *uncertain) if name not in names]:
            raise InputError(
                f"Column {absent[0]!r} is declared, but is not among those used. {suggestion(absent[0], names)}"
            )
        return Layout(tuple(fields))

    @cached_property
    def normal(self) -> list[Field]:
        """The exact Gaussian fields, which share one distribution."""
        return [field for field in self.fields if field.family == "gaussian" and not field.uncertain]

    @cached_property
    def single(self) -> list[Field]:
        """Those with a distribution to themselves."""
        return [field for field in self.fields if field.family != "gaussian" or field.uncertain]

    def encode_all(self, engine: Engine, blocks: Blocks) -> Blocks:
        """Of cached blocks. Parsing is slow, so where there is any, the result is cached in its turn."""
        discrete = [str(field.name) for field in self.single if FAMILIES[field.family].discrete]
        if not any(field.is_text == (not FAMILIES[field.family].discrete) for field in self.fields):
            return blocks.map(self.encode, known_profile=blocks.profile) if self.single else blocks
        width = blocks.width + len(self._parsed)
        dtype = np.dtype(np.float64) if self._parsed else blocks.dtype
        return engine.cache(
            blocks.map(self.encode, width=width, dtype=dtype, names=None, text_names=discrete), "Parsing"
        )

    def encode(self, block: Block) -> Block:
        """Refuses a cell that its column's distribution cannot take."""
        text, parsed = [], [_parse(field, block) for field in self._parsed]
        x = np.column_stack([block.x, *parsed]) if parsed else block.x
        for field in self.single:
            family = FAMILIES[field.family]
            if family.discrete:
                text.append(column := block.text[field.source] if field.is_text else _as_text(block.x[:, field.source]))
                if field.uncertain or field.options:
                    _each_level(field, block, column, partial(family.check_cell, field=field))
                continue
            ends = x[:, field.place : field.place + 1 + field.uncertain]
            if (faults := family.faults(ends) | (ends[:, :1] > ends[:, -1:])).any():
                _refuse(field, block, int(faults.any(axis=1).argmax()))
        gaps = block.has_missing or any(np.isnan(column).any() for column in parsed)
        return block.with_x(x, has_missing=gaps)._replace(text=tuple(text))

    @cached_property
    def _parsed(self) -> list[Field]:
        return [field for field in self.fields if field.is_text and not FAMILIES[field.family].discrete]


def _parse(field: Field, block: Block) -> Array:
    column = block.text[field.source]
    return np.array([*_each_level(field, block, column, number_of), np.nan])[column.codes]


def _each_level(field: Field, block: Block, column: CategoryCodes, read: Callable[[str], Any]) -> list[Any]:
    """`read` of each level. A malformed one is an error only if some row holds it."""
    values, malformed = [], []
    for code, level in enumerate(column.levels):
        try:
            values.append(read(level))
        except ValueError:
            values.append(np.nan)
            malformed.append(code)
    if malformed and (rows := np.flatnonzero(np.isin(column.codes, malformed))).size:
        _refuse(field, block, int(rows[0]))
    return values


def _refuse(field: Field, block: Block, row: int) -> NoReturn:
    if field.is_text:
        cell = repr(block.text[field.source].levels[block.text[field.source].codes[row]])
    else:
        ends = list(map(category_name, block.x[row, field.source : field.source + 1 + field.uncertain].tolist()))
        cell = ends[0] if ends[0] == ends[-1] else f"[{' '.join(ends)}]"
    family = FAMILIES[field.family]
    undeclared = family.takes_uncertain and not field.uncertain and cell[1:].lstrip().startswith(("[", "{"))
    raise InputError(
        f"Column {field.name!r} of {block.locate(row)} is {cell}, but must be {family.expects}."
        + (" Intervals and sets need the column to be declared uncertain." if undeclared else "")
    )


def _as_text(values: Array) -> CategoryCodes:
    distinct, codes = np.unique(values, return_inverse=True)
    levels = [category_name(value) for value in distinct[~np.isnan(distinct)].tolist()]
    return CategoryCodes(np.where(codes < len(levels), codes, -1).astype(np.int32), levels)
