"""What the sampled rows show of each cluster: its quartiles, its typical rows and their coordinates."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigclust.core.block import Array, dense, is_sparse, ratio
from bigclust.core.grid import Coordinate, Grid
from bigclust.core.source import Column
from bigclust.distances.maps import centred_unit_rows
from bigclust.fit.fitted import Fitted
from bigclust.io.labelled_arrays import axis_of
from bigclust.report.coordinates import densest, deviations, periods_of, unprojected, with_angles_on_circles
from bigclust.report.features import Feature, numeric_features, with_vectors
from bigclust.report.formatting import brief, row_name
from bigclust.report.quantiles import EmpiricalDistribution
from bigclust.report.shortlist import KeptRows, Shortlist
from bigclust.report.statistics import N_TYPICAL, ClusterStatistics

# These limits are heuristics, which bound the report's time and size.
_MAX_CLUSTERS = 1500
_SPARSE_COLUMNS, _MIN_SPARSE_COLUMNS_EACH = 256, 3
_MAX_ROWS_FOR_DENSITY = 256

RANGE_SHARE = 0.8
_QUARTILES = np.array([0.25, 0.5, 0.75])
RANGE = np.array([1 - RANGE_SHARE, 1 + RANGE_SHARE]) / 2


@dataclass(frozen=True)
class ClusterSamples:
    """A view of `statistics` by cluster. An array with a row for each cluster follows the order of `clusters`."""

    fitted: Fitted
    columns: Sequence[Column]
    statistics: ClusterStatistics
    most: int | None = _MAX_CLUSTERS
    """How many clusters to describe. The largest are taken."""
    grid: Grid | None = None

    @cached_property
    def clusters(self) -> Array:
        """The described clusters in ascending order, followed by -1 if any row is in no cluster."""
        sizes = self.statistics.sizes
        largest = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][: self.most]
        return np.append(np.sort(largest), [-1] if self.statistics.counts[-1] else []).astype(np.intp)

    @cached_property
    def shares(self) -> Array:
        """Each cluster's share of the total weight."""
        return ratio(self.statistics.weights[self.clusters], self.statistics.weights.sum())

    @property
    def sparse(self) -> bool:
        """Whether the rows are sparse. Their medians would all be 0, so means are reported instead."""
        return is_sparse(self.statistics.shortlists.sample.rows.x)

    @cached_property
    def means(self) -> tuple[Array, Array]:
        """The means of every column's observed values in each cluster, and overall."""
        sums, weights, _ = self.statistics.sums
        own = ratio(sums[self.clusters], weights[self.clusters], 0 if self.sparse else np.nan)
        return own, ratio(sums.sum(axis=0), weights.sum(axis=0))

    @cached_property
    def numbers(self) -> Array:
        """The columns of `Block.x` to describe: all of them or, for sparse rows, those where a cluster stands out."""
        if not self.sparse:
            return np.arange(self.statistics.sums.sums.shape[1])
        own, overall = self.means
        count = max(_MIN_SPARSE_COLUMNS_EACH, _SPARSE_COLUMNS // len(own))
        return np.unique([np.argsort(overall - mean, kind="stable")[:count] for mean in own[:_SPARSE_COLUMNS]])

    @cached_property
    def numeric_features(self) -> list[Feature]:
        """A feature for each of `numbers`."""
        prefix = "affinity to row " if self.fitted.model.columns_are_affinities else "x"
        features = numeric_features(self.fitted, self.columns, self.numbers, prefix)
        least, low, high, greatest = np.nan_to_num(self.overall.quantiles(np.array([0, 0.05, 0.95, 1])))
        spreads = np.where(high > low, high - low, greatest - least)
        if coordinates := self.fitted.model.coordinates():  # Show enough digits to tell places in a town apart.
            spreads = np.minimum(spreads, coordinates.full_turn / 3600)
        features = [feature._replace(spread=spread) for feature, spread in zip(features, spreads.tolist(), strict=True)]
        if self.sparse:
            return features
        booleans, x = {c.name for c in self.columns if c.kind == "boolean"}, self.statistics.shortlists.sample.rows.x
        for n in np.flatnonzero((least == 0) & (greatest == 1)):
            if features[n].kind == "number" and not ((x[:, n] > 0) & (x[:, n] < 1)).any():
                features[n] = features[n]._replace(kind="flag", level="true" if features[n].column in booleans else "1")
        return with_vectors(features, self.columns)

    @property
    def column_names(self) -> list[str]:
        """The names of `numbers`, and then of the text columns."""
        return [*(feature.column for feature in self.numeric_features), *self.fitted.preparation.selection.text]

    @cached_property
    def periods(self) -> dict[int, float]:
        """The period of each circular column, by its position among `numbers`."""
        coordinates = self.fitted.model.coordinates()
        return {coordinates.longitude: coordinates.full_turn} if coordinates else periods_of(self.fitted)

    @cached_property
    def overall(self) -> EmpiricalDistribution:
        """The distribution of `numbers` over all rows."""
        sample = self.statistics.shortlists.sample
        return self._distribution(sample, np.arange(len(sample.keys)), self.statistics.sums.counts.sum())

    @cached_property
    def overall_quartiles(self) -> Array:
        """The quartiles of all rows, by quartile and column."""
        return self.overall.quantiles(_QUARTILES)

    @property
    def quartiles(self) -> Array:
        """The quartiles, by cluster, quartile and column. They are exact if the sample holds the whole cluster."""
        return self._quantiles[:, : len(_QUARTILES)]

    @property
    def ranges(self) -> Array:
        """The ends of the central range that holds `RANGE_SHARE` of a cluster, by cluster, end and column."""
        return self._quantiles[:, len(_QUARTILES) :]

    @cached_property
    def typical_rows(self) -> list[KeptRows]:
        """Each cluster's rows that are nearest to its centre or, if it has none, where it is densest."""
        central = self.statistics.shortlists.central
        nearest = central.by_cluster()
        return [
            central.rows.pick(nearest[cluster]) if cluster in nearest else self._densest(*sample)
            for cluster, sample in zip(self.clusters.tolist(), self._samples, strict=True)
        ]

    @cached_property
    def typical(self) -> list[list[Any]]:
        """The names of `typical_rows`."""
        return [rows.names() for rows in self.typical_rows]

    def name_of(self, name: Any) -> str:
        """Format one of `KeptRows.names`. A row's file is named only if there are several."""
        if self.grid:
            return self._place_of(self.grid, name[1] if isinstance(name, tuple) else name)
        return row_name(name, with_file=len(self.files) > 1)

    @cached_property
    def files(self) -> set[str]:
        """The files of the kept rows."""
        return {file for shortlist in self.statistics.shortlists for file in set(shortlist.rows.files)}

    def random_rows(self, count: int) -> KeptRows:
        """Return a sample of all the rows, weighted so that it represents them."""
        sample = self.statistics.shortlists.sample
        positions = np.argsort(sample.keys, kind="stable")[:count]
        return sample.reweighted(positions, self.statistics.sums.counts.sum())

    def stratified_rows(self, count: int, least: int) -> KeptRows:
        """Return about `count` rows, sorted by cluster and with at least `least` of each. Weights sum to the shares."""
        strata = []
        for cluster, share, (shortlist, positions) in zip(self.clusters, self.shares, self._samples, strict=True):
            if cluster >= 0 and share > 0 and len(positions):
                positions = positions[: max(least, math.ceil(share / self.shares[self.clusters >= 0].sum() * count))]
                rows = shortlist.reweighted(positions, self.statistics.sums.counts[cluster])
                strata.append(rows._replace(weights=rows.weights / rows.weights.sum() * share))
        return KeptRows.joined(strata)

    def values_of(self, rows: KeptRows) -> Array:
        """Return the rows' `numbers`, in the input's own units."""
        return dense(rows.x[:, self.numbers]) if self.sparse else rows.x

    def embed(self, rows: KeptRows, *, clip: bool = True) -> Array:
        """Return the rows in `unprojected` coordinates. An angle becomes its cosine, and its sine is appended."""
        if coordinates := self.fitted.model.coordinates():
            return coordinates.to_vectors(rows.x) * coordinates.radius
        x = self._prepared(rows, clip)
        x /= self._units
        return with_angles_on_circles(x, rows.x, self.periods)

    @property
    def axis_columns(self) -> Array:
        """For each axis of `embed`, the position of its column in `column_names`."""
        if coordinates := self.fitted.model.coordinates():
            return np.array([coordinates.longitude, coordinates.longitude, coordinates.latitude])
        widths = (1,) * len(self.numbers) + self.fitted.preparation.one_hot_widths
        return np.array([*np.repeat(np.arange(len(widths)), widths), *self.periods])

    def _place_of(self, grid: Grid, cell: int) -> str:
        """Name a cell of a cube by its coordinates."""
        places = []
        for dim, n in zip(grid.dims, np.unravel_index(cell, grid.shape), strict=True):
            own = self._coordinates.get(dim)
            [label] = axis_of(dim, 1, own and own._replace(values=own.values[n : n + 1])).labels or [str(n)]
            label = re.sub(r"(\.0*\d{5})\d+$", r"\1", label)  # Five decimals of a degree are a metre.
            places.append(f"{brief(dim)} {brief(label)}")
        return ", ".join(places)

    @cached_property
    def _coordinates(self) -> dict[str, Coordinate]:
        coordinates = self.grid.coordinates.items() if self.grid else ()
        return {dim: one._replace(values=np.asarray(one.values[...])) for dim, one in coordinates if one.dims == (dim,)}

    @cached_property
    def _samples(self) -> list[tuple[Shortlist, Array]]:
        """For each cluster, the shortlist that has more of its rows, and their positions there."""
        sample, members = self.statistics.shortlists[:2]
        general, own, none = sample.by_cluster(), members.by_cluster(), np.arange(0)
        pairs = ((general.get(cluster, none), own.get(cluster, none)) for cluster in self.clusters.tolist())
        return [(sample, some) if len(some) > len(others) else (members, others) for some, others in pairs]

    @cached_property
    def _quantiles(self) -> Array:
        samples = zip(self._samples, self.statistics.sums.counts[self.clusters], strict=True)
        shares = np.append(_QUARTILES, RANGE)
        quantiles = np.empty((len(self.clusters), len(shares), len(self.numbers)))
        for position, (sample, n_rows) in enumerate(samples):
            quantiles[position] = self._distribution(*sample, n_rows).quantiles(shares)
        return quantiles

    def _distribution(self, shortlist: Shortlist, positions: Array, n_rows: int) -> EmpiricalDistribution:
        """Return the distribution of `n_rows` rows, from the priority sample of them at `positions`."""
        rows = shortlist.reweighted(positions, n_rows)
        return EmpiricalDistribution(self.values_of(rows), rows.weights, self.periods)

    def _densest(self, shortlist: Shortlist, positions: Array) -> KeptRows:
        rows = shortlist.rows.pick(positions[:_MAX_ROWS_FOR_DENSITY])
        return rows.pick(densest(self.embed(rows), N_TYPICAL)) if rows.n_rows else rows

    def _prepared(self, rows: KeptRows, clip: bool = True) -> Array:
        """Return the rows in `unprojected` coordinates, as a new array."""
        block = unprojected(self.fitted, clip).apply(rows.block(self.fitted.preparation))
        x = np.nan_to_num(centred_unit_rows(block).x) if self.fitted.model.uses_correlation else block.x
        return (dense(x[:, self.numbers]) if self.sparse else x).astype(np.float64)

    @cached_property
    def _units(self) -> Array | float:
        """A model that ignores the columns' units has its numbers shown in standard deviations."""
        if not self.fitted.model.is_scale_invariant:
            return 1.0
        x = self._prepared(self.statistics.shortlists.sample.rows)
        return np.where(np.arange(x.shape[1]) < len(self.numbers), deviations(x), 1)
