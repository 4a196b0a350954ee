"""Connections to Redis, direct or through Sentinel, with or without TLS."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis.exceptions
from redis import Redis, Sentinel
from redis.backoff import ConstantBackoff
from redis.connection import Connection, SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import SentinelManagedConnection

from rollcast.errors import InvalidInputError
from rollcast.settings import StorageSettings

_SENTINEL_SUFFIX = "+sentinel"
_SENTINEL_PORT = 26379
_CONNECT_TIMEOUT, _COMMAND_TIMEOUT = 2, 5
# It fails without scripts, and in any cluster, where its two keys lie in different slots.
_PROBE_SCRIPT = "return redis.call('SET', KEYS[1], 1, 'EX', 60)"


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
        client = Redis.from_url(url, **options)
        pool = client.connection_pool
        pool.connection_class = _RECONNECTING.get(pool.connection_class, pool.connection_class)
        return client
    except ValueError:  # Its text may quote the password.
        raise InvalidInputError(
            "--redis-url looks like redis://:password@host:6379/0, rediss://… for TLS, or "
            "redis+sentinel://host1,host2/master/0. Give an awkward password as --redis-password."
        ) from None


def check_redis(client: Redis) -> None:
    """Raise unless Redis takes writes. A replica, or a server that is full, answers only reads."""
    try:
        client.eval(_PROBE_SCRIPT, 2, "rollcast:probe", "rollcast:probe-2")
    except redis.exceptions.ResponseError:
        if _is_cluster(client):
            raise InvalidInputError(
                "Redis runs in cluster mode, which the queue cannot use. "
                "Give --redis-url a single server, or one behind Sentinel."
            ) from None
        raise


def _is_cluster(client: Redis) -> bool:
    with suppress(redis.exceptions.RedisError):
        return bool(client.info("cluster").get("cluster_enabled"))
    return False


class _PrimaryConnection(Connection):
    """Hangs up on a server that has become a replica: its address may now lead to the primary."""

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().read_response(*args, **kwargs)
        except redis.exceptions.ResponseError as error:
            if not (isinstance(error, redis.exceptions.ReadOnlyError) or "UNBLOCKED" in str(error)):
                raise
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.exceptions.ConnectionError("The server is a read-only replica.") from None


class _PrimaryTlsConnection(_PrimaryConnection, SSLConnection):
    """The same connection, over TLS."""


_RECONNECTING: dict[type, Any] = {
    Connection: _PrimaryConnection,
    SSLConnection: _PrimaryTlsConnection,
}


class _FailoverConnection(_PrimaryConnection, SentinelManagedConnection):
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
    client: Redis = sentinel.master_for(master, connection_class=connection_class, **options)
    return client
