"""For each method: its settings for an input, its peers, and the measure of quality."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from benchmarks import communities, duplicates, neighbours

_SCORED_ROWS = 500_000
_BATCH_ROWS = 8192


class Quality(NamedTuple):
    name: str
    measure: Callable
    """Takes the rows, their classes, the labels and the model. None where there is nothing to measure."""
    is_as_good: Callable
    """Takes a peer's figure and ours."""


def _cost(x, classes, labels, model):
    """The share of the variance that lies within the clusters."""
    x, labels = x[:: 1 + len(x) // _SCORED_ROWS], labels[:: 1 + len(x) // _SCORED_ROWS]
    x = x - x.mean(axis=0, dtype=np.float64)
    between = sum(np.square(np.bincount(labels, column)) for column in x.T) / np.maximum(np.bincount(labels), 1)
    return float(1 - between.sum() / np.square(x).sum())


def _ari(x, classes, labels, model):
    score = resolve_name("sklearn.metrics:adjusted_rand_score")
    return None if classes is None else score(classes[:_SCORED_ROWS], labels[:_SCORED_ROWS])


def _likelihood(x, classes, labels, model):
    return float(model.score(x[:_SCORED_ROWS]))


def _recall(x, classes, found, model):
    return neighbours.recall_of(x.astype(np.float64), found, 1000)


def _share_dropped(x, classes, is_dropped, model):
    return float(is_dropped.mean())


RECALL = Quality("recall", _recall, lambda theirs, ours: theirs >= min(ours, neighbours.RECALL) - 0.01)
DROPPED = Quality("share dropped", _share_dropped, lambda theirs, ours: theirs >= 0.99 * ours)
COST = Quality("cost", _cost, lambda theirs, ours: theirs <= 1.001 * ours)
ARI = Quality("ARI", _ari, lambda theirs, ours: ours is None or theirs >= ours - 0.01)
LIKELIHOOD = Quality("log-likelihood", _likelihood, lambda theirs, ours: theirs >= ours - 0.01)


def estimator(name, **fixed):
    """A contender takes the rows, the settings and a seed, and returns the labels and the model."""

    def contend(x, settings, seed):
        model = resolve_name(name)(**settings, **fixed)
        if hasattr(model, "random_state"):
            model.random_state = seed
        return np.asarray(model.fit_predict(x)), model

    return contend


def _faiss(x, settings, seed):
    model = resolve_name("faiss:Kmeans")(x.shape[1], settings["n_clusters"], seed=seed)
    model.train(x := x.astype(np.float32, copy=False))
    return model.assign(x)[1], None


def _breathing(x, settings, seed):
    return resolve_name("bkmeans:BKMeans")(**settings, random_state=seed).fit(x).predict(x), None


def _dask_ml_spectral(x, settings, seed):
    rows = resolve_name("dask.array:from_array")(x, (max(len(x) // 4, 1000), -1))
    model = resolve_name("dask_ml.cluster:SpectralClustering")(**settings, gamma=1 / x.shape[1], random_state=seed)
    return np.asarray(model.fit(rows).labels_), None


def _nystroem(x, settings, seed):
    gamma = 1 / (2 * x[:10_000].var(axis=0).sum())
    features = resolve_name("sklearn.kernel_approximation:Nystroem")(gamma=gamma, n_components=256, random_state=seed)
    return estimator("sklearn.cluster:KMeans")(features.fit_transform(x), settings, seed)


def _scikit_fuzzy(x, settings, seed):
    memberships = resolve_name("skfuzzy.cluster:cmeans")(
        x.T, settings["n_clusters"], settings["m"], 0.005, 300, seed=seed
    )
    return memberships[1].argmax(axis=0), None


def _fastcluster(x, settings, seed):
    tree = resolve_name("fastcluster:linkage" if len(x) <= 20_000 else "fastcluster:linkage_vector")(x, "ward")
    return resolve_name("scipy.cluster.hierarchy:fcluster")(tree, settings["n_clusters"], "maxclust"), None


def _dbscan_package(x, settings, seed):
    return resolve_name("dbscan:DBSCAN")(x.astype(np.float64, copy=False), **settings)[0], None


def _fast_hdbscan(x, settings, seed):
    """It does not count a row among its own neighbours."""
    return estimator("fast_hdbscan:HDBSCAN")(x, settings | {"min_samples": settings["min_samples"] - 1}, seed)


def _mini_batches(x, settings, seed):
    model = resolve_name("sklearn.cluster:MiniBatchKMeans")(**settings, random_state=seed, compute_labels=False)
    for first in range(0, len(x), _BATCH_ROWS):
        model.partial_fit(x[first : first + _BATCH_ROWS])
    return model.predict(x), None


def _of_rows(function):
    """A contender from another benchmark, which takes only float32 rows."""
    return lambda x, settings, seed: (np.asarray(function(x.astype(np.float32, copy=False))), None)


def _tree_neighbours(x, settings, seed):
    search = resolve_name("sklearn.neighbors:NearestNeighbors")(n_neighbors=neighbours.K, n_jobs=-1)
    return search.fit(x).kneighbors(return_distance=False), None


def _our_duplicates(x, settings, seed):
    return ~resolve_name("bigclust:find_duplicates")(x, **settings)["keep"].to_numpy(), None


def _tree_duplicates(x, settings, seed):
    graph = resolve_name("sklearn.neighbors:radius_neighbors_graph")(x, settings["threshold"], n_jobs=-1)
    return duplicates.dropped_by(graph.nonzero(), len(x)), None


def _constrained(x, settings, seed):
    limits = {"size_min": settings["min_size"], "size_max": settings["max_size"], "n_init": 1}
    return estimator("k_means_constrained:KMeansConstrained")(x, {"n_clusters": settings["n_clusters"]} | limits, seed)


def _radius(x, n_neighbours, share):
    """Within which this share of the rows have so many neighbours, themselves included."""
    distances = resolve_name("bigclust:nearest_neighbors")(x[:: 1 + len(x) // 200], x, n_neighbours)[0]
    return float(f"{np.quantile(distances[:, -1], share):.3g}") or 1e-3


class Contest(NamedTuple):
    quality: Quality
    peers: dict[str, Callable]
    settings: Callable = lambda x, k: {"n_clusters": k}
    method: str | None = None
    """The method to fit, if the contest has another name."""
    ours: Callable | None = None
    """Our contender, if it is not a method. `command` is then its command line, with fields for the settings."""
    command: str = ""


def _components(x, k):
    return {"n_components": k}


CONTESTS = {
    "kmeans": Contest(
        COST,
        {
            "scikit-learn": estimator("sklearn.cluster:KMeans"),
            "intelex": estimator("sklearnex.cluster:KMeans"),
            "faiss": _faiss,
            "scikit-learn, 10 runs": estimator("sklearn.cluster:KMeans", n_init=10),
            "breathing": _breathing,
        },
    ),
    "bisecting": Contest(COST, {"scikit-learn": estimator("sklearn.cluster:BisectingKMeans")}),
    "streaming": Contest(COST, {"scikit-learn": _mini_batches}),
    # Past a few columns, the usual m of 2 draws all centres to one point.
    "fuzzy": Contest(COST, {"scikit-fuzzy": _scikit_fuzzy}, lambda x, k: {"n_clusters": k, "m": 1 + 3 / x.shape[1]}),
    "kernel": Contest(COST, {"scikit-learn": _nystroem}),
    "spectral": Contest(
        ARI,
        {
            "scikit-learn": estimator("sklearn.cluster:SpectralClustering", affinity="nearest_neighbors", n_jobs=-1),
            "dask-ml": _dask_ml_spectral,
        },
    ),
    "hierarchical": Contest(
        COST, {"fastcluster": _fastcluster, "betula-cluster": estimator("betula_cluster:Betula", method="ward")}
    ),
    "gaussian": Contest(LIKELIHOOD, {"scikit-learn": estimator("sklearn.mixture:GaussianMixture")}, _components),
    "mixture": Contest(
        LIKELIHOOD,
        {"scikit-learn": estimator("sklearn.mixture:GaussianMixture", covariance_type="diag")},
        _components,
    ),
    "dbscan": Contest(
        ARI,
        {"scikit-learn": estimator("sklearn.cluster:DBSCAN", n_jobs=-1), "dbscan": _dbscan_package},
        lambda x, k: {"eps": _radius(x, 10, 0.9), "min_samples": 10},
    ),
    "hdbscan": Contest(
        ARI,
        {
            "fast-hdbscan": _fast_hdbscan,
            "scikit-learn": estimator("sklearn.cluster:HDBSCAN", n_jobs=-1, copy=False),
        },
        lambda x, k: {"min_cluster_size": max(10, len(x) // (20 * k)), "min_samples": 10},
    ),
    "leiden": Contest(
        ARI,
        {"PyNNDescent and igraph": _of_rows(communities.pynndescent_and_igraph), "EVoC": _of_rows(communities.evoc)},
        lambda x, k: {},
    ),
    "size-limits": Contest(
        COST,
        {"k-means-constrained": _constrained},
        lambda x, k: {"n_clusters": k, "min_size": int(0.8 * len(x) / k), "max_size": int(1.2 * len(x) / k)},
        method="kmeans",
    ),
    "neighbours": Contest(
        RECALL,
        {"PyNNDescent": _of_rows(neighbours.pynndescent), "scikit-learn": _tree_neighbours},
        lambda x, k: {"n_neighbors": neighbours.K, "recall": neighbours.RECALL},
        ours=_of_rows(neighbours.ours),
        command="distances --neighbors {n_neighbors} --recall {recall}",
    ),
    "duplicates": Contest(
        DROPPED,
        {"scikit-learn": _tree_duplicates},
        lambda x, k: {"threshold": _radius(x, 2, 0.1)},
        ours=_our_duplicates,
        command="dedup --threshold {threshold} --no-report",
    ),
}
