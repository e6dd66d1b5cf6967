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
from bigclust.report.tally import Tallier, Tally


class Labelled(NamedTuple):
    tally: Tally
    files: list[LabelFile]
    distances: Array | None
    """Their sum in each cluster, where the model gives any."""
    profile: Profile | None

    def snapshot(self) -> Snapshot:
        tally = self.tally
        assert self.profile is not None
        return Snapshot.of(
            self.profile,
            float(tally.weights.sum()),
            levels=tuple(weights.sum(axis=0) for weights in tally.levels),
            n_new=tally.n_new,
            sizes=tally.counts,
            distances=None if self.distances is None else self.distances / np.maximum(tally.counts, 1),
        )


def label_all(engine: Engine, raw: Blocks, fitted: Fitted, folder: Location, profile: Profile | None) -> Labelled:
    """`profile` is that of `raw`, if it is known already."""
    state = Tallier.of(fitted, raw), folder, profile is None
    labelled = engine.fold(raw, _label, _merge, state, "Writing labels")
    return labelled._replace(profile=profile or labelled.profile)


def _label(state: tuple[Tallier, Location, bool], raw: Block) -> Labelled:
    tallier, folder, needs_profile = state
    labels, distances = tallier.fitted.label(raw), None
    tally = tallier.tally(raw, labels)
    if "distance" in labels:
        sums = np.bincount(labels["cluster"] + 1, labels["distance"], len(tally.counts))
        distances = np.nan_to_num(np.append(sums[1:], 0), posinf=0)
    return Labelled(tally, write_labels(folder, raw, labels), distances, Profile.of(raw) if needs_profile else None)


def _merge(left: Labelled, right: Labelled) -> Labelled:
    return Labelled(
        tally=left.tally.merge(right.tally),
        files=left.files + right.files,
        distances=None if left.distances is None else left.distances + right.distances,
        profile=left.profile and right.profile and left.profile.merge(right.profile),
    )
