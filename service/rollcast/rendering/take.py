"""One episode, played or replayed in front of the camera."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from rollcast.envs.backends.base import Env
from rollcast.envs.capture import CapturedFrame, FrameCapture
from rollcast.envs.factory import EnvFactory
from rollcast.policy.manifest import Manifest
from rollcast.rendering.choices import Choices
from rollcast.rendering.sight import Sight
from rollcast.rollout.episode import Episode
from rollcast.rollout.runner import EpisodeRunner, VectorRollout
from rollcast.rollout.sources import ActiveEnvs, RecordedSource
from rollcast.video.compositor import Still
from rollcast.video.options import VideoSpec
from rollcast.video.readings import Readings
from rollcast.video.timing import Timed


class Role(NamedTuple):
    """An episode that is to be filmed."""

    seed: int
    environment: EnvFactory
    manifest: Manifest | None
    start: Callable[[Env], VectorRollout]

    @classmethod
    def played(cls, player: EpisodeRunner, seed: int) -> Self:
        manifest = player.policy.manifest if player.policy else None
        return cls(seed, player.env_factory, manifest, lambda env: player.start([env], [seed]))

    @classmethod
    def replayed(cls, episode: Episode, where: EnvFactory, manifest: Manifest | None) -> Self:
        def start(env: Env) -> VectorRollout:
            return VectorRollout([RecordedSource(episode)], [env], [episode.seed], episode.steps)

        return cls(episode.seed, where, manifest, start)


class Take:
    """A decision is shown from the picture that it was made on, until the next is made."""

    def __init__(self, role: Role, env: Env, video: VideoSpec) -> None:
        self._seed, self._video = role.seed, video
        self.camera = FrameCapture(env, "step" if video.pause else video.capture)
        self._lockstep = role.start(env)
        self.opening = self.camera.take()
        self.choices = Choices(env)
        seeing = role.manifest if "observation" in video.overlays else None
        self._sight = Sight(seeing) if seeing else None
        self._score = 0.0

    def stills(self, on_steps: Callable[[int], None]) -> Iterator[Timed[Still]]:
        lockstep, shots = self._lockstep, self.opening
        while not lockstep.has_ended(0):
            readings = self._situation(lockstep.live) if self._video.overlays else None
            step = lockstep.log.steps
            on_steps(lockstep.step())
            readings = readings and self._with_decision(readings)
            *shown, newest = [*shots, *self.camera.take()]
            yield from (self._timed(shot, readings, step) for shot in shown)
            shots = [newest]
        last = self._with_outcome(readings) if readings else None
        yield self._timed(newest, last, lockstep.log.steps)

    def episode(self) -> Episode:
        return self._lockstep.episode(0)

    def _timed(self, shot: CapturedFrame, readings: Readings | None, step: int) -> Timed[Still]:
        rate, simulated = self._video.fixed_rate, shot.frames / self.camera.fps
        return Timed(
            Still(shot.picture, readings, step), 1 / rate if rate else simulated / self._video.speed
        )

    def _situation(self, live: ActiveEnvs) -> Readings:
        observation, info = live.observations[0], live.infos[0]
        mission = getattr(live.envs[0].unwrapped, "mission", None)
        if isinstance(observation, Mapping):
            mission = observation.get("mission", mission)
        return Readings(
            self._seed,
            self._lockstep.log.steps,
            self._score,
            # Games without lives, such as Pong, report 0 throughout.
            lives=info.get("lives") or None,
            observation=self._sight.look(live) if self._sight else None,
            mission=mission if isinstance(mission, str) else None,
        )

    def _with_decision(self, before: Readings) -> Readings:
        so_far = self._lockstep.log.read(0, before.step + 1)
        self._score += float(so_far["rewards"][-1])
        decided = {name: np.asarray(column[-1]) for name, column in so_far.items()}
        choices, unit = (
            self.choices.read(decided) if "actions" in self._video.overlays else ((), "")
        )
        return before._replace(
            choices=choices,
            choice_unit=unit,
            values=so_far.get("values"),
            rewards=so_far["rewards"][:-1],
            predicted_rewards=so_far.get("predicted_rewards"),
        )

    def _with_outcome(self, last_decision: Readings) -> Readings:
        end = self._situation(self._lockstep.live)
        return last_decision._replace(
            step=end.step,
            score=end.score,
            lives=last_decision.lives and (end.lives or 0),
            rewards=self._lockstep.log.read(0, end.step)["rewards"],
            observation=end.observation,
        )
