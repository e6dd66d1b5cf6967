"""The job that fits a model, afresh or from a warm start, and labels all the rows."""

import platform
from dataclasses import replace
from typing import Any

import numpy as np

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.fit.fitted import Fitted
from bigclust.fit.id_matching import EarlierModel, match_ids
from bigclust.fit.row_counts import counted
from bigclust.fit.training import Trained, train
from bigclust.fit.warm_start import carried_over, with_roles_of
from bigclust.io.checksums import digest
from bigclust.pipeline.changes.account import Account
from bigclust.pipeline.changes.partitions import OTHERS
from bigclust.pipeline.changes.rows import RowKinds
from bigclust.pipeline.commands import choice_record
from bigclust.pipeline.findings import column_notes, size_warnings, warnings_of
from bigclust.pipeline.job import Job, library_versions
from bigclust.pipeline.kept_columns import blocks_with_kept
from bigclust.pipeline.labelling import Labelled, Labeller
from bigclust.pipeline.moves import MOVES_FILE, moves_csv, moves_note, moves_record
from bigclust.store.checkpoints import checkpointing


class FitJob(Job):
    def _work(self, engine: Engine) -> dict[str, Any]:
        earlier, account = self._saved, Account()
        if earlier and self._is_incremental:
            account = self._compare(engine, earlier.blocks(with_roles_of(self.dataset, earlier.preparation)))
        matched = self.backlog.matched
        if matched and not (self.pipeline.method and self.pipeline.method.takes_graph()):
            EarlierModel(matched, self.dataset)  # If it cannot label this input, that need not cost a fit.
        with self._timed("fit"):
            fitted, prepared, clustered = self._train(engine, account.kinds)
        for note in *column_notes(fitted.preparation), *fitted.preparation.notes:
            engine.progress.tell(note)
        if self.pipeline.sql:
            self.pipeline.sql.query(fitted)  # A model that cannot be exported need not cost a labelling pass.
        facts: dict[str, Any] = {}
        if matched:
            fitted, facts["matched_ids"] = self._match(engine, fitted, prepared.raw, EarlierModel(matched, clustered))
        labeller = Labeller(fitted.for_training_rows(), self.folder.stage, self._is_incremental, account.kinds)
        raw = prepared.raw
        if kept := self.backlog.kept_columns:  # They are read only now, so that training never has to cache them.
            raw = blocks_with_kept(with_roles_of(self.dataset, fitted.preparation), fitted, kept)
            raw, labeller = counted(engine, raw), labeller._replace(kinds=account.kinds._replace(mixed={}))
        profile = None if fitted.is_large_graph else prepared.profile
        labelled = self._label(engine, raw, labeller._replace(profile=profile), account)
        fitted = replace(fitted, training=labelled.tallies[OTHERS].snapshot())
        self._stage_model(fitted, labelled)
        facts |= fitted.model.facts()
        if fitted.choice:
            facts["choice"] = choice_record(fitted.choice, self.pipeline)
        if earlier and earlier.training:
            facts["drift"] = self._drift(carried_over(earlier, fitted.preparation), fitted, labelled)
        warnings = warnings_of(fitted, prepared) + self._size_warnings(fitted, labelled)
        return self._publish(fitted, labelled, facts, warnings)

    def _match(self, engine: Engine, fitted: Fitted, raw: Blocks, earlier: EarlierModel) -> tuple[Fitted, Any]:
        """Return the model with matched ids, and what run.json says of them."""
        with self._timed("match"):
            ids, moves = match_ids(engine, fitted.for_training_rows(), raw, earlier)
        (self.folder.stage / MOVES_FILE).write(moves_csv(moves))
        for note in *earlier.notes(), moves_note(record := moves_record(moves)):
            engine.progress.tell(note)
        return fitted.with_ids(ids), record

    def _size_warnings(self, fitted: Fitted, labelled: Labelled) -> list[str]:
        return size_warnings(labelled.statistics, fitted.model)

    def _train(self, engine: Engine, kinds: RowKinds) -> Trained:
        # Another processor's rounding could send the driver down another path than the checkpoint's.
        machine = library_versions(), platform.machine(), np.show_config("dicts")["SIMD Extensions"]
        identity = digest([self.backlog.fingerprint, machine, self._saved and self._saved.digest()])
        with checkpointing(engine, self.folder.checkpoints, identity):
            return self._fit(engine, kinds)

    def _fit(self, engine: Engine, kinds: RowKinds) -> Trained:
        method, recipe, sweep = self.pipeline.method, self.pipeline.recipe, self.pipeline.sweep
        assert method is not None
        unseen = kinds.new_rows if self._is_incremental else None
        return train(engine, self.dataset, method, recipe, sweep=sweep, earlier=self._saved, unseen=unseen)
