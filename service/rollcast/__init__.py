"""Rollcast serves and renders trained reinforcement-learning policies.

The names here are the public Python interface. They load on first use, so a game that only needs
`Client` never imports ONNX Runtime or Gymnasium.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollcast.envs.factory import make_env
    from rollcast.errors import RollcastError
    from rollcast.policy.policy import Policy
    from rollcast_client.async_client import AsyncClient
    from rollcast_client.client import Client
    from rollcast_client.http_client import HttpClient

__all__ = ["AsyncClient", "Client", "HttpClient", "Policy", "RollcastError", "make_env"]

_LAZY_IMPORTS = {
    "AsyncClient": "rollcast_client.async_client",
    "Client": "rollcast_client.client",
    "HttpClient": "rollcast_client.http_client",
    "Policy": "rollcast.policy.policy",
    "RollcastError": "rollcast.errors",
    "make_env": "rollcast.envs.factory",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)
