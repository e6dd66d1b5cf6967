"""scikit-learn's estimator checks, on every clustering estimator."""

import pytest
from sklearn.base import ClusterMixin
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigclust as bc

WEIGHTS = "check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"
RANDOM_START = dict.fromkeys(WEIGHTS, "repeating rows changes the random draws, as in scikit-learn's own KMeans")
ROW_COUNT = dict.fromkeys(WEIGHTS, "automatic settings go by the number of rows, so as to ignore the weights' unit")
LANDMARKS = {"check_methods_sample_order_invariance": "it sets n_components, the landmarks, below n_clusters"}
PROBABILITIES = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"], "it takes predict_proba for a classifier's"
)
EXEMPT = {
    "BisectingKMeans": RANDOM_START,
    "StreamingKMeans": RANDOM_START,
    "GaussianMixture": RANDOM_START,
    "MixtureModel": RANDOM_START,
    "FuzzyCMeans": PROBABILITIES,
    "KernelKMeans": RANDOM_START | LANDMARKS | PROBABILITIES,
    "SpectralClustering": ROW_COUNT,
    "DBSCAN": ROW_COUNT,
    "Leiden": dict.fromkeys(WEIGHTS, "the copies of a row link to each other, and a heavy row only to others"),
}


def estimators():
    """`Grouped` is left out: it needs a column of groups, which the checks' random arrays do not have."""
    for cls in (getattr(bc, name) for name in bc.__all__):
        if isinstance(cls, type) and issubclass(cls, ClusterMixin) and cls is not bc.Grouped:
            count = next((name for name in ("n_clusters", "n_components") if name in cls().get_params()), None)
            yield cls(**{count: 3}) if count else cls()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    list(estimators()),
    expected_failed_checks=lambda estimator: EXEMPT.get(type(estimator).__name__, {}),
    xfail_strict=False,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
