"""The Python client of Rollcast. It needs only grpcio, protobuf and numpy.

The clients load on first use, so that importing `errors` or `agents` does not import gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rollcast_client.errors import RollcastError

if TYPE_CHECKING:
    from rollcast_client.client import AsyncClient, Client
    from rollcast_client.http_client import HttpClient

__all__ = ["AsyncClient", "Client", "HttpClient", "RollcastError"]

_LAZY_IMPORTS = {"AsyncClient": ".client", "Client": ".client", "HttpClient": ".http_client"}


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name], __name__), name)
