"""The protocol's gRPC service."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc

from rollcast.api.auth import Access
from rollcast.api.grpc.servicer import Context, Servicer
from rollcast.api.open_inference.extensions import UNSUPPORTED, Extension, UnsupportedError
from rollcast.api.open_inference.grpc_codec import CHUNK_ELEMENTS, decode_request, encode_response
from rollcast.api.open_inference.service import OpenInference
from rollcast.api.open_inference.v2 import open_inference_pb2 as pb
from rollcast.errors import NotFoundError, UnavailableError
from rollcast.serving.handler import InferenceHandler
from rollcast.utils.threads import DaemonThreads

SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].full_name


class OpenInferenceServicer(Servicer):
    """The methods of `GRPCInferenceService`. Each authorises, converts, calls and converts back."""

    def __init__(
        self, handler: InferenceHandler, access: Access, is_ready: Callable[[], bool]
    ) -> None:
        super().__init__(handler, access)
        self._service, self._is_ready = OpenInference(handler), is_ready
        self._thread = DaemonThreads(1, "typed-contents")

    def methods(self) -> dict[str, Any]:
        """Requests to infer arrive as bytes, so that a broken one can be told why it is refused."""
        refused: dict[str, Any] = {
            name: grpc.stream_stream_rpc_method_handler(partial(self._refuse, extension))
            for extension in UNSUPPORTED
            for name in extension.methods
        }
        return refused | {
            "ServerLive": _unary(self._server_live, pb.ServerLiveRequest),
            "ServerReady": _unary(self._server_ready, pb.ServerReadyRequest),
            "ServerMetadata": _unary(self._server_metadata, pb.ServerMetadataRequest),
            "ModelReady": _unary(self._model_ready, pb.ModelReadyRequest),
            "ModelMetadata": _unary(self._model_metadata, pb.ModelMetadataRequest),
            "ModelInfer": grpc.unary_unary_rpc_method_handler(self._model_infer),
        }

    async def _server_live(self, _: object, context: Context) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    async def _server_ready(self, _: object, context: Context) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._is_ready())

    async def _server_metadata(self, _: object, context: Context) -> pb.ServerMetadataResponse:
        try:
            self._authorize(context, None)
            return pb.ServerMetadataResponse(**self._service.server_metadata)
        except Exception as error:
            await self._abort(context, error)

    async def _model_ready(
        self, request: pb.ModelReadyRequest, context: Context
    ) -> pb.ModelReadyResponse:
        try:
            self._authorize(context, None)
            await self._service.load(request.name, request.version)
            return pb.ModelReadyResponse(ready=self._is_ready())
        except (NotFoundError, UnavailableError):
            return pb.ModelReadyResponse(ready=False)
        except Exception as error:
            await self._abort(context, error)

    async def _model_metadata(
        self, request: pb.ModelMetadataRequest, context: Context
    ) -> pb.ModelMetadataResponse:
        try:
            self._authorize(context, None)
            fields = await self._service.model_metadata(request.name, request.version)
            return pb.ModelMetadataResponse(**fields)
        except Exception as error:
            await self._abort(context, error)

    async def _model_infer(self, message: bytes, context: Context) -> bytes:
        try:
            self._authorize(context, "act")
            request = decode_request(message, self._handler.limits)
            response = await self._service.infer(request)
            if request.is_binary or sum(o.array.size for o in response.outputs) <= CHUNK_ELEMENTS:
                return encode_response(response)
            return await self._thread.run(encode_response, response)
        except Exception as error:
            await self._abort(context, error)

    async def _refuse(self, extension: Extension, _: object, context: Context) -> None:
        await self._abort(context, UnsupportedError(extension.refusal))


def _unary(method: Callable[[Any, Context], Awaitable[Any]], request: Any) -> Any:
    return grpc.unary_unary_rpc_method_handler(
        method, request.FromString, lambda response: response.SerializeToString()
    )
