"""The last pass of a job, which writes each block's labels and collects what the report and drift need."""

from typing import NamedTuple

import numpy as np

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine
from bigclust.core.profile import Profile
from bigclust.fit.drift import Snapshot
from bigclust.fit.fitted import Fitted
from bigclust.io.labels import LabelFile, write_labels
from bigclust.io.locations import Location
from bigclust.report.statistics import ClusterStatistics, StatisticsCollector


class Labelled(NamedTuple):
    """The result of labelling some rows."""

    statistics: ClusterStatistics
    files: list[LabelFile]
    profile: Profile | None

    def merge(self, other: "Labelled") -> "Labelled":
        profile = self.profile and other.profile and self.profile.merge(other.profile)
        return Labelled(self.statistics.merge(other.statistics), self.files + other.files, profile)

    def snapshot(self) -> Snapshot:
        """Return the figures by which drift is measured."""
        statistics = self.statistics
        assert self.profile is not None
        return Snapshot.of(
            self.profile,
            float(statistics.weights.sum()),
            levels=tuple(weights.sum(axis=0) for weights in statistics.levels),
            n_new=statistics.n_new,
            sizes=statistics.counts,
            distances=statistics.distance_sums / np.maximum(statistics.counts, 1),
        )


def label_all(engine: Engine, raw: Blocks, fitted: Fitted, folder: Location, profile: Profile | None) -> Labelled:
    """Write the labels of `raw` to `folder`. The pass also computes the `profile` of `raw`, unless that is given."""
    state = StatisticsCollector.of(fitted, raw), folder, profile is None
    labelled = engine.fold(raw, _label, Labelled.merge, state, "Writing labels")
    return labelled._replace(profile=profile or labelled.profile)


def _label(state: tuple[StatisticsCollector, Location, bool], raw: Block) -> Labelled:
    collector, folder, needs_profile = state
    labels, profile = collector.fitted.label(raw), Profile.of(raw) if needs_profile else None
    return Labelled(collector.collect(raw, labels), write_labels(folder, raw, labels), profile)
