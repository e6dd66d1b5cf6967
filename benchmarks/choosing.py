"""Choosing k, and what the report costs: `python -m benchmarks.choosing [real] [suite] [sweep] [lake] [report]`."""

import sys
import time

import numpy as np

from benchmarks import whole_job
from benchmarks.harness import DATA, ROOT, WORK, best_time, blob_lake, blobs, isolated, print_header, print_row

SETS = [f"sipu_{name}" for name in ("s1", "s2", "s3", "s4", "a1", "a3", "r15", "unbalance")]
SETS += ["fcps_hepta", "fcps_tetra"]
KS, SHAPE = range(2, 41), (2_000_000, 16, 20)


def labelled_sets():
    """Yield the name, the table and the classes of each real set."""
    import pandas as pd
    from sklearn import datasets

    for name in "pendigits", "letter", "spambase", "kddcup99_10pct":
        table = pd.read_parquet(DATA / f"real/{name}.parquet")
        yield name, table.drop(columns="label"), table["label"]
    for name, label in ("penguins", "species"), ("prostate_475", "stage"):
        table = pd.read_csv(DATA / f"mixed/{name}.csv")
        yield name, table.drop(columns=label), table[label]
    for name in "iris", "wine", "breast_cancer", "digits":
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    if (path := WORK / "sentences.parquet").exists():  # As text/embed.py in the data folder writes it.
        table = pd.read_parquet(path)
        yield "sentences", np.stack(table["embedding"]), table["section"]


def real():
    from sklearn.metrics import adjusted_mutual_info_score

    import bigclust as bc

    print_header("Set", "Classes", "k chosen", "AMI over that at the true k", "Other granularities")
    for name, table, classes in labelled_sets():
        x = bc.Prepare().fit_transform(table)
        found, given = bc.select_k(bc.KMeans(random_state=0), x), bc.KMeans(classes.nunique(), random_state=0).fit(x)
        chosen, true = (adjusted_mutual_info_score(classes, one.labels_) for one in (found.best_estimator, given))
        print_row(name, given.n_clusters, found.best_k, chosen / true, ", ".join(map(str, [*found.granularities][1:])))


def lake_with_auto():
    lake, workers = blob_lake(), ("--memory", "1GB", "--cluster", ROOT / "cluster_configs/local.yaml")
    print_header("10M x 32 in Parquet", "k", "Whole job, seconds", "Fitting alone")
    for title, flags in ("threads", ()), ("two workers", workers):
        for k in whole_job.K, "auto":
            run = whole_job.ours(lake, "-k", k, *flags)
            print_row(f"-k {k}, {title}", run["n_clusters"], run["wall"], run["timings"]["fit"])


def suite(n_seeds=5):
    import pandas as pd

    import bigclust as bc

    criteria = "calinski_harabasz", "gap", "silhouette", "stability"
    print_header("Set", "True k", *criteria)
    for name in SETS:
        table = pd.read_parquet(DATA / f"suite/{name}.parquet")
        found = [bc.select_k(bc.KMeans(random_state=seed), table.drop(columns="label")) for seed in range(n_seeds)]
        picks = (", ".join(map(str, sorted({one.picks[criterion] for one in found}))) for criterion in criteria)
        print_row(name, table["label"].nunique(), *picks)


def ours():
    import bigclust as bc

    x = blobs(*SHAPE, spread=2)[0]
    bc.select_k(bc.KMeans(random_state=0), x[:40_000], "2:3")  # Loads the compiled kernels.
    seconds, found = best_time(lambda: bc.select_k(bc.KMeans(random_state=0), x, KS), repeats=1)
    return {"seconds": seconds, "k": found.best_k, "inertias": found.table["inertia"].tolist()}


def scikit_learn(ks=KS):
    from sklearn.cluster import KMeans
    from sklearn.metrics import calinski_harabasz_score

    x, scores, inertias = blobs(*SHAPE, spread=2)[0], [], []
    started = time.perf_counter()
    for k in ks:
        model = KMeans(k, random_state=0).fit(x)
        scores.append(calinski_harabasz_score(x, model.labels_))
        inertias.append(float(model.inertia_))
    return {"seconds": time.perf_counter() - started, "k": ks[np.argmax(scores)], "inertias": inertias}


def sweep():
    results = {"bigclust": isolated(ours), "scikit-learn": isolated(scikit_learn)}
    least = np.min([result["inertias"] for result in results.values()], axis=0)
    print_header("k from 2 to 40, 20 blobs, 2M x 16", "Seconds", "k chosen", "Worst inertia over the better of the two")
    for name, result in results.items():
        print_row(name, result["seconds"], result["k"], float((result["inertias"] / least).max()))


def report(repeats=3):
    lake = blob_lake()
    runs = [(whole_job.ours(lake, "--no-report"), whole_job.ours(lake)) for _ in range(repeats)]
    bare, full = (min(some, key=lambda run: run["wall"]) for some in zip(*runs, strict=True))
    peer = isolated(whole_job.sklearn, lake)
    print_header("10M x 32 in Parquet, k=64", "Seconds", "Times as fast as scikit-learn", "Peak MB")
    for name, run in {"bigclust --no-report": bare, "bigclust": full, "scikit-learn": peer}.items():
        print_row(name, run["wall"], peer["wall"] / run["wall"], run["peak"] // 10**6)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["real", "suite", "sweep", "lake", "report"]:
        {"real": real, "suite": suite, "sweep": sweep, "lake": lake_with_auto, "report": report}[section]()
