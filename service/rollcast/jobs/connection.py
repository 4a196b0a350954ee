"""Connecting to Redis: directly or through Sentinel, with or without TLS."""

from typing import Any
from urllib.parse import urlsplit

from redis import Redis, Sentinel
from redis.backoff import ConstantBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import SentinelManagedConnection

from rollcast.errors import InvalidInputError
from rollcast.settings import StorageSettings

_SENTINEL = "+sentinel"
_SENTINEL_PORT = 26379
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 2, 5


def connect(storage: StorageSettings, *, retries: int) -> Redis:
    url = (storage.redis_url or "").strip()
    options: dict[str, Any] = {
        "retry": Retry(ConstantBackoff(1), retries),
        "socket_connect_timeout": _SECONDS_TO_CONNECT,
        "socket_timeout": _SECONDS_TO_ANSWER,
    }
    if storage.redis_password:
        options["password"] = storage.redis_password.strip()
    try:
        if "@" in "".join(urlsplit(url)[2:]):  # Part of a password would be taken for the host.
            raise ValueError
        if url.partition("://")[0].endswith(_SENTINEL):
            return _through_sentinel(url, options)
        return Redis.from_url(url, **options)
    except ValueError:  # Its text may quote the password.
        raise InvalidInputError(
            "--redis-url looks like redis://:password@host:6379/0, rediss://… for TLS, or "
            "redis+sentinel://host1,host2/master/0. Give an awkward password as --redis-password."
        ) from None


class _Following(SentinelManagedConnection):
    """The library's own spends all of a command's retries on the master that has died."""

    def _connect(self) -> Any:
        self.host, self.port = self.connection_pool.get_master_address()
        return super()._connect()  # type: ignore[no-untyped-call]


class _FollowingWithTls(_Following, SSLConnection):
    pass


def _through_sentinel(url: str, options: dict[str, Any]) -> Redis:
    scheme, _, rest = url.partition("://")
    rest, _, query = rest.partition("?")
    credentials, at, rest = rest.rpartition("@")
    hosts, master, *database = rest.rstrip("/").split("/")
    plain_url = f"{scheme.removesuffix(_SENTINEL)}://{credentials}{at}/{''.join(database)}?{query}"
    options |= parse_url(plain_url)
    uses_tls = options.pop("connection_class", None) is not None
    withheld = {"db", "retry"}
    if options.pop("sentinel_auth", "true").lower() == "false":
        withheld |= {"username", "password"}
    theirs = {name: value for name, value in options.items() if name not in withheld}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = Sentinel(
        [(str(address.hostname), address.port or _SENTINEL_PORT) for address in addresses],
        sentinel_kwargs=theirs | {"ssl": uses_tls, "retry": Retry(ConstantBackoff(0), 0)},
    )
    kind = _FollowingWithTls if uses_tls else _Following
    found: Redis = sentinel.master_for(master, connection_class=kind, **options)
    return found
