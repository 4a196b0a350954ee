"""Everything that `serve` runs, started in order and stopped in reverse."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from prometheus_client.registry import Collector
from starlette.types import ASGIApp

from rollcast.api.auth import Access
from rollcast.api.http.act import ActSocket, act_routes
from rollcast.api.http.app import create_app, serve_http
from rollcast.api.http.json_codec import JsonCodec
from rollcast.api.http.probes import probe_routes
from rollcast.api.open_inference.routes import open_inference_routes
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.policy.policy import Policy
from rollcast.server.inference import InferenceService
from rollcast.server.reuse_port import ReusePortWorkers
from rollcast.server.signals import run_until_signalled
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import Settings
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore
from rollcast.store.store import Store
from rollcast.utils.net import host_and_port, is_loopback, listen
from rollcast.utils.offload import HelperProcess
from rollcast.utils.process import ChildProcess
from rollcast.utils.tempdir import temp_dir
from rollcast.utils.threads import DaemonThreads

if TYPE_CHECKING:
    from rollcast.jobs.manager import JobManager

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1


class Server:
    """The services that a role needs, behind a gRPC port and an HTTP port."""

    grpc: str | None = None
    http: str
    job_manager: "JobManager | None" = None

    def __init__(self, settings: Settings, files: Sequence[Path]) -> None:
        self._settings, self._access = settings, Access(settings.security)
        _check_exposure(settings, self._access)
        _check_distinct(files)
        if settings.server.preload and settings.server.role == "api":
            raise InvalidInputError("--role api serves no actions, so it has no use for --preload.")
        if settings.recording.record and settings.server.role == "api":
            raise InvalidInputError("--role api serves no actions, so it has nothing to --record.")
        self._files, self._registry = files, CollectorRegistry()
        self._metrics: Collector = self._registry
        self._inference: InferenceService | None = None
        self._act_socket: Callable[[ASGIApp], ASGIApp] | None = None
        self._routers: list[APIRouter] = []
        self._readiness_checks: list[Callable[[], object]] = [self._check_not_draining]
        self._queue_servers: list[ChildProcess] = []
        self._children: list[ChildProcess] = []
        self._is_draining = False

    def run(self, when_ready: Callable[["Server"], Awaitable[None]]) -> None:
        """Serve until SIGINT, SIGTERM or SIGHUP, and leave no process behind."""
        run_until_signalled(partial(self._run, when_ready), self._settings.server.drain_seconds)

    async def _run(
        self, when_ready: Callable[["Server"], Awaitable[None]], grace_period: Callable[[], float]
    ) -> None:
        server, tls = self._settings.server, self._access.tls
        disable_created_metrics()
        ProcessCollector(registry=self._registry)
        # On a thread, so that a signal is heard while the store does not answer.
        self._store = await DaemonThreads(1, "start").run(self._open_store)
        async with AsyncExitStack() as stack:
            services = stack.enter_context(ExitStack())
            try:
                if server.role != "api":
                    await self._start_inference(services)
                if server.role != "act":
                    self._start_jobs(services)
                probes = probe_routes(self._readiness_checks, self._metrics)
                routers = [*self._routers, probes]
                app = create_app(
                    routers, self._act_socket, self._access, server.host, self._registry
                )
                http = serve_http(app, server, tls, self._settings.limits, grace_period)
                port = await stack.enter_async_context(http)
                self.http = f"{'https' if tls else 'http'}://{host_and_port(server.host, port)}"
                await asyncio.gather(when_ready(self), self._restart_children())
            finally:
                await self._drain(grace_period())

    def _open_store(self) -> Store:
        store = Store(self._settings.storage.data, HelperProcess())
        for file in self._files:
            _store_file(store.policies, file)
        return store

    async def _start_inference(self, stack: ExitStack) -> None:
        settings, server, others = self._settings, self._settings.server, None
        if server.processes > 1:
            # With SO_REUSEPORT, binding would succeed even if another server had the port.
            listen(server.host, server.grpc_port, "--grpc-port").close()
            folder = stack.enter_context(temp_dir())
            others = ReusePortWorkers(settings, folder, self._registry)
            self._children, self._metrics = others.children, others.metrics
        service = InferenceService(settings, self._store, ActMetrics(self._registry))
        names = [*(file.stem for file in self._files), *server.preload]
        port = await service.start(server.grpc_port, names)
        self._inference, self.grpc = service, host_and_port(server.host, port)
        self._readiness_checks.append(service.check)
        codec = JsonCodec(settings.limits)
        self._routers.append(act_routes(service.handler, codec))
        checks = [self._check_not_draining, service.check]
        self._routers.append(open_inference_routes(service.handler, codec, checks))
        self._act_socket = lambda app: ActSocket(app, service.sessions, codec, service.open_files)
        if others:
            await others.start(port, names)

    def _start_jobs(self, stack: ExitStack) -> None:
        # Not at the top: a server that only acts has no use for simulators and encoders.
        from rollcast.api.http.jobs import job_routes
        from rollcast.api.http.page import page_routes
        from rollcast.api.http.policies import policy_routes
        from rollcast.api.http.recordings import recording_routes
        from rollcast.server.jobs import JobService

        settings, store, inference = self._settings, self._store, self._inference
        cache, reporter = (inference.cache, inference.reporter) if inference else (None, None)
        service = JobService(settings, self._store, self._registry, stack)
        self.job_manager, self._queue_servers = service.manager, service.embedded_redis
        self._children = [*self._children, *service.start_workers()]
        self._readiness_checks += [self._store.check, service.queue.check]
        self._routers += [
            policy_routes(store.policies, store.stats, cache, reporter, self._access, settings),
            job_routes(service.manager, settings.limits),
            recording_routes(store.recordings, store.policies, settings.storage.data),
            page_routes(self.grpc),
        ]

    async def _restart_children(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            for child in (*self._queue_servers, *self._children):
                if not (child.alive or self._is_draining):
                    log.warning("A child process ended. Starting it again.")
                    child.restart()

    async def _drain(self, seconds: float) -> None:
        self._is_draining = True
        children = asyncio.to_thread(ChildProcess.stop, self._children, seconds)
        await asyncio.gather(
            children, *([self._inference.stop(seconds)] if self._inference else [])
        )

    def _check_not_draining(self) -> None:
        if self._is_draining:
            raise UnavailableError("The server is draining.")


def _store_file(policies: PolicyStore, file: Path) -> None:
    version = policies.add_from_command_line(file.stem, file, Policy.load(file).manifest)
    if (latest := policies.resolve(PolicyRef(file.stem, LATEST))) != version:
        log.warning(
            "%s is version %s, as at the last start. %s stays at %s, to which it was moved since.",
            *(file, version, file.stem, latest),
        )


def _check_exposure(settings: Settings, access: Access) -> None:
    if not (is_loopback(settings.server.host) or access.tokens or settings.security.no_token):
        raise InvalidInputError(
            f"Listening on {settings.server.host} would let anyone on the network in. "
            "Set --token, or say --no-token."
        )


def _check_distinct(files: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for file in files:
        if (other := seen.setdefault(file.stem, file)) != file:
            raise InvalidInputError(f"{other} and {file} would both be served as {file.stem!r}.")
