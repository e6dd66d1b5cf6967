"""The ids under which a model's clusters are shown, where these are not the model's own numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigclust.core.block import Array
from bigclust.core.stored import stored


@stored("cluster-ids")
@dataclass(frozen=True)
class ClusterIds:
    values: Array
    """The id of each of the model's clusters, as int32."""
    count: int
    """How many ids this model and the earlier ones have used."""

    def of(self, clusters: Any) -> Any:
        """Return the ids of some clusters. -1 stays -1."""
        return np.append(self.values, np.int32(-1))[clusters]

    def table(self, values: Array, vacant: Any, axis: int = 0) -> Array:
        """Index by id an array that has an entry for each cluster along `axis`. An unused id is `vacant`."""
        table = np.full((*values.shape[:axis], self.count, *values.shape[axis + 1 :]), vacant, values.dtype)
        np.moveaxis(table, axis, 0)[self.values] = np.moveaxis(values, axis, 0)
        return table

    def extended(self, n_clusters: int) -> "ClusterIds":
        """Give unused ids to the further clusters of a model that now has `n_clusters`."""
        added = np.arange(self.count, self.count + n_clusters - len(self.values), dtype=np.int32)
        return ClusterIds(np.append(self.values, added), self.count + len(added))
