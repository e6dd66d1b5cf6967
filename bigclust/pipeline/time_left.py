"""Estimates the time that a pass, and the run of passes that it belongs to, will still take."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class ProgressEstimate(NamedTuple):
    """Where a run stands. A time is None until there is something to estimate it from."""

    stage: str
    done: int
    total: int
    """It is 0 for work on the driver that is not counted."""
    pass_seconds: float | None
    fit_seconds: float | None

    def time_left(self) -> str:
        """Describe the estimates, leaving out those of under a second."""
        estimates = (self.pass_seconds, "this stage"), (self.fit_seconds, "the fit")
        phrases = [f"{in_words(seconds)} left in {scope}" for seconds, scope in estimates if seconds and seconds >= 1]
        return f"about {' and '.join(phrases)}" if phrases else ""


class TimeLeft:
    """Extrapolates from the pace of the current pass. Any thread may ask for the status."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._n_passes, self._started = clock, 0.0, clock()
        self._is_first_pass = self.is_steady = False
        self._first_report: tuple[int, float] | None = None
        self._latest = ProgressEstimate("Starting", 0, 0, None, None), self._started

    def advance(self, stage: str, done: int, total: int) -> None:
        before, now = self.status(), self._clock()
        if stage != before.stage or done < before.done:
            self._started, self._first_report = now, None
        elif not total:
            return
        pass_seconds, fit_seconds, is_steady = None, before.fit_seconds, False
        if done:
            n_first, first_time = self._first_report = self._first_report or (done, now)
            # The first blocks may have waited for kernels to compile, so they are left out once there are others.
            is_steady = done >= 3 * n_first
            pace = (now - first_time) / (done - n_first) if is_steady else (now - self._started) / done
            pass_seconds = pace * (total - done)
            if self._is_first_pass:
                fit_seconds, self._is_first_pass = pace * (total * self._n_passes - done), done < total
        self.is_steady = is_steady
        self._latest = ProgressEstimate(stage, done, total, pass_seconds, fit_seconds), now

    @contextmanager
    def expecting(self, n_passes: float) -> Iterator[None]:
        """Do as `Progress.expecting` says."""
        if self._n_passes:
            yield
            return
        self._n_passes, self._is_first_pass = n_passes, True
        try:
            yield
        finally:
            self._n_passes, self._is_first_pass = 0, False

    def status(self) -> ProgressEstimate:
        status, when = self._latest
        age = self._clock() - when
        left = (None if seconds is None else max(seconds - age, 0) for seconds in status[3:])
        status = ProgressEstimate(status.stage, status.done, status.total, *left)
        return status if self._n_passes else status._replace(fit_seconds=None)


def in_words(seconds: float) -> str:
    """Round a duration to the precision that an estimate deserves."""
    for unit, size in ("days", 86_400), ("hours", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{math.ceil(seconds)} s"
