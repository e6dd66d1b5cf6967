"""Fits a preparation (column selection, scaling, encoding and projection) with a single read of the input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, check_ranges
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, listing
from bigclust.core.profile import Profile
from bigclust.core.random import Seed
from bigclust.core.rows import profile_of
from bigclust.core.schema import InputSchema
from bigclust.core.source import Selection, Source
from bigclust.core.summary import sample
from bigclust.prepare.categories import Categories, fit_categories
from bigclust.prepare.choice import BESIDE_VECTOR, choose
from bigclust.prepare.column_weights import weights_by_position, with_weights_described
from bigclust.prepare.curve_columns import find_curves
from bigclust.prepare.curves import CurveSettings
from bigclust.prepare.judging import OCCASION, is_year_of_record
from bigclust.prepare.linear import Affine, fit_pca
from bigclust.prepare.markers import find_markers, with_observed_ranges
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Needs, Recipe
from bigclust.prepare.roles import Roles
from bigclust.prepare.scaling import fit_scaling, sampled_values

# The sample for detecting heavy tails has about this many cells, within these bounds on its rows. Both are heuristics.
_SAMPLE_CELLS = 2**21
_SAMPLE_ROWS = 2048, 2**17

FitStep = Callable[[Mapping[str, Any], Blocks], Affine]
"""Fits one of `Recipe.steps` on cached blocks."""


class Prepared(NamedTuple):
    """A fitted preparation, with the cached rows that it was fitted on."""

    preparation: Preparation
    raw: Blocks
    """The columns of `preparation.selection` before scaling and encoding, served from the cache."""
    profile: Profile
    """The column statistics of `raw`."""
    profile_after: Profile | None = None
    """The column statistics of the prepared rows. They are set once a method has been trained."""


def fit_preparation(
    engine: Engine,
    source: Source,
    roles: Roles,
    recipe: Recipe,
    needs: Needs,
    fit_step: FitStep,
    adjust: Callable[[Blocks], Blocks] = lambda blocks: blocks,
) -> Prepared:
    """Select the columns, cache them, and fit each step of `recipe`.

    `adjust` is applied to the blocks before they are cached, for example to attach sample weights.
    """
    read = read_columns(engine, source, roles, recipe, needs, adjust)
    scaled = scaled_columns(source, roles, read.preparation.selection, recipe, needs)
    return fit_steps(engine, read, scaled, recipe, needs, fit_step)


def read_columns(
    engine: Engine, source: Source, roles: Roles, recipe: Recipe, needs: Needs, adjust: Callable[[Blocks], Blocks]
) -> Prepared:
    """Select and cache the columns, and count their levels. The result's preparation has no steps yet."""
    curves, warnings = None, tuple[str, ...]()
    if recipe.curves is None:
        selection, left_out = choose(engine, source, roles, needs.chooser, needs.declared)
    else:
        needs.check_takes_curves()
        settings = CurveSettings.of(recipe.curves)
        source, selection, left_out, curves, warnings = find_curves(engine, source, roles, settings)
    if recipe.column_weights:
        needs.check_takes_weights(is_projected=bool(recipe.pca or recipe.steps))
        weights_by_position(recipe.column_weights, selection, left_out)  # This refuses a misspelt name before the read.
    adjusted = adjust(blocks := source.blocks(selection))
    needs.check_suits(blocks)
    cached = engine.cache(adjusted, name=(source, selection) if adjusted is blocks else None)
    if not (cached.profile.weight or selection.text):
        raise InputError(f"No row of {source.name} has both a value and a weight above zero.")
    # An estimator takes an array in memory as it is, as scikit-learn does. An xarray cube is read as its file would be.
    is_array = not (source.has_names or source.manifest() or (source.grid and source.grid.has_names))
    is_plain = cached.sparse or (needs.chooser != "judge" and is_array)

    def detects(name: str) -> bool:
        return not (is_plain or selection.lists or name in selection.ranked_items) and source.missing.detects(name)

    findings = find_markers(engine, cached, selection, source.schema, detects)
    schema, raw = findings.schema, findings.applied_to(cached, selection)
    profile = raw.known_profile or profile_of(engine, raw, "Profiling")
    categories = fit_categories(engine, cached)
    named = {*roles.columns, *roles.coordinates, *roles.categorical, *needs.declared.names}
    may_drop = needs.chooser == "judge" and source.has_names and not curves
    read = Prepared(Preparation(selection, source.has_names, None, tuple(categories), left_out=left_out), raw, profile)
    if may_drop:
        read = without_columns(read, _uninformative_columns(selection, profile, categories, named))
    selection, categories, profile = read.preparation.selection, list(read.preparation.categories), read.profile
    schema = with_observed_ranges(_with_null_words(schema, selection, categories, detects), selection, profile, detects)
    preparation = replace(
        read.preparation,
        selection=replace(selection, markers=selection.markers_in(schema)),
        schema=schema,
        curves=curves,
        notes=(*findings.notes, *(() if needs.chooser == "judge" else _embedding_notes(left_out))),
        warnings=(*findings.warnings, *warnings),
    )
    return read._replace(preparation=preparation)


def fit_steps(
    engine: Engine, read: Prepared, scaled: Array, recipe: Recipe, needs: Needs, fit_step: FitStep
) -> Prepared:
    """Fit each step of `recipe` to columns that have been read. `scaled` is a mask of the numeric ones to scale."""
    raw, profile, selection = read.raw, read.profile, read.preparation.selection
    if raw.sparse and (scaled.any() or recipe.pca or recipe.whiten or recipe.steps or read.preparation.curves):
        raise InputError("Scaling or projecting would make sparse rows dense. Only normalize can prepare them.")
    check_ranges(profile, selection.names, scaled)
    size = int(np.clip(_SAMPLE_CELLS // max(selection.width, 1), *_SAMPLE_ROWS))
    get_sample = partial(sample, engine, replace(raw, known_profile=profile), size, Seed(0).child("scaling"))
    scaling = fit_scaling(recipe.scale, profile, scaled, partial(sampled_values, get_sample)) if scaled.any() else None
    # The total variance of a one-hot encoding is at most the square of this, which matches a scaled numeric column.
    one_hot_value = 1.0
    if scaling and recipe.scale == "minmax":
        one_hot_value = float(np.sqrt(np.mean((profile.variance * scaling.scale**2)[scaled]))) or 1.0
    preparation = replace(
        read.preparation,
        scaling=scaling,
        one_hot_value=None if needs.takes_text else one_hot_value,
        treatments=treatments_of(read.preparation, scaled, scaling.heavy if scaling else (), recipe.scale, needs),
        verbatim=tuple(name for name in selection.text if name in needs.declared.names),
    )
    if recipe.column_weights:
        weights = weights_by_position(recipe.column_weights, selection, preparation.left_out)
        treatments = with_weights_described(preparation.treatments, weights, selection)
        preparation = replace(preparation, column_weights=weights, treatments=treatments)
    if curves := preparation.curves:
        treatments = dict.fromkeys(selection.numbers, curves.treatment)
        preparation = replace(preparation, affine=curves.orthonormalising(), treatments=treatments)
    fitters: list[Callable[[Blocks], Affine]] = [partial(fit_step, step) for step in recipe.steps]
    if recipe.pca or recipe.whiten:
        fitters.append(partial(fit_pca, engine, keep=recipe.pca, whiten=recipe.whiten))
    for fit in fitters:
        affine = fit(engine.cache(preparation.apply_all(raw), "Preparing"))
        preparation = replace(preparation, affine=preparation.affine.then(affine) if preparation.affine else affine)
    return Prepared(replace(preparation, normalize=recipe.normalize), raw, profile)


def _embedding_notes(left_out: Mapping[str, str]) -> list[str]:
    """Say which columns were left out beside an embedding, since an estimator otherwise takes every column."""
    names = [name for name, reason in left_out.items() if reason == BESIDE_VECTOR]
    advice = "Name them in bigclust.read(columns=...) to cluster by them too."
    return [f"These columns would swamp the vectors, and were left out: {listing(names)}. {advice}"] if names else []


def _with_null_words(
    schema: InputSchema, selection: Selection, categories: list[Categories], detects: Callable[[str], bool]
) -> InputSchema:
    """Treat the common spellings of a null as missing in later inputs, unless they were levels in training."""
    columns = {}
    for name, known in zip(selection.text, categories, strict=True):
        if detects(name):
            own, words = schema.columns[name], known.unseen_null_words()
            columns[name] = replace(own, missing_text=tuple(dict.fromkeys((*own.missing_text, *words))))
    return schema.with_columns(columns)


def scaled_columns(source: Source, roles: Roles, selection: Selection, recipe: Recipe, needs: Needs) -> Array:
    """Return a mask of the numeric columns to scale."""
    scale = "none" if recipe.curves is not None or (recipe.scale == "auto" and needs.keeps_units) else recipe.scale
    vectors = {column.name for column in source.columns if column.kind == "vector"}
    unscaled = {*roles.coordinates, *needs.declared.names, *selection.ranked_items}
    unscaled |= vectors if scale == "auto" else set()
    mask = [scale != "none" and name not in unscaled for name in selection.numbers]
    return np.repeat(np.array(mask, bool), selection.widths)


def _uninformative_columns(
    selection: Selection, profile: Profile, categories: list[Categories], named: set[str]
) -> dict[str, str]:
    """Return the constant and empty columns and any year of record, each with its reason. Some column always stays."""
    varies = profile.high > profile.low
    n_levels = {name: 1 + int(varies[span].any()) if profile.seen[span].any() else 0 for name, span in selection.spans}
    n_levels |= {name: len(column.levels) for name, column in zip(selection.text, categories, strict=True)}
    reasons = {0: "has no values", 1: "is constant"}
    constant = {name: reasons[count] for name, count in n_levels.items() if count in reasons and name not in named}
    ranges = ((name, profile.low[span.start], profile.high[span.start]) for name, span in selection.spans)
    years = {name: OCCASION for name, *ends in ranges if name not in named and is_year_of_record(name, *ends)}
    return next(found for found in (constant | years, constant, {}) if len(found) < len(n_levels))


def without_columns(read: Prepared, names: Mapping[str, str]) -> Prepared:
    """Drop columns, each of which is named with the reason, from a preparation that has no steps yet."""
    if not names:
        return read
    before, raw, profile, selection = read.preparation, read.raw, read.profile, read.preparation.selection
    is_kept = [name not in names for name in selection.numbers]
    columns = np.flatnonzero(np.repeat(is_kept, selection.widths))
    text = [position for position, name in enumerate(selection.text) if name not in names]
    numbers, widths = tuple(compress(selection.numbers, is_kept)), tuple(compress(selection.widths, is_kept))
    selection = replace(selection, numbers=numbers, widths=widths, text=tuple(selection.text[n] for n in text))
    profile = Profile(*(field[columns] if isinstance(field, np.ndarray) else field for field in profile))  # type: ignore[arg-type]
    narrowed = partial(keep_columns, columns, text)
    raw = raw.map(narrowed, width=selection.width, names=selection.names, text_names=selection.text)
    categories, left_out = tuple(before.categories[position] for position in text), {**before.left_out, **names}
    return Prepared(replace(before, selection=selection, categories=categories, left_out=left_out), raw, profile)


def keep_columns(columns: Array, text: list[int], block: Block) -> Block:
    """Keep the numeric `columns` and the `text` columns at these positions."""
    x = block.x if len(columns) == block.x.shape[1] else block.x.take(columns, axis=1)
    return block.with_x(x)._replace(text=tuple(block.text[position] for position in text))


def treatments_of(
    read: Preparation, scaled: Array, heavy: Sequence[int] | Array, scale: str, needs: Needs
) -> dict[str, str]:
    """Describe for the user how each column is prepared."""
    selection = read.selection
    treatments, heavy_tailed = {}, set(heavy)
    for name, span in selection.spans:
        how = "as it is" if not scaled[span.start] else "scaled to 0..1" if scale == "minmax" else "standardised"
        how = "heavy tail: asinh, standardised, clipped" if span.start in heavy_tailed else how
        width = span.stop - span.start
        if width > 1:
            how = f"{width:,} values, {how.replace('it is', 'they are')}"
        treatments[name] = f"rankings of {width:,} items" if name in selection.ranked_items else how
    treatments |= {name: column.treatment for name, column in zip(selection.text, read.categories, strict=True)}
    return treatments | {name: how for name, how in needs.declared.treatments.items() if name in treatments}
