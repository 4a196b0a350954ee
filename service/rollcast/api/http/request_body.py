"""Request bodies: bounded, and read as people really send them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from rollcast.api.http.json_text import Body, parse_json
from rollcast.errors import InvalidInputError, TooLargeError, UnavailableError
from rollcast.settings import Limits
from rollcast.utils.tempdir import temp_dir

SCHEMAS = "#/components/schemas/"
_MAX_DISCARD_SECONDS = 2


async def read_chunks(request: Request, limits: Limits, limit: str) -> AsyncIterator[bytes]:
    """Yield a body as it arrives, refusing it as soon as it passes the named limit."""
    declared, size = request.headers.get("content-length", ""), 0
    try:
        limits.enforce(limit, int(declared) if declared.isdecimal() else 0, "The body's bytes")
    except TooLargeError:
        await _discard_if_closing(request)
        raise
    try:
        async for chunk in request.stream():
            limits.enforce(limit, size := size + len(chunk), "The body's bytes")
            yield chunk
    except ClientDisconnect:
        raise InvalidInputError("The connection closed before the body ended.") from None


async def _discard_if_closing(request: Request) -> None:
    """Closing on a caller who is still sending would reset it before it has read the refusal."""
    if request.headers.get("connection", "").lower() == "close" and "expect" not in request.headers:
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_MAX_DISCARD_SECONDS):
                async for _ in request.stream():
                    pass


@asynccontextmanager
async def spooled(request: Request, limits: Limits, limit: str) -> AsyncIterator[Path]:
    """Write a body that may be too large for memory to a temporary file."""
    try:
        with temp_dir() as folder:
            with (path := folder / "body").open("wb") as file:
                async for chunk in read_chunks(request, limits, limit):
                    file.write(chunk)
            yield path
    except OSError as error:
        raise UnavailableError(f"The server cannot keep the upload: {error.strerror}.") from error


async def read_json(request: Request, model: type[Body], limits: Limits) -> Body:
    """Read a small JSON body, whatever its content type: `curl -d` calls JSON a form."""
    chunks = [chunk async for chunk in read_chunks(request, limits, "max_job_bytes")]
    return parse_json(b"".join(chunks), model)


def documented_body(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a body that a route reads itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def documented_json(model: type[BaseModel]) -> dict[str, Any]:
    """OpenAPI for a JSON body that a route reads itself."""
    schema = model.model_json_schema(ref_template=SCHEMAS + "{model}")
    schema.pop("$defs", None)  # Responses hold the same models, which puts them in the components.
    return documented_body("application/json", schema)
