"""The driver of a fit by group: it reads once, shuffles once, and fits small groups in tasks and large ones itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, Part
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError
from bigclust.core.memory import MemoryPlan, task_size
from bigclust.core.method import Method
from bigclust.distances.precomputed import is_precomputed
from bigclust.fit.by_group.member import FATAL_ERRORS, MemberTrainer, reason_of
from bigclust.fit.by_group.partition import PartitionJob
from bigclust.fit.dataset import Dataset, explaining_emptiness
from bigclust.fit.fitted import Fitted
from bigclust.fit.geography import with_column_order
from bigclust.fit.training import Trained, check_known, needs_of, parameters_of, seed_of
from bigclust.fit.weights import with_weights
from bigclust.groups.exchange import Exchange, LabelEntry, Rows, TrainingLabels, count_keys, rows_by_block
from bigclust.groups.keys import KeyCounts
from bigclust.groups.model import FAILED, FITTED, TOO_SMALL, Member, types_of
from bigclust.groups.outcome import Outcome, combined
from bigclust.io.settings import plain
from bigclust.prepare.column_weights import weights_by_position, with_weights_described
from bigclust.prepare.fitting import Prepared, read_columns, scaled_columns, treatments_of
from bigclust.prepare.judging import DESCRIBED
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Recipe
from bigclust.selection.sweep import Sweep

_BYTES_PER_GROUP, _LABEL_BYTES = 200, 24  # Both are generous estimates.
# In each column, a group has its moments and scaling, and each cluster its centre and sums. All get copied.
_VALUES_PER_COLUMN, _VALUES_PER_CENTRE = 16, 6


class _Room(NamedTuple):
    """Refuses too many groups while they are counted, since the keys of an id column could fill the memory."""

    plan: MemoryPlan
    task_bytes: int
    group_bytes: int

    def checked(self, counts: KeyCounts) -> KeyCounts:
        n_groups = len(counts.keys)
        self.plan.require(self.task_bytes + n_groups * self.group_bytes, f"the models of {n_groups:,} or more groups")
        return counts

    def merge(self, left: KeyCounts, right: KeyCounts) -> KeyCounts:
        return self.checked(left + right)


def check_by_group(method: Method, recipe: Recipe | None) -> None:
    """Raise for settings that cannot be applied to each group."""
    if method.takes_graph() or is_precomputed(getattr(method, "metric", None)):
        raise InputError("by cannot be combined with precomputed distances or a graph, whose columns are all the rows.")
    if any(getattr(method, name, None) is not None for name in ("must_link", "cannot_link", "connectivity")):
        raise InputError("by cannot be combined with must_link, cannot_link or connectivity, which span the groups.")
    if recipe and recipe.steps:
        raise InputError("by cannot be combined with prepare.steps. Each group can have its own scale and pca.")


def train_by_group(
    engine: Engine,
    dataset: Dataset,
    method: Method,
    recipe: Recipe | None = None,
    weights: Any = None,
    sweep: Sweep | None = None,
) -> Trained:
    """Do as `train` does for each group of `dataset.roles.by`. The columns are chosen once, for all the groups."""
    if isinstance(wanted := recipe or dataset.prepare, Preparation):
        raise InputError("Each group is prepared by its own rows, so give a Prepare that has not been fitted.")
    check_by_group(method, wanted)
    check_known(dataset, method)
    trainer, read = _read(engine, dataset, method, wanted, weights, sweep)
    raw, by = read.raw, dataset.roles.by
    group_bytes = _BYTES_PER_GROUP + 8 * raw.width * (_VALUES_PER_COLUMN + _VALUES_PER_CENTRE * trainer.n_wanted)
    room = _Room(engine.plan, task_size(raw.starts[-1] * raw.row_bytes), group_bytes)
    counts = room.checked(engine.fold(raw, count_keys, room.merge, by, "Counting the groups"))
    if not len(counts.keys):
        raise InputError(f"Every row of {dataset.source.name} lacks a value in {' or '.join(map(repr, by))}.")
    counts = counts.take(counts.keys.order())
    engine.reserve(len(counts.keys) * group_bytes, "the models of the groups")

    exchange = Exchange.of(engine, raw, by, counts)
    store = engine.new_store(raw.starts[-1] * (_LABEL_BYTES + (0 if method.batch_trainer() else raw.row_bytes)))
    labels = TrainingLabels(store, np.array(exchange.shuffled.starts))
    job = PartitionJob(trainer, exchange, counts.n_rows, labels, engine.plan.budget)
    outcomes = engine.map(job.run, range(len(exchange.firsts) - 1), "Fitting the groups", [store])
    large = dict(_fit_deferred(engine, job, raw, by, counts, outcomes))

    n_keyless = raw.starts[-1] - int(counts.n_rows.sum())
    model = combined(outcomes, large, labels, by, counts.keys, trainer.n_wanted, n_keyless)
    if FITTED not in model.table.status:
        largest = int(counts.n_rows.argmax())
        [name], reason = counts.keys.take(np.array([largest])).names(), model.notes[largest]
        raise InputError(f"None of the {len(counts.keys):,} groups could be fitted. The largest is {name!r}. {reason}")
    parameters = parameters_of(with_column_order(method, trainer.read)) | (sweep.record(method) if sweep else {})
    shared = replace(trainer.read, curves=None)  # Each group's own preparation fits the curves.
    fitted = Fitted(method.name, parameters, shared, model, filters=plain(dataset.source.filters))
    return Trained(fitted, read._replace(preparation=shared), dataset)


def _read(
    engine: Engine, dataset: Dataset, method: Method, given: Recipe | None, weights: Any, sweep: Sweep | None
) -> tuple[MemberTrainer, Prepared]:
    source, roles, recipe = dataset.source, dataset.roles, given or Recipe(scale="none")
    needs = needs_of(method, judges=bool(given))
    with explaining_emptiness(dataset):
        read = read_columns(engine, source, roles, recipe, needs, partial(_dense_with_weights, engine, weights))
    selection = read.preparation.selection
    scaled = scaled_columns(source, roles, selection, recipe, needs)
    treatments = treatments_of(read.preparation, scaled, (), recipe.scale, needs)
    treatments |= dict.fromkeys(set(selection.text) - needs.declared.names, "categories")
    if curves := read.preparation.curves:
        treatments = dict.fromkeys(selection.numbers, curves.treatment)
    left_out = {name: why.removesuffix(f", and {DESCRIBED}") for name, why in read.preparation.left_out.items()}
    if recipe.column_weights:
        column_weights = weights_by_position(recipe.column_weights, selection, left_out)
        treatments = with_weights_described(treatments, column_weights, selection)
    shared = replace(read.preparation, categories=(), verbatim=selection.text, treatments=treatments, left_out=left_out)
    with_column_order(method, shared)  # This raises once for a fault that every group would have.
    return MemberTrainer(method, recipe, needs, sweep, seed_of(method.random_state), shared, scaled), read


def _dense_with_weights(engine: Engine, weights: Any, blocks: Blocks) -> Blocks:
    if blocks.sparse:
        raise InputError("by cannot be combined with sparse input.")
    return with_weights(engine, weights, blocks)


def _fit_deferred(
    engine: Engine, job: PartitionJob, raw: Blocks, by: Sequence[str], counts: KeyCounts, outcomes: list[Outcome]
) -> Iterator[tuple[int, Member]]:
    """Fit the large groups one after another, each on the whole engine."""
    if not (deferred := [(group, outcome) for outcome in outcomes for group in outcome.deferred]):
        return
    spread = rows_by_block(engine, raw, by, counts.keys.take(np.array([group for group, _ in deferred])))
    for (group, outcome), own in zip(deferred, spread, strict=True):
        runs = list(job.exchange.runs(group, own))
        lazy = [Part(partial(_blocks_of, load), len(rows)) for rows, load in runs]
        blocks = Blocks(lazy, raw.width, raw.dtype, names=raw.names, text_names=raw.text_names)
        if member := _fit_large(engine, job.trainer, engine.cache(blocks, "Reading a large group"), group, outcome):
            label = partial(_label_run, member.for_training_rows(), job.labels, group)
            entries, types, sizes = zip(*engine.map(label, runs, "Labelling a group", [job.labels.store]), strict=True)
            outcome.record(group, member.model, np.sum(sizes, axis=0))
            outcome.entries += entries
            outcome.label_types |= types[0]
            yield group, member


def _fit_large(engine: Engine, trainer: MemberTrainer, raw: Blocks, group: int, outcome: Outcome) -> Member | None:
    profile, own = raw.profile, group - outcome.first
    outcome.table.mean[own] = np.where(profile.seen > 0, profile.mean, np.nan)
    outcome.table.deviation[own] = np.sqrt(profile.variance) * (profile.high > profile.low)
    if profile.n_usable < trainer.min_rows:
        outcome.refuse(group, TOO_SMALL, trainer.too_small(profile.n_usable))
        return None
    try:
        return trainer.train(engine, raw)
    except FATAL_ERRORS:
        raise
    except Exception as error:
        outcome.refuse(group, FAILED, reason_of(error))
        return None


def _blocks_of(load: Callable[[], Rows]) -> list[Block]:
    return [load().block]


def _label_run(
    member: Member, labels: TrainingLabels, group: int, run: tuple[range, Callable[[], Rows]]
) -> tuple[LabelEntry, dict[str, str], Array]:
    start, rows = run[0].start, run[1]()
    found = member.label(rows.block._replace(start=start))
    sizes = np.bincount(found["cluster"] + 1, minlength=member.model.n_clusters + 1)[1:]
    return labels.put((f"labels-{group}", start), rows.positions, found), types_of(found), sizes
