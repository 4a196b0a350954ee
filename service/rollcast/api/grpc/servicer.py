"""What the gRPC services share: reading a call's token, and reporting its error."""

from typing import Any, NoReturn

import grpc

from rollcast.api.auth import Access, Permission
from rollcast.serving.handler import InferenceHandler
from rollcast_client.types import REASON_KEY

Context = grpc.aio.ServicerContext[Any, Any]


class Servicer:
    """The base of a service whose methods call the handler."""

    def __init__(self, handler: InferenceHandler, access: Access) -> None:
        self._handler, self._access = handler, access

    def _authorize(self, context: Context, permission: Permission | None) -> None:
        if self._access.tokens:
            metadata: Any = context.invocation_metadata()
            self._access.check(dict(metadata).get("authorization"), permission)

    async def _abort(self, context: Context, raised: Exception) -> NoReturn:
        error = self._handler.record_error(raised)
        metadata = ((REASON_KEY, error.grpc_reason),) if error.grpc_reason else ()
        await context.abort(grpc.StatusCode[error.grpc_code], str(error), metadata)
