"""Gathers the evidence for a verdict: from the report's samples, or from the cached rows of a fit in Python."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from bigclust.core.blas import one_blas_thread
from bigclust.core.block import Matrix, is_sparse
from bigclust.core.blocks import Blocks
from bigclust.core.discrete import is_discrete
from bigclust.core.engine import Engine
from bigclust.core.method import Model
from bigclust.core.random import Seed
from bigclust.core.summary import sample
from bigclust.fit.fitted import Fitted
from bigclust.report.coordinates import periods_of
from bigclust.report.samples import ClusterSamples
from bigclust.report.shortlist import KeptRows
from bigclust.report.verdict import structure
from bigclust.report.verdict.clusters import KMEANS, MAX_ROWS_FOR_REGIONS, REGIONS, silhouettes, stability
from bigclust.report.verdict.faint import could_hide_clusters, has_faint_clusters
from bigclust.report.verdict.rows import SampledRows, has_coordinates
from bigclust.report.verdict.structure import Level
from bigclust.report.verdict.valleys import has_valley, is_bimodal

# These sizes were chosen to keep the verdict within a tenth of a job's time.
_ROWS, _MIN_ROWS_EACH = 1200, 16
_PAIRS_PER_ROW = 9  # Silhouettes measure every pair of the sample.
_POOL_CELLS = 2**20
_MIN_ROWS_TO_WARN = 200
# These were tuned on the cases of benchmarks/verdict.py.
_SEPARATE_REGIONS, _MAX_UNCLUSTERED = 0.95, 0.1

_SEED = Seed(0).child("verdict")


class Quality(NamedTuple):
    """The figures of one cluster."""

    silhouette: float
    stability: float


class VerdictEvidence(NamedTuple):
    level: Level
    """How much more structure the rows have than matched noise."""
    ratios: Mapping[int, float] = {}
    """For each k, how many times as sharply k-means splits the rows as it splits that noise."""
    has_gaps: bool = False
    """Whether regions of low density separate some of the clusters."""
    qualities: Mapping[int, Quality] = {}
    """By cluster. It is empty if there is only one, or if there are too many to measure on a sample."""
    stability_by: str | None = None
    bimodal_column: str | None = None
    """A column that falls into two groups, if that is the only sign of structure."""
    is_sample_small: bool = False
    """Whether the sample has fewer rows of each cluster than dimensions. It can then confirm a cluster, but no more."""
    is_faint: bool = False
    """Whether the only sign of structure is that the clusters differ slightly in each of many columns."""


def evidence_from(samples: ClusterSamples) -> VerdictEvidence:
    """Compare the sampled rows with noise, look for gaps between the clusters, and measure each cluster."""
    fitted, statistics = samples.fitted, samples.statistics
    if not has_coordinates(fitted):
        return VerdictEvidence("unknown")
    k = int(np.count_nonzero(statistics.sizes))
    n_sampled = int(np.count_nonzero(samples.shares[samples.clusters >= 0]))
    with one_blas_thread():
        pool = _rows(fitted, drawn := samples.random_rows(structure.POOL_ROWS))
        level, ratios = structure.compare_with_noise(pool, k, _SEED)
        stratified = cache(lambda: _rows(fitted, samples.stratified_rows(_ROWS, _MIN_ROWS_EACH)))
        most_rows = max(MAX_ROWS_FOR_REGIONS, (_PAIRS_PER_ROW * statistics.n_rows) ** 0.5)
        qualities, by, is_small = dict[int, Quality](), None, False
        if n_sampled > 1 and min(_MIN_ROWS_EACH * n_sampled, statistics.n_rows) <= most_rows:
            qualities, by = _qualities(fitted.model, rows := stratified())
            is_small = rows.n_rows < min(n_sampled * min(rows.x.shape[1], n_sampled), statistics.n_rows)
        has_gaps = level != "unknown" and (has_valley(pool, _SEED) or _are_separate(pool, qualities, by))
        are_many = k > structure.MAX_K  # A random sample then has too few rows of each cluster to show it.
        is_each_sampled = k <= np.count_nonzero(samples.clusters >= 0)
        if are_many and is_each_sampled and level in ("none", "weak") and not has_gaps:
            has_gaps = n_sampled > 1 and has_valley(stratified(), _SEED)
        evidence = VerdictEvidence("clear" if has_gaps else level, ratios, has_gaps, qualities, by, None, is_small)
        if evidence.level != "none":
            return evidence
        if (column := _bimodal_column(fitted, drawn.x)) is not None:
            return evidence._replace(level="weak", bimodal_column=samples.numeric_features[column].name)
        if has_faint_clusters(pool, _SEED):
            return evidence._replace(level="weak", is_faint=True)
    could_be_missed = are_many and (not is_each_sampled or could_hide_clusters(pool))
    return evidence._replace(level="unknown") if could_be_missed else evidence


def is_plainly_noise(engine: Engine, fitted: Fitted, raw: Blocks) -> bool:
    """Return whether the cached rows of a fit plainly have no more structure than noise."""
    k, n_rows = fitted.model.n_in_use, raw.profile.n_usable
    if not (2 <= k <= structure.MAX_K and n_rows >= _MIN_ROWS_TO_WARN and has_coordinates(fitted)):
        return False
    drawn = sample(engine, raw, int(np.clip(_POOL_CELLS // (raw.width + 1), 1000, structure.POOL_ROWS)), _SEED)
    if drawn.n_rows < _MIN_ROWS_TO_WARN:
        return False
    with one_blas_thread():
        # Labelling can be slow, and most fits pass the first test, which needs no labels.
        pool = SampledRows.of(fitted, drawn, drawn.mass(), np.zeros(drawn.n_rows, np.int32))
        if not structure.is_like_noise(pool, k, _SEED):
            return False
        pool = pool._replace(clusters=fitted.clusters(drawn))
        if has_valley(pool, _SEED) or _bimodal_column(fitted, drawn.x) is not None or has_faint_clusters(pool, _SEED):
            return False
        some = np.flatnonzero(pool.clusters >= 0)[:: 1 + pool.n_rows // _ROWS]
        rows = pool.pick(some[np.argsort(pool.clusters[some], kind="stable")])
        if fitted.model.defining_centres() is not None or len(np.unique(rows.clusters)) < 2:
            return True
        is_connected = np.median(stability(rows, [REGIONS], _SEED).overlaps) <= _SEPARATE_REGIONS  # The quick part.
        return bool(is_connected) or not _are_separate(pool, *_qualities(fitted.model, rows))


def _rows(fitted: Fitted, kept: KeptRows) -> SampledRows:
    return SampledRows.of(fitted, kept.block(fitted.preparation), kept.weights, kept.clusters)


def _bimodal_column(fitted: Fitted, x: Matrix) -> int | None:
    """Find a column with two modes, which a fit can miss among many columns. An angle's two ends are not two modes."""
    if is_sparse(x) or fitted.model.coordinates():
        return None
    angles = periods_of(fitted)
    return next((n for n, column in enumerate(x.T) if n not in angles and is_bimodal(column)), None)


def _qualities(model: Model, rows: SampledRows) -> tuple[dict[int, Quality], str]:
    tries_regions = model.defining_centres() is None and rows.n_rows <= MAX_ROWS_FOR_REGIONS
    overlaps, by = stability(rows, [KMEANS, REGIONS] if tries_regions else [KMEANS], _SEED)
    figures = map(Quality, silhouettes(rows).tolist(), overlaps.tolist())
    return dict(zip(np.unique(rows.clusters).tolist(), figures, strict=True)), by


def _are_separate(pool: SampledRows, qualities: Mapping[int, Quality], by: str | None) -> bool:
    """Return whether the clusters, of whatever shape, hold nearly all the rows and have empty space between them."""
    if by != REGIONS or pool.categories or pool.weights @ (pool.clusters < 0) > _MAX_UNCLUSTERED * pool.weights.sum():
        return False
    if is_discrete(pool.numbers):  # There is empty space between any two ratings.
        return False
    return bool(np.median([quality.stability for quality in qualities.values()]) > _SEPARATE_REGIONS)
