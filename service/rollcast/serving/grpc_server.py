"""PolicyService on grpc.aio, with standard health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rollcast.errors import UnavailableError
from rollcast.serving.access import Access
from rollcast.serving.actor import Actor, as_reportable
from rollcast.serving.describe import describe
from rollcast.serving.roster import StateBudget
from rollcast.serving.stream import Stream
from rollcast.v1 import policy_pb2 as pb
from rollcast.v1 import policy_pb2_grpc

SERVICE = pb.DESCRIPTOR.services_by_name["PolicyService"].full_name

Context = grpc.aio.ServicerContext[Any, Any]

_GRACE_SECONDS = 1


class PolicyService:
    # ruff: noqa: N802 (the method names are the proto's)

    def __init__(self, actor: Actor, access: Access) -> None:
        self._actor = actor
        self._access = access
        self._budget = StateBudget(actor.limits)

    async def Act(self, request: pb.ActRequest, context: Context) -> pb.ActResponse:
        try:
            self._admit(context)
            return await self._actor.act(request)
        except Exception as error:
            await _abort(context, error)

    async def ActStream(self, _: object, context: Context) -> None:
        try:
            self._admit(context)
        except Exception as error:
            await _abort(context, error)
        with Stream(self._actor, self._budget) as stream:
            while (request := await context.read()) is not grpc.aio.EOF:
                await context.write(await stream.act(request))

    async def GetPolicy(self, request: pb.GetPolicyRequest, context: Context) -> pb.PolicyInfo:
        try:
            self._admit(context)
            return describe(await self._actor.catalog.find(request.policy), self._actor.limits)
        except Exception as error:
            await _abort(context, error)

    async def ListPolicies(self, _: object, context: Context) -> pb.ListPoliciesResponse:
        try:
            self._admit(context)
            latest = await asyncio.to_thread(self._actor.catalog.store.latest)
        except Exception as error:
            await _abort(context, error)
        entry = pb.ListPoliciesResponse.Entry
        return pb.ListPoliciesResponse(
            policies=[entry(name=n, version=v) for n, v in latest.items()]
        )

    def _admit(self, context: Context) -> None:
        if self._access.token:
            metadata: Any = context.invocation_metadata()
            self._access.check(dict(metadata).get("authorization"))


@asynccontextmanager
async def running_grpc(actor: Actor, access: Access, address: str) -> AsyncIterator[int]:
    """Serve while the block runs. Gives the port, which matters when 0 was asked for."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", actor.limits.max_message_bytes),
            ("grpc.so_reuseport", 0),  # Otherwise a second server would quietly share the port.
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ]
    )
    policy_pb2_grpc.add_PolicyServiceServicer_to_server(PolicyService(actor, access), server)
    health_service = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    await health_service.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise UnavailableError(
            f"Cannot listen on {address}: is the port in use? Choose another with --grpc-port."
        ) from None
    await server.start()
    try:
        yield port
    finally:
        await health_service.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)


async def _abort(context: Context, raised: Exception) -> NoReturn:
    error = as_reportable(raised)
    await context.abort(grpc.StatusCode[error.grpc_code], str(error))
