"""Estimates the time of an exact neighbour search."""

from bigclust.core.blocks import Blocks
from bigclust.core.engine import Engine

# One thread compares about so many values a second, where a screen rules pairs out and where all are measured. These
# are from benchmarks/pairwise.py. A pair also costs as much as so many further values.
_SCREENED_PER_SECOND, _MEASURED_PER_SECOND, _PAIR_OVERHEAD = 2e11, 4e10, 32
_MAX_EXACT_WORK = 10**11
_LONG_SECONDS = 120


def has_few_pairs(n_rows: int, width: int) -> bool:
    """Return whether measuring all the pairs of these rows takes under about a second."""
    return n_rows**2 * (width + _PAIR_OVERHEAD) <= _MAX_EXACT_WORK


def tell_if_slow(engine: Engine, left: Blocks, right: Blocks, is_screened: bool, advice: str) -> None:
    """Give the user an estimate of a long exact search, followed by `advice`."""
    work = left.starts[-1] * right.starts[-1] * ((0 if left.sparse else left.width) + _PAIR_OVERHEAD)
    seconds = work / (_SCREENED_PER_SECOND if is_screened else _MEASURED_PER_SECOND) / engine.plan.threads
    if seconds > _LONG_SECONDS:
        length = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        bound = "very roughly" if is_screened else "at least"
        engine.progress.tell(f"This exact search takes {bound} {length} on {engine.plan.threads} threads. {advice}")
