"""The least weight over which a density can be estimated among ratings, where many rows are equal."""

import numpy as np

from bigclust.core.blocks import Blocks, block_rows
from bigclust.core.engine import Engine
from bigclust.core.random import Seed
from bigclust.core.rows import complete
from bigclust.core.summary import sample

# These are heuristics.
_SAMPLE_ROWS, _FEWEST_DRAWN = 2**14, 10
_LEVELS = range(3, 22)  # Of the column that has most. A scale from 0 to 10 in halves has 21.
_ROWS_PER_LEVEL = 3  # With fewer distinct rows, they are a few repeated points and do not fill a grid.
_MARGIN, _MOST_TIMES_THIRD = 1.2, 3


def weight_beyond_ties(engine: Engine, blocks: Blocks) -> float:
    """Return a weight above that of any set of equal rows, or 0 if the rows are not ratings.

    With a lower `min_samples`, each common set of answers is dense by itself, and becomes a cluster. Up to two that are
    far more common than the rest, as a form's default may be, are allowed to.
    """
    if blocks.sparse or blocks.text_names:
        return 0
    size, profile = min(_SAMPLE_ROWS, block_rows(blocks.row_bytes)), blocks.profile
    rows, n_levels = complete(sample(engine, blocks, size, Seed(0).child("ratings"))), 0
    for column in rows.x.T:
        if (n_levels := max(n_levels, len(np.unique(column)))) >= _LEVELS.stop:
            return 0
    weights = np.sort(np.bincount(np.unique(rows.x, axis=0, return_inverse=True)[1], rows.mass()))[::-1]
    if n_levels not in _LEVELS or len(weights) < _ROWS_PER_LEVEL * n_levels:
        return 0
    is_sure = profile.n_usable <= size or weights[0] >= _FEWEST_DRAWN * profile.weight / size
    return float(_MARGIN * min(weights[0], _MOST_TIMES_THIRD * weights[2])) if is_sure else 0
