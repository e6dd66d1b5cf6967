"""Estimates the cost of the radius searches, to choose between them and to warn of a quadratic run."""

import math
import time
import warnings
from dataclasses import replace
from datetime import timedelta

import numpy as np

from bigclust.core.block import Array
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, Progress
from bigclust.core.points import Points
from bigclust.core.random import Seed
from bigclust.core.rows import take
from bigclust.core.summary import sample
from bigclust.graph.radius.brute_force import BruteForceSearch
from bigclust.graph.radius.kd_tree import KDTreeSearch
from bigclust.simd import kdtree

_SAMPLE, _PROBES, _COARSER = 4096, 64, 8  # These are heuristics.
# Two costs, in units of the time that the screen takes to rule out a pair. They were tuned on timings.
_PER_COLUMN_IN_TREE, _PER_PAIR_WITHIN_EPS = 2.5, 80
_SECONDS_TO_WARN_OF = 600
_SCREENED_ROWS, _MEASURED_ROWS = 2048, 512  # Each takes far longer to compare than to prepare.


def relative_cost_of_trees(engine: Engine, blocks: Blocks, search: KDTreeSearch) -> float:
    """Estimate the time that KD-trees would take, as a share of the time to compare all pairs.

    The share of leaves within `eps` of a row is measured on two samples, and extrapolated to all the rows.
    """
    n_rows = blocks.profile.n_rows
    if n_rows <= _SAMPLE:
        return 1
    rows = sample(engine, blocks, _SAMPLE, Seed(0))
    x = search.metric.embed(take(rows, np.flatnonzero(search.can_fit(rows)), None)).x
    if len(x) < _COARSER * _PROBES:
        return 0
    probes = x[:: len(x) // _PROBES]
    fine, coarse = (_share_of_leaves(points, probes, search.limit) for points in (x, x[::_COARSER]))
    share = fine * min(fine / coarse, 1) ** math.log(n_rows / len(x), _COARSER)
    share_within_eps = (Points(probes).squares(x) <= search.limit).mean()
    return float(share * blocks.width * _PER_COLUMN_IN_TREE / (1 + share_within_eps * _PER_PAIR_WITHIN_EPS))


def _share_of_leaves(points: Array, probes: Array, limit: float) -> float:
    tree = kdtree.build(points)[0]
    low, high = tree.boxes[tree.children == 0].transpose(1, 0, 2)
    differences = probes[:, None] - np.clip(probes[:, None], low, high)
    reached = np.einsum("ijk,ijk->ij", differences, differences) <= limit
    return (np.count_nonzero(reached) + 1) / (reached.size + 1)


def report_cost(engine: Engine, blocks: Blocks, search: BruteForceSearch, share: float) -> None:
    """Tell the user how long comparing this `share` of all pairs may take, from a timing of a sample."""
    is_screened = search.metric.euclidean and not blocks.sparse
    rows = search.queries(sample(engine, blocks, _SCREENED_ROWS if is_screened else _MEASURED_ROWS, Seed(0)))
    search = replace(search, eps=0)  # Few of the pairs within `eps` are measured, as counting and linking stop early.
    for _ in range(2):  # Only the second time is free of compiling.
        started = time.thread_time()
        search.add_weights(rows, np.zeros(rows.n_rows), rows, np.ones(rows.n_rows), 2)
    # Counting measures each pair twice. Linking and the search for the nearest core point together do at most as much.
    n_pairs = 2 * share * blocks.profile.n_rows**2
    seconds = (time.thread_time() - started) / max(rows.n_rows, 1) ** 2 * n_pairs
    message = (
        f"The search may measure {'all' if share == 1 else 'many'} pairs of these {blocks.profile.n_rows:,} rows of "
        f"{blocks.width:,} columns: expect up to {timedelta(seconds=round(seconds) + 1)} of one core's time."
    )
    engine.progress.tell(message)
    if seconds > _SECONDS_TO_WARN_OF and type(engine.progress) is Progress:  # Progress is not being shown.
        warnings.warn(f"{message} Fewer columns, or another method, would be faster.", stacklevel=2)
