"""A lease: the right to write to an output folder, held for as long as a heartbeat shows that its holder lives.

Leases are numbered files, each created only if absent, and the highest number rules. So of two runs
that both find a dead lease, only one gets the next.
"""

import json
import os
import re
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import psutil

from bigclust.core.errors import InputError, RunError
from bigclust.io.locations import Location
from bigclust.io.retries import with_retries

BEAT_SECONDS = 2
STALE_SECONDS = 45
_NAME = re.compile(r"run-(\d+)\.json")


class Heartbeat(NamedTuple):
    number: int
    content: dict[str, Any]
    """It is empty if the file was caught being written, or if its writer died just then."""

    @property
    def is_here(self) -> bool:
        """Whether its process id means the same to this process."""
        return _whereabouts().items() <= self.content.items()

    def is_dead(self) -> bool:
        """Return whether its run is known to have ended. A run on another host can only go stale."""
        if self.content.get("state") == "failed":
            return True
        if not self.is_here:
            return False
        try:
            process = psutil.Process(self.content["pid"])
            return process.status() == "zombie" or abs(_birth(process) - self.content["birth"]) > 2
        except psutil.NoSuchProcess:
            return True


def latest_heartbeat(folder: Location) -> Heartbeat | None:
    if not (numbers := _numbers(folder)):
        return None
    try:
        return Heartbeat(max(numbers), json.loads(folder.fs.cat_file(_file(folder, max(numbers)).path)))
    except (FileNotFoundError, ValueError):
        return Heartbeat(max(numbers), {})


class Lease:
    def __init__(self, folder: Location, shown: str) -> None:
        """Acquire the lease. This waits only as long as it takes to learn whether a run on another host is alive."""
        self._folder, self._shown = folder, shown
        process = psutil.Process()
        self.token = uuid4().hex[:12]
        self.status: dict[str, Any] = {"state": "running", "stage": "Starting", "done": 0, "total": 0}
        self._owner = {"token": self.token, **_whereabouts(), "pid": process.pid, "birth": _birth(process)}
        self._started, self._ended, self._lock = time.time(), threading.Event(), threading.Lock()
        self._has_missed_a_beat = False
        try:
            self._number, self._last_beat = self._acquire(), time.time()
        except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"Cannot write to {shown}: {error}") from error
        except OSError as error:
            raise RunError(f"Cannot write to {shown}: {error}") from error
        self._beating = threading.Thread(target=self._keep_beating, name="bigclust-heartbeat", daemon=True)
        self._beating.start()

    @property
    def file(self) -> Location:
        return _file(self._folder, self._number)

    def confirm(self) -> None:
        """Raise unless the lease is still held. A run that stalled for long may have been taken for dead."""
        with self._lock:
            if not with_retries(self._is_held, self._shown):
                raise RunError(f"Another run has taken over {self._shown}, so this one publishes nothing.")

    def release(self, failure: str | None = None) -> None:
        """Give the lease up. A `failure` stays on record for `bigclust status`."""
        self._ended.set()
        self._beating.join()
        with suppress(Exception):  # Storage may be what failed. The lease then simply goes stale.
            if failure is not None:
                self.status.update(state="failed", error=failure)
            with_retries(self._give_up if failure is None else self._beat, self._shown, "write")
            if failure is None and self._has_missed_a_beat:  # A write that timed out may yet arrive.
                time.sleep(BEAT_SECONDS)
                with_retries(self._give_up, self._shown, "write")

    def _give_up(self) -> None:
        """Remove the file unless another run has it. Storage that is restarting may deny having it at all."""
        latest = self._latest()
        if not latest or latest.number > self._number or latest.content.get("token", self.token) == self.token:
            self._remove(range(self._number + 1))

    def _acquire(self) -> int:
        while True:
            earlier = latest_heartbeat(self._folder)
            if earlier and not self._wait_for_end_of(earlier):
                continue
            number = earlier.number + 1 if earlier else 1
            create = partial(self._create, number)
            if create() if self._folder.is_local else with_retries(create, self._shown, "write"):
                self._remove(range(number))
                return number

    def _create(self, number: int) -> bool:
        try:
            _file(self._folder, number).create(self._content())
        except FileExistsError:  # Perhaps by an earlier attempt, whose answer was lost.
            return (latest := latest_heartbeat(self._folder)) is not None and latest.content.get("token") == self.token
        return True

    def _remove(self, numbers: range) -> None:
        for number in {*filter(numbers.__contains__, _numbers(self._folder)), *numbers[-1:]} - {0}:
            with suppress(FileNotFoundError):
                self._folder.fs.rm_file(_file(self._folder, number).path)

    def _wait_for_end_of(self, earlier: Heartbeat) -> bool:
        """Return True once `earlier` is dead or stale, and False if another replaces it. Raise if it is alive."""
        # Watching for change, unlike comparing times, does not depend on two hosts' clocks.
        quiet = max(0, time.time() - earlier.content.get("time", time.time()))
        deadline = time.monotonic() + (max(STALE_SECONDS - quiet, 0) if earlier.content else 0) + 2 * BEAT_SECONDS
        while not earlier.is_dead() and time.monotonic() < deadline:
            time.sleep(0.25)
            now = latest_heartbeat(self._folder)
            if now is None or now.number != earlier.number or now.is_dead():
                return False
            if now.content and now.content != earlier.content:
                raise RunError(
                    f"Another run is writing to {self._shown} (process {now.content['pid']} on {now.content['host']})."
                )
        return True

    def _is_held(self) -> bool:
        latest = self._latest()
        return latest is not None and latest.content.get("token") == self.token

    def _latest(self) -> Heartbeat | None:
        """Read the ruling heartbeat. If storage can list it but not read it, a fresh lease is still taken as held."""
        try:
            return latest_heartbeat(self._folder)
        except Exception:
            if time.time() - self._last_beat > STALE_SECONDS or max(_numbers(self._folder), default=0) != self._number:
                raise
            return Heartbeat(self._number, self._owner)

    def _keep_beating(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            with suppress(Exception):  # A missed beat is no fault; `confirm` decides whether the lease is held.
                self._beat()
            self._has_missed_a_beat |= time.time() - self._last_beat > BEAT_SECONDS

    def _beat(self) -> None:
        with self._lock:
            if not self._is_held():
                return
            fs, path, now = self._folder.fs, self.file.path, time.time()
            if self._folder.is_local:  # An object store replaces a file in one step by itself.
                fs.pipe_file(f"{path}.new", self._content())
                os.replace(f"{path}.new", path)
            else:
                fs.pipe_file(path, self._content())
            self._last_beat = now

    def _content(self) -> bytes:
        return json.dumps({**self.status, **self._owner, "started": self._started, "time": time.time()}).encode()


def _whereabouts() -> dict[str, str]:
    """Name the set of processes that this one can see. Containers, and cloned machines, may share a host name."""
    namespace = ""
    with suppress(OSError):  # Only Linux has these.
        namespace = Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return {"host": socket.gethostname(), "namespace": namespace}


def _birth(process: psutil.Process) -> int:
    """Return the start time, which tells a process from a later one with its id. It counts from the boot."""
    return round(process.create_time() - psutil.boot_time())


def _file(folder: Location, number: int) -> Location:
    return folder / f"run-{number}.json"


def _numbers(folder: Location) -> list[int]:
    return [int(match[1]) for name in folder.names() if (match := _NAME.fullmatch(name))]
