"""Distance matrices and exact neighbours against scikit-learn, SciPy, RapidFuzz, gower and faiss.

python -m benchmarks.pairwise [large] [wide] [sparse] [small] [neighbours] [zarr]
"""

import shutil
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import WORK, best_time, blobs, command_line, isolated, print_header, print_row

KERNELS = "rbf", "linear", "polynomial", "sigmoid"
# A metric, the rows of X and of Y, the columns, the type, and for sparse rows the share of cells that are set.
MATRICES = {
    "large": [
        *((name, 10_000, 10_000, 64, "float32") for name in ("euclidean", "cosine", "cityblock", "chebyshev")),
        *((name, 2000, 10_000, 64, "float32") for name in ("rbf", "linear", "correlation", "hamming")),
        *((name, 500, 10_000, 64, "float32") for name in ("jaccard", "braycurtis", "canberra", "nan_euclidean")),
        *((name, 100, 10_000, 64, "float32") for name in ("mahalanobis", "minkowski")),
        ("haversine", 500, 10_000, 2, "float32"),
        ("gower", 500, 5000, 8, "float64"),
        ("levenshtein", 5000, 5000, 1, "str"),
    ],
    "wide": [(name, 2000, 2000, 768, "float32") for name in ("euclidean", "cosine", "linear", "polynomial", "sigmoid")],
    "sparse": [(name, 3000, 3000, 20_000, "float64", 0.002) for name in ("euclidean", "rbf", "linear")],
    "small": [
        *((name, n, n, 8, "float64") for n in (100, 1000) for name in ("euclidean", "cosine", "seuclidean", "rbf")),
        *(("levenshtein", n, n, 1, "str") for n in (100, 1000)),
        ("gower", 100, 100, 8, "float64"),
    ],
}
PEERS = "scikit-learn", "scikit-learn, 2 jobs", "SciPy", "RapidFuzz", "gower"
NEIGHBOURS = [(50_000, 100_000, 32), (5_000, 50_000, 768), (100, 2_000_000, 32)]


def rows(n_rows, width, part, dtype="float32"):
    return np.random.default_rng(part).standard_normal((n_rows, width), dtype=dtype)


def side(metric, n_rows, part, width, dtype, density=None):
    generator = np.random.default_rng(part)
    if density:
        from scipy import sparse

        return sparse.random_array((n_rows, width), density=density, format="csr", dtype=dtype, rng=generator)
    if metric == "levenshtein":
        return ["".join(map(chr, generator.integers(97, 123, size))) for size in generator.integers(4, 16, n_rows)]
    x = rows(n_rows, width, part, dtype)
    if metric == "gower":
        import pandas as pd

        categories = {
            f"c{column}": pd.Series(x[:, column].astype(int).astype(str), dtype=object) for column in range(3)
        }
        return pd.DataFrame({**categories, **{f"x{column}": x[:, column] for column in range(3, width)}})
    if metric == "nan_euclidean":
        return np.where(x > 1.6, np.nan, x)
    return {"hamming": np.round, "jaccard": lambda x: x > 0, "haversine": np.tanh}.get(metric, np.asarray)(x)


def timed(action):
    """Return the best time of as many runs as fit in a quarter of a second."""
    seconds, result = best_time(action, 1)
    repeats = min(int(0.25 / seconds), 200)
    return min(seconds, best_time(action, repeats)[0]) if repeats else seconds, result


def function_of(contender, metric, case):
    """Return the function to time, or None if the contender lacks the metric, or is known to be far behind."""
    is_special, name = (
        metric in ("gower", "levenshtein"),
        "pairwise_kernels" if metric in KERNELS else "pairwise_distances",
    )
    if contender == "bigclust":
        import bigclust

        return partial(getattr(bigclust, name), metric=metric)
    if contender.startswith("scikit-learn") and not is_special and metric != "seuclidean":
        from sklearn.metrics import pairwise

        return partial(getattr(pairwise, name), metric=metric, n_jobs=2 if "jobs" in contender else 1)
    if contender == "SciPy" and not is_special and metric not in (*KERNELS, "haversine", "nan_euclidean"):
        from scipy.spatial.distance import cdist

        return partial(cdist, metric=metric) if case[3] <= 64 else None
    if (contender, metric) == ("RapidFuzz", "levenshtein"):
        from rapidfuzz import distance, process

        return partial(process.cdist, scorer=distance.Levenshtein.distance, workers=2 if case[1] > 100 else 1)
    if contender == metric == "gower" and find_spec("gower"):
        import gower

        return partial(gower.gower_matrix, cat_features=np.arange(case[3]) < 3)
    return None


def matrices(contender, part):
    seconds = []
    for case in MATRICES[part]:
        metric, n_x, n_y, *rest = case
        if (function := function_of(contender, metric, case)) is None:
            seconds.append(np.inf)
            continue
        x, y = side(metric, n_x, 0, *rest), side(metric, n_y, 1, *rest)
        options = {"VI": np.linalg.inv(np.cov(y.T))} if metric == "mahalanobis" else {}
        function = partial(function, **options, **({"p": 2.5} if metric == "minkowski" else {}))
        function(x[:50], y[:50])
        seconds.append(timed(lambda: function(x, y).shape)[0])  # noqa: B023
    return {"seconds": seconds}


def neighbours(contender, n_queries, n_rows, width):
    x, y = rows(n_queries, width, 0), rows(n_rows, width, 1)
    if contender == "bigclust":
        import bigclust

        def search(x):
            return bigclust.nearest_neighbors(x, y, 10)[1]
    else:
        import faiss

        def search(x):
            return faiss.knn(x, y, 10)[1]

    search(x[:32])
    seconds, indices = timed(lambda: search(x))
    return {"seconds": seconds, "some": indices[:100].tolist()}


def compare_matrices(part):
    own, *peers = (isolated(matrices, name, part)["seconds"] for name in ("bigclust", *PEERS))
    print_header("Metric", "X by Y by columns", "bigclust, ms", "Fastest peer", "Its ms", "Speed-up")
    for case, seconds, *others in zip(MATRICES[part], own, *peers, strict=True):
        least, name = min(zip(others, PEERS, strict=True))
        print_row(case[0], "{:,} x {:,} x {:,}".format(*case[1:]), 1e3 * seconds, name, 1e3 * least, least / seconds)


def compare_neighbours():
    print_header("Queries, rows x columns", "bigclust, s", "faiss, s", "Speed-up", "Same neighbours")
    for shape in NEIGHBOURS:
        own, peer = (isolated(neighbours, name, *shape) for name in ("bigclust", "faiss"))
        same = np.equal(own["some"], peer["some"]).mean()
        print_row(
            "{:,} in {:,} x {}".format(*shape), own["seconds"], peer["seconds"], peer["seconds"] / own["seconds"], same
        )


def write_zarr():
    WORK.mkdir(parents=True, exist_ok=True)
    source, out = WORK / "pairwise.npy", WORK / "pairwise.zarr"
    np.save(source, blobs(50_000, 64, 16)[0])
    run = isolated(command_line, "distances", source, "--out", out, "--memory", "1GB", "--overwrite")
    written = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    shutil.rmtree(out)
    print_header("Matrix", "Written, GB", "Seconds", "Peak, MB")
    print_row("50,000 x 50,000", written / 1e9, run["wall"], round(run["peak"] / 1e6))


if __name__ == "__main__":
    parts = {
        **{part: partial(compare_matrices, part) for part in MATRICES},
        "neighbours": compare_neighbours,
        "zarr": write_zarr,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
