"""The settings of DBSCAN, and the choice of its radius search."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.effective_rows import effective_rows
from bigclust.core.engine import Engine
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.distances.metrics import Metric, resolve
from bigclust.graph.edge_lists import distances_of_edges
from bigclust.graph.radius.kd_tree import suits_kd_tree
from bigclust.graph.radius.partitioning import by_position
from bigclust.graph.radius.passes import run_passes
from bigclust.graph.radius.planning import partition_rows, plan_search
from bigclust.graph.radius.search import RadiusSearch
from bigclust.graph.ratings import weight_beyond_ties
from bigclust.methods.dbscan.k_distance import k_distances, knee
from bigclust.methods.dbscan.model import DBSCANModel
from bigclust.methods.dbscan.precomputed import PrecomputedSearch

_ALGORITHMS = "auto", "kd_tree", "ball_tree", "brute"
_USUAL_SAMPLES = 5  # The default of scikit-learn.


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
        elif not suits_kd_tree(self._metric()) and self.algorithm == "kd_tree":
            raise InputError(f"A KD-tree cannot search by the metric {self.metric!r}. Use algorithm='auto'.")

    def keeps_units(self) -> bool:
        return not self._is_auto or bool(self.metric_params)

    def takes_graph(self) -> bool:
        return self.metric == "precomputed"

    def graph_of(self, engine: Engine, edges: Blocks) -> Blocks:
        return distances_of_edges(engine, edges, self.eps)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> DBSCANModel:
        min_samples = self.min_samples or (_auto_min_samples(engine, blocks) if self._is_auto else _USUAL_SAMPLES)
        search: RadiusSearch
        if self.metric == "precomputed":
            if blocks.width != (n_rows := blocks.profile.n_rows):
                raise InputError(f"Precomputed distances must be square, not of shape ({n_rows}, {blocks.width}).")
            curve, search = None, PrecomputedSearch(float(self.eps))
            partitioning = by_position(n_rows, partition_rows(blocks))
        else:
            metric = self._metric().fit(engine, blocks)
            curve, eps = self._choose_eps(engine, blocks, metric, min_samples, seed)
            search, partitioning = plan_search(engine, blocks, eps, metric, self.algorithm)
        found = run_passes(engine, blocks, search, partitioning, min_samples)
        return DBSCANModel(**vars(found), min_samples=min_samples, k_distances=curve)

    def _choose_eps(
        self, engine: Engine, blocks: Blocks, metric: Metric, min_samples: float, seed: Seed
    ) -> tuple[Array | None, float]:
        """Return the k-distance curve, if one is needed, and the radius."""
        if not self._is_auto:
            return None, float(self.eps)
        curve, weights = k_distances(engine, blocks, metric, min_samples, seed)
        eps = knee(curve, weights)
        engine.progress.tell(f"Using eps={eps:.4g}, the k-distance curve's knee for min_samples={min_samples:g}.")
        return curve, eps

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.eps, str) and self.eps == "auto"

    def _metric(self) -> Metric:
        power = {"p": self.p} if self.metric == "minkowski" and self.p is not None else {}
        return resolve(self.metric, {**power, **(self.metric_params or {})} if power else self.metric_params)


def _auto_min_samples(engine: Engine, blocks: Blocks) -> float:
    """Grow with the rows, as a fixed number would break the sparse edges of large clusters into many small ones."""
    rows = effective_rows(engine, blocks)
    count = max(_USUAL_SAMPLES, round(rows.size ** (1 / 3)))
    return max(count if rows.row_weight == 1 else count * rows.row_weight, weight_beyond_ties(engine, blocks))
