"""Leiden beside its peers, from vectors and from a graph: `python -m benchmarks.communities [vectors] [graphs]`.

With `large [MILLIONS] [MEMORY]`, it runs the command line on 100 million edges within 4GB, or on as many as are given.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from benchmarks import neighbours
from benchmarks.harness import DATA, WORK, best_time, command_line, isolated, lake, print_header, print_row

SETS = "sentences", "pendigits", "letter"
COMMUNITY = 10_000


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


def planted_edges(n_nodes, number):
    """A million edges. Four in five lie within a community, and a community is the nodes with one remainder."""
    generator, n_communities = np.random.default_rng(number), n_nodes // COMMUNITY
    sources, strangers = generator.integers(n_nodes, size=(2, 10**6))
    friends = sources % n_communities + n_communities * generator.integers(COMMUNITY, size=10**6)
    return pa.table({"source": sources, "target": np.where(generator.random(10**6) < 0.8, friends, strangers)})


def large(millions=100, memory="4GB"):
    """Time the command line on so many million edges, with a tenth as many nodes."""
    from sklearn.metrics import adjusted_rand_score

    n_nodes, out = int(millions) * 10**5, WORK / "communities"
    edges = lake(f"edges-{millions}", int(millions), partial(planted_edges, n_nodes))
    flags = "--method=leiden", "--set=model.affinity=precomputed", "--memory", memory, "--overwrite", "--out", out
    run = isolated(command_line, "fit", edges, *flags)
    found = pd.read_parquet(out / "labels", columns=["row", "cluster"])
    agreement = adjusted_rand_score(found["row"] % (n_nodes // COMMUNITY), found["cluster"])
    print_header(f"--memory {memory}", "Seconds", "Peak MB", "Communities", "Modularity", "ARI with the planted")
    figures = run["wall"], run["peak"] // 10**6, run["n_clusters"], f"{run['modularity']:.4f}", agreement
    print_row(f"{millions} million edges", *figures)


if __name__ == "__main__":
    if sys.argv[1:2] == ["large"]:
        sys.exit(large(*sys.argv[2:]))
    for section in sys.argv[1:] or ["vectors", "graphs"]:
        {"vectors": vectors, "graphs": graphs}[section]()
