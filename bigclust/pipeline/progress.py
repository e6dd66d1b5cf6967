"""Shows progress on standard error, as a bar on a terminal and as plain or JSON lines elsewhere."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from bigclust.core.engine import Progress
from bigclust.report.formatting import escaped

_SECONDS_BETWEEN_LINES = 10


def printable(text: str) -> str:
    """Escape control characters, so that text from the data cannot send commands to the terminal."""
    return "\n".join(map(escaped, text.split("\n")))


class LineProgress(Progress):
    """Prints a line when a new stage starts, and then one every ten seconds."""

    def __init__(self) -> None:
        self._kind, self._started = "", time.monotonic()
        self._last = self._started

    def advance(self, stage: str, done: int, total: int) -> None:
        kind, now = stage.rstrip("0123456789 "), time.monotonic()
        if stage and (kind != self._kind or now - self._last > _SECONDS_BETWEEN_LINES):
            self._kind, self._last = kind, now
            self._show(stage, done, total)

    def _show(self, stage: str, done: int, total: int) -> None:
        so_far = f"{done:,} of " if done else ""
        self.tell(f"[{time.monotonic() - self._started:6.1f} s] {stage}: {so_far}{total:,} block{'s' * (total != 1)}")

    def tell(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)


class JsonProgress(LineProgress):
    """Prints one JSON object on each line, for a job scheduler's log."""

    def _show(self, stage: str, done: int, total: int) -> None:
        log_json("progress", stage=stage, done=done, total=total)

    def tell(self, message: str) -> None:
        log_json("warning" if message.startswith("Warning: ") else "note", message=message.removeprefix("Warning: "))


def log_json(event: str, **fields: Any) -> None:
    stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
    print(json.dumps({"time": stamp, "event": event, **fields}), file=sys.stderr, flush=True)


class BarProgress(Progress):
    """Shows a progress bar on a terminal."""

    def __init__(self, display: Any) -> None:
        self._display, self._task = display, display.add_task("Starting")

    def advance(self, stage: str, done: int, total: int) -> None:
        if stage:
            self._display.update(self._task, description=stage, completed=done, total=total)

    def tell(self, message: str) -> None:
        self._display.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def show_progress(log: str = "text") -> Iterator[Progress]:
    # When a store drops a connection, asyncio prints a traceback for a request that is then retried or reported.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    if log == "json" or not sys.stderr.isatty():
        yield JsonProgress() if log == "json" else LineProgress()
        return
    from rich import console, progress

    columns = "{task.description:<22}", progress.BarColumn(), progress.MofNCompleteColumn(), "blocks"
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        yield BarProgress(display)
