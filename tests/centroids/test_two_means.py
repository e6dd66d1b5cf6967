import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

from bigclust.centroids.two_means import two_means
from bigclust.core.block import Block
from tests.support import blobs


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("n_rows", "width"), [(2, 1), (33, 3), (500, 7), (500, 16), (777, 41)])
def test_the_split_matches_scikit_learn(n_rows, width, dtype):
    generator = np.random.default_rng(width)
    x, weights = blobs(n_rows, width, 2, dtype=dtype)[0] + 1000, generator.uniform(0.5, 2, n_rows)
    [gain], [centres] = two_means(Block(x, weights), [np.arange(len(x))], generator, 50, 0, n_starts=5)
    one, two = (KMeans(k, n_init=5, random_state=0).fit(x.astype(float), sample_weight=weights) for k in (1, 2))
    assert gain == pytest.approx(one.inertia_ - two.inertia_, rel=1e-3)
    assert_allclose(np.sort(centres, axis=0), np.sort(two.cluster_centers_, axis=0), atol=1e-2)


def test_equal_rows_give_no_gain():
    assert two_means(Block(np.full((40, 3), 0.1)), [np.arange(40)], np.random.default_rng(0), 50).gains == [0]
