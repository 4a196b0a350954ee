"""PolicyService and the Open Inference Protocol on grpc.aio, with health and reflection."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rollcast.api.auth import Access
from rollcast.api.grpc.servicer import Context, Servicer
from rollcast.api.open_inference import servicer as open_inference
from rollcast.api.protobuf import (
    decode_request,
    encode_response,
    policy_info,
    policy_list,
    read_tick,
)
from rollcast.api.stream_decoder import StreamDecoder
from rollcast.errors import RollcastError, UnavailableError
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.sessions import SessionManager, Transport
from rollcast.settings import ServerSettings
from rollcast.utils.net import host_and_port
from rollcast_client.v1 import policy_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

_SERVICES = (SERVICE, open_inference.SERVICE)
_MAX_OPTION = 2**31 - 1
_PING_SECONDS = 60
# gRPC cancels, with no reason given, the calls of a burst that the event loop has not yet taken up.
_MAX_PENDING_CALLS = 100_000


class PolicyServicer(Servicer):
    """The methods of `PolicyService`. Each authorises, converts, calls and converts back."""

    def __init__(self, handler: InferenceHandler, sessions: SessionManager, access: Access) -> None:
        super().__init__(handler, access)
        self._sessions = sessions

    def methods(self) -> dict[str, Any]:
        """Requests to act arrive as bytes, so that a broken one can be told why it is refused."""
        return {
            "Act": grpc.unary_unary_rpc_method_handler(self._act),
            "ActStream": grpc.stream_stream_rpc_method_handler(self._act_stream),
            "GetPolicy": grpc.unary_unary_rpc_method_handler(
                self._get_policy, pb.GetPolicyRequest.FromString, pb.PolicyInfo.SerializeToString
            ),
            "ListPolicies": grpc.unary_unary_rpc_method_handler(
                self._list_policies, None, pb.ListPoliciesResponse.SerializeToString
            ),
        }

    async def _act(self, message: bytes, context: Context) -> bytes:
        try:
            self._authorize(context, "act")
            request = decode_request(message, self._handler.limits)
            return encode_response(await self._handler.infer(request))
        except Exception as error:
            await self._abort(context, error)

    async def _act_stream(self, _: object, context: Context) -> None:
        transport = Transport(
            context.read, context.write, StreamDecoder(), encode_response, read_tick
        )
        try:
            self._authorize(context, "act")
            with self._sessions.stream_limit.acquire():
                await self._sessions.serve(transport)
        except RollcastError as error:
            await self._abort(context, error)

    async def _get_policy(self, request: pb.GetPolicyRequest, context: Context) -> pb.PolicyInfo:
        try:
            self._authorize(context, None)
            return await policy_info(self._handler.cache, request.policy)
        except Exception as error:
            await self._abort(context, error)

    async def _list_policies(self, _: object, context: Context) -> pb.ListPoliciesResponse:
        try:
            self._authorize(context, None)
            return await policy_list(self._handler.cache)
        except Exception as error:
            await self._abort(context, error)


class GrpcServer:
    """The gRPC port."""

    def __init__(
        self,
        handler: InferenceHandler,
        sessions: SessionManager,
        access: Access,
        settings: ServerSettings,
    ) -> None:
        # Twice the limit, so that a message a little too large is refused without its stream.
        max_bytes = min(2 * handler.limits.max_message_bytes, _MAX_OPTION)
        silence = handler.limits.max_silent_seconds
        options = [
            ("grpc.max_receive_message_length", max_bytes),
            ("grpc.so_reuseport", settings.processes > 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
            # These free the agents of a game that has vanished, and keep those of a paused one.
            ("grpc.keepalive_time_ms", _milliseconds(min(_PING_SECONDS, silence))),
            ("grpc.keepalive_timeout_ms", _milliseconds(silence)),
            ("grpc.http2.ping_timeout_ms", _milliseconds(silence)),
            ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
            ("grpc.server_max_unrequested_time_in_server", 3600),
        ]
        if age := settings.max_connection_seconds:
            options.append(("grpc.max_connection_age_ms", _milliseconds(age)))
        self._server = server = grpc.aio.server(options=options)
        self._sessions, self._access, self._host = sessions, access, settings.host
        self._health = health.aio.HealthServicer()
        self._status: int | None = None
        self._is_stopping = False
        v2 = open_inference.OpenInferenceServicer(handler, access, self._is_ready)
        for name, methods in (
            (SERVICE, PolicyServicer(handler, sessions, access).methods()),
            (open_inference.SERVICE, v2.methods()),
        ):
            server.add_registered_method_handlers(name, methods)
            # Older versions of grpc.aio ignore registered methods.
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server
        )

    async def start(self, port: int) -> int:
        """Listen, and return the port, which matters when 0 was asked for."""
        address = host_and_port(self._host, port)
        try:
            if tls := self._access.tls:
                pair = tls.key.read_bytes(), tls.certificate.read_bytes()
                port = self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise UnavailableError(
                f"Cannot listen on {address}: is the port in use? Choose another with --grpc-port."
            ) from None
        await self.set_ready(True)
        await self._server.start()
        return port

    async def set_ready(self, is_ready: bool) -> None:
        """Set what the health service says. It has no effect once the server is stopping."""
        health_check = health_pb2.HealthCheckResponse
        status = health_check.SERVING if is_ready else health_check.NOT_SERVING
        if status != self._status:  # Or every watcher would be told again.
            self._status = status
            for name in ("", *_SERVICES):
                await self._health.set(name, status)

    async def stop(self, seconds: float) -> None:
        """Tell callers to go elsewhere, and then give them their agents."""
        self._is_stopping = True
        await self._health.enter_graceful_shutdown()
        await asyncio.gather(self._server.stop(seconds), self._sessions.drain(seconds))

    def _is_ready(self) -> bool:
        return self._status == health_pb2.HealthCheckResponse.SERVING and not self._is_stopping


def _milliseconds(seconds: float) -> int:
    return int(min(seconds * 1000, _MAX_OPTION - 1))  # To gRPC, the largest means never.
