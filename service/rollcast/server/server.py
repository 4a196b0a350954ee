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

from rollcast.api.auth import Access
from rollcast.api.http.act import act_routes
from rollcast.api.http.app import create_app
from rollcast.api.http.probes import probe_routes
from rollcast.api.http.server import running_http
from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.policy.policy import Policy
from rollcast.server.inference import InferenceService
from rollcast.server.reuse_port import ReusePortWorkers
from rollcast.server.signals import run_until_signalled
from rollcast.settings import Settings
from rollcast.store.store import Store
from rollcast.utils.net import host_and_port, is_loopback, listen
from rollcast.utils.process import ChildProcess
from rollcast.utils.tempdir import temp_dir

if TYPE_CHECKING:
    from rollcast.jobs.manager import JobManager

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKS = 1


class Server:
    grpc: str | None = None
    http: str
    board: "JobManager | None" = None

    def __init__(self, settings: Settings, files: Sequence[Path]) -> None:
        self._settings, self._access = settings, Access(settings.security)
        _check_exposure(settings, self._access)
        _check_distinct(files)
        self._store, self._files = Store(settings.storage.data), files
        self._registry = CollectorRegistry()
        self._metrics: Collector = self._registry
        self._acting: InferenceService | None = None
        self._routers: list[APIRouter] = []
        self._checks: list[Callable[[], object]] = [self._check_not_draining]
        self._restartable: list[ChildProcess] = []
        self._drainable: list[ChildProcess] = []
        self._is_draining = False

    def run(self, when_ready: Callable[["Server"], Awaitable[None]]) -> None:
        """Return on SIGINT, SIGTERM or SIGHUP, with no process left behind."""
        run_until_signalled(partial(self._run, when_ready), self._settings.serving.drain_seconds)

    async def _run(
        self, when_ready: Callable[["Server"], Awaitable[None]], patience: Callable[[], float]
    ) -> None:
        serving, tls = self._settings.serving, self._access.tls
        disable_created_metrics()
        ProcessCollector(registry=self._registry)
        for file in self._files:
            self._store.policies.add(file.stem, file, Policy.load(file).manifest)
        async with AsyncExitStack() as last:
            stack = last.enter_context(ExitStack())
            try:
                if serving.role != "api":
                    await self._start_acting(stack)
                if serving.role != "act":
                    self._start_rendering(stack)
                routers = [*self._routers, probe_routes(self._checks, self._metrics)]
                app = create_app(routers, self._access, serving.host, self._registry)
                http = running_http(app, serving, tls, self._settings.limits)
                port = await last.enter_async_context(http)
                self.http = f"{'https' if tls else 'http'}://{host_and_port(serving.host, port)}"
                await asyncio.gather(when_ready(self), self._keep_children_alive())
            finally:
                await self._drain(patience())

    async def _start_acting(self, stack: ExitStack) -> None:
        serving, names = self._settings.serving, [file.stem for file in self._files]
        if serving.processes > 1:  # A shared port would otherwise be shared with a stranger too.
            listen(serving.host, serving.grpc_port, "--grpc-port").close()
        acting = InferenceService(self._settings, self._store, self._access, self._registry)
        port = await acting.start(serving.grpc_port, names)
        self._acting, self.grpc = acting, host_and_port(serving.host, port)
        self._routers.append(act_routes(acting.actor, acting.conversations))
        if serving.processes > 1:
            siblings = ReusePortWorkers(
                self._settings, stack.enter_context(temp_dir()), self._registry
            )
            self._metrics, self._drainable = siblings, siblings.children
            await siblings.start(port, names)

    def _start_rendering(self, stack: ExitStack) -> None:
        # Not at the top: a server that only acts has no use for simulators and encoders.
        from rollcast.api.http.jobs import job_routes
        from rollcast.api.http.page import page_routes
        from rollcast.api.http.policies import policy_routes
        from rollcast.server.jobs import JobService

        settings, catalog = self._settings, self._acting.catalog if self._acting else None
        rendering = JobService(settings, self._store, self._registry, stack)
        self.board, self._restartable = rendering.board, rendering.servers
        self._drainable = [*self._drainable, *rendering.start_workers()]
        self._checks += [self._store.check, rendering.queue.depth]
        self._routers += [
            policy_routes(self._store.policies, catalog, settings.allow_list, settings.limits),
            job_routes(rendering.board, settings.limits),
            page_routes(),
        ]

    async def _keep_children_alive(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            for child in (*self._restartable, *self._drainable):
                if not (child.alive or self._is_draining):
                    log.warning("A child process ended. Starting it again.")
                    child.restart()

    async def _drain(self, seconds: float) -> None:
        self._is_draining = True
        stopping = [asyncio.to_thread(ChildProcess.stop, self._drainable, seconds)]
        await asyncio.gather(*stopping, *([self._acting.stop(seconds)] if self._acting else []))

    def _check_not_draining(self) -> None:
        if self._is_draining:
            raise UnavailableError("The server is draining.")


def _check_exposure(settings: Settings, access: Access) -> None:
    if not (is_loopback(settings.serving.host) or access.tokens or settings.security.no_token):
        raise InvalidInputError(
            f"Listening on {settings.serving.host} would let anyone on the network in. "
            "Set --token, or say --no-token."
        )


def _check_distinct(files: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for file in files:
        if (other := seen.setdefault(file.stem, file)) != file:
            raise InvalidInputError(f"{other} and {file} would both be served as {file.stem!r}.")
