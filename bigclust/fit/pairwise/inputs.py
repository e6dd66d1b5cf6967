"""The two sides of work on pairs: their columns matched, and their rows made ready for a metric or a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.method import Declared
from bigclust.core.source import Selection
from bigclust.distances.base import PairwiseFunction
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.training import prepare
from bigclust.fit.weights import counted
from bigclust.prepare.choice import Chooser, choose
from bigclust.prepare.fitting import Needs, Recipe

_AS_THEY_ARE = [vars(Recipe(scale=scale)) for scale in ("auto", "none")]


@dataclass(frozen=True)
class PairwiseInputs:
    """Blocks whose lengths are known. Rows against themselves have one object on both sides."""

    measure: PairwiseFunction
    left: Blocks
    right: Blocks
    x: Dataset
    selection: Selection
    left_out: Mapping[str, str]

    @property
    def same(self) -> bool:
        return self.left is self.right

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.starts[-1], self.right.starts[-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the results."""
        return np.dtype(self.selection.dtype)

    def each(self, change: Any) -> "PairwiseInputs":
        left = change(self.left)
        return replace(self, left=left, right=left if self.same else change(self.right))

    def ready(self, engine: Engine, recipe: Recipe | None = None) -> "PairwiseInputs":
        """With the measure fitted and the rows embedded. Whatever must be learnt is learnt from both sides."""
        sides, rule = self, self.measure.basis.definition
        reshapes = recipe is not None and vars(recipe) not in _AS_THEY_ARE
        if reshapes and rule.takes_text:
            raise InputError(f"The metric {self.measure.basis.name!r} compares columns as they are. Do not scale them.")
        if not rule.takes_missing:
            sides = sides.each(lambda blocks: blocks.map(partial(_complete, blocks.names, blocks.text_names)))
        if reshapes or (self.selection.text and not rule.takes_text):
            # Naming the columns keeps those that are constant, which count in cosines.
            named = replace(self.x.roles, columns=self.selection.numbers + self.selection.text)
            dataset, needs = Dataset(self.x.source, named), Needs("numbers and text", keeps_units=True)
            both = sides._both()
            prepared = prepare(engine, dataset, recipe or Recipe(), needs, extra=lambda *_: both)
            sides = sides.each(prepared.preparation.apply_all)
        both = sides._both()
        measure = self.measure.fit(engine, engine.cache(both) if self.measure.basis.learns else both)
        return replace(sides.each(measure.embed_all), measure=measure)

    def _both(self) -> Blocks:
        left, right = self.left, self.right
        if self.same:
            return left
        parts, graphs = [*left.parts, *right.parts], left.graphs + right.graphs
        return replace(left, parts=parts, graphs=graphs, sparse=left.sparse or right.sparse)


def open_inputs(
    engine: Engine, x: Dataset, y: Dataset | None, measure: PairwiseFunction, *, judge: bool = False
) -> PairwiseInputs:
    """Reads metadata, and rows only where they must be counted. To `judge` is to leave out ids and the like."""
    rule = measure.basis.definition
    chooser: Chooser = "numbers and text" if rule.takes_text else "numbers"
    chooser = "judge" if judge and rule.takes_numbers else chooser
    roles = replace(x.roles, exclude=x.roles.exclude + x.roles.id + x.roles.known, id=(), known=())
    own, left_out = choose(engine, x.source, roles, chooser, Declared())
    if y is None:
        left = right = _counted(engine, x, own)
    else:
        theirs = _matching(engine, x, own, left_out, y, chooser)
        own = replace(own, dtype=max(own.dtype, theirs.dtype))
        left, right = _counted(engine, x, own), _counted(engine, y, replace(theirs, dtype=own.dtype))
    return PairwiseInputs(measure, left, right, x, own, left_out)


def _counted(engine: Engine, dataset: Dataset, selection: Selection) -> Blocks:
    with explaining_emptiness(dataset):
        blocks = counted(engine, dataset.source.blocks(selection))
    if not blocks.n_rows:
        raise InputError(dataset.source.why_empty())
    return blocks


def _matching(
    engine: Engine, x: Dataset, own: Selection, left_out: Mapping[str, str], y: Dataset, chooser: Chooser
) -> Selection:
    """Tables are matched by name, and Y follows the roles that X's columns have. Arrays are matched by position."""
    if not (x.source.has_names and y.source.has_names):
        theirs = choose(engine, y.source, y.roles, chooser, Declared())[0]
        if (theirs.width, len(theirs.text)) != (own.width, len(own.text)):
            raise InputError(f"X has {_columns(own)}, but Y has {_columns(theirs)}.")
        return replace(theirs, ids=(), known=None)
    names = own.numbers + own.text
    if missing := [name for name in names if name not in {column.name for column in y.source.columns}]:
        raise InputError(f"Y ({y.source.name}) lacks the column {listing(missing)}, which X has.")
    roles = replace(y.roles, exclude=(*y.roles.exclude, *left_out))
    roles = replace(roles, categorical=tuple(dict.fromkeys(y.roles.categorical + x.roles.categorical)))
    if (x.roles.columns or x.roles.coordinates) and not (roles.columns or roles.coordinates):
        roles = replace(roles, columns=names)
    theirs = choose(engine, y.source, roles, chooser, Declared())[0]
    kinds = [
        {*zip(side.numbers, side.widths, strict=True), *((name, 0) for name in side.text)} for side in (own, theirs)
    ]
    if odd := sorted({name for name, _ in kinds[0] ^ kinds[1]}):
        raise InputError(f"X and Y differ in the column {listing(odd)}. Name the columns to compare, or exclude it.")
    return replace(own, dtype=theirs.dtype, weight=theirs.weight)


def _columns(selection: Selection) -> str:
    return f"{selection.width:,} columns" + (f" and {len(selection.text):,} of text" if selection.text else "")


def _complete(names: list[str] | None, text_names: tuple[str, ...], block: Block) -> Block:
    """Distances over different columns cannot be compared, and some metrics cannot be taken at all."""
    places = [(name, np.flatnonzero(text.codes < 0)) for name, text in zip(text_names, block.text, strict=True)]
    if block.has_missing:
        rows, columns = np.nonzero(np.isnan(block.x))
        places += [(names[column] if names else column, rows) for column in columns[:1].tolist()]
    for name, rows in places:
        if len(rows):
            raise InputError(
                f"Column {name!r} of {block.locate(rows[0])} is missing (NaN). "
                "Filter such rows out, or use the metric 'gower' or 'nan_euclidean'."
            )
    return block
