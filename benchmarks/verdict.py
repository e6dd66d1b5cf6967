"""How often the verdict is right, on noise of many kinds and on data with known clusters.

python -m benchmarks.verdict [noise] [clusters] [stability]
"""

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.cluster import KMeans

import bigclust as bc
from benchmarks.harness import DATA, print_header, print_row
from bigclust.core.engine import Progress
from bigclust.pipeline.run import run

GENERATOR = np.random.default_rng(0)
MOST_ROWS = 20_000


def correlated(n, d):
    return GENERATOR.normal(size=(n, d)) @ GENERATOR.normal(size=(d, d)) / d**0.5


def categories(n, d):
    return pd.DataFrame({f"q{j}": GENERATOR.choice([*"abcd"], n, p=GENERATOR.dirichlet([2] * 4)) for j in range(d)})


NOISE = {
    "Gaussian": lambda n, d: GENERATOR.normal(size=(n, d)),
    "correlated": correlated,
    "uniform": lambda n, d: GENERATOR.random((n, d)),
    "exponential": lambda n, d: GENERATOR.exponential(size=(n, d)),
    "correlated log-normal": lambda n, d: np.exp(correlated(n, d)),
    "Cauchy": lambda n, d: GENERATOR.standard_cauchy((n, d)),
    "multivariate t": lambda n, d: correlated(n, d) / np.sqrt(GENERATOR.chisquare(3, (n, 1))),
    "counts": lambda n, d: GENERATOR.poisson(2, (n, d)),
    "flags": lambda n, d: GENERATOR.random((n, d)) < 0.3,
    "ratings": lambda n, d: correlated(n, d).round().clip(-2, 2),
    "mostly zero": lambda n, d: GENERATOR.exponential(size=(n, d)) * (GENERATOR.random((n, d)) < 0.3),
    "missing values": lambda n, d: np.where(GENERATOR.random((n, d)) < 0.1, np.nan, correlated(n, d)),
    "categorical": lambda n, d: categories(n, min(d, 30)),
    "mixed": lambda n, d: categories(n, 2).join(pd.DataFrame(correlated(n, d))),
    "sheared uniform": lambda n, d: GENERATOR.random((n, d)) @ GENERATOR.normal(size=(d, d)),
}


def labelled_sets():
    """Yield the name, rows and number of classes of each."""
    for name in "iris", "wine", "digits", "breast_cancer":
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, pd.DataFrame(x), len(set(y))
    for path in *sorted(DATA.glob("suite/*.parquet")), *sorted(DATA.glob("real/*.parquet")):
        if "label" in (table := pd.read_parquet(path)):
            yield path.stem, table.drop(columns="label"), len(set(table["label"]) - {0}) + (table["label"].max() == 1)
    yield "penguins", pd.read_csv(DATA / "mixed/penguins.csv").drop(columns="species"), 3
    yield "prostate", pd.read_csv(DATA / "mixed/prostate_506.csv").drop(columns="stage"), 2
    yield "marketing", pd.read_csv(DATA / "mixed/marketing_text.csv"), 8


def judged(table, k):
    """Return the verdict and labels of `bigclust fit`, and whether an estimator warns of the same prepared rows."""
    table = pd.DataFrame(table).rename(columns=str)
    table = table.sample(min(len(table), MOST_ROWS), random_state=0)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        table.to_parquet(path := Path(folder, "rows.parquet"), index=False)
        output = {"path": f"{folder}/out", "report": False}
        [outcome] = run({"input": str(path), "model": {"n_clusters": k}, "output": output}, Progress())
        warnings.simplefilter("always")
        bc.KMeans(k, random_state=0).fit(x := bc.Prepare().fit_transform(table))
        labels = pd.read_parquet(f"{folder}/out/labels")["cluster"].to_numpy()
    return outcome.record["verdict"], any("no clusters" in str(one.message) for one in caught), np.asarray(x), labels


def clusterboot(x, labels, n_resamples=20):
    """Hennig's procedure in full, with scikit-learn's best of ten starts on all the rows."""
    k, overlaps = labels.max() + 1, []
    for _ in range(n_resamples):
        drawn, repeats = np.unique(GENERATOR.integers(len(x), size=len(x)), return_counts=True)
        found = KMeans(k, n_init=10, random_state=GENERATOR.integers(2**31)).fit(x[drawn], sample_weight=repeats)
        shared = pd.crosstab(labels[drawn], found.labels_).to_numpy()
        overlaps.append((shared / (shared.sum(0) + shared.sum(1)[:, None] - shared)).max(1))
    return np.mean(overlaps, axis=0)


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["noise", "clusters", "stability"]
    if "noise" in chosen:
        print_header("Noise", "None", "Weak", "Clear", "Warned of in Python")
        shapes = [(n, d) for n in (300, 5000) for d in (2, 6, 20, 100)]
        for name, make in NOISE.items():
            results = [judged(make(n, d), 8) for n, d in shapes]
            levels = Counter(verdict["structure"] for verdict, *_ in results)
            print_row(name, levels["none"], levels["weak"], levels["clear"], sum(result[1] for result in results))
    if "clusters" in chosen:
        print_header("Data", "Structure", "Ratio to noise", "Warned of in Python")
        for name, table, k in labelled_sets():
            verdict, is_warned, *_ = judged(table, int(k))
            print_row(name, verdict["structure"], max(verdict["ratios_to_noise"].values()), str(is_warned))
    if "stability" in chosen:
        print_header("Data", "Mean stability", "Full clusterboot", "Mean difference")
        wanted = "iris", "wine", "digits", "sipu_s3", "pendigits", "spambase"
        noise = [(f"Gaussian, {d} columns", GENERATOR.normal(size=(3000, d)), 8) for d in (2, 6, 50)]
        for name, table, k in *(case for case in labelled_sets() if case[0] in wanted), *noise:
            verdict, _, x, labels = judged(table, int(k))
            own, full = np.array([one["stability"] for one in verdict["clusters"].values()]), clusterboot(x, labels)
            print_row(name, f"{own.mean():.2f}", f"{full.mean():.2f}", f"{np.abs(own - full).mean():.2f}")
