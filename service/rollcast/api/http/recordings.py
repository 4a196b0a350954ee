"""The routes under /recordings."""

from collections.abc import Iterator
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from rollcast.errors import UnavailableError
from rollcast.store.policies import PolicyRef, PolicyStore
from rollcast.store.recordings import (
    RecordingStore,
    StoredRecording,
    UnreadableRecording,
    save_recording,
)
from rollcast.utils.model import FrozenModel
from rollcast.utils.offload import HelperProcess
from rollcast.utils.tempdir import temp_dir

PREFIX = "/recordings"

_CHUNK_BYTES = 1 << 18


class RecordingPage(FrozenModel):
    """One page of recordings, newest first."""

    recordings: list[StoredRecording | UnreadableRecording]
    next: str | None
    """The address of the page of older recordings, while there may be any."""


class NpzResponse(StreamingResponse):
    """A NumPy archive."""

    media_type = "application/octet-stream"


def recording_routes(store: RecordingStore, policies: PolicyStore, location: str) -> APIRouter:
    """The routes that list, download and remove recordings. `location` is the store's."""
    router, helper = APIRouter(prefix=PREFIX, tags=["recordings"]), HelperProcess()

    def resolve(policy: str) -> list[str]:
        """Turn an alias into its versions. A name or a version may have been removed."""
        if "@" not in policy or (ref := PolicyRef.parse(policy)).is_version:
            return [policy]
        return [f"{ref.name}@{version}" for version in policies.target(ref).versions]

    @router.get("")
    def list_recordings(
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        before: str | None = None,
        policy: str | None = None,
    ) -> RecordingPage:
        """List recordings, newest first. `policy` is a name, `name@version` or `name@alias`."""
        recordings, last = store.page(limit, before, resolve(policy) if policy else None)
        query = {"limit": limit, "before": last} | ({"policy": policy} if policy else {})
        return RecordingPage(recordings=recordings, next=last and f"{PREFIX}?{urlencode(query)}")

    @router.get("/{id}.npz", response_class=NpzResponse, status_code=200)
    def download_recording(id: str) -> NpzResponse:
        """A recording's arrays, for `numpy.load`."""
        store.describe(id)
        try:
            with temp_dir() as folder:
                helper(save_recording, location, id, path := folder / "recording.npz")
                size, file = path.stat().st_size, path.open("rb")  # It outlasts its folder.
        except OSError as error:
            raise UnavailableError(f"The server cannot make the file: {error.strerror}.") from error

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

        disposition = f'attachment; filename="{id}.npz"'
        return NpzResponse(
            chunks(), headers={"Content-Length": str(size), "Content-Disposition": disposition}
        )

    @router.get("/{id}")
    def describe_recording(id: str) -> StoredRecording:
        return store.describe(id)

    @router.delete("/{id}", status_code=204)
    def remove_recording(id: str) -> None:
        store.remove(id)

    return router
