"""The loop that every iterative method uses: compute a statistic over the blocks, then update the state."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, NamedTuple

from bigclust.core.block import Block
from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine, Stat, State

_USUAL_STEPS = 10  # A guess, which serves only to estimate the time left.


class Step(NamedTuple, Generic[State, Stat]):
    """One iteration of a method. `stat` is computed for each block, and `merge` combines the results."""

    name: str
    stat: Callable[[State, Block], Stat]
    merge: Callable[[Stat, Stat], Stat]
    update: Callable[[State, Stat], tuple[State, bool]]
    """Returns the next state and whether it has converged. It runs on the driver, so it may make further passes."""


class IterationResult(NamedTuple, Generic[State]):
    state: State
    n_iter: int
    converged: bool


def iterate(
    engine: Engine, blocks: Blocks, step: Step[State, Stat], states: Sequence[State], max_iter: int
) -> list[IterationResult[State]]:
    """Iterate each of `states` until it converges or reaches `max_iter`. All the states share each pass."""
    results = [IterationResult(state, 0, False) for state in states]
    for n_iter in range(1, max_iter + 1):
        active = [number for number, result in enumerate(results) if not result.converged]
        if not active:
            break
        current = [results[number].state for number in active]
        # A run that has taken many steps tends to take as many more.
        n_left = min(max(n_iter, _USUAL_STEPS), max_iter + 1 - n_iter)
        with nullcontext() if blocks.on_driver else engine.progress.expecting(n_left):
            stats = fold_each(engine, blocks, step.stat, step.merge, current, f"{step.name} {n_iter}")
        for number, state, stat in zip(active, current, stats, strict=True):
            updated, converged = step.update(state, stat)
            results[number] = IterationResult(updated, n_iter, converged)
    return results


def fold_each(
    engine: Engine,
    blocks: Blocks,
    stat: Callable[[State, Block], Stat],
    merge: Callable[[Stat, Stat], Stat],
    states: Sequence[State],
    stage: str = "",
) -> list[Stat]:
    """Run `Engine.fold` for several states in a single pass over the blocks."""
    return engine.fold(blocks, partial(_stat_each, stat), partial(_merge_each, merge), states, stage)


def _stat_each(stat: Callable[[Any, Block], Stat], states: Sequence[Any], block: Block) -> list[Stat]:
    return [stat(state, block) for state in states]


def _merge_each(merge: Callable[[Stat, Stat], Stat], left: list[Stat], right: list[Stat]) -> list[Stat]:
    return list(map(merge, left, right))


def successive_bests(costs: Sequence[Any]) -> list[int]:
    """Return the positions of the restarts that cost less than all those before them, of which there are about ln n.

    The best restart on a sample may not be the best on all rows. These include the best of any smaller number of
    restarts, so if they are all run to the end, more restarts never give a worse result.
    """
    return [number for number, cost in enumerate(costs) if number == 0 or cost < min(costs[:number])]
