"""Chooses between KD-trees and brute force, and partitions the rows to suit."""

from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.distances.metrics import Metric
from bigclust.graph.radius.brute_force import BruteForceSearch, TextSearch
from bigclust.graph.radius.cost import relative_cost_of_trees, report_cost
from bigclust.graph.radius.kd_tree import KDTreeSearch, suits_kd_tree
from bigclust.graph.radius.partitioning import Partitioning, by_cells, by_location, by_position
from bigclust.graph.radius.search import MetricSearch

# These were chosen, or tuned on timings.
_WIDEST_FOR_TREES, _WIDEST_UNDER_OTHER_METRICS = 64, 32
_WIDEST_THAT_TREES_PRUNE = 7
_MOST_BRUTE_FORCE_ROWS = 2**14
_FEWEST_ROWS_TO_TIME, _FEWEST_PAIRS_IN_TREES = 20_000, 10**11


def plan_search(
    engine: Engine, blocks: Blocks, eps: float, metric: Metric, algorithm: str = "auto"
) -> tuple[MetricSearch, Partitioning]:
    """Return the search for cached blocks under a fitted metric. The user is told if it may take quadratic time."""
    n_rows, trees = blocks.profile.n_rows, KDTreeSearch(eps, metric)
    brute_force = brute_force_search(blocks, eps, metric)
    uses_trees, share = _choose(engine, blocks, trees, algorithm)
    if share * n_rows**2 >= (_FEWEST_ROWS_TO_TIME**2 if share == 1 else _FEWEST_PAIRS_IN_TREES):
        report_cost(engine, blocks, brute_force, share)
    if uses_trees:
        return trees, by_location(engine, blocks, trees, partition_rows(blocks))
    most = min(partition_rows(blocks), _MOST_BRUTE_FORCE_ROWS)
    if metric.euclidean and not blocks.sparse and n_rows > most:
        return brute_force, by_cells(engine, blocks, brute_force, most)
    return brute_force, by_position(n_rows, most)


def brute_force_search(blocks: Blocks, eps: float, metric: Metric) -> BruteForceSearch:
    return (TextSearch if blocks.text_names else BruteForceSearch)(eps, metric)


def partition_rows(blocks: Blocks) -> int:
    """Return the most rows in a partition. Two partitions take the room of one block."""
    return block_rows(2 * blocks.widened_row_bytes, blocks.profile.n_rows)


def _choose(engine: Engine, blocks: Blocks, trees: KDTreeSearch, algorithm: str) -> tuple[bool, float]:
    """Return whether to use the trees, and the expected time as a share of that to compare all pairs."""
    if blocks.sparse or algorithm == "brute" or not suits_kd_tree(trees.metric):
        return False, 1
    if blocks.width <= _WIDEST_THAT_TREES_PRUNE:
        return True, 0
    if algorithm != "auto" or not trees.metric.euclidean:
        return algorithm != "auto" or blocks.width <= _WIDEST_UNDER_OTHER_METRICS, 1
    cost = relative_cost_of_trees(engine, blocks, trees) if blocks.width <= _WIDEST_FOR_TREES else 1
    return cost < 1, min(cost, 1)
