"""The jobs of a model for each group. They label and publish as any job does, but describe groups and not clusters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.errors import listing
from bigclust.fit import drift
from bigclust.fit.by_group.training import train_by_group
from bigclust.fit.fitted import Fitted
from bigclust.fit.training import Trained
from bigclust.groups.model import FITTED, GroupedModel
from bigclust.groups.statistics import GroupCollector, GroupStatistics
from bigclust.pipeline.changes.account import Account
from bigclust.pipeline.changes.rows import RowKinds
from bigclust.pipeline.findings import preparation_record
from bigclust.pipeline.fit_job import FitJob
from bigclust.pipeline.group_files import group_centres_csv, groups_csv
from bigclust.pipeline.job import Job
from bigclust.pipeline.labelling import Labelled, Labeller
from bigclust.pipeline.predict_job import PredictJob
from bigclust.report.groups import render_groups

_NEW_GROUPS_NAMED = 100
_NOT_TALLIED = -1


class _GroupLabeller(Labeller):
    __slots__ = ()

    def collector(self, engine: Engine, raw: Blocks) -> GroupCollector:
        return GroupCollector.of(cast(GroupedModel, self.fitted.model))

    def describe(
        self, collector: GroupCollector, raw: Block, labels: Mapping[str, Array], kinds: Array
    ) -> tuple[GroupStatistics, dict[str, drift.Tally]]:
        """Drift is measured in the numeric columns of the rows that have a model, each from its own group's mean."""
        statistics, groups = collector.collect(raw, labels["cluster"])
        standardised = collector.standardising.apply(raw._replace(text=()), np.maximum(groups, 0))
        has_model = np.append(collector.model.table.status == FITTED, False)[groups]
        kinds = np.where(has_model, kinds, np.int8(_NOT_TALLIED))
        return statistics, self.tallies(standardised, {"cluster": labels["cluster"]}, kinds)


class _GroupedJob(Job):
    def _label(self, engine: Engine, raw: Blocks, labeller: Labeller, account: Account) -> Labelled:
        labelled = self._write_labels(engine, raw, _GroupLabeller(*labeller)._replace(profile=None), account)
        self.dataset.source.check_unchanged()
        return labelled

    def _drift(self, training: drift.Snapshot, fitted: Fitted, labelled: Labelled) -> dict[str, Any]:
        """Clusters of the same number have nothing in common from group to group, so their shares say nothing."""
        return super()._drift(replace(training, sizes=None), fitted, labelled)

    def _stage_model(self, fitted: Fitted, labelled: Labelled) -> None:
        model, statistics = _parts(fitted, labelled)
        self._progress.advance("Saving the model", 0, 0)
        fitted.save(folder := self.folder.stage / "model")
        (folder / "groups.csv").write(groups_csv(model))
        (folder / "centers.csv").write(group_centres_csv(fitted, model, self.dataset.source.columns, statistics))

    def _publish(
        self, fitted: Fitted, labelled: Labelled, facts: dict[str, Any], warnings: list[str]
    ) -> dict[str, Any]:
        model, statistics = _parts(fitted, labelled)
        new = statistics.new.take(np.argsort(-statistics.new.n_rows, kind="stable"))
        names = new.keys.take(np.arange(len(new.keys))[:_NEW_GROUPS_NAMED]).names()
        in_none = statistics.sizes[model.table.first_slots[:-1]]
        if names:
            warnings = [
                *warnings,
                f"Groups that the model has not seen, whose rows are labelled -1: {len(new.keys):,}, such as "
                f"{listing(names[:3])}. Fit again to give them models.",
            ]
        groups = {
            "by": list(model.by),
            **model.counts(),
            "n_new": len(new.keys),
            "new": names,
            "n_rows_in_new_groups": int(new.n_rows.sum()),
            "n_rows_in_unfitted_groups": int(in_none[model.table.status != FITTED].sum()),
            "n_rows_without_key": statistics.n_without_key,
        }
        record = {
            "method": fitted.method,
            "n_rows": statistics.n_rows,
            "n_clusters": model.n_in_use,
            "n_new_rows": statistics.n_rows,
            "n_unlabelled": statistics.n_rows - int(statistics.sizes.sum() - in_none.sum()),
            "n_rows_with_missing": statistics.n_with_missing,
            "groups": groups,
            **preparation_record(fitted.preparation, facts, warnings),
            **self._particulars(),
        }
        if self.backlog.reports:
            with self._timed("report"):
                (self.folder.stage / "report.html").write(render_groups(record, model, statistics.sizes))
        return self._swap_in(record, fitted, labelled, [])


class GroupedFitJob(_GroupedJob, FitJob):
    def _fit(self, engine: Engine, kinds: RowKinds) -> Trained:
        pipeline = self.pipeline
        assert pipeline.method is not None
        return train_by_group(engine, self.dataset, pipeline.method, pipeline.recipe, sweep=pipeline.sweep)

    def _size_warnings(self, fitted: Fitted, labelled: Labelled) -> list[str]:
        return []


class GroupedPredictJob(_GroupedJob, PredictJob):
    pass


def _parts(fitted: Fitted, labelled: Labelled) -> tuple[GroupedModel, GroupStatistics]:
    return cast(GroupedModel, fitted.model), cast(GroupStatistics, labelled.statistics)
