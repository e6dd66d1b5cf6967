"""k-means with size limits: `python -m benchmarks.size_limits [ours] [peer] [large]`.

The peer is k-means-constrained, which needs its own versions of NumPy and OR-Tools. Install it in another environment,
and give that environment's Python in BIGCLUST_PEER_PYTHON. It is given one start, a tenth of its default work.
"""

import json
import os
import subprocess
import sys

import numpy as np

from benchmarks.harness import WORK, best_time, print_header, print_row

_PEER = """
import json, sys, time, numpy as np
from k_means_constrained import KMeansConstrained
x, (k, low, high, seed) = np.load(sys.argv[1]), map(int, sys.argv[2:])
started = time.perf_counter()
labels = KMeansConstrained(k, size_min=low, size_max=high, n_init=1, random_state=seed).fit_predict(x)
print(json.dumps([time.perf_counter() - started, labels.tolist()]))
"""


def uneven_blobs(n_rows, width, count, spread):
    """Unit-variance blobs of very different sizes."""
    generator = np.random.default_rng(width)
    centres = generator.normal(size=(count, width)) * spread
    labels = generator.choice(count, n_rows, p=generator.dirichlet(np.ones(count)))
    return centres[labels] + generator.standard_normal((n_rows, width))


CASES = {  # The width, the blobs' number and spread, k, and the limits as shares of the mean size.
    "2 columns, k=10, equal sizes": (2, 30, 8, 10, 1, 1),
    "2 columns, k=25, within 10%": (2, 30, 8, 25, 0.9, 1.1),
    "16 columns, k=20, within 20%": (16, 20, 1.5, 20, 0.8, 1.2),
}


def case(name, n_rows):
    width, count, spread, k, low, high = CASES[name]
    return uneven_blobs(n_rows, width, count, spread), k, round(low * n_rows / k), round(high * n_rows / k)


def cost(x, labels, k, low, high):
    sizes = np.bincount(labels, minlength=k)
    assert low <= sizes.min() and sizes.max() <= high
    return float(sum(x[labels == cluster].var(axis=0).sum() * sizes[cluster] for cluster in range(k)))


def ours(x, k, low, high, seed=0):
    import bigclust as bc

    model = bc.KMeans(k, min_size=low, max_size=high, random_state=seed)
    return best_time(lambda: model.fit_predict(x), repeats=2)  # The first loads the kernels.


def peer(x, k, low, high, seed=0):
    WORK.mkdir(parents=True, exist_ok=True)
    np.save(file := WORK / "size-limits.npy", x)
    command = [os.environ["BIGCLUST_PEER_PYTHON"], "-I", "-c", _PEER, file, *map(str, (k, low, high, seed))]
    seconds, labels = json.loads(subprocess.check_output(command))
    return seconds, np.array(labels)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["ours", "peer", "large"]
    print_header("Case", "Contender", "Seconds", "Cost")
    for title in CASES:
        for contender in (one for one in (ours, peer) if one.__name__ in wanted):
            rows, *settings = case(title, 50_000)
            taken, found = contender(rows, *settings)
            print_row(f"50,000 rows, {title}", contender.__name__, taken, f"{cost(rows, found, *settings):,.0f}")
        if "large" in wanted:
            rows, *settings = case(title, 10_000_000)
            print_row(f"10M rows, {title}", "ours, without limits", ours(rows, settings[0], None, None)[0], "")
            taken, found = ours(rows, *settings)
            print_row(f"10M rows, {title}", "ours", taken, f"{cost(rows, found, *settings):,.0f}")
