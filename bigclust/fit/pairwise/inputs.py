"""Opens the two inputs of a pairwise computation, matches their columns and prepares their rows."""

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
from bigclust.core.rows import profile_of
from bigclust.core.source import ARRAY, Selection
from bigclust.distances.base import PairwiseFunction
from bigclust.distances.kernel_functions import base_metric
from bigclust.distances.metrics import Metric, scale_invariant_metric
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.row_counts import counted
from bigclust.fit.training import prepare
from bigclust.prepare.choice import Chooser, choose
from bigclust.prepare.markers import find_markers
from bigclust.prepare.rankings import sorted_items
from bigclust.prepare.recipe import Needs, Recipe

_UNSCALED_RECIPES = [vars(Recipe(scale=scale)) for scale in ("auto", "none")]


@dataclass(frozen=True)
class PairwiseInputs:
    """The blocks of X and Y, with known lengths. If X is compared with itself, `left` and `right` are one object."""

    function: PairwiseFunction
    left: Blocks
    right: Blocks
    x: Dataset
    selection: Selection
    left_out: Mapping[str, str]
    """The columns that were not chosen, each with the reason."""
    in_memory: bool
    y: Dataset | None

    @property
    def metric(self) -> Metric:
        """The function itself if it is a metric, and otherwise the metric that the kernel is based on."""
        return base_metric(self.function)

    @property
    def same(self) -> bool:
        return self.left is self.right

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.starts[-1], self.right.starts[-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the distances."""
        return np.dtype(self.selection.dtype)

    def map(self, function: Any) -> "PairwiseInputs":
        """Apply `function` to the blocks of each side, and only once if the sides are the same."""
        left = function(self.left)
        return replace(self, left=left, right=left if self.same else function(self.right))

    def prepared(self, engine: Engine, recipe: Recipe | None = None) -> "PairwiseInputs":
        """Scale and encode the rows, fit the function and embed the rows. Anything learnt comes from both sides."""
        inputs, definition = self, self.metric.definition
        transforms = recipe is not None and vars(recipe) not in _UNSCALED_RECIPES
        if recipe and recipe.curves is not None:
            raise InputError("To compare curves, first write them to Zarr with `bigclust convert --curves`.")
        if transforms and definition.takes_text:
            raise InputError(f"The metric {self.metric.name!r} compares columns as they are. Do not scale them.")
        if not definition.takes_missing:
            inputs = inputs.map(lambda blocks: blocks.map(partial(_check_complete, blocks.names, blocks.text_names)))
        if transforms or (self.selection.text and not definition.takes_text):
            # Naming the columns keeps the constant ones, which matter to cosines.
            named = replace(self.x.roles, columns=self.selection.numbers + self.selection.text)
            needs = Needs("numbers and text", keeps_units=True, ignores_scale=scale_invariant_metric(self.metric.name))
            dataset, both = Dataset(self.x.source, named), inputs._concatenated()
            prepared = prepare(engine, dataset, recipe or Recipe(), needs, extra=lambda *_: both)
            inputs = inputs.map(prepared.preparation.apply_all)
        both = inputs._concatenated()
        function = self.function.fit(engine, engine.cache(both) if self.metric.learns else both)
        return replace(inputs.map(function.embed_all), function=function)

    def _concatenated(self) -> Blocks:
        left, right = self.left, self.right
        if self.same:
            return left
        parts, graphs = [*left.parts, *right.parts], left.graphs + right.graphs
        return replace(left, parts=parts, graphs=graphs, sparse=left.sparse or right.sparse)


def open_inputs(
    engine: Engine, x: Dataset, y: Dataset | None, function: PairwiseFunction, *, judge: bool = False
) -> PairwiseInputs:
    """Choose and match the columns of X and Y. Rows are read only if they must be counted.

    With `judge`, columns that look like ids or are otherwise useless are left out, and markers are detected.
    """
    definition = base_metric(function).definition
    chooser: Chooser = "numbers and text" if definition.takes_text else "numbers"
    chooser = "judge" if judge and definition.takes_numbers else chooser
    roles = replace(x.roles, exclude=x.roles.exclude + x.roles.id + x.roles.known, id=(), known=())
    declared = Declared(compares_ranks=definition.compares_ranks)
    own, left_out = choose(engine, x.source, roles, chooser, declared)
    left_out = {name: "is an id" if name in x.roles.id else why for name, why in left_out.items()}
    if y is None:
        left = right = _blocks(engine, x, own, judge)
    elif own.rankings:
        own, theirs = _with_shared_items(engine, own, y, declared)
        left, right = _blocks(engine, x, own, False), _blocks(engine, y, theirs, False)
    else:
        theirs = _matching_selection(engine, x, own, left_out, y, chooser)
        own = replace(own, dtype=max(own.dtype, theirs.dtype))
        left, right = _blocks(engine, x, own, judge), _blocks(engine, y, replace(theirs, dtype=own.dtype), judge)
    return PairwiseInputs(function, left, right, x, own, left_out, in_memory(x, y), y)


def in_memory(x: Dataset, y: Dataset | None) -> bool:
    return x.source.in_memory and (y is None or y.source.in_memory)


def _blocks(engine: Engine, dataset: Dataset, selection: Selection, finds_markers: bool) -> Blocks:
    with explaining_emptiness(dataset):
        blocks = counted(engine, dataset.source.blocks(selection))
    if not blocks.n_rows:
        raise InputError(dataset.source.why_empty())
    if not finds_markers or blocks.sparse:
        return blocks
    profiled = replace(blocks, known_profile=profile_of(engine, blocks, "Profiling"))
    found = find_markers(engine, profiled, selection, dataset.source.schema, dataset.source.missing.detects)
    for note in *found.notes, *(f"Warning: {warning}" for warning in found.warnings):
        engine.progress.tell(note)
    return found.applied_to(blocks, selection)


def _matching_selection(
    engine: Engine, x: Dataset, own: Selection, left_out: Mapping[str, str], y: Dataset, chooser: Chooser
) -> Selection:
    """Select the columns of Y. Tables are matched by name, with X's column roles, and arrays by position."""
    names = own.numbers + own.text
    has_same_names = names != (ARRAY,) and set(names) <= set(y.source.names)
    if not (has_same_names or (x.source.has_names and y.source.has_names)):
        theirs = choose(engine, y.source, y.roles, chooser, Declared())[0]
        if (theirs.width, len(theirs.text)) != (own.width, len(own.text)):
            raise InputError(f"X has {_describe_columns(own)}, but Y has {_describe_columns(theirs)}.")
        return replace(theirs, ids=(), known=None)
    if missing := [name for name in names if name not in y.source.names]:
        raise InputError(f"Y ({y.source.name}) lacks the column {listing(missing)}, which X has.")
    roles = replace(y.roles, exclude=(*y.roles.exclude, *left_out))
    roles = replace(roles, categorical=tuple(dict.fromkeys(y.roles.categorical + x.roles.categorical)))
    if (x.roles.columns or x.roles.coordinates) and not (roles.columns or roles.coordinates):
        roles = replace(roles, columns=names)
    theirs = choose(engine, y.source, roles, chooser, Declared())[0]
    kinds = [
        {*zip(side.numbers, side.widths, strict=True), *((name, 0) for name in side.text)} for side in (own, theirs)
    ]
    if different := sorted({name for name, _ in kinds[0] ^ kinds[1]}):
        raise InputError(
            f"X and Y differ in the column {listing(different)}. Name the columns to compare, or exclude it."
        )
    return replace(own, dtype=theirs.dtype, weight=theirs.weight, markers=own.markers_in(y.source.schema))


def _with_shared_items(engine: Engine, own: Selection, y: Dataset, declared: Declared) -> tuple[Selection, ...]:
    """Return the selections of X's column of rankings and of Y's, over the items that either of them names."""
    roles = replace(y.roles, columns=own.numbers) if own.numbers[0] in y.source.names else y.roles
    theirs = replace(choose(engine, y.source, roles, "numbers", declared)[0], ids=(), known=None)
    if not theirs.rankings:
        raise InputError(f"X has a column of rankings, but Y has {_describe_columns(theirs)} of numbers.")
    items = sorted_items({*own.rankings[0][1], *theirs.rankings[0][1]})
    return tuple(replace(side, widths=(len(items),), rankings=((side.numbers[0], items),)) for side in (own, theirs))


def _describe_columns(selection: Selection) -> str:
    return f"{selection.width:,} columns" + (f" and {len(selection.text):,} of text" if selection.text else "")


def _check_complete(names: list[str] | None, text_names: tuple[str, ...], block: Block) -> Block:
    """Refuse missing values, because distances over different columns would not be comparable."""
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
