"""What programs written for scikit-learn use, compared with scikit-learn's own answers."""

import inspect
import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster, mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from sklearn.metrics.pairwise import cosine_similarity, manhattan_distances
from sklearn.neighbors import kneighbors_graph

import bigclust as bc
from tests.support import blobs, frame, read_labels, same_partition

X, PLANTED, CENTRES = blobs(150, 3, 3, spread=12, seed=1)
DISTANCES = squareform(pdist(X))
NAMESAKES = [name for name in bc.__all__ if hasattr(cluster, name) or hasattr(mixture, name)]


@pytest.mark.parametrize("name", NAMESAKES)
def test_every_parameter_is_accepted(name):
    theirs = getattr(cluster, name, None) or getattr(mixture, name)
    assert set(inspect.signature(theirs).parameters) <= set(inspect.signature(getattr(bc, name)).parameters)


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [("ward", "euclidean"), ("average", "manhattan"), ("complete", "cosine"), ("single", "euclidean")],
)
def test_connectivity(linkage, metric):
    settings = {"linkage": linkage, "metric": metric, "connectivity": grid_to_graph(10, 15), "compute_distances": True}
    ours, theirs = (each.AgglomerativeClustering(9, **settings).fit(X) for each in (bc, cluster))
    assert same_partition(ours.labels_, theirs.labels_)
    assert_allclose(np.sort(ours.distances_), np.sort(theirs.distances_), rtol=1e-6)


def test_connected_regions_keep_equal_rows_apart(tmp_path):
    image = np.tile(np.repeat([0.0, 1.0, 0.0], [5, 4, 3]), (6, 1)).reshape(-1, 1)
    model = bc.AgglomerativeClustering(3, connectivity=grid_to_graph(6, 12), summary_size=10)
    assert_array_equal(model.fit(da.from_array(image, 20)).labels_[:12], np.repeat([0, 1, 2], [5, 4, 3]))
    model.save(tmp_path)
    assert_array_equal(bc.load(tmp_path).predict([[0.1], [0.9]]), [0, 1])


def test_a_graph_in_pieces_is_joined():
    with pytest.warns(ConvergenceWarning, match="has 3 components"):
        model = bc.AgglomerativeClustering(3, connectivity=lambda x: kneighbors_graph(x, 8)).fit(X)
    assert model.n_connected_components_ == 3 and same_partition(model.labels_, PLANTED)


@pytest.mark.parametrize("connectivity", [None, grid_to_graph(10, 15)])
def test_agglomerative_on_distances(connectivity):
    settings = {"linkage": "average", "metric": "precomputed", "connectivity": connectivity}
    ours, theirs = (each.AgglomerativeClustering(7, **settings).fit(DISTANCES) for each in (bc, cluster))
    assert same_partition(ours.labels_, theirs.labels_)
    assert_array_equal(ours.predict(DISTANCES[:5] + 0.01), ours.labels_[:5])


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (X, {"metric": "manhattan"}),
        (X, {"metric": "canberra", "cluster_selection_method": "leaf"}),
        (X, {"alpha": 1.7, "cluster_selection_method": "leaf"}),
        (X, {"alpha": 0.6, "metric": "chebyshev", "cluster_selection_method": "leaf"}),
        (sparse.csr_array(X), {}),
        (DISTANCES, {"metric": "precomputed", "cluster_selection_method": "leaf"}),
    ],
)
def test_hdbscan(x, settings, tmp_path):
    ours, theirs = (each.HDBSCAN(6, 3, copy=True, **settings).fit(x) for each in (bc, cluster))
    assert adjusted_rand_score(ours.labels_, theirs.labels_) > 0.97  # Equal distances can merge in another order.
    assert same_partition(ours.dbscan_clustering(1.1), theirs.dbscan_clustering(1.1))
    ours.save(tmp_path)
    assert_array_equal(bc.load(tmp_path).predict(x), ours.labels_)


def test_hdbscan_on_a_graph_in_pieces(cli, tmp_path):
    expected = bc.HDBSCAN(10).fit(X).labels_
    graph = kneighbors_graph(X, 12, mode="distance")
    assert same_partition(bc.HDBSCAN(10, metric="precomputed").fit(graph).labels_, expected)
    edges = graph.tocoo()
    pd.DataFrame({"source": edges.row, "target": edges.col, "distance": edges.data}).to_parquet(tmp_path / "e.parquet")
    flags = "--method=hdbscan", "--set=model.metric=precomputed", "--set=model.min_cluster_size=10"
    code, printed = cli("fit", tmp_path / "e.parquet", *flags, "--out", tmp_path / "out")
    assert code == 0, printed
    assert same_partition(read_labels(tmp_path / "out").cluster, expected)


def test_hdbscan_on_text():
    table = frame(X).assign(kind=np.array([*"abc"])[PLANTED])
    assert same_partition(bc.HDBSCAN(10, metric="gower").fit(table).labels_, PLANTED)
    words = pd.DataFrame({"word": [f"{stem}{number}" for stem in ("apple", "orchestra") for number in range(8)]})
    assert_array_equal(bc.HDBSCAN(metric="levenshtein").fit(words).labels_, np.repeat([0, 1], 8))


def test_hdbscan_centres():
    ours, theirs = (each.HDBSCAN(10, store_centers="both", copy=True).fit(X) for each in (bc, cluster))
    order = [theirs.labels_[ours.labels_ == number][0] for number in range(3)]
    assert_allclose(ours.centroids_, theirs.centroids_[order])
    assert_array_equal(ours.medoids_, theirs.medoids_[order])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_samples_follow_the_mixture(covariance_type):
    model = bc.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X @ np.tri(3))
    x, components = model.sample(20_000)
    refitted = bc.GaussianMixture(3, covariance_type=covariance_type).fit(x, known=components)
    for name in "weights_", "means_", "covariances_":
        assert_allclose(getattr(refitted, name), getattr(model, name), rtol=0.07, atol=0.07)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_goes_on_where_the_last_fit_stopped():
    settings = {"means_init": X[:3], "tol": 0}
    whole, stepwise = (
        bc.GaussianMixture(3, max_iter=3, **settings),
        bc.GaussianMixture(3, max_iter=1, warm_start=True, **settings),
    )
    assert_allclose(stepwise.fit(X).fit(X).fit(X).means_, whole.fit(X).means_)
    assert stepwise.lower_bounds_ == pytest.approx(whole.lower_bounds_[-1:])
    assert any(stepwise.set_params(tol=1e-3).fit(X).converged_ for _ in range(50))


@pytest.mark.parametrize("make", [bc.KMeans, bc.BisectingKMeans, bc.FuzzyCMeans])
def test_a_function_as_init(make):
    calls = []

    def spread_out(x, n_clusters, random_state):
        calls.append(random_state.rand())
        return x[np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, n_clusters).astype(int)]]

    assert same_partition(make(3, init=spread_out, random_state=0).fit(X).labels_, PLANTED) and calls


def test_bisecting_from_random_rows():
    assert same_partition(bc.BisectingKMeans(3, init="random", random_state=0).fit(X).labels_, PLANTED)


def test_spectral_clustering_of_neighbours():
    model = bc.SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0)
    spectra = []
    for distances in DISTANCES, *(kneighbors_graph(X, k, mode="distance", include_self=True) for k in (10, 80)):
        assert same_partition(model.fit(distances).labels_, PLANTED)
        assert_array_equal(model.predict(distances), model.labels_)
        spectra.append(model.eigenvalues_)
    assert_allclose(spectra, [spectra[0]] * 3, atol=1e-9)


def test_mini_batches_give_the_running_means():
    model = bc.MiniBatchKMeans(3, batch_size=50, random_state=0)
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    labels = model.predict(X)
    assert same_partition(labels, PLANTED) and len(model.labels_) == 50
    assert_allclose(model.cluster_centers_, [X[labels == number].mean(axis=0) for number in range(3)])


def test_euclidean_distances():
    assert_allclose(bc.euclidean_distances(X, X[:4], squared=True), DISTANCES[:, :4] ** 2)


@pytest.mark.parametrize(
    ("estimator", "x", "message"),
    [
        (bc.AgglomerativeClustering(metric="precomputed"), DISTANCES, "needs rows"),
        (bc.AgglomerativeClustering(connectivity=np.eye(3)), X, r"shape \(3, 3\)"),
        (bc.AgglomerativeClustering(connectivity=object()), X, "must be a matrix"),
        (bc.AgglomerativeClustering(connectivity=np.ones((3, 3))), [[0, 1], [2, np.nan], [1, 1]], "all its values"),
        (bc.HDBSCAN(metric="precomputed"), X, "square"),
        (bc.HDBSCAN(metric="precomputed"), np.triu(DISTANCES), "not symmetric"),
        (bc.HDBSCAN(metric="precomputed"), -DISTANCES, "negative"),
        (bc.HDBSCAN(metric="precomputed", store_centers="both"), DISTANCES, "rows of numbers"),
        (bc.HDBSCAN(metric="manhattan", summary_size=100), X, "summary_size=100"),
        (bc.HDBSCAN(metric="cosine", algorithm="kd_tree"), X, "cannot search"),
        (bc.KMeans(3, init=lambda x, k, random_state: x[:2]), X, r"shape \(3, 3\)"),
    ],
)
def test_refusals(estimator, x, message):
    with pytest.raises(bc.InputError, match=message):
        estimator.fit(x)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_other_ways_to_assign_labels(affinity):
    for how in "cluster_qr", "discretize", cluster.KMeans(3, random_state=0):
        model = bc.SpectralClustering(3, affinity=affinity, assign_labels=how, random_state=0)
        assert same_partition(model.fit_predict(X), PLANTED)
    with pytest.raises(bc.InputError, match="gave 2 clusters"):
        model.set_params(assign_labels=cluster.KMeans(2)).fit(X)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_a_small_n_components_counts_eigenvectors(affinity):
    usual, same, more, fewer = (
        bc.SpectralClustering(4, affinity=affinity, n_components=count, random_state=0).fit(X)
        for count in (None, 4, 8, 3)
    )
    assert_array_equal(same.labels_, usual.labels_)
    for model in more, fewer:
        assert_allclose(model.transform(X), usual.transform(X), atol=1e-9)
        assert model.n_clusters_ == 4 and not same_partition(model.labels_, usual.labels_)
    assert homogeneity_score(PLANTED, fewer.labels_) == pytest.approx(1)


def test_an_affinity_of_two_rows():
    def affinity(row, other):
        return np.exp(-np.sum((row - other) ** 2) / 8)

    assert same_partition(bc.SpectralClustering(3, affinity=affinity, n_components=20).fit_predict(X), PLANTED)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_assigned_centres_predict(metric, tmp_path):
    model = bc.KMeans(3, metric=metric, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert_array_equal(model.predict(X), 2 - model.labels_)
    model.cluster_centers_ = X[:5].tolist()
    model.save(tmp_path)
    assert_array_equal(bc.load(tmp_path).predict(X[:5]), range(5))
    with pytest.raises(bc.InputError, match="rows of 3 numbers"):
        model.cluster_centers_ = X[:3, :2]


@pytest.mark.parametrize("base", [bc.HDBSCAN, bc.GaussianMixture])
def test_a_subclass_may_have_a_plain_fit(base):
    class Doubled(base):
        def fit(self, X, y=None):
            return super().fit(2 * X)

    assert_array_equal(Doubled(3, random_state=0).fit_predict(X), base(3, random_state=0).fit_predict(2 * X))


def test_distances_are_left_out_on_request():
    assert not hasattr(bc.AgglomerativeClustering(compute_distances=False).fit(X), "distances_")


@pytest.mark.parametrize("make", [bc.KMeans, bc.GaussianMixture])
def test_equal_clusters_are_numbered_by_position(make):
    x = np.arange(12.0)[:, None] + np.repeat([200, 0, 100], 4)[:, None]
    for seed in range(4):
        assert_array_equal(make(3, random_state=seed).fit_predict(x), np.repeat([2, 0, 1], 4))


def test_gamma_alone_chooses_the_rbf_affinity():
    alone, named = (bc.SpectralClustering(3, gamma=0.1, **each).fit(X) for each in ({}, {"affinity": "rbf"}))
    assert alone.gamma_ == 0.1 and alone.eigenvalues_ == pytest.approx(named.eigenvalues_)
    assert bc.SpectralClustering(3, gamma=0.1, affinity="nearest_neighbors").fit(X).gamma_ is None
    assert bc.SpectralClustering(3, kernel_params={"gamma": 0.1}).fit(X).gamma_ == 0.1
    with pytest.raises(AttributeError, match="compared only with landmarks"):
        _ = alone.affinity_matrix_


@pytest.mark.parametrize("settings", [{"compute_full_tree": True}, {"n_clusters": None, "distance_threshold": 0}])
def test_the_full_tree_is_over_the_rows(settings, monkeypatch):
    monkeypatch.setattr("bigclust.methods.agglomerative.method.AgglomerativeParameters.summary_size", 50)
    model = bc.AgglomerativeClustering(summary_size=50, **settings)
    assert_array_equal(model.fit(X).children_, cluster.AgglomerativeClustering(**settings).fit(X).children_)
    monkeypatch.setattr("bigclust.api.estimators.agglomerative._MOST_ROWS_IN_FULL_TREE", 100)
    with pytest.warns(UserWarning, match="too many rows for the full tree"):
        assert model.fit(X).n_leaves_ <= 50


def test_distances_may_round_to_below_zero():
    distances = 1 - cosine_similarity(X.astype(np.float32))
    assert distances.min() < 0
    for name, settings in ("AgglomerativeClustering", {"linkage": "average"}), ("HDBSCAN", {"copy": True}):
        ours, theirs = (getattr(each, name)(metric="precomputed", **settings).fit(distances) for each in (bc, cluster))
        assert adjusted_rand_score(ours.labels_, theirs.labels_) > 0.97


@pytest.mark.parametrize("metric", [manhattan_distances, lambda x: squareform(pdist(x, "chebyshev"))])
def test_a_metric_of_one_matrix(metric):
    x = blobs(300, 3, 3, seed=2)[0]
    ours, theirs = (each.AgglomerativeClustering(9, linkage="average", metric=metric).fit(x) for each in (bc, cluster))
    assert same_partition(ours.labels_, theirs.labels_)


def test_hdbscan_takes_infinity():
    (x := X.copy())[[0, 7], [1, 2]] = np.inf
    ours, theirs = (each.HDBSCAN(10, copy=True).fit(x) for each in (bc, cluster))
    for own, other in (ours.labels_, theirs.labels_), (ours.dbscan_clustering(3), theirs.dbscan_clustering(3)):
        assert same_partition(own, other) and np.flatnonzero(own == -2).tolist() == [0, 7]
    within = np.where(PLANTED[:, None] == PLANTED, DISTANCES, np.inf)
    assert same_partition(bc.HDBSCAN(20, metric="precomputed").fit_predict(within), PLANTED)


def test_mini_batches_start_from_given_centres():
    ours, theirs = (each.MiniBatchKMeans(3, init=CENTRES, n_init=1, reassignment_ratio=0) for each in (bc, cluster))
    for batch in np.split(X[np.argsort(PLANTED)], 5):
        assert_allclose(ours.partial_fit(batch).cluster_centers_, theirs.partial_fit(batch).cluster_centers_)


def test_centres_may_be_assigned_without_a_fit():
    (model := bc.KMeans()).cluster_centers_ = CENTRES
    assert_array_equal(model.predict(X), PLANTED)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_mixture_follows_assigned_parameters(kind, tmp_path):
    theirs = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X @ np.tri(3))
    ours, names = (
        bc.GaussianMixture(covariance_type=kind),
        ["weights_", "means_", "covariances_", "precisions_cholesky_"],
    )
    for name in names:
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    for model, name in itertools.product([ours, theirs], names[: 2 if kind == "tied" else 4]):
        setattr(model, name, getattr(model, name)[[1, 2, 0]])
    ours.save(tmp_path)
    assert_allclose(bc.load(tmp_path).predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    with pytest.raises(bc.InputError, match=r"need \(3, 3\)"):
        ours.means_ = X[:2]
    assert ours.fit(X).n_iter_


def test_dbscan_takes_p_beside_other_metric_params():
    ours = bc.DBSCAN(1.5, metric="minkowski", p=1, metric_params={"w": np.ones(3)}).fit(X)
    assert_array_equal(ours.core_sample_indices_, cluster.DBSCAN(1.5, metric="manhattan").fit(X).core_sample_indices_)
