"""Takes an input through preparation and a method's training."""

import dataclasses
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from bigclust import registry
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.engine.dask_ml_steps import fit_step
from bigclust.fit.constraints import read_pairs
from bigclust.fit.dataset import Dataset, as_dataset, explaining_emptiness
from bigclust.fit.drift import Snapshot
from bigclust.fit.edge_lists import as_graph
from bigclust.fit.fitted import Fitted
from bigclust.fit.weights import with_weights
from bigclust.prepare.choice import Chooser
from bigclust.prepare.fitting import Needs, Prepared, Recipe, fit_preparation
from bigclust.prepare.roles import Roles
from bigclust.selection.search import choose_k
from bigclust.selection.sweep import Sweep, with_n_clusters

Adjust = Callable[[Engine, Blocks], Blocks]
"""Attaches to the raw blocks something that was given beside the input."""


def prepare(
    engine: Engine,
    dataset: Dataset,
    recipe: Recipe,
    needs: Needs,
    weights: Any = None,
    extra: Adjust | None = None,
) -> Prepared:
    def adjust(blocks: Blocks) -> Blocks:
        blocks = with_weights(engine, weights, blocks)
        return extra(engine, blocks) if extra else blocks

    with explaining_emptiness(dataset):
        return fit_preparation(engine, dataset.source, dataset.roles, recipe, needs, fit_step, adjust)


def needs_of(method: Method, chooser: Chooser) -> Needs:
    return Needs(
        chooser, method.keeps_units(), method.takes_text, method.declared(), "" if method.takes_sparse else method.name
    )


def train(
    engine: Engine,
    dataset: Dataset,
    method: Method,
    recipe: Recipe | None = None,
    weights: Any = None,
    adjust: Adjust | None = None,
    sweep: Sweep | None = None,
) -> tuple[Fitted, Prepared]:
    """Without a `recipe`, the columns are taken as they are, as an estimator takes them."""
    dataset = as_graph(engine, dataset, method)
    if dataset.roles.known and not method.takes_known:
        raise InputError(f"The {method.name} method cannot use known classes.")
    if reservation := method.reservation(dataset.source.n_rows):
        engine.reserve(*reservation)
    chooser: Chooser = "judge" if recipe else "numbers and text" if method.takes_text else "numbers"
    pairs = read_pairs(engine, method, dataset)
    prepared = prepare(engine, dataset, recipe or Recipe(scale="none"), needs_of(method, chooser), weights, adjust)
    blocks = engine.cache(prepared.preparation.apply_all(prepared.raw), "Preparing")
    seed = seed_of(method.random_state)
    ready = pairs.given_to(method, engine, prepared.raw) if pairs else method
    model, choice = choose_k(engine, blocks, ready, sweep, seed) if sweep else (ready.train(engine, blocks, seed), None)
    parameters = _parameters(with_n_clusters(method, choice.best_k) if choice else method)
    fitted = Fitted(method.name, parameters, prepared.preparation, model, choice, Snapshot.of(prepared.profile))
    return fitted, prepared._replace(profile_after=blocks.profile)


def refit(engine: Engine, dataset: Dataset, method: Any, earlier: Fitted) -> tuple[Fitted, Prepared]:
    """A warm start: with the earlier preparation, and by the method's `train_from`."""
    dataset = as_dataset(dataset, earlier.preparation)
    selection = earlier.preparation.select(dataset.source, dataset.roles)
    roles = dataclasses.replace(
        dataset.roles, weight=Roles.of(weight=selection.weight or earlier.preparation.selection.weight).weight
    )
    weight = next(iter(roles.bound_to(dataset.source).weight), None)
    selection = dataclasses.replace(selection, weight=weight, known=next(iter(roles.known), None))
    schema = earlier.preparation.schema.with_missing(dataset.source.missing).renamed(dataset.source.names)
    preparation = dataclasses.replace(earlier.preparation, selection=selection, schema=schema)
    needs_of(method, "judge").check_suits(raw := dataset.source.blocks(selection))
    raw = engine.cache(raw)
    blocks = engine.cache(preparation.apply_all(raw), "Preparing")
    model = method.train_from(engine, blocks, seed_of(method.random_state), earlier.model)
    fitted = Fitted(method.name, _parameters(method), preparation, model)
    return fitted, Prepared(preparation, raw, raw.profile, blocks.profile)


def seed_of(random_state: Any) -> Seed:
    """As in scikit-learn, None draws on NumPy's global generator."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return Seed(0).child(int(random_state))
    if random_state is None or isinstance(random_state, np.random.RandomState | np.random.Generator):
        return Seed(0).child((random_state or np.random).bytes(8).hex())
    raise InputError(f"random_state must be None, a whole number from 0, or a NumPy generator, not {random_state!r}.")


def _parameters(method: Method) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(registry.method_class(method.name))]  # type: ignore[arg-type]
    parameters = {name: getattr(method, name) for name in names}
    if not isinstance(method.random_state, Integral):
        parameters["random_state"] = None
    return parameters
