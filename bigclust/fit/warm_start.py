"""What a warm start takes over from the earlier model: its roles and its preparation, with any new categories added."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Model
from bigclust.core.source import spelled_as_in
from bigclust.fit.dataset import Dataset
from bigclust.fit.drift import Snapshot
from bigclust.fit.fitted import Fitted
from bigclust.prepare.categories import fit_categories
from bigclust.prepare.column_weights import with_weights_described
from bigclust.prepare.fitting import Prepared
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Needs


def with_roles_of(dataset: Dataset, earlier: Preparation) -> Dataset:
    """Give an input the weight column of an earlier fit, and its classes if it has them, unless it names others."""
    roles, selection, names = dataset.roles, earlier.selection, dataset.source.names
    weight = roles.weight or tuple(filter(None, [selection.weight]))
    spelled = spelled_as_in(names, filter(None, [selection.known]))
    known = roles.known or tuple(name for name in spelled if name in names)
    return Dataset(dataset.source, replace(roles, weight=weight, known=known).bound_to(dataset.source))


def prepare_again(
    engine: Engine, dataset: Dataset, earlier: Preparation, needs: Needs, adjust: Callable[[Blocks], Blocks]
) -> Prepared:
    """Read and cache an input as an `earlier` preparation does."""
    source = dataset.source.read_as(earlier.schema)
    roles = with_roles_of(Dataset(source, dataset.roles), earlier).roles
    selection = replace(earlier.select(source, roles), known=next(iter(roles.known), None))
    if earlier.scaling:
        scaled = np.repeat(selection.numbers, selection.widths)[earlier.scaling.scale != 1]
        if names := set(roles.coordinates).intersection(scaled.tolist()):
            raise InputError(f"Column {min(names)!r} cannot become a coordinate: the model scales it. Fit afresh.")
    if earlier.column_weights is not None:
        needs.check_takes_weights(is_projected=earlier.affine is not None)
    needs.check_suits(blocks := source.blocks(selection))
    raw, schema = engine.cache(adjust(blocks)), earlier.schema.with_missing(source.missing).renamed(source.names)
    return Prepared(replace(earlier, selection=selection, schema=schema), raw, raw.profile)


def learn_levels(engine: Engine, prepared: Prepared, model: Model) -> tuple[Prepared, Model]:
    """Add the input's new levels to the preparation, and return the earlier `model` in the columns that result.

    A frequent new level gets a one-hot column of its own, unless a projection or the model fixes the columns.
    """
    before = prepared.preparation
    pairs = list(zip(before.categories, fit_categories(engine, prepared.raw), strict=True))
    wider = replace(before, categories=tuple(known.extended(found, may_widen=True) for known, found in pairs))
    if wider.width != before.width or before.affine:
        is_old = np.concatenate([np.ones(before.selection.width, bool), *_old_columns(before, wider)])
        if widened := None if before.affine else model.with_columns(np.flatnonzero(is_old), wider.width):
            model = widened
        else:
            wider = replace(before, categories=tuple(known.extended(found, may_widen=False) for known, found in pairs))
    counts = zip(before.selection.text, before.categories, wider.categories, strict=True)
    treatments = {name: new.treatment for name, old, new in counts if old is not new and name not in before.verbatim}
    if before.column_weights is not None:
        treatments = with_weights_described(treatments, before.column_weights, before.selection)
    return prepared._replace(preparation=replace(wider, treatments={**before.treatments, **treatments})), model


def carried_over(earlier: Fitted, preparation: Preparation) -> Snapshot:
    """Return the earlier training data's figures, for comparison with a refit's. The clusters do not compare."""
    assert earlier.training is not None
    pairs = zip(earlier.preparation.categories, preparation.categories, earlier.training.levels, strict=False)
    levels = tuple(
        np.insert(weights, old.n_frequent, np.zeros(new.n_frequent - old.n_frequent)) for old, new, weights in pairs
    )
    return replace(earlier.training, sizes=None, levels=levels)


def _old_columns(before: Preparation, after: Preparation) -> list[Array]:
    """For each text column, mark the one-hot columns that were there before. New ones precede that of rare levels."""
    marks = []
    for old, new in zip(before.categories, after.categories, strict=True):
        marks.append(is_old := np.arange(len(new.one_hot_levels)) < old.n_frequent)
        is_old[new.n_frequent :] = len(old.one_hot_levels) > old.n_frequent
    return marks
