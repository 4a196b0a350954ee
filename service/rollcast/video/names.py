"""What a video calls an episode's actions and features."""

from math import prod
from typing import NamedTuple, Self

from rollcast.envs import labels
from rollcast.envs.backends.base import Env
from rollcast.envs.spaces import from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Manifest
from rollcast.policy.saliency import is_image
from rollcast.policy.spaces import leaves
from rollcast.video.options import VideoSpec
from rollcast_client.types import OBSERVATION


class Names(NamedTuple):
    """The user's names, or else the known ones."""

    actions: tuple[str, ...]
    features: dict[str, tuple[str, ...]]
    """By the observation's key, where there are any."""

    @classmethod
    def of(cls, env: Env, manifest: Manifest | None, video: VideoSpec) -> Self:
        """Find the names, or refuse the user's if there is not one for each."""
        actions = labels.action_labels(env)
        _check_count(video.action_names, len(actions), "action")
        space = manifest.observation_space if manifest else None
        if space is None and video.feature_names:
            space = from_gymnasium(env.observation_space)
        shapes = {key: leaf.spec.shape for key, leaf in leaves(space).items()} if space else {}
        sizes = {key: prod(shape) for key, shape in shapes.items() if shape and not is_image(shape)}
        _check_count(video.feature_names, sum(sizes.values()), "feature")
        names, features = video.feature_names or labels.feature_names(env), {}
        if len(names) == sum(sizes.values()):
            for key, size in sizes.items():
                features[key], names = names[:size], names[size:]
        return cls(video.action_names or actions, features)

    def feature(self, key: str, index: int) -> str:
        if key in self.features:
            return self.features[key][index]
        return f"{'feature' if key == OBSERVATION else key} {index}"


def _check_count(names: tuple[str, ...], count: int, noun: str) -> None:
    if names and len(names) != count:
        field, problem = f"video.{noun}_names", "The observation has no vector to name."
        if count:
            problem = f"Give one name per {noun}, which is {count}, not {len(names)}."
        raise InvalidInputError(f"{field}: {problem}", field=field)
