"""Reading a live VecEnv: its wrappers as pipeline steps, and its environments as snapshots."""

from collections.abc import Mapping
from typing import Any

from stable_baselines3.common import vec_env as sb3

from rollcast.envs.spaces import from_gymnasium
from rollcast.errors import InvalidInputError
from rollcast.policy.spaces import Box, Dict, Space
from rollcast.policy.transforms import FrameStack, Transform, Transpose
from rollcast_client.types import OBSERVATION
from rollcast_exporters.context import ExportContext
from rollcast_exporters.preprocessing.snapshot import Snapshot, take_snapshot
from rollcast_exporters.preprocessing.statistics import normalizer

_PASSIVE = (sb3.VecMonitor, sb3.VecCheckNan, sb3.VecVideoRecorder)
_SNAPSHOT = "_rollcast_snapshot"


def read_steps(context: ExportContext, venv: sb3.VecEnv) -> dict[str, list[Transform]]:
    """What the VecEnv's wrappers do to each observation, innermost first."""
    if not isinstance(venv, sb3.VecEnvWrapper):
        return {}
    steps = read_steps(context, venv.venv)
    for key, step in _steps_of(context, venv).items():
        steps.setdefault(key, []).append(step)
    return steps


def read_space(venv: sb3.VecEnv) -> Space:
    """What the environments emit, under all of the VecEnv's wrappers."""
    space = from_gymnasium(venv.unwrapped.observation_space)
    normalize = sb3.unwrap_vec_normalize(venv)
    if not (isinstance(space, Dict) and normalize and normalize.norm_obs):
        return space
    # For a Dict's images, VecNormalize writes its own space over that of the environments.
    spaces, clip, seen = dict(space.spaces), normalize.clip_obs, vars(normalize).get("old_obs")
    for key in normalize.norm_obs_keys or ():
        shape = spaces[key].spec.shape
        is_overwritten = len(shape) == 3 and spaces[key] == Box(shape=shape, low=-clip, high=clip)
        if is_overwritten and (seen is None or seen[key].dtype == "uint8"):
            spaces[key] = Box.image(*shape)
    return Dict(spaces=spaces)


def read_snapshots(venv: sb3.VecEnv) -> list[Snapshot]:
    """A snapshot of each environment, or an empty list if they cannot be reached."""
    base = venv.unwrapped
    if type(base) is sb3.DummyVecEnv:
        return [take_snapshot(env) for env in base.envs]
    if type(base) is not sb3.SubprocVecEnv or base.closed or base.waiting:
        return []
    probe: Any = _Probe()
    reached = [
        index for index, has_snapshot in enumerate(base.env_is_wrapped(probe)) if has_snapshot
    ]
    snapshots = base.get_attr(_SNAPSHOT, reached)
    base.env_method("__delattr__", _SNAPSHOT, indices=reached)
    return snapshots if len(reached) == base.num_envs else []


class _Probe:
    """Takes a snapshot in a worker, which calls `isinstance(env, probe)` for `env_is_wrapped`.

    Asking for `spec` would end the worker, and so the training, if that held a lambda.
    """

    def __instancecheck__(self, env: Any) -> bool:
        if getattr(self, "is_used", False):  # Only the outermost wrapper is the whole environment.
            return False
        self.is_used = True
        try:
            setattr(env, _SNAPSHOT, take_snapshot(env))
        except Exception:
            return False
        return True


def _steps_of(context: ExportContext, wrapper: Any) -> Mapping[str, Transform]:
    kind = type(wrapper)  # A subclass may do anything.
    if kind is sb3.VecNormalize:
        return _normalization(wrapper) if wrapper.norm_obs else {}
    if kind is sb3.VecFrameStack:
        stack = wrapper.stacked_obs
        return {
            key: FrameStack(frames=each.n_stack, axis="first" if each.channels_first else "last")
            for key, each in getattr(
                stack, "sub_stacked_observations", {OBSERVATION: stack}
            ).items()
            if each.n_stack > 1
        }
    if kind is sb3.VecTransposeImage:
        keys = () if wrapper.skip else vars(wrapper).get("image_space_keys", [OBSERVATION])
        return dict.fromkeys(keys, Transpose(axes=(2, 0, 1)))
    if kind in _PASSIVE:
        return {}
    if context.setting("ignore_unknown_wrappers", False):
        context.note(f"{kind.__name__} is left out, and is taken to change nothing.")
        return {}
    raise InvalidInputError(
        f"The model's environment has the wrapper {kind.__name__}, which may change observations "
        "or actions. These are supported: VecNormalize, VecFrameStack, VecTransposeImage, "
        f"{', '.join(each.__name__ for each in _PASSIVE)}. "
        "If it changes neither, use --set ignore_unknown_wrappers=true."
    )


def _normalization(wrapper: Any) -> dict[str, Transform]:
    running = wrapper.obs_rms
    if isinstance(running, dict):
        by_key = {key: running[key] for key in wrapper.norm_obs_keys}
    else:
        by_key = {OBSERVATION: running}
    return {
        key: normalizer(each.mean, each.var, epsilon=wrapper.epsilon, clip=wrapper.clip_obs)
        for key, each in by_key.items()
    }
