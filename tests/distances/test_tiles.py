from contextlib import nullcontext

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bigclust.core.engine import call, collect
from bigclust.core.source import ARRAY, Selection
from bigclust.distances.metrics import resolve
from bigclust.distances.reductions import ClusterSums, Nearest, WithinRadius, with_clusters
from bigclust.engine import open_engine, tiles
from bigclust.engine.lazy import alongside
from bigclust.fit.dataset import read
from tests.support import on


@pytest.mark.parametrize("place", ["threads", "cluster", "segments"])
def test_reductions_match_the_whole_matrix(place, request, monkeypatch):
    monkeypatch.setattr(tiles, "_SEGMENT_BYTES", 1)
    generator = np.random.default_rng(0)
    x = generator.integers(6, size=(700, 3)).astype(float)
    labels, weights = generator.integers(-1, 4, size=700), generator.random(700)
    matrix, metric = cdist(x, x), resolve("euclidean")
    with on(request.getfixturevalue("cluster")) if place == "cluster" else nullcontext(), open_engine() as engine:
        source = read(da.from_array(x, chunks=((0, 299, 0, 1, 400), 2))).source
        rows = alongside(source.blocks(Selection((ARRAY,), (3,), "float64")), labels, with_clusters)
        rows = alongside(rows, weights, lambda block, own: block._replace(weights=own))
        rows = rows if place == "segments" else engine.cache(rows)

        def reduced(reduction):
            found = engine.tiles(rows, rows, reduction)
            return np.concatenate(collect(engine, found, call, lambda block: block.x))

        sums, near = reduced(ClusterSums(metric, 4)), reduced(WithinRadius(metric, 2, lambda *_: None))
        distances, indices = Nearest.split(reduced(Nearest(metric, 3, others_only=True)))
    np.testing.assert_allclose(sums, matrix * weights @ (labels[:, None] == np.arange(4)))
    np.testing.assert_allclose(near[:, 0], (matrix <= 2).sum(axis=1))
    np.fill_diagonal(matrix, np.inf)
    np.testing.assert_array_equal(indices, np.argsort(matrix, kind="stable")[:, :3])
    np.testing.assert_array_equal(distances, np.sort(matrix)[:, :3])
