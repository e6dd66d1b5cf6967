"""The count of rows on which automatic settings are based, which does not depend on the unit of the weights."""

import operator
from typing import NamedTuple

import numpy as np

from bigclust.core.block import Array, Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine


class EffectiveRows(NamedTuple):
    """How many equal rows would say as much as the weighted ones, and the weight of each."""

    size: float
    row_weight: float


def effective_rows(engine: Engine, blocks: Blocks) -> EffectiveRows:
    """Return Kish's effective sample size of cached blocks. For equal weights it is the number of rows.

    Weights are first capped at √n times their mean, so that one huge weight does not make all the others count as none.
    """
    count, mean = blocks.profile.n_usable, blocks.profile.weight / blocks.profile.n_usable
    total, squares = engine.fold(blocks, _moments, operator.add, (mean, count**0.5))
    return EffectiveRows(float(total**2 / squares), float(mean * squares / total))


def _moments(state: tuple[float, float], block: Block) -> Array:
    mean, cap = state
    relative = np.minimum(block.usable_mass() / mean, cap)
    return np.array([relative.sum(), np.square(relative).sum()])
