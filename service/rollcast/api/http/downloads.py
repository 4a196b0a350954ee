"""Stored files over HTTP, with the range requests that video players seek by."""

import re

from fastapi import HTTPException
from fastapi.responses import StreamingResponse

from rollcast.store.jobs import StoredFile

_MEDIA_TYPES = {
    "mp4": "video/mp4",
    "webm": "video/webm",
    "mkv": "video/x-matroska",
    "gif": "image/gif",
    "png": "image/png",
    "json": "application/json",
}
_ONE_RANGE = re.compile(r"bytes=(?:(?P<first>\d{1,19})-(?P<last>\d{1,19})?|-(?P<tail>\d{1,19}))")


def download(file: StoredFile, range_header: str | None) -> StreamingResponse:
    """A range that is not understood is ignored, as HTTP allows."""
    start, end, status = 0, file.size, 200
    headers = {"Accept-Ranges": "bytes"}
    if wanted := _ONE_RANGE.fullmatch(range_header or ""):
        start = int(wanted["first"]) if wanted["first"] else max(0, end - int(wanted["tail"]))
        end = min(end, int(wanted["last"]) + 1) if wanted["last"] else end
        if start >= end:
            raise HTTPException(416, headers={"Content-Range": f"bytes */{file.size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{file.size}"
    headers["Content-Length"] = str(end - start)
    media_type = _MEDIA_TYPES[file.key.rpartition(".")[2]]
    return StreamingResponse(file.read(start, end), status, headers, media_type)
