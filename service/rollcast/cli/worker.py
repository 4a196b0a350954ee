from rollcast.cli.terminal import start_logging
from rollcast.errors import InvalidInputError
from rollcast.settings import Backing, Limits, Trust


def worker(backing: Backing, trust: Trust, limits: Limits) -> None:
    """Run one render worker against a server's queue and store.

    Example: rollcast worker --redis-url redis://127.0.0.1:6379 --data rollcast-data
    """
    if backing.redis_url is None:
        raise InvalidInputError(
            "A worker needs the server's queue: give both the same --redis-url."
        )
    from rollcast.jobs.worker import work

    start_logging()
    work(backing.redis_url, backing.data, trust, limits)
