"""Request bodies: bounded, and read as people really send them."""

import codecs
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from rollcast.errors import InvalidInputError, from_validation
from rollcast.settings import Limits

Body = TypeVar("Body", bound=BaseModel)

SCHEMAS = "#/components/schemas/"


async def read_body(request: Request, limits: Limits, limit: str) -> bytes:
    declared = request.headers.get("content-length", "")
    limits.enforce(limit, int(declared) if declared.isdecimal() else 0, "The body's bytes")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            limits.enforce(limit, len(body), "The body's bytes")
    except ClientDisconnect:
        raise InvalidInputError("The connection closed before the body ended.") from None
    return bytes(body)


async def read_json(request: Request, model: type[Body], limits: Limits) -> Body:
    """Whatever the content type says: `curl -d` calls JSON a form."""
    body = await read_body(request, limits, "max_job_bytes")
    try:
        return model.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise from_validation(error, "Bad request") from None


def documented_body(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a body that a route reads itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def documented_json(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(ref_template=SCHEMAS + "{model}")
    schema.pop("$defs", None)  # Responses hold the same models, which puts them in the components.
    return documented_body("application/json", schema)
