"""Chooses between KD-trees and brute force, and partitions the rows to suit."""

from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.distances.metrics import Metric
from bigclust.graph.radius.brute_force import BruteForceSearch, TextSearch
from bigclust.graph.radius.cost import report_cost, tree_is_faster
from bigclust.graph.radius.kd_tree import KDTreeSearch, suits_kd_tree
from bigclust.graph.radius.partitioning import Partitioning, by_location, by_position
from bigclust.graph.radius.search import MetricSearch

# These were chosen, or tuned on timings.
_WIDEST_FOR_TREES = 32
_WIDEST_THAT_TREES_PRUNE = 7
_MOST_BRUTE_FORCE_ROWS = 2**14
_FEWEST_ROWS_TO_TIME = 20_000


def plan_search(
    engine: Engine, blocks: Blocks, eps: float, metric: Metric, algorithm: str = "auto"
) -> tuple[MetricSearch, Partitioning]:
    """Return the search for cached blocks under a fitted metric. The user is told if it may take quadratic time."""
    n_rows, trees = blocks.profile.n_rows, KDTreeSearch(eps, metric)
    brute_force = brute_force_search(blocks, eps, metric)
    uses_trees = _uses_trees(engine, blocks, trees, algorithm)
    was_estimated = algorithm == "auto" and metric.euclidean
    may_prune = uses_trees and (was_estimated or blocks.width <= _WIDEST_THAT_TREES_PRUNE)
    if n_rows >= _FEWEST_ROWS_TO_TIME and not may_prune:
        report_cost(engine, blocks, brute_force)
    if uses_trees:
        return trees, by_location(engine, blocks, trees, partition_rows(blocks))
    return brute_force, by_position(n_rows, min(partition_rows(blocks), _MOST_BRUTE_FORCE_ROWS))


def brute_force_search(blocks: Blocks, eps: float, metric: Metric) -> BruteForceSearch:
    return (TextSearch if blocks.text_names else BruteForceSearch)(eps, metric)


def partition_rows(blocks: Blocks) -> int:
    """Return the most rows in a partition. Two partitions take the room of one block."""
    return block_rows(2 * blocks.widened_row_bytes, blocks.profile.n_rows)


def _uses_trees(engine: Engine, blocks: Blocks, trees: KDTreeSearch, algorithm: str) -> bool:
    if blocks.sparse or algorithm == "brute" or not suits_kd_tree(trees.metric):
        return False
    if algorithm != "auto" or blocks.width <= _WIDEST_THAT_TREES_PRUNE:
        return True
    if blocks.width > _WIDEST_FOR_TREES:
        return False
    return not trees.metric.euclidean or tree_is_faster(engine, blocks, trees)
