"""Zarr's view of a location."""

import asyncio
from typing import Any

from zarr import storage

from bigclust.core.errors import RunError
from bigclust.io.locations import Location
from bigclust.io.retries import classifying_errors, retry_delays


class _RetryingStore(storage.WrapperStore):
    """Retries a remote write after a transient error, and names the array if it fails."""

    def __init__(self, store: Any, location: Location) -> None:
        super().__init__(store)
        self._location = location

    def _with_store(self, store: Any) -> "_RetryingStore":
        return _RetryingStore(store, self._location)

    async def set(self, key: str, value: Any) -> None:
        for delay in (None,) if self._location.is_local else retry_delays():
            try:
                with classifying_errors(f"Cannot write {self._location.shown}"):
                    await self._store.set(key, value)
                return
            except RunError:
                if delay is None:
                    raise
                await asyncio.sleep(delay)


def open_store(location: Location, *, read_only: bool) -> Any:
    if location.is_local:
        store = storage.LocalStore(location.path, read_only=read_only)
    else:
        store = storage.FsspecStore.from_mapper(location.fs.get_mapper(location.path), read_only=read_only)
    return store if read_only else _RetryingStore(store, location)
