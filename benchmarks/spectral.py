"""Spectral clustering, kernel k-means and fuzzy c-means: python -m benchmarks.spectral [SECTION ...]"""

import sys

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, WORK, best_time, blobs, command_line, isolated, lake, print_header, print_row

ROWS_A_FILE = 500_000


def make_rings(n_rows, part=0):
    generator = np.random.default_rng(part)
    labels, angles = generator.integers(3, size=n_rows), generator.uniform(0, 2 * np.pi, n_rows)
    x = (labels + 1)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return x + generator.normal(0, 0.08, x.shape), labels


def ari(truth, labels):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(truth, labels)


def cluster_rings(contender):
    import dask.array as da
    import dask_ml.cluster
    import sklearn.cluster

    import bigclust as bc

    make, wrap = {
        "bigclust": (lambda: bc.SpectralClustering(3), np.asarray),
        "bigclust, rbf": (lambda: bc.SpectralClustering(3, affinity="rbf"), np.asarray),
        "scikit-learn": (
            lambda: sklearn.cluster.SpectralClustering(3, affinity="nearest_neighbors", n_jobs=-1),
            np.asarray,
        ),
        "dask-ml": (lambda: dask_ml.cluster.SpectralClustering(3), lambda x: da.from_array(x, (50_000, -1))),
    }[contender]

    def fit(x):
        return np.asarray(make().set_params(random_state=0).fit(wrap(x)).labels_)

    fit(make_rings(2000)[0])  # This loads the imports and the compiled code.
    x, truth = make_rings(200_000)
    seconds, labels = best_time(lambda: fit(x), 3 if contender == "bigclust" else 1)
    return {"seconds": seconds, "ari": ari(truth, labels)}


def rings():
    print_header("200,000 rows", "Seconds", "ARI", "Peak MB")
    for contender in "bigclust", "bigclust, rbf", "scikit-learn", "dask-ml":
        result = isolated(cluster_rings, contender)
        print_row(contender, result["seconds"], f"{result['ari']:.3f}", result["peak"] // 10**6)


def ring_lake(n_files):
    return lake(f"rings-{n_files}", n_files, lambda number: make_rings(ROWS_A_FILE, number)[0])


def scale():
    print_header("Rows, under --memory 1GB", "Seconds", "Peak MB", "ARI of the first file")
    for n_files in 2, 8, 40:
        out = WORK / "spectral-result"
        flags = "--method", "spectral", "-k", 3, "--scale", "none", "--memory", "1GB", "--overwrite", "--out", out
        result = isolated(command_line, "fit", ring_lake(n_files), *flags)
        labels = pd.read_parquet(sorted(out.glob("labels/part-0-*"))).cluster
        score = ari(make_rings(ROWS_A_FILE)[1], labels)
        print_row(f"{result['n_rows']:,}", result["wall"], result["peak"] // 10**6, f"{score:.3f}")


def quality():
    from sklearn.metrics import normalized_mutual_info_score

    import bigclust as bc

    def scores(path, score):
        x = pd.read_parquet(path)
        truth = x.pop("label").to_numpy()
        scored = truth != 0 if path.parent.name == "suite" else slice(None)  # There, 0 marks noise.
        for seed in range(5):
            labels = bc.SpectralClustering(len(set(truth[scored])), random_state=seed).fit(x).labels_
            yield score(truth[scored], labels[scored])

    print_header("Data", "Mean of five seeds", "Least", "Most")
    for name in "pendigits", "letter":
        values = list(scores(DATA / f"real/{name}.parquet", normalized_mutual_info_score))
        print_row(f"{name}, NMI", np.mean(values), min(values), max(values))
    small = [path for path in sorted(DATA.glob("suite/*.parquet")) if len(pd.read_parquet(path)) <= 10_000]
    values = np.mean([list(scores(path, ari)) for path in small], axis=0)
    print_row(f"{len(small)} small sets, mean ARI", values.mean(), values.min(), values.max())


def fuzzy_steps(contender, n_rows, width, k, m):
    """Time ten steps from the same centres."""
    x = blobs(n_rows, width, k, spread=3, dtype="float64")[0]
    start = x[:k] + 0.1
    if contender == "bigclust":
        import bigclust as bc

        model = bc.FuzzyCMeans(k, m, init=start, max_iter=10, tol=0)
        seconds, centres = best_time(lambda: model.fit(x).cluster_centers_)
    else:
        from scipy.spatial.distance import cdist
        from skfuzzy.cluster import cmeans

        odds = cdist(start, x) ** (-2 / (m - 1))
        seconds, centres = best_time(lambda: cmeans(x.T, k, m, 0, 10, init=odds / odds.sum(axis=0))[0], 1)
    return {"seconds": seconds, "centres": centres.tolist()}


def fuzzy():
    print_header("Rows x columns, k, m", "bigclust, s", "scikit-fuzzy, s", "Ratio", "Largest difference of centres")
    for shape in (1_000_000, 2, 3, 2), (500_000, 16, 10, 2), (200_000, 64, 32, 1.3):
        ours, theirs = (isolated(fuzzy_steps, contender, *shape) for contender in ("bigclust", "scikit-fuzzy"))
        gap = np.abs(np.subtract(ours["centres"], theirs["centres"])).max()
        times = ours["seconds"], theirs["seconds"], theirs["seconds"] / ours["seconds"]
        print_row("{:,} x {}, {}, {}".format(*shape), *times, gap)


def cluster_by_kernel(m):
    import bigclust as bc

    x, truth, _ = blobs(1_000_000, 16, 10, spread=3)
    model = bc.KernelKMeans(10, m=m, random_state=0).fit(x[:2000])
    seconds, labels = best_time(lambda: model.fit(x).labels_, 1)
    return {"seconds": seconds, "ari": ari(truth, labels)}


def kernel():
    print_header("1,000,000 x 16, k=10", "Seconds", "ARI", "Peak MB")
    for name, m in ("hard", None), ("m=1.5", 1.5):
        result = isolated(cluster_by_kernel, m)
        print_row(name, result["seconds"], f"{result['ari']:.3f}", result["peak"] // 10**6)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (rings, scale, quality, fuzzy, kernel)}
    for name in sys.argv[1:] or sections:
        sections[name]()
