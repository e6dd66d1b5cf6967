"""The rounds of the growing search. Each takes a few Lloyd steps, and then splits and merges clusters."""

import math
from typing import NamedTuple

import numpy as np

from bigclust.centroids.effort import Effort

# All were tuned on the benchmarks.
_OPTIMISM_WHILE_GROWING, _FIRST_OPTIMISM = 1.5, 3
# Narrow rows make steps cheap, and need more of them, since a change then spreads by only one cluster in each.
_WIDE, _MAX_EXTRA_WORK = 128, 4


class Round(NamedTuple):
    first_turn: int
    """The number of steps in the earlier rounds."""
    n_steps: int
    n_clusters: int
    """The number of clusters that the round should leave."""
    optimism: float
    """The factor on a split's gain, when it is weighed against a merge's cost. The next steps improve on both."""


def plan_rounds(n_seeds: int, n_clusters: int, effort: Effort, width: int) -> list[Round]:
    """Plan rounds that grow to `n_clusters`, and then rounds that swap with an optimism that falls towards 1."""
    extra = min(max(_WIDE / width, 1), _MAX_EXTRA_WORK)
    n_growing = math.ceil(math.log(n_clusters / n_seeds, effort.growth_rate))
    sizes = np.geomspace(n_seeds, n_clusters, n_growing + 1)[1:]
    optimisms = np.geomspace(1, _FIRST_OPTIMISM, round(effort.swap_rounds * extra) + 1, endpoint=False)[:0:-1]
    aims = [(round(size), _OPTIMISM_WHILE_GROWING) for size in sizes] + [(n_clusters, value) for value in optimisms]
    n_steps = round(effort.steps_per_round * math.sqrt(extra))
    return [Round(number * n_steps, n_steps, *aim) for number, aim in enumerate(aims)]
