"""Rollcast serves and renders trained reinforcement-learning policies.

The names here are the public Python interface. They load on first use, so a game that only needs
`Client` never imports ONNX Runtime or Gymnasium.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rollcast.errors import RollcastError

if TYPE_CHECKING:
    from rollcast.envs.factory import make_env
    from rollcast.local.policies import export
    from rollcast.local.run import evaluate, render
    from rollcast.policy.policy import Policy
    from rollcast_client import AsyncClient, Client, HttpClient

__all__ = [
    "AsyncClient",
    "Client",
    "HttpClient",
    "Policy",
    "RollcastError",
    "evaluate",
    "export",
    "make_env",
    "render",
]

_LAZY_IMPORTS = {
    "AsyncClient": "rollcast_client",
    "Client": "rollcast_client",
    "HttpClient": "rollcast_client",
    "Policy": "rollcast.policy.policy",
    "evaluate": "rollcast.local.run",
    "export": "rollcast.local.policies",
    "make_env": "rollcast.envs.factory",
    "render": "rollcast.local.run",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)
