"""The rounds of the growing search. Each takes a few Lloyd steps, and then splits and merges clusters."""

import math
from typing import NamedTuple

import numpy as np

from bigclust.centroids.effort import Effort

# Both were tuned on the benchmarks.
_OPTIMISM_WHILE_GROWING, _FIRST_OPTIMISM = 1.5, 3


class Round(NamedTuple):
    n_clusters: int
    """The number of clusters that the round should leave."""
    optimism: float
    """The factor on a split's gain, when it is weighed against a merge's cost. The next steps improve on both."""


def plan_rounds(n_seeds: int, n_clusters: int, effort: Effort) -> list[Round]:
    """Plan rounds that grow to `n_clusters`, and then rounds that swap with an optimism that falls towards 1."""
    n_growing = math.ceil(math.log(n_clusters / n_seeds, effort.growth_rate))
    sizes = np.geomspace(n_seeds, n_clusters, n_growing + 1)[1:]
    optimisms = np.geomspace(1, _FIRST_OPTIMISM, effort.swap_rounds + 1, endpoint=False)[:0:-1]
    growing = [Round(round(size), _OPTIMISM_WHILE_GROWING) for size in sizes]
    return growing + [Round(n_clusters, optimism) for optimism in optimisms]


def exact_pass_work(n_rows: int, n_centres: int, width: int) -> float:
    """Estimate the work of finding each row's nearest centre. The unit is a nanosecond on the benchmarks' machine."""
    return n_rows * (width / 3 + n_centres * (width / 400 + 0.1))


def step_work(n_rows: int, width: int) -> float:
    """Estimate the work of a step among candidates, in the unit of `exact_pass_work`."""
    return n_rows * (40 + 1.2 * width)


def neighbour_work(n_centres: int, width: int) -> float:
    """Estimate the work of finding the centres near each centre exactly, in the unit of `exact_pass_work`."""
    return exact_pass_work(n_centres, 2 * n_centres, width)


def search_work(rounds: list[Round], n_steps: int, n_rows: int, width: int) -> float:
    """Estimate the work of some rounds, each of which also finds the centres near each centre."""
    return sum(n_steps * step_work(n_rows, width) + neighbour_work(k, width) for k, _ in rounds)
