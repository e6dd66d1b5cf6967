"""The automatic settings of the density methods, on whole-number ratings."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from tests.support import same_partition

pytestmark = pytest.mark.parametrize("model", [bc.DBSCAN(), bc.HDBSCAN("auto")], ids=["dbscan", "hdbscan"])


def test_equal_answers_are_not_clusters_of_their_own(model):
    generator = np.random.default_rng(0)
    planted = generator.integers(3, size=3000)
    x = np.round(np.array([[2, 2], [8, 3], [5, 9]])[planted] + generator.normal(0, 0.8, (3000, 2))).clip(1, 10)
    assert model.fit(x).n_clusters_ == 3
    assert adjusted_rand_score(planted, model.labels_) > 0.7


def test_a_few_repeated_points_are_clusters(model):
    planted = np.arange(2400) % 12
    assert same_partition(model.fit(np.random.default_rng(0).normal(size=(12, 2))[planted]).labels_, planted)
