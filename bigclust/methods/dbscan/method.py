"""The settings of DBSCAN, and the choice of how it searches."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np

from bigclust.core.block import Matrix
from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine, Progress
from bigclust.core.errors import InputError, check_choice, check_count, check_number
from bigclust.core.method import Method
from bigclust.core.random import Seed
from bigclust.core.summary import sample
from bigclust.distances.metrics import Metric, resolve
from bigclust.methods.dbscan import paging
from bigclust.methods.dbscan.cores import DBSCANModel
from bigclust.methods.dbscan.knee import k_distances, knee
from bigclust.methods.dbscan.passes import run_passes
from bigclust.methods.dbscan.pruning import trees_pay
from bigclust.methods.dbscan.spaces import Graph, Tiles, Trees, suits_tree

_ALGORITHMS = "auto", "kd_tree", "ball_tree", "brute"
_USUAL_SAMPLES = 5
_WIDEST_FOR_TREES = 32
_WIDEST_THAT_TREES_PRUNE = 7

_MOST_TILED_ROWS = 2**14
_FEWEST_ROWS_TO_TIME = 20_000
_SECONDS_TO_WARN_OF = 600


@dataclass(eq=False, repr=False)
class DBSCANMethod(Method):
    name: ClassVar[str] = "dbscan"
    takes_sparse: ClassVar[bool] = True

    eps: Any = "auto"
    _: KW_ONLY
    min_samples: int | None = None
    metric: Any = "euclidean"
    metric_params: Mapping[str, Any] | None = None
    algorithm: str = "auto"
    p: float | None = None
    random_state: Any = 0

    def check(self) -> None:
        if not self._is_auto:
            check_number("eps (or else 'auto')", self.eps, strictly=True)
        if self.min_samples is not None:
            check_count("min_samples", self.min_samples)
        check_choice("algorithm", self.algorithm, _ALGORITHMS)
        if self.metric == "precomputed":
            if self._is_auto:
                raise InputError("With metric='precomputed', give eps as a number.")
        elif not suits_tree(self._metric()) and self.algorithm.endswith("tree"):
            raise InputError(f"A tree cannot search by the metric {self.metric!r}. Use algorithm='auto'.")

    def keeps_units(self) -> bool:
        return not self._is_auto or bool(self.metric_params) or str(self.metric).startswith("haversine")

    def takes_graph(self) -> bool:
        return self.metric == "precomputed"

    def graph_of(self, engine: Engine, edges: Blocks) -> Matrix:
        from bigclust.methods.dbscan.edges import distances_of_edges  # SciPy is slow to import.

        return distances_of_edges(engine, edges, self.eps)

    def train(self, engine: Engine, blocks: Blocks, seed: Seed) -> DBSCANModel:
        n_rows, row_bytes = blocks.profile.n_rows, blocks.widened_row_bytes
        page_rows = block_rows(2 * row_bytes, n_rows)
        # Under a suggested radius, a fixed count would break the thin edges of large clusters into thousands more.
        grown = round(blocks.profile.weight ** (1 / 3)) if self._is_auto else 0
        min_samples = self.min_samples or max(_USUAL_SAMPLES, grown)
        if self.metric == "precomputed":
            if blocks.width != n_rows:
                raise InputError(f"Precomputed distances must be square, not of shape ({n_rows}, {blocks.width}).")
            pages = paging.by_position(n_rows, page_rows)
            return run_passes(engine, blocks, Graph(float(self.eps)), pages, min_samples, row_bytes)

        metric = self._metric().fit(engine, blocks)
        if self._is_auto:
            curve, weights = k_distances(engine, blocks, metric, min_samples, seed)
            eps = knee(curve, weights)
            engine.progress.tell(f"Using eps={eps:.4g}, the k-distance curve's knee for min_samples={min_samples}.")
        else:
            curve, eps = None, float(self.eps)
        space: Trees | Tiles
        if self._uses_trees(engine, blocks, trees := Trees(eps, metric)):
            space, pages = trees, paging.by_place(engine, blocks, trees, page_rows)
        else:
            space, pages = Tiles(eps, metric), paging.by_position(n_rows, min(page_rows, _MOST_TILED_ROWS))
        is_judged = self.algorithm == "auto" and metric.euclidean
        may_prune = isinstance(space, Trees) and (is_judged or blocks.width <= _WIDEST_THAT_TREES_PRUNE)
        if n_rows >= _FEWEST_ROWS_TO_TIME and not may_prune:
            _tell_cost(engine, blocks, Tiles(eps, metric))
        return replace(run_passes(engine, blocks, space, pages, min_samples, row_bytes), k_distances=curve)

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.eps, str) and self.eps == "auto"

    def _metric(self) -> Metric:
        power = {"p": self.p} if self.metric == "minkowski" and self.p is not None else None
        return resolve(self.metric, self.metric_params or power)

    def _uses_trees(self, engine: Engine, blocks: Blocks, trees: Trees) -> bool:
        if blocks.sparse or self.algorithm == "brute" or not suits_tree(trees.metric):
            return False
        if self.algorithm != "auto" or blocks.width <= _WIDEST_THAT_TREES_PRUNE:
            return True
        return blocks.width <= _WIDEST_FOR_TREES and (not trees.metric.euclidean or trees_pay(engine, blocks, trees))


def _tell_cost(engine: Engine, blocks: Blocks, tiles: Tiles) -> None:
    """Time a few hundred rows against each other, the second time being free of compiling."""
    rows = tiles.queries(sample(engine, blocks, 512, Seed(0)))
    for _ in range(2):
        started = time.thread_time()
        tiles.add_weights(rows, np.zeros(rows.n_rows), rows, np.zeros(rows.n_rows), 1)
    # Counting measures each pair from both ends, and so at most do linking and the search for the nearest.
    n_pairs = 2 * blocks.profile.n_rows**2
    seconds = (time.thread_time() - started) / max(rows.n_rows, 1) ** 2 * n_pairs
    message = (
        f"DBSCAN may have to measure all pairs of these {blocks.profile.n_rows:,} rows of {blocks.width:,} columns: "
        f"expect up to {timedelta(seconds=round(seconds) + 1)} of one core's time."
    )
    engine.progress.tell(message)
    if seconds > _SECONDS_TO_WARN_OF and type(engine.progress) is Progress:  # Nobody heard that.
        warnings.warn(f"{message} Fewer columns, or HDBSCAN, would be faster.", stacklevel=2)
