"""The protocol's REST routes, at /v2."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import Headers

from rollcast.api.http.json_codec import BYTES_PER_NUMBER, JsonCodec, Parser
from rollcast.api.http.request_body import read_chunks
from rollcast.api.open_inference.extensions import UNSUPPORTED, Extension, UnsupportedError
from rollcast.api.open_inference.messages import InferResponse
from rollcast.api.open_inference.rest_codec import (
    JSON_LENGTH_HEADER,
    count_agents,
    decode_request,
    encode_response,
)
from rollcast.api.open_inference.service import OpenInference
from rollcast.errors import InvalidInputError
from rollcast.serving.handler import InferenceHandler

_MODEL, _VERSION = "/models/{name}", "/models/{name}/versions/{version}"
_MAX_DIGITS = 19


def open_inference_routes(
    handler: InferenceHandler, codec: JsonCodec, checks: Sequence[Callable[[], object]]
) -> APIRouter:
    """The routes at /v2. A check raises, without blocking, while the server cannot act."""
    # The protocol has an OpenAPI document of its own, and its errors are no problem documents.
    router = APIRouter(prefix="/v2", include_in_schema=False)
    service = OpenInference(handler)

    @router.post(f"{_MODEL}/infer")
    @router.post(f"{_VERSION}/infer")
    async def v2_infer(request: Request) -> Response:
        try:
            json_bytes = _json_bytes(request.headers)
            decode = partial(decode_request, *_model(request), json_bytes)
            chunks = read_chunks(request, handler.limits, "max_message_bytes")
            asked = await codec.read_with(Parser(decode, count_agents, json_bytes), chunks)
            return await _respond(await service.infer(asked), codec)
        except Exception as error:
            raise handler.record_error(error) from None

    @router.get("/health/live")
    async def v2_live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready")
    async def v2_ready() -> dict[str, bool]:
        for check in checks:
            check()
        return {"live": True, "ready": True}  # The specification says `live`, and servers `ready`.

    @router.get("")
    @router.get("/")
    async def v2_server_metadata() -> dict[str, Any]:
        return service.server_metadata

    @router.get(_MODEL)
    @router.get(_VERSION)
    async def v2_model_metadata(request: Request) -> dict[str, Any]:
        return await service.model_metadata(*_model(request))

    @router.get(f"{_MODEL}/ready")
    @router.get(f"{_VERSION}/ready")
    async def v2_model_ready(request: Request) -> dict[str, Any]:
        await v2_ready()
        await service.load(*_model(request))
        return {"name": request.path_params["name"], "ready": True}

    for extension in UNSUPPORTED:
        for path in extension.paths:
            router.add_api_route(path, _refusing(extension), methods=["GET", "POST"])
    return router


def _model(request: Request) -> tuple[str, str]:
    return request.path_params["name"], request.path_params.get("version", "")


def _json_bytes(headers: Headers) -> int | None:
    """How much of the body is JSON, if binary tensors follow."""
    if (encoding := headers.get("content-encoding", "identity")).lower() != "identity":
        raise InvalidInputError(
            f"Rollcast does not support compression (Content-Encoding: {encoding[:40]}). "
            "Send the body as it is."
        )
    if (length := headers.get(JSON_LENGTH_HEADER)) is None:
        return None
    if not (length.isdecimal() and len(length) <= _MAX_DIGITS and int(length)):
        raise InvalidInputError(
            f"{JSON_LENGTH_HEADER} must be the length of the JSON that begins the body, "
            f"not {length[:40]!r}."
        )
    return int(length)


async def _respond(response: InferResponse, codec: JsonCodec) -> Response:
    numbers = sum(each.array.size for each in response.outputs if not each.is_binary)
    body, json_bytes = await codec.write(encode_response, response, numbers * BYTES_PER_NUMBER)
    if json_bytes is None:
        return Response(body, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(json_bytes)}
    return Response(body, headers=headers, media_type="application/octet-stream")


def _refusing(extension: Extension) -> Callable[[], Awaitable[None]]:
    async def v2_unsupported() -> None:
        raise UnsupportedError(extension.refusal)

    return v2_unsupported
