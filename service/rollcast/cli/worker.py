from pydantic import Field

from rollcast.errors import InvalidInputError
from rollcast.settings import AllowList, Limits, LogSettings, Port, StorageSettings
from rollcast.utils.logs import start_logging
from rollcast.utils.model import FrozenModel


class Probe(FrozenModel):
    host: str = Field("127.0.0.1", description="The address of the liveness probe.")
    probe_port: Port | None = Field(None, description="Answer liveness probes on this port.")


def worker(
    storage: StorageSettings,
    probe: Probe,
    allow_list: AllowList,
    limits: Limits,
    logging: LogSettings,
) -> None:
    """Run one render worker against a server's queue and store.

    Example: rollcast worker --redis-url redis://127.0.0.1:6379 --data rollcast-data
    """
    if storage.redis_url is None:
        raise InvalidInputError(
            "A worker needs the server's queue: give both the same --redis-url."
        )
    from rollcast.jobs.worker import LivenessProbe, run_worker

    start_logging(logging.log_format, logging.log_level, storage.secrets)
    pulse = LivenessProbe()
    if probe.probe_port is not None:
        pulse.serve(probe.host, probe.probe_port)
    run_worker(storage, allow_list, limits, pulse)
