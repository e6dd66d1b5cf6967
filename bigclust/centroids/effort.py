"""The three levels of effort, which trade the time of a k-means fit against its inertia."""

from typing import NamedTuple

_WIDE, _MAX_EXTRA_WORK, _AMPLE_ROWS = 128, 4, 2**20  # All were tuned on the benchmarks.


class Effort(NamedTuple):
    """The values were tuned on benchmarks/many_clusters.py and benchmarks/quality.py."""

    min_gain: float
    """Lloyd steps stop once one saves less than this many times `tol`, as a share of the inertia."""
    persistence: float
    """The factor on the number of failed breaths that local search puts up with."""
    min_gain_after_growth: float
    """Replaces `min_gain` where there are enough clusters to grow them. The remaining fields apply only there."""
    rows_per_cluster: int
    """The size of the sample that is searched, if the input is much larger."""
    growth_rate: float
    """The most by which one round multiplies the number of clusters."""
    swap_rounds: int
    """The number of rounds of merging and splitting once all the clusters exist."""
    steps_per_round: int
    max_missed: float
    """Once the candidates leave this share of the inertia unsaved, a step compares all far rows with all centres."""
    neighbour_steps: float
    """If finding each centre's neighbours exactly would cost more than so many steps, only its relatives are tried."""

    def for_growing(self, n_clusters: int, width: int) -> "Effort":
        """Search narrow rows for longer. Their steps are cheap, and each carries a change only to adjacent clusters."""
        extra = min(max(_WIDE / width, 1), _MAX_EXTRA_WORK)
        rows = min(round(self.rows_per_cluster * extra), max(self.rows_per_cluster, _AMPLE_ROWS // n_clusters))
        return self._replace(
            min_gain=self.min_gain_after_growth / extra**3,
            rows_per_cluster=rows,
            swap_rounds=round(self.swap_rounds * extra),
            steps_per_round=round(self.steps_per_round * extra**0.5),
        )


EFFORTS = {
    "fast": Effort(10, 0, 1000, 64, 1.6, 0, 1, 0.15, 0.5),
    "balanced": Effort(0.2, 1, 40, 256, 1.6, 2, 2, 0.04, 3),
    "thorough": Effort(0.02, 3, 1, 1024, 1.3, 16, 3, 0.004, 30),
}
