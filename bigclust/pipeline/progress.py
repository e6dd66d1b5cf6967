"""Shows progress on standard error, as a bar on a terminal and as plain or JSON lines elsewhere."""

import json
import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any, TextIO

from bigclust.core.engine import Progress
from bigclust.pipeline.time_left import ProgressEstimate, TimeLeft, in_words
from bigclust.report.formatting import escaped

_SECONDS_BETWEEN_LINES = 8.0
_LONG_RUN_SECONDS = 3600


def say(text: str, file: TextIO | None = None) -> None:
    """Print `text` with its control characters escaped."""
    print(printable(text), file=file)


def printable(text: str) -> str:
    """Escape control characters, so that text from the data cannot send commands to the terminal."""
    return "\n".join(map(escaped, text.split("\n")))


class TimedProgress(Progress):
    """Estimates the time left, and shows the status even while one block or the driver is busy for long."""

    _seconds_between_updates = _SECONDS_BETWEEN_LINES

    def __init__(self) -> None:
        self._time_left, self._started = TimeLeft(time.monotonic), time.monotonic()
        self._shown_at, self._has_warned = self._started, False
        self._kinds: set[str] = set()

    def advance(self, stage: str, done: int, total: int) -> None:
        if not stage:
            return
        self._time_left.advance(stage, done, total)
        if (kind := stage.rstrip("0123456789 ")) not in self._kinds:
            self._kinds.add(kind)
            self._update()
        status = self._time_left.status()
        seconds = max(status.pass_seconds or 0, status.fit_seconds or 0)
        if seconds > _LONG_RUN_SECONDS and not self._has_warned and self._time_left.is_steady:
            self._has_warned = True
            self.tell(f"At this pace, the run will take about {in_words(seconds)}. More workers would shorten it.")

    def expecting(self, n_passes: float) -> AbstractContextManager[None]:
        return self._time_left.expecting(n_passes)

    @contextmanager
    def kept_up_to_date(self) -> Iterator[Progress]:
        def watch() -> None:
            while not stop.wait(self._shown_at + self._seconds_between_updates - time.monotonic()):
                if time.monotonic() >= self._shown_at + self._seconds_between_updates:
                    self._update()

        stop, thread = threading.Event(), threading.Thread(target=watch, name="bigclust-progress", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def show(self, status: ProgressEstimate) -> None:
        raise NotImplementedError

    def _update(self) -> None:
        self._shown_at = time.monotonic()
        self.show(self._time_left.status())


class LineProgress(TimedProgress):
    """Prints a line when a new kind of stage starts, and then one every few seconds."""

    def show(self, status: ProgressEstimate) -> None:
        count = f": {status.done:,} of {status.total:,}" if status.total else ""
        line = f"[{time.monotonic() - self._started:6.1f} s] {status.stage}{count}"
        self.tell(f"{line}, {left}" if (left := status.time_left()) else line)

    def tell(self, message: str) -> None:
        _print_line(printable(message))


class JsonProgress(TimedProgress):
    """Prints one JSON object on each line, for a job scheduler's log."""

    def show(self, status: ProgressEstimate) -> None:
        left = {"stage_seconds_left": status.pass_seconds, "fit_seconds_left": status.fit_seconds}
        left = {name: None if seconds is None else round(seconds, 1) for name, seconds in left.items()}
        log_json("progress", stage=status.stage, done=status.done, total=status.total, **left)

    def tell(self, message: str) -> None:
        log_json("warning" if message.startswith("Warning: ") else "note", message=message.removeprefix("Warning: "))


def log_json(event: str, **fields: Any) -> None:
    stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
    _print_line(json.dumps({"time": stamp, "event": event, **fields}))


def _print_line(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # One write, so that the lines of two threads cannot mix.


class BarProgress(TimedProgress):
    """Shows a progress bar on a terminal."""

    _seconds_between_updates = 0.2

    def __init__(self, display: Any) -> None:
        super().__init__()
        self._display, self._task = display, display.add_task("Starting", figures="")

    def show(self, status: ProgressEstimate) -> None:
        figures = f"{status.done:,}/{status.total:,}  {status.time_left()}" if status.total else ""
        bar = {"completed": status.done, "total": status.total or 1}
        self._display.update(self._task, description=status.stage, figures=figures, **bar)

    def tell(self, message: str) -> None:
        self._display.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(log: str = "text") -> Iterator[Progress]:
    # When a store drops a connection, asyncio prints a traceback for a request that is then retried or reported.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    if log == "json" or not sys.stderr.isatty():
        with (JsonProgress() if log == "json" else LineProgress()).kept_up_to_date() as shown:
            yield shown
        return
    from rich import console, progress

    columns = "{task.description:<22}", progress.BarColumn(), "{task.fields[figures]}"
    display = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    with display, BarProgress(display).kept_up_to_date() as shown:
        yield shown
