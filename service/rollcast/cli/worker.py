from pydantic import Field

from rollcast.errors import InvalidInputError
from rollcast.settings import Backing, Limits, Logging, Port, Trust
from rollcast.utils.logs import start_logging
from rollcast.utils.model import Model


class Probe(Model):
    host: str = Field("127.0.0.1", description="The address of the liveness probe.")
    probe_port: Port | None = Field(None, description="Answer liveness probes on this port.")


def worker(backing: Backing, probe: Probe, trust: Trust, limits: Limits, logging: Logging) -> None:
    """Run one render worker against a server's queue and store.

    Example: rollcast worker --redis-url redis://127.0.0.1:6379 --data rollcast-data
    """
    if backing.redis_url is None:
        raise InvalidInputError(
            "A worker needs the server's queue: give both the same --redis-url."
        )
    from rollcast.jobs.liveness import Pulse
    from rollcast.jobs.worker import work

    start_logging(logging.log_format, logging.log_level, backing.secrets)
    pulse = Pulse()
    if probe.probe_port is not None:
        pulse.serve(probe.host, probe.probe_port)
    work(backing, trust, limits, pulse)
