"""A folder that other programs read as it stands, in Zarr or Parquet. It is built aside, and then put in place."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bigclust import __version__
from bigclust.core.errors import InputError, RunError
from bigclust.io.locations import Location, for_each_file
from bigclust.io.retries import with_retries
from bigclust.store.lease import Lease

RECORD = "_bigclust.json"  # Readers of Parquet and of Zarr both pass over it.


def earlier_record(folder: Location) -> dict[str, Any] | None:
    """That of the dataset here, or None if the place is free. What bigclust did not write is never replaced."""
    if not (files := set(folder.files())):
        return None
    file = folder / RECORD
    record = (
        with_retries(lambda: json.loads(file.fs.cat_file(file.path)), file.shown) if RECORD in files else {"files": []}
    )
    if foreign := files - {RECORD, *record["files"]}:
        raise InputError(f"{(folder / min(foreign)).shown} was not written by bigclust. Choose another name.")
    return None if "unfinished" in record else record


@contextmanager
def publishing(folder: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
    """A hidden folder, which replaces `folder` if the block ends well, and a record to fill in.

    Open the engine inside the block, so that its tasks have stopped before what they wrote is cleared away.
    """
    work = folder.parent / f".{folder.name}-staging"
    lease = Lease(work, folder.shown)
    stage = (work / f"stage-{lease.token}")._replace(shown=folder.shown)
    record: dict[str, Any] = {"bigclust": __version__}
    try:
        _clear(work, lease)  # A killed run may have left its stage.
        folder.fs.makedirs(stage.path, exist_ok=True)
        yield stage, record
        (stage / RECORD).write(json.dumps({**record, "files": stage.files()}, indent=1).encode())
        lease.confirm()
        earlier_record(folder)  # Someone may have put their own files there meanwhile.
        _replace(folder, stage, work / "stage-earlier")
    finally:
        _clear(work, lease)
        lease.release()
        if work.is_local:
            with suppress(OSError):
                os.rmdir(work.path)


def _replace(folder: Location, stage: Location, aside: Location) -> None:
    if folder.is_local:  # Removed in place, half of the earlier dataset could pass for the whole.
        with suppress(FileNotFoundError):
            folder.move_to(aside)
        stage.move_to(folder)
        return
    # An object store renames nothing. Until the last step, the record says whose files these are, but matches no run.
    names, earlier = stage.files(), folder.files()
    (folder / RECORD).write(json.dumps({"files": [*earlier, *names], "unfinished": True}).encode())
    for_each_file(lambda name: folder.fs.rm_file((folder / name).path), list(set(earlier) - {RECORD}))
    for_each_file(lambda name: (stage / name).copy_to(folder / name), list(set(names) - {RECORD}))
    (stage / RECORD).copy_to(folder / RECORD)


def _clear(work: Location, lease: Lease) -> None:
    with suppress(OSError, RunError):
        lease.confirm()
        for name in work.names():
            if name.startswith("stage-"):
                (work / name).remove()
