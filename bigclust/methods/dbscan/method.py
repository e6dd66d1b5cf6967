"""The settings of DBSCAN, and the choice of its radius search."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from bigclust.core.block import Matrix
from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.distances.metrics import Metric, resolve
from bigclust.methods.dbscan.brute_force import BruteForceSearch
from bigclust.methods.dbscan.cost import report_cost, tree_is_faster
from bigclust.methods.dbscan.k_distance import k_distances, knee
from bigclust.methods.dbscan.kd_tree import KDTreeSearch, suits_kd_tree
from bigclust.methods.dbscan.model import DBSCANModel
from bigclust.methods.dbscan.partitioning import by_location, by_position
from bigclust.methods.dbscan.passes import run_passes
from bigclust.methods.dbscan.precomputed import PrecomputedSearch, distances_of_edges
from bigclust.methods.dbscan.radius_search import RadiusSearch

_ALGORITHMS = "auto", "kd_tree", "ball_tree", "brute"
_USUAL_SAMPLES = 5  # The default of scikit-learn.
# The rest were chosen, or tuned on timings.
_WIDEST_FOR_TREES = 32
_WIDEST_THAT_TREES_PRUNE = 7
_MOST_BRUTE_FORCE_ROWS = 2**14
_FEWEST_ROWS_TO_TIME = 20_000


@dataclass(eq=False, repr=False)
class DBSCANParameters:
    """The parameters of `bigclust.DBSCAN`, which describes them."""

    eps: Any = "auto"
    _: KW_ONLY
    min_samples: int | None = None
    metric: Any = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    algorithm: str = "auto"
    p: float | None = None
    random_state: Any = 0


class DBSCANMethod(DBSCANParameters, Method):
    name: ClassVar[str] = "dbscan"
    takes_sparse: ClassVar[bool] = True

    def check(self) -> None:
        if not self._is_auto:
            check_number("eps (or else 'auto')", self.eps, strictly=True)
        if self.min_samples is not None:
            check_count("min_samples", self.min_samples)
        check_choice("algorithm", self.algorithm, _ALGORITHMS)
        if self.metric == "precomputed":
            if self._is_auto:
                raise InputError("With metric='precomputed', give eps as a number.")
        elif not suits_kd_tree(self._metric()) and self.algorithm.endswith("tree"):
            raise InputError(f"A KD-tree cannot search by the metric {self.metric!r}. Use algorithm='auto'.")

    def keeps_units(self) -> bool:
        return not self._is_auto or bool(self.metric_params)

    def takes_graph(self) -> bool:
        return self.metric == "precomputed"

    def graph_of(self, engine: Engine, edges: Blocks) -> Matrix:
        return distances_of_edges(engine, edges, self.eps)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> DBSCANModel:
        n_rows, row_bytes = blocks.profile.n_rows, blocks.widened_row_bytes
        partition_rows = block_rows(2 * row_bytes, n_rows)
        # With eps="auto", a fixed count would break the sparse edges of large clusters into thousands of small ones.
        scaled = round(blocks.profile.weight ** (1 / 3)) if self._is_auto else 0
        min_samples = self.min_samples or max(_USUAL_SAMPLES, scaled)
        if self.metric == "precomputed":
            if blocks.width != n_rows:
                raise InputError(f"Precomputed distances must be square, not of shape ({n_rows}, {blocks.width}).")
            partitions = by_position(n_rows, partition_rows)
            return run_passes(engine, blocks, PrecomputedSearch(float(self.eps)), partitions, min_samples, row_bytes)

        metric = self._metric().fit(engine, blocks)
        if self._is_auto:
            curve, weights = k_distances(engine, blocks, metric, min_samples, seed)
            eps = knee(curve, weights)
            engine.progress.tell(f"Using eps={eps:.4g}, the k-distance curve's knee for min_samples={min_samples}.")
        else:
            curve, eps = None, float(self.eps)
        trees, brute_force = KDTreeSearch(eps, metric), BruteForceSearch(eps, metric)
        search: RadiusSearch
        if self._uses_trees(engine, blocks, trees):
            search, partitions = trees, by_location(engine, blocks, trees, partition_rows)
        else:
            search, partitions = brute_force, by_position(n_rows, min(partition_rows, _MOST_BRUTE_FORCE_ROWS))
        was_estimated = self.algorithm == "auto" and metric.euclidean
        may_prune = search is trees and (was_estimated or blocks.width <= _WIDEST_THAT_TREES_PRUNE)
        if n_rows >= _FEWEST_ROWS_TO_TIME and not may_prune:
            report_cost(engine, blocks, brute_force)
        return replace(run_passes(engine, blocks, search, partitions, min_samples, row_bytes), k_distances=curve)

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.eps, str) and self.eps == "auto"

    def _metric(self) -> Metric:
        power = {"p": self.p} if self.metric == "minkowski" and self.p is not None else None
        return resolve(self.metric, self.metric_params or power)

    def _uses_trees(self, engine: Engine, blocks: Blocks, trees: KDTreeSearch) -> bool:
        if blocks.sparse or self.algorithm == "brute" or not suits_kd_tree(trees.metric):
            return False
        if self.algorithm != "auto" or blocks.width <= _WIDEST_THAT_TREES_PRUNE:
            return True
        if blocks.width > _WIDEST_FOR_TREES:
            return False
        return not trees.metric.euclidean or tree_is_faster(engine, blocks, trees)
