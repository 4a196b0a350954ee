"""Playing a job's ranges on this machine's cores."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from rollcast.errors import ConflictError, RollcastError, format_error
from rollcast.policy.policy import Policy
from rollcast.rendering.context import RunContext, ignore
from rollcast.rendering.evaluate import evaluate
from rollcast.rendering.ranges import Part, missing, overlaps, total_progress
from rollcast.rendering.result import Progress
from rollcast.rendering.run import make_runners, policies_to_load
from rollcast.rendering.spec import JobSpec
from rollcast.rollout.runner import EpisodeRunner
from rollcast.utils.process import SPAWN, ChildProcess


class PolicyFile(NamedTuple):
    """Where another process finds a policy that this one has loaded."""

    path: Path
    version: str

    def load(self) -> Policy:
        if (policy := Policy.load(self.path)).version != self.version:
            raise ConflictError(f"{self.path} changed while it was being played.")
        return policy


class RangePool:
    """Plays a job in this process, and in up to `workers` others once it proves to be long."""

    def __init__(self, loaded: Mapping[str, Policy], workers: int) -> None:
        self._files = {
            n: PolicyFile(each.path, each.version) for n, each in loaded.items() if each.path
        }
        self._workers = workers if len(self._files) == len(loaded) else 1
        self._children: dict[Connection, ChildProcess] = {}
        self._busy: dict[Connection, int] = {}
        self._waiting: deque[range] = deque()
        self._parts: list[Part] = []
        self._progress: dict[int, Progress] = {}

    def __call__(
        self, spec: JobSpec, runners: Mapping[str, EpisodeRunner], context: RunContext
    ) -> list[Part]:
        self._spec, self._context = spec, context
        try:
            while todo := missing(spec, self._parts):
                self._waiting = deque(span for span in self._waiting if overlaps(span, todo))
                self._dispatch()
                if self._busy:
                    self._receive(timeout=None)
                else:
                    self._play_here(runners, todo[0])
        finally:
            ChildProcess.stop(list(self._children.values()), grace_seconds=0)
        return self._parts

    def _play_here(self, runners: Mapping[str, EpisodeRunner], span: range) -> None:
        def report(progress: Progress) -> None:
            self._progress[span.start] = progress
            self._receive(timeout=0)
            self._dispatch()

        context = replace(self._context, on_progress=report)
        share = self._share if self._workers > 1 else None
        self._parts.append(evaluate(self._spec, runners, span, self._parts, context, share))

    def _share(self, ranges: list[range]) -> bool:
        self._waiting += ranges
        return True

    def _dispatch(self) -> None:
        while self._waiting and len(self._busy) < self._workers:
            pipe = next(iter(self._children.keys() - self._busy.keys()), None) or self._add_child()
            pipe.send((span := self._waiting.popleft(), self._parts))
            self._busy[pipe] = span.start

    def _add_child(self) -> Connection:
        ours, theirs = SPAWN.Pipe()
        plain = replace(self._context, on_progress=ignore, on_frame=None)  # Callbacks stay here.
        with theirs:
            self._children[ours] = ChildProcess(_play, theirs, self._spec, self._files, plain)
        return ours

    def _receive(self, timeout: float | None) -> None:
        ready = wait(self._busy, timeout)
        for pipe in [pipe for pipe in self._busy if pipe in ready]:
            while pipe in self._busy and pipe.poll():
                self._read(pipe)
        self._context.on_progress(total_progress(self._spec, self._parts, self._progress))

    def _read(self, pipe: Connection) -> None:
        try:
            message = pipe.recv()
        except (EOFError, ConnectionError):
            raise RollcastError(
                "A process that played episodes crashed or was killed. "
                "With --workers 1, they are played in this one."
            ) from None
        if isinstance(message, Progress):
            self._progress[self._busy[pipe]] = message
        elif isinstance(message, Part):
            self._parts.append(message)
            del self._busy[pipe]
        else:
            raise message


def _play(
    pipe: Connection, spec: JobSpec, files: Mapping[str, PolicyFile], context: RunContext
) -> None:
    context, loaded = replace(context, on_progress=pipe.send), dict[str, Policy]()
    while True:
        span, done = pipe.recv()
        try:
            names = policies_to_load(spec, span, files)
            loaded = {name: loaded.get(name) or files[name].load() for name in names}
            pipe.send(
                evaluate(spec, make_runners(spec, loaded, context, span), span, done, context)
            )
        except Exception as error:  # Not every exception survives pickling.
            is_ours = isinstance(error, RollcastError)
            pipe.send(error if is_ours else RollcastError(format_error(error)))
