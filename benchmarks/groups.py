"""A model for each of 10,000 groups of 1,000 rows: `python -m benchmarks.groups [ours] [command] [scikit_learn]`.

Every contender standardises each group's 8 columns, finds 8 clusters, and labels the rows in the input's order, in
which the groups are mixed. scikit-learn runs on a pandas groupby, in a process for each core.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import best_time, command_line, isolated, lake, natural_labels, print_header, print_row

N_GROUPS, GROUP_ROWS, WIDTH, K = 10_000, 1000, 8, 8


def table(n_groups=N_GROUPS):
    """Each group has its own 8 overlapping blobs."""
    generator = np.random.default_rng(0)
    groups = generator.permutation(np.arange(n_groups).repeat(GROUP_ROWS))
    x = generator.normal(scale=1.5, size=(n_groups, K, WIDTH))[groups, generator.integers(K, size=len(groups))]
    x += generator.standard_normal(x.shape)
    return pd.DataFrame(x, columns=[f"x{column}" for column in range(WIDTH)]).assign(store=groups)


def ours(rows):
    import bigclust as bc

    return bc.Grouped(bc.KMeans(K, random_state=0), by="store").fit_predict(bc.read(rows, prepare=True))


def _fit_one(x):
    from sklearn.cluster import KMeans

    return KMeans(K, random_state=0).fit_predict((x - x.mean(axis=0)) / x.std(axis=0))


def scikit_learn(rows):
    from joblib import Parallel, delayed

    x, members = rows.drop(columns="store").to_numpy(), list(rows.groupby("store").indices.values())
    labels = np.empty(len(rows), np.int32)
    labels[np.concatenate(members)] = np.concatenate(Parallel(-1)(delayed(_fit_one)(x[own]) for own in members))
    return labels


def cost(rows, labels):
    """The mean squared distance of a row from its cluster's mean, in its group's standard deviations."""
    groups, total = rows["store"].to_numpy(), 0.0
    for column in rows.columns.drop("store"):
        within, whole = (_scatter(rows[column].to_numpy(), keys) for keys in (groups * K + labels, groups))
        total += (np.bincount(np.arange(len(within)) // K, within) / whole).mean()
    return total


def _scatter(values, keys):
    return np.bincount(keys, values**2) - np.bincount(keys, values) ** 2 / np.maximum(np.bincount(keys), 1)


def measure(name):
    rows, fit = table(), globals()[name]
    fit(table(50))  # Loads the kernels, or starts the processes.
    first, labels = best_time(lambda: fit(rows), repeats=1)
    return {"first": first, "best": min(first, best_time(lambda: fit(rows), repeats=2)[0]), "cost": cost(rows, labels)}


def measure_command():
    """The whole command: Parquet in; labels, the model and the report out."""
    import pyarrow as pa

    rows, size = table(), N_GROUPS * GROUP_ROWS // 20
    folder = lake("groups", 20, lambda n: pa.Table.from_pandas(rows[n * size :][:size], preserve_index=False))
    with tempfile.TemporaryDirectory() as out:
        seconds = isolated(command_line, "fit", folder, "--by", "store", "-k", K, "--out", out)["wall"]
        return {"first": seconds, "best": "", "cost": cost(rows, natural_labels(Path(out)))}


if __name__ == "__main__":
    print_header("Contender", "Seconds, first run", "Best of three", "Cost")
    for contender in sys.argv[1:] or ["ours", "command", "scikit_learn"]:
        result = measure_command() if contender == "command" else isolated(measure, contender)
        print_row(contender, result["first"], result["best"], f"{result['cost']:.4f}")
