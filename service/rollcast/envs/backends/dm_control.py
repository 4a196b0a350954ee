"""The DeepMind Control Suite."""

import re

import gymnasium as gym

from rollcast.envs.backends.base import (
    Env,
    EnvBackend,
    deduplicate_mujoco_warnings,
    prepare_opengl,
    require_extra,
)
from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import Recipe

# Shimmy's spelling, then those of pytorch-a2c-ppo-acktr and DeepRL.
_ID = re.compile(r"dm_control/(\w+)-(\w+)-v0|dm\.(\w+)\.(\w+)|dm-(\w+)-(\w+)")


class DmControlBackend(EnvBackend):
    """The Control Suite's tasks, through Shimmy."""

    def resolve_id(self, env_id: str) -> str | None:
        if not (task := _task(env_id)):
            return None
        require_extra(env_id, "dm_control", "dm-control")
        prepare_opengl(required=False)
        from dm_control import suite

        return "dm_control/{}-{}-v0".format(*task) if task in suite.ALL_TASKS else None

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        prepare_opengl(required=render_mode is not None)
        from dm_control import suite
        from shimmy.dm_control_compatibility import DmControlCompatibilityV0

        deduplicate_mujoco_warnings()
        if "random" in recipe.arguments:
            raise InvalidInputError(
                f"The argument 'random' of {env_id} would be ignored: each episode has its seed.",
                field="random",
            )
        task = suite.load(*_task(env_id), task_kwargs=dict(recipe.arguments))
        camera = {"camera_id": 0} if task.physics.model.ncam else {}
        env: Env = DmControlCompatibilityV0(task, render_mode, camera)
        # Shimmy miscalculates the frame rate, and sorts the keys that agents flatten in order.
        env.metadata = env.metadata | {"render_fps": 1 / task.control_timestep()}
        by_name = env.observation_space
        assert isinstance(by_name, gym.spaces.Dict)
        env.observation_space = gym.spaces.Dict([(k, by_name[k]) for k in task.observation_spec()])
        return env


def _task(env_id: str) -> tuple[str, ...]:
    parts = _ID.fullmatch(env_id)
    return tuple(filter(None, parts.groups())) if parts else ()
