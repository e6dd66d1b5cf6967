"""k-means with thousands of clusters on real vectors, beside SuperKMeans and faiss. Times include every row's label.

python -m benchmarks.many_clusters VECTORS K [fast] [balanced] [thorough] [flat] [two_levels] [faiss]

VECTORS is a .npy file, or a Parquet file with a list column named `embedding`.
"""

import sys
import time
from functools import partial

import numpy as np

from benchmarks.harness import isolated, print_header, print_row


def load(path):
    if path.endswith(".npy"):
        return np.load(path)
    import pyarrow.parquet as pq

    column = pq.read_table(path, columns=["embedding"])["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1).copy()


def ours(effort, x, k):
    import bigclust as bc

    model = bc.KMeans(k, effort=effort, random_state=0).fit(x)
    return model.cluster_centers_, model.labels_


def superkmeans(hierarchical, x, k):
    """On all rows, and with the faster of its two ways to label them."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, x.shape[1], hierarchical, sampling_fraction=1.0, max_points_per_cluster=len(x))
    centres = model.train(x)
    return centres, model.assign_training_points(x, centres)


def faiss(x, k):
    import faiss

    model = faiss.Kmeans(x.shape[1], k, niter=10, min_points_per_centroid=1, max_points_per_centroid=len(x))
    model.train(x)
    return model.centroids, model.index.search(x, 1)[1][:, 0]


CONTENDERS = {effort: partial(ours, effort) for effort in ("fast", "balanced", "thorough")} | {
    "flat": partial(superkmeans, False),
    "two_levels": partial(superkmeans, True),
    "faiss": faiss,
}


def fit(contender, path, k):
    x = load(path)
    CONTENDERS[contender](x[:12_000], 512)  # This loads the libraries and kernels.
    started = time.perf_counter()
    centres, labels = CONTENDERS[contender](x, k)
    seconds = time.perf_counter() - started
    pieces = np.array_split(np.arange(len(x)), 100)
    cost = sum(np.square(x[rows] - centres[labels[rows]]).sum(dtype=float) for rows in pieces)
    return {"seconds": seconds, "cost": cost / len(x)}


if __name__ == "__main__":
    path, k, *chosen = sys.argv[1:]
    print_header(f"k = {int(k):,}", "Seconds", "Mean squared distance", "Peak MB")
    for contender in chosen or CONTENDERS:
        result = isolated(fit, contender, path, int(k))
        print_row(contender, result["seconds"], f"{result['cost']:.4f}", round(result["peak"] / 1e6))
