"""The one driver of fits and refits, which takes an input through preparation and a method's training."""

import dataclasses
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bigclust import registry
from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.distances.metrics import compares_ranks, scale_invariant_metric
from bigclust.distances.precomputed import is_precomputed
from bigclust.engine.dask_ml_steps import fit_step
from bigclust.engine.lazy import alongside
from bigclust.fit.constraints import read_pairs
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.drift import Snapshot
from bigclust.fit.edge_lists import as_graph, with_nodes
from bigclust.fit.fitted import Fitted
from bigclust.fit.geography import is_geographic, with_column_order
from bigclust.fit.warm_start import learn_levels, prepare_again
from bigclust.fit.weights import with_weights
from bigclust.io.settings import plain, redacted
from bigclust.prepare.choice import Chooser
from bigclust.prepare.fitting import Prepared, fit_preparation
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Needs, Recipe
from bigclust.selection.search import choose_k
from bigclust.selection.sweep import Sweep, with_n_clusters

Adjust = Callable[[Engine, Blocks], Blocks]
"""Attaches to the raw blocks something that was given beside the input."""


class Trained(NamedTuple):
    """A fitted model, with the rows that it was fitted on."""

    fitted: Fitted
    prepared: Prepared
    dataset: Dataset
    """The input whose rows were clustered. For an edge list, that is the matrix of its nodes."""


def prepare(
    engine: Engine,
    dataset: Dataset,
    recipe: Recipe | Preparation,
    needs: Needs,
    weights: Any = None,
    extra: Adjust | None = None,
) -> Prepared:
    """Read and cache an input, and fit a preparation by `recipe`, unless that is a fitted one already."""

    def adjust(blocks: Blocks) -> Blocks:
        blocks = with_weights(engine, weights, blocks)
        return extra(engine, blocks) if extra else blocks

    with explaining_emptiness(dataset):
        if isinstance(recipe, Preparation):
            return prepare_again(engine, dataset, recipe, needs, adjust)
        return fit_preparation(engine, dataset.source, dataset.roles, recipe, needs, fit_step, adjust)


def needs_of(method: Method, *, judges: bool) -> Needs:
    """Return what `method` requires of a preparation. Unless that `judges` the columns, it takes them all."""
    chooser: Chooser = "judge" if judges else "numbers and text" if method.takes_text else "numbers"
    metric = getattr(method, "metric", None)
    declared = method.declared()._replace(
        compares_ranks=compares_ranks(metric), compares_shapes=metric == "correlation"
    )
    keeps_units = method.keeps_units() or is_geographic(method) or declared.correlates
    refuses_sparse = "" if method.takes_sparse else method.name
    return Needs(chooser, keeps_units, method.takes_text, declared, refuses_sparse, _ignores_scale(method))


def _ignores_scale(method: Method) -> str:
    """Name whatever makes the method's result independent of the columns' scales."""
    if method.takes_graph() or is_precomputed(metric := getattr(method, "metric", None)):
        return "a fit to precomputed distances"
    return f"the {method.name} method" if method.is_scale_invariant() else scale_invariant_metric(metric)


def train(
    engine: Engine,
    dataset: Dataset,
    method: Method,
    recipe: Recipe | None = None,
    weights: Any = None,
    adjust: Adjust | None = None,
    sweep: Sweep | None = None,
    earlier: Fitted | None = None,
    unseen: Callable[[Block], Block] | None = None,
) -> Trained:
    """Fit a method to an input.

    Without a `recipe` here or in the dataset, the columns are taken as they are. With an `earlier` model this is a warm
    start, which keeps that model's preparation. `unseen` then selects the rows to learn from in each block.
    """
    wanted, origin = recipe or dataset.prepare, dataset.origin
    dataset = as_graph(engine, dataset, method)
    check_known(dataset, method)
    reserve_for(engine, method, sweep, dataset.source.n_rows)
    needs = needs_of(method, judges=bool(wanted))
    pairs = read_pairs(engine, method, dataset)
    preparation = earlier.preparation if earlier else wanted or Recipe(scale="none")
    prepared = prepare(engine, dataset, preparation, needs, weights, adjust)
    if earlier:
        prepared, start = learn_levels(engine, prepared, earlier.model)
    method, prepared, blocks = ready_to_train(engine, method, prepared)
    seed, choice = seed_of(method.random_state), None
    ready = pairs.given_to(method, engine, prepared.raw) if pairs else method
    if earlier:
        model = start.with_own(ready.train_from(engine, blocks.map(unseen) if unseen else blocks, seed, start.own))
    elif sweep:
        model, choice = choose_k(engine, blocks, ready, sweep, seed)
    else:
        model = ready.train(engine, blocks, seed)
    parameters = parameters_of(with_n_clusters(method, choice.best_k) if choice else method)
    filters = plain(dataset.source.filters)
    fitted = Fitted(method.name, parameters, prepared.preparation, model, choice, None, filters, origin)
    if not fitted.is_large_graph:
        fitted = dataclasses.replace(fitted, training=Snapshot.of(prepared.profile))
    if dataset.nodes is not None:
        prepared = prepared._replace(raw=alongside(prepared.raw, dataset.nodes, with_nodes))
    return Trained(fitted, prepared._replace(profile_after=blocks.profile), dataset)


def reserve_for(engine: Engine, method: Method, sweep: Sweep | None, n_rows: int | None) -> None:
    """Reserve the memory that the method holds between passes, at the largest k that is sure to be tried."""
    largest = with_n_clusters(method, sweep.largest_known_k) if sweep else method
    if reservation := largest.reservation(n_rows):
        engine.reserve(*reservation)


def check_known(dataset: Dataset, method: Method) -> None:
    if dataset.roles.known and not method.takes_known:
        raise InputError(f"The {method.name} method cannot use known classes.")


def ready_to_train(engine: Engine, method: Method, prepared: Prepared) -> tuple[Method, Prepared, Blocks]:
    """Return the method with its columns' order, the raw blocks cut to suit it, and the prepared blocks, cached."""
    method = with_column_order(method, prepared.preparation)
    as_codes = method.takes_codes()
    prepared = prepared._replace(raw=prepared.preparation.sized(prepared.raw, as_codes))
    return method, prepared, engine.cache(prepared.preparation.apply_all(prepared.raw, as_codes), "Preparing")


def seed_of(random_state: Any) -> Seed:
    """Turn a `random_state` into a seed. As in scikit-learn, None draws on NumPy's global generator."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return Seed(0).child(int(random_state))
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return Seed(0).child((random_state or np.random).bytes(8).hex())
    raise InputError(f"random_state must be None, a whole number from 0, or a NumPy generator, not {random_state!r}.")


def parameters_of(method: Method) -> dict[str, Any]:
    """Return the method's parameters as they are saved, without secrets or a generator."""
    names = [field.name for field in dataclasses.fields(registry.method_class(method.name))]  # type: ignore[arg-type]
    parameters = {name: redacted(getattr(method, name)) for name in names}
    if not isinstance(method.random_state, Integral):
        parameters["random_state"] = None
    return parameters
