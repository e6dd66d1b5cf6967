"""De-duplication beside its peers' searches: `python -m benchmarks.duplicates [ours] [faiss_ivf] [semhash]`.

The recall is the share of the rows that an exact search drops, which the contender drops too. SemHash builds and
searches its default index. Each peer's close pairs go through the same greedy choice, which is not timed.
"""

import sys
from functools import partial

import numpy as np

from benchmarks.communities import load
from benchmarks.harness import best_time, isolated, print_header, print_row

THRESHOLD = 0.05  # Of the cosine distance.


def ours(x, recall=0.99):
    import bigclust as bc

    return ~bc.find_duplicates(x, THRESHOLD, "cosine", recall=recall)["keep"].to_numpy()


def faiss_ivf(x):
    import faiss

    index = faiss.index_factory(x.shape[1], f"IVF{round(len(x) ** 0.5)},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(x)
    index.add(x)
    index.nprobe = 3
    starts, _, targets = index.range_search(x, 1 - THRESHOLD)
    return np.repeat(np.arange(len(x)), np.diff(starts.astype(int))), targets


def semhash(x):
    from semhash.index import Index

    found = [own for own, _ in Index.from_vectors_and_items(x, [], "usearch").query_threshold(x, 1 - THRESHOLD)]
    return np.repeat(np.arange(len(x)), list(map(len, found))), np.concatenate(found).astype(int)


def dropped_by(pairs, n_rows):
    dropped = np.zeros(n_rows, bool)
    for later, earlier in sorted(zip(np.maximum(*pairs).tolist(), np.minimum(*pairs).tolist(), strict=True)):
        dropped[later] |= earlier < later and not dropped[earlier]
    return dropped


def measure(name):
    x, search = load("sentences")[0], globals()[name]
    search(x[:24_000] if name == "ours" else x[:2000])  # Loads the kernels.
    seconds, found = best_time(partial(search, x), repeats=1)
    dropped = found if name == "ours" else dropped_by(found, len(x))
    return {"seconds": seconds, "recall": float(dropped[ours(x, None)].mean())}


if __name__ == "__main__":
    print_header("63,615 sentence vectors", "Seconds", "Recall")
    for contender in sys.argv[1:] or ["ours", "faiss_ivf", "semhash"]:
        result = isolated(measure, contender)
        print_row(contender, result["seconds"], f"{result['recall']:.4f}")
