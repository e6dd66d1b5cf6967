"""Leiden beside its peers, from vectors and from a graph: `python -m benchmarks.communities [vectors] [graphs]`."""

import sys
import time

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import neighbours
from benchmarks.harness import DATA, WORK, best_time, isolated, print_header, print_row

SETS = "sentences", "pendigits", "letter"


def load(name):
    if name == "sentences":  # As text/embed.py in the data folder writes it.
        table = pd.read_parquet(WORK / "sentences.parquet")
        return np.stack(table["embedding"]), table["section"]
    table = pd.read_parquet(DATA / f"real/{name}.parquet")
    return np.ascontiguousarray(table.drop(columns="label"), np.float32), table["label"]


def linked(found):
    """The graph that links each row to those that it lists."""
    count, k = found.shape
    listed = sparse.csr_array((np.ones(found.size), found.ravel(), np.arange(count + 1) * k), (count, count))
    return listed + listed.T


def by_igraph(affinity, n_iterations=2):
    import igraph

    edges = sparse.triu(affinity, 1).tocoo()
    graph = igraph.Graph(affinity.shape[0], np.column_stack([edges.row, edges.col]))
    labels = graph.community_leiden("modularity", edges.data, n_iterations=n_iterations).membership
    return labels, graph.modularity(labels, edges.data)


def ours(x):
    import bigclust as bc

    return bc.Leiden().fit(x).labels_


def pynndescent_and_igraph(x):
    return by_igraph(linked(neighbours.pynndescent(x)))[0]


def evoc(x):
    from evoc import EVoC

    return EVoC(random_state=0).fit_predict(x)


def measure(name):
    from sklearn.metrics import adjusted_mutual_info_score

    cluster, results = globals()[name], {}
    cluster(np.ascontiguousarray(load("sentences")[0][:21_000, :32]))  # Compiles the kernels.
    for title in SETS:
        x, classes = load(title)
        started = time.perf_counter()
        labels = cluster(x)
        results[title] = time.perf_counter() - started, len(set(labels)), adjusted_mutual_info_score(classes, labels)
    return results


def vectors():
    print_header("From vectors", "Set", "Seconds", "Clusters", "AMI")
    for name in "ours", "pynndescent_and_igraph", "evoc":
        results = isolated(measure, name)
        for title in SETS:
            print_row(name, title, *results[title])


def graphs():
    import igraph

    import bigclust as bc

    affinities = {"karate": sparse.csr_array(igraph.Graph.Famous("Zachary").get_adjacency_sparse(), dtype=float)}
    affinities |= {name: linked(neighbours.ours(load(name)[0])) for name in SETS}
    print_header("From a graph", "Modularity", "Seconds", "igraph's, run to the end", "Seconds")
    for name, affinity in affinities.items():
        seconds, model = best_time(lambda given=affinity: bc.Leiden(affinity="precomputed").fit(given), 2)
        theirs, (_, score) = best_time(lambda given=affinity: by_igraph(given, -1), 1)
        print_row(name, f"{model.modularity_:.4f}", seconds, f"{score:.4f}", theirs)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["vectors", "graphs"]:
        {"vectors": vectors, "graphs": graphs}[section]()
