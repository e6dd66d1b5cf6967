"""`bigclust submit` runs a pipeline in a background process, and `bigclust status` reports on a run."""

import argparse
import os
import pkgutil
import subprocess
import sys
from typing import Any

DETACHED = "BIGCLUST_DETACHED"
"""The environment variable that marks the background process that `submit` starts."""
_STARTED = "\0started "


def submit(options: argparse.Namespace) -> int:
    """Start the same command in a new session, and relay its output until it has validated its pipeline."""
    if options.dry_run or os.environ.get(DETACHED):  # The process that only waits need not load the pipeline.
        return pkgutil.resolve_name("bigclust.cli.commands:from_file")(options)
    driver = subprocess.Popen(
        [sys.executable, "-m", "bigclust", *options.arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, DETACHED: "1"},
        start_new_session=True,
        text=True,
    )
    assert driver.stdout is not None
    with driver.stdout:
        for line in driver.stdout:
            if line.startswith(_STARTED):
                print(f"Submitted as process {driver.pid}. {line.removeprefix(_STARTED)}", end="")
                driver.returncode = 0  # This stops Popen from warning that the process is still running.
                return 0
            print(line, end="", file=sys.stderr)
    return driver.wait()


def detach(output: Any) -> None:
    """Let `submit` return, and redirect all further output to a log file. The background process calls this."""
    del os.environ[DETACHED]
    log = f"{output.path}/driver.log" if output.is_local else os.path.abspath(f"bigclust-{os.getpid()}.log")
    with open(log, "ab") as file:
        print(f"{_STARTED}Follow it with: bigclust status {output.shown}  (log: {log})", flush=True)
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())


def status(options: argparse.Namespace) -> int:
    from bigclust.io.locations import Location
    from bigclust.pipeline.progress import say
    from bigclust.store.status import statuses

    found = statuses(Location.of(options.folder))
    for folder, state, detail in found:
        say(f"{folder}: {state}: {detail}")
    states = {status.state for status in found}
    return 1 if "failed" in states else 3 if "drifted" in states else 0
