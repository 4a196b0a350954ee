"""The frames of a recording of live play, which has observations but no simulator."""

from functools import lru_cache
from math import ceil
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.spaces import to_gymnasium
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.rollout.episode import Episode
from rollcast.rollout.recording import Recording
from rollcast.video.clip import MAX_SAMPLES, Clip, Outline
from rollcast.video.compositor import AnnotatedFrame
from rollcast.video.names import Names
from rollcast.video.observations import ObservationPicture
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class
from rollcast.video.overlays.base import EpisodeContext, Step
from rollcast.video.renderer import OnSteps, Track
from rollcast.video.timing import TimedFrame
from rollcast_client.types import Array

_MIN_FPS, _MAX_FPS = 2, 60


class ManifestEnv(gym.Env[Any, Any]):
    """Stands in for an environment, with all that a manifest tells of it."""

    def __init__(self, manifest: Manifest) -> None:
        self.action_space = to_gymnasium(manifest.action_space)
        self.spec = gym.registry.get(manifest.environment.id or "")
        if names := manifest.action_names:
            self.get_action_meanings = lambda: names


class RecordedView:
    """What the agent saw at each step, at about the pace at which it played."""

    def __init__(
        self, recording: Recording, agrees: Array, manifest: Manifest, video: VideoSpec
    ) -> None:
        self.recording, self.env = recording, ManifestEnv(manifest)
        self.names = Names.of(self.env, manifest, video)
        # A pipeline may have reordered or stacked what the names describe.
        names = self.names._replace(features={}) if recording.info.preprocessed else self.names
        picture = ObservationPicture(recording.observations, names, video.theme)
        intervals = np.diff(recording.columns["seconds"])
        interval = float(np.median(intervals)) if len(intervals) else 1
        self.fps = round(1 / min(max(interval, 1 / _MAX_FPS), 1 / _MIN_FPS))
        self.image = lru_cache(1)(
            lambda step: picture.draw(step, "" if agrees[step] else "The actions differ")
        )

    def observation(self, step: int) -> dict[str, Array]:
        return {key: column[step] for key, column in self.recording.observations.items()}


class RecordedRenderer:
    """Yields one version's decisions on a recording, with a frame for each."""

    frame_size = ObservationPicture.size

    def __init__(
        self,
        view: RecordedView,
        episode: Episode,
        manifest: Manifest,
        policy: Policy | None,
        video: VideoSpec,
    ) -> None:
        self._view, self.episode, self.fps = view, episode, float(view.fps)
        self._seconds = 1 / (video.fixed_rate or view.fps * video.speed)
        starts = np.arange(episode.steps + 1)  # No observation follows the last decision.
        times = (starts / view.fps).tolist(), (starts * self._seconds).tolist()
        samples = map(view.observation, range(0, episode.steps, ceil(episode.steps / MAX_SAMPLES)))
        self.outline = Outline(episode, *times, observations=list(samples))
        self.context = EpisodeContext(
            view.env, episode.seed, view.names, manifest, policy, self.outline
        )
        self._overlays = {name: overlay_class(name)(self.context) for name in video.overlays}

    def frames(self, on_steps: OnSteps, clip: Clip | None) -> Track:
        columns, masks = self.episode.columns, self._view.recording.columns.get("masks")
        rendered = clip.steps_to_render(self.outline) if clip else range(self.episode.steps)
        image = self._view.image(0)
        for number in range(self.episode.steps):
            named = self._view.observation(number)
            reward = float(self.episode.rewards[number - 1]) if number else 0
            mask = None if masks is None else masks[number]
            for overlay in self._overlays.values():
                overlay.observe(Step(number, named, reward, {}, False, mask, frame=None))
            history = {name: column[: number + 1] for name, column in columns.items()}
            image = self._view.image(number) if number in rendered else image
            on_steps(1)
            yield TimedFrame(AnnotatedFrame(image, number, self._overlays, history), self._seconds)
