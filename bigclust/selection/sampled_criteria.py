"""The criteria that are estimated on small samples: the silhouette, the gap statistic, stability and modularity."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bigclust.core.block import Array, Block, filled
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.core.rows import take
from bigclust.core.summary import sample
from bigclust.distances.neighbours import neighbours
from bigclust.graph.leiden import leiden, modularity
from bigclust.graph.weighted import WeightedGraph
from bigclust.scores import silhouette
from bigclust.scores.agreement import Contingency
from bigclust.scores.dispersion import Dispersion
from bigclust.selection.family import Columns, ModelFamily
from bigclust.selection.sweep import geometrically_spaced

# These sizes are heuristics, which trade precision for time.
_ROWS = 2048
_REFERENCES, _RESAMPLES = 8, 4
_RESAMPLED_SHARE = 0.7
_REFERENCE_SPACING = 1.25
_GRAPH_ROWS, _GRAPH_BYTES = 8192, 2**25
_NEIGHBOURS = 15  # The usual number for community detection, as in Scanpy.
_SMALL_SHARE = 0.2  # A community with less than this share of the typical one's weight is not counted.


class SampledCriteria:
    """Each public method returns the columns of one criterion."""

    def __init__(self, family: ModelFamily) -> None:
        self._family, self._seed = family, family.seed

    def silhouette(self, models: Sequence[Model]) -> Columns:
        """Compute the mean silhouette of each model on the sample, with its standard error."""
        estimates = [
            silhouette.within_sample(self._distances, labels, self._rows.mass())
            if model.n_clusters > 1
            else silhouette.Estimate(np.nan, np.nan)
            for model, labels in zip(models, self._labels(models), strict=True)
        ]
        return {"silhouette": [one.value for one in estimates], "silhouette_error": [one.error for one in estimates]}

    def gap(self, ks: Sequence[int]) -> Columns:
        """Compute the gap statistic (Tibshirani, Walther and Hastie 2001), with noise along the principal axes."""
        if not (feasible := self._feasible(ks)):
            return dict.fromkeys(("gap", "gap_error"), [np.nan] * len(ks))
        # The curve of noise is smooth, so it is interpolated from a few values of k.
        few, noise = geometrically_spaced(feasible, _REFERENCE_SPACING), []
        for number in range(_REFERENCES):
            seed = self._seed.child("reference", number)
            noise.append(np.interp(np.log(feasible), np.log(few), self._log_costs(self._reference(seed), few, seed)))
        gaps = np.mean(noise, axis=0) - self._log_costs(self._complete, feasible, self._seed.child("gap"))
        errors = np.std(noise, axis=0) * np.sqrt(1 + 1 / _REFERENCES)
        return {"gap": _padded(gaps, len(ks)), "gap_error": _padded(errors, len(ks))}

    def stability(self, ks: Sequence[int]) -> Columns:
        """Compute the mean ARI between fits to parts of the sample, after Ben-Hur, Elisseeff and Guyon (2002)."""
        feasible, rows, labellings = self._feasible(ks), self._rows, []
        for number in range(_RESAMPLES if feasible else 0):
            seed = self._seed.child("resample", number)
            kept = np.sort(seed.generator().permutation(rows.n_rows)[: int(_RESAMPLED_SHARE * rows.n_rows)])
            models = self._family.refit(take(rows, kept, rows.mass()[kept]), feasible, seed)
            labellings.append(self._labels(models))
        scores = [
            np.mean([Contingency.of(*pair, rows.weights).adjusted_rand() for pair in combinations(fits, 2)])
            for fits in zip(*labellings, strict=True)
        ]
        return {"stability": np.where(np.equal(ks, 1), np.nan, _padded(scores, len(ks))).tolist()}

    def modularity(self, models: Sequence[Model]) -> Columns:
        """Compute the modularity of each model's clusters in the neighbour graph of a sample."""
        rows, graph = self._neighbour_graph
        return {"modularity": [modularity(graph, labels + 1) for labels in self._family.labels(models, rows)]}

    @cached_property
    def n_communities(self) -> int:
        """The number of communities in the neighbour graph of a sample."""
        return count_communities(self._neighbour_graph[1], self._seed)

    @property
    def graph_rows(self) -> Block:
        """The sample of the neighbour graph."""
        return self._neighbour_graph[0]

    def _feasible(self, ks: Sequence[int]) -> list[int]:
        """Return the values of k for which the sample has three rows a cluster."""
        return [k for k in ks if 3 * k <= self._rows.n_rows]

    def _labels(self, models: Sequence[Model]) -> list[Array]:
        """Return each model's labels plus 1, so that none is negative."""
        return [labels + 1 for labels in self._family.labels(models, self._rows)]

    def _log_costs(self, rows: Block, ks: Sequence[int], seed: Seed) -> Array:
        models = self._family.refit(rows, ks, seed)
        costs = [Dispersion.of(rows, labels, labels.max() + 1).within for labels in self._family.labels(models, rows)]
        whole = Dispersion.of(rows, np.zeros(rows.n_rows, np.int32), 1).within
        return np.log(np.maximum(costs, 1e-12 * whole + 1e-300))

    def _reference(self, seed: Seed) -> Block:
        """Draw as many rows as the sample has, uniformly from its bounding box."""
        corner, edges = self._box
        x = corner + seed.generator().random((self._rows.n_rows, len(edges))) @ edges
        return Block(x.astype(self._rows.x.dtype), self._rows.weights)

    @cached_property
    def _rows(self) -> Block:
        rows = sample(self._family.engine, self._family.blocks, _ROWS, self._seed.child("probe"))
        return rows._replace(weights=rows.mass() / rows.mass().mean())

    @cached_property
    def _neighbour_graph(self) -> tuple[Block, WeightedGraph]:
        """A sample and its graph. The sample is the silhouette's, unless the search for neighbours is cheap."""
        family, blocks = self._family, self._family.blocks
        size = min(_GRAPH_ROWS, _GRAPH_BYTES // max(blocks.row_bytes, 1))
        if family.metric.euclidean and not blocks.sparse and size > _ROWS:
            rows = sample(family.engine, blocks, size, self._seed.child("graph"))
            complete = self._filled(rows)
            nearest = neighbours(family.metric, complete, complete, _NEIGHBOURS + 1).indices
        else:
            rows, nearest = self._rows, np.argsort(self._distances, axis=1, kind="stable")[:, : _NEIGHBOURS + 1]
        # Among few rows, so many neighbours would reach across the clusters.
        nearest = nearest[:, : 1 + math.isqrt(rows.n_rows)]
        return rows, WeightedGraph.of_neighbours(nearest, rows.weights)

    def _filled(self, rows: Block) -> Block:
        return rows.with_x(filled(rows.x, self._family.blocks.profile.mean), has_missing=False)

    @cached_property
    def _box(self) -> tuple[Array, Array]:
        """A corner and the edge vectors of the sample's bounding box along its principal axes."""
        x = self._complete.x.astype(np.float64)
        centre = x.mean(axis=0)
        axes = np.linalg.svd(x - centre, full_matrices=False).Vh
        places = (x - centre) @ axes.T
        return centre + places.min(axis=0) @ axes, np.ptp(places, axis=0)[:, None] * axes

    @cached_property
    def _complete(self) -> Block:
        return self._filled(self._rows)

    @cached_property
    def _distances(self) -> Array:
        return self._family.metric.matrix(self._complete)


def count_communities(graph: WeightedGraph, seed: Seed) -> int:
    """Count a graph's communities, without the small ones that a few repeated or far rows make."""
    weights = np.bincount(leiden(graph, 1, seed.child("communities")), graph.node_weights)
    if not (shares := weights[weights > 0] / weights.sum()).size:
        return 1
    typical = np.exp(shares @ np.log(shares))
    return int(np.count_nonzero(shares >= _SMALL_SHARE * typical))


def _padded(values: Iterable[Any], length: int) -> list[float]:
    given = list(map(float, values))
    return given + [np.nan] * (length - len(given))
