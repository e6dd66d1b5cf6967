"""Approximate neighbours beside their peers.

`python -m benchmarks.neighbours [ours] [pynndescent] [evoc] [faiss_hnsw] [faiss_ivf]`.

With `scaling [ROWS ...]`, it times the command line within a budget. The default is 1 and 10 million rows.

The rows are the first of tokens.npy in the benchmarks' work folder, as text/embed.py in the data folder writes it.
"""

import sys
import zlib
from functools import partial

import numpy as np

from benchmarks.harness import WORK, best_time, command_line, isolated, lake, print_header, print_row

K, RECALL, SIZES = 15, 0.95, (100_000, 320_000)


def ours(x):
    import bigclust as bc

    return bc.nearest_neighbors(x, n_neighbors=K, recall=RECALL)[1]


def pynndescent(x):
    from pynndescent import NNDescent

    return NNDescent(x, n_neighbors=K + 1, random_state=0, n_jobs=-1).neighbor_graph[0][:, 1:]


def evoc(x):
    from evoc.knn_graph import knn_graph

    return knn_graph(x, n_neighbors=K + 1, random_state=np.random.RandomState(0))[0][:, 1:]


def faiss_hnsw(x):
    import faiss

    index = faiss.IndexHNSWFlat(x.shape[1], 16)
    index.hnsw.efSearch = 20
    index.add(x)
    return index.search(x, K + 1)[1][:, 1:]


def faiss_ivf(x):
    import faiss

    index = faiss.index_factory(x.shape[1], f"IVF{2 * int(len(x) ** 0.5)},Flat")
    index.cp.max_points_per_centroid, index.nprobe = 40, int(5000 / len(x) ** 0.5)
    index.train(x)
    index.add(x)
    return index.search(x, K + 1)[1][:, 1:]


def true_limits(x, rows):
    """The squared distance from each of `rows` to its true 15th neighbour, by NumPy alone. It is kept between runs."""
    if not (file := WORK / f"limits-{len(x)}-{zlib.crc32(x[rows])}.npy").exists():
        norms = np.einsum("ij,ij->i", x, x)
        squares = (norms[some, None] + norms - 2 * x[some] @ x.T for some in np.array_split(rows, 20))
        np.save(file, np.concatenate([np.partition(some, K, axis=1)[:, K].copy() for some in squares]))
    return np.load(file)


def recall_of(x, found, n_queries=5000):
    """The share of a sample's neighbours that are no farther than the true 15th. Its standard error is about 0.002."""
    rows = np.random.default_rng(0).choice(len(x), n_queries, replace=False)
    squares = np.square(x[found[rows]] - x[rows, None]).sum(axis=2)
    return float(np.mean(squares <= true_limits(x, rows)[:, None] + 1e-6))


def measure(name):
    tokens, search, results = np.load(WORK / "tokens.npy", mmap_mode="r"), globals()[name], {}
    search(tokens[:21_000].astype(np.float32))  # Compiles the kernels.
    for size in SIZES:
        x = tokens[:size].astype(np.float32)
        seconds, found = best_time(partial(search, x), repeats=1)
        results[f"{size:,}"] = seconds, recall_of(x, found)
    return {"results": results}


def mixed_tokens(number):
    """A file of 100,000 rows, each the first 128 columns of a token plus a third of another's."""
    tokens = np.load(WORK / "tokens.npy", mmap_mode="r")
    first, second = np.random.default_rng(number).integers(len(tokens), size=(2, 100_000))
    return (tokens[first, :128] + tokens[second, :128] / 3).astype(np.float32)


def scaling(sizes):
    print_header("128 columns, --memory 2GB", "Seconds", "Peak MB")
    for n_files in (int(size) // 100_000 for size in sizes):
        flags = "--neighbors", K, "--recall", RECALL, "--memory", "2GB", "--overwrite", "--out", WORK / "neighbours"
        run = isolated(command_line, "distances", lake(f"tokens-{n_files}", n_files, mixed_tokens), *flags)
        print_row(f"{100_000 * n_files:,} rows", run["wall"], run["peak"] // 10**6)


if __name__ == "__main__":
    if sys.argv[1:2] == ["scaling"]:
        sys.exit(scaling(sys.argv[2:] or [10**6, 10**7]))
    print_header("15 neighbours of token vectors", "Rows", "Seconds", "Recall")
    for contender in sys.argv[1:] or ["ours", "pynndescent", "evoc", "faiss_hnsw", "faiss_ivf"]:
        for rows, figures in isolated(measure, contender)["results"].items():
            print_row(contender, rows, *figures)
