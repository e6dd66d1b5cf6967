"""The last pass of a job, which writes each block's labels and collects what the report and drift need."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.core.profile import Profile
from bigclust.core.rows import part
from bigclust.engine.lazy import store
from bigclust.fit.drift import Tally
from bigclust.fit.fitted import Fitted
from bigclust.fit.row_counts import counted
from bigclust.io.dataset_writing import create_zarr
from bigclust.io.label_maps import LabelMap
from bigclust.io.labels import NO_LABEL, LabelFile, LabelWriter
from bigclust.io.locations import Location
from bigclust.pipeline.changes.fingerprints import FingerprintFile, write_fingerprints
from bigclust.pipeline.changes.partitions import OTHERS, folder_of
from bigclust.pipeline.changes.rows import CORRECTED, NEW, REWRITTEN, RowKinds
from bigclust.pipeline.history import BESIDE_CORRECTIONS, CORRECTIONS
from bigclust.report.statistics import ClusterStatistics, StatisticsCollector


class Labelled(NamedTuple):
    """The result of labelling some rows."""

    statistics: ClusterStatistics
    files: list[LabelFile]
    fingerprints: list[FingerprintFile]
    tallies: dict[str, Tally]
    """The figures for drift, by group of rows."""
    n_by_kind: Array
    """The numbers of new, corrected and rewritten rows."""

    def merge(self, other: "Labelled") -> "Labelled":
        shared = {name: self.tallies[name].merge(own) for name, own in other.tallies.items() if name in self.tallies}
        return Labelled(
            self.statistics.merge(other.statistics),
            self.files + other.files,
            self.fingerprints + other.fingerprints,
            self.tallies | other.tallies | shared,
            self.n_by_kind + other.n_by_kind,
        )


class Labeller(NamedTuple):
    fitted: Fitted
    stage: Location
    writes_fingerprints: bool
    kinds: RowKinds = RowKinds()
    groups: Mapping[str, str] = {}
    """The name of the group in which each file's new rows are tallied, unless that is `OTHERS`."""
    profile: Profile | None = None
    """The profile of the training rows. If it is given, they are all tallied together."""
    n_described_columns: int = 0
    """How many columns the report will read that were not clustered."""
    kept: Sequence[str] = ()
    """The columns of `Block.ids` to copy under their own names. Only `ids` identify the rows."""
    ids: Sequence[str] = ()
    delta_token: str = ""
    folders_with_corrections: Collection[str] = ()
    label_map: LabelMap | None = None

    def label_all(self, engine: Engine, raw: Blocks, written: list[FingerprintFile] | None = None) -> Labelled:
        """Label the rows. Their fingerprints may have been `written` already."""
        if written is not None:
            return self._replace(writes_fingerprints=False).label_all(engine, raw)._replace(fingerprints=written)
        state = self, self.collector(engine, raw)
        labelled = engine.fold(raw, _label, Labelled.merge, state, "Writing labels")
        if self.profile is None:
            return labelled
        return labelled._replace(tallies={OTHERS: labelled.tallies[OTHERS]._replace(profile=self.profile)})

    def collector(self, engine: Engine, raw: Blocks) -> Any:
        return StatisticsCollector.of(self.fitted, raw, self.n_described_columns).with_room(engine)

    def describe(
        self, collector: Any, raw: Block, labels: Mapping[str, Array], kinds: Array
    ) -> tuple[Any, dict[str, Tally]]:
        """Return what the report needs of a block, and what drift does."""
        raw = only_ids(self.ids, raw)
        return collector.collect(raw, labels), self.tallies(self.fitted.described_rows(raw), labels, kinds)

    def write_zarr(self, engine: Engine, raw: Blocks) -> None:
        n_rows = (raw := counted(engine, raw)).starts[-1]
        chunks = (block_rows(4, n_rows),)
        array = create_zarr(self.stage / "labels.zarr", (n_rows,), chunks, np.int32, fill_value=NO_LABEL)
        store(raw, self.fitted.clusters, array, engine.plan.threads)

    def tallies(self, raw: Block, labels: Mapping[str, Array], kinds: Array) -> dict[str, Tally]:
        tally = partial(Tally.of, self.fitted.preparation, self.fitted.training, self.fitted.model.n_clusters)
        names = [self.groups.get(run.file, OTHERS) for run in raw.runs] or [OTHERS]
        if self.profile or (len(set(names)) == 1 and (kinds == NEW).all()):
            return {names[0]: tally(raw, labels, needs_profile=not self.profile)}
        distinct, numbers = np.unique(names, return_inverse=True)
        lengths = [len(run.rows) for run in raw.runs]
        numbers = np.where(kinds == NEW, numbers.repeat(lengths), -1)
        is_beside = np.repeat([folder_of(run.file) in self.folders_with_corrections for run in raw.runs], lengths)
        masks = {name: numbers == number for number, name in enumerate(distinct.tolist())}
        masks |= {CORRECTIONS: kinds == CORRECTED, BESIDE_CORRECTIONS: is_beside & (kinds == REWRITTEN)}
        tallies = {}
        for name, mask in masks.items():
            if len(rows := np.flatnonzero(mask)):
                own = {column: values[rows] for column, values in labels.items()}
                tallies[name] = tally(part(raw, rows), own)
        return tallies


def only_ids(ids: Sequence[str], raw: Block) -> Block:
    """Leave out the columns that were read only to be copied."""
    return raw if raw.ids is None else raw._replace(ids=raw.ids.select(ids) if ids else None)


def _label(state: tuple[Labeller, Any], raw: Block) -> Labelled:
    labeller, collector = state
    labels, kinds = labeller.fitted.label(raw), labeller.kinds.of(raw)
    files = LabelWriter(labeller.stage / "labels", labeller.kept, labeller.delta_token).write(raw, labels)
    if labeller.label_map:
        labeller.label_map.write(raw, labels["cluster"])
    statistics, tallies = labeller.describe(collector, raw, labels, kinds)
    return Labelled(
        statistics,
        files,
        write_fingerprints(labeller.stage, only_ids(labeller.ids, raw)) if labeller.writes_fingerprints else [],
        tallies,
        np.array([np.count_nonzero(kinds == kind) for kind in range(3)]),
    )
