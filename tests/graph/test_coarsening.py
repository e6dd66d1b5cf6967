import numpy as np
import pytest

from bigclust.graph.coarsening import greedy_groups, heavy_edge_groups
from bigclust.graph.weighted import WeightedGraph
from tests.support import same_partition

CLIQUES = np.arange(40) // 10
GRAPH = WeightedGraph.of(np.where(CLIQUES[:, None] == CLIQUES, 1.0, 1e-3))


def test_matching_follows_heavy_edges_and_contraction_keeps_the_cut():
    groups = heavy_edge_groups(GRAPH, 4, np.random.default_rng(0))
    coarse_labels = CLIQUES[np.unique(groups, return_index=True)[1]]
    assert len(coarse_labels) <= 20
    assert (coarse_labels[groups] == CLIQUES).all()
    assert GRAPH.contract(groups).cut_cost(coarse_labels) == pytest.approx(GRAPH.cut_cost(CLIQUES))


def test_greedy_merging_finds_the_cliques():
    assert same_partition(greedy_groups(GRAPH, 4), CLIQUES)
