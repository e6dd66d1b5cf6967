"""The settings that stay fixed for the life of a stream. The sizes derived from them were tuned on the benchmarks."""

from dataclasses import dataclass

from bigclust.core.stored import stored


@stored("stream-settings")
@dataclass(frozen=True)
class StreamSettings:
    n_clusters: int
    summary_size: int
    half_life: float | None
    batch_size: int
    key: int
    """The key of the random seed."""
    dtype: str

    @property
    def n_monitored(self) -> int:
        """The fewest rows of each batch that are compared with the micro-clusters."""
        return max(16 * self.n_clusters, 1024)

    @property
    def n_micro_clusters(self) -> int:
        """One for each cluster, and some spare ones for groups of rows that may come to deserve a centre."""
        return self.n_clusters + self.n_clusters // 8 + 4

    @property
    def min_gain(self) -> float:
        """The share of the inertia that relocating a centre must save."""
        return min(0.1 / self.n_clusters, 0.002)

    def decay(self, n_rows: int) -> float:
        """Return the factor by which a weight decays over that many rows. It stays above 0."""
        return 0.5 ** min(n_rows / self.half_life, 100) if self.half_life else 1.0
