"""Assigns a distribution to each column, and encodes blocks into the form that those distributions read."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, CategoryCodes
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, suggestion
from bigclust.core.source import ENDS
from bigclust.core.stored import stored
from bigclust.methods.mixture.distributions.base import MixtureColumn
from bigclust.methods.mixture.distributions.censored import CensoredGaussian
from bigclust.methods.mixture.distributions.discrete import Categorical, Ordinal
from bigclust.methods.mixture.distributions.plackett_luce import PlackettLuce
from bigclust.methods.mixture.distributions.poisson import Poisson
from bigclust.methods.mixture.distributions.von_mises import TimeOfDay, VonMises
from bigclust.methods.mixture.parsing import parse_levels, parse_number
from bigclust.prepare.categories import category_name

FAMILIES: dict[str, Any] = {
    "gaussian": CensoredGaussian,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "poisson": Poisson,
    "von_mises": VonMises,
    "time_of_day": TimeOfDay,
    "plackett_luce": PlackettLuce,
}

Declarations = Mapping[str, tuple[str, dict[str, Any]]]
"""The family, and its options, of each column for which the user gave one."""


def read_declarations(distributions: Any, uncertain: Collection[str]) -> Declarations:
    """Check the `distributions` setting, and return it in a uniform shape."""
    if distributions is not None and not isinstance(distributions, Mapping):
        raise InputError(f"distributions must map columns to types, as {{'visits': 'poisson'}}, not {distributions!r}.")
    declarations = {}
    for name, given in (distributions or {}).items():
        options = dict(given) if isinstance(given, Mapping) else {"type": given}
        check_choice(f"The type of column {name!r}", family := options.pop("type", None), FAMILIES)
        accepted = inspect.signature(FAMILIES[family].check).parameters.keys() - {"name", "options"}
        if unknown := options.keys() - accepted:
            hint = suggestion(min(unknown), accepted) if accepted else "It takes no options."
            raise InputError(f"Column {name!r} is {family}, which has no option {min(unknown)!r}. {hint}")
        FAMILIES[family].check(name, **options)
        if str(name) in uncertain and not FAMILIES[family].takes_uncertain:
            raise InputError(f"Column {name!r} is {family}, which cannot be uncertain.")
        declarations[str(name)] = family, options
    return declarations


@stored("mixture-layout", columns="fields")
@dataclass(frozen=True)
class MixtureSchema:
    """The columns of a mixture, with their families and their positions in an encoded block.

    An encoded block's `x` holds the prepared numbers, followed by those that were parsed from text. Its `text` holds
    the codes of each discrete column.
    """

    columns: tuple[MixtureColumn, ...]

    @staticmethod
    def of(blocks: Blocks, declarations: Declarations, uncertain: Collection[str]) -> "MixtureSchema":
        # An uncertain number arrives as two columns, which are named for the ends of its interval.
        lows, highs = ({f"{name}[{end}]": name for name in uncertain} for end in ENDS)
        numbers: Sequence[Any] = blocks.names or range(blocks.width)
        inputs = [(lows.get(name, name), False, source) for source, name in enumerate(numbers) if name not in highs]
        rankings = _ranking_columns(blocks, declarations)
        ranks = {f"{column.name}[{item}]" for column in rankings.values() for item in column.options["items"]}
        inputs += [(name, True, source) for source, name in enumerate(blocks.text_names)]
        columns, free_numbers, free_text = [], count(blocks.width), count()
        for name, is_text, source in inputs:
            if name in ranks:
                columns += [rankings[source]] if source in rankings else []
                continue
            family, options = declarations.get(str(name), ("categorical" if is_text else "gaussian", {}))
            is_uncertain, is_discrete = str(name) in uncertain, FAMILIES[family].is_discrete
            if is_uncertain and not (is_text if is_discrete else not is_text and numbers[source] in lows):
                raise InputError(
                    f"Column {name!r} cannot be uncertain: it is in an array, or is both {family} and categorical."
                )
            position = next(free_text) if is_discrete else next(free_numbers) if is_text else source
            columns.append(MixtureColumn(name, family, is_text, source, position, is_uncertain, options))
        names = [str(column.name) for column in columns]
        if absent := [name for name in (*declarations, *uncertain) if name not in names]:
            raise InputError(
                f"Column {absent[0]!r} is declared, but is not among those used. {suggestion(absent[0], names)}"
            )
        return MixtureSchema(tuple(columns))

    @cached_property
    def gaussian(self) -> list[MixtureColumn]:
        """The Gaussian columns with exact values, which share one multivariate distribution."""
        return [column for column in self.columns if column.family == "gaussian" and not column.uncertain]

    @cached_property
    def univariate(self) -> list[MixtureColumn]:
        """The other columns, each of which has a distribution of its own."""
        return [column for column in self.columns if column.family != "gaussian" or column.uncertain]

    def encode_all(self, engine: Engine, blocks: Blocks) -> Blocks:
        """Encode cached blocks. Converting between text and numbers is slow, so its result is cached too."""
        if all(column.is_text == FAMILIES[column.family].is_discrete for column in self.columns):
            return blocks.map(self.encode, known_profile=blocks.profile) if self.univariate else blocks
        names = [str(column.name) for column in self.univariate if FAMILIES[column.family].is_discrete]
        width, dtype = blocks.width + len(self._parsed), np.dtype(np.float64) if self._parsed else blocks.dtype
        return engine.cache(blocks.map(self.encode, width=width, dtype=dtype, names=None, text_names=names), "Parsing")

    def encode(self, block: Block) -> Block:
        """Encode a prepared block. Raises `InputError` for a cell that its column's distribution cannot take."""
        text, parsed = [], []
        for column in self._parsed:
            values, bad_row = parse_levels(block.text[column.source], parse_number)
            _refuse(column, block, bad_row)
            parsed.append(np.array([*values, np.nan])[block.text[column.source].codes])
        x = np.column_stack([block.x, *parsed]) if parsed else block.x
        for column in self.univariate:
            family = FAMILIES[column.family]
            if family.is_discrete:
                text.append(block.text[column.source] if column.is_text else _as_text(block.x[:, column.source]))
                if column.uncertain or column.options:
                    _refuse(column, block, parse_levels(text[-1], partial(family.check_cell, column=column))[1])
            else:
                ends = x[:, column.position : column.position + 1 + column.uncertain]
                if (is_invalid := family.is_invalid(ends) | (ends[:, :1] > ends[:, -1:])).any():
                    _refuse(column, block, int(is_invalid.any(axis=1).argmax()))
        has_missing = block.has_missing or any(np.isnan(values).any() for values in parsed)
        return block.with_x(x, has_missing=has_missing)._replace(text=tuple(text))

    @cached_property
    def _parsed(self) -> list[MixtureColumn]:
        """The columns that arrive as text but are modelled as numbers."""
        return [column for column in self.columns if column.is_text and not FAMILIES[column.family].is_discrete]


def _ranking_columns(blocks: Blocks, declarations: Declarations) -> dict[int, MixtureColumn]:
    """Return the rankings by their first positions. Each arrives as a column for each item, which is named for it."""
    found = {}
    for name, (family, _) in declarations.items():
        own = {n: other for n, other in enumerate(blocks.names or ()) if other.startswith(f"{name}[")}
        if FAMILIES[family].is_ranking and own:
            first, items = min(own), tuple(other[len(name) + 1 : -1] for other in own.values())
            found[first] = MixtureColumn(name, family, False, first, first, options={"items": items})
    return found


def _refuse(column: MixtureColumn, block: Block, row: int | None) -> None:
    """Raise an error that locates and quotes the invalid cell in `row`, unless that is None."""
    if row is None:
        return
    if column.is_text:
        cell = repr(block.text[column.source].levels[block.text[column.source].codes[row]])
    else:
        ends = list(map(category_name, block.x[row, column.source : column.source + 1 + column.uncertain].tolist()))
        cell = ends[0] if ends[0] == ends[-1] else f"[{' '.join(ends)}]"
    family = FAMILIES[column.family]
    undeclared = family.takes_uncertain and not column.uncertain and cell[1:].lstrip().startswith(("[", "{"))
    raise InputError(
        f"Column {column.name!r} of {block.locate(row)} is {cell}, but must be {family.expects}."
        + (" Intervals and sets need the column to be declared uncertain." if undeclared else "")
    )


def _as_text(values: Array) -> CategoryCodes:
    distinct, codes = np.unique(values, return_inverse=True)
    levels = [category_name(value) for value in distinct[~np.isnan(distinct)].tolist()]
    return CategoryCodes(np.where(codes < len(levels), codes, -1).astype(np.int32), levels)
