"""One small model of each kind. `python -m tests.stored.kinds` saves those that today's format has no fixture of.

Fixtures stand for what users have stored, so once released they are never made again.
"""

from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pandas as pd

import bigclust as bc
from bigclust.cli import main
from bigclust.io.checksums import FORMAT_VERSION
from tests.support import blobs

FOLDER = Path(__file__).parent
TRAINING = {"n_clusters": 3, "random_state": 0}
DISTRIBUTIONS = {"visits": "poisson", "hour": {"type": "von_mises", "period": 24}}
OTHER_DISTRIBUTIONS = {"visits": "ordinal", "second": "time_of_day"}


def rows():
    x, groups, _ = blobs(48, 2, 3)
    table = pd.DataFrame(x.round(2), columns=["a", "b"])
    table["visits"], table["hour"] = 4 * groups + np.arange(48) % 2, (8 * groups + x[:, 0] % 1).round(2)
    return table.assign(kind=np.array([*"xyz"])[groups])


def given_to(name, table):
    """What the model of that name is fitted on, and labels."""
    numbers = table[["a", "b"]]
    if name.endswith("-rankings"):
        return table["kind"].map({"x": "a > b > c", "y": "b > a", "z": "c"}).to_frame("order")
    if name.endswith("-graph"):
        distances = bc.pairwise_distances(numbers)
        return np.exp(-distances) if name in ("spectral-graph", "leiden-graph") else distances
    if name == "kmeans-cube":
        return bc.read(table[["a", "b", "hour"]].to_numpy().T, features=0)
    if name == "kmeans-curves":
        lists = [row[: 3 + n % 2] for n, row in enumerate(table[["a", "b", "hour", "visits"]].to_numpy().tolist())]
        return bc.read({"curve": lists}, prepare={"curves": {"z_normalize": True}})
    if name.startswith("grouped"):
        return table[["a", "b", "visits", "kind"]]
    is_mixed = name.startswith("mixture") or name.endswith("-gower")
    return table[["a", "b", "visits", "hour", "kind"]].assign(second=3600 * table.hour) if is_mixed else numbers


def estimators():
    return {
        "kmeans": bc.KMeans(**TRAINING),
        "kmeans-cosine": bc.KMeans(metric="cosine", **TRAINING),
        "kmeans-cube": bc.KMeans(metric="correlation", **TRAINING),
        "kmeans-curves": bc.KMeans(**TRAINING),
        "kmeans-mahalanobis": bc.KMeans(metric="mahalanobis", **TRAINING),
        "kmeans-haversine": bc.KMeans(metric="haversine_km", **TRAINING),
        "kmeans-trimmed": bc.KMeans(trim=0.1, **TRAINING),
        "kmeans-paired": bc.KMeans(must_link=[[0, 1]], **TRAINING),
        "kmeans-size-limited": bc.KMeans(min_size=16, **TRAINING),
        "grouped": bc.Grouped(bc.KMeans(2, random_state=0), by="kind"),
        "grouped-dbscan": bc.Grouped(bc.DBSCAN(2), by=["kind", "visits"]),
        "spectral": bc.SpectralClustering(**TRAINING),
        "spectral-rbf": bc.SpectralClustering(affinity="rbf", **TRAINING),
        "spectral-graph": bc.SpectralClustering(affinity="precomputed", **TRAINING),
        "kernel": bc.KernelKMeans(n_components=12, **TRAINING),
        "fuzzy": bc.FuzzyCMeans(**TRAINING),
        "hierarchical": bc.AgglomerativeClustering(summary_size=12, **TRAINING),
        "hierarchical-gower": bc.AgglomerativeClustering(linkage="average", metric="gower", **TRAINING),
        "hierarchical-exact-gower": bc.AgglomerativeClustering(
            linkage="single", metric="gower", distance_threshold=0.1, summary_size=12, random_state=0
        ),
        "hierarchical-graph": bc.AgglomerativeClustering(3, linkage="average", metric="precomputed"),
        "bisecting": bc.BisectingKMeans(**TRAINING),
        "gaussian": bc.GaussianMixture(3, random_state=0),
        "mixture": bc.MixtureModel(3, distributions=DISTRIBUTIONS, random_state=0),
        "mixture-uncertain": bc.MixtureModel(3, distributions=OTHER_DISTRIBUTIONS, uncertain=["a"], random_state=0),
        "mixture-rankings": bc.MixtureModel(3, distributions={"order": "plackett_luce"}, random_state=0),
        "dbscan": bc.DBSCAN(2),
        "dbscan-canberra": bc.DBSCAN(0.5, metric="canberra"),
        "dbscan-graph": bc.DBSCAN(2, metric="precomputed"),
        "hdbscan": bc.HDBSCAN(),
        "hdbscan-linked": bc.HDBSCAN(summary_size=2, use_summary=False),
        "hdbscan-gower": bc.HDBSCAN(metric="gower"),
        "leiden": bc.Leiden(),
        "leiden-graph": bc.Leiden(affinity="precomputed"),
        "streaming": bc.StreamingKMeans(**TRAINING),
    }


def save_missing(folder):
    folder.mkdir(exist_ok=True)
    file = folder / "rows.csv"
    table = pd.read_csv(file) if file.exists() else rows()
    for name, estimator in estimators().items():
        if not (folder / name).exists():
            with mock.patch("bigclust.groups.exchange.block_rows", lambda _: 16):  # So that some group is large.
                estimator.fit(given := given_to(name, table))
            for shift in range(3 * (name == "streaming")):  # So that it has events to remember.
                estimator.partial_fit(np.tile(given + 100 + shift, (20, 1)))
            estimator.save(folder / name)
            table[f"by {name}"] = estimator.predict(given)
    table.to_csv(file, index=False)


def save_matched(folder):
    """A model of a prepared array, with column weights and matched ids."""
    table = pd.read_csv(folder / "rows.csv")
    given = given_to("kmeans-matched", table)
    estimator = bc.KMeans(2, random_state=0).fit(bc.Prepare(column_weights={"a": 2}).fit_transform(given))
    estimator.match_ids(folder / "kmeans", given).save(folder / "kmeans-matched")
    table.assign(**{"by kmeans-matched": estimator.predict(given)}).to_csv(folder / "rows.csv", index=False)


def save_result(folder):
    """Made in memory, so that it records no path of this machine."""
    rows().to_parquet("memory://lake/part-0.parquet", index=False)
    assert not main(["fit", "memory://lake", "-k3", "--set=prepare.pca=3", "--no-report", "--out", "memory://result"])
    fsspec.filesystem("memory").get("/result/", str(folder / "result"), recursive=True)


if __name__ == "__main__":
    save_missing(today := FOLDER / f"version-{FORMAT_VERSION}")
    if not (today / "kmeans-matched").exists():
        save_matched(today)
    if not (today / "result").exists():
        save_result(today)
