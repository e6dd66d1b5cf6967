"""The last pass of a job: writes each block's labels, and gathers what the report and drift need."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.profile import Profile
from bigclust.fit.drift import Snapshot
from bigclust.fit.fitted import Fitted
from bigclust.io.files import Location
from bigclust.io.labels import LabelFile, write_labels
from bigclust.report.statistics import ClusterStatistics, StatisticsCollector


class Labelled(NamedTuple):
    statistics: ClusterStatistics
    files: list[LabelFile]
    distances: Array | None
    """Their sum in each cluster, where the model gives any."""
    profile: Profile | None

    def snapshot(self) -> Snapshot:
        statistics = self.statistics
        assert self.profile is not None
        return Snapshot.of(
            self.profile,
            float(statistics.weights.sum()),
            levels=tuple(weights.sum(axis=0) for weights in statistics.levels),
            n_new=statistics.n_new,
            sizes=statistics.counts,
            distances=None if self.distances is None else self.distances / np.maximum(statistics.counts, 1),
        )


def label_all(engine: Engine, raw: Blocks, fitted: Fitted, folder: Location, profile: Profile | None) -> Labelled:
    """`profile` is that of `raw`, if it is known already."""
    state = StatisticsCollector.of(fitted, raw), folder, profile is None
    labelled = engine.fold(raw, _label, _merge, state, "Writing labels")
    return labelled._replace(profile=profile or labelled.profile)


def _label(state: tuple[StatisticsCollector, Location, bool], raw: Block) -> Labelled:
    collector, folder, needs_profile = state
    labels, distances = collector.fitted.label(raw), None
    statistics = collector.collect(raw, labels)
    if "distance" in labels:
        sums = np.bincount(labels["cluster"] + 1, labels["distance"], len(statistics.counts))
        distances = np.nan_to_num(np.append(sums[1:], 0), posinf=0)
    return Labelled(
        statistics, write_labels(folder, raw, labels), distances, Profile.of(raw) if needs_profile else None
    )


def _merge(left: Labelled, right: Labelled) -> Labelled:
    return Labelled(
        statistics=left.statistics.merge(right.statistics),
        files=left.files + right.files,
        distances=None if left.distances is None else left.distances + right.distances,
        profile=left.profile and right.profile and left.profile.merge(right.profile),
    )
