"""How the run in a result folder is going."""

import time
from typing import Literal, NamedTuple

from bigclust.core.errors import InputError
from bigclust.io.locations import Location
from bigclust.store.lease import STALE_SECONDS, latest_heartbeat
from bigclust.store.records import RESULT, read_record


class Status(NamedTuple):
    folder: str
    state: Literal["running", "finished", "drifted", "failed"]
    detail: str


def statuses(location: Location) -> list[Status]:
    """Return the status of the folder, or else of each folder in it, as a pipeline of several models leaves them."""
    found = [status] if (status := _status(location)) else [_status(location / name) for name in location.names()]
    if not any(found):
        raise InputError(f"No run has been started in {location.shown}.")
    return [status for status in found if status]


def _status(location: Location) -> Status | None:
    if location.fs.isfile(location.path):
        return None
    beat, record = latest_heartbeat(RESULT.work_folder(location)), read_record(location)
    if beat is None or (record and beat.content.get("token") == record.get("token")):
        if record is None:
            return None
        detail = f"{record['n_rows']:,} rows in {record['n_clusters']:,} clusters, at {record['finished']}"
        drift = f", with a drift of {record['drift']['score']:.2f}" if "drift" in record else ""
        if record["past_drift_limit"]:
            return Status(location.shown, "drifted", f"{detail}. {record['past_drift_limit']}")
        return Status(location.shown, "finished", detail + drift)
    content = beat.content
    if not content:
        return Status(location.shown, "failed", "its heartbeat cannot be read")
    place = content["stage"] + (f", {content['done']:,} of {content['total']:,} blocks" if content["total"] else "")
    earlier, quiet = " An earlier result is still in place." if record else "", time.time() - content["time"]
    if "error" in content:
        return Status(location.shown, "failed", f"at {place}: {content['error']}{earlier}")
    driver = f"process {content['pid']} on {content['host']}"
    if beat.is_dead() or quiet > STALE_SECONDS:
        return Status(location.shown, "failed", f"at {place}: {driver} was last heard {quiet:.0f} s ago.{earlier}")
    return Status(location.shown, "running", f"{place}; {driver}, for {time.time() - content['started']:.0f} s")
