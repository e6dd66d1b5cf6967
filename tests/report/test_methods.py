"""The report and the choice of k, with each method."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles
from sklearn.mixture import GaussianMixture

import bigclust as bc
from bigclust.registry import METHODS
from tests.report.test_report import pictures, section
from tests.support import blobs, frame, read_labels, read_record, same_partition, write_lake

OWN_PICTURES = {
    "kmeans": {"Calinski-Harabasz", "Gap", "Silhouette", "Stability", "Inertia", "Convergence"},
    "spectral": {"Eigengap", "Spectrum"},
    "hierarchical": {"Calinski-Harabasz", "Dendrogram"},
    "bisecting": {"Calinski-Harabasz", "Dendrogram", "Convergence"},
    "gaussian": {"BIC", "ICL", "Convergence"},
    "mixture": {"BIC", "ICL", "Convergence"},
}
SIZES = {"leiden": [], "dbscan": ["--set", "model.eps=5"], "hdbscan": ["--set", "model.min_cluster_size=20"]}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_k_and_reports(method, cli, tmp_path):
    x, planted, _ = blobs(300, 5, 4)
    lake, out = write_lake(tmp_path / "lake", frame(x), [100, 200]), tmp_path / "out"
    code, printed = cli("fit", lake, "--method", method, *SIZES.get(method, ["-k", "auto"]), "--out", out)
    assert code == 0, printed
    page = (out / "report.html").read_text()
    assert same_partition(read_labels(out)["cluster"], planted)
    assert len(read_record(out)["descriptions"]) == section(page, "details").count("Most typical") == 4
    assert OWN_PICTURES.get(method, set()) | {"Map"} <= set(pictures(page))
    verdict = read_record(out)["verdict"]
    assert verdict["structure"] == "clear"
    assert [cluster["grade"] for cluster in verdict["clusters"].values()] == ["distinct"] * 4
    model = bc.load(out)
    assert list(model.profile(lake)["n_rows"]) == read_record(out)["cluster_sizes"]
    assert "4 clusters" in model._repr_html_()


def test_density_methods_have_no_k():
    with pytest.raises(bc.InputError, match="finds the number of clusters itself"):
        bc.select_k(bc.DBSCAN(), np.eye(9))


@pytest.mark.parametrize("criterion", [None, "stability"])
def test_spectral_clustering_counts_rings(criterion):
    x, planted = make_circles(500, factor=0.3, noise=0.03, random_state=0)
    found = bc.select_k(bc.SpectralClustering(random_state=0), x, "2:4", criterion=criterion)
    assert found.best_k == found.picks["eigengap"] == 2
    assert same_partition(found.best_estimator.labels_, planted)


def test_bic_is_that_of_all_rows():
    x, *_ = blobs(40_000, 3, 3)
    found = bc.select_k(bc.GaussianMixture(random_state=0), x, range(1, 5))
    assert found.best_k == found.best_estimator.n_components == 3
    assert found.table["bic"][3] == pytest.approx(found.best_estimator.bic(x))
    assert found.table["bic"][3] == pytest.approx(GaussianMixture(3, random_state=0).fit(x).bic(x), rel=1e-5)


def test_one_gaussian_shows_no_clusters():
    found = bc.select_k(bc.GaussianMixture(random_state=0), np.random.default_rng(0).normal(size=(200, 2)), "2:4")
    assert found.has_clusters is False


def test_latent_classes_with_some_known():
    generator, planted = np.random.default_rng(0), np.arange(600) % 3
    answers = np.where(generator.random((600, 6)) < 0.85, planted[:, None], generator.integers(3, size=(600, 6)))
    table = frame(np.array(list("abc"))[answers])
    table["kind"] = pd.Series(planted.astype(str)).where(np.arange(600) < 30)
    found = bc.select_k(bc.MixtureModel(random_state=0), bc.read(table, known="kind"))
    assert found.best_k == found.table["k"].min() == 3


def test_trimming_keeps_outliers_from_raising_k():
    x, *_ = blobs(400, 4, 3)
    x[:8] = np.random.default_rng(0).normal(size=(8, 4)) * 500
    assert bc.select_k(bc.KMeans(trim=0.03, random_state=0), x, "2:6").best_k == 3


def test_shapes_that_are_all_noise_are_profiled():
    x = np.random.default_rng(0).normal(size=(80, 6))
    with pytest.warns(UserWarning):
        model = bc.DBSCAN(eps=1e-5, metric="correlation").fit(x)
    assert model.profile(x)["n_rows"].to_dict() == {-1: 80}
