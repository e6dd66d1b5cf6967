"""The profile of the clusters, which the page, run.json and `Clusterer.profile` all show."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.report.contrasts import Contrasts, contrasts_of
from bigclust.report.descriptions import describe
from bigclust.report.samples import ClusterSamples
from bigclust.report.verdict.judgement import evidence_from
from bigclust.report.verdict.wording import Verdict


@dataclass(frozen=True)
class ClusterProfile(ClusterSamples):
    """What sets each cluster apart from the other rows, in the input's own units."""

    k_is_default: bool = False

    @cached_property
    def verdict(self) -> Verdict:
        has_centres = self.fitted.model.defining_centres() is not None
        return Verdict(
            evidence_from(self), int(np.count_nonzero(self.statistics.sizes)), has_centres, self.k_is_default
        )

    @cached_property
    def contrasts(self) -> Contrasts:
        return contrasts_of(self)

    @cached_property
    def descriptions(self) -> list[str]:
        return [describe(self, self.contrasts, position) for position in range(len(self.clusters))]

    def record(self) -> dict[str, str]:
        """Return the descriptions by cluster, for run.json."""
        return dict(zip(map(str, self.clusters), self.descriptions, strict=True))

    def frame(self) -> Any:
        """Return a DataFrame with a row for each cluster. Its `attrs["whole"]` holds the values of all rows."""
        import pandas as pd

        features, values, overall, *_ = self.contrasts
        table: dict[str, Any] = {
            "n_rows": self.statistics.counts[self.clusters],
            "share": self.shares,
            "description": self.descriptions,
            "typical_rows": self.typical,
        }
        reserved, whole = {"cluster", *table}, {}
        for feature, column, value in zip(features, values.T, overall.tolist(), strict=True):
            name = feature.column + {"level": f"={feature.level}", "missing": " missing"}.get(feature.kind, "")
            name = f"input_{name}" if name in reserved else name
            table[name] = pd.to_datetime(column, unit="s") if feature.kind == "date" else column
            whole[name] = pd.to_datetime(value, unit="s") if feature.kind == "date" else value
        frame = pd.DataFrame(table, pd.Index(self.clusters, name="cluster"))
        frame.attrs["whole"] = whole
        return frame
