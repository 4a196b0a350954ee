"""Connections to Redis, direct or through Sentinel, with or without TLS."""

from typing import Any
from urllib.parse import urlsplit

from redis import Redis, Sentinel
from redis.backoff import ConstantBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import SentinelManagedConnection

from rollcast.errors import InvalidInputError
from rollcast.settings import StorageSettings

_SENTINEL_SUFFIX = "+sentinel"
_SENTINEL_PORT = 26379
_CONNECT_TIMEOUT, _COMMAND_TIMEOUT = 2, 5


def connect(storage: StorageSettings, *, retries: int) -> Redis:
    """Make a client for `--redis-url`. It retries a failed command `retries` times, 1 s apart."""
    url = (storage.redis_url or "").strip()
    options: dict[str, Any] = {
        "retry": Retry(ConstantBackoff(1), retries),
        "socket_connect_timeout": _CONNECT_TIMEOUT,
        "socket_timeout": _COMMAND_TIMEOUT,
    }
    if storage.redis_password:
        options["password"] = storage.redis_password.strip()
    try:
        if "@" in "".join(urlsplit(url)[2:]):  # Part of a password would be taken for the host.
            raise ValueError
        if url.partition("://")[0].endswith(_SENTINEL_SUFFIX):
            return _connect_through_sentinel(url, options)
        return Redis.from_url(url, **options)
    except ValueError:  # Its text may quote the password.
        raise InvalidInputError(
            "--redis-url looks like redis://:password@host:6379/0, rediss://… for TLS, or "
            "redis+sentinel://host1,host2/master/0. Give an awkward password as --redis-password."
        ) from None


class _FailoverConnection(SentinelManagedConnection):
    """A connection that asks the sentinels for the master on every attempt to connect.

    redis-py's own spends all of a command's retries on the master that has died.
    """

    def _connect(self) -> Any:
        self.host, self.port = self.connection_pool.get_master_address()
        return super()._connect()  # type: ignore[no-untyped-call]


class _FailoverTlsConnection(_FailoverConnection, SSLConnection):
    """The same connection, over TLS."""


def _connect_through_sentinel(url: str, options: dict[str, Any]) -> Redis:
    scheme, _, rest = url.partition("://")
    rest, _, query = rest.partition("?")
    credentials, at, rest = rest.rpartition("@")
    hosts, master, *database = rest.rstrip("/").split("/")
    scheme = scheme.removesuffix(_SENTINEL_SUFFIX)
    options |= parse_url(f"{scheme}://{credentials}{at}/{''.join(database)}?{query}")
    uses_tls = options.pop("connection_class", None) is not None
    master_only = {"db", "retry"}
    if options.pop("sentinel_auth", "true").lower() == "false":
        master_only |= {"username", "password"}
    shared = {name: value for name, value in options.items() if name not in master_only}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=shared | {"ssl": uses_tls, "retry": Retry(ConstantBackoff(0), 0)},
    )
    connection_class = _FailoverTlsConnection if uses_tls else _FailoverConnection
    redis: Redis = sentinel.master_for(master, connection_class=connection_class, **options)
    return redis
