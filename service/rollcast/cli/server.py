"""The commands that run a server or a worker."""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import Field

from rollcast.cli.options import PATH, ModelCommand, json_option
from rollcast.errors import InvalidInputError, NotFoundError, RollcastError, UnavailableError
from rollcast.rendering.spec import JobSpec
from rollcast.settings import (
    AllowList,
    Limits,
    LogSettings,
    Port,
    Settings,
    StorageSettings,
    variable_for,
)
from rollcast.utils.logs import start_logging
from rollcast.utils.model import FrozenModel
from rollcast.utils.system import reuse_message_buffers

if TYPE_CHECKING:
    from rollcast.jobs.manager import JobManager
    from rollcast.jobs.views import Job
    from rollcast.server.server import Server

_BUNDLED = Path(__file__).parent.parent / "bundled"
_PORT_VARIABLES = {f"--{name}-port": variable_for(f"{name}_port") for name in ("grpc", "http")}
_DEMO_VIDEO = {"scale": 2, "overlays": ["score", "actions", "value", "events"]}
# The first is short, so that there is soon something to watch.
_DEMO_JOBS = (
    {"policy": "pong", "max_steps": 900, "video": _DEMO_VIDEO},
    {"policy": "cartpole", "compare": ["random"], "episodes": 20, "keep": "best"},
)


class ProbeSettings(FrozenModel):
    """Where a worker answers liveness probes."""

    host: str = Field("127.0.0.1", description="The address to answer liveness probes on.")
    probe_port: Port | None = Field(None, description="Answer liveness probes on this port.")


@click.command(cls=ModelCommand)
@click.argument("policies", type=PATH, nargs=-1, help="Policy files, each served under its stem.")
@json_option
def serve(policies: Sequence[Path], settings: Settings, as_json: bool) -> None:
    """Serve actions over gRPC and render jobs over HTTP, with local workers.

    Example: rollcast serve breakout.onnx --workers 2
    """
    _run_server(settings, policies, as_json)


@click.command(cls=ModelCommand)
@json_option
def demo(settings: Settings, as_json: bool) -> None:
    """Serve the bundled Pong, CartPole and chase policies, with a first video and a game.

    Example: rollcast demo --http-port 8080
    """
    if not as_json:
        variables = " and ".join(_PORT_VARIABLES.values())
        print(f"Starting the demo. {variables} choose its ports.", flush=True)
    try:
        _run_server(settings, sorted(_BUNDLED.glob("*.onnx")), as_json, _run_demo_jobs)
    except UnavailableError as error:
        # `make demo` passes on variables, but no flags.
        for flag, variable in _PORT_VARIABLES.items():
            if flag in str(error):
                raise UnavailableError(f"{error} With make, set {variable} instead.") from None
        raise


@click.command(cls=ModelCommand)
def worker(
    storage: StorageSettings,
    probe: ProbeSettings,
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
    from rollcast.jobs.executor import TaskExecutor
    from rollcast.jobs.liveness import LivenessProbe
    from rollcast.jobs.worker import run_worker

    set_up_logs = partial(start_logging, logging.log_format, logging.log_level, storage.secrets)
    set_up_logs()
    liveness = LivenessProbe()
    if probe.probe_port is not None:
        liveness.serve(probe.host, probe.probe_port)
    run_worker(TaskExecutor(storage, allow_list, limits), liveness, set_up_logs)


def _run_server(
    settings: Settings,
    policies: Sequence[Path],
    as_json: bool,
    after_start: Callable[["Server", bool], Awaitable[None]] | None = None,
) -> None:
    reuse_message_buffers()
    from rollcast.server.server import Server

    async def on_ready(server: Server) -> None:
        addresses = {"gRPC": server.grpc, "HTTP": server.http}
        if as_json:
            print(json.dumps({name.lower(): each for name, each in addresses.items()}), flush=True)
        else:
            lines = [f"{name}   {each}" for name, each in addresses.items() if each]
            print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
        if after_start:
            await after_start(server, as_json)

    settings.start_logging()
    Server(settings, policies).run(on_ready)


async def _run_demo_jobs(server: "Server", as_json: bool) -> None:
    import asyncio

    if (manager := server.job_manager) is None:
        return
    game = f"{server.http}/play" if server.grpc else None  # Otherwise it serves no actions.
    if game and not as_json:
        print(f"Play   {game}", flush=True)
    specs = map(JobSpec.model_validate, _DEMO_JOBS)
    job, *_ = [await asyncio.to_thread(_submit_once, manager, spec) for spec in specs]
    if job.status != "succeeded" and not as_json:
        print("A first video is being made. Its address will appear here.", flush=True)
    try:
        while job.status in ("queued", "running"):
            await asyncio.sleep(0.2)
            job = await asyncio.to_thread(manager.get, job.id)
    except NotFoundError:  # It was removed on the page.
        pass
    if job.status == "failed":
        raise RollcastError(f"The first job failed: {job.error}")
    if job.status != "succeeded":
        click.echo("The first job was stopped, so it has no video.", err=True)
        return
    video, page = f"{server.http}/render-jobs/{job.id}/video", f"{server.http}/#/jobs/{job.id}"
    text = f"Video  {video}\nWatch  {page}"
    print(json.dumps({"video": video, "play": game}) if as_json else text, flush=True)


def _submit_once(manager: "JobManager", spec: JobSpec) -> "Job":
    """Find the job that an earlier start made, or submit it. One without a result is replaced."""
    key = f"demo {spec.model_dump_json(exclude_unset=True)}"
    job = manager.submit(spec, key)
    if job.status in ("failed", "cancelled"):
        manager.remove(job.id)
        return manager.submit(spec, key)
    return job
