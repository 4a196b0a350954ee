"""MiniGrid and BabyAI."""

from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from rollcast.envs.backends.base import Env, require_extra
from rollcast.envs.backends.gymnasium import GymnasiumBackend
from rollcast.policy.recipe import GridView
from rollcast_client.types import Array

_MISSION_LETTERS, _LETTER_CODES = 96, 28
_TILE_PIXELS = 32


class MiniGridBackend(GymnasiumBackend):
    """MiniGrid and BabyAI, which register their ids with Gymnasium on import."""

    def resolve_id(self, env_id: str) -> str | None:
        if not env_id.startswith(("MiniGrid-", "BabyAI-")):
            return None
        require_extra(env_id, "minigrid", "minigrid")
        import_module("minigrid")
        return super().resolve_id(env_id)


def agent_view(env: Env, shape: tuple[int, ...]) -> Array | None:
    """A picture of what the agent sees, if `shape` is its grid's. That is indexed x first."""
    grid: Any = env.unwrapped
    is_its_grid = hasattr(grid, "get_pov_render") and shape == (grid.agent_view_size,) * 2
    return grid.get_pov_render(_TILE_PIXELS) if is_its_grid else None


def grid_view(env: Env, wrapper: GridView) -> Env:
    """Wrap a grid environment so that it gives the kind of observation that `wrapper` names."""
    from minigrid.wrappers import FlatObsWrapper, ImgObsWrapper, RGBImgPartialObsWrapper

    views = {"image": ImgObsWrapper, "pixels": RGBImgPartialObsWrapper}
    viewed: Env = views.get(wrapper.view, FlatObsWrapper)(env)
    if wrapper.view != "flat_27":
        return viewed

    def without_commas(flat: Array) -> Array:
        image, mission = np.split(flat, [-_MISSION_LETTERS * _LETTER_CODES])
        return np.concatenate([image, mission.reshape(_MISSION_LETTERS, -1)[:, :-1].ravel()])

    shape = without_commas(viewed.observation_space.sample()).shape
    return gym.wrappers.TransformObservation(
        viewed, without_commas, gym.spaces.Box(0, 255, shape, np.uint8)
    )
