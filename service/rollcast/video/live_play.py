"""The frames of a recording of live play, which has observations but no simulator."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.spaces import action_labels, to_gymnasium
from rollcast.policy.manifest import Manifest
from rollcast.rollout.episode import Episode
from rollcast.rollout.recording import Recording
from rollcast.video.compositor import AnnotatedFrame
from rollcast.video.observations import ObservationPicture
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.overlays.base import Step
from rollcast.video.recorder import Track
from rollcast.video.timing import TimedFrame
from rollcast_client.types import Array

_MIN_FPS, _MAX_FPS = 2, 60


class RecordedView:
    """What the agent saw at each step, at about the pace at which it played."""

    def __init__(self, recording: Recording, agrees: Array) -> None:
        self.observations = recording.observations
        picture = ObservationPicture(self.observations)
        intervals = np.diff(recording.columns["seconds"])
        interval = float(np.median(intervals)) if len(intervals) else 1
        self.fps = round(1 / min(max(interval, 1 / _MAX_FPS), 1 / _MIN_FPS))
        self.image = lru_cache(1)(
            lambda step: picture.draw(step, "" if agrees[step] else "The actions differ")
        )


class _Spaces(gym.Env[Any, Any]):
    """All that overlays can learn of the environment."""

    def __init__(self, manifest: Manifest) -> None:
        self.action_space = to_gymnasium(manifest.action_space)
        self._action_names = manifest.action_names or ()

    def get_action_meanings(self) -> tuple[str, ...]:
        return self._action_names


class RecordedRenderer:
    """Yields one version's decisions on a recording, with a frame for each."""

    frame_size = ObservationPicture.size

    def __init__(
        self, view: RecordedView, episode: Episode, manifest: Manifest, video: VideoSpec
    ) -> None:
        self._view, self.episode, env = view, episode, _Spaces(manifest)
        self._overlays = {
            name: overlay_class(name)(env, episode.seed, manifest) for name in video.overlays
        }
        self._seconds = 1 / (video.fixed_rate or view.fps * video.speed)
        self.fps, self.action_labels = float(view.fps), action_labels(env)

    def frames(self, on_steps: Callable[[int], None]) -> Track:
        columns, observations = self.episode.columns, self._view.observations
        for number in range(self.episode.steps):
            named = {key: column[number] for key, column in observations.items()}
            observation = named if len(named) > 1 else next(iter(named.values()))
            reward = float(self.episode.rewards[number - 1]) if number else 0
            for overlay in self._overlays.values():
                overlay.observe(Step(number, observation, reward, {}, is_last=False))
            history = {name: column[: number + 1] for name, column in columns.items()}
            image = self._view.image(number)
            on_steps(1)
            yield TimedFrame(AnnotatedFrame(image, number, self._overlays, history), self._seconds)
