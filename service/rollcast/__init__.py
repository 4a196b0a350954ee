"""Rollcast serves and renders trained reinforcement-learning policies.

The names here are the public Python interface. They load on first use, so a game that only needs
`Client` never imports ONNX Runtime or Gymnasium.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollcast.client.async_client import AsyncClient
    from rollcast.client.client import Client
    from rollcast.client.http_client import HttpClient
    from rollcast.episodes.environments import make_env
    from rollcast.errors import RollcastError
    from rollcast.policy.policy import Policy

__all__ = ["AsyncClient", "Client", "HttpClient", "Policy", "RollcastError", "make_env"]

_HOMES = {
    "AsyncClient": "rollcast.client.async_client",
    "Client": "rollcast.client.client",
    "HttpClient": "rollcast.client.http_client",
    "Policy": "rollcast.policy.policy",
    "RollcastError": "rollcast.errors",
    "make_env": "rollcast.episodes.environments",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
