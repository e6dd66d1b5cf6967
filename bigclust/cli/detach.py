"""`bigclust submit` and `bigclust status`: a driver that outlives the command, and a look at its heartbeat."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from bigclust.cli import flags

DETACHED = "BIGCLUST_DETACHED"
"""Set in the environment of the driver that `submit` starts."""
_STARTED = "\0started "


def add_commands(commands: Any) -> None:
    status = flags.add_command(commands, "status", _status, "show how a run is going; exits 1 if it failed")
    status.add_argument("folder", metavar="DIR", help="its result folder")


def submit(arguments: Sequence[str]) -> int:
    """Start this same command in a session of its own, and pass on what it says until it has checked its job."""
    driver = subprocess.Popen(
        [sys.executable, "-m", "bigclust", *arguments],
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
                driver.returncode = 0  # It is not this process's to wait for.
                return 0
            print(line, end="", file=sys.stderr)
    return driver.wait()


def detach(output: Any) -> None:
    """In the driver: let `submit` return, and print to a log from here on."""
    del os.environ[DETACHED]
    log = f"{output.path}/driver.log" if output.is_local else os.path.abspath(f"bigclust-{os.getpid()}.log")
    with open(log, "ab") as file:
        print(f"{_STARTED}Follow it with: bigclust status {output.shown}  (log: {log})", flush=True)
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())


def _status(options: argparse.Namespace) -> int:
    from bigclust.io.files import Location
    from bigclust.store.status import statuses

    found = statuses(Location.of(options.folder))
    for folder, state, detail in found:
        flags.say(f"{folder}: {state}: {detail}")
    return int(any(status.state == "failed" for status in found))
