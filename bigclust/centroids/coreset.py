"""Coresets."""

from bigclust.core.blocks import BLOCK_BYTES, Blocks


def summary_size(blocks: Blocks, n_clusters: int) -> int:
    """Rows to search on: hundreds for each cluster, or as many as fill a block if that is fewer."""
    return max(min(max(512 * n_clusters, 2**15), BLOCK_BYTES // blocks.row_bytes, 2**18), 16 * n_clusters, 256)
