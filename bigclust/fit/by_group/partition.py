"""The task that fits all the groups of one partition of the shuffle."""

from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.rows import as_block, as_blocks, part
from bigclust.engine.in_task import InTaskEngine, TooLargeForTaskError
from bigclust.fit.by_group.member import FATAL_ERRORS, MemberTrainer, reason_of
from bigclust.groups.exchange import Exchange, TrainingLabels
from bigclust.groups.model import FAILED, FITTED, TOO_SMALL, GroupTable, types_of, unlabelled
from bigclust.groups.outcome import PACKED, Outcome
from bigclust.groups.packing import pack
from bigclust.groups.scaling import GroupProfiles, GroupScaling
from bigclust.prepare.recipe import Recipe


class PartitionJob(NamedTuple):
    trainer: MemberTrainer
    exchange: Exchange
    n_rows: Array
    """The size of every group."""
    labels: TrainingLabels
    budget: int

    def run(self, partition: int) -> Outcome:
        return _PartitionFit(self, partition).run()


class _PartitionFit:
    """The rows are sorted by group, and a group is known by its position in the partition."""

    def __init__(self, job: PartitionJob, partition: int) -> None:
        self._job, self._trainer, self._partition = job, job.trainer, partition
        groups, selection = job.exchange.groups(partition), job.trainer.read.selection
        self._outcome = Outcome(groups.start, GroupTable.blank(job.n_rows[groups], selection.width))
        self._labels: dict[str, Array] = {}
        self._packed: list[Array] = []
        self._n_words = 0

        # A large group is not read here, but it still needs its empty place in the batch.
        self._is_large = self._outcome.table.n_rows[0] > job.exchange.most_rows
        n_rows = self._outcome.table.n_rows * (not self._is_large)
        self._bounds = np.append(0, n_rows.cumsum())
        self._groups = np.arange(len(groups), dtype=np.int32).repeat(n_rows)
        self._block = Block(np.empty((0, selection.width), selection.dtype))
        if not self._is_large:
            (self._block, self._positions), self._places = job.exchange.gather(partition, self._bounds)

    def run(self) -> Outcome:
        outcome, block, table = self._outcome, self._block, self._outcome.table
        profiles = GroupProfiles.of(block, self._bounds)
        table.mean[:], table.deviation[:] = profiles.means, profiles.deviations
        n_usable = np.add.reduceat(np.append(block.usable_mass() > 0, False), self._bounds[:-1], dtype=np.int64)
        is_pending = n_usable >= self._trainer.min_rows
        is_batched = self._fit_batch(profiles, is_pending)
        if self._is_large:
            outcome.deferred.append(outcome.first)
            return outcome
        for own in np.flatnonzero(~is_pending).tolist():
            outcome.refuse(outcome.first + own, TOO_SMALL, self._trainer.too_small(n_usable[own]))
        for own in np.flatnonzero(is_pending & ~is_batched).tolist():
            self._fit_one(own)
        self._store()
        return outcome

    def _fit_batch(self, profiles: GroupProfiles, is_pending: Array) -> Array:
        """Scale and fit at once all the groups that allow it, and return a mask of those."""
        trainer, outcome, table, block = self._trainer, self._outcome, self._outcome.table, self._block
        batch_trainer = None if trainer.sweep or trainer.read.selection.text else trainer.method.batch_trainer()
        if not batch_trainer or vars(trainer.recipe) != vars(Recipe(trainer.recipe.scale)):
            return np.zeros_like(is_pending)
        wanted = is_pending & batch_trainer.suits(table.n_rows, block.x.shape[1])
        outcome.scaling = GroupScaling.fit(trainer.recipe.scale, block, self._bounds, profiles, trainer.scaled)
        prepared = outcome.scaling.apply(block, self._groups)
        outcome.batch = batch = batch_trainer.train(prepared, self._bounds, wanted, trainer.seed)
        table.n_ids[wanted], table.inertia[wanted] = batch_trainer.n_clusters, batch.inertia[wanted]
        table.n_clusters[:] = np.count_nonzero(batch.weights, axis=1)
        for own in np.flatnonzero(wanted & ~batch.converged).tolist():
            outcome.record(outcome.first + own, batch.model(own), batch.weights[own])
        rows = slice(None) if wanted.all() else np.flatnonzero(wanted[self._groups])
        self._keep(rows, batch.label(part(prepared, rows), self._groups[rows]))
        return wanted

    def _fit_one(self, own: int) -> None:
        outcome, rows, selection = self._outcome, slice(*self._bounds[own : own + 2]), self._trainer.read.selection
        block = part(self._block, rows)
        block = block._replace(has_missing=as_block(block.x).has_missing, start=0)
        raw = replace(as_blocks(block), names=selection.names, text_names=selection.text)
        try:
            with closing(InTaskEngine(self._job.budget)) as engine:
                member = self._trainer.train(engine, raw)
            labels, words = member.for_training_rows().label(block), pack(member)
        except TooLargeForTaskError:
            outcome.deferred.append(outcome.first + own)
        except FATAL_ERRORS:
            raise
        except Exception as error:
            outcome.refuse(outcome.first + own, FAILED, reason_of(error))
        else:
            outcome.record(outcome.first + own, member.model, np.bincount(labels["cluster"] + 1)[1:])
            outcome.table.span[own] = self._n_words, self._n_words + len(words)
            self._packed.append(words)
            self._n_words += len(words)
            self._keep(rows, labels)

    def _keep(self, rows: Any, labels: dict[str, Array]) -> None:
        for name, kind in types_of(labels).items():
            if name not in self._labels:
                self._labels |= unlabelled({name: kind}, self._block.n_rows)
            self._labels[name][rows] = labels[name]

    def _store(self) -> None:
        outcome, labels = self._outcome, self._job.labels
        if self._packed:
            labels.store.put((PACKED, self._partition), {"words": np.concatenate(self._packed)})
        is_labelled = outcome.table.status == FITTED
        is_labelled[np.array(outcome.deferred, int) - outcome.first] = False
        if is_labelled.any():
            unsorted = {name: values.take(self._places) for name, values in self._labels.items()}
            outcome.entries.append(labels.put(("labels", self._partition), self._positions, unsorted))
            outcome.label_types = types_of(self._labels)
