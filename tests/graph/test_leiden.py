from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bigclust.core.random import Seed
from bigclust.graph.leiden import leiden, modularity
from bigclust.graph.weighted import WeightedGraph
from tests.support import same_partition


def random_affinity(n_nodes, density, seed):
    """Return a symmetric matrix with random weights, some of them self-loops."""
    generator = np.random.default_rng(seed)
    upper = np.triu(generator.random((n_nodes, n_nodes)) * (generator.random((n_nodes, n_nodes)) < density))
    return upper + upper.T


def by_definition(affinity, labels, resolution):
    degrees = affinity.sum(axis=1)
    surplus = affinity - resolution * np.outer(degrees, degrees) / degrees.sum()
    return surplus[np.equal.outer(labels, labels)].sum() / degrees.sum()


@pytest.mark.parametrize("seed, resolution", [(0, 1), (1, 1), (2, 0.6), (3, 1.3)])
def test_a_small_graph_comes_close_to_the_best_of_all_partitions(seed, resolution):
    affinity = random_affinity(7, 0.5, seed)
    partitions = product(*map(range, range(1, 8)))
    best = max(by_definition(affinity, labels, resolution) for labels in partitions)
    labels = leiden(graph := WeightedGraph.of(affinity), resolution, Seed(seed))
    assert modularity(graph, labels, resolution) == pytest.approx(by_definition(affinity, labels, resolution))
    assert modularity(graph, labels, resolution) == pytest.approx(best, rel=0.01)


def test_planted_communities_are_found_and_numbered_by_weight():
    planted = np.repeat(np.arange(5), [40, 60, 80, 100, 120])
    is_edge = np.random.default_rng(0).random((400, 400)) < np.where(np.equal.outer(planted, planted), 0.3, 0.005)
    labels = leiden(WeightedGraph.of(1.0 * (is_edge | is_edge.T)), 1, Seed(0))
    assert np.array_equal(labels, 4 - planted)


def test_communities_are_connected():
    affinity = random_affinity(600, 0.004, 0)
    labels = leiden(WeightedGraph.of(affinity), 1, Seed(0))
    within = sparse.csr_array(affinity * np.equal.outer(labels, labels))
    assert same_partition(connected_components(within)[1], labels)


def test_a_graph_without_edges_has_a_community_for_each_node():
    graph = WeightedGraph.of(np.zeros((3, 3)))
    assert list(labels := leiden(graph, 1, Seed(0))) == [0, 1, 2]
    assert modularity(graph, labels) == 0
