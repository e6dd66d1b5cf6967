"""Coresets: weighted rows, few enough for the driver, on which any centres cost about what they cost on all rows."""

from bigclust.centroids.kmeans_parallel import importance_round
from bigclust.centroids.lloyd import InMemoryLloyd
from bigclust.centroids.seeding import imputed_rows, quick_centres
from bigclust.core.block import Block
from bigclust.core.blocks import BLOCK_BYTES, Blocks
from bigclust.core.engine import Engine
from bigclust.core.random import Seed
from bigclust.core.summary import sample

_PILOT_STEPS = 3  # A heuristic. The result hardly depends on it.


def summary_size(blocks: Blocks, n_clusters: int) -> int:
    """Return how many rows to search on: by a heuristic, hundreds for each cluster, or one block if that is fewer."""
    return max(min(max(512 * n_clusters, 2**15), BLOCK_BYTES // blocks.row_bytes, 2**18), 16 * n_clusters, 256)


def build_coreset(engine: Engine, blocks: Blocks, size: int, n_centres: int, seed: Seed) -> Block:
    """Draw about `size` rows of cached blocks by importance sampling (Bachem et al. 2018), or all if they are fewer.

    First `n_centres` rough centres are fitted to a uniform sample. Half of the coreset is then drawn by squared
    distance from those, which finds the small, far clusters that a uniform sample misses.
    """
    if blocks.profile.n_usable <= size:
        return sample(engine, blocks, size, seed.child("sample"))
    pilot = imputed_rows(sample(engine, blocks, size // 4, seed.child("sample")), blocks.profile.mean)
    centres = quick_centres(pilot, n_centres, seed.child("rough").generator())
    centres = InMemoryLloyd(engine, pilot, n_centres).converge(centres, _PILOT_STEPS).centres
    return importance_round(engine, blocks, centres, size, seed.child("coreset"))
