"""PolicyService on grpc.aio, with standard health and reflection."""

import asyncio
from functools import partial
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rollcast.api.auth import Access, Permission
from rollcast.api.grpc.converters import describe
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.serving.handler import InferenceHandler
from rollcast.serving.request import parse
from rollcast.serving.sessions import SessionManager, Transport
from rollcast.serving.stream import Codec
from rollcast.settings import ServerSettings
from rollcast.utils.net import host_and_port
from rollcast_client.v1 import policy_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

Context = grpc.aio.ServicerContext[Any, Any]

_LARGEST_OPTION = 2**31 - 1


class PolicyService:
    def __init__(
        self, actor: InferenceHandler, conversations: SessionManager, access: Access
    ) -> None:
        self._actor, self._conversations, self._access = actor, conversations, access
        self._codec = Codec(partial(parse, limits=actor.limits), pb.ActResponse.SerializeToString)

    def handlers(self) -> dict[str, Any]:
        """Requests to act stay bytes: most need no parsing, and a broken one must be told so."""
        return {
            # On the wire this is unary too, and it shows a call before its request is read.
            "Act": grpc.stream_unary_rpc_method_handler(self._act),
            "ActStream": grpc.stream_stream_rpc_method_handler(self._act_stream),
            "GetPolicy": grpc.unary_unary_rpc_method_handler(
                self._get_policy, pb.GetPolicyRequest.FromString, pb.PolicyInfo.SerializeToString
            ),
            "ListPolicies": grpc.unary_unary_rpc_method_handler(
                self._list_policies, None, pb.ListPoliciesResponse.SerializeToString
            ),
        }

    async def _act(self, _: object, context: Context) -> bytes:
        try:
            self._admit(context, "act")
            with self._actor.arrivals:
                message = await context.read()
            if not isinstance(message, bytes):
                raise InvalidInputError("The call ended without a request.")
            return await self._actor.act_on_bytes(message)
        except Exception as error:
            await self._abort(context, error)

    async def _act_stream(self, _: object, context: Context) -> None:
        try:
            self._admit(context, "act")
        except Exception as error:
            await self._abort(context, error)
        await self._conversations.hold(Transport(context.read, context.write, self._codec))

    async def _get_policy(self, request: pb.GetPolicyRequest, context: Context) -> pb.PolicyInfo:
        try:
            self._admit(context, None)
            return describe(await self._actor.catalog.find(request.policy), self._actor.limits)
        except Exception as error:
            await self._abort(context, error)

    async def _list_policies(self, _: object, context: Context) -> pb.ListPoliciesResponse:
        try:
            self._admit(context, None)
            latest = await asyncio.to_thread(self._actor.catalog.store.latest)
        except Exception as error:
            await self._abort(context, error)
        entry = pb.ListPoliciesResponse.Entry
        return pb.ListPoliciesResponse(
            policies=[entry(name=n, version=v) for n, v in latest.items()]
        )

    def _admit(self, context: Context, right: Permission | None) -> None:
        if self._access.tokens:
            metadata: Any = context.invocation_metadata()
            self._access.check(dict(metadata).get("authorization"), right)

    async def _abort(self, context: Context, raised: Exception) -> NoReturn:
        error = self._actor.refuse(raised)
        await context.abort(grpc.StatusCode[error.grpc_code], str(error))


class GrpcServer:
    def __init__(
        self,
        actor: InferenceHandler,
        conversations: SessionManager,
        access: Access,
        serving: ServerSettings,
    ) -> None:
        # Twice the limit, so that a message a little too large is refused without its stream.
        most_bytes = min(2 * actor.limits.max_message_bytes, _LARGEST_OPTION)
        options = [
            ("grpc.max_receive_message_length", most_bytes),
            ("grpc.so_reuseport", serving.processes > 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
            ("grpc.keepalive_time_ms", 60_000),  # Frees the agents of a game that has vanished.
        ]
        if age := serving.max_connection_seconds:
            options.append(("grpc.max_connection_age_ms", min(int(age * 1000), _LARGEST_OPTION)))
        self._server = server = grpc.aio.server(options=options)
        self._conversations, self._access, self._host = conversations, access, serving.host
        self._health = health.aio.HealthServicer()
        handlers = PolicyService(actor, conversations, access).handlers()
        server.add_registered_method_handlers(SERVICE, handlers)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
        )

    async def start(self, port: int) -> int:
        """Gives the port, which matters when 0 was asked for."""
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
        await self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        return port

    async def stop(self, seconds: float) -> None:
        """Callers are first told to go elsewhere, and then given their agents."""
        await self._health.enter_graceful_shutdown()
        await asyncio.gather(self._server.stop(seconds), self._conversations.drain(seconds))
