import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigclust as bc
from tests.methods.kmeans.test_estimator import EXEMPT


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [bc.AgglomerativeClustering(), bc.BisectingKMeans(3, n_init=1)],
    expected_failed_checks=lambda estimator: EXEMPT if isinstance(estimator, bc.BisectingKMeans) else {},
    xfail_strict=False,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
