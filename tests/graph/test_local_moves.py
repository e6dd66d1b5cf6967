import numpy as np
import pytest

from bigclust.graph.local_moves import refine_cut
from bigclust.graph.weighted import WeightedGraph


@pytest.mark.parametrize("seed", range(5))
def test_refinement_ends_when_no_single_move_lowers_the_cost(seed):
    generator = np.random.default_rng(seed)
    matrix = generator.random((30, 30)) ** 8
    matrix += matrix.T

    def cost(labels):
        return sum(matrix[labels == c][:, labels != c].sum() / matrix[labels == c].sum() for c in range(3))

    graph = WeightedGraph.of(matrix)
    labels = refine_cut(graph, np.arange(30) % 3)
    assert graph.cut_cost(labels) == pytest.approx(cost(labels))
    moves = (np.where(np.arange(30) == node, cluster, labels) for node in range(30) for cluster in range(3))
    assert min(cost(moved) for moved in moves if len(set(moved)) == 3) >= cost(labels) - 1e-12
